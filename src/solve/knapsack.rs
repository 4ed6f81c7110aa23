//! The best pieces for one node at given prices: a knapsack in several resources.
//!
//! Branching on whole counts keeps memory exact to the megabyte, where a table would round it.

use std::array::from_fn;

use super::model::{Amounts, EPSILON, Pattern, RESOURCES, fitting, less};

type Vector = [f64; RESOURCES];

/// The simplex has no rule against cycling, so its pivots are limited. Its result is a bound even so.
const MAX_PIVOTS_PER_PIECE: usize = 4;
const SPARE_PIVOTS: usize = 8;

/// How hard to try.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// Branches that could add less than this fraction are left.
    pub tolerance: f64,
    /// Relaxations after the first packing is found.
    pub steps: u64,
}

pub struct Packing<'a> {
    pub counts: &'a [u32],
    pub value: f64,
    /// No packing is worth more.
    pub bound: f64,
}

#[derive(Clone, Copy)]
struct PricedPiece {
    piece: usize,
    size: Amounts,
    weight: Vector,
    price: f64,
    max: u32,
}

/// Reusable working space.
#[derive(Default)]
pub struct Knapsack {
    pieces: Vec<PricedPiece>,
    /// The last relaxation's count of each piece.
    levels: Vec<f64>,
    trial: Vec<u32>,
    counts: Vec<u32>,
    best: f64,
    bound: f64,
    tolerance: f64,
    stop_at: u64,
    /// Relaxations solved so far: the measure of work.
    pub steps: u64,
}

impl Knapsack {
    /// Loads a pattern's pieces. `terms` gives a class's price, and the most slots that fetch it.
    pub fn load(&mut self, pattern: &Pattern, terms: impl Fn(usize) -> (f64, u32)) -> &mut Self {
        self.pieces.clear();
        for (at, piece) in pattern.pieces.iter().enumerate() {
            let (price, max) = terms(piece.class);
            if price > 0.0 && max > 0 {
                let (size, max) = (piece.size, max.min(piece.max));
                self.pieces.push(PricedPiece {
                    piece: at,
                    size,
                    weight: size.map(|a| a as f64),
                    price,
                    max,
                });
            }
        }
        self.levels.resize(self.pieces.len(), 0.0);
        self
    }

    /// No packing of the pieces from the `first` on is worth more than this.
    pub fn bound(&mut self, first: usize, room: Amounts) -> f64 {
        self.relax(self.pieces.partition_point(|priced| priced.piece < first), room)
    }

