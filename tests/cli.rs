//! The conventions that every command keeps.

use std::process::{Command, Output};

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
    command.args(args).env_remove("SLOTWRIGHT_POLICY").env_remove("CLICOLOR_FORCE");
    command
}

fn run(args: &[&str]) -> Output {
    command(args).output().unwrap()
}

fn stdout(args: &[&str]) -> String {
    let output = run(args);
    assert!(output.status.success() && output.stderr.is_empty(), "{args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The commands that `--help` lists.
fn commands() -> Vec<String> {
    let help = stdout(&["--help"]);
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let names = listed.filter_map(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|name| *name != "help").map(str::to_owned).collect();
    assert!(names.iter().any(|name| name == "init"), "{help}");
    names
}

#[test]
fn the_version_is_the_packages() {
    assert_eq!(stdout(&["--version"]), format!("slotwright {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn every_commands_help_has_examples_and_fits_80_columns() {
    for name in commands() {
        let help = stdout(&[&name, "--help"]);
        assert!(help.contains("Example") && help.contains(&format!("slotwright {name}")), "{help}");
        assert!(
            help.lines().all(|line| line.chars().count() <= 80 || line.starts_with("Usage")),
            "{help}"
        );
    }
}

#[test]
fn bad_usage_exits_2_and_prints_nothing_on_stdout() {
    for args in [&[][..], &["inti"], &["init", "--nope"], &["completions", "csh"], &["man", "nope"]]
    {
        let output = run(args);
        assert_eq!(output.status.code(), Some(2), "{args:?}");
        assert!(output.stdout.is_empty() && !output.stderr.is_empty(), "{args:?}");
    }
}

#[test]
fn completions_know_the_commands_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        assert!(stdout(&["completions", shell]).contains("max-types"), "{shell}");
    }
}

#[test]
fn every_command_has_a_man_page() {
    let (root, folder) = (stdout(&["man"]), tempfile::tempdir().unwrap());
    stdout(&["man", "--into", folder.path().to_str().unwrap()]);
    assert!(root.contains(".TH slotwright 1"), "{root}");
    for name in commands() {
        let file = std::fs::read_to_string(folder.path().join(format!("slotwright-{name}.1")));
        assert!(root.contains(&name.replace('-', "\\-")), "{name}");
        assert!(file.unwrap().contains(".SH SYNOPSIS"), "{name}");
    }
    assert!(stdout(&["man", "init"]).contains("\\-\\-history"));
}

#[test]
fn a_reader_that_has_gone_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = command(&["schema"]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_exits_1() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = command(&["schema"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write to standard output"));
}

#[test]
fn logs_follow_their_flags_before_or_after_the_command() {
    let slots = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/pool/slots.json");
    let logs = |args: &[&str]| String::from_utf8(run(args).stderr).unwrap();
    let text = logs(&["init", "--slots", slots]);
    assert!(text.contains("INFO") && !text.contains('\u{1b}'), "{text}");
    assert_eq!(logs(&["init", "--slots", slots, "-q"]), "");
    for (file, level) in [(slots, "INFO"), ("absent.json", "ERROR")] {
        let lines = logs(&["--log-format", "json", "init", "--slots", file]);
        let lines: Vec<serde_json::Value> =
            lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(lines[0]["level"] == level && lines[0]["message"].is_string(), "{lines:?}");
    }
}

/// The file of one mode, for 4 cores and 8 GB, and its policy.
fn node_config(mode: &str) -> (String, String) {
    let policy = format!("{}/tests/data/release-1/{mode}.toml", env!("CARGO_MANIFEST_DIR"));
    let size = ["--cpus", "4", "--memory", "8GB", "-qq"];
    (stdout(&[&["node-config", "--policy", &policy, "--group", "all"], &size[..]].concat()), policy)
}

#[test]
fn a_node_file_says_what_it_takes_to_install_and_to_steer() {
    for (mode, install, access) in [
        ("partitionable", "and run condor_reconfig", "needs WRITE access"),
        ("overlay", "and restart the startd peacefully", "needs WRITE access"),
        ("static", "and restart the startd peacefully", "needs WRITE, CONFIG and ADMINISTRATOR"),
    ] {
        let (file, _) = node_config(mode);
        let heading = file.split("\n\n").next().unwrap();
        assert!(["format 2", install, access].iter().all(|it| heading.contains(it)), "{heading}");
        assert_eq!(file.contains("ENABLE_PERSISTENT_CONFIG"), mode == "static");
    }
}

#[test]
fn explain_shows_what_a_command_is_fed_in_a_form_that_a_shell_feeds_alike() {
    let ((file, policy), folder) = (node_config("partitionable"), tempfile::tempdir().unwrap());
    let ours = file.lines().filter(|it| it.starts_with("Slotwright") && !it.contains(['$', '\\']));
    let slot = |id: &str, more: &str| {
        format!(
            "Name = \"slot{id}@a\"\nMachine = \"a\"\nSlotID = 1\nMyAddress = \"<127.0.0.1:1>\"\n\
             MyCurrentTime = 9000\nTotalCpus = 4\nTotalMemory = 8192\nCpus = 2\nMemory = 4096\n\
             Disk = 9000\nRequirements = START\nStart = MY.SlotwrightGate\n{}\n{more}\n\n",
            Vec::from_iter(ours.clone()).join("\n")
        )
    };
    let slots = slot("1", "PartitionableSlot = true\nState = \"Unclaimed\"")
        + &slot(
            "1_1",
            "DynamicSlot = true\nState = \"Claimed\"\nJobStart = 8900\nRemoteUser = \"b@lab\"",
        );
    let job = "ClusterId = 1\nProcId = 0\nJobStatus = 1\nQDate = 100\nEnteredCurrentStatus = 100\n\
               User = \"$HOME's `id`@lab\"\nRequestCpus = 1\nRequestMemory = 6000\nRequestDisk = 1\n\
               Requirements = TARGET.Memory >= RequestMemory\n";
    let [slots, jobs] = [("slots", &*slots), ("jobs", job)].map(|(name, text)| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    });
    let explain = |format| {
        let files = ["--policy", &policy, "--slots", &slots, "--jobs", &jobs];
        stdout(&[&["explain", "a", "-qq", "--format", format], &files[..]].concat())
    };
    let answer: serde_json::Value = serde_json::from_str(&explain("json")).unwrap();
    let sent = serde_json::json!([["condor_update_machine_ad", "-name", "<127.0.0.1:1>"]]);
    assert_eq!(answer["commands"], sent, "{answer}");
    let input = answer["inputs"][0].as_str().unwrap();
    assert!(input.contains("SlotwrightAdmit = ") && input.contains("$HOME's `id`@lab"), "{input}");

    let text = explain("table");
    let pasted = text.split_once("would send:\n").unwrap().1;
    let script = format!(
        "condor_update_machine_ad() {{ while read -r it; do printf '%s\\n' \"$it\"; done; }}\n{pasted}"
    );
    let fed = Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(fed).unwrap(), input);
}
