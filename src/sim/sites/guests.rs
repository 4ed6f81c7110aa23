//! Which small jobs pass, and where room is gathered, on partitionable nodes.

use super::*;
use crate::plan::{HeldBack, LeaseState};
use crate::sim::batch;

const WIDE: Size = Size::new(4, 2000, 0);

fn carved(control: &str) -> Policy {
    parse(&format!("[control]\n{control}\n[[group]]\nname = 'all'\nmode = 'partitionable'"))
}

/// One node, of which bob keeps a core for ten hours, and says so. A job of `owner` wants all of it
/// from the fourth hour.
fn gathering_for(owner: &str, others: &[Vec<Job>]) -> Scenario {
    let long = with_limit(batch(1, "bob", SLIM, 0, 10 * HOUR), 10 * HOUR);
    let jobs = [long, batch(1, owner, WIDE, 4 * HOUR, HOUR), others.concat()];
    let mut site = site(carved(""), &machines(1, NODE), &jobs);
    site.run_until(24 * HOUR);
    site.assert_harmless();
    site
}

fn wide_start(site: &Scenario, user: &str) -> u64 {
    site.starts(user).iter().find(|it| it.request == WIDE).unwrap().at
}

#[test]
fn a_small_job_passes_only_if_its_submitter_has_the_better_priority() {
    let small = [batch(1, "ann", SLIM, 5 * HOUR, HOUR)];
    // zoe has run on three cores for hours, or else has used as little as ann.
    let site = gathering_for("zoe", &[batch(3, "zoe", SLIM, 0, 9 * HOUR / 2), small[0].clone()]);
    assert!(start(&site, "ann") < 5 * HOUR + 5 * MINUTE);
    let site = gathering_for("zoe", &small);
    assert!(start(&site, "ann") > wide_start(&site, "zoe"));
}

#[test]
fn jobs_with_no_limit_backfill_once_their_like_have_been_seen_to_be_short() {
    let later = batch(6, "ann", SLIM, 4 * HOUR + 600, 10 * MINUTE);
    let backfilled = |earlier: Vec<Job>| {
        let site = gathering_for("zoe", &[earlier, later.clone()]);
        let zoe = wide_start(&site, "zoe");
        assert!(zoe <= start(&site, "bob") + 10 * HOUR + 3 * MINUTE, "{zoe}");
        site.starts("ann").iter().filter(|it| it.submitted > 4 * HOUR && it.at < zoe).count()
    };
    assert_eq!(backfilled(batch(30, "ann", SLIM, 0, 10 * MINUTE)), 6);
    assert_eq!(backfilled(Vec::new()), 0);
}

#[test]
fn a_backlog_of_short_jobs_does_not_put_the_room_off_for_ever() {
    let site = gathering_for("zoe", &[stream(2000, "ann", SLIM, 0, 10 * MINUTE)]);
    let zoe = wide_start(&site, "zoe");
    let backfilled =
        site.starts("ann").iter().filter(|it| (5 * HOUR..zoe).contains(&it.at)).count();
    assert!(
        zoe < start(&site, "bob") + 10 * HOUR + 10 * MINUTE && backfilled > 30,
        "{zoe}, {backfilled}"
    );
}

#[test]
fn backfill_stops_for_good_once_the_jobs_that_were_in_the_way_have_ended_early() {
    // Most of ann's jobs are short, and a few so long that their mean is far longer than most.
    let length = |n: u64| if n % 20 == 19 { 2 * HOUR } else { 3 * MINUTE };
    let backlog = (0..1500).flat_map(|n| batch(1, "ann", SLIM, n, length(n))).collect();
    let long = with_limit(batch(1, "bob", SLIM, 0, 20 * HOUR), 24 * HOUR);
    let jobs = [long, backlog, batch(1, "zoe", WIDE, 10 * HOUR, HOUR)];
    // Polls fall at every point of the negotiator's cycle.
    let mut site = site(carved("interval = '47s'"), &machines(1, NODE), &jobs);
    assert!(site.run_watching(11 * HOUR, |plan| !plan.changes.is_empty()));
    site.run_until(40 * HOUR);
    site.assert_harmless();
    let (ended, zoe) = (start(&site, "bob") + 20 * HOUR, wide_start(&site, "zoe"));
    let starts_in =
        |from, to| site.starts("ann").iter().filter(|it| (from..to).contains(&it.at)).count();
    assert!(starts_in(11 * HOUR, ended) > 20 && zoe > ended + 20 * MINUTE, "{zoe}");
    assert_eq!(starts_in(ended + 3 * MINUTE, zoe), 0);
}

