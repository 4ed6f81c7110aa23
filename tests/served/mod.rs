//! A dry run that serves saved files on loopback, and the pools that it is given.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

pub const POLICY: &str = r#"
[control]
interval = "200ms"
min_wait = "0s"
max_changing = "50%"

[[slot_type]]
name = "slim"
cpus = 1
memory = "2GB"

[[slot_type]]
name = "fat"
cpus = 1
memory = "6GB"

[[group]]
name = "flexible"
match = "Flexible"
mode = "partitionable"

[[group]]
name = "carved"
mode = "static"
"#;

pub const ODD_NODE: &str = "-<img src=x onerror=alert(1)>'\"&.lab";
pub const ODD_USER: &str = "-<script>document.title='\"owned'</script>";

/// Every value that must never be shown has this in it.
pub const SECRET: &str = "hunter2";

const NOW: u64 = 1_798_200_000;

/// Writes `policy.toml`, and the `slots` and `jobs` of a partly busy pool with large jobs waiting.
pub fn write_pool(folder: &Path, nodes: usize) {
    let mut slots = String::new();
    for nth in 0..nodes {
        let name = if nth == 0 { ODD_NODE.to_owned() } else { format!("n{nth:05}.lab") };
        let (cores, flexible) = (if nth % 10 == 9 { 16 } else { 4 }, nth % 4 == 3);
        let busy = if nth == 0 { 0 } else { cores - (nth + 1) % 3 % if flexible { 2 } else { 3 } };
        let mut slot = |prefix: String, id: usize, kind: &str, size: usize, claimed: bool| {
            let state = if claimed { "Claimed" } else { "Unclaimed" };
            let (full, since) = (format!("{prefix}@{name}"), NOW - 600 * id as u64);
            writeln!(
                slots,
                "MyType = \"Machine\"\nName = {full:?}\nMachine = {name:?}\nSlotID = {id}\n\
                 SlotType = {kind:?}\nCpus = {size}\nMemory = {}\nDisk = 9999999\n\
                 TotalCpus = {cores}\nTotalMemory = {}\nState = {state:?}\nRequirements = true\n\
                 Flexible = {flexible}\nEnteredCurrentState = {since}\nMyCurrentTime = {NOW}\n\
                 ClaimId = \"<127.0.0.1:9>#1#2#{SECRET}\"\n",
                size * 2048,
                cores * 2048,
            )
            .unwrap();
        };
        if flexible {
            slot("slot1".to_owned(), 1, "Partitionable", cores - busy, false);
            (1..=busy).for_each(|child| slot(format!("slot1_{child}"), 1, "Dynamic", 1, true));
        } else {
            (1..=cores).for_each(|id| slot(format!("slot{id}"), id, "Static", 1, id <= busy));
        }
    }
    let mut jobs = String::new();
    for nth in 0..(nodes / 25).max(4) {
        let user = if nth == 0 { ODD_USER.to_owned() } else { format!("user{}", nth % 14) };
        let memory = if nth == 2 { 500_000 } else { 6000 };
        writeln!(
            jobs,
            "MyType = \"Job\"\nClusterId = {}\nProcId = 0\nJobStatus = 1\nJobUniverse = 5\n\
             Owner = {user:?}\nRequestCpus = 1\nRequestMemory = {memory}\nRequestDisk = 1\n\
             Requirements = TARGET.Memory >= RequestMemory\nServerTime = {NOW}\nQDate = {queued}\n\
             EnteredCurrentStatus = {queued}\nArgs = \"--password {SECRET}\"\n\
             Arguments = \"{SECRET}\"\nEnvironment = \"TOKEN=eyJ{SECRET}\"\n",
            nth + 101,
            queued = NOW - 9000 + 7 * nth as u64,
        )
        .unwrap();
    }
    for (name, text) in [("slots", &*slots), ("jobs", &jobs), ("policy.toml", POLICY)] {
        fs::write(folder.join(name), text).unwrap();
    }
}

/// The binary, in the folder, with none of the caller's settings.
pub fn slotwright(folder: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
    command.current_dir(folder).env_clear().args(args.split_whitespace());
    command
}

pub const DRY_RUN: &str = "run --dry-run --slots slots --jobs jobs --policy policy.toml";

/// Far longer than anything takes. Only a failure waits it out.
const PATIENCE: Duration = Duration::from_secs(600);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Its output goes to `out` and `log` in the folder. Dropping it is `kill -9`.
pub struct Served {
    pub child: Child,
    pub address: String,
}

impl Served {
    pub fn start(folder: &Path, mut command: Command) -> Self {
        let file = |name| File::create(folder.join(name)).unwrap();
        command.env("SLOTWRIGHT_LISTEN", "127.0.0.1:0").stdout(file("out")).stderr(file("log"));
        let mut served = Self { child: command.spawn().unwrap(), address: String::new() };
        wait_until("its address", || {
            let log = fs::read_to_string(folder.join("log")).unwrap();
            assert!(served.child.try_wait().unwrap().is_none(), "{log}");
            let found = log.split_once("http://").and_then(|(_, rest)| rest.split_once('/'));
            found.map(|(address, _)| served.address = address.to_owned()).is_some()
        });
        served
    }

    pub fn ready(self) -> Self {
        wait_until("the first plan", || self.ask("GET /readyz").starts_with("HTTP/1.0 200"));
        self
    }

    /// The whole reply, with its headers.
    pub fn ask(&self, request: &str) -> String {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
