//! Nodes on which a lease could get a job evicted.

use super::*;

const RANK: &str = r#"Rank = TARGET.Project =?= "own""#;

/// `a` is half full, and job 1.0 is starved there. `b` is full, with a job of this rank.
fn beside_a_ranked_node(running: i32) -> Pool {
    let current = format!("CurrentRank = {running}");
    let pool = Pool::default().carved("a", [4, 8192], &[(2048, ""); 2], "Rank = 0.0");
    pool.carved("b", [1, 2048], &[(2048, &current)], RANK).job(1, "RequestMemory = 6000")
}

/// Each node that is left alone, with the reason.
fn left_alone(plan: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{}: {}", it["node"], it["reason"]).replace('"', "");
    plan["left_alone"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_node_with_a_rank_is_served_unless_its_file_is_of_format_1() {
    let plan = |file: &str, running: &str| {
        let pool = Pool::default().carved("a", [4, 8192], &[(2048, running); 2], file);
        pool.job(1, "RequestMemory = 6000").types("partitionable", [2048, 6144], "").plan()
    };
    assert_eq!(changes(&plan(RANK, "CurrentRank = 0")), ["a hold {fat:1}"]);
    for (plan, reason) in [
        (plan(&format!("{RANK}; {ENROLLED}"), "CurrentRank = 0"), "file is of format 1"),
        (plan(RANK, "CurrentRank = 1"), "favours every job that it runs"),
    ] {
        assert_eq!(changes(&plan), NOTHING);
        assert!(left_alone(&plan)[0].contains(reason), "{plan}");
    }
}

#[test]
fn a_node_with_a_rank_costs_the_others_nothing() {
    assert_eq!(changes(&beside_a_ranked_node(0).plan()), ["a hold {1c-6016mb:1}"]);
}

#[test]
fn a_rank_that_is_the_same_for_all_jobs_matters_only_if_it_has_been_raised() {
    for (rank, held) in [("5", 1), ("2 + 3", 1), ("6", 0), ("KFlops", 0)] {
        let more = format!("Rank = {rank}; KFlops = 5");
        let pool = Pool::default().carved("a", [4, 8192], &[(2048, "CurrentRank = 5"); 2], &more);
        assert_eq!(changes(&pool.job(1, "RequestMemory = 6000").plan()).len(), held, "{rank}");
    }
}

#[test]
fn a_job_that_could_preempt_elsewhere_is_not_kept_from_free_room() {
    let plan = beside_a_ranked_node(0).job(2, r#"Project = "own""#).plan();
    assert_eq!(changes(&plan), NOTHING);
    assert!(left_alone(&plan)[0].starts_with("a: job 2.0 fits its free room"), "{plan}");
    // It outranks no running job; it is not ranked; it fits no free room.
    for (running, job) in
        [(1, r#"Project = "own""#), (0, ""), (0, r#"Project = "own"; RequestMemory = 5000"#)]
    {
        assert_eq!(changes(&beside_a_ranked_node(running).job(2, job).plan()).len(), 1, "{job}");
    }
}

#[test]
fn room_that_is_being_gathered_is_given_up_only_for_a_job_that_would_otherwise_not_preempt() {
    let lease = format!("3,{},7,{},0,1,1,6016,0,1,1,6000,0,{NOW}", NOW + 100, NOW - 60);
    let held = format!("{ENROLLED}; SlotwrightSetting = {{{lease}}}");
    let is_kept = |cores: u64, rank: &str| {
        let pool = Pool::default().carved("a", [4, 8192], &[(2048, ""); 2], &held);
        let ranked = "Rank = TARGET.Worth";
        let pool = pool.carved("b", [cores, 2048], &[(2048, "CurrentRank = 0")], ranked);
        let plan = pool.job(1, "RequestMemory = 6000").job(2, &format!("Worth = {rank}")).plan();
        plan["in_flight"][0]["goal"] != "open"
    };
    assert!(is_kept(1, "0") && is_kept(1, "1") && is_kept(128, "2") && is_kept(1, "siteFn()"));
    assert!(!is_kept(1, "0.05") && !is_kept(128, "1"));
}

#[test]
fn where_a_running_job_ranks_below_zero_any_job_could_preempt() {
    let plan = beside_a_ranked_node(-1).plan();
    assert_eq!(changes(&plan), NOTHING);
    assert!(left_alone(&plan)[0].contains("may preempt on b"), "{plan}");
}

#[test]
fn a_file_that_evicts_checkpointing_jobs_gets_no_lease_while_one_runs_there_or_could() {
    let plan = |version: &str, spares: &str, job: &str| {
        let node = format!("CondorVersion = \"$CondorVersion: {version} $\"; {spares}; {ENROLLED}");
        let pool = Pool::default().carved("a", [4, 8192], &[(2048, ""); 2], &node);
        let pool = pool.job(1, "RequestMemory = 6000").job(2, job);
        changes(&pool.types("partitionable", [2048, 6144], "").plan()).len()
    };
    let running = r#"JobStatus = 2; RemoteHost = "slot1_1@a"; SuccessCheckpointExitCode = 85"#;
    let unknown = "WantFTOnCheckpoint = true; Requirements = siteFn(TARGET.OpSys)";
    for job in [running, unknown, "SuccessCheckpointExitCode = 0", "WantFTOnCheckpoint = true"] {
        assert_eq!(plan("25.10.1", "", job), 0, "{job}");
        assert_eq!(plan("25.0.13", "", job), 1, "{job}");
        for spares in ["true", "false"].map(|it| format!("SlotwrightSparesCheckpoints = {it}")) {
            assert_eq!(plan("25.10.1", &spares, job), 1, "{job}");
        }
    }
    let elsewhere = running.replace("@a", "@b");
    let refused = r#"WantFTOnCheckpoint = true; Requirements = OpSys == "WINDOWS""#;
    for job in [&elsewhere, refused, "WantFTOnCheckpoint = false"] {
        assert_eq!(plan("25.10.1", "", job), 1, "{job}");
    }
}
