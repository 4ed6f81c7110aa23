//! Solves the integer program. Knows nothing of pools, jobs or time.
//!
//! The modules are listed in an order to read them in. `docs/results.md` says what
//! each stage is worth.

// The count of work that limits every stage.
mod work;

// The program and its answer.
mod problem;

// The program as the search sees it: a model, whose jobs and slots form a network.
mod model;
mod network;

// Shrinks the problem to a model.
mod presolve;

// Places the jobs on given slots, which scores a solution.
mod flow;

// Runs the stages below until the bound is near enough.
mod search;

// Stage 1: a first solution.
mod allocation;
mod greedy;

// The upper bound, from any prices.
mod knapsack;
mod pricing;

// Stage 2: column generation and rounding, on an aggregated model if the LP would be too large.
mod aggregate;
mod columns;
mod master;

// Stage 3: mixed-integer programs over a few nodes.
mod exact;
mod milp;

// Takes out of each solution the moves that do not pay.
mod prune;

// Maps the solution back to the problem.
mod postsolve;

// The LP library.
mod lp;

// Wants that are served whole: branches on them, and runs all of the above for each branch.
mod all_or_none;

#[cfg(test)]
mod tests;

use std::time::Duration;

use all_or_none::Reruns;
pub use problem::*;
use search::Settings;
use work::Work;

/// With up to so many nodes that have a choice, the search looks for a proof, if the values are exact.
const MAX_SMALL_POOL: usize = 32;

/// The best solution found, with a bound on the best that there is.
pub fn solve(problem: &Problem, limits: Limits) -> Solution {
    let nodes = problem.nodes.iter().filter(|candidates| candidates.len() > 1).count();
    let seeks_proof = limits.is_exact && nodes <= MAX_SMALL_POOL;
    let settings = if seeks_proof { Settings::PROOF } else { Settings::NEAR_BOUND };
    let mut work = Work::new(limits.deadline);
    let reruns = Reruns { branching_steps: settings.branching_steps, dives: usize::MAX };
    let found = all_or_none::branch(problem, &mut work, reruns, |model, bonus, work| {
        search::all_stages(model, settings, bonus, work)
    });
    // The search starts from greedy's solution, but leaving out a parallel job can cost it its lead.
    if found.objective < found.bound && problem.wants.iter().any(|want| want.all_or_none) {
        let plain = greedy(problem);
        if plain.beats(&found) {
            let bound = found.bound.max(plain.objective);
            return Solution { bound, deadline_hit: found.deadline_hit, ..plain };
        }
    }
    found
}

/// The first stage alone, with no LP: the baseline that [`solve`] never falls below.
pub fn greedy(problem: &Problem) -> Solution {
    let mut work = Work::new(Duration::MAX);
    // With no deadline to stop it, it leaves out split wants only once.
    let reruns = Reruns { branching_steps: 0, dives: 1 };
    all_or_none::branch(problem, &mut work, reruns, |model, _, work| {
        search::greedy_only(model, work)
    })
}
