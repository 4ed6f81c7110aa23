//! Shrinks a problem to a model with the same optimum.
//!
//! Wants with the same classes share a curve, classes that no curve tells apart are merged, and like
//! candidates share a pattern. Candidates that cannot pay, or that enough like nodes make for less, go.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::model::{Alternative, Model, Node, Pattern, Piece, fitting, share};
use super::network::{Network, Segment};
use super::problem::{Bounds, Problem, SlotClassId, Supply, Want};
use crate::units::Size;

/// With more jobs than this for a class, a node's room runs out before the jobs do.
const MAX_COUNTED_JOBS: u64 = 16;

/// `wants` stand in for the problem's own.
pub fn presolve(problem: &Problem, wants: &[Want]) -> Model {
    let (network, class_of) = build_network(problem, wants);
    let mut patterns = Patterns::new(problem, &network, &class_of);
    // A change that is worth making serves at least one job.
    let jobs: u64 = network.curves.iter().map(|curve| curve.jobs()).sum();
    let budget = problem.budget.min(usize::try_from(jobs).unwrap_or(usize::MAX));

    let mut supply = vec![0; network.costs.len()];
    let mut nodes = Vec::with_capacity(problem.nodes.len());
    let mut rivals: FxHashMap<(usize, usize), Vec<(usize, Alternative)>> = FxHashMap::default();
    for (index, candidates) in problem.nodes.iter().enumerate() {
        let stay = patterns.intern(&candidates[0].supply);
        for &(class, count) in &patterns.all[stay].fixed {
            supply[class] += u64::from(count);
        }
        nodes.push(Node { index, stay, alternatives: Vec::new() });
        for (at, candidate) in candidates.iter().enumerate().skip(1).filter(|_| budget > 0) {
            let pattern = patterns.intern(&candidate.supply);
            if pattern != stay && patterns.max_values[pattern] > candidate.cost {
                let alternative = Alternative { candidate: at, pattern, cost: candidate.cost };
                let like = rivals.entry((stay, pattern)).or_default();
                match like.last_mut().filter(|last| last.0 == index) {
                    Some(last) if alternative.cost < last.1.cost => last.1 = alternative,
                    Some(_) => {}
                    None => like.push((index, alternative)),
                }
            }
        }
    }
    // If a solution took a dearer one, one of the `budget` cheapest would be free to take its place.
    for mut like in rivals.into_values() {
        if like.len() > budget {
            like.select_nth_unstable_by(budget, |a, b| {
                a.1.cost.total_cmp(&b.1.cost).then(a.0.cmp(&b.0))
            });
            like.truncate(budget);
        }
        like.into_iter()
            .for_each(|(index, alternative)| nodes[index].alternatives.push(alternative));
    }
    nodes.retain(|node| !node.alternatives.is_empty());
    nodes.iter_mut().for_each(|node| {
        node.alternatives.sort_unstable_by_key(|alternative| alternative.candidate)
    });
    let (patterns, budget) = (patterns.all, budget.min(nodes.len()));
    Model { network, class_of, patterns, nodes, supply, budget }
}

/// The curves and the merged classes, and where each of the problem's classes went.
fn build_network(problem: &Problem, wants: &[Want]) -> (Network, Vec<Option<usize>>) {
    let mut curves: Vec<(&[SlotClassId], Vec<Segment>)> = Vec::new();
    // Many wants share one allocation, whose classes then need hashing only once.
    let mut by_address = FxHashMap::default();
    let mut by_classes = FxHashMap::default();
    for (index, want) in wants.iter().enumerate() {
        if want.count > 0 && want.value > 0.0 && want.value.is_finite() {
            let curve = *by_address.entry(Arc::as_ptr(&want.slot_classes)).or_insert_with(|| {
                *by_classes.entry(&*want.slot_classes).or_insert_with(|| {
                    curves.push((&want.slot_classes, Vec::new()));
                    curves.len() - 1
                })
            });
            curves[curve].1.push(Segment::new(index, want.value, want.count.into()));
        }
    }

    let cost = |class: SlotClassId| problem.slot_classes[class].cost;
    let mut users = vec![Vec::new(); problem.slot_classes.len()];
    for (curve, (classes, segments)) in curves.iter().enumerate() {
        let top = segments.iter().map(|segment| segment.value).fold(0.0, f64::max);
        classes
            .iter()
            .filter(|&&class| cost(class) < top)
            .for_each(|&class| users[class].push(curve));
    }
    let mut order: Vec<SlotClassId> =
        (0..users.len()).filter(|&class| !users[class].is_empty()).collect();
    order.sort_by(|&a, &b| cost(a).total_cmp(&cost(b)));

    let (mut costs, mut class_of) = (Vec::new(), vec![None; users.len()]);
    let mut usable = vec![Vec::new(); curves.len()];
    let mut merged = FxHashMap::default();
    for class in order {
        class_of[class] =
            Some(*merged.entry((cost(class).to_bits(), &users[class])).or_insert_with(|| {
                users[class].iter().for_each(|&curve| usable[curve].push(costs.len()));
                costs.push(cost(class));
                costs.len() - 1
            }));
    }
    let mut network = Network::new(costs);
    for ((_, segments), classes) in
        curves.into_iter().zip(usable).filter(|curve| !curve.1.is_empty())
    {
        network.add_curve(classes, segments);
    }
    (network, class_of)
}

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Fixed(&'a [(SlotClassId, u32)]),
    Pack(usize, Size, &'a [Bounds]),
}

/// The distinct patterns, cut down to the slots that some job could use.
struct Patterns<'a> {
    problem: &'a Problem,
    network: &'a Network,
    class_of: &'a [Option<usize>],
    /// For each class, how many jobs could use it.
    demand: Vec<u32>,
    /// For each class, the most that a slot could earn.
    bids: Vec<f64>,
    known: FxHashMap<Key<'a>, usize>,
    all: Vec<Pattern>,
    /// For each pattern, the most that it could earn.
    max_values: Vec<f64>,
}

