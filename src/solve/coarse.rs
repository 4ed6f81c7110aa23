//! A stand-in for a model with too many bins for the LP, as when jobs each name a machine.
//!
//! The narrowest lists are left out, and the bins that only they told apart are merged. Nodes and
//! shapes keep their places, so a plan for the stand-in is a plan for the model.

use rustc_hash::FxHashMap;

use super::demand::Demand;
use super::model::Model;

/// A list that reaches less than this share of the bins is always left out.
const NARROW: f64 = 0.01;

/// The stand-in, with at most `rows` bins and lists, and the bin that each of the model's went to.
pub fn coarsen(model: &Model, rows: usize) -> Option<(Model, Vec<usize>)> {
    let demand = &model.demand;
    let mut lists: Vec<_> = demand.lists.iter().collect();
    lists.retain(|list| list.links.len() as f64 >= NARROW * demand.costs.len() as f64);
    lists.sort_by_key(|list| std::cmp::Reverse(list.links.len()));

    let (mut merged, mut costs) = number(demand, |bin| demand.costs[bin].to_bits());
    let mut kept = 0;
    for list in &lists {
        let mut within = vec![false; merged.len()];
        demand.bins_of(list).for_each(|bin| within[bin] = true);
        let finer = number(demand, |bin| 2 * merged[bin] as u64 + u64::from(within[bin]));
        if finer.1.len() + kept >= rows {
            break;
        }
        ((merged, costs), kept) = (finer, kept + 1);
    }
    if kept == 0 {
        return None;
    }

    let mut supply = vec![0; costs.len()];
    model.supply.iter().zip(&merged).for_each(|(slots, &bin)| supply[bin] += slots);
    let mut coarse = Demand::new(costs);
    for list in &lists[..kept] {
        let mut bins: Vec<usize> = demand.bins_of(list).map(|bin| merged[bin]).collect();
        bins.sort_unstable();
        bins.dedup();
        coarse.add_list(bins, list.tiers.clone());
    }
    let mut shapes = model.shapes.clone();
    for shape in &mut shapes {
        shape.fixed.iter_mut().for_each(|slots| slots.0 = merged[slots.0]);
        shape.pieces.iter_mut().for_each(|piece| piece.bin = merged[piece.bin]);
    }
    let bin_of = model.bin_of.iter().map(|bin| bin.map(|bin| merged[bin])).collect();
    let (nodes, budget) = (model.nodes.clone(), model.budget);
    Some((Model { demand: coarse, bin_of, shapes, nodes, supply, budget }, merged))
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
