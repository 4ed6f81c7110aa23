use std::time::Duration;

use futures_util::FutureExt;

use super::*;
use crate::policy::NodeGroup;
use crate::pool::{
    Act, Command, ControllerId, Jobs, Layout, Lease, Mode, Node, Portion, Reservation, Setting,
    SlotType, Terms,
};
use crate::sim::{Job, attributes, batch};

mod negotiator;

const NODE: Size = Size::new(4, 8192, 0);
const SLIM: Size = Size::new(1, 2048, 0);
const FAT: Size = Size::new(1, 6144, 0);

fn at(seconds: u64) -> Time {
    EPOCH + Duration::from_secs(seconds)
}

fn pool_of(mode: Mode, machines: &[Machine], jobs: &[Vec<Job>]) -> Engine {
    let kind = |name: &str, size| SlotType { name: name.into(), size };
    let group = NodeGroup::new("all", mode, vec![kind("slim", SLIM), kind("fat", FAT)]);
    let policy = Policy { groups: vec![group], ..Policy::default() };
    Engine::new(machines, Arc::new(Workload::new(jobs.concat())), &policy, Timings::default())
}

fn one_node(mode: Mode, jobs: &[Vec<Job>]) -> Engine {
    pool_of(mode, &[Machine::new("a", NODE)], jobs)
}

fn layout(slim: u32, fat: u32) -> Layout {
    [("slim".into(), slim), ("fat".into(), fat)].into_iter().collect()
}

impl Engine {
    /// When each of the user's jobs has started, by this time.
    fn starts_by(&mut self, seconds: u64, user: &str) -> Vec<u64> {
        self.advance(at(seconds));
        let jobs = self.starts.iter().enumerate();
        let theirs = jobs.filter(|(job, _)| self.workload.ask(*job).user.as_str() == user);
        theirs.filter_map(|(_, start)| Some(start.as_ref()?.at.since(EPOCH).as_secs())).collect()
    }

    fn tell(&mut self, command: Command) -> bool {
        self.obey(&"a".into(), &command).is_ok()
    }

    fn set(&mut self, setting: Setting) {
        assert!(self.nodes[0].gate.commands(&setting).into_iter().all(|it| self.tell(it)));
    }

    fn lease(&mut self, until: u64, terms: Terms) {
        let lease = Lease {
            owner: ControllerId(1),
            since: self.now,
            until: at(until),
            terms,
            ranked_pass: false,
        };
        self.set(Setting { lease: Some(lease), ..self.nodes[0].gate.setting.clone() });
    }

    fn first(&self) -> Node {
        self.describe(&self.nodes[0])
    }

    fn laid_out(&self) -> Layout {
        self.first().layout(&self.nodes[0].gate.types)
    }
}

fn closed(paused: &[u32]) -> Terms {
    Terms::Closed { to: layout(1, 1), paused: paused.iter().copied().collect(), keep: Vec::new() }
}

fn room_for(request: Size) -> Terms {
    let room = Portion {
        slot: 1,
        each: crate::pool::carved(request).into(),
        count: 1,
        counted_until: EPOCH,
        ..Portion::default()
    };
    Terms::ReservedRoom(Reservation::new(room, Jobs::at_least(request)))
}

#[test]
fn a_job_starts_at_the_next_negotiation() {
    let jobs = [0, 1, 60, 61].map(|submit| batch(1, "ann", SLIM, submit, 5000));
    assert_eq!(one_node(Mode::Static, &jobs).starts_by(200, "ann"), [0, 60, 60, 120]);
}

#[test]
fn a_claim_is_reused_by_its_user_until_its_worklife_is_over() {
    let jobs = [batch(5, "ann", NODE, 0, 500), batch(1, "bob", NODE, 10, 100)];
    let mut pool = one_node(Mode::Partitionable, &jobs);
    assert_eq!(pool.starts_by(9000, "ann"), [0, 500, 1000, 1620, 2120]);
    assert_eq!(pool.starts_by(9000, "bob"), [1500]);
}

#[test]
fn use_is_forgotten_with_a_half_life_of_a_day() {
    let jobs = [batch(1, "ann", NODE, 0, 86_400), batch(1, "ann", NODE, 2 * 86_400, 10)];
    let mut pool = one_node(Mode::Partitionable, &jobs);
    pool.advance(at(2 * 86_400));
    // From 0.5 halfway to 4 cores, and then halfway to none.
    assert_eq!(pool.snapshot().priorities[&"ann".into()], 1125.0);
}

#[test]
fn the_slot_with_fewest_cores_and_then_least_memory_is_chosen() {
    let sizes = [("a", 8, 4096), ("b", 2, 16_384), ("c", 2, 8192), ("d", 1, 1024)];
    let machines = sizes.map(|(name, cpus, memory)| Machine::new(name, Size::new(cpus, memory, 0)));
    let mut pool = pool_of(Mode::Partitionable, &machines, &[batch(1, "ann", SLIM, 0, 10)]);
    pool.advance(EPOCH);
    assert_eq!(pool.starts[0].unwrap().node, 2);
}

