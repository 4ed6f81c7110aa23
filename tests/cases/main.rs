//! Single jobs and nodes with known answers, through `plan` and `explain`.

mod admin;
mod explain;
mod faults;
mod hazards;
mod matching;
mod planning;
mod room;
mod verdicts;

use std::process::{Command, Output};

use serde_json::{Value, json};

const NOW: i64 = 1_800_000_000;

/// Dumps in the long form, built up an ad at a time. A later line overrides an earlier one.
#[derive(Default)]
struct Pool {
    slots: String,
    jobs: String,
    policy: Option<String>,
}

fn ad(lines: &[&str]) -> String {
    let mut attributes = std::collections::BTreeMap::new();
    for line in lines.iter().flat_map(|text| text.split(';')).filter(|it| !it.trim().is_empty()) {
        let (name, value) = line.split_once('=').unwrap();
        attributes.insert(name.trim(), value.trim());
    }
    let stated = attributes.into_iter().filter(|(_, value)| !value.is_empty());
    stated.map(|(name, value)| format!("{name} = {value}\n")).collect::<String>() + "\n"
}

const BUSY: &str = r#"State = "Claimed"; Activity = "Busy"; RemoteUser = "bob@lab""#;

/// What a partitionable node with no lease advertises of its file.
const ENROLLED: &str = r#"SlotwrightFormat = 1; SlotwrightMode = "partitionable";
    SlotwrightTypes = ""; SlotwrightHardware = "0:0:0"; SlotwrightKnob = "SLOTWRIGHT_1_D8329713";
    SlotwrightSetting = {0,0,0,0,0,0,0,0,0,0,0,0,0,0}; SlotwrightGate = true;
    Start = ifThenElse(MY.SlotwrightFormat =?= undefined, true, MY.SlotwrightGate)"#;

impl Pool {
    /// From a folder of `tests/data/cases`.
    fn case(name: &str) -> Self {
        let dir = format!("{}/tests/data/cases/{name}", env!("CARGO_MANIFEST_DIR"));
        let read = |file: &str| std::fs::read_to_string(format!("{dir}/{file}")).ok();
        let ads =
            |kind: &str| read(&format!("{kind}.json")).or(read(&format!("{kind}.long"))).unwrap();
        Self { slots: ads("slots"), jobs: ads("jobs"), policy: read("policy.toml") }
    }

    fn slot(&mut self, node: &str, name: &str, total: [u64; 2], size: [u64; 2], more: &[&str]) {
        let id = name.trim_start_matches("slot").split('_').next().unwrap();
        let stock = format!(
            r#"MyType = "Machine"; Name = "{name}@{node}"; Machine = "{node}"; SlotID = {id};
            SlotType = "Static"; State = "Unclaimed"; Activity = "Idle"; OpSys = "LINUX";
            Start = true; Requirements = START; MyCurrentTime = {NOW}; Disk = 8000000;
            EnteredCurrentState = {}; TotalDisk = 64000000; TotalCpus = {}; TotalMemory = {};
            Cpus = {}; Memory = {}"#,
            NOW - 600,
            total[0],
            total[1],
            size[0],
            size[1]
        );
        self.slots += &ad(&[&[stock.as_str()], more].concat());
    }

    /// One-core slots that share the node evenly, of which the first so many are busy.
    fn fixed(mut self, node: &str, [slots, each]: [u64; 2], busy: u64, more: &str) -> Self {
        for id in 1..=slots {
            let state = if id <= busy { BUSY } else { "" };
            self.slot(node, &format!("slot{id}"), [slots, slots * each], [1, each], &[state, more]);
        }
        self
    }

    /// A partitionable slot with a one-core job of each size, and its further attributes.
    fn carved(mut self, node: &str, total: [u64; 2], jobs: &[(u64, &str)], more: &str) -> Self {
        let left =
            [total[0] - jobs.len() as u64, total[1] - jobs.iter().map(|it| it.0).sum::<u64>()];
        let parent = format!(
            r#"SlotType = "Partitionable"; PartitionableSlot = true; TotalSlotCpus = {};
            TotalSlotMemory = {}"#,
            total[0], total[1]
        );
        self.slot(node, "slot1", total, left, &[&parent, more]);
        for (at, (memory, own)) in jobs.iter().enumerate() {
            let child = r#"SlotType = "Dynamic"; DynamicSlot = true"#;
            self.slot(
                node,
                &format!("slot1_{}", at + 1),
                total,
                [1, *memory],
                &[child, BUSY, more, own],
            );
        }
        self
    }

    fn job(mut self, cluster: u32, more: &str) -> Self {
        let stock = format!(
            r#"MyType = "Job"; ClusterId = {cluster}; ProcId = 0; JobStatus = 1; JobUniverse = 5;
            User = "ann@lab"; QDate = {}; RequestCpus = 1; RequestMemory = 1000; RequestDisk = 10;
            Requirements = TARGET.Memory >= RequestMemory && TARGET.Cpus >= RequestCpus && TARGET.Disk >= RequestDisk"#,
            NOW - 3600
        );
        self.jobs += &ad(&[&stock, more]);
        self
    }

    /// Types `slim` and `fat`, of one core and these sizes, in one group.
    fn types(mut self, mode: &str, [slim, fat]: [u64; 2], control: &str) -> Self {
        self.policy = Some(format!(
            "[control]\n{control}\n[[slot_type]]\nname = 'slim'\ncpus = 1\nmemory = {slim}\n\
             [[slot_type]]\nname = 'fat'\ncpus = 1\nmemory = {fat}\n\
             [[group]]\nname = 'all'\nmode = '{mode}'\n"
        ));
        self
    }

    fn run(&self, args: &[&str]) -> Output {
        let dir = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
        command.args(args).env_remove("SLOTWRIGHT_POLICY");
        let files = [
            ("slots", Some(&self.slots)),
            ("jobs", Some(&self.jobs)),
            ("policy", self.policy.as_ref()),
        ];
        for (flag, text) in files.into_iter().filter_map(|(flag, text)| Some((flag, text?))) {
            std::fs::write(dir.path().join(flag), text).unwrap();
            command.arg(format!("--{flag}")).arg(dir.path().join(flag));
        }
        command.output().unwrap()
    }

    fn text(&self, args: &[&str]) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn plan(&self) -> Value {
        serde_json::from_str(&self.text(&["plan", "--format", "json"])).unwrap()
    }
}

/// Each class as `example verdict resource`.
fn verdicts(plan: &Value) -> Vec<String> {
    let line = |demand: &Value| {
        let words = ["example", "verdict", "resource"].map(|key| demand[key].as_str());
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    plan["demand"].as_array().unwrap().iter().map(line).collect()
}

/// Each change as `node action layout`.
fn changes(plan: &Value) -> Vec<String> {
    let line = |change: &Value| {
        format!("{} {} {}", change["node"], change["action"], change["to"]).replace('"', "")
    };
    plan["changes"].as_array().unwrap().iter().map(line).collect()
}

const NOTHING: [&str; 0] = [];
