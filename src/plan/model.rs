//! A plan: everything that one cycle decided, and why.

use std::sync::Arc;

use serde::Serialize;

use super::context::{JobCounts, NodeId};
use super::history::Notes;
use super::reason::{Bar, HeldBack, LeaseState, Motive, Warning};
use crate::apply::Goal;
use crate::diagnose::{Verdict, Why};
use crate::estimate::Wait;
use crate::pool::{Expedited, Layout, Mode, Rule, Unheard};
use crate::resources::{Custom, Resource};
use crate::text::{about, count};
use crate::units::{Kilobytes, NodeName, Size, Time, UserName};

/// The version of the plan's JSON. Keys are added without changing it.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    pub format: u32,
    pub now: Time,
    pub pool: Summary,
    /// One for each of the snapshot's classes, in its order.
    pub demand: Vec<Demand>,
    /// What begins now.
    pub changes: Vec<Change>,
    /// The leases found in the pool, and what becomes of each.
    pub in_flight: Vec<InFlight>,
    /// The nodes on which no change may begin.
    pub left_alone: Vec<LeftAlone>,
    pub solver: SolverReport,
    #[serde(skip)]
    pub notes: Notes,
}

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub nodes: usize,
    pub slots: usize,
    pub idle_jobs: u64,
    pub enrolled: usize,
    pub held_over_memory: u32,
    /// The schedds that did not answer.
    pub unheard: Vec<Unheard>,
    /// What else the plan had to do without, and what endangers jobs.
    pub warnings: Vec<Warning>,
    /// How many nodes may be changing at once.
    pub max_changing: usize,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Demand {
    pub example: String,
    pub user: UserName,
    pub jobs: u32,
    /// The slots that they want: more than `jobs` for a parallel job.
    pub slots: u32,
    /// What one slot must have, which may be more than was requested.
    #[serde(flatten)]
    pub size: Size,
    pub disk_kb: Kilobytes,
    #[serde(skip_serializing_if = "Custom::is_empty")]
    pub custom: Custom,
    /// Of the oldest.
    pub waited_s: u64,
    pub verdict: Verdict,
    pub resource: Option<Resource>,
    pub reason: Why,
    /// The slots for it in the changes that begin now.
    pub planned: u32,
    /// The slots for it in the changes in flight.
    pub under_way: u32,
    /// Why the rest get nothing.
    pub held_back: Option<HeldBack>,
    /// The expected wait for the first of them, where there is a basis for one.
    pub starts_in_s: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Arc<Rule>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expedited: Option<Arc<Expedited>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Change idle slots now.
    Reshape,
    /// Close now, and reshape when the jobs in the way have ended.
    Drain,
    /// Reserve room, or slots, for the jobs that need them.
    #[serde(rename = "hold")]
    Reserve,
    /// Take away slots that nothing wants.
    Restore,
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            // In HTCondor, a hold is something else.
            Self::Reserve => f.write_str("reserve"),
            _ => self.serialize(f),
        }
    }
}

impl Action {
    /// What is done to the node, as words that can follow "will".
    pub fn step(self, mode: Mode, from: &Layout, to: &Layout) -> String {
        let jobs = |(size, jobs): (_, u32)| format!("{} of size {size}", count(jobs.into(), "job"));
        match (mode, self) {
            (Mode::Partitionable, _) => {
                format!("reserve room for {}", Vec::from_iter(to.iter().map(jobs)).join(" and "))
            }
            (_, Self::Reserve) => format!("keep its slots ({to}), and reserve some"),
            (_, Self::Reshape) => format!("reshape from {from} to {to}"),
            (_, Self::Drain) => format!("drain, then reshape from {from} to {to}"),
            (_, Self::Restore) => format!("restore from {from} to {to}"),
        }
    }
}

impl Change {
    pub fn step(&self) -> String {
        self.action.step(self.mode, &self.from, &self.to)
    }
}

