//! Making room on a node that is never idle.

use crate::harness::*;

fn a_large_job_gets_through_a_stream_of_small_ones(mode: &str) {
    let pool = Pool::of_one(mode);
    // Long enough to see the stream resume beside the large job, before the next change begins.
    pool.set_policy(&policy(mode).replace(r#"cooldown = "5s""#, r#"cooldown = "40s""#));
    // The stream's user would win every slot that it is offered.
    pool.tool("condor_userprio", &["-setfactor", "large@test", "1000000"]);
    let stream = pool.submit(Job::of(2000).times(200).lasting(5).by("small"));
    stream.wait_for_more(4);
    let large = pool.submit(Job::of(6000).by("large"));
    stream.wait_for_more(10);
    assert_eq!(large.started(), 0, "it did not starve");

    let _controller = pool.controller(&[]);
    large.wait_to_start();
    stream.wait_for_more(2);
    large.finish();
    // Small jobs use the large slot too. When it is worth waiting for is the planner's to say.
    let full = if mode == "partitionable" { 4 } else { 2 };
    wait_until("small jobs to fill the node", || stream.started() - stream.ended() >= full);
    pool.assert_no_harm();
    if mode != "static" {
        assert_eq!((pool.starts("a"), pool.reconfigs("a")), (1, 0));
    }
}

#[test]
#[ignore = "needs HTCondor"]
fn a_saturated_static_node_is_drained_and_reshaped() {
    a_large_job_gets_through_a_stream_of_small_ones("static");
}

#[test]
#[ignore = "needs HTCondor"]
fn a_saturated_overlay_node_swaps_slots_as_they_come_free() {
    a_large_job_gets_through_a_stream_of_small_ones("overlay");
}

#[test]
#[ignore = "needs HTCondor"]
fn a_saturated_partitionable_node_holds_room() {
    a_large_job_gets_through_a_stream_of_small_ones("partitionable");
}

#[test]
#[ignore = "needs HTCondor"]
fn a_job_runs_on_while_the_idle_slots_beside_it_are_swapped_and_swapped_back() {
    let pool = Pool::of_one("overlay");
    let small = pool.submit(Job::of(2000));
    small.wait_to_start();
    let _controller = pool.controller(&[]);
    let large = pool.submit(Job::of(6000));
    large.finish();
    assert_eq!(large.places(), ["slot5@a"]);
    wait_for("the way home", ["1", "1", "1", "1", "0"], || pool.slots("a", &["SlotWeight"]));
    assert_eq!((pool.starts("a"), pool.reconfigs("a"), small.ended()), (1, 0, 0));
    small.finish();
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_hold_leaves_the_rest_of_its_slot_and_the_static_slots_to_small_jobs() {
    let mut pool = Pool::start();
    pool.set_policy(&policy("partitionable"));
    let slots = "SLOT_TYPE_1 = cpus=1, memory=1024\nNUM_SLOTS_TYPE_1 = 2\n\
                 SLOT_TYPE_2 = cpus=6, memory=8192\nNUM_SLOTS_TYPE_2 = 1\n\
                 SLOT_TYPE_2_PARTITIONABLE = true";
    pool.add_node("a", 8, 10240, slots, &pool.node_config(8, 10240));
    pool.wait_for_nodes();
    let in_the_way = pool.submit(Job::of(1500).times(2));
    in_the_way.wait_to_start();
    let large = pool.submit(Job::of(6000));
    let _controller = pool.controller(&[]);
    pool.wait_for_terms("a", Terms::Held);

    let tiny = pool.submit(Job::of(1000).times(6));
    wait_for("the static slots to fill", 2, || tiny.started());
    pool.wait_for_negotiation();
    let mut places = tiny.places();
    places.sort();
    assert_eq!(places, ["slot1@a", "slot2@a"]);
    in_the_way.finish();
    large.wait_to_start();
    wait_for("the rest to fill", 4, || tiny.started());
    pool.wait_for_terms("a", Terms::None);
    assert_eq!(pool.starts("a"), 1);
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn the_largest_overlay_swaps_and_runs_jobs() {
    let mut pool = Pool::start();
    // Its ads are so large that the usual pace would leave the startd no time for anything else.
    let slow = policy("overlay").replace(r#"interval = "2s""#, r#"interval = "10s""#);
    pool.set_policy(&slow.replace(&format!("\"{LEASE}s\""), "\"10m\""));
    pool.add_node("a", 96, 96 * 2048, "UPDATE_INTERVAL = 300", &pool.node_config(96, 96 * 2048));
    pool.wait_for_nodes();
    assert_eq!(pool.memories("a").len(), 128);
    let small = pool.submit(Job::of(2000));
    small.wait_to_start();
    let _controller = pool.controller(&[]);
    pool.submit(Job::of(6000).times(2)).finish();
    small.finish();
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn room_is_held_for_a_gpu_job_while_jobs_without_gpus_use_the_rest() {
    let mut pool = Pool::start();
    let with_gpus = "memory = \"6GB\"\ngpus = 2";
    pool.set_policy(&policy("partitionable").replace("memory = \"6GB\"", with_gpus));
    pool.add_node(
        "a",
        4,
        16384,
        "MACHINE_RESOURCE_GPUs = GPU-0, GPU-1",
        &pool.node_config(4, 16384),
    );
    pool.wait_for_nodes();
    let one_gpu = || Job::of(1000).with("request_gpus = 1").by("small");
    let in_the_way = pool.submit(one_gpu());
    in_the_way.wait_to_start();
    let large = pool.submit(Job::of(6000).with("request_gpus = 2").by("large"));
    let _controller = pool.controller(&[]);
    pool.wait_for_terms("a", Terms::Held);
    let (refused, no_gpu) = (pool.submit(one_gpu()), pool.submit(Job::of(1000).by("small")));
    no_gpu.wait_to_start();
    in_the_way.finish();
    large.wait_to_start();
    assert_eq!(refused.started(), 0);
    large.finish();
    refused.finish();
    pool.assert_no_harm();
}
