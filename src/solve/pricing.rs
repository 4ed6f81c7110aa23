//! What each node would do at given prices, and the upper bound that follows.
//!
//! Let jobs buy any number of slots at the prices, and let nodes sell any number. Every plan is
//! open to them and the payments cancel, so what both sides then gain bounds the optimum. That
//! holds for any prices that are not negative: no bound here rests on an LP having been solved.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use super::knapsack::{Effort, Knapsack};
use super::model::{EPSILON, Model, Pick, Scope};
use super::moves::Lead;
use super::work::{RELAXATION, Work};

pub struct Quote {
    pub prices: Vec<f64>,
    /// A bound on the plans with no change in the scope, with one, and so on up to its budget.
    pub bounds: Vec<f64>,
    /// For each node of the scope, the most that a change could gain. Best first.
    pub ceilings: Vec<Lead>,
    /// The best changes found that gain. Best first.
    pub picks: Vec<(Lead, Pick)>,
}

impl Quote {
    pub fn bound(&self) -> f64 {
        self.bounds.iter().copied().fold(f64::NEG_INFINITY, f64::max)
    }
}

/// The least bound seen on the plans with each number of changes. Keeping them apart charges for
/// whole nodes where prices alone would charge for fractions.
#[derive(Clone)]
pub struct Ceiling(Vec<f64>);

impl Ceiling {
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
struct Appraisal {
    ceiling: f64,
    packed: Option<(f64, Rc<[u32]>)>,
}

/// Packs only the nodes that may be among the `wanted` best.
pub fn quote(
    model: &Model,
    scope: &Scope,
    prices: Vec<f64>,
    effort: Effort,
    wanted: usize,
    work: &mut Work,
) -> Quote {
    let mut knapsack = Knapsack::default();
    let terms = |class: usize| (prices[class], u32::MAX);
    let mut patterns = vec![Appraisal { ceiling: f64::NAN, packed: None }; model.patterns.len()];
    let mut ceilings = Vec::with_capacity(scope.nodes.len());
    for &node in &scope.nodes {
        let mut best = f64::NEG_INFINITY;
        for change in &model.nodes[node].changes {
            let ceiling = &mut patterns[change.pattern].ceiling;
            if ceiling.is_nan() {
                let pattern = &model.patterns[change.pattern];
                *ceiling = pattern.worth(&[], &prices);
                if !pattern.pieces.is_empty() {
                    let dearest =
                        pattern.pieces.iter().map(|p| prices[p.class]).fold(0.0, f64::max);
                    let packed = knapsack.load(pattern, terms).ceiling(0, pattern.room);
                    *ceiling += packed.min(dearest * pattern.jobs as f64);
                }
            }
            best = best.max(*ceiling - change.cost);
        }
        work.spend(40 + model.nodes[node].changes.len() as u64);
        ceilings.push(Lead { node, gain: best - model.staying(node).worth(&[], &prices) });
    }
    ceilings.sort_unstable_by_key(|&lead| Reverse(lead));

    let mut picks = Vec::new();
    // The bits of positive numbers are in the numbers' order.
    let mut leaders = BinaryHeap::new();
    for lead in &mut ceilings {
        let least = leaders.peek().filter(|_| leaders.len() >= wanted);
        if lead.gain <= least.map_or(EPSILON, |&Reverse(bits)| f64::from_bits(bits)) {
            break;
        }
        let kept = model.staying(lead.node).worth(&[], &prices);
        let (mut best, mut gain, mut ceiling) = (None, EPSILON, f64::NEG_INFINITY);
        for change in &model.nodes[lead.node].changes {
            let (pattern, appraisal) =
                (&model.patterns[change.pattern], &mut patterns[change.pattern]);
            let outlay = change.cost + kept;
            if appraisal.ceiling - outlay > gain {
                let (worth, _) = appraisal.packed.get_or_insert_with(|| {
                    let fixed = pattern.worth(&[], &prices);
                    let packing = knapsack.load(pattern, terms).pack(pattern, effort);
                    appraisal.ceiling = appraisal.ceiling.min(fixed + packing.ceiling);
                    (fixed + packing.worth, packing.counts.into())
                });
                if *worth - outlay > gain {
                    (best, gain) = (Some(*change), *worth - outlay);
                }
            }
            ceiling = ceiling.max(appraisal.ceiling - outlay);
        }
        lead.gain = ceiling;
        if let Some(change) = best
            && let Some((_, counts)) = &patterns[change.pattern].packed
        {
            picks.push((Lead { node: lead.node, gain }, Pick { change, counts: counts.clone() }));
            leaders.push(Reverse(gain.to_bits()));
            if leaders.len() > wanted {
                leaders.pop();
            }
        }
    }
    ceilings.sort_unstable_by_key(|&lead| Reverse(lead));
    picks.sort_unstable_by_key(|pick| Reverse(pick.0));
    work.spend(RELAXATION * knapsack.steps + (model.demand.links.len() + patterns.len()) as u64);

    let sold: f64 = scope.supply.iter().zip(&prices).map(|(&slots, p)| p * slots as f64).sum();
    let mut bounds = vec![model.demand.surplus(&prices) + sold - scope.cost];
    for changes in 0..scope.budget {
        bounds.push(bounds[changes] + ceilings.get(changes).map_or(f64::NEG_INFINITY, |l| l.gain));
    }
    Quote { prices, bounds, ceilings, picks }
}

/// Prices in proportion to one resource, as high as they can be while every job still buys. When
/// the jobs only just fit, these show up every wasted core or megabyte, and the LP's need not.
pub fn by_resource(model: &Model, resource: usize) -> Option<Vec<f64>> {
    let demand = &model.demand;
    let mut sizes: Vec<Option<u64>> = vec![None; demand.costs.len()];
    for piece in model.patterns.iter().flat_map(|pattern| &pattern.pieces) {
        let size = &mut sizes[piece.class];
        *size = Some(size.unwrap_or(u64::MAX).min(piece.size[resource]));
    }
    let size = |class: usize| sizes[class].unwrap_or(0) as f64;
    let affordable = demand.lists.iter().filter_map(|list| {
        let value = list.tiers.last()?.value;
        let rates =
            demand.classes_of(list).map(|class| (value - demand.costs[class]) / size(class));
        rates.filter(|&rate| rate > 0.0).reduce(f64::max)
    });
    let rate = affordable.reduce(f64::min).filter(|rate| rate.is_finite())?;
    Some((0..sizes.len()).map(|class| rate * size(class)).collect())
}
