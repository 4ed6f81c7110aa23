//! Gives a pool back: ends every lease, whoever owns it, and then takes the nodes home.

mod fate;

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;

pub use fate::{Fate, Released, forecast};

use super::executor::Executor;
use crate::apply::{Goal, Outcome, Progress};
use crate::plan::Hazard;
use crate::policy::{Allowance, Policy};
use crate::pool::{Act, Snapshot};
use crate::reconcile::{Faults, MAX_AT_ONCE, NODES_TO_TRIP, Order, Reconciler, Role};
use crate::store::random_id;
use crate::units::NodeName;
use fate::{IN_THE_WAY, obstacle, ours};

/// With `wait`, it drains the nodes on which jobs are in the way. Once `stop` is true, nothing
/// more begins, and the nodes that are draining are opened.
pub async fn release(
    pool: &impl Act,
    snapshot: &Snapshot,
    policy: &Policy,
    wait: bool,
    mut stop: watch::Receiver<bool>,
) -> Vec<Released> {
    let mut release = Release::new(snapshot, policy, wait);
    while !release.executor.reconciler.is_idle() {
        let stopped = async { stop.wait_for(|stop| *stop).await.is_ok() };
        tokio::select! {
            biased;
            true = stopped, if !release.stopped => release.stop(),
            (order, progress) = release.executor.next(&pool) => release.finish(&order, &progress),
        }
        release.send_home();
    }
    release.into_rows()
}

struct Release<'a> {
    policy: &'a Policy,
    wait: bool,
    executor: Executor<'a>,
    allowance: Allowance,
    rows: BTreeMap<NodeName, Row>,
    /// How many nodes have yet to be asked to open.
    unasked: usize,
    /// The orders that wait for room in the budget, by whether the node is busy. Idle nodes go
    /// first, so that none waits behind a drain.
    homeward: BTreeMap<(bool, NodeName), Order>,
    /// The nodes that are on their way home. Each that drains has when it last answered.
    changing: BTreeMap<NodeName, Option<Duration>>,
    failures: usize,
    stopped: bool,
}

struct Row {
    released: Released,
    hazard: Option<Hazard>,
    group: Option<usize>,
    /// The first order, which opens it.
    opening: Order,
    opened: bool,
}

impl<'a> Release<'a> {
    /// Every node is asked to open, since the collector may not have heard of a lease yet.
    fn new(snapshot: &Snapshot, policy: &'a Policy, wait: bool) -> Self {
        let role = Role::Release(random_id());
        let mut reconciler = Reconciler::new(role, policy.control.clone(), Faults::default());
        let mut rows = BTreeMap::new();
        for (node, hazard) in ours(snapshot, policy) {
            let opening = Order::new(snapshot, node, Goal::Open);
            reconciler.submit(opening.clone(), Duration::ZERO);
            let (released, group) =
                (Released::of(node, policy, hazard.as_ref()), policy.group_of(node));
            rows.insert(node.name.clone(), Row { released, hazard, group, opening, opened: false });
        }
        Self {
            policy,
            wait,
            executor: Executor::new(reconciler),
            allowance: policy.allowance(rows.values().filter_map(|row| row.group)),
            unasked: rows.len(),
            rows,
            homeward: BTreeMap::new(),
            changing: BTreeMap::new(),
            failures: 0,
            stopped: false,
        }
    }

    fn finish(&mut self, order: &Order, progress: &Progress) {
        let opened = self.rows.get(order.name()).is_some_and(|row| row.opened);
        self.unasked -= usize::from(!opened && order.restarted.is_none());
        match progress.outcome {
            Outcome::Restarting => {}
            _ if opened => self.finish_change(order, progress),
            _ => self.finish_opening(order, progress),
        }
    }