impl InFlight {
    pub fn step(&self) -> String {
        match self.reason {
            reason if reason.releases() => "open to all jobs again".to_owned(),
            // This plan would end it, and so does not say what it is for.
            LeaseState::Theirs if self.to == self.from => "keep some jobs out".to_owned(),
            _ => self.action.step(self.mode, &self.from, &self.to),
        }
    }

    pub fn progress(&self) -> String {
        match self.reason {
            LeaseState::Gathering => {
                format!("{}; ready in {}", self.reason, about(self.expected_wait_s))
            }
            reason => reason.to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub node: NodeName,
    pub mode: Mode,
    pub action: Action,
    pub enrolled: bool,
    pub from: Layout,
    pub to: Layout,
    /// How many idle jobs get a slot by it.
    pub unblocks: u32,
    /// The example of each class that it is for.
    pub jobs: Vec<String>,
    pub expected_wait_s: u64,
    pub idle_core_s: u64,
    pub reason: Motive,
    pub goal: Goal,
}

/// A change that begins for the sake of some jobs, as the stages pass it on.
pub(super) struct Planned {
    pub node: NodeId,
    pub jobs: JobCounts,
    pub wait: Wait,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct InFlight {
    pub node: NodeName,
    pub mode: Mode,
    pub action: Action,
    pub from: Layout,
    pub to: Layout,
    pub since: Time,
    pub unblocks: u32,
    pub jobs: Vec<String>,
    pub expected_wait_s: u64,
    /// The cores that it keeps idle at this moment.
    pub idle_cores: u32,
    pub reason: LeaseState,
    /// `None` if the lease is to stay as it is. The reconciler still renews ours in time.
    pub goal: Option<Goal>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LeftAlone {
    pub node: NodeName,
    pub reason: Bar,
}

/// The objective is in weighted minutes of waiting saved.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct SolverReport {
    pub objective: f64,
    pub bound: f64,
    pub seconds: f64,
    pub deadline_hit: bool,
}

impl Demand {
    /// What the admin has said of it, after "it". An exemption is in [`Self::held_back`].
    pub fn favour(&self) -> Option<String> {
        match (&self.expedited, &self.rule) {
            (Some(job), _) => {
                let on = job.node.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
                Some(format!("comes first{on}, as `slotwright reserve` asked"))
            }
            (None, Some(rule)) if !matches!(self.held_back, Some(HeldBack::Exempt(_))) => {
                Some(format!("has weight {} by {rule}", rule.weight))
            }
            _ => None,
        }
    }

    /// What is being done for it, or why nothing is.
    pub fn remedy(&self) -> Option<String> {
        let provided = match u64::from(self.planned) + u64::from(self.under_way) {
            1 if self.slots == 1 => "it".to_owned(),
            some if self.slots > self.jobs => format!("{some} of its slots"),
            some => format!("{some} of the {}", self.jobs),
        };
        let room = match (self.planned, self.under_way) {
            (0, 0) => None,
            (_, 0) => Some(format!("this plan makes room for {provided}")),
            _ => Some(format!("room is being made for {provided}")),
        };
        match (room, &self.held_back) {
            (Some(room), Some(rest)) => Some(format!("{room}, and for no more: {rest}")),
            (None, Some(rest)) if self.verdict == Verdict::Runnable && self.jobs > 1 => {
                Some(format!("no room is made for any that must wait: {rest}"))
            }
            (None, Some(rest)) => Some(format!("no room is made: {rest}")),
            (room, None) => room,
        }
    }
}

impl Plan {
    /// The nodes whose orders failed the check.
    pub fn rejected(&self) -> Vec<&LeftAlone> {
        self.left_alone.iter().filter(|it| matches!(it.reason, Bar::Rejected(_))).collect()
    }

    /// All that apply is to do: leases first, so that new work never delays a renewal.
    pub fn orders(&self) -> impl Iterator<Item = (&NodeName, &Goal)> {
        let upkeep = self.in_flight.iter().filter_map(|it| Some((&it.node, it.goal.as_ref()?)));
        upkeep.chain(self.changes.iter().map(|change| (&change.node, &change.goal)))
    }
}
