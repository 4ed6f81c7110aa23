use super::*;
use crate::classad::Scope;

fn profiles(pool: &Snapshot) -> Vec<usize> {
    pool.nodes.iter().flat_map(|node| &node.slots).map(|slot| slot.profile).collect()
}

fn admits(profile: &Ad, job: &Ad) -> bool {
    Scope { my: profile, target: Some(job), now: 1000 }.attr("Requirements").unwrap().is_true()
}

#[test]
fn slots_that_differ_only_in_size_or_in_what_nothing_reads_share_a_profile() {
    let slots =
        [slot("slot1@a", "Kflops = 1"), slot("slot1@b", "Kflops = 2; Memory = 9; Cpus = 2")];
    let pool = pool(slots, [job(1, "")]);
    assert_eq!(profiles(&pool), [0, 0]);
    assert_eq!(pool.profiles[0].iter().count(), 2, "{:?}", pool.profiles);
}

#[test]
fn a_claim_or_a_drain_does_not_leak_into_a_profile() {
    let start = r#"Start = State == "Unclaimed" && RemoteUser =?= undefined && LoadAvg < 0.3"#;
    let busy = r#"State = "Claimed"; RemoteUser = "bo@lab"; LoadAvg = 1.1; CondorLoadAvg = 1.0"#;
    let drained = r#"State = "Drained"; Requirements = false; LoadAvg = 0.0"#;
    let slots = [("a", busy), ("b", drained), ("c", "LoadAvg = 0.2")];
    let slots = slots.map(|(name, more)| slot(name, &format!("{start}; {more}")));
    let pool = pool(slots, []);
    assert_eq!(profiles(&pool), [0, 0, 0]);
    assert!(admits(&pool.profiles[0], &job(1, "")));
}

#[test]
fn requirements_are_start_and_the_resource_limits_and_any_further_clause() {
    let requirements = |more: &str| {
        pool([slot("a", more)], []).profiles[0].get("Requirements").unwrap().to_string()
    };
    let limits = "WithinResourceLimits = TARGET.RequestCpus <= MY.Cpus";
    let drained = requirements(&format!("{limits}; Requirements = false"));
    assert_eq!(drained, "START && (WithinResourceLimits)");
    assert_eq!(requirements("Requirements = Healthy && START"), "START && (Healthy)");
}

