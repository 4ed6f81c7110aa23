use std::collections::BTreeMap;

use fastrand::Rng;

use super::file::schema;
use super::*;
use crate::classad::{Ad, Expr, Scope};
use crate::policy::{Home, NodeGroup};
use crate::pool::{
    ControllerId, Enrolment, Hold, Keep, Layout, Lease, Mode, Node, Setting, Slot, SlotKind,
    SlotType, Terms,
};
use crate::units::{Cores, Gpus, Kilobytes, Size, Time};

const MODES: [Mode; 3] = [Mode::Static, Mode::Overlay, Mode::Partitionable];
const NODE: Size = Size::new(4, 8192, 0);

fn kind(name: &str, cpus: u32, memory: u64, gpus: u32) -> SlotType {
    SlotType { name: name.into(), size: Size::new(cpus, memory, gpus) }
}

fn group(mode: Mode) -> NodeGroup {
    NodeGroup::new("workers", mode, vec![kind("slim", 1, 2048, 0), kind("fat", 1, 6144, 0)])
}

fn given(size: Size) -> Hardware {
    Hardware { cpus: Some(size.cpus), memory: Some(size.memory), gpus: Some(size.gpus), disk: None }
}

/// A node's config, with as much of HTCondor's macro language as our files use.
struct Config(BTreeMap<String, String>);

impl Config {
    fn new(group: &NodeGroup, size: Size) -> Self {
        let file = node_config(group, given(size)).unwrap().replace("\\\n", "");
        let site = format!("NUM_CPUS = {}\nMEMORY = {}\n", size.cpus.0, size.memory.0);
        let text = format!("{site}DETECTED_MEMORY = 1\n{}", file.replace("$(START:true)", "Site"));
        let text = text.replace("= $(STARTD_JOB_ATTRS)", "=");
        let lines = text.lines().filter_map(|line| line.split_once(" = "));
        Self(lines.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    fn get(&self, name: &str) -> String {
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
                "EVAL" => {
                    let scope = Scope { my: &Ad::default(), target: None, now: 0 };
                    let value = scope.eval(&Expr::parse(&inner).unwrap()).unwrap();
                    value.as_str().unwrap().to_owned()
                }
                _ if inner.is_empty() => default.to_owned(),
                _ => inner,
            };
            text.replace_range(at..at + call.len() + 2, &value);
        }
        text
    }

    fn slot(&self) -> Ad {
        let mut ad = Ad::default();
        let ours = self.0.keys().filter(|name| name.starts_with("Slotwright") || *name == "START");
        ours.for_each(|name| ad.set(name, Expr::parse(&self.get(name)).unwrap()));
        ad.set("TotalMemory", self.get("STARTD.MEMORY").parse().unwrap_or(0_i64));
        ad
    }

    fn store(&mut self, setting: &Setting) {
        let line = assignment(&self.slot(), setting).unwrap();
        let (name, value) = line.split_once(" = ").unwrap();
        self.0.insert(name.to_owned(), value.to_owned());
    }

    fn setting(&self) -> Setting {
        match enrolment(&[self.slot()]) {
            Enrolment::Enrolled(gate) => gate.setting.clone(),
            other => panic!("{other:?}"),
        }
    }
}

fn leased(mode: Mode) -> Vec<Setting> {
    let to = Layout::of_counts(&[1, 1], &group(mode).types);
    let admit = Size::new(1, 6000, 0);
    let keep = vec![Keep { slot_type: "fat".into(), admit, admit_disk: Kilobytes(1 << 40) }];
    let hold = Hold { slot: 3, each: Size::new(2, 6016, 1), count: 4, admit, counted: Time(5) };
    let (base, paused) = match mode {
        Mode::Static => (Setting { layout: to.clone(), ..Setting::default() }, [].into()),
        Mode::Overlay => (Setting { open: [2, 5].into(), ..Setting::default() }, [2].into()),
        Mode::Partitionable => Default::default(),
    };
    let terms = match mode {
        Mode::Partitionable => vec![Terms::Held(hold)],
        _ => vec![Terms::Kept(keep.clone()), Terms::Closed { to, paused, keep }],
    };
    let (owner, since, until) = (ControllerId(u32::MAX), Time(7), Time(1 << 33));
    let with = |terms| Setting {
        lease: Some(Lease { owner, since, until, terms }),
        reshaped: Some(Time(6)),
        ..base.clone()
    };
    terms.into_iter().map(with).collect()
}

