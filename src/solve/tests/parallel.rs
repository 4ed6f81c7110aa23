//! Wants that are served whole or not at all.

use super::*;

fn parallel(count: u32, value: f64, slot_classes: &[SlotClassId]) -> Want {
    Want { all_or_none: true, ..want(count, value, slot_classes) }
}

#[test]
fn parallel_jobs_that_cannot_fit_leave_the_nodes_to_other_jobs() {
    let node = vec![fixed(0.0, &[]), fixed(0.01, &[(0, 1)]), fixed(0.01, &[(1, 1)])];
    let mut wants = vec![parallel(3001, 10.0, &[0]); 2];
    wants.push(want(3000, 1.0, &[1]));
    let solution = checked(&with_two_slot_classes(wants, vec![node; 3000]));
    assert!(close(solution.objective, 2970.0), "{}", solution.objective);
}

/// Each has a class of its own, so that leaving out one says nothing of the next.
#[test]
fn unlike_parallel_jobs_that_cannot_fit_are_left_out_one_after_another() {
    let mut node = vec![fixed(0.0, &[])];
    node.extend((0..7).map(|class| fixed(0.01, &[(class, 1)])));
    let mut wants: Vec<_> = (0..6).map(|at| parallel(1001, 10.0 + at as f64, &[at])).collect();
    wants.push(want(1000, 1.0, &[6]));
    let mut problem = with_two_slot_classes(wants, vec![node; 1000]);
    problem.slot_classes.resize(7, SlotClass::default());
    assert!(close(checked(&problem).objective, 990.0));
}

#[test]
fn a_parallel_job_that_fits_is_served_behind_many_that_do_not() {
    for ahead in [6, 500] {
        let mut wants = vec![parallel(11, 10.0, &[0]); ahead];
        wants.push(parallel(10, 1.0, &[0]));
        let problem = with_two_slot_classes(wants, vec![vec![fixed(0.0, &[(0, 10)])]]);
        assert_eq!((checked(&problem).objective, greedy(&problem).objective), (10.0, 10.0));
    }
}

/// No proof is in reach, so this ends only if the branches count as work.
#[test]
fn branching_ends_when_no_node_has_a_choice() {
    let nodes = vec![vec![fixed(0.0, &[(0, 41)])]];
    let problem = with_two_slot_classes(vec![parallel(2, 1.0, &[0]); 40], nodes);
    assert_eq!(checked(&problem).objective, 40.0);
}

#[test]
fn valuable_jobs_with_no_supply_do_not_hide_a_parallel_job() {
    let wants = vec![parallel(100, 5.0, &[0]), want(1, 6.0, &[0]), want(1_000_000, 1e4, &[1])];
    let solution = checked(&with_two_slot_classes(wants, vec![vec![fixed(0.0, &[(0, 100)])]]));
    assert_eq!((solution.objective, solution.bound), (500.0, 500.0));
}

#[test]
fn dropping_parallel_jobs_leaves_nothing_worse_than_no_change() {
    let (x, y, p) = (0, 1, 2);
    let node = |from, to| vec![fixed(0.0, &[(from, 1)]), fixed(1.0, &[(to, 1), (p, 1)])];
    let mut wants = vec![want(1, 10.0, &[x]), want(1, 10.0, &[y])];
    wants.extend(vec![parallel(3, 15.0, &[p]); 2]);
    let mut problem = with_two_slot_classes(wants, vec![node(x, y), node(y, x)]);
    problem.slot_classes.push(SlotClass::default());
    let hurried = solve(&problem, Limits { deadline: Duration::ZERO, ..PATIENT });
    for solution in [checked(&problem), greedy(&problem), hurried] {
        assert_eq!((solution.objective, changes(&solution)), (20.0, 0));
    }
}
