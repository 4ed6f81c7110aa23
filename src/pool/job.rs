//! Idle jobs, by class.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Expedited, Rule, Unoffered};
use crate::classad::Ad;
use crate::resources::Resources;
use crate::units::{Time, UserName};

/// A hash of what makes a class, the same from poll to poll and from one process to the next.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct ClassKey(pub u64);

/// One user's idle jobs that agree on every attribute that matching reads.
#[derive(Clone, Debug, Default)]
pub struct JobClass {
    pub key: ClassKey,
    /// The id of its oldest job, as `cluster.proc`.
    pub example: String,
    /// Only the attributes that matching reads.
    pub ad: Arc<Ad>,
    pub user: UserName,
    /// Who submitted its oldest job, and so pays for the work of matching it. A job can name any
    /// accounting group, but not another owner.
    pub owner: Arc<str>,
    /// Zero for what it does not ask for, but at least one core. Where it depends on the slot, it
    /// is what the job asks for with no slot in view.
    pub request: Resources,
    /// How many became idle at each time, oldest first. Never empty.
    pub arrivals: Vec<(Time, u32)>,
    /// The longest that one has said it will run.
    pub limit: Option<Duration>,
    /// A parallel job is a class of its own, in which `arrivals` counts the slots that it needs.
    pub parallel: Option<Parallel>,
    /// What each job takes of the caps that it is charged to, by index into the snapshot's.
    pub charges: Vec<(usize, f64)>,
    /// Why it cannot be judged, if reading showed that: it was set aside, or the dump left out
    /// attributes that its side of a match reads.
    pub unreadable: Option<String>,
    pub unoffered: Option<Unoffered>,
    /// Some of them checkpoint themselves.
    pub checkpoints: bool,
    /// The first of the policy's rules that matches its jobs.
    pub rule: Option<Arc<Rule>>,
    /// A job that `reserve` has put first is a class of its own.
    pub expedited: Option<Arc<Expedited>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parallel {
    /// It runs only on nodes with this `DedicatedScheduler`, or with any where the ad does not say.
    pub scheduler: Option<String>,
}

/// One that a schedd's history tells of. Its request is not known.
#[derive(Clone, Debug, PartialEq)]
pub struct FinishedJob {
    pub job: super::RunningJob,
    pub at: Time,
    pub ran: Duration,
}

/// A concurrency limit or a group quota.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cap {
    /// As a person would say it: `concurrency limit matlab`, `quota of group_physics`.
    pub name: String,
    /// How much of it is not in use.
    pub room: f64,
}

impl JobClass {
    /// The rule by which no room is made for it, if there is one.
    pub fn exemption(&self) -> Option<&Arc<Rule>> {
        self.rule.as_ref().filter(|rule| rule.weight == 0.0 && self.expedited.is_none())
    }

    pub fn count(&self) -> u32 {
        self.idle_since(Time(i64::MAX))
    }

    /// How many were already idle at `time`.
    pub fn idle_since(&self, time: Time) -> u32 {
        let early = self.arrivals.iter().take_while(|(arrived, _)| *arrived <= time);
        early.fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    /// Why none of its jobs is offered to the negotiator, if none is.
    pub fn wholly_unoffered(&self) -> Option<&Unoffered> {
        self.unoffered.as_ref().filter(|it| it.jobs >= self.count())
    }

    pub fn oldest(&self) -> Time {
        self.arrivals.first().map_or(Time(0), |(arrived, _)| *arrived)
    }
}
