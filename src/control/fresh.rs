//! What nodes have told us themselves, for as long as the collector has not caught up.
//!
//! Without it, a change that we have just made would be planned again on another node.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::classad::Ad;
use crate::pool::{Node, Snapshot};
use crate::units::{NodeName, Time};

#[derive(Default)]
pub(super) struct Fresh(BTreeMap<NodeName, Word>);

struct Word {
    node: Node,
    /// To match against while the node is missing from the collector, as it is in a restart.
    profile: Option<Arc<Ad>>,
    good_until: Time,
}

impl Fresh {
    pub fn note(&mut self, node: Node, profile: Option<Arc<Ad>>, good_until: Time) {
        self.0.insert(node.name.clone(), Word { node, profile, good_until });
    }

    pub fn forget(&mut self, name: &NodeName) {
        self.0.remove(name);
    }

    pub fn correct(&mut self, snapshot: &mut Snapshot) {
        self.0.retain(|name, word| {
            let place = snapshot.nodes.binary_search_by(|node| node.name.cmp(name));
            snapshot.now <= word.good_until
                && match place {
                    Ok(at) => word.replace(&mut snapshot.nodes[at]),
                    Err(at) => word.insert(snapshot, at),
                }
        });
    }
}

impl Word {
    /// Returns false once the collector knows as much.
    fn replace(&self, seen: &mut Arc<Node>) -> bool {
        let agrees = seen.enrolment == self.node.enrolment && seen.drain == self.node.drain;
        // A reconfig sends the slots' ads one by one, so for a moment they disagree on the gate.
        let whole = seen.gate().is_some() && seen.off_limits.is_none();
        if (seen.clock > self.node.clock && whole) || (agrees && seen.clock >= self.node.clock) {
            return false;
        }
        let mut node = Node { started: seen.started, ad: seen.ad.clone(), ..self.node.clone() };
        for slot in &mut node.slots {
            let twin = seen.slots.iter().find(|it| it.id == slot.id).or(seen.slots.first());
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
        let profile = profiles.ads.len();
        profiles.ads.push(ad);
        profiles.views.iter_mut().for_each(|view| view.push(profile));
        profiles.fingerprint = FxBuildHasher.hash_one((profiles.fingerprint, &self.node.name));
        let mut node = self.node.clone();
        node.slots.iter_mut().for_each(|slot| slot.profile = profile);
        snapshot.nodes.insert(at, Arc::new(node));
        true
    }
}
