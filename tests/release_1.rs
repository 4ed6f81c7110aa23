//! All that the first release offered is still there. These tests use only the binary and the files
//! in `data/release-1`, so no redesign needs to change them. Additions never fail them.

#[allow(dead_code)]
mod served;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use served::{Served, wait_until};
use tempfile::TempDir;

const NONE: [&str; 0] = [];
const DRY_RUN: &str = "run --dry-run --snapshot snapshot.json --policy policy.toml";

fn data() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/release-1")
}

fn released(name: &str) -> String {
    fs::read_to_string(data().join(name)).unwrap()
}

fn slotwright(args: &str) -> Command {
    let binary = std::env::var_os("SLOTWRIGHT_BIN");
    let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_slotwright").into()));
    command.current_dir(data()).env_clear().args(args.split_whitespace());
    command
}

#[track_caller]
fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[track_caller]
fn json_of(args: &str) -> Value {
    parse(&stdout(slotwright(args).args(["--format", "json"])))
}

/// Each value that a flag must still take. A switch has one, which is empty.
fn values_of(flag: &str) -> &'static [&'static str] {
    match flag.trim_start_matches('-') {
        "help" | "quiet" | "verbose" | "force" | "dry-run" | "once" | "wait" | "anonymize"
        | "split-wide" | "ready" | "q" | "v" => &[""],
        "format" => &["table", "json"],
        "log-format" => &["text", "json"],
        "mode" => &["static", "overlay", "partitionable"],
        "strategy" => &["none", "slotwright", "defrag", "counter", "best-fixed"],
        "cpus" | "gpus" | "sample" | "max-types" | "squeeze" | "urgency" => &["2"],
        "memory" | "disk" => &["8GB", "8192"],
        "claim-worklife" | "negotiation-interval" | "restart-time" => &["90s"],
        "pool" | "listen" => &["127.0.0.1:9618"],
        "restd" => &["http://127.0.0.1:9680"],
        _ => &["name"],
    }
}

/// The uses that are refused, of the flags on lines such as `plan --jobs --slots`.
fn refused_flags(lines: &str) -> Vec<String> {
    let mut uses = Vec::new();
    for (command, flags) in lines.lines().filter_map(|line| line.split_once(' ')) {
        for flag in flags.split_whitespace() {
            uses.extend(values_of(flag).iter().map(|value| format!("{command} {flag} {value}")));
        }
    }
    // The help is printed only if all that comes before it is understood.
    uses.retain(|args| !slotwright(args).arg("--help").output().unwrap().status.success());
    uses
}

#[test]
fn every_flag_is_still_accepted_by_its_command() {
    assert_eq!(refused_flags(&released("flags.txt")), NONE);
    assert_eq!(refused_flags("plan -q -v\ninit -o\nsnapshot -o"), NONE);
}

#[test]
fn a_lost_flag_or_command_would_be_noticed() {
    let refused = refused_flags("plan --never-offered --quiet\nnever-offered --quiet");
    assert_eq!(refused, ["plan --never-offered name", "never-offered --quiet "]);
}

/// Their keys are the names of slot types, and so depend on what was planned.
const LAYOUTS: [&str; 4] = ["from", "to", "layout", "home"];

/// Their values say which format, check, strategy or class an object is.
const IDENTITIES: [&str; 4] = ["format", "name", "strategy", "example"];

/// Where `now` lacks a key of `then`, or has another type. A null stood for a value of any type.
fn lost_keys(path: &str, then: &Value, now: &Value) -> Vec<String> {
    let key = path.rsplit('.').next().unwrap_or_default();
    let kept = match (then, now) {
        _ if IDENTITIES.contains(&key) => then == now,
        (Value::Object(_), Value::Object(now)) if LAYOUTS.contains(&key) && is_layout(then) => {
            now.values().all(Value::is_u64)
        }
        (Value::Object(then), Value::Object(now)) => {
            let lost = then.iter().flat_map(|(key, then)| match now.get(key) {
                Some(now) => lost_keys(&format!("{path}.{key}"), then, now),
                None => vec![format!("{path}.{key}")],
            });
            return lost.collect();
        }
        (Value::Array(then), Value::Array(now)) => {
            let path = format!("{path}[]");
            let lost = then.iter().flat_map(|then| {
                let closest =
                    now.iter().map(|now| lost_keys(&path, then, now)).min_by_key(Vec::len);
                closest.unwrap_or_else(|| vec![path.clone()])
            });
            return lost.collect();
        }
        (Value::Number(then), Value::Number(now)) => then.is_f64() || !now.is_f64(),
        (Value::Null, _) | (Value::Bool(_), Value::Bool(_)) => true,
        (then, now) => then.is_string() && now.is_string(),
    };
    if kept { Vec::new() } else { vec![path.to_owned()] }
}

