//! Takes a model through ever dearer stages, and stops as soon as the bound says that it may.

mod proof;

use super::coarse::coarsen;
use super::columns::{self, Aim};
use super::greedy;
use super::knapsack::Effort;
use super::model::{Model, Scope, changed};
use super::polish::{self, Scored};
use super::pricing::{self, Ceiling, Quote};
use super::work::Work;

/// With more classes and lists than this, the LP takes many seconds to converge.
const LARGEST_LP: usize = 1000;

/// Bounds this near to the objective, as a fraction, differ from it by rounding alone.
const ROUNDING: f64 = 1e-9;

/// How far a search goes.
#[derive(Clone, Copy)]
pub struct Depth {
    /// The gap that will do, as a fraction of what the bound gains over changing nothing.
    gap: f64,
    knapsack: Effort,
    /// Nodes and candidates tried for each move of the local search.
    breadth: usize,
    /// Steps for column generation, for a short exact search, and for a long one.
    columns: u64,
    glance: u64,
    exact: u64,
}

impl Depth {
    /// For a small pool: looks for a proof.
    pub const PROOF: Self = Self {
        gap: 0.0,
        knapsack: Effort { tolerance: 0.0, steps: 3000 },
        breadth: 6,
        columns: 60_000_000,
        glance: 3_000_000,
        exact: 300_000_000,
    };

    /// For a large pool: stops near the bound.
    pub const NEAR: Self = Self {
        gap: 0.005,
        knapsack: Effort { tolerance: 0.001, steps: 60 },
        breadth: 3,
        columns: 400_000_000,
        glance: 500_000,
        exact: 0,
    };
}

pub struct Outcome {
    pub best: Scored,
    pub bound: f64,
}

/// The best of the greedy orders and no change, with a cheap bound.
pub fn greedily(model: &Model, work: &mut Work) -> Outcome {
    let mut search = Search::new(model, Depth::NEAR, 0.0, work);
    for plan in greedy::plans(model, search.best.flow.clone()) {
        search.consider(Scored::new(model, plan));
    }
    search.quote_margins();
    search.finish()
}

/// `offset` is the part of the objective that is not real, and that gaps must not count.
pub fn thoroughly(model: &Model, depth: Depth, offset: f64, work: &mut Work) -> Outcome {
    let mut search = Search::new(model, depth, offset, work);
    search.run();
    search.finish()
}

fn fits_lp(model: &Model) -> bool {
    model.demand.costs.len() + model.demand.lists.len() <= LARGEST_LP
}

struct Search<'a> {
    model: &'a Model,
    depth: Depth,
    work: &'a mut Work,
    /// The objective that gaps are measured from.
    base: f64,
    /// Always tidy.
    best: Scored,
    ceiling: Ceiling,
    whole: Scope,
    /// The quote with the least bound so far.
    guide: Option<Quote>,
    /// The nodes that the LP left to rounding, in their turn.
    rounded: Vec<usize>,
}

impl<'a> Search<'a> {
    fn new(model: &'a Model, depth: Depth, offset: f64, work: &'a mut Work) -> Self {
        let best = Scored::new(model, model.no_change());
        let mut ceiling = Ceiling::new(model.budget);
        ceiling.lower([best.objective]);
        let base = best.objective.max(offset);
        Self {
            model,
            depth,
            work,
            rounded: Vec::new(),
            base,
            best,
            ceiling,
            whole: model.whole(),
            guide: None,
        }
    }

    fn run(&mut self) {
        let model = self.model;
        if self.proved() {
            return;
        }
        for (at, plan) in greedy::plans(model, self.best.flow.clone()).enumerate() {
            self.work.spend(10_000 + 1000 * model.nodes.len() as u64);
            let found = Scored::new(model, plan);
            if self.consider(found) || at == 0 {
                self.quote_margins();
            }
            // Only a proof excuses the other orders: the answer is never worse than any of them.
            if self.proved() {
                return;
            }
        }
        let everywhere: Vec<usize> = self.whole.nodes.clone();
        let polishing = 100_000 + 500 * model.nodes.len() as u64;
        if !self.near() && self.improve(self.best.clone(), &everywhere, polishing) {
            self.quote_margins();
        }
        if !self.near() {
            if fits_lp(model) {
                self.generate_and_round()
            } else {
                self.solve_stand_in()
            };
        }
        if !self.near() {
            self.improve(self.best.clone(), &everywhere, 10 * polishing);
        }
        // Few nodes of a large pool may be worth changing, and then rounding can lose much.
        if self.depth.exact > 0 || (model.nodes.len() <= 64 && !self.within(0.02)) {
            self.prove();
        }
    }

