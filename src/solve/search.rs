//! Takes a model through ever dearer stages, and stops as soon as the bound says that it may.

use super::aggregate::aggregate;
use super::columns::{self, StopRule};
use super::greedy;
use super::knapsack::Effort;
use super::master::fits_lp;
use super::model::{EPSILON, Model, SUMMATION_ERROR, Scored, changed};
use super::pricing::{self, DualBound, Lagrangian};
use super::prune::prune;
use super::work::Work;

/// The work in one greedy pass: for setting it up, and for trying a node's alternatives.
const GREEDY_STEPS: u64 = 10_000;
const GREEDY_STEPS_PER_NODE: u64 = 1000;

/// The work in completing a solution that has few changes left to make, counted in scorings.
const SCORINGS_PER_COMPLETION: u64 = 10;

/// The share of the allowed gap that the LP may leave. The rest is for what rounding loses.
const LP_SHARE_OF_GAP: f64 = 0.8;

/// Where no gap is allowed the LP still stops at this one, since it is solved only to a tolerance.
const MIN_LP_GAP: f64 = 1e-6;

/// A large pool may have so few nodes worth changing that rounding loses more than this fraction.
/// It then gets one short MILP.
const MAX_ROUNDING_LOSS: f64 = 0.02;
const MAX_MILP_NODES: usize = 64;

/// Several passes over a small pool, and one node of the largest.
const MAX_REPAIR_STEPS: u64 = 10_000_000;

/// How far a search goes. Steps are those of [`Work`].
#[derive(Clone, Copy)]
pub struct Settings {
    /// The gap that will do, as a fraction of what the bound gains over changing nothing.
    gap: f64,
    pub knapsack: Effort,
    column_steps: u64,
    /// For one short MILP, and for the whole of the last stage.
    pub milp_steps: u64,
    pub exact_steps: u64,
    /// After so many, no more branches are opened for parallel jobs.
    pub branching_steps: u64,
}

impl Settings {
    pub const PROOF: Self = Self {
        gap: 0.0,
        knapsack: Effort { tolerance: 0.0, steps: 3000 },
        column_steps: 60_000_000,
        milp_steps: 3_000_000,
        exact_steps: 300_000_000,
        branching_steps: 300_000_000,
    };

    pub const NEAR_BOUND: Self = Self {
        gap: 0.005,
        knapsack: Effort { tolerance: 0.001, steps: 60 },
        column_steps: 400_000_000,
        milp_steps: 500_000,
        exact_steps: 0,
        branching_steps: 5_000_000,
    };
}

pub struct Outcome {
    pub best: Scored,
    pub bound: f64,
}

pub fn greedy_only(model: &Model, work: &mut Work) -> Outcome {
    let mut search = Search::new(model, Settings::NEAR_BOUND, 0.0, work);
    search.greedy();
    search.finish()
}

/// `bonus` is the part of the objective that is not real, and that gaps and tolerances must not count.
pub fn all_stages(model: &Model, settings: Settings, bonus: f64, work: &mut Work) -> Outcome {
    let mut search = Search::new(model, settings, bonus, work);
    search.run();
    search.finish()
}

pub struct Search<'a> {
    pub model: &'a Model,
    pub settings: Settings,
    pub work: &'a mut Work,
    /// Always pruned.
    pub best: Scored,
    pub bound: DualBound,
    /// The one with the least bound so far.
    pub lagrangian: Option<Lagrangian>,
    /// The nodes that the LP left to rounding, in their turn.
    pub rounded: Vec<usize>,
    /// The objective if no node changes.
    unchanged: f64,
    bonus: f64,
}

impl<'a> Search<'a> {
    fn new(model: &'a Model, settings: Settings, bonus: f64, work: &'a mut Work) -> Self {
        let best = Scored::new(model, model.no_change());
        let mut bound = DualBound::new(model.budget);
        bound.lower([best.objective]);
        let unchanged = best.objective;
        Self {
            model,
            settings,
            work,
            best,
            bound,
            lagrangian: None,
            rounded: Vec::new(),
            unchanged,
            bonus,
        }
    }

    fn run(&mut self) {
        self.greedy();
        if !self.may_stop() {
            match fits_lp(self.model) {
                true => self.generate_and_round(),
                false => self.solve_aggregated(),
            }
        }
        let lost_much = self.model.nodes.len() <= MAX_MILP_NODES && !self.within(MAX_ROUNDING_LOSS);
        if (self.settings.exact_steps > 0 || lost_much) && !self.optimal() {
            self.exact();
        }
    }

    /// Only a proof excuses the other fill rules: the answer is never worse than any of them.
    fn greedy(&mut self) {
        let mut solutions = greedy::complete(self.model, &self.best);
        while !self.proved()
            && let Some(found) = solutions.next()
        {
            self.work.spend(GREEDY_STEPS + GREEDY_STEPS_PER_NODE * self.model.nodes.len() as u64);
            if self.consider(found) || self.lagrangian.is_none() {
                self.price_margins();
            }
        }
    }

