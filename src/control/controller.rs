//! Turns snapshots into checked orders, and remembers how they went. It does no I/O of its own.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::breaker::{Breaker, Failure, Pace};
use super::fresh::Fresh;
use super::journal::Memory;
use super::order::Order;
use crate::apply::{self, Authority, Goal, Outcome, Progress};
use crate::diagnose::{Matcher, diagnose};
use crate::plan::{self, Coverage, History, Note, Plan, PlanningInput, Restraint};
use crate::policy::Policy;
use crate::pool::{Act, Command, ControllerId, Mode, Node, Observe, PoolError, Snapshot, Terms};
use crate::units::{NodeName, Time};

/// A restart takes about 13 s.
pub const RESTART_POLL: Duration = Duration::from_secs(5);
/// A startd that is not back in this long is taken to be dead. The master's delay before a
/// restart grows with repeated restarts, so this is far more than one takes.
pub const RESTART_PATIENCE: Duration = Duration::from_secs(300);
/// Run times are learned from every so many polls, since each look goes over all running jobs.
const POLLS_PER_LOOK: u32 = 10;

pub struct Controller {
    pub policy: Policy,
    /// `None` in a dry run.
    id: Option<ControllerId>,
    pub history: History,
    pub breaker: Breaker,
    matcher: Matcher,
    fresh: Fresh,
    /// When each restart that has not been seen to end was sent.
    restarting: BTreeMap<NodeName, Time>,
    /// How many nodes were enrolled at the last poll.
    enrolled: usize,
    /// The nodes that are backed off only for being out of reach, and are not known to fail.
    absent: BTreeSet<NodeName>,
}

/// A checked plan, with the snapshot that it was made from.
pub struct Decision {
    pub snapshot: Snapshot,
    pub plan: Plan,
}

pub struct Cycle {
    pub plan: Plan,
    /// When to run the next.
    pub next: Duration,
    /// There is nothing to do until a job arrives or ends.
    pub quiet: bool,
}

impl Decision {
    pub fn orders(&self) -> Vec<Order> {
        let carried_on = self.plan.in_flight.iter().filter(|it| it.goal.is_some()).count();
        let order = |(at, (name, goal)): (usize, (_, &Goal))| {
            Order::new(&self.snapshot, name, goal.clone(), at >= carried_on)
        };
        self.plan.orders().enumerate().filter_map(order).collect()
    }
}

impl Controller {
    pub fn new(policy: Policy, id: ControllerId) -> Self {
        Self { id: Some(id), ..Self::dry(policy) }
    }

    /// One that only plans.
    pub fn dry(policy: Policy) -> Self {
        let (history, breaker, matcher, fresh, restarting, absent) = Default::default();
        Self { policy, id: None, history, breaker, matcher, fresh, restarting, enrolled: 0, absent }
    }

    /// Takes up the back-offs and the breaker of an earlier run.
    pub fn recall(&mut self, memory: &Memory) {
        self.history.backoffs.clone_from(&memory.backoffs);
        self.breaker.clone_from(&memory.breaker);
    }

    /// `None` in a dry run.
    pub fn authority(&self) -> Option<Authority> {
        Some(Authority::new(self.id?, self.policy.control.lease))
    }

    /// Diagnoses, plans and checks.
    pub fn decide(&mut self, snapshot: Snapshot, coverage: Coverage) -> Decision {
        self.decide_amid(snapshot, coverage, &[])
    }

    /// As [`Self::decide`], while the `pending` changes have been ordered and not yet recorded.
    pub(super) fn decide_amid(
        &mut self,
        mut snapshot: Snapshot,
        coverage: Coverage,
        pending: &[Order],
    ) -> Decision {
        let now = snapshot.now;
        self.give_up_on_restarts(now);
        self.fresh.correct(&mut snapshot);
        if let Some(authority) = self.authority() {
            pending.iter().for_each(|order| order.presume(&mut snapshot, authority));
        }
        self.history.runtimes.learn(&snapshot, self.policy.control.interval * POLLS_PER_LOOK);
        self.history.backoffs.forgive(now);
        self.absent.retain(|node| self.history.backoffs.has_failed(node));

        self.enrolled = snapshot.nodes.iter().filter(|node| node.gate().is_some()).count();

        let policy = match self.policy.groups.is_empty() {
            true => Cow::Owned(self.policy.clone().complete(&snapshot)),
            false => Cow::Borrowed(&self.policy),
        };
        let diagnosis = diagnose(&snapshot, &policy, &mut self.matcher);
        let plan_with = |restraint| {
            let (snapshot, policy, history, id) = (&snapshot, &*policy, &self.history, self.id);
            let situation = PlanningInput { snapshot, policy, history, coverage, id, restraint };
            plan::checked(situation, &diagnosis)
        };
        let mut plan = match self.breaker.pace(now) {
            Pace::Normal => plan_with(Restraint::None),
            Pace::Halted => plan_with(Restraint::Halt),
            Pace::Probing if is_probed(&snapshot, self.breaker.since()) => {
                plan_with(Restraint::Wait)
            }
            // If no sound node has work, one that has failed gets the retry that it is due anyway.
            Pace::Probing => Some(plan_with(Restraint::Probe))
                .filter(|plan| !plan.changes.is_empty())
                .unwrap_or_else(|| plan_with(Restraint::Retry)),
        };

        // A lease that is only presumed is judged once it is real.
        let pending: BTreeSet<_> = pending.iter().map(|order| &order.node.name).collect();
        for entry in plan.in_flight.iter_mut().filter(|it| pending.contains(&it.node)) {
            (entry.reason, entry.goal) = (Note::Switching, None);
        }
        plan.notes.given_up.retain(|node| !pending.contains(node));

        let notes = std::mem::take(&mut plan.notes);
        let (backoffs, control) = (&mut self.history.backoffs, &self.policy.control);
        for class in &notes.unclaimed {
            let backoff = backoffs.classes.entry(*class).or_default();
            if backoff.left(now).is_none() {
                backoff.strike(now, control.cooldown.max(control.claim_within));
            }
        }
        for node in &notes.given_up {
            backoffs.nodes.entry(node.clone()).or_default().rest(now + control.cooldown);
        }
        self.history.notes = Some(notes);
        Decision { snapshot, plan }
    }

