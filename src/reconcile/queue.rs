//! Which order runs next: one at a time on a node, and a bounded number in each lane.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Order, Pace};
use crate::units::NodeName;

/// Each order runs one tool at a time, so this is also the most processes that they start.
pub const MAX_AT_ONCE: usize = 32;

/// In the order in which they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lane {
    Upkeep,
    /// A node that is back from its restart stays closed until it is looked at.
    Restart,
    Begin,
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

struct Waiting {
    order: Order,
    lane: Lane,
    due: Duration,
}

struct Running {
    order: Order,
    lane: Lane,
    may_restart: bool,
    /// What a newer plan wants of the node.
    next: Option<Order>,
}

#[derive(Default)]
pub(super) struct Queue {
    waiting: BTreeMap<NodeName, Waiting>,
    /// For each lane, its waiting orders by when they are due.
    lanes: [BTreeSet<(Duration, NodeName)>; Lane::ALL.len()],
    running: BTreeMap<NodeName, Running>,
    /// The nodes that did not answer last time, and may well take a whole time-out again.
    pub silent: BTreeSet<NodeName>,
}

impl Queue {
    /// The order takes the place of the one that waits for its node, unless that one is owed.
    pub fn submit(&mut self, order: Order, due: Duration) {
        let name = order.name().clone();
        if let Some(running) = self.running.get_mut(&name) {
            running.next = running.next.take().filter(Order::is_owed).or(Some(order));
        } else if !self.waiting.get(&name).is_some_and(|it| it.order.is_owed()) {
            self.remove(&name);
            let lane = match order.begins {
                _ if order.restarted.is_some() => Lane::Restart,
                _ if self.silent.contains(&name) => Lane::Silent,
                true => Lane::Begin,
                false => Lane::Upkeep,
            };
            self.lanes[lane as usize].insert((due, name.clone()));
            self.waiting.insert(name, Waiting { order, lane, due });
        }
    }

    /// The next order that is due, and whether it may restart a startd. Restarts may be what
    /// fails, so drained nodes wait out a halt, and then go one at a time.
    pub fn start(&mut self, now: Duration, pace: Pace) -> Option<(Order, bool)> {
        let name = self.heads().find(|(due, _)| *due <= now)?.1.clone();
        let Waiting { order, lane, .. } = self.remove(&name)?;
        let may_restart = match pace {
            Pace::Normal => true,
            Pace::Halted => false,
            Pace::Probing => {
                order.node.is_idle()
                    && !self.running.values().any(|it| it.may_restart)
                    && !self.orders().any(|it| it.restarted.is_some())
            }
        };
        self.running.insert(name, Running { order: order.clone(), lane, may_restart, next: None });
        Some((order, may_restart))
    }

    /// Returns the order that came for the node meanwhile.
    pub fn finish(&mut self, name: &NodeName) -> Option<Order> {
        self.running.remove(name)?.next
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.heads().map(|(due, _)| *due).min()
    }

    /// Drops the waiting orders that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&Order) -> bool) {
        self.waiting.retain(|_, waiting| keep(&waiting.order));
        for lane in &mut self.lanes {
            lane.retain(|(_, name)| self.waiting.contains_key(name));
        }
    }

    pub fn cancel_changes(&mut self) {
        self.retain(|order| !order.is_new_change());
        self.running.values_mut().for_each(|it| drop(it.next.take_if(|next| next.begins)));
    }

    pub fn orders(&self) -> impl Iterator<Item = &Order> {
        let running = self.running.values().map(|it| &it.order);
        running.chain(self.waiting.values().map(|it| &it.order))
    }

    /// The changes of which no outcome is known yet.
    pub fn new_changes(&self) -> impl Iterator<Item = &Order> {
        let next = self.running.values().filter_map(|it| it.next.as_ref());
        self.orders().chain(next).filter(|order| order.is_new_change())
    }

    pub fn is_running(&self, name: &NodeName) -> bool {
        self.running.contains_key(name)
    }

    fn remove(&mut self, name: &NodeName) -> Option<Waiting> {
        let waiting = self.waiting.remove(name)?;
        self.lanes[waiting.lane as usize].remove(&(waiting.due, name.clone()));
        Some(waiting)
    }

    /// The first of each lane that has room.
    fn heads(&self) -> impl Iterator<Item = &(Duration, NodeName)> {
        let has_room = |lane: &Lane| {
            let taken = self.running.values().filter(|it| it.lane == *lane).count();
            self.running.len() < MAX_AT_ONCE && taken < lane.width()
        };
        Lane::ALL.into_iter().filter(has_room).filter_map(|lane| self.lanes[lane as usize].first())
    }
}
