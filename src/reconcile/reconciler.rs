//! The life of an order: from a plan, through the queue, to what follows from its outcome.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::FxBuildHasher;

use super::queue::Queue;
use super::replies::Replies;
use super::{Faults, Now, Order, Pace, standing_goal};
use crate::apply::{Authority, Goal, Outcome, Progress};
use crate::plan::{Backoffs, InFlight, LeaseState, Plan, Restraint};
use crate::policy::Control;
use crate::pool::{Command, ControllerId, Lease, Node, Snapshot};
use crate::units::{NodeName, Time};

/// A restart takes about 13 s, and the node stays closed until it is looked at.
const RESTART_POLL: Duration = Duration::from_secs(5);
/// A startd that is not back in this long is taken to be dead. The master's delay before a
/// restart grows with repeated restarts, so this is far more than one takes.
const RESTART_PATIENCE: Duration = Duration::from_secs(300);
/// Between the looks at draining nodes, so that a poll is not followed by a burst of processes.
const LOOK_GAP: Duration = Duration::from_millis(50);

/// For whom the reconciler works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It gives no order.
    DryRun,
    Controller(ControllerId),
    /// There is one plan, so its orders all go now, and no renewal is scheduled.
    Once(ControllerId),
    /// An admin's orders, which neither another controller's lease nor the breaker stops.
    Release(ControllerId),
}

/// What the planner is to go by.
pub struct PoolView {
    pub snapshot: Snapshot,
    pub backoffs: Backoffs,
    pub restraint: Restraint,
    /// The nodes whose changes have been ordered, and are shown in the snapshot as begun.
    pub pending: BTreeSet<NodeName>,
}

impl From<Snapshot> for PoolView {
    /// For a plan that follows no other.
    fn from(snapshot: Snapshot) -> Self {
        let (backoffs, pending) = Default::default();
        Self { snapshot, backoffs, restraint: Restraint::None, pending }
    }
}

pub struct Reconciler {
    pub control: Control,
    role: Role,
    queue: Queue,
    faults: Faults,
    replies: Replies,
    /// The nodes whose orders have ended since the last poll. Its plan is out of date on them.
    touched: BTreeSet<NodeName>,
    /// The pace that the last poll was planned for.
    planned_pace: Pace,
    /// While a poll is slow, leases are renewed on the last plan's word, but only until then.
    renew_until: Option<Duration>,
    stopping: bool,
}

impl Reconciler {
    /// `faults` are those of an earlier run.
    pub fn new(role: Role, control: Control, faults: Faults) -> Self {
        let (queue, replies, touched, planned_pace, renew_until, stopping) = Default::default();
        Self { control, role, queue, faults, replies, touched, planned_pace, renew_until, stopping }
    }

    /// Adds to a poll what the collector does not know yet: what nodes have told us themselves,
    /// and the changes that are ordered. Otherwise the same room would be made twice.
    pub fn observe(&mut self, mut snapshot: Snapshot) -> PoolView {
        self.touched.clear();
        self.replies.correct(&mut snapshot);
        let mut pending = BTreeSet::new();
        if let Some(authority) = self.authority() {
            for order in self.queue.new_changes() {
                order.presume(&mut snapshot, authority);
                pending.insert(order.name().clone());
            }
        }
        self.faults.observe(&snapshot);
        self.planned_pace = self.faults.breaker.pace(snapshot.now);
        let (backoffs, restraint) =
            (self.faults.backoffs.clone(), self.faults.restraint(&snapshot));
        PoolView { snapshot, backoffs, restraint, pending }
    }

