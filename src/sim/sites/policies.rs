//! Each policy under `policies/`, at the site that it was written for.

use std::collections::BTreeSet;

use super::*;
use crate::plan::Action;
use crate::pool::SlotKind;
use crate::sim::inputs::EPOCH;
use crate::sim::{attributes, batch};

#[test]
fn two_way_reshapes_an_idle_node_and_goes_home_when_the_demand_has_gone() {
    let jobs = [batch(1, "ann", Size::new(1, 400, 0), 0, 600)];
    let mut site = site(shipped!("two-way"), &machines(1, Size::new(2, 512, 0)), &jobs);
    site.run_until(5 * MINUTE);
    assert_eq!(layouts(&site), ["1 large + 1 tiny"]);
    assert_eq!(running(&site, "ann"), 1);
    site.run_until(40 * MINUTE);
    assert_eq!(layouts(&site), ["1 large + 1 tiny"], "restore_after has not passed");
    site.run_until(HOUR);
    assert_eq!(layouts(&site), ["2 half"]);
    site.assert_harmless();
}

#[test]
fn two_way_does_not_reshape_while_one_slot_is_busy() {
    let jobs = [
        batch(1, "bob", Size::new(1, 200, 0), 0, HOUR),
        batch(1, "ann", Size::new(1, 400, 0), 90, 600),
    ];
    let mut site = site(shipped!("two-way"), &machines(1, Size::new(2, 512, 0)), &jobs);
    site.run_until(HOUR - 1);
    assert_eq!((layouts(&site), site.counts().restarts), (vec!["2 half".to_owned()], 0));
    site.run_until(HOUR + 5 * MINUTE);
    assert_eq!(running(&site, "ann"), 1);
    site.assert_harmless();
}

#[test]
fn fat_and_slim_lets_the_fat_team_alone_fill_the_pool() {
    let jobs = [stream(150, "fat", Size::new(1, 16 * GB, 0), 0, 48 * HOUR)];
    let mut site = site(shipped!("fat-and-slim"), &machines(6, Size::new(16, 48 * GB, 0)), &jobs);
    site.run_until(HOUR);
    assert_eq!(running(&site, "fat"), 18);
    site.assert_harmless();
}

#[test]
fn fat_and_slim_follows_the_queue_and_starves_neither_team() {
    let (slim, fat) = (Size::new(1, 2500, 0), Size::new(1, 16 * GB, 0));
    let jobs = [
        stream(3_000, "slim", slim, 0, HOUR),
        stream(150, "fat", fat, 2 * HOUR, 48 * HOUR),
        stream(9_000, "slim", slim, 200 * HOUR, HOUR),
    ];
    let mut policy = shipped!("fat-and-slim");
    policy.control.interval *= 6;
    let mut site = site(policy, &machines(6, Size::new(16, 48 * GB, 0)), &jobs);
    let mut at = |hours| {
        site.run_until(hours * HOUR);
        (running(&site, "slim"), running(&site, "fat"))
    };
    assert!(at(1).0 >= 94, "the slim team alone fills the pool");
    let (slim, fat) = at(24);
    assert!(slim >= 96 / 3 && fat >= 18 / 3, "{slim} slim, {fat} fat");
    // Each node that still has slim slots must be drained of two-day jobs, one node at a time.
    let (slim, fat) = at(199);
    assert!(slim == 0 && fat >= 18 * 5 / 6, "{slim} slim, {fat} fat");
    // The way back is as slow: 90 hours on, the slim team has a node's worth again.
    let (slim, fat) = at(290);
    assert!(slim >= 16 && fat >= 18 / 3, "{slim} slim, {fat} fat");
    site.assert_harmless();
}

#[test]
fn five_bins_moves_every_node_to_the_largest_type_and_leaves_no_useless_slot() {
    let jobs = [batch(40, "ann", Size::new(1, 30 * GB, 0), 0, 4 * HOUR)];
    let mut site = site(shipped!("five-bins"), &machines(8, Size::new(16, 32 * GB, 0)), &jobs);
    site.run_until(HOUR);
    assert_eq!(layouts(&site), ["1 m32"; 8]);
    assert_eq!(running(&site, "ann"), 8);
    site.assert_harmless();
}

#[test]
fn one_each_runs_ten_large_jobs_on_ten_nodes() {
    let jobs = [batch(40, "ann", Size::new(1, 32 * GB, 0), 0, 4 * HOUR)];
    let mut site = site(shipped!("one-each"), &machines(10, Size::new(16, 64 * GB, 0)), &jobs);
    site.run_until(HOUR);
    assert_eq!(layouts(&site), ["1 fat + 8 slim"; 10]);
    let nodes: BTreeSet<_> = site.starts("ann").into_iter().map(|start| start.node).collect();
    assert_eq!((site.starts("ann").len(), nodes.len()), (10, 10));
    site.assert_harmless();
}

#[test]
fn mixed_node_holds_room_in_the_partitionable_slot_and_keeps_the_static_ones_at_work() {
    let small = Size::new(1, GB, 0);
    let mut node = Machine::new("a", Size::new(8, 8 * GB, 0));
    node.beside = vec![small; 2];
    let jobs =
        [stream(500, "bob", small, 0, HOUR), batch(1, "ann", Size::new(4, 4 * GB, 0), 600, HOUR)];
    let mut site = site(shipped!("mixed-node"), &[node], &jobs);
    assert!(
        site.run_watching(HOUR, |plan| plan.changes.iter().any(|it| it.action == Action::Reserve))
    );
    while site.starts("ann").is_empty() {
        assert!(site.seconds() < 3 * HOUR, "the large job did not start");
        site.run_until(site.seconds().next_multiple_of(MINUTE) + MINUTE);
        let slots = site.node("a").slots;
        let at_work = slots.iter().filter(|it| it.kind == SlotKind::Static && !it.is_free());
        assert_eq!(at_work.count(), 2);
    }
    assert_eq!(site.counts().restarts, 0);
    site.assert_harmless();
}

