//! The best plan for a few nodes, by a mixed-integer program.
//!
//! A plan that reaches a target cannot fall further below a quote's bound than the target does,
//! and that rules out most candidates and packings. Where few packings are left they are listed, which
//! gives a far tighter program than counts do. Where many are, the node keeps its counts.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::knapsack::Knapsack;
use super::lp::Program;
use super::master::state_demand;
use super::model::{Amounts, Change, Model, Pattern, Pick, Plan, Scope, fitting, less};
use super::pricing::Quote;
use super::work::{RELAXATION, Work};

/// The most packings listed for one pattern, and the most branches followed in listing them.
const PACKINGS: usize = 150;
const BRANCHES: u64 = 60_000;

/// The library's first LP cannot be cut short, so it is never handed more than this.
const LARGEST: usize = 4000;

#[derive(Default)]
pub struct Found {
    /// The changes to the scope's nodes. The other nodes have none.
    pub plan: Option<Plan>,
    /// No plan beats this one; or if there is none, no plan reaches the target.
    pub complete: bool,
}

/// How the program says what a pattern's nodes hold.
enum Contents {
    /// Each packing, with the column that counts the nodes that take it.
    Listed(Vec<(Rc<[u32]>, usize)>),
    /// For each taker, a column for each piece.
    Counted(Vec<Vec<usize>>),
}

/// Looks for the best plan with an objective of at least `target`. `quotes` are for this scope.
pub fn search(
    model: &Model,
    scope: &Scope,
    quotes: &[Quote],
    target: f64,
    work: &mut Work,
    steps: u64,
) -> Found {
    let demand = &model.demand;
    if demand.links.len() + demand.lists.iter().map(|l| l.tiers.len()).sum::<usize>() > LARGEST {
        return Found::default();
    }
    let mut program = Program::default();
    let tiers = |list: usize| demand.lists[list].tiers.iter().map(|tier| tier.end).collect();
    state_demand(&mut program, demand, scope, tiers, |_| true);
    let budget = program.row(scope.budget as f64);
    let once: BTreeMap<_, _> = scope.nodes.iter().map(|&node| (node, program.row(1.0))).collect();

    let mut stated = Vec::new();
    for (pattern, (takers, least)) in shortlist(model, scope, quotes, target) {
        let pattern = &model.patterns[pattern];
        let packings = list_packings(pattern, quotes, &least, work);
        if packings.as_ref().is_some_and(Vec::is_empty) {
            continue;
        }
        let mut takes = Vec::new();
        for (node, change) in &takers {
            let take = program.whole_column(-change.cost, 1.0);
            program.put(once[node], take, 1.0);
            program.put(budget, take, 1.0);
            model
                .staying(*node)
                .slots(&[])
                .for_each(|(class, n)| program.put(class, take, n.into()));
            takes.push(take);
        }
        let contents = match packings {
            Some(packings) => state_listed(&mut program, pattern, &takes, packings),
            None => state_counted(&mut program, pattern, &takes),
        };
        stated.push((pattern, takers, takes, contents));
    }
    if program.size() > LARGEST {
        return Found::default();
    }
    program.require(target + scope.cost);

    let answer = program.branch(work, steps);
    let Some(levels) = answer.levels else {
        return Found { plan: None, complete: answer.complete };
    };
    let whole = |column: usize| levels[column].round() as u32;
    let mut plan = model.no_change();
    for (pattern, takers, takes, contents) in stated {
        let taken = (0..takers.len()).filter(|&at| whole(takes[at]) > 0);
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
            if !pattern.holds(&counts) {
                return Found::default();
            }
            plan[takers[at].0] = Some(Pick { change: takers[at].1, counts });
        }
    }
    match super::model::changed(&plan) <= scope.budget {
        true => Found { plan: Some(plan), complete: answer.complete },
        false => Found::default(),
    }
}

/// For each pattern: the changes to it that could be in a plan that reaches `target`, and the least
/// that its pieces must then be worth at each quote's prices.
type Shortlist = BTreeMap<usize, (Vec<(usize, Change)>, Vec<f64>)>;

