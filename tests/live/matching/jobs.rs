//! Seeded jobs for a node, with requests near what it has left and what it has in all.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::nodes::{DISK, Node, TIME_LEFT, WIDGETS};
use super::pick;
use crate::devices::*;

/// What the node's first slot has, and of a partitionable one what is left.
#[derive(Clone, Copy)]
pub struct Room {
    pub cpus: u64,
    pub memory: u64,
    pub disk: u64,
    pub widgets: u64,
}

#[derive(Default)]
pub struct Request {
    pub features: Vec<&'static str>,
    lines: Vec<String>,
    requirements: Vec<String>,
}

/// Gives a job what it is to test.
type Kind = fn(&mut Request, &Node, Room, &mut Rng);

/// One of the amounts at which the answer changes.
fn near(rng: &mut Rng, left: u64, all: u64) -> u64 {
    let amounts = [left.saturating_sub(1), left, left + 1, (left + all).div_ceil(2), all, all + 1];
    pick(rng, amounts).max(1)
}

impl Request {
    /// It can run on no node but `node`, whichever `others` there are.
    pub fn new(node: &Node, left: Room, others: &[&str], rng: &mut Rng) -> Self {
        let mut job = Self::default();
        job.pin(node, others, rng);
        let weights: [(Kind, usize); 8] = [
            (Self::cores, 1),
            (Self::memory, 1),
            (Self::disk, 1),
            (Self::reads_slot, 2),
            (Self::wants_more, 1),
            (Self::gpus, if node.gpus.is_some() { 5 } else { 0 }),
            (Self::widgets, if node.has_widgets() { 2 } else { 0 }),
            (Self::at_a_quantum, if node.site.contains("MODIFY") { 3 } else { 1 }),
        ];
        let kinds = weights.map(|(kind, weight)| vec![kind; weight]).concat();
        rng.choice(kinds).unwrap()(&mut job, node, left, rng);
        if rng.u8(..4) == 0 {
            let (name, amount) = pick(rng, [("request_cpus", 2), ("request_memory", 3000)]);
            if !job.lines.iter().any(|line| line.contains(name)) {
                job.lines.push(format!("{name} = {amount}"));
            }
        }
        if node.site.contains("MaxRuntime") {
            job.lines.push(format!("+MaxRuntime = {}", pick(rng, [60, 60, 2 * TIME_LEFT])));
        }
        if node.has("backfill slot") && rng.u8(..3) == 0 {
            job.add("backfill job", "+BackfillJob = true".to_owned());
        }
        job
    }

    /// Its lines in a submit file.
    pub fn text(&self) -> String {
        format!("{}\nrequirements = {}", self.lines.join("\n"), self.requirements.join(" && "))
    }

    /// The same for two jobs that would be one class.
    pub fn identity(&self) -> BTreeSet<String> {
        let says_something = |line: &&str| !["", "request_cpus = 1"].contains(line);
        self.text().lines().filter(says_something).map(str::to_owned).collect()
    }

    fn add(&mut self, feature: &'static str, lines: String) {
        self.features.push(feature);
        self.lines.push(lines);
    }

    fn pin(&mut self, node: &Node, others: &[&str], rng: &mut Rng) {
        let name = &node.name;
        let on_it = format!("TARGET.Machine == \"{name}\"");
        let (feature, test) = match rng.u8(..24) {
            0 => ("names a slot", format!("TARGET.Name == \"slot1@{name}\"")),
            1 => ("names a slot", format!("regexp(\"^slot1(_[0-9]+)?@{name}$\", TARGET.Name)")),
            2 => ("avoids a slot", format!("{on_it} && TARGET.Name != \"slot1@{name}\"")),
            3..=5 => {
                let each = others.iter().map(|other| format!("Machine != \"{other}\""));
                ("avoids machines", Vec::from_iter(each).join(" && "))
            }
            _ => ("names a machine", on_it),
        };
        self.features.push(feature);
        self.requirements.push(test);
    }

    fn cores(&mut self, node: &Node, left: Room, rng: &mut Rng) {
        self.add("cores", format!("request_cpus = {}", near(rng, left.cpus, node.cpus)));
    }

