//! The program as the search sees it, and a plan for it.

use std::rc::Rc;

use super::demand::Demand;

/// Cores, megabytes and GPUs.
pub type Amounts = [u64; 3];

/// Gains smaller than this are rounding error.
pub const EPSILON: f64 = 1e-9;

#[derive(Clone, Debug)]
pub struct Model {
    pub demand: Demand,
    /// For each of the problem's classes, the class that stands for it here, if any job can use it.
    pub class_of: Vec<Option<usize>>,
    pub patterns: Vec<Pattern>,
    /// The nodes that could be worth changing, in the problem's order.
    pub nodes: Vec<Node>,
    /// Each class's slots if no node changes.
    pub supply: Vec<u64>,
    pub budget: usize,
}

/// What a candidate supplies: some slots for certain, and any pieces that fit the room.
#[derive(Clone, Debug, Default)]
pub struct Pattern {
    pub fixed: Vec<(usize, u32)>,
    /// Largest first.
    pub pieces: Vec<Piece>,
    pub room: Amounts,
    /// No more pieces than this, in all, can serve a job.
    pub jobs: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub class: usize,
    pub size: Amounts,
    /// At least one, and no more than fit the room.
    pub most: u32,
    /// Its place in the menu.
    pub item: usize,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Its place in the problem.
    pub index: usize,
    /// The pattern of its first candidate.
    pub stay: usize,
    pub changes: Vec<Change>,
}

/// A candidate other than the first.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// Its place among the node's candidates in the problem.
    pub candidate: usize,
    pub pattern: usize,
    pub cost: f64,
}

/// A change, with a count for each piece of its pattern.
#[derive(Clone, Debug)]
pub struct Pick {
    pub change: Change,
    pub counts: Rc<[u32]>,
}

impl PartialEq for Pick {
    fn eq(&self, other: &Self) -> bool {
        self.change.candidate == other.change.candidate && self.counts == other.counts
    }
}

/// For each of the model's nodes, its change if it has one.
pub type Plan = Vec<Option<Pick>>;

pub fn changed(plan: &Plan) -> usize {
    plan.iter().flatten().count()
}

/// How many of `size` fit `room`, up to `most`.
pub fn fitting(size: Amounts, room: Amounts, most: u32) -> u32 {
    let mut count = u64::from(most);
    for (each, all) in size.into_iter().zip(room) {
        if each.saturating_mul(count) > all {
            count = all / each;
        }
    }
    count as u32
}

/// What is left of `room` after `count` of `size`, which must fit.
pub fn less(room: Amounts, size: Amounts, count: u32) -> Amounts {
    std::array::from_fn(|r| room[r] - size[r] * u64::from(count))
}

/// The largest fraction of any of `room`'s resources that `size` takes.
pub fn share(size: Amounts, room: Amounts) -> f64 {
    (0..3).map(|r| size[r] as f64 / room[r].max(1) as f64).fold(f64::MIN_POSITIVE, f64::max)
}

impl Pattern {
    pub fn slots(&self, counts: &[u32]) -> impl Iterator<Item = (usize, u32)> {
        let packed = self.pieces.iter().zip(counts).map(|(piece, &count)| (piece.class, count));
        self.fixed.iter().copied().chain(packed.filter(|slots| slots.1 > 0))
    }

    pub fn worth(&self, counts: &[u32], prices: &[f64]) -> f64 {
        self.slots(counts).map(|(class, count)| prices[class] * f64::from(count)).sum()
    }

    pub fn holds(&self, counts: &[u32]) -> bool {
        let put = |room, (piece, &count): (&Piece, &u32)| {
            (count <= fitting(piece.size, room, piece.most)).then(|| less(room, piece.size, count))
        };
        self.pieces.iter().zip(counts).try_fold(self.room, put).is_some()
    }
}

impl Model {
    pub fn staying(&self, node: usize) -> &Pattern {
        &self.patterns[self.nodes[node].stay]
    }

    /// What a pick adds to the supply, and (as negative counts) what it takes away.
    pub fn shifts(&self, node: usize, pick: &Pick) -> impl Iterator<Item = (usize, i64)> {
        let made = self.patterns[pick.change.pattern].slots(&pick.counts);
        let lost =
            self.staying(node).fixed.iter().map(|&(class, count)| (class, -i64::from(count)));
        made.map(|(class, count)| (class, i64::from(count))).chain(lost)
    }

    /// What a pick would gain if slots were bought and sold at `prices`.
    pub fn gain(&self, node: usize, pick: &Pick, prices: &[f64]) -> f64 {
        let sold: f64 = self.shifts(node, pick).map(|(class, by)| prices[class] * by as f64).sum();
        sold - pick.change.cost
    }

    pub fn no_change(&self) -> Plan {
        vec![None; self.nodes.len()]
    }

    pub fn whole(&self) -> Scope {
        let nodes = (0..self.nodes.len()).collect();
        Scope { nodes, supply: self.supply.clone(), budget: self.budget, cost: 0.0 }
    }

    /// The program that is left when all but `nodes` are held to `plan`.
    pub fn around(&self, plan: &Plan, nodes: Vec<usize>) -> Scope {
        let mut scope =
            Scope { nodes, supply: self.supply.clone(), budget: self.budget, cost: 0.0 };
        for (node, pick) in plan.iter().enumerate() {
            if let Some(pick) = pick.as_ref().filter(|_| !scope.nodes.contains(&node)) {
                scope.hold(self, node, pick);
            }
        }
        scope
    }
}

/// Some nodes that are free to change, and what the rest have settled on.
#[derive(Clone, Debug)]
pub struct Scope {
    pub nodes: Vec<usize>,
    /// Each class's slots if none of `nodes` changes.
    pub supply: Vec<u64>,
    pub budget: usize,
    /// Of the changes to the other nodes.
    pub cost: f64,
}

impl Scope {
    pub fn hold(&mut self, model: &Model, node: usize, pick: &Pick) {
        for (class, by) in model.shifts(node, pick) {
            self.supply[class] = self.supply[class].saturating_add_signed(by);
        }
        self.budget -= 1;
        self.cost += pick.change.cost;
    }
}
