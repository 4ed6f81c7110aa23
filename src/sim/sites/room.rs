//! Whose a reservation is, and who may use it meanwhile.

use std::time::Duration;

use futures_util::FutureExt;

use super::*;
use crate::apply::{Authority, Goal, drive};
use crate::plan::LeaseState;
use crate::pool::{Applicant, ControllerId, Jobs, Reservation};
use crate::sim::batch;
use crate::sim::inputs::Ask;

/// One node, kept full by bob, with room on the way for the job that zoe submitted at 5 minutes.
/// Where priorities are equal, the negotiator serves zoe last.
fn reserved_for_zoe(mode: &str, others: Vec<Job>) -> Scenario {
    let jobs = [stream(400, "bob", SLIM, 0, 2 * HOUR), batch(1, "zoe", FAT, 300, 600), others];
    let mut site = site(slim_and_fat(mode, ""), &machines(1, NODE), &jobs);
    assert!(site.run_watching(10 * MINUTE, |plan| !plan.changes.is_empty()), "{mode}");
    site
}

#[test]
fn room_goes_to_its_job_and_not_to_a_newer_one_of_its_size_even_under_a_new_controller() {
    for (mode, is_replaced) in MODES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut site = reserved_for_zoe(mode, batch(1, "ann", FAT, 15 * MINUTE, 600));
        site.run_until(20 * MINUTE);
        if is_replaced {
            site.start_controller(slim_and_fat(mode, ""), ControllerId(2));
        }
        site.run_until(12 * HOUR);
        assert!(start(&site, "zoe") < start(&site, "ann"), "{mode}, {is_replaced}");
        site.assert_harmless();
    }
}

#[test]
fn a_job_that_comes_first_in_the_order_may_take_the_room_and_the_other_is_served_next() {
    for mode in MODES {
        let mut site = reserved_for_zoe(mode, with_limit(batch(1, "ann", FAT, 900, 60), 120));
        site.run_until(12 * HOUR);
        assert!(start(&site, "ann") < start(&site, "zoe"), "{mode}");
        site.assert_harmless();
    }
}

#[test]
fn a_short_job_runs_in_reserved_room_without_delaying_the_job_that_it_is_for() {
    let course = |others: Vec<Job>| {
        // Of the three jobs that must end, the first does so long before the others.
        let running = [batch(1, "bob", SLIM, 0, 600), batch(3, "bob", SLIM, 0, 2 * HOUR)];
        let running = running.map(|jobs| with_limit(jobs.clone(), jobs[0].runtime.as_secs()));
        let jobs = [running.concat(), batch(1, "zoe", FAT, 300, 600), others];
        let mut site = site(slim_and_fat("partitionable", ""), &machines(1, NODE), &jobs);
        site.run_until(6 * HOUR);
        site.assert_harmless();
        site
    };
    let alone = start(&course(Vec::new()), "zoe");
    let short = with_limit(batch(1, "short", SLIM, 600, 240), 300);
    assert_eq!(start(&course(short.clone()), "zoe"), alone);
    let site = course([short, batch(1, "unlimited", SLIM, 600, 240)].concat());
    // The slot is matched once in a cycle, and a job that leaves the room whole may be first.
    assert!(start(&site, "zoe") <= alone + MINUTE);
    assert!(start(&site, "short") < alone && start(&site, "unlimited") >= alone);
}

#[test]
fn one_unrelated_small_job_hardly_moves_the_plan() {
    let sizes = [FAT, Size::new(8, 16_000, 0)];
    for (mode, size) in MODES.into_iter().flat_map(|mode| sizes.map(|size| (mode, size))) {
        let planned = |unrelated: usize| {
            let policy = parse(&format!(
                "[control]\nmin_wait = '0s'\nmax_changing = '50%'\n\
                 [[slot_type]]\nname = 'slim'\ncpus = 1\nmemory = '2GB'\n\
                 [[slot_type]]\nname = 'large'\ncpus = {}\nmemory = {}\n\
                 [[group]]\nname = 'all'\nmode = '{mode}'\n",
                size.cpus.0, size.memory.0
            ));
            // ann has used the pool before, so the newcomer's priority is far better than hers.
            let jobs = [
                batch(200, "ann", SLIM, 0, 3 * HOUR),
                stream(6000, "bob", SLIM, 60, 2 * HOUR),
                batch(60, "ann", size, 4 * HOUR + 1, HOUR),
                batch(60, "cy", size, 4 * HOUR + 1, HOUR),
                batch(unrelated, "new", Size::new(1, 100, 0), 4 * HOUR + 1, 60),
            ];
            let mut site = site(policy.clone(), &machines(20, Size::new(32, 64 * GB, 0)), &jobs);
            site.stop_controller();
            site.run_until(4 * HOUR + 2);
            site.start_controller(policy, ControllerId(2));
            site.run_until(4 * HOUR + 2);
            let demand = &site.plan().unwrap().demand;
            let of = |user| demand.iter().find(|it| it.user.as_str() == user).unwrap().planned;
            assert_eq!(demand.iter().filter(|it| it.user.as_str() == "new").count(), unrelated);
            [of("ann"), of("cy")]
        };
        let (before, after) = (planned(0), planned(1));
        assert!(before.iter().sum::<u32>() >= 10, "{mode}, {size}: {before:?}");
        let moved = before[0].abs_diff(after[0]).max(before[1].abs_diff(after[1]));
        assert!(moved <= 1, "{mode}, {size}: {before:?} became {after:?}");
    }
}