#[test]
fn a_submitter_whose_jobs_keep_running_past_their_limit_loses_the_pass() {
    let passes = |runtime: u64| {
        let earlier = with_limit(batch(3, "ann", SLIM, 0, runtime), 15 * MINUTE);
        let later = with_limit(batch(1, "ann", SLIM, 5 * HOUR, runtime), 15 * MINUTE);
        let site = gathering_for("zoe", &[earlier, later]);
        site.starts("ann")[3].at < wide_start(&site, "zoe")
    };
    assert_eq!([10 * MINUTE, HOUR].map(passes), [true, false]);
}

#[test]
fn a_reservation_moves_to_a_node_that_turns_out_to_be_nearer_to_ready() {
    // b001's jobs say that they end first. Three of b002's end at once, and the last says it will soon.
    let on = |node: &str, jobs: Vec<Job>, limit| {
        let mut jobs = with_limit(jobs, limit);
        let ad = crate::sim::attributes(&format!("[Requirements = TARGET.Machine == \"{node}\"]"));
        jobs.iter_mut().for_each(|job| job.ask.attributes.clone_from(&ad));
        jobs
    };
    let jobs = [
        on("b001", batch(4, "bob", SLIM, 0, 20 * HOUR), 20 * HOUR),
        on("b002", batch(4, "cat", SLIM, 0, HOUR), 100 * HOUR),
        on("b002", batch(400, "dan", SLIM, 1800, 20 * MINUTE), 30 * MINUTE),
        batch(1, "zoe", WIDE, 300, HOUR),
    ];
    let mut site = site(carved("max_changing = 1"), &machines(2, NODE), &jobs);
    assert!(site.run_watching(HOUR, |plan| !plan.changes.is_empty()));
    assert_eq!(site.plan().unwrap().changes[0].node.as_str(), "b001");
    let moves = |plan: &crate::plan::Plan| {
        plan.in_flight.iter().any(|it| it.reason == LeaseState::Displaced)
    };
    assert!(site.run_watching(2 * HOUR, moves));
    site.run_until(3 * HOUR);
    assert_eq!(site.starts("zoe")[0].node.as_str(), "b002");
    site.assert_harmless();
}

#[test]
fn reservations_idle_no_more_than_the_ceiling_and_every_job_still_starts() {
    for mode in MODES {
        let course = |ceiling: &str| {
            let jobs = [stream(900, "bob", SLIM, 0, HOUR), batch(6, "zoe", FAT, HOUR, 600)];
            let policy = slim_and_fat(mode, &format!("max_changing = '100%'\n{ceiling}"));
            let mut site = site(policy, &machines(8, NODE), &jobs);
            let (mut most, mut said) = (0, false);
            site.run_watching(16 * HOUR, |plan| {
                most = most.max(plan.in_flight.iter().map(|it| it.idle_cores).sum());
                let why = Some(HeldBack::IdleCeiling("max_idle_cores"));
                said |= plan.demand.iter().any(|it| it.held_back == why);
                false
            });
            site.assert_harmless();
            assert_eq!(site.starts("zoe").len(), 6, "{mode}, {ceiling}");
            (most <= 4, said)
        };
        assert_eq!(course(""), (false, false), "{mode}");
        assert_eq!(course("max_idle_cores = '12.5%'"), (true, true), "{mode}");
    }
}

#[test]
fn room_that_could_idle_more_gpus_than_the_ceiling_is_not_gathered() {
    let jobs = [
        stream(200, "bob", Size::new(1, 2000, 1), 0, HOUR),
        batch(1, "zoe", Size::new(1, 2000, 3), 600, HOUR),
    ];
    for (ceiling, why) in [(3, None), (2, Some(HeldBack::IdleCeiling("max_idle_gpus")))] {
        let policy = carved(&format!("max_idle_gpus = {ceiling}"));
        let mut site = site(policy, &machines(1, Size::new(4, 8 * GB, 4)), &jobs);
        assert_eq!(site.run_watching(1200, |plan| !plan.changes.is_empty()), why.is_none());
        let demand = &site.plan().unwrap().demand;
        assert_eq!(demand.iter().find(|it| it.user.as_str() == "zoe").unwrap().held_back, why);
    }
}