impl<'a> Patterns<'a> {
    const EMPTY: usize = 0;

    fn new(problem: &'a Problem, network: &'a Network, class_of: &'a [Option<usize>]) -> Self {
        let demand = |class| {
            let each = network
                .curves_of(class)
                .map(|curve| network.curves[curve].jobs_above(network.costs[class]));
            u32::try_from(each.sum::<u64>()).unwrap_or(u32::MAX)
        };
        Self {
            problem,
            network,
            class_of,
            demand: (0..network.costs.len()).map(demand).collect(),
            bids: network.highest_bids(|curve| network.curves[curve].top_value()),
            known: FxHashMap::default(),
            all: vec![Pattern::default()],
            max_values: vec![0.0],
        }
    }

    fn intern(&mut self, supply: &'a Supply) -> usize {
        let key = match supply {
            Supply::Fixed(slots) if slots.iter().all(|slot| self.class_of[slot.0].is_none()) => {
                return Self::EMPTY;
            }
            Supply::Fixed(slots) => Key::Fixed(slots),
            Supply::Pack { menu, room, bounds } => Key::Pack(*menu, *room, bounds),
        };
        if let Some(&pattern) = self.known.get(&key) {
            return pattern;
        }
        let pattern = match key {
            Key::Fixed(slots) => {
                Pattern { fixed: self.wanted(slots.iter().copied()), ..Pattern::default() }
            }
            Key::Pack(menu, room, bounds) => self.pack(menu, room, bounds),
        };
        let max = pattern.pieces.iter().map(|piece| self.bids[piece.class] * f64::from(piece.max));
        self.max_values.push(pattern.value(&[], &self.bids) + max.sum::<f64>());
        self.all.push(pattern);
        self.known.insert(key, self.all.len() - 1);
        self.all.len() - 1
    }

    fn wanted(&self, slots: impl Iterator<Item = (SlotClassId, u32)>) -> Vec<(usize, u32)> {
        let merged = slots.filter_map(|(class, count)| Some((self.class_of[class]?, count)));
        merged
            .filter(|slot| slot.1 > 0)
            .map(|(class, n)| (class, n.min(self.demand[class])))
            .collect()
    }

    fn pack(&self, menu: usize, room: Size, bounds: &[Bounds]) -> Pattern {
        let items = || self.problem.menus[menu].iter().zip(bounds);
        let fixed = self.wanted(items().map(|(item, bounds)| (item.slot_class, bounds.min)));
        let room = (room - items().map(|(item, b)| item.size * b.min).sum()).amounts();
        let mut pieces = Vec::with_capacity(bounds.len());
        for (index, (item, bounds)) in items().enumerate() {
            let Some(class) = self.class_of[item.slot_class] else { continue };
            let size = item.size.amounts();
            let max =
                fitting(size, room, bounds.max.min(self.demand[class]).saturating_sub(bounds.min));
            pieces.extend((max > 0).then_some(Piece { class, size, max, item: index }));
        }
        pieces.sort_by(|a, b| share(b.size, room).total_cmp(&share(a.size, room)));
        Pattern { jobs: self.jobs(&pieces), fixed, pieces, room }
    }

    /// How many jobs could use any of the pieces, where that is quick to tell.
    fn jobs(&self, pieces: &[Piece]) -> u64 {
        if pieces.iter().any(|piece| u64::from(self.demand[piece.class]) > MAX_COUNTED_JOBS) {
            return u64::MAX;
        }
        let mut curves: Vec<_> =
            pieces.iter().flat_map(|p| self.network.curves_of(p.class)).collect();
        curves.sort_unstable();
        curves.dedup();
        curves.iter().map(|&curve| self.network.curves[curve].jobs()).sum()
    }
}
