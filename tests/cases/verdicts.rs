//! Why each job waits.

use super::*;

fn reason(plan: &Value) -> &str {
    plan["demand"][0]["reason"].as_str().unwrap()
}

#[test]
fn the_sample_pool_gets_the_same_answers_in_every_form() {
    let data = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/pool");
    let read = |name: &str| std::fs::read_to_string(format!("{data}/{name}")).unwrap();
    for form in ["long", "new", "json", "xml", "restd.json"] {
        let (slots, jobs) = (read(&format!("slots.{form}")), read(&format!("jobs.{form}")));
        let plan = Pool { slots, jobs, policy: Some(read("policy.toml")) }.plan();
        assert_eq!(
            verdicts(&plan),
            ["3.0 blocked memory", "4.0 too_large memory", "5.0 unmatched"]
        );
        assert_eq!(changes(&plan), ["a.lab reshape {fat:1,slim:1}"], "{form}");
        let (pool, change) = (&plan["pool"], &plan["changes"][0]);
        assert_eq!([&pool["nodes"], &pool["slots"], &pool["idle_jobs"]], [3, 12, 3]);
        assert_eq!((&change["from"]["slim"], &change["unblocks"]), (&4.into(), &1.into()));
        assert_eq!(change["enrolled"], false);
    }
}

#[test]
fn a_job_larger_than_a_partitionable_slots_leftover_is_blocked_on_memory() {
    let pool = Pool::default().carved("a", [8, 9632], &[(2048, ""); 3], "");
    let plan = pool.job(1, "RequestMemory = 5500").plan();
    assert_eq!(verdicts(&plan), ["1.0 blocked memory"]);
    assert_eq!(reason(&plan), "it needs 5500 MB; the best slot, free or busy, has 3488 MB, on a");
    assert_eq!(changes(&plan), ["a hold {1c-5504mb:1}"]);
}

#[test]
fn a_job_that_waits_for_busy_gpus_changes_nothing() {
    let gpus = "TotalGPUs = 2; TotalSlotGPUs = 2; GPUs = 0";
    let pool = Pool::default().carved("a", [16, 65536], &[(2048, "GPUs = 1"); 2], gpus);
    for memory in [1000, 8000] {
        let job = format!(
            "RequestMemory = {memory}; RequestGPUs = 1; Requirements = GPUs >= RequestGPUs"
        );
        let plan = Pool { slots: pool.slots.clone(), ..Pool::default() }.job(1, &job).plan();
        assert_eq!(verdicts(&plan), ["1.0 waiting gpus"]);
        assert_eq!(changes(&plan), NOTHING);
    }
}

#[test]
fn a_job_larger_than_every_node_is_too_large_and_others_are_still_served() {
    let pool = Pool::default().fixed("a", [2, 1400], 0, "").fixed("b", [2, 1400], 1, "");
    let pool = pool.job(1, "RequestMemory = 3072").job(2, "RequestMemory = 2500");
    let plan = pool.types("static", [1400, 2800], "max_changing = 2").plan();
    assert_eq!(verdicts(&plan), ["1.0 too_large memory", "2.0 blocked memory"]);
    assert_eq!(reason(&plan), "it needs 3 GB; the largest node that it matches, a, has 2800 MB");
    assert_eq!(changes(&plan), ["a reshape {fat:1}"]);
}

#[test]
fn a_job_that_only_the_hardware_could_hold_has_no_slot_type() {
    let pool = Pool::default().fixed("a", [4, 2048], 0, "").job(1, "RequestMemory = 7000");
    let plan = pool.types("static", [2048, 6144], "").plan();
    assert_eq!(verdicts(&plan), ["1.0 no_slot_type memory"]);
    assert_eq!(changes(&plan), NOTHING);
}

