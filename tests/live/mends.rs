//! Each mend that `doctor` prints, applied as it is worded, makes its finding go.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::doctor::{Report, doctor, pool_of};
use crate::harness::*;
use crate::restart::restart_safely;

const LATER: &str = "zz-later.conf";

/// The one finding of a check that names this node, and no other.
#[track_caller]
fn on<'a>(report: &'a Report, check: &str, node: &str) -> &'a Value {
    let mut found = report.findings(check, "");
    found.retain(|finding| finding["nodes"] == json!([node]));
    assert_eq!(found.len(), 1, "{node}: {}", report.check(check));
    found[0]
}

/// The words between backticks in the mend that begin like this.
#[track_caller]
fn quoted<'a>(finding: &'a Value, start: &str) -> &'a str {
    let mend = finding["mend"].as_str().unwrap();
    mend.split('`').skip(1).step_by(2).find(|it| it.starts_with(start)).expect(mend)
}

#[track_caller]
fn assert_says(finding: &Value, words: &str) {
    assert!(finding["mend"].as_str().unwrap().contains(words), "{finding}");
}

/// Runs the mend's command on a host.
#[track_caller]
fn run(pool: &Pool, host: &str, finding: &Value, program: &str) -> String {
    stdout(pool.command_on(host, program).args(quoted(finding, program).split(' ').skip(1)))
}

/// Moves the line that the finding names to a file that is read before Slotwright's.
fn move_line(finding: &Value) {
    assert_says(finding, "read before Slotwright's and drop any `STARTD.` prefix");
    let place = finding["detail"].as_str().unwrap().split_once(" is set in ").unwrap().1;
    let (file, number) = place.split_once(", line ").unwrap();
    let text = fs::read_to_string(file).unwrap();
    let mut lines: Vec<_> = text.lines().collect();
    let line = lines.remove(number.parse::<usize>().unwrap() - 1);
    fs::write(file, lines.join("\n") + "\n").unwrap();
    let earlier = Path::new(file).with_file_name("60-moved.conf");
    fs::write(earlier, format!("{}\n", line.trim_start_matches("STARTD."))).unwrap();
}

#[track_caller]
fn wait_for_a_clean_report(pool: &Pool) {
    wait_for("a clean report", [""; 0], || doctor(pool).troubles());
}

#[test]
#[ignore = "needs HTCondor"]
fn a_replaced_claim_worklife_fails_until_its_line_is_moved() {
    let mut pool = pool_of("static", &[("later", "CLAIM_WORKLIFE = 600")]);
    let grant = pool.token_grant();
    let typed = format!("{}SLOT_TYPE_2_CLAIM_WORKLIFE = 600", pool.node_config(4, 8192));
    pool.add_node("typed", 4, 8192, &grant, &typed);
    pool.enrol("sound", &format!("{grant}CLAIM_WORKLIFE = 60\nSLOT_TYPE_7_CLAIM_WORKLIFE = 60"));
    pool.wait_for_nodes();
    let mend = |node: &str, report: &Report| {
        let finding = on(report, "claims", node);
        assert_eq!((&finding["status"], report.status), (&json!("fail"), Some(1)));
        move_line(finding);
        run(&pool, node, finding, "condor_reconfig");
    };
    let report = doctor(&pool);
    assert_eq!(report.findings("claims", "").len(), 2);
    ["later", "typed"].into_iter().for_each(|node| mend(node, &report));
    wait_for_a_clean_report(&pool);

    // With the prefix, a line replaces Slotwright's although it is read first.
    pool.install("sound", "55-early.conf", "STARTD.CLAIM_WORKLIFE = 600");
    pool.reconfig("sound");
    wait_for("the finding", ["claims"], || doctor(&pool).troubles());
    mend("sound", &doctor(&pool));
    wait_for_a_clean_report(&pool);
}

