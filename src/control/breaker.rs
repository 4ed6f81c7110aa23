//! Stops all changes when they keep failing, so that a fault cannot spread through the pool.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::plan::Backoff;
use crate::units::{NodeName, Time};

/// One node may have a fault of its own, and two may be chance. Three in a row is a pattern.
pub const NODES_TO_TRIP: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Breaker {
    /// The nodes on which a change has failed since one last succeeded.
    failed: BTreeSet<NodeName>,
    stop: Backoff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Normal,
    Halted,
    /// After a halt, one node at a time until a change succeeds.
    Probing,
}

impl Breaker {
    pub fn pace(&self, now: Time) -> Pace {
        match self.stop.left(now) {
            Some(_) => Pace::Halted,
            None if self.stop.strikes > 0 => Pace::Probing,
            None => Pace::Normal,
        }
    }

    /// Returns how long changes stop for, if this failure stops them.
    pub fn fail(&mut self, node: &NodeName, now: Time, first: Duration) -> Option<Duration> {
        if self.pace(now) == Pace::Halted {
            return None;
        }
        if self.failed.len() < NODES_TO_TRIP {
            self.failed.insert(node.clone());
        }
        if self.failed.len() >= NODES_TO_TRIP {
            self.stop.strike(now, first);
        }
        self.stop.left(now)
    }

    pub fn succeed(&mut self, now: Time) {
        if self.pace(now) != Pace::Halted {
            *self = Self::default();
        }
    }
}
