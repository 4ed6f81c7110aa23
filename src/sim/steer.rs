//! Whatever steers a simulated pool, and the production controller in that role.

use std::time::Duration;

use futures_util::FutureExt;

use super::engine::Pool;
use super::inputs::EPOCH;
use crate::apply;
use crate::control::{Decision, Planner};
use crate::plan::{Coverage, Plan};
use crate::policy::Policy;
use crate::pool::ControllerId;
use crate::reconcile::{Faults, Now, Reconciler, Role};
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

/// The planner and the reconciler of `slotwright run`, on the simulation's clock.
pub struct Slotwright {
    policy: Policy,
    planner: Planner,
    reconciler: Reconciler,
    /// `None` once no job is left to come.
    next_poll: Option<Time>,
    /// The newest.
    pub plan: Option<Plan>,
    /// The polls of whose plan some part failed the check.
    pub failed_cycles: u64,
}

impl Slotwright {
    pub fn new(policy: Policy, id: ControllerId) -> Self {
        let reconciler =
            Reconciler::new(Role::Controller(id), policy.control.clone(), Faults::default());
        let planner = Planner::new(Some(id));
        Self { policy, planner, reconciler, next_poll: Some(EPOCH), plan: None, failed_cycles: 0 }
    }

    /// Returns when to poll again.
    fn poll(&mut self, pool: &Pool, now: Now) -> Option<Time> {
        let view = self.reconciler.observe(pool.engine().snapshot());
        let Decision { snapshot, plan } =
            self.planner.decide(view, &self.policy, Coverage::Enrolled);
        self.reconciler.accept(&snapshot, &plan, now);
        self.failed_cycles += u64::from(!plan.rejected().is_empty());
        let quiet = plan.demand.is_empty()
            && plan.in_flight.is_empty()
            && self.reconciler.is_idle()
            && !self.planner.has_restore_to_come();
        self.plan = Some(plan);
        // Polls of an empty queue are skipped, but keep their beat: the controller learns of an
        // arrival no sooner than it would have.
        let beat = self.policy.control.interval.as_secs().max(1);
        let pause = if quiet { pool.engine().next_arrival()?.since(now.time).as_secs() } else { 0 };
        Some(now.time + Duration::from_secs(pause.max(1).next_multiple_of(beat)))
    }
}

impl Steer for Slotwright {
    fn steer(&mut self, pool: &Pool) -> Option<Time> {
        let time = pool.engine().now;
        let now = Now { uptime: time.since(EPOCH), time };
        if self.next_poll.is_some_and(|poll| poll <= time) {
            self.next_poll = self.poll(pool, now);
        }
        while let Some((order, authority)) = self.reconciler.start(now) {
            let drive = apply::drive(pool, &order.node, &order.goal, authority).now_or_never();
            let mut progress = drive.expect("an order waits only for the pool, which never waits");
            self.reconciler.finish(&order, &mut progress, now);
        }
        // The simulation's clock tells whole seconds.
        let second = |due: Duration| EPOCH + Duration::from_secs(due.as_secs_f64().ceil() as u64);
        self.next_poll.into_iter().chain(self.reconciler.next_due().map(second)).min()
    }
}
