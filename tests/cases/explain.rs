//! Answers in plain words.

use super::*;

fn pool() -> Pool {
    let pool = Pool::default().fixed("a.lab", [4, 2048], 0, "").fixed("b.lab", [4, 2048], 4, "");
    let pool = pool.job(1, "RequestMemory = 6000").job(2, "JobStatus = 5; HoldReasonCode = 34");
    pool.job(3, "RequestMemory = 9000").job(4, "RequestMemory = 9000").types(
        "static",
        [2048, 6144],
        "",
    )
}

fn explain(subject: &str) -> String {
    let text = pool().text(&["explain", subject]);
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_blocked_job_is_told_its_need_the_offer_the_remedy_and_when_it_may_start() {
    let text = explain("1.0");
    for part in [
        "1 core, 6000 MB",
        "the best slot, free or busy, has 2 GB",
        "a.lab: reshape from 4 slim",
        "next negotiation",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn any_job_of_a_class_can_be_asked_about() {
    let text = explain("4");
    assert!(text.contains("one of 2 similar jobs") && text.contains("too_large"), "{text}");
}

#[test]
fn a_job_held_for_its_memory_is_told_what_to_do() {
    assert!(explain("2.0").contains("raise its RequestMemory"));
}

#[test]
fn a_node_is_found_by_any_of_its_names_and_says_why_it_changes_or_not() {
    for name in ["a.lab", "A", "slot2@a.lab"] {
        assert!(explain(name).contains("Planned: reshape from 4 slim to 1 fat + 1 slim"));
    }
    assert!(explain("b.lab").contains("It is not changing: other nodes serve"));
}

#[test]
fn an_unknown_subject_exits_2_with_a_suggestion() {
    for (subject, hint) in [("b.lav", "the nearest is b.lab"), ("77.1", "no job 77.1")] {
        let output = pool().run(&["explain", subject]);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(hint), "{output:?}");
    }
}