#[test]
fn a_setting_comes_back_from_the_ads_as_it_was_written() {
    for mode in MODES {
        let mut config = Config::new(&group(mode), NODE);
        for setting in leased(mode) {
            config.store(&setting);
            assert_eq!(config.setting(), setting);
        }
    }
}

#[test]
fn a_setting_that_does_not_fit_reads_as_home() {
    let layout = Layout::of_counts(&[2, 1], &group(Mode::Static).types);
    for mode in [Mode::Static, Mode::Overlay] {
        let mut config = Config::new(&group(mode), NODE);
        let home = config.setting();
        config.store(&Setting { layout: layout.clone(), open: [1, 2, 5].into(), ..home.clone() });
        assert_eq!(config.setting(), home);
    }
}

#[test]
fn a_static_node_works_out_the_same_home_as_the_planner() {
    let mut rng = Rng::with_seed(7);
    for _ in 0..60 {
        let types: Vec<_> = (0..rng.u64(1..5))
            .map(|n| {
                kind(&format!("t{n}"), rng.u32(1..5), rng.u64(1..9) * 1000 + n, rng.u32(..4) / 3)
            })
            .collect();
        let mut counts = |most: u32| {
            Layout::of_counts(&[(); 4].map(|()| rng.u32(..=most) * rng.u32(..2)), &types)
        };
        let (home, min, max) = (counts(6), counts(1), counts(3));
        let group = NodeGroup {
            home: if home.is_empty() { Home::FirstType } else { Home::Layout(home) },
            max: max.iter().map(|(name, count)| (name.clone(), count)).collect(),
            min,
            ..NodeGroup::new("g", Mode::Static, types.clone())
        };
        let size = Size::new(rng.u32(1..17), rng.u64(1000..40_000), rng.u32(..3));
        let wanted = Layout::of_counts(&group.home_counts(size), &types);
        if !wanted.is_empty() {
            assert_eq!(Config::new(&group, size).setting().layout, wanted, "{group:?} on {size}");
        }
    }
}

#[test]
fn the_knobs_name_follows_the_schema_and_nothing_else() {
    let name = |group: &NodeGroup, size| schema(group, given(size)).unwrap().knob();
    let stock = group(Mode::Static);
    // Enrolled nodes depend on this value.
    assert_eq!(name(&stock, NODE), "SLOTWRIGHT_1_A206D090");
    let other_home = Home::Layout(Layout::of_counts(&[1, 1], &stock.types));
    assert_eq!(
        name(&NodeGroup { home: other_home, ..stock.clone() }, NODE * 2),
        name(&stock, NODE)
    );
    let reversed = stock.types.iter().rev().cloned().collect();
    assert_ne!(name(&NodeGroup { types: reversed, ..stock.clone() }, NODE), name(&stock, NODE));
    assert_ne!(name(&group(Mode::Overlay), NODE), name(&group(Mode::Overlay), NODE * 2));
}

#[test]
fn names_stay_text() {
    let odd = "-a \"$(START)\" \\\nSTART = 100%:é";
    let group = NodeGroup::new(odd, Mode::Static, vec![kind(odd, 1, 2048, 0)]);
    let plain = NodeGroup::new("g", Mode::Static, vec![kind("t", 1, 2048, 0)]);
    let lines = |group| node_config(group, given(NODE)).unwrap().lines().count();
    assert_eq!(lines(&group), lines(&plain));
    assert_eq!(Config::new(&group, NODE).setting().layout, Layout::of_counts(&[4], &group.types));
}

