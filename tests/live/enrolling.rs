//! What it takes to enrol a node and to steer it, and pools that have both formats of file.

use crate::faults::Sidecar;
use crate::harness::*;
use crate::restart::restart_safely;

#[test]
#[ignore = "needs HTCondor"]
fn a_busy_node_is_enrolled_by_one_reconfig_and_served_with_read_and_write_alone() {
    let mut pool = Pool::start();
    // Jobs that checkpoint keep the machine busy, and a lease that ran out would let in others.
    pool.set_policy(&policy("partitionable").replace(&format!("\"{LEASE}s\""), "\"40s\""));
    pool.add_node("a", 4, 8192, "", "");
    pool.wait_for_nodes();
    let small = Job::of(2000).by("small");
    let old = [small.clone().checkpointing(), small.clone().times(3)].map(|job| pool.submit(job));
    old.iter().for_each(Batch::wait_to_start);
    // These never end, so the large job starts only if the old claims are not used again.
    let _next = pool.submit(small.times(4));
    let large = pool.submit(Job::of(6000).by("large"));

    pool.install("a", "60-grant.conf", &pool.token_grant_of(&["READ", "WRITE"]));
    pool.install("a", OUR_FILE, &pool.enrolment());
    pool.reconfig("a");
    let _sidecar = Sidecar::start(&pool);
    pool.wait_for_terms("a", Terms::Held);
    // A reconfig would now end the startd.
    pool.install("a", "zz-half-deployed.conf", "START = (");
    pool.wait_for_renewals("a");
    old[0].wait_for_checkpoints();
    old.iter().for_each(Batch::finish);
    large.wait_to_start();
    pool.wait_for_terms("a", Terms::None);
    assert_eq!((pool.starts("a"), pool.reconfigs("a"), pool.was_written("a")), (1, 1, false));
    pool.assert_no_harm();
}

/// A node for each mode and format, named for both.
const NODES: [&str; 6] =
    ["static-1", "overlay-1", "partitionable-1", "static-2", "overlay-2", "partitionable-2"];

fn mode_of(node: &str) -> &str {
    node.split('-').next().unwrap()
}

fn pool_of(nodes: &[&str], lease_s: u64) -> Pool {
    let mut pool = Pool::start();
    let base = policy("static").replace(&format!("\"{LEASE}s\""), &format!("\"{lease_s}s\""));
    let groups = nodes.iter().map(|node| (*node, format!("mode = '{}'", mode_of(node))));
    pool.set_policy(&with_groups(&base, groups));
    for node in nodes {
        let file = match node.ends_with('1') {
            true => format_1_file(mode_of(node)).to_owned(),
            false => pool.config_of_group(node),
        };
        pool.add_node(node, 4, 8192, "", &file);
    }
    pool.wait_for_nodes();
    pool
}

/// On each node two small jobs run, and a large one waits.
fn starve<'a>(pool: &'a Pool, nodes: &[&str]) -> [Vec<Batch<'a>>; 2] {
    let small = nodes.iter().map(|node| pool.submit(Job::of(2000).times(2).on(node)));
    let small: Vec<_> = small.collect();
    small.iter().for_each(Batch::wait_to_start);
    [small, nodes.iter().map(|node| pool.submit(Job::of(6000).on(node).by(node))).collect()]
}

fn wait_for_leases(pool: &Pool, nodes: &[&str]) {
    for node in nodes {
        wait_until(&format!("a lease on {node}"), || pool.lease_owner(node) > Some(0));
    }
}

#[test]
#[ignore = "needs HTCondor"]
fn both_formats_are_served_in_one_pool_and_only_the_first_is_reconfigured_to_renew() {
    let pool = pool_of(&NODES, 2 * LEASE);
    let [small, large] = starve(&pool, &NODES);
    let _controller = pool.controller(&[]);
    wait_for_leases(&pool, &NODES);
    let first = NODES.map(|node| pool.lease(node).unwrap().until);
    for (node, until) in NODES.iter().zip(first) {
        wait_until("a renewal", || pool.lease(node).is_some_and(|it| it.until >= until + LEASE));
    }
    let reconfigs = NODES.map(|node| pool.reconfigs(node));
    assert!(reconfigs[..3].iter().all(|it| *it >= 2) && reconfigs[3..] == [0; 3], "{reconfigs:?}");
    small.iter().for_each(Batch::finish);
    large.iter().for_each(Batch::wait_to_start);
    assert_eq!(NODES.map(|node| pool.starts(node)), [2, 1, 1, 2, 1, 1]);
    assert_eq!(NODES.map(|node| pool.reconfigs(node))[3..], [1, 0, 0]);
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn release_ends_every_lease_before_its_time() {
    let pool = pool_of(&NODES, 3600);
    let _jobs = starve(&pool, &NODES);
    let controller = pool.controller(&[]);
    wait_for_leases(&pool, &NODES);
    drop(controller);
    wait_for("the collector to hear of them", "", || {
        pool.tool("condor_status", &["-constraint", "!SlotwrightLeased", "-af", "Name"])
    });

    stdout(&mut pool.slotwright(&["release"]));
    assert_eq!(NODES.map(|node| pool.terms(node)), [Terms::None; 6]);
    pool.submit(Job::of(2000).times(12)).wait_to_start();
    pool.assert_no_harm();
}

/// Each node is busy and leased when its file is replaced, and the controller runs throughout.
#[test]
#[ignore = "needs HTCondor"]
fn a_busy_node_of_each_mode_is_upgraded_from_format_1_by_a_reconfig() {
    let nodes = &NODES[..3];
    let pool = pool_of(nodes, 2 * LEASE);
    let [small, large] = starve(&pool, nodes);
    let _controller = pool.controller(&[]);
    wait_for_leases(&pool, nodes);
    for node in nodes {
        pool.install(node, OUR_FILE, &pool.config_of_group(node));
        pool.reconfig(node);
    }
    for node in nodes {
        wait_until("a lease in the new format", || {
            pool.lease(node).is_some_and(|it| it.in_force && it.record.is_object())
        });
        assert_eq!(pool.starts(node), 1);
    }
    small.iter().for_each(Batch::finish);
    large.iter().for_each(Batch::finish);
    assert_eq!(pool.starts("overlay-1") + pool.starts("partitionable-1"), 2);
    // The old knob is still stored, and must not keep the startd from starting.
    restart_safely(&pool, "overlay-1", |_| {}, || {});
    pool.submit(Job::of(6000).on("overlay-1")).finish();
    pool.assert_no_harm();
}

/// The new file forgets the open set, so the node is at home while a slot outside it has a job.
#[test]
#[ignore = "needs HTCondor"]
fn an_overlay_that_is_upgraded_away_from_home_is_not_over_committed() {
    let pool = Pool::of_one_with(Format::One, "overlay", "");
    let large = pool.submit(Job::of(6000));
    let controller = pool.controller(&[]);
    large.wait_to_start();
    drop(controller);
    pool.install("a", OUR_FILE, &pool.node_config(4, 8192));
    pool.reconfig("a");
    wait_for("the new file", ["11110"; 5], || pool.slots("a", &["SlotwrightSlots"]));
    let small = pool.submit(Job::of(2000).times(4));
    pool.wait_for_negotiation();
    large.finish();
    small.wait_to_start();
    pool.assert_no_harm();
}
