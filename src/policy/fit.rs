//! Chooses the few slot types that cover a demand with the least waste.
//!
//! This is facility location: each request goes to the cheapest type that holds it. Types are added
//! greedily and then swapped one at a time while that helps. Covering a request always comes before
//! saving waste, since a job with no type never runs.

use std::collections::{BTreeMap, BTreeSet};

use crate::units::Size;

/// Requests are merged into at most about this many bins, which bounds the search.
const MAX_BINS: usize = 64;

/// Swapping settles in two or three passes. This bounds it regardless.
const MAX_PASSES: usize = 6;

/// Swapping can settle short of the best, so the search starts again from other first types. This
/// much work allows every start for a dozen requests, where one type more or less matters most.
const RESTART_WORK: usize = 200_000;

/// How well some types suit a demand. Each is a fraction of the demand's weight.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Coverage {
    /// Fits in one of the types.
    pub covered: f64,
    /// Fits in no node.
    pub too_large: f64,
    /// Of the room that the covered requests are given, the part that they did not ask for.
    pub waste: f64,
}

/// At most `most` sizes, commonest first, each of which fits one of `nodes`. A request that fits no
/// node is ignored, and one is left without a type only if `most` is too few for unlike hardware.
pub fn choose_types(demand: &[(Size, f64)], nodes: &[Size], most: usize) -> Vec<Size> {
    choose_beside(&[], demand, nodes, most)
}

/// As [`choose_types`], where the `fixed` types are there already. They are not in the result.
pub fn choose_beside(
    fixed: &[Size],
    demand: &[(Size, f64)],
    nodes: &[Size],
    most: usize,
) -> Vec<Size> {
    let hardware = Hardware::of(nodes);
    let search = Search::new(demand, &hardware);
    let base: Vec<_> = fixed.iter().map(|size| (*size, hardware.cost(*size))).collect();
    let mut chosen = search.grown(&base, None, most);
    let work = (search.candidates.len() * search.bins.len()).saturating_mul(most.saturating_pow(2));
    for first in search.candidates.iter().take(RESTART_WORK.checked_div(work).unwrap_or(0)) {
        let other = search.grown(&base, Some(*first), most);
        if search.score(&other).beats(search.score(&chosen)) {
            chosen = other;
        }
    }
    search.by_use(&chosen).into_iter().filter(|size| !fixed.contains(size)).collect()
}

pub fn coverage(demand: &[(Size, f64)], nodes: &[Size], types: &[Size]) -> Coverage {
    let hardware = Hardware::of(nodes);
    let (mut all, mut covered, mut too_large, mut asked, mut given) = (0.0, 0.0, 0.0, 0.0, 0.0);
    for &(size, weight) in demand {
        all += weight;
        let holders = types.iter().filter(|kind| size.fits_in(**kind) && hardware.holds(**kind));
        if let Some(cost) = holders.map(|kind| hardware.cost(*kind)).min_by(f64::total_cmp) {
            covered += weight;
            asked += weight * hardware.cost(size);
            given += weight * cost;
        } else if !hardware.holds(size) {
            too_large += weight;
        }
    }
    let ratio = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
    Coverage {
        covered: ratio(covered, all),
        too_large: ratio(too_large, all),
        waste: ratio(given - asked, given),
    }
}

struct Hardware {
    /// The sizes of node that no other size contains.
    largest: Vec<Size>,
    /// The pool's cores, megabytes and GPUs.
    totals: [f64; 3],
}

impl Hardware {
    fn of(nodes: &[Size]) -> Self {
        let mut largest: Vec<Size> = Vec::new();
        // In descending order, a size comes after every size that contains it.
        for node in nodes.iter().collect::<BTreeSet<_>>().into_iter().rev() {
            if !largest.iter().any(|other| node.fits_in(*other)) {
                largest.push(*node);
            }
        }
        let total =
            |resource: usize| nodes.iter().map(|node| node.amounts()[resource] as f64).sum();
        Self { largest, totals: [0, 1, 2].map(total) }
    }

    fn holder(&self, size: Size) -> Option<usize> {
        self.largest.iter().position(|node| size.fits_in(*node))
    }

    fn holds(&self, size: Size) -> bool {
        self.holder(size).is_some()
    }

    /// The share of the pool that a slot takes. Its scarcest resource limits how many there can
    /// be, and the rest is still lost to slots of other types, so both count.
    fn cost(&self, size: Size) -> f64 {
        let amounts = size.amounts().into_iter().zip(self.totals);
        let shares = amounts.map(|(part, all)| part as f64 / all.max(1.0));
        shares.clone().fold(0.0, f64::max) + shares.sum::<f64>() / 2.0
    }
}

/// The weight left without a type, and then the cost of the rest. Lower is better.
#[derive(Clone, Copy)]
struct Score(f64, f64);