#[test]
fn memory_is_rounded_up_unless_only_the_bare_request_fits() {
    let node = [Machine::new("a", Size::new(4, 4050, 0))];
    let jobs = [batch(3, "ann", Size::new(1, 2000, 0), 0, 900)];
    let mut pool = pool_of(Mode::Partitionable, &node, &jobs);
    pool.advance(EPOCH);
    let memory: Vec<_> = pool.first().slots.iter().map(|slot| slot.size.memory.0).collect();
    assert_eq!(memory, [2, 2048, 2000]);
}

#[test]
fn a_write_waits_for_a_reconfig_and_slot_counts_wait_for_a_restart() {
    let mut pool = one_node(Mode::Static, &[batch(1, "bob", FAT, 0, 100)]);
    pool.advance(at(100));
    assert!(pool.tell(Command::Write(Setting { layout: layout(1, 1), ..Setting::default() })));
    assert_eq!(pool.nodes[0].gate.setting.layout, layout(4, 0));
    assert!(pool.tell(Command::Reconfig));
    assert_eq!(
        (&pool.nodes[0].gate.setting.layout, pool.laid_out()),
        (&layout(1, 1), layout(4, 0))
    );
    assert!(pool.tell(Command::Restart));
    pool.advance(at(112));
    assert!(pool.snapshot().nodes.is_empty() && !pool.tell(Command::Reconfig));
    pool.advance(at(113));
    assert_eq!((pool.laid_out(), pool.first().started), (layout(1, 1), Some(at(113))));
    assert_eq!(pool.starts_by(200, "bob"), [120]);
}

#[test]
fn a_layout_that_does_not_fit_falls_back_to_home() {
    let mut pool = one_node(Mode::Static, &[]);
    pool.set(Setting { layout: layout(2, 1), ..Setting::default() });
    assert_eq!(pool.nodes[0].gate.setting.layout, layout(4, 0));
}

#[test]
fn a_fence_needs_an_idle_node_and_ends_in_a_restart_unless_cancelled() {
    let mut pool =
        one_node(Mode::Static, &[batch(1, "ann", SLIM, 0, 50), batch(1, "bob", SLIM, 55, 9)]);
    pool.advance(at(49));
    assert!(!pool.tell(Command::Fence));
    pool.advance(at(50));
    assert!(pool.tell(Command::Fence));
    assert_eq!((pool.starts_by(500, "bob"), pool.counts.restarts), (vec![420], 1));
    assert!(pool.tell(Command::Fence) && pool.tell(Command::Unfence));
    pool.advance(at(2000));
    assert_eq!((pool.first().drain, pool.counts.restarts), (None, 1));
}

#[test]
fn a_peaceful_restart_waits_for_jobs_and_a_plain_exit_evicts_them() {
    let jobs = [batch(1, "ann", SLIM, 0, 1000), batch(1, "bob", SLIM, 30, 1000)];
    let mut pool = one_node(Mode::Static, &jobs);
    pool.advance(at(10));
    assert!(pool.tell(Command::Restart));
    assert_eq!((pool.starts_by(1100, "bob"), pool.counts.evictions), (vec![1020], 0));
    pool.exit(0);
    assert_eq!((pool.starts_by(1200, "bob"), pool.counts.evictions), (vec![1140], 1));
}

#[test]
fn a_closure_ends_claim_reuse_and_lapses_by_itself() {
    let mut pool = one_node(Mode::Static, &[batch(5, "ann", SLIM, 0, 100)]);
    pool.advance(at(10));
    pool.lease(600, closed(&[]));
    assert_eq!(pool.starts_by(900, "ann"), [0, 0, 0, 0, 660]);
}

#[test]
fn an_overlay_lists_every_slot_in_type_order_and_runs_jobs_only_in_open_unpaused_ones() {
    let mut pool = one_node(Mode::Overlay, &[batch(9, "ann", SLIM, 1, 5000)]);
    let slots: Vec<_> = pool.first().slots.iter().map(|slot| (slot.id, slot.size)).collect();
    assert_eq!(slots, [(1, SLIM), (2, SLIM), (3, SLIM), (4, SLIM), (5, FAT)]);
    pool.lease(600, closed(&[2, 3, 4]));
    assert_eq!(pool.starts_by(700, "ann"), [60, 660, 660, 660]);
}

#[test]
fn swapping_an_overlay_under_running_jobs_is_counted_as_an_overcommit() {
    let mut pool =
        one_node(Mode::Overlay, &[batch(4, "ann", SLIM, 0, 900), batch(1, "bob", FAT, 0, 9)]);
    pool.advance(at(10));
    pool.set(Setting { open: [1, 5].into(), ..Setting::default() });
    assert_eq!((pool.starts_by(100, "bob"), pool.counts.overcommits), (vec![60], 1));
}

