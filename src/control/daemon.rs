//! Runs the controller in real time. Polling, planning and orders go on beside one another, so
//! that one slow node or schedd delays no other and no lease lapses.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, LocalBoxFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, sleep_until};

use super::dispatch::{Dispatch, Ticket};
use super::journal::Level;
use super::{Controller, Decision, Order, Pace, Scribe};
use crate::apply::{self, Authority, Outcome, Progress};
use crate::plan::{Coverage, Plan};
use crate::policy::{self, Policy};
use crate::pool::{Act, Observe, PoolError, Snapshot};
use crate::units::Time;

/// How long a stop waits for renewals and releases, which leave no node half way.
const GRACE: Duration = Duration::from_secs(5);
/// And for changes. A startd takes about 13 s to restart, and comes back closed.
const CHANGE_GRACE: Duration = Duration::from_secs(25);
/// Planning is bounded to seconds. After this long the loop no longer reports itself alive.
const LONGEST_PLANNING: Duration = Duration::from_secs(300);

pub enum Request<P> {
    /// A new policy, with a new way to the pool if it needs one, or else why there is none.
    Reload(Result<(Policy, Option<P>), String>),
    /// The first winds down, and the second stops at once.
    Stop,
}

/// Where a cycle has got to.
enum Turn {
    Polled(Result<Snapshot, PoolError>),
    Planned(Box<Planned>),
}

struct Planned {
    controller: Controller,
    decision: Result<(Decision, Policy), String>,
    warnings: Option<Vec<String>>,
}

pub struct Daemon<P> {
    pool: Rc<P>,
    /// `None` while it is planning, on another thread.
    controller: Option<Controller>,
    authority: Option<Authority>,
    scribe: Scribe,
    dispatch: Dispatch,
    /// The next step of the cycle, if there is to be one.
    turn: Option<LocalBoxFuture<'static, Turn>>,
    /// When the poll or the planning that is under way began.
    began: Instant,
    /// What came while the controller was planning.
    unrecorded: Vec<(Order, Progress, Time)>,
    unloaded: Option<Policy>,
    /// The breaker's, when the controller was last at hand.
    pace: Pace,
    warned: bool,
    once: bool,
    stopping: Option<Instant>,
    /// What went wrong in the one cycle.
    faults: Vec<String>,
}

