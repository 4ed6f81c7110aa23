//! The best solution for a few nodes, by a mixed-integer program.
//!
//! Reduced-cost fixing rules out most alternatives and packings: a solution that reaches a target
//! cannot fall further below a Lagrangian bound than the target does. Where few packings are left
//! they are listed, which gives a far tighter program than a count for each piece does.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::knapsack::Knapsack;
use super::lp::LinearProgram;
use super::master::add_network;
use super::model::{
    Alternative, Amounts, Assignment, EPSILON, Model, Move, Pattern, Piece, RESOURCES, Subproblem,
    changed, fitting, less,
};
use super::pricing::Lagrangian;
use super::work::{RELAXATION, Work};

/// The most packings listed for one pattern, and the most branches followed in listing them.
const MAX_PACKINGS: usize = 150;
const MAX_BRANCHES: u64 = 60_000;

/// The library's first LP cannot be cut short, so it is never handed more than this.
const MAX_PROGRAM_SIZE: usize = 4000;

#[derive(Default)]
pub struct Found {
    /// The changes to the subproblem's nodes. The other nodes have none.
    pub assignment: Option<Assignment>,
    /// No solution beats this one; or if there is none, no solution reaches the target.
    pub complete: bool,
}

/// How the program says what a pattern's nodes hold.
enum Contents {
    /// Each packing, with the column that counts the nodes that take it.
    Listed(Vec<(Rc<[u32]>, usize)>),
    /// For each node, a column for each piece.
    Counted(Vec<Vec<usize>>),
}

/// The best solution with an objective of at least `target`. `lagrangians` are for this subproblem.
pub fn solve(
    model: &Model,
    sub: &Subproblem,
    lagrangians: &[Lagrangian],
    target: f64,
    work: &mut Work,
    steps: u64,
) -> Found {
    let network = &model.network;
    if network.size() > MAX_PROGRAM_SIZE {
        return Found::default();
    }
    let mut program = LinearProgram::default();
    let segments =
        |curve: usize| network.curves[curve].segments.iter().map(|segment| segment.end).collect();
    add_network(&mut program, network, sub, segments, |_| true);
    let budget = program.row(sub.budget as f64);
    let once: BTreeMap<_, _> = sub.nodes.iter().map(|&node| (node, program.row(1.0))).collect();

    let mut stated = Vec::new();
    for (pattern, (nodes, least)) in shortlist(model, sub, lagrangians, target) {
        let pattern = &model.patterns[pattern];
        let packings = list_packings(pattern, lagrangians, &least, work);
        if packings.as_ref().is_some_and(Vec::is_empty) {
            continue;
        }
        let mut takes = Vec::new();
        for (node, alternative) in &nodes {
            let take = program.integer_column(-alternative.cost, 1.0);
            program.put(once[node], take, 1.0);
            program.put(budget, take, 1.0);
            // `add_network` made the first rows, so a class is also the number of its row.
            model
                .staying(*node)
                .slots(&[])
                .for_each(|(class, n)| program.put(class, take, n.into()));
            takes.push(take);
        }
        let contents = match packings {
            Some(packings) => add_listed(&mut program, pattern, &takes, packings),
            None => add_counted(&mut program, pattern, &takes),
        };
        stated.push((pattern, nodes, takes, contents));
    }
    if program.size() > MAX_PROGRAM_SIZE {
        return Found::default();
    }
    program.require(target + sub.cost);

    let answer = program.branch(work, steps);
    let Some(levels) = answer.levels else {
        return Found { assignment: None, complete: answer.complete };
    };
    let whole = |column: usize| levels[column].round() as u32;
    let mut assignment = model.no_change();
    for (pattern, nodes, takes, contents) in stated {
        let taken = (0..nodes.len()).filter(|&at| whole(takes[at]) > 0);
        let held: Vec<Rc<[u32]>> = match &contents {
            Contents::Listed(packings) => packings
                .iter()
                .flat_map(|(counts, at)| std::iter::repeat_n(counts.clone(), whole(*at) as usize))
                .collect(),
            Contents::Counted(columns) => {
                taken.clone().map(|at| columns[at].iter().map(|&c| whole(c)).collect()).collect()
            }
        };
        for (at, counts) in taken.zip(held) {
            // The library works to a tolerance, and a node's memory does not.
            if !pattern.fits(&counts) {
                return Found::default();
            }
            assignment[nodes[at].0] = Some(Move { alternative: nodes[at].1, counts });
        }
    }
    match changed(&assignment) <= sub.budget {
        true => Found { assignment: Some(assignment), complete: answer.complete },
        false => Found::default(),
    }
}

/// For each pattern: the changes to it that could be in a solution that reaches `target`, and the least
/// that its pieces must then be worth at each Lagrangian's prices.
type Shortlist = BTreeMap<usize, (Vec<(usize, Alternative)>, Vec<f64>)>;

