//! What a lease means for a job that wants to start.
//!
//! This is the one place that says so. Diagnosis, the planner, the simulator and the page ask it,
//! and `condor::gate` writes each [`Pass`] as the ClassAd expression that a node is given.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Gate, JobClass, Jobs, Lease, Mode, Portion, Reservation, SlotId, SlotKind, Slots};
use super::{Terms, carved};
use crate::units::{Gpus, Kilobytes, Size, Time, UserName};

/// A job backfills if its limit fits this many times into the wait for the room. The forecast of
/// that wait is a mean, and the room is often ready in half of it.
pub const BACKFILL_MARGIN: u32 = 2;

/// Which jobs one slot takes, of those that fit it and that the site's own `START` accepts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Admission {
    #[default]
    Open,
    /// Only those that have one of these passes.
    Only(Vec<Pass>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// The job is one of these, and asks for no more than `most`.
    OneOf { jobs: Jobs, most: Option<Size> },
    /// It leaves this much of the slot free.
    Leaves(Size),
    /// The slot cannot yet hold `each`, and the job's declared limit ends well before `ready_by`.
    Backfills { each: Size, ready_by: Time },
    /// The node's `RANK` favours it, so it would preempt a running job if it were kept out.
    Ranked,
}

/// A job, as the gate sees it.
#[derive(Clone, Copy, Debug)]
pub struct Applicant<'a> {
    pub user: &'a UserName,
    pub request: Size,
    pub disk: Kilobytes,
    pub limit: Option<Duration>,
    /// The slot's `RANK` for it is above zero.
    pub ranked: bool,
}

/// Some of a node's slots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Where {
    All,
    Ids(BTreeSet<SlotId>),
    /// Its dynamic slots are not included.
    Partitionable(SlotId),
    /// A type is told by its size, since a new file may number the types anew.
    OfSize(Size),
}

/// All that one lease does to a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Restrictions {
    /// The first entry that covers a slot applies to it. Any other slot is open.
    pub admissions: Vec<(Where, Admission)>,
    /// The slots whose claims get no further job, since a schedd reuses a claim without a match.
    pub ending_claims: Option<Where>,
}

impl<'a> Applicant<'a> {
    pub fn of(class: &'a JobClass, ranked: bool) -> Self {
        let JobClass { user, request, disk, limit, .. } = class;
        Self { user, request: *request, disk: *disk, limit: *limit, ranked }
    }
}

impl Admission {
    /// Whether the job may start in a slot of which `left` is unclaimed, when the node's clock
    /// reads `now`.
    pub fn admits(&self, job: Applicant<'_>, left: Size, now: Time) -> bool {
        match self {
            Self::Open => true,
            Self::Only(passes) => passes.iter().any(|pass| pass.admits(job, left, now)),
        }
    }

    pub fn passes(&self) -> &[Pass] {
        if let Self::Only(passes) = self { passes } else { &[] }
    }
}

impl Pass {
    fn admits(&self, job: Applicant<'_>, left: Size, now: Time) -> bool {
        match self {
            Self::OneOf { jobs, most } => {
                jobs.include(job.user, job.request, job.disk)
                    && most.is_none_or(|most| job.request.fits_in(most))
            }
            Self::Leaves(room) => {
                // A job that takes no GPU cannot take a reserved one, however few are free.
                let gpus = if job.request.gpus == Gpus(0) { Gpus(0) } else { room.gpus };
                (carved(job.request) + Size { gpus, ..*room }).fits_in(left)
            }
            Self::Backfills { each, ready_by } => {
                let in_time = |limit: Duration| limit <= ready_by.since(now) / BACKFILL_MARGIN;
                !each.fits_in(left) && job.limit.is_some_and(in_time)
            }
            Self::Ranked => job.ranked,
        }
    }
}

impl Where {
    pub fn covers(&self, id: SlotId, kind: SlotKind, size: Size) -> bool {
        match self {
            Self::All => true,
            Self::Ids(ids) => ids.contains(&id),
            Self::Partitionable(own) => {
                *own == id && matches!(kind, SlotKind::Partitionable { .. })
            }
            Self::OfSize(own) => *own == size,
        }
    }
}

impl<R> Reservation<R> {
    /// For the jobs that it is for, and for those that outrank them. Where `most` bounds the
    /// first, the others are bounded to their own sizes too.
    fn passes(&self, most: Option<Size>) -> impl Iterator<Item = Pass> {
        let outranking =
            self.outranked_by.iter().map(move |jobs| (jobs, most.map(|_| carved(jobs.least))));
        let all = std::iter::once((&self.for_whom, most)).chain(outranking);
        all.map(|(jobs, most)| Pass::OneOf { jobs: jobs.clone(), most })
    }
}

impl Reservation<Portion> {
    /// The most that one of its jobs asks for. A submitter's larger job is another job, and has its
    /// own place in the order.
    pub fn most(&self) -> Option<Size> {
        self.for_whom.submitter.as_ref().map(|_| self.room.each)
    }

    fn admission(&self) -> Vec<Pass> {
        let each = self.room.each;
        let backfill = self.ready_by.map(|ready_by| Pass::Backfills { each, ready_by });
        self.passes(self.most()).chain([Pass::Leaves(self.room.total())]).chain(backfill).collect()
    }
}

impl Restrictions {
    /// Those of a lease that is in force. An overlay's slots outside the open set are not the
    /// lease's doing: see [`super::Node::is_open`].
    pub fn of(gate: &Gate, lease: &Lease) -> Self {
        let kept = |keep: &[Reservation<Slots>]| -> Vec<_> {
            let of_type = gate.types.iter().map(|kind| {
                let own = keep.iter().filter(|it| it.room.slot_type == kind.name);
                (Where::OfSize(kind.size), own.flat_map(|it| it.passes(None)).collect::<Vec<_>>())
            });
            of_type.filter(|(_, passes)| !passes.is_empty()).collect()
        };
        let (restricted, ending_claims) = match &lease.terms {
            Terms::Closed { .. } if gate.mode == Mode::Static => {
                (vec![(Where::All, Vec::new())], Some(Where::All))
            }
            Terms::Closed { paused, keep, .. } => {
                let paused = Where::Ids(paused.clone());
                ([vec![(paused.clone(), Vec::new())], kept(keep)].concat(), Some(paused))
            }
            Terms::ReservedSlots(keep) => (kept(keep), None),
            Terms::ReservedRoom(it) => {
                let slot = it.room.slot;
                (
                    vec![(Where::Partitionable(slot), it.admission())],
                    Some(Where::Ids([slot].into())),
                )
            }
        };
        let admissions = restricted.into_iter().map(|(slots, mut passes)| {
            passes.extend(lease.ranked_pass.then_some(Pass::Ranked));
            (slots, Admission::Only(passes))
        });
        Self { admissions: admissions.collect(), ending_claims }
    }

    pub fn admission(&self, id: SlotId, kind: SlotKind, size: Size) -> &Admission {
        let found = self.admissions.iter().find(|(slots, _)| slots.covers(id, kind, size));
        found.map_or(&Admission::Open, |(_, admission)| admission)
    }

    pub fn ends_claim(&self, id: SlotId, kind: SlotKind, size: Size) -> bool {
        self.ending_claims.as_ref().is_some_and(|slots| slots.covers(id, kind, size))
    }
}
