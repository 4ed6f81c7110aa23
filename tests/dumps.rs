//! Dumps as admins really make them give the clean file's plan, or a message that says what is wrong.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/pool");
const FORMS: [&str; 5] = ["long", "new", "json", "xml", "restd.json"];

fn sample(name: &str) -> String {
    std::fs::read_to_string(format!("{SAMPLES}/{name}")).unwrap()
}

fn ads(name: &str) -> Vec<Value> {
    serde_json::from_str(&sample(name)).unwrap()
}

fn text(ads: &[Value]) -> String {
    serde_json::to_string_pretty(ads).unwrap()
}

/// The ads of a JSON sample, each changed by `edit`.
fn edited(name: &str, edit: impl Fn(&mut serde_json::Map<String, Value>)) -> String {
    let mut ads = ads(name);
    ads.iter_mut().for_each(|ad| edit(ad.as_object_mut().unwrap()));
    text(&ads)
}

fn projected(name: &str, attributes: &str) -> String {
    edited(name, |ad| ad.retain(|key, _| attributes.split(',').any(|kept| kept == key)))
}

fn slotwright(args: &[&str], files: &[(&str, &[u8])], stdin: &[u8]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
    command.args(args).current_dir(folder.path()).env_remove("SLOTWRIGHT_POLICY");
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    child.stdin.take().unwrap().write_all(stdin).unwrap();
    child.wait_with_output().unwrap()
}

fn plan_from(source: &[&str], files: &[(&str, &[u8])], stdin: &[u8]) -> Output {
    let policy = format!("{SAMPLES}/policy.toml");
    slotwright(&[&["plan", "--format", "json", "--policy", &policy], source].concat(), files, stdin)
}

fn plan(slots: impl AsRef<[u8]>, jobs: impl AsRef<[u8]>) -> Output {
    let files = [("s", slots.as_ref()), ("j", jobs.as_ref())];
    plan_from(&["--slots", "s", "--jobs", "j"], &files, b"")
}

/// The whole plan, but for how long it took.
#[track_caller]
fn whole(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut plan: Value = serde_json::from_slice(&output.stdout).unwrap();
    plan["solver"]["seconds"].take();
    plan
}

fn clean() -> Value {
    whole(plan(sample("slots.json"), sample("jobs.json")))
}

/// What a plan decides, for variants that differ in names or times.
#[track_caller]
fn gist(output: Output) -> Value {
    let plan = whole(output);
    let pick = |list: &str, keys: [&str; 3]| -> Value {
        let items = plan[list].as_array().unwrap().iter();
        items.map(|item| json!(keys.map(|key| &item[key]))).collect()
    };
    json!({
        "pool": [plan["pool"]["nodes"], plan["pool"]["slots"], plan["pool"]["idle_jobs"]],
        "demand": pick("demand", ["example", "verdict", "resource"]),
        "changes": pick("changes", ["action", "from", "to"]),
    })
}

fn right_gist() -> Value {
    json!({
        "pool": [3, 12, 3],
        "demand": [
            ["3.0", "blocked", "memory"], ["4.0", "too_large", "memory"], ["5.0", "unmatched", null]
        ],
        "changes": [["reshape", {"slim": 4}, {"slim": 1, "fat": 1}]],
    })
}

#[track_caller]
fn refusal(output: Output) -> String {
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), &b""[..]), "{message}");
    message
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_form_is_read_however_it_was_saved() {
    let savings: [fn(String) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| gzip(text.as_bytes()),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| {
            let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        },
    ];
    for form in FORMS {
        let (slots, jobs) = (sample(&format!("slots.{form}")), sample(&format!("jobs.{form}")));
        assert_eq!(gist(plan(&slots, &jobs)), right_gist(), "{form}");
        let expected = whole(plan(&slots, &jobs));
        for (way, save) in savings.iter().enumerate() {
            let saved = plan(save(slots.clone()), save(jobs.clone()));
            assert_eq!(whole(saved), expected, "{form}, saved in way {way}");
        }
    }
}

#[test]
fn standard_input_may_hold_either_dump_or_both() {
    let (slots, jobs) = (sample("slots.json"), sample("jobs.json"));
    let one =
        plan_from(&["--slots", "s", "--jobs", "-"], &[("s", slots.as_bytes())], jobs.as_bytes());
    assert_eq!(whole(one), clean());
    let both = plan_from(&["--slots", "-", "--jobs", "-"], &[], (slots + &jobs).as_bytes());
    assert_eq!(whole(both), clean());
}

