//! What the tools of each version printed for one pool gives the right plan.

mod scene;

use std::path::{Path, PathBuf};
use std::process::Command;

use scene::{TOOL, check, row, stand_in};
use serde_json::Value;

fn recording(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/recorded").join(version)
}

/// The plan and the snapshot.
fn replay(version: &str, script: &str) -> [Value; 2] {
    let dir = tempfile::tempdir().unwrap();
    let path = stand_in(dir.path(), script);
    [&["plan", "--format", "json"][..], &["snapshot"]].map(|args| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
        command.args(args).arg("--policy").arg(recording("policy.toml"));
        let output = command.env("PATH", &path).env("RECORDING", recording(version)).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    })
}

#[test]
fn priorities_limits_quotas_and_windows_are_read_on_every_version() {
    for version in [[23, 9, 6], [24, 0, 23], [25, 0, 13], [25, 14, 0]] {
        let [plan, snapshot] = replay(&version.map(|it| it.to_string()).join("."), TOOL);
        check(version, &plan, &snapshot);
    }
}

#[test]
fn a_report_with_an_ad_for_each_user_gives_priorities_and_the_plan_says_that_limits_are_lost() {
    let script =
        TOOL.replace("${_CONDOR_USERPRIO_USE_NEGOTIATOR_MODULAR_QUERY:-default}", "default");
    let script = script.replace("kind=refused", "exit 0");
    let [plan, snapshot] = replay("25.14.0", &script);
    assert!(snapshot["accounting"]["priorities"]["ann@test"].as_f64() > Some(2000.0));
    assert!(row(&plan, "bio.bo@test", 6000)["held_back"].to_string().contains("quota of bio"));
    assert!(plan["pool"]["warnings"].to_string().contains("concurrency limits cannot be read"));
}

#[test]
fn a_schedd_whose_settings_cannot_be_read_is_taken_to_have_the_default_window_and_that_is_said() {
    let [plan, _] = replay("25.14.0", &TOOL.replace("kind=schedd-config", "exit 1"));
    assert_eq!(row(&plan, "cy@test", 6000)["verdict"], "not_offered");
    assert!(plan["pool"]["warnings"].to_string().contains("a schedd's limits cannot be read"));
}

#[test]
fn a_file_that_evicts_checkpointing_jobs_gets_a_lease_only_if_it_is_known_that_none_runs() {
    for (running, changes) in [("exit 0", 1), ("exit 1", 0)] {
        let script = TOOL.replace("kind=running", running);
        let [plan, _] = replay("25.14.0", &script);
        assert_eq!(plan["changes"].as_array().unwrap().len(), changes, "{plan:#}");
    }
}