    /// Takes a plan's orders, in place of the upkeep that the last plan left waiting.
    pub fn accept(&mut self, snapshot: &Snapshot, plan: &Plan, now: Now) {
        self.faults.record_plan(plan, &self.control);
        if self.role == Role::DryRun {
            return;
        }
        let repeats = matches!(self.role, Role::Controller(_));
        self.renew_until = repeats.then(|| now.uptime + self.control.lease);
        self.queue.retain(|order| order.is_owed() || self.touched.contains(order.name()));
        self.queue.silent.retain(|name| snapshot.node(name).is_some_and(|it| it.lease().is_some()));

        let gaps = LOOK_GAP * plan.in_flight.len().saturating_sub(1) as u32;
        let window = if repeats { gaps.min(self.control.interval / 2) } else { Duration::ZERO };
        for lease in plan.in_flight.iter().filter(|it| it.reason != LeaseState::Theirs) {
            self.carry_on(snapshot, lease, window, now);
        }
        for change in &plan.changes {
            if let Some(node) = snapshot.node(&change.node) {
                self.submit(
                    Order::new(snapshot, node, change.goal.clone()).beginning(),
                    now.uptime,
                );
            }
        }
        self.obey_breaker(now);
    }

    /// Ends a lease at once, renews it in time, or has its node looked at within the `window`. One
    /// for which the plan has no goal is renewed as it stands.
    fn carry_on(&mut self, snapshot: &Snapshot, lease: &InFlight, window: Duration, now: Now) {
        let Some(node) = snapshot.node(&lease.node) else { return };
        let standing = standing_goal(node);
        let Some(goal) = lease.goal.clone().or_else(|| standing.clone()) else { return };
        let order = Order::new(snapshot, node, goal);
        let only_renews = self.owns(node)
            && !node.has_stale_lease()
            && !order.is_change()
            && standing.as_ref() == Some(&order.goal);
        if order.goal == Goal::Open {
            self.submit(order, now.uptime);
        } else if self.touched.contains(&node.name) || self.queue.is_running(&node.name) {
            // It might begin again what that order has just undone.
        } else if lease.goal.is_none() || (only_renews && self.renew_until.is_some()) {
            self.renew_in_time(order, snapshot.now, now);
        } else {
            self.submit(order, now.uptime + window.mul_f64(phase_of(&node.name)));
        }
    }

    /// Queues an order, which is `due` at that uptime.
    pub fn submit(&mut self, order: Order, due: Duration) {
        self.queue.submit(order, due);
    }

    /// The next order that is due and has room. It counts as running until it is finished.
    pub fn start(&mut self, now: Now) -> Option<(Order, Authority)> {
        let authority = self.authority()?;
        let (order, may_restart) =
            self.queue.start(now.uptime, self.faults.breaker.pace(now.time))?;
        Some((order, Authority { may_restart, ..authority }))
    }

    /// Takes note of how far an order got, and schedules what follows. The outcome is made
    /// `Restarting` while a restart is awaited, and `Failed` once that or a refusal has
    /// lasted too long.
    pub fn finish(&mut self, order: &Order, progress: &mut Progress, now: Now) {
        let next = self.queue.finish(order.name());
        self.touched.insert(order.name().clone());
        let look = await_restart(order, progress, now);
        if let Outcome::Unreachable(cause) = &progress.outcome
            && self.faults.has_refused_for_too_long(order, progress, now.time)
        {
            progress.outcome = Outcome::Failed(format!("it keeps refusing: {cause}"));
        }
        match look {
            Some(look) => self.submit(look, now.uptime + RESTART_POLL),
            None => self.follow_up(order, progress, next, now),
        }
        // A restarting node is out of the collector, so its reply must last as long as it may be.
        self.replies.record(order, progress, now.time, RESTART_PATIENCE);
        if !matches!(self.role, Role::Release(_)) {
            self.faults.record_order(order, progress, now.time, &self.control);
            self.obey_breaker(now);
        }
    }

    /// `next` is what a newer plan wants of the node.
    fn follow_up(&mut self, order: &Order, progress: &Progress, next: Option<Order>, now: Now) {
        let unreachable = matches!(progress.outcome, Outcome::Unreachable(_));
        match unreachable {
            true => self.queue.silent.insert(order.name().clone()),
            false => self.queue.silent.remove(order.name()),
        };
        let half_way = unreachable && order.is_change() && !progress.commands.is_empty();
        if let Some(next) = next {
            self.submit(next, now.uptime);
        } else if self.stopping && half_way {
            self.submit(order.then(Goal::Open, progress), now.uptime);
        } else if matches!(progress.outcome, Outcome::Reached | Outcome::Draining)
            && let Some(node) = &progress.node
            && let Some(goal) = standing_goal(node)
        {
            self.renew_in_time(order.then(goal, progress), node.heard.unwrap_or_default(), now);
        }
    }

