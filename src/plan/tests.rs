//! Properties of whole plans on seeded random pools, and the checker's power to refuse.

use std::sync::Arc;

use fastrand::Rng;
use futures_util::FutureExt;

use super::check::check;
use super::*;
use crate::apply::Goal;
use crate::diagnose::{Matcher, Verdict, diagnose};
use crate::policy::{Budget, Control, NodeGroup, Policy};
use crate::pool::{Jobs, Layout, Mode, Observe, Portion, Reservation, SlotType, Snapshot};
use crate::sim::{Job, Machine, Scenario, Timings, batch};
use crate::units::{Size, Time};

const MODES: [Mode; 3] = [Mode::Static, Mode::Overlay, Mode::Partitionable];

fn policy(mode: Mode, sizes: &[Size]) -> Policy {
    let types = sizes.iter().copied().map(SlotType::unnamed).collect();
    let control = Control {
        min_wait: std::time::Duration::ZERO,
        max_changing: Budget::Percent(100.0),
        ..Control::default()
    };
    Policy { control, groups: vec![NodeGroup::new("all", mode, types)], rules: Vec::new() }
}

/// Sizes that all differ in memory, the smallest first.
fn sizes(random: &mut Rng, count: u64) -> Vec<Size> {
    let size = |step| Size::new(random.u32(1..=2), 1000 + 1500 * step + random.u64(0..1400), 0);
    (0..count).map(size).collect()
}

fn machines(sizes: impl Iterator<Item = Size>) -> Vec<Machine> {
    sizes.enumerate().map(|(at, size)| Machine::new(&format!("n{at:02}"), size)).collect()
}

/// The pool after so many seconds with no controller.
fn snapshot(policy: &Policy, machines: &[Machine], jobs: Vec<Job>, seconds: u64) -> Snapshot {
    let mut site = Scenario::new(policy.clone(), machines, jobs, Timings::default());
    site.stop_controller();
    site.run_until(seconds);
    site.pool.observe().now_or_never().unwrap().unwrap()
}

fn input<'a>(
    snapshot: &'a Snapshot,
    policy: &'a Policy,
    history: &'a History,
) -> PlanningInput<'a> {
    PlanningInput {
        snapshot,
        policy,
        history,
        coverage: Coverage::Enrolled,
        id: None,
        restraint: Restraint::None,
    }
}

fn planned(snapshot: &Snapshot, policy: &Policy) -> Plan {
    let (history, mut matcher) = (History::default(), Matcher::default());
    let input = input(snapshot, policy, &history);
    let plan = plan(input, &diagnose(snapshot, policy, &mut matcher), &Rejected::new());
    assert_eq!(check(&input, &plan), []);
    plan
}

fn random_site(seed: u64) -> (Policy, Vec<Machine>, Vec<Job>) {
    let random = &mut Rng::with_seed(seed);
    let sizes = sizes(random, 4);
    let mut policy = policy(MODES[seed as usize % 3], &sizes);
    policy.control.max_changing = Budget::Count(random.usize(1..4));
    let group = &mut policy.groups[0];
    if random.bool() {
        group.min = [(group.types[0].name.clone(), 1)].into_iter().collect();
        group.max.insert(group.types[3].name.clone(), 1);
    }
    let count = random.usize(1..6);
    let nodes =
        machines((0..count).map(|_| Size::new(random.u32(2..9), random.u64(6000..20_000), 0)));
    let mut jobs = Vec::new();
    for _ in 0..random.usize(3..12) {
        let (user, size) = (["ann", "bob", "cy"][random.usize(0..3)], sizes[random.usize(0..4)]);
        jobs.extend(batch(
            random.usize(1..12),
            user,
            size,
            random.u64(0..1800),
            random.u64(60..2400),
        ));
    }
    (policy, nodes, jobs)
}

#[test]
fn no_plan_overcommits_a_node_or_removes_a_busy_slot_and_a_settled_pool_gets_an_empty_one() {
    let mut changes = 0;
    for seed in 0..24 {
        let (policy, nodes, jobs) = random_site(seed);
        let mut site = Scenario::new(policy, &nodes, jobs, Timings::default());
        // Each plan passes the checker, or its cycle counts as failed.
        site.run_watching(40 * 3600, |plan| {
            changes += plan.changes.len();
            false
        });
        site.assert_harmless();
        let last = site.plan().unwrap();
        let unserved = last.demand.iter().filter(|it| it.verdict < Verdict::NoSlotType);
        assert!(last.changes.is_empty() && last.in_flight.is_empty(), "seed {seed}: {last:?}");
        // Only `min` can stand in a job's way for good.
        assert!(unserved.into_iter().all(|it| it.held_back.is_some()), "seed {seed}: {last:?}");
    }
    assert!(changes > 100, "the pools needed only {changes} changes");
}

#[test]
fn the_same_input_gives_the_same_plan() {
    for seed in 0..30 {
        let (policy, nodes, jobs) = random_site(seed);
        let snapshot = snapshot(&policy, &nodes, jobs, 1801);
        assert_eq!(planned(&snapshot, &policy).changes, planned(&snapshot, &policy).changes);
    }
}