    fn memory(&mut self, node: &Node, left: Room, rng: &mut Rng) {
        self.add("memory", format!("request_memory = {}", near(rng, left.memory, node.memory)));
    }

    fn disk(&mut self, _: &Node, left: Room, rng: &mut Rng) {
        self.add("disk", format!("request_disk = {}", near(rng, left.disk, DISK)));
    }

    fn widgets(&mut self, _: &Node, left: Room, rng: &mut Rng) {
        let count = near(rng, left.widgets, WIDGETS);
        self.add("custom resource", format!("request_widgets = {count}"));
    }

    /// The most that still fits once it is rounded up, or one more.
    fn at_a_quantum(&mut self, node: &Node, left: Room, rng: &mut Rng) {
        let modifies = |name| node.site.contains(&format!("EXPR_REQUEST{name} ="));
        let (name, rooms, quantum) = match () {
            _ if modifies("CPUS") => ("cpus", [left.cpus, node.cpus], 2),
            _ if modifies("DISK") => ("disk", [left.disk, DISK], 300_000),
            _ if modifies("MEMORY") => ("memory", [left.memory, node.memory], 1024),
            _ => ("memory", [left.memory, node.memory], 128),
        };
        let amount = pick(rng, rooms) / quantum * quantum + rng.u64(..2);
        self.add("at a quantum", format!("request_{name} = {}", amount.max(1)));
    }

    fn gpus(&mut self, _: &Node, _: Room, rng: &mut Rng) {
        let (feature, line) = pick(
            rng,
            [
                ("any GPU", ""),
                ("any GPU", ""),
                ("require_gpus", ONLY_LARGE),
                ("require_gpus", ONLY_SMALL),
                ("require_gpus", r#"require_gpus = regexp("T4", DeviceName)"#),
                ("names a GPU", r#"require_gpus = Id == "GPU-aaaa0002""#),
                ("require_gpus", "require_gpus = Capability >= 9.0"),
                ("short form of require_gpus", "gpus_minimum_capability = 8.0"),
                ("short form of require_gpus", "gpus_maximum_capability = 7.5"),
                ("short form of require_gpus", "gpus_minimum_memory = 40000"),
                ("short form of require_gpus", "gpus_minimum_runtime = 12.0"),
            ],
        );
        let count = if line.is_empty() { rng.u64(1..=5) } else { pick(rng, [1, 1, 2, 2, 3]) };
        self.add(feature, format!("request_gpus = {count}\n{line}"));
    }

    fn reads_slot(&mut self, node: &Node, left: Room, rng: &mut Rng) {
        let least = near(rng, left.cpus, node.cpus);
        let between = format!("min({{{}, max({{{least}, TARGET.Cpus}})}})", least + 2);
        let (feature, lines) = pick(
            rng,
            [
                ("resizable", format!("request_cpus = {between}")),
                (
                    "resizable",
                    format!("request_cpus = {between}\nrequest_memory = 900 * RequestCpus"),
                ),
                ("resizable", "request_memory = max({2000, TARGET.Memory})".to_owned()),
                ("whole node", "request_cpus = TARGET.TotalCpus".to_owned()),
                ("whole node", "request_memory = TARGET.TotalMemory".to_owned()),
                ("whole node", "request_cpus = TARGET.TotalSlotCpus".to_owned()),
            ],
        );
        self.add(feature, lines);
    }

    fn wants_more(&mut self, node: &Node, left: Room, rng: &mut Rng) {
        let (cpus, memory) = (near(rng, left.cpus, node.cpus), near(rng, left.memory, node.memory));
        let rounded = pick(rng, [128, 129, 512]);
        self.features.push("wants more than it requests");
        self.requirements.push(pick(
            rng,
            [
                format!("TARGET.Memory >= {memory}"),
                format!("TARGET.Cpus >= {cpus}"),
                // Rounding up may give it this.
                format!("TARGET.Memory >= {}", rounded),
                format!("(TARGET.DynamicSlot =?= true || TARGET.Memory >= {memory})"),
                format!("TARGET.TotalMemory >= {memory}"),
            ],
        ));
    }
}
