//! `doctor` on pools that have one thing wrong with each node.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

struct Report {
    status: Option<i32>,
    checks: Vec<Value>,
}

impl Report {
    fn of(command: &mut Command) -> Self {
        let output = command.args(["--format", "json"]).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        println!("{report}");
        Self { status: output.status.code(), checks: report["checks"].as_array().unwrap().clone() }
    }

    fn check(&self, name: &str) -> &Value {
        self.checks.iter().find(|check| check["name"] == name).unwrap()
    }

    /// The status and the nodes of the one finding that has these words.
    #[track_caller]
    fn finding(&self, check: &str, words: &str) -> Value {
        let all = self.check(check)["findings"].as_array().unwrap().iter();
        let found: Vec<_> =
            all.filter(|it| it["problem"].as_str().unwrap().contains(words)).collect();
        assert_eq!(found.len(), 1, "{}", self.check(check));
        json!([found[0]["status"], found[0]["nodes"]])
    }
}

fn doctor(pool: &Pool) -> Report {
    Report::of(&mut pool.slotwright_by_token(&["doctor"]))
}

/// Each node has the site's config beside it, and then config that is read after Slotwright's.
fn pool_of(mode: &str, nodes: &[(&str, &str)]) -> Pool {
    let mut pool = Pool::start();
    pool.set_policy(&policy(mode));
    let grant = pool.token_grant();
    for (name, later) in nodes {
        pool.add_node(name, 4, 8192, &grant, &format!("{}\n{later}", pool.node_config(4, 8192)));
    }
    pool.wait_for_nodes();
    let negotiators = || pool.tool("condor_status", &["-negotiator", "-af", "Name"]);
    wait_until("the negotiator", || !negotiators().is_empty());
    pool
}

#[test]
#[ignore = "needs HTCondor"]
fn a_sound_pool_passes_untouched_and_each_missing_right_or_tool_is_named() {
    let pool = pool_of("overlay", &[("a", "")]);
    let report = doctor(&pool);
    assert_eq!(report.status, Some(0));
    assert!(report.checks.iter().all(|check| check["status"] == "ok"));
    assert!(report.check("access")["summary"].as_str().unwrap().ends_with("as slotwright@test"));
    assert!(!pool.was_written("a") && !pool.log("a", "StartLog").contains("reconfig"));

    for (held, lacking) in [("CONFIG", "ADMINISTRATOR"), ("ADMINISTRATOR", "CONFIG")] {
        pool.issue_token("key", &["READ", held]);
        let report = doctor(&pool);
        assert_eq!(report.finding("access", "refused"), json!(["fail", ["a"]]));
        report.finding("access", lacking);
        assert_eq!(report.status, Some(1));
    }
    assert_eq!(Report::of(&mut pool.slotwright_by_token(&["doctor", "--dry-run"])).status, Some(0));

    let report = Report::of(pool.slotwright(&["doctor"]).env("PATH", pool.path("tokens")));
    assert_eq!(report.finding("tools", "condor_drain")[0], "fail");
    assert_eq!((report.status, &report.check("access")["status"]), (Some(1), &json!("skip")));
}

#[test]
#[ignore = "needs HTCondor"]
fn each_fault_of_a_node_is_found_on_that_node_alone() {
    let mut pool = pool_of(
        "static",
        &[
            ("bypassed", "START = true"),
            ("unlisted", "STARTD.SETTABLE_ATTRS_CONFIG = OTHER"),
            ("volatile", "STARTD.ENABLE_PERSISTENT_CONFIG = false"),
            ("frozen", ""),
        ],
    );
    pool.add_node("bare", 4, 8192, "", "");
    pool.set_policy(&policy("static").replace("6GB", "5GB"));
    pool.enrol("outdated", &pool.token_grant());
    pool.set_policy(&policy("static"));
    pool.wait_for_nodes();
    let _fault = pool.freeze("frozen", "condor_startd");

    let report = doctor(&pool);
    assert_eq!(report.status, Some(1));
    assert_eq!(report.finding("enrolment", "not enrolled"), json!(["warn", ["bare"]]));
    assert_eq!(report.finding("enrolment", "lacks the gate"), json!(["fail", ["bypassed"]]));
    assert_eq!(report.finding("enrolment", "outdated"), json!(["fail", ["outdated"]]));
    assert_eq!(report.finding("access", ""), json!(["fail", ["frozen"]]));
    assert_eq!(report.finding("knob", "does not list it"), json!(["fail", ["unlisted"]]));
    assert_eq!(report.finding("knob", "is off"), json!(["fail", ["volatile"]]));

    let table = pool.slotwright_by_token(&["doctor"]).output().unwrap().stdout;
    let table = String::from_utf8(table).unwrap();
    println!("{table}");
    assert!(table.lines().all(|line| line.len() <= 80));
    assert_eq!(table.matches("mend:").count(), 6);
}

#[test]
#[ignore = "needs HTCondor"]
fn a_node_whose_clock_is_behind_is_found() {
    let library =
        format!("/usr/lib/{}-linux-gnu/faketime/libfaketime.so.1", std::env::consts::ARCH);
    if !std::path::Path::new(&library).exists() {
        return eprintln!("skipped: libfaketime is not installed");
    }
    let late = format!("STARTD_ENVIRONMENT = \"LD_PRELOAD={library} FAKETIME=-30\"");
    let pool = pool_of("partitionable", &[("a", ""), ("late", &late)]);
    let report = doctor(&pool);
    assert_eq!(report.finding("clocks", "the negotiator's"), json!(["fail", ["late"]]));
    assert_eq!(report.finding("clocks", "this host's"), json!(["fail", ["late"]]));
}

#[test]
#[ignore = "needs HTCondor"]
fn a_competing_defrag_fails_until_the_printed_mend_is_applied() {
    let pool = pool_of("partitionable", &[("a", "")]);
    let defrag = "DAEMON_LIST = $(DAEMON_LIST) DEFRAG\nDEFRAG_DRAINING_MACHINES_PER_HOUR = 1\n\
                  DEFRAG_UPDATE_INTERVAL = 3";
    pool.install("central", "60-defrag.conf", defrag);
    pool.tool("condor_reconfig", &[]);
    wait_until("the defrag", || {
        !pool.tool("condor_status", &["-defrag", "-af", "Name"]).is_empty()
    });
    let report = doctor(&pool);
    assert_eq!(report.finding("defrag", "may drain 1 enrolled")[0], "fail");

    let mend = report.check("defrag")["findings"][0]["mend"].as_str().unwrap();
    pool.install("central", "61-mend.conf", mend.split('`').nth(1).unwrap());
    pool.tool("condor_reconfig", &[]);
    wait_for("a clean report", Some(0), || doctor(&pool).status);
}
