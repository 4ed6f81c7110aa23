//! Bounds the search by work done, so that it repeats, with the deadline as a backstop.

use std::time::{Duration, Instant};

/// A step is a few nanoseconds: about the time to look at one edge. These are the steps in one
/// knapsack relaxation.
pub const RELAXATION: u64 = 40;

pub struct Work {
    done: u64,
    /// None if it is too far off to be told.
    deadline: Option<Instant>,
    pub deadline_hit: bool,
}

impl Work {
    pub fn new(deadline: Duration) -> Self {
        Self { done: 0, deadline: Instant::now().checked_add(deadline), deadline_hit: false }
    }

    pub fn spend(&mut self, steps: u64) {
        self.done = self.done.saturating_add(steps);
    }

    /// The mark that is reached after so many more steps.
    pub fn after(&self, steps: u64) -> u64 {
        self.done.saturating_add(steps)
    }

    /// Whether a stage that must end at `mark` may go on.
    pub fn before(&mut self, mark: u64) -> bool {
        self.done < mark && self.in_time()
    }

    pub fn in_time(&mut self) -> bool {
        self.deadline_hit |= self.time_left().is_some_and(|left| left.is_zero());
        !self.deadline_hit
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }
}
