//! What a controller decided and what happened, as data. The names are those in the journal.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::apply::{Goal, Outcome};
use crate::plan::{Action, Bar, HeldBack, LeaseState};
use crate::pool::{Command, ControllerId, Layout, Mode, Node, Reservation};
use crate::resources::Resources;
use crate::units::{NodeName, Time, TypeName, UserName};

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub at: Time,
    pub level: Level,
    pub event: Event,
    pub order: OrderDetail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// What exactly was asked of a node. It is not read back, so its form can follow the gate's.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct OrderDetail {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<Goal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<Command>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Event {
    /// With no `controller` it is a dry run.
    Started { version: String, controller: Option<ControllerId>, has_state_dir: bool },
    Stopping,
    Unfinished { node: NodeName },
    Stopped,
    PolicyReloaded,
    PolicyRefused { cause: String },
    PolicyWarning { warning: String },
    Halted { for_s: u64 },
    Probing,
    FullPace,
    Paused,
    Resumed,
    /// `reserve` has put the job first.
    Expedited { job: String, user: UserName },
    /// It has left the idle jobs, or else the admin has cancelled.
    NoLongerExpedited { job: String, cancelled: bool },
    StoreFailing { cause: String },
    StoreRecovered { lines_lost: u64 },

    /// `for_s` is `None` at the first failure.
    PollFailed { cause: String, for_s: Option<u64> },
    PollRecovered { after_s: u64 },
    PoolWarning { warning: String },
    ScheddSilent { schedd: String, cause: String },
    ScheddsAnswer,

    Change(Change),
    /// It goes on, for a reason or a submitter that it did not have before.
    Lease(Lease),
    LeaseEnded(Lease),
    /// `reservations` are those that the node has after it.
    Order { node: NodeName, #[serde(flatten)] result: OrderResult, reservations: Vec<Reserved> },

    NoChange { reason: NoChange },
    /// `job` is the example of a class of `jobs`, and `finding` explains its verdict.
    NoRoom {
        job: String,
        user: UserName,
        jobs: u32,
        waited_s: u64,
        verdict: String,
        resource: Option<String>,
        finding: String,
        reason: Option<Reason>,
    },
    MoreWithNoRoom { classes: u64 },
    LeftAlone { first: NodeName, nodes: usize, reason: Reason },
    MoreLeftAlone { reasons: u64 },
    Rejected { node: NodeName, reason: Reason },

    /// A line of another version, of which only the sentence can be read.
    Untyped { message: String },
}

/// A change begins, or in a dry run would. The times are forecasts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub node: NodeName,
    pub dry_run: bool,
    pub mode: Mode,
    #[serde(with = "ActionName")]
    pub action: Action,
    pub from: Layout,
    pub to: Layout,
    #[serde(flatten)]
    pub for_whom: ForWhom,
    pub expected_wait_s: u64,
    pub idle_core_s: u64,
    pub reason: String,
}

/// A lease's record so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub node: NodeName,
    pub dry_run: bool,
    pub mode: Mode,
    pub since: Time,
    /// `None` for one that ended with no plan's saying so, as a drain does in its new layout.
    pub reason: Option<LeaseReason>,
    /// When it was last for any job.
    #[serde(flatten)]
    pub for_whom: ForWhom,
    /// The forecast when it began, or else when this controller first saw it.
    pub expected_wait_s: u64,
    /// What it kept idle at the last poll before its end, and in all that this controller has seen.
    pub idle_cores: u32,
    pub idle_core_s: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForWhom {
    /// The example of each class that the plan counts on it for, and those classes' submitters.
    pub jobs: Vec<String>,
    pub users: BTreeSet<UserName>,
    /// How many jobs get a slot by it.
    pub unblocks: u32,
    pub reservations: Vec<Reserved>,
}

/// One reservation, as its node has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reserved {
    /// `None` if it is for anyone's jobs of its size, as it always is on a format 1 node.
    pub submitter: Option<UserName>,
    /// `None` in a partitionable slot.
    pub slot_type: Option<TypeName>,
    /// On the pool's clock, as the journal's other times are.
    pub ready_by: Option<Time>,
}

impl Reserved {
    /// Those of a goal for this node.
    pub fn all(goal: &Goal, node: &Node) -> Vec<Self> {
        match goal {
            Goal::Reserve(it) => vec![Self::new(it, None, node)],
            Goal::Layout { keep, .. } => {
                keep.iter().map(|it| Self::new(it, Some(it.room.slot_type.clone()), node)).collect()
            }
            Goal::Open => Vec::new(),
        }
    }

