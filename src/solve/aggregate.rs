//! A smaller model for the LP, when there are too many classes or curves for it.
//!
//! Classes are merged, at the cost of the cheapest. Nodes and patterns keep their places, so a
//! solution of the smaller model is a solution of the model.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::master::fits_lp;
use super::model::Model;
use super::network::{Curve, Network};

/// A curve that reaches less than this share of the classes is left out.
const MIN_REACH: f64 = 0.01;

/// The most merged classes, and the most curves that are asked to tell them apart.
const MAX_CLASSES: usize = 100;
const MAX_SPLITTING_CURVES: usize = 50;

/// The smaller model, and the class that each of the model's went to. None if it is no help.
pub fn aggregate(model: &Model) -> Option<(Model, Vec<usize>)> {
    let helps = |it: &(Model, _)| fits_lp(&it.0) && !it.0.network.curves.is_empty();
    Some(by_users(model)).filter(helps).or_else(|| Some(by_main_curves(model)).filter(helps))
}

/// Merges the classes that differ only in cost, which loses next to nothing.
fn by_users(model: &Model) -> (Model, Vec<usize>) {
    let network = &model.network;
    let (merged, costs) = number(network, |class| network.curves_of(class).collect::<Vec<_>>());
    (merge(model, &network.curves, &merged, costs), merged)
}

/// For when jobs each name a machine. Classes stay apart only where the most valuable curves tell
/// them apart, and the narrowest curves are left out.
fn by_main_curves(model: &Model) -> (Model, Vec<usize>) {
    let network = &model.network;
    let mut curves: Vec<_> = network.curves.iter().collect();
    curves.retain(|curve| curve.edges.len() as f64 >= MIN_REACH * network.costs.len() as f64);
    curves.sort_by(|a, b| b.value(b.jobs()).total_cmp(&a.value(a.jobs())));

    let (mut merged, mut costs) = number(network, |_| ());
    for curve in curves.iter().take(MAX_SPLITTING_CURVES) {
        let mut within = vec![false; merged.len()];
        network.classes_of(curve).for_each(|class| within[class] = true);
        let finer = number(network, |class| (merged[class], within[class]));
        if finer.1.len() <= MAX_CLASSES {
            (merged, costs) = finer;
        }
    }
    (merge(model, curves, &merged, costs), merged)
}

/// A curve may use any merged class that it could use a part of.
fn merge<'a>(
    model: &Model,
    curves: impl IntoIterator<Item = &'a Curve>,
    merged: &[usize],
    costs: Vec<f64>,
) -> Model {
    let mut supply = vec![0; costs.len()];
    model.supply.iter().zip(merged).for_each(|(slots, &class)| supply[class] += slots);
    let mut widened: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for curve in curves {
        let mut classes: Vec<_> = model.network.classes_of(curve).map(|it| merged[it]).collect();
        classes.sort_unstable();
        classes.dedup();
        widened.entry(classes).or_default().extend(&curve.segments);
    }
    let mut network = Network::new(costs);
    widened.into_iter().for_each(|(classes, segments)| network.add_curve(classes, segments));
    let mut patterns = model.patterns.clone();
    for pattern in &mut patterns {
        pattern.fixed.iter_mut().for_each(|slots| slots.0 = merged[slots.0]);
        pattern.pieces.iter_mut().for_each(|piece| piece.class = merged[piece.class]);
    }
    Model {
        network,
        class_of: Vec::new(),
        patterns,
        nodes: model.nodes.clone(),
        supply,
        budget: model.budget,
    }
}

/// Gives classes with the same key one number, in order, so that the costs returned still rise.
fn number<K: Eq + Hash>(network: &Network, key: impl Fn(usize) -> K) -> (Vec<usize>, Vec<f64>) {
    let (mut known, mut costs) = (FxHashMap::default(), Vec::new());
    let number = |(class, &cost)| {
        *known.entry(key(class)).or_insert_with(|| {
            costs.push(cost);
            costs.len() - 1
        })
    };
    (network.costs.iter().enumerate().map(number).collect(), costs)
}
