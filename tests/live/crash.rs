//! `kill -9` of the controller after each command of each mode's change.

use crate::harness::*;

fn write(nth: usize) -> Stop {
    Stop::after("condor_config_val").matching("*-set*").nth(nth)
}

fn reconfig(nth: usize) -> Stop {
    Stop::after("condor_reconfig").nth(nth)
}

/// The first publication that matches, however many renewals come before it.
fn publish(terms: &'static str) -> Stop {
    Stop::after("condor_update_machine_ad").matching(terms)
}

fn fence() -> Stop {
    Stop::after("condor_drain")
}

fn restart() -> Stop {
    Stop::after("condor_restart")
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
        "static" => vec!["2048 1"; 4],
        "overlay" => [vec!["2048 1"; 4], vec!["6144 0"]].concat(),
        _ => vec!["8192 4"],
    };
    let found = || (pool.slots("a", &["Memory", "SlotWeight"]), pool.terms("a"));
    let home = home.into_iter().map(str::to_owned).collect();
    wait_for("the home layout, with no lease", (home, Terms::None), found);
}

/// With no controller the node fills again, and a stranger's reconfig does no harm.
fn is_not_stranded(format: Format, mode: &str, running: usize, stop: Stop) {
    let site = if stop.tool == "condor_restart" { NO_EARLY_RESTART } else { "" };
    let pool = Pool::of_one_with(format, mode, site);
    let (small, large) = crash(&pool, running, stop);
    let assert_open = || {
        let shut = pool.slots("a", &["SlotwrightLeased || Draining =?= true"]);
        assert!(shut.iter().all(|it| it == "false"), "{shut:?}");
    };
    std::thread::sleep(std::time::Duration::from_secs(LEASE + UPDATE_INTERVAL));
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
fn is_taken_over(format: Format, mode: &str, running: usize, stop: Stop) {
    let pool = Pool::of_one_with(format, mode, "");
    let (small, large) = crash(&pool, running, stop);
    let owner = || pool.lease("a").map(|lease| lease.owner);
    let dead = owner();
    let _successor = pool.controller(&[]);
    wait_until("the lease to change hands", || ![dead, None].contains(&owner()));
    small.iter().for_each(Batch::finish);
    large.finish();
    wait_until_home(&pool, mode);
    pool.assert_no_harm();
}

macro_rules! crashes {
    ($module:ident, $format:expr, $($name:ident: $check:ident($($argument:expr),*);)*) => {
        mod $module {
            use super::*;
            $(
                #[test]
                #[ignore = "needs HTCondor"]
                fn $name() {
                    $check($format, $($argument),*)
                }
            )*
        }
    };
}

crashes! {
    format_2, Format::Two,
    static_reopens_if_killed_while_draining: is_not_stranded("static", 1, publish("*"));
    static_reopens_if_killed_once_closed_and_idle: is_not_stranded("static", 0, publish("*"));
    static_reopens_if_killed_once_the_layout_is_written: is_not_stranded("static", 0, write(1));
    static_reopens_if_killed_once_armed: is_not_stranded("static", 0, reconfig(1));
    static_reopens_if_killed_once_fenced: is_not_stranded("static", 0, fence());
    static_reopens_if_killed_while_restarting: is_not_stranded("static", 0, restart());
    static_reopens_if_killed_once_the_keep_is_written: is_not_stranded("static", 0, write(2));
    static_reopens_if_killed_while_keeping: is_not_stranded("static", 0, publish("*kept*"));
    static_is_taken_over_while_draining: is_taken_over("static", 1, publish("*"));
    static_is_taken_over_once_fenced: is_taken_over("static", 0, fence());

    overlay_reopens_if_killed_while_paused: is_not_stranded("overlay", 1, publish("*"));
    overlay_reopens_if_killed_while_keeping: is_not_stranded("overlay", 1, publish("*kept*"));
    overlay_is_taken_over_while_paused: is_taken_over("overlay", 2, publish("*"));

    partitionable_reopens_if_killed_while_holding:
        is_not_stranded("partitionable", 2, publish("*"));
    partitionable_is_taken_over_while_holding: is_taken_over("partitionable", 2, publish("*"));
}

crashes! {
    format_1, Format::One,
    static_reopens_if_killed_once_the_closure_is_written: is_not_stranded("static", 1, write(1));
    static_reopens_if_killed_while_draining: is_not_stranded("static", 1, reconfig(1));
    static_reopens_if_killed_once_the_layout_is_written: is_not_stranded("static", 0, write(1));
    static_reopens_if_killed_once_armed: is_not_stranded("static", 0, reconfig(1));
    static_reopens_if_killed_once_fenced: is_not_stranded("static", 0, fence());
    static_reopens_if_killed_while_restarting: is_not_stranded("static", 0, restart());
    static_reopens_if_killed_once_the_keep_is_written:
        is_not_stranded("static", 0, write(1).matching("*= 2,*"));
    static_is_taken_over_while_draining: is_taken_over("static", 1, reconfig(1));
    static_is_taken_over_once_fenced: is_taken_over("static", 0, fence());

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