    fn new<R>(reservation: &Reservation<R>, slot_type: Option<TypeName>, node: &Node) -> Self {
        let behind = node.heard.map_or(0, |heard| heard.0.saturating_sub(node.clock.0));
        let ready_by = reservation.ready_by.map(|at| Time(at.0.saturating_add(behind)));
        let submitter = reservation.for_whom.submitter.as_ref().map(|it| it.name().clone());
        Self { submitter, slot_type, ready_by }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseReason(#[serde(with = "LeaseStateName")] pub LeaseState);

/// How far an order got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
#[rustfmt::skip]
pub enum OrderResult {
    Opened,
    Closed,
    Restarting,
    Reshaped { layout: Layout },
    Reserved { jobs: u32, each: Resources },
    Renewed,
    AnswersAgain,
    Abandoned { cause: String },
    Unreachable { cause: String },
    Failed { cause: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoChange {
    NoNodes,
    NoRoomPossible,
    QueueIncomplete,
    NoneStarved,
}

/// One of the planner's reasons: a name that programs can rely on, and its particulars in words.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reason {
    pub code: String,
    pub text: String,
}

impl From<&Bar> for Reason {
    fn from(bar: &Bar) -> Self {
        let code = match bar {
            Bar::NoGroup => "no_group",
            Bar::NotEnrolled => "not_enrolled",
            Bar::Outdated => "outdated",
            Bar::Unsafe(..) => "unsafe",
            Bar::FixedLayout(..) => "fixed_layout",
            Bar::Draining(..) => "draining",
            Bar::Hazard(..) => "hazard",
            Bar::SlotState(..) => "slot_state",
            Bar::NoPartitionableSlot => "no_partitionable_slot",
            Bar::BackedOff(..) => "backed_off",
            Bar::Cooldown(..) => "cooldown",
            Bar::Halted => "halted",
            Bar::Paused => "paused",
            Bar::Suspect => "suspect",
            Bar::Rejected(..) => "rejected",
        };
        let text = match bar {
            // Without the time that is left, so that one event can name many nodes.
            Bar::Cooldown(..) => "it is in cooldown after its change".to_owned(),
            _ => bar.to_string(),
        };
        Self { code: code.to_owned(), text }
    }
}

impl From<&HeldBack> for Reason {
    fn from(why: &HeldBack) -> Self {
        let code = match why {
            HeldBack::TooYoung(..) => "too_young",
            HeldBack::Capped(..) => "capped",
            HeldBack::NotOffered(..) => "not_offered",
            HeldBack::BackedOff(..) => "backed_off",
            HeldBack::FairShare => "fair_share",
            HeldBack::OverQuota(..) => "over_quota",
            HeldBack::IdleCeiling(..) => "idle_ceiling",
            HeldBack::Exempt(..) => "exempt",
            HeldBack::Paused => "paused",
            HeldBack::NoGain => "no_gain",
            HeldBack::NoBudget => "no_budget",
            HeldBack::NodesTaken => "nodes_taken",
            HeldBack::Restrained => "restrained",
            HeldBack::NoNode(..) => "no_node",
            HeldBack::OldFile(..) => "old_file",
            HeldBack::ClosesTooSoon(..) => "closes_too_soon",
            HeldBack::NextPlan => "next_plan",
            HeldBack::TooCostly => "too_costly",
        };
        Self { code: code.to_owned(), text: why.to_string() }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Action", rename_all = "snake_case")]
#[rustfmt::skip]
enum ActionName { Reshape, Drain, #[serde(rename = "hold")] Reserve, Restore }

/// A plan's JSON has a note as its sentence. The journal has its name.
#[derive(Serialize, Deserialize)]
#[serde(remote = "LeaseState", rename_all = "snake_case")]
#[rustfmt::skip]
enum LeaseStateName {
    Gathering, Ready, Switching, Halted, Keeping, Theirs, Unheard, Refused, NotOffered,
    Served, DemandGone, Unclaimed, TooCostly, Lapsed, NotOurs, Rejected, GangShort, Failed,
    ClosesTooSoon, Displaced, OverQuota, Spare, Paused,
}

impl Event {
    /// The journal's `event` key.
    pub fn category(&self) -> &'static str {
        use Event::*;
        match self {
            Change(_) => "change",
            Lease(_) | LeaseEnded(_) => "lease",
            Order { .. } => "outcome",
            NoChange { .. } | NoRoom { .. } | MoreWithNoRoom { .. } => "no_change",
            LeftAlone { .. } | MoreLeftAlone { .. } | Rejected { .. } => "no_change",
            PollFailed { .. } | PollRecovered { .. } | PoolWarning { .. } => "poll",
            ScheddSilent { .. } | ScheddsAnswer => "poll",
            _ => "controller",
        }
    }

    /// The one node that it is about.
    pub fn node(&self) -> Option<&NodeName> {
        match self {
            Self::Change(Change { node, .. })
            | Self::Lease(Lease { node, .. })
            | Self::LeaseEnded(Lease { node, .. })
            | Self::Order { node, .. }
            | Self::Rejected { node, .. }
            | Self::Unfinished { node } => Some(node),
            _ => None,
        }
    }

    fn level(&self) -> Level {
        use Event::*;
        match self {
            Order { result: OrderResult::Renewed, .. } => Level::Debug,
            // The order's own outcome tells of these.
            Lease(lease) | LeaseEnded(lease) => match lease.reason {
                None | Some(LeaseReason(LeaseState::Switching | LeaseState::Keeping)) => {
                    Level::Debug
                }
                Some(_) => Level::Info,
            },
            Order { result: OrderResult::Unreachable { .. }, .. } => Level::Warn,
            Unfinished { .. } | PolicyWarning { .. } | Probing | Rejected { .. } => Level::Warn,
            PoolWarning { .. } | ScheddSilent { .. } => Level::Warn,
            Order { result: OrderResult::Failed { .. }, .. } | PollFailed { .. } => Level::Error,
            PolicyRefused { .. } | Halted { .. } | StoreFailing { .. } => Level::Error,
            _ => Level::Info,
        }
    }
}

impl From<Event> for Entry {
    /// At its usual level. Whoever reports it sets the time.
    fn from(event: Event) -> Self {
        Self { at: Time::default(), level: event.level(), event, order: OrderDetail::default() }
    }
}

impl Entry {
    /// For what is no news this time.
    pub fn quiet_if(self, quiet: bool) -> Self {
        Self { level: if quiet { Level::Debug } else { self.level }, ..self }
    }
}
