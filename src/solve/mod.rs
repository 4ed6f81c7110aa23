//! Solves the integer program. Knows nothing of pools, jobs or time.
//!
//! The modules are listed in the order in which a [`Problem`] meets them. `docs/solver.md` says
//! what each stage is worth.

// The program and its answer.
mod problem;

// Wants that are served whole: branches on them, and runs all that follows for each branch.
mod all_or_none;

// Shrinks the problem to a model, whose jobs and slots form a network.
mod presolve;

mod model;
mod network;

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

// The LP library, and the count of work that limits every stage.
mod lp;
mod work;

#[cfg(test)]
mod tests;

use std::time::Duration;

pub use problem::*;
use search::Settings;
use work::Work;

/// With up to so many nodes that have a choice, the search looks for a proof.
const MAX_SMALL_POOL: usize = 32;

/// The best solution found, with a bound on the best that there is.
pub fn solve(problem: &Problem, limits: Limits) -> Solution {
    let nodes = problem.nodes.iter().filter(|candidates| candidates.len() > 1).count();
    let settings =
        if nodes <= MAX_SMALL_POOL { Settings::SMALL_POOL } else { Settings::LARGE_POOL };
    let mut work = Work::new(limits.deadline);
    let steps = settings.branching_steps;
    let found = all_or_none::branch(problem, &mut work, steps, |model, bonus, work| {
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
    all_or_none::branch(problem, &mut work, 0, |model, _, work| search::greedy_only(model, work))
}
