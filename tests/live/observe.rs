//! A light poll of real daemons sees what their whole ads hold.

use std::fs;

use serde_json::{Value, json};

use super::harness::{Job, Pool, policy, stdout, wait_for, wait_until};

const FOUR_SLOTS: &str = "SLOT_TYPE_1 = cpus=1, mem=2048\nNUM_SLOTS_TYPE_1 = 4\n";

/// A pool with one node, `a`, of four 2 GB slots.
fn pool(central: &str, node: &str) -> Pool {
    let mut pool = Pool::start_with(central);
    pool.set_policy(&policy("static").replace("min_wait = \"2s\"", "min_wait = \"0s\""));
    pool.add_node("a", 4, 8192, &format!("{FOUR_SLOTS}{node}"), "");
    pool.wait_for_nodes();
    pool
}

fn json_of(pool: &Pool, args: &[&str]) -> Value {
    serde_json::from_str(&stdout(&mut pool.slotwright(args))).unwrap()
}

fn plan(pool: &Pool, source: &[&str]) -> Value {
    json_of(pool, &[&["plan", "--format", "json"], source].concat())
}

/// The given fields of each item of a list, in an order that does not depend on the plan's.
fn rows(list: &Value, keys: &[&str]) -> Value {
    let row = |item: &Value| keys.iter().map(|key| item[key].clone()).collect();
    let mut rows: Vec<Value> = list.as_array().unwrap().iter().map(row).collect();
    rows.sort_by_key(Value::to_string);
    rows.into()
}

/// All of a plan that does not depend on the second in which it was made.
fn gist(plan: &Value) -> Value {
    let demand = ["example", "user", "jobs", "slots", "memory_mb", "verdict", "reason", "planned"];
    let changes = ["node", "action", "from", "to", "unblocks"];
    json!([plan["pool"], rows(&plan["demand"], &demand), rows(&plan["changes"], &changes)])
}

#[test]
#[ignore = "needs HTCondor: run scripts/live"]
fn two_schedds_give_the_plan_of_their_whole_dumps_and_one_that_is_down_is_named() {
    let site = "START = Friendly\nFriendly = TARGET.Project =!= Banned\nBanned = \"x\"\nRack = 4\n\
                STARTD_ATTRS = Friendly Banned Rack\n";
    let mut pool = pool("", site);
    pool.add_schedd("west");
    let _batches = [
        Job::of(6000).times(3),
        Job::of(6000).times(2).via("west"),
        Job::of(5000).with("+Project = Secret\n+Secret = \"x\"").via("west"),
        Job::of(4000).with("+Wanted = 4\nrequirements = TARGET.Rack == Wanted").by("bo"),
        Job::of(3000).with("hold = true"),
        Job::of(100).with("universe = parallel\nmachine_count = 2"),
        Job::of(100).with("universe = parallel\nmachine_count = 2"),
    ]
    .map(|job| pool.submit(job));

    let live = plan(&pool, &[]);
    let seen = rows(&live["demand"], &["memory_mb", "jobs", "slots", "verdict"]);
    let parallel = json!([100, 1, 2, "unmatched"]);
    let serial = [json!([4000, 1, 1, "blocked"]), json!([5000, 1, 1, "unmatched"])];
    assert_eq!(seen, json!([parallel, parallel, serial[0], serial[1], [6000, 5, 5, "blocked"]]));

    fs::write(pool.path("slots"), pool.tool("condor_status", &["-long"])).unwrap();
    // `-global` passes over a schedd until its ad in the collector shows that it has jobs.
    let queue = |form: &[&str]| pool.tool("condor_q", &[&["-global", "-allusers"], form].concat());
    wait_for("both queues", 10, || {
        queue(&["-af", "GlobalJobId"]).lines().filter(|line| line.contains('#')).count()
    });
    fs::write(pool.path("jobs"), queue(&["-json"])).unwrap();
    assert_eq!(gist(&plan(&pool, &["--slots", "slots", "--jobs", "jobs"])), gist(&live));
    stdout(&mut pool.slotwright(&["snapshot", "-o", "saved"]));
    assert_eq!(gist(&plan(&pool, &["--snapshot", "saved"])), gist(&live));

    // A schedd that hangs stays in the collector, where one that is shut down withdraws its ad.
    let log = fs::read_to_string(pool.path("west/log/SchedLog")).unwrap();
    let pid = log.split("** PID = ").nth(1).unwrap().split_whitespace().next().unwrap();
    let signal = |name| stdout(pool.command("sh").args(["-c", "kill -$0 $1", name, pid]));
    pool.set_policy(&policy("static").replace("timeout = \"5m\"", "timeout = \"10s\""));
    signal("STOP");
    let partial = pool.slotwright(&["plan", "--format", "json"]).output().unwrap();
    signal("CONT");
    let partial: Value = serde_json::from_slice(&partial.stdout).unwrap();
    let unheard = partial["pool"]["unheard"].to_string();
    assert!(unheard.contains("west: condor_q did not answer within 10s"), "{unheard}");
    assert_eq!(partial["pool"]["idle_jobs"], 6);
}

