//! A node that runs the text of a real file: its config is expanded, and its ads are evaluated.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::classad::{Ad, Expr, Scope, Value};
use crate::condor::gate::{Hardware, assignment, enrolment, node_config, publication};
use crate::policy::NodeGroup;
use crate::pool::{
    Command, ControllerId, Enrolment, Format, Gate, Lease, Mode, Setting, SlotType, Terms,
};
use crate::units::{Size, Time};

pub const FORMATS: [Format; 2] = [Format::One, Format::Two];
pub const MODES: [Mode; 3] = [Mode::Static, Mode::Overlay, Mode::Partitionable];

/// What the first release's files were written for.
pub const NODE: Size = Size::new(4, 8192, 0);

pub fn group(mode: Mode) -> NodeGroup {
    NodeGroup::new("all", mode, vec![kind("slim", 1, 2048, 0), kind("fat", 1, 6144, 0)])
}

pub fn kind(name: &str, cpus: u32, memory: u64, gpus: u32) -> SlotType {
    SlotType { name: name.into(), size: Size::new(cpus, memory, gpus) }
}

pub fn given(size: Size) -> Hardware {
    Hardware { cpus: Some(size.cpus), memory: Some(size.memory), gpus: Some(size.gpus), disk: None }
}

pub fn stock_file(format: Format, mode: Mode) -> String {
    let frozen = format!("{}/tests/data/release-1/{mode}.conf", env!("CARGO_MANIFEST_DIR"));
    match format {
        Format::One => std::fs::read_to_string(frozen).unwrap(),
        Format::Two => node_config(&group(mode), given(NODE)).unwrap(),
    }
}

pub fn lease(terms: Terms, until: Time) -> Lease {
    Lease { owner: ControllerId(u32::MAX), since: Time(7), until, terms, ranked_pass: false }
}

/// `ad`, with these attributes added or replaced.
pub fn with(ad: &Ad, more: &str) -> Ad {
    let mut ad = ad.clone();
    let more = Ad::parse(&format!("[{more}]")).unwrap();
    more.iter().for_each(|(name, value)| ad.set(name, value.clone()));
    ad
}

pub fn set_size(slot: &mut Ad, size: Size) {
    for (name, amount) in ["Cpus", "Memory", "GPUs"].into_iter().zip(size.amounts()) {
        slot.set(name, amount as i64);
    }
    if size.gpus.0 == 0 {
        slot.remove("GPUs");
    }
}

pub fn start(slot: &Ad, job: &Ad, now: i64) -> Value {
    Scope { my: slot, target: Some(job), now }.attr("Start").unwrap()
}

/// As much of HTCondor's macro language as our files use.
#[derive(Clone, Default)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn read(&mut self, text: &str) {
        let mut skipping = false;
        for line in text.replace("\\\n", "").lines().map(str::trim) {
            if let Some(test) = line.strip_prefix("if ") {
                let name = test.rsplit(' ').next().unwrap();
                skipping = self.get(name).is_empty() != test.starts_with('!');
            } else if line == "endif" {
                skipping = false;
            } else if !(skipping || line.is_empty() || line.starts_with('#')) {
                let (name, value) = line.split_once(" = ").unwrap();
                self.define(name, value);
            }
        }
    }

    /// Where a value names itself, it means the one before.
    fn define(&mut self, name: &str, value: &str) {
        let before = self.0.get(name).map(String::as_str);
        let mut value = value.replace(&format!("$({name})"), before.unwrap_or_default());
        for default in ["true", "undefined"] {
            value = value.replace(&format!("$({name}:{default})"), before.unwrap_or(default));
        }
        self.0.insert(name.to_owned(), value);
    }

    pub fn get(&self, name: &str) -> String {
        let mut text = self.0.get(name).cloned().unwrap_or_default();
        // The last call is an innermost one.
        while let Some(at) = ["$(", "$EVAL(", "$SUBSTR("].iter().flat_map(|it| text.rfind(it)).max()
        {
            let call = text[at + 1..].split(')').next().unwrap();
            let (function, body) = call.split_once('(').unwrap();
            let (name, default) = body.split_once([':', ',']).unwrap_or((body, ""));
            let inner = self.get(name);
            let value = match function {
                "SUBSTR" => inner[..1].to_owned(),
                "EVAL" => match constant(&inner) {
                    Some(Value::Str(text)) => text.to_string(),
                    other => other.map_or(inner, |value| value.to_string()),
                },
                _ if inner.is_empty() => default.to_owned(),
                _ => inner,
            };
            text.replace_range(at..at + call.len() + 2, &value);
        }
        text
    }

    fn number(&self, name: &str) -> Option<i64> {
        constant(&self.get(name))?.as_i64()
    }
}

fn constant(text: &str) -> Option<Value> {
    Scope { my: &Ad::default(), target: None, now: 0 }.eval(&Expr::parse(text).ok()?).ok()
}

