//! Solves the program within each group's budget, and reads the answer as one pick for each node.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::candidates::{CandidateKind, Program, Prospects};
use super::context::{ClassId, Context, NodeId};
use super::demand::UnmetDemand;
use super::model::SolverReport;
use super::objective::ClassDemand;
use super::tuning::{MAX_BUDGET_ROUNDS, SOLVER_DEADLINE};
use crate::policy::Allowance;
use crate::solve::{self, Choice, Limits, Problem, Solution, Supply, Use, Want};

#[derive(Default)]
pub(super) struct Selection {
    /// For each node whose slots some job is to have, whether it changes or not.
    pub picks: Vec<Pick>,
    pub prospects: Prospects,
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
    let Program { problem, nodes, owners, types, prospects } = program;
    if nodes.iter().all(|(_, kinds)| kinds.len() == 1) {
        return Selection { prospects, ..Selection::default() };
    }
    let started = Instant::now();
    let owners: Vec<_> = owners.into_iter().map(|at| &classes[at]).collect();
    let groups: Vec<_> = nodes.iter().map(|(node, _)| cx.diagnosis.groups[*node]).collect();
    let mut solver = Solver::new(&groups, budget, SOLVER_DEADLINE);
    solver.greedy = cx.control.greedy;
    let Solution { choices, objective, bound, deadline_hit } = solver
        .with_first_slots(&problem, |solution| {
            denied_firsts(cx, &problem, solution, &owners, demand)
        });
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

/// Solves a program as often as the groups' budgets need, all under one deadline.
struct Solver<'a> {
    /// For each of the program's nodes.
    groups: &'a [Option<usize>],
    budget: &'a Allowance,
    started: Instant,
    deadline: Duration,
    /// In any solve so far.
    deadline_hit: bool,
    greedy: bool,
}

impl<'a> Solver<'a> {
    fn new(groups: &'a [Option<usize>], budget: &'a Allowance, deadline: Duration) -> Self {
        Self {
            groups,
            budget,
            started: Instant::now(),
            deadline,
            deadline_hit: false,
            greedy: false,
        }
    }

    /// A starved user's first slot is assured, so a full budget must not deny it. Where one
    /// does, such slots are made worth more than any node's worth of others, and the program solved again.
    fn with_first_slots(
        &mut self,
        problem: &Problem,
        denied_firsts: impl FnOnce(&Solution) -> Vec<usize>,
    ) -> Solution {
        let mut solution = self.by_group(problem);
        let firsts =
            if self.is_full(problem, &solution) { denied_firsts(&solution) } else { Vec::new() };
        if !firsts.is_empty() {
            let bonus = solution.choices.iter().map(|it| value(problem, it)).fold(0.0, f64::max);
            let mut favoured = problem.clone();
            firsts.into_iter().for_each(|want| favoured.wants[want].value += bonus);
            // The bonus only steers the search: the report is at the jobs' own values.
            solution.choices = self.by_group(&favoured).choices;
            solution.objective = objective(problem, &solution.choices);
        }
        let bound = solution.bound.max(solution.objective);
        Solution { bound, deadline_hit: self.deadline_hit, ..solution }
    }

    /// Whether the pool's budget is used up, or that of a group whose nodes have a choice.
    fn is_full(&self, problem: &Problem, solution: &Solution) -> bool {
        let mut left = self.budget.clone();
        for (at, _) in changed(solution) {
            left.take(self.groups[at]);
        }
        let open = problem.nodes.iter().zip(self.groups).filter(|(node, _)| node.len() > 1);
        changed(solution).count() >= problem.budget
            || open.filter_map(|(_, group)| *group).any(|group| left.of(group) == 0)
    }

    /// A parallel job that the groups' budgets cut short is not served, yet it has decided which nodes
    /// keep their candidates. So the choice is made afresh without it.
    fn by_group(&mut self, problem: &Problem) -> Solution {
        let (mut best, mut cut) = self.withdrawing(problem.clone());
        let mut wants = problem.wants.clone();
        for round in 1..=MAX_BUDGET_ROUNDS {
            if cut.is_empty() || self.deadline_hit {
                break;
            }
            // Like jobs would only take its place, and in the last round any other might.
            let served = served_parallel(problem, &best);
            let like = |want: &Want, other: &Want| {
                want.count >= other.count && want.slot_classes == other.slot_classes
            };
            for (at, want) in wants.iter_mut().enumerate().filter(|(_, it)| it.all_or_none) {
                let doomed = || cut.iter().any(|other| like(want, &problem.wants[*other]));
                if !served.contains(&at) && (round == MAX_BUDGET_ROUNDS || doomed()) {
                    want.count = 0;
                }
            }
            let found;
            (found, cut) = self.withdrawing(Problem { wants: wants.clone(), ..problem.clone() });
            if found.objective > best.objective {
                best = Solution { bound: best.bound, ..found };
            }
        }
        best
    }

