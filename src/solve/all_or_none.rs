//! Wants that are served whole or not at all.
//!
//! The search treats them like any other. Where it serves part of one, the want is either left out
//! or given a bonus so great that it is served in full, and the search runs again for each.

use super::model::{EPSILON, Model, Scored};
use super::postsolve;
use super::presolve::presolve;
use super::problem::{Problem, Solution, Want};
use super::prune::prune;
use super::search::Outcome;
use super::work::Work;

/// The work in one presolve or postsolve: for its allocations, and for each want, class and candidate.
const PASS_STEPS: u64 = 10_000;
const PASS_STEPS_EACH: u64 = 100;

/// For offering a split want's slots to the next in line: thousands of offers in a small pool, and
/// about twenty in the largest.
const MAX_OFFER_STEPS: u64 = 100_000_000;

/// How many more times the search may run.
#[derive(Clone, Copy)]
pub struct Reruns {
    /// After so many steps, no more branches are tried.
    pub branching_steps: u64,
    /// If that leaves some untried, the most times that split wants are simply left out.
    pub dives: usize,
}

#[derive(Clone)]
struct Branch {
    /// With no jobs in those that it leaves out, and a bonus on those that it insists on.
    wants: Vec<Want>,
    insisted: Vec<usize>,
    /// What the bonuses add to the objective if all of those are served.
    bonus: f64,
    bound: f64,
}

/// A want of which the search served some jobs and not all.
#[derive(Clone, Copy)]
struct Split {
    want: usize,
    served: u32,
}

/// The best solution that splits no want. `search` is given a model, and the bonus in its objective.
pub fn branch(
    problem: &Problem,
    work: &mut Work,
    reruns: Reruns,
    mut search: impl FnMut(&Model, f64, &mut Work) -> Outcome,
) -> Solution {
    let until = work.after(reruns.branching_steps);
    let (mut best, splits) = run(problem, &problem.wants, 0.0, work, &mut search);
    let Some(first) = splits.first() else {
        let bound = best.bound.max(best.objective);
        return Solution { bound, deadline_hit: work.deadline_hit, ..best };
    };
    let wants = problem.wants.clone();
    let root = Branch { wants, insisted: Vec::new(), bonus: 0.0, bound: best.bound };
    // One job with this bonus outweighs all that the pool can serve.
    let bonus_each = 1.0 + root.bound.max(0.0);

    // Without the split wants, the changes that are left may be worse than none.
    let mut stay = |model: &Model, _: f64, _: &mut Work| Outcome {
        best: Scored::new(model, model.no_change()),
        bound: f64::INFINITY,
    };
    best.keep_better(run(problem, &problem.wants, 0.0, work, &mut stay).0);

    let mut open = Vec::from(root.fork(first.want, bonus_each));
    let mut bound = f64::NEG_INFINITY;
    while let Some(mut branch) = open.pop() {
        if best.reaches(branch.bound) {
            continue;
        }
        if !work.before(until) {
            bound = bound.max(branch.bound);
            continue;
        }
        let (found, splits) = run(problem, &branch.wants, branch.bonus, work, &mut search);
        branch.bound = branch.bound.min(found.bound);
        best.keep_better(found);
        match splits.iter().find(|split| !branch.insisted.contains(&split.want)) {
            Some(split) => open.extend(branch.fork(split.want, bonus_each)),
            None if !best.reaches(branch.bound) => bound = bound.max(branch.bound),
            None => {}
        }
    }

    // However large the pool, wants that do not fit must not keep the nodes from those that do.
    let (mut wants, mut splits, mut attainable) = (problem.wants.clone(), splits, bound);
    for _ in 0..reruns.dives {
        if splits.is_empty() || best.reaches(attainable) || !work.in_time() {
            break;
        }
        splits.iter().for_each(|&split| leave_out(&mut wants, split));
        let found;
        (found, splits) = run(problem, &wants, 0.0, work, &mut search);
        attainable = found.bound;
        best.keep_better(found);
    }
    let bound = if best.reaches(bound) { best.objective } else { bound };
    Solution { bound, deadline_hit: work.deadline_hit, ..best }
}

