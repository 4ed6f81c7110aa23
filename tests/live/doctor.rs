//! `doctor` on pools that have one thing wrong with each node.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::faults::ALL_RIGHTS;
use crate::harness::*;

pub struct Report {
    pub status: Option<i32>,
    checks: Vec<Value>,
}

impl Report {
    pub fn of(command: &mut Command) -> Self {
        let output = command.args(["--format", "json"]).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        println!("{report}");
        Self { status: output.status.code(), checks: report["checks"].as_array().unwrap().clone() }
    }

    pub fn check(&self, name: &str) -> &Value {
        self.checks.iter().find(|check| check["name"] == name).unwrap()
    }

    /// The findings of a check that have these words.
    pub fn findings(&self, check: &str, words: &str) -> Vec<&Value> {
        let all = self.check(check)["findings"].as_array().unwrap().iter();
        all.filter(|it| it["problem"].as_str().unwrap().contains(words)).collect()
    }

    /// The status and the nodes of the one finding that has these words.
    #[track_caller]
    pub fn finding(&self, check: &str, words: &str) -> Value {
        let found = self.findings(check, words);
        assert_eq!(found.len(), 1, "{}", self.check(check));
        json!([found[0]["status"], found[0]["nodes"]])
    }

    /// The names of the checks that did not pass.
    pub fn troubles(&self) -> Vec<String> {
        let troubled = self.checks.iter().filter(|check| check["status"] != "ok");
        troubled.map(|check| check["name"].as_str().unwrap().to_owned()).collect()
    }
}

pub fn doctor(pool: &Pool) -> Report {
    Report::of(&mut pool.slotwright_by_token(&["doctor"]))
}

/// Each node has the site's config beside it, and then config that is read after Slotwright's.
pub fn pool_of(mode: &str, nodes: &[(&str, &str)]) -> Pool {
    let mut pool = Pool::start();
    pool.set_policy(&policy(mode));
    let grant = pool.token_grant();
    // The newest `condor_userprio` authenticates to the collector, to find the negotiator.
    pool.install("central", "55-token.conf", &grant);
    pool.tool("condor_reconfig", &[]);
    for (name, later) in nodes {
        pool.add_node(name, 4, 8192, &grant, &format!("{}\n{later}", pool.node_config(4, 8192)));
    }
    pool.wait_for_nodes();
    let negotiators = || pool.tool("condor_status", &["-negotiator", "-af", "Name"]);
    wait_until("the negotiator", || !negotiators().is_empty());
    wait_until("the token to be honoured", || {
        let mut ask = pool.command("condor_userprio");
        ask.env("_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS", "IDTOKENS");
        ask.env("_CONDOR_SEC_TOKEN_DIRECTORY", pool.path("tokens"));
        ask.arg("-negotiator").output().unwrap().status.success()
    });
    pool
}

#[test]
#[ignore = "needs HTCondor"]
fn a_sound_pool_passes_untouched_and_each_missing_right_or_tool_is_named() {
    let pool = pool_of("static", &[("a", "")]);
    let report = doctor(&pool);
    assert_eq!(report.status, Some(0));
    assert!(report.checks.iter().all(|check| check["status"] == "ok"));
    assert!(report.check("access")["summary"].as_str().unwrap().ends_with("as slotwright@test"));
    assert!(!pool.was_steered("a") && pool.reconfigs("a") == 0);

    for (held, lacking) in [("CONFIG", "ADMINISTRATOR"), ("ADMINISTRATOR", "CONFIG")] {
        pool.issue_token("key", &["READ", "WRITE", held]);
        let report = doctor(&pool);
        assert_eq!(report.finding("access", "refused"), json!(["fail", ["a"]]));
        report.finding("access", lacking);
        assert_eq!((report.status, report.findings("knob", "").len()), (Some(1), 0));
    }
    assert_eq!(Report::of(&mut pool.slotwright_by_token(&["doctor", "--dry-run"])).status, Some(0));
    pool.issue_token("key", ALL_RIGHTS);
    assert_eq!(doctor(&pool).status, Some(0));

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
fn a_node_whose_clock_is_behind_is_found_until_the_clock_is_set() {
    let library =
        format!("/usr/lib/{}-linux-gnu/faketime/libfaketime.so.1", std::env::consts::ARCH);
    assert!(std::path::Path::new(&library).exists(), "install libfaketime");
    let clock = tempfile::NamedTempFile::new().unwrap();
    fs::write(&clock, "-30").unwrap();
    let late = format!(
        "STARTD_ENVIRONMENT = \"LD_PRELOAD={library} FAKETIME_CACHE_DURATION=1 \
         FAKETIME_TIMESTAMP_FILE={}\"",
        clock.path().display()
    );
    let pool = pool_of("partitionable", &[("a", ""), ("late", &late)]);
    let report = doctor(&pool);
    assert_eq!(report.finding("clocks", "the negotiator's"), json!(["fail", ["late"]]));
    assert_eq!(report.finding("clocks", "this host's"), json!(["fail", ["late"]]));
    fs::write(&clock, "+0").unwrap();
    wait_until("the clocks to agree", || doctor(&pool).check("clocks")["status"] == "ok");
}

#[test]
#[ignore = "needs HTCondor"]
fn the_one_node_of_three_that_cannot_store_the_knob_is_named_and_none_is_changed() {
    let folder = tempfile::tempdir().unwrap();
    let allow = |mode| fs::set_permissions(&folder, fs::Permissions::from_mode(mode)).unwrap();
    allow(0o555);
    let unwritable = format!("PERSISTENT_CONFIG_DIR = {}", folder.path().display());
    let pool = pool_of("static", &[("a", ""), ("b", ""), ("c", &unwritable)]);
    // As between a controller's write and its reconfig.
    pool.write_knob("b", "0,x,1,1");
    let stored = |node: &str| {
        let files = fs::read_dir(pool.path(node).join("spool")).unwrap();
        let paths = files.map(|file| file.unwrap().path());
        paths.map(|path| (fs::read(&path).ok(), path)).collect::<BTreeSet<_>>()
    };
    let before = ["a", "b"].map(stored);

    let report = doctor(&pool);
    assert_eq!(report.finding("knob", "refuses"), json!(["fail", ["c"]]));
    assert_eq!(report.troubles(), ["knob"]);
    let detail = report.findings("knob", "")[0]["detail"].as_str().unwrap();
    assert!(detail.contains(folder.path().to_str().unwrap()), "{detail}");
    assert_eq!(["a", "b"].map(stored), before);
    pool.reconfig("b");
    wait_until("the write to be in force", || pool.slots("b", &["SlotwrightLayout"]) == ["1,1"; 4]);

    allow(0o755);
    assert_eq!(doctor(&pool).troubles(), [""; 0]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
