//! Shrinks a problem to a model with the same optimum.
//!
//! Wants with the same classes share a list, classes that no list tells apart are merged, and like
//! candidates share a pattern. Candidates that cannot pay, or that enough like nodes make for less, go.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::demand::{Demand, Tier};
use super::model::{Amounts, Change, Model, Node, Pattern, Piece, fitting, share};
use super::problem::{Bounds, Problem, SlotClassId, Supply, Want};
use crate::units::Size;

/// With more jobs than this for a class, a node's room runs out before the jobs do.
const FEW_JOBS: u64 = 16;

/// `wants` stand in for the problem's own.
pub fn reduce(problem: &Problem, wants: &[Want]) -> Model {
    let (demand, class_of) = gather(problem, wants);
    let mut patterns = Patterns::new(problem, &demand, &class_of);
    // A change that is worth making serves at least one job.
    let jobs: u64 = demand.lists.iter().map(|list| list.jobs()).sum();
    let budget = problem.budget.min(usize::try_from(jobs).unwrap_or(usize::MAX));

    let mut supply = vec![0; demand.costs.len()];
    let mut nodes = Vec::with_capacity(problem.nodes.len());
    let mut rivals: FxHashMap<(usize, usize), Vec<(usize, Change)>> = FxHashMap::default();
    for (index, candidates) in problem.nodes.iter().enumerate() {
        let stay =
            candidates.first().map_or(Patterns::EMPTY, |first| patterns.intern(&first.supply));
        for &(class, count) in &patterns.all[stay].fixed {
            supply[class] += u64::from(count);
        }
        nodes.push(Node { index, stay, changes: Vec::new() });
        for (at, candidate) in candidates.iter().enumerate().skip(1).filter(|_| budget > 0) {
            let pattern = patterns.intern(&candidate.supply);
            if pattern != stay && patterns.ceilings[pattern] > candidate.cost {
                let change = Change { candidate: at, pattern, cost: candidate.cost };
                let like = rivals.entry((stay, pattern)).or_default();
                match like.last_mut().filter(|last| last.0 == index) {
                    Some(last) if change.cost < last.1.cost => last.1 = change,
                    Some(_) => {}
                    None => like.push((index, change)),
                }
            }
        }
    }
    // If a plan took a dearer one, one of the `budget` cheapest would be free to take its place.
    for mut like in rivals.into_values() {
        if like.len() > budget {
            like.select_nth_unstable_by(budget, |a, b| {
                a.1.cost.total_cmp(&b.1.cost).then(a.0.cmp(&b.0))
            });
            like.truncate(budget);
        }
        like.into_iter().for_each(|(index, change)| nodes[index].changes.push(change));
    }
    nodes.retain(|node| !node.changes.is_empty());
    nodes.iter_mut().for_each(|node| node.changes.sort_unstable_by_key(|change| change.candidate));
    let (patterns, budget) = (patterns.all, budget.min(nodes.len()));
    Model { demand, class_of, patterns, nodes, supply, budget }
}

/// The lists and the merged classes, and where each of the problem's classes went.
fn gather(problem: &Problem, wants: &[Want]) -> (Demand, Vec<Option<usize>>) {
    let mut lists: Vec<(&[SlotClassId], Vec<Tier>)> = Vec::new();
    // Many wants share one allocation, whose classes then need hashing only once.
    let mut by_address = FxHashMap::default();
    let mut by_classes = FxHashMap::default();
    for (index, want) in wants.iter().enumerate() {
        if want.count > 0 && want.value > 0.0 && want.value.is_finite() {
            let list = *by_address.entry(Arc::as_ptr(&want.slot_classes)).or_insert_with(|| {
                *by_classes.entry(&*want.slot_classes).or_insert_with(|| {
                    lists.push((&want.slot_classes, Vec::new()));
                    lists.len() - 1
                })
            });
            lists[list].1.push(Tier::new(index, want.value, want.count.into()));
        }
    }

    let cost = |class: SlotClassId| problem.slot_classes[class].cost;
    let mut users = vec![Vec::new(); problem.slot_classes.len()];
    for (list, (classes, tiers)) in lists.iter().enumerate() {
        let top = tiers.iter().map(|tier| tier.value).fold(0.0, f64::max);
        classes
            .iter()
            .filter(|&&class| cost(class) < top)
            .for_each(|&class| users[class].push(list));
    }
    let mut order: Vec<SlotClassId> =
        (0..users.len()).filter(|&class| !users[class].is_empty()).collect();
    order.sort_by(|&a, &b| cost(a).total_cmp(&cost(b)));

    let (mut costs, mut class_of) = (Vec::new(), vec![None; users.len()]);
    let mut usable = vec![Vec::new(); lists.len()];
    let mut merged = FxHashMap::default();
    for class in order {
        class_of[class] =
            Some(*merged.entry((cost(class).to_bits(), &users[class])).or_insert_with(|| {
                users[class].iter().for_each(|&list| usable[list].push(costs.len()));
                costs.push(cost(class));
                costs.len() - 1
            }));
    }
    let mut demand = Demand::new(costs);
    for ((_, tiers), classes) in lists.into_iter().zip(usable).filter(|list| !list.1.is_empty()) {
        demand.add_list(classes, tiers);
    }
    (demand, class_of)
}

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Fixed(&'a [(SlotClassId, u32)]),
    Pack(usize, Size, &'a [Bounds]),
}

/// The distinct patterns, cut down to the slots that some job could use.
struct Patterns<'a> {
    problem: &'a Problem,
    demand: &'a Demand,
    class_of: &'a [Option<usize>],
    /// For each class, how many jobs could use it.
    takers: Vec<u32>,
    /// For each class, the most that a slot could earn.
    bids: Vec<f64>,
    known: FxHashMap<Key<'a>, usize>,
    all: Vec<Pattern>,
    /// For each pattern, the most that it could earn.
    ceilings: Vec<f64>,
}

