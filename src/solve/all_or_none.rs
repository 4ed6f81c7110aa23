//! Wants that are served whole or not at all.
//!
//! The search treats them like any other. Where it serves part of one, the want is either left out
//! or made so valuable that it is served in full, and the search runs again for each.

use super::model::{EPSILON, Model, Scored};
use super::postsolve;
use super::presolve::presolve;
use super::problem::{Choice, Problem, Solution, Want};
use super::prune::prune;
use super::search::Outcome;
use super::work::Work;

/// A branch: the wants as it sees them, and a bound on it.
struct Branch {
    wants: Vec<Want>,
    /// What it adds to the value of the wants that it insists on.
    bonus: f64,
    bound: f64,
}

/// Runs `search` once, and again for further branches while fewer than `steps` have been spent.
pub fn branch(
    problem: &Problem,
    work: &mut Work,
    steps: u64,
    mut search: impl FnMut(&Model, f64, &mut Work) -> Outcome,
) -> Solution {
    let until = work.after(steps);
    let mut run = |wants: &[Want], bonus: f64, work: &mut Work| {
        let model = presolve(problem, wants);
        let Outcome { best, bound } = search(&model, bonus, work);
        let proved = bound <= best.objective;
        let (choices, objective, split) = drop_split(problem, model, best, work);
        // The objective was summed in two orders, and a proof must not be lost to the difference.
        let bound =
            if proved && split.is_empty() && bonus == 0.0 { objective } else { bound - bonus };
        (Solution { choices, objective, bound, deadline_hit: false }, split)
    };
    let (mut best, split) = run(&problem.wants, 0.0, work);
    let mut open = Vec::new();
    let mut bound = f64::NEG_INFINITY;
    match split.first() {
        None => bound = best.bound,
        Some(&want) => {
            let root = Branch { wants: problem.wants.clone(), bonus: 0.0, bound: best.bound };
            open.extend(fork(problem, root, want));
        }
    }
    let mut first = true;
    while let Some(mut branch) = open.pop() {
        let rounding = EPSILON * (1.0 + best.objective + branch.bonus);
        if branch.bound <= best.objective + rounding {
            continue;
        }
        // However large the pool, the room that a split want leaves is offered to the others once.
        if !(if std::mem::take(&mut first) { work.in_time() } else { work.before(until) }) {
            bound = bound.max(branch.bound);
            continue;
        }
        let (found, split) = run(&branch.wants, branch.bonus, work);
        branch.bound = branch.bound.min(found.bound);
        if found.beats(&best) {
            best = found;
        }
        let undecided = |&&want: &&usize| branch.wants[want].value == problem.wants[want].value;
        match split.iter().find(undecided) {
            Some(&want) => open.extend(fork(problem, branch, want)),
            None if branch.bound > best.objective + rounding => bound = bound.max(branch.bound),
            None => {}
        }
    }
    Solution { bound: bound.max(best.objective), deadline_hit: work.deadline_hit, ..best }
}

/// The branch that serves `want`, and then (to be tried first) the one that leaves it out.
fn fork(problem: &Problem, parent: Branch, want: usize) -> [Branch; 2] {
    // One job with this bonus outweighs all the others together.
    let values = problem.wants.iter().filter(|want| want.value > 0.0 && want.value.is_finite());
    let bonus = 1.0 + values.map(|want| want.value * f64::from(want.count)).sum::<f64>();
    let mut with = Branch { wants: parent.wants.clone(), ..parent };
    with.wants[want].value += bonus;
    with.bonus += bonus * f64::from(with.wants[want].count);
    let mut without = parent;
    without.wants[want].count = 0;
    [with, without]
}

/// Leaves out the wants that are served in part, and the changes that were made only for them.
/// Returns the choices, their objective, and the wants that were split at first.
fn drop_split(
    problem: &Problem,
    mut model: Model,
    mut best: Scored,
    work: &mut Work,
) -> (Vec<Choice>, f64, Vec<usize>) {
    let mut first = None;
    let mut round = 0;
    loop {
        let (choices, objective) = postsolve::choices(problem, &model, &best.assignment);
        let mut served = vec![0; problem.wants.len()];
        choices.iter().flat_map(|choice| &choice.uses).for_each(|u| served[u.want] += u.count);
        let short =
            |&at: &usize| problem.wants[at].all_or_none && served[at] < problem.wants[at].count;
        let mut short: Vec<usize> = (0..served.len()).filter(short).collect();
        if short.iter().all(|&want| served[want] == 0) {
            return (choices, objective, first.unwrap_or_default());
        }
        // The next in line may be split in its turn, and so on: after a few rounds they all go.
        short.retain(|&want| served[want] > 0 || round >= 4);
        model.network.remove_wants(&short);
        best = prune(&model, Scored::new(&model, best.assignment), work);
        first.get_or_insert(short);
        round += 1;
    }
}

impl Solution {
    /// Ties go to fewer changes.
    pub(super) fn beats(&self, other: &Self) -> bool {
        let changes = |of: &Self| of.choices.iter().filter(|choice| choice.candidate > 0).count();
        let entry = self.objective - other.objective;
        if entry.abs() > EPSILON { entry > 0.0 } else { changes(self) < changes(other) }
    }
}