#[test]
fn demand_cut_from_a_hidden_exact_packing_of_unlike_nodes_is_all_served() {
    for seed in 0..12 {
        let random = &mut Rng::with_seed(seed);
        let sizes = sizes(random, 4);
        let count = random.usize(2..=30);
        let mut pick = || (0..random.usize(2..6)).map(|_| sizes[random.usize(0..4)]).collect();
        let packing: Vec<Vec<Size>> = (0..count).map(|_| pick()).collect();
        let nodes = machines(packing.iter().map(|slots| slots.iter().copied().sum()));
        // The jobs come a second after a negotiation, so none has started.
        let jobs = packing.iter().flatten().flat_map(|size| batch(1, "ann", *size, 61, 600));
        let policy = policy(Mode::Static, &sizes);
        let snapshot = snapshot(&policy, &nodes, jobs.collect(), 62);
        let plan = planned(&snapshot, &policy);

        let types = &policy.groups[0].types;
        let mut slots: Vec<Size> = Vec::new();
        for node in &snapshot.nodes {
            let change = plan.changes.iter().find(|change| change.node == node.name);
            let layout = change.map_or_else(|| node.layout(types), |change| change.to.clone());
            let of_type = |it: &SlotType| vec![it.size; layout.count(&it.name) as usize];
            slots.extend(types.iter().flat_map(of_type));
        }
        // The packing is exact, so every job must have a slot of its own size.
        let mut wanted = packing.concat();
        wanted.sort();
        slots.sort();
        assert_eq!(slots, wanted, "seed {seed}");
    }
}

#[test]
fn on_small_idle_pools_as_many_jobs_are_served_as_any_layouts_could_serve() {
    fn most(nodes: &[Size], room: Size, jobs: &[Size]) -> usize {
        let Some((job, rest)) = jobs.split_first() else { return 0 };
        let mut rooms = [&[room], nodes].concat();
        let mut best = most(nodes, room, rest);
        for at in (0..rooms.len()).filter(|at| job.fits_in([&[room], nodes].concat()[*at])) {
            rooms[at] -= *job;
            best = best.max(1 + most(&rooms[1..], rooms[0], rest));
            rooms[at] += *job;
        }
        best
    }
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let sizes = [&[Size::new(1, 100, 0)], &sizes(random, 3)[..]].concat();
        let totals: Vec<_> =
            (0..3).map(|_| Size::new(random.u32(2..5), random.u64(5500..9000), 0)).collect();
        // Each is blocked and has a user of its own, so all are worth about the same.
        let wanted: Vec<_> = (0..7).map(|_| sizes[random.usize(1..4)]).collect();
        let job = |(user, size): (usize, &Size)| batch(1, &format!("u{user}"), *size, 61, 600);
        let policy = policy(Mode::Static, &sizes);
        let jobs = wanted.iter().enumerate().flat_map(job).collect();
        let plan =
            planned(&snapshot(&policy, &machines(totals.iter().copied()), jobs, 62), &policy);
        let served: u32 = plan.changes.iter().map(|change| change.unblocks).sum();
        assert_eq!(served as usize, most(&totals[1..], totals[0], &wanted), "seed {seed}");
    }
}

#[test]
fn the_checker_refuses_each_kind_of_unsafe_plan() {
    let (slim, fat) = (Size::new(1, 2048, 0), Size::new(1, 6144, 0));
    let layout = |slims, fats| -> Layout {
        [(SlotType::unnamed(slim).name, slims), (SlotType::unnamed(fat).name, fats)]
            .into_iter()
            .collect()
    };
    let goal = |to, wait| Goal::Layout { to, wait, keep: Vec::new() };
    let room = Portion {
        slot: 1,
        each: fat.into(),
        count: 1,
        counted_until: Time(0),
        ..Portion::default()
    };
    let reserve = |room| Goal::Reserve(Reservation::new(room, Jobs::at_least(fat)));
    let faults = [
        (Mode::Static, goal(layout(2, 1), true), "larger than the node"),
        (Mode::Static, goal(layout(0, 0), true), "no slot"),
        (Mode::Static, goal(layout(1, 1), false), "busy slot"),
        (Mode::Overlay, goal(layout(1, 1), false), "busy slot"),
        (
            Mode::Static,
            goal(Layout::of_sizes([Size::new(1, 1, 0)], &[]), true),
            "type that the node lacks",
        ),
        (Mode::Static, reserve(room.clone()), "another mode"),
        (Mode::Partitionable, goal(layout(1, 1), true), "given a layout"),
        (
            Mode::Partitionable,
            reserve(Portion { count: 2, ..room.clone() }),
            "larger than the slot",
        ),
        (
            Mode::Partitionable,
            reserve(Portion { each: slim.into(), ..room.clone() }),
            "admits no job",
        ),
    ];
    for (mode, goal, fault) in faults {
        let (policy, history) = (policy(mode, &[slim, fat]), History::default());
        let jobs = [batch(4, "bob", slim, 0, 9000), batch(1, "ann", fat, 100, 600)].concat();
        let snapshot = snapshot(&policy, &machines([Size::new(4, 8192, 0)].into_iter()), jobs, 200);
        let sound = planned(&snapshot, &policy);
        let refusal = |snapshot: &Snapshot, policy: &Policy, plan: &Plan| {
            check(&input(snapshot, policy, &history), plan)[0].fault
        };
        let mut plan = sound.clone();
        plan.changes[0].goal = goal;
        assert!(refusal(&snapshot, &policy, &plan).contains(fault), "{mode}: {fault}");

        let violation = check(&input(&snapshot, &policy, &history), &plan).remove(0);
        checked::strike_out(&mut plan, violation);
        assert_eq!((plan.orders().count(), plan.rejected().len()), (0, 1));
        assert!(plan.demand.iter().all(|it| it.planned == 0));

        let mut preempting = snapshot.clone();
        preempting.preemption.by_priority = true;
        assert!(refusal(&preempting, &policy, &sound).contains("could evict"));
        let mut strict = policy.clone();
        strict.control.max_changing = Budget::Count(0);
        assert!(refusal(&snapshot, &strict, &sound).contains("max_changing"));
        let mut foreign = snapshot.clone();
        Arc::make_mut(&mut foreign.nodes[0]).enrolment = crate::pool::Enrolment::None;
        assert!(refusal(&foreign, &policy, &sound).contains("not enrolled"));
    }
}