fn shortlist(model: &Model, scope: &Scope, quotes: &[Quote], target: f64) -> Shortlist {
    let mut shortlist = Shortlist::new();
    let mut knapsack = Knapsack::default();
    for &node in &scope.nodes {
        // What this node's change must gain, if the best of the others all do their best.
        let needed = |quote: &Quote| {
            let others = quote.ceilings.iter().filter(|lead| lead.node != node);
            let others = others.take(scope.budget.saturating_sub(1)).map(|lead| lead.gain.max(0.0));
            let rest = quote.bounds[0] + others.sum::<f64>();
            target - rest - 1e-9 * (1.0 + rest.abs())
                + model.staying(node).worth(&[], &quote.prices)
        };
        let needed: Vec<f64> = quotes.iter().map(needed).collect();
        for change in &model.nodes[node].changes {
            let pattern = &model.patterns[change.pattern];
            let least = |(quote, needed): (&Quote, &f64)| {
                let least = needed + change.cost - pattern.worth(&[], &quote.prices);
                knapsack.load(pattern, |class| (quote.prices[class], u32::MAX));
                (knapsack.ceiling(0, pattern.room) >= least).then_some(least)
            };
            if let Some(least) = quotes.iter().zip(&needed).map(least).collect::<Option<Vec<_>>>() {
                let entry = shortlist.entry(change.pattern).or_insert((Vec::new(), least.clone()));
                entry.0.push((node, *change));
                entry.1.iter_mut().zip(least).for_each(|(all, own)| *all = all.min(own));
            }
        }
    }
    shortlist
}

/// Every packing with no room for another piece that is worth `least`, unless there are too many.
fn list_packings(
    pattern: &Pattern,
    quotes: &[Quote],
    least: &[f64],
    work: &mut Work,
) -> Option<Vec<Rc<[u32]>>> {
    let test = |(quote, &least): (&Quote, &f64)| {
        let mut knapsack = Knapsack::default();
        knapsack.load(pattern, |class| (quote.prices[class], u32::MAX));
        (knapsack, pattern.pieces.iter().map(|piece| quote.prices[piece.class]).collect(), least)
    };
    let tests = quotes.iter().zip(least).filter(|test| *test.1 > 0.0).map(test).collect();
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
            let worth: f64 = prices.iter().zip(&self.counts).map(|(p, &n)| p * f64::from(n)).sum();
            if worth < *least && worth + knapsack.ceiling(depth, room) < *least {
                return self.branches <= BRANCHES;
            }
        }
        let Some(piece) = pieces.get(depth) else {
            if pieces.iter().zip(&self.counts).all(|(p, n)| fitting(p.size, room, p.most - n) == 0)
            {
                self.found.push(self.counts[..].into());
            }
            return self.found.len() <= PACKINGS && self.branches <= BRANCHES;
        };
        let most = fitting(piece.size, room, piece.most);
        let fewest = if depth + 1 == pieces.len() { most } else { 0 };
        (fewest..=most).rev().all(|count| {
            self.counts.push(count);
            let going = self.extend(less(room, piece.size, count));
            self.counts.pop();
            going
        })
    }
}

/// Like nodes share the packings' columns, so that the search need not try each in turn.
fn state_listed(
    program: &mut Program,
    pattern: &Pattern,
    takes: &[usize],
    packings: Vec<Rc<[u32]>>,
) -> Contents {
    let row = program.row(0.0);
    takes.iter().for_each(|&take| program.put(row, take, -1.0));
    let state = |counts: Rc<[u32]>| {
        let column = program.whole_column(0.0, takes.len() as f64);
        program.put(row, column, 1.0);
        pattern.slots(&counts).for_each(|(class, n)| program.put(class, column, -f64::from(n)));
        (counts, column)
    };
    Contents::Listed(packings.into_iter().map(state).collect())
}

fn state_counted(program: &mut Program, pattern: &Pattern, takes: &[usize]) -> Contents {
    let state = |&take: &usize| {
        pattern.slots(&[]).for_each(|(class, n)| program.put(class, take, -f64::from(n)));
        let rooms = pattern.room.map(|amount| {
            let row = program.row(0.0);
            program.put(row, take, -(amount as f64));
            row
        });
        let state = |piece: &super::model::Piece| {
            let column = program.whole_column(0.0, piece.most.into());
            program.put(piece.class, column, -1.0);
            (0..3).for_each(|r| program.put(rooms[r], column, piece.size[r] as f64));
            let only_if_taken = program.row(0.0);
            program.put(only_if_taken, column, 1.0);
            program.put(only_if_taken, take, -f64::from(piece.most));
            column
        };
        pattern.pieces.iter().map(state).collect()
    };
    Contents::Counted(takes.iter().map(state).collect())
}
