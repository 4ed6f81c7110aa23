//! Seeded nodes, each with the jobs that already run on it.

use fastrand::Rng;

use super::pick;
use crate::devices::*;
use crate::harness::*;

/// In kilobytes.
pub const DISK: u64 = 4_096_000;
pub const WIDGETS: u64 = 4;

const DAY: u64 = 86_400;
/// How long a node whose `START` reads the clock has left.
pub const TIME_LEFT: u64 = 30 * DAY;

pub struct Node {
    pub name: String,
    pub cpus: u64,
    pub memory: u64,
    /// How many equal static slots it has, or 0 for a partitionable one.
    pub static_slots: u64,
    pub features: Vec<&'static str>,
    /// Its admin's config, but for the GPUs.
    pub site: String,
    pub gpus: Option<GpuOrder>,
    /// The submit lines of each job that runs on it.
    pub occupants: Vec<String>,
}

impl Node {
    pub fn new(name: String, rng: &mut Rng) -> Self {
        let static_slots = pick(rng, [0, 0, 0, 0, 0, 0, 2, 4]);
        // 8000 MB is not a multiple of any quantum.
        let (cpus, memory) = match static_slots {
            0 => (pick(rng, [6, 8]), pick(rng, [8000, 8192])),
            _ => (4, 8192),
        };
        let (features, site, occupants) = Default::default();
        let mut node =
            Self { name, cpus, memory, static_slots, features, site, gpus: None, occupants };
        node.set(&format!("DISK = {DISK}"));
        if rng.u8(..5) < 2 {
            node.gpus = Some(pick(rng, [GpuOrder::LargeFirst, GpuOrder::SmallFirst]));
        }
        if rng.u8(..3) == 0 {
            node.set(&format!("MACHINE_RESOURCE_Widgets = {WIDGETS}"));
        }
        node.choose_start(rng);
        if static_slots > 0 {
            node.make_static(rng);
        } else {
            node.make_partitionable(rng);
        }
        node
    }

    pub fn has(&self, feature: &str) -> bool {
        self.features.contains(&feature)
    }

    pub fn has_widgets(&self) -> bool {
        self.site.contains("Widgets")
    }

    fn set(&mut self, lines: &str) {
        self.site += &format!("{lines}\n");
    }

    fn choose_start(&mut self, rng: &mut Rng) {
        // The startd evaluates START once more in the new dynamic slot, and not every site knows.
        let guard = pick(rng, ["", "PartitionableSlot =!= true || ", "DynamicSlot =?= true || "]);
        let (feature, start) = match rng.u8(..9) {
            0 | 1 => {
                let tests = [
                    "MY.Cpus >= 4 || TARGET.RequestCpus > 1",
                    "MY.Memory - TARGET.RequestMemory >= 1024",
                    "MY.Cpus < MY.TotalCpus || TARGET.RequestCpus >= 2",
                ];
                ("START reads leftovers", format!("{guard}{}", pick(rng, tests)))
            }
            2..=4 if self.gpus.is_some() => {
                let tests = [
                    "MY.GPUs == 0 || TARGET.RequestGPUs > 0",
                    "TARGET.RequestGPUs > 0 || MY.Cpus - TARGET.RequestCpus >= MY.GPUs",
                ];
                ("START reads free GPUs", format!("{guard}{}", pick(rng, tests)))
            }
            5 => {
                let tests = [
                    r#"TARGET.Owner != "$(USERNAME)" || TARGET.RequestCpus > 1"#,
                    r#"stringListMember(Owner, "ann,$(USERNAME)")"#,
                    r#"TARGET.Owner == "ann" || TARGET.RequestMemory <= 2000"#,
                ];
                ("START reads Owner", pick(rng, tests).to_owned())
            }
            6 => {
                let tests = [
                    format!("time() + (TARGET.MaxRuntime ?: 0) < {}", now() + TIME_LEFT),
                    format!("CurrentTime < {} || TARGET.RequestCpus == 1", now() - DAY),
                ];
                ("START reads the clock", pick(rng, tests))
            }
            _ => return self.set("START = true"),
        };
        self.features.push(feature);
        self.set(&format!("START = TARGET.Occupant =?= true || ({start})"));
    }