impl Score {
    fn beats(self, other: Self) -> bool {
        let below = |a: f64, b: f64| a < b * (1.0 - 1e-12);
        below(self.0, other.0) || (!below(other.0, self.0) && below(self.1, other.1))
    }
}

/// A size, and its cost.
type Candidate = (Size, f64);

struct Search {
    bins: Vec<(Size, f64)>,
    candidates: Vec<Candidate>,
}

impl Search {
    fn new(demand: &[(Size, f64)], hardware: &Hardware) -> Self {
        let bins = bins(demand, hardware);
        // A best type is exactly as large as some request in each resource.
        let covers = |with: &BTreeSet<Size>| -> BTreeSet<Size> {
            let pairs =
                with.iter().flat_map(|size| bins.iter().map(|(bin, _)| size.max_each(*bin)));
            pairs.filter(|size| hardware.holds(*size)).collect()
        };
        let mut sizes = covers(&bins.iter().map(|(size, _)| *size).collect());
        if sizes.iter().any(|size| size.gpus.0 > 0) {
            sizes = covers(&sizes);
        }
        Self {
            bins,
            candidates: sizes.into_iter().map(|size| (size, hardware.cost(size))).collect(),
        }
    }

    /// For each bin, the cheapest of `chosen` that holds it.
    fn assign(&self, chosen: &[Candidate]) -> Vec<Option<Candidate>> {
        let cheapest = |bin: Size| {
            let holders = chosen.iter().filter(|(size, _)| bin.fits_in(*size));
            holders.min_by(|a, b| a.1.total_cmp(&b.1)).copied()
        };
        self.bins.iter().map(|(bin, _)| cheapest(*bin)).collect()
    }

    fn score_with(&self, assigned: &[Option<Candidate>], extra: Option<Candidate>) -> Score {
        let mut score = Score(0.0, 0.0);
        for (&(bin, weight), held) in self.bins.iter().zip(assigned) {
            let mut cost = held.map_or(f64::INFINITY, |(_, cost)| cost);
            if let Some((size, lower)) = extra
                && lower < cost
                && bin.fits_in(size)
            {
                cost = lower;
            }
            if cost.is_finite() { score.1 += weight * cost } else { score.0 += weight }
        }
        score
    }

    fn score(&self, chosen: &[Candidate]) -> Score {
        self.score_with(&self.assign(chosen), None)
    }

    /// The candidate that scores best beside `others`, if it beats `bar`.
    fn best_beside(&self, others: &[Candidate], mut bar: Score) -> Option<Candidate> {
        let assigned = self.assign(others);
        let mut best = None;
        for &candidate in &self.candidates {
            let score = self.score_with(&assigned, Some(candidate));
            if score.beats(bar) {
                (bar, best) = (score, Some(candidate));
            }
        }
        best
    }

    /// `fixed`, then `first`, then the best to add, up to `most` beside `fixed`.
    fn grown(&self, fixed: &[Candidate], first: Option<Candidate>, most: usize) -> Vec<Candidate> {
        let mut chosen: Vec<_> = fixed.iter().copied().chain(first).collect();
        while chosen.len() - fixed.len() < most
            && let Some(better) = self.best_beside(&chosen, self.score(&chosen))
        {
            chosen.push(better);
            // Swapping now would only lead back to the plain greedy choice.
            if first.is_none() {
                self.swap(&mut chosen, fixed.len());
            }
        }
        self.swap(&mut chosen, fixed.len());
        chosen
    }

    /// Improves all but the first `fixed` of `chosen`.
    fn swap(&self, chosen: &mut [Candidate], fixed: usize) {
        for _ in 0..MAX_PASSES {
            let mut settled = true;
            for index in fixed..chosen.len() {
                let others = [&chosen[..index], &chosen[index + 1..]].concat();
                if let Some(better) = self.best_beside(&others, self.score(chosen)) {
                    (chosen[index], settled) = (better, false);
                }
            }
            if settled {
                break;
            }
        }
    }

    /// Those of `chosen` that are used, the most used first.
    fn by_use(&self, chosen: &[Candidate]) -> Vec<Size> {
        let assigned = self.assign(chosen).into_iter().zip(&self.bins);
        commonest_first(assigned.filter_map(|(held, (_, weight))| Some((held?.0, *weight))))
    }
}

