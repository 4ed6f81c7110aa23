use std::sync::Arc;

use tokio::time::Instant;

use super::{metrics, page};
use crate::control::Planner;
use crate::control::status::Status;
use crate::plan::Coverage;
use crate::policy;
use crate::pool::ControllerId;
use crate::sim::{Machine, Scenario, Timings, batch};
use crate::units::Size;

#[test]
fn a_change_in_flight_is_listed_and_its_idle_slots_are_drawn_as_closed_or_reserved() {
    for (mode, now) in [
        ("static", "3 slim busy, 1 slim closed"),
        ("overlay", "3 slim busy, 1 slim closed"),
        ("partitionable", "3 slim busy, 1 slim reserved"),
    ] {
        let text = format!(
            "[control]\nmin_wait = '0s'\nurgency = 1000\n\
             [[slot_type]]\nname = 'slim'\ncpus = 1\nmemory = 2048\n\
             [[slot_type]]\nname = 'fat'\ncpus = 1\nmemory = 6144\n\
             [[group]]\nname = 'all'\nmode = '{mode}'\n"
        );
        let policy = policy::parse(&text, "policy").unwrap();
        let small = batch(3, "ann", Size::new(1, 2048, 0), 0, 86_400);
        let jobs = [small, batch(1, "bob", Size::new(1, 6000, 0), 100, 600)].concat();
        let nodes = [Machine::new("a", Size::new(4, 8192, 0))];
        let mut site = Scenario::new(policy.clone(), &nodes, jobs, Timings::default());
        site.run_until(900);
        let (id, snapshot) = (ControllerId(1), site.pool.engine().snapshot());
        let decision = Planner::new(Some(id)).decide(snapshot.into(), &policy, Coverage::Enrolled);
        let latest = Some((Arc::new(decision), Instant::now()));
        let status = Status { latest, policy: Arc::new(policy), ..Status::new(Some(id)) };

        let page = page::render(&status, &page::View::default()).into_string();
        for words in [now, "waiting for running jobs to end", "room is being made for it"] {
            assert!(page.contains(words), "{mode} lacks {words}: {page}");
        }
        assert!(metrics::render(&status).contains("slotwright_held_idle_cores 1.0"), "{mode}");
    }
}

#[test]
fn a_users_name_is_cut_and_cannot_turn_the_text_around_it() {
    let policy =
        policy::parse("[[group]]\nname = 'all'\nmode = 'partitionable'", "policy").unwrap();
    let user = format!("\u{202e}{}", "x".repeat(1000));
    let jobs = batch(1, &user, Size::new(1, 99_000, 0), 100, 600);
    let small = batch(1, "ann", Size::new(1, 50_000, 0), 0, 86_400);
    let nodes = [Machine::new("a", Size::new(4, 100_000, 0))];
    let mut site =
        Scenario::new(policy.clone(), &nodes, [small, jobs].concat(), Timings::default());
    site.run_until(900);
    let snapshot = site.pool.engine().snapshot();
    let decision = Planner::new(None).decide(snapshot.into(), &policy, Coverage::Enrolled);
    let status = Status { latest: Some((Arc::new(decision), Instant::now())), ..Status::new(None) };
    let page = page::render(&status, &page::View::default()).into_string();
    assert!(page.contains(&format!(">?{}...<", "x".repeat(255))) && !page.contains('\u{202e}'));
}

#[test]
fn the_time_line_has_whom_a_room_is_for_and_who_backfills_and_only_starved_jobs_are_listed() {
    let policy = policy::parse("[[group]]\nname = 'all'\nmode = 'partitionable'", "").unwrap();
    let small = Size::new(1, 2000, 0);
    let mut short = batch(1, "<i>cid", small, 20_000, 900);
    short[0].ask.limit = Some(std::time::Duration::from_secs(1000));
    let jobs = [
        batch(3, "ann", small, 0, 86_400),
        batch(1, "<b>bob", Size::new(4, 8000, 0), 18_000, 600),
        batch(50, "ann", small, 19_000, 86_400),
        short,
    ];
    let nodes = [Machine::new("a", Size::new(4, 8192, 0))];
    let mut site = Scenario::new(policy.clone(), &nodes, jobs.concat(), Timings::default());
    let (id, mut recorder) = (ControllerId(1), crate::ledger::Recorder::default());
    site.run_until(20_400);
    let snapshot = site.pool.engine().snapshot();
    let decision = Planner::new(Some(id)).decide(snapshot.into(), &policy, Coverage::Enrolled);
    recorder.follow((&decision.snapshot, &decision.plan), &policy.control, false);
    let (latest, claims) =
        (Some((Arc::new(decision), Instant::now())), Arc::new(recorder.unfinished.claims));
    let status = Status { latest, claims, ..Status::new(Some(id)) };
    let page = page::render(&status, &page::View::default()).into_string();
    let section = |id: &str| page.split("<section id=").find(|it| it[1..].starts_with(id)).unwrap();
    for words in
        ["&lt;b&gt;bob", "job 4.0", "ready in about", "1 job backfilled: &lt;i&gt;cid", "<circle"]
    {
        assert!(section("in-flight").contains(words), "{words}: {}", section("in-flight"));
    }
    assert!(section("starved").contains("count\">1<") && !section("starved").contains("ann"));
    assert!(section("nodes").contains(">cores<") && section("nodes").contains(">memory<"));
}
