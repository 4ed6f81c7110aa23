//! The last stage: closes the gap with MILPs, over all nodes and then over a few at a time.

use super::milp;
use super::model::{RESOURCES, Scored, Subproblem};
use super::pricing::{self, Lagrangian};
use super::search::Search;

impl Search<'_> {
    pub fn exact(&mut self) {
        let duals = self.duals(&self.model.whole());
        duals.iter().for_each(|dual| self.bound.lower(dual.bounds.iter().copied()));
        self.search_all(&duals, self.settings.milp_steps);
        let until = self.work.after(self.settings.exact_steps);
        self.search_neighbourhoods(until);
        if self.job_in_gap() && self.work.before(until) {
            self.search_all(&duals, self.settings.exact_steps / 4);
        }
    }

    /// Whether the gap could hide one more job. A smaller one is mostly the relaxation's own error,
    /// and takes far longer to close than it is worth.
    fn job_in_gap(&self) -> bool {
        let prices = self.best.flow.low_prices(&self.model.network);
        let next = prices.into_iter().fold(0.0, f64::max);
        next > 0.0 && self.bound.overall() - self.best.objective > next / 2.0
    }

    fn search_all(&mut self, duals: &[Lagrangian], steps: u64) {
        // A high target rules out much, and so is quick to try.
        for share in [1e-3, 1.0] {
            if self.optimal() || !self.work.in_time() {
                return;
            }
            let (model, bound) = (self.model, self.bound.overall());
            let target = bound - share * (bound - self.best.objective) - self.rounding();
            let found = milp::solve(model, &model.whole(), duals, target, self.work, steps);
            if let Some(assignment) = found.assignment {
                self.consider(Scored::new(model, assignment));
            }
            if !found.complete {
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
            let late = self.rounded.iter().rev().filter(|_| random.u8(..6) > 0);
            let mut free: Vec<usize> = late.copied().collect();
            free.truncate(random.usize(..=5));
            random.shuffle(&mut nodes);
            free.extend(nodes.iter().take(random.usize(1..=4)));
            free.sort_unstable();
            free.dedup();

            let sub = self.model.around(&self.best.assignment, free);
            let duals = self.duals(&sub);
            // Aiming well up the gap rules out the many solutions that are hardly better.
            let share = if random.bool() { 0.999 } else { 0.2 };
            let target = self.best.objective + share * (self.bound.overall() - self.best.objective);
            misses += 1;
            if duals.iter().any(|dual| dual.bound() < target) {
                continue;
            }
            // Many short tries find more than a few long ones.
            let steps = self.settings.milp_steps / 4;
            let found = milp::solve(self.model, &sub, &duals, target, self.work, steps);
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
    fn duals(&mut self, sub: &Subproblem) -> Vec<Lagrangian> {
        let model = self.model;
        let by_resource = (0..RESOURCES).rev().filter_map(|at| pricing::by_resource(model, at));
        let best = self.dual.as_ref().map(|dual| dual.prices.clone());
        let all = by_resource.chain(best).chain([self.best.flow.low_prices(&model.network)]);
        let (effort, wanted) = (self.settings.knapsack, sub.nodes.len());
        all.map(|prices| pricing::price(model, sub, prices, effort, wanted, self.work)).collect()
    }
}
