//! A job is judged against the ad that the slot would really have, in every resource.

use super::*;

fn entry<'a>(plan: &'a Value, job: &str) -> &'a Value {
    plan["demand"].as_array().unwrap().iter().find(|it| it["example"] == job).unwrap()
}

#[track_caller]
fn assert_says(plan: &Value, job: &str, key: &str, parts: &[&str]) {
    let text = entry(plan, job)[key].as_str().unwrap_or_default();
    assert!(parts.iter().all(|part| text.contains(part)), "{}", entry(plan, job));
}

#[track_caller]
fn assert_among(plan: &Value, expected: &[&str]) {
    let all = verdicts(plan);
    assert!(expected.iter().all(|it| all.iter().any(|verdict| verdict == it)), "{all:?}");
}

/// The reservation that is made for the job, with its node.
fn room_for<'a>(plan: &'a Value, job: &str) -> Option<(&'a str, &'a Value)> {
    let mut changes = plan["changes"].as_array().unwrap().iter();
    let change = changes.find(|it| it["jobs"].as_array().unwrap().contains(&job.into()))?;
    Some((change["node"].as_str()?, change["goal"].as_object()?.values().next()?))
}

#[test]
fn a_start_that_wants_a_gpu_job_while_a_gpu_is_free_gets_no_room_for_other_jobs() {
    let plan = Pool::case("gpu-first-start").plan();
    assert_eq!(verdicts(&plan), ["1.0 unmatched", "2.0 unmatched"]);
    assert_says(&plan, "2.0", "reason", &["START of i.lab", "ifThenElse(GPUs > 0"]);
    assert_eq!(changes(&plan), NOTHING);
}

#[test]
fn such_a_start_takes_other_jobs_while_no_gpu_is_free() {
    let start =
        "Start = ifThenElse(GPUs > 0, TARGET.RequestGPUs > 0, true); GPUs = 0; TotalSlotGPUs = 1";
    let pool = Pool::default().carved("a", [8, 8192], &[(1024, "GPUs = 1")], start);
    assert_eq!(verdicts(&pool.job(1, "").plan()), ["1.0 runnable"]);
}

#[test]
fn only_the_gpus_that_a_job_accepts_count() {
    let plan = Pool::case("mixed-gpus").plan();
    assert_eq!(verdicts(&plan), ["1.0 blocked gpus", "2.0 too_large gpus", "3.0 waiting gpus"]);
    assert_says(&plan, "2.0", "reason", &["3 GPUs of the kind", "g.lab, has 2 GPUs"]);
    let kind = &room_for(&plan, "1.0").unwrap().1["gpu_kind"];
    assert_eq!(kind, &json!({"ids": ["g0", "g1", "g2", "g3"], "unfit": 12, "spares_claims": true}));
}

#[test]
fn a_format_1_node_is_not_asked_to_gather_one_kind_of_gpu() {
    let plan = Pool::case("real-gpu-kinds").plan();
    assert_among(&plan, &["23.0 blocked gpus"]);
    // A job of a later day lets the lease that the node has run out.
    let plan = Pool::case("real-gpu-kinds").job(99, "RequestCpus = 99").plan();
    assert_says(&plan, "23.0", "held_back", &["g1.lab", "format 1"]);
    assert_eq!(room_for(&plan, "23.0"), None);
}

#[test]
fn a_custom_resource_can_be_lacking_and_can_be_reserved() {
    let plan = Pool::case("custom-resource-used-up").plan();
    assert_eq!(
        verdicts(&plan),
        [
            "1.0 waiting ioslots",
            "2.0 blocked ioslots",
            "3.0 too_large ioslots",
            "4.0 waiting ioslots"
        ]
    );
    assert_says(&plan, "3.0", "reason", &["needs 3 ioslots", "a.lab, has 2 ioslots"]);
    assert_eq!(room_for(&plan, "2.0").unwrap().1["each"]["custom"], json!({"ioslots": 2}));
}

#[test]
fn a_real_campus_pool_is_judged_in_every_resource_and_its_backfill_node_is_served() {
    let plan = Pool::case("real-campus").plan();
    assert_among(&plan, &["3.4 waiting scratchio", "13.0 blocked scratchio", "12.0 blocked disk"]);
    let (node, room) = room_for(&plan, "11.0").unwrap();
    assert_eq!((node, &room["slot"]), ("b1.lab", &json!(1)));
}

#[test]
fn a_job_short_of_disk_in_a_partitionable_slot_gets_room() {
    let plan = Pool::case("disk-fragmented").plan();
    assert_eq!(verdicts(&plan), ["1.0 blocked disk", "2.0 runnable", "3.0 too_large disk"]);
    assert_says(&plan, "1.0", "reason", &["needs 60 GB of disk", "20 GB of disk, on a.lab"]);
    let (_, room) = room_for(&plan, "1.0").unwrap();
    assert_eq!([&room["each"]["disk_kb"], &room["admit_disk"]], [62_914_560; 2]);
}