fn is_layout(value: &Value) -> bool {
    value.as_object().is_some_and(|counts| counts.values().all(Value::is_u64))
}

#[test]
fn a_lost_key_or_a_changed_type_would_be_noticed_and_an_addition_would_not() {
    let then =
        json!({"format": 1, "n": 1, "to": {"fat": 1}, "runs": [{"strategy": "a", "s": "x"}]});
    let lost = |change: fn(&mut Value)| {
        let mut now = then.clone();
        change(&mut now);
        lost_keys("", &then, &now)
    };
    assert_eq!(lost(|it| it["format"] = json!(2)), [".format"]);
    assert_eq!(lost(|it| it["n"] = json!(1.5)), [".n"]);
    assert_eq!(lost(|it| it["to"] = json!(["fat"])), [".to"]);
    assert_eq!(lost(|it| it["runs"] = json!([])), [".runs[]"]);
    assert_eq!(lost(|it| it["runs"][0] = json!({"strategy": "a"})), [".runs[].s"]);
    assert_eq!(lost(|it| it["runs"][0]["s"] = json!({"kind": "x"})), [".runs[].s"]);
    assert_eq!(lost(|it| it["runs"][0]["strategy"] = json!("b")), [".runs[].strategy"]);
    assert_eq!(lost(|it| it["new"] = json!(true)), NONE);
    assert_eq!(lost(|it| it["runs"].as_array_mut().unwrap().insert(0, json!({}))), NONE);
}

/// The verdicts, and what is to change.
fn decisions(plan: &Value) -> [BTreeSet<String>; 2] {
    let of = |list: &str, keys: &[&str]| {
        let row = |item: &Value| keys.iter().map(|key| item[key].clone()).collect::<Value>();
        plan[list].as_array().unwrap().iter().map(|item| row(item).to_string()).collect()
    };
    [
        of("demand", &["example", "jobs", "verdict", "resource"]),
        of("changes", &["node", "mode", "action", "from", "to", "jobs"]),
    ]
}

#[test]
fn the_snapshot_still_gives_the_same_verdicts_and_change_under_the_same_keys() {
    let then = parse(&released("plan.json"));
    let now = json_of("plan --snapshot snapshot.json --policy policy.toml");
    assert_eq!(lost_keys("", &then, &now), NONE);
    assert_eq!(decisions(&now), decisions(&then));
    let otherwise = json_of("plan --snapshot snapshot.json --policy overlay.toml");
    assert_ne!(decisions(&otherwise), decisions(&then));
}

#[test]
fn every_other_command_still_prints_its_keys() {
    for line in released("commands.txt").lines() {
        let (name, args) = line.split_once(' ').unwrap();
        let then = parse(&released(&format!("outputs/{name}.json")));
        assert_eq!(lost_keys(name, &then, &json_of(args)), NONE);
    }
}

#[test]
fn the_policies_still_load_and_mean_their_mode() {
    for mode in ["static", "overlay", "partitionable"] {
        let node = if mode == "partitionable" { "c.lab" } else { "a.lab" };
        let answer =
            json_of(&format!("explain {node} --snapshot snapshot.json --policy {mode}.toml"));
        assert_eq!([&answer["group"], &answer["mode"]], ["all", mode]);
        let args = format!("node-config --policy {mode}.toml --group all --cpus 4 --memory 8GB");
        assert!(stdout(&mut slotwright(&args)).contains("START"));
    }
}

/// The types and the series of `then` that `now` lacks.
fn lost_metrics(then: &str, now: &str) -> Vec<String> {
    let series = |text: &str| -> BTreeSet<String> {
        let of = |line: &str| match line.rsplit_once(' ') {
            _ if line.starts_with("# TYPE ") => Some(line.to_owned()),
            // The version is the one label whose value is bound to change.
            Some((series, _)) if !line.starts_with('#') => {
                Some(series.split("version=\"").next()?.to_owned())
            }
            _ => None,
        };
        text.lines().filter_map(of).collect()
    };
    series(then).difference(&series(now)).cloned().collect()
}

