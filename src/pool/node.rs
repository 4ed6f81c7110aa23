//! Nodes and their slots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Format, Gate, GpuId, Layout, Lease, Mode, ProfileId, Ranking, Restrictions, SlotType};
use crate::classad::Ad;
use crate::resources::{Custom, GpuSet, Offer, Resources};
use crate::units::{Kilobytes, Megabytes, NodeName, Size, Time, UserName};

/// A slot's `SlotID`. A dynamic slot has its parent's.
pub type SlotId = u32;

/// One startd.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: NodeName,
    /// What the admin gave HTCondor. On an overlay node it is the hardware, not the inflated sum.
    pub total: Size,
    pub disk: Kilobytes,
    /// Sorted by id, each parent before its dynamic slots. An overlay's closed slots are here too.
    pub slots: Vec<Slot>,
    /// Its backfill slots, in the same order. They lend out the other slots' resources until a job
    /// there needs them, so they are no part of a layout, and nothing is reserved in them.
    pub backfill: Vec<Slot>,
    /// For each slot whose GPUs can be told apart, their ids.
    pub gpu_ids: BTreeMap<SlotId, Vec<GpuId>>,
    /// Why new static slots cannot take the place of those that it has, if they cannot.
    pub fixed_layout: Option<FixedLayout>,
    /// Whether the collector only remembers it, and by which word.
    pub away: Option<&'static str>,
    /// One of its slots' ads, for a group's `match`.
    pub ad: Arc<Ad>,
    /// The node's own clock when it made its newest ad.
    pub clock: Time,
    /// The same moment on the pool's clock, if that is known.
    pub heard: Option<Time>,
    /// When the startd started, on its own clock. Only the collector's ads tell.
    pub started: Option<Time>,
    pub enrolment: Enrolment,
    pub drain: Option<Drain>,
    /// Why the node must be left alone whatever its slots are doing: it opts out, is offline, or
    /// some of its ads are missing.
    pub off_limits: Option<String>,
    /// Its `DedicatedScheduler`.
    pub dedicated: Option<String>,
    pub ranking: Ranking,
    /// A lease would evict a job that checkpoints itself: its HTCondor does that to a claim that is
    /// ending, and its file does not spare such claims.
    pub evicts_checkpoints: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Enrolment {
    #[default]
    None,
    /// Our file is installed, but it is not safe to steer: the reason, with its mend.
    Broken(String),
    Enrolled(Arc<Gate>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FixedLayout {
    /// Its slots have different `START` expressions.
    UnlikeStarts,
    /// They share hardware, and their `START` keeps them from running at once.
    Overlapping,
    HasBackfill,
}

/// A `condor_drain` in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Drain {
    /// The fence that comes before our restart.
    Ours,
    /// An admin's or `condor_defrag`'s, with the reason that they gave.
    Theirs(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slot {
    pub id: SlotId,
    pub kind: SlotKind,
    /// For a partitionable slot, what is left of it.
    pub size: Size,
    pub disk: Kilobytes,
    pub custom: Custom,
    pub gpus: GpuSet,
    pub state: SlotState,
    /// On the node's clock: when its job started, or else when it entered its state.
    pub since: Time,
    /// When it entered its state, which for a busy slot is when it was claimed.
    pub entered: Time,
    /// The memory that its job has in use, if the ad tells.
    pub resident: Option<Megabytes>,
    pub profile: ProfileId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SlotKind {
    #[default]
    Static,
    Partitionable {
        whole: Size,
    },
    Dynamic,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum SlotState {
    /// Unclaimed.
    #[default]
    Free,
    /// Claimed, whether or not a job is running at this instant.
    Busy(RunningJob),
    /// Any other state, by HTCondor's name for it: Owner, Matched, Preempting, Backfill, Drained.
    Other(Arc<str>),
}

/// Who has claimed a slot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunningJob {
    pub user: UserName,
    /// What the job asked for, or the slot's size where the ad does not say.
    pub request: Size,
    /// The longest that the job has said it will run.
    pub limit: Option<Duration>,
}

impl Slot {
    pub fn resources(&self) -> Resources {
        Resources { size: self.size, disk: self.disk, custom: self.custom.clone() }
    }

    pub fn offer(&self) -> Offer {
        Offer { has: self.resources(), gpus: self.gpus, children: 0 }
    }

    /// A partitionable slot as it is now, given its dynamic slots, and as it is once they have gone.
    pub fn now_and_empty<'a>(&self, children: impl Iterator<Item = &'a Slot>) -> (Offer, Offer) {
        let (mut now, mut empty) = (self.offer(), self.offer());
        for child in children {
            now.children += 1;
            empty.has += &child.resources();
            empty.gpus = empty.gpus | child.gpus;
        }
        if let SlotKind::Partitionable { whole } = self.kind {
            empty.has.size = whole;
        }
        (now, empty)
    }

    pub fn is_free(&self) -> bool {
        matches!(self.state, SlotState::Free)
    }

    pub fn running(&self) -> Option<&RunningJob> {
        match &self.state {
            SlotState::Busy(running) => Some(running),
            _ => None,
        }
    }
}

impl Node {
    /// All that it has, with the resources that it shares out among its slots by itself.
    pub fn resources(&self) -> Resources {
        let customs = self.slots.iter().filter(|slot| !slot.custom.is_empty());
        let custom = customs.map(Slot::resources).sum::<Resources>().custom;
        Resources { size: self.total, disk: self.disk, custom }
    }

    pub fn gate(&self) -> Option<&Gate> {
        match &self.enrolment {
            Enrolment::Enrolled(gate) => Some(gate),
            _ => None,
        }
    }

    /// The lease in the node's setting, which may have run out.
    pub fn lease(&self) -> Option<&Lease> {
        self.gate()?.setting.lease.as_ref()
    }

    /// What the node's clock reads when the pool's reads `now`. Every time in its ads is on that
    /// clock, which may be minutes off.
    pub fn time_at(&self, now: Time) -> Time {
        self.clock + self.heard.map(|heard| now.since(heard)).unwrap_or_default()
    }

    /// The lease and how long it has left, unless it has run out by `now` on the pool's clock.
    pub fn live_lease(&self, now: Time) -> Option<(&Lease, Duration)> {
        let (lease, own) = (self.lease()?, self.time_at(now));
        (own <= lease.until).then(|| (lease, lease.until.since(own)))
    }

    /// What the lease that is in force at `now` does to its slots.
    pub fn restrictions(&self, now: Time) -> Restrictions {
        let leased = self.gate().zip(self.live_lease(now));
        leased.map(|(gate, (lease, _))| Restrictions::of(gate, lease)).unwrap_or_default()
    }

    /// That of its file, or of the one that `node-config` would give it.
    pub fn format(&self) -> Format {
        self.gate().map_or(Format::Two, |gate| gate.format)
    }

    /// Whether a lease on it must let in the jobs that its `RANK` favours.
    pub fn needs_ranked_pass(&self) -> bool {
        self.format() == Format::Two && self.ranking.preempts
    }

    /// Whether its `RANK` has come or gone since its lease was written.
    pub fn has_stale_lease(&self) -> bool {
        self.lease().is_some_and(|lease| lease.ranked_pass != self.needs_ranked_pass())
    }

    /// When its lease began, on the pool's clock.
    pub fn leased_since(&self, now: Time) -> Option<Time> {
        Some(now - self.time_at(now).since(self.lease()?.since))
    }

    /// How long ago its layout last changed.
    pub fn since_reshape(&self, now: Time) -> Option<Duration> {
        Some(self.time_at(now).since(self.gate()?.setting.reshaped?))
    }

    /// False only for the slots of an overlay that are outside its open set.
    pub fn is_open(&self, slot: &Slot) -> bool {
        self.gate()
            .is_none_or(|gate| gate.mode != Mode::Overlay || gate.setting.open.contains(&slot.id))
    }

    /// The slots that have been carved from a partitionable one.
    pub fn dynamic_slots(&self, parent: SlotId) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(move |slot| slot.id == parent && slot.kind == SlotKind::Dynamic)
    }

    /// The static slots that make up the node's layout.
    pub fn laid_out(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| slot.kind == SlotKind::Static && self.is_open(slot))
    }

    pub fn layout(&self, types: &[SlotType]) -> Layout {
        Layout::of_sizes(self.laid_out().map(|slot| slot.size), types)
    }

    /// No slot is claimed, or in any state but Unclaimed.
    pub fn is_idle(&self) -> bool {
        self.slots.iter().all(|slot| slot.is_free() && slot.kind != SlotKind::Dynamic)
    }
}
