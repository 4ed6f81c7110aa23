//! Tests that a fault in one ad, node or schedd stays there, from the queries to the checked plan.

#[path = "../../../tests/odd/mod.rs"]
#[allow(dead_code, reason = "other tests use the rest")]
mod odd;

use std::collections::BTreeMap;
use std::sync::Mutex;

use fastrand::Rng;

use super::Poller;
use super::tests::Fake;
use crate::classad::{Ad, Expr, Name, Wrapping, read_ads, read_expected};
use crate::condor::read::tests::{dump, job, slot};
use crate::condor::read::{self, Fields};
use crate::control::Planner;
use crate::diagnose::{Matcher, Verdict, diagnose};
use crate::plan::{Bar, Coverage};
use crate::policy;
use crate::pool::{Observe, Snapshot};

/// `ad` with these lines too, as it comes out of a tool's reply.
fn with_lines(ad: &Ad, lines: &str) -> Ad {
    let text = format!("{ad}{lines}\n\n");
    let mut ads =
        read_expected(text.as_bytes(), "reply", read::expect_jobs(Wrapping::Bare)).unwrap();
    ads.remove(0)
}

fn odd_job(cluster: i64, owner: &str, odd: &odd::Odd) -> Ad {
    let own = format!("Owner = \"{owner}\"; User = \"{owner}@lab\"; Requirements = true");
    with_lines(&job(cluster, &own), &format!("{}Requirements = {}", odd.lines(""), odd.clause))
}

/// The verdict on each class, by its example.
fn verdicts(snapshot: &Snapshot, matcher: &mut Matcher) -> BTreeMap<String, Verdict> {
    let findings = diagnose(snapshot, &policy::derive(snapshot), matcher).findings;
    let classes = snapshot.classes.iter().zip(findings);
    classes.map(|(class, it)| (class.example.clone(), it.why.verdict())).collect()
}

fn nodes(count: usize) -> Vec<Ad> {
    (0..count).map(|n| slot(&format!("slot1@n{n}"), "TotalCpus = 4; TotalMemory = 8192")).collect()
}

/// The verdicts, and the steps that they took.
fn judged(slots: &[Ad], jobs: Vec<Ad>) -> (BTreeMap<String, Verdict>, usize) {
    let matcher = &mut Matcher::default();
    (verdicts(&read::snapshot(dump(slots, jobs)).unwrap(), matcher), matcher.steps())
}

fn naming_nodes(cluster: i64, more: &str) -> Ad {
    job(cluster, &format!("Requirements = regexp(\"^n[0-9]+$\", TARGET.Machine) && {more}"))
}

#[test]
fn the_steps_for_odd_jobs_are_bounded_for_each_owner_and_do_not_grow_with_the_pool() {
    let odds = [
        odd::long_name(),
        odd::doubling(),
        odd::chain(4000),
        odd::patterns(2100),
        odd::patterns(300),
        odd::long_group(),
    ];
    let odds = odds.map(|odd| odd_job(0, "eve", &odd));
    let ordinary = vec![naming_nodes(1, "true"), job(2, "RequestMemory = 99000")];
    for owners in [1, 50] {
        let mut jobs = ordinary.clone();
        for (id, mut ad) in (100_i64..).zip(odds.iter().cycle().take(owners * odds.len()).cloned())
        {
            let owner = format!("u{}", id as usize % owners);
            ["Owner", "User"].into_iter().for_each(|name| ad.set(name, &*owner));
            ad.set("ClusterId", id);
            jobs.push(ad);
        }
        let extra = [10, 1000].map(|count| {
            let (alone, base) = judged(&nodes(count), ordinary.clone());
            let (mut all, steps) = judged(&nodes(count), jobs.clone());
            all.retain(|_, verdict| *verdict != Verdict::Unknown);
            assert_eq!(all, alone);
            steps - base
        });
        assert!(extra.iter().all(|steps| *steps <= owners * 500_000), "{extra:?}");
    }
}

#[test]
fn an_owner_who_takes_all_their_steps_leaves_the_others_theirs() {
    let busy = |cluster| {
        let mut ad = job(cluster, "Requirements = size(split(strcat(Text, Machine))) > -ClusterId");
        ad.set("Text", &*"x".repeat(3000));
        ad.set("Owner", "eve");
        ad
    };
    let jobs = (1..=200).map(busy).chain([naming_nodes(999, "true")]).collect();
    let (verdicts, steps) = judged(&nodes(100), jobs);
    let of = |id: &str| verdicts[id];
    assert_eq!(
        ["1.0", "200.0", "999.0"].map(of),
        [Verdict::Runnable, Verdict::Unknown, Verdict::Runnable]
    );
    // The allowance is 22 million, and each class after that has a few thousand more.
    assert!(steps < 23_000_000, "{steps}");
}

