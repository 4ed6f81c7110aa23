//! What each node would do at given prices, and the upper bound that follows.
//!
//! Let jobs buy any number of slots at the prices, and let nodes sell any number. Every solution is
//! open to them and the payments cancel, so what both sides then gain bounds the optimum. That
//! holds for any prices that are not negative: no bound here rests on an LP having been solved.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use super::knapsack::{Effort, Knapsack};
use super::model::{EPSILON, Model, Move, NodeGain, Subproblem};
use super::work::{RELAXATION, Work};

/// The Lagrangian relaxation at one set of prices.
pub struct Lagrangian {
    pub prices: Vec<f64>,
    /// A bound on the solutions with no change in the subproblem, with one, and so on up to its budget.
    pub bounds: Vec<f64>,
    /// For each node of the subproblem, the most that a change could gain. Best first.
    pub node_bounds: Vec<NodeGain>,
    /// The best changes found that gain. Best first.
    pub moves: Vec<(NodeGain, Move)>,
}

impl Lagrangian {
    pub fn bound(&self) -> f64 {
        self.bounds.iter().copied().fold(f64::NEG_INFINITY, f64::max)
    }
}

/// The least bound seen on the solutions with each number of changes. Keeping them apart charges for
/// whole nodes where prices alone would charge for fractions.
#[derive(Clone)]
pub struct DualBound(Vec<f64>);

impl DualBound {
    pub fn new(budget: usize) -> Self {
        Self(vec![f64::INFINITY; budget + 1])
    }

    pub fn lower(&mut self, bounds: impl IntoIterator<Item = f64>) {
        self.0.iter_mut().zip(bounds).for_each(|(least, bound)| *least = least.min(bound));
    }

    pub fn overall(&self) -> f64 {
        self.with_fewer_than(self.0.len())
    }

    pub fn with_fewer_than(&self, changes: usize) -> f64 {
        self.0.iter().take(changes).copied().fold(f64::NEG_INFINITY, f64::max)
    }
}

/// A pattern at the prices: the most that it is worth, and its best counts once they were sought.
#[derive(Clone)]
struct PricedPattern {
    bound: f64,
    packed: Option<(f64, Rc<[u32]>)>,
}

/// Packs only the nodes that may be among the `wanted` best.
pub fn price(
    model: &Model,
    sub: &Subproblem,
    prices: Vec<f64>,
    effort: Effort,
    wanted: usize,
    work: &mut Work,
) -> Lagrangian {
    let mut knapsack = Knapsack::default();
    let terms = |class: usize| (prices[class], u32::MAX);
    let mut patterns = vec![PricedPattern { bound: f64::NAN, packed: None }; model.patterns.len()];
    let mut node_bounds = Vec::with_capacity(sub.nodes.len());
    for &node in &sub.nodes {
        let mut best = f64::NEG_INFINITY;
        for alternative in &model.nodes[node].alternatives {
            let bound = &mut patterns[alternative.pattern].bound;
            if bound.is_nan() {
                let pattern = &model.patterns[alternative.pattern];
                *bound = pattern.value(&[], &prices);
                if !pattern.pieces.is_empty() {
                    let dearest =
                        pattern.pieces.iter().map(|p| prices[p.class]).fold(0.0, f64::max);
                    let packed = knapsack.load(pattern, terms).bound(0, pattern.room);
                    *bound += packed.min(dearest * pattern.jobs as f64);
                }
            }
            best = best.max(*bound - alternative.cost);
        }
        work.spend(40 + model.nodes[node].alternatives.len() as u64);
        node_bounds.push(NodeGain { node, gain: best - model.staying(node).value(&[], &prices) });
    }
    node_bounds.sort_unstable_by_key(|&entry| Reverse(entry));

    let mut moves = Vec::new();
    // The bits of positive numbers are in the numbers' order.
    let mut leaders = BinaryHeap::new();
    for entry in &mut node_bounds {
        let least = leaders.peek().filter(|_| leaders.len() >= wanted);
        if entry.gain <= least.map_or(EPSILON, |&Reverse(bits)| f64::from_bits(bits)) {
            break;
        }
        let kept = model.staying(entry.node).value(&[], &prices);
        let (mut best, mut gain, mut bound) = (None, EPSILON, f64::NEG_INFINITY);
        for alternative in &model.nodes[entry.node].alternatives {
            let (pattern, priced) =
                (&model.patterns[alternative.pattern], &mut patterns[alternative.pattern]);
            let outlay = alternative.cost + kept;
            if priced.bound - outlay > gain {
                let (value, _) = priced.packed.get_or_insert_with(|| {
                    let fixed = pattern.value(&[], &prices);
                    let packing = knapsack.load(pattern, terms).pack(pattern, effort);
                    priced.bound = priced.bound.min(fixed + packing.bound);
                    (fixed + packing.value, packing.counts.into())
                });
                if *value - outlay > gain {
                    (best, gain) = (Some(*alternative), *value - outlay);
                }
            }
            bound = bound.max(priced.bound - outlay);
        }
        entry.gain = bound;
        if let Some(alternative) = best
            && let Some((_, counts)) = &patterns[alternative.pattern].packed
        {
            moves.push((
                NodeGain { node: entry.node, gain },
                Move { alternative, counts: counts.clone() },
            ));
            leaders.push(Reverse(gain.to_bits()));
            if leaders.len() > wanted {
                leaders.pop();
            }
        }
    }
    node_bounds.sort_unstable_by_key(|&entry| Reverse(entry));
    moves.sort_unstable_by_key(|change| Reverse(change.0));
    work.spend(RELAXATION * knapsack.steps + (model.network.edges.len() + patterns.len()) as u64);

    let sold: f64 = sub.supply.iter().zip(&prices).map(|(&slots, p)| p * slots as f64).sum();
    let mut bounds = vec![model.network.surplus(&prices) + sold - sub.cost];
    for changes in 0..sub.budget {
        bounds.push(
            bounds[changes]
                + node_bounds.get(changes).map_or(f64::NEG_INFINITY, |entry| entry.gain),
        );
    }
    Lagrangian { prices, bounds, node_bounds, moves }
}

/// Prices in proportion to one resource, as high as they can be while every job still buys. When
/// the jobs only just fit, these show up every wasted core or megabyte, and the LP's need not.
pub fn by_resource(model: &Model, resource: usize) -> Option<Vec<f64>> {
    let network = &model.network;
    let mut sizes: Vec<Option<u64>> = vec![None; network.costs.len()];
    for piece in model.patterns.iter().flat_map(|pattern| &pattern.pieces) {
        let size = &mut sizes[piece.class];
        *size = Some(size.unwrap_or(u64::MAX).min(piece.size[resource]));
    }
    let size = |class: usize| sizes[class].unwrap_or(0) as f64;
    let affordable = network.curves.iter().filter_map(|curve| {
        let value = curve.segments.last()?.value;
        let rates =
            network.classes_of(curve).map(|class| (value - network.costs[class]) / size(class));
        rates.filter(|&rate| rate > 0.0).reduce(f64::max)
    });
    let rate = affordable.reduce(f64::min).filter(|rate| rate.is_finite())?;
    Some((0..sizes.len()).map(|class| rate * size(class)).collect())
}
