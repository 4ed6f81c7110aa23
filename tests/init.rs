//! `slotwright init` on the sample pool: two static nodes of 4 x 2 GB, and a partitionable one.

use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

const SLOTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/pool/slots.json");
const JOBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/pool/jobs.json");

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        Self(folder)
    }

    fn run(&self, args: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
        command.args(args).current_dir(self.0.path()).output().unwrap()
    }

    fn init(&self, args: &[&str]) -> Output {
        self.run(&[&["init", "--slots", SLOTS], args].concat())
    }

    fn policy(&self, args: &[&str]) -> Value {
        toml::from_str(&stdout(self.init(args))).unwrap()
    }

    fn read(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(self.0.path().join(name)).ok()
    }
}

fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn refusal(output: Output) -> String {
    assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn todays_layout_is_home_and_the_starved_job_gets_a_type() {
    let policy = Folder::with(&[]).policy(&["--jobs", JOBS]);
    let [fixed, carved] = &policy["group"].as_array().unwrap()[..] else { panic!("{policy}") };
    assert_eq!((&fixed["mode"], &carved["mode"]), (&json!("static"), &json!("partitionable")));
    assert_eq!(fixed["types"], json!(["1c-2gb", "1c-6gb"]));
    assert_eq!(fixed["home"], json!({ "1c-2gb": 4 }));
}

#[test]
fn it_says_what_is_covered_and_its_next_commands_run_as_written() {
    let folder = Folder::with(&[]);
    for (name, file) in [("slots.json", SLOTS), ("jobs.json", JOBS)] {
        std::fs::copy(file, folder.0.path().join(name)).unwrap();
    }
    let said = stdout(folder.run(&[
        "init",
        "--slots",
        "slots.json",
        "--jobs",
        "jobs.json",
        "-o",
        "p.toml",
    ]));
    assert!(
        said.contains("covers 2 of 3 idle jobs") && said.contains("1 would fit on no node"),
        "{said}"
    );
    let next: Vec<_> = said.lines().filter_map(|line| line.strip_prefix("  slotwright ")).collect();
    assert_eq!(next.len(), 2, "{said}");
    // Without its type, the starved job would be `no_slot_type`.
    for (command, expected) in next.into_iter().zip(["blocked: memory", "1c-6gb"]) {
        let printed = stdout(folder.run(&command.split(' ').collect::<Vec<_>>()));
        assert!(printed.contains(expected), "{command}: {printed}");
    }
}

#[test]
fn a_file_is_replaced_only_when_asked() {
    let folder = Folder::with(&[("p.toml", "mine")]);
    assert!(refusal(folder.init(&["-o", "p.toml"])).contains("--force"));
    assert_eq!(folder.read("p.toml").unwrap(), "mine");
    stdout(folder.init(&["-o", "p.toml", "--force"]));
    assert!(folder.read("p.toml").unwrap().contains("[[group]]"));
}

#[test]
fn a_history_is_weighed_by_run_time_and_its_coverage_is_counted_in_jobs() {
    let history = [
        "RequestMemory = 500\nRemoteWallClockTime = 1\n\n".repeat(50),
        "RequestCpus = 2\nRequestMemory = 3900\nRemoteWallClockTime = 90000\n\n".repeat(2),
        "Requirements = TARGET.Memory >= 8000\nRemoteWallClockTime = 50\n\n".to_owned(),
        "RequestMemory = 99999\n\nRequestMemory = 7000\nJobUniverse = 7\n\n".to_owned(),
    ];
    let folder = Folder::with(&[("history", &history.concat())]);
    let result = stdout(folder.init(&["--history", "history", "--format", "json"]));
    let result: Value = serde_json::from_str(&result).unwrap();
    let counts =
        ["jobs", "covered", "too_large"].map(|key| result["history"][key].as_u64().unwrap());
    assert_eq!(counts, [54, 53, 1]);
    let policy: Value = toml::from_str(result["policy"].as_str().unwrap()).unwrap();
    assert_eq!(policy["group"][0]["types"], json!(["1c-2gb", "2c-4gb", "1c-8gb"]));
}

#[test]
fn a_history_of_something_else_is_refused() {
    let folder = Folder::with(&[("empty", "")]);
    for file in [SLOTS, "empty", "absent"] {
        assert!(refusal(folder.init(&["--history", file])).contains(file));
    }
}

#[test]
fn imported_shares_become_sizes_and_counts_become_home() {
    let folder = Folder::with(&[
        ("a.conf", "slot_type_1 = c=1/2, m=75%\nSLOT_TYPE_2 = cpus=1\nSLOT_TYPE_3 = 100%\n"),
        ("b.conf", "NUM_SLOTS_TYPE_1 = 1\nNUM_SLOTS_TYPE_2 = 2\n"),
    ]);
    let policy = folder.policy(&["--import", "a.conf", "--import", "b.conf"]);
    assert_eq!(policy["group"][0]["types"], json!(["2c-6gb", "1c-1gb", "4c-8gb"]));
    assert_eq!(policy["group"][0]["home"], json!({ "2c-6gb": 1, "1c-1gb": 2 }));
}

#[test]
fn an_auto_type_with_no_memory_left_is_refused_before_anything_is_written() {
    let config = "SLOT_TYPE_1 = cpus=1, mem=50%\nNUM_SLOTS_TYPE_1 = 2\n\
                  SLOT_TYPE_2 = cpus=1, mem=auto\nNUM_SLOTS_TYPE_2 = 1\n";
    let folder = Folder::with(&[("slots.conf", config), ("other.conf", "START = true\n")]);
    let error = refusal(folder.init(&["--import", "slots.conf", "-o", "p.toml"]));
    assert!(error.contains("slots.conf:3:1") && error.contains("`auto`"), "{error}");
    assert!(
        refusal(folder.init(&["--import", "other.conf", "-o", "p.toml"]))
            .contains("no SLOT_TYPE_n")
    );
    assert_eq!(folder.read("p.toml"), None);
}

/// `init --import` on a folder of `tests/data/cases`.
fn import_case(name: &str) -> Output {
    let [slots, jobs, config] = ["slots.long", "jobs.long", "site.conf"]
        .map(|file| format!("{}/tests/data/cases/{name}/{file}", env!("CARGO_MANIFEST_DIR")));
    Folder::with(&[]).run(&["init", "--slots", &slots, "--jobs", &jobs, "--import", &config])
}

#[test]
fn a_whole_machine_slot_on_doubled_totals_is_imported_at_the_size_of_the_hardware() {
    let policy: Value = toml::from_str(&stdout(import_case("import-wholemachine"))).unwrap();
    assert_eq!(policy["group"][0]["home"], json!({ "1c-2000mb": 4, "4c-8000mb": 1 }), "{policy}");
}

#[test]
fn settings_that_the_startd_runs_together_are_read_so_and_named() {
    let output = import_case("import-mixed-separators");
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(stdout(output).contains("partitionable"));
    let said = Vec::from_iter(said.split_whitespace()).join(" ");
    let warning = "site.conf:2: the startd takes `cpus=1/64 ram=1/4096` for one setting";
    assert_eq!(said.matches(warning).count(), 1, "{said}");
}