impl<P: Observe + Act + 'static> Daemon<P> {
    /// With `once`, it stops when one cycle's orders are done.
    pub fn new(controller: Controller, pool: P, scribe: Scribe, once: bool) -> Self {
        Self {
            pool: Rc::new(pool),
            authority: controller.authority(),
            controller: Some(controller),
            scribe,
            dispatch: Dispatch::default(),
            turn: None,
            began: Instant::now(),
            unrecorded: Vec::new(),
            unloaded: None,
            pace: Pace::Normal,
            warned: false,
            once,
            stopping: None,
            faults: Vec::new(),
        }
    }

    /// `show` is given each plan that differs from the last. Only a single cycle can fail.
    pub async fn run(
        mut self,
        mut requests: mpsc::UnboundedReceiver<Request<P>>,
        mut show: impl FnMut(&Plan),
    ) -> Result<(), String> {
        let mut running = FuturesUnordered::new();
        let mut heartbeat = tokio::time::interval(Duration::from_secs(1));
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.take_stock();
        self.poll_at(Instant::now());
        while self.turn.is_some() || !self.dispatch.is_idle() {
            while let Some((authority, ticket)) = self.authority.zip(self.dispatch.start(self.pace))
            {
                running.push(carry_out(self.pool.clone(), ticket, authority));
            }
            let (due, deadline) = (self.dispatch.next_due(), self.deadline());
            tokio::select! {
                biased;
                Some(request) = requests.recv() => match request {
                    Request::Stop if self.stopping.is_some() => break,
                    Request::Stop => self.stop(),
                    Request::Reload(loaded) => self.reload(loaded),
                },
                () = when(deadline.map(sleep_until)) => break,
                _ = heartbeat.tick() => self.beat(),
                Some((ticket, progress)) = running.next() => self.finish(ticket, progress),
                turn = when(self.turn.as_mut()) => match turn {
                    Turn::Polled(Ok(snapshot)) => self.plan(snapshot),
                    Turn::Polled(Err(error)) => self.end_cycle(Err(error.to_string()), &mut show),
                    Turn::Planned(planned) => self.planned(*planned, &mut show),
                },
                () = when(due.map(sleep_until)) => {}
            }
        }
        self.close()
    }

    fn poll_at(&mut self, start: Instant) {
        let pool = self.pool.clone();
        let poll = async move {
            sleep_until(start).await;
            Turn::Polled(pool.observe().await)
        };
        (self.turn, self.began) = (Some(poll.boxed_local()), start);
    }

    fn plan(&mut self, snapshot: Snapshot) {
        let Some(mut controller) = self.controller.take() else { return };
        self.scribe.polled(snapshot.now, self.began.elapsed());
        let (pending, warn) = (self.dispatch.planning_begins(), !self.warned);
        let planning = tokio::task::spawn_blocking(move || {
            // Until some node is enrolled, a dry run shows what enrolling them would bring.
            let enrolled = snapshot.nodes.iter().any(|node| node.gate().is_some());
            let real = controller.authority().is_some();
            let coverage = if real || enrolled { Coverage::Enrolled } else { Coverage::All };
            let mut warnings = None;
            let decide = AssertUnwindSafe(|| {
                if warn && !snapshot.nodes.is_empty() {
                    warnings = Some(policy::warnings(&controller.policy, &snapshot));
                }
                let policy = controller.policy.complete(&snapshot);
                Ok((controller.decide_amid(snapshot, coverage, &pending), policy))
            });
            // One odd snapshot must not end a controller that has nodes half way.
            let decision = catch_unwind(decide).unwrap_or_else(|_| {
                Err("the planner panicked; please report it, with `slotwright snapshot`".to_owned())
            });
            Planned { controller, decision, warnings }
        });
        let planned =
            planning.map(|done| Turn::Planned(Box::new(done.expect("its panics are caught"))));
        (self.turn, self.began) = (Some(planned.boxed_local()), Instant::now());
    }

    fn planned(&mut self, planned: Planned, show: &mut impl FnMut(&Plan)) {
        let Planned { mut controller, decision, warnings } = planned;
        for (order, progress, at) in self.unrecorded.drain(..) {
            controller.record(&order, &progress, at);
        }
        (self.controller, self.turn) = (Some(controller), None);
        self.warned |= warnings.is_some();
        warnings.into_iter().flatten().for_each(|words| self.scribe.say(Level::Warn, words));
        match self.unloaded.take() {
            _ if self.stopping.is_some() => {}
            // The plan follows a policy that the admin has since replaced.
            Some(policy) => self.adopt(policy),
            None => self.end_cycle(decision, show),
        }
        self.take_stock();
    }

    fn end_cycle(
        &mut self,
        decision: Result<(Decision, Policy), String>,
        show: &mut impl FnMut(&Plan),
    ) {
        let interval = self.controller.as_ref().map(|it| it.policy.control.interval);
        let interval = interval.filter(|_| !self.once);
        match decision {
            Ok((decision, policy)) => {
                let decision = Arc::new(decision);
                if self.scribe.planned(&decision, policy) {
                    show(&decision.plan);
                }
                if let Some(authority) = self.authority {
                    self.dispatch.accept(&decision, authority, interval);
                }
            }
            Err(error) if self.once => self.faults.push(error),
            Err(error) => {
                self.scribe.cycle_failed(&error);
                self.dispatch.distrust();
            }
        }
        self.turn = None;
        if let Some(interval) = interval {
            self.poll_at(Instant::now() + interval);
        }
    }

    fn finish(&mut self, ticket: Ticket, mut progress: Progress) {
        self.dispatch.finish(&ticket, &mut progress);
        self.scribe.finished(&ticket, &progress);
        if let (true, Outcome::Failed(why) | Outcome::Unreachable(why)) =
            (self.once, &progress.outcome)
        {
            self.faults.push(format!("{}: {why}", ticket.order.node.name));
        }
        match &mut self.controller {
            Some(controller) => controller.record(&ticket.order, &progress, self.scribe.now()),
            None => self.unrecorded.push((ticket.order, progress, self.scribe.now())),
        }
        self.take_stock();
    }

    /// Comes before any order starts, so that a decision is in the journal before its commands go.
    fn take_stock(&mut self) {
        if let Some(controller) = &self.controller {
            self.scribe.look_at(controller);
            let before =
                std::mem::replace(&mut self.pace, controller.breaker.pace(self.scribe.now()));
            // What was ordered at the full pace is planned again, a node at a time.
            if self.pace == Pace::Halted || (before, self.pace) == (Pace::Normal, Pace::Probing) {
                self.dispatch.cancel_changes();
            }
        }
        self.scribe.flush();
    }

    fn beat(&mut self) {
        if self.controller.is_some() || self.began.elapsed() < LONGEST_PLANNING {
            self.scribe.publish(|status| status.beat = Instant::now());
        }
        self.scribe.flush();
    }

    fn reload(&mut self, loaded: Result<(Policy, Option<P>), String>) {
        self.scribe.publish(|status| status.policy_fault = loaded.as_ref().err().cloned());
        match loaded {
            _ if self.once || self.stopping.is_some() => {}
            Err(why) => self.scribe.say(Level::Error, format!("keeping the old policy: {why}")),
            Ok((policy, pool)) => {
                self.pool = pool.map_or_else(|| self.pool.clone(), Rc::new);
                self.dispatch.cancel_changes();
                self.adopt(policy);
            }
        }
    }

    fn adopt(&mut self, policy: Policy) {
        let Some(controller) = &mut self.controller else { return self.unloaded = Some(policy) };
        controller.policy = policy;
        (self.authority, self.warned) = (controller.authority(), false);
        self.scribe.say(Level::Info, "the policy is reloaded");
        // A poll that is under way may lack what the new groups test.
        self.poll_at(Instant::now());
    }

    fn stop(&mut self) {
        self.stopping = Some(Instant::now());
        self.dispatch.stop();
        self.scribe.publish(|status| status.stopping = true);
        if !self.dispatch.is_idle() {
            self.scribe
                .say(Level::Info, "stopping once no node is half way; signal again to stop now");
        }
        if self.controller.is_some() {
            self.turn = None;
        }
    }

    fn deadline(&self) -> Option<Instant> {
        Some(self.stopping? + if self.dispatch.is_changing() { CHANGE_GRACE } else { GRACE })
    }

    fn close(mut self) -> Result<(), String> {
        for node in self.dispatch.nodes() {
            let words = "left with its order unfinished; the next run takes it up, or else its lease runs out";
            self.scribe.say(Level::Warn, format!("{node}: {words}"));
        }
        if self.stopping.is_some() {
            self.scribe.say(
                Level::Info,
                "stopped; leases stay until they run out, or until `slotwright release`",
            );
        }
        self.take_stock();
        match &self.faults[..] {
            [] => Ok(()),
            [only] => Err(only.clone()),
            [first, rest @ ..] => Err(format!("{first} (and {} more)", rest.len())),
        }
    }
}

async fn carry_out(pool: Rc<impl Act>, ticket: Ticket, authority: Authority) -> (Ticket, Progress) {
    let authority = Authority { may_restart: ticket.may_restart, ..authority };
    let progress = apply::drive(&*pool, &ticket.order.node, &ticket.order.goal, authority).await;
    (ticket, progress)
}

/// Never ends if there is nothing to wait for.
async fn when<F: Future>(event: Option<F>) -> F::Output {
    match event {
        Some(event) => event.await,
        None => pending().await,
    }
}
