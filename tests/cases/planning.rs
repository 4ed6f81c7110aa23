//! Which nodes change, and which are left alone.

use super::*;

const SIZES: [u64; 2] = [2048, 6144];
const LARGE: &str = "RequestMemory = 6000";

#[test]
fn a_partly_busy_node_is_drained_if_static_and_swapped_at_once_if_an_overlay() {
    for (mode, action) in [("static", "drain"), ("overlay", "reshape")] {
        let pool = Pool::default().fixed("a", [4, 2048], 1, "").job(1, LARGE);
        assert_eq!(
            changes(&pool.types(mode, SIZES, "").plan()),
            [format!("a {action} {{fat:1,slim:1}}")]
        );
    }
}

#[test]
fn a_node_with_a_slot_in_any_other_state_is_never_touched() {
    let states = ["Owner", "Matched", "Preempting", "Backfill", "Drained"];
    let states = states.map(|state| format!(r#"State = "{state}""#));
    let others = ["Offline = true", "Absent = true", "SlotwrightOptOut = true"];
    for odd in states.iter().map(String::as_str).chain(others) {
        let mut pool = Pool::default().fixed("b", [1, 2048], 1, "");
        for (name, more) in [("slot1", odd), ("slot2", ""), ("slot3", ""), ("slot4", "")] {
            pool.slot("a", name, [4, 8192], [1, 2048], &[more]);
        }
        let plan = pool.job(1, LARGE).types("static", SIZES, "").plan();
        assert_eq!(changes(&plan), NOTHING, "{odd}");
        assert_eq!(plan["left_alone"][0]["node"], "a", "{odd}");
    }
}

#[test]
fn a_slot_that_is_claimed_but_idle_counts_as_busy() {
    let pool = Pool::default().fixed("a", [4, 2048], 1, r#"Activity = "Idle""#).job(1, LARGE);
    assert_eq!(changes(&pool.types("static", SIZES, "").plan()), ["a drain {fat:1,slim:1}"]);
}

#[test]
fn plans_use_the_configured_cores_and_not_the_detected_ones() {
    let pool = Pool::default().fixed("a", [8, 2048], 0, "DetectedCpus = 4").job(1, LARGE);
    assert_eq!(changes(&pool.types("static", SIZES, "").plan()), ["a reshape {fat:1,slim:5}"]);
}

#[test]
fn a_job_counts_only_once_it_has_waited_min_wait() {
    let pool = Pool::default().fixed("a", [4, 2048], 0, "").job(1, LARGE);
    let plan = pool.types("static", SIZES, "min_wait = '2h'").plan();
    assert_eq!(changes(&plan), NOTHING);
    assert_eq!(plan["demand"][0]["held_back"], "it has not yet waited for min_wait (2h)");
}

#[test]
fn max_changing_rounds_up_and_bounds_the_plan() {
    for (limit, changed) in [("'10%'", 1), ("'50%'", 3), ("4", 4), ("0", 0)] {
        let mut pool = Pool::default();
        for (cluster, node) in (1..).zip(["a", "b", "c", "d", "e"]) {
            pool = pool.fixed(node, [4, 2048], 0, "").job(cluster, LARGE);
        }
        let plan = pool.types("static", SIZES, &format!("max_changing = {limit}")).plan();
        assert_eq!(changes(&plan).len(), changed, "{limit}");
    }
}

#[test]
fn with_nothing_else_queued_blocked_jobs_may_have_every_node() {
    for mode in ["static", "overlay"] {
        let mut pool = Pool::default();
        for node in ["a", "b", "c"] {
            pool = pool.fixed(node, [4, 2048], 4, "");
        }
        let pool = (1..=12).fold(pool, |pool, cluster| pool.job(cluster, LARGE));
        let plan = pool.types(mode, SIZES, "max_changing = 3").plan();
        assert_eq!(
            changes(&plan),
            ["a", "b", "c"].map(|node| format!("{node} drain {{fat:1,slim:1}}"))
        );
    }
}

#[test]
fn a_free_slot_serves_demand_before_any_is_made() {
    let pool =
        Pool::default().fixed("a", [4, 2048], 0, "").fixed("b", [1, 6144], 0, "").job(1, LARGE);
    let plan = pool.types("static", SIZES, "max_changing = 2").plan();
    assert_eq!(changes(&plan), NOTHING);
}

#[test]
fn a_job_that_names_a_machine_gets_room_on_that_one() {
    let job = r#"RequestMemory = 6000; Requirements = Memory >= RequestMemory && Machine == "B""#;
    let pool =
        Pool::default().fixed("a", [4, 2048], 0, "").fixed("b", [4, 2048], 4, "").job(1, job);
    assert_eq!(changes(&pool.types("static", SIZES, "").plan()), ["b drain {fat:1,slim:1}"]);
}

#[test]
fn no_room_is_made_for_a_job_that_a_concurrency_limit_would_stop() {
    let refused = format!(
        r#"{LARGE}; ConcurrencyLimits = "matlab"; LastRejMatchTime = {NOW};
        LastRejMatchReason = "concurrency limit matlab reached""#
    );
    let plan = Pool::default().fixed("a", [4, 2048], 0, "").job(1, &refused).plan();
    assert_eq!(changes(&plan), NOTHING);
    assert_eq!(plan["demand"][0]["held_back"], "the concurrency limit matlab would still stop it");
}

#[test]
fn a_layout_that_nothing_wants_goes_home_after_restore_after() {
    let mut pool = Pool::default().job(1, "JobStatus = 2");
    pool.slot("a", "slot1", [4, 8192], [1, 2048], &[]);
    pool.slot("a", "slot2", [4, 8192], [1, 6144], &[]);
    let pool = pool.types("static", SIZES, "restore_after = '11m'");
    assert_eq!(changes(&pool.plan()), NOTHING);
    let pool = pool.types("static", SIZES, "restore_after = '9m'");
    assert_eq!(changes(&pool.plan()), ["a restore {slim:4}"]);
}

#[test]
fn the_table_fits_80_columns_and_passes_no_control_codes() {
    let node = "a-very-long-name-for-a-node.in-a-very-long-domain.example.org";
    let job =
        "RequestMemory = 6000; User = \"\u{1b}[31ma-user-with-a-long-name-too@submit.example.org\"";
    let table = Pool::default().fixed(node, [4, 2048], 0, "").job(1, job).text(&["plan"]);
    assert!(table.lines().all(|line| line.chars().count() <= 80), "{table}");
    assert!(table.contains("reshape") && !table.contains('\u{1b}'), "{table}");
}
