//! The daemons: a `condor_master` for the central manager, and one for each node or extra schedd.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use tempfile::TempDir;

use super::{Format, OUR_FILE, free_port, wait_for, wait_until};

/// Stock HTCondor, but on loopback, for one user, and with its timers shortened.
///
/// The procd stays on. Without it a startd tracks its jobs' processes itself, and crashes when one
/// that it has seen is still alive but is missing from its next reading of the family.
const COMMON: &str = "
RELEASE_DIR = /usr
LIB = /usr/lib/condor
LIBEXEC = /usr/libexec/condor
LOCK = $(LOCAL_DIR)/log
RUN = $(LOCAL_DIR)/log
LOCAL_CONFIG_DIR = $(LOCAL_DIR)/config.d
CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
USE_SHARED_PORT = false
ENABLE_KERNEL_TUNING = false
BASE_CGROUP =
RUNBENCHMARKS = false
JAVA =
SINGULARITY =
DOCKER =
FILETRANSFER_PLUGINS =
ENABLE_URL_TRANSFERS = false
MOUNT_UNDER_SCRATCH =
PREEN =
MAIL = /bin/true
UID_DOMAIN = test
TRUST_UID_DOMAIN = true
FILESYSTEM_DOMAIN = test
SEC_USE_FAMILY_SESSION = false
SEC_DEFAULT_AUTHENTICATION = required
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
SEC_READ_AUTHENTICATION = optional
SEC_CLIENT_AUTHENTICATION = optional
SEC_CLIENT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = $(USERNAME)@*
ALLOW_DAEMON = $(USERNAME)@*
ALLOW_NEGOTIATOR = $(USERNAME)@*
ALLOW_ADMINISTRATOR = $(USERNAME)@*
ALLOW_CONFIG = $(USERNAME)@*
NEGOTIATOR_INTERVAL = 3
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 3
SCHEDD_MIN_INTERVAL = 1
MASTER_BACKOFF_CONSTANT = 1
MASTER_BACKOFF_CEILING = 3
";

/// How often a startd tells the collector of itself when nothing has changed, in seconds.
pub const UPDATE_INTERVAL: u64 = 10;

/// A fenced startd restarts by itself at an update, which a slow controller must not lose to.
pub const NO_EARLY_RESTART: &str = "UPDATE_INTERVAL = 300";

pub struct Pool {
    dir: TempDir,
    port: u16,
    masters: Vec<Child>,
    /// That of the files that [`Self::enrol`] installs.
    pub format: Format,
    /// Each node's name, with its cores and megabytes.
    pub(super) nodes: BTreeMap<String, (u64, u64)>,
}

impl Pool {
    /// A collector, a negotiator and one schedd.
    pub fn start() -> Self {
        Self::start_with("")
    }

    pub fn of_format(format: Format) -> Self {
        let mut pool = Self::start();
        pool.format = format;
        pool
    }

    /// `config` is added to the central manager's.
    pub fn start_with(config: &str) -> Self {
        let keep = std::env::var_os("SLOTWRIGHT_LIVE_KEEP").is_some();
        let dir = tempfile::Builder::new().prefix("pool").disable_cleanup(keep).tempdir().unwrap();
        println!("the pool is in {}", dir.path().display());
        let port = free_port();
        let (masters, nodes) = Default::default();
        let mut pool = Self { dir, port, masters, format: Format::Two, nodes };
        pool.configure("central", "COLLECTOR, NEGOTIATOR, SCHEDD", config);
        pool.launch("central");
        wait_until("the collector", || pool.try_tool("condor_status", &["-any"]).status.success());
        pool.wait_for_schedd("central");
        if pool.tool("condor_config_val", &["DAEMON_LIST"]).contains("NEGOTIATOR") {
            let names = || pool.try_tool("condor_status", &["-negotiator", "-af", "Name"]).stdout;
            wait_until("the negotiator", || !names().is_empty());
            pool.introduce("central");
        }
        pool
    }

