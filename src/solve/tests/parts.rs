//! The parts that every bound and every gain rest on, each against a slower way to the same answer.

use fastrand::Rng;

use super::oracle::close;
use crate::solve::demand::{Demand, Tier};
use crate::solve::flow::Flow;
use crate::solve::knapsack::{Effort, Knapsack};
use crate::solve::market::{Market, Reach};
use crate::solve::model::{Amounts, Pattern, Piece, fitting, less};

fn best_packing(pieces: &[Piece], room: Amounts, prices: &[f64]) -> f64 {
    let Some((piece, rest)) = pieces.split_first() else { return 0.0 };
    let with = |count: u32| {
        prices[piece.class] * f64::from(count)
            + best_packing(rest, less(room, piece.size, count), prices)
    };
    (0..=fitting(piece.size, room, piece.most)).map(with).fold(0.0, f64::max)
}

#[test]
fn a_knapsack_is_exact_with_effort_and_bounded_without() {
    let mut knapsack = Knapsack::default();
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let room = [random.u64(4..20), random.u64(9000..50_000), random.u64(..4)];
        let piece = |class| {
            let size = [random.u64(1..5), random.u64(900..9000), u64::from(random.u8(..5) == 0)];
            Piece { class, size, most: fitting(size, room, random.u32(1..12)), item: class }
        };
        let pattern = Pattern { pieces: (0..6).map(piece).collect(), room, ..Pattern::default() };
        // Prices nearly in proportion to size, as the LP's are, make the hardest knapsacks.
        let noise = [0.0, 0.02, 2.0][seed as usize % 3];
        let price = |piece: &Piece| piece.size[1] as f64 * (1.0 + noise * random.f64()) / 1000.0;
        let prices: Vec<f64> = pattern.pieces.iter().map(price).collect();
        let best = best_packing(&pattern.pieces, room, &prices);
        for (tolerance, steps) in [(0.0, 1 << 30), (0.05, 1 << 30), (0.0, 0)] {
            knapsack.load(&pattern, |class| (prices[class], u32::MAX));
            let found = knapsack.pack(&pattern, Effort { tolerance, steps });
            assert!(
                pattern.holds(found.counts)
                    && close(pattern.worth(found.counts, &prices), found.worth)
            );
            assert!(found.ceiling >= best - 1e-7, "seed {seed}");
            assert!(
                steps == 0 || found.worth * (1.0 + tolerance) >= found.ceiling - 1e-7,
                "seed {seed}"
            );
        }
    }
}

fn demand(random: &mut Rng) -> Demand {
    let mut costs: Vec<f64> = (0..7).map(|_| f64::from(random.u8(..4))).collect();
    costs.sort_by(f64::total_cmp);
    let mut demand = Demand::new(costs);
    for list in 0..6_usize {
        let tier =
            |at: usize| Tier::new(3 * list + at, f64::from(random.u8(1..12)), random.u64(1..4));
        let tiers = (0..3).map(tier).collect();
        demand.add_list((0..7).filter(|_| random.u8(..3) == 0), tiers);
    }
    demand
}

#[test]
fn both_sets_of_prices_prove_a_flow_optimal() {
    for seed in 0..1000 {
        let random = &mut Rng::with_seed(seed);
        let demand = demand(random);
        let flow = Flow::best(&demand, (0..7).map(|_| random.u64(..7)).collect());
        for prices in [flow.low_prices(&demand), flow.high_prices(&demand)] {
            let sold: f64 =
                prices.iter().zip(&flow.supply).map(|(p, &slots)| p * slots as f64).sum();
            assert!(close(demand.surplus(&prices) + sold, flow.value(&demand)), "seed {seed}");
        }
    }
}

#[test]
fn a_market_stays_optimal_as_slots_come_and_go_and_can_roll_back() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let demand = demand(random);
        let start = Flow::best(&demand, vec![2; 7]);
        let mut market = Market::new(&demand, start.clone(), Reach::Chains);
        let mut value = start.value(&demand);
        for _ in 0..30 {
            let (class, count) = (random.usize(..7), random.u32(1..5));
            value += match random.bool() && market.flow.supply[class] >= count.into() {
                true => -market.remove([(class, count)].into_iter()),
                false => market.add([(class, count)].into_iter()),
            };
            let afresh = Flow::best(&demand, market.flow.supply.clone());
            assert!(
                close(value, afresh.value(&demand)) && close(value, market.flow.value(&demand))
            );
        }
        market.roll_back(0);
        assert_eq!((market.flow.along, market.flow.supply), (start.along, start.supply));
    }
}
