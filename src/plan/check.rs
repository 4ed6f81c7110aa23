//! Vets a finished plan against the snapshot and the policy alone. It shares no code with the
//! planner or the solver, so that a fault in them is caught before it reaches a node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Coverage, Plan, PlanningInput};
use crate::apply::Goal;
use crate::policy::{Allowance, NodeGroup};
use crate::pool::{
    Drain, Format, Layout, Mode, Node, Portion, Reservation, SlotKind, SlotState, Slots, Terms,
};
use crate::units::{NodeName, Size};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub node: NodeName,
    pub fault: &'static str,
}

type Verdict = Result<(), &'static str>;

fn require(holds: bool, fault: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(fault) }
}

/// One for each node whose order must not be carried out.
pub fn check(input: &PlanningInput<'_>, plan: &Plan) -> Vec<Violation> {
    let mut faults = BTreeMap::new();
    let mut ordered = BTreeSet::new();
    for (name, goal) in plan.orders() {
        let is_new = plan.changes.binary_search_by(|change| change.node.cmp(name)).is_ok();
        let once = require(ordered.insert(name), "it has two orders");
        if let Err(fault) = once.and_then(|()| vet(input, name, goal, is_new)) {
            faults.insert(name, fault);
        }
    }
    let mut budget = budget(input, plan);
    for change in &plan.changes {
        let group = input.snapshot.node(&change.node).and_then(|it| input.policy.group_of(it));
        if !faults.contains_key(&change.node) && !budget.take(group) {
            faults.insert(&change.node, "more changes than max_changing allows");
        }
    }
    faults.into_iter().map(|(node, fault)| Violation { node: node.clone(), fault }).collect()
}

fn vet(input: &PlanningInput<'_>, name: &NodeName, goal: &Goal, is_new: bool) -> Verdict {
    let node = input.snapshot.node(name).ok_or("no such node")?;
    if is_new {
        may_begin(input, node)?;
    }
    let acts = input.coverage == Coverage::Enrolled;
    require(!acts || node.gate().is_some(), "it is not enrolled")?;
    let group = input.policy.group_of(node).map(|index| &input.policy.groups[index]);
    match goal {
        Goal::Open => return Ok(()),
        Goal::Reserve(reservation) => portion_is_safe(node, group, reservation)?,
        Goal::Layout { to, wait, keep } => {
            layout_is_safe(node, group, to, keep)?;
            if let Some(group) = group.filter(|_| is_new) {
                layout_is_allowed(node, group, to, *wait)?;
            }
        }
    }
    evicts_nobody(input, node)
}

/// A fenced node is idle, and is best seen through its restart.
fn evicts_nobody(input: &PlanningInput<'_>, node: &Node) -> Verdict {
    let (snapshot, preemption) = (input.snapshot, input.snapshot.preemption);
    let exposed = (preemption.by_priority && !input.policy.control.with_preemption)
        || (node.ranking.preempts && node.format() == Format::One)
        || (node.evicts_checkpoints && snapshot.checkpointing.contains(&node.name));
    require(!exposed || node.drain == Some(Drain::Ours), "a lease on it could evict a job")
}

fn is_changing(input: &PlanningInput<'_>, node: &Node) -> bool {
    let live = node.live_lease(input.snapshot.now);
    live.is_some_and(|(lease, _)| !matches!(lease.terms, Terms::ReservedSlots(_)))
        || (node.gate().is_some() && node.drain == Some(Drain::Ours))
}

/// What is left for new changes by those that go on.
fn budget(input: &PlanningInput<'_>, plan: &Plan) -> Allowance {
    let (policy, nodes) = (input.policy, &input.snapshot.nodes);
    let covered = |node: &&Arc<Node>| input.coverage == Coverage::All || node.gate().is_some();
    let mut budget =
        policy.allowance(nodes.iter().filter(covered).flat_map(|it| policy.group_of(it)));
    let opened = plan.orders().filter(|(_, goal)| **goal == Goal::Open);
    let opened: BTreeSet<_> = opened.map(|(name, _)| name).collect();
    for node in nodes.iter().filter(|it| is_changing(input, it) && !opened.contains(&it.name)) {
        budget.take(policy.group_of(node));
    }
    budget.limit(input.restraint.max_new());
    budget
}