impl<'a> Patterns<'a> {
    const EMPTY: usize = 0;

    fn new(problem: &'a Problem, demand: &'a Demand, class_of: &'a [Option<usize>]) -> Self {
        let takers = |class| {
            let each =
                demand.lists_of(class).map(|l| demand.lists[l].jobs_above(demand.costs[class]));
            u32::try_from(each.sum::<u64>()).unwrap_or(u32::MAX)
        };
        Self {
            problem,
            demand,
            class_of,
            takers: (0..demand.costs.len()).map(takers).collect(),
            bids: demand.highest_bids(|list| demand.lists[list].top_value()),
            known: FxHashMap::default(),
            all: vec![Pattern::default()],
            ceilings: vec![0.0],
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
        let most =
            pattern.pieces.iter().map(|piece| self.bids[piece.class] * f64::from(piece.most));
        self.ceilings.push(pattern.worth(&[], &self.bids) + most.sum::<f64>());
        self.all.push(pattern);
        self.known.insert(key, self.all.len() - 1);
        self.all.len() - 1
    }

    fn wanted(&self, slots: impl Iterator<Item = (SlotClassId, u32)>) -> Vec<(usize, u32)> {
        let merged = slots.filter_map(|(class, count)| Some((self.class_of[class]?, count)));
        merged
            .filter(|slot| slot.1 > 0)
            .map(|(class, n)| (class, n.min(self.takers[class])))
            .collect()
    }

    fn pack(&self, menu: usize, room: Size, bounds: &[Bounds]) -> Pattern {
        let items = || self.problem.menus[menu].iter().zip(bounds);
        let fixed = self.wanted(items().map(|(item, bounds)| (item.slot_class, bounds.min)));
        let mut room = (room - items().map(|(item, b)| item.size * b.min).sum()).amounts();
        let mut pieces = Vec::with_capacity(bounds.len());
        for (index, (item, bounds)) in items().enumerate() {
            let Some(class) = self.class_of[item.slot_class] else { continue };
            let size = item.size.amounts();
            let most =
                fitting(size, room, bounds.max.min(self.takers[class]).saturating_sub(bounds.min));
            pieces.extend((most > 0).then_some(Piece { class, size, most, item: index }));
        }
        trim(&mut room, &pieces);
        pieces.sort_by(|a, b| share(b.size, room).total_cmp(&share(a.size, room)));
        Pattern { jobs: self.jobs(&pieces), fixed, pieces, room }
    }

    /// How many jobs could use any of the pieces, where that is quick to tell.
    fn jobs(&self, pieces: &[Piece]) -> u64 {
        if pieces.iter().any(|piece| u64::from(self.takers[piece.class]) > FEW_JOBS) {
            return u64::MAX;
        }
        let mut lists: Vec<_> = pieces.iter().flat_map(|p| self.demand.lists_of(p.class)).collect();
        lists.sort_unstable();
        lists.dedup();
        lists.iter().map(|&list| self.demand.lists[list].jobs()).sum()
    }
}

/// Takes off the odd amounts that no sum of pieces can use, which tightens every relaxation.
fn trim(room: &mut Amounts, pieces: &[Piece]) {
    for (resource, all) in room.iter_mut().enumerate() {
        let step = pieces.iter().fold(0, |step, piece| gcd(step, piece.size[resource]));
        *all -= all.checked_rem(step).unwrap_or(*all);
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