    /// Takes note of how far an order got.
    pub fn record(&mut self, order: &Order, progress: &Progress, now: Time) {
        let name = &order.node.name;
        if let Some(node) = &progress.node {
            let node = Node { ad: order.node.ad.clone(), heard: Some(now), ..node.clone() };
            self.fresh.note(node, order.profile.clone(), now + RESTART_PATIENCE);
        }
        if progress.commands.contains(&Command::Restart) {
            self.restarting.entry(name.clone()).or_insert(now);
        }
        let mode = order.node.gate().map_or(Mode::Static, |gate| gate.mode);
        let wrote = |command: &Command| {
            matches!(command, Command::Publish(_) | Command::Write(_) | Command::Reconfig)
        };
        let went_well =
            matches!(progress.outcome, Outcome::Reached | Outcome::Draining | Outcome::Restarting);
        if went_well && progress.commands.iter().any(wrote) {
            self.breaker.accept();
        }
        match &progress.outcome {
            Outcome::Restarting => {}
            Outcome::Unreachable(_) if self.restarting.contains_key(name) => {}
            // A node that answers and then refuses has a fault that others may share.
            Outcome::Unreachable(_) if order.begins && !progress.commands.is_empty() => {
                self.fail(name, mode, progress.commands.last().is_some_and(wrote), now)
            }
            Outcome::Unreachable(_) if order.begins => {
                self.absent.extend((!self.history.backoffs.has_failed(name)).then(|| name.clone()));
                self.back_off(name, now);
            }
            Outcome::Unreachable(_) => {}
            Outcome::Failed(_) => {
                if progress.node.is_none() {
                    self.fresh.forget(name);
                }
                self.fail(name, mode, false, now);
            }
            Outcome::Reached | Outcome::Draining | Outcome::Abandoned(_) => {
                let restarted = self.restarting.remove(name).is_some();
                if progress.outcome == Outcome::Reached && (order.is_change() || restarted) {
                    self.history.backoffs.nodes.remove(name);
                    self.breaker.succeed(mode, now);
                }
            }
        }
    }

    /// One whole cycle, with the orders carried out in turn.
    pub async fn cycle(&mut self, pool: &(impl Observe + Act)) -> Result<Cycle, PoolError> {
        let decision = self.decide(pool.observe().await?, Coverage::Enrolled);
        let may_restart = self.breaker.pace(decision.snapshot.now) != Pace::Halted;
        if let Some(authority) = self.authority().map(|it| Authority { may_restart, ..it }) {
            for order in decision.orders() {
                let progress = apply::drive(pool, &order.node, &order.goal, authority).await;
                self.record(&order, &progress, decision.snapshot.now);
            }
        }
        let (plan, interval) = (decision.plan, self.policy.control.interval);
        let next = if self.restarting.is_empty() { interval } else { interval.min(RESTART_POLL) };
        let at_rest = self.history.notes.as_ref().is_none_or(|notes| notes.unwanted.is_empty());
        let quiet = at_rest
            && plan.demand.is_empty()
            && plan.changes.is_empty()
            && plan.in_flight.is_empty();
        Ok(Cycle { plan, next, quiet })
    }

    fn give_up_on_restarts(&mut self, now: Time) {
        let overdue =
            self.restarting.iter().filter(|(_, sent)| now.since(**sent) > RESTART_PATIENCE);
        for name in overdue.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.fresh.forget(&name);
            self.fail(&name, Mode::Static, false, now);
        }
    }

    fn first_backoff(&self) -> Duration {
        self.policy.control.cooldown.max(self.policy.control.interval * 2)
    }

    /// One fault can be reported twice, by an order and by a poll, and is one strike.
    fn back_off(&mut self, node: &NodeName, now: Time) {
        let first = self.first_backoff();
        let backoff = self.history.backoffs.nodes.entry(node.clone()).or_default();
        if backoff.strikes == 0 || backoff.left(now).is_none() {
            backoff.strike(now, first);
        }
    }

    fn fail(&mut self, node: &NodeName, mode: Mode, refused: bool, now: Time) {
        self.restarting.remove(node);
        let known = !self.absent.remove(node) && self.history.backoffs.has_failed(node);
        self.back_off(node, now);
        if !known {
            let failed = self.history.backoffs.nodes.values().filter(|it| it.strikes > 0).count();
            let failure = Failure { node, mode, refused, others: failed < self.enrolled };
            self.breaker.fail(&failure, now, self.first_backoff());
        }
    }
}

/// Whether some change that began after `since` is still in flight.
fn is_probed(snapshot: &Snapshot, since: Time) -> bool {
    snapshot.nodes.iter().any(|node| {
        let terms = node.live_lease(snapshot.now).map(|(lease, _)| &lease.terms);
        matches!(terms, Some(Terms::Closed { .. }))
            && node.leased_since(snapshot.now) >= Some(since)
    })
}