/// Each size once, by descending total weight, and then by size.
pub fn commonest_first(weighted: impl IntoIterator<Item = (Size, f64)>) -> Vec<Size> {
    let mut totals = BTreeMap::<Size, f64>::new();
    for (size, weight) in weighted {
        *totals.entry(size).or_default() += weight;
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by(|a, b| b.1.total_cmp(&a.1));
    totals.into_iter().map(|(size, _)| size).collect()
}

/// The requests that some node holds. Where they are many, the heaviest stay exact and the others
/// merge with their neighbours on a logarithmic grid, each bin as large as its largest member.
fn bins(demand: &[(Size, f64)], hardware: &Hardware) -> Vec<(Size, f64)> {
    let least = Size::new(1, 1, 0);
    let wanted = demand.iter().filter(|(_, weight)| *weight > 0.0 && weight.is_finite());
    let wanted: Vec<_> = wanted
        .map(|(size, weight)| (size.max_each(least), *weight))
        .filter_map(|(size, weight)| Some((size, weight, hardware.holder(size)?)))
        .collect();
    let sizes = commonest_first(wanted.iter().map(|(size, weight, _)| (*size, *weight)));
    let exact = if sizes.len() <= MAX_BINS { MAX_BINS } else { MAX_BINS / 2 };
    let exact: BTreeSet<_> = sizes.into_iter().take(exact).collect();
    let mut bins = BTreeMap::new();
    for steps_a_doubling in [8.0, 4.0, 2.0, 1.0, 0.5, 0.25, 0.125] {
        bins.clear();
        for &(size, weight, holder) in &wanted {
            let step = |amount: u64| ((amount as f64).log2() * steps_a_doubling).ceil() as i64;
            // Members that one node holds have a cover that it holds too.
            let key = (exact.get(&size), holder, size.amounts().map(step));
            let bin = bins.entry(key).or_insert((size, 0.0));
            *bin = (bin.0.max_each(size), bin.1 + weight);
        }
        if bins.len() <= MAX_BINS {
            break;
        }
    }
    bins.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gb(cpus: u32, memory: u64) -> Size {
        Size::new(cpus, memory * 1024, 0)
    }

    #[test]
    fn few_requests_get_their_own_sizes_commonest_first() {
        let demand = [(gb(1, 16), 5.0), (gb(1, 2), 90.0), (gb(8, 16), 20.0)];
        assert_eq!(choose_types(&demand, &[gb(16, 64)], 5), [gb(1, 2), gb(8, 16), gb(1, 16)]);
    }

    #[test]
    fn one_type_covers_requests_that_are_large_in_different_ways() {
        let demand = [(gb(1, 16), 1.0), (gb(8, 2), 1.0), (Size::new(1, 1024, 1), 1.0)];
        assert_eq!(choose_types(&demand, &[Size::new(16, 65536, 2)], 1), [Size::new(8, 16384, 1)]);
    }

    #[test]
    fn a_rare_large_job_gets_a_type_and_an_impossible_one_does_not() {
        let demand = [(gb(1, 1), 1e6), (gb(1, 2), 1e6), (gb(1, 60), 1.0), (gb(1, 65), 1e9)];
        assert_eq!(choose_types(&demand, &[gb(16, 64)], 2), [gb(1, 2), gb(1, 60)]);
    }

    #[test]
    fn no_type_needs_two_kinds_of_node_at_once() {
        let demand = [(gb(32, 8), 2.0), (gb(1, 200), 1.0)];
        assert_eq!(choose_types(&demand, &[gb(32, 64), gb(8, 256)], 1), [gb(32, 8)]);
    }

    #[test]
    fn nothing_is_chosen_from_nothing() {
        assert_eq!(choose_types(&[], &[gb(4, 8)], 3), []);
        assert_eq!(choose_types(&[(gb(1, 1), 1.0)], &[], 3), []);
        assert_eq!(choose_types(&[(gb(1, 1), 1.0)], &[gb(4, 8)], 0), []);
    }

    #[test]
    fn thousands_of_distinct_requests_are_all_covered() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut request = || (Size::new(random.u32(1..=32), random.u64(100..120_000), 0), 1.0);
        let demand: Vec<_> = (0..3000).map(|_| request()).collect();
        let nodes = [gb(32, 64), gb(16, 128)];
        let found = coverage(&demand, &nodes, &choose_types(&demand, &nodes, 5));
        assert!(found.too_large > 0.1);
        assert!((found.covered + found.too_large - 1.0).abs() < 1e-9, "{found:?}");
    }

    #[test]
    fn the_choice_is_near_the_best_of_all_triples() {
        let nodes = [gb(16, 64)];
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut request = || (gb(1 << random.u32(0..3), 1 << random.u32(0..6)), random.f64());
            let demand: Vec<_> = (0..10).map(|_| request()).collect();
            let all: Vec<_> = (0..18).map(|at| gb(1 << (at / 6), 1 << (at % 6))).collect();
            let triples = (0..18 * 18 * 18).map(|at| [at / 324, at / 18 % 18, at % 18]);
            let best = triples
                .filter(|triple| triple.is_sorted())
                .map(|triple| coverage(&demand, &nodes, &triple.map(|at| all[at])))
                .filter(|found| found.covered == 1.0)
                .fold(1.0, |best, found| found.waste.min(best));
            let found = coverage(&demand, &nodes, &choose_types(&demand, &nodes, 3));
            assert_eq!(found.covered, 1.0);
            assert!(found.waste <= best + 0.01, "seed {seed}: {found:?} against {best}");
        }
    }
}
