//! A pool and a controller on which faults can be inflicted. Each fault lasts as long as its value.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use crate::harness::*;

const TOOLS: [&str; 7] =
    ["status", "q", "update_machine_ad", "config_val", "reconfig", "drain", "restart"];

/// What a controller of every mode and format needs.
pub const ALL_RIGHTS: &[&str] = &["READ", "WRITE", "CONFIG", "ADMINISTRATOR"];

/// Runs the real tool, unless its command line matches the glob in the file `hang`.
const WRAPPER: &str = r#"#!/bin/sh
PATH=${PATH#*:}
if read -r pattern 2>/dev/null <"${0%/*}/hang"; then
    case "${0##*/} $*" in $pattern) echo $$ >>"${0%/*}/hung"; exec sleep 3600 ;; esac
fi
exec "${0##*/}" "$@"
"#;

/// [`policy`], with a time-out that a test can wait for and a lease that outlasts it.
pub fn impatient_policy(mode: &str) -> String {
    let text = policy(mode).replace("timeout = \"5m\"", "timeout = \"15s\"");
    text.replace(&format!("lease = \"{LEASE}s\""), &format!("lease = \"{LONG_LEASE}s\""))
}

pub const LONG_LEASE: u64 = 40;

pub struct Fault<'a>(Box<dyn FnMut() + 'a>);

impl<'a> Fault<'a> {
    fn until(end: impl FnMut() + 'a) -> Self {
        Self(Box::new(end))
    }
}

impl Drop for Fault<'_> {
    fn drop(&mut self) {
        (self.0)();
    }
}

impl Pool {
    pub fn token_grant(&self) -> String {
        self.token_grant_of(ALL_RIGHTS)
    }

    /// Config by which a node gives the controller's token this access. The first call makes the
    /// token, with no other.
    pub fn token_grant_of(&self, levels: &[&str]) -> String {
        if !self.path("key").exists() {
            fs::create_dir(self.path("tokens")).unwrap();
            self.write_private("key", "the pool's signing key");
            self.write_private("stranger", "another pool's signing key");
            self.issue_token("key", levels);
        }
        let grant = |level| format!("STARTD.ALLOW_{level} = $(ALLOW_{level}) slotwright@test\n");
        format!(
            "TRUST_DOMAIN = test\nSEC_TOKEN_POOL_SIGNING_KEY_FILE = {}\n\
             SEC_DEFAULT_AUTHENTICATION_METHODS = FS, IDTOKENS\n{}",
            self.path("key").display(),
            levels.iter().map(grant).collect::<String>(),
        )
    }

    /// Replaces the controller's token.
    pub fn issue_token(&self, key: &str, levels: &[&str]) {
        let mut create = self.command("condor_token_create");
        create.env("_CONDOR_SEC_TOKEN_POOL_SIGNING_KEY_FILE", self.path(key));
        create.env("_CONDOR_TRUST_DOMAIN", "test").args(["-identity", "slotwright@test"]);
        create.args(levels.iter().flat_map(|level| ["-authz", level]));
        self.write_private("token", &stdout(&mut create));
        fs::rename(self.path("token"), self.path("tokens/token")).unwrap();
    }

