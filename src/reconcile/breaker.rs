//! Stops new changes when they keep failing, so that a fault cannot spread through the pool.
//!
//! Only a node's first failure counts. One that fails again is a bad node, which its own back-off
//! deals with, and says nothing of the pool.

use std::collections::{BTreeMap, BTreeSet};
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
    /// The nodes on which a change has failed since one in the same mode last succeeded. A
    /// reservation that works says nothing of restarts that do not.
    failed: BTreeMap<NodeName, Mode>,
    /// Those of them that only refused a write, which any write that works makes their own fault.
    #[serde(default)]
    refused: BTreeSet<NodeName>,
    last_failure: Time,
    stop: Backoff,
}

/// A change that failed on a node that was not known to fail.
pub struct Failure<'a> {
    pub node: &'a NodeName,
    pub mode: Mode,
    /// The node would not take the write, and so is as it was.
    pub refused: bool,
    /// Some enrolled node has yet to fail.
    pub others: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Normal,
    Halted,
    /// One node at a time, until a change succeeds.
    Probing,
}

impl Breaker {
    pub fn pace(&self, now: Time) -> Pace {
        match self.stop.left(now) {
            Some(_) => Pace::Halted,
            None if self.failed.len() >= NODES_TO_TRIP && !self.is_stale(now) => Pace::Probing,
            None => Pace::Normal,
        }
    }

    /// For how much longer changes are stopped.
    pub fn halt_left(&self, now: Time) -> Option<Duration> {
        self.stop.left(now)
    }

    /// When the last failure came or the last halt ended. A change that began later is a probe.
    pub fn since(&self) -> Time {
        self.last_failure.max(self.stop.until)
    }

    /// `first` is the length of a first halt.
    pub fn fail(&mut self, failure: &Failure<'_>, now: Time, first: Duration) {
        if self.pace(now) == Pace::Halted {
            return;
        }
        if self.is_stale(now) {
            *self = Self::default();
        }
        self.failed.insert(failure.node.clone(), failure.mode);
        self.refused.extend(failure.refused.then(|| failure.node.clone()));
        self.last_failure = now;
        // A refusal does no harm, so one more node is tried before the pool is blamed.
        let spare = usize::from(!self.refused.is_empty() && failure.others);
        if self.failed.len() >= NODES_TO_TRIP + spare {
            self.stop.strike(now, first);
        }
    }

    /// A node took a write. That counts during a halt too, since refusals come back faster.
    pub fn accept(&mut self) {
        for node in std::mem::take(&mut self.refused) {
            self.failed.remove(&node);
        }
        self.resume_if_clear();
    }

    /// A change was carried through.
    pub fn succeed(&mut self, mode: Mode, now: Time) {
        if self.pace(now) != Pace::Halted {
            self.failed.retain(|_, failed| *failed != mode);
            self.refused.retain(|node| self.failed.contains_key(node));
            self.resume_if_clear();
        }
    }

    fn resume_if_clear(&mut self) {
        if self.failed.len() < NODES_TO_TRIP {
            self.stop = Backoff::default();
        }
    }

    fn is_stale(&self, now: Time) -> bool {
        now.since(self.since()) > FORGOTTEN_AFTER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Duration = Duration::from_secs(600);

    fn fail(breaker: &mut Breaker, node: &str, at: i64) -> Option<Duration> {
        let failure =
            Failure { node: &node.into(), mode: Mode::Static, refused: false, others: true };
        breaker.fail(&failure, Time(at), FIRST);
        breaker.halt_left(Time(at))
    }

    fn refuse(breaker: &mut Breaker, node: &str, others: bool) -> Pace {
        let failure = Failure { node: &node.into(), mode: Mode::Static, refused: true, others };
        breaker.fail(&failure, Time(0), FIRST);
        breaker.pace(Time(0))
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
    fn three_refusals_halt_it_only_if_a_fourth_node_refuses_too_or_there_is_none() {
        let mut breaker = Breaker::default();
        let paces = ["a", "b", "c", "d"].map(|node| refuse(&mut breaker, node, true));
        assert_eq!(paces, [Pace::Normal, Pace::Normal, Pace::Probing, Pace::Halted]);
        breaker.accept();
        assert_eq!(breaker.pace(Time(0)), Pace::Normal);
        let paces = ["a", "b", "c"].map(|node| refuse(&mut breaker, node, node != "c"));
        assert_eq!(paces[2], Pace::Halted);
    }

    #[test]
    fn holds_and_writes_that_work_do_not_hide_restarts_that_fail() {
        let mut breaker = Breaker::default();
        for node in ["a", "b", "c"] {
            breaker.succeed(Mode::Partitionable, Time(0));
            fail(&mut breaker, node, 0);
            breaker.accept();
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
