use std::time::Duration;

use super::*;
use crate::pool::{JobClass, Parallel};
use crate::units::Size;

fn classes(jobs: impl Into<Vec<Ad>>) -> Vec<Arc<JobClass>> {
    pool([slot("slot1@a", "")], jobs).classes
}

fn class(job: Ad) -> Arc<JobClass> {
    classes([job]).remove(0)
}

fn counts(classes: &[Arc<JobClass>]) -> Vec<(&str, u32)> {
    classes.iter().map(|class| (&*class.example, class.count())).collect()
}

fn charges(pool: &Snapshot) -> Vec<(&str, f64, f64)> {
    let all = pool.classes.iter().flat_map(|class| &class.charges);
    all.map(|&(cap, amount)| (&*pool.caps[cap].name, pool.caps[cap].room, amount)).collect()
}

#[test]
fn only_idle_jobs_that_take_a_slot_are_demand() {
    let others = [
        "JobStatus = 2",
        "JobStatus = 4",
        "JobStatus = 5; HoldReasonCode = 15",
        "JobStatus = 5; HoldReasonCode = 34",
        "JobUniverse = 7",
        "JobUniverse = 9",
        "JobUniverse = 12",
        "ProcId = -1",
    ];
    let jobs: Vec<_> = others.iter().map(|more| job(1, more)).chain([job(2, "")]).collect();
    let pool = pool([], jobs);
    assert_eq!((counts(&pool.classes), pool.held_over_memory), (vec![("2.0", 1)], 1));
}

#[test]
fn a_request_may_be_an_expression_or_a_real() {
    let grown = "RequestMemory = int(1.5 * NumJobStarts * MemoryUsage); NumJobStarts = 2;
                 MemoryUsage = 4000; RequestGPUs = 1.0; RequestCpus = 1.5";
    assert_eq!(class(job(1, grown)).request.size, Size::new(2, 12_000, 1));
}

#[test]
fn a_job_may_put_its_memory_in_its_requirements_alone() {
    let job = without(job(1, "Requirements = TARGET.Memory >= 4000"), &["RequestMemory"]);
    let class = class(without(job, &["RequestCpus"]));
    assert_eq!((class.request.size, &class.unreadable), (Size::new(1, 0, 0), &None));
}