#[test]
fn an_owners_classes_are_bounded_and_no_job_is_lost() {
    let jobs = (1..=5100).map(|id| job(id, &format!("RequestMemory = {id}")));
    let jobs: Vec<_> = jobs.chain([job(9999, "Owner = \"bob\"; User = \"bob\"")]).collect();
    let classes = read::snapshot(dump(nodes(1), jobs)).unwrap().classes;
    let unjudged: Vec<_> = classes.iter().filter(|it| it.unreadable.is_some()).collect();
    assert_eq!((classes.len(), unjudged.len()), (5002, 1));
    assert_eq!((&*unjudged[0].example, unjudged[0].count()), ("5001.0", 100));
}

#[tokio::test]
async fn a_job_cannot_make_everyones_jobs_be_fetched_one_by_one() {
    let slots = vec![slot("a", "Mine = TARGET.GlobalJobId == \"x\"")];
    let numbered = |id| job(id, &format!("GlobalJobId = \"s#{id}.0#1\""));
    let jobs = vec![numbered(1), numbered(2), job(3, "Requirements = TARGET.Mine")];
    let pool = poll(slots, [("east", Some(jobs))].into()).await;
    let classes: Vec<_> =
        pool.classes.iter().map(|it| (it.count(), it.unreadable.is_some())).collect();
    assert_eq!(classes, [(2, false), (1, true)]);
}

#[tokio::test]
async fn a_slot_whose_references_outlast_the_rounds_is_fetched_whole() {
    let links: String = (0..50).map(|n| format!("a{n} = a{}; ", n + 1)).collect();
    let slots = vec![slot("a", &format!("{links}a50 = true; Start = a0"))];
    let pool = poll(slots, [("east", Some(vec![job(1, "")]))].into()).await;
    assert_eq!(verdicts(&pool, &mut Matcher::default())["1.0"], Verdict::Runnable);
}

#[tokio::test]
async fn a_list_that_many_owners_overfill_is_short_again_when_their_jobs_have_gone() {
    let wordy = |id: i64| {
        let names: Vec<_> = (0..60).map(|n| format!("TARGET.name{id}x{n} =?= undefined")).collect();
        job(id, &format!("Owner = \"u{id}\"; Requirements = {}", names.join(" && ")))
    };
    let schedds = [("east", Some((1..=5).map(wordy).collect()))].into();
    let fake = Fake { slots: vec![slot("a", "Unread = 1")], schedds, ..Fake::default() };
    let poller = Poller::new(Mutex::new(fake), &[]);
    let is_whole = |pool: &Snapshot| pool.nodes[0].ad.get("Unread").is_some();
    let pool = poller.observe().await.unwrap();
    assert!(is_whole(&pool));
    assert_eq!(
        Vec::from_iter(verdicts(&pool, &mut Matcher::default()).into_values()),
        [Verdict::Runnable; 5]
    );
    poller.daemons.lock().unwrap().schedds.insert("east", Some(Vec::new()));
    poller.observe().await.unwrap();
    assert!(!is_whole(&poller.observe().await.unwrap()));
}

#[test]
fn a_name_is_freed_with_the_last_job_that_has_it() {
    let name = "n".repeat(100);
    let ads = read_ads(format!("{name} = 1\n").as_bytes(), "reply").unwrap();
    let is_held = ads[0].iter().next().unwrap().0.watch();
    assert!(is_held());
    drop(ads);
    assert!(!is_held());
    let _held: Vec<_> = (0..600_000).map(|n| Name::new(&format!("n{n}"))).collect();
    assert!(Expr::parse("fresh").is_ok());
}

type Queues = BTreeMap<&'static str, Option<Vec<Ad>>>;

async fn poll(slots: Vec<Ad>, schedds: Queues) -> Snapshot {
    let fake = Mutex::new(Fake { slots, schedds, ..Fake::default() });
    Poller::new(fake, &[]).observe().await.unwrap()
}

fn random_pool(random: &mut Rng) -> (Vec<Ad>, Queues) {
    let mut slots = Vec::new();
    for node in 0..random.usize(2..6) {
        let (count, memory, carved) = (random.u32(1..4), 1000 * random.u32(1..5), random.bool());
        let start = ["true", "TARGET.Project =!= 1"][random.usize(..2)];
        let all =
            format!("TotalCpus = 4; TotalMemory = {}; Start = {start}; Rack = {node}", 4 * memory);
        let whole = format!(
            "PartitionableSlot = true; TotalSlotCpus = 4; TotalSlotMemory = {}",
            4 * memory
        );
        for id in 1..=if carved { 1 } else { count } {
            let state =
                if carved { &whole } else { ["", "State = \"Claimed\""][random.usize(..2)] };
            slots.push(slot(
                &format!("slot{id}@n{node}"),
                &format!("{all}; Memory = {memory}; {state}"),
            ));
        }
    }
    let mut queue = |first: i64| {
        let jobs = (first..first + random.i64(1..5)).map(|id| {
            let clause = ["true", "TARGET.Rack == 1", "TARGET.OpSys == \"OSX\""][random.usize(..3)];
            let (owner, memory) = (random.u8(..3), 1000 * random.i64(0..18) + id);
            job(
                id,
                &format!(
                    "Owner = \"u{owner}\"; User = \"u{owner}@lab\"; RequestMemory = {memory}; \
                 Project = {owner}; Requirements = TARGET.Memory >= RequestMemory && {clause}"
                ),
            )
        });
        Some(jobs.collect())
    };
    (slots, [("east", queue(10)), ("west", queue(20))].into())
}