#[test]
#[ignore = "needs HTCondor"]
fn the_mends_that_take_a_reconfig_work() {
    let faults = [
        ("unlisted", "STARTD.SETTABLE_ATTRS_CONFIG = OTHER"),
        ("lax", "SETTABLE_ATTRS_ADMINISTRATOR = *"),
        (
            "ungranted",
            "STARTD.ALLOW_CONFIG = $(USERNAME)@*\nSTARTD.ALLOW_ADMINISTRATOR = $(USERNAME)@*",
        ),
        ("bypassed", "START = true"),
        ("silent", "STARTD_ATTRS = Other"),
        ("exempt", "SlotwrightOptOut = true\nSTARTD_ATTRS = $(STARTD_ATTRS) SlotwrightOptOut"),
    ];
    let pool = pool_of("static", &faults.map(|(node, _)| (node, "")));
    for (node, lines) in faults {
        pool.install(node, LATER, lines);
        pool.reconfig(node);
    }
    wait_for("the findings", [3, 2, 2], || {
        let report = doctor(&pool);
        ["enrolment", "access", "knob"].map(|check| report.findings(check, "").len())
    });
    let report = doctor(&pool);

    move_line(on(&report, "knob", "unlisted"));
    assert_says(on(&report, "knob", "lax"), "take `*` out of");
    pool.install("lax", LATER, "SETTABLE_ATTRS_ADMINISTRATOR =");
    for node in ["unlisted", "lax"] {
        run(&pool, node, on(&report, "knob", node), "condor_reconfig");
    }
    let refusals = report.findings("access", "refused");
    let grants: Vec<_> = refusals.iter().map(|it| quoted(it, "STARTD.ALLOW_")).collect();
    let grants = grants.join("\n").replace("USER@DOMAIN", "slotwright@test");
    pool.install("ungranted", "zzz-mend.conf", &grants);
    run(&pool, "ungranted", refusals[0], "condor_reconfig");
    for node in ["bypassed", "silent"] {
        assert_says(on(&report, "enrolment", node), "make Slotwright's file the last one read");
        let folder = pool.path(node).join("config.d");
        fs::rename(folder.join(OUR_FILE), folder.join("zzz-slotwright.conf")).unwrap();
        pool.reconfig(node);
    }
    assert_says(on(&report, "enrolment", "exempt"), "see the node's config");
    pool.install("exempt", LATER, "");
    pool.reconfig("exempt");
    wait_for_a_clean_report(&pool);
    ["unlisted", "ungranted"].into_iter().for_each(|node| pool.write_knob(node, "0"));
}

#[test]
#[ignore = "needs HTCondor"]
fn partitionable_nodes_pass_with_write_alone_once_each_has_had_its_reconfig() {
    let mut pool = pool_of("partitionable", &[]);
    pool.issue_token("key", &["READ", "WRITE"]);
    let grant = pool.token_grant_of(&["WRITE"]);
    pool.add_node("bare", 4, 8192, &grant, "");
    pool.add_node("old", 4, 8192, &grant, format_1_file("partitionable"));
    pool.enrol("ungranted", &pool.token_grant_of(&[]));
    pool.wait_for_nodes();
    let report = doctor(&pool);

    for node in ["bare", "old"] {
        let finding = on(&report, "enrolment", node);
        assert_says(finding, "the output of `slotwright node-config");
        pool.install(node, OUR_FILE, &pool.enrolment());
        run(&pool, node, finding, "condor_reconfig");
    }
    let refusal = on(&report, "access", "ungranted");
    let line = quoted(refusal, "STARTD.ALLOW_WRITE").replace("USER@DOMAIN", "slotwright@test");
    pool.install("ungranted", LATER, &line);
    run(&pool, "ungranted", refusal, "condor_reconfig");
    wait_for_a_clean_report(&pool);
    for node in ["bare", "old", "ungranted"] {
        assert_eq!((pool.starts(node), pool.was_steered(node)), (1, false));
    }

    pool.issue_token("key", &["READ"]);
    let nodes = ["bare", "old", "ungranted"];
    assert_eq!(doctor(&pool).finding("access", "WRITE access is refused"), json!(["fail", nodes]));
}

