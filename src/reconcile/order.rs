//! The desired state of one node, and how a planner is to see it before the node has it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::apply::{Authority, Goal, Progress};
use crate::classad::Ad;
use crate::pool::{Enrolment, Layout, Lease, Node, Snapshot, Terms};
use crate::units::NodeName;

#[derive(Clone, Debug)]
pub struct Order {
    /// As last seen.
    pub node: Arc<Node>,
    pub goal: Goal,
    /// It begins a change, as against carrying one on.
    pub begins: bool,
    /// The uptime at which the node was told to restart, if this is a look to see if it is back.
    pub restarted: Option<Duration>,
    /// To match against while the node is missing from the collector, as it is in a restart.
    pub(super) profile: Option<Arc<Ad>>,
}

/// The goal that would carry on the node's lease as it is.
pub fn standing_goal(node: &Node) -> Option<Goal> {
    Some(match node.lease()?.terms.clone() {
        Terms::ReservedRoom(hold) => Goal::Reserve(hold),
        Terms::Closed { to, keep, .. } => Goal::Layout { to, wait: true, keep },
        Terms::ReservedSlots(keep) => {
            Goal::Layout { to: node.layout(&node.gate()?.types), wait: false, keep }
        }
    })
}

impl Order {
    /// One that carries on or ends what the node, which is one of the snapshot's, has in flight.
    pub fn new(snapshot: &Snapshot, node: &Arc<Node>, goal: Goal) -> Self {
        let profile = node.slots.first().and_then(|it| snapshot.profiles.get(it.profile));
        Self { node: node.clone(), goal, begins: false, restarted: None, profile: profile.cloned() }
    }

    /// Makes it the beginning of a change.
    pub fn beginning(self) -> Self {
        Self { begins: true, ..self }
    }

    /// The order that follows this one on its node.
    pub fn then(&self, goal: Goal, progress: &Progress) -> Self {
        let node = self.node_after(progress).map_or_else(|| self.node.clone(), Arc::new);
        Self { node, goal, begins: false, restarted: None, profile: self.profile.clone() }
    }

    pub fn name(&self) -> &NodeName {
        &self.node.name
    }

    /// The node as it answered, with the collector's ad, which has more than the startd's own.
    pub(super) fn node_after(&self, progress: &Progress) -> Option<Node> {
        Some(Node { ad: self.node.ad.clone(), ..progress.node.clone()? })
    }

    /// A change of which no outcome is known yet.
    pub(super) fn is_new_change(&self) -> bool {
        self.begins && self.restarted.is_none()
    }

    /// No later plan would issue it again.
    pub(super) fn is_owed(&self) -> bool {
        self.begins || self.restarted.is_some()
    }

    /// Whether reaching its goal is a change made, as against a lease renewed or ended.
    pub fn is_change(&self) -> bool {
        self.begins
            || match (self.node.lease().map(|lease| &lease.terms), &self.goal) {
                (Some(Terms::Closed { to: aim, .. }), Goal::Layout { to, .. }) => aim == to,
                _ => false,
            }
    }

    /// Gives the node the lease that this order is about to give it. The planner then counts it
    /// against the budget and the demand, and does not make the same room on another node.
    pub(super) fn presume(&self, snapshot: &mut Snapshot, authority: Authority) {
        let place = snapshot.nodes.binary_search_by(|node| node.name.cmp(&self.node.name));
        let Ok(at) = place else { return };
        let node = &snapshot.nodes[at];
        // The ads may already show how far the order has got.
        if node.lease().is_some() && node.lease() != self.node.lease() {
            return;
        }
        let has =
            |layout: &Layout| node.gate().is_some_and(|gate| node.layout(&gate.types) == *layout);
        let terms = match self.goal.clone() {
            Goal::Layout { to, keep, .. } if has(&to) && !keep.is_empty() => {
                Terms::ReservedSlots(keep)
            }
            Goal::Layout { to, keep, .. } => Terms::Closed { to, paused: BTreeSet::new(), keep },
            Goal::Reserve(hold) => Terms::ReservedRoom(hold),
            Goal::Open => return,
        };
        let since = node.time_at(snapshot.now);
        if let Enrolment::Enrolled(gate) = &mut Arc::make_mut(&mut snapshot.nodes[at]).enrolment {
            let until = since + authority.lease;
            Arc::make_mut(gate).setting.lease =
                Some(Lease { owner: authority.id, since, until, terms, ranked_pass: false });
        }
    }
}
