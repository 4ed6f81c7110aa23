//! A check and a brute force that share no code with the solver.

use std::collections::BTreeMap;

use crate::solve::{Candidate, Choice, Problem, Solution, Supply};
use crate::units::Size;

pub fn served(solution: &Solution) -> u64 {
    solution.choices.iter().flat_map(|choice| &choice.uses).map(|used| u64::from(used.count)).sum()
}

pub fn changes(solution: &Solution) -> usize {
    solution.choices.iter().filter(|choice| choice.candidate > 0).count()
}

pub fn close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-7 * (1.0 + a.abs())
}

/// Panics unless the solution keeps every rule, and its objective is what it says.
#[track_caller]
pub fn check(problem: &Problem, solution: &Solution) {
    assert_eq!(solution.choices.len(), problem.nodes.len());
    assert!(changes(solution) <= problem.budget, "over budget");
    let mut served = vec![0; problem.wants.len()];
    let mut objective = 0.0;
    for (candidates, choice) in problem.nodes.iter().zip(&solution.choices) {
        let candidate = &candidates[choice.candidate];
        let mut free = slots(problem, candidate, &choice.counts);
        objective -= candidate.cost;
        for used in &choice.uses {
            let want = &problem.wants[used.want];
            assert!(
                used.count > 0 && want.slot_classes.binary_search(&used.slot_class).is_ok(),
                "{used:?}"
            );
            let free = free.entry(used.slot_class).or_default();
            *free = free.checked_sub(used.count.into()).expect("more jobs than slots");
            served[used.want] += used.count;
            objective +=
                (want.value - problem.slot_classes[used.slot_class].cost) * f64::from(used.count);
        }
        assert!(choice.candidate == 0 || !choice.uses.is_empty(), "a change that serves nobody");
        match &candidate.supply {
            Supply::Fixed(_) => assert!(choice.counts.is_empty()),
            Supply::Pack { menu, room, bounds } => {
                assert_eq!(choice.counts.len(), bounds.len());
                let mut taken = Size::ZERO;
                for ((item, bounds), &count) in
                    problem.menus[*menu].iter().zip(bounds).zip(&choice.counts)
                {
                    assert!((bounds.min..=bounds.max).contains(&count), "out of bounds");
                    assert!(
                        count == bounds.min || free[&item.slot_class] == 0,
                        "a slot for nobody"
                    );
                    taken += item.size * count;
                }
                assert!(taken.fits_in(*room), "over-committed");
            }
        }
    }
    for (want, served) in problem.wants.iter().zip(served) {
        assert!(served <= want.count, "more served than wanted");
        assert!(
            !want.all_or_none || served == 0 || served == want.count,
            "a parallel job is split"
        );
    }
    assert!(close(objective, solution.objective), "{objective} != {}", solution.objective);
    assert!(solution.bound.is_finite() && solution.bound >= solution.objective);
}

fn slots(problem: &Problem, candidate: &Candidate, counts: &[u32]) -> BTreeMap<usize, u64> {
    let listed = match &candidate.supply {
        Supply::Fixed(slots) => slots.clone(),
        Supply::Pack { menu, .. } => {
            problem.menus[*menu].iter().zip(counts).map(|(item, &n)| (item.slot_class, n)).collect()
        }
    };
    let mut slots = BTreeMap::new();
    listed
        .into_iter()
        .for_each(|(slot_class, count)| *slots.entry(slot_class).or_default() += u64::from(count));
    slots
}

/// The optimum, and the fewest changes that reach it.
pub fn brute_force(problem: &Problem) -> (f64, usize) {
    // The least cost of each supply, for each number of changes.
    let mut costs = BTreeMap::from([((vec![0; problem.slot_classes.len()], 0), 0.0)]);
    for candidates in &problem.nodes {
        let mut next = BTreeMap::new();
        for (at, candidate) in candidates.iter().enumerate() {
            for counts in layouts(problem, candidate) {
                let slots = slots(problem, candidate, &counts);
                for ((supply, changes), cost) in &costs {
                    let mut supply: Vec<u64> = supply.clone();
                    slots.iter().for_each(|(&slot_class, count)| supply[slot_class] += count);
                    let least = next.entry((supply, changes + at.min(1))).or_insert(f64::INFINITY);
                    *least = least.min(cost + candidate.cost);
                }
            }
        }
        next.retain(|key, _| key.1 <= problem.budget);
        costs = next;
    }
    let mut known = BTreeMap::new();
    let mut best = (f64::NEG_INFINITY, 0);
    for ((supply, changes), cost) in costs {
        let objective = best_use(problem, 0, 0, supply, &mut known) - cost;
        if if close(objective, best.0) { changes < best.1 } else { objective > best.0 } {
            best = (objective, changes);
        }
    }
    best
}

/// The optimum when each node keeps the candidate and counts that it has in `choices`.
pub fn best_with(problem: &Problem, choices: &[Choice]) -> f64 {
    let (mut supply, mut cost) = (vec![0; problem.slot_classes.len()], 0.0);
    for (candidates, choice) in problem.nodes.iter().zip(choices) {
        let candidate = &candidates[choice.candidate];
        slots(problem, candidate, &choice.counts)
            .into_iter()
            .for_each(|(slot_class, n)| supply[slot_class] += n);
        cost += candidate.cost;
    }
    best_use(problem, 0, 0, supply, &mut BTreeMap::new()) - cost
}

fn layouts(problem: &Problem, candidate: &Candidate) -> Vec<Vec<u32>> {
    let Supply::Pack { menu, room, bounds } = &candidate.supply else { return vec![Vec::new()] };
    let mut layouts = vec![(Vec::new(), Size::ZERO)];
    for (item, bounds) in problem.menus[*menu].iter().zip(bounds) {
        let mut longer = Vec::new();
        for (counts, taken) in layouts {
            for count in bounds.min..=bounds.max {
                let taken = taken + item.size * count;
                if !taken.fits_in(*room) {
                    break;
                }
                longer.push(([&counts[..], &[count]].concat(), taken));
            }
        }
        layouts = longer;
    }
    layouts.into_iter().map(|layout| layout.0).collect()
}

/// Tries every place for every job, from job number `job` of want number `at` on.
fn best_use(
    problem: &Problem,
    at: usize,
    job: u32,
    supply: Vec<u64>,
    known: &mut BTreeMap<(usize, u32, Vec<u64>), f64>,
) -> f64 {
    let Some(want) = problem.wants.get(at) else { return 0.0 };
    let key = (at, job, supply);
    if let Some(&best) = known.get(&key) {
        return best;
    }
    let mut best = f64::NEG_INFINITY;
    if !want.all_or_none || job == 0 || job == want.count {
        best = best_use(problem, at + 1, 0, key.2.clone(), known);
    }
    for &slot_class in
        want.slot_classes.iter().filter(|&&slot_class| job < want.count && key.2[slot_class] > 0)
    {
        let mut supply = key.2.clone();
        supply[slot_class] -= 1;
        let rest = best_use(problem, at, job + 1, supply, known);
        best = best.max(want.value - problem.slot_classes[slot_class].cost + rest);
    }
    known.insert(key, best);
    best
}
