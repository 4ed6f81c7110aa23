//! Turns snapshots into checked orders, and remembers how they went. It does no I/O of its own.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::breaker::{Breaker, Pace};
use super::fresh::Fresh;
use crate::apply::{self, Authority, Goal, Outcome, Progress};
use crate::classad::Ad;
use crate::diagnose::{Matcher, diagnose};
use crate::plan::{self, Coverage, History, Plan, Situation, Violation};
use crate::policy::{Budget, Policy};
use crate::pool::{Act, Command, ControllerId, Node, Observe, PoolError, Snapshot};
use crate::units::{NodeName, Time, roughly};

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
}

/// A checked plan, with the snapshot that it was made from.
pub struct Decision {
    pub snapshot: Snapshot,
    pub plan: Plan,
}

#[derive(Clone, Debug)]
pub struct Order {
    pub node: Arc<Node>,
    pub goal: Goal,
    /// It begins a change, as against carrying one on.
    pub begins: bool,
    profile: Option<Arc<Ad>>,
}

pub struct Cycle {
    pub plan: Plan,
    /// When to run the next.
    pub next: Duration,
    /// There is nothing to do until a job arrives or ends.
    pub quiet: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum CycleError {
    #[error(transparent)]
    Pool(#[from] PoolError),
    #[error(transparent)]
    Check(#[from] Violation),
}

impl Decision {
    pub fn orders(&self) -> Vec<Order> {
        let carried_on = self.plan.in_flight.iter().filter(|it| it.goal.is_some()).count();
        let orders = self.plan.orders().enumerate().filter_map(|(at, (name, goal))| {
            let node = self.snapshot.node(name)?.clone();
            let profile =
                node.slots.first().and_then(|it| self.snapshot.profiles.ads.get(it.profile));
            Some(Order {
                profile: profile.cloned(),
                goal: goal.clone(),
                begins: at >= carried_on,
                node,
            })
        });
        orders.collect()
    }
}

impl Controller {
    pub fn new(policy: Policy, id: ControllerId) -> Self {
        Self { id: Some(id), ..Self::dry(policy) }
    }

    /// One that only plans.
    pub fn dry(policy: Policy) -> Self {
        let (history, breaker, matcher, fresh, restarting) = Default::default();
        Self { policy, id: None, history, breaker, matcher, fresh, restarting }
    }

    /// `None` in a dry run.
    pub fn authority(&self) -> Option<Authority> {
        Some(Authority { id: self.id?, lease: self.policy.control.lease, overrule: false })
    }

    /// Diagnoses, plans and checks.
    pub fn decide(
        &mut self,
        mut snapshot: Snapshot,
        coverage: Coverage,
    ) -> Result<Decision, Violation> {
        let now = snapshot.now;
        self.give_up_on_restarts(now);
        self.fresh.correct(&mut snapshot);
        self.history.lifetimes.learn(&snapshot, self.policy.control.interval * POLLS_PER_LOOK);
        self.history.backoffs.forgive(now);

        let mut policy = match self.policy.groups.is_empty() {
            true => Cow::Owned(self.policy.clone().complete(&snapshot)),
            false => Cow::Borrowed(&self.policy),
        };
        let pace = self.breaker.pace(now);
        if pace == Pace::Probing && policy.control.max_changing.of(snapshot.nodes.len()) > 0 {
            policy.to_mut().control.max_changing = Budget::Count(1);
        }
        let situation = Situation {
            snapshot: &snapshot,
            policy: &policy,
            history: &self.history,
            coverage,
            id: self.id,
            halted: pace == Pace::Halted,
        };
        let mut plan = plan::plan(situation, &diagnose(&snapshot, &policy, &mut self.matcher));
        plan::check(&situation, &plan)?;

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
        Ok(Decision { snapshot, plan })
    }

    /// Takes note of how far an order got.
    pub fn record(&mut self, order: &Order, progress: &Progress, now: Time) {
        let name = &order.node.name;
        if let Some(node) = &progress.node {
            let node = Node { ad: order.node.ad.clone(), ..node.clone() };
            self.fresh.note(node, order.profile.clone(), now + RESTART_PATIENCE);
        }
        if progress.commands.contains(&Command::Restart) {
            self.restarting.entry(name.clone()).or_insert(now);
        }
        match &progress.outcome {
            Outcome::Restarting => {}
            Outcome::Unreachable(_) if self.is_restarting(name) => {}
            // A node that answers and then refuses has a fault that others may share.
            Outcome::Unreachable(_) if order.begins && !progress.commands.is_empty() => {
                self.fail(name, now)
            }
            Outcome::Unreachable(_) if order.begins => self.back_off(name, now),
            Outcome::Unreachable(_) => {}
            Outcome::Failed(_) => self.fail(name, now),
            Outcome::Reached | Outcome::Draining | Outcome::Abandoned(_) => {
                let restarted = self.restarting.remove(name).is_some();
                if progress.outcome == Outcome::Reached && (order.begins || restarted) {
                    self.history.backoffs.nodes.remove(name);
                    self.breaker.succeed(now);
                }
            }
        }
    }

    /// Whether we restarted the node, and have yet to hear from the new startd.
    pub fn is_restarting(&self, node: &NodeName) -> bool {
        self.restarting.contains_key(node)
    }

    /// One whole cycle, with the orders carried out in turn.
    pub async fn cycle(&mut self, pool: &(impl Observe + Act)) -> Result<Cycle, CycleError> {
        let decision = self.decide(pool.observe().await?, Coverage::Enrolled)?;
        if let Some(authority) = self.authority() {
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
            tracing::error!(node = %name, "the startd has not come back from its restart");
            self.fresh.forget(&name);
            self.fail(&name, now);
        }
    }

    fn first_backoff(&self) -> Duration {
        self.policy.control.cooldown.max(self.policy.control.interval * 2)
    }

    fn back_off(&mut self, node: &NodeName, now: Time) {
        let first = self.first_backoff();
        self.history.backoffs.nodes.entry(node.clone()).or_default().strike(now, first);
    }

    fn fail(&mut self, node: &NodeName, now: Time) {
        self.restarting.remove(node);
        self.back_off(node, now);
        if let Some(span) = self.breaker.fail(node, now, self.first_backoff()) {
            tracing::error!(
                "changes keep failing, so all are stopped for {}; run `slotwright doctor`",
                roughly(span)
            );
        }
    }
}
