//! When each order is carried out: one at a time on a node, a bounded number in all, and renewals
//! spread over time. It only keeps the books, and starts nothing itself.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use tokio::time::Instant;

use super::Pace;
use super::controller::{Decision, RESTART_PATIENCE, RESTART_POLL};
use super::order::{Order, standing_goal};
use crate::apply::{Authority, Goal, Outcome, Progress};
use crate::plan::Note;
use crate::pool::{Command, Node};
use crate::units::{NodeName, Time};

/// Each order runs one tool at a time, so this is also the most processes that they start.
pub const MAX_AT_ONCE: usize = 32;

/// Between the looks at nodes that are draining, unless there are too many for that.
const LOOK_GAP: Duration = Duration::from_millis(50);

/// In the order in which they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lane {
    Upkeep,
    /// A node that is back from its restart stays closed until it is looked at.
    Restart,
    Begin,
    /// For the nodes that did not answer last time, and may well take a whole time-out again.
    Silent,
}

impl Lane {
    const ALL: [Self; 4] = [Self::Upkeep, Self::Restart, Self::Begin, Self::Silent];

    /// Neither new work nor dead nodes can take the room that renewals need.
    fn width(self) -> usize {
        match self {
            Self::Upkeep => MAX_AT_ONCE,
            Self::Begin => MAX_AT_ONCE / 2,
            Self::Restart | Self::Silent => MAX_AT_ONCE / 5,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Ticket {
    pub order: Order,
    /// When the node was told to restart, if this is a look to see whether it is back.
    pub restarted: Option<Instant>,
    /// It may restart a startd that has drained. This is settled when it starts.
    pub may_restart: bool,
}

impl Ticket {
    fn is_unbegun(&self) -> bool {
        self.order.begins && self.restarted.is_none()
    }

    /// No later plan would issue it again.
    fn is_owed(&self) -> bool {
        self.order.begins || self.restarted.is_some()
    }
}

struct Waiting {
    ticket: Ticket,
    lane: Lane,
    due: Instant,
}

struct Running {
    ticket: Ticket,
    lane: Lane,
    /// What a newer plan wants of the node.
    next: Option<Order>,
}

#[derive(Default)]
pub struct Dispatch {
    waiting: BTreeMap<NodeName, Waiting>,
    queues: [BTreeSet<(Instant, NodeName)>; 4],
    running: BTreeMap<NodeName, Running>,
    silent: BTreeSet<NodeName>,
    /// The nodes whose orders have ended since planning began. The plan is out of date on them.
    touched: BTreeSet<NodeName>,
    /// While a poll is slow, leases are renewed on the last plan's word, but only until then.
    trusted: Option<(Instant, Authority)>,
    stopping: bool,
}

impl Dispatch {
    /// The changes that the planner must take as made.
    pub fn planning_begins(&mut self) -> Vec<Order> {
        self.touched.clear();
        let next = self.running.values().filter_map(|it| it.next.as_ref().filter(|it| it.begins));
        let unbegun = self.tickets().filter(|it| it.is_unbegun()).map(|it| &it.order);
        unbegun.chain(next).cloned().collect()
    }

    /// Takes a plan's orders in place of the upkeep that the last one left waiting. `interval` is
    /// the time until the next plan, if there is to be one.
    pub fn accept(
        &mut self,
        decision: &Decision,
        authority: Authority,
        interval: Option<Duration>,
    ) {
        let (now, Decision { snapshot, plan }) = (Instant::now(), decision);
        self.trusted = interval.map(|_| (now + authority.lease, authority));
        let touched = std::mem::take(&mut self.touched);
        self.keep_waiting(|it| it.is_owed() || touched.contains(&it.order.node.name));
        self.silent.retain(|name| snapshot.node(name).is_some_and(|it| it.lease().is_some()));

        let window = interval.unwrap_or_default() / 2;
        let window = window.min(LOOK_GAP * plan.in_flight.len().saturating_sub(1) as u32);
        for entry in plan.in_flight.iter().filter(|it| it.reason != Note::Theirs) {
            let Some(node) = snapshot.node(&entry.node) else { continue };
            let standing = standing_goal(node);
            let Some(goal) = entry.goal.clone().or_else(|| standing.clone()) else { continue };
            let Some(order) = Order::new(snapshot, &entry.node, goal, false) else { continue };
            let ours = node.lease().is_some_and(|lease| lease.owner == authority.id);
            let only_renews = ours && !order.is_change() && standing.as_ref() == Some(&order.goal);
            if order.goal == Goal::Open {
                self.submit(order, now);
            } else if touched.contains(&entry.node) || self.running.contains_key(&entry.node) {
                // It might begin again what that order has just undone.
            } else if entry.goal.is_none() || (only_renews && interval.is_some()) {
                self.renew_in_time(order, node, snapshot.now);
            } else {
                self.submit(order, now + window.mul_f64(place_of(&entry.node)));
            }
        }
        for order in decision.orders().into_iter().filter(|order| order.begins) {
            self.submit(order, now);
        }
    }

    /// With no word of the queue, leases are left to run out.
    pub fn distrust(&mut self) {
        self.trusted = None;
        self.keep_waiting(|it| it.is_owed() || it.order.goal == Goal::Open);
    }

    /// Drops the changes that have yet to begin.
    pub fn cancel_changes(&mut self) {
        self.keep_waiting(|it| !it.is_unbegun());
        self.running.values_mut().for_each(|it| drop(it.next.take_if(|order| order.begins)));
    }

    /// Leaves only what puts a node back in service.
    pub fn stop(&mut self) {
        self.stopping = true;
        self.cancel_changes();
        self.distrust();
    }

    /// The next order that is due and has room. It counts as running until it is finished. Restarts
    /// may be what fails, so drained nodes wait out a halt, and then go one at a time.
    pub fn start(&mut self, pace: Pace) -> Option<Ticket> {
        let now = Instant::now();
        let name = self.heads().find(|(due, _)| *due <= now)?.1.clone();
        let Waiting { mut ticket, lane, .. } = self.unqueue(&name)?;
        let restarts = |it: &Ticket| it.restarted.is_some() || it.may_restart;
        ticket.may_restart = match pace {
            Pace::Normal => true,
            Pace::Halted => false,
            Pace::Probing => ticket.order.node.is_idle() && !self.tickets().any(restarts),
        };
        self.running.insert(name, Running { ticket: ticket.clone(), lane, next: None });
        Some(ticket)
    }

    /// When [`Self::start`] will next have something, unless an order ends first.
    pub fn next_due(&self) -> Option<Instant> {
        self.heads().map(|(due, _)| *due).min()
    }

    /// Makes the outcome `Restarting` for as long as a restart is awaited, and `Failed` once it
    /// has been awaited for too long.
    pub fn finish(&mut self, ticket: &Ticket, progress: &mut Progress) {
        let (name, now) = (&ticket.order.node.name, Instant::now());
        let next = self.running.remove(name).and_then(|running| running.next);
        self.touched.insert(name.clone());
        let unreachable = matches!(progress.outcome, Outcome::Unreachable(_));
        let told = ticket.restarted.is_some() || progress.commands.contains(&Command::Restart);
        if progress.outcome == Outcome::Restarting || (unreachable && told) {
            let since = ticket.restarted.unwrap_or(now);
            if now - since < RESTART_PATIENCE {
                progress.outcome = Outcome::Restarting;
                let ticket = Ticket { restarted: Some(since), ..ticket.clone() };
                return self.queue(ticket, now + RESTART_POLL);
            }
            let cause = match &progress.outcome {
                Outcome::Unreachable(cause) => format!(": {cause}"),
                _ => String::new(),
            };
            progress.outcome =
                Outcome::Failed(format!("it has not come back from its restart{cause}"));
        }
        match unreachable {
            true => self.silent.insert(name.clone()),
            false => self.silent.remove(name),
        };
        let half_way = unreachable && ticket.order.is_change() && !progress.commands.is_empty();
        let follow = |goal| Order { goal, begins: false, ..ticket.order.clone() };
        if let Some(order) = next {
            self.submit(order, now);
        } else if self.stopping && half_way {
            self.submit(follow(Goal::Open), now);
        } else if let (Outcome::Reached | Outcome::Draining, Some(node)) =
            (&progress.outcome, &progress.node)
            && let Some(goal) = standing_goal(node)
        {
            let seen = Node { ad: ticket.order.node.ad.clone(), ..node.clone() };
            let answered = node.heard.unwrap_or_default();
            self.renew_in_time(Order { node: seen.into(), ..follow(goal) }, node, answered);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Whether some node may be half way to another layout.
    pub fn is_changing(&self) -> bool {
        self.tickets().any(|ticket| ticket.restarted.is_some() || ticket.order.is_change())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.running.keys().chain(self.waiting.keys())
    }

    fn tickets(&self) -> impl Iterator<Item = &Ticket> {
        let running = self.running.values().map(|it| &it.ticket);
        running.chain(self.waiting.values().map(|it| &it.ticket))
    }

    /// Each node has its own moment between a half and three eighths of the lease from its end,
    /// so leases that began together are not renewed together. A rival takes over at a quarter.
    fn renew_in_time(&mut self, order: Order, node: &Node, now: Time) {
        let Some(((until, authority), lease)) = self.trusted.zip(node.lease()) else { return };
        let margin = authority.lease.mul_f64(0.5 - place_of(&node.name) / 8.0);
        // Clocks tell whole seconds, so a look can come just too soon, and must not then spin.
        let least = (authority.lease / 32).min(Duration::from_secs(1));
        let left = node.live_lease(now).map(|(_, left)| left).unwrap_or_default();
        let due = Instant::now() + left.min(authority.lease).saturating_sub(margin).max(least);
        if lease.owner == authority.id && due < until {
            self.submit(order, due);
        }
    }

    fn submit(&mut self, order: Order, due: Instant) {
        let name = &order.node.name;
        match self.running.get_mut(name) {
            Some(running) if running.next.as_ref().is_some_and(|next| next.begins) => {}
            Some(running) => running.next = Some(order),
            None if self.waiting.get(name).is_some_and(|it| it.ticket.is_owed()) => {}
            None => self.queue(Ticket { order, restarted: None, may_restart: false }, due),
        }
    }

    fn queue(&mut self, ticket: Ticket, due: Instant) {
        let name = ticket.order.node.name.clone();
        self.unqueue(&name);
        let lane = match ticket.order.begins {
            _ if ticket.restarted.is_some() => Lane::Restart,
            _ if self.silent.contains(&name) => Lane::Silent,
            true => Lane::Begin,
            false => Lane::Upkeep,
        };
        self.queues[lane as usize].insert((due, name.clone()));
        self.waiting.insert(name, Waiting { ticket, lane, due });
    }

    fn unqueue(&mut self, name: &NodeName) -> Option<Waiting> {
        let waiting = self.waiting.remove(name)?;
        self.queues[waiting.lane as usize].remove(&(waiting.due, name.clone()));
        Some(waiting)
    }

    fn keep_waiting(&mut self, keep: impl Fn(&Ticket) -> bool) {
        self.waiting.retain(|_, waiting| keep(&waiting.ticket));
        for queue in &mut self.queues {
            queue.retain(|(_, name)| self.waiting.contains_key(name));
        }
    }

    /// The first of each lane that has room.
    fn heads(&self) -> impl Iterator<Item = &(Instant, NodeName)> {
        let has_room = |lane: &Lane| {
            let taken = self.running.values().filter(|it| it.lane == *lane).count();
            self.running.len() < MAX_AT_ONCE && taken < lane.width()
        };
        Lane::ALL.into_iter().filter(has_room).filter_map(|lane| self.queues[lane as usize].first())
    }
}

/// A number from 0 to 1 that is always the same for a node.
fn place_of(name: &NodeName) -> f64 {
    fastrand::Rng::with_seed(FxBuildHasher.hash_one(name)).f64()
}