    /// Packs the pattern that was loaded.
    pub fn pack(&mut self, pattern: &Pattern, effort: Effort) -> Packing<'_> {
        for counts in [&mut self.trial, &mut self.counts] {
            counts.clear();
            counts.resize(pattern.pieces.len(), 0);
        }
        (self.best, self.bound, self.tolerance) = (0.0, 0.0, effort.tolerance);
        self.stop_at = self.steps + effort.steps + self.pieces.len() as u64;
        self.branch(0, pattern.room, 0.0, None);
        Packing { counts: &self.counts, value: self.best, bound: self.bound.max(self.best) }
    }

    /// Tries each count of the piece at `depth`, outward from the relaxation's. The bound is concave
    /// in that count, so each direction ends at the first branch that returns false.
    fn branch(&mut self, depth: usize, room: Amounts, value: f64, known: Option<f64>) -> bool {
        let Some(&priced) = self.pieces.get(depth) else {
            let better = value > self.best;
            if better {
                self.best = value;
                self.counts.copy_from_slice(&self.trial);
            }
            return better;
        };
        let bound = known.unwrap_or_else(|| value + self.relax(depth, room));
        if self.prunes(bound) {
            return false;
        }
        let max = fitting(priced.size, room, priced.max);
        let level = self.levels[depth];
        let start = ((level + EPSILON) as u32).min(max);
        // If this count is whole, the relaxation just solved is also that of the first branch.
        let mut known = ((level - f64::from(start)).abs() < EPSILON).then_some(bound);
        let mut visit = |this: &mut Self, count: u32| {
            this.trial[priced.piece] = count;
            let (room, value) =
                (less(room, priced.size, count), value + priced.price * f64::from(count));
            this.branch(depth + 1, room, value, known.take()) && !this.prunes(bound)
        };
        if depth + 1 == self.pieces.len() {
            self.trial[priced.piece] = max;
            self.branch(depth + 1, room, value + priced.price * f64::from(max), None);
            return true;
        }
        let (mut down, mut up) = (Some(start), start.checked_add(1).filter(|&up| up <= max));
        while down.is_some() || up.is_some() {
            down = down.filter(|&count| visit(self, count)).and_then(|count| count.checked_sub(1));
            if self.prunes(bound) {
                break;
            }
            up = up.filter(|&count| visit(self, count) && count < max).map(|count| count + 1);
        }
        true
    }

    /// Whether to give up a branch, which then counts towards the bound.
    fn prunes(&mut self, bound: f64) -> bool {
        let prune = bound <= self.best * (1.0 + self.tolerance) || self.steps > self.stop_at;
        if prune {
            self.bound = self.bound.max(bound);
        }
        prune
    }

    /// The knapsack over the pieces from `first` on, with fractions allowed: a simplex with a row
    /// for each resource. The result is read from the duals, so it is a bound whatever the rounding.
    /// Pieces too large for the room stay in: without them the bound would not be concave.
    fn relax(&mut self, first: usize, room: Amounts) -> f64 {
        const TINY: f64 = 1e-11;
        self.steps += 1;
        let (pieces, levels) = (&self.pieces[first..], &mut self.levels[first..]);
        let dot = |a: Vector, b: Vector| (0..RESOURCES).map(|r| a[r] * b[r]).sum::<f64>();
        let whole = room.map(|amount| amount as f64);
        levels.fill(0.0);
        // Columns from `slack` on stand for the resources left unused.
        let slack = pieces.len();
        let mut basis: [usize; RESOURCES] = from_fn(|r| slack + r);
        let mut inverse: [Vector; RESOURCES] = from_fn(|row| from_fn(|r| f64::from(r == row)));
        let (mut basic, mut duals) = (whole, [0.0; RESOURCES]);
        for _ in 0..MAX_PIVOTS_PER_PIECE * slack + SPARE_PIVOTS {
            let (mut entering, mut steepest) = (None, 0.0);
            for (at, priced) in pieces.iter().enumerate() {
                let profit = priced.price - dot(duals, priced.weight);
                let slope = if levels[at] > 0.0 { -profit } else { profit };
                let reach = slope * f64::from(priced.max);
                if reach > steepest && slope > TINY * priced.price && !basis.contains(&at) {
                    (entering, steepest) = (Some((at, profit)), reach);
                }
            }
            let unused =
                || (0..RESOURCES).find(|&r| duals[r] < 0.0 && !basis.contains(&(slack + r)));
            let entering = entering.or_else(|| unused().map(|r| (slack + r, -duals[r])));
            let Some((column, profit)) = entering else { break };
            let limit =
                |at: usize| pieces.get(at).map_or(f64::INFINITY, |priced| priced.max.into());
            let rates = match pieces.get(column) {
                Some(priced) => inverse.map(|row| dot(row, priced.weight)),
                None => inverse.map(|row| row[column - slack]),
            };
            let way = profit.signum();
            let (mut step, mut leaving) = (limit(column), None);
            for row in (0..RESOURCES).filter(|&row| rates[row].abs() > TINY) {
                let rate = way * rates[row];
                let stop = if rate > 0.0 { 0.0 } else { limit(basis[row]) };
                let until = (basic[row] - stop) / rate;
                if until < step {
                    (step, leaving) = (until.max(0.0), Some((row, stop)));
                }
            }
            if !step.is_finite() {
                break;
            }
            (0..RESOURCES).for_each(|row| basic[row] -= way * step * rates[row]);
            let level = levels.get(column).unwrap_or(&0.0) + way * step;
            let Some((row, stop)) = leaving else {
                levels[column] = level;
                continue;
            };
            if let Some(left) = levels.get_mut(basis[row]) {
                *left = stop;
            }
            (basis[row], basic[row]) = (column, level);
            let scale = rates[row].recip();
            let pivot = inverse[row].map(|entry| entry * scale);
            for r in 0..RESOURCES {
                duals[r] += profit * pivot[r];
                (0..RESOURCES).for_each(|other| inverse[other][r] -= rates[other] * pivot[r]);
            }
            inverse[row] = pivot;
        }
        for (column, level) in basis.into_iter().zip(basic).filter(|basic| basic.0 < slack) {
            levels[column] = level;
        }
        let duals = duals.map(|dual| dual.max(0.0));
        let excess = |priced: &PricedPiece| {
            (priced.price - dot(duals, priced.weight)).max(0.0) * f64::from(priced.max)
        };
        dot(duals, whole) + pieces.iter().map(excess).sum::<f64>()
    }
}
