//! One pool as each version of HTCondor shows it: the stand-ins for its tools, and the right answers.
//! `tests/live/record.rs` sets that pool up.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};

pub const TOOL: &str = include_str!("../data/recorded/tool");

/// Puts `script` in `dir` under each tool's name, and returns a `PATH` that finds it first.
pub fn stand_in(dir: &Path, script: &str) -> String {
    fs::write(dir.join("tool"), script).unwrap();
    fs::set_permissions(dir.join("tool"), fs::Permissions::from_mode(0o755)).unwrap();
    for tool in ["status", "q", "qusers", "userprio", "config_val"] {
        symlink("tool", dir.join(format!("condor_{tool}"))).unwrap();
    }
    format!("{}:{}", dir.display(), std::env::var("PATH").unwrap())
}

/// The plan's row for a user's jobs of this size.
pub fn row<'a>(plan: &'a Value, user: &str, memory: u64) -> &'a Value {
    let mut rows = plan["demand"].as_array().unwrap().iter();
    let row = rows.find(|row| row["user"] == user && row["memory_mb"] == memory);
    row.unwrap_or_else(|| panic!("no row for {user} in {plan:#}"))
}

#[track_caller]
pub fn check(version: [u32; 3], plan: &Value, snapshot: &Value) {
    let accounting = &snapshot["accounting"];
    assert!(accounting["priorities"]["ann@test"].as_f64() > Some(2000.0), "{accounting}");
    assert_eq!(accounting["limits"], json!({"matlab": 0.0}));
    assert_eq!(accounting["groups"]["bio"], json!({"room": 0.0}));
    let stock = json!({"by_rank": true, "by_priority": false, "rank_first": true});
    assert_eq!((&accounting["preemption"], &accounting["unread"]), (&stock, &json!([])));

    let held_back = |user| row(plan, user, 6000)["held_back"].as_str().unwrap_or_default();
    assert!(held_back("ann@test").contains("concurrency limit matlab"), "{plan:#}");
    assert!(held_back("bio.bo@test").contains("quota of bio"), "{plan:#}");
    let behind = if version >= [25, 11, 0] { "not_offered" } else { "blocked" };
    assert_eq!(row(plan, "cy@test", 6000)["verdict"], behind);

    let evicts = version >= [25, 10, 0];
    assert_eq!(plan["changes"].as_array().unwrap().len(), usize::from(!evicts), "{plan:#}");
    assert_eq!(plan["left_alone"].to_string().contains("checkpoints itself"), evicts);
}
