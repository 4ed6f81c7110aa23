//! A stand-in for a model with too many classes for the LP, as when jobs each name a machine.
//!
//! Classes stay apart only where the most valuable lists tell them apart. Other lists may use any
//! merged class that they could use a part of, and the narrowest are left out. Nodes and patterns keep
//! their places, so a plan for the stand-in is a plan for the model.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::demand::{Demand, List};
use super::model::Model;

/// A list that reaches less than this share of the classes is left out.
const NARROW: f64 = 0.01;

/// The most merged classes, and the most lists that are asked to tell them apart.
const CLASSES: usize = 100;
const TELLING: usize = 50;

/// The stand-in, and the class that each of the model's went to.
pub fn coarsen(model: &Model) -> (Model, Vec<usize>) {
    let demand = &model.demand;
    let mut lists: Vec<_> = demand.lists.iter().collect();
    lists.retain(|list| list.links.len() as f64 >= NARROW * demand.costs.len() as f64);
    let worth = |list: &List| list.worth(list.jobs());
    lists.sort_by(|a, b| worth(b).total_cmp(&worth(a)));

    let (mut merged, mut costs) = number(demand, |class| demand.costs[class].to_bits());
    for list in lists.iter().take(TELLING) {
        let mut within = vec![false; merged.len()];
        demand.classes_of(list).for_each(|class| within[class] = true);
        let finer = number(demand, |class| 2 * merged[class] as u64 + u64::from(within[class]));
        if finer.1.len() <= CLASSES {
            (merged, costs) = finer;
        }
    }

    let mut supply = vec![0; costs.len()];
    model.supply.iter().zip(&merged).for_each(|(slots, &class)| supply[class] += slots);
    let mut widened: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for list in lists {
        let mut classes: Vec<usize> = demand.classes_of(list).map(|class| merged[class]).collect();
        classes.sort_unstable();
        classes.dedup();
        widened.entry(classes).or_default().extend(&list.tiers);
    }
    let mut coarse = Demand::new(costs);
    widened.into_iter().for_each(|(classes, tiers)| coarse.add_list(classes, tiers));
    let mut patterns = model.patterns.clone();
    for pattern in &mut patterns {
        pattern.fixed.iter_mut().for_each(|slots| slots.0 = merged[slots.0]);
        pattern.pieces.iter_mut().for_each(|piece| piece.class = merged[piece.class]);
    }
    let class_of = model.class_of.iter().map(|class| class.map(|class| merged[class])).collect();
    let (nodes, budget) = (model.nodes.clone(), model.budget);
    (Model { demand: coarse, class_of, patterns, nodes, supply, budget }, merged)
}

/// Gives classes with the same key one number, in order, so that the costs returned still rise.
fn number(demand: &Demand, key: impl Fn(usize) -> u64) -> (Vec<usize>, Vec<f64>) {
    let (mut known, mut costs) = (FxHashMap::default(), Vec::new());
    let number = |(class, &cost)| {
        *known.entry(key(class)).or_insert_with(|| {
            costs.push(cost);
            costs.len() - 1
        })
    };
    (demand.costs.iter().enumerate().map(number).collect(), costs)
}