#[test]
fn long_tail_gives_large_jobs_large_nodes_early_while_every_user_progresses() {
    let mut nodes = machines(12, Size::new(4, 2 * GB, 0));
    nodes.iter_mut().skip(8).for_each(|node| node.size = Size::new(8, 6 * GB, 0));
    let users = ["a", "b", "c", "d", "e"];
    let of_user = |(at, user): (usize, &&str)| {
        let large = Size::new(1, GB + 200 * at as u64, 0);
        [stream(980, user, Size::new(1, 400, 0), 0, 900), stream(20, user, large, 0, 900)]
    };
    let jobs: Vec<_> = users.iter().enumerate().flat_map(of_user).collect();
    let mut site = site(shipped!("long-tail"), &nodes, &jobs);
    site.run_until(2 * HOUR);
    assert!(users.iter().all(|user| site.starts(user).len() >= 40));
    site.run_until(48 * HOUR);
    let starts: Vec<_> = users.iter().flat_map(|user| site.starts(user)).collect();
    let (large, small): (Vec<_>, Vec<_>) = starts.iter().partition(|it| it.request.memory.0 >= GB);
    assert_eq!((large.len(), small.len()), (100, 4_900));
    assert!(large.iter().all(|start| start.node.as_str() > "b008"));
    let last = |starts: &[&crate::sim::Started]| starts.iter().map(|it| it.at).max().unwrap();
    assert!(last(&large) < last(&small) / 2, "{} against {}", last(&large), last(&small));
    site.assert_harmless();
}

#[test]
fn one_two_four_runs_wide_jobs_under_a_stream_of_narrow_ones_within_four_cores() {
    let jobs = [
        stream(900, "one", Size::new(1, GB, 0), 0, 600),
        batch(1, "four", Size::new(4, GB, 0), 300, 600),
        batch(1, "two", Size::new(2, GB, 0), 3 * HOUR, HOUR),
    ];
    let mut site = site(shipped!("one-two-four"), &machines(1, NODE), &jobs);
    site.run_until(HOUR);
    assert_eq!(site.starts("four").len(), 1);
    site.run_until(3 * HOUR + 40 * MINUTE);
    assert_eq!((running(&site, "two"), running(&site, "one")), (1, 2));
    assert_eq!(site.counts().restarts, 0);
    site.assert_harmless();
}

const LARGE: Size = Size::new(2, 4 * GB, 0);

pub fn dedicated_nodes(dedicated: usize) -> Vec<Machine> {
    let mut nodes = machines(96, LARGE);
    for node in &mut nodes[..dedicated] {
        node.attributes = attributes(r#"[DedicatedScheduler = "DedicatedScheduler@submit"]"#);
    }
    nodes
}

fn half_dedicated(dedicated: usize, jobs: &[Vec<Job>]) -> Scenario {
    site(shipped!("half-dedicated"), &dedicated_nodes(dedicated), jobs)
}

pub fn parallel(slots: u32, submit: u64) -> Vec<Job> {
    let mut jobs = batch(1, "mpi", LARGE, submit, HOUR);
    jobs[0].ask.parallel = Some(slots);
    jobs
}

fn large_nodes(site: &Scenario) -> Vec<usize> {
    layouts(site).iter().enumerate().filter(|it| it.1 == "1 large").map(|it| it.0).collect()
}

#[test]
fn half_dedicated_makes_all_of_a_parallel_jobs_slots_on_dedicated_nodes() {
    let mut site = half_dedicated(48, &[parallel(8, 0)]);
    site.run_until(10 * MINUTE);
    assert_eq!(running(&site, "mpi"), 8);
    assert!(large_nodes(&site).len() == 8 && large_nodes(&site).iter().all(|at| *at < 48));
    site.assert_harmless();
}

#[test]
fn half_dedicated_drains_busy_nodes_together_for_a_parallel_job() {
    let mut site = half_dedicated(48, &[stream(4_000, "bob", SLIM, 0, HOUR), parallel(8, 600)]);
    assert!(
        site.run_watching(3 * HOUR, |plan| plan.now.0 > EPOCH.0 + 600 && plan.demand.len() == 1)
    );
    assert_eq!((site.starts("mpi").len(), site.counts().restarts), (1, 8));
    site.assert_harmless();
}

#[test]
fn half_dedicated_makes_no_slot_for_a_parallel_job_that_cannot_have_all() {
    let mut site = half_dedicated(7, &[parallel(8, 0)]);
    site.run_until(HOUR);
    assert_eq!(site.counts().commands, 0);
}

#[test]
fn half_dedicated_serves_serial_jobs_from_the_other_half_first() {
    let mut site = half_dedicated(48, &[batch(20, "ann", LARGE, 0, HOUR)]);
    site.run_until(20 * MINUTE);
    assert_eq!(running(&site, "ann"), 20);
    assert!(large_nodes(&site).iter().all(|at| *at >= 48));
}