#[test]
fn banners_and_one_array_for_each_schedd_are_read() {
    let banner = "\n\n-- Schedd: cm.lab : <10.0.0.1:9618?... @ 12/25/26 11:52:56\n";
    let jobs = ads("jobs.json");
    let (east, west) = jobs.split_at(5);
    for between in ["\n", banner] {
        let global = format!("{between}{}{between}{}\n", text(east), text(west));
        assert_eq!(whole(plan(sample("slots.json"), global)), clean());
    }
    let long = format!("{banner}{}", sample("jobs.long").replace("\n\n", banner));
    assert_eq!(gist(plan(sample("slots.long"), long)), right_gist());
}

#[test]
fn an_empty_queue_is_no_error_but_an_empty_pool_is() {
    for empty in ["", "[]", "All queues are empty\n"] {
        let plan = whole(plan(sample("slots.json"), empty));
        assert_eq!((&plan["pool"]["idle_jobs"], &plan["changes"]), (&json!(0), &json!([])));
    }
    assert!(refusal(plan("", sample("jobs.json"))).contains("s: it holds no slot ads"));
}

#[test]
fn other_kinds_of_ad_and_repeated_ads_change_nothing() {
    let kinds = ["Collector", "Scheduler", "DaemonMaster", "Submitter", "Accounting", "StartD"];
    let others =
        kinds.map(|kind| json!({"MyType": kind, "Name": "cm.lab", "Memory": 64, "Cpus": 1}));
    let slots = [ads("slots.json"), others.into(), ads("slots.json")].concat();
    assert_eq!(whole(plan(text(&slots), sample("jobs.json").repeat(2))), clean());
}

#[test]
fn backslashes_in_old_style_strings_are_read() {
    let paths = "Iwd = \"C:\\condor\\new\\\"\nTransferInput = \"\\\\share\\x\\\"y\\\".dat\"";
    let jobs = sample("jobs.long").replace("Iwd = \"/lab\"", paths);
    assert_ne!(jobs, sample("jobs.long"));
    assert_eq!(gist(plan(sample("slots.long"), jobs)), right_gist());
}

#[test]
fn ads_as_htcondor_6_wrote_them_are_read() {
    let new = ["SlotType", "TotalSlot", "TotalGPUs", "GPUs", "RequestCpus", "User ", "ServerTime"];
    let old = |name: &str| {
        let text = sample(name);
        let lines = text.lines().filter(|line| !new.iter().any(|start| line.starts_with(start)));
        let text: String = lines.map(|line| format!("{line}\n")).collect();
        let words = [("\"slot", "\"vm"), ("SlotID", "VirtualMachineID"), ("= true", "= TRUE")];
        words.iter().fold(text, |text, (now, then)| text.replace(now, then))
    };
    let jobs = old("jobs.long").replace("TARGET.", "");
    assert_eq!(gist(plan(old("slots.long"), jobs)), right_gist());
}

#[test]
fn ads_as_htcondor_25_writes_them_are_read() {
    let slots = edited("slots.json", |ad| {
        ad["MyType"] = json!("Slot");
        ad["Requirements"] = json!("/Expr(Healthy && START && WithinResourceLimits)/");
        ad.insert("Healthy".into(), json!(true));
        let limits = "/Expr(MY.Cpus > 0 && TARGET.RequestCpus <= MY.Cpus && TARGET.RequestMemory \
                      <= MY.Memory && (TARGET.RequestGPUs ?: 0) <= MY.GPUs)/";
        ad.insert("WithinResourceLimits".into(), json!(limits));
    });
    assert_eq!(gist(plan(slots, sample("jobs.json"))), right_gist());
}

#[test]
fn glideins_on_one_machine_are_nodes_of_their_own() {
    let slots = sample("slots.long").replace("Machine = \"a.lab\"", "Machine = \"b.lab\"");
    let slots =
        slots.replace("@b.lab", "@glidein_2_9@b.lab").replace("@a.lab", "@glidein_1_7@b.lab");
    assert_eq!(gist(plan(&slots, sample("jobs.long"))), right_gist());
    assert_eq!(whole(plan(slots, sample("jobs.long")))["changes"][0]["node"], "glidein_1_7@b.lab");
}

#[test]
fn windows_nodes_serve_windows_jobs() {
    let swap = |name| {
        let text =
            sample(name).replace("\"WINDOWS\"", "\"OSX\"").replace("\"LINUX\"", "\"WINDOWS\"");
        text.replace("\"#CoNdOrScRaTcHdIr#\"", "\"C:\\condor\\execute\\\"").replace('\n', "\r\n")
    };
    assert_eq!(gist(plan(swap("slots.long"), swap("jobs.long"))), right_gist());
}

#[test]
fn a_projection_with_what_a_plan_needs_is_enough() {
    let slots =
        projected("slots.json", "Name,Machine,Cpus,Memory,State,Arch,OpSys,HasFileTransfer");
    let jobs = projected("jobs.json", "ClusterId,ProcId,JobStatus,RequestMemory,Requirements");
    assert_eq!(gist(plan(slots, jobs)), right_gist());
    let mut parents = ads("slots.json");
    parents.retain(|ad| ad["SlotType"] != "Dynamic");
    assert_eq!(gist(plan(text(&parents), sample("jobs.json"))), right_gist());
}

