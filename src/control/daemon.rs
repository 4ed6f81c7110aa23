//! The loop of `run`. Polling, planning and orders go on beside one another, so that one slow
//! node or schedd delays no other and no lease lapses.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, LocalBoxFuture};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, sleep_until};

use super::Reporter;
use super::executor::{Executor, when};
use super::planning::{Planned, Planning};
use crate::apply::{Outcome, Progress};
use crate::ledger::Record;
use crate::plan::Plan;
use crate::policy::Policy;
use crate::pool::{Act, ControllerId, Observe, PoolError, Snapshot};
use crate::reconcile::{Order, Reconciler, Role};
use crate::store::{Event, Store};

/// How long a stop waits for renewals and releases, which leave no node half way.
const GRACE: Duration = Duration::from_secs(5);
/// And for changes. A startd takes about 13 s to restart, and comes back closed.
const CHANGE_GRACE: Duration = Duration::from_secs(25);
/// Planning is bounded to seconds. After this long the loop no longer reports itself alive.
const LONGEST_PLANNING: Duration = Duration::from_secs(300);

pub enum Request<P> {
    /// A new policy, with a new way to the pool if it needs one, or else why there is none.
    Reload(Box<Result<(Policy, Option<P>), String>>),
    /// The first winds down, and the second stops at once.
    Stop,
}

/// The end of a step of the cycle.
enum Step {
    Polled(Result<Box<Snapshot>, PoolError>),
    Planned(Box<Result<Planned, String>>),
}

pub struct Daemon<P> {
    pool: Rc<P>,
    policy: Arc<Policy>,
    planning: Planning,
    is_planning: bool,
    executor: Executor<'static>,
    reporter: Reporter,
    /// The poll or the planning that comes next, if any does.
    step: Option<LocalBoxFuture<'static, Step>>,
    step_began: Instant,
    /// The plan that is being made follows a policy that has since been replaced.
    outdated: bool,
    /// The policy's warnings have been given.
    warned: bool,
    once: bool,
    stopping: Option<Instant>,
    /// What went wrong in the one cycle.
    errors: Vec<String>,
}

