//! Jobs, and the two records of them: HTCondor's job log, and a ledger that they write themselves.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Pool, stdout, wait_for, wait_until};

/// Notes its start and its end in the ledger, around the command that it is given.
const WRAPPER: &str = r#"#!/bin/sh
entry="$2 $NODE $_CONDOR_SLOT $3 $4" ledger=$1
shift 4
echo "+ $entry" >>"$ledger"
"$@"
echo "- $entry" >>"$ledger"
"#;

/// The same for a job that checkpoints itself each second, until it can have the lock `$7`.
const CHECKPOINTING_WRAPPER: &str = r#"#!/bin/sh
entry="$2 $NODE $_CONDOR_SLOT $3 $4"
[ -e started ] || echo "+ $entry" >>"$1"
: >started
if flock -w 1 -s "$7" true; then
    echo "- $entry" >>"$1"
    exit
fi
echo "$_CONDOR_SLOT" >>"$7.checkpoints"
exit 85
"#;

/// What to submit. By default, one job of one core that runs until [`Batch::finish`].
#[derive(Clone)]
pub struct Job {
    cpus: u64,
    memory: u64,
    count: usize,
    seconds: Option<u64>,
    schedd: String,
    lines: String,
    wrapper: &'static str,
    /// What runs the job's work, which it gets as its arguments.
    around: String,
}

impl Job {
    pub fn of(memory: u64) -> Self {
        let (schedd, (lines, around)) = ("central".to_owned(), Default::default());
        Self { cpus: 1, memory, count: 1, seconds: None, schedd, lines, wrapper: WRAPPER, around }
    }

    pub fn cpus(self, cpus: u64) -> Self {
        Self { cpus, ..self }
    }

    pub fn times(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// Each runs this long and up to three seconds more, so that they do not all end together.
    pub fn lasting(self, seconds: u64) -> Self {
        Self { seconds: Some(seconds), ..self }
    }

    pub fn via(self, schedd: &str) -> Self {
        Self { schedd: schedd.to_owned(), ..self }
    }

    pub fn on(self, node: &str) -> Self {
        self.with(&format!("requirements = TARGET.Machine == \"{node}\""))
    }

    /// The negotiator takes each name for a user of its own.
    pub fn by(self, user: &str) -> Self {
        self.with(&format!("accounting_group_user = {user}"))
    }

    pub fn checkpointing(self) -> Self {
        let job = self.with("checkpoint_exit_code = 85\nshould_transfer_files = yes");
        Self { wrapper: CHECKPOINTING_WRAPPER, ..job.with("transfer_output_files = started") }
    }

    /// A shell script runs in the job, and gets the job's work as its arguments.
    pub fn through(self, script: &Path) -> Self {
        Self { around: format!("/bin/sh {}", script.display()), ..self }
    }

    /// Adds a line to the submit file.
    pub fn with(self, line: &str) -> Self {
        Self { lines: format!("{}{line}\n", self.lines), ..self }
    }
}

/// Jobs that were submitted together.
pub struct Batch<'a> {
    pool: &'a Pool,
    /// The first job's, as `12.0`.
    pub id: String,
    name: String,
    count: usize,
    /// The jobs wait for this lock.
    lock: File,
}

impl Batch<'_> {
    fn entries(&self, sign: &str) -> Vec<Entry> {
        let all = self.pool.ledger().into_iter();
        all.filter(|entry| entry.sign == sign && entry.batch == self.name).collect()
    }

    pub fn started(&self) -> usize {
        self.entries("+").len()
    }

    pub fn ended(&self) -> usize {
        self.entries("-").len()
    }

    /// Where each has started, as `slot2@node`.
    pub fn places(&self) -> Vec<String> {
        self.entries("+").iter().map(|it| format!("{}@{}", it.slot, it.node)).collect()
    }

    #[track_caller]
    pub fn wait_to_start(&self) {
        wait_for(&format!("{} to start", self.name), self.count, || self.started());
    }

    /// Waits until `more` jobs have started beyond those that already have.
    #[track_caller]
    pub fn wait_for_more(&self, more: usize) {
        let wanted = self.started() + more;
        wait_until(&format!("{more} more of {}", self.name), || self.started() >= wanted);
    }

    /// Waits until each job has checkpointed itself twice more, and so has gone on after one.
    #[track_caller]
    pub fn wait_for_checkpoints(&self) {
        let file = self.pool.path(&format!("{}.lock.checkpoints", self.name));
        fs::write(&file, "").unwrap();
        wait_until("two checkpoints of each job", || {
            self.pool.assert_no_harm();
            let slots = fs::read_to_string(&file).unwrap();
            let twice = |it: &Entry| slots.lines().filter(|slot| *slot == it.slot).count() >= 2;
            self.entries("+").iter().all(twice)
        });
    }

    /// Lets the jobs end, and checks that each ran once, from its start to its end.
    #[track_caller]
    pub fn finish(&self) {
        self.lock.unlock().unwrap();
        wait_for(&format!("{} to end", self.name), self.count, || self.ended());
        assert_eq!(self.started(), self.count, "a job of {} started twice", self.name);
    }
}

