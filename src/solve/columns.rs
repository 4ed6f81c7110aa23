//! Column generation over blocks of nodes, and the rounding of its answer to a solution.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::knapsack::Effort;
use super::master::{Block, Column, Master};
use super::model::{Assignment, EPSILON, Model, Move, Scored};
use super::pricing::{DualBound, Lagrangian, price};
use super::work::Work;

/// More blocks mean fewer rounds of a larger LP.
const BLOCKS: std::ops::RangeInclusive<usize> = 32..=128;

/// How far the prices tried lean from the LP's, which swing wildly, to the best so far.
const SMOOTHING: f64 = 0.5;

/// A weight this near to nothing or to all is taken as that.
const INTEGRALITY: f64 = 1e-6;

/// Rounds in a row with no better LP before giving up. New columns often pay only some rounds later.
const MAX_STALLS: u32 = 8;

/// The same when a round adds no column. By then both smoothed and plain prices have been tried.
const MAX_STALLS_WITHOUT_COLUMNS: u32 = 2;

/// The parts that an undecided block is split into. More mean fewer solves of a larger LP.
const BLOCK_PARTS: usize = 6;

/// When to stop generating columns.
#[derive(Clone, Copy)]
pub struct StopRule {
    /// The objective that gaps are measured from.
    pub baseline: f64,
    /// The gap between the LP and the bound, as a fraction, that will do.
    pub gap: f64,
    /// The most that is tried in a knapsack.
    pub effort: Effort,
    pub until: u64,
}

/// Puts like nodes into blocks, with `start` as their first column.
pub fn begin<'a>(model: &'a Model, start: &Scored, lagrangian: &Lagrangian) -> Master<'a> {
    // Nodes are alike if they make the same cheapest class. Classes are in order of cost, so sorting
    // by a hash instead keeps the kinds together without lining them up by cost.
    let kind = |node: usize| {
        let pattern = &model.patterns[model.nodes[node].alternatives[0].pattern];
        let classes =
            pattern.pieces.iter().map(|p| p.class).chain(pattern.fixed.iter().map(|f| f.0));
        classes.min().map(|class| FxBuildHasher.hash_one(class))
    };
    let mut nodes: Vec<_> =
        lagrangian.node_bounds.iter().map(|entry| (kind(entry.node), entry.node)).collect();
    nodes.sort_by_key(|node| node.0);
    let kinds = nodes.chunk_by(|a, b| a.0 == b.0).count();
    let each = nodes.len().div_ceil((2 * kinds).clamp(*BLOCKS.start(), *BLOCKS.end()));
    let block = |nodes: &[(_, usize)]| {
        let mut block = Block { nodes: nodes.iter().map(|n| n.1).collect(), columns: Vec::new() };
        let moves =
            nodes.iter().filter_map(|&(_, node)| Some((node, start.assignment[node].clone()?)));
        block.add(model, moves.collect());
        block
    };
    let blocks = nodes.chunks(each).map(block).collect();
    Master::new(model, model.whole(), blocks, &start.flow, &lagrangian.prices)
}

/// Improves the LP until it nears the bound, and leaves it solved. Returns the Lagrangian with the
/// least bound: `best`, or a better one.
pub fn generate(
    model: &Model,
    master: &mut Master<'_>,
    mut best: Lagrangian,
    bound: &mut DualBound,
    stop: StopRule,
    work: &mut Work,
) -> Option<Lagrangian> {
    // A node that is a block by itself may as well show what it could do.
    let alone = master.blocks.iter().all(|block| block.nodes.len() == 1);
    let wanted = if alone { master.blocks.len() } else { master.sub.budget };
    add_columns(model, master, &best, wanted);
    let (mut reached, mut stalls) = (f64::NEG_INFINITY, 0);
    loop {
        let solved = master.solve(work)?;
        let gap = |bound: f64| {
            (bound - solved.objective) / (bound - stop.baseline).max(f64::MIN_POSITIVE)
        };
        stalls = if solved.objective > reached + EPSILON * solved.objective.abs() {
            0
        } else {
            stalls + 1
        };
        reached = reached.max(solved.objective);
        let open = gap(best.bound().min(bound.overall()));
        if open <= stop.gap || stalls > MAX_STALLS || !work.before(stop.until) {
            return Some(best);
        }
        let lean = if stalls % 2 == 0 { SMOOTHING } else { 0.0 };
        let prices =
            best.prices.iter().zip(&solved.prices).map(|(old, new)| new + lean * (old - new));
        let next = price(model, &master.sub, prices.collect(), stop.effort, wanted, work);
        bound.lower(next.bounds.iter().copied());
        let added = add_columns(model, master, &next, wanted);
        if next.bound() < best.bound() {
            best = next;
        }
        if gap(best.bound()) <= stop.gap || (!added && stalls > MAX_STALLS_WITHOUT_COLUMNS) {
            return Some(best);
        }
    }
}

