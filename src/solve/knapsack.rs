//! The best pieces for one node at given prices: a knapsack in cores, memory and GPUs.
//!
//! Branching on whole counts keeps memory exact to the megabyte, where a table would round it.

use super::model::{Amounts, Pattern, fitting, less};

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
    pub worth: f64,
    /// No packing is worth more.
    pub ceiling: f64,
}

#[derive(Clone, Copy)]
struct Good {
    piece: usize,
    size: Amounts,
    weight: [f64; 3],
    price: f64,
    most: u32,
}

/// Reusable working space.
#[derive(Default)]
pub struct Knapsack {
    goods: Vec<Good>,
    /// The last relaxation's count of each good.
    levels: Vec<f64>,
    trial: Vec<u32>,
    counts: Vec<u32>,
    best: f64,
    ceiling: f64,
    tolerance: f64,
    stop_at: u64,
    /// Relaxations solved so far: the measure of work.
    pub steps: u64,
}

impl Knapsack {
    /// Loads a pattern's pieces. `terms` gives a class's price, and the most slots that fetch it.
    pub fn load(&mut self, pattern: &Pattern, terms: impl Fn(usize) -> (f64, u32)) -> &mut Self {
        self.goods.clear();
        for (at, piece) in pattern.pieces.iter().enumerate() {
            let (price, most) = terms(piece.class);
            if price > 0.0 && most > 0 {
                let (size, most) = (piece.size, most.min(piece.most));
                self.goods.push(Good {
                    piece: at,
                    size,
                    weight: size.map(|a| a as f64),
                    price,
                    most,
                });
            }
        }
        self.levels.resize(self.goods.len(), 0.0);
        self
    }

    /// No packing of the pieces from the `first` on is worth more than this.
    pub fn ceiling(&mut self, first: usize, room: Amounts) -> f64 {
        self.relax(self.goods.partition_point(|good| good.piece < first), room)
    }

    /// Packs the pattern that was loaded.
    pub fn pack(&mut self, pattern: &Pattern, effort: Effort) -> Packing<'_> {
        for counts in [&mut self.trial, &mut self.counts] {
            counts.clear();
            counts.resize(pattern.pieces.len(), 0);
        }
        (self.best, self.ceiling, self.tolerance) = (0.0, 0.0, effort.tolerance);
        self.stop_at = self.steps + effort.steps + self.goods.len() as u64;
        self.branch(0, pattern.room, 0.0, None);
        Packing { counts: &self.counts, worth: self.best, ceiling: self.ceiling.max(self.best) }
    }

    /// Tries each count of the good at `depth`, outward from the relaxation's. The bound is concave
    /// in that count, so each direction ends at the first branch that returns false.
    fn branch(&mut self, depth: usize, room: Amounts, worth: f64, known: Option<f64>) -> bool {
        let Some(&good) = self.goods.get(depth) else {
            let better = worth > self.best;
            if better {
                self.best = worth;
                self.counts.copy_from_slice(&self.trial);
            }
            return better;
        };
        let bound = known.unwrap_or_else(|| worth + self.relax(depth, room));
        if self.leaves(bound) {
            return false;
        }
        let most = fitting(good.size, room, good.most);
        let level = self.levels[depth];
        let start = ((level + 1e-9) as u32).min(most);
        // If this count is whole, the relaxation just solved is also that of the first branch.
        let mut known = ((level - f64::from(start)).abs() < 1e-9).then_some(bound);
        let mut visit = |this: &mut Self, count: u32| {
            this.trial[good.piece] = count;
            let (room, worth) =
                (less(room, good.size, count), worth + good.price * f64::from(count));
            this.branch(depth + 1, room, worth, known.take()) && !this.leaves(bound)
        };
        if depth + 1 == self.goods.len() {
            self.trial[good.piece] = most;
            self.branch(depth + 1, room, worth + good.price * f64::from(most), None);
            return true;
        }
        let (mut down, mut up) = (Some(start), start.checked_add(1).filter(|&up| up <= most));
        while down.is_some() || up.is_some() {
            down = down.filter(|&count| visit(self, count)).and_then(|count| count.checked_sub(1));
            if self.leaves(bound) {
                break;
            }
            up = up.filter(|&count| visit(self, count) && count < most).map(|count| count + 1);
        }
        true
    }

    /// Whether to give up a branch, which then counts towards the ceiling.
    fn leaves(&mut self, bound: f64) -> bool {
        let leave = bound <= self.best * (1.0 + self.tolerance) || self.steps > self.stop_at;
        if leave {
            self.ceiling = self.ceiling.max(bound);
        }
        leave
    }

    /// The knapsack over the goods from `first` on, with fractions allowed: a simplex of three
    /// rows. The result is read from the resources' prices, so it is a bound whatever the rounding.
    /// Goods too large for the room stay in: without them the bound would not be concave.
    fn relax(&mut self, first: usize, room: Amounts) -> f64 {
        const TINY: f64 = 1e-11;
        self.steps += 1;
        let (goods, levels) = (&self.goods[first..], &mut self.levels[first..]);
        let dot = |a: [f64; 3], b: [f64; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        let whole = room.map(|amount| amount as f64);
        levels.fill(0.0);
        // Columns from `slack` on stand for the three resources left unused.
        let slack = goods.len();
        let mut basis = [slack, slack + 1, slack + 2];
        let mut inverse = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
        let (mut basic, mut duals) = (whole, [0.0; 3]);
        for _ in 0..4 * slack + 8 {
            let (mut entering, mut steepest) = (None, 0.0);
            for (at, good) in goods.iter().enumerate() {
                let profit = good.price - dot(duals, good.weight);
                let slope = if levels[at] > 0.0 { -profit } else { profit };
                let reach = slope * f64::from(good.most);
                if reach > steepest && slope > TINY * good.price && !basis.contains(&at) {
                    (entering, steepest) = (Some((at, profit)), reach);
                }
            }
            let unused = || (0..3).find(|&r| duals[r] < 0.0 && !basis.contains(&(slack + r)));
            let entering = entering.or_else(|| unused().map(|r| (slack + r, -duals[r])));
            let Some((column, profit)) = entering else { break };
            let limit = |at: usize| goods.get(at).map_or(f64::INFINITY, |good| good.most.into());
            let rates = match goods.get(column) {
                Some(good) => inverse.map(|row| dot(row, good.weight)),
                None => inverse.map(|row| row[column - slack]),
            };
            let way = profit.signum();
            let (mut step, mut leaving) = (limit(column), None);
            for row in (0..3).filter(|&row| rates[row].abs() > TINY) {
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
            (0..3).for_each(|row| basic[row] -= way * step * rates[row]);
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
            for r in 0..3 {
                duals[r] += profit * pivot[r];
                (0..3).for_each(|other| inverse[other][r] -= rates[other] * pivot[r]);
            }
            inverse[row] = pivot;
        }
        for (column, level) in basis.into_iter().zip(basic).filter(|basic| basic.0 < slack) {
            levels[column] = level;
        }
        let duals = duals.map(|dual| dual.max(0.0));
        let excess =
            |good: &Good| (good.price - dot(duals, good.weight)).max(0.0) * f64::from(good.most);
        dot(duals, whole) + goods.iter().map(excess).sum::<f64>()
    }
}
