//! Decides when each node is driven towards its goal. It does no I/O and reads no clock.
//!
//! The daemon, the simulator and `release` all drive one [`Reconciler`], in the same way:
//!
//! ```text
//! observe(snapshot)              gives what the planner is to go by
//! accept(snapshot, plan, now)    turns the plan's goals into orders
//! start(now)                     gives the next order that is due, for `apply::drive`
//! finish(order, progress, now)   schedules what follows: a renewal, a look or a back-off
//! next_due()                     says when to wake
//! ```
//!
//! `release` has no plan, and gives its orders to [`Reconciler::submit`].

mod breaker;
mod faults;
mod order;
mod queue;
mod reconciler;
mod replies;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use breaker::{Breaker, NODES_TO_TRIP, Pace};
pub use faults::Faults;
pub use order::{Order, standing_goal};
pub use queue::MAX_AT_ONCE;
pub use reconciler::{PoolView, Reconciler, Role};

use crate::units::Time;

/// One moment, on both of the caller's clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Since any fixed moment. It never goes back, and orders fall due by it.
    pub uptime: Duration,
    /// The pool's time. Back-offs end by it, since they outlive the process.
    pub time: Time,
}
