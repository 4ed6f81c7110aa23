//! Seeded problems, shaped like those that the planner sends.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use crate::solve::{Bounds, Candidate, Item, Problem, SlotClass, SlotClassId, Supply, Want};
use crate::units::Size;

pub const UNBOUNDED: Bounds = Bounds { min: 0, max: u32::MAX };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Static,
    Overlay,
    Partitionable,
}

pub const MODES: [Mode; 3] = [Mode::Static, Mode::Overlay, Mode::Partitionable];

/// No two sizes share a useful factor, so memory cannot be counted in larger steps.
const TYPES: [Size; 8] = [
    Size::new(1, 1900, 0),
    Size::new(1, 4099, 0),
    Size::new(1, 8300, 0),
    Size::new(2, 6151, 0),
    Size::new(4, 15_873, 0),
    Size::new(8, 16_001, 0),
    Size::new(8, 61_441, 0),
    Size::new(4, 30_011, 1),
];

const HARDWARE: [Size; 5] = [
    Size::new(16, 64_213, 0),
    Size::new(32, 128_529, 0),
    Size::new(48, 386_011, 4),
    Size::new(64, 191_870, 0),
    Size::new(128, 515_603, 0),
];

#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub mode: Mode,
    pub nodes: usize,
    pub budget: usize,
    pub classes: usize,
    /// Tiers in each class, at most.
    pub tiers: usize,
    pub jobs: usize,
    /// Eligibility groups. With more than one, a third of the classes can use only some.
    pub groups: usize,
    /// Every class can use one group, and no other.
    pub confined: bool,
    /// So many nodes each have slot classes of their own, and a job that can run nowhere else.
    pub named: usize,
}

impl Pool {
    pub fn new(mode: Mode, nodes: usize) -> Self {
        let (budget, jobs) = (nodes.div_ceil(10), 100 * nodes);
        Self {
            mode,
            nodes,
            budget,
            classes: 2000,
            tiers: 6,
            jobs,
            groups: 1,
            confined: false,
            named: 0,
        }
    }

    pub fn problem(&self, seed: u64) -> Problem {
        let random = &mut Rng::with_seed(seed);
        let sets = self.groups + self.named;
        let mut problem = Problem { budget: self.budget, ..Problem::default() };
        for set in 0..sets {
            // Each type has a slot class for slots that are open now, and a dearer one for new slots.
            for size in TYPES {
                let cost = 1e-4 * (f64::from(size.cpus.0) + size.memory.0 as f64 / 4096.0);
                problem.slot_classes.extend([SlotClass { cost }, SlotClass { cost: 2.0 * cost }]);
            }
            let item = |(at, &size)| Item { slot_class: slot_class(set, at) + 1, size };
            problem.menus.push(TYPES.iter().enumerate().map(item).collect());
        }
        for node in 0..self.nodes {
            let set =
                if node < self.named { self.groups + node } else { random.usize(..self.groups) };
            problem.nodes.push(self.candidates(random, set));
        }

        let masks: Vec<Vec<usize>> = (0..self.groups)
            .map(|own| {
                (0..self.groups)
                    .filter(|&g| g == own || (!self.confined && random.u8(..4) == 0))
                    .collect()
            })
            .collect();
        let mut lists: BTreeMap<_, Arc<[SlotClassId]>> = BTreeMap::new();
        for _ in 0..self.classes {
            let size = random.usize(..TYPES.len());
            let mask = (self.confined || (self.groups > 1 && random.u8(..3) == 0))
                .then(|| random.usize(..self.groups));
            let slot_classes = lists.entry((size, mask)).or_insert_with(|| match mask {
                Some(mask) => usable(size, masks[mask].iter().copied()),
                None => usable(size, 0..sets),
            });
            let mut value = 10_f64.powf(random.f64() * 4.0 - 2.0) * f64::from(TYPES[size].cpus.0);
            let tiers = random.usize(1..=self.tiers);
            for _ in 0..tiers {
                let count = random.u32(1..=(2 * self.jobs / self.classes / tiers).max(1) as u32);
                problem.wants.push(Want {
                    count,
                    value,
                    slot_classes: slot_classes.clone(),
                    all_or_none: false,
                });
                value = (value * 0.6).max(0.01);
            }
        }
        for set in self.groups..sets {
            let slot_classes = usable(random.usize(..TYPES.len() - 1), set..=set);
            let value = 10_f64.powf(random.f64() * 3.0);
            problem.wants.push(Want {
                count: random.u32(1..=3),
                value,
                slot_classes,
                all_or_none: false,
            });
        }
        problem
    }