    /// Starts a node, and does not wait for it. `site` is its admin's own config, and `enrolment`
    /// is the output of `node-config`, or empty. With neither it has one partitionable slot.
    pub fn add_node(&mut self, name: &str, cpus: u64, memory: u64, site: &str, enrolment: &str) {
        let size = format!(
            "NUM_CPUS = {cpus}\nMEMORY = {memory}\nSTARTER_JOB_ENVIRONMENT = \"NODE={name}\"\n"
        );
        self.configure(name, "STARTD", &(size + site));
        self.install(name, OUR_FILE, enrolment);
        self.nodes.insert(name.to_owned(), (cpus, memory));
        self.launch(name);
    }

    /// Starts another schedd, for [`super::Job::via`].
    pub fn add_schedd(&mut self, name: &str) {
        self.configure(name, "SCHEDD", "");
        self.launch(name);
        self.wait_for_schedd(name);
        self.introduce(name);
    }

    /// A schedd blocks while it first authenticates to the negotiator. If the negotiator is calling
    /// it just then, both stall for 20 s, and a `condor_submit` meanwhile fails. With no job in the
    /// queue yet, the negotiator has no cause to call.
    fn introduce(&self, schedd: &str) {
        self.command_on(schedd, "condor_reschedule").output().unwrap();
    }

    fn wait_for_schedd(&self, name: &str) {
        let names = || self.try_tool("condor_status", &["-schedd", "-af", "Machine"]).stdout;
        wait_until("the schedd", || String::from_utf8_lossy(&names()).lines().any(|it| it == name));
    }

    /// Waits until the collector has every node's slots, none of them still in the Owner state.
    pub fn wait_for_nodes(&self) {
        for name in self.nodes.keys() {
            wait_until(&format!("node {name}"), || {
                let of = format!("Machine == \"{name}\" && State != \"Owner\"");
                let all = self.tool("condor_status", &["-constraint", &of, "-af", "TotalSlots"]);
                all.lines().next().and_then(|it| it.parse().ok()) == Some(all.lines().count())
            });
        }
    }

    /// Writes a file in a host's `config.d`, where the site's own is `50-site.conf`.
    pub fn install(&self, host: &str, file: &str, text: &str) {
        fs::write(self.path(host).join("config.d").join(file), format!("{text}\n")).unwrap();
    }

    fn configure(&self, host: &str, daemons: &str, site: &str) {
        let home = self.path(host);
        for folder in ["log", "spool", "execute", "config.d"] {
            fs::create_dir_all(home.join(folder)).unwrap();
        }
        let config = format!(
            "LOCAL_DIR = {}\nNETWORK_HOSTNAME = {host}\nCOLLECTOR_HOST = 127.0.0.1:{}\n\
             DAEMON_LIST = MASTER, {daemons}\nUPDATE_INTERVAL = {UPDATE_INTERVAL}\n{COMMON}",
            home.display(),
            self.port,
        );
        fs::write(home.join("condor_config"), config).unwrap();
        self.install(host, "50-site.conf", site);
    }

    fn launch(&mut self, host: &str) {
        let master = self.command_on(host, "condor_master").arg("-f").stdout(Stdio::null()).spawn();
        self.masters.push(master.expect("no condor_master: run the live tests with scripts/live"));
    }

