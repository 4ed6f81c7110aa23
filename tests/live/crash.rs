//! `kill -9` of the controller after each command of each mode's change.

use std::time::Duration;

use crate::harness::*;

fn write(nth: usize) -> Stop {
    Stop::after("condor_config_val").matching("*-set*").nth(nth)
}

/// The first write whose value begins with these terms, however many renewals come before it.
fn write_of(terms: &'static str) -> Stop {
    write(1).matching(terms)
}

fn reconfig(nth: usize) -> Stop {
    Stop::after("condor_reconfig").nth(nth)
}

/// Starts `running` small jobs and a large one, and kills the controller at `stop`.
fn crash(pool: &Pool, running: usize, stop: Stop) -> (Option<Batch<'_>>, Batch<'_>) {
    let small = (running > 0).then(|| pool.submit(Job::of(2000).times(running)));
    small.iter().for_each(Batch::wait_to_start);
    let large = pool.submit(Job::of(6000).lasting(1));
    pool.controller_stopping(stop).wait_until_stopped();
    (small, large)
}

fn wait_until_home(pool: &Pool, mode: &str) {
    let home = match mode {
        "static" => vec!["2048 1 0"; 4],
        "overlay" => [vec!["2048 1 0"; 4], vec!["6144 0 0"]].concat(),
        _ => vec!["8192 4 0"],
    };
    let slots = || pool.slots("a", &["Memory", "SlotWeight", "SlotwrightSetting[0]"]);
    wait_for("the home layout, with no lease", home, slots);
}

/// With no controller the node fills again, and a stranger's reconfig does no harm.
fn is_not_stranded(mode: &str, running: usize, stop: Stop) {
    let mut pool = Pool::start();
    pool.set_policy(&policy(mode));
    pool.enrol("a", if stop.tool == "condor_restart" { NO_EARLY_RESTART } else { "" });
    pool.wait_for_nodes();
    let (small, large) = crash(&pool, running, stop);
    let assert_open = || {
        let shut = pool.slots("a", &["SlotwrightLeased || Draining =?= true"]);
        assert!(shut.iter().all(|it| it == "false"), "{shut:?}");
    };
    std::thread::sleep(Duration::from_secs(LEASE + UPDATE_INTERVAL));
    assert_open();
    let filling = pool.submit(Job::of(2000).times(4));
    wait_until("every open slot to be taken", || {
        let free = pool.slots("a", &["State != \"Claimed\" && SlotWeight > 0 && Memory >= 2000"]);
        !free.is_empty() && free.iter().all(|it| it == "false")
    });

    pool.reconfig("a");
    pool.wait_for_negotiation();
    assert_open();
    filling.finish();

    let _successor = pool.controller(&[]);
    small.iter().for_each(Batch::finish);
    large.finish();
    wait_until_home(&pool, mode);
    pool.assert_no_harm();
}

/// A controller that knows nothing of the dead one finds its lease still running.
fn is_taken_over(mode: &str, running: usize, stop: Stop) {
    let pool = Pool::of_one(mode);
    let (small, large) = crash(&pool, running, stop);
    let owner = || pool.knob("a").split(',').nth(2).unwrap_or_default().to_owned();
    let dead = owner();
    let _successor = pool.controller(&[]);
    wait_until("the lease to change hands", || ![&dead, ""].contains(&&*owner()));
    small.iter().for_each(Batch::finish);
    large.finish();
    wait_until_home(&pool, mode);
    pool.assert_no_harm();
}

macro_rules! crashes {
    ($($name:ident: $check:expr;)*) => {$(
        #[test]
        #[ignore = "needs HTCondor"]
        fn $name() {
            $check
        }
    )*};
}

crashes! {
    static_reopens_if_killed_once_the_closure_is_written: is_not_stranded("static", 1, write(1));
    static_reopens_if_killed_while_draining: is_not_stranded("static", 1, reconfig(1));
    static_reopens_if_killed_once_the_layout_is_written: is_not_stranded("static", 0, write(1));
    static_reopens_if_killed_once_armed: is_not_stranded("static", 0, reconfig(1));
    static_reopens_if_killed_once_fenced: is_not_stranded("static", 0, Stop::after("condor_drain"));
    static_reopens_if_killed_while_restarting:
        is_not_stranded("static", 0, Stop::after("condor_restart"));
    static_reopens_if_killed_once_the_keep_is_written:
        is_not_stranded("static", 0, write_of("*= 2,*"));
    static_is_taken_over_while_draining: is_taken_over("static", 1, reconfig(1));
    static_is_taken_over_once_fenced: is_taken_over("static", 0, Stop::after("condor_drain"));

    overlay_reopens_if_killed_once_the_pause_is_written: is_not_stranded("overlay", 1, write(1));
    overlay_reopens_if_killed_while_paused: is_not_stranded("overlay", 1, reconfig(1));
    overlay_reopens_if_killed_once_the_swap_is_written: is_not_stranded("overlay", 1, write(2));
    overlay_reopens_if_killed_while_keeping: is_not_stranded("overlay", 1, reconfig(2));
    overlay_is_taken_over_while_paused: is_taken_over("overlay", 2, reconfig(1));

    partitionable_reopens_if_killed_once_the_hold_is_written:
        is_not_stranded("partitionable", 2, write(1));
    partitionable_reopens_if_killed_while_holding: is_not_stranded("partitionable", 2, reconfig(1));
    partitionable_is_taken_over_while_holding: is_taken_over("partitionable", 2, reconfig(1));
}