fn shortlist(
    model: &Model,
    sub: &Subproblem,
    lagrangians: &[Lagrangian],
    target: f64,
) -> Shortlist {
    let mut shortlist = Shortlist::new();
    let mut knapsack = Knapsack::default();
    for &node in &sub.nodes {
        // What this node's change must gain, if the best of the others all do their best.
        let needed = |lagrangian: &Lagrangian| {
            let others = lagrangian.node_bounds.iter().filter(|entry| entry.node != node);
            let others = others.take(sub.budget.saturating_sub(1)).map(|entry| entry.gain.max(0.0));
            let rest = lagrangian.bounds[0] + others.sum::<f64>();
            target - rest - EPSILON * (1.0 + rest.abs())
                + model.staying(node).value(&[], &lagrangian.prices)
        };
        let needed: Vec<f64> = lagrangians.iter().map(needed).collect();
        for alternative in &model.nodes[node].alternatives {
            let pattern = &model.patterns[alternative.pattern];
            let least = |(lagrangian, needed): (&Lagrangian, &f64)| {
                let least = needed + alternative.cost - pattern.value(&[], &lagrangian.prices);
                knapsack.load(pattern, |class| (lagrangian.prices[class], u32::MAX));
                (knapsack.bound(0, pattern.room) >= least).then_some(least)
            };
            if let Some(least) =
                lagrangians.iter().zip(&needed).map(least).collect::<Option<Vec<_>>>()
            {
                let entry =
                    shortlist.entry(alternative.pattern).or_insert((Vec::new(), least.clone()));
                entry.0.push((node, *alternative));
                entry.1.iter_mut().zip(least).for_each(|(all, own)| *all = all.min(own));
            }
        }
    }
    shortlist
}

/// Every packing with no room for another piece that is worth `least`, unless there are too many.
fn list_packings(
    pattern: &Pattern,
    lagrangians: &[Lagrangian],
    least: &[f64],
    work: &mut Work,
) -> Option<Vec<Rc<[u32]>>> {
    let test = |(lagrangian, &least): (&Lagrangian, &f64)| {
        let mut knapsack = Knapsack::default();
        knapsack.load(pattern, |class| (lagrangian.prices[class], u32::MAX));
        (
            knapsack,
            pattern.pieces.iter().map(|piece| lagrangian.prices[piece.class]).collect(),
            least,
        )
    };
    let tests = lagrangians.iter().zip(least).filter(|test| *test.1 > 0.0).map(test).collect();
    let mut lister = Lister { pattern, tests, counts: Vec::new(), found: Vec::new(), branches: 0 };
    let all = lister.extend(pattern.room);
    let relaxations: u64 = lister.tests.iter().map(|test| test.0.steps).sum();
    work.spend(RELAXATION * relaxations + 10 * lister.branches);
    all.then_some(lister.found)
}

struct Lister<'a> {
    pattern: &'a Pattern,
    /// A loaded knapsack, each piece's price, and the least that a packing must be worth.
    tests: Vec<(Knapsack, Vec<f64>, f64)>,
    counts: Vec<u32>,
    found: Vec<Rc<[u32]>>,
    branches: u64,
}

impl Lister<'_> {
    /// Returns false on giving up.
    fn extend(&mut self, room: Amounts) -> bool {
        self.branches += 1;
        let (pieces, depth) = (&self.pattern.pieces, self.counts.len());
        for (knapsack, prices, least) in &mut self.tests {
            let value: f64 = prices.iter().zip(&self.counts).map(|(p, &n)| p * f64::from(n)).sum();
            if value < *least && value + knapsack.bound(depth, room) < *least {
                return self.branches <= MAX_BRANCHES;
            }
        }
        let Some(piece) = pieces.get(depth) else {
            if pieces.iter().zip(&self.counts).all(|(p, n)| fitting(p.size, room, p.max - n) == 0) {
                self.found.push(self.counts[..].into());
            }
            return self.found.len() <= MAX_PACKINGS && self.branches <= MAX_BRANCHES;
        };
        let max = fitting(piece.size, room, piece.max);
        let fewest = if depth + 1 == pieces.len() { max } else { 0 };
        (fewest..=max).rev().all(|count| {
            self.counts.push(count);
            let going = self.extend(less(room, piece.size, count));
            self.counts.pop();
            going
        })
    }
}

/// Like nodes share the packings' columns, so that the search need not try each in turn.
fn add_listed(
    program: &mut LinearProgram,
    pattern: &Pattern,
    takes: &[usize],
    packings: Vec<Rc<[u32]>>,
) -> Contents {
    let row = program.row(0.0);
    takes.iter().for_each(|&take| program.put(row, take, -1.0));
    let state = |counts: Rc<[u32]>| {
        let column = program.integer_column(0.0, takes.len() as f64);
        program.put(row, column, 1.0);
        pattern.slots(&counts).for_each(|(class, n)| program.put(class, column, -f64::from(n)));
        (counts, column)
    };
    Contents::Listed(packings.into_iter().map(state).collect())
}

fn add_counted(program: &mut LinearProgram, pattern: &Pattern, takes: &[usize]) -> Contents {
    let state = |&take: &usize| {
        pattern.slots(&[]).for_each(|(class, n)| program.put(class, take, -f64::from(n)));
        let rooms = pattern.room.map(|amount| {
            let row = program.row(0.0);
            program.put(row, take, -(amount as f64));
            row
        });
        let state = |piece: &Piece| {
            let column = program.integer_column(0.0, piece.max.into());
            program.put(piece.class, column, -1.0);
            (0..RESOURCES).for_each(|r| program.put(rooms[r], column, piece.size[r] as f64));
            let only_if_taken = program.row(0.0);
            program.put(only_if_taken, column, 1.0);
            program.put(only_if_taken, take, -f64::from(piece.max));
            column
        };
        pattern.pieces.iter().map(state).collect()
    };
    Contents::Counted(takes.iter().map(state).collect())
}
