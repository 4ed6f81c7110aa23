//! What a lease means for a job that wants to start.
//!
//! This is the one place that says so. Diagnosis, the planner, the simulator and the page ask it,
//! and `condor::gate` writes each [`Pass`] as the ClassAd expression that a node is given.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Backfill, GpuKind, Guests, ShortJobs, Submitter, Terms, carved};
use super::{Gate, JobClass, Jobs, Lease, Mode, Portion, Reservation, SlotId, SlotKind, Slots};
use crate::resources::{GpuSet, Offer, Resources};
use crate::units::{Gpus, Size, Time, UserName};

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
    /// It leaves this much of the slot free. Of GPUs, only those of the kind count.
    Leaves(Resources, Option<GpuKind>),
    /// It is one of these submitters', and asks for no more than `most`.
    Favoured { submitters: Vec<Submitter>, most: Size },
    /// The slot cannot yet hold `each`, and the job should end well before `ready_by`: by its
    /// declared limit, or by what is `known`.
    Backfills { each: Resources, kind: Option<GpuKind>, ready_by: Time, known: Backfill },
    /// The node's `RANK` favours it, so it would preempt a running job if it were kept out.
    Ranked,
}

/// A job, as the gate sees it.
#[derive(Clone, Copy, Debug)]
pub struct Applicant<'a> {
    pub user: &'a UserName,
    /// What it asks of this slot.
    pub request: &'a Resources,
    /// The slot's GPUs that its `RequireGPUs` refuses.
    pub unfit: GpuSet,
    pub limit: Option<Duration>,
    /// The slot's `RANK` for it is above zero.
    pub ranked: bool,
}

/// On what grounds a job has taken reserved room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grounds {
    /// The room was for it.
    Served,
    Backfilled,
    /// It came first: in the order, by its submitter's priority, or by the node's `RANK`.
    Passed,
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
    /// But for those that have GPUs, and none of this kind.
    pub spared: Option<GpuKind>,
}

impl<'a> Applicant<'a> {
    /// One whose request is the same for every slot, and which can use any GPU.
    pub fn of(class: &'a JobClass, ranked: bool) -> Self {
        let JobClass { user, request, limit, .. } = class;
        Self { user, request, unfit: GpuSet::default(), limit: *limit, ranked }
    }

    /// How many GPUs it can take and be sure to leave `reserved` of the kind, where `free` are.
    fn spare_gpus(&self, kind: &GpuKind, free: GpuSet, reserved: Gpus) -> Gpus {
        let (wanted, usable) = (free & kind.wanted(), kind.all() - self.unfit);
        // A job whose `RequireGPUs` refuses them all cannot be told from one that has none.
        let usable = if usable.is_empty() { kind.all() } else { usable };
        if wanted.is_empty() || (usable & kind.wanted()).is_empty() {
            return Gpus(u32::MAX);
        }
        let takes_first = (kind.ahead() - usable).is_empty();
        Gpus(wanted.len()) - reserved + Gpus((free & kind.ahead()).len()) * u32::from(takes_first)
    }
}

impl Admission {
    /// Whether the job may start in a slot of which `left` is unclaimed, when the node's clock
    /// reads `now`.
    pub fn admits(&self, job: Applicant<'_>, left: &Offer, now: Time) -> bool {
        match self {
            Self::Open => true,
            Self::Only(passes) => passes.iter().any(|pass| pass.admits(job, left, now)),
        }
    }

    /// For a job that was let in. `None` if it took no reserved room.
    pub fn grounds(&self, job: Applicant<'_>, left: &Offer, now: Time) -> Option<Grounds> {
        let passes = self.passes();
        let expects_short_jobs = || passes.iter().any(|it| matches!(it, Pass::Backfills { .. }));
        let any =
            |kind: fn(&Pass) -> bool| passes.iter().any(|it| kind(it) && it.admits(job, left, now));
        match passes.first()? {
            own @ Pass::OneOf { .. } if own.admits(job, left, now) => Some(Grounds::Served),
            _ if any(|it| matches!(it, Pass::Leaves(..))) => None,
            _ if any(|it| matches!(it, Pass::OneOf { .. } | Pass::Favoured { .. })) => {
                Some(Grounds::Passed)
            }
            _ if any(|it| matches!(it, Pass::Backfills { .. })) => Some(Grounds::Backfilled),
            // A slot's ad may not tell its job's limit or its rank, so it is the pass that is left.
            _ if passes.contains(&Pass::Ranked) => Some(Grounds::Passed),
            _ => expects_short_jobs().then_some(Grounds::Backfilled),
        }
    }

