//! Faults round a controller that keeps running. Each is survived with no job harmed, and the
//! controller recovers unaided.

mod rig;

use std::thread::sleep;
use std::time::Duration;

use crate::harness::*;
pub use rig::*;

on_both_formats! {
    with_the_collector_down_a_closure_lapses_and_is_made_again_afterwards,
    a_node_that_is_cut_off_in_mid_change_delays_no_other_and_finishes_afterwards,
    a_node_that_is_cut_off_between_its_write_and_its_reconfig_takes_no_harm,
    with_one_node_of_three_refusing_every_write_the_others_serve_their_jobs,
    a_static_node_survives_a_claim_that_arrives_just_after_its_closure,
    an_overlay_node_survives_a_claim_that_arrives_just_after_its_pause,
    a_hung_tool_is_killed_at_each_step_of_a_reshape_and_the_step_is_tried_again,
    with_its_token_refused_a_hold_lapses_and_a_new_token_is_used_without_a_restart,
    with_the_state_disk_full_changes_go_on_and_the_journal_resumes_afterwards,
    a_second_controller_leaves_the_firsts_node_alone_until_the_first_dies,
    two_controllers_that_see_one_job_at_once_restart_no_node_twice,
}

/// From 25.10, a file of the first release gets no lease while a schedd is silent, since that schedd
/// may run a job that checkpoints itself. So `scripts/live` leaves out format 1 of these there.
mod silent_schedd {
    use super::*;

    on_both_formats! {
        with_one_schedd_down_the_other_is_served_and_its_own_jobs_are_afterwards,
        room_that_is_held_for_a_silent_schedds_job_is_not_given_up,
    }
}

/// The controller's token has the least access that such nodes call for.
fn pool_of(format: Format, mode: &str, nodes: &[&str]) -> Pool {
    let mut pool = Pool::of_format(format);
    pool.set_policy(&impatient_policy(mode));
    let grant = pool.token_grant_of(format.rights(mode));
    nodes.iter().for_each(|name| pool.enrol(name, &grant));
    pool.wait_for_nodes();
    pool
}

/// Two small jobs run on `a` and a large one waits, so that the node stays leased.
fn in_mid_change(pool: &Pool) -> (Sidecar, Batch<'_>, Batch<'_>) {
    let small = pool.submit(Job::of(2000).times(2).on("a"));
    small.wait_to_start();
    let large = pool.submit(Job::of(6000).on("a").lasting(1));
    let sidecar = Sidecar::start(pool);
    wait_until("the lease", || pool.lease_owner("a") > Some(0));
    (sidecar, small, large)
}

#[track_caller]
fn assert_recovers(pool: &Pool, sidecar: &Sidecar, batches: &[&Batch]) {
    batches.iter().for_each(|batch| batch.finish());
    pool.wait_until_in_service("a");
    wait_until("a good poll", || sidecar.is_ready());
    pool.assert_no_harm();
}

fn with_the_collector_down_a_closure_lapses_and_is_made_again_afterwards(format: Format) {
    let pool = pool_of(format, "static", &["a"]);
    let (sidecar, small, large) = in_mid_change(&pool);
    let fault = pool.stop_daemon("central", "-collector");
    wait_until("the controller to say that it is not ready", || !sidecar.is_ready());
    wait_for("the closure to lapse", Some(0), || pool.lease_owner("a"));
    assert!(sidecar.is_alive());
    drop(fault);
    wait_until("a new closure", || pool.lease_owner("a") > Some(0));
    assert_recovers(&pool, &sidecar, &[&small, &large]);
}

fn with_one_schedd_down_the_other_is_served_and_its_own_jobs_are_afterwards(format: Format) {
    let mut pool = pool_of(format, "overlay", &["a"]);
    pool.add_schedd("second");
    let small = pool.submit(Job::of(2000));
    small.wait_to_start();
    let sidecar = Sidecar::start(&pool);
    let unheard = pool.submit(Job::of(6000).via("second").lasting(1).with("hold = true"));
    let fault = pool.stop_daemon("second", "-schedd");
    let queue = || pool.command_on("second", "condor_q").output().unwrap().status.success();
    wait_until("the schedd to go", || !queue());

    pool.submit(Job::of(6000).lasting(1)).finish();
    assert!(pool.controller_log().contains("second: "), "the log does not name the schedd");
    drop(fault);
    wait_until("the schedd to come back", queue);
    stdout(pool.command_on("second", "condor_release").arg("-all"));
    assert_recovers(&pool, &sidecar, &[&unheard, &small]);
}

