//! Changes the node that gains most, again and again, and never goes back.
//!
//! Nodes wait in a queue under a quick estimate from above, and only those at its head are tried.

use std::collections::BinaryHeap;

use super::allocation::Allocation;
use super::knapsack::Knapsack;
use super::model::{
    Amounts, Assignment, EPSILON, Model, Move, NodeGain, Pattern, Scored, changed, fitting, less,
    share,
};

/// How often the estimates' prices are renewed. Renewing them after each move would take time in
/// the square of the pool's size.
const MAX_REPRICINGS: usize = 12;

/// How many of a node's alternatives are tried.
const MAX_TRIES: usize = 3;

/// Estimates run high, so each move of a small budget is the best of so many nodes.
const COMPARED_NODES: usize = 3;

/// Ranks a slot by its gain, its size and the room that is left. The highest goes in first.
type FillRule = fn(f64, Amounts, Amounts) -> f64;

/// By gain for the share of the room, by gain alone, for each core, and for each megabyte.
const FILL_RULES: [FillRule; 4] = [
    |gain, size, room| gain / share(size, room),
    |gain, _, _| gain,
    |gain, size, _| gain / size[0].max(1) as f64,
    |gain, size, _| gain / size[1].max(1) as f64,
];

/// Spends what `start` leaves of the budget, once for each fill rule.
pub fn complete<'a>(model: &'a Model, start: &Scored) -> impl Iterator<Item = Scored> + use<'a> {
    let mut greedy = Greedy {
        model,
        allocation: Allocation::new(&model.network, start.flow.clone()),
        knapsack: Knapsack::default(),
        prices: Vec::new(),
        estimates: vec![None; model.patterns.len()],
    };
    greedy.reprice();
    let start = start.assignment.clone();
    let unchanged = (0..start.len()).filter(|&node| start[node].is_none());
    let gains = unchanged.map(|node| NodeGain { node, gain: greedy.estimate_gain(node) });
    let queue: Queue = gains.filter(|it| it.gain > EPSILON).map(|it| (it, 0)).collect();
    // With nothing to pack, the rules are all alike.
    let packs = model.patterns.iter().any(|pattern| pattern.pieces.len() > 1);
    FILL_RULES.into_iter().take(if packs { FILL_RULES.len() } else { 1 }).map(move |rule| {
        greedy.allocation.roll_back(0);
        Scored::new(model, greedy.run(start.clone(), queue.clone(), rule))
    })
}

/// Each estimate has the repricing that it dates from. Gains fall, so an old one is still a bound.
type Queue = BinaryHeap<(NodeGain, usize)>;

struct Greedy<'a> {
    model: &'a Model,
    allocation: Allocation<'a>,
    knapsack: Knapsack,
    /// For each class, the most that a slot gains, and how many jobs wait for one.
    prices: Vec<(f64, u32)>,
    /// For each pattern, its value at those prices, once that was asked for.
    estimates: Vec<Option<f64>>,
}

