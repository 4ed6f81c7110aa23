//! The last stage: closes the gap with MILPs, over all nodes and then over a few at a time.

use super::milp;
use super::model::{RESOURCES, Scored, Subproblem};
use super::pricing::{self, Lagrangian};
use super::search::Search;

/// The last MILP over all nodes gets one part in so many of the stage's steps, on top of the rest.
const LAST_TRY_DIVISOR: u64 = 4;

/// A neighbourhood gets one part in so many of a short MILP's steps: many short tries find more.
const NEIGHBOURHOOD_DIVISOR: u64 = 4;

/// A gap under this share of the best waiting job's value is taken to hide no job.
const MIN_JOB_SHARE: f64 = 0.5;

/// How far below the bound the first target lies, as a share of the gap. A high target rules out
/// much, and so is quick to try.
const NEAR_BOUND: f64 = 1e-3;

/// A neighbourhood has up to so many rounded nodes and others, which keeps its MILP small.
const MAX_ROUNDED_NODES: usize = 5;
const MAX_RANDOM_NODES: usize = 4;

/// One rounded node in so many is passed over, so that the neighbourhoods differ.
const SKIP_ONE_IN: u8 = 6;

/// How far up the gap a neighbourhood aims: to close it, or to narrow it. Either rules out the many
/// solutions that are hardly better.
const CLOSING_AIM: f64 = 0.999;
const NARROWING_AIM: f64 = 0.2;

impl Search<'_> {
    pub fn exact(&mut self) {
        let lagrangians = self.lagrangians(&self.model.whole());
        lagrangians
            .iter()
            .for_each(|lagrangian| self.bound.lower(lagrangian.bounds.iter().copied()));
        self.search_all(&lagrangians, self.settings.milp_steps);
        let until = self.work.after(self.settings.exact_steps);
        self.search_neighbourhoods(until);
        if self.job_in_gap() && self.work.before(until) {
            self.search_all(&lagrangians, self.settings.exact_steps / LAST_TRY_DIVISOR);
        }
    }

    /// Whether the gap could hide one more job. A smaller one is mostly the relaxation's own error,
    /// and takes far longer to close than it is worth.
    fn job_in_gap(&self) -> bool {
        let prices = self.best.flow.gain_of_one_more(&self.model.network);
        let next = prices.into_iter().fold(0.0, f64::max);
        next > 0.0 && self.bound.overall() - self.best.objective > next * MIN_JOB_SHARE
    }

    fn search_all(&mut self, lagrangians: &[Lagrangian], steps: u64) {
        for share in [NEAR_BOUND, 1.0] {
            if self.optimal() || !self.work.in_time() {
                return;
            }
            let (model, bound) = (self.model, self.bound.overall());
            let target = bound - share * (bound - self.best.objective) - self.rounding();
            let found = milp::solve(model, &model.whole(), lagrangians, target, self.work, steps);
            // If the best solution reaches the target, "none does" is the library's numerical error.
            let mistaken = found.assignment.is_none() && target <= self.best.objective;
            if let Some(assignment) = found.assignment {
                self.consider(Scored::new(model, assignment));
            }
            if !found.complete || mistaken {
                return;
            }
            self.bound.lower(std::iter::repeat(self.best.objective.max(target)));
        }
    }

    /// Frees a few nodes at a time, and fixes the rest.
    fn search_neighbourhoods(&mut self, until: u64) {
        let mut random = fastrand::Rng::with_seed(0);
        let mut nodes = self.model.whole().nodes;
        let mut misses = 0;
        while misses < nodes.len().pow(2) && self.job_in_gap() && self.work.before(until) {
            // What rounding lost lies in the nodes that came last, so most sets have some of them.
            let late = self.rounded.iter().rev().filter(|_| random.u8(..SKIP_ONE_IN) > 0);
            let mut free: Vec<usize> = late.copied().collect();
            free.truncate(random.usize(..=MAX_ROUNDED_NODES));
            random.shuffle(&mut nodes);
            free.extend(nodes.iter().take(random.usize(1..=MAX_RANDOM_NODES)));
            free.sort_unstable();
            free.dedup();

            let sub = self.model.around(&self.best.assignment, free);
            let lagrangians = self.lagrangians(&sub);
            let share = if random.bool() { CLOSING_AIM } else { NARROWING_AIM };
            let target = self.best.objective + share * (self.bound.overall() - self.best.objective);
            misses += 1;
            if lagrangians.iter().any(|lagrangian| lagrangian.bound() < target) {
                continue;
            }
            let steps = self.settings.milp_steps / NEIGHBOURHOOD_DIVISOR;
            let found = milp::solve(self.model, &sub, &lagrangians, target, self.work, steps);
            if let Some(part) = found.assignment {
                let mut assignment = self.best.assignment.clone();
                sub.nodes.iter().for_each(|&node| assignment[node] = part[node].clone());
                if self.consider(Scored::new(self.model, assignment)) {
                    misses = 0;
                }
            }
        }
    }

    /// Lagrangians that between them rule out as much as they can.
    fn lagrangians(&mut self, sub: &Subproblem) -> Vec<Lagrangian> {
        let model = self.model;
        let by_resource = (0..RESOURCES).rev().filter_map(|at| pricing::by_resource(model, at));
        let best = self.lagrangian.as_ref().map(|lagrangian| lagrangian.prices.clone());
        let all = by_resource.chain(best).chain([self.best.flow.gain_of_one_more(&model.network)]);
        let (effort, wanted) = (self.settings.knapsack, sub.nodes.len());
        all.map(|prices| pricing::price(model, sub, prices, effort, wanted, self.work)).collect()
    }
}
