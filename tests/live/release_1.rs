//! A node that still has a file of the first release is steered.

use crate::harness::*;

fn a_starved_job_gets_room(policy: &str, file: &str) {
    let mut pool = Pool::start();
    pool.set_policy(&policy.replace("[control]", "[control]\ninterval = '2s'"));
    pool.add_node("a", 4, 8192, "", file.strip_suffix('\n').unwrap());
    assert_eq!(std::fs::read_to_string(pool.path("a/config.d/99-slotwright.conf")).unwrap(), file);
    pool.wait_for_nodes();
    // The stream's user would win every slot that it is offered.
    pool.tool("condor_userprio", &["-setfactor", "large@test", "1000000"]);
    let stream = pool.submit(Job::of(2000).times(200).lasting(4).by("small"));
    wait_until("a full node", || stream.started() >= 4);
    let large = pool.submit(Job::of(6000).by("large"));
    pool.wait_for_negotiation();
    assert_eq!(large.started(), 0, "it did not starve");

    let _controller = pool.controller(&[]);
    large.wait_to_start();
    large.finish();
    assert!(pool.was_written("a"));
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_static_node() {
    a_starved_job_gets_room(
        include_str!("../data/release-1/static.toml"),
        include_str!("../data/release-1/static.conf"),
    );
}

#[test]
#[ignore = "needs HTCondor"]
fn an_overlay_node() {
    a_starved_job_gets_room(
        include_str!("../data/release-1/overlay.toml"),
        include_str!("../data/release-1/overlay.conf"),
    );
}

#[test]
#[ignore = "needs HTCondor"]
fn a_partitionable_node() {
    a_starved_job_gets_room(
        include_str!("../data/release-1/partitionable.toml"),
        include_str!("../data/release-1/partitionable.conf"),
    );
}