    /// Gives up if the LP fails.
    fn generate_and_round(&mut self) {
        let (model, Some(first)) = (self.model, self.lagrangian.take()) else { return };
        let stop = StopRule {
            baseline: self.baseline(),
            gap: (self.settings.gap * LP_SHARE_OF_GAP).max(MIN_LP_GAP),
            effort: self.settings.knapsack,
            until: self.work.after(self.settings.column_steps),
        };
        let mut master = columns::begin(model, &self.best, &first);
        let best = columns::generate(model, &mut master, first, &mut self.bound, stop, self.work);
        let Some(lagrangian) = best else { return };
        let mut prices = lagrangian.prices.clone();
        self.lagrangian = Some(lagrangian);
        if self.may_stop() {
            return;
        }
        let mut assignment = model.no_change();
        columns::fix_integral(model, &mut master, &mut assignment, self.work);
        let mut left = master.sub.nodes.clone();
        while let Some(nodes) = columns::round_one(model, &mut master, &mut assignment) {
            left.retain(|node| !nodes.contains(node));
            self.rounded.extend(nodes);
            // In a small pool each node matters, so the rest are priced afresh after each.
            let sub = &master.sub;
            if self.settings.exact_steps > 0 && sub.budget > 0 && self.work.before(stop.until) {
                let all = sub.nodes.len();
                let first = pricing::price(model, sub, prices, stop.effort, all, self.work);
                let bound = &mut DualBound::new(sub.budget);
                let best = columns::generate(model, &mut master, first, bound, stop, self.work);
                let Some(best) = best else { return };
                prices = best.prices;
                columns::fix_integral(model, &mut master, &mut assignment, self.work);
            }
        }
        self.rounded.extend(left);
        let found = self.repair(Scored::new(model, assignment));
        self.consider(found);
    }

    /// Rounding may leave some of the budget, or a node with slots that others have since made
    /// useless. So the greedy search chooses again for each rounded node, the last first.
    /// If the LP left no node to rounding, `best` is returned as it is.
    fn repair(&mut self, mut best: Scored) -> Scored {
        let (model, until) = (self.model, self.work.after(MAX_REPAIR_STEPS));
        let mut improved = true;
        while std::mem::take(&mut improved) {
            for &node in self.rounded.iter().rev() {
                if !self.work.before(until) {
                    break;
                }
                let mut assignment = best.assignment.clone();
                assignment[node] = None;
                for found in greedy::complete(model, &Scored::new(model, assignment)) {
                    self.work.spend(SCORINGS_PER_COMPLETION * model.scoring_steps());
                    if found.beats(&best) {
                        (best, improved) = (found, true);
                    }
                }
            }
        }
        best
    }

    /// Searches a smaller model, and carries back its solution and its prices.
    fn solve_aggregated(&mut self) {
        let Some((smaller, class_of)) = aggregate(self.model) else { return };
        let mut inner = Search::new(&smaller, Settings::NEAR_BOUND, 0.0, self.work);
        inner.run();
        let (assignment, lagrangian) = (inner.best.assignment, inner.lagrangian);
        self.consider(Scored::new(self.model, assignment));
        if let Some(Lagrangian { prices, .. }) = lagrangian {
            self.price(class_of.iter().map(|&class| prices[class]).collect());
        }
    }

    /// Keeps a solution if it is the best so far, and says whether it was.
    pub fn consider(&mut self, found: Scored) -> bool {
        let better = found.beats(&self.best);
        if better {
            self.best = prune(self.model, found, self.work);
        }
        better
    }

    /// Bounds the optimum by the prices at which the best solution's slots would change hands.
    fn price_margins(&mut self) {
        let network = &self.model.network;
        let (low, high) =
            (self.best.flow.gain_of_one_more(network), self.best.flow.loss_of_one_fewer(network));
        let differ = low != high;
        self.price(low);
        if differ && !self.proved() {
            self.price(high);
        }
    }

    fn price(&mut self, prices: Vec<f64>) {
        let (model, effort) = (self.model, self.settings.knapsack);
        let lagrangian =
            pricing::price(model, &model.whole(), prices, effort, model.budget, self.work);
        self.bound.lower(lagrangian.bounds.iter().copied());
        if self.lagrangian.as_ref().is_none_or(|old| lagrangian.bound() < old.bound()) {
            self.lagrangian = Some(lagrangian);
        }
    }

    pub fn rounding(&self) -> f64 {
        let objective = self.best.objective;
        (EPSILON * (1.0 + (objective - self.bonus).abs())).max(SUMMATION_ERROR * objective.abs())
    }

    pub fn optimal(&self) -> bool {
        self.bound.overall() <= self.best.objective + self.rounding()
    }

    /// Optimal, and no solution with fewer changes does as well.
    fn proved(&self) -> bool {
        let fewer = self.bound.with_fewer_than(changed(&self.best.assignment));
        self.optimal() && fewer < self.best.objective - self.rounding()
    }

    fn may_stop(&mut self) -> bool {
        self.within(self.settings.gap) || !self.work.in_time()
    }

    /// The objective that gaps are measured from.
    fn baseline(&self) -> f64 {
        self.unchanged.max(self.bonus)
    }

    fn within(&self, gap: f64) -> bool {
        let bound = self.bound.overall();
        bound - self.best.objective <= gap * (bound - self.baseline()) || self.optimal()
    }

    fn finish(self) -> Outcome {
        let bound = if self.optimal() { self.best.objective } else { self.bound.overall() };
        Outcome { best: self.best, bound }
    }
}