    /// Keeps a plan if it is the best so far, and says whether it was.
    fn consider(&mut self, found: Scored) -> bool {
        let better = found.beats(&self.best);
        if better {
            self.best = polish::tidy(self.model, found, self.work);
        }
        better
    }

    fn improve(&mut self, start: Scored, among: &[usize], steps: u64) -> bool {
        let found = polish::improve(self.model, start, among, self.depth.breadth, self.work, steps);
        self.consider(found)
    }

    /// Bounds the optimum by the prices at which the best plan's slots would change hands.
    fn quote_margins(&mut self) {
        let demand = &self.model.demand;
        let low = self.best.flow.low_prices(demand);
        self.quote(low.clone());
        if !self.proved() {
            let high = self.best.flow.high_prices(demand);
            if high != low {
                self.quote(high);
            }
        }
    }

    fn quote(&mut self, prices: Vec<f64>) {
        // These prices are rough, so in a large pool exact knapsacks would be wasted on them.
        let rough = Effort { tolerance: 0.05, steps: 0 };
        let effort = if self.model.budget > 100 { rough } else { self.depth.knapsack };
        let wanted = self.model.budget;
        let quote = pricing::quote(self.model, &self.whole, prices, effort, wanted, self.work);
        self.ceiling.lower(quote.bounds.iter().copied());
        if self.guide.as_ref().is_none_or(|guide| quote.bound() < guide.bound()) {
            self.guide = Some(quote);
        }
    }

    fn rounding(&self) -> f64 {
        ROUNDING * (1.0 + self.best.objective.abs())
    }

    fn optimal(&self) -> bool {
        self.ceiling.overall() <= self.best.objective + self.rounding()
    }

    /// Optimal, and no plan with fewer changes does as well.
    fn proved(&self) -> bool {
        let fewer = self.ceiling.with_fewer_than(changed(&self.best.plan));
        self.optimal() && fewer < self.best.objective - self.rounding()
    }

    fn near(&mut self) -> bool {
        self.within(self.depth.gap) || !self.work.in_time()
    }

    fn within(&self, gap: f64) -> bool {
        let bound = self.ceiling.overall();
        bound - self.best.objective <= gap * (bound - self.base) || self.optimal()
    }

    fn solve_stand_in(&mut self) -> Option<()> {
        let (coarse, merged) = coarsen(self.model);
        if coarse.demand.lists.is_empty() || !fits_lp(&coarse) {
            return None;
        }
        let mut inner = Search::new(&coarse, Depth::NEAR, 0.0, self.work);
        inner.run();
        let (plan, guide) = (inner.best.plan, inner.guide);
        self.consider(Scored::new(self.model, plan));
        let prices = guide?.prices;
        self.quote(merged.iter().map(|&class| prices[class]).collect());
        Some(())
    }

    fn generate_and_round(&mut self) -> Option<()> {
        let (model, guide) = (self.model, self.guide.take()?);
        let aim = Aim {
            base: self.base,
            gap: (self.depth.gap * 0.8).max(1e-6),
            effort: self.depth.knapsack,
            until: self.work.after(self.depth.columns),
        };
        let mut master = columns::begin(model, &self.best, &guide);
        let guide =
            columns::generate(model, &mut master, guide, &mut self.ceiling, aim, self.work)?;
        let mut prices = guide.prices.clone();
        self.guide = Some(guide);
        if self.near() {
            return None;
        }
        let mut plan = model.no_change();
        columns::decide(model, &mut master, &mut plan, self.work);
        let undecided = master.scope.nodes.clone();
        let mut left = undecided.clone();
        while let Some(nodes) = columns::round_one(model, &mut master, &mut plan) {
            left.retain(|node| !nodes.contains(node));
            self.rounded.extend(nodes);
            // In a small pool each node matters, so the rest are priced afresh after each.
            let scope = &master.scope;
            if self.depth.exact > 0 && scope.budget > 0 && self.work.before(aim.until) {
                let first =
                    pricing::quote(model, scope, prices, aim.effort, scope.nodes.len(), self.work);
                let mut ceiling = Ceiling::new(scope.budget);
                prices =
                    columns::generate(model, &mut master, first, &mut ceiling, aim, self.work)?
                        .prices;
                columns::decide(model, &mut master, &mut plan, self.work);
            }
        }
        self.rounded.extend(left);
        self.improve(Scored::new(model, plan), &undecided, 2_000_000);
        Some(())
    }

    fn finish(self) -> Outcome {
        let bound = if self.optimal() { self.best.objective } else { self.ceiling.overall() };
        Outcome { best: self.best, bound }
    }
}