impl Greedy<'_> {
    fn run(&mut self, mut assignment: Assignment, mut queue: Queue, rule: FillRule) -> Assignment {
        let budget = self.model.budget - changed(&assignment);
        let batch = budget.div_ceil(MAX_REPRICINGS);
        let compared = if batch == 1 { COMPARED_NODES } else { 1 };
        for taken in 0..budget {
            if taken % batch == 0 && !self.reprice() {
                break;
            }
            let Some((best, change)) = self.best_node(&mut queue, taken / batch, compared, rule)
            else {
                break;
            };
            self.allocation.remove(&self.model.staying(best.node).fixed);
            self.allocation
                .add(self.model.patterns[change.alternative.pattern].slots(&change.counts));
            assignment[best.node] = Some(change);
        }
        assignment
    }

    /// Takes from the queue the best of the first `compared` nodes that really gain.
    fn best_node(
        &mut self,
        queue: &mut Queue,
        repricing: usize,
        mut compared: usize,
        rule: FillRule,
    ) -> Option<(NodeGain, Move)> {
        let mut best: Option<(NodeGain, Move)> = None;
        while let Some(&(head, dated)) = queue.peek() {
            if compared == 0 || best.as_ref().is_some_and(|best| best.0 > head) {
                break;
            }
            queue.pop();
            if dated < repricing {
                let gain = head.gain.min(self.estimate_gain(head.node));
                queue.extend((gain > EPSILON).then_some((NodeGain { gain, ..head }, repricing)));
            } else if let Some((gain, change)) = self.best_move(head.node, rule) {
                compared -= 1;
                let tried = NodeGain { gain, ..head };
                let beaten = match &best {
                    Some((leader, _)) if *leader > tried => Some(tried),
                    _ => best.replace((tried, change)).map(|old| old.0),
                };
                queue.extend(beaten.map(|beaten| (beaten, dated)));
            }
        }
        best
    }

    /// The best move found for an unchanged node, and its gain. Leaves the allocation as it was.
    fn best_move(&mut self, node: usize, rule: FillRule) -> Option<(f64, Move)> {
        let model = self.model;
        let alternatives = model.nodes[node].alternatives.iter();
        let mut ranked: Vec<_> =
            alternatives.map(|&it| (self.estimate(it.pattern) - it.cost, it)).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let start = self.allocation.mark();
        let loss = self.allocation.remove(&model.staying(node).fixed);
        let mut best: Option<(f64, Move)> = None;
        for (estimate, alternative) in ranked.into_iter().take(MAX_TRIES) {
            let to_beat = best.as_ref().map_or(0.0, |best| best.0) + EPSILON;
            // A node's own slots may free jobs that the estimate knows nothing of.
            if estimate <= to_beat && loss == 0.0 {
                break;
            }
            let mark = self.allocation.mark();
            let (value, counts) = self.fill(&model.patterns[alternative.pattern], rule);
            self.allocation.roll_back(mark);
            let gain = value - alternative.cost - loss;
            if gain > to_beat {
                best = Some((gain, Move { alternative, counts: counts.into() }));
            }
        }
        self.allocation.roll_back(start);
        best
    }

    /// Adds a pattern's slots to the allocation. Returns their gain, and each piece's count.
    fn fill(&mut self, pattern: &Pattern, rule: FillRule) -> (f64, Vec<u32>) {
        let (pieces, allocation) = (&pattern.pieces, &mut self.allocation);
        let mut gain = allocation.add(pattern.slots(&[]));
        let (mut room, mut counts) = (pattern.room, vec![0; pieces.len()]);
        let mut margins: Vec<_> = pieces.iter().map(|it| allocation.margin(it.class)).collect();
        loop {
            let ranks = pieces.iter().enumerate().filter_map(|(at, piece)| {
                let margin = margins[at].filter(|_| counts[at] < piece.max)?.gain;
                (fitting(piece.size, room, 1) > 0)
                    .then(|| (rule(margin, piece.size, room), at, margin))
            });
            // Of equals the last is the smallest.
            let Some((_, at, was)) = ranks.max_by(|a, b| a.0.total_cmp(&b.0)) else {
                return (gain, counts);
            };
            // Margins only fall as slots are added, so only the leader's is looked up again.
            let piece = &pieces[at];
            margins[at] = allocation.margin(piece.class);
            if let Some(margin) = margins[at].filter(|now| now.gain >= was) {
                let fit = fitting(piece.size, room, piece.max - counts[at]);
                let count = u64::from(fit).min(margin.count) as u32;
                gain += allocation.add([(piece.class, count)]);
                counts[at] += count;
                room = less(room, piece.size, count);
            }
        }
    }

    /// Returns whether any job is left that a slot could serve.
    fn reprice(&mut self) -> bool {
        let (network, allocation) = (&self.model.network, &self.allocation);
        let waiting = |curve: usize| network.curves[curve].jobs() - allocation.flow.served[curve];
        let price = |class| {
            let jobs = u32::try_from(network.curves_of(class).map(waiting).sum::<u64>());
            (allocation.margin(class).map_or(0.0, |it| it.gain), jobs.unwrap_or(u32::MAX))
        };
        self.prices = (0..network.costs.len()).map(price).collect();
        self.estimates.fill(None);
        self.prices.iter().any(|price| price.0 > 0.0)
    }

    fn estimate_gain(&mut self, node: usize) -> f64 {
        let node = &self.model.nodes[node];
        let gains = node.alternatives.iter().map(|it| self.estimate(it.pattern) - it.cost);
        gains.fold(0.0, f64::max) - self.estimate(node.stay)
    }

    fn estimate(&mut self, index: usize) -> f64 {
        *self.estimates[index].get_or_insert_with(|| {
            let (pattern, prices) = (&self.model.patterns[index], &self.prices);
            let sold = |(class, count): (usize, u32)| {
                prices[class].0 * f64::from(count.min(prices[class].1))
            };
            let packed = self.knapsack.load(pattern, |class| prices[class]).bound(0, pattern.room);
            pattern.slots(&[]).map(sold).sum::<f64>() + packed
        })
    }
}
