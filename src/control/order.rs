//! One node's part of a plan, with all that it takes to carry it out.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::apply::{Authority, Goal};
use crate::classad::Ad;
use crate::pool::{Enrolment, Layout, Lease, Node, Snapshot, Terms};
use crate::units::NodeName;

#[derive(Clone, Debug)]
pub struct Order {
    pub node: Arc<Node>,
    pub goal: Goal,
    /// It begins a change, as against carrying one on.
    pub begins: bool,
    pub(super) profile: Option<Arc<Ad>>,
}

/// The goal that would carry on the node's lease as it is.
pub fn standing_goal(node: &Node) -> Option<Goal> {
    Some(match node.lease()?.terms.clone() {
        Terms::Held(hold) => Goal::Hold(hold),
        Terms::Closed { to, keep, .. } => Goal::Layout { to, wait: true, keep },
        Terms::Kept(keep) => {
            Goal::Layout { to: node.layout(&node.gate()?.types), wait: false, keep }
        }
    })
}

impl Order {
    pub(super) fn new(
        snapshot: &Snapshot,
        name: &NodeName,
        goal: Goal,
        begins: bool,
    ) -> Option<Self> {
        let node = snapshot.node(name)?.clone();
        let profile = node.slots.first().and_then(|it| snapshot.profiles.ads.get(it.profile));
        Some(Self { profile: profile.cloned(), node, goal, begins })
    }

    /// Whether reaching its goal is a change made, as against a lease renewed or ended.
    pub(super) fn is_change(&self) -> bool {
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
            Goal::Layout { to, keep, .. } if has(&to) && !keep.is_empty() => Terms::Kept(keep),
            Goal::Layout { to, keep, .. } => Terms::Closed { to, paused: BTreeSet::new(), keep },
            Goal::Hold(hold) => Terms::Held(hold),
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
