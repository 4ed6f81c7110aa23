//! Jobs that anyone can submit to a real schedd cost no other job its verdict.

#[path = "../odd/mod.rs"]
mod odd;

use serde_json::{Value, json};

use super::harness::{Job, Pool, policy, stdout, wait_for};

fn plan(pool: &Pool) -> Value {
    serde_json::from_str(&stdout(&mut pool.slotwright(&["plan", "--format", "json"]))).unwrap()
}

/// Each class as its example, its number of jobs and its verdict, and then the unheard schedds.
fn verdicts(plan: &Value) -> (Vec<String>, Value) {
    let line = |it: &Value| format!("{} {} {}", it["example"], it["jobs"], it["verdict"]);
    let demand = plan["demand"].as_array().unwrap().iter();
    let mut lines: Vec<_> = demand.map(|it| line(it).replace('"', "")).collect();
    lines.sort_by_key(|line| line.split('.').next().unwrap().parse::<u32>().unwrap());
    (lines, plan["pool"]["unheard"].clone())
}

/// Two blocked jobs, the first of them one with a `State`. No negotiator runs, since some of these
/// jobs would stall it too.
fn pool() -> Pool {
    // On a busy machine `condor_submit` takes longer over the largest than a schedd waits.
    let central = "DAEMON_LIST = MASTER, COLLECTOR, SCHEDD\nSCHEDD_TIMEOUT_MULTIPLIER = 10";
    let mut pool = Pool::start_with(central);
    pool.set_policy(&policy("static").replace("min_wait = \"2s\"", "min_wait = \"0s\""));
    pool.add_node("a", 4, 8192, "SLOT_TYPE_1 = cpus=1, mem=2048\nNUM_SLOTS_TYPE_1 = 4\n", "");
    pool.wait_for_nodes();
    submit(&pool, &odd::with_a_state());
    pool.submit(Job::of(5000));
    pool
}

fn submit(pool: &Pool, odd: &odd::Odd) {
    pool.submit(Job::of(6000).with(&format!("{}requirements = {}", odd.lines("+"), odd.clause)));
}

fn expected(unknown: std::ops::Range<u32>) -> (Vec<String>, Value) {
    let ordinary = ["1.0 1 blocked", "2.0 1 blocked"].map(String::from);
    (ordinary.into_iter().chain(unknown.map(|id| format!("{id}.0 1 unknown"))).collect(), json!([]))
}

#[test]
#[ignore = "needs HTCondor: run scripts/live"]
fn each_odd_job_is_unknown_by_name_and_the_others_get_room() {
    let pool = pool();
    let before = plan(&pool);
    assert_eq!(verdicts(&before), expected(0..0));
    odd::unknown().iter().for_each(|odd| submit(&pool, odd));
    let during = plan(&pool);
    assert_eq!(verdicts(&during), expected(3..11));
    assert_eq!(during["changes"][0]["to"], before["changes"][0]["to"]);
    assert!(stdout(&mut pool.slotwright(&["explain", "9.0"])).contains("Verdict: unknown"));

    pool.tool("condor_rm", &["-constraint", "ClusterId > 2"]);
    wait_for("the odd jobs to go", expected(0..0), || verdicts(&plan(&pool)));
}

#[test]
#[ignore = "needs HTCondor: run scripts/live"]
fn a_job_that_makes_condor_q_fail_is_found_and_the_others_are_read() {
    let pool = pool();
    // Later versions refuse the larger at submission.
    let bytes = if pool.version() < [24, 0, 0] { 20 << 20 } else { 8 << 20 };
    for (id, name) in (3..).zip(["Vast", "HoldReasonCode"]) {
        let attributes = vec![(name.to_owned(), format!("\"{}\"", "x".repeat(bytes)))];
        submit(&pool, &odd::Odd { attributes, clause: format!("size(MY.{name}) > 0") });
        assert_eq!(verdicts(&plan(&pool)), expected(3..id + 1));
    }
}
