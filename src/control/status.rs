//! What the loop publishes of itself, for the web server to read.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;
use tokio::time::Instant;

use super::Decision;
use crate::ledger::{Claim, Ended, Outcome, Record, Start, Tally};
use crate::policy::Policy;
use crate::pool::ControllerId;
use crate::reconcile::Pace;
use crate::store::Entry;
use crate::units::{NodeName, roughly};

/// The entries that are kept for the page.
pub const MAX_RECENT: usize = 200;

/// The loop beats every second, and waits for nothing but its log and its journal.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// How old a plan may be, in cycles of one `interval` and one `timeout`. A cycle lasts that long
/// whenever a schedd hangs, and twice that when the poll has to ask the schedds again. Neither is
/// a fault of the controller, and the third leaves time for the other queries and for planning.
const MAX_PLAN_AGE_CYCLES: u32 = 3;

#[derive(Clone)]
pub struct Status {
    /// `None` in a dry run.
    pub id: Option<ControllerId>,
    /// When the loop last turned.
    pub beat: Instant,
    /// The newest plan, and when it was made.
    pub latest: Option<(Arc<Decision>, Instant)>,
    /// The policy that it followed, with any groups that were derived.
    pub policy: Arc<Policy>,
    /// Why the last cycle gave no plan.
    pub poll_fault: Option<String>,
    /// Why the last reload was refused.
    pub policy_fault: Option<String>,
    /// Why the journal or the state file cannot be written.
    pub journal_fault: Option<String>,
    pub pace: Pace,
    pub stopping: bool,
    /// Oldest first.
    pub recent: VecDeque<Arc<Entry>>,
    /// The jobs that run on each node with a reservation, and began during it.
    pub claims: Arc<BTreeMap<NodeName, Vec<Claim>>>,
    pub totals: Totals,
}

/// Since the process started.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub polls: u64,
    pub poll_errors: u64,
    /// Of the last good poll.
    pub poll_seconds: f64,
    pub commands: u64,
    pub idle_core_seconds: f64,
    /// For each of [`Ending::ALL`].
    pub changes: [u64; Ending::ALL.len()],
    /// What `report` would count.
    pub tally: Tally,
    pub reservations: BTreeMap<Outcome, u64>,
    pub waits: Waits,
}

/// Of the jobs that got room, in seconds.
#[derive(Clone, Debug)]
pub struct Waits(pub Histogram);

impl Default for Waits {
    fn default() -> Self {
        let minutes = [1, 5, 15, 30, 60, 120, 240, 480, 1440, 2880, 10_080];
        Self(Histogram::new(minutes.map(|it| f64::from(60 * it))))
    }
}

impl Totals {
    pub(super) fn add(&mut self, record: &Record) {
        match record {
            // Its costs have been added poll by poll.
            Record::Span(_) => return,
            Record::Start(Start { waited_s: Some(waited), .. }) => {
                self.waits.0.observe(*waited as f64)
            }
            Record::Reservation(Ended { outcome, .. }) => {
                *self.reservations.entry(*outcome).or_default() += 1
            }
            _ => {}
        }
        self.tally.add(record);
    }
}

/// How a change or a lease ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Reached,
    Released,
    Abandoned,
    Unreachable,
    Failed,
}

impl Ending {
    pub const ALL: [(Self, &str); 5] = [
        (Self::Reached, "reached"),
        (Self::Released, "released"),
        (Self::Abandoned, "abandoned"),
        (Self::Unreachable, "unreachable"),
        (Self::Failed, "failed"),
    ];
}

impl Status {
    pub fn new(id: Option<ControllerId>) -> Self {
        Self {
            id,
            beat: Instant::now(),
            latest: None,
            policy: Arc::default(),
            poll_fault: None,
            policy_fault: None,
            journal_fault: None,
            pace: Pace::Normal,
            stopping: false,
            recent: VecDeque::new(),
            claims: Arc::default(),
            totals: Totals::default(),
        }
    }

    /// Whether the loop is alive. The pool may be down all the same.
    pub fn health(&self) -> Result<(), String> {
        match self.beat.elapsed() {
            silent if silent > LONGEST_SILENCE => {
                Err(format!("the loop has been stuck for {}", roughly(silent)))
            }
            _ => Ok(()),
        }
    }

    /// Whether the last poll gave a plan, and that plan is recent.
    pub fn readiness(&self) -> Result<(), String> {
        self.health()?;
        match (&self.poll_fault, &self.latest) {
            _ if self.stopping => Err("it is stopping".to_owned()),
            (Some(fault), _) => Err(fault.clone()),
            (None, None) => Err("the first poll has yet to end".to_owned()),
            (None, Some((_, made))) if made.elapsed() > self.max_plan_age() => Err(format!(
                "the last plan is {} old, and the limit is {}: a poll or the planning is stuck",
                roughly(made.elapsed()),
                roughly(self.max_plan_age()),
            )),
            (None, Some(_)) => Ok(()),
        }
    }

    fn max_plan_age(&self) -> Duration {
        let control = &self.policy.control;
        control.interval.saturating_add(control.timeout).saturating_mul(MAX_PLAN_AGE_CYCLES)
    }
}
