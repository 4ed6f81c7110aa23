//! `run`, `health` and `release`, through the binary and on saved files.

mod served;

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use served::*;
use tempfile::TempDir;

fn pool() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_pool(folder.path(), 4);
    folder
}

fn serve(folder: &Path, flags: &str) -> Served {
    Served::start(folder, slotwright(folder, &format!("{DRY_RUN} {flags}"))).ready()
}

/// The exit status, and all that it printed.
fn finish(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn read(folder: &TempDir, name: &str) -> String {
    fs::read_to_string(folder.path().join(name)).unwrap()
}

fn signal(served: &Served, name: &str) {
    let pid = served.child.id().to_string();
    assert!(
        Command::new("sh").args(["-c", "kill -s $0 $1", name, &pid]).status().unwrap().success()
    );
}

fn plan(served: &Served) -> Value {
    serde_json::from_str(served.ask("GET /api/plan").split_once("\r\n\r\n").unwrap().1).unwrap()
}

fn metric(served: &Served, name: &str) -> f64 {
    let (text, start) = (served.ask("GET /metrics"), format!("slotwright_{name} "));
    text.lines().find_map(|line| line.strip_prefix(&start)).expect(name).parse().unwrap()
}

#[test]
fn it_serves_the_plan_and_its_metrics_and_takes_no_write() {
    let folder = pool();
    let served = serve(folder.path(), "");
    assert_eq!(plan(&served)["pool"]["nodes"], 4);
    assert_eq!(metric(&served, r#"blocked_jobs{resource="memory"}"#), 3.0);
    assert_eq!(metric(&served, r#"oldest_blocked_job_seconds{resource="memory"}"#), 9000.0);
    assert_eq!(metric(&served, r#"idle_jobs{verdict="too_large"}"#), 1.0);
    assert!(served.ask("GET /").contains("content-security-policy: default-src 'none'"));
    assert!(served.ask("GET /?page=99999999999999999999&q=%ff").starts_with("HTTP/1.0 200"));
    assert!(served.ask("POST /api/plan").starts_with("HTTP/1.0 405"));
    assert!(served.ask("GET /../policy.toml").starts_with("HTTP/1.0 404"));
}

#[test]
fn the_alert_rules_the_dashboard_and_the_manual_name_the_metrics_that_there_are() {
    let folder = pool();
    let metrics = serve(folder.path(), "").ask("GET /metrics");
    let samples = metrics.lines().filter(|line| line.starts_with("slotwright_"));
    let served: Vec<_> = samples.filter_map(|line| line.split([' ', '{']).next()).collect();
    let files =
        concat!(include_str!("../deploy/alerts.yml"), include_str!("../deploy/dashboard.json"));
    let words = files.split(|it: char| !it.is_alphanumeric() && it != '_');
    let used: Vec<_> = words.filter(|word| word.starts_with("slotwright_")).collect();
    assert!(!used.is_empty() && used.iter().all(|name| served.contains(name)), "{used:?}");
    for name in served {
        let stem = name.trim_start_matches("slotwright_");
        let stem =
            ["_bucket", "_sum", "_count"].iter().fold(stem, |it, end| it.trim_end_matches(end));
        let quoted = format!("`{}`", stem);
        assert!(include_str!("../docs/operating.md").contains(&quoted), "{name}");
    }
}

#[test]
fn a_plan_that_stays_the_same_is_printed_and_logged_once() {
    let folder = pool();
    let served = serve(folder.path(), "");
    wait_until("more polls", || metric(&served, "polls_total") >= 4.0);
    assert_eq!(read(&folder, "out").matches("4 idle jobs").count(), 1);
    let log = read(&folder, "log");
    assert_eq!(
        [log.matches("would reshape").count(), log.matches("too_large").count()],
        [1, 1],
        "{log}"
    );
}

#[test]
fn odd_names_stay_text_and_no_secret_is_shown() {
    let folder = pool();
    let served = serve(folder.path(), "--state-dir state -vv");
    let page = served.ask("GET /");
    assert!(page.contains("-&lt;img src=x") && page.contains("-&lt;script&gt;"));
    let searched = served.ask("GET /?q=%22%3E%3Cscript%3E");
    assert!(
        [&page, &searched].iter().all(|it| !it.contains("<img src=x") && !it.contains("<script>"))
    );
    let plan = plan(&served);
    assert_eq!(plan["changes"][0]["node"], ODD_NODE);
    assert!(plan["demand"].as_array().unwrap().iter().any(|it| it["user"] == ODD_USER));
    let metrics = served.ask("GET /metrics");
    assert!(!metrics.contains('<'));

    wait_until("the journal", || read(&folder, "state/journal.jsonl").contains("would reshape"));
    let files = ["out", "log", "state/journal.jsonl"].map(|name| read(&folder, name));
    assert!(read(&folder, "jobs").contains(SECRET) && read(&folder, "slots").contains(SECRET));
    for text in files.into_iter().chain([page, metrics, plan.to_string()]) {
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[test]
fn sighup_reloads_the_policy_and_a_bad_one_keeps_the_old() {
    let folder = pool();
    let served = serve(folder.path(), "");
    let reload = |text: &str| {
        fs::write(folder.path().join("policy.toml"), text).unwrap();
        signal(&served, "HUP");
    };
    reload("[control]\ninterval = 'soon'");
    wait_until("the refusal", || metric(&served, "policy_refused") == 1.0);
    assert!(served.ask("GET /").contains("The old policy is still in force"));
    assert_eq!(plan(&served)["left_alone"], Value::Array(Vec::new()));

    reload(&format!("{POLICY}match = 'Machine == \"n00001.lab\"'"));
    wait_until("the new groups", || metric(&served, "left_alone_nodes") == 2.0);
    assert_eq!(metric(&served, "policy_refused"), 0.0);
}

#[test]
fn sigterm_and_sigint_stop_it_cleanly_and_logs_can_be_json() {
    for name in ["TERM", "INT"] {
        let folder = pool();
        let mut served = serve(folder.path(), "--state-dir state --log-format json");
        signal(&served, name);
        assert_eq!(served.child.wait().unwrap().code(), Some(0));
        for text in ["log", "state/journal.jsonl"].map(|name| read(&folder, name)) {
            let lines: Vec<Value> =
                text.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
            assert!(lines.last().unwrap()["message"].as_str().unwrap().starts_with("stopped"));
        }
    }
}

#[test]
fn a_state_folder_serves_one_controller_at_a_time_and_outlives_a_kill() {
    let folder = pool();
    let served = serve(folder.path(), "--state-dir state");
    let mut second = slotwright(folder.path(), &format!("{DRY_RUN} --once"));
    let (status, said) = finish(second.env("SLOTWRIGHT_STATE_DIR", "state"));
    assert!(status == 1 && said.contains("another controller is using"), "{said}");
    let id = read(&folder, "state/state.json");
    drop(served);
    assert_eq!((finish(&mut second).0, read(&folder, "state/state.json")), (0, id));

    fs::write(folder.path().join("state/journal.jsonl"), "{\"format\":9}\n").unwrap();
    let (status, said) = finish(&mut second);
    assert!(status == 2 && said.contains("it has format 9"), "{said}");

    fs::remove_file(folder.path().join("state/journal.jsonl")).unwrap();
    fs::write(folder.path().join("state/state.json"), "{\"format\":1,\"id\":").unwrap();
    let (status, said) = finish(&mut second);
    assert!(status == 2 && said.contains("state.json: EOF while parsing"), "{said}");
}

#[test]
fn with_no_pool_in_sight_it_is_alive_but_not_ready() {
    let folder = pool();
    let mut command = slotwright(folder.path(), "run --policy policy.toml");
    // With an empty folder for its PATH, it finds no tool.
    command.env("PATH", folder.path());
    let served = Served::start(folder.path(), command);
    wait_until("failed polls", || metric(&served, "poll_errors_total") >= 3.0);
    assert_eq!(read(&folder, "log").matches("is not on PATH").count(), 1);
    let mut health = slotwright(folder.path(), &format!("health {}", served.address));
    assert_eq!(finish(&mut health), (0, "ok\n".to_owned()));
    let (status, said) =
        finish(&mut slotwright(folder.path(), &format!("health --ready {}", served.address)));
    assert!(status == 1 && said.contains("is not on PATH"), "{said}");
    assert!(served.ask("GET /").contains("The last poll failed"));
    assert!(served.ask("GET /api/plan").starts_with("HTTP/1.0 503"));
}

#[test]
fn only_a_dry_run_takes_saved_files_or_goes_without_a_policy() {
    let folder = pool();
    let run = |args: &str, dry: &str| {
        let mut command = slotwright(folder.path(), args);
        command
            .env("PATH", folder.path())
            .env("SLOTWRIGHT_LISTEN", "")
            .env("SLOTWRIGHT_STATE_DIR", "");
        finish(command.env("SLOTWRIGHT_DRY_RUN", dry))
    };
    let files = "run --once --slots slots --jobs jobs";
    for (args, dry, status, words) in [
        (files, "true", 0, "reshape"),
        (files, "1", 0, "reshape"),
        (files, "false", 2, "add --dry-run"),
        (files, "", 2, "add --dry-run"),
        (files, "ture", 2, "SLOTWRIGHT_DRY_RUN must be"),
        ("run --once", "0", 2, "takes --policy"),
        ("release --slots slots --jobs jobs", "", 2, "add --dry-run"),
        ("release --dry-run --slots slots --jobs jobs", "", 0, "No node is enrolled"),
    ] {
        let found = run(args, dry);
        assert!(found.0 == status && found.1.contains(words), "{args} with {dry:?}: {found:?}");
    }
}

/// A dry run on stand-in tools, under a limit of 256 open files. Each schedd in the file `schedds`
/// has no job, or else hangs if its name begins with `hung`.
fn serve_through_tools(folder: &Path) -> Served {
    let status = r#"case "$*" in *-schedd*) cat schedds ;; *) cat slots ;; esac"#;
    let queue = r#"case "$*" in *"-name hung"*) sleep 5 ;; esac"#;
    fs::write(folder.join("schedds"), "Name = \"ap.lab\"\n").unwrap();
    let policy = POLICY.replace("[control]", "[control]\ntimeout = '2s'");
    fs::write(folder.join("policy.toml"), policy).unwrap();
    // Written by the shell, since a file that this process has just had open may not be run yet.
    let script = r#"printf '#!/bin/sh\n%s\n' "$1" >condor_status
        printf '#!/bin/sh\n%s\n' "$2" >condor_q
        chmod +x condor_status condor_q
        ulimit -n 256
        PATH=$PWD:/usr/bin:/bin; export PATH
        exec "$0" run --dry-run --policy policy.toml"#;
    let mut command = Command::new("/bin/sh");
    command.current_dir(folder).env_clear();
    command.args(["-ec", script, env!("CARGO_BIN_EXE_slotwright"), status, queue]);
    Served::start(folder, command).ready()
}

#[test]
fn idle_connections_stop_neither_the_polling_nor_the_health_check() {
    let folder = pool();
    let served = serve_through_tools(folder.path());
    let idle: Vec<_> = (0..300).map(|_| TcpStream::connect(&served.address).unwrap()).collect();
    // It accepts in order, so by this answer it has met all the idle ones.
    assert!(served.ask("GET /healthz").starts_with("HTTP/1.0 200"));
    let good = || metric(&served, "polls_total") - metric(&served, "poll_errors_total");
    let before = good();
    wait_until("more polls", || good() >= before + 3.0);
    let log = read(&folder, "log");
    assert!(!log.contains("Too many open files"), "{log}");
    drop(idle);
}

#[test]
fn with_an_old_plan_it_is_alive_but_not_ready() {
    let folder = pool();
    let served = serve_through_tools(folder.path());
    // No call outlasts its time-out, yet together they make one poll take most of an hour.
    let hung: Vec<_> = (0..10_000).map(|nth| format!("Name = \"hung{nth}.lab\"\n")).collect();
    fs::write(folder.path().join("next"), hung.join("\n")).unwrap();
    fs::rename(folder.path().join("next"), folder.path().join("schedds")).unwrap();
    wait_until("the plan to be old", || served.ask("GET /readyz").contains("the last plan is"));
    assert!(served.ask("GET /readyz").starts_with("HTTP/1.0 503"));
    assert!(metric(&served, "plan_age_seconds") > 3.0 * 2.2 && metric(&served, "ready") == 0.0);
    let health = |flag| {
        finish(&mut slotwright(folder.path(), &format!("health {flag} {}", served.address))).0
    };
    assert_eq!([health(""), health("--ready")], [0, 1]);
}
