//! One odd node costs the others nothing.

use super::*;

#[test]
fn a_node_that_comes_back_smaller_than_its_hold_is_opened_and_another_is_planned_for() {
    let plan = Pool::case("shrunken-node").plan();
    let (lease, alone) = (&plan["in_flight"][0], &plan["left_alone"][0]);
    assert_eq!([&lease["node"], &lease["goal"], &alone["node"]], ["n1", "open", "n1"]);
    assert!(alone["reason"].as_str().unwrap().ends_with("the reservation is larger than the slot"));
    assert_eq!(changes(&plan), ["n2 hold {1c-4gb:2}"]);
}

#[test]
fn a_lease_is_read_on_its_nodes_clock() {
    let plan = Pool::case("slow-clock").plan();
    assert_eq!(plan["in_flight"][0]["reason"], "it belongs to another controller");
    assert_eq!(plan["demand"][0]["under_way"], 1);
}

#[test]
fn a_nodes_clock_has_gone_on_since_the_collector_heard_of_it() {
    // The node is an hour ahead, and its lease had five minutes left when it sent its ads.
    let (clock, until) = (NOW + 3600, NOW + 3900);
    let reason = |age: i64| {
        let lease = format!("3,{until},7,{clock},0,1,1,6016,0,1,1,6000,0,{clock}");
        let node = format!(
            "{ENROLLED}; SlotwrightSetting = {{{lease}}}; MyCurrentTime = {clock}; LastHeardFrom = {}",
            clock + 7200
        );
        let pool = Pool::default().carved("a", [4, 8192], &[(2048, ""); 3], &node);
        let job = format!("RequestMemory = 6000; ServerTime = {}", clock + 7200 + age);
        let pool = pool.job(1, &job).types("partitionable", [2048, 6144], "max_changing = 0");
        pool.plan()["in_flight"][0]["reason"].take()
    };
    assert_eq!(reason(10), "it belongs to another controller");
    assert_eq!(reason(200), "waiting for running jobs to end");
    assert_eq!(reason(301), "released: the lease ran out");
}

#[test]
fn by_default_one_of_ten_static_nodes_drains_however_many_others_there_are() {
    let plan = Pool::case("mixed-budget").plan();
    assert_eq!(changes(&plan).iter().filter(|it| it.starts_with('s')).count(), 1, "{plan}");
    assert_eq!(plan["pool"]["max_changing"], 46);
}

#[test]
fn each_group_has_its_own_budget_and_a_stated_one_still_limits_the_pool() {
    let counts = |control: &str, [a, b]: [&str; 2]| {
        let mut pool = Pool::default();
        for node in (0..4).flat_map(|nth| [format!("a{nth}"), format!("b{nth}")]) {
            pool = pool.fixed(&node, [4, 2048], 0, "");
        }
        pool = (1..=8).fold(pool, |pool, job| pool.job(job, "RequestMemory = 6000"));
        pool = pool.types("static", [2048, 6144], control);
        let groups =
            format!("match = 'Machine < \"b\"'\n{a}\n[[group]]\nname = 'b'\nmode = 'static'\n{b}");
        pool.policy.as_mut().unwrap().push_str(&groups);
        let plan = pool.plan();
        assert!(plan["demand"][0]["held_back"].to_string().contains("max_changing"), "{plan}");
        ["a", "b"].map(|group| changes(&plan).iter().filter(|it| it.starts_with(group)).count())
    };
    assert_eq!(counts("", ["", ""]), [1, 1]);
    assert_eq!(counts("", ["max_changing = 3", ""]), [3, 1]);
    assert_eq!(counts("", ["max_changing = 0", "max_changing = '50%'"]), [0, 2]);
    assert_eq!(counts("max_changing = 5", ["max_changing = 1", ""]), [1, 4]);
    assert_eq!(counts("max_changing = 2", ["max_changing = 0", "max_changing = 4"]), [0, 2]);
}

#[test]
fn a_hold_is_kept_while_its_job_waits_and_the_node_fails_a_health_check() {
    let lease = format!("3,{},7,{},0,1,1,6016,0,1,1,6000,0,{NOW}", NOW + 100, NOW - 7200);
    let node = format!("{ENROLLED} && Healthy; Healthy = false; SlotwrightSetting = {{{lease}}}");
    let lease = |job: &str| {
        let pool = Pool::default().carved("a", [4, 8192], &[(2048, ""); 2], &node);
        pool.job(1, job).plan()["in_flight"][0].take()
    };
    let kept = lease("RequestMemory = 6000");
    assert!(kept["reason"].as_str().unwrap().starts_with("kept for now"), "{kept}");
    assert_eq!((&kept["goal"], &kept["to"]["1c-6016mb"]), (&Value::Null, &1.into()));
    assert_eq!(lease("RequestMemory = 100")["goal"], "open");
}

#[test]
fn a_running_job_cannot_have_its_node_set_aside_by_what_the_startd_copies_from_it() {
    let names: Vec<_> = (0..1000).map(|nth| format!("a{nth:040}")).collect();
    let copied = format!("MaxRuntime = {}", names.join(" + "));
    let plan = |node: &str| {
        let pool = Pool::default().carved("a", [4, 8192], &[(2048, &copied), (2048, "")], node);
        pool.job(1, "RequestMemory = 6000").plan()
    };
    assert_eq!(changes(&plan("")), ["a hold {1c-6016mb:1}"]);
    let plan = plan("Start = MY.MaxRuntime =!= 1");
    assert!(plan["left_alone"][0]["reason"].to_string().contains("40000 bytes"), "{plan}");
}

#[test]
fn one_users_many_ordinary_jobs_are_all_judged_where_no_two_nodes_are_alike() {
    let mut pool = Pool::default();
    let real: Value = serde_json::from_str(include_str!("../data/recorded/25.14.0/slots")).unwrap();
    let real = real[0]["WithinResourceLimits"].as_str().unwrap();
    let limits = format!(
        "Requirements = START && WithinResourceLimits; HasFileTransfer = true;
        WithinResourceLimits = {}",
        real.trim_start_matches("/Expr").trim_end_matches('/')
    );
    for nth in 0..1000 {
        let own = format!(r#"{limits}; FileSystemDomain = "n{nth}""#);
        pool = pool.carved(&format!("n{nth}"), [4, 8192], &[], &own);
    }
    let stock = r#"FileSystemDomain = "ap"; Requirements = TARGET.OpSys == "LINUX" &&
        TARGET.Disk >= RequestDisk && TARGET.Memory >= RequestMemory && TARGET.Cpus >= RequestCpus
        && (TARGET.FileSystemDomain == MY.FileSystemDomain || TARGET.HasFileTransfer)"#;
    for nth in 1..=400 {
        pool = pool.job(nth, &format!("{}; RequestDisk = {nth}", stock.replace('\n', " ")));
    }
    assert!(verdicts(&pool.plan()).iter().all(|it| it.ends_with("runnable")));
}

#[test]
fn a_job_past_its_owners_limit_is_explained_by_that_limit() {
    let pool = Pool::default().fixed("a", [1, 2048], 0, "");
    let job = |pool: Pool, nth| pool.job(nth, &format!("RequestDisk = {nth}"));
    let text = (1..=5002).fold(pool, job).text(&["explain", "5002.0"]).replace('\n', " ");
    assert!(text.contains("Verdict: unknown") && text.contains("5000"), "{text}");
}