impl<P: Observe + Act + 'static> Daemon<P> {
    /// With no `id` it is a dry run. With `once`, it stops when one cycle's orders are done.
    pub fn new(
        id: Option<ControllerId>,
        policy: Policy,
        pool: P,
        reporter: Reporter,
        once: bool,
    ) -> Self {
        let role = id.map_or(Role::DryRun, if once { Role::Once } else { Role::Controller });
        let faults = reporter.store().map(Store::faults).unwrap_or_default();
        let reconciler = Reconciler::new(role, policy.control.clone(), faults);
        let memory = reporter.store().map(|store| store.memory().clone());
        Self {
            pool: Rc::new(pool),
            policy: Arc::new(policy),
            planning: Planning::start(id, memory),
            is_planning: false,
            executor: Executor::new(reconciler),
            reporter,
            step: None,
            step_began: Instant::now(),
            outdated: false,
            warned: false,
            once,
            stopping: None,
            errors: Vec::new(),
        }
    }

    /// `show` is given each plan that differs from the last. Only a single cycle can fail.
    pub async fn run(
        mut self,
        mut requests: mpsc::UnboundedReceiver<Request<P>>,
        mut show: impl FnMut(&Plan),
    ) -> Result<(), String> {
        let mut heartbeat = tokio::time::interval(Duration::from_secs(1));
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.reporter.started(self.once);
        self.poll_at(Instant::now());
        while self.step.is_some() || !self.executor.reconciler.is_idle() {
            // Before any order starts, so that a decision is in the journal before its commands go.
            self.reporter.save(self.executor.reconciler.faults());
            let deadline = self.deadline();
            tokio::select! {
                biased;
                Some(request) = requests.recv() => match request {
                    Request::Stop if self.stopping.is_some() => break,
                    Request::Stop => self.stop(),
                    Request::Reload(loaded) => self.reload(*loaded),
                },
                () = when(deadline.map(sleep_until)) => break,
                _ = heartbeat.tick() => self.beat(),
                (order, progress) = self.executor.next(&self.pool) => self.finish(&order, &progress),
                step = when(self.step.as_mut()) => match step {
                    Step::Polled(Ok(snapshot)) => self.plan(*snapshot),
                    Step::Polled(Err(error)) => self.end_cycle(Err(error.to_string()), &mut show),
                    Step::Planned(done) => {
                        self.is_planning = false;
                        self.end_cycle(*done, &mut show);
                    }
                },
            }
        }
        self.close()
    }

    fn poll_at(&mut self, start: Instant) {
        let pool = self.pool.clone();
        let poll = async move {
            sleep_until(start).await;
            Step::Polled(pool.observe().await.map(Box::new))
        };
        (self.step, self.step_began) = (Some(poll.boxed_local()), start);
    }

    fn plan(&mut self, snapshot: Snapshot) {
        self.is_planning = true;
        self.executor.clock.set(snapshot.now);
        self.reporter.polled(self.executor.clock, self.step_began.elapsed());
        let view = self.executor.reconciler.observe(snapshot);
        let planned = self.planning.plan(view, self.policy.clone(), !self.warned);
        let planned = planned.map(|done| Step::Planned(Box::new(done)));
        (self.step, self.step_began) = (Some(planned.boxed_local()), Instant::now());
    }

    fn end_cycle(&mut self, planned: Result<Planned, String>, show: &mut impl FnMut(&Plan)) {
        self.step = None;
        match planned {
            _ if self.stopping.is_some() => return,
            _ if std::mem::take(&mut self.outdated) => return self.poll_at(Instant::now()),
            Ok(Planned { decision, followed, memory, warnings, overasking }) => {
                self.warned |= warnings.is_some();
                for warning in warnings.into_iter().flatten() {
                    self.reporter.report(Event::PolicyWarning { warning });
                }
                let (decision, now) = (Arc::new(decision), self.executor.clock.now());
                self.reporter.record(overasking.into_iter().map(Record::Overasking).collect());
                if self.reporter.planned(&decision, followed, memory) {
                    show(&decision.plan);
                }
                self.executor.reconciler.accept(&decision.snapshot, &decision.plan, now);
            }
            Err(error) if self.once => self.errors.push(error),
            Err(error) => {
                self.reporter.poll_failed(&error);
                self.executor.reconciler.stop_renewing();
            }
        }
        if !self.once {
            self.poll_at(Instant::now() + self.policy.control.interval);
        }
    }

    fn finish(&mut self, order: &Order, progress: &Progress) {
        self.reporter.finished(order, progress);
        if self.once
            && let Outcome::Failed(why) | Outcome::Unreachable(why) = &progress.outcome
        {
            self.errors.push(format!("{}: {why}", order.name()));
        }
    }

    fn beat(&mut self) {
        if !self.is_planning || self.step_began.elapsed() < LONGEST_PLANNING {
            self.reporter.publish(|status| status.beat = Instant::now());
        }
    }

    fn reload(&mut self, loaded: Result<(Policy, Option<P>), String>) {
        self.reporter.publish(|status| status.policy_fault = loaded.as_ref().err().cloned());
        match loaded {
            _ if self.once || self.stopping.is_some() => {}
            Err(cause) => self.reporter.report(Event::PolicyRefused { cause }),
            Ok((policy, pool)) => {
                self.pool = pool.map_or_else(|| self.pool.clone(), Rc::new);
                self.executor.reconciler.cancel_changes();
                self.executor.reconciler.control = policy.control.clone();
                (self.policy, self.warned) = (Arc::new(policy), false);
                self.reporter.report(Event::PolicyReloaded);
                self.outdated = self.is_planning;
                if !self.outdated {
                    // A poll that is under way may lack what the new groups test.
                    self.poll_at(Instant::now());
                }
            }
        }
    }

    fn stop(&mut self) {
        self.stopping = Some(Instant::now());
        self.executor.reconciler.stop();
        self.reporter.publish(|status| status.stopping = true);
        if !self.executor.reconciler.is_idle() {
            self.reporter.report(Event::Stopping);
        }
        if !self.is_planning {
            self.step = None;
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let (asked, mut orders) = (self.stopping?, self.executor.reconciler.orders());
        let changing = orders.any(|order| order.restarted.is_some() || order.is_change());
        Some(asked + if changing { CHANGE_GRACE } else { GRACE })
    }

    fn close(mut self) -> Result<(), String> {
        for order in self.executor.reconciler.orders() {
            self.reporter.report(Event::Unfinished { node: order.name().clone() });
        }
        if self.stopping.is_some() {
            self.reporter.report(Event::Stopped);
        }
        self.reporter.close();
        self.reporter.save(self.executor.reconciler.faults());
        match &self.errors[..] {
            [] => Ok(()),
            [only] => Err(only.clone()),
            [first, rest @ ..] => Err(format!("{first} (and {} more)", rest.len())),
        }
    }
}
