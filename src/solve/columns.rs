//! Column generation over blocks of nodes, and the rounding of its answer to a plan.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::knapsack::Effort;
use super::master::{Block, Column, Master};
use super::model::{Model, Pick, Plan};
use super::polish::Scored;
use super::pricing::{Ceiling, Quote, quote};
use super::work::Work;

/// More blocks mean fewer rounds of a larger LP.
const BLOCKS: std::ops::RangeInclusive<usize> = 32..=128;

/// How far the prices tried lean from the LP's, which swing wildly, to the best so far.
const STEADYING: f64 = 0.5;

/// A weight this near to nothing or to all is taken as that.
const WHOLE: f64 = 1e-6;

/// When to stop generating columns.
#[derive(Clone, Copy)]
pub struct Aim {
    /// The objective that gaps are measured from.
    pub base: f64,
    /// The gap between the LP and the bound, as a fraction, that will do.
    pub gap: f64,
    /// The most that is tried in a knapsack.
    pub effort: Effort,
    pub until: u64,
}

/// Puts like nodes into blocks, with `start` as their first column.
pub fn begin<'a>(model: &'a Model, start: &Scored, guide: &Quote) -> Master<'a> {
    let kind = |node: usize| {
        let pattern = &model.patterns[model.nodes[node].changes[0].pattern];
        let classes =
            pattern.pieces.iter().map(|p| p.class).chain(pattern.fixed.iter().map(|f| f.0));
        classes.min().map(|class| FxBuildHasher.hash_one(class))
    };
    let mut nodes: Vec<_> =
        guide.ceilings.iter().map(|lead| (kind(lead.node), lead.node)).collect();
    nodes.sort_by_key(|node| node.0);
    let kinds = nodes.chunk_by(|a, b| a.0 == b.0).count();
    let each = nodes.len().div_ceil((2 * kinds).clamp(*BLOCKS.start(), *BLOCKS.end()));
    let block = |nodes: &[(_, usize)]| {
        let mut block = Block { nodes: nodes.iter().map(|n| n.1).collect(), columns: Vec::new() };
        let picks = nodes.iter().filter_map(|&(_, node)| Some((node, start.plan[node].clone()?)));
        block.add(model, picks.collect());
        block
    };
    let blocks = nodes.chunks(each).map(block).collect();
    Master::new(model, model.whole(), blocks, &start.flow, &guide.prices)
}

/// Improves the LP until it nears the bound, and leaves it solved. Returns the quote with the
/// least bound: `best`, or a better one.
pub fn generate(
    model: &Model,
    master: &mut Master<'_>,
    mut best: Quote,
    ceiling: &mut Ceiling,
    aim: Aim,
    work: &mut Work,
) -> Option<Quote> {
    // A node that is a block by itself may as well show what it could do.
    let alone = master.blocks.iter().all(|block| block.nodes.len() == 1);
    let wanted = if alone { master.blocks.len() } else { master.scope.budget };
    add_columns(model, master, &best, wanted);
    let (mut reached, mut stalls) = (f64::NEG_INFINITY, 0);
    loop {
        let mix = master.solve(work)?;
        let gap = |bound: f64| (bound - mix.objective) / (bound - aim.base).max(f64::MIN_POSITIVE);
        stalls = if mix.objective > reached + 1e-9 * mix.objective.abs() { 0 } else { stalls + 1 };
        reached = reached.max(mix.objective);
        let open = gap(best.bound().min(ceiling.overall()));
        if open <= aim.gap || stalls > 8 || !work.before(aim.until) {
            return Some(best);
        }
        // Knapsacks need be no more exact than the prices are.
        let tolerance = (open / 4.0).max(aim.effort.tolerance);
        let effort = Effort { tolerance, ..aim.effort };
        let lean = if stalls % 2 == 0 { STEADYING } else { 0.0 };
        let prices = best.prices.iter().zip(&mix.prices).map(|(old, new)| new + lean * (old - new));
        let next = quote(model, &master.scope, prices.collect(), effort, wanted, work);
        ceiling.lower(next.bounds.iter().copied());
        let added = add_columns(model, master, &next, wanted);
        if next.bound() < best.bound() {
            best = next;
        }
        if gap(best.bound()) <= aim.gap || (!added && stalls > 2) {
            return Some(best);
        }
    }
}