fn add_columns(
    model: &Model,
    master: &mut Master<'_>,
    lagrangian: &Lagrangian,
    wanted: usize,
) -> bool {
    let mut moves = vec![None; model.nodes.len()];
    lagrangian
        .moves
        .iter()
        .take(wanted)
        .for_each(|(entry, change)| moves[entry.node] = Some(change));
    let mut added = false;
    for block in &mut master.blocks {
        let own = block.nodes.iter().filter_map(|&node| Some((node, moves[node]?.clone())));
        added |= block.add(model, own.collect());
    }
    added
}

/// Fixes in `assignment` the nodes that the LP has decided, and splits the other blocks and solves
/// again until each is a single node. A vertex mixes few blocks, so few nodes are left.
pub fn fix_integral(
    model: &Model,
    master: &mut Master<'_>,
    assignment: &mut Assignment,
    work: &mut Work,
) {
    loop {
        let mut split = false;
        for mut block in std::mem::take(&mut master.blocks) {
            let used: Vec<&Column> =
                block.columns.iter().filter(|c| c.weight > INTEGRALITY).collect();
            let whole = used.iter().map(|column| column.weight).sum::<f64>() > 1.0 - INTEGRALITY;
            let size = block.nodes.len();
            block.nodes.retain(|&node| {
                let first = used.first().and_then(|column| move_of(column, node));
                let agreed = used.iter().all(|column| move_of(column, node) == first);
                let decided = agreed && (whole || first.is_none());
                if let Some(change) = first.filter(|_| decided) {
                    fix(model, master, assignment, node, change);
                }
                !decided
            });
            if size == 1 {
                master.blocks.extend((!block.nodes.is_empty()).then_some(block));
                continue;
            }
            for nodes in block.nodes.chunks(block.nodes.len().div_ceil(BLOCK_PARTS).max(1)) {
                let mut part = Block { nodes: nodes.to_vec(), columns: Vec::new() };
                for column in &used {
                    let moves =
                        nodes.iter().filter_map(|&n| Some((n, move_of(column, n)?.clone())));
                    if part.add(model, moves.collect()) {
                        part.columns.last_mut().into_iter().for_each(|c| c.weight = column.weight);
                    }
                }
                master.blocks.push(part);
                split = true;
            }
        }
        master.sub.nodes = master.blocks.iter().flat_map(|block| block.nodes.clone()).collect();
        if !split || master.solve(work).is_none() {
            return;
        }
    }
}

/// Gives the block that the LP is surest of its heaviest column. Returns that block's nodes.
pub fn round_one(
    model: &Model,
    master: &mut Master<'_>,
    assignment: &mut Assignment,
) -> Option<Vec<usize>> {
    let blocks = master.blocks.iter().enumerate();
    let all = blocks.flat_map(|(at, block)| {
        block.columns.iter().enumerate().map(move |(index, column)| (column.weight, at, index))
    });
    let (_, at, index) = all.filter(|c| c.0 > INTEGRALITY).min_by(|a, b| b.0.total_cmp(&a.0))?;
    let block = master.blocks.remove(at);
    master.sub.nodes.retain(|node| !block.nodes.contains(node));
    for (node, change) in &block.columns[index].moves {
        fix(model, master, assignment, *node, change);
    }
    Some(block.nodes)
}

fn fix(
    model: &Model,
    master: &mut Master<'_>,
    assignment: &mut Assignment,
    node: usize,
    change: &Move,
) {
    if master.sub.budget > 0 {
        master.sub.fix(model, node, change);
        assignment[node] = Some(change.clone());
    }
}

fn move_of(column: &Column, node: usize) -> Option<&Move> {
    let at = column.moves.binary_search_by_key(&node, |change| change.0).ok()?;
    Some(&column.moves[at].1)
}