/// Runs a small job of this kind, and checks that the cap then holds back a large one.
fn a_full_cap_stops_a_change(central: &str, line: &str, cap: &str) {
    let mut pool = pool(central, "");
    pool.add_node("b", 4, 8192, FOUR_SLOTS, "");
    pool.wait_for_nodes();
    let small = pool.submit(Job::of(100).with(line).on("a"));
    small.wait_to_start();
    let _large = pool.submit(Job::of(6000).with(line));
    pool.wait_for_negotiation();

    let held_back = plan(&pool, &[]);
    assert!(held_back["demand"][0].to_string().contains(cap), "{held_back}");
    assert_eq!(held_back["changes"], json!([]));
    let saved = json_of(&pool, &["snapshot"]);
    let user = held_back["demand"][0]["user"].as_str().unwrap();
    assert!(saved["accounting"]["priorities"][user].as_f64().unwrap() > 0.0);
    fs::write(pool.path("saved"), saved.to_string()).unwrap();
    assert_eq!(gist(&plan(&pool, &["--snapshot", "saved"])), gist(&held_back));

    small.finish();
    wait_for("a change once there is room", json!(1), || {
        plan(&pool, &[])["demand"][0]["planned"].clone()
    });
}

#[test]
#[ignore = "needs HTCondor: run scripts/live"]
fn no_room_is_made_for_a_job_that_a_concurrency_limit_would_stop() {
    let line = "concurrency_limits = DB.main:2";
    a_full_cap_stops_a_change(
        "CONCURRENCY_LIMIT_DEFAULT_db = 3",
        line,
        "concurrency limit db.main",
    );
}

#[test]
#[ignore = "needs HTCondor: run scripts/live"]
fn no_room_is_made_for_a_job_that_its_groups_quota_would_stop() {
    let groups = "GROUP_NAMES = bio, bio.dna\nGROUP_QUOTA_bio = 4\nGROUP_QUOTA_bio.dna = 1\n";
    let line = "accounting_group = bio.dna\naccounting_group_user = ann";
    a_full_cap_stops_a_change(groups, line, "quota of bio.dna");
}

#[test]
#[ignore = "needs HTCondor: run scripts/live"]
fn a_limit_that_refused_a_job_is_known_without_the_negotiator() {
    let pool = pool("MATLAB_LIMIT = 1", "");
    let jobs = pool.submit(Job::of(100).times(2).with("concurrency_limits = matlab"));
    wait_until("a refusal", || {
        jobs.started() == 1
            && pool
                .tool("condor_q", &["-idle", "-af", "LastRejMatchReason"])
                .contains("concurrency")
    });
    pool.tool("condor_off", &["-daemon", "negotiator"]);
    wait_until("the negotiator to go", || {
        !pool.try_tool("condor_userprio", &["-negotiator", "-long"]).status.success()
    });
    let accounting = json_of(&pool, &["snapshot"])["accounting"].take();
    assert_eq!(
        (&accounting["limits"], &accounting["priorities"]),
        (&json!({"matlab": 0.0}), &json!({}))
    );
}
