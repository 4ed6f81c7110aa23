//! Stops all changes when they keep failing, so that a fault cannot spread through the pool.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::plan::Backoff;
use crate::pool::Mode;
use crate::units::{NodeName, Time};

/// One node may have a fault of its own, and two may be chance. Three in a row is a pattern.
pub const NODES_TO_TRIP: usize = 3;

/// Failures further apart than this are no pattern, even with no success between them.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Breaker {
    /// The nodes on which a change has failed since one in the same mode last succeeded. A hold
    /// that works says nothing of restarts that do not.
    failed: BTreeMap<NodeName, Mode>,
    last_failure: Time,
    stop: Backoff,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Normal,
    Halted,
    /// After a halt, one node at a time until a change succeeds.
    Probing,
}

impl Breaker {
    pub fn pace(&self, now: Time) -> Pace {
        match self.stop.left(now) {
            Some(_) => Pace::Halted,
            None if self.stop.strikes > 0 && !self.is_stale(now) => Pace::Probing,
            None => Pace::Normal,
        }
    }

    /// For how much longer changes are stopped.
    pub fn halt_left(&self, now: Time) -> Option<Duration> {
        self.stop.left(now)
    }

    /// `first` is the length of a first halt.
    pub fn fail(&mut self, node: &NodeName, mode: Mode, now: Time, first: Duration) {
        if self.pace(now) == Pace::Halted {
            return;
        }
        if self.is_stale(now) {
            *self = Self::default();
        }
        self.failed.insert(node.clone(), mode);
        self.last_failure = now;
        if self.failed.len() >= NODES_TO_TRIP {
            self.stop.strike(now, first);
        }
    }

    pub fn succeed(&mut self, mode: Mode, now: Time) {
        if self.pace(now) != Pace::Halted {
            self.failed.retain(|_, failed| *failed != mode);
            if self.failed.len() < NODES_TO_TRIP {
                self.stop = Backoff::default();
            }
        }
    }

    fn is_stale(&self, now: Time) -> bool {
        now.since(self.last_failure.max(self.stop.until)) > FORGOTTEN_AFTER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Duration = Duration::from_secs(600);

    fn fail(breaker: &mut Breaker, node: &str, at: i64) -> Option<Duration> {
        breaker.fail(&node.into(), Mode::Static, Time(at), FIRST);
        breaker.halt_left(Time(at))
    }

    #[test]
    fn one_bad_node_never_halts_the_pool() {
        let mut breaker = Breaker::default();
        assert!((0..10).all(|at| fail(&mut breaker, "a", at).is_none()));
    }

    #[test]
    fn three_nodes_halt_it_and_a_failed_probe_halts_it_for_twice_as_long() {
        let mut breaker = Breaker::default();
        let halts = ["a", "b", "c"].map(|node| fail(&mut breaker, node, 0));
        assert_eq!(halts, [None, None, Some(FIRST)]);
        assert_eq!([599, 600].map(|at| breaker.pace(Time(at))), [Pace::Halted, Pace::Probing]);
        assert_eq!(fail(&mut breaker, "d", 600), Some(FIRST * 2));
        breaker.succeed(Mode::Static, Time(1800));
        assert_eq!(breaker.pace(Time(1800)), Pace::Normal);
    }

    #[test]
    fn holds_that_work_do_not_hide_restarts_that_fail() {
        let mut breaker = Breaker::default();
        for node in ["a", "b", "c"] {
            breaker.succeed(Mode::Partitionable, Time(0));
            fail(&mut breaker, node, 0);
        }
        assert_eq!(breaker.pace(Time(0)), Pace::Halted);
    }

    #[test]
    fn failures_days_apart_are_no_pattern() {
        let mut breaker = Breaker::default();
        let days = (0..).step_by(86_400).zip(["a", "b", "c"]);
        assert!(days.into_iter().all(|(at, node)| fail(&mut breaker, node, at).is_none()));
    }
}
