//! What bears on a match besides the two ads: preemption, and which jobs a schedd offers.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::classad::Value;
use crate::units::UserName;
use crate::units::{Time, roughly};

/// When the negotiator gives a job a slot that is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preemption {
    /// For a job that the slot's `RANK` prefers.
    pub by_rank: bool,
    /// For a user of better priority, where `PREEMPTION_REQUIREMENTS` allows.
    pub by_priority: bool,
    /// `NEGOTIATOR_PRE_JOB_RANK` is HTCondor's own, which puts a slot's rank before its being free.
    pub rank_first: bool,
}

impl Default for Preemption {
    /// A stock negotiator.
    fn default() -> Self {
        Self { by_rank: true, by_priority: false, rank_first: true }
    }
}

/// What a node's `RANK` comes to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ranking {
    /// It may rank some job above one that it runs, and in a snapshot, the negotiator acts on that.
    pub preempts: bool,
    /// The highest rank that a slot gives to every job alike.
    pub constant: f64,
    /// The lowest `CurrentRank` of its running jobs.
    pub lowest: Option<f64>,
}

/// HTCondor takes a rank that is no number for zero.
pub fn rank_of(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::from(value.is_true()))
}

/// A schedd that did not answer. In JSON it is the text `SCHEDD: CAUSE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Unheard {
    pub schedd: String,
    pub cause: String,
}

impl Unheard {
    pub fn new(schedd: &str, cause: impl ToString) -> Self {
        Self { schedd: schedd.to_owned(), cause: cause.to_string() }
    }
}

impl fmt::Display for Unheard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.schedd, self.cause)
    }
}

impl From<String> for Unheard {
    fn from(text: String) -> Self {
        let (schedd, cause) = text.split_once(": ").unwrap_or((&text, ""));
        Self::new(schedd, cause)
    }
}

impl From<Unheard> for String {
    fn from(unheard: Unheard) -> Self {
        unheard.to_string()
    }
}

/// Something that a live pool was asked for, and did not give in a form that we understand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unread {
    pub what: Figure,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    Priorities,
    Limits,
    Preemption,
    ScheddLimits,
    Slots,
    Instructions,
}

impl Figure {
    /// What is missing, and what Slotwright does without it.
    pub fn consequence(self) -> &'static str {
        match self {
            Self::Priorities => {
                "user priorities and group quotas cannot be read, so all users count alike and no \
                 quota is heeded"
            }
            Self::Limits => {
                "concurrency limits cannot be read, so room may be made for a job that one stops"
            }
            Self::Preemption => {
                "it was not checked whether the negotiator preempts by priority; if it does, a job \
                 that is kept from free room may evict another"
            }
            Self::ScheddLimits => {
                "a schedd's limits cannot be read, so room may be made for a job that it does not \
                 offer to the negotiator"
            }
            Self::Slots => "some slot ads cannot be read, so their nodes are left alone",
            Self::Instructions => {
                "what `pause`, `resume` and `reserve` have asked for cannot be read, so what they \
                 asked before still holds"
            }
        }
    }
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.what.consequence(), self.cause)
    }
}

/// The jobs of a class that their schedd keeps from this pool's negotiator.
#[derive(Clone, Debug, PartialEq)]
pub struct Unoffered {
    pub jobs: u32,
    /// For the first of them.
    pub why: NotOffered,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NotOffered {
    /// The schedd offers `window` of a submitter's jobs in a cycle, and the refused ones count.
    Behind {
        job: String,
        ahead: u64,
        window: u32,
        knob: &'static str,
        priority: i64,
    },
    ScheddFull {
        most: u32,
    },
    UserFull {
        most: u32,
    },
    CoolingDown {
        until: Time,
        now: Time,
    },
    NotFlocking,
}

impl fmt::Display for NotOffered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Behind { job, ahead, window, knob, priority } => write!(
                f,
                "its schedd offers the negotiator only {window} of this submitter's jobs in a \
                 cycle, and {ahead} are ahead of it; put it first with `condor_prio -p {priority} \
                 {job}`, or raise {knob} on the schedd"
            ),
            Self::ScheddFull { most } => write!(
                f,
                "its schedd is running all the {most} jobs that it may, and offers the negotiator \
                 none; raise MAX_JOBS_RUNNING there, or wait for jobs to end"
            ),
            Self::UserFull { most } => write!(
                f,
                "its schedd lets this user run only {most} at once, and they do; raise the user's \
                 MaxJobsRunning with `condor_qusers -edit`, or wait for their jobs to end"
            ),
            Self::CoolingDown { until, now } => write!(
                f,
                "its schedd has put it in cool-down after a failed start; it is offered to the \
                 negotiator again in {}",
                roughly(until.since(*now))
            ),
            Self::NotFlocking => f.write_str(
                "its schedd belongs to another pool, and does not flock it to this one now; see \
                 FLOCK_TO and FLOCK_BY_DEFAULT on the schedd, and `flock_to` in the job",
            ),
        }
    }
}

/// What the site has said of who is due how much, beyond priorities. Amounts are in cores.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SiteShares {
    /// By the group's name in lower case.
    pub quotas: BTreeMap<String, GroupQuota>,
    pub floors: BTreeMap<UserName, f64>,
    /// The priority factors that are not the stock one.
    pub factors: BTreeMap<UserName, f64>,
}

/// A priority is about the cores that its submitter has been using, times a factor.
pub const STOCK_PRIORITY_FACTOR: f64 = 1000.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupQuota {
    /// For the group and its subgroups together.
    pub cores: f64,
    pub takes_surplus: bool,
}

impl SiteShares {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
