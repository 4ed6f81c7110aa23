//! The program as the search sees it, and a solution for it.
//!
//! Here and in all of the solver, `class` means a slot class, and never a class of jobs.

use std::cmp::Ordering;
use std::rc::Rc;

use super::flow::Flow;
use super::network::Network;

/// Cores, megabytes and GPUs. Further resources go after these, as `Size::amounts` has them.
pub const RESOURCES: usize = 3;
pub type Amounts = [u64; RESOURCES];

/// Differences smaller than this, outright or as a fraction, are rounding error.
pub const EPSILON: f64 = 1e-9;

/// As a fraction, how far two sums of the same terms may differ: some hundreds of an `f64`'s last bit.
pub const SUMMATION_ERROR: f64 = 1e-13;

/// The work in a flow for each edge, segment or node, which it may visit many times.
pub const FLOW_STEPS_EACH: u64 = 20;

#[derive(Clone, Debug)]
pub struct Model {
    pub network: Network,
    /// For each of the problem's classes, the class that stands for it here, if any job can use it.
    /// Empty in an aggregated model, which is never postsolved.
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
    pub max: u32,
    /// Its place in the menu.
    pub item: usize,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Its place in the problem.
    pub index: usize,
    /// The pattern of its first candidate.
    pub stay: usize,
    pub alternatives: Vec<Alternative>,
}

/// A candidate other than the first.
#[derive(Clone, Copy, Debug)]
pub struct Alternative {
    /// Its place among the node's candidates in the problem.
    pub candidate: usize,
    pub pattern: usize,
    pub cost: f64,
}

/// An alternative, with a count for each piece of its pattern.
#[derive(Clone, Debug)]
pub struct Move {
    pub alternative: Alternative,
    pub counts: Rc<[u32]>,
}

impl PartialEq for Move {
    fn eq(&self, other: &Self) -> bool {
        self.alternative.candidate == other.alternative.candidate && self.counts == other.counts
    }
}

/// For each of the model's nodes, its move if it changes.
pub type Assignment = Vec<Option<Move>>;

pub fn changed(assignment: &Assignment) -> usize {
    assignment.iter().flatten().count()
}

/// How many of `size` fit `room`, up to `max`.
pub fn fitting(size: Amounts, room: Amounts, max: u32) -> u32 {
    let mut count = u64::from(max);
    for (each, all) in size.into_iter().zip(room) {
        if each.checked_mul(count).is_none_or(|needed| needed > all) {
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
    (0..RESOURCES).map(|r| size[r] as f64 / room[r].max(1) as f64).fold(f64::MIN_POSITIVE, f64::max)
}

impl Pattern {
    pub fn slots(&self, counts: &[u32]) -> impl Iterator<Item = (usize, u32)> {
        let packed = self.pieces.iter().zip(counts).map(|(piece, &count)| (piece.class, count));
        self.fixed.iter().copied().chain(packed.filter(|slots| slots.1 > 0))
    }

    pub fn value(&self, counts: &[u32], prices: &[f64]) -> f64 {
        self.slots(counts).map(|(class, count)| prices[class] * f64::from(count)).sum()
    }

    pub fn fits(&self, counts: &[u32]) -> bool {
        let put = |room, (piece, &count): (&Piece, &u32)| {
            (count <= fitting(piece.size, room, piece.max)).then(|| less(room, piece.size, count))
        };
        self.pieces.iter().zip(counts).try_fold(self.room, put).is_some()
    }
}

impl Model {
    pub fn staying(&self, node: usize) -> &Pattern {
        &self.patterns[self.nodes[node].stay]
    }

    /// What a move adds to the supply, and (as negative counts) what it takes away.
    pub fn deltas(&self, node: usize, change: &Move) -> impl Iterator<Item = (usize, i64)> {
        let made = self.patterns[change.alternative.pattern].slots(&change.counts);
        let lost =
            self.staying(node).fixed.iter().map(|&(class, count)| (class, -i64::from(count)));
        made.map(|(class, count)| (class, i64::from(count))).chain(lost)
    }

    /// What a move would gain if slots were bought and sold at `prices`.
    pub fn gain(&self, node: usize, change: &Move, prices: &[f64]) -> f64 {
        let sold: f64 =
            self.deltas(node, change).map(|(class, by)| prices[class] * by as f64).sum();
        sold - change.alternative.cost
    }

    /// The work in scoring one solution, roughly.
    pub fn scoring_steps(&self) -> u64 {
        FLOW_STEPS_EACH * (self.network.size() + self.nodes.len()) as u64
    }

    pub fn no_change(&self) -> Assignment {
        vec![None; self.nodes.len()]
    }

    pub fn whole(&self) -> Subproblem {
        let nodes = (0..self.nodes.len()).collect();
        Subproblem { nodes, supply: self.supply.clone(), budget: self.budget, cost: 0.0 }
    }

    /// The program that is left when all but `nodes` are fixed as in `assignment`.
    pub fn around(&self, assignment: &Assignment, nodes: Vec<usize>) -> Subproblem {
        let mut sub =
            Subproblem { nodes, supply: self.supply.clone(), budget: self.budget, cost: 0.0 };
        for (node, change) in assignment.iter().enumerate() {
            if let Some(change) = change.as_ref().filter(|_| !sub.nodes.contains(&node)) {
                sub.fix(self, node, change);
            }
        }
        sub
    }
}

/// Some nodes that are free to change, and what the rest have settled on.
#[derive(Clone, Debug)]
pub struct Subproblem {
    pub nodes: Vec<usize>,
    /// Each class's slots if none of `nodes` changes.
    pub supply: Vec<u64>,
    pub budget: usize,
    /// Of the changes to the other nodes.
    pub cost: f64,
}

impl Subproblem {
    pub fn fix(&mut self, model: &Model, node: usize, change: &Move) {
        for (class, by) in model.deltas(node, change) {
            self.supply[class] = self.supply[class].saturating_add_signed(by);
        }
        self.budget -= 1;
        self.cost += change.alternative.cost;
    }
}

/// A solution, with the best use of its slots.
#[derive(Clone)]
pub struct Scored {
    pub assignment: Assignment,
    pub flow: Flow,
    pub objective: f64,
}

impl Scored {
    pub fn new(model: &Model, assignment: Assignment) -> Self {
        let flow = Flow::best(&model.network, model.around(&assignment, Vec::new()).supply);
        Self::with_flow(model, assignment, flow)
    }

    pub fn with_flow(model: &Model, assignment: Assignment, flow: Flow) -> Self {
        let cost: f64 = assignment.iter().flatten().map(|change| change.alternative.cost).sum();
        Self { objective: flow.value(&model.network) - cost, assignment, flow }
    }

    /// Ties go to fewer changes, then to lower nodes.
    pub fn beats(&self, other: &Self) -> bool {
        let lead = self.objective - other.objective;
        if lead.abs() > EPSILON + SUMMATION_ERROR * other.objective.abs() {
            return lead > 0.0;
        }
        let rank =
            |it: &Assignment| (changed(it), it.iter().map(Option::is_none).collect::<Vec<_>>());
        rank(&self.assignment) < rank(&other.assignment)
    }
}

/// The greater is the one that gains more, or else the lower node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeGain {
    pub node: usize,
    pub gain: f64,
}

impl Ord for NodeGain {
    fn cmp(&self, other: &Self) -> Ordering {
        self.gain.total_cmp(&other.gain).then(other.node.cmp(&self.node))
    }
}

impl PartialOrd for NodeGain {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Eq for NodeGain {}
