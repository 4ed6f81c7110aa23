//! The last stage: closes the gap with the exact search, as far as the gap seems to be worth it.

use super::Search;
use crate::solve::exact;
use crate::solve::model::{Scope, changed};
use crate::solve::polish::Scored;
use crate::solve::pricing::{self, Quote};

impl Search<'_> {
    pub(super) fn prove(&mut self) {
        if self.proved() {
            return;
        }
        let quotes = self.quotes(&self.whole.clone());
        quotes.iter().for_each(|quote| self.ceiling.lower(quote.bounds.iter().copied()));
        self.search_all(&quotes, self.depth.glance);
        let until = self.work.after(self.depth.exact);
        self.search_neighbourhoods(until);
        if self.job_in_gap() && self.work.before(until) {
            self.search_all(&quotes, self.depth.exact / 4);
        }
        self.search_for_fewer_changes(&quotes);
    }

    /// Whether the gap could hide one more job. A smaller one is mostly the relaxation's own error,
    /// and takes far longer to close than it is worth.
    fn job_in_gap(&self) -> bool {
        let prices = self.best.flow.low_prices(&self.model.demand);
        let next = prices.into_iter().fold(0.0, f64::max);
        next > 0.0 && self.ceiling.overall() - self.best.objective > next / 2.0
    }

    fn search_all(&mut self, quotes: &[Quote], steps: u64) {
        // A high target rules out much, and so is quick to try.
        for share in [1e-3, 1.0] {
            if self.optimal() || !self.work.in_time() {
                return;
            }
            let bound = self.ceiling.overall();
            let target = bound - share * (bound - self.best.objective) - self.rounding();
            let found = exact::search(self.model, &self.whole, quotes, target, self.work, steps);
            if let Some(plan) = found.plan {
                self.consider(Scored::new(self.model, plan));
            }
            if !found.complete {
                return;
            }
            self.ceiling.lower(std::iter::repeat(self.best.objective.max(target)));
        }
    }

    /// Frees a few nodes at a time, and holds the rest.
    fn search_neighbourhoods(&mut self, until: u64) {
        let mut random = fastrand::Rng::with_seed(0);
        let mut nodes = self.whole.nodes.clone();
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

            let scope = self.model.around(&self.best.plan, free);
            let quotes = self.quotes(&scope);
            // Aiming well up the gap rules out the many plans that are hardly better.
            let aim = if random.bool() { 0.999 } else { 0.2 };
            let target = self.best.objective + aim * (self.ceiling.overall() - self.best.objective);
            misses += 1;
            if quotes.iter().any(|quote| quote.bound() < target) {
                continue;
            }
            let steps = self.depth.glance;
            let found = exact::search(self.model, &scope, &quotes, target, self.work, steps);
            if let Some(part) = found.plan {
                let mut plan = self.best.plan.clone();
                scope.nodes.iter().for_each(|&node| plan[node] = part[node].clone());
                if self.consider(Scored::new(self.model, plan)) {
                    misses = 0;
                }
            }
        }
    }

    fn search_for_fewer_changes(&mut self, quotes: &[Quote]) {
        while self.optimal() && !self.proved() && self.work.in_time() {
            let budget = changed(&self.best.plan).saturating_sub(1);
            let fewer = Scope { budget, ..self.whole.clone() };
            let (target, steps) = (self.best.objective - self.rounding(), self.depth.glance);
            let found = exact::search(self.model, &fewer, quotes, target, self.work, steps);
            if !found.plan.is_some_and(|plan| self.consider(Scored::new(self.model, plan))) {
                return;
            }
        }
    }

    /// Quotes that between them rule out as much as they can.
    fn quotes(&mut self, scope: &Scope) -> Vec<Quote> {
        let model = self.model;
        let by_resource = (0..3).rev().filter_map(|resource| pricing::by_resource(model, resource));
        let guide = self.guide.as_ref().map(|guide| guide.prices.clone());
        let all = by_resource.chain(guide).chain([self.best.flow.low_prices(&model.demand)]);
        let (effort, wanted) = (self.depth.knapsack, scope.nodes.len());
        all.map(|prices| pricing::quote(model, scope, prices, effort, wanted, self.work)).collect()
    }
}