#[test]
fn a_large_job_for_another_system_is_unmatched_and_the_clause_is_named() {
    let job =
        r#"RequestMemory = 6000; Requirements = Memory >= RequestMemory && OpSys == "WINDOWS""#;
    let plan = Pool::default().fixed("a", [4, 2048], 0, "").job(1, job).plan();
    assert_eq!(verdicts(&plan), ["1.0 unmatched"]);
    assert_eq!(reason(&plan), r#"its Requirements fail at OpSys == "WINDOWS", on a"#);
    assert_eq!(changes(&plan), NOTHING);
}

#[test]
fn a_large_job_that_start_refuses_is_unmatched_and_the_clause_is_named() {
    let pool = Pool::default().fixed("a", [4, 2048], 0, r#"Start = TARGET.User == "cy@lab""#);
    let plan = pool.job(1, "RequestMemory = 6000").plan();
    assert_eq!(verdicts(&plan), ["1.0 unmatched"]);
    assert_eq!(reason(&plan), r#"the START of a refuses it at TARGET.User == "cy@lab""#);
}

#[test]
fn memory_that_only_the_requirements_ask_for_blocks_a_job_too() {
    let job = "RequestMemory = ; Requirements = TARGET.Memory >= 4000";
    let pool = Pool::default().fixed("a", [4, 2048], 0, "").job(1, job);
    let plan = pool.types("static", [2048, 6144], "").plan();
    assert_eq!(verdicts(&plan), ["1.0 blocked memory"]);
    assert_eq!(plan["demand"][0]["memory_mb"], 4000);
    assert_eq!(changes(&plan), ["a reshape {fat:1,slim:1}"]);
}

#[test]
fn a_type_that_is_too_large_for_the_requirements_is_not_made() {
    let job = "RequestMemory = 3000; Requirements = Memory >= 3000 && Memory <= 4000";
    let pool = Pool::default().fixed("a", [4, 2048], 0, "").job(1, job);
    let plan = pool.types("static", [2048, 6144], "").plan();
    assert_eq!(verdicts(&plan), ["1.0 no_slot_type"]);
    assert!(reason(&plan).ends_with("Requirements fail at Memory <= 4000, on a"), "{plan}");
    assert_eq!(changes(&plan), NOTHING);
}

#[test]
fn a_slot_that_is_too_large_for_the_requirements_is_not_called_too_small() {
    let job = "Requirements = Memory >= 1000 && Memory <= 4000";
    let pool = Pool::default().fixed("a", [2, 6144], 0, "").job(1, job);
    let plan = pool.types("static", [2048, 6144], "").plan();
    assert_eq!(verdicts(&plan), ["1.0 blocked"]);
    assert_eq!(
        reason(&plan),
        "a slot is large enough, but its Requirements fail at Memory <= 4000, on a"
    );
}

#[test]
fn an_empty_partitionable_slot_that_gives_nothing_is_named_with_its_state() {
    let plan =
        Pool::default().carved("a", [4, 8192], &[], r#"State = "Drained""#).job(1, "").plan();
    assert_eq!(reason(&plan), "a slot is large enough, but a is in the Drained state");
}

#[test]
fn a_large_node_that_is_in_no_group_is_named() {
    let mut pool = Pool::default().fixed("a", [4, 2048], 0, "").job(1, "RequestMemory = 6000");
    pool = pool.types("static", [2048, 6144], "");
    pool.policy = pool.policy.map(|it| it + "match = 'Machine == \"b\"'\n");
    let plan = pool.plan();
    assert_eq!(verdicts(&plan), ["1.0 no_slot_type memory"]);
    assert!(reason(&plan).ends_with("the policy has no slot type for that node"), "{plan}");
}

#[test]
fn a_job_is_not_too_large_while_a_large_node_cannot_be_judged() {
    let pool = Pool::default().fixed("a", [1, 2048], 0, "");
    let pool = pool.fixed("b", [4, 2048], 0, "Start = siteCheck(TARGET.User)");
    let plan = pool.job(1, "RequestMemory = 6000").job(2, "RequestMemory = 9000").plan();
    assert_eq!(verdicts(&plan), ["1.0 unknown", "2.0 too_large memory"]);
}

#[test]
fn an_offline_node_is_not_blamed_for_a_size_that_it_could_give() {
    let pool =
        Pool::default().fixed("a", [1, 2048], 0, "").fixed("b", [4, 2048], 0, "Offline = true");
    let plan = pool.job(1, "Requirements = TARGET.Memory >= 4000").plan();
    assert!(reason(&plan).ends_with("b is large enough, but b is offline"), "{plan}");
}

#[test]
fn a_job_that_wants_a_size_that_no_type_has_is_runnable_in_a_slot_of_that_size() {
    for wanted in ["Cpus == 4", "Cpus > 3 && Cpus < 6 && Memory > 7000 && Memory <= 9000"] {
        let mut pool = Pool::default();
        pool.slot("a", "slot1", [4, 8192], [4, 8192], &[]);
        let pool = pool.job(1, &format!("Requirements = {wanted}"));
        let plan = pool.types("static", [2048, 6144], "").plan();
        assert_eq!(verdicts(&plan), ["1.0 runnable"], "{wanted}");
    }
}

#[test]
fn the_best_free_slot_is_on_a_node_that_has_a_free_one() {
    let pool = Pool::default().fixed("a", [2, 2048], 2, "").fixed("b", [2, 2048], 1, "");
    let plan = pool.fixed("c", [1, 8192], 1, "").job(1, "RequestMemory = 6000").plan();
    assert!(reason(&plan).ends_with("the best free slot has 2 GB, on b"), "{plan}");
}

#[test]
fn the_largest_part_of_a_disk_is_on_the_node_that_is_named() {
    let (small, large) = ([(1024, "Disk = 1000"); 2], [(1024, "Disk = 20000000"); 2]);
    let pool = Pool::default().carved("a", [3, 4096], &small, "Disk = 9000000");
    let pool = pool.carved("b", [3, 4096], &large, "Disk = 1000");
    let plan = pool.job(1, "RequestDisk = 30000000").plan();
    assert_eq!(verdicts(&plan), ["1.0 blocked disk"]);
    assert!(reason(&plan).ends_with(", on b"), "{plan}");
}

#[test]
fn a_slot_that_no_job_uses_is_not_called_busy() {
    let pool = Pool::default().fixed("a", [1, 2048], 1, "");
    let plan = pool.fixed("b", [1, 2048], 0, r#"State = "Drained""#).job(1, "").plan();
    assert_eq!(verdicts(&plan), ["1.0 waiting"]);
    assert_eq!(
        reason(&plan),
        "no slot that is large enough is free (one on b is in the Drained state)"
    );
}

#[test]
fn free_room_that_refuses_a_job_for_now_is_named_although_busy_slots_would_do() {
    let start = "Start = NumDynamicSlots =!= 1";
    let plan = Pool::default().carved("a", [4, 8192], &[(2048, "")], start).job(1, "").plan();
    assert_eq!(verdicts(&plan), ["1.0 waiting"]);
    assert!(reason(&plan).starts_with("it would fit, but while other jobs run there"), "{plan}");
}

#[test]
fn each_dynamic_slot_counts_although_its_parent_was_not_seen() {
    let mut pool = Pool::default();
    for (name, memory) in [("slot1_1", 1024), ("slot1_2", 6144)] {
        pool.slot("a", name, [4, 8192], [1, memory], &[BUSY, r#"SlotType = "Dynamic""#]);
    }
    assert_eq!(verdicts(&pool.job(1, "RequestMemory = 6000").plan()), ["1.0 waiting"]);
}

#[test]
fn a_large_node_that_refuses_a_job_does_not_hide_one_that_cannot_be_judged() {
    let pool =
        Pool::default().fixed("a", [1, 2048], 0, "").fixed("b", [4, 2048], 0, "Start = false");
    let pool = pool.fixed("c", [4, 2048], 0, "Start = siteCheck(TARGET.User)");
    assert_eq!(verdicts(&pool.job(1, "RequestMemory = 6000").plan()), ["1.0 unknown"]);
}

#[test]
fn a_parallel_job_is_not_too_wide_while_more_nodes_cannot_be_judged() {
    let odd = format!("{DEDICATED}; Start = siteCheck(TARGET.User)");
    let pool = Pool::default().fixed("a", [2, 2048], 0, DEDICATED).fixed("b", [2, 2048], 0, &odd);
    assert_eq!(verdicts(&pool.job(1, "JobUniverse = 11; MinHosts = 3").plan()), ["1.0 unknown"]);
}

const DEDICATED: &str = r#"DedicatedScheduler = "DedicatedScheduler@ap""#;

#[test]
fn a_parallel_job_is_told_how_many_of_its_slots_there_are() {
    let job = "JobUniverse = 11; MinHosts = 3";
    let plan = Pool::default().fixed("a", [4, 2048], 2, DEDICATED).job(1, job).plan();
    assert_eq!(verdicts(&plan), ["1.0 waiting"]);
    assert_eq!(
        reason(&plan),
        "it needs 3 slots at once; of the 4 that are large enough, only 2 can be had now"
    );

    let pool =
        Pool::default().fixed("a", [2, 6144], 0, DEDICATED).fixed("b", [4, 2048], 0, DEDICATED);
    let pool = pool.job(1, &format!("{job}; RequestMemory = 6000"));
    let plan = pool.types("static", [2048, 6144], "").plan();
    assert_eq!(verdicts(&plan), ["1.0 blocked memory"]);
    assert_eq!(
        reason(&plan),
        "it needs 3 slots at once; free or busy, the pool has 2 of that size"
    );
}

#[test]
fn a_node_whose_slots_differ_counts_once_towards_a_parallel_job() {
    let mut pool = Pool::default();
    for id in 1..=2 {
        let own = format!("Start = TARGET.Project =!= {id}");
        pool.slot("a", &format!("slot{id}"), [2, 4096], [1, 2048], &[DEDICATED, &own]);
    }
    let plan = pool.job(1, "JobUniverse = 11; MinHosts = 3").plan();
    assert_eq!(verdicts(&plan), ["1.0 too_large cpus"]);
}

#[test]
fn a_request_that_is_an_expression_is_evaluated() {
    let job = "RequestMemory = int(1.5 * NumJobStarts * MemoryUsage); NumJobStarts = 2; MemoryUsage = 4000";
    let plan = Pool::default().fixed("a", [8, 2048], 0, "").job(1, job).plan();
    assert_eq!(plan["demand"][0]["memory_mb"], 12_000);
}

#[test]
fn a_function_that_is_not_known_is_reported_and_never_acted_on() {
    let job = "RequestMemory = 6000; Requirements = Memory >= RequestMemory && siteCheck(Machine)";
    let plan = Pool::default().fixed("a", [4, 2048], 0, "").job(1, job).plan();
    assert_eq!(verdicts(&plan), ["1.0 unknown"]);
    assert!(reason(&plan).contains("siteCheck"), "{plan}");
    assert_eq!(changes(&plan), NOTHING);
}

#[test]
fn held_running_scheduler_local_and_grid_jobs_are_not_demand() {
    let kinds = [
        "JobStatus = 5; HoldReasonCode = 34",
        "JobStatus = 2",
        "JobUniverse = 7",
        "JobUniverse = 12",
        "JobUniverse = 9",
    ];
    let mut pool = Pool::default().fixed("a", [4, 2048], 0, "");
    for (cluster, kind) in (1..).zip(kinds) {
        pool = pool.job(cluster, &format!("RequestMemory = 6000; {kind}"));
    }
    let plan = pool.plan();
    assert_eq!((verdicts(&plan), changes(&plan)), (vec![], vec![]));
    assert_eq!(plan["pool"]["held_over_memory"], 1);
}

#[test]
fn a_job_short_of_disk_is_blocked_on_it_and_gets_a_node_with_fewer_slots() {
    let pool = Pool::default().fixed("a", [8, 2048], 0, "Disk = 512000; TotalDisk = 4096000");
    let plan = pool.job(1, "RequestDisk = 1048576").types("static", [2048, 6144], "").plan();
    assert_eq!(verdicts(&plan), ["1.0 blocked disk"]);
    assert_eq!(changes(&plan), ["a reshape {slim:3}"]);
}

#[test]
fn a_job_is_runnable_on_a_free_slot_and_waiting_when_all_are_busy() {
    for (busy, verdict) in [(3, "1.0 runnable"), (4, "1.0 waiting")] {
        let plan = Pool::default().fixed("a", [4, 2048], busy, "").job(1, "").plan();
        assert_eq!((verdicts(&plan), changes(&plan)), (vec![verdict.to_owned()], vec![]));
    }
}
