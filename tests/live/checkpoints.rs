//! Jobs that checkpoint themselves, which HTCondor from 25.10 evicts from a claim that is ending.

use crate::harness::*;

const EVICTS_FROM: [u32; 3] = [25, 10, 0];

fn small() -> Job {
    Job::of(2000).times(4).checkpointing().by("small")
}

fn wait_for_lease(pool: &Pool) {
    wait_until("a lease", || [Terms::Closed, Terms::Held].contains(&pool.terms("a")));
}

fn a_starved_job_gets_room_among_them(mode: &str) {
    let pool = Pool::of_one(mode);
    // These jobs keep the machine busy, and a lease that ran out would let in some that never end.
    pool.set_policy(&policy(mode).replace(&format!("lease = \"{LEASE}s\""), "lease = \"2m\""));
    // In a partitionable slot, the jobs of a submitter with a better priority may pass.
    if mode != "partitionable" {
        pool.tool("condor_userprio", &["-setfactor", "large@test", "1000000"]);
    }
    let running = pool.submit(small());
    running.wait_to_start();
    // These never end, so the large job starts only if the claims are not used again.
    let _next = pool.submit(small());
    let large = pool.submit(Job::of(6000).by("large"));
    let _controller = pool.controller(&[]);
    wait_for_lease(&pool);
    running.wait_for_checkpoints();
    running.finish();
    large.wait_to_start();
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_static_node_is_drained_of_them_and_none_is_evicted() {
    a_starved_job_gets_room_among_them("static");
}

#[test]
#[ignore = "needs HTCondor"]
fn an_overlay_swaps_their_slots_and_none_is_evicted() {
    a_starved_job_gets_room_among_them("overlay");
}

#[test]
#[ignore = "needs HTCondor"]
fn room_is_held_among_them_and_none_is_evicted() {
    a_starved_job_gets_room_among_them("partitionable");
}

#[test]
#[ignore = "needs HTCondor"]
fn a_file_that_would_evict_them_gets_no_lease_until_it_is_regenerated_under_them() {
    let mut pool = Pool::start();
    pool.set_policy(&policy("partitionable"));
    pool.add_node("a", 4, 8192, "", format_1_file("partitionable"));
    pool.wait_for_nodes();
    let running = pool.submit(small());
    running.wait_to_start();
    let large = pool.submit(Job::of(6000).by("large"));
    pool.wait_for_negotiation();
    let _controller = pool.controller(&[]);
    wait_until("a decision", || pool.was_written("a") || pool.controller_log().contains("no room"));
    running.wait_for_checkpoints();

    let evicts = pool.version() >= EVICTS_FROM;
    let is_logged = pool.controller_log().contains("regenerate the file");
    assert_eq!((pool.was_written("a"), is_logged), (!evicts, evicts));
    assert_eq!(pool.doctor("checkpoints").to_string().contains("slotwright node-config"), evicts);

    pool.install("a", OUR_FILE, &pool.node_config(4, 8192));
    pool.reconfig("a");
    wait_for("the new file", "2", || pool.slots("a", &["SlotwrightFormat"]).remove(0));
    wait_for_lease(&pool);
    running.wait_for_checkpoints();
    wait_for("doctor", "ok", || pool.doctor("checkpoints")["status"].take());
    running.finish();
    large.wait_to_start();
    pool.assert_no_harm();
}