#[test]
fn a_kept_slot_takes_only_the_jobs_that_need_it() {
    let node = [Machine { layout: Some(layout(1, 1)), ..Machine::new("a", NODE) }];
    let jobs = [batch(2, "ann", SLIM, 1, 9000), batch(1, "bob", FAT, 100, 50)];
    let mut pool = pool_of(Mode::Static, &node, &jobs);
    let keep = Reservation::of_type("fat".into(), Jobs::at_least(FAT));
    pool.lease(600, Terms::ReservedSlots(vec![keep]));
    assert_eq!(pool.starts_by(900, "ann"), [60, 660]);
    assert_eq!(pool.starts_by(900, "bob"), [120]);
}

#[test]
fn a_stream_of_small_jobs_starves_a_large_one_until_room_is_held() {
    let small: Vec<_> =
        (0..400).flat_map(|n| batch(1, "ann", SLIM, 0, 700 + n % 4 * 130)).collect();
    let jobs = [small, batch(1, "bob", Size::new(4, 6000, 0), 30, 100)];
    assert!(one_node(Mode::Partitionable, &jobs).starts_by(4000, "bob").is_empty());
    let mut pool = one_node(Mode::Partitionable, &jobs);
    pool.advance(at(30));
    pool.lease(9000, room_for(Size::new(4, 6000, 0)));
    assert_eq!(pool.starts_by(4000, "bob"), [1140]);
}

#[test]
fn small_jobs_go_on_using_what_is_not_held() {
    let mut pool = one_node(Mode::Partitionable, &[batch(9, "ann", SLIM, 1, 100)]);
    pool.lease(9000, room_for(FAT));
    assert_eq!(pool.starts_by(300, "ann"), [60, 180, 300]);
}

#[test]
fn both_sides_requirements_are_honoured() {
    let picky = attributes(r#"[Start = TARGET.Owner == "bob"]"#);
    let machines =
        [Machine { attributes: picky, ..Machine::new("a", NODE) }, Machine::new("b", NODE)];
    let mut named = batch(1, "bob", SLIM, 0, 10);
    named[0].ask.attributes = attributes(r#"[Requirements = Machine == "b"]"#);
    let jobs = [batch(1, "ann", SLIM, 0, 10), named, batch(1, "bob", NODE, 0, 10)];
    let mut pool = pool_of(Mode::Partitionable, &machines, &jobs);
    pool.advance(at(60));
    assert_eq!(pool.starts.iter().map(|start| start.unwrap().node).collect::<Vec<_>>(), [1, 1, 0]);
}

#[test]
fn a_parallel_job_starts_on_dedicated_nodes_all_at_once() {
    let dedicated = attributes(r#"[DedicatedScheduler = "DedicatedScheduler@head"]"#);
    let machines =
        [Machine { attributes: dedicated, ..Machine::new("a", NODE) }, Machine::new("b", NODE)];
    let mut wide = batch(1, "bob", SLIM, 10, 100);
    wide[0].ask.parallel = Some(4);
    let mut pool = pool_of(Mode::Static, &machines, &[batch(1, "ann", SLIM, 0, 500), wide]);
    pool.advance(at(10));
    assert_eq!(pool.snapshot().classes[0].count(), 4);
    assert_eq!(pool.starts_by(550, "bob"), [540]);
    assert_eq!(pool.nodes[0].claims().count(), 4);
}

#[test]
fn a_snapshot_has_only_what_has_arrived_and_shares_what_has_not_changed() {
    let jobs =
        [(3, 0), (2, 5), (7, 99)].map(|(count, submit)| batch(count, "bob", FAT, submit, 10));
    let mut pool = one_node(Mode::Static, &jobs);
    pool.advance(at(10));
    let before = pool.snapshot();
    assert_eq!(before.classes[0].arrivals, [(at(0), 3), (at(5), 2)]);
    pool.advance(at(40));
    let after = pool.snapshot();
    assert!(Arc::ptr_eq(&before.classes[0], &after.classes[0]));
    assert!(Arc::ptr_eq(&before.nodes[0], &after.nodes[0]));
    let direct = Pool::new(pool).inspect(&after.nodes[0]).now_or_never().unwrap().unwrap();
    assert_eq!((direct.clock, direct.started), (at(40), None));
}

#[test]
fn whatever_is_sent_every_job_runs_once_and_no_node_is_overfilled() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut job = |_| {
            let size = Size::new(1, random.u64(1..=2048), 0);
            batch(1, ["ann", "bob"][random.usize(..2)], size, random.u64(..9000), random.u64(..900))
        };
        let jobs: Vec<_> = (0..60).map(&mut job).collect();
        let mut pool = one_node([Mode::Static, Mode::Partitionable][seed as usize % 2], &jobs);
        for second in (0..9000).step_by(45) {
            pool.advance(at(second));
            let layout = layout(random.u32(..6), random.u32(..3));
            let write = Command::Write(Setting { layout, ..Setting::default() });
            let all =
                [write, Command::Reconfig, Command::Fence, Command::Unfence, Command::Restart];
            pool.tell(all[random.usize(..all.len())].clone());
        }
        pool.advance(at(900_000));
        assert!(pool.starts.iter().all(Option::is_some) && pool.first().is_idle(), "{seed}");
        assert_eq!((pool.counts.evictions, pool.counts.overcommits), (0, 0), "{seed}");
    }
}