#[test]
fn a_job_that_is_only_a_little_larger_than_the_others_gets_room() {
    let jobs =
        [stream(400, "bob", SLIM, 0, HOUR), batch(1, "zoe", Size::new(1, 3000, 0), 300, 600)];
    let mut site = site(slim_and_fat("partitionable", ""), &machines(1, NODE), &jobs);
    site.run_until(3 * HOUR);
    assert_eq!(site.starts("zoe").len(), 1);
}

#[test]
fn a_job_that_outranks_does_not_bring_in_its_submitters_longer_and_larger_one() {
    let short = with_limit(batch(1, "ann", Size::new(1, 6100, 0), 900, 60), 120);
    let long = with_limit(batch(1, "ann", Size::new(1, 7000, 0), 800, HOUR), 72 * HOUR);
    let mut site = reserved_for_zoe("partitionable", [long.clone(), short.clone()].concat());
    site.run_until(20 * MINUTE);
    let (node, now) = (site.node("b001"), site.plan().unwrap().now);
    let (restrictions, slot) = (node.restrictions(now), &node.slots[0]);
    let is_admitted = |jobs: &[Job]| {
        let Ask { user, request, disk, limit, .. } = &jobs[0].ask;
        let (request, unfit) =
            (&crate::resources::Resources::new(*request, *disk), Default::default());
        let left = request.with_size(NODE).with_disk(*disk * 1000).into();
        let job = Applicant { user, request, unfit, limit: *limit, ranked: false };
        restrictions.admission(slot.id, slot.kind, slot.size).admits(job, &left, now)
    };
    assert!(is_admitted(&short) && !is_admitted(&long));
}

#[test]
fn cores_that_were_stranded_anyway_do_not_count_against_a_reservation() {
    let running = batch(32, "bob", Size::new(1, 8 * GB, 0), 0, 30 * HOUR);
    let jobs =
        [with_limit(running, 30 * HOUR), batch(1, "zoe", Size::new(1, 24 * GB, 0), 300, 600)];
    let policy = parse("[control]\nurgency = 2\n[[group]]\nname = 'all'\nmode = 'partitionable'");
    let mut site = site(policy, &machines(1, Size::new(128, 256 * GB, 0)), &jobs);
    assert!(site.run_watching(HOUR, |plan| !plan.changes.is_empty()));
    site.run_until(site.seconds() + 2 * MINUTE);
    let lease = &site.plan().unwrap().in_flight[0];
    assert_eq!((lease.reason, lease.idle_cores), (LeaseState::Gathering, 12));
}

#[test]
fn a_reserved_slot_that_stood_free_is_not_unclaimed_by_a_job_that_has_just_come() {
    let mut nodes = machines(1, NODE);
    nodes[0].layout = Some([("slim".into(), 1), ("fat".into(), 1)].into_iter().collect());
    let jobs = [batch(1, "zoe", FAT, 20 * MINUTE + 1, 600)];
    let mut site = site(slim_and_fat("overlay", ""), &nodes, &jobs);
    site.stop_controller();
    let keep = vec![Reservation::of_type("fat".into(), Jobs::at_least(FAT))];
    let (node, authority) =
        (site.node("b001"), Authority::new(ControllerId(1), Duration::from_secs(HOUR)));
    let goal = Goal::Layout { to: nodes[0].layout.clone().unwrap(), wait: false, keep };
    drive(&site.pool, &node, &goal, authority).now_or_never().unwrap();
    site.run_until(20 * MINUTE + 5);
    site.start_controller(slim_and_fat("overlay", ""), ControllerId(1));
    site.run_until(20 * MINUTE + 5);
    assert_eq!(site.plan().unwrap().in_flight[0].reason, LeaseState::Keeping);
}

#[test]
fn small_jobs_do_not_take_the_room_of_a_new_controller_once_no_job_is_running() {
    let policy = parse("[control]\nmin_wait = 0\n[[group]]\nname = 'all'\nmode = 'partitionable'");
    let jobs = [batch(200, "ann", SLIM, 0, 20), batch(1, "ann", FAT, 0, 600)];
    let mut site = site(policy, &machines(1, NODE), &jobs);
    site.run_until(600);
    let large = site.starts("ann").into_iter().find(|it| it.request == FAT);
    assert_eq!(large.map(|it| it.at), Some(60));
}
