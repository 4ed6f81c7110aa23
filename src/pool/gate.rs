//! What an enrolled node advertises: what its file fixes, and the setting that is in force.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Command, Jobs, Layout, MAX_OUTRANKING, MAX_SUBMITTERS_PER_NODE, Mode, Portion};
use super::{MAX_GUESTS, Reservation, SlotId, SlotType, Slots};
use crate::resources::{GpuSet, Resources};
use crate::units::{Kilobytes, Size, Time};

#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub format: Format,
    pub mode: Mode,
    /// The types in the node's file, in its order. A partitionable node has none.
    pub types: Vec<SlotType>,
    /// The name of its config knob, which also tells its file's schema from any other.
    pub knob: String,
    /// What is in force: the home layout if none was set, or if what was set does not fit.
    pub setting: Setting,
}

/// The format of a node's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// Steered by a config knob of numbers, so each change takes a reconfig.
    One = 1,
    /// Steered by slot attributes. Only a static node's layout is in a knob.
    Two = 2,
}

/// All that a controller sets on a node.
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
    /// The terms do not apply to the jobs that the node's `RANK` favours.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ranked_pass: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Terms {
    /// The node is on its way to the layout `to`. A static node takes no new job. On an overlay
    /// node the `paused` slots take none, and `keep` is in force for the others.
    Closed { to: Layout, paused: BTreeSet<SlotId>, keep: Vec<Reservation<Slots>> },
    /// Slots of these types are reserved.
    #[serde(rename = "kept")]
    ReservedSlots(Vec<Reservation<Slots>>),
    /// Room is reserved in a partitionable slot.
    #[serde(rename = "held")]
    ReservedRoom(Reservation<Portion>),
}

impl Lease {
    /// A lease of this length is renewed once no more than this is left of it.
    pub fn renewal_margin(length: Duration) -> Duration {
        length / 2
    }

    /// Whether its owner has let the renewal go by for so long that it is taken to be dead.
    pub fn is_forsaken(left: Duration, length: Duration) -> bool {
        left < Self::renewal_margin(length) / 2
    }
}

impl Setting {
    pub fn is_closed(&self) -> bool {
        matches!(self.lease, Some(Lease { terms: Terms::Closed { .. }, .. }))
    }

    /// A static node is closed for the layout that it is to start with.
    fn awaits_restart(&self) -> bool {
        let terms = self.lease.as_ref().map(|lease| &lease.terms);
        matches!(terms, Some(Terms::Closed { to, .. }) if *to == self.layout)
    }
}

impl Format {
    /// As much of the reservation as a file of this format can hold.
    pub fn fit(self, reservation: Reservation<Portion>) -> Reservation<Portion> {
        let mut fitted = self.fit_jobs(reservation);
        fitted.guests.favoured.truncate(MAX_GUESTS);
        fitted.guests.backfill.short.truncate(MAX_GUESTS);
        fitted.guests.backfill.overrunning.truncate(MAX_GUESTS);
        if self == Self::One {
            let Portion { slot, count, counted_until, ref each, .. } = fitted.room;
            let each = each.size.into();
            fitted.room = Portion { slot, each, count, counted_until, ..Portion::default() };
            fitted.for_whom.least.disk = Kilobytes(0);
        }
        fitted
    }

    /// Format 1 has room for any job of a size.
    fn fit_jobs<R>(self, mut reservation: Reservation<R>) -> Reservation<R> {
        reservation.outranked_by.truncate(MAX_OUTRANKING);
        if self == Self::Two {
            return reservation;
        }
        let least = reservation.for_whom.least;
        Reservation::new(reservation.room, Jobs::at_least(Resources::new(least.size, least.disk)))
    }

    /// Whether it can gather what a partitionable slot lacks, where `unfit` GPUs are of no use.
    pub fn can_gather(self, lack: &Resources, unfit: GpuSet) -> bool {
        self == Self::Two || (lack.beyond_size().is_empty() && unfit.is_empty())
    }

    /// The same for reserved slots, in the order of `types`, with one for each type and submitter.
    /// Where there are too many submitters to name, or one has no name, a type is kept for anyone.
    pub fn fit_all(
        self,
        keep: &[Reservation<Slots>],
        types: &[SlotType],
    ) -> Vec<Reservation<Slots>> {
        let mut fitted: Vec<Reservation<Slots>> = Vec::new();
        for kind in types {
            let mut own: Vec<Reservation<Slots>> = Vec::new();
            for next in keep.iter().filter(|it| it.room.slot_type == kind.name) {
                let next = self.fit_jobs(next.clone());
                match own.iter_mut().find(|it| it.for_whom.submitter == next.for_whom.submitter) {
                    Some(same) => same.for_whom = same.for_whom.union(&next.for_whom),
                    None => own.push(next),
                }
            }
            let named = fitted.iter().filter(|it| it.for_whom.submitter.is_some()).count();
            if named + own.len() > MAX_SUBMITTERS_PER_NODE
                || own.iter().any(|it| it.for_whom.submitter.is_none())
            {
                let all = own.iter().map(|it| it.for_whom.of_anyone()).reduce(|a, b| a.union(&b));
                own = Vec::from_iter(all.map(|all| Reservation::of_type(kind.name.clone(), all)));
            }
            fitted.extend(own);
        }
        fitted
    }
}

impl Gate {
    /// Whether it is steered by attributes on its slots.
    pub fn takes_attributes(&self) -> bool {
        self.format == Format::Two
    }

    /// Whether some of its setting is in a config knob.
    pub fn has_knob(&self) -> bool {
        self.format == Format::One || self.mode == Mode::Static
    }

    /// The commands that put a setting in force, in their order.
    ///
    /// A static node of format 2 has both an attribute and a knob. Its attribute says that it is
    /// closed whenever the knob may hold a layout that it does not have, so that a controller that
    /// dies between two commands leaves a lease for the next one to find.
    pub fn commands(&self, next: &Setting) -> Vec<Command> {
        let (write, publish) = (Command::Write(next.clone()), Command::Publish(next.clone()));
        match (self.format, self.mode) {
            (Format::One, _) => vec![write, Command::Reconfig],
            (_, Mode::Static) if next.layout != self.setting.layout => match next.is_closed() {
                true => vec![publish, write, Command::Reconfig],
                false => vec![write, Command::Reconfig, publish],
            },
            // Its restart is to come, and will read the knob with no reconfig.
            (_, Mode::Static) if next.awaits_restart() => vec![publish, write],
            // Or its next restart would find the knob's closure.
            (_, Mode::Static) if self.setting.is_closed() && !next.is_closed() => {
                vec![write, publish]
            }
            _ => vec![publish],
        }
    }
}

/// A dynamic slot's memory is its job's request, rounded up to a multiple of this.
pub const MEMORY_STEP_MB: u64 = 128;
/// And its disk to one of this.
pub const DISK_STEP_KB: u64 = 1024;

/// The dynamic slot that a stock startd gives a request.
pub fn carved(request: Size) -> Size {
    let steps = request.memory.0.max(1).div_ceil(MEMORY_STEP_MB);
    Size::new(request.cpus.0.max(1), steps.saturating_mul(MEMORY_STEP_MB), request.gpus.0)
}