fn add_columns(model: &Model, master: &mut Master<'_>, quote: &Quote, wanted: usize) -> bool {
    let mut picks = vec![None; model.nodes.len()];
    quote.picks.iter().take(wanted).for_each(|(lead, pick)| picks[lead.node] = Some(pick));
    let mut added = false;
    for block in &mut master.blocks {
        let own = block.nodes.iter().filter_map(|&node| Some((node, picks[node]?.clone())));
        added |= block.add(model, own.collect());
    }
    added
}

/// Puts into `plan` the nodes that the LP has decided, and splits the other blocks and solves
/// again until each is a single node. A vertex mixes few blocks, so few nodes are left.
pub fn decide(model: &Model, master: &mut Master<'_>, plan: &mut Plan, work: &mut Work) {
    loop {
        let mut split = false;
        for mut block in std::mem::take(&mut master.blocks) {
            let used: Vec<&Column> = block.columns.iter().filter(|c| c.weight > WHOLE).collect();
            let whole = used.iter().map(|column| column.weight).sum::<f64>() > 1.0 - WHOLE;
            let size = block.nodes.len();
            block.nodes.retain(|&node| {
                let first = used.first().and_then(|column| pick_of(column, node));
                let agreed = used.iter().all(|column| pick_of(column, node) == first);
                let decided = agreed && (whole || first.is_none());
                if let Some(pick) = first.filter(|_| decided) {
                    hold(model, master, plan, node, pick);
                }
                !decided
            });
            if size == 1 {
                master.blocks.extend((!block.nodes.is_empty()).then_some(block));
                continue;
            }
            for nodes in block.nodes.chunks(block.nodes.len().div_ceil(6).max(1)) {
                let mut part = Block { nodes: nodes.to_vec(), columns: Vec::new() };
                for column in &used {
                    let picks =
                        nodes.iter().filter_map(|&n| Some((n, pick_of(column, n)?.clone())));
                    if part.add(model, picks.collect()) {
                        part.columns.last_mut().into_iter().for_each(|c| c.weight = column.weight);
                    }
                }
                master.blocks.push(part);
                split = true;
            }
        }
        master.scope.nodes = master.blocks.iter().flat_map(|block| block.nodes.clone()).collect();
        if !split || master.solve(work).is_none() {
            return;
        }
    }
}

/// Gives the block that the LP is surest of its heaviest column. Returns that block's nodes.
pub fn round_one(model: &Model, master: &mut Master<'_>, plan: &mut Plan) -> Option<Vec<usize>> {
    let blocks = master.blocks.iter().enumerate();
    let all = blocks.flat_map(|(at, block)| {
        block.columns.iter().enumerate().map(move |(index, column)| (column.weight, at, index))
    });
    let (_, at, index) = all.filter(|c| c.0 > WHOLE).min_by(|a, b| b.0.total_cmp(&a.0))?;
    let block = master.blocks.remove(at);
    master.scope.nodes.retain(|node| !block.nodes.contains(node));
    for (node, pick) in &block.columns[index].picks {
        hold(model, master, plan, *node, pick);
    }
    Some(block.nodes)
}

fn hold(model: &Model, master: &mut Master<'_>, plan: &mut Plan, node: usize, pick: &Pick) {
    if master.scope.budget > 0 {
        master.scope.hold(model, node, pick);
        plan[node] = Some(pick.clone());
    }
}

fn pick_of(column: &Column, node: usize) -> Option<&Pick> {
    let at = column.picks.binary_search_by_key(&node, |pick| pick.0).ok()?;
    Some(&column.picks[at].1)
}
