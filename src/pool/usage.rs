//! What each part of a node is used for.

use super::{Admission, Node, Pass, Restrictions, SlotState};
use crate::units::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Busy,
    /// Idle, and kept for the jobs that need it.
    Reserved,
    /// Idle, and taking no job.
    Closed,
    Free,
}

impl Use {
    pub const ALL: [Self; 4] = [Self::Busy, Self::Reserved, Self::Closed, Self::Free];

    pub fn name(self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Reserved => "reserved",
            Self::Closed => "closed",
            Self::Free => "free",
        }
    }
}

/// Calls `each` for every part of the node, under the restrictions that are in force.
pub fn parts(node: &Node, restrictions: &Restrictions, mut each: impl FnMut(Use, Size)) {
    for slot in &node.slots {
        let admission = restrictions.admission(slot.id, slot.kind, slot.size);
        let reserved = admission.passes().iter().rev().find_map(|pass| match pass {
            Pass::Leaves(room, _) => Some(slot.size.min_each(room.size)),
            Pass::OneOf { .. } => Some(slot.size),
            Pass::Favoured { .. } | Pass::Backfills { .. } | Pass::Ranked => None,
        });
        match (&slot.state, admission, reserved) {
            (SlotState::Busy(_), ..) => each(Use::Busy, slot.size),
            // An overlay's other slots are not on the hardware at all.
            _ if !node.is_open(slot) => {}
            (SlotState::Free, Admission::Open, _) => each(Use::Free, slot.size),
            (SlotState::Free, _, Some(reserved)) => {
                each(Use::Reserved, reserved);
                each(Use::Free, slot.size - reserved);
            }
            _ => each(Use::Closed, slot.size),
        }
    }
}