#[test]
fn a_resizable_job_is_runnable_in_what_is_free() {
    let plan = Pool::case("resizable-fits").plan();
    assert_eq!((verdicts(&plan), changes(&plan)), (vec!["1.0 runnable".to_owned()], vec![]));
}

#[test]
fn a_resizable_job_gets_room_for_its_least_size_and_may_take_more() {
    let jobs = Pool::case("resizable-fits").jobs;
    let pool = Pool::default().carved("a", [8, 32768], &[(1024, ""); 7], "");
    let plan = Pool { jobs, ..pool }.plan();
    let (_, room) = room_for(&plan, "1.0").unwrap();
    assert_eq!((&room["each"]["cpus"], &room["elastic"]), (&json!(4), &json!(true)));
}

#[test]
fn a_whole_node_job_gets_a_static_slot_of_the_whole_node() {
    let pool =
        Pool::default().fixed("a", [4, 2048], 0, "").job(1, "RequestCpus = TARGET.TotalCpus");
    let plan = pool.plan();
    assert_eq!(verdicts(&plan), ["1.0 blocked cpus"]);
    assert_eq!(
        (&plan["demand"][0]["cpus"], &plan["changes"][0]["unblocks"]),
        (&json!(4), &json!(1))
    );
}

#[test]
fn room_is_made_on_a_pilot_that_will_still_take_jobs_when_it_is_ready() {
    let mut pool = Pool::case("pilot-retires-soon");
    assert_eq!(room_for(&pool.plan(), "1.0").unwrap().0, "young.lab");
    pool.slots = pool.slots.replace("1800150000", "1800000060");
    let plan = pool.plan();
    assert_eq!(changes(&plan), NOTHING);
    assert_says(&plan, "1.0", "held_back", &["dying.lab", "would no longer take it"]);
}

#[test]
fn a_parallel_job_wider_than_the_empty_pool_is_too_large() {
    let plan = Pool::case("parallel-too-wide").plan();
    assert_eq!(verdicts(&plan), ["2.0 too_large cpus"]);
    assert_says(&plan, "2.0", "reason", &["12 slots of 5 cores", "hold 9"]);
}

#[test]
fn an_attribute_in_a_branch_that_is_never_taken_divides_no_jobs() {
    assert_eq!(verdicts(&Pool::case("per-job-attribute").plan()), ["1.0 blocked cpus"]);
}

#[test]
fn a_large_node_that_is_closed_is_named_with_the_clause_that_closes_it() {
    let pool = Pool::case("closed-node-too-large");
    assert_says(&pool.plan(), "1.0", "reason", &["a.lab is large enough", "StartJobs"]);
    assert!(!pool.text(&["explain", "1.0"]).contains("ask for less"));
}

#[test]
fn a_large_node_that_is_offline_or_opts_out_is_named() {
    let plan = |more| {
        let pool = Pool::default().carved("big", [8, 16384], &[(1024, ""); 8], more);
        pool.carved("small", [2, 2048], &[], "").job(1, "RequestCpus = 8").plan()
    };
    assert_says(&plan("Offline = true"), "1.0", "reason", &["big is large enough", "offline"]);
    assert_says(
        &plan("SlotwrightOptOut = true"),
        "1.0",
        "held_back",
        &["big could hold it", "opts out"],
    );
}

#[test]
fn static_slots_with_different_starts_are_not_replaced_and_the_reason_says_so() {
    let plan = Pool::case("per-type-start").plan();
    assert_says(&plan, "1.0", "held_back", &["g.lab", "different START"]);
    assert_eq!(changes(&plan), NOTHING);
}

#[test]
fn slots_that_overlap_are_left_alone_and_count_for_no_more_than_the_hardware() {
    let plan = Pool::case("whole-machine-recipe").plan();
    assert_among(&plan, &["1.0 runnable", "2.0 too_large memory"]);
    assert_eq!(changes(&plan), NOTHING);
    assert!(plan["left_alone"][0]["reason"].as_str().unwrap().contains("overlap"), "{plan}");
}

#[test]
fn a_request_is_rounded_by_the_sites_rule_and_must_fit_so_only_if_the_site_insists() {
    let plan = |more: &str| {
        let rule = format!(
            "MODIFY_REQUEST_EXPR_REQUESTMEMORY = quantize(RequestMemory, {{4096}}); {more}"
        );
        let pool = Pool::default().carved("a", [8, 8192], &[(2048, ""); 3], &rule);
        pool.job(1, "RequestMemory = 2000").job(2, "RequestMemory = 5000").plan()
    };
    assert_eq!(verdicts(&plan("")), ["1.0 runnable", "2.0 blocked memory"]);
    assert_eq!(room_for(&plan(""), "2.0").unwrap().1["each"]["memory_mb"], 8192);
    assert_among(&plan("MUST_MODIFY_REQUEST_EXPRS = true"), &["1.0 blocked memory"]);
}