struct Entry {
    sign: String,
    batch: String,
    node: String,
    slot: String,
    size: [i64; 2],
}

impl Pool {
    pub fn submit(&self, job: Job) -> Batch<'_> {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let Job { cpus, memory, count, seconds, schedd, lines, wrapper: script, around } = job;
        let name = format!("{memory}mb-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let path = |file: &str| self.path(file).display().to_string();
        let (wrapper, lock_file) = (path(&format!("{name}.sh")), path(&format!("{name}.lock")));
        fs::write(&wrapper, script).unwrap();
        let lock = File::create(&lock_file).unwrap();
        lock.lock().unwrap();
        let work = match seconds {
            Some(_) => "/bin/sleep $INT(length)".to_owned(),
            None => format!("/usr/bin/flock -s {lock_file} /bin/true"),
        };
        let text = format!(
            "executable = /bin/sh\ntransfer_executable = false\nshould_transfer_files = no\n\
             length = {} + $(Process) % 4\n\
             arguments = {wrapper} {} {name} {cpus} {memory} {around} {work}\nlog = {}\n\
             request_cpus = {cpus}\nrequest_memory = {memory}\nrequest_disk = 100\n\
             {lines}queue {count}\n",
            seconds.unwrap_or(0),
            path("ledger"),
            path("jobs.log"),
        );
        let file = path(&format!("{name}.sub"));
        fs::write(&file, text).unwrap();
        let ids = stdout(self.command_on(&schedd, "condor_submit").arg("-terse").arg(file));
        let id = ids.split_whitespace().next().unwrap().to_owned();
        Batch { pool: self, id, name, count, lock }
    }

    fn ledger(&self) -> Vec<Entry> {
        let text = fs::read_to_string(self.path("ledger")).unwrap_or_default();
        let entry = |line: &str| {
            let [sign, batch, node, slot, cpus, memory] =
                line.split(' ').map(str::to_owned).collect::<Vec<_>>().try_into().unwrap();
            let size = [cpus, memory].map(|amount| amount.parse().unwrap());
            Entry { sign, batch, node, slot, size }
        };
        text.split_inclusive('\n').filter_map(|it| it.strip_suffix('\n')).map(entry).collect()
    }

    /// Waits until the negotiator has had the chance to match whatever is idle now.
    pub fn wait_for_negotiation(&self) {
        let cycles =
            || self.log("central", "NegotiatorLog").matches("Finished Negotiation").count();
        // One may be under way, one may match, and by the third the job would have started.
        let wanted = cycles() + 3;
        wait_until("three negotiation cycles", || cycles() >= wanted);
    }

    /// The first two promises: no job was disturbed, and no node ever ran more than it has.
    #[track_caller]
    pub fn assert_no_harm(&self) {
        let log = fs::read_to_string(self.path("jobs.log")).unwrap();
        // Evicted, shadow exception, suspended, held, disconnected, and failed to reconnect.
        let harm = ["004 ", "007 ", "010 ", "012 ", "022 ", "024 "];
        let events = log.split("...\n").filter(|it| harm.iter().any(|code| it.starts_with(code)));
        assert_eq!(events.collect::<String>(), "", "the job log shows a disturbed job");
        let mut in_use = BTreeMap::<String, [i64; 2]>::new();
        for Entry { sign, node, size, .. } in self.ledger() {
            let (cpus, memory) = self.nodes[&node];
            let sum = in_use.entry(node.clone()).or_default();
            let sign = if sign == "+" { 1 } else { -1 };
            *sum = [sum[0] + sign * size[0], sum[1] + sign * size[1]];
            assert!(sum[0] <= cpus as i64 && sum[1] <= memory as i64, "{node} ran {sum:?} at once");
        }
    }
}
