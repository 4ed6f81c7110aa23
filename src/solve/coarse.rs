//! A stand-in for a model with too many bins for the LP, as when jobs each name a machine.
//!
//! Bins stay apart only where the most valuable lists tell them apart. Other lists may use any
//! merged bin that they could use a part of, and the narrowest are left out. Nodes and shapes keep
//! their places, so a plan for the stand-in is a plan for the model.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::demand::{Demand, List};
use super::model::Model;

/// A list that reaches less than this share of the bins is left out.
const NARROW: f64 = 0.01;

/// The most merged bins, and the most lists that are asked to tell them apart.
const BINS: usize = 100;
const TELLING: usize = 50;

/// The stand-in, and the bin that each of the model's went to.
pub fn coarsen(model: &Model) -> (Model, Vec<usize>) {
    let demand = &model.demand;
    let mut lists: Vec<_> = demand.lists.iter().collect();
    lists.retain(|list| list.links.len() as f64 >= NARROW * demand.costs.len() as f64);
    let worth = |list: &List| list.worth(list.jobs());
    lists.sort_by(|a, b| worth(b).total_cmp(&worth(a)));

    let (mut merged, mut costs) = number(demand, |bin| demand.costs[bin].to_bits());
    for list in lists.iter().take(TELLING) {
        let mut within = vec![false; merged.len()];
        demand.bins_of(list).for_each(|bin| within[bin] = true);
        let finer = number(demand, |bin| 2 * merged[bin] as u64 + u64::from(within[bin]));
        if finer.1.len() <= BINS {
            (merged, costs) = finer;
        }
    }

    let mut supply = vec![0; costs.len()];
    model.supply.iter().zip(&merged).for_each(|(slots, &bin)| supply[bin] += slots);
    let mut widened: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for list in lists {
        let mut bins: Vec<usize> = demand.bins_of(list).map(|bin| merged[bin]).collect();
        bins.sort_unstable();
        bins.dedup();
        widened.entry(bins).or_default().extend(&list.tiers);
    }
    let mut coarse = Demand::new(costs);
    widened.into_iter().for_each(|(bins, tiers)| coarse.add_list(bins, tiers));
    let mut shapes = model.shapes.clone();
    for shape in &mut shapes {
        shape.fixed.iter_mut().for_each(|slots| slots.0 = merged[slots.0]);
        shape.pieces.iter_mut().for_each(|piece| piece.bin = merged[piece.bin]);
    }
    let bin_of = model.bin_of.iter().map(|bin| bin.map(|bin| merged[bin])).collect();
    let (nodes, budget) = (model.nodes.clone(), model.budget);
    (Model { demand: coarse, bin_of, shapes, nodes, supply, budget }, merged)
}

/// Gives bins with the same key one number, in order, so that the costs returned still rise.
fn number(demand: &Demand, key: impl Fn(usize) -> u64) -> (Vec<usize>, Vec<f64>) {
    let (mut known, mut costs) = (FxHashMap::default(), Vec::new());
    let number = |(bin, &cost)| {
        *known.entry(key(bin)).or_insert_with(|| {
            costs.push(cost);
            costs.len() - 1
        })
    };
    (demand.costs.iter().enumerate().map(number).collect(), costs)
}
