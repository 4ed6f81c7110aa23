//! The parts that every bound and every gain rest on, each against a slower way to the same answer.

use fastrand::Rng;

use super::oracle::close;
use crate::solve::allocation::Allocation;
use crate::solve::flow::Flow;
use crate::solve::knapsack::{Effort, Knapsack};
use crate::solve::model::{Amounts, Pattern, Piece, fitting, less};
use crate::solve::network::{Network, Segment};

fn best_packing(pieces: &[Piece], room: Amounts, prices: &[f64]) -> f64 {
    let Some((piece, rest)) = pieces.split_first() else { return 0.0 };
    let with = |count: u32| {
        prices[piece.class] * f64::from(count)
            + best_packing(rest, less(room, piece.size, count), prices)
    };
    (0..=fitting(piece.size, room, piece.max)).map(with).fold(0.0, f64::max)
}

#[test]
fn a_knapsack_is_exact_with_effort_and_bounded_without() {
    let mut knapsack = Knapsack::default();
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let room = [random.u64(4..20), random.u64(9000..50_000), random.u64(..4)];
        let piece = |class| {
            let size = [random.u64(1..5), random.u64(900..9000), u64::from(random.u8(..5) == 0)];
            Piece { class, size, max: fitting(size, room, random.u32(1..12)), item: class }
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
                pattern.fits(found.counts)
                    && close(pattern.value(found.counts, &prices), found.value)
            );
            assert!(found.bound >= best - 1e-7, "seed {seed}");
            assert!(
                steps == 0 || found.value * (1.0 + tolerance) >= found.bound - 1e-7,
                "seed {seed}"
            );
        }
    }
}

fn network(random: &mut Rng) -> Network {
    let mut costs: Vec<f64> = (0..7).map(|_| f64::from(random.u8(..4))).collect();
    costs.sort_by(f64::total_cmp);
    let mut network = Network::new(costs);
    for curve in 0..6_usize {
        let segment =
            |at: usize| Segment::new(3 * curve + at, f64::from(random.u8(1..12)), random.u64(1..4));
        let segments = (0..3).map(segment).collect();
        network.add_curve((0..7).filter(|_| random.u8(..3) == 0), segments);
    }
    network
}

#[test]
fn both_sets_of_prices_prove_a_flow_optimal() {
    for seed in 0..1000 {
        let random = &mut Rng::with_seed(seed);
        let network = network(random);
        let flow = Flow::best(&network, (0..7).map(|_| random.u64(..7)).collect());
        for prices in [flow.gain_of_one_more(&network), flow.loss_of_one_fewer(&network)] {
            let sold: f64 =
                prices.iter().zip(&flow.supply).map(|(p, &slots)| p * slots as f64).sum();
            assert!(close(network.surplus(&prices) + sold, flow.value(&network)), "seed {seed}");
        }
    }
}

#[test]
fn an_allocation_stays_feasible_as_slots_come_and_go_and_can_roll_back() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let network = network(random);
        let start = Flow::best(&network, vec![2; 7]);
        let mut allocation = Allocation::new(&network, start.clone());
        let mut value = start.value(&network);
        for _ in 0..30 {
            let (class, count) = (random.usize(..7), random.u32(1..5));
            value += match random.bool() && allocation.flow.supply[class] >= count.into() {
                true => -allocation.remove(&[(class, count)]),
                false => allocation.add([(class, count)]),
            };
            let flow = &allocation.flow;
            assert!(flow.used.iter().zip(&flow.supply).all(|(used, slots)| used <= slots));
            assert!(close(value, flow.value(&network)));
            assert!(value <= Flow::best(&network, flow.supply.clone()).value(&network) + 1e-7);
        }
        allocation.roll_back(0);
        assert_eq!((allocation.flow.along, allocation.flow.supply), (start.along, start.supply));
    }
}