    /// The solver knows one budget. A group that is given too many changes keeps its most valuable ones,
    /// its other nodes' candidates are withdrawn, and the program is solved again. In each round but the
    /// last, the changes that it may not have can move to another group.
    ///
    /// Also returns the parallel jobs that were served in some round, but not in the end.
    fn withdrawing(&mut self, mut problem: Problem) -> (Solution, FxHashSet<usize>) {
        let groups = self.groups;
        let mut solution = self.solve(&problem);
        // With fewer candidates a later round's bound is lower, and no longer bounds every allowed plan.
        let bound = solution.bound;
        let mut once_served = FxHashSet::default();
        for round in 1..=MAX_BUDGET_ROUNDS {
            let gain =
                |at: usize, it: &Choice| value(&problem, it) - problem.nodes[at][it.candidate].cost;
            let mut ranked: Vec<_> =
                changed(&solution).map(|(at, it)| (gain(at, it), at)).collect();
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            let (mut left, mut kept) = (self.budget.clone(), vec![false; groups.len()]);
            for (_, at) in &ranked {
                kept[*at] = groups[*at].is_some_and(|group| left.try_take(group));
            }
            if ranked.iter().all(|(_, at)| kept[*at]) {
                break;
            }
            once_served.extend(served_parallel(&problem, &solution));
            for (at, candidates) in
                problem.nodes.iter_mut().enumerate().filter(|(at, _)| !kept[*at])
            {
                if round == MAX_BUDGET_ROUNDS || groups[at].is_none_or(|group| left.of(group) == 0)
                {
                    candidates.truncate(1);
                }
            }
            solution = self.solve(&problem);
        }
        let cut = &once_served - &served_parallel(&problem, &solution);
        (Solution { bound, ..solution }, cut)
    }

    fn solve(&mut self, problem: &Problem) -> Solution {
        if self.greedy {
            return solve::greedy(problem);
        }
        let deadline = self.deadline.saturating_sub(self.started.elapsed());
        // Idle room is packed to the last slot. Any other change is priced by a forecast.
        let is_exact =
            problem.nodes.iter().flatten().any(|it| matches!(it.supply, Supply::Pack { .. }));
        let solution = solve::solve(problem, Limits { deadline, is_exact });
        self.deadline_hit |= solution.deadline_hit;
        solution
    }
}

fn changed(solution: &Solution) -> impl Iterator<Item = (usize, &Choice)> {
    solution.choices.iter().enumerate().filter(|(_, choice)| choice.candidate > 0)
}

fn served_parallel(problem: &Problem, solution: &Solution) -> FxHashSet<usize> {
    let uses = solution.choices.iter().flat_map(|choice| &choice.uses);
    uses.map(|it| it.want).filter(|want| problem.wants[*want].all_or_none).collect()
}

/// Of the jobs that one node serves.
fn value(problem: &Problem, choice: &Choice) -> f64 {
    choice.uses.iter().map(|it| problem.wants[it.want].value * f64::from(it.count)).sum()
}

fn objective(problem: &Problem, choices: &[Choice]) -> f64 {
    let slots = |it: &Use| problem.slot_classes[it.slot_class].cost * f64::from(it.count);
    let each = choices.iter().zip(&problem.nodes).map(|(choice, candidates)| {
        let cost = candidates[choice.candidate].cost + choice.uses.iter().map(slots).sum::<f64>();
        value(problem, choice) - cost
    });
    each.sum()
}

