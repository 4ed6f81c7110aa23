//! What nodes have told us themselves, for as long as the collector has not caught up.
//!
//! Without it, a change that we have just made would be planned again on another node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Order;
use crate::apply::{Outcome, Progress};
use crate::classad::Ad;
use crate::pool::{Node, Snapshot};
use crate::units::{NodeName, Time};

#[derive(Default)]
pub(super) struct Replies(BTreeMap<NodeName, Reply>);

struct Reply {
    node: Node,
    profile: Option<Arc<Ad>>,
    good_until: Time,
}

impl Replies {
    pub fn record(&mut self, order: &Order, progress: &Progress, now: Time, good_for: Duration) {
        if let Some(node) = order.node_after(progress) {
            let (node, profile) = (Node { heard: Some(now), ..node }, order.profile.clone());
            self.0.insert(node.name.clone(), Reply { node, profile, good_until: now + good_for });
        } else if matches!(progress.outcome, Outcome::Failed(_)) {
            self.0.remove(order.name());
        }
    }

    pub fn correct(&mut self, snapshot: &mut Snapshot) {
        self.0.retain(|name, reply| {
            let place = snapshot.nodes.binary_search_by(|node| node.name.cmp(name));
            snapshot.now <= reply.good_until
                && match place {
                    Ok(at) => reply.replace(&mut snapshot.nodes[at]),
                    Err(at) => reply.insert(snapshot, at),
                }
        });
    }
}

impl Reply {
    /// Returns false once the collector knows as much.
    fn replace(&self, seen: &mut Arc<Node>) -> bool {
        let agrees = seen.enrolment == self.node.enrolment && seen.drain == self.node.drain;
        // A reconfig sends the slots' ads one by one, so for a moment they disagree on the gate.
        let whole = seen.gate().is_some() && seen.off_limits.is_none();
        if (seen.clock > self.node.clock && whole) || (agrees && seen.clock >= self.node.clock) {
            return false;
        }
        let mut node = Node { started: seen.started, ad: seen.ad.clone(), ..self.node.clone() };
        for slot in node.slots.iter_mut().chain(&mut node.backfill) {
            let twin = seen
                .slots
                .iter()
                .chain(&seen.backfill)
                .find(|it| it.id == slot.id)
                .or(seen.slots.first());
            slot.profile = twin.map_or(0, |twin| twin.profile);
        }
        *seen = Arc::new(node);
        true
    }

    /// Only a node with a lease is put back, as one that is restarting has. Any other has simply gone.
    fn insert(&self, snapshot: &mut Snapshot, at: usize) -> bool {
        let Some(ad) = self.profile.clone().filter(|_| self.node.lease().is_some()) else {
            return false;
        };
        let profiles = Arc::make_mut(&mut snapshot.profiles);
        let profile = profiles.len();
        profiles.push(ad);
        let mut node = self.node.clone();
        node.slots.iter_mut().chain(&mut node.backfill).for_each(|slot| slot.profile = profile);
        snapshot.nodes.insert(at, Arc::new(node));
        true
    }
}
