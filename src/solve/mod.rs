//! Solves the integer program. Knows nothing of pools, jobs or time.
//!
//! `reduce` shrinks the problem to a `model`, `search` takes that through its stages, and `answer`
//! maps the plan back. `docs/solver.md` describes the method.

mod answer;
mod coarse;
mod columns;
mod demand;
mod exact;
mod flow;
mod greedy;
mod knapsack;
mod lp;
mod market;
mod master;
mod model;
mod moves;
mod parallel;
mod polish;
mod pricing;
mod problem;
mod reduce;
mod search;
#[cfg(test)]
mod tests;
mod work;

use std::time::Duration;

pub use problem::*;
use search::Depth;
use work::Work;

/// With up to so many nodes that have a choice, the search looks for a proof.
const SMALL_POOL: usize = 32;

/// The work after which no more branches are opened for parallel jobs.
const SMALL_POOL_BRANCHING: u64 = 300_000_000;
const LARGE_POOL_BRANCHING: u64 = 5_000_000;

/// The best solution found, with a bound on the best that there is.
pub fn solve(problem: &Problem, limits: Limits) -> Solution {
    let (depth, steps) =
        match problem.nodes.iter().filter(|candidates| candidates.len() > 1).count() {
            ..=SMALL_POOL => (Depth::PROOF, SMALL_POOL_BRANCHING),
            _ => (Depth::NEAR, LARGE_POOL_BRANCHING),
        };
    let mut work = Work::new(limits.deadline);
    let found = parallel::branch(problem, &mut work, steps, |model, bonus, work| {
        search::thoroughly(model, depth, bonus, work)
    });
    // The search starts from the greedy orders, but leaving out a parallel job can cost it its lead.
    if found.objective < found.bound && problem.wants.iter().any(|want| want.all_or_none) {
        let plain = greedy(problem);
        if plain.beats(&found) {
            let bound = found.bound.max(plain.objective);
            return Solution { bound, deadline_hit: found.deadline_hit, ..plain };
        }
    }
    found
}

/// The best of four greedy orders and no change: the baseline that [`solve`] never falls below.
pub fn greedy(problem: &Problem) -> Solution {
    let mut work = Work::new(Duration::MAX);
    parallel::branch(problem, &mut work, 0, |model, _, work| search::greedily(model, work))
}
