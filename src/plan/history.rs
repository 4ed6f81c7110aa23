//! What the planner needs to know of earlier cycles, beyond what the ads tell.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::ongoing::Purpose;
use super::spare::Arrivals;
use crate::estimate::RuntimeModel;
use crate::pool::ClassKey;
use crate::units::{NodeName, Time, TypeName};

#[derive(Default)]
pub struct History {
    pub backoffs: Backoffs,
    /// The nodes whose leases are only presumed, since an order is on its way.
    pub pending: BTreeSet<NodeName>,
    pub runtimes: RuntimeModel,
    /// From the last plan. `None` before the first.
    pub notes: Option<Notes>,
}

/// The nodes whose orders have failed the check, each with the fault and when that was.
pub type Rejected = BTreeMap<NodeName, (&'static str, Time)>;

/// Since when nothing has wanted a node's slots of a type.
pub type Unwanted = FxHashMap<(NodeName, TypeName), Time>;

/// What one plan leaves for the next.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// Since when each node's reserved room has stood ready.
    pub ready: FxHashMap<NodeName, Time>,
    /// The latest time that backfill has worked to under each node's reservation, by the node's clock.
    pub promised: FxHashMap<NodeName, Time>,
    pub unwanted: Unwanted,
    pub arrivals: Arrivals,
    pub purposes: FxHashMap<NodeName, Purpose>,
    pub rejected: Rejected,
    /// When the reservations that are gathering room were last decided anew.
    pub reconsidered: Time,
    /// Classes whose room went unclaimed.
    pub unclaimed: Vec<ClassKey>,
    /// Nodes whose change was given up or lost its demand.
    pub given_up: Vec<NodeName>,
}

/// The nodes and the classes that are not to be tried again yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backoffs {
    pub nodes: BTreeMap<NodeName, Backoff>,
    pub classes: BTreeMap<ClassKey, Backoff>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    pub until: Time,
    pub strikes: u32,
    /// The node has only been out of reach, so its next failure is its first for the breaker.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_unreachable: bool,
}

/// A back-off doubles this many times at the most, so that a mended fault is tried again the same day.
const MAX_DOUBLINGS: u32 = 5;
/// Strikes are forgotten this long after the back-off has ended.
const FORGIVEN_AFTER: Duration = Duration::from_secs(6 * 3600);

impl Backoff {
    /// Backs off for `first`, doubled for each earlier strike.
    pub fn strike(&mut self, now: Time, first: Duration) {
        self.until = now + first.saturating_mul(1 << self.strikes.min(MAX_DOUBLINGS));
        self.strikes = self.strikes.saturating_add(1);
    }

    /// Backs off without counting it as a fault.
    pub fn rest(&mut self, until: Time) {
        self.until = self.until.max(until);
    }

    pub fn left(self, now: Time) -> Option<Duration> {
        (now < self.until).then(|| self.until.since(now))
    }
}

impl Backoffs {
    /// Whether a change has failed on the node, and none has succeeded since.
    pub fn has_failed(&self, node: &NodeName) -> bool {
        self.nodes.get(node).is_some_and(|backoff| backoff.strikes > 0)
    }

    pub fn forgive(&mut self, now: Time) {
        self.nodes.retain(|_, backoff| now.since(backoff.until) < FORGIVEN_AFTER);
        self.classes.retain(|_, backoff| now.since(backoff.until) < FORGIVEN_AFTER);
    }
}