fn held_back(plan: &Plan, user: &str) -> Option<HeldBack> {
    plan.demand.iter().find(|it| it.user.as_str() == user).unwrap().held_back.clone()
}

/// Bob's small jobs fill the nodes and queue behind them. Ann and zoe each wait with a large job.
fn crowded(mode: Mode, nodes: usize, max_changing: usize) -> Plan {
    let (small, large) = (Size::new(1, 2000, 0), Size::new(1, 7000, 0));
    let mut policy = policy(mode, &[small, large]);
    policy.control.max_changing = Budget::Count(max_changing);
    let jobs = [(200, "bob", small, 0), (1, "ann", large, 300), (1, "zoe", large, 400)];
    let jobs = jobs.map(|(count, user, size, at)| batch(count, user, size, at, 7200));
    let machines = machines(std::iter::repeat_n(Size::new(4, 8192, 0), nodes));
    planned(&snapshot(&policy, &machines, jobs.concat(), 600), &policy)
}

#[test]
fn max_changing_is_not_blamed_for_small_jobs_that_only_wait_their_turn() {
    for mode in MODES {
        let unbound = crowded(mode, 4, 4);
        assert_eq!((unbound.changes.len(), held_back(&unbound, "zoe")), (2, None), "{mode}");
        for max_changing in [0, 1] {
            let plan = crowded(mode, 4, max_changing);
            assert_eq!(held_back(&plan, "zoe"), Some(HeldBack::NoBudget), "{mode}");
            assert_eq!(held_back(&plan, "bob"), held_back(&unbound, "bob"), "{mode}");
        }
    }
}

#[test]
fn a_job_whose_only_node_goes_to_another_is_told_so_and_no_setting_is_blamed() {
    for (mode, max_changing) in MODES.into_iter().flat_map(|it| [(it, 1), (it, 2)]) {
        let plan = crowded(mode, 1, max_changing);
        let told = ["ann", "zoe"].map(|user| held_back(&plan, user));
        assert_eq!(told, [None, Some(HeldBack::NodesTaken)], "{mode}, {max_changing}");
    }
}

#[test]
fn with_the_blamed_setting_lifted_a_job_gets_room_or_meets_the_next_obstacle() {
    use HeldBack::{NoBudget, NodesTaken, TooCostly};
    let mut served = [0, 0];
    for seed in 0..360 {
        let (mut policy, nodes, jobs) = random_site(seed);
        policy.control.max_changing = Budget::Count(seed as usize / 3 % 3);
        policy.control.urgency /= if seed / 9 % 2 == 0 { 100.0 } else { 1.0 };
        let snapshot = snapshot(&policy, &nodes, jobs, 1801);
        let bound = planned(&snapshot, &policy).demand;
        policy.control.max_changing = Budget::Percent(100.0);
        let any_number = planned(&snapshot, &policy).demand;
        policy.control.urgency = 1e6;
        let at_any_cost = planned(&snapshot, &policy).demand;
        for (at, was) in bound.iter().enumerate() {
            let (now, served, next) = match was.held_back {
                Some(NoBudget) => (&any_number[at], &mut served[0], &[NodesTaken, TooCostly][..]),
                Some(TooCostly) => (&at_any_cost[at], &mut served[1], &[NodesTaken][..]),
                _ => continue,
            };
            *served += u32::from(now.planned > was.planned);
            let has_next = now.held_back.as_ref().is_some_and(|it| next.contains(it));
            assert!(now.planned > was.planned || has_next, "seed {seed}: {was:?} became {now:?}");
        }
    }
    assert!(served.iter().all(|it| *it > 20), "only {served:?} got room");
}