    fn write_private(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o600)).unwrap();
    }

    /// As [`Self::slotwright`], with the token as its only way to prove who it is.
    pub fn slotwright_by_token(&self, args: &[&str]) -> Command {
        let mut command = self.slotwright(args);
        command.env("_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS", "IDTOKENS");
        command.env("_CONDOR_SEC_TOKEN_DIRECTORY", self.path("tokens"));
        command
    }

    pub fn refuse_token(&self) -> Fault<'_> {
        let token = self.path("tokens/token");
        fs::copy(&token, self.path("honoured")).unwrap();
        self.issue_token("stranger", ALL_RIGHTS);
        Fault::until(move || fs::rename(self.path("honoured"), &token).unwrap())
    }

    /// Has a host's master stop one daemon, such as `-collector`.
    pub fn stop_daemon<'a>(&'a self, host: &'a str, daemon: &'a str) -> Fault<'a> {
        stdout(self.command_on(host, "condor_off").args(["-fast", daemon]));
        Fault::until(move || drop(self.command_on(host, "condor_on").arg(daemon).output()))
    }

    /// A frozen daemon answers nobody, while its jobs run on. Like a host behind a broken link, it
    /// later gets the commands that were sent meanwhile.
    pub fn freeze<'a>(&'a self, host: &'a str, daemon: &'a str) -> Fault<'a> {
        self.signal(host, daemon, "-STOP");
        Fault::until(move || self.signal(host, daemon, "-CONT"))
    }

    /// The node's startd stops updating the collector, whose ads of it stay as they are now.
    pub fn withhold_updates<'a>(&'a self, node: &'a str) -> Fault<'a> {
        let of_node = format!("Machine == \"{node}\"");
        let known = || self.tool("condor_status", &["-constraint", &of_node, "-af", "State"]);
        let sorted = |mut states: Vec<String>| {
            states.sort();
            states
        };
        wait_until("the collector to be up to date", || {
            sorted(known().lines().map(Into::into).collect())
                == sorted(self.slots(node, &["State"]))
        });
        let configure = move |lines| {
            let before = self.reconfigs(node);
            self.install(node, "zz-collector.conf", lines);
            self.reconfig(node);
            wait_until("the reconfig", || self.reconfigs(node) > before);
        };
        configure("STARTD.COLLECTOR_HOST =");
        Fault::until(move || {
            if !std::thread::panicking() {
                configure("")
            }
        })
    }

    pub fn signal(&self, host: &str, daemon: &str, signal: &str) {
        let log = self.log(host, "MasterLog");
        let started = |line: &&str| line.contains("Started DaemonCore") && line.contains(daemon);
        let pid = log.lines().rfind(started).unwrap().rsplit(' ').next().unwrap();
        stdout(Command::new("sh").args(["-c", "kill $0 $1", signal, pid]));
    }

    /// Waits until a node of 4 cores and 8 GB is at home, with no lease and no fence.
    #[track_caller]
    pub fn wait_until_in_service(&self, node: &str) {
        wait_until(&format!("{node} to be in service"), || {
            let whole = "Memory == (PartitionableSlot =?= true ? 8192 : 2048)";
            let open = format!("SlotWeight == 0 || ({whole} && State == \"Unclaimed\")");
            let slots = self.slots(node, &[&open]);
            !slots.is_empty()
                && slots.iter().all(|it| it == "true")
                && self.terms(node) == Terms::None
        });
    }
}

/// A running `slotwright run` that has a token, a state folder and a status port.
pub struct Sidecar {
    child: Child,
    dir: PathBuf,
    port: u16,
}

impl Sidecar {
    pub fn start(pool: &Pool) -> Self {
        let dir = tempfile::tempdir_in(pool.path("")).unwrap().keep();
        for tool in TOOLS {
            let wrapper = dir.join(format!("condor_{tool}"));
            fs::write(&wrapper, WRAPPER).unwrap();
            fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let port = free_port();
        let run = pool.slotwright_by_token(&["run", "--listen", &format!("127.0.0.1:{port}")]);
        // With the signal ignored, a write past the limit on file size fails as on a full disk.
        let mut command = pool.command("sh");
        command.args(["-c", "trap '' XFSZ; exec \"$0\" \"$@\""]).arg(run.get_program());
        command.args(run.get_args()).arg("--state-dir").arg(dir.join("state"));
        command.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("PATH", format!("{}:{}", dir.display(), std::env::var("PATH").unwrap()));
        let log = File::options().create(true).append(true).open(pool.path("controller.log"));
        let log = log.unwrap();
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let sidecar = Self { child, dir, port };
        wait_until("the controller's first poll", || sidecar.is_ready());
        sidecar
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn answers_ok(&self, path: &str) -> bool {
        let mut reply = String::new();
        let asked = TcpStream::connect(("127.0.0.1", self.port)).and_then(|mut stream| {
            write!(stream, "GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")?;
            stream.read_to_string(&mut reply)
        });
        asked.is_ok() && reply.split(' ').nth(1) == Some("200")
    }

    pub fn is_alive(&self) -> bool {
        self.answers_ok("/healthz")
    }

    pub fn is_ready(&self) -> bool {
        self.answers_ok("/readyz")
    }

    /// Every call whose command line matches the glob hangs.
    pub fn hang(&self, pattern: &str) -> Fault<'_> {
        fs::write(self.dir.join("hang"), format!("{pattern}\n")).unwrap();
        Fault::until(|| fs::remove_file(self.dir.join("hang")).unwrap())
    }

    /// For each call that has hung, whether its process is still there, even as a zombie.
    pub fn hung(&self) -> Vec<bool> {
        let pids = fs::read_to_string(self.dir.join("hung")).unwrap_or_default();
        pids.lines().map(|pid| fs::exists(format!("/proc/{pid}")).unwrap()).collect()
    }

    /// No write to a file succeeds, its log included. A test cannot mount a disk to fill.
    pub fn fill_disk(&self) -> Fault<'_> {
        let pid = self.pid().to_string();
        let limit = move |to| drop(stdout(Command::new("prlimit").args(["--pid", &pid, to])));
        limit("--fsize=0:");
        Fault::until(move || limit("--fsize=unlimited:"))
    }

    pub fn state_bytes(&self) -> u64 {
        let files = fs::read_dir(self.dir.join("state")).unwrap().flatten();
        files.flat_map(|file| file.metadata()).filter(|it| it.is_file()).map(|it| it.len()).sum()
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
