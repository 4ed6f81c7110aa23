//! A node as the planner sees it: its group, and whether a change may begin on it.

use super::reason::Bar;
use super::{Coverage, Hazard, PlanningInput, Restraint};
use crate::diagnose::partitionable_slot;
use crate::policy::NodeGroup;
use crate::pool::{Drain, Enrolment, Keep, Mode, Node, SlotKind, SlotState};

pub(super) struct Site<'a> {
    pub node: &'a Node,
    pub group: Option<(usize, &'a NodeGroup)>,
    pub bar: Option<Bar>,
    /// It is closed or holds room, and so counts against `max_changing`.
    pub changing: bool,
    /// Another controller has it, or we cannot tell what it is needed for.
    pub hands_off: bool,
    /// The keeps that stay in force.
    pub keep: Vec<Keep>,
    /// The slots, by position, that kept demand is counting on.
    pub reserved: Vec<usize>,
}

impl<'a> Site<'a> {
    pub fn new(
        situation: &PlanningInput<'a>,
        node: &'a Node,
        group: Option<usize>,
        hazard: Option<Hazard>,
    ) -> Self {
        let group = group.map(|index| (index, &situation.policy.groups[index]));
        let bar =
            group.map_or(Some(Bar::NoGroup), |(_, group)| bar(situation, node, group, hazard));
        let (keep, reserved) = (Vec::new(), Vec::new());
        Self { node, group, bar, changing: false, hands_off: false, keep, reserved }
    }

    /// Its group, if a change may begin on it now.
    pub fn open_to_change(&self) -> Option<(usize, &'a NodeGroup)> {
        self.group.filter(|_| self.bar.is_none() && !self.changing && !self.hands_off)
    }

    /// Whether a change in flight must end too, as against merely no new one beginning.
    pub fn must_let_go(&self) -> bool {
        use Bar::*;
        match &self.bar {
            Some(Hazard(hazard)) => hazard.ends_lease(),
            bar => matches!(bar, Some(NoGroup | Outdated | Unsafe(_) | Draining(_) | Rejected(_))),
        }
    }
}

fn bar(
    situation: &PlanningInput<'_>,
    node: &Node,
    group: &NodeGroup,
    hazard: Option<Hazard>,
) -> Option<Bar> {
    let now = situation.snapshot.now;
    if let Some(reason) = &node.off_limits {
        return Some(Bar::Unsafe(reason.clone()));
    }
    if let Some(Drain::Theirs(reason)) = &node.drain {
        return Some(Bar::Draining(reason.clone()));
    }
    match &node.enrolment {
        Enrolment::Broken(reason) => return Some(Bar::Unsafe(reason.clone())),
        Enrolment::Enrolled(gate) if !group.agrees_with(gate) => return Some(Bar::Outdated),
        Enrolment::None if situation.coverage == Coverage::Enrolled => {
            return Some(Bar::NotEnrolled);
        }
        _ => {}
    }
    if let Some(hazard) = hazard {
        return Some(Bar::Hazard(hazard));
    }
    if situation.restraint == Restraint::Halt {
        return Some(Bar::Halted);
    }
    for slot in &node.slots {
        if let SlotState::Other(state) = &slot.state
            && (slot.kind != SlotKind::Static || node.is_open(slot))
        {
            return Some(Bar::SlotState(state.clone()));
        }
    }
    if let Some(left) = situation.history.backoffs.nodes.get(&node.name).and_then(|it| it.left(now))
    {
        return Some(Bar::BackedOff(left));
    }
    if situation.restraint == Restraint::Probe && situation.history.backoffs.has_failed(&node.name)
    {
        return Some(Bar::Suspect);
    }
    if group.mode == Mode::Partitionable {
        return partitionable_slot(node).is_none().then_some(Bar::NoPartitionableSlot);
    }
    let left = situation.policy.control.cooldown.saturating_sub(node.since_reshape(now)?);
    (!left.is_zero()).then_some(Bar::Cooldown(left))
}
