//! Keeps room that took hours to gather through a fault that may last seconds.
//!
//! A lease that serves no job in this plan ends, unless its jobs may only be out of sight. It is
//! then kept for `claim_within`, as room that stands ready is.

use serde::{Deserialize, Serialize};

use crate::plan::context::{Context, JobCounts};
use crate::plan::reason::LeaseState;
use crate::pool::{ClassKey, JobClass, Jobs, Node, SlotKind, Snapshot, Terms};
use crate::units::Time;

/// Whom a lease last served. It is kept in the state file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Purpose {
    /// `None` for a lease that has served no job since this controller started.
    classes: Option<Vec<ClassKey>>,
    /// The schedds that were silent then, and whose jobs it therefore was not for.
    silent: Vec<String>,
    at: Time,
}

impl Purpose {
    pub(in crate::plan) fn new(snapshot: &Snapshot, jobs: &JobCounts) -> Self {
        let classes = jobs.iter().map(|(class, _)| snapshot.classes[*class].key).collect();
        let silent = snapshot.unheard.iter().map(|it| it.schedd.clone()).collect();
        Self { classes: Some(classes), silent, at: snapshot.now }
    }

    /// As the last plan left it.
    pub(super) fn last(cx: &Context<'_>, node: &Node) -> Self {
        let known = cx.history.notes.as_ref().and_then(|notes| notes.purposes.get(&node.name));
        known.cloned().unwrap_or(Self { classes: None, silent: Vec::new(), at: cx.snapshot.now })
    }

    pub(super) fn was_for(&self, class: &JobClass) -> bool {
        self.classes.as_ref().is_some_and(|keys| keys.contains(&class.key))
    }

    /// Why the lease on `node` is kept although it serves no job now, if it is.
    pub(super) fn excuse(&self, cx: &Context<'_>, node: &Node) -> Option<LeaseState> {
        let Context { snapshot, fits, .. } = cx;
        if snapshot.now.since(self.at) > cx.control.claim_within {
            return None;
        }
        let was_for = |class: &JobClass| match &self.classes {
            Some(keys) => keys.contains(&class.key),
            None => is_reserved_for(node, class),
        };
        let matches = |class: usize| {
            let mut slots = node.slots.iter().filter(|slot| slot.kind != SlotKind::Dynamic);
            slots.any(|slot| fits.need(class, fits.family(node, slot.profile)).is_some())
        };
        for (index, class) in snapshot.classes.iter().enumerate().filter(|it| was_for(it.1)) {
            if !matches(index) {
                return Some(LeaseState::Refused);
            } else if class.unoffered.is_some() && self.classes.is_some() {
                return Some(LeaseState::NotOffered);
            }
        }
        snapshot
            .unheard
            .iter()
            .any(|it| !self.silent.contains(&it.schedd))
            .then_some(LeaseState::Unheard)
    }
}

/// Whether the node has a reservation for the class, in room that holds it.
fn is_reserved_for(node: &Node, class: &JobClass) -> bool {
    let (Some(gate), Some(lease)) = (node.gate(), node.lease()) else { return false };
    let fits = |jobs: &Jobs, room| {
        jobs.include(&class.user, &class.request) && class.request.size.fits_in(room)
    };
    match &lease.terms {
        Terms::ReservedRoom(it) => fits(&it.for_whom, it.room.each.size),
        Terms::Closed { keep, .. } | Terms::ReservedSlots(keep) => keep.iter().any(|it| {
            let mut types = gate.types.iter().filter(|kind| kind.name == it.room.slot_type);
            types.any(|kind| fits(&it.for_whom, kind.size))
        }),
    }
}
