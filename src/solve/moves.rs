//! Single changes to a plan: which look promising, and what one really gains.

use std::cmp::Ordering;
use std::rc::Rc;

use super::knapsack::{Effort, Knapsack};
use super::market::Market;
use super::model::{Amounts, Change, EPSILON, Model, Pattern, Pick, Piece, fitting, less, share};

/// How a node's room is filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// First the slot that earns most for its share of the room that is left.
    Density,
    /// First the slot that earns most.
    Value,
    /// First the slot that earns most for each core.
    PerCore,
    /// First the slot that earns most for each megabyte.
    PerMegabyte,
    /// The best knapsack at the present margins, then by density.
    Knapsack,
}

impl Order {
    fn rank(self, margin: f64, size: Amounts, room: Amounts) -> f64 {
        match self {
            Self::Density | Self::Knapsack => margin / share(size, room),
            Self::Value => margin,
            Self::PerCore => margin / size[0].max(1) as f64,
            Self::PerMegabyte => margin / size[1].max(1) as f64,
        }
    }
}

/// A node, with a guess from above at what changing it gains.
#[derive(Clone, Copy, Debug)]
pub struct Lead {
    pub node: usize,
    pub gain: f64,
}

/// The greater is the one that gains more, or else the lower node.
impl Ord for Lead {
    fn cmp(&self, other: &Self) -> Ordering {
        self.gain.total_cmp(&other.gain).then(other.node.cmp(&self.node))
    }
}

impl PartialOrd for Lead {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Lead {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Lead {}

pub struct Mover<'a> {
    model: &'a Model,
    pub market: Market<'a>,
    knapsack: Knapsack,
    /// For guessing: each class's price and takers, and each pattern's worth (NaN until asked).
    terms: Vec<(f64, u32)>,
    worths: Vec<f64>,
    margins: Vec<Option<(f64, u64)>>,
    counts: Vec<u32>,
    ranked: Vec<(f64, Change)>,
    surveyed: u64,
}

impl<'a> Mover<'a> {
    pub fn new(model: &'a Model, market: Market<'a>) -> Self {
        Self {
            model,
            market,
            knapsack: Knapsack::default(),
            terms: vec![(0.0, 0); model.demand.costs.len()],
            worths: vec![f64::NAN; model.patterns.len()],
            margins: Vec::new(),
            counts: Vec::new(),
            ranked: Vec::new(),
            surveyed: 0,
        }
    }

    /// The work done so far.
    pub fn steps(&self) -> u64 {
        self.market.steps + self.surveyed + super::work::RELAXATION * self.knapsack.steps
    }