/// One search, with `wants` in place of the problem's. Returns a solution that splits none, and
/// those that the search did split.
fn run(
    problem: &Problem,
    wants: &[Want],
    bonus: f64,
    work: &mut Work,
    search: &mut impl FnMut(&Model, f64, &mut Work) -> Outcome,
) -> (Solution, Vec<Split>) {
    let model = presolve(problem, wants);
    work.spend(pass_steps(problem));
    let Outcome { best, bound } = search(&model, bonus, work);
    let proved = bound <= best.objective;
    let (found, splits) = drop_splits(problem, model, best, work);
    // The objective was summed in two orders, and a proof must not be lost to the difference.
    let exact = proved && splits.is_empty() && bonus == 0.0;
    (if exact { found } else { Solution { bound: bound - bonus, ..found } }, splits)
}

fn pass_steps(problem: &Problem) -> u64 {
    let candidates: usize = problem.nodes.iter().map(Vec::len).sum();
    let size = problem.wants.len() + problem.slot_classes.len() + candidates;
    PASS_STEPS + PASS_STEPS_EACH * size as u64
}

impl Branch {
    /// The branch that serves `want`, and then (to be tried first) the one that leaves it out.
    fn fork(self, want: usize, bonus_each: f64) -> [Self; 2] {
        let (mut with, mut without) = (self.clone(), self);
        with.insisted.push(want);
        with.wants[want].value += bonus_each;
        with.bonus += bonus_each * f64::from(with.wants[want].count);
        without.wants[want].count = 0;
        [with, without]
    }
}

/// Leaves out a split want, and those behind it that would only be split in its place.
fn leave_out(wants: &mut [Want], split: Split) {
    let Want { value, slot_classes, .. } = wants[split.want].clone();
    for (at, want) in wants.iter_mut().enumerate() {
        let behind = want.value < value || (want.value == value && at >= split.want);
        if want.all_or_none
            && behind
            && want.count > split.served
            && want.slot_classes.iter().all(|class| slot_classes.binary_search(class).is_ok())
        {
            want.count = 0;
        }
    }
}

/// Leaves out the wants that are served in part, and the changes that were made only for them.
/// Returns what is left, with its objective for a bound, and the wants that were split at first.
fn drop_splits(
    problem: &Problem,
    mut model: Model,
    mut best: Scored,
    work: &mut Work,
) -> (Solution, Vec<Split>) {
    let until = work.after(MAX_OFFER_STEPS);
    let mut first = None;
    loop {
        let (choices, objective) = postsolve::choices(problem, &model, &best.assignment);
        work.spend(pass_steps(problem));
        let mut served = vec![0; problem.wants.len()];
        choices.iter().flat_map(|choice| &choice.uses).for_each(|u| served[u.want] += u.count);
        let short =
            |&at: &usize| problem.wants[at].all_or_none && served[at] < problem.wants[at].count;
        let mut short: Vec<usize> = (0..served.len()).filter(short).collect();
        let splits = short.iter().map(|&want| Split { want, served: served[want] });
        let splits: Vec<_> = splits.filter(|split| split.served > 0).collect();
        if splits.is_empty() {
            let found = Solution { choices, objective, bound: objective, deadline_hit: false };
            return (found, first.unwrap_or_default());
        }
        // The slots that they free are offered to the wants that are small enough for them.
        let freed = splits.iter().map(|split| u64::from(split.served)).sum();
        let offered = if work.before(until) { freed } else { 0 };
        short.retain(|&want| served[want] > 0 || u64::from(problem.wants[want].count) > offered);
        model.network.remove_wants(&short);
        best = prune(&model, Scored::new(&model, best.assignment), work);
        first.get_or_insert(splits);
    }
}

impl Solution {
    /// Ties go to fewer changes.
    pub(super) fn beats(&self, other: &Self) -> bool {
        let changes = |of: &Self| of.choices.iter().filter(|choice| choice.candidate > 0).count();
        let lead = self.objective - other.objective;
        if lead.abs() > EPSILON { lead > 0.0 } else { changes(self) < changes(other) }
    }

    fn keep_better(&mut self, other: Self) {
        if other.beats(self) {
            *self = other;
        }
    }

    /// Whether only rounding error lies between the objective and `bound`.
    fn reaches(&self, bound: f64) -> bool {
        bound <= self.objective + EPSILON * (1.0 + self.objective.abs())
    }
}
