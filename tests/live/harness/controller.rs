//! The `slotwright` binary, and wrappers round the tools by which a test stops it at an exact step.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::Value;

use super::{Format, Pool, stdout, wait_until};

pub const MODES: [&str; 3] = ["static", "overlay", "partitionable"];

/// The lease in [`policy`], in seconds.
pub const LEASE: u64 = 20;

/// One group, `workers`, with the types slim (2 GB) and fat (6 GB), and short times.
pub fn policy(mode: &str) -> String {
    format!(
        r#"
[control]
interval = "2s"
min_wait = "2s"
cooldown = "5s"
restore_after = "10s"
lease = "{LEASE}s"
timeout = "5m"
max_changing = "100%"

[[slot_type]]
name = "slim"
cpus = 1
memory = "2GB"

[[slot_type]]
name = "fat"
cpus = 1
memory = "6GB"

[[group]]
name = "workers"
mode = "{mode}"
"#
    )
}

/// The partitionable [`policy`], in which a fat slot has four cores.
pub fn with_a_wide_type() -> String {
    policy("partitionable").replace("cpus = 1\nmemory = \"6GB\"", "cpus = 4\nmemory = \"6GB\"")
}

/// `base` with a group for each node in place of its own. Each is named for its node, and has these
/// lines more.
pub fn with_groups<'a>(base: &str, nodes: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let group = |(name, lines)| {
        format!("[[group]]\nname = '{name}'\nmatch = 'Machine == \"{name}\"'\n{lines}\n")
    };
    let groups: String = nodes.into_iter().map(group).collect();
    base.split("[[group]]").next().unwrap().to_owned() + &groups
}

/// Runs the real tool. But the nth call whose arguments and input match the pattern first says so,
/// either before or after it does, and then waits for a lock that the test holds.
const WRAPPER: &str = r#"#!/bin/sh
PATH=${PATH#*:}
input=$(cat)
run() { printf '%s\n' "$input" | "${0##*/}" "$@"; }
read -r when nth pattern <"$0.trap"
case "$* $input" in
    $pattern) echo >>"$0.calls" ;;
    *) run "$@"; exit ;;
esac
[ "$(wc -l <"$0.calls")" = "$nth" ] || { run "$@"; exit; }
if [ "$when" = after ]; then run "$@" || exit; fi
: >"$0.sprung"
flock -s "$0.lock" true
if [ "$when" = before ] && [ -e "$0.go" ]; then run "$@"; fi
"#;

/// A place to stop a controller: `before` or `after` the nth call of a tool that matches a glob.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub when: &'static str,
    pub nth: usize,
    pub tool: &'static str,
    pub args: &'static str,
}

impl Stop {
    pub fn before(tool: &'static str) -> Self {
        Self { when: "before", nth: 1, tool, args: "*" }
    }

    pub fn after(tool: &'static str) -> Self {
        Self { when: "after", ..Self::before(tool) }
    }

    pub fn nth(self, nth: usize) -> Self {
        Self { nth, ..self }
    }

    pub fn matching(self, args: &'static str) -> Self {
        Self { args, ..self }
    }
}

/// A running `slotwright run`. Dropping it is `kill -9`.
pub struct Controller {
    child: Child,
    /// The wrapper's path, and the lock that it waits for.
    trap: Option<(PathBuf, File)>,
}

impl Controller {
    #[track_caller]
    pub fn wait_until_stopped(&self) {
        let (wrapper, _) = self.trap.as_ref().unwrap();
        wait_until("the controller to reach its stop", || {
            wrapper.with_extension("sprung").exists()
        });
    }