#[test]
fn a_job_that_fits_a_node_only_unrounded_still_gets_room() {
    let plan = Pool::default()
        .carved("a", [4, 2800], &[(128, ""); 2], "")
        .job(1, "RequestMemory = 2750")
        .plan();
    assert_eq!(room_for(&plan, "1.0").unwrap().1["each"]["memory_mb"], 2800);
}

#[test]
fn a_jobs_requirements_are_not_tested_again_in_the_dynamic_slot() {
    let plan = |jobs| {
        let pool = Pool::default().carved("a", [4, 8192], jobs, "");
        pool.job(1, "Requirements = TARGET.Memory >= 4000").plan()
    };
    assert_eq!(verdicts(&plan(&[])), ["1.0 runnable"]);
    assert_eq!(verdicts(&plan(&[(2048, ""); 3])), ["1.0 blocked memory"]);
}

#[test]
fn a_start_that_refuses_only_in_the_dynamic_slot_is_named() {
    let start = "Start = MY.Memory - TARGET.RequestMemory >= 1024";
    let plan = Pool::default().carved("a", [4, 8192], &[], start).job(1, "").plan();
    assert_eq!(verdicts(&plan), ["1.0 unmatched"]);
    assert_says(&plan, "1.0", "reason", &["dynamic slot", ">= 1024"]);
}

#[test]
fn the_dynamic_slot_must_also_accept_the_request_as_it_was_before_rounding() {
    let site = "MODIFY_REQUEST_EXPR_REQUESTCPUS = quantize(RequestCpus, {2});
        Start = MY.Cpus >= 4 || TARGET.RequestCpus > 1";
    let pool = Pool::default().carved("a", [8, 8192], &[], site);
    let plan = pool.job(1, "").job(2, "RequestCpus = 2").plan();
    assert_eq!(verdicts(&plan), ["1.0 unmatched", "2.0 runnable"]);
}

#[test]
fn a_gpu_is_asked_for_by_its_id_even_by_a_job_that_has_an_id_of_its_own() {
    let wants = |id| {
        format!(
            r#"RequestGPUs = 1; Id = 3; RequireGPUs = Id == "{id}";
            Requirements = countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs"#
        )
    };
    // As a real startd's does, its `WithinResourceLimits` only counts them.
    let slots = Pool::case("mixed-gpus").slots.replace("TARGET.RequireGPUs is undefined", "true");
    let pool = Pool { slots, ..Pool::default() };
    let plan = pool.job(1, &wants("g2")).job(2, &wants("g9")).plan();
    assert_eq!(verdicts(&plan), ["1.0 runnable", "2.0 unmatched"]);
}

#[test]
fn a_resizable_job_starts_at_the_first_whole_step_of_a_site_that_insists_on_rounding() {
    let site = "MODIFY_REQUEST_EXPR_REQUESTMEMORY = quantize(RequestMemory, {1024});
        MUST_MODIFY_REQUEST_EXPRS = true";
    let plan = |jobs| {
        let pool = Pool::default().carved("a", [8, 8192], jobs, site);
        pool.job(1, "RequestMemory = max({2000, TARGET.Memory})").plan()
    };
    assert_eq!(verdicts(&plan(&[(2048, ""); 2])), ["1.0 runnable"]);
    let full = plan(&[(1024, ""); 7]);
    assert_eq!(room_for(&full, "1.0").unwrap().1["each"]["memory_mb"], 2048);
}

#[test]
fn disk_that_a_startd_gains_by_rounding_its_slots_shares_is_not_counted() {
    let pool = Pool::default().carved("a", [4, 8192], &[(128, ""); 2], "TotalSlotDisk = 23999998");
    let plan = pool.job(1, "RequestDisk = 23999998").job(2, "RequestDisk = 23999999").plan();
    assert_eq!(verdicts(&plan), ["1.0 blocked disk", "2.0 too_large disk"]);
}

#[test]
fn a_start_that_counts_dynamic_slots_refuses_a_job_only_for_now() {
    let start = "Start = (NumDynamicSlots ?: 0) < 2; NumDynamicSlots = 2";
    let plan = Pool::default().carved("a", [8, 8192], &[(128, ""); 2], start).job(1, "").plan();
    assert_eq!(verdicts(&plan), ["1.0 waiting"]);
    assert_says(&plan, "1.0", "reason", &["while other jobs run there", "NumDynamicSlots"]);
}

#[test]
fn one_job_is_explained_on_one_node() {
    let pool = Pool::case("closed-node-too-large");
    let on = |node| pool.text(&["explain", "1.0", "--node", node]).replace('\n', " ");
    assert!(on("a.lab").contains("unmatched") && on("a.lab").contains("StartJobs"));
    assert!(on("b").contains("too_large") && !on("b").contains("a.lab"));
    let json = pool.text(&["explain", "1.0", "--node", "b", "--format", "json"]);
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!([&json["node"], &json["verdict"]], ["b.lab", "too_large"]);
    for args in [["explain", "1.0", "--node", "c"], ["explain", "a.lab", "--node", "b"]] {
        assert_eq!(pool.run(&args).status.code(), Some(2));
    }
}
