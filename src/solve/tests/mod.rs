//! The solver as its caller sees it.

mod bench;
mod instances;
mod oracle;
mod parallel;
mod parts;

use std::time::Duration;

use instances::{MODES, Mode, Pool, UNBOUNDED};
use oracle::{changes, check, close, served};

use super::*;
use crate::units::Size;

const PATIENT: Limits = Limits { deadline: Duration::MAX, is_exact: true };

#[track_caller]
fn checked(problem: &Problem) -> Solution {
    let (solution, plain) = (solve(problem, PATIENT), greedy(problem));
    check(problem, &solution);
    check(problem, &plain);
    assert!(solution.objective >= plain.objective || close(solution.objective, plain.objective));
    assert!(plain.bound >= solution.objective || close(plain.bound, solution.objective));
    assert!(!solution.deadline_hit);
    solution
}

fn gap(solution: &Solution) -> f64 {
    (solution.bound - solution.objective) / solution.bound
}

fn want(count: u32, value: f64, slot_classes: &[SlotClassId]) -> Want {
    Want { count, value, slot_classes: slot_classes.into(), all_or_none: false }
}

fn fixed(cost: f64, slots: &[(SlotClassId, u32)]) -> Candidate {
    Candidate { cost, supply: Supply::Fixed(slots.to_vec()) }
}

fn with_two_slot_classes(wants: Vec<Want>, nodes: Vec<Vec<Candidate>>) -> Problem {
    Problem {
        slot_classes: vec![SlotClass::default(); 2],
        wants,
        menus: Vec::new(),
        budget: nodes.len(),
        nodes,
    }
}

fn changed_nodes(solution: &Solution) -> Vec<usize> {
    (0..solution.choices.len()).filter(|&node| solution.choices[node].candidate > 0).collect()
}

fn medium(mode: Mode, nodes: usize) -> Pool {
    Pool { classes: 40, ..Pool::new(mode, nodes) }
}

#[test]
fn small_problems_get_the_proved_optimum_with_the_fewest_changes() {
    let mut greedy_fell_short = 0;
    for seed in 0..1500 {
        let problem = instances::tiny(seed);
        let (solution, (optimum, fewest)) = (checked(&problem), oracle::brute_force(&problem));
        assert!(close(solution.objective, optimum), "seed {seed}: {solution:?} for {optimum}");
        assert_eq!(
            (solution.bound, changes(&solution)),
            (solution.objective, fewest),
            "seed {seed}"
        );
        greedy_fell_short += usize::from(!close(greedy(&problem).objective, optimum));
    }
    assert!(greedy_fell_short > 10, "the problems are too easy to show anything");
}

#[test]
fn demand_cut_from_a_hidden_packing_is_all_served() {
    for seed in 0..60 {
        let problem = instances::hidden_packing(seed);
        let jobs: u64 = problem.wants.iter().map(|want| u64::from(want.count)).sum();
        assert_eq!(served(&checked(&problem)), jobs, "seed {seed}");
    }
}

