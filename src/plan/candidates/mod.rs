//! What each node could do and at what cost, as an integer program.

mod layout;
mod portion;
mod program;

pub(super) use layout::wait_for;

use std::sync::Arc;

use super::ceiling::{Headroom, Idle};
use super::context::{Context, NodeId};
use super::nodes::NodeState;
use super::objective::{ClassDemand, idle_cost, pays};
use super::reason::HeldBack;
use super::shares::Shares;
use super::tuning::{CHANGE_MINUTES, DEDICATED_MARKUP, RESERVED_DISCOUNT, UNENROLLED_MARKUP};
use crate::estimate::Wait;
use crate::policy::Allowance;
use crate::pool::{Mode, SlotKind};
use crate::resources::Offer;
use crate::solve::{Candidate, Problem, SlotClassId, Supply};
use program::Builder;

/// The solver's problem, and what its parts stand for.
#[derive(Default)]
pub(super) struct Program {
    pub problem: Problem,
    /// For each of the problem's nodes: which it is, and what each of its candidates means.
    pub nodes: Vec<(NodeId, Vec<CandidateKind>)>,
    /// For each want, its place among the classes that were valued.
    pub owners: Vec<usize>,
    /// For each slot class, the index of the type that its new slots have.
    pub types: Vec<Option<usize>>,
    pub prospects: Prospects,
}

/// What could be done for each class, from which its reason is found if nothing is.
#[derive(Default)]
pub(super) struct Prospects {
    /// For each class that was valued.
    pub classes: Vec<Prospect>,
    /// Each slot class that a change to a node could supply, with or without the budget for it.
    pub openings: Vec<(NodeId, SlotClassId)>,
}

/// What the program has for one class.
pub(super) struct Prospect {
    /// Some node that may change could hold it.
    pub has_node: bool,
    pub slot_classes: Arc<[SlotClassId]>,
    /// Some node would have a candidate that it could use, but for this.
    pub passed_over: Option<HeldBack>,
}

#[derive(Clone, Debug)]
pub(super) enum CandidateKind {
    Stay,
    /// Fill idle room around the slots that stay. `kinds` gives the type of each item of the menu.
    Pack {
        staying: Vec<u32>,
        kinds: Vec<usize>,
    },
    /// Make slots of one type in place of others, beyond the `misused` ones, in which smaller jobs
    /// run and which need only be reserved.
    Make {
        staying: Vec<u32>,
        kind: usize,
        misused: u32,
        wait: Wait,
    },
    /// Reserve room in the partitionable slot.
    Reserve {
        wait: Wait,
    },
}

/// One node's candidates, of which the first is to stay as it is.
struct Candidates {
    list: Vec<Candidate>,
    kinds: Vec<CandidateKind>,
    markup: f64,
    headroom: Headroom,
    /// The slot classes that it could supply, each with the reason that it does not.
    passed_over: Vec<(SlotClassId, HeldBack)>,
}

/// Room for so many of a class's jobs, which running jobs must first give up.
struct Room {
    slot_class: SlotClassId,
    slots: u32,
    /// The sum of the slots' [`ClassDemand::delay_cost`].
    delay: f64,
    idle_core_hours: f64,
    /// The most that it idles at once.
    idle: Idle,
}

impl Candidates {
    fn add(&mut self, cost: f64, supply: Supply, kind: CandidateKind) {
        self.list.push(Candidate { cost: (cost + CHANGE_MINUTES) * self.markup, supply });
        self.kinds.push(kind);
    }

    /// Returns false, and adds nothing, if the room would idle too much, or could not pay even at
    /// the class's top value.
    fn add_room(
        &mut self,
        cx: &Context<'_>,
        class: &ClassDemand<'_>,
        room: Room,
        kind: CandidateKind,
    ) -> bool {
        let Room { slot_class, slots, delay, idle_core_hours, idle } = room;
        if let Err(why) = self.headroom.check(idle) {
            self.passed_over.push((slot_class, why));
            return false;
        }
        let pays = pays(cx, class.top_value() * f64::from(slots) - delay, idle_core_hours);
        if pays {
            let supply = Supply::Fixed(vec![(slot_class, slots)]);
            self.add((delay + idle_cost(cx, idle_core_hours)) * class.weight, supply, kind);
        } else {
            self.passed_over.push((slot_class, HeldBack::TooCostly));
        }
        pays
    }
}

/// Counts are offered in steps that grow by half, since the solver may use fewer than it takes.
fn is_step(count: u32) -> bool {
    count.is_power_of_two() || (count.is_multiple_of(3) && (count / 3).is_power_of_two())
}

pub(super) fn program(
    cx: &Context<'_>,
    nodes: &[NodeState<'_>],
    classes: &[ClassDemand<'_>],
    shares: &Shares<'_>,
    (budget, headroom): (&Allowance, Headroom),
) -> Program {
    if classes.is_empty() {
        return Program::default();
    }
    let mut builder = Builder::new(cx, classes);
    for (at, state) in nodes.iter().enumerate() {
        let (node, free) = (state.node, free_slots(cx, state, &mut builder));
        let markup = 1.0
            + DEDICATED_MARKUP * f64::from(node.dedicated.is_some())
            + UNENROLLED_MARKUP * f64::from(node.gate().is_none());
        let markup = if state.committed.reopened { markup * RESERVED_DISCOUNT } else { markup };
        let has_free = !free.is_empty();
        let list = vec![Candidate { cost: 0.0, supply: Supply::Fixed(free) }];
        let mut own = Candidates {
            list,
            kinds: vec![CandidateKind::Stay],
            markup,
            headroom,
            passed_over: Vec::new(),
        };
        match state.open_to_change() {
            Some(group) if group.1.mode == Mode::Partitionable => {
                portion::add(cx, node, group, &mut builder, &mut own);
            }
            Some(group) => layout::add(cx, state, group, shares, &mut builder, &mut own),
            None => {}
        }
        for (slot_class, why) in own.passed_over.drain(..) {
            let known = builder.passed_over.entry(slot_class).or_insert_with(|| why.clone());
            if why == HeldBack::TooCostly {
                *known = why;
            }
        }
        // Even with no budget for them, its candidates show which jobs the budget holds back.
        builder.add_openings(at, &own.list[1..]);
        if state.group_index().is_some_and(|group| budget.of(group) == 0) {
            own.list.truncate(1);
            own.kinds.truncate(1);
        }
        if has_free || own.list.len() > 1 {
            builder.add_node(at, own);
        }
    }
    builder.finish(budget.total())
}

/// The node's static slots that are free now, and that some class can use.
fn free_slots(
    cx: &Context<'_>,
    NodeState { node, committed, .. }: &NodeState<'_>,
    builder: &mut Builder<'_>,
) -> Vec<(SlotClassId, u32)> {
    let mut free: Vec<(SlotClassId, u32)> = Vec::new();
    let slots = node.slots.iter().enumerate().filter(|(at, slot)| {
        slot.is_free()
            && slot.kind == SlotKind::Static
            && node.is_open(slot)
            && !committed.counted_on.contains(at)
    });
    for (_, slot) in slots.filter(|_| !committed.changing) {
        let has = Offer { has: cx.fits.rounded_down(&slot.resources()), ..slot.offer() };
        let Some(id) = builder.free_slot(cx.pool(node, slot), has) else { continue };
        match free.iter_mut().find(|(known, _)| *known == id) {
            Some((_, count)) => *count += 1,
            None => free.push((id, 1)),
        }
    }
    free
}
