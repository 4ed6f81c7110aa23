//! Holds the solver, which knows one budget, to that of each group.

use crate::policy::Allowance;
use crate::solve::{Choice, Problem, Solution, Use};

/// In each round but the last, the changes that a group may not have can move to another group.
const MAX_ROUNDS: usize = 3;

/// A group that is given too many changes keeps its most valuable ones, its other nodes' offers are
/// withdrawn, and the program is solved again. `groups` has each of the problem's nodes' group.
pub(super) fn solve_by_group(
    problem: &mut Problem,
    groups: &[Option<usize>],
    budget: &Allowance,
    mut solve: impl FnMut(&mut Problem) -> Solution,
) -> Solution {
    let mut solution = solve(problem);
    // With fewer offers a later round's bound is lower, and no longer bounds every allowed plan.
    let bound = solution.bound;
    for round in 1..=MAX_ROUNDS {
        let value = |at: &usize| value(problem, *at, &solution.choices[*at]);
        let changed = (0..groups.len()).filter(|at| solution.choices[*at].candidate > 0);
        let mut changed: Vec<_> = changed.map(|at| (value(&at), at)).collect();
        changed.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut left, mut kept) = (budget.clone(), vec![false; groups.len()]);
        for (_, at) in &changed {
            kept[*at] = groups[*at].is_some_and(|group| left.try_take(group));
        }
        if changed.iter().all(|(_, at)| kept[*at]) {
            break;
        }
        for (at, offers) in problem.nodes.iter_mut().enumerate().filter(|(at, _)| !kept[*at]) {
            if round == MAX_ROUNDS || groups[at].is_none_or(|group| left.of(group) == 0) {
                offers.truncate(1);
            }
        }
        solution = solve(problem);
    }
    Solution { bound: bound.max(solution.objective), ..solution }
}

fn value(problem: &Problem, node: usize, choice: &Choice) -> f64 {
    let each = |it: &Use| problem.wants[it.want].value - problem.slot_classes[it.slot_class].cost;
    let served: f64 = choice.uses.iter().map(|it| each(it) * f64::from(it.count)).sum();
    served - problem.nodes[node][choice.candidate].cost
}