#[test]
#[ignore = "needs HTCondor"]
fn the_mends_that_take_a_restart_work() {
    let mut pool = pool_of("overlay", &[]);
    let (grant, file) = (pool.token_grant(), pool.node_config(4, 8192));
    pool.add_node("bare", 4, 8192, &grant, "");
    pool.add_node("unmade", 4, 8192, &grant, "");
    pool.enrol("stray", &grant);
    pool.set_policy(&policy("static"));
    pool.enrol("outdated", &grant);
    let off = pool.enrolment() + "STARTD.ENABLE_PERSISTENT_CONFIG = false";
    pool.add_node("off", 4, 8192, &grant, &off);
    let fixed =
        "[[group]]\nname = 'fixed'\nmode = 'static'\nmatch = 'Machine == \"off\"'\n[[group]]";
    let groups = policy("overlay").replace("[[group]]", fixed);
    pool.set_policy(&format!("{groups}match = 'Machine != \"stray\"'"));
    pool.wait_for_nodes();
    pool.install("unmade", OUR_FILE, &file);
    pool.reconfig("unmade");
    wait_for("the findings", 1, || doctor(&pool).findings("enrolment", "slots are not").len());
    let report = doctor(&pool);

    let install = |node: &str, finding: &Value| {
        let line = quoted(finding, "slotwright node-config").replace(" --policy FILE", "");
        let line = line.replace("--cpus N", "--cpus 4").replace("SIZE", "8GB");
        let args: Vec<_> = line.split(' ').skip(1).collect();
        pool.install(node, OUR_FILE, &stdout(&mut pool.slotwright(&args)));
    };
    let delete = |node: &str, finding: &Value| {
        assert_says(finding, "delete Slotwright's file");
        fs::remove_file(pool.path(node).join("config.d").join(OUR_FILE)).unwrap();
    };
    type Change<'a> = &'a (dyn Fn(&str, &Value) + Sync);
    let mends: [(&str, &str, Change); 5] = [
        ("bare", "enrolment", &install),
        ("outdated", "enrolment", &install),
        ("stray", "enrolment", &delete),
        ("unmade", "enrolment", &|_, _| {}),
        ("off", "knob", &|_, finding| move_line(finding)),
    ];
    std::thread::scope(|scope| {
        for (node, check, change) in mends {
            let (pool, finding) = (&pool, on(&report, check, node));
            assert_says(finding, "Restarting a node safely");
            scope.spawn(move || restart_safely(pool, node, |_| {}, || change(node, finding)));
        }
    });
    wait_for_a_clean_report(&pool);
}

#[test]
#[ignore = "needs HTCondor"]
fn a_static_file_that_came_with_only_a_reconfig_fails_until_the_startd_restarts() {
    let mut pool = pool_of("static", &[]);
    assert_says(doctor(&pool).findings("pool", "lists no slot")[0], "start the execute nodes");
    let slots = "SLOT_TYPE_1 = cpus=1, mem=2048\nNUM_SLOTS_TYPE_1 = 4";
    pool.add_node("a", 4, 8192, &(pool.token_grant() + slots), "");
    pool.wait_for_nodes();
    assert_says(doctor(&pool).findings("enrolment", "no node is enrolled")[0], "enrol a node");
    pool.install("a", OUR_FILE, &pool.node_config(4, 8192));
    pool.reconfig("a");
    wait_until("the file", || doctor(&pool).check("enrolment")["status"] == "ok");

    let report = doctor(&pool);
    assert_eq!(report.finding("knob", "has not restarted since"), json!(["fail", ["a"]]));
    assert_says(on(&report, "knob", "a"), "Restarting a node safely");
    restart_safely(&pool, "a", |_| {}, || {});
    wait_for_a_clean_report(&pool);
    // A later reconfig leaves the ads and the config as they were when the check failed.
    pool.install("a", LATER, "Reconfigured = true\nSTARTD_ATTRS = $(STARTD_ATTRS) Reconfigured");
    pool.reconfig("a");
    wait_for("the reconfig", ["true"; 4], || pool.slots("a", &["Reconfigured"]));
    assert_eq!((doctor(&pool).status, pool.was_written("a")), (Some(0), false));
    pool.write_knob("a", "0");
}

