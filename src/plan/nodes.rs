//! The first stage: each node's group, whether a change may begin on it, and how many may.

use std::time::Duration;

use super::context::Context;
use super::history::Rejected;
use super::model::Planned;
use super::reason::Bar;
use super::spare::Expected;
use super::{Coverage, Hazard, PlanningInput, Restraint, hazards};
use crate::diagnose::partitionable_slot;
use crate::policy::{Allowance, NodeGroup};
use crate::pool::{Drain, Enrolment, Mode, Node, Reservation, SlotKind, SlotState, Slots};

pub(super) struct NodeState<'a> {
    pub node: &'a Node,
    /// With its index in the policy.
    pub group: Option<(usize, &'a NodeGroup)>,
    pub bar: Option<Bar>,
    pub committed: Commitment,
    /// It is kept for large jobs that are yet to come, until it has stood unwanted for so long.
    pub spare: Option<Duration>,
    /// Set if it is spare, or may become so.
    pub expected: Option<Expected>,
}

/// What a node's lease takes of it.
#[derive(Default)]
pub(super) struct Commitment {
    /// It is closed or is gathering room, and so counts against `max_changing`.
    pub changing: bool,
    /// Its room is being decided anew, so it is free to change, and its free room is no leftover.
    pub reopened: bool,
    /// Another controller has it, or we cannot tell what it is needed for.
    pub hands_off: bool,
    /// The reservations of its slots that stay in force.
    pub keep: Vec<Reservation<Slots>>,
    /// The slots, by position, that their jobs are counting on.
    pub counted_on: Vec<usize>,
}

/// One for each of the snapshot's nodes, with nothing committed.
pub(super) fn survey<'a>(cx: &Context<'a>, rejected: &Rejected) -> Vec<NodeState<'a>> {
    let policy = cx.input.policy;
    let nodes = cx.snapshot.nodes.iter().zip(&cx.diagnosis.groups);
    let nodes = nodes.zip(hazards(cx.snapshot, policy, cx.diagnosis));
    let states = nodes.map(|((node, group), hazard)| {
        let group = group.map(|index| (index, &policy.groups[index]));
        let bar = match (rejected.get(&node.name), group) {
            (Some((fault, _)), _) => Some(Bar::Rejected(fault)),
            (None, Some((_, group))) => bar(&cx.input, node, group, hazard),
            (None, None) => Some(Bar::NoGroup),
        };
        NodeState {
            node,
            group,
            bar,
            committed: Commitment::default(),
            spare: None,
            expected: None,
        }
    });
    states.collect()
}

/// How many nodes may be changing at once, with none counted yet.
pub(super) fn allowance(cx: &Context<'_>, nodes: &[NodeState<'_>]) -> Allowance {
    let covered =
        |it: &&NodeState<'_>| cx.input.coverage == Coverage::All || it.node.gate().is_some();
    cx.input.policy.allowance(nodes.iter().filter(covered).filter_map(NodeState::group_index))
}

/// How many changes may begin.
pub(super) fn budget(cx: &Context<'_>, nodes: &[NodeState<'_>]) -> Allowance {
    let mut budget = allowance(cx, nodes);
    for state in nodes.iter().filter(|it| it.committed.changing) {
        budget.take(state.group_index());
    }
    budget.limit(cx.input.restraint.max_new());
    budget
}

/// How many more may begin after these.
pub(super) fn less(
    mut budget: Allowance,
    nodes: &[NodeState<'_>],
    planned: &[Planned],
) -> Allowance {
    for change in planned {
        budget.take(nodes[change.node].group_index());
    }
    budget
}

impl<'a> NodeState<'a> {
    pub fn group_index(&self) -> Option<usize> {
        self.group.map(|(index, _)| index)
    }

    /// Its group, if a change may begin on it now.
    pub fn open_to_change(&self) -> Option<(usize, &'a NodeGroup)> {
        let Commitment { changing, hands_off, .. } = self.committed;
        self.group.filter(|_| self.bar.is_none() && !changing && !hands_off)
    }

    /// Whether a change in flight must end too, as against merely no new one beginning.
    pub fn must_let_go(&self) -> bool {
        use Bar::*;
        match &self.bar {
            Some(Hazard(hazard)) => hazard.ends_lease(),
            bar => matches!(
                bar,
                Some(
                    NoGroup
                        | Outdated
                        | Unsafe(_)
                        | FixedLayout(_)
                        | Draining(_)
                        | Rejected(_)
                        | Paused
                )
            ),
        }
    }
}

fn bar(
    input: &PlanningInput<'_>,
    node: &Node,
    group: &NodeGroup,
    hazard: Option<Hazard>,
) -> Option<Bar> {
    let now = input.snapshot.now;
    if let Some(reason) = &node.off_limits {
        return Some(Bar::Unsafe(reason.clone()));
    }
    if let Some(Drain::Theirs(reason)) = &node.drain {
        return Some(Bar::Draining(reason.clone()));
    }
    if let Some(why) = node.fixed_layout.filter(|_| group.mode != Mode::Partitionable) {
        return Some(Bar::FixedLayout(why));
    }
    match &node.enrolment {
        Enrolment::Broken(reason) => return Some(Bar::Unsafe(reason.clone())),
        Enrolment::Enrolled(gate) if !group.agrees_with(gate) => return Some(Bar::Outdated),
        Enrolment::None if input.coverage == Coverage::Enrolled => {
            return Some(Bar::NotEnrolled);
        }
        _ => {}
    }
    if input.snapshot.is_paused() {
        return Some(Bar::Paused);
    }
    if let Some(hazard) = hazard {
        return Some(Bar::Hazard(hazard));
    }
    if input.restraint == Restraint::Halt {
        return Some(Bar::Halted);
    }
    for slot in &node.slots {
        if let SlotState::Other(state) = &slot.state
            && (slot.kind != SlotKind::Static || node.is_open(slot))
        {
            return Some(Bar::SlotState(state.clone()));
        }
    }
    if let Some(left) = input.history.backoffs.nodes.get(&node.name).and_then(|it| it.left(now)) {
        return Some(Bar::BackedOff(left));
    }
    if input.restraint == Restraint::Probe && input.history.backoffs.has_failed(&node.name) {
        return Some(Bar::Suspect);
    }
    if group.mode == Mode::Partitionable {
        return partitionable_slot(node).is_none().then_some(Bar::NoPartitionableSlot);
    }
    let left = input.policy.control.cooldown.saturating_sub(node.since_reshape(now)?);
    (!left.is_zero()).then_some(Bar::Cooldown(left))
}