    /// Sets the terms that guesses rest on: the most that a slot in a class fetches, and how many
    /// can be sold. Returns whether any fetches anything.
    pub fn reprice(&mut self, terms: impl Fn(&mut Market<'a>, usize) -> (f64, u32)) -> bool {
        (0..self.terms.len()).for_each(|class| self.terms[class] = terms(&mut self.market, class));
        self.worths.fill(f64::NAN);
        self.surveyed += 2 * self.model.demand.links.len() as u64;
        self.terms.iter().any(|terms| terms.0 > 0.0)
    }

    /// Those of `nodes` that may gain from a change.
    pub fn leads(&mut self, nodes: impl Iterator<Item = usize>) -> Vec<Lead> {
        let leads = nodes.map(|node| Lead { node, gain: self.guess_gain(node) });
        leads.filter(|lead| lead.gain > EPSILON).collect()
    }

    pub fn guess_gain(&mut self, node: usize) -> f64 {
        let node = &self.model.nodes[node];
        self.surveyed += 10 + node.changes.len() as u64;
        let best = node.changes.iter().map(|change| self.guess(change)).fold(0.0, f64::max);
        best - self.worth(node.stay)
    }

    fn guess(&mut self, change: &Change) -> f64 {
        self.worth(change.pattern) - change.cost
    }

    fn worth(&mut self, index: usize) -> f64 {
        if self.worths[index].is_nan() {
            let pattern = &self.model.patterns[index];
            let terms = |class: usize| self.terms[class];
            let sold = |&(class, count): &(usize, u32)| {
                terms(class).0 * f64::from(count.min(terms(class).1))
            };
            self.worths[index] = pattern.fixed.iter().map(sold).sum();
            if !pattern.pieces.is_empty() {
                self.worths[index] += self.knapsack.load(pattern, terms).ceiling(0, pattern.room);
            }
        }
        self.worths[index]
    }

    /// The best change found for an unchanged node, and its gain. Tries at most `tries` candidates, as
    /// the guesses rank them, and leaves the market as it was.
    pub fn best(&mut self, node: usize, orders: &[Order], tries: usize) -> Option<(f64, Pick)> {
        let model = self.model;
        let mut ranked = std::mem::take(&mut self.ranked);
        ranked.clear();
        ranked.extend(model.nodes[node].changes.iter().map(|change| (self.guess(change), *change)));
        let start = self.market.mark();
        let loss = self.market.remove(model.staying(node).slots(&[]));
        let mut best: Option<(f64, Pick)> = None;
        for _ in 0..tries {
            let Some(top) = (0..ranked.len()).min_by(|&a, &b| ranked[b].0.total_cmp(&ranked[a].0))
            else {
                break;
            };
            let (guess, change) = ranked.remove(top);
            let pattern = &model.patterns[change.pattern];
            for &order in &orders[..if pattern.pieces.len() > 1 { orders.len() } else { 1 }] {
                let bar = best.as_ref().map_or(0.0, |best| best.0) + EPSILON;
                // A node's own slots may free jobs that the guess knows nothing of.
                if guess <= bar && loss == 0.0 {
                    break;
                }
                let mark = self.market.mark();
                let gain = self.fill(pattern, order) - change.cost - loss;
                self.market.roll_back(mark);
                if gain > bar {
                    best = Some((gain, Pick { change, counts: Rc::from(&self.counts[..]) }));
                }
            }
        }
        self.market.roll_back(start);
        self.ranked = ranked;
        best
    }

    /// Puts a change into the market, and returns its gain.
    pub fn take(&mut self, node: usize, pick: &Pick) -> f64 {
        let loss = self.market.remove(self.model.staying(node).slots(&[]));
        let made = self.model.patterns[pick.change.pattern].slots(&pick.counts);
        self.market.add(made) - loss - pick.change.cost
    }

    /// Takes a change out of the market, and returns what it was gaining.
    pub fn undo(&mut self, node: usize, pick: &Pick) -> f64 {
        let loss = self.market.remove(self.model.patterns[pick.change.pattern].slots(&pick.counts));
        loss - self.market.add(self.model.staying(node).slots(&[])) - pick.change.cost
    }

    /// Adds a pattern's slots to the market, leaves their counts in `counts`, and returns the gain.
    fn fill(&mut self, pattern: &Pattern, order: Order) -> f64 {
        let mut gain = self.market.add(pattern.slots(&[]));
        let mut room = pattern.room;
        self.counts.clear();
        self.counts.resize(pattern.pieces.len(), 0);
        self.margins.clear();
        self.margins.extend(pattern.pieces.iter().map(|piece| self.market.margin(piece.class)));
        if order == Order::Knapsack {
            let terms = |class| {
                let margin = pattern.pieces.iter().position(|piece| piece.class == class);
                (margin.and_then(|at| self.margins[at]).map_or(0.0, |margin| margin.0), u32::MAX)
            };
            let effort = Effort { tolerance: 1e-3, steps: 30 };
            let packing = self.knapsack.load(pattern, terms).pack(pattern, effort);
            for (at, piece) in pattern.pieces.iter().enumerate() {
                let (count, earned) = self.market.add_useful(piece.class, packing.counts[at]);
                (self.counts[at], room) = (count, less(room, piece.size, count));
                gain += earned;
            }
        }
        // Margins only fall as slots are added, so only the leader's needs to be looked up again.
        loop {
            let open =
                |at: usize, piece: &Piece| fitting(piece.size, room, piece.most - self.counts[at]);
            let ranks = pattern.pieces.iter().enumerate().filter_map(|(at, piece)| {
                let (margin, _) = self.margins[at]?;
                let fits = self.counts[at] < piece.most && (0..3).all(|r| piece.size[r] <= room[r]);
                fits.then(|| (order.rank(margin, piece.size, room), at, margin))
            });
            // Of equals the last is the smallest.
            let Some((_, at, was)) = ranks.max_by(|a, b| a.0.total_cmp(&b.0)) else { return gain };
            let piece = &pattern.pieces[at];
            self.margins[at] = self.market.margin(piece.class);
            if let Some((_, lasts)) = self.margins[at].filter(|now| now.0 >= was) {
                let most = u64::from(open(at, piece)).min(lasts) as u32;
                let (count, earned) = self.market.add_useful(piece.class, most);
                self.counts[at] += count;
                room = less(room, piece.size, count);
                gain += earned;
            }
        }
    }
}