fn room_that_is_held_for_a_silent_schedds_job_is_not_given_up(format: Format) {
    let mut pool = pool_of(format, "partitionable", &["a"]);
    pool.add_schedd("second");
    let small = pool.submit(Job::of(2000).times(2));
    small.wait_to_start();
    let wide = "[[slot_type]]\nname = 'wide'\ncpus = 3\nmemory = '4GB'";
    pool.set_policy(&(impatient_policy("partitionable") + wide));
    let large = pool.submit(Job::of(4000).cpus(3).via("second").lasting(1));
    let sidecar = Sidecar::start(&pool);
    wait_until("the hold", || pool.lease_owner("a") > Some(0));
    let fault = pool.stop_daemon("second", "-schedd");
    for _ in 0..LONG_LEASE / 8 {
        sleep(Duration::from_secs(2));
        assert_ne!(pool.lease_owner("a"), Some(0));
    }
    drop(fault);
    assert_recovers(&pool, &sidecar, &[&small, &large]);
}

fn a_node_that_is_cut_off_in_mid_change_delays_no_other_and_finishes_afterwards(format: Format) {
    let pool = pool_of(format, "static", &["a", "b"]);
    let (sidecar, small, large) = in_mid_change(&pool);
    let fault = pool.freeze("a", "condor_startd");
    pool.submit(Job::of(6000).on("b").lasting(1)).finish();
    wait_until("the time-out", || pool.controller_log().contains("did not answer within"));
    drop(fault);
    assert_eq!((pool.starts("a"), small.ended()), (1, 0));
    assert_recovers(&pool, &sidecar, &[&small, &large]);
}

fn a_node_that_is_cut_off_between_its_write_and_its_reconfig_takes_no_harm(format: Format) {
    // On format 2 only a static node has either, and only once it is idle.
    let mode = if format == Format::One { "overlay" } else { "static" };
    let pool = pool_of(format, mode, &["a"]);
    let small = (format == Format::One).then(|| pool.submit(Job::of(2000)));
    small.iter().for_each(Batch::wait_to_start);
    let sidecar = Sidecar::start(&pool);
    let hang = sidecar.hang("condor_reconfig *");
    let large = pool.submit(Job::of(6000).lasting(1));
    wait_until("the write", || !sidecar.hung().is_empty());
    let fault = pool.freeze("a", "condor_startd");
    drop(hang);
    sleep(Duration::from_secs(LONG_LEASE));
    drop(fault);
    assert_recovers(&pool, &sidecar, &Vec::from_iter([&large].into_iter().chain(&small)));
}

fn with_one_node_of_three_refusing_every_write_the_others_serve_their_jobs(format: Format) {
    let mut pool = pool_of(format, "partitionable", &["b", "c"]);
    let (rights, later, check) = match format {
        Format::One => (format.rights("partitionable"), "STARTD.SETTABLE_ATTRS_CONFIG =", "knob"),
        Format::Two => (&["READ"][..], "", "access"),
    };
    pool.add_node("a", 4, 8192, &pool.token_grant_of(rights), &(pool.enrolment() + later));
    pool.wait_for_nodes();
    let nodes = ["a", "b", "c"];
    let small = nodes.map(|node| pool.submit(Job::of(2000).times(4).on(node).by("small")));
    small.iter().for_each(Batch::wait_to_start);
    let _next = pool.submit(Job::of(2000).times(12).by("small"));
    let large = nodes.map(|node| pool.submit(Job::of(6000).on(node).by(node)));
    let _sidecar = Sidecar::start(&pool);
    let refusals = || pool.controller_log().matches("a: unreachable or refusing").count();
    wait_until("a to refuse three times", || refusals() >= 3);
    wait_until("two holds", || ["b", "c"].iter().all(|node| pool.terms(node) == Terms::Held));

    small[1..].iter().for_each(Batch::finish);
    large[1..].iter().for_each(Batch::wait_to_start);
    assert!(!pool.controller_log().contains("keep failing") && !pool.was_steered("a"));
    let report = crate::doctor::doctor(&pool);
    assert_eq!(report.finding(check, ""), serde_json::json!(["fail", ["a"]]));
    pool.assert_no_harm();
}

/// The negotiator matches a job on an ad from before the closure, and its claim arrives after it.
fn a_claim_that_arrives_just_after_a_closure_harms_nothing(format: Format, mode: &str) {
    let pool = pool_of(format, mode, &["a"]);
    let running = pool.submit(Job::of(2000));
    running.wait_to_start();
    let fault = pool.withhold_updates("a");
    let until = now() + 3600;
    if format == Format::One {
        let layout = if mode == "overlay" { "2,2,2,2,0" } else { "4,0" };
        pool.write_knob("a", &format!("1,{until},0,0,0,{layout}{}", ",0".repeat(12)));
        pool.reconfig("a");
    } else {
        pool.close("a", until);
    }
    wait_until("the closure", || pool.lease("a").is_some_and(|lease| lease.in_force));

    let late = pool.submit(Job::of(2000).times(3).by("other").lasting(1));
    let late_claim = pool.late_claim("Request accepted");
    wait_until("a claim", || pool.log("a", "StartLog").matches(late_claim).count() > 1);
    let claimed = || pool.slots("a", &["State"]).iter().filter(|it| *it == "Claimed").count();
    wait_for("the late claims to be given up", 1, claimed);
    pool.wait_for_negotiation();
    assert!(!pool.log("a", "StartLog").contains("START is false"), "the path that crashes ran");
    assert_eq!((pool.starts("a"), running.ended(), late.started()), (1, 0, 0));

    if format == Format::One {
        pool.write_knob("a", "0");
        pool.reconfig("a");
    } else {
        pool.publish("a", "SlotwrightUntil = 0");
    }
    drop(fault);
    late.finish();
    running.finish();
    pool.assert_no_harm();
}