    pub fn passes(&self) -> &[Pass] {
        if let Self::Only(passes) = self { passes } else { &[] }
    }
}

impl Pass {
    fn admits(&self, job: Applicant<'_>, left: &Offer, now: Time) -> bool {
        match self {
            Self::OneOf { jobs, most } => {
                jobs.include(job.user, job.request)
                    && most.is_none_or(|most| job.request.size.fits_in(most))
            }
            Self::Leaves(room, kind) => {
                let mut spare = &left.has - room;
                if let Some(kind) = kind {
                    spare.size.gpus = job.spare_gpus(kind, left.gpus, room.size.gpus);
                }
                // What a job takes of a resource that is not reserved is no matter.
                let leaves = |(it, _)| job.request.get(&it) <= spare.get(&it);
                carved(job.request.size).fits_in(spare.size)
                    && room.beyond_size().iter().all(leaves)
            }
            Self::Favoured { submitters, most } => {
                job.request.size.fits_in(*most) && submitters.iter().any(|it| it.name() == job.user)
            }
            Self::Backfills { each, kind, ready_by, known } => {
                let in_time = |run: Duration| ends_in_time(run, *ready_by, now);
                let is_trusted = || !known.overrunning.iter().any(|it| it.name() == job.user);
                let is_short =
                    |it: &ShortJobs| it.include(job.user, job.limit) && in_time(it.run());
                let unfit = kind.as_ref().map(|it| it.unfit).unwrap_or_default();
                ((job.limit.is_some_and(in_time) && is_trusted())
                    || known.short.iter().any(is_short))
                    && !left.holds(each, unfit)
            }
            Self::Ranked => job.ranked,
        }
    }
}

/// Whether a job that starts `now`, and takes `run`, may backfill.
pub fn ends_in_time(run: Duration, ready_by: Time, now: Time) -> bool {
    run <= ready_by.since(now) / BACKFILL_MARGIN
}

impl ShortJobs {
    /// At least a second, so that no job backfills once the room is overdue.
    pub fn run(&self) -> Duration {
        Duration::from_secs(self.run_s.max(1))
    }

    pub fn include(&self, user: &UserName, limit: Option<Duration>) -> bool {
        let is_within = |most| limit.is_some_and(|it| it.as_secs() <= most);
        self.submitter.name() == user && self.limit_s.is_none_or(is_within)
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
            self.outranked_by.iter().map(move |jobs| (jobs, most.map(|_| carved(jobs.least.size))));
        let all = std::iter::once((&self.for_whom, most)).chain(outranking);
        all.map(|(jobs, most)| Pass::OneOf { jobs: jobs.clone(), most })
    }
}

impl Reservation<Portion> {
    /// The most that one of its jobs asks for. A submitter's larger job is another job, and has its
    /// own place in the order.
    pub fn most(&self) -> Option<Size> {
        (self.for_whom.submitter.is_some() && !self.room.elastic).then_some(self.room.each.size)
    }

    fn admission(&self) -> Vec<Pass> {
        let (each, kind) = (self.room.each.clone(), self.room.gpu_kind.clone());
        let leaves = Pass::Leaves(self.room.total(), kind.clone());
        let Guests { favoured: submitters, small: most, backfill: known } = *self.guests.clone();
        let favoured = (!submitters.is_empty()).then_some(Pass::Favoured { submitters, most });
        let backfill =
            self.ready_by.map(|ready_by| Pass::Backfills { each, kind, ready_by, known });
        self.passes(self.most()).chain([leaves]).chain(favoured).chain(backfill).collect()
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
        let spared = match &lease.terms {
            Terms::ReservedRoom(it) => it.room.gpu_kind.clone().filter(|it| it.spares_claims),
            _ => None,
        };
        Self { admissions: admissions.collect(), ending_claims, spared }
    }

    pub fn admission(&self, id: SlotId, kind: SlotKind, size: Size) -> &Admission {
        let found = self.admissions.iter().find(|(slots, _)| slots.covers(id, kind, size));
        found.map_or(&Admission::Open, |(_, admission)| admission)
    }

    pub fn ends_claim(&self, id: SlotId, kind: SlotKind, size: Size, gpus: GpuSet) -> bool {
        let spares = |it: &GpuKind| !gpus.is_empty() && (gpus & it.wanted()).is_empty();
        self.ending_claims.as_ref().is_some_and(|slots| slots.covers(id, kind, size))
            && !self.spared.as_ref().is_some_and(spares)
    }
}
