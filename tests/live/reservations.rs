//! Whose room it is.

use crate::harness::*;

/// Characters that mean something to config, to the node's record, to a shell or to a pattern.
const ODD_NAME: &str = "o'neil%41$(X);é*";

/// `a` is full, and two jobs of one size wait for it.
struct Contest<'a> {
    in_the_way: Batch<'a>,
    older: Batch<'a>,
    newer: Batch<'a>,
}

/// The negotiator serves `rival` first. Its job says that it runs for long, and the older job that
/// it is short, so it is not ranked better.
fn contest<'a>(pool: &'a Pool, meanwhile: impl FnOnce()) -> Contest<'a> {
    pool.tool("condor_userprio", &["-setfactor", "rival@test", "500"]);
    let in_the_way = pool.submit(Job::of(2000).times(4).by("small"));
    in_the_way.wait_to_start();
    let name = format!("+AccountingGroup = \"{}\"", ODD_NAME.replace('$', "$(DOLLAR)"));
    let older = pool.submit(Job::of(6000).with(&name).with("+MaxRuntime = 600"));
    meanwhile();
    let newer = pool.submit(Job::of(6000).by("rival").with("+MaxRuntime = 86400"));
    pool.wait_for_negotiation();
    Contest { in_the_way, older, newer }
}

fn wait_for_reservation(pool: &Pool) {
    wait_until("a reservation", || {
        pool.lease("a").is_some_and(|it| it.in_force && it.record.to_string().contains(ODD_NAME))
    });
}

fn the_older_job_gets_the_room(mode: &str, through_a_crash: bool) {
    let pool = Pool::of_one(mode);
    // Long enough for a successor to start, however loaded the machine is.
    pool.set_policy(&policy(mode).replace(&format!("\"{LEASE}s\""), "\"40s\""));
    let mut controller = None;
    let Contest { in_the_way, older, newer } = contest(&pool, || {
        controller = Some(pool.controller(&[]));
        wait_for_reservation(&pool);
    });
    if through_a_crash {
        let dead = pool.lease_owner("a");
        drop(controller.take());
        controller = Some(pool.controller(&[]));
        wait_until("the lease to change hands", || {
            ![dead, Some(0), None].contains(&pool.lease_owner("a"))
        });
    }
    in_the_way.finish();
    wait_until("a large job to start", || older.started() + newer.started() > 0);
    assert_eq!((older.started(), newer.started()), (1, 0));
    older.finish();
    newer.finish();
    drop(controller);
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn room_that_is_for_anyone_goes_to_the_rival() {
    let pool = Pool::of_one_with(Format::One, "partitionable", "");
    let mut controller = None;
    let Contest { in_the_way, older, newer } = contest(&pool, || {
        controller = Some(pool.controller(&[]));
        pool.wait_for_terms("a", Terms::Held);
    });
    in_the_way.finish();
    wait_until("a large job to start", || older.started() + newer.started() > 0);
    assert_eq!((older.started(), newer.started()), (0, 1));
}

#[test]
#[ignore = "needs HTCondor"]
fn room_in_a_partitionable_slot_goes_to_the_job_that_it_is_for() {
    the_older_job_gets_the_room("partitionable", false);
}

#[test]
#[ignore = "needs HTCondor"]
fn it_does_so_under_a_successor_that_knows_nothing() {
    the_older_job_gets_the_room("partitionable", true);
}

#[test]
#[ignore = "needs HTCondor"]
fn an_overlays_slot_does_so_under_a_successor() {
    the_older_job_gets_the_room("overlay", true);
}

#[test]
#[ignore = "needs HTCondor"]
fn a_static_slot_does_so_under_a_successor_and_across_the_restart() {
    the_older_job_gets_the_room("static", true);
}

#[test]
#[ignore = "needs HTCondor"]
fn a_job_with_a_short_limit_backfills_and_one_without_is_kept_out_until_the_lease_lapses() {
    let pool = Pool::of_one("partitionable");
    let in_the_way = pool.submit(Job::of(2000).times(2).by("small"));
    in_the_way.wait_to_start();
    let _large = pool.submit(Job::of(6000).by("large"));
    let controller = pool.controller(&[]);
    wait_until("a forecast", || {
        pool.lease("a").is_some_and(|it| it.record["held"]["ready_by"].is_u64())
    });
    let unlimited = pool.submit(Job::of(2000).by("other"));
    // HTCondor does not end a claim in the second in which it began.
    pool.submit(Job::of(2000).by("other").lasting(2).with("+MaxRuntime = 10")).finish();
    pool.wait_for_negotiation();
    assert_eq!(unlimited.started(), 0);

    drop(controller);
    unlimited.wait_to_start();
    let lease = pool.lease("a").unwrap();
    assert_eq!((lease.terms, lease.in_force, pool.reconfigs("a")), (Terms::Held, false, 0));
    pool.assert_no_harm();
}
