//! Sorting and remembering change no answer, and the work follows the distinct answers.

use fastrand::Rng;

use super::*;
use crate::classad::{Ad, Scope};
use crate::condor::read::tests::{dump, job, slot};
use crate::condor::read::{Dump, snapshot};
use crate::units::Time;

fn pool(slots: &[Ad], jobs: &[Ad], now: i64) -> Snapshot {
    snapshot(Dump { now: Some(Time(now)), ..dump(slots, jobs) }).unwrap()
}

fn verdicts(pool: &Snapshot, matcher: &mut Matcher) -> Vec<Verdict> {
    let findings = diagnose(pool, &Policy::default(), matcher).findings;
    findings.iter().map(|it| it.why.verdict()).collect()
}

fn pick(rng: &mut Rng, from: &[&str]) -> String {
    let text = from[rng.usize(..from.len())];
    text.replace('#', &rng.u8(..3).to_string()).replace('@', &rng.u8(..40).to_string())
}

fn some_slot(rng: &mut Rng, node: usize) -> Ad {
    const STARTS: [&str; 9] = [
        "true",
        "true",
        r##"TARGET.Owner == "u#" || LoadAvg < 1"##,
        "Project =!= # && Rack != #",
        "ifThenElse(Memory > 2000, RequestMemory > 1500, true)",
        "time() + TARGET.Length < 1000 + Rack",
        "CurrentTime < 100#",
        "Likes",
        "ifThenElse(TARGET.Project =?= #, TARGET.ClusterId % 2 == 0, true)",
    ];
    let own = pick(
        rng,
        &["Rack = #; Likes = TARGET.Project == Rack", r#"Rack = "r"; Likes = Rack =!= #"#],
    );
    let (start, load, memory) = (pick(rng, &STARTS), rng.f64() * 2.0, 1000 * rng.u32(1..4));
    slot(
        &format!("n{node}"),
        &format!("Start = {start}; LoadAvg = {load}; Memory = {memory}; {own}"),
    )
}

fn some_job(rng: &mut Rng, cluster: i64) -> Ad {
    const CLAUSES: [&str; 10] = [
        "true",
        r#"Machine != "n@" && Machine =!= "N@""#,
        r#"Machine =!= Last"#,
        r#"(Machine == "n@" || Machine == "N@")"#,
        "TARGET.Rack == #",
        "(Rack =?= # || Memory > 2500)",
        "TARGET.Likes",
        r##"regexp("#$", Name)"##,
        "time() > 1000 + TARGET.Rack",
        "TARGET.Missing =?= undefined",
    ];
    let own = pick(rng, &[r##"Owner = "u#"; Project = #; Length = #; Last = "n@""##]);
    let memory = pick(rng, &["500", "1600", "2600", "TARGET.Memory", "Rack =?= 1 ? 2600 : 500"]);
    let clauses = format!("{} && {}", pick(rng, &CLAUSES), pick(rng, &CLAUSES));
    let requirements = format!("Requirements = Memory >= RequestMemory && {clauses}");
    job(cluster, &format!("{own}; User = \"u{cluster}\"; RequestMemory = {memory}; {requirements}"))
}

#[test]
fn a_class_starts_in_just_the_slots_whose_whole_ads_match_its_own_from_poll_to_poll() {
    let (rng, matcher, mut matches) = (&mut Rng::with_seed(13), &mut Matcher::default(), 0);
    let mut slots: Vec<_> = (0..40).map(|node| some_slot(rng, node)).collect();
    let mut jobs: Vec<_> = (1..=40).map(|cluster| some_job(rng, cluster)).collect();
    for round in 0..24 {
        slots[round] = some_slot(rng, round);
        jobs[round] = some_job(rng, round as i64 + 1);
        let now = 999 + round as i64 / 6;
        let pool = pool(&slots, &jobs, now);
        let Diagnosis { fits, findings, .. } = diagnose(&pool, &Policy::default(), matcher);
        for (class, job) in jobs.iter().enumerate() {
            let mut any = false;
            for node in &pool.nodes {
                let (slot, ad) =
                    (&node.slots[0], &slots[node.name.as_str()[1..].parse::<usize>().unwrap()]);
                let accepts = |my, other| {
                    Scope { my, target: Some(other), now }.attr("Requirements").unwrap().is_true()
                };
                let (truth, family) =
                    (accepts(job, ad) && accepts(ad, job), fits.family(node, slot.profile));
                assert_eq!(
                    fits.starts_in(class, family, &slot.offer()),
                    truth,
                    "{job:?} on {ad:?}"
                );
                assert!(
                    fits.need(class, fits.pool(family)).is_none()
                        || fits.need(class, family).is_some()
                );
                (any, matches) = (any || truth, matches + usize::from(truth));
            }
            assert_eq!(findings[class].why == Why::Runnable, any, "{job:?}");
        }
    }
    assert!((3000..20_000).contains(&matches), "{matches}");
}

/// The steps for 50 classes with this clause, on so many desktops that each have their own load.
fn steps(nodes: usize, clause: &str) -> usize {
    let desktop = |node: usize| {
        let load = node as f64 / nodes as f64;
        slot(
            &format!("n{node}"),
            &format!(r#"Start = Owner == "u{node}" || LoadAvg < 0.3; LoadAvg = {load}"#),
        )
    };
    let job = |id: i64| {
        let clause = clause.replace('#', &id.to_string());
        job(
            id,
            &format!("RequestDisk = {id}; Requirements = TARGET.Disk >= RequestDisk && {clause}"),
        )
    };
    let (slots, jobs) =
        (Vec::from_iter((0..nodes).map(desktop)), Vec::from_iter((1..=50).map(job)));
    let matcher = &mut Matcher::default();
    assert_eq!(verdicts(&pool(&slots, &jobs, 1000), matcher), [Verdict::Runnable; 50]);
    matcher.steps()
}

#[test]
fn the_steps_do_not_grow_with_the_pool_where_the_answers_do_not() {
    for clause in ["true", r#"Name != "n7""#, r##"Machine =!= "n#""##, "time() > 5"] {
        assert_eq!(steps(100, clause), steps(1000, clause), "{clause}");
    }
    let pattern = r#"regexp("n", Machine)"#;
    assert!(steps(1000, pattern) < 2 * steps(100, pattern) + 900 * 200);
}

#[test]
fn a_job_that_reads_the_clock_is_judged_anew_and_the_others_are_not() {
    let jobs = [job(1, ""), job(2, "Requirements = time() > TARGET.Opens")];
    let (slots, matcher) = ([slot("a", "Opens = 1500")], &mut Matcher::default());
    let need = |now, matcher: &mut Matcher| {
        let pool = pool(&slots, &jobs, now);
        let Diagnosis { fits, findings, .. } = diagnose(&pool, &Policy::default(), matcher);
        (std::ptr::from_ref(fits.pools(0).next().unwrap().1), findings[1].why.verdict())
    };
    let (before, after) = (need(1000, matcher), need(2000, matcher));
    assert_eq!((before.0, before.1, after.1), (after.0, Verdict::Unmatched, Verdict::Runnable));
}

#[test]
fn a_slots_side_is_kept_from_poll_to_poll_unless_it_reads_the_clock() {
    let starts = ["Start = TARGET.Project == 1", "Start = TARGET.Project < time()"];
    let slots = [slot("a", starts[0]), slot("b", starts[1])];
    let sides =
        |now, last| slots::SlotSides::new(&pool(&slots, &[], now).profiles, Time(now), last);
    let before = sides(1000, None);
    let after = sides(2000, Some(&before));
    let kept = before.sides.iter().zip(&after.sides).map(|(a, b)| std::rc::Rc::ptr_eq(a, b));
    assert_eq!(Vec::from_iter(kept), [true, false]);
}

#[test]
fn jobs_that_each_avoid_another_machine_make_few_kinds_of_node_and_keep_exact_verdicts() {
    let busy = |node| if node == 7 { "" } else { r#"State = "Claimed""# };
    let slots = Vec::from_iter((0..100).map(|node| slot(&format!("n{node}"), busy(node))));
    let jobs = Vec::from_iter(
        (0..50).map(|id| job(id + 1, &format!("Requirements = Machine != \"n{id}\""))),
    );
    let pool = pool(&slots, &jobs, 1000);
    let Diagnosis { fits, findings, .. } =
        diagnose(&pool, &Policy::default(), &mut Matcher::default());
    for (class, finding) in findings.iter().enumerate() {
        assert_eq!(
            finding.why.verdict(),
            if class == 7 { Verdict::Waiting } else { Verdict::Runnable }
        );
        assert_eq!(fits.pools(class).count(), 8);
    }
}