    /// A path in the pool's own folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A command that sees this pool, as on its central manager.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        self.command_on("central", program)
    }

    pub fn command_on(&self, host: &str, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env("CONDOR_CONFIG", self.path(host).join("condor_config"));
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command
    }

    pub fn try_tool(&self, program: &str, args: &[&str]) -> Output {
        self.command(program).args(args).output().unwrap()
    }

    #[track_caller]
    pub fn tool(&self, program: &str, args: &[&str]) -> String {
        stdout(self.command(program).args(args))
    }

    /// A line for each of a node's slots, from the startd itself. None if it does not answer.
    pub fn slots(&self, node: &str, expressions: &[&str]) -> Vec<String> {
        let address = self.address(node);
        if address.is_empty() {
            return Vec::new();
        }
        let args = [&["-direct", &address, "-af"], expressions].concat();
        let output = self.try_tool("condor_status", &args);
        String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect()
    }

    /// The memory of each of a node's slots, smallest first.
    pub fn memories(&self, node: &str) -> Vec<u64> {
        let mut all: Vec<_> =
            self.slots(node, &["Memory"]).iter().flat_map(|it| it.parse()).collect();
        all.sort_unstable();
        all
    }

    /// Where the node's startd listens. Empty while there is none.
    pub fn address(&self, node: &str) -> String {
        let file = fs::read_to_string(self.path(node).join("log/.startd_address"));
        file.unwrap_or_default().lines().next().unwrap_or_default().to_owned()
    }

    /// How many times the node's startd has started.
    pub fn starts(&self, node: &str) -> usize {
        self.log(node, "MasterLog").matches("/condor_startd\", pid").count()
    }

    pub fn log(&self, host: &str, name: &str) -> String {
        fs::read_to_string(self.path(host).join("log").join(name)).unwrap_or_default()
    }

    pub fn reconfig(&self, node: &str) {
        self.tool("condor_reconfig", &["-addr", &self.address(node), "-daemon", "startd"]);
    }

    /// Adds settings to the central manager's, and waits until its daemons have read them.
    pub fn configure_central(&self, lines: &str) {
        let file = "90-later.conf";
        let before = fs::read_to_string(self.path("central/config.d").join(file));
        self.install("central", file, &(before.unwrap_or_default() + lines));
        for log in ["NegotiatorLog", "SchedLog"] {
            let count = || self.log("central", log).matches("Got SIGHUP").count();
            let (before, text) = (count(), self.log("central", log));
            let pid = text.rsplit("** PID = ").next().unwrap().split_whitespace().next().unwrap();
            stdout(self.command("sh").args(["-c", "kill -HUP $0", pid]));
            wait_until("the reconfig", || count() > before);
        }
    }

    pub fn version(&self) -> [u32; 3] {
        let banner = self.tool("condor_version", &[]);
        let parts = banner.split(' ').nth(1).unwrap().split('.');
        parts.map(|part| part.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
    }

    /// What a startd logs of a claim that was matched while its slot was open and came too late.
    /// Before 24.0 it accepts the claim and then gives it up. From then on it refuses the claim.
    pub fn late_claim(&self, before_24: &'static str) -> &'static str {
        if self.version() < [24, 0, 0] { before_24 } else { "Slot Requirements not satisfied" }
    }

    /// Restarts the node's startd peacefully, and waits for its slots.
    pub fn restart(&self, node: &str) {
        let (before, address) = (self.starts(node), self.address(node));
        self.tool("condor_restart", &["-peaceful", "-addr", &address, "-daemon", "startd"]);
        wait_for("the restart", before + 1, || self.starts(node));
        wait_until("the new slots", || !self.memories(node).is_empty());
    }

    fn print_logs(&self) {
        for host in self.nodes.keys().map(String::as_str).chain(["central"]) {
            let log = self.log(host, "MasterLog");
            log.lines().filter(|it| it.contains(" died ")).for_each(|it| println!("{host}: {it}"));
        }
        let nodes = self.nodes.keys().map(|node| format!("{node}/log/StartLog"));
        for name in nodes.chain(["controller.log", "ledger"].map(str::to_owned)) {
            let text = fs::read_to_string(self.path(&name)).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            println!("--- {name}\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
        // At SIGQUIT a master ends its daemons and their jobs. SIGKILL would orphan them.
        for master in &self.masters {
            let pid = master.id().to_string();
            let _ = Command::new("sh").args(["-c", "kill -QUIT $0", &pid]).status();
        }
        for master in &mut self.masters {
            let _ = master.wait();
        }
    }
}

/// What a command prints. It must succeed.
#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    assert!(status.success(), "{command:?}: {status}\n{stdout}{stderr}");
    stdout
}
