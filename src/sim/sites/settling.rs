//! Room is made and given back, and layouts come to rest.

use super::*;
use crate::plan::LeaseState;
use crate::sim::batch;

#[test]
fn a_starved_job_starts_in_every_mode_and_the_small_jobs_then_resume() {
    for mode in MODES {
        let jobs = [stream(400, "bob", SLIM, 0, 600), batch(1, "ann", FAT, 300, 600)];
        let mut alone = site(slim_and_fat(mode, ""), &machines(1, NODE), &jobs);
        alone.stop_controller();
        alone.run_until(4 * HOUR);
        assert_eq!(alone.starts("ann"), [], "{mode}");

        let mut site = site(slim_and_fat(mode, ""), &machines(1, NODE), &jobs);
        site.run_until(HOUR);
        assert_eq!(site.starts("ann").len(), 1, "{mode}");
        site.run_until(4 * HOUR);
        assert_eq!(running(&site, "bob"), 4, "{mode}");
        assert_eq!(site.node("b001").lease(), None, "{mode}");
        site.assert_harmless();
    }
}

#[test]
fn under_steady_demand_the_layouts_settle() {
    for mode in ["static", "overlay"] {
        for (slim, fat) in [("bob", "ann"), ("ann", "ann")] {
            let jobs = [stream(6_000, slim, SLIM, 0, HOUR), stream(2_000, fat, FAT, 600, HOUR)];
            let mut site = site(slim_and_fat(mode, ""), &machines(8, NODE), &jobs);
            site.run_until(16 * HOUR);
            let settled = layouts(&site);
            let fat_nodes = settled.iter().filter(|layout| layout.contains("fat")).count();
            assert!((3..=6).contains(&fat_nodes), "{mode}: {settled:?}");
            let changed =
                site.run_watching(40 * HOUR, |plan| plan.changes.iter().any(|it| it.from != it.to));
            assert!(!changed, "{mode}: {:?}", site.plan().unwrap().changes);
            site.assert_harmless();
        }
    }
}

#[test]
fn demand_that_alternates_faster_than_the_cooldown_does_not_make_layouts_flap() {
    for mode in ["static", "overlay"] {
        let turn = |turn: u64| match turn % 2 {
            0 => batch(1, "ann", FAT, turn * 4 * MINUTE, MINUTE),
            _ => batch(4, "bob", SLIM, turn * 4 * MINUTE, MINUTE),
        };
        let jobs: Vec<_> = (0..90).map(turn).collect();
        let policy = slim_and_fat(mode, "min_wait = '0s'\ncooldown = '1h'");
        let mut site = site(policy, &machines(1, NODE), &jobs);
        let mut reshapes = Vec::new();
        site.run_watching(6 * HOUR, |plan| {
            reshapes.extend(plan.changes.iter().filter(|it| it.from != it.to).map(|_| plan.now));
            false
        });
        assert!(!reshapes.is_empty());
        assert!(reshapes.windows(2).all(|pair| pair[1].0 - pair[0].0 >= HOUR as i64), "{mode}");
        site.assert_harmless();
    }
}

#[test]
fn a_pool_full_of_other_large_jobs_holds_nothing() {
    let jobs = [stream(30, "bob", FAT, 0, HOUR), stream(30, "ann", FAT, 600, HOUR)];
    let mut site = site(slim_and_fat("partitionable", ""), &machines(4, NODE), &jobs);
    site.run_until(10 * HOUR);
    assert_eq!(site.counts().commands, 0);
}

#[test]
fn an_idle_node_is_preferred_and_then_the_cheapest_wait() {
    let with_limit = |hours| {
        let mut jobs = batch(4, "bob", SLIM, 0, hours * HOUR);
        jobs.iter_mut().for_each(|job| job.ask.limit = Some(job.runtime));
        jobs
    };
    for mode in MODES {
        let jobs = [with_limit(20), with_limit(1), batch(1, "ann", FAT, 3000, 600)];
        let mut busy = packed_site(slim_and_fat(mode, ""), &machines(2, NODE), &jobs);
        assert!(busy.run_watching(HOUR, |plan| !plan.changes.is_empty()), "{mode}");
        assert_eq!(busy.plan().unwrap().changes[0].node.as_str(), "b002", "{mode}");

        let mut spare = packed_site(slim_and_fat(mode, ""), &machines(3, NODE), &jobs);
        spare.run_until(3000 + 5 * MINUTE);
        assert_eq!(spare.starts("ann")[0].node.as_str(), "b003", "{mode}");
    }
}

#[test]
fn a_drain_is_given_up_when_the_job_finds_room_elsewhere() {
    for mode in MODES {
        // The second node is not ours, and it is the first to empty.
        let mut nodes = machines(2, NODE);
        nodes[1].enrolled = false;
        nodes[1].layout = Some([("fat".into(), 1)].into_iter().collect());
        let jobs = [
            batch(4, "bob", SLIM, 0, 20 * HOUR),
            batch(1, "cy", FAT, 100, HOUR),
            batch(20, "ann", FAT, 200, 60),
        ];
        let mut site = packed_site(slim_and_fat(mode, ""), &nodes, &jobs);
        let gone = |plan: &crate::plan::Plan| {
            plan.in_flight.iter().any(|it| it.reason == LeaseState::DemandGone)
        };
        assert!(site.run_watching(3 * HOUR, gone), "{mode}");
        assert_eq!(site.node("b001").lease(), None, "{mode}");
        assert_eq!(site.counts().restarts, 0);
        site.assert_harmless();
    }
}

#[test]
fn a_drain_is_given_up_when_it_has_cost_more_than_it_can_return() {
    let jobs = [batch(1, "bob", SLIM, 0, 900 * HOUR), batch(1, "ann", FAT, 100, 600)];
    let mut site = site(slim_and_fat("static", "urgency = 0.5"), &machines(1, NODE), &jobs);
    let costly = |plan: &crate::plan::Plan| {
        plan.in_flight.iter().any(|it| it.reason == LeaseState::TooCostly)
    };
    assert!(site.run_watching(24 * HOUR, costly));
    site.run_until(site.seconds() + 5 * MINUTE);
    assert_eq!(site.node("b001").lease(), None);
    site.assert_harmless();
}