#[test]
fn requirements_stand_in_for_a_start_that_was_left_out() {
    let ad = without(slot("a", r#"Requirements = TARGET.Owner == "bo""#), &["Start"]);
    let profile = pool([ad], []).profiles[0].clone();
    assert!(admits(&profile, &job(1, r#"Owner = "bo""#)) && !admits(&profile, &job(1, "")));
}

#[test]
fn desktops_share_a_profile_when_their_own_clauses_come_to_the_same() {
    let desktop = |name, idle| {
        slot(name, &format!("Start = KeyboardIdle > 900 && TARGET.Wanted; KeyboardIdle = {idle}"))
    };
    let slots = [desktop("a", 1000), desktop("b", 5), desktop("c", 2000), desktop("d", 6)];
    let pool = pool(slots.clone(), []);
    assert_eq!(profiles(&pool), [0, 1, 0, 1]);
    let admitted = |profile: usize| admits(&pool.profiles[profile], &job(1, "Wanted = true"));
    assert_eq!((admitted(0), admitted(1)), (true, false));
    let picky = job(1, "Requirements = TARGET.KeyboardIdle > 1500");
    assert_eq!(profiles(&super::pool(slots, [picky])), [0, 1, 2, 3]);
}

#[test]
fn a_clause_on_the_slots_size_is_left_for_whoever_supplies_it() {
    let sized = |name, least| slot(name, &format!("Start = MY.Memory > Least; Least = {least}"));
    assert_eq!(profiles(&pool([sized("a", 10), sized("b", 20)], [])), [0, 1]);
}

#[test]
fn references_are_followed_back_and_forth_between_the_sides() {
    let slot = slot("a", "Likes = TARGET.Colour == Favourite; Favourite = 3; Shade = 3");
    let pool = pool([slot], [job(1, "Requirements = TARGET.Likes; Colour = TARGET.Shade")]);
    let scope = Scope { my: &pool.classes[0].ad, target: Some(&pool.profiles[0]), now: 0 };
    assert!(scope.attr("Requirements").unwrap().is_true());
}

#[test]
fn a_slot_that_computes_a_name_keeps_its_whole_ad() {
    let start = r#"Start = eval(strcat("slot", 2, "_Ready")); slot2_Ready = true; ClaimId = "k""#;
    let profile = pool([slot("a", start)], []).profiles[0].clone();
    assert!(admits(&profile, &job(1, "")) && profile.get("ClaimId").is_none());
}

#[test]
fn a_dynamic_slot_has_its_parents_profile() {
    let slots = [
        slot("slot1@a", "Start = false"),
        slot("slot2@a", "PartitionableSlot = true"),
        slot("slot2_1@a", r#"State = "Claimed"; Start = 7"#),
    ];
    assert_eq!(profiles(&pool(slots, [])), [0, 1, 1]);
}

#[test]
fn a_partitionable_slot_whose_gpus_are_taken_still_describes_them() {
    let gpus = r#"PartitionableSlot = true; GPUs = 0; TotalSlotGPUs = 1; AvailableGPUs = {};
                  AssignedGPUs = "GPU-ab"; GPUs_GPU_ab = [Capability = 8.0]"#;
    let wants =
        "Requirements = countMatches(MY.Needs, TARGET.AvailableGPUs) >= 1; Needs = Capability > 7";
    let pool = pool([slot("a", gpus)], [job(1, wants)]);
    let scope = Scope { my: &pool.classes[0].ad, target: Some(&pool.profiles[0]), now: 0 };
    assert!(scope.attr("Requirements").unwrap().is_true());
}

#[test]
fn desktops_that_are_idle_enough_differ_only_by_their_owners() {
    let desktop = |(name, owner, load): (&str, &str, f64)| {
        slot(
            name,
            &format!("Start = TARGET.Owner == \"{owner}\" || LoadAvg < 0.3; LoadAvg = {load}"),
        )
    };
    let slots =
        [("a", "x", 0.1), ("b", "x", 0.2), ("c", "x", 0.5), ("d", "x", 0.9), ("e", "y", 0.5)];
    assert_eq!(profiles(&pool(slots.map(desktop), [])), [0, 0, 1, 1, 2]);
}

#[test]
fn nodes_with_the_same_kinds_of_gpu_share_a_profile_unless_a_job_reads_their_ids() {
    let node = |name: &str| {
        let gpus = format!(r#"GPUs = 1; AssignedGPUs = "{name}"; AvailableGPUs = {{GPUs_{name}}}"#);
        slot(name, &format!(r#"{gpus}; GPUs_{name} = [Id = "{name}"; Capability = 8.0]"#))
    };
    for (wants, expected) in [("Capability > 7", [0, 0]), (r#"Id == "a""#, [0, 1])] {
        let job = job(1, &format!("RequestGPUs = 1; RequireGPUs = {wants}"));
        assert_eq!(profiles(&pool([node("a"), node("b")], [job])), expected);
    }
}

#[test]
fn what_slots_read_in_a_branch_divides_only_the_jobs_that_take_it() {
    let slots = [slot("a", r#"Start = TARGET.Shared =?= true ? GlobalJobId != "x" : true"#)];
    let jobs = |shared: bool, first: i64| {
        [first, first + 1]
            .map(|id| job(id, &format!(r#"GlobalJobId = "s#{id}"; Shared = {shared}"#)))
    };
    let groups =
        |jobs: &[Ad]| Needs::of(&slots, jobs, &[]).job_groups.contains(&"GlobalJobId".into());
    assert!(!groups(&jobs(false, 1)) && groups(&jobs(true, 1)));
    let pool = pool(slots, [jobs(false, 1), jobs(true, 3)].concat());
    assert_eq!(Vec::from_iter(pool.classes.iter().map(|it| it.count())), [2, 1, 1]);
}