#[test]
#[ignore = "needs HTCondor"]
fn the_mends_for_what_is_missing_or_out_of_reach_work() {
    let pool = pool_of("static", &[("a", "")]);
    for (daemon, check, words, mend) in [
        ("-schedd", "pool", "a queue cannot be read", "start the schedd"),
        ("-negotiator", "clocks", "lists no negotiator", "start one"),
    ] {
        pool.tool("condor_off", &[daemon]);
        wait_for(words, 1, || doctor(&pool).findings(check, words).len());
        assert_says(doctor(&pool).findings(check, words)[0], mend);
        pool.tool("condor_on", &[daemon]);
        wait_for_a_clean_report(&pool);
    }

    let collector = pool.tool("condor_config_val", &["COLLECTOR_HOST"]);
    let astray = |flags: &[&str]| {
        let mut command = pool.slotwright_by_token(&[&["doctor"], flags].concat());
        Report::of(command.env("_CONDOR_COLLECTOR_HOST", ""))
    };
    assert_says(astray(&[]).findings("pool", "the pool cannot be read")[0], "--pool");
    assert_eq!(astray(&["--pool", collector.trim()]).troubles(), [""; 0]);

    pool.install("a", LATER, "STARTD.ALLOW_READ = x@test\nSTARTD.DENY_READ = *");
    pool.reconfig("a");
    wait_for("the refusal", 1, || doctor(&pool).findings("access", "cannot be read").len());
    assert_says(on(&doctor(&pool), "access", "a"), "READ access");
    pool.install("a", LATER, "");
    pool.signal("a", "condor_startd", "-HUP");
    wait_for_a_clean_report(&pool);

    pool.set_policy(&format!("{}match = 'false'", policy("static")));
    assert_says(doctor(&pool).findings("policy", "")[0], "change the policy");
    assert_says(on(&doctor(&pool), "enrolment", "a"), "widen a group's `match`");
    pool.set_policy(&policy("static"));
    assert_eq!(doctor(&pool).troubles(), [""; 0]);

    // As where READ takes authentication, which this tool cannot give in older versions.
    let tool = pool.path("condor_config_val");
    fs::write(&tool, "#!/bin/sh\nexit 1\n").unwrap();
    fs::set_permissions(&tool, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", pool.path("").display(), std::env::var("PATH").unwrap());
    let report = Report::of(pool.slotwright_by_token(&["doctor"]).env("PATH", path));
    let values = run(&pool, "a", on(&report, "knob", "a"), "condor_config_val").to_lowercase();
    assert_eq!(values.lines().filter(|it| it.contains("slotwright")).count(), 2, "{values}");
}

#[test]
#[ignore = "needs HTCondor"]
fn the_mend_for_a_competing_defrag_leaves_it_running_and_keeps_the_sites_requirements() {
    let pool = pool_of("partitionable", &[("a", "")]);
    let defrag = "DAEMON_LIST = $(DAEMON_LIST) DEFRAG\nDEFRAG_DRAINING_MACHINES_PER_HOUR = 1\n\
                  DEFRAG_UPDATE_INTERVAL = 3\nDEFRAG_MAX_CONCURRENT_DRAINING = 0";
    for own in ["", "Cpus > 0"] {
        let site =
            if own.is_empty() { String::new() } else { format!("DEFRAG_REQUIREMENTS = {own}") };
        pool.install("central", "60-defrag.conf", &format!("{defrag}\n{site}"));
        pool.install("central", LATER, "");
        pool.tool("condor_reconfig", &[]);
        let words = "may drain 1 enrolled";
        wait_for("the finding", 1, || doctor(&pool).findings("defrag", words).len());
        let report = doctor(&pool);
        assert_eq!(report.finding("defrag", words)[0], "fail");

        let finding = report.findings("defrag", words)[0];
        pool.install("central", LATER, quoted(finding, "DEFRAG_REQUIREMENTS"));
        run(&pool, "central", finding, "condor_reconfig");
        wait_for("the daemon to answer", "condor_defrag runs, and drains no enrolled node", || {
            doctor(&pool).check("defrag")["summary"].as_str().unwrap().to_owned()
        });
        assert!(pool.tool("condor_config_val", &["DEFRAG_REQUIREMENTS"]).contains(own));
    }
    assert_eq!(pool.log("central", "MasterLog").matches("/condor_defrag\", pid").count(), 1);
}
