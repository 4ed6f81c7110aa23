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