    fn candidates(&self, random: &mut Rng, set: usize) -> Vec<Candidate> {
        let whole = HARDWARE[random.usize(..HARDWARE.len())];
        let idle = random.u8(..10) == 0;
        let (mut free, mut busy) = (whole, [0; TYPES.len()]);
        for _ in 0..if idle { 0 } else { random.u32(1..=whole.cpus.0 / 3) } {
            let at = random.usize(..TYPES.len());
            if TYPES[at].fits_in(free) {
                (free, busy[at]) = (free - TYPES[at], busy[at] + 1);
            }
        }
        let open = vec![(slot_class(set, 0), TYPES[0].times_in(free))];
        let stay = |slots| Candidate { cost: 0.0, supply: Supply::Fixed(slots) };
        let pack = |cost, room, bounds| Candidate {
            cost,
            supply: Supply::Pack { menu: set, room, bounds },
        };
        let unbounded = vec![UNBOUNDED; TYPES.len()];
        // Room for so many slots of a type: the more that must be freed, the more it costs.
        let hold = |random: &mut Rng, at: usize, count: u32| {
            let lacking = (TYPES[at] * count - free).share_of(whole);
            let cost = 0.01 + lacking * f64::from(whole.cpus.0) * (0.5 + random.f64());
            Candidate { cost, supply: Supply::Fixed(vec![(slot_class(set, at) + 1, count)]) }
        };
        match self.mode {
            Mode::Static if idle => vec![stay(open), pack(0.05, whole, unbounded)],
            Mode::Static => {
                let cost = 0.05 + random.f64() * f64::from(whole.cpus.0);
                vec![stay(Vec::new()), pack(cost, whole, unbounded)]
            }
            Mode::Overlay => {
                let bounds = |(size, busy): (&Size, u32)| Bounds {
                    min: 0,
                    max: size.times_in(whole) - busy,
                };
                let bounds = TYPES.iter().zip(busy).map(bounds).collect();
                let mut candidates = vec![stay(open), pack(0.02, free, bounds)];
                let lacking = |&at: &usize| TYPES[at].fits_in(whole) && !TYPES[at].fits_in(free);
                candidates.extend((0..TYPES.len()).filter(lacking).map(|at| hold(random, at, 1)));
                candidates
            }
            Mode::Partitionable => {
                let mut candidates = vec![stay(Vec::new())];
                for (at, size) in TYPES.iter().enumerate() {
                    let counts =
                        [1, 2, 4, 8, 16].into_iter().filter(|&n| n <= size.times_in(whole));
                    candidates.extend(counts.map(|count| hold(random, at, count)));
                }
                candidates
            }
        }
    }
}

fn slot_class(set: usize, size: usize) -> SlotClassId {
    2 * (set * TYPES.len() + size)
}

/// A job of one type's size can use any type that is as large.
fn usable(size: usize, sets: impl Iterator<Item = usize>) -> Arc<[SlotClassId]> {
    let types = || (0..TYPES.len()).filter(|&at| TYPES[size].fits_in(TYPES[at]));
    sets.flat_map(|set| types().flat_map(move |at| [slot_class(set, at), slot_class(set, at) + 1]))
        .collect()
}

/// What the simulator sends: a few wants, and a small budget.
pub fn cycle(mode: Mode, nodes: usize, seed: u64) -> Problem {
    let mut random = Rng::with_seed(seed);
    let classes = random.usize(1..=10);
    let budget = if nodes > 100 { nodes / 10 } else { random.usize(1..=10) };
    let jobs = classes * (1 << random.u8(..6)) * nodes.div_ceil(100);
    Pool { budget, classes, tiers: 2, jobs, ..Pool::new(mode, nodes) }.problem(seed)
}

