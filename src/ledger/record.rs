//! One line of the ledger. The names are those in its files.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::plan::LeaseState;
use crate::pool::Grounds;
use crate::units::{Megabytes, NodeName, Size, Time, UserName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record {
    Start(Start),
    Reservation(Ended),
    Span(Span),
    Overasking(Overasking),
    /// One that a later version wrote.
    #[serde(other)]
    Unknown,
}

/// A job has started in reserved room.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub at: Time,
    pub node: NodeName,
    pub user: UserName,
    pub size: Size,
    pub grounds: Grounds,
    /// For one that the room was for, if the poll before had seen it waiting.
    pub waited_s: Option<u64>,
}

/// A reservation has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub at: Time,
    pub node: NodeName,
    pub since: Time,
    pub outcome: Outcome,
    /// How long the room was expected to take when it began, and how long it took.
    pub forecast_s: Option<u64>,
    pub took_s: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Served,
    NotNeeded,
    Replaced,
    GivenUp,
    Unclaimed,
    Paused,
    Interrupted,
}

/// Some minutes of the pool, from `at`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub at: Time,
    #[serde(flatten)]
    pub costs: Costs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Costs {
    /// The time for which a controller saw the pool.
    pub watched_s: u64,
    pub pool_core_s: u64,
    /// Kept idle by reservations.
    pub idle_core_s: u64,
    pub idle_gpu_s: u64,
    /// Idle with no reservation while jobs waited: cores for lack of memory, and GPUs for lack of
    /// cores or memory.
    pub stranded_core_s: u64,
    pub stranded_gpu_s: u64,
}

/// Some waiting jobs would start at once if they asked for `enough_mb`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overasking {
    pub at: Time,
    pub user: UserName,
    /// The oldest of them.
    pub job: String,
    pub jobs: u32,
    pub asked_mb: Megabytes,
    /// The most that the submitter's running jobs with that request were seen to use.
    pub used_mb: Megabytes,
    pub enough_mb: Megabytes,
}

impl Record {
    pub fn at(&self) -> Time {
        match self {
            Self::Start(Start { at, .. })
            | Self::Reservation(Ended { at, .. })
            | Self::Span(Span { at, .. })
            | Self::Overasking(Overasking { at, .. }) => *at,
            Self::Unknown => Time::default(),
        }
    }
}

impl Outcome {
    /// Each with its name in the JSON and the metrics, and what it means.
    pub const ALL: [(Self, &str, &str); 7] = [
        (Self::Served, "served", "a job that it was for started in the room"),
        (Self::NotNeeded, "not_needed", "its job started elsewhere, or left the queue"),
        (Self::Replaced, "replaced", "other room was nearer, or other jobs came first"),
        (Self::GivenUp, "given_up", "it was taking too long"),
        (Self::Unclaimed, "unclaimed", "the room was ready, but no job took it"),
        (Self::Paused, "paused", "Slotwright was paused"),
        (Self::Interrupted, "interrupted", "it ran out, was released, or its node failed"),
    ];

    /// `None` for a lease that goes on.
    pub fn of(state: LeaseState) -> Option<Self> {
        use LeaseState::*;
        match state {
            Served => Some(Self::Served),
            DemandGone => Some(Self::NotNeeded),
            Displaced | OverQuota => Some(Self::Replaced),
            TooCostly | ClosesTooSoon | GangShort => Some(Self::GivenUp),
            Unclaimed => Some(Self::Unclaimed),
            Paused => Some(Self::Paused),
            _ => state.releases().then_some(Self::Interrupted),
        }
    }
}

impl Costs {
    /// Those of one second, kept up for so many.
    pub fn times(self, seconds: u64) -> Self {
        self.zip(self, |each, _| each.saturating_mul(seconds))
    }

    fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            watched_s: join(self.watched_s, other.watched_s),
            pool_core_s: join(self.pool_core_s, other.pool_core_s),
            idle_core_s: join(self.idle_core_s, other.idle_core_s),
            idle_gpu_s: join(self.idle_gpu_s, other.idle_gpu_s),
            stranded_core_s: join(self.stranded_core_s, other.stranded_core_s),
            stranded_gpu_s: join(self.stranded_gpu_s, other.stranded_gpu_s),
        }
    }
}

impl AddAssign for Costs {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(other, u64::saturating_add);
    }
}
