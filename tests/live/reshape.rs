//! The whole loop on idle static nodes, and the races on the way to a restart.

use crate::harness::*;

fn static_pool(nodes: &[&str], site: &str) -> Pool {
    let mut pool = Pool::start();
    pool.set_policy(&policy("static"));
    nodes.iter().for_each(|name| pool.enrol(name, site));
    pool.wait_for_nodes();
    pool
}

#[test]
#[ignore = "needs HTCondor"]
fn a_starved_job_waits_under_a_dry_run_and_completes_under_run() {
    // As at most sites, the daemons are behind a shared port.
    let mut pool = static_pool(&["busy", "idle"], "USE_SHARED_PORT = true\nSHARED_PORT_PORT = 0");
    pool.add_schedd("second");
    let small = pool.submit(Job::of(2000).on("busy"));
    small.wait_to_start();
    let large = pool.submit(Job::of(6000).via("second"));

    let plan = || stdout(&mut pool.slotwright(&["plan", "--format", "json"]));
    let change = || serde_json::from_str::<serde_json::Value>(&plan()).unwrap()["changes"].take();
    wait_for("the plan", "idle", || change()[0]["node"].clone());
    assert_eq!(change()[0]["to"], serde_json::json!({"slim": 1, "fat": 1}));
    let dry = pool.controller(&["--dry-run"]);
    wait_until("the dry run to name the node", || pool.controller_log().contains("idle"));
    pool.wait_for_negotiation();
    drop(dry);
    assert_eq!(large.started(), 0);
    assert!(!pool.was_steered("idle") && !pool.was_steered("busy"));

    let _controller = pool.controller(&[]);
    large.wait_to_start();
    assert_eq!(large.places(), ["slot2@idle"]);
    large.finish();
    wait_for("the way home", [2048; 4], || pool.memories("idle"));
    pool.wait_for_terms("idle", Terms::None);
    assert_eq!((pool.starts("idle"), pool.starts("busy"), small.ended()), (3, 1, 0));
    small.finish();
    pool.assert_no_harm();
}

fn a_job_survives_landing_at(stop: Stop) {
    let pool = static_pool(&["a"], "");
    let large = pool.submit(Job::of(6000));
    let controller = pool.controller_stopping(stop);
    controller.wait_until_stopped();
    let small = pool.submit(Job::of(2000));
    small.wait_to_start();
    controller.resume();
    pool.wait_for_negotiation();
    assert_eq!((pool.starts("a"), small.ended(), large.started()), (1, 0, 0));
    assert_eq!(pool.slots("a", &["Draining"]), ["undefined"; 4]);
    small.finish();
    large.finish();
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_job_that_lands_between_the_poll_and_the_write_runs_on() {
    a_job_survives_landing_at(Stop::before("condor_update_machine_ad"));
}

/// The controller hangs until its closure has lapsed, so only the startd's own check is left.
#[test]
#[ignore = "needs HTCondor"]
fn a_job_that_lands_between_the_last_look_and_the_fence_runs_on() {
    a_job_survives_landing_at(Stop::before("condor_drain"));
}

#[test]
#[ignore = "needs HTCondor"]
fn a_restart_that_comes_after_the_node_has_restarted_and_refilled_evicts_nothing() {
    // On a port of its own choosing the new startd would not even hear the command.
    let port = free_port();
    let pool = static_pool(&["a"], &format!("STARTD_ARGS = -p {port}\n{NO_EARLY_RESTART}"));
    let large = pool.submit(Job::of(6000));
    let controller = pool.controller_stopping(Stop::before("condor_restart"));
    controller.wait_until_stopped();
    pool.restart("a");
    large.wait_to_start();
    assert_eq!(pool.starts("a"), 2);
    controller.resume();
    wait_until("the restart to arrive", || {
        pool.log("a", "StartLog").matches("peaceful shutdown").count() == 2
    });
    pool.wait_for_negotiation();
    assert_eq!(pool.starts("a"), 2);
    large.finish();
    wait_for("the restart", 3, || pool.starts("a"));
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn slots_that_do_not_come_as_asked_are_rolled_back_after_one_restart() {
    let pool = static_pool(&["a"], "");
    pool.install("a", "99-z.conf", "STARTD.NUM_SLOTS_TYPE_1 = 4\nSTARTD.NUM_SLOTS_TYPE_2 = 0");
    let _large = pool.submit(Job::of(6000));
    let _controller = pool.controller(&[]);
    wait_until("the failure", || pool.controller_log().contains("restarted with 4 slim instead"));
    let layout = pool.slots("a", &["SlotwrightLayout"]).remove(0);
    assert_eq!((pool.terms("a"), &*layout, pool.starts("a")), (Terms::None, "4,0", 2));
    pool.submit(Job::of(2000)).finish();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_node_that_bypasses_the_gate_opts_out_or_is_being_drained_is_left_alone() {
    let nodes = ["bypassed", "opted-out", "drained"];
    let pool = static_pool(&nodes, "");
    pool.install("bypassed", "99-z.conf", "SLOT_TYPE_1_START = true");
    let opt_out = "SlotwrightOptOut = true\nSTARTD_ATTRS = $(STARTD_ATTRS) SlotwrightOptOut";
    pool.install("opted-out", "99-z.conf", opt_out);
    pool.restart("bypassed");
    pool.restart("opted-out");
    pool.tool("condor_drain", &["-reason", "repair", &pool.address("drained")]);
    let _large = pool.submit(Job::of(6000).times(3));
    let _controller = pool.controller(&[]);
    wait_until("the reason", || pool.controller_log().contains("lacks the gate"));
    pool.wait_for_negotiation();
    assert_eq!(nodes.map(|node| pool.was_steered(node)), [false; 3]);
    assert_eq!(nodes.map(|node| pool.starts(node)), [2, 2, 1]);
    assert_eq!(pool.slots("drained", &["DrainReason"]), ["repair"; 4]);
}