#[test]
fn a_lost_metric_type_or_label_would_be_noticed_and_an_addition_would_not() {
    let then = released("metrics.txt");
    let lost = |old, new| lost_metrics(&then, &then.replace(old, new)).len();
    assert_eq!(lost("slotwright_leases", "slotwright_reservations"), 2);
    assert_eq!(lost("polls counter", "polls gauge"), 1);
    assert_eq!(lost("{outcome=", "{result="), 5);
    assert_eq!(lost("{version=", "{release="), 1);
    assert_eq!(lost("\"waiting\"", "\"queued\""), 1);
    assert_eq!(lost("0.1.0", "2.0.0"), 0);
    assert_eq!(lost("# EOF", "slotwright_idle_jobs{verdict=\"new\"} 1\n# EOF"), 0);
}

/// The body of a route's reply, which must be a success of this media type.
#[track_caller]
fn get(served: &Served, route: &str, kind: &str) -> String {
    let reply = served.ask(&format!("GET {route}"));
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    let typed = head.to_lowercase().contains(&format!("content-type: {kind}"));
    assert!(head.starts_with("HTTP/1.0 200") && typed, "{route}: {head}");
    body.to_owned()
}

#[test]
fn every_route_and_metric_is_still_served() {
    let folder = TempDir::new().unwrap();
    let mut command = slotwright("run --snapshot snapshot.json");
    command.env("SLOTWRIGHT_DRY_RUN", "true").env("SLOTWRIGHT_POLICY", "policy.toml");
    let served = Served::start(folder.path(), command).ready();
    let metrics = get(&served, "/metrics", "application/openmetrics-text");
    assert_eq!(lost_metrics(&released("metrics.txt"), &metrics), NONE);
    let plan = parse(&get(&served, "/api/plan", "application/json"));
    assert_eq!(lost_keys("", &parse(&released("plan.json")), &plan), NONE);
    assert!(get(&served, "/?q=a.lab", "text/html").contains("a.lab"));
    for (route, flag) in [("/healthz", ""), ("/readyz", "--ready")] {
        assert_eq!(get(&served, route, "text/plain"), "ok\n");
        stdout(slotwright(&format!("health {flag}")).env("SLOTWRIGHT_LISTEN", &served.address));
    }
    assert!(served.ask("GET /never-offered").starts_with("HTTP/1.0 404"));
}

/// A copy of the released state folder, with more lines in its journal.
struct State(TempDir);

impl State {
    fn with(lines: &str) -> Self {
        let state = Self(TempDir::new().unwrap());
        fs::create_dir(state.path()).unwrap();
        fs::write(state.path().join("id"), released("state/id")).unwrap();
        fs::write(state.path().join("journal.jsonl"), released("state/journal.jsonl") + lines)
            .unwrap();
        state
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("state")
    }

    fn serve(&self, mut command: Command) -> Served {
        command.env("SLOTWRIGHT_STATE_DIR", self.path());
        Served::start(self.0.path(), command)
    }

    /// Lets a real controller, which finds no tools, write to the folder. Returns its log.
    fn use_once(&self) -> String {
        let mut command = slotwright("run --policy policy.toml");
        command.env("PATH", self.0.path());
        let served = self.serve(command);
        wait_until("a failed poll", || served.ask("GET /readyz").contains("condor_status"));
        wait_until("a new entry", || self.contents().contains("condor_status"));
        fs::read_to_string(self.0.path().join("log")).unwrap()
    }

    fn contents(&self) -> String {
        let files = fs::read_dir(self.path()).unwrap();
        files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok()).collect()
    }
}

#[test]
fn the_state_folder_keeps_its_id_and_every_entry() {
    let state = State::with("");
    let log = state.use_once();
    assert!(log.contains(released("state/id").trim()), "{log}");
    let page = get(&state.serve(slotwright(DRY_RUN)).ready(), "/", "text/html");
    let contents = state.contents();
    for line in released("state/journal.jsonl").lines() {
        assert!(contents.contains(line), "the folder has lost {line}");
        if let Some(message) = parse(line)["message"].as_str() {
            assert!(page.contains(message), "the page lacks {message}");
        }
    }
}

#[test]
fn the_state_folder_keeps_a_nodes_back_off_and_a_halt() {
    let changes_a_and_is_halted = |lines: &str| {
        let state = State::with(lines);
        state.use_once();
        let served = state.serve(slotwright(DRY_RUN)).ready();
        let plan = parse(&get(&served, "/api/plan", "application/json"));
        let changes_a = plan["changes"].as_array().unwrap().iter().any(|it| it["node"] == "a.lab");
        (changes_a, served.ask("GET /metrics").contains("\nslotwright_halted 1"))
    };
    assert_eq!(changes_a_and_is_halted(""), (true, false));
    assert_eq!(changes_a_and_is_halted(&released("back-off.jsonl")), (false, false));
    assert_eq!(changes_a_and_is_halted(&released("halt.jsonl")), (false, true));
}