/// Nodes that have a choice but no use for it make the pool count as large.
#[test]
fn the_search_for_large_pools_has_a_true_bound_and_makes_no_idle_change() {
    for seed in 0..1000 {
        let small = instances::tiny(seed);
        let mut problem = small.clone();
        problem.nodes.extend(vec![vec![fixed(0.0, &[]), fixed(0.0, &[])]; MAX_SMALL_POOL + 1]);
        let (solution, (optimum, _)) = (checked(&problem), oracle::brute_force(&small));
        assert!(solution.bound >= optimum - 1e-7, "seed {seed}: {solution:?} for {optimum}");
        if small.wants.iter().all(|want| !want.all_or_none) {
            for node in changed_nodes(&solution) {
                let mut choices = solution.choices.clone();
                choices[node] = Choice::default();
                assert!(oracle::best_with(&small, &choices) < solution.objective, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_pool_of_each_mode_comes_within_a_hundredth_of_its_bound() {
    for mode in MODES {
        for budget in [40, 400] {
            let solution = checked(&Pool { budget, ..medium(mode, 400) }.problem(1));
            assert!(gap(&solution) <= 0.01, "{mode:?}, budget {budget}: {}", gap(&solution));
        }
    }
}

#[test]
fn the_simulators_problems_get_valid_answers() {
    for (mode, seed) in MODES.into_iter().cycle().zip(0..150) {
        checked(&instances::cycle(mode, 100, seed));
    }
}

#[test]
fn eligibility_groups_and_jobs_that_name_a_node_get_valid_answers() {
    for mode in MODES {
        assert!(gap(&checked(&Pool { groups: 8, ..medium(mode, 200) }.problem(2))) <= 0.02);
        checked(&Pool { named: 400, ..medium(mode, 400) }.problem(2));
        checked(&Pool { named: 400, classes: 0, ..medium(mode, 400) }.problem(2));
    }
}

/// These have too many slot classes for the LP, until those that differ only in cost are merged.
#[test]
fn many_eligibility_groups_come_within_three_hundredths_of_their_bound() {
    let pool = Pool { groups: 50, confined: true, classes: 600, ..Pool::new(Mode::Static, 1000) };
    let gap = gap(&checked(&pool.problem(2)));
    assert!(gap <= 0.03, "{gap}");
}

#[test]
fn no_change_is_idle_when_there_are_more_nodes_than_the_jobs_need() {
    let problem = Pool { budget: 200, jobs: 2000, ..medium(Mode::Partitionable, 200) }.problem(1);
    let solution = checked(&problem);
    for node in changed_nodes(&solution) {
        // The optimum when every other node keeps what it has, and this one stays.
        let keeps = |(at, choice): (usize, &Choice)| {
            let candidate = &problem.nodes[at][if at == node { 0 } else { choice.candidate }];
            vec![Candidate { cost: 0.0, ..candidate.clone() }]
        };
        let nodes = solution.choices.iter().enumerate().map(keeps).collect();
        let cost = |at: usize| problem.nodes[at][solution.choices[at].candidate].cost;
        let others: f64 = (0..problem.nodes.len()).filter(|&at| at != node).map(cost).sum();
        let without = checked(&Problem { nodes, ..problem.clone() }).objective - others;
        assert!(without < solution.objective, "node {node}");
    }
}

#[test]
fn jobs_that_name_a_node_do_not_leave_the_rest_to_greedy() {
    let problem = Pool { named: 300, ..medium(Mode::Static, 2000) }.problem(2);
    assert!(checked(&problem).objective > 1.01 * greedy(&problem).objective);
}

#[test]
fn parallel_jobs_in_a_large_pool_are_served_whole_or_not_at_all() {
    for (mode, seed) in MODES.into_iter().cycle().zip(0..12) {
        let mut problem = Pool { jobs: 1500, ..medium(mode, 60) }.problem(seed);
        problem.wants.iter_mut().step_by(2).for_each(|want| want.all_or_none = true);
        assert!(served(&checked(&problem)) > 0);
    }
}

#[test]
fn the_same_problem_gets_the_same_solution() {
    for mode in MODES {
        let pool = Pool { groups: 3, ..medium(mode, 150) };
        assert_eq!(solve(&pool.problem(3), PATIENT), solve(&pool.problem(3), PATIENT));
    }
}

#[test]
fn a_missed_deadline_is_reported_with_a_valid_answer() {
    let problem = medium(Mode::Static, 200).problem(4);
    let (hurried, full) =
        (solve(&problem, Limits { deadline: Duration::ZERO, ..PATIENT }), checked(&problem));
    check(&problem, &hurried);
    assert!(hurried.deadline_hit && hurried.objective > 0.0 && hurried.bound >= full.objective);
}

#[test]
fn a_panic_in_the_lp_library_leaves_a_valid_answer_and_a_true_bound() {
    for problem in [medium(Mode::Static, 200).problem(4), instances::hidden_packing(46)] {
        let full = checked(&problem);
        lp::BROKEN.set(true);
        let without = checked(&problem);
        lp::BROKEN.set(false);
        assert!(without.objective < full.objective && without.bound >= full.objective - 1e-7);
    }
}

#[test]
fn ties_go_to_fewer_changes_and_then_to_lower_nodes() {
    let node = |cost, slots| vec![fixed(0.0, &[]), fixed(cost, &[(0, slots)])];
    let nodes = vec![node(0.25, 1), node(0.25, 1), node(0.5, 2), node(0.5, 3), node(0.5, 2)];
    assert_eq!(
        changed_nodes(&checked(&with_two_slot_classes(vec![want(2, 9.0, &[0])], nodes))),
        [2]
    );
    for count in [20, 200] {
        let problem = with_two_slot_classes(vec![want(6, 9.0, &[0])], vec![node(0.5, 2); count]);
        assert_eq!(changed_nodes(&checked(&problem)), [0, 1, 2]);
    }
}

#[test]
fn a_change_that_only_breaks_even_is_not_made() {
    let nodes = vec![vec![fixed(0.0, &[(0, 1)]), fixed(1.0, &[(1, 1)])]];
    let problem = with_two_slot_classes(vec![want(1, 2.0, &[0]), want(1, 3.0, &[1])], nodes);
    assert_eq!(changes(&checked(&problem)), 0);
}

#[test]
fn slots_that_exist_fill_before_new_ones() {
    let nodes = vec![vec![fixed(0.0, &[]), fixed(0.1, &[(0, 5)])], vec![fixed(0.0, &[(1, 2)])]];
    let solution =
        checked(&with_two_slot_classes(vec![want(2, 2.0, &[0, 1]), want(1, 1.0, &[0])], nodes));
    assert_eq!(solution.choices[0].uses, [Use { want: 1, slot_class: 0, count: 1 }]);
    assert_eq!(solution.choices[1].uses, [Use { want: 0, slot_class: 1, count: 2 }]);
}

#[test]
fn one_megabyte_too_few_is_too_few() {
    for (memory, jobs) in [(3 * 4099 + 1900, 4), (3 * 4099 + 1899, 3)] {
        let room = Size::new(8, memory, 0);
        let pack = Candidate {
            cost: 0.1,
            supply: Supply::Pack { menu: 0, room, bounds: vec![UNBOUNDED; 2] },
        };
        let wants = vec![want(3, 5.0, &[0]), want(1, 1.0, &[1])];
        let mut problem = with_two_slot_classes(wants, vec![vec![fixed(0.0, &[]), pack]]);
        let item = |slot_class, memory| Item { slot_class, size: Size::new(1, memory, 0) };
        problem.menus.push(vec![item(0, 4099), item(1, 1900)]);
        assert_eq!(served(&checked(&problem)), jobs);
    }
}

#[test]
fn empty_and_enormous_problems_get_valid_answers() {
    assert_eq!(checked(&Problem::default()).bound, 0.0);
    let room = Size::new(u32::MAX, u64::MAX, u32::MAX);
    let pack = Candidate {
        cost: 1e-12,
        supply: Supply::Pack { menu: 0, room, bounds: vec![UNBOUNDED; 2] },
    };
    let node = vec![fixed(0.0, &[(0, 7)]), pack, fixed(f64::INFINITY, &[(1, u32::MAX)])];
    let wants =
        vec![want(u32::MAX, 1e9, &[0, 1]), want(u32::MAX, 1e-6, &[1]), want(1, f64::NAN, &[0])];
    for nodes in [3, 40] {
        let mut problem = with_two_slot_classes(wants.clone(), vec![node.clone(); nodes]);
        let item = |slot_class, cpus, memory| Item { slot_class, size: Size::new(cpus, memory, 0) };
        problem.menus.push(vec![item(0, 3, 1 << 33), item(1, 2, 1 << 34)]);
        problem.budget = usize::MAX;
        assert!(served(&checked(&problem)) >= u32::MAX.into());
    }
}