/// The want that is each starved user's first slot, or none if `solution` serves all those users.
/// A job that `reserve` has named is among them, lest they pass it.
fn denied_firsts(
    cx: &Context<'_>,
    problem: &Problem,
    solution: &Solution,
    owners: &[&ClassDemand<'_>],
    demand: &UnmetDemand,
) -> Vec<usize> {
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
    let is_named = |want: usize| cx.class(owners[want].class).expedited.is_some();
    let under_way = (0..demand.counts.len()).filter(|class| demand.counts[*class].under_way > 0);
    let mut has_one: FxHashSet<_> = under_way.map(|class| &cx.class(class).user).collect();
    let firsts = problem.wants.iter().enumerate().filter(|(at, want)| {
        owners[*at].entitled > 0
            && (cx.is_blocked(owners[*at].class) || is_named(*at))
            && want.slot_classes.iter().any(|id| cheapest[*id] < want.value)
            && (has_one.insert(user(*at)) || is_named(*at))
    });
    let firsts: Vec<_> = firsts.map(|(at, _)| at).collect();
    let uses = solution.choices.iter().flat_map(|choice| &choice.uses);
    let served: FxHashSet<_> = uses.map(|it| user(it.want)).collect();
    if firsts.iter().all(|want| served.contains(user(*want))) { Vec::new() } else { firsts }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{Budget, NodeGroup, Policy};
    use crate::pool::Mode;
    use crate::solve::{Candidate, SlotClass};

    /// The pool may change ten nodes, and its groups so many.
    fn allowance(limits: &[usize]) -> Allowance {
        let mut policy = Policy::default();
        policy.control.max_changing = Budget::Count(10);
        let group = |limit: &usize| NodeGroup {
            max_changing: Some(Budget::Count(*limit)),
            ..NodeGroup::new("group", Mode::Static, Vec::new())
        };
        policy.groups = limits.iter().map(group).collect();
        policy.allowance((0..limits.len()).flat_map(|group| [group; 10]))
    }

    /// Each node can make one slot, of any one of its classes, at a cost of a half.
    fn problem(wants: Vec<Want>, nodes: &[&[usize]]) -> Problem {
        let fixed = |cost, slots| Candidate { cost, supply: Supply::Fixed(slots) };
        let node = |classes: &&[usize]| {
            let changes = classes.iter().map(|class| fixed(0.5, vec![(*class, 1)]));
            [fixed(0.0, Vec::new())].into_iter().chain(changes).collect()
        };
        let (slot_classes, nodes) =
            (vec![SlotClass::default(); 2], nodes.iter().map(node).collect());
        Problem { slot_classes, wants, menus: Vec::new(), nodes, budget: 10 }
    }

    fn want(count: u32, value: f64, class: usize) -> Want {
        Want { count, value, slot_classes: [class].into(), all_or_none: false }
    }

    fn parallel(count: u32, value: f64, class: usize) -> Want {
        Want { all_or_none: true, ..want(count, value, class) }
    }

    fn changed_nodes(solution: &Solution) -> Vec<usize> {
        changed(solution).map(|(at, _)| at).collect()
    }

    #[test]
    fn a_full_group_budget_does_not_deny_a_first_slot_and_the_report_has_no_bonus() {
        let problem = problem(vec![want(5, 100.0, 0), want(1, 1.0, 1)], &[&[0], &[1]]);
        let budget = allowance(&[1]);
        let mut solver = Solver::new(&[Some(0); 2], &budget, Duration::MAX);
        assert_eq!(changed_nodes(&solver.with_first_slots(&problem, |_| Vec::new())), [0]);
        let solution = solver.with_first_slots(&problem, |_| vec![1]);
        assert_eq!(changed_nodes(&solution), [1]);
        assert_eq!((solution.objective, solution.bound), (0.5, 100.0));
    }

    #[test]
    fn parallel_jobs_too_large_for_their_groups_budget_do_not_block_a_plain_job() {
        for copies in [1, 8] {
            let mut wants = vec![parallel(3, 10.0, 0); copies];
            wants.push(want(1, 1.0, 1));
            let (problem, budget) = (problem(wants, &[&[0], &[0], &[0], &[1]]), allowance(&[2]));
            let mut solver = Solver::new(&[Some(0); 4], &budget, Duration::MAX);
            assert_eq!(changed_nodes(&solver.with_first_slots(&problem, |_| Vec::new())), [3]);
        }
    }

    #[test]
    fn a_parallel_job_too_large_for_one_groups_budget_spreads_to_another() {
        let problem = problem(vec![parallel(3, 10.0, 0)], &[&[0], &[0], &[0], &[0]]);
        let (groups, budget) = ([0, 0, 0, 1].map(Some), allowance(&[2, 2]));
        let mut solver = Solver::new(&groups, &budget, Duration::MAX);
        assert_eq!(changed_nodes(&solver.with_first_slots(&problem, |_| Vec::new())), [0, 1, 3]);
    }

    /// The first solve splits the parallel job and looks at the clock. The last has no need to.
    #[test]
    fn a_deadline_missed_in_any_solve_is_reported() {
        let budget = allowance(&[2]);
        let mut solver = Solver::new(&[Some(0)], &budget, Duration::ZERO);
        solver.solve(&problem(vec![parallel(2, 10.0, 0)], &[&[0]]));
        let easy = problem(Vec::new(), &[&[0]]);
        assert!(solver.with_first_slots(&easy, |_| Vec::new()).deadline_hit);
    }
}