/// Lines that define `a0`, or put something else in the ad that no one meant it to have.
fn harm(random: &mut Rng, attributes: &[&str]) -> String {
    let values = [
        "-1",
        "0",
        "1e300",
        "9223372036854775807",
        "\"x\"",
        "undefined",
        "error",
        "{ 1 }",
        "[ a = 1 ]",
        "2 +* 3",
        "a0",
        "siteCheck()",
        "eval(strcat(\"a\", 0))",
        "TARGET.Name",
        "time()",
    ];
    let source = [odd::doubling(), odd::chain(100), odd::chain(3)][random.usize(..3)].lines("");
    let name = attributes[random.usize(..attributes.len())];
    format!("{source}{name} = {}", values[random.usize(..values.len())])
}

/// The damage to a slot after which its ad is of no use. A slot that merely says something else,
/// such as that it is larger, rightly changes verdicts.
fn ruin(random: &mut Rng) -> String {
    let ruins = [
        "Cpus = -1".to_owned(),
        "Memory = \"lots\"".to_owned(),
        "State = 2 +* 3".to_owned(),
        "Start = 2 +* 3".to_owned(),
        format!("Memory = \"{}\"", "x".repeat(300_000)),
        format!("{}Start = a0 > 0", odd::doubling().lines("")),
        format!("{}Start = a0 > 0", odd::chain(100).lines("")),
        r#"Start = regexp("(\w{100}){100}", OpSys) || regexp("(\w{100}){101}", OpSys)"#.to_owned(),
    ];
    ruins[random.usize(..ruins.len())].clone()
}

#[tokio::test]
async fn damage_to_one_ad_node_or_schedd_changes_no_other_jobs_verdict() {
    const OF_A_JOB: &str = "Requirements RequestCpus RequestMemory RequestGPUs RequestDisk User \
        AccountingGroup ConcurrencyLimits JobStatus JobUniverse MinHosts EnteredCurrentStatus \
        MaxRuntime JobPrio Project State MyType JobCount JobIds SlotwrightArrivals";
    const BY_ITSELF: &str = "TotalCpus TotalMemory TotalSlotMemory TotalSlots Disk GPUs SlotID Rank \
        MyCurrentTime DaemonStartTime EnteredCurrentState ChildCpus Name SlotwrightFormat Start";
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let (mut slots, mut queues) = random_pool(random);
        let (mut other_slots, mut other_queues) = (slots.clone(), queues.clone());
        let node = slots[random.usize(..slots.len())].text("Machine");
        let on_node = |ad: &Ad| ad.text("Machine") == node;
        let mut odd_job = None;
        match seed % 5 {
            0 | 1 => {
                let jobs = queues.get_mut("east").unwrap().as_mut().unwrap();
                let at = random.usize(..jobs.len());
                odd_job = jobs[at].integer("ClusterId").map(|id| format!("{id}.0"));
                jobs[at] = with_lines(
                    &jobs[at],
                    &harm(random, &OF_A_JOB.split_whitespace().collect::<Vec<_>>()),
                );
                other_queues.get_mut("east").unwrap().as_mut().unwrap().remove(at);
            }
            2 => {
                let (lines, whole) = (ruin(random), random.bool());
                let hit: Vec<_> = (0..slots.len()).filter(|at| on_node(&slots[*at])).collect();
                for &at in hit.iter().rev().take(if whole { hit.len() } else { 1 }) {
                    slots[at] = with_lines(&slots[at], &lines);
                    other_slots.remove(at);
                }
            }
            3 => {
                queues.insert("west", None);
                other_queues.remove("west");
            }
            _ => {
                let ad = slots.iter_mut().find(|ad| on_node(ad)).unwrap();
                let lines = harm(random, &BY_ITSELF.split_whitespace().collect::<Vec<_>>());
                ad.remove("Name");
                *ad = with_lines(ad, &lines);
            }
        }
        let (damaged, sound) = (poll(slots, queues).await, poll(other_slots, other_queues).await);
        let [mut found, expected] =
            [&damaged, &sound].map(|it| verdicts(it, &mut Matcher::default()));
        found.retain(|example, _| Some(example) != odd_job.as_ref());
        if seed % 5 == 4 {
            assert!(found.keys().eq(expected.keys()), "seed {seed}");
        } else {
            assert_eq!(found, expected, "seed {seed}");
        }
        let is_named = match seed % 5 {
            2 => damaged
                .nodes
                .iter()
                .any(|it| Some(it.name.as_str()) == node.as_deref() && it.off_limits.is_some()),
            3 => damaged.unheard == [crate::pool::Unheard::new("west", "down")],
            _ => true,
        };
        assert!(is_named, "seed {seed}");
        let policy = policy::derive(&damaged);
        let decision = Planner::new(None).decide(damaged.into(), &policy, Coverage::All);
        let mut bars = decision.plan.left_alone.iter().map(|it| &it.reason);
        assert!(!bars.any(|bar| matches!(bar, Bar::Rejected(_))), "seed {seed}");
    }
}
