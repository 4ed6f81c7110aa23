//! What an enrolled node advertises: its file's schema, and the value of its one knob.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Layout, Mode, SlotId, SlotType};
use crate::units::{Kilobytes, Size, Time, TypeName};

#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub mode: Mode,
    /// The types in the node's file, in its order. A partitionable node has none.
    pub types: Vec<SlotType>,
    /// The knob's name, which is tied to the file's schema.
    pub knob: String,
    /// What is in force: the home layout if the knob is unset or does not fit.
    pub setting: Setting,
}

/// The knob's value. It is written whole, in one command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    /// Static: the slots that the startd makes when it next starts.
    pub layout: Layout,
    /// Overlay: the slots that may take jobs.
    pub open: BTreeSet<SlotId>,
    /// When the layout last changed, so that any controller can honour the cooldown.
    pub reshaped: Option<Time>,
    pub lease: Option<Lease>,
}

/// Tells one controller's leases from another's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ControllerId(pub u32);

/// Whatever keeps jobs out. Its times are on the node's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub owner: ControllerId,
    /// When this kind of terms began. A renewal keeps it.
    pub since: Time,
    /// The terms hold while `time() <= until`.
    pub until: Time,
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Terms {
    /// The node is on its way to the layout `to`. A static node takes no new job. On an overlay
    /// node the `paused` slots take none, and `keep` is in force for the others.
    Closed { to: Layout, paused: BTreeSet<SlotId>, keep: Vec<Keep> },
    /// Slots of these types take only the jobs that need them.
    Kept(Vec<Keep>),
    /// Room is held in a partitionable slot.
    Held(Hold),
}

/// Slots of one type admit only the jobs that ask for at least so much of everything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keep {
    pub slot_type: TypeName,
    pub admit: Size,
    pub admit_disk: Kilobytes,
}

/// A job is let in if it asks for at least `admit`, or if it leaves `count` times `each` free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub slot: SlotId,
    /// The room for one job, with its memory rounded up as a dynamic slot's is.
    pub each: Size,
    pub count: u32,
    /// The least request that may use the room. It is not rounded.
    pub admit: Size,
    /// Jobs that landed up to this time, on the node's clock, are already out of `count`.
    pub counted: Time,
}

/// A dynamic slot's memory is its job's request, rounded up to a multiple of this.
pub const MEMORY_STEP_MB: u64 = 128;

/// The dynamic slot that a request is given.
pub fn carved(request: Size) -> Size {
    let steps = request.memory.0.max(1).div_ceil(MEMORY_STEP_MB);
    Size::new(request.cpus.0.max(1), steps.saturating_mul(MEMORY_STEP_MB), request.gpus.0)
}