    pub fn resume(&self) {
        let (wrapper, lock) = self.trap.as_ref().unwrap();
        fs::write(wrapper.with_extension("go"), "").unwrap();
        lock.unlock().unwrap();
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Pool {
    /// A pool under [`policy`] whose one node, `a`, is enrolled and up.
    pub fn of_one(mode: &str) -> Self {
        Self::of_one_with(Format::Two, mode, "")
    }

    pub fn of_one_with(format: Format, mode: &str, site: &str) -> Self {
        let mut pool = Self::of_format(format);
        pool.set_policy(&policy(mode));
        pool.enrol("a", site);
        pool.wait_for_nodes();
        pool
    }

    /// Writes the file that [`Self::slotwright`] passes as `--policy`.
    pub fn set_policy(&self, text: &str) {
        fs::write(self.path("policy.toml"), text).unwrap();
    }

    /// The binary, with these arguments and the pool's policy.
    pub fn slotwright(&self, args: &[&str]) -> Command {
        let mut command = self.binary();
        command.args(args).arg("--policy").arg(self.path("policy.toml"));
        command
    }

    #[track_caller]
    pub fn plan(&self) -> Value {
        serde_json::from_str(&stdout(&mut self.slotwright(&["plan", "--format", "json"]))).unwrap()
    }

    /// One of `doctor`'s checks.
    pub fn doctor(&self, name: &str) -> Value {
        let output = self.slotwright(&["doctor", "--format", "json"]).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let mut checks = report["checks"].as_array().unwrap().iter();
        checks.find(|check| check["name"] == name).cloned().unwrap_or_default()
    }

    /// Gives the central manager the setting that a check's first mend ends with.
    pub fn apply_mend(&self, check: &Value) {
        let mend = check["findings"][0]["mend"].as_str().unwrap();
        self.configure_central(mend.rsplit('`').nth(1).unwrap());
    }

    /// The file that enrols a node of this size in the group `workers`.
    #[track_caller]
    pub fn node_config(&self, cpus: u64, memory: u64) -> String {
        let size = ["--cpus", &cpus.to_string(), "--memory", &memory.to_string()];
        stdout(self.slotwright(&["node-config", "--group", "workers"]).args(size))
    }

    /// The file for a node of 4 cores and 8 GB in one of the groups of [`with_groups`].
    #[track_caller]
    pub fn config_of_group(&self, name: &str) -> String {
        let args = ["node-config", "--group", name, "--cpus", "4", "--memory", "8GB"];
        stdout(&mut self.slotwright(&args))
    }

    /// Starts an enrolled node of 4 cores and 8 GB, and does not wait for it.
    pub fn enrol(&mut self, name: &str, site: &str) {
        self.add_node(name, 4, 8192, site, &self.enrolment());
    }

    /// Starts `slotwright run` with these flags, and with no memory of any earlier controller.
    pub fn controller(&self, flags: &[&str]) -> Controller {
        Controller { child: self.run_command(flags).0.spawn().unwrap(), trap: None }
    }

    /// Starts `slotwright run` with the state folder that [`Self::admin`] uses.
    pub fn lasting_controller(&self) -> Controller {
        let mut command = self.logged(self.slotwright(&["run"]));
        command.arg("--state-dir").arg(self.path("state"));
        Controller { child: command.spawn().unwrap(), trap: None }
    }

    /// What a command prints when it is given that folder, and no policy.
    #[track_caller]
    pub fn admin(&self, args: &[&str]) -> String {
        stdout(self.binary().args(args).arg("--state-dir").arg(self.path("state")))
    }

    /// Starts a controller that will hang at `stop`.
    pub fn controller_stopping(&self, stop: Stop) -> Controller {
        let (mut command, dir) = self.run_command(&[]);
        let wrapper = dir.join(stop.tool);
        fs::write(&wrapper, WRAPPER).unwrap();
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        let trap = format!("{} {} {}\n", stop.when, stop.nth, stop.args);
        fs::write(wrapper.with_extension("trap"), trap).unwrap();
        let lock = File::create(wrapper.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        command.env("PATH", format!("{}:{}", dir.display(), std::env::var("PATH").unwrap()));
        Controller { child: command.spawn().unwrap(), trap: Some((wrapper, lock)) }
    }

    /// What all of the pool's controllers have printed.
    pub fn controller_log(&self) -> String {
        fs::read_to_string(self.path("controller.log")).unwrap_or_default()
    }

    fn run_command(&self, flags: &[&str]) -> (Command, PathBuf) {
        let dir = tempfile::tempdir_in(self.path("")).unwrap().keep();
        let mut command = self.logged(self.slotwright(&["run"]));
        command.args(flags).arg("--state-dir").arg(dir.join("state"));
        (command, dir)
    }

    fn logged(&self, mut command: Command) -> Command {
        let log = File::options().create(true).append(true).open(self.path("controller.log"));
        let log = log.unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        command
    }

    fn binary(&self) -> Command {
        let binary = std::env::var_os("SLOTWRIGHT_BIN");
        self.command(binary.unwrap_or(env!("CARGO_BIN_EXE_slotwright").into()))
    }
}
