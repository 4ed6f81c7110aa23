//! Whatever steers a simulated pool, and the production controller in that role.

use std::time::Duration;

use futures_util::FutureExt;

use super::engine::{Engine, Pool};
use super::forecasts::ForecastErrors;
use super::inputs::EPOCH;
use super::workload::JobId;
use crate::apply;
use crate::control::{Decision, Planner};
use crate::ledger::{Record, Recorder};
use crate::plan::{Coverage, Plan};
use crate::policy::Policy;
use crate::pool::{ControllerId, RunningJob};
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

/// At which of its beats the controller polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Polls {
    All,
    /// Those at which it could learn or decide something: see [`Slotwright::needs_poll`].
    Needed,
}

/// Forecasts and timers move with time alone, and run times are learnt from every tenth poll.
const MAX_BEATS_BETWEEN_POLLS: u32 = 10;

/// The planner and the reconciler of `slotwright run`, on the simulation's clock.
pub struct Slotwright {
    policy: Policy,
    planner: Planner,
    reconciler: Reconciler,
    polls: Polls,
    next_beat: Time,
    /// The engine's count of changes at the last poll.
    changes_seen: u64,
    /// The first job that had not waited `min_wait` at the last beat.
    unripe: JobId,
    /// The first job that had not been submitted at the last poll.
    unseen: JobId,
    pub forecasts: ForecastErrors,
    /// The newest.
    pub plan: Option<Plan>,
    /// The polls of whose plan some part failed the check.
    pub failed_cycles: u64,
    /// Set if it is to keep a ledger.
    pub recorder: Option<Recorder>,
    pub records: Vec<Record>,
}

impl Slotwright {
    pub fn new(policy: Policy, id: ControllerId, polls: Polls) -> Self {
        Self {
            reconciler: Reconciler::new(
                Role::Controller(id),
                policy.control.clone(),
                Faults::default(),
            ),
            planner: Planner::new(Some(id)),
            policy,
            polls,
            next_beat: EPOCH,
            changes_seen: 0,
            unripe: 0,
            unseen: 0,
            forecasts: ForecastErrors::default(),
            plan: None,
            failed_cycles: 0,
            recorder: None,
            records: Vec::new(),
        }
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        let last = self.recorder.as_mut().and_then(Recorder::close);
        self.records.drain(..).chain(last).collect()
    }

    /// A poll is left out only if the last plan still stands. The controller never learns of
    /// anything sooner than it would have, and of no job or node later.
    fn needs_poll(&mut self, engine: &Engine) -> bool {
        let control = &self.policy.control;
        let ripe_from = engine.now - control.min_wait;
        let mut has_ripened = false;
        while engine.workload.jobs.get(self.unripe).is_some_and(|job| job.at <= ripe_from) {
            has_ripened |= engine.starts[self.unripe].is_none();
            self.unripe += 1;
        }
        let Some(plan) = self.plan.as_ref().filter(|_| self.polls == Polls::Needed) else {
            return true;
        };
        let has_changed = engine.changes != self.changes_seen;
        let is_acting = !plan.in_flight.is_empty()
            || !self.reconciler.is_idle()
            || self.planner.has_restore_to_come();
        // The reconciler renews leases on a plan's word for only so long.
        let gap = (control.interval * MAX_BEATS_BETWEEN_POLLS).min(control.lease / 2);
        if engine.now.since(plan.now) + control.interval > gap {
            return has_changed || is_acting || engine.oldest_idle().is_some();
        }
        let is_wanted = || is_acting || engine.oldest_idle().is_some_and(|at| at <= ripe_from);
        has_ripened || !plan.changes.is_empty() || (has_changed && is_wanted())
    }

    fn judge_forecasts(&mut self, Engine { workload, now, .. }: &Engine) {
        while let Some(next) = workload.jobs.get(self.unseen).filter(|job| job.at <= *now) {
            let ask = workload.ask(self.unseen);
            let job = RunningJob { user: ask.user.clone(), request: ask.request, limit: ask.limit };
            self.forecasts.add(self.planner.runtimes(), &job, next.runtime);
            self.unseen += 1;
        }
    }

    fn poll(&mut self, pool: &Pool, now: Now) {
        self.judge_forecasts(&pool.engine());
        self.changes_seen = pool.engine().changes;
        let view = self.reconciler.observe(pool.engine().snapshot());
        let Decision { snapshot, plan } =
            self.planner.decide(view, &self.policy, Coverage::Enrolled);
        self.reconciler.accept(&snapshot, &plan, now);
        if let Some(recorder) = &mut self.recorder {
            self.records.extend(recorder.follow((&snapshot, &plan), &self.policy.control, false).0);
        }
        self.failed_cycles += u64::from(!plan.rejected().is_empty());
        self.plan = Some(plan);
    }
}

impl Steer for Slotwright {
    fn steer(&mut self, pool: &Pool) -> Option<Time> {
        let time = pool.engine().now;
        let now = Now { uptime: time.since(EPOCH), time };
        if self.next_beat <= time {
            self.next_beat =
                time + Duration::from_secs(self.policy.control.interval.as_secs().max(1));
            if self.needs_poll(&pool.engine()) {
                self.poll(pool, now);
            }
        }
        while let Some((order, authority)) = self.reconciler.start(now) {
            let drive = apply::drive(pool, &order.node, &order.goal, authority).now_or_never();
            let mut progress = drive.expect("an order waits only for the pool, which never waits");
            self.reconciler.finish(&order, &mut progress, now);
        }
        // The simulation's clock tells whole seconds.
        let second = |due: Duration| EPOCH + Duration::from_secs(due.as_secs_f64().ceil() as u64);
        self.reconciler.next_due().map(second).into_iter().chain([self.next_beat]).min()
    }
}
