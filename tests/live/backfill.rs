//! Which other jobs run in reserved room.

use crate::harness::*;

/// Two of `a`'s four cores are busy until `in_the_way` is finished, and the others are reserved.
struct Gathering<'a> {
    in_the_way: Batch<'a>,
    large: Batch<'a>,
    controller: Controller,
}

fn gathering(pool: &Pool) -> Gathering<'_> {
    let in_the_way = pool.submit(Job::of(2000).times(2).by("small").with("+MaxRuntime = 86400"));
    in_the_way.wait_to_start();
    let large = pool.submit(Job::of(2000).cpus(4).by("large"));
    let controller = pool.controller(&[]);
    pool.wait_for_terms("a", Terms::Held);
    Gathering { in_the_way, large, controller }
}

/// The negotiator serves `large` before each of these, so that none passes by priority.
fn pool_with_humble(users: &[&str]) -> Pool {
    let pool = Pool::of_one("partitionable");
    pool.set_policy(&with_a_wide_type());
    for user in users {
        pool.tool("condor_userprio", &["-setfactor", &format!("{user}@test"), "100000"]);
    }
    pool
}

#[test]
#[ignore = "needs HTCondor"]
fn jobs_that_the_history_shows_to_be_short_run_in_the_room_and_the_large_job_is_not_delayed() {
    let pool = pool_with_humble(&["quick", "unknown"]);
    // They end before there is a controller, so it knows them from the schedd's history alone.
    pool.submit(Job::of(2000).times(8).by("quick").lasting(1)).finish();
    wait_until("the history", || {
        pool.tool("condor_history", &["-af", "ProcId"]).lines().count() == 8
    });
    let Gathering { in_the_way, large, controller: _controller } = gathering(&pool);
    let unknown = pool.submit(Job::of(2000).by("unknown").lasting(1));
    pool.submit(Job::of(2000).times(4).by("quick").lasting(2)).finish();
    assert_eq!((large.started(), unknown.started()), (0, 0));

    // More keep coming, and at most those that are running when the room comes free are waited for.
    // The controller learns of that by a poll, so each outlasts the slowest poll of a busy machine.
    let more = pool.submit(Job::of(2000).times(200).by("quick").lasting(12));
    more.wait_for_more(2);
    in_the_way.finish();
    let before = more.started();
    large.wait_to_start();
    assert!(more.started() <= before + 4, "{} after {before}", more.started());
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_job_backfills_by_the_sites_own_limit_and_is_left_to_finish_when_it_overruns() {
    let pool = pool_with_humble(&["late"]);
    let control = "[control]\nlimit_attributes = [\"JobTimeLimit\"]\n";
    pool.set_policy(&with_a_wide_type().replace("[control]\n", control));
    let Gathering { in_the_way, large, controller: _controller } = gathering(&pool);
    let long = pool.submit(Job::of(2000).by("late").with("+JobTimeLimit = 864000"));
    let overrunning = pool.submit(Job::of(2000).by("late").with("+JobTimeLimit = 2"));
    overrunning.wait_to_start();
    in_the_way.finish();
    pool.wait_for_renewals("a");
    assert_eq!((overrunning.ended(), large.started(), long.started()), (0, 0, 0));
    overrunning.finish();
    large.wait_to_start();
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_small_job_passes_if_the_negotiator_puts_its_submitter_first() {
    let pool = pool_with_humble(&["behind"]);
    pool.tool("condor_userprio", &["-setfactor", "ahead@test", "10"]);
    let Gathering { in_the_way, large, controller: _controller } = gathering(&pool);
    let behind = pool.submit(Job::of(2000).by("behind"));
    let ahead = pool.submit(Job::of(2000).by("ahead"));
    ahead.wait_to_start();
    pool.wait_for_negotiation();
    assert_eq!(behind.started(), 0);
    ahead.finish();
    in_the_way.finish();
    large.wait_to_start();
    pool.assert_no_harm();
}
