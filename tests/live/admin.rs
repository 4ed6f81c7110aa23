//! Rules, `pause`, `reserve` and `report`.

use serde_json::{Value, json};

use crate::harness::*;

fn json(pool: &Pool, args: &[&str]) -> Value {
    serde_json::from_str(&pool.admin(&[args, &["--format", "json"]].concat())).unwrap()
}

fn wait_for_log(pool: &Pool, words: &str) {
    wait_until(words, || pool.controller_log().contains(words));
}

fn with_rule(matches: &str, weight: u32) -> Pool {
    let pool = Pool::of_one("partitionable");
    pool.set_policy(&format!(
        "{}[[rule]]\nmatch = '{matches}'\nweight = {weight}\n",
        policy("partitionable")
    ));
    pool
}

/// The times of the job's submission and of its start in HTCondor's job log, in seconds of the day.
fn logged_times(pool: &Pool, job: &str) -> [i64; 2] {
    let log = std::fs::read_to_string(pool.path("jobs.log")).unwrap();
    let cluster: u32 = job.split('.').next().unwrap().parse().unwrap();
    ["000", "001"].map(|code| {
        let line =
            log.lines().find(|it| it.starts_with(&format!("{code} ({cluster:03}.000."))).unwrap();
        let time = line.split(' ').nth(3).unwrap().split(':');
        time.fold(0, |sum, part| 60 * sum + part.parse::<i64>().unwrap())
    })
}

#[test]
#[ignore = "needs HTCondor"]
fn an_exempt_users_job_gets_no_room_until_reserve_is_used() {
    let pool = with_rule(r#"AcctGroupUser == "guest""#, 0);
    let stream = pool.submit(Job::of(2000).times(400).by("small").lasting(4));
    stream.wait_for_more(4);
    let large = [(); 2].map(|()| pool.submit(Job::of(6000).by("guest")));
    let _controller = pool.lasting_controller();
    wait_for_log(&pool, r#"rule 1 of the policy (AcctGroupUser == "guest") has weight 0"#);
    pool.wait_for_negotiation();
    assert!(!pool.was_steered("a"));

    let answer = json(&pool, &["reserve", &large[0].id, "--node", "a"]);
    assert_eq!([&answer["demand"]["jobs"], &answer["demand"]["planned"]], [1, 1]);
    large[0].wait_to_start();
    wait_for_log(&pool, "no longer comes first: it is no longer idle");
    pool.wait_for_terms("a", Terms::None);
    let rest = json(&pool, &["explain", &large[1].id]);
    assert_eq!((&rest["demand"]["rule"]["weight"], &rest["changes"]), (&json!(0.0), &json!([])));
    assert!(!std::fs::read_to_string(pool.path("state/instructions.json")).unwrap().contains('#'));
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_weighted_job_goes_before_an_older_one_that_the_negotiator_prefers() {
    let pool = with_rule(r#"Project == "urgent""#, 4);
    pool.tool("condor_userprio", &["-setfactor", "older@test", "500"]);
    let in_the_way = pool.submit(Job::of(2000).times(4).by("small"));
    in_the_way.wait_to_start();
    let older = pool.submit(Job::of(6000).by("older"));
    // The rule's attribute is an expression, so what that reads must be fetched too.
    let weighted =
        pool.submit(Job::of(6000).by("newer").with("+Project = Theme\n+Theme = \"urgent\""));
    pool.wait_for_negotiation();
    let _controller = pool.lasting_controller();
    pool.wait_for_terms("a", Terms::Held);
    in_the_way.finish();
    wait_until("a large job to start", || older.started() + weighted.started() > 0);
    assert_eq!((older.started(), weighted.started()), (0, 1));
    weighted.finish();
    older.finish();
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_pause_opens_the_node_at_the_next_poll_and_outlasts_a_restart() {
    let pool = Pool::of_one("partitionable");
    // No lease runs out within the test, so only an order can open the node.
    pool.set_policy(&policy("partitionable").replace(&format!("\"{LEASE}s\""), "\"1h\""));
    let in_the_way = pool.submit(Job::of(2000).times(2).by("small"));
    in_the_way.wait_to_start();
    let large = pool.submit(Job::of(6000).by("large"));
    let controller = pool.lasting_controller();
    pool.wait_for_terms("a", Terms::Held);
    let reason = |plan: Value| plan["in_flight"][0]["reason"].as_str().map(str::to_owned);
    wait_for(
        "the controller's own answer",
        Some("waiting for running jobs to end".to_owned()),
        || reason(json(&pool, &["plan"])),
    );
    assert_eq!(reason(pool.plan()).unwrap(), "it belongs to another controller");
    let warning = || json(&pool, &["release", "--dry-run"])["warning"].clone();
    assert!(warning().as_str().unwrap().contains("`slotwright pause`"));

    assert!(pool.admin(&["pause"]).starts_with("Paused. The controller"));
    pool.wait_for_terms("a", Terms::None);
    let journal = std::fs::read_to_string(pool.path("state/journal.jsonl")).unwrap();
    let mut entries = journal.lines().skip_while(|it| !it.contains(r#""type":"paused""#));
    assert!(entries.nth(1).unwrap().contains("released: Slotwright is paused"), "{journal}");
    assert_eq!(warning(), Value::Null);

    drop(controller);
    let _controller = pool.lasting_controller();
    wait_for("a paused start", 2, || pool.controller_log().matches("paused: every").count());
    pool.wait_for_negotiation();
    assert_eq!(pool.terms("a"), Terms::None);
    pool.admin(&["resume"]);
    pool.wait_for_terms("a", Terms::Held);
    in_the_way.finish();
    large.wait_to_start();
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn reports_counts_agree_with_the_job_log() {
    let pool = Pool::of_one("partitionable");
    pool.set_policy(&with_a_wide_type());
    pool.tool("condor_userprio", &["-setfactor", "quick@test", "100000"]);
    let in_the_way = pool.submit(Job::of(2000).times(2).by("small").with("+MaxRuntime = 86400"));
    in_the_way.wait_to_start();
    let large = pool.submit(Job::of(2000).cpus(4).by("large"));
    let _controller = pool.lasting_controller();
    pool.wait_for_terms("a", Terms::Held);
    // A claim in the very second in which a reservation began is taken to be older than it.
    pool.wait_for_negotiation();
    let quick = pool.submit(Job::of(2000).times(2).by("quick").with("+MaxRuntime = 600"));
    quick.wait_to_start();
    wait_for("the backfill to be counted", json!(2), || {
        json(&pool, &["report"])["jobs_backfilled"].take()
    });
    quick.finish();
    in_the_way.finish();
    large.wait_to_start();
    wait_for("the reservation's end", json!(1), || {
        json(&pool, &["report"])["reservations"]["served"].take()
    });

    let report = json(&pool, &["report"]);
    let counts =
        ["jobs_served", "jobs_backfilled", "jobs_passed"].map(|key| report[key].as_u64().unwrap());
    assert_eq!(counts, [large.started(), quick.started(), 0].map(|it| it as u64), "{report}");
    assert_eq!(report["by_user"][0]["user"], "large@test");
    // Its wait ends with its claim, which is a little before the log has it running.
    let [submitted, started] = logged_times(&pool, &large.id);
    let (logged, waited) =
        ((started - submitted).rem_euclid(86_400), report["wait"]["max_s"].as_i64().unwrap());
    assert!(logged / 2 < waited && waited <= logged + 1, "{waited} s, and {logged} s in the log");
    assert!((1..=4 * logged).contains(&report["idle_core_s"].as_i64().unwrap()), "{report}");
    pool.assert_no_harm();
}