/// Small enough for brute force, and with every feature. Even seeds have round numbers, for ties.
pub fn tiny(seed: u64) -> Problem {
    let random = &mut Rng::with_seed(seed);
    let amount = |random: &mut Rng, most: f64| match seed % 2 {
        0 => f64::from(random.u8(..=4)) * most / 4.0,
        _ => random.f64() * most,
    };
    let slot_classes = random.usize(1..=4);
    let mut problem = Problem::default();
    for _ in 0..slot_classes {
        problem
            .slot_classes
            .push(SlotClass { cost: if random.bool() { 0.0 } else { amount(random, 1.0) } });
    }
    for _ in 0..2 {
        let size =
            |r: &mut Rng| Size::new(r.u32(1..=2), r.u64(900..4000), u32::from(r.u8(..6) == 0));
        let mut menu: Vec<_> =
            (0..slot_classes).map(|slot_class| Item { slot_class, size: size(random) }).collect();
        random.shuffle(&mut menu);
        menu.truncate(3);
        problem.menus.push(menu);
    }
    let fixed = |random: &mut Rng, most| {
        let slots =
            (0..random.usize(..=most)).map(|_| (random.usize(..slot_classes), random.u32(..=2)));
        Supply::Fixed(slots.collect())
    };
    for _ in 0..random.usize(1..=4) {
        if let Some(twin) = problem.nodes.last().filter(|_| random.u8(..3) == 0) {
            problem.nodes.push(twin.clone());
            continue;
        }
        let mut candidates = vec![Candidate { cost: 0.0, supply: fixed(random, 1) }];
        for _ in 0..random.usize(..=2) {
            let menu = random.usize(..2);
            let mut room = Size::new(random.u32(1..=4), random.u64(2000..9000), random.u32(..=1));
            let mut bounds = Vec::new();
            for item in &problem.menus[menu] {
                let min = u32::from(random.u8(..6) == 0);
                room += item.size * min;
                bounds.push(Bounds {
                    min,
                    max: if random.bool() { u32::MAX } else { random.u32(min..=2) },
                });
            }
            let pack = Supply::Pack { menu, room, bounds };
            let supply = if random.u8(..3) == 0 { fixed(random, 2) } else { pack };
            candidates.push(Candidate { cost: amount(random, 2.0), supply });
        }
        problem.nodes.push(candidates);
    }
    for _ in 0..random.usize(..=5) {
        let slot_classes = (0..slot_classes).filter(|_| random.u8(..5) < 3).collect();
        let (count, value) = (random.u32(..=4), amount(random, 4.0));
        problem.wants.push(Want { count, value, slot_classes, all_or_none: random.u8(..4) == 0 });
    }
    problem.budget = random.usize(..=problem.nodes.len() + 1);
    problem
}

/// Nodes made by adding up slots, and a job for each of those slots: all fit, with nothing over.
/// Seeds take turns at round or odd memory, and at jobs that may or may not use larger slots.
pub fn hidden_packing(seed: u64) -> Problem {
    let random = &mut Rng::with_seed(seed);
    let (step, nested) = (if seed.is_multiple_of(2) { 1 } else { 512 }, seed % 4 < 2);
    let size = |r: &mut Rng| Size::new(1 << r.u8(..3), r.u64(1024..16_384) / step * step, 0);
    let menu: Vec<_> = (0..random.usize(3..=8))
        .map(|slot_class| Item { slot_class, size: size(random) })
        .collect();
    let mut problem =
        Problem { slot_classes: vec![SlotClass::default(); menu.len()], ..Problem::default() };
    let mut jobs = vec![0; menu.len()];
    for _ in 0..random.usize(2..=30) {
        let mut room = Size::ZERO;
        for _ in 0..random.usize(2..=12) {
            let at = random.usize(..menu.len());
            (room, jobs[at]) = (room + menu[at].size, jobs[at] + 1);
        }
        let pack = Supply::Pack { menu: 0, room, bounds: vec![UNBOUNDED; menu.len()] };
        let stay = Candidate { cost: 0.0, supply: Supply::Fixed(Vec::new()) };
        problem.nodes.push(vec![stay, Candidate { cost: 0.01, supply: pack }]);
    }
    for (own, count) in menu.iter().zip(jobs) {
        let usable = |item: &&Item| {
            item.slot_class == own.slot_class || (nested && own.size.fits_in(item.size))
        };
        let slot_classes = menu.iter().filter(usable).map(|item| item.slot_class).collect();
        problem.wants.push(Want {
            count,
            value: 1.0 + random.f64(),
            slot_classes,
            all_or_none: false,
        });
    }
    problem.menus.push(menu);
    problem.budget = problem.nodes.len();
    problem
}