#[test]
fn what_cannot_be_read_is_named() {
    let cases = [
        (job(1, "RequestMemory = 2 * MemoryUsage"), "MemoryUsage, for RequestMemory"),
        (job(1, "RequestCpus = TARGET.Cores"), "TARGET.Cores, for RequestCpus"),
        (job(1, "RequestMemory = -5"), "a number for RequestMemory"),
        (without(job(1, ""), &["RequestMemory"]), "RequestMemory"),
        (without(job(1, ""), &["RequestMemory", "Requirements"]), "RequestMemory, Requirements"),
        (job(1, r#"Requirements = "<REDACTED>""#), "Requirements"),
        (job(1, r#"Requirements = TARGET.Arch == "X86_64""#), "the slots' Arch"),
        (job(1, r#"Requirements = eval(strcat("a", "b"))"#), "an attribute whose name `eval`"),
        (job(1, r#"Requirements = Args == "x"; Args = "x""#), "Args, which Slotwright never"),
    ];
    for (job, lacks) in cases {
        let unreadable = class(job).unreadable.clone().unwrap_or_default();
        assert!(unreadable.starts_with(lacks), "{unreadable} is not {lacks}");
    }
}

#[test]
fn a_projection_that_leaves_a_clause_decided_is_enough() {
    let either = r#"Requirements = TARGET.Arch == "X86_64" || TARGET.OpSys == "LINUX""#;
    assert_eq!(class(job(1, either)).unreadable, None);
}

#[test]
fn a_job_without_requirements_is_matched_by_size() {
    let class = class(without(job(1, ""), &["Requirements", "RequestDisk"]));
    let fits = |memory| {
        let slot = slot("slot1@a", &format!("Memory = {memory}"));
        let scope = crate::classad::Scope { my: &class.ad, target: Some(&slot), now: 0 };
        scope.attr("Requirements").unwrap().is_true()
    };
    assert_eq!((fits(1000), fits(999), &class.unreadable), (true, false, &None));
}

#[test]
fn a_queue_without_statuses_is_refused() {
    let error = |job| snapshot(dump([], [job])).unwrap_err().to_string();
    assert!(
        error(without(job(7, ""), &["JobStatus"])).starts_with("job 7.0 has no usable JobStatus")
    );
    let autocluster = job(7, "AutoClusterId = 1; JobCount = 2");
    assert!(error(without(autocluster, &["JobStatus"])).contains("-autocluster"));
}

#[test]
fn jobs_that_match_alike_are_one_class_with_their_times() {
    let sized = |image| format!("RequestMemory = ImageSize / 1024; ImageSize = {image}");
    let classes = classes([
        job(10, &format!("{}; Cmd = \"a\"; MaxRuntime = 60", sized(2048))),
        job(9, &format!("{}; Cmd = \"b\"; MaxRuntime = 90", sized(2049))),
        job(8, &format!("{}; EnteredCurrentStatus = 600; MaxRuntime = 30", sized(2048))),
        job(11, &format!("{}; User = \"bo@lab\"", sized(2048))),
    ]);
    assert_eq!(counts(&classes), [("9.0", 3), ("11.0", 1)]);
    assert_eq!(classes[0].arrivals, [(Time(500), 2), (Time(600), 1)]);
    assert_eq!((classes[0].limit, classes[1].limit), (Some(Duration::from_secs(90)), None));
}

#[test]
fn a_class_keeps_only_what_either_side_reads() {
    let start = "Start = TARGET.Project == \"x\" || Wanted";
    let more = r#"Project = Origin; Origin = "x"; Wanted = true; Cmd = "c"; Environment = "K=v""#;
    let class = pool([slot("slot1@a", start)], [job(1, more)]).classes.remove(0);
    let names: BTreeSet<_> =
        class.ad.iter().map(|(name, _)| name.as_str().to_lowercase()).collect();
    let expected = "origin project requestcpus requestdisk requestmemory requirements wanted";
    assert_eq!(Vec::from_iter(names).join(" "), expected);
}

#[test]
fn a_key_is_the_same_whatever_else_is_in_the_queue() {
    let alone = class(job(5, "")).key;
    let among = classes([job(1, "RequestMemory = 7"), job(9, "EnteredCurrentStatus = 900")]);
    assert_eq!((among[0].key == alone, among[1].key == alone), (false, true));
}

#[test]
fn a_grouped_ad_stands_for_its_jobs_but_a_users_own_count_does_not() {
    let grouped = job(0, r#"JobCount = 40; JobIds = "12.3 ... 19.0""#);
    assert_eq!(counts(&classes([without(grouped, &["ClusterId", "ProcId"])])), [("12.3", 40)]);
    let forged = r#"JobCount = 40; JobIds = "7.7"; SlotwrightArrivals = {1, 40}"#;
    assert_eq!(counts(&classes([job(1, forged)])), [("1.0", 1)]);
}

#[test]
fn a_job_listed_twice_counts_once_but_two_schedds_may_use_one_id() {
    let at = |schedd: &str| job(1, &format!("GlobalJobId = \"{schedd}#1.0#500\""));
    assert_eq!(counts(&classes([at("east"), at("west"), at("east")])), [("1.0", 2)]);
}

#[test]
fn each_parallel_job_is_a_class_that_counts_its_slots() {
    let parallel = |schedd: &str| {
        let gang = r#"JobUniverse = 11; MinHosts = 8; Scheduler = "DedicatedScheduler@east""#;
        job(1, &format!("{gang}; GlobalJobId = \"{schedd}#1.0#500\""))
    };
    let classes = classes([parallel("east"), parallel("west")]);
    assert_eq!(counts(&classes), [("1.0", 8), ("1.0", 8)]);
    let scheduler = Some("DedicatedScheduler@east".to_owned());
    assert_eq!(classes[0].parallel, Some(Parallel { scheduler }));
}

#[test]
fn a_job_is_charged_to_its_limits_and_to_each_quota_above_it() {
    let groups = [("bio", Quota::Room(6.0)), ("bio.dna", Quota::Room(2.0))];
    let accounting = Accounting {
        limits: [("db.main".to_owned(), 5.0)].into(),
        groups: groups.map(|(name, quota)| (name.to_owned(), quota)).into(),
        ..Accounting::default()
    };
    let more = r#"AccountingGroup = "Bio.dna.ann"; ConcurrencyLimits = "DB.main:2, unknown"; RequestCpus = 4"#;
    let mut dump = Dump { accounting, ..dump([], [job(1, more)]) };
    let pool = snapshot(dump.clone()).unwrap();
    assert_eq!(pool.classes[0].user.as_str(), "Bio.dna.ann@lab");
    let limit = ("concurrency limit db.main", 5.0, 2.0);
    assert_eq!(charges(&pool), [limit, ("quota of bio.dna", 2.0, 4.0), ("quota of bio", 6.0, 4.0)]);
    dump.accounting.groups.insert("bio.dna".to_owned(), Quota::Regroups);
    assert_eq!(charges(&snapshot(dump).unwrap()), [limit]);
}

#[test]
fn a_limit_that_lately_refused_a_job_is_full() {
    let read = |now| {
        let refused = r#"ConcurrencyLimits = "matlab"; LastRejMatchTime = 1000;
                         LastRejMatchReason = "concurrency limit matlab reached ""#;
        snapshot(Dump { now: Some(Time(now)), ..dump([], [job(1, refused)]) }).unwrap()
    };
    assert_eq!(charges(&read(1060)), [("concurrency limit matlab", 0.0, 1.0)]);
    assert_eq!(charges(&read(5000)), []);
}

#[test]
fn a_groups_room_counts_what_its_subgroups_use() {
    let group = |name: &str, used: u32| {
        let base = r#"IsAccountingGroup = true; SurplusPolicy = "no"; SubtreeQuota = 10.0"#;
        ad(base, &format!("Name = \"{name}\"; WeightedResourcesUsed = {used}"))
    };
    let records = [group("bio", 1), group("bio.dna", 2), group("biology", 4)];
    let rooms: Vec<_> = Accounting::of_records(&records).groups.into_values().collect();
    assert_eq!(rooms, [7.0, 8.0, 6.0].map(Quota::Room));
}
