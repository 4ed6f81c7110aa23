//! Solves the program within each group's budget, and reads the answer as one pick for each node.

use std::time::Instant;

use rustc_hash::FxHashSet;

use super::candidates::{CandidateKind, Program, Prospect};
use super::context::{ClassId, Context, NodeId};
use super::demand::UnmetDemand;
use super::model::SolverReport;
use super::objective::ClassDemand;
use super::tuning::{MAX_BUDGET_ROUNDS, SOLVER_DEADLINE};
use crate::policy::Allowance;
use crate::solve::{self, Choice, Limits, Problem, Solution, Supply, Use};

#[derive(Default)]
pub(super) struct Selection {
    /// For each node whose slots some job is to have, whether it changes or not.
    pub picks: Vec<Pick>,
    /// For each class that was valued.
    pub prospects: Vec<Prospect>,
    pub report: SolverReport,
}

pub(super) struct Pick {
    pub node: NodeId,
    pub kind: CandidateKind,
    /// For a packing, the count of each item of its menu.
    pub counts: Vec<u32>,
    pub grants: Vec<Grant>,
}

/// Slots of one type, for jobs of one class.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub class: ClassId,
    /// The index of the type, where the slots are new and the group has types.
    pub kind: Option<usize>,
    pub count: u32,
}

pub(super) fn select(
    cx: &Context<'_>,
    program: Program,
    classes: &[ClassDemand<'_>],
    demand: &UnmetDemand,
    budget: &Allowance,
) -> Selection {
    let Program { mut problem, nodes, owners, types, prospects } = program;
    if nodes.iter().all(|(_, kinds)| kinds.len() == 1) {
        return Selection { prospects, ..Selection::default() };
    }
    let started = Instant::now();
    let owners: Vec<_> = owners.into_iter().map(|at| &classes[at]).collect();
    let groups: Vec<_> = nodes.iter().map(|(node, _)| cx.diagnosis.groups[*node]).collect();
    let solution = solve_by_group(&mut problem, &groups, budget, |problem| {
        solve_with_first_slots(cx, problem, &owners, demand)
    });
    let Solution { choices, objective, bound, deadline_hit } = solution;
    let seconds = started.elapsed().as_secs_f64();

    let picks = nodes.into_iter().zip(choices).map(|((node, mut kinds), choice)| {
        let grant = |it: &Use| Grant {
            class: owners[it.want].class,
            kind: types[it.slot_class],
            count: it.count,
        };
        let grants = choice.uses.iter().map(grant).collect();
        Pick { node, kind: kinds.swap_remove(choice.candidate), counts: choice.counts, grants }
    });
    let picks = picks.filter(|pick| !pick.grants.is_empty()).collect();
    Selection { picks, prospects, report: SolverReport { objective, bound, seconds, deadline_hit } }
}

/// The solver knows one budget. A group that is given too many changes keeps its most valuable ones,
/// its other nodes' candidates are withdrawn, and the program is solved again. In each round but the
/// last, the changes that it may not have can move to another group.
fn solve_by_group(
    problem: &mut Problem,
    groups: &[Option<usize>],
    budget: &Allowance,
    mut solve: impl FnMut(&mut Problem) -> Solution,
) -> Solution {
    let mut solution = solve(problem);
    // With fewer candidates a later round's bound is lower, and no longer bounds every allowed plan.
    let bound = solution.bound;
    for round in 1..=MAX_BUDGET_ROUNDS {
        let changed = solution.choices.iter().enumerate().filter(|(_, it)| it.candidate > 0);
        let gain =
            |at: usize, it: &Choice| value(problem, it) - problem.nodes[at][it.candidate].cost;
        let mut changed: Vec<_> = changed.map(|(at, choice)| (gain(at, choice), at)).collect();
        changed.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut left, mut kept) = (budget.clone(), vec![false; groups.len()]);
        for (_, at) in &changed {
            kept[*at] = groups[*at].is_some_and(|group| left.try_take(group));
        }
        if changed.iter().all(|(_, at)| kept[*at]) {
            break;
        }
        for (at, candidates) in problem.nodes.iter_mut().enumerate().filter(|(at, _)| !kept[*at]) {
            if round == MAX_BUDGET_ROUNDS || groups[at].is_none_or(|group| left.of(group) == 0) {
                candidates.truncate(1);
            }
        }
        solution = solve(problem);
    }
    Solution { bound: bound.max(solution.objective), ..solution }
}

/// Of the jobs that one node serves.
fn value(problem: &Problem, choice: &Choice) -> f64 {
    choice.uses.iter().map(|it| problem.wants[it.want].value * f64::from(it.count)).sum()
}

/// A starved user's first slot is assured by `shares`, so a full budget must not deny it. Where one
/// does, such slots are made worth more than any node's worth of others, and the program solved again.
fn solve_with_first_slots(
    cx: &Context<'_>,
    problem: &mut Problem,
    owners: &[&ClassDemand<'_>],
    demand: &UnmetDemand,
) -> Solution {
    let limits = Limits { deadline: SOLVER_DEADLINE };
    let solution = solve::solve(problem, limits);
    if solution.choices.iter().filter(|choice| choice.candidate > 0).count() < problem.budget {
        return solution;
    }
    let mut cheapest = vec![f64::INFINITY; problem.slot_classes.len()];
    for candidate in problem.nodes.iter().flat_map(|candidates| &candidates[1..]) {
        let mut lower = |id: usize| cheapest[id] = cheapest[id].min(candidate.cost);
        match &candidate.supply {
            Supply::Fixed(slots) => slots.iter().for_each(|(id, _)| lower(*id)),
            Supply::Pack { menu, .. } => {
                problem.menus[*menu].iter().for_each(|it| lower(it.slot_class))
            }
        }
    }
    let user = |want: usize| &cx.class(owners[want].class).user;
    let under_way = (0..demand.counts.len()).filter(|class| demand.counts[*class].under_way > 0);
    let mut has_one: FxHashSet<_> = under_way.map(|class| &cx.class(class).user).collect();
    let firsts = problem.wants.iter().enumerate().filter(|(at, want)| {
        owners[*at].entitled > 0
            && cx.is_blocked(owners[*at].class)
            && want.slot_classes.iter().any(|id| cheapest[*id] < want.value)
            && has_one.insert(user(*at))
    });
    let firsts: Vec<_> = firsts.map(|(at, _)| at).collect();
    let uses = solution.choices.iter().flat_map(|choice| &choice.uses);
    let served: FxHashSet<_> = uses.map(|it| user(it.want)).collect();
    if firsts.iter().all(|want| served.contains(user(*want))) {
        return solution;
    }
    let bonus = solution.choices.iter().map(|it| value(problem, it)).fold(0.0, f64::max);
    firsts.into_iter().for_each(|want| problem.wants[want].value += bonus);
    solve::solve(problem, limits)
}