    fn make_static(&mut self, rng: &mut Rng) {
        let slots = self.static_slots;
        self.features.push("static");
        self.set(&format!("SLOT_TYPE_1 = 1/{slots}\nNUM_SLOTS_TYPE_1 = {slots}"));
        let mut ids = Vec::from_iter(1..=slots);
        rng.shuffle(&mut ids);
        for id in &ids[..pick(rng, [1, slots / 2, slots]) as usize] {
            let only = format!("TARGET.Machine == \"{}\" && TARGET.SlotID == {id}", self.name);
            self.occupants.push(format!("requirements = {only}"));
        }
    }

    fn make_partitionable(&mut self, rng: &mut Rng) {
        self.features.push("partitionable");
        if rng.bool() {
            self.features.push("enrolled");
        }
        if rng.u8(..5) < 2 {
            self.modify_requests(rng);
        }
        let mut gpus = [ONLY_LARGE, ONLY_LARGE, ONLY_SMALL, ONLY_SMALL];
        rng.shuffle(&mut gpus);
        // However they are rounded up, three fit.
        for kind in &gpus[..rng.usize(1..=3)] {
            let (cpus, memory) = (rng.u64(1..=2), pick(rng, [500, 1000, 2000]));
            let disk = pick(rng, [1000, DISK / 4]);
            let mut lines =
                format!("request_cpus = {cpus}\nrequest_memory = {memory}\nrequest_disk = {disk}");
            if self.gpus.is_some() && rng.u8(..4) > 0 {
                lines += &format!("\nrequest_gpus = 1\n{kind}");
            }
            if self.has_widgets() && rng.u8(..4) > 0 {
                lines += "\nrequest_widgets = 1";
            }
            self.occupants.push(lines);
        }
        if rng.u8(..4) == 0 {
            self.features.push("backfill slot");
            self.set(BACKFILL_SLOT);
            // An eviction would change the node from one trial to the next.
            self.set("SLOT_TYPE_2_PREEMPT = false");
            if rng.bool() {
                // It takes the place of the last, so that there is room for it.
                *self.occupants.last_mut().unwrap() =
                    "+BackfillJob = true\nrequest_memory = 2000".to_owned();
            }
        }
    }

    fn modify_requests(&mut self, rng: &mut Rng) {
        let (resource, value) = pick(
            rng,
            [
                ("MEMORY", "quantize(RequestMemory, {1024})"),
                ("MEMORY", "quantize(RequestMemory, {512, 2048})"),
                ("MEMORY", "max({RequestMemory, 1000 * RequestCpus})"),
                ("CPUS", "quantize(RequestCpus, {2})"),
                ("DISK", "quantize(RequestDisk, {300000})"),
            ],
        );
        let mut names = format!("MODIFY_REQUEST_EXPR_REQUEST{resource}");
        self.set(&format!("{names} = {value}"));
        if rng.bool() {
            self.features.push("requests must be modified");
            self.set("MUST_MODIFY_REQUEST_EXPRS = true");
            names += " MUST_MODIFY_REQUEST_EXPRS";
        } else {
            self.features.push("requests may be modified");
        }
        // Our file advertises them.
        if !self.has("enrolled") {
            self.set(&format!("STARTD_ATTRS = $(STARTD_ATTRS) {names}"));
        }
    }

    /// The cores, memory and GPUs of each of its static slots.
    fn slot_size(&self) -> [u64; 3] {
        let gpus = if self.gpus.is_some() { 4 } else { 0 };
        [self.cpus, self.memory, gpus].map(|all| all / self.static_slots)
    }

    /// The config for the layout in which one of its static slots has all the disk and widgets.
    pub fn one_slot(&self) -> String {
        let [cpus, memory, gpus] = self.slot_size();
        let gpus = if gpus > 0 { format!(", gpus={gpus}") } else { String::new() };
        format!("SLOT_TYPE_1 = cpus={cpus}, memory={memory}{gpus}\nNUM_SLOTS_TYPE_1 = 1")
    }

    /// Its group in a policy, which allows a static node no type of slot but the one that it has.
    pub fn group(&self) -> String {
        let Self { name, static_slots: slots, .. } = self;
        let group = format!("[[group]]\nname = '{name}'\nmatch = 'Machine == \"{name}\"'\n");
        if *slots == 0 {
            return group + "mode = 'partitionable'\ntypes = []\n";
        }
        let [cpus, memory, gpus] = self.slot_size();
        format!(
            "{group}mode = 'static'\ntypes = ['{name}']\n\
             [[slot_type]]\nname = '{name}'\ncpus = {cpus}\nmemory = {memory}\ngpus = {gpus}\n"
        )
    }
}
