//! The program and its answer, as values.
//!
//! Each node takes exactly one of its candidates. A candidate puts slots into slot classes, and
//! wants take slots out of them. The objective is the value of the wants served, less the cost of
//! the slots that they use and of the candidates taken.

use std::sync::Arc;
use std::time::Duration;

use crate::units::Size;

/// An index into [`Problem::slot_classes`].
pub type SlotClassId = usize;

#[derive(Clone, Debug, Default)]
pub struct Problem {
    pub slot_classes: Vec<SlotClass>,
    pub wants: Vec<Want>,
    /// The lists of items that packed candidates choose from. Like nodes share one.
    pub menus: Vec<Vec<Item>>,
    /// Each node's candidates. The first is to stay as it is: it is `Fixed`, and costs nothing.
    pub nodes: Vec<Vec<Candidate>>,
    /// How many nodes may take a candidate other than their first.
    pub budget: usize,
}

/// Slots that no want can tell apart.
#[derive(Clone, Debug, Default)]
pub struct SlotClass {
    /// Charged for each slot that a want uses. Never negative.
    pub cost: f64,
}

/// Jobs that are worth the same and can use the same slots.
#[derive(Clone, Debug)]
pub struct Want {
    pub count: u32,
    /// For each job served.
    pub value: f64,
    /// Sorted.
    pub slot_classes: Arc<[SlotClassId]>,
    /// A parallel job: either `count` are served or none.
    pub all_or_none: bool,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    /// Never negative.
    pub cost: f64,
    pub supply: Supply,
}

#[derive(Clone, Debug)]
pub enum Supply {
    /// So many slots in each slot class.
    Fixed(Vec<(SlotClassId, u32)>),
    /// Any counts of the menu's items that fit the room together, within their bounds. The
    /// lower bounds fit.
    Pack { menu: usize, room: Size, bounds: Vec<Bounds> },
}

/// A kind of slot that a packed candidate can make. Its size is not zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    pub slot_class: SlotClassId,
    pub size: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bounds {
    pub min: u32,
    /// `u32::MAX` for no bound.
    pub max: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Solution {
    /// One for each node.
    pub choices: Vec<Choice>,
    pub objective: f64,
    /// No solution has a greater objective.
    pub bound: f64,
    /// The backstop cut the search short, so another run may differ.
    pub deadline_hit: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    /// An index into the node's candidates.
    pub candidate: usize,
    /// For a packed candidate, the count of each item: the fewest that meet the lower bounds and
    /// `uses`. Empty for a fixed one.
    pub counts: Vec<u32>,
    /// The wants that this node serves.
    pub uses: Vec<Use>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Use {
    pub want: usize,
    pub slot_class: SlotClassId,
    pub count: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The search is bounded by work done, so that it repeats. This is only the backstop.
    pub deadline: Duration,
    /// If not, the costs are too rough for a proof to be worth its time, and the search stops near the bound.
    pub is_exact: bool,
}