    fn finish_opening(&mut self, order: &Order, progress: &Progress) {
        let Some(row) = self.rows.get_mut(order.name()) else { return };
        let mut next = order.then(Goal::Open, progress).beginning();
        (row.opened, row.released) =
            (true, Released::of(&next.node, self.policy, row.hazard.as_ref()));
        let row = &mut row.released;
        row.leased |= !progress.commands.is_empty() || order.restarted.is_some();
        match &progress.outcome {
            Outcome::Unreachable(why) | Outcome::Failed(why) => row.settle(Fate::Failed, why),
            Outcome::Abandoned(why) => row.settle(Fate::LeftAlone, why),
            Outcome::Reached | Outcome::Draining | Outcome::Restarting => {}
        }
        let wait = self.wait && row.result == Fate::Busy;
        if let Some(to) = row.home.clone().filter(|_| row.strayed())
            && (wait || row.result == Fate::Home)
        {
            next.goal = Goal::Layout { to, wait, keep: Vec::new() };
            self.homeward.insert((wait, row.node.clone()), next);
        }
    }

    /// Begins as many changes as `max_changing` allows, and at least one.
    fn send_home(&mut self) {
        if self.unasked > 0 || self.stopped || self.failures >= NODES_TO_TRIP {
            return;
        }
        let group_of = |name: &NodeName| self.rows.get(name).and_then(|row| row.group);
        self.homeward.retain(|(busy, name), order| {
            if self.changing.len() >= self.allowance.total().clamp(1, MAX_AT_ONCE) {
                return true;
            }
            let group = group_of(name);
            let peers = self.changing.keys().filter(|other| group_of(other) == group).count();
            if peers >= group.map_or(1, |group| self.allowance.of(group).max(1)) {
                return true;
            }
            if let Goal::Layout { to, .. } = &order.goal {
                let verb = if *busy { "draining" } else { "reshaping" };
                tracing::info!("{verb} {:?} to take it home to {to}", name.as_str());
            }
            self.changing.insert(name.clone(), None);
            self.executor.reconciler.submit(order.clone(), Duration::ZERO);
            false
        });
    }

    fn finish_change(&mut self, order: &Order, progress: &Progress) {
        let (now, control) = (self.executor.clock.now().uptime, &self.policy.control);
        let Some(answered) = self.changing.get_mut(order.name()) else { return };
        if progress.outcome == Outcome::Draining {
            *answered = Some(now);
        }
        // A drain outlasts a silence for as long as its lease does.
        let draining = answered.is_some_and(|at| now.saturating_sub(at) < control.lease);
        let reopens = order.goal == Goal::Open;
        let (fate, why) = match &progress.outcome {
            Outcome::Draining | Outcome::Unreachable(_) if draining && !reopens => {
                let (goal, due) = match self.stopped {
                    true => (Goal::Open, now),
                    false => (order.goal.clone(), now + control.interval),
                };
                return self.executor.reconciler.submit(order.then(goal, progress), due);
            }
            Outcome::Failed(why) | Outcome::Unreachable(why) => (Fate::Failed, why.as_str()),
            _ if reopens => (Fate::Busy, "interrupted, and opened again"),
            Outcome::Abandoned(why) => match progress.node.as_ref().and_then(obstacle) {
                None if matches!(order.goal, Goal::Layout { wait: false, .. }) => {
                    (Fate::Busy, IN_THE_WAY)
                }
                _ => (Fate::LeftAlone, why.as_str()),
            },
            _ => (Fate::Home, ""),
        };
        self.changing.remove(order.name());
        self.failures += usize::from(fate == Fate::Failed);
        if let Some(row) = self.rows.get_mut(order.name()) {
            row.released.settle(fate, why);
        }
    }

    fn stop(&mut self) {
        self.stopped = true;
        self.executor.reconciler.stop();
        let draining = self.changing.iter().filter(|(_, answered)| answered.is_some());
        for row in draining.filter_map(|(name, _)| self.rows.get(name)) {
            self.executor.reconciler.submit(row.opening.clone(), Duration::ZERO);
        }
    }

    fn into_rows(mut self) -> Vec<Released> {
        let why = if self.stopped { "interrupted" } else { "not tried, since other nodes failed" };
        for name in self.homeward.keys().map(|(_, name)| name).chain(self.changing.keys()) {
            if let Some(row) = self.rows.get_mut(name) {
                row.released.settle(Fate::Open, why);
            }
        }
        self.rows.into_values().map(|row| row.released).collect()
    }
}