#[test]
fn a_projection_that_lacks_what_a_match_reads_says_so() {
    let slots = projected("slots.json", "Name,Machine,Cpus,Memory,State,Arch,HasFileTransfer");
    let unknown = whole(plan(slots, sample("jobs.json")));
    assert_eq!(
        (&unknown["demand"][0]["verdict"], &unknown["changes"]),
        (&json!("unknown"), &json!([]))
    );
    assert!(unknown["demand"][0]["reason"].as_str().unwrap().contains("OpSys"));

    let by_size =
        plan(sample("slots.json"), projected("jobs.json", "ClusterId,JobStatus,RequestMemory"));
    assert!(String::from_utf8_lossy(&by_size.stderr).contains("lack Requirements"));
    assert_eq!(gist(by_size)["demand"][0], json!(["3.0", "blocked", "memory"]));
}

#[test]
fn a_file_that_lacks_what_a_plan_needs_is_refused_by_name() {
    let (slots, jobs) = (sample("slots.json"), sample("jobs.json"));
    let cases = [
        (plan(projected("slots.json", "Name,Cpus,State"), &jobs), "s: ", "Memory"),
        (plan(&slots, projected("jobs.json", "ClusterId,RequestMemory")), "j: ", "JobStatus"),
        (plan(&slots, sample("autoclusters.json")), "j: ", "-autocluster"),
        (plan(&jobs, &slots), "s: ", "found job ads"),
        (plan(&slots, &slots), "j: ", "found slot ads"),
        (plan_from(&["--slots", "nowhere", "--jobs", "nowhere"], &[], b""), "nowhere: ", "No such"),
    ];
    for (output, file, cause) in cases {
        let message = refusal(output);
        assert!(
            message.starts_with(&format!("error: {file}")) && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_cut_off_dump_is_refused() {
    for form in FORMS {
        let (slots, jobs) = (sample(&format!("slots.{form}")), sample(&format!("jobs.{form}")));
        assert!(
            refusal(plan(&slots[..slots.len() * 5 / 8], &jobs)).starts_with("error: s"),
            "{form}"
        );
        assert!(
            refusal(plan(&slots, &jobs[..jobs.len() * 5 / 9])).starts_with("error: j"),
            "{form}"
        );
    }
}

fn snapshot(flags: &[&str]) -> Output {
    let (slots, jobs) = (format!("{SAMPLES}/slots.json"), format!("{SAMPLES}/jobs.json"));
    slotwright(&[&["snapshot", "--slots", &slots, "--jobs", &jobs], flags].concat(), &[], b"")
}

#[test]
fn a_snapshot_replays_to_the_same_plan() {
    assert_eq!(whole(plan_from(&["--snapshot", "-"], &[], &snapshot(&[]).stdout)), clean());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pool.json.gz").display().to_string();
    assert_eq!(snapshot(&["-o", &path]).stdout, b"");
    assert_eq!(whole(plan_from(&["--snapshot", &path], &[], b"")), clean());
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn an_anonymized_snapshot_gives_the_same_plan_up_to_the_names() {
    let replay =
        |saved: &[u8]| whole(slotwright(&["plan", "--format=json", "--snapshot=-"], &[], saved));
    let hidden = snapshot(&["--anonymize"]);
    let text = String::from_utf8(hidden.stdout).unwrap();
    assert!(
        !["alice", ".lab", "\"lab", "127.0.0.1"].iter().any(|name| text.contains(name)),
        "{text}"
    );
    assert_eq!(hidden.stderr, b"");

    let (plain, hidden) = (replay(&snapshot(&[]).stdout), replay(text.as_bytes()));
    let restored = [("/changes/0/node", "a.lab"), ("/demand/0/user", "alice@lab")]
        .iter()
        .fold(hidden.to_string(), |plan, (at, name)| {
            plan.replace(hidden.pointer(at).unwrap().as_str().unwrap(), name)
        });
    assert_eq!(restored, plain.to_string());
}

#[test]
fn a_snapshot_of_a_newer_format_is_refused() {
    let newer = String::from_utf8(snapshot(&[]).stdout).unwrap().replacen(":1,", ":2,", 1);
    let message = refusal(plan_from(&["--snapshot", "f"], &[("f", newer.as_bytes())], b""));
    assert!(message.contains("f: the snapshot has format 2"), "{message}");
}

#[test]
fn a_pool_that_cannot_be_asked_is_a_failure_and_not_bad_input() {
    let nowhere = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
    let output = command.arg("plan").env("PATH", nowhere.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("condor_status is not on PATH"));
}
