//! Whatever steers a simulated pool, and the production controller in that role.

use std::time::Duration;

use futures_util::FutureExt;

use super::engine::Pool;
use crate::control::{Controller, Cycle};
use crate::policy::Policy;
use crate::pool::ControllerId;
use crate::units::Time;

pub trait Steer {
    /// Looks at the pool and acts on it. Says when to do so again, if ever.
    fn steer(&mut self, pool: &Pool) -> Option<Time>;
}

/// Leaves the pool alone.
pub struct Nothing;

impl Steer for Nothing {
    fn steer(&mut self, _: &Pool) -> Option<Time> {
        None
    }
}

/// The controller, polling as `slotwright run` would.
pub struct Slotwright {
    controller: Controller,
    interval: Duration,
    /// The newest cycle, or why it failed.
    pub last: Option<Result<Cycle, String>>,
    pub failed_cycles: u64,
}

impl Slotwright {
    pub fn new(policy: Policy, id: ControllerId) -> Self {
        let interval = policy.control.interval;
        Self { controller: Controller::new(policy, id), interval, last: None, failed_cycles: 0 }
    }
}

impl Steer for Slotwright {
    fn steer(&mut self, pool: &Pool) -> Option<Time> {
        let cycle = self.controller.cycle(pool).now_or_never();
        let cycle = cycle.expect("a cycle waits only for the pool, which answers at once");
        let cycle = self.last.insert(cycle.map_err(|error| error.to_string()));
        self.failed_cycles +=
            u64::from(!cycle.as_ref().is_ok_and(|it| it.plan.rejected().is_empty()));
        let (next, quiet) = cycle.as_ref().map_or((self.interval, false), |c| (c.next, c.quiet));
        let (beat, engine) = (next.as_secs().max(1), pool.engine());
        // Polls of an empty queue are skipped, but keep their beat: the controller learns of an
        // arrival no sooner than it would have.
        let pause = if quiet { engine.next_arrival()?.since(engine.now).as_secs() } else { beat };
        Some(engine.now + Duration::from_secs(pause.max(1).next_multiple_of(beat)))
    }
}