#[derive(Clone)]
pub struct Installed {
    /// As it is on disk, with the stored knob.
    pub config: Config,
    /// What the startd last made of its config.
    loaded: Arc<Ad>,
    published: Ad,
    /// What it made when it started. A node with no slot types has one partitionable slot.
    pub sizes: Vec<Size>,
    total: Size,
}

impl Installed {
    pub fn stock(format: Format, mode: Mode) -> Self {
        Self::new(&stock_file(format, mode), NODE)
    }

    pub fn of(group: &NodeGroup, size: Size) -> Self {
        Self::new(&node_config(group, given(size)).unwrap(), size)
    }

    /// `file` is read after the site's own config.
    pub fn new(file: &str, size: Size) -> Self {
        let (config, loaded, published, sizes) = Default::default();
        let mut node = Self { config, loaded, published, sizes, total: size };
        node.install(file, size);
        node.restart();
        node
    }

    /// Replaces all its config.
    pub fn install(&mut self, file: &str, size: Size) {
        self.config = Config::default();
        self.config.read(&format!(
            "NUM_CPUS = {}\nMEMORY = {}\nDETECTED_MEMORY = 1\nSTART = TARGET.Banned =!= true\n\
             CLAIM_WORKLIFE = 1200\nMUST_MODIFY_REQUEST_EXPRS = false\n\
             MODIFY_REQUEST_EXPR_REQUESTCPUS = quantize(RequestCpus, {{1}})\n\
             MODIFY_REQUEST_EXPR_REQUESTMEMORY = quantize(RequestMemory, {{128}})\n\
             MODIFY_REQUEST_EXPR_REQUESTDISK = quantize(RequestDisk, {{1024}})\n{file}",
            size.cpus.0, size.memory.0
        ));
    }

    pub fn reconfig(&mut self) {
        let (names, mut ad) = (self.config.get("STARTD_ATTRS"), Ad::default());
        for name in names.split_whitespace().chain(["START", "CLAIM_WORKLIFE"]) {
            ad.set(name, Expr::parse(&self.config.get(name)).unwrap());
        }
        self.loaded = Arc::new(ad);
    }

    pub fn restart(&mut self) {
        let config = &self.config;
        let own = |name: &str| config.number(&format!("STARTD.{name}"));
        let total = |name| own(name).or(config.number(name)).unwrap();
        self.total = Size::new(total("NUM_CPUS") as u32, total("MEMORY") as u64, 0);
        let of_type = |number| {
            let line = config.get(&format!("STARTD.SLOT_TYPE_{number}"));
            let amounts: Vec<u32> = line.split([',', '=']).flat_map(str::parse).collect();
            let count = own(&format!("NUM_SLOTS_TYPE_{number}")).unwrap() as usize;
            vec![Size::new(amounts[0], amounts[1].into(), amounts[2]); count]
        };
        self.sizes = (1..=own("MAX_SLOT_TYPES").unwrap_or(0)).flat_map(of_type).collect();
        self.published = Ad::default();
        self.reconfig();
    }

    /// As `condor_update_machine_ad` does, with an ad in the long form.
    pub fn publish(&mut self, text: &str) {
        let ad = Ad::parse(text).unwrap();
        ad.iter().for_each(|(name, value)| self.published.set(name, value.clone()));
    }

    pub fn obey(&mut self, command: &Command) {
        let slot = self.slot(0);
        match command {
            Command::Publish(it) => self.publish(&publication(&slot, &self.gate(), it).unwrap()),
            Command::Write(setting) => self.config.read(&assignment(&slot, setting).unwrap()),
            Command::Reconfig => self.reconfig(),
            _ => panic!("{command:?} is no part of a setting"),
        }
    }

    pub fn set(&mut self, setting: &Setting) {
        self.gate().commands(setting).iter().for_each(|command| self.obey(command));
    }

    /// The ad of one slot of the idle node.
    pub fn slot(&self, index: usize) -> Ad {
        let mut ad = Ad::over(self.loaded.clone());
        self.published.iter().for_each(|(name, value)| ad.set(name, value.clone()));
        set_size(&mut ad, self.sizes.get(index).copied().unwrap_or(self.total));
        (1..=self.sizes.len()).for_each(|id| ad.set(&format!("slot{id}_State"), "Unclaimed"));
        let own = format!(
            r#"Name = "slot{id}@a"; Machine = "a"; SlotID = {id}; State = "Unclaimed"; Disk = 1000;
               Activity = "Idle"; MyCurrentTime = 1000; Requirements = START;
               PartitionableSlot = {}; TotalCpus = {}; TotalMemory = {}"#,
            self.sizes.is_empty(),
            self.total.cpus.0,
            self.total.memory.0,
            id = index + 1,
        );
        with(&ad, &own)
    }

    pub fn slots(&self) -> Vec<Ad> {
        (0..self.sizes.len().max(1)).map(|index| self.slot(index)).collect()
    }

    #[track_caller]
    pub fn gate(&self) -> Gate {
        match enrolment(&[self.slot(0)]) {
            Enrolment::Enrolled(gate) => Gate::clone(&gate),
            other => panic!("{other:?}"),
        }
    }
}