fn may_begin(input: &PlanningInput<'_>, node: &Node) -> Verdict {
    require(input.policy.group_of(node).is_some(), "it is in no group")?;
    require(node.off_limits.is_none(), "it is off limits")?;
    require(node.drain.is_none(), "it is being drained")?;
    require(!is_changing(input, node), "it is already changing")?;
    let mut slots = node.slots.iter().filter(|it| it.kind != SlotKind::Static || node.is_open(it));
    require(
        !slots.any(|it| matches!(it.state, SlotState::Other(_))),
        "a slot is in another state",
    )?;
    let rested = node.since_reshape(input.snapshot.now);
    let cooldown = input.policy.control.cooldown;
    let carves = node.gate().is_some_and(|gate| gate.mode == Mode::Partitionable);
    require(carves || rested.is_none_or(|rested| rested >= cooldown), "it is in cooldown")
}

fn layout_is_safe(
    node: &Node,
    group: Option<&NodeGroup>,
    to: &Layout,
    keep: &[Reservation<Slots>],
) -> Verdict {
    let (mode, types) = match (node.gate(), group) {
        (Some(gate), _) => (gate.mode, &gate.types),
        (None, Some(group)) => (group.mode, &group.types),
        (None, None) => return Err("it has no types"),
    };
    require(mode != Mode::Partitionable, "a partitionable node is given a layout")?;
    require(node.fixed_layout.is_none(), "its slots cannot be replaced")?;
    require(!to.is_empty(), "the layout has no slot")?;
    let size = to.size(types).ok_or("the layout has a type that the node lacks")?;
    require(size.fits_in(node.total), "the layout is larger than the node")?;
    for keep in keep {
        let kind = types.iter().find(|kind| kind.name == keep.room.slot_type);
        require(
            kind.is_some_and(|it| keep.for_whom.least.size.fits_in(it.size)),
            "a kept slot admits no job",
        )?;
    }
    if mode == Mode::Overlay && node.gate().is_some() {
        for kind in types {
            let there = node.slots.iter().filter(|slot| slot.size == kind.size).count();
            require(to.count(&kind.name) as usize <= there, "the overlay has too few such slots")?;
        }
    }
    Ok(())
}

fn layout_is_allowed(node: &Node, group: &NodeGroup, to: &Layout, wait: bool) -> Verdict {
    let from = node.layout(&group.types);
    if from == *to {
        return Ok(());
    }
    let min_fits = group.min.size(&group.types).is_some_and(|size| size.fits_in(node.total));
    for kind in &group.types {
        // A bound that the node breaks already need not be mended at once, but may not get worse.
        let (before, after) = (from.count(&kind.name), to.count(&kind.name));
        require(after <= group.max_of(&kind.name).max(before), "a type is above its max")?;
        require(
            !min_fits || after >= group.min.count(&kind.name).min(before),
            "a type is below its min",
        )?;
    }
    let mut busy = BTreeMap::<Size, u32>::new();
    for slot in node.slots.iter().filter(|slot| slot.running().is_some()) {
        *busy.entry(slot.size).or_default() += 1;
    }
    let stays = |(size, count): (&Size, &u32)| {
        let kind = group.types.iter().find(|kind| kind.size == *size);
        group.mode == Mode::Overlay && kind.is_some_and(|kind| to.count(&kind.name) >= *count)
    };
    require(wait || busy.iter().all(stays), "a busy slot would be taken away")
}

fn portion_is_safe(
    node: &Node,
    group: Option<&NodeGroup>,
    reservation: &Reservation<Portion>,
) -> Verdict {
    let Reservation { room, for_whom, .. } = reservation;
    let mode = node.gate().map(|gate| gate.mode).or(group.map(|group| group.mode));
    require(mode == Some(Mode::Partitionable), "room is reserved on a node of another mode")?;
    let whole = node.slots.iter().find_map(|slot| match slot.kind {
        SlotKind::Partitionable { .. } if slot.id == room.slot => {
            Some(slot.now_and_empty(node.dynamic_slots(slot.id)).1)
        }
        _ => None,
    });
    let whole = whole.ok_or("the reservation names no partitionable slot")?;
    require(room.count > 0, "the reservation is for no job")?;
    require(whole.holds(&room.total(), room.unfit()), "the reservation is larger than the slot")?;
    require(for_whom.least.fits_in(&room.each), "the reservation admits no job that fits it")
}
