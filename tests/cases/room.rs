//! Whose the room is, and whom it keeps out.

use super::*;

#[test]
fn room_for_jobs_of_unlike_shapes_does_not_admit_small_ones() {
    let plan = Pool::case("unlike-classes").plan();
    let (jobs, hold) = (&plan["changes"][0]["jobs"], &plan["changes"][0]["goal"]["hold"]);
    let least = [&hold["admit"]["cpus"], &hold["admit"]["memory_mb"]];
    assert!(
        (*jobs == json!(["1.0"]) && least == [8, 2048])
            || (*jobs == json!(["2.0"]) && least == [1, 16384]),
        "{plan}"
    );
}

#[test]
fn room_stays_the_first_jobs_when_a_larger_one_comes() {
    let plan = Pool::case("late-comer").plan();
    assert_eq!(plan["in_flight"][0]["jobs"], json!(["1.0"]));
    assert_eq!([&plan["demand"][0]["under_way"], &plan["demand"][1]["under_way"]], [1, 0]);
}

#[test]
fn a_job_that_only_our_own_reservation_refuses_is_told_so() {
    let pool = Pool::case("real-kept-out");
    let plan = pool.plan();
    assert_eq!(verdicts(&plan), ["16.0 blocked cpus", "17.0 kept_out"]);
    let reason = "it would fit on w1.lab, but that room is reserved for job 16.0";
    assert_eq!(plan["demand"][1]["reason"], reason);
    assert!(!pool.text(&["explain", "17.0"]).contains("at the next negotiation"));
}

#[test]
fn a_job_that_leaves_the_reserved_room_whole_is_runnable() {
    let lease = format!("3,{},7,{NOW},0,1,1,4096,0,1,1,4000,0,{NOW}", NOW + 600);
    let node = format!("{ENROLLED}; SlotwrightSetting = {{{lease}}}");
    let pool = Pool::default().carved("a", [4, 8192], &[(2048, "")], &node);
    let pool = pool.job(1, "RequestMemory = 2048").job(2, "RequestMemory = 2049");
    let plan = pool.job(3, "RequestMemory = 4000").plan();
    assert_eq!(verdicts(&plan), ["1.0 runnable", "2.0 kept_out", "3.0 runnable"]);
}

/// A node of 8 GB on which 6016 MB has been reserved for an hour.
fn reserved(running: &[(u64, &str)]) -> Pool {
    let lease = format!("3,{},7,{},0,1,1,6016,0,1,1,6000,0,{NOW}", NOW + 100, NOW - 3600);
    let node = format!("{ENROLLED}; SlotwrightSetting = {{{lease}}}");
    Pool::default().carved("a", [4, 8192], running, &node).job(1, "RequestMemory = 6000")
}

#[test]
fn a_reservation_ends_when_a_slot_in_its_way_has_long_been_neither_free_nor_claimed() {
    let goal = |age: i64| {
        let stuck = format!(r#"State = "Preempting"; EnteredCurrentState = {}"#, NOW - age);
        reserved(&[(4096, &stuck)]).plan()["in_flight"][0]["goal"].clone()
    };
    assert!(goal(5) != "open" && goal(3000) == "open");
}

#[test]
fn a_job_is_not_told_that_room_is_on_its_way_by_the_plan_that_gives_it_up() {
    let plan = reserved(&[(2048, ""); 2]).types("partitionable", [2048, 6144], "urgency = 0.01");
    let plan = plan.plan();
    assert_eq!(plan["in_flight"][0]["goal"], "open", "{plan}");
    assert_eq!(plan["demand"][0]["under_way"], 0);
}

#[test]
fn room_is_of_the_size_that_the_job_needs_on_that_node() {
    let needs = r#"RequestMemory = ifThenElse(TARGET.Arch == "X86_64", 6000, 4000)"#;
    let pool = Pool::default().carved("a", [4, 8192], &[(2048, ""); 2], r#"Arch = "X86_64""#);
    let pool = pool.carved("b", [1, 2048], &[(2048, "")], r#"Arch = "ARM""#);
    assert_eq!(changes(&pool.job(1, needs).plan()), ["a hold {1c-6016mb:1}"]);
}

#[test]
fn a_submitter_gets_no_more_room_by_making_each_job_a_class() {
    let planned = |disk_step: u32| {
        let mut pool = Pool::default();
        for node in 0..10 {
            pool = pool.carved(&format!("n{node}"), [4, 8192], &[(2048, ""); 4], "");
        }
        for cluster in 1..=100 {
            pool = pool.job(1000 + cluster, r#"User = "bob@lab"; RequestMemory = 2048"#);
        }
        for cluster in 1..=10 {
            let disk = 10 + cluster * disk_step;
            pool = pool.job(cluster, &format!("RequestMemory = 8192; RequestDisk = {disk}"));
        }
        let control = "max_changing = '100%'";
        pool.types("partitionable", [2048, 8192], control).plan()["changes"]
            .as_array()
            .unwrap()
            .len()
    };
    assert!((1..=6).contains(&planned(0)) && planned(1) <= planned(0) + 1, "{}", planned(1));
}

#[test]
fn another_controllers_reservation_is_not_said_to_be_ending() {
    let text = Pool::case("real-gpu-kinds").text(&["explain", "g1.lab"]);
    assert!(
        text.contains("Under way: keep some jobs out; it belongs to another controller."),
        "{text}"
    );
}