    /// Each node has its own moment between a half and three eighths of the lease from its end,
    /// so leases that began together are not renewed together. A rival takes over at a quarter.
    /// `seen` is the pool's time at which the order's node is known.
    fn renew_in_time(&mut self, order: Order, seen: Time, now: Now) {
        let length = self.control.lease;
        let margin = Lease::renewal_margin(length).mul_f64(1.0 - phase_of(order.name()) / 4.0);
        // Clocks tell whole seconds, so a look can come just too soon, and must not then spin.
        let least = (length / 32).min(Duration::from_secs(1));
        let left = order.node.live_lease(seen).map(|(_, left)| left).unwrap_or_default();
        let due = now.uptime + left.min(length).saturating_sub(margin).max(least);
        if self.owns(&order.node) && self.renew_until.is_some_and(|until| due < until) {
            self.submit(order, due);
        }
    }

    /// What was ordered at the full pace is planned again, a node at a time.
    fn obey_breaker(&mut self, now: Now) {
        let pace = self.faults.breaker.pace(now.time);
        if pace == Pace::Halted || (self.planned_pace, pace) == (Pace::Normal, Pace::Probing) {
            self.cancel_changes();
        }
    }

    /// The uptime at which [`Self::start`] will next have something, unless an order ends first.
    pub fn next_due(&self) -> Option<Duration> {
        self.queue.next_due()
    }

    /// After a poll that gave no plan. With no word of the jobs, leases are left to run out.
    pub fn stop_renewing(&mut self) {
        self.renew_until = None;
        self.queue.retain(|order| order.is_owed() || order.goal == Goal::Open);
    }

    /// Drops the changes that have yet to begin.
    pub fn cancel_changes(&mut self) {
        self.queue.cancel_changes();
    }

    /// Leaves only what puts a node back in service.
    pub fn stop(&mut self) {
        self.stopping = true;
        self.cancel_changes();
        self.stop_renewing();
    }

    /// Those that are running or waiting.
    pub fn orders(&self) -> impl Iterator<Item = &Order> {
        self.queue.orders()
    }

    pub fn is_idle(&self) -> bool {
        self.orders().next().is_none()
    }

    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    /// `None` in a dry run.
    pub fn id(&self) -> Option<ControllerId> {
        match self.role {
            Role::DryRun => None,
            Role::Controller(id) | Role::Once(id) | Role::Release(id) => Some(id),
        }
    }

    fn authority(&self) -> Option<Authority> {
        let overrule = matches!(self.role, Role::Release(_));
        Some(Authority { overrule, ..Authority::new(self.id()?, self.control.lease) })
    }

    fn owns(&self, node: &Node) -> bool {
        node.lease().is_some_and(|lease| Some(lease.owner) == self.id())
    }
}

/// The restart timer. Returns the next look at a node that was told to restart and is not back.
fn await_restart(order: &Order, progress: &mut Progress, now: Now) -> Option<Order> {
    let told = order.restarted.is_some() || progress.commands.contains(&Command::Restart);
    let cause = match &progress.outcome {
        Outcome::Restarting => String::new(),
        Outcome::Unreachable(cause) if told => format!(": {cause}"),
        _ => return None,
    };
    let since = order.restarted.unwrap_or(now.uptime);
    if now.uptime.saturating_sub(since) < RESTART_PATIENCE {
        progress.outcome = Outcome::Restarting;
        return Some(Order { restarted: Some(since), ..order.clone() });
    }
    progress.outcome = Outcome::Failed(format!("it has not come back from its restart{cause}"));
    None
}

/// A number from 0 to 1 that is always the same for a node.
fn phase_of(name: &NodeName) -> f64 {
    fastrand::Rng::with_seed(FxBuildHasher.hash_one(name)).f64()
}