#[test]
fn a_file_that_cannot_work_is_refused_with_its_mend() {
    let with = |mode, types: &[SlotType]| NodeGroup::new("g", mode, types.to_vec());
    let gpus = [kind("one", 1, 1024, 1), kind("two", 1, 1024, 2)];
    let disk = Hardware { disk: Some(Kilobytes(1)), ..Hardware::default() };
    for (group, hardware, says) in [
        (group(Mode::Overlay), Hardware::default(), "give --cpus and --memory"),
        (group(Mode::Overlay), given(NODE * 64), "advertise 341 slots"),
        (group(Mode::Overlay), given(Size::new(4, 1 << 40, 0)), "cannot count"),
        (group(Mode::Static), given(Size::new(4, 1000, 0)), "none of its slot types fits"),
        (group(Mode::Static), disk, "--disk is for overlay"),
        (with(Mode::Static, &gpus), Hardware::default(), "give --gpus"),
        (with(Mode::Overlay, &gpus), given(Size { gpus: Gpus(2), ..NODE }), "need 4 GPUs"),
    ] {
        let why = node_config(&group, hardware).unwrap_err();
        assert!(why.contains(says), "{why}");
    }
}

#[test]
fn a_node_that_is_not_safe_to_steer_says_why() {
    for (mode, name, value, says) in [
        (Mode::Static, "Start", "true", "lacks the gate"),
        (Mode::Static, "Start", "MY.SlotwrightGate || Owner == \"x\"", "lacks the gate"),
        (Mode::Static, "PartitionableSlot", "true", "restart the startd"),
        (Mode::Overlay, "TotalMemory", "8192", "restart the startd"),
        (Mode::Static, "SlotwrightFormat", "2", "has format 2"),
        (Mode::Static, "SlotwrightKnob", "\"START\"", "unedited"),
        (Mode::Overlay, "SlotwrightTypes", "\"slim:%\"", "unedited"),
        (Mode::Partitionable, "SlotwrightSetting", "{3, 1}", "unedited"),
    ] {
        let sound = Config::new(&group(mode), NODE).slot();
        let mut newer = sound.clone();
        newer.set(name, Expr::parse(value).unwrap());
        newer.set("MyCurrentTime", 1_i64);
        let found = enrolment(&[newer, sound]);
        assert!(
            matches!(&found, Enrolment::Broken(why) if why.contains(says)),
            "{name}: {found:?}"
        );
    }
}