fn a_static_node_survives_a_claim_that_arrives_just_after_its_closure(format: Format) {
    a_claim_that_arrives_just_after_a_closure_harms_nothing(format, "static");
}

fn an_overlay_node_survives_a_claim_that_arrives_just_after_its_pause(format: Format) {
    a_claim_that_arrives_just_after_a_closure_harms_nothing(format, "overlay");
}

fn a_hung_tool_is_killed_at_each_step_of_a_reshape_and_the_step_is_tried_again(format: Format) {
    let pool = pool_of(format, "static", &["a"]);
    let sidecar = Sidecar::start(&pool);
    let fault = sidecar.hang("condor_status *");
    let large = pool.submit(Job::of(6000).lasting(1));
    wait_until("the poll to fail", || !sidecar.is_ready());
    assert!(sidecar.is_alive());
    drop(fault);
    for tool in ["condor_drain *", "condor_restart *"] {
        let _fault = sidecar.hang(tool);
        let before = sidecar.hung().len();
        wait_until(tool, || sidecar.hung().get(before) == Some(&false));
    }
    assert_recovers(&pool, &sidecar, &[&large]);
    assert!(!sidecar.hung().contains(&true), "a hung tool was left behind");
}

fn with_its_token_refused_a_hold_lapses_and_a_new_token_is_used_without_a_restart(format: Format) {
    let pool = pool_of(format, "partitionable", &["a"]);
    let (sidecar, small, large) = in_mid_change(&pool);
    let fault = pool.refuse_token();
    wait_for("the hold to lapse", Some(0), || pool.lease_owner("a"));
    pool.submit(Job::of(2000).lasting(1)).finish();
    let log = pool.controller_log();
    assert!(
        log.contains(&format!("takes {} access", format.rights("partitionable")[1]))
            || log.contains("AUTHENTICATE"),
        "{log}"
    );
    assert!(!log.contains("eyJ"), "the log holds a token");
    drop(fault);
    wait_until("a new hold", || pool.lease_owner("a") > Some(0));
    assert_recovers(&pool, &sidecar, &[&small, &large]);
}

fn with_the_state_disk_full_changes_go_on_and_the_journal_resumes_afterwards(format: Format) {
    let pool = pool_of(format, "overlay", &["a"]);
    let small = pool.submit(Job::of(2000));
    small.wait_to_start();
    let sidecar = Sidecar::start(&pool);
    let fault = sidecar.fill_disk();
    let before = sidecar.state_bytes();
    pool.submit(Job::of(6000).lasting(1)).finish();
    assert!(sidecar.is_alive() && sidecar.state_bytes() <= before);
    drop(fault);
    wait_until("the journal to grow", || sidecar.state_bytes() > before);
    assert_recovers(&pool, &sidecar, &[&small]);
}

fn a_second_controller_leaves_the_firsts_node_alone_until_the_first_dies(format: Format) {
    let pool = pool_of(format, "static", &["a"]);
    let (first, small, large) = in_mid_change(&pool);
    let owner = pool.lease_owner("a");
    let second = Sidecar::start(&pool);
    for _ in 0..LONG_LEASE / 2 {
        sleep(Duration::from_secs(2));
        assert_eq!(pool.lease_owner("a"), owner);
    }
    drop(first);
    wait_until("the lease to change hands", || ![owner, Some(0)].contains(&pool.lease_owner("a")));
    assert_recovers(&pool, &second, &[&small, &large]);
    assert_eq!(pool.starts("a"), 3);
}

fn two_controllers_that_see_one_job_at_once_restart_no_node_twice(format: Format) {
    let pool = pool_of(format, "static", &["a", "b"]);
    let both = [Sidecar::start(&pool), Sidecar::start(&pool)];
    let large = pool.submit(Job::of(6000));
    large.wait_to_start();
    // One that polls while the other's node is restarting cannot see it, and may reshape a second.
    let starts = ["a", "b"].map(|node| pool.starts(node));
    assert!(starts.contains(&2) && starts.iter().all(|starts| *starts <= 2), "{starts:?}");
    assert_recovers(&pool, &both[0], &[&large]);
    pool.wait_until_in_service("b");
}