#[test]
fn a_lease_ends_the_claim_of_a_self_checkpointing_job_only_once_the_job_has_gone() {
    let mut config = Config::new(&group(Mode::Partitionable), NODE);
    config.store(&leased(Mode::Partitionable)[0]);
    config
        .0
        .entry("CLAIM_WORKLIFE".into())
        .and_modify(|it| *it = it.replace("CLAIM_WORKLIFE", "SITE"));
    let ends = |config: &Config, slot: &str| {
        let mut ad = config.slot();
        let more = Ad::parse(&format!("[SlotID = 3; {slot}]")).unwrap();
        more.iter().for_each(|(name, value)| ad.set(name, value.clone()));
        let worklife = Expr::parse(&config.get("CLAIM_WORKLIFE")).unwrap();
        Scope { my: &ad, target: None, now: 9 }.eval(&worklife).unwrap().as_i64() == Some(0)
    };
    assert!(ends(&config, r#"Activity = "Busy"; WantFTOnCheckpoint = false"#));
    for mark in ["SuccessCheckpointExitCode = 0", "WantFTOnCheckpoint = true"] {
        assert!(!ends(&config, &format!(r#"Activity = "Busy"; {mark}"#)));
        assert!(ends(&config, &format!(r#"Activity = "Idle"; {mark}"#)));
    }
    config.0.insert("STARTD_JOB_ATTRS".into(), "ImageSize".into());
    assert!(!ends(&config, r#"Activity = "Busy""#), "it cannot see what the job is");
}

/// Small amounts, so that a request is often exactly at some bound.
fn some_size(rng: &mut Rng) -> Size {
    let memory = [1, 127, 128, 129, 2048, 2049, 4096, 6000, 6016, 6144][rng.usize(..10)];
    Size::new(rng.u32(1..4), memory, rng.u32(..3))
}

fn some_terms(rng: &mut Rng, group: &NodeGroup) -> Terms {
    let mut keep = group
        .types
        .iter()
        .map(|kind| Keep {
            slot_type: kind.name.clone(),
            admit: Size { cpus: Cores(1), ..some_size(rng) },
            admit_disk: Kilobytes(rng.u64(..3)),
        })
        .collect::<Vec<_>>();
    keep.retain(|_| rng.bool());
    let paused = (1..=4).filter(|_| group.mode == Mode::Overlay && rng.bool()).collect();
    match group.mode {
        Mode::Partitionable => {
            let (each, admit) = (some_size(rng), some_size(rng));
            Terms::Held(Hold {
                slot: rng.u32(1..3),
                each,
                count: rng.u32(1..3),
                admit,
                counted: Time(0),
            })
        }
        _ if rng.bool() => Terms::Kept(keep),
        _ => Terms::Closed { to: Layout::of_counts(&[1, 1], &group.types), paused, keep },
    }
}

#[test]
fn the_file_admits_exactly_the_jobs_that_the_controller_reckons_it_does() {
    let (rng, mut refused) = (&mut Rng::with_seed(12), [0; 3]);
    for round in 0..150 {
        let group = group(MODES[round % 3]);
        let mut config = Config::new(&group, NODE);
        let (terms, until) = (some_terms(rng, &group), Time(100));
        let lease = Some(Lease { owner: ControllerId(1), since: Time(1), until, terms });
        config.store(&Setting { lease, ..config.setting() });
        let mut ad = config.slot();
        let enrolment = enrolment(std::slice::from_ref(&ad));
        (1..=5).for_each(|id| ad.set(format!("slot{id}_State").as_str(), "Unclaimed"));
        for _ in 0..40 {
            let (kind, size) = match group.mode {
                Mode::Partitionable => {
                    (SlotKind::Partitionable { whole: NODE }, some_size(rng) * rng.u32(1..4))
                }
                Mode::Static => (SlotKind::Static, group.types[rng.usize(..2)].size),
                Mode::Overlay => (SlotKind::Static, group.types[0].size),
            };
            let slot = Slot { id: rng.u32(1..=4), kind, size, ..Slot::default() };
            let (request, disk, now) = (some_size(rng), rng.u64(..3), rng.i64(99..102));
            let mut job = Ad::parse(&format!("[JobUniverse = 5; RequestDisk = {disk}]")).unwrap();
            for (at, name) in ["Cpus", "Memory", "GPUs"].into_iter().enumerate() {
                ad.set(name, size.amounts()[at] as i64);
                job.set(format!("Request{name}").as_str(), request.amounts()[at] as i64);
            }
            ad.set("SlotID", i64::from(slot.id));
            ad.set("PartitionableSlot", kind != SlotKind::Static);

            let node = Node { enrolment: enrolment.clone(), clock: Time(now), ..Node::default() };
            let admits = node.admission(&slot, Time(now)).admits(request, Kilobytes(disk), size);
            let gate = Scope { my: &ad, target: Some(&job), now }.attr("SlotwrightGate").unwrap();
            assert_eq!(
                gate.is_true(),
                admits,
                "{request} in {slot:?} at {now}: {:?}",
                node.lease()
            );
            refused[round % 3] += u32::from(!admits);
        }
    }
    assert!(refused.iter().all(|count| (100..1900).contains(count)), "{refused:?} of 2000 each");
}

#[test]
fn a_drain_hides_the_start_but_not_the_enrolment() {
    let mut slot = Config::new(&group(Mode::Static), NODE).slot();
    slot.set("Start", false);
    slot.set("Draining", true);
    slot.set("DrainReason", FENCE_REASON);
    assert!(matches!(enrolment(&[slot.clone()]), Enrolment::Enrolled(_)));
    set_aside(&mut slot);
    assert_eq!(slot.get("Start"), None);
}

#[test]
fn a_node_without_the_file_has_no_gate_and_its_ad_is_left_as_it_is() {
    let plain = Ad::parse("[Start = true; Memory = 1]").unwrap();
    let mut slots = [plain.clone()];
    set_aside(&mut slots[0]);
    assert_eq!((enrolment(&slots), hardware(&slots), &slots[0]), (Enrolment::None, None, &plain));
}

#[test]
fn with_the_gate_set_aside_only_the_sites_start_is_left() {
    for mode in MODES {
        let mut config = Config::new(&group(mode), NODE);
        config.store(&leased(mode)[0]);
        let mut slot = config.slot();
        assert_eq!(hardware(&[slot.clone()]), (mode == Mode::Overlay).then_some(NODE));
        set_aside(&mut slot);
        slot.remove("TotalMemory");
        let left = format!("[Start = (Site) && {}; SlotwrightGate = true]", ads::clause(mode));
        assert_eq!(slot, Ad::parse(&left).unwrap());
    }
}
