//! What `node-config` writes, and when a node's ads show that it is not safe to steer.

use fastrand::Rng;

use super::leased;
use super::rig::*;
use crate::classad::{Ad, Expr};
use crate::condor::gate::file::schema;
use crate::condor::gate::{FENCE_REASON, Hardware, enrolment, hardware, node_config, set_aside};
use crate::policy::{Home, NodeGroup};
use crate::pool::{Enrolment, Format, Layout, Mode, SlotType};
use crate::units::{Gpus, Kilobytes, Size};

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
            assert_eq!(
                Installed::of(&group, size).gate().setting.layout,
                wanted,
                "{group:?} on {size}"
            );
        }
    }
}

#[test]
fn the_knobs_name_follows_the_schema_and_nothing_else() {
    let name = |group: &NodeGroup, size| schema(group, given(size)).unwrap().knob(Format::Two);
    let stock = group(Mode::Static);
    // Enrolled nodes depend on this value.
    assert_eq!(name(&stock, NODE), "SLOTWRIGHT_2_A206D090");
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
    assert_eq!(
        Installed::of(&group, NODE).gate().setting.layout,
        Layout::of_counts(&[4], &group.types)
    );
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
    let faults = [
        (Mode::Static, "Start = true", "lacks the gate"),
        (Mode::Static, "Start = MY.SlotwrightGate || Owner == \"x\"", "lacks the gate"),
        (Mode::Static, "PartitionableSlot = true", "restart the startd"),
        (Mode::Overlay, "TotalMemory = 8192", "restart the startd"),
        (Mode::Static, "SlotwrightFormat = 3", "has format 3"),
        (Mode::Static, "SlotwrightKnob = \"START\"", "unedited"),
        (Mode::Overlay, "SlotwrightTypes = \"slim:%\"", "unedited"),
        (Mode::Static, "SlotwrightSetting = {3, 1}; SlotwrightLayout = \"x\"", "unedited"),
    ];
    for (format, (mode, fault, says)) in FORMATS.into_iter().flat_map(|it| faults.map(|f| (it, f)))
    {
        let sound = Installed::stock(format, mode).slot(0);
        let found = enrolment(&[with(&sound, &format!("{fault}; MyCurrentTime = 1001")), sound]);
        assert!(
            matches!(&found, Enrolment::Broken(why) if why.contains(says)),
            "{fault}: {found:?}"
        );
    }
}

#[test]
fn a_drain_hides_the_start_but_not_the_enrolment() {
    for format in FORMATS {
        let slot = Installed::stock(format, Mode::Static).slot(0);
        let mut slot = with(&slot, "Start = false; Draining = true");
        slot.set("DrainReason", FENCE_REASON);
        assert!(matches!(enrolment(&[slot.clone()]), Enrolment::Enrolled(_)));
        set_aside(&mut slot);
        assert_eq!(slot.get("Start"), None);
    }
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
    let job = Ad::parse("[JobUniverse = 5]").unwrap();
    for (node, _) in leased() {
        let mut slot = node.slot(0);
        assert_eq!(hardware(&[slot.clone()]), (node.gate().mode == Mode::Overlay).then_some(NODE));
        set_aside(&mut slot);
        let names = slot.iter().map(|(name, _)| name.as_str().to_lowercase());
        let ours: Vec<_> = names.filter(|name| name.starts_with("slotwright")).collect();
        assert_eq!(ours, ["slotwrightgate"]);
        assert!(start(&slot, &job, 0).is_true());
        assert!(!start(&slot, &with(&job, "Banned = true"), 0).is_true());
    }
}

#[test]
fn the_gate_is_joined_to_whatever_would_replace_start_or_the_worklife() {
    let starts = ["SLOT_TYPE_2_START", "DEFAULT_DRAINING_START_EXPR"];
    for mode in MODES {
        let mut config = Config::default();
        config.read("START = Site\nCLAIM_WORKLIFE = 9\nSLOT_TYPE_1_CLAIM_WORKLIFE = 9");
        starts.iter().for_each(|name| config.read(&format!("{name} = Site")));
        config.read(&stock_file(Format::Two, mode));
        assert_eq!(starts.map(|it| config.get(it)), ["START"; 2].map(|it| config.get(it)));
        assert_eq!(config.get("SLOT_TYPE_1_CLAIM_WORKLIFE"), config.get("CLAIM_WORKLIFE"));
        assert_eq!(Expr::parse(&config.get("START")).unwrap().conjuncts().len(), 2);
        assert_eq!(config.get("SLOT_TYPE_1_START"), "");
    }
}

#[test]
fn an_upgrade_takes_only_a_reconfig_and_keeps_the_stored_knob_from_condor_preen() {
    for mode in MODES {
        let mut node = Installed::stock(Format::One, mode);
        let (old, spared) = (node.gate(), node.config.get("VALID_SPOOL_FILES"));
        node.install(&stock_file(Format::Two, mode), NODE);
        node.reconfig();
        let new = node.gate();
        assert_eq!((new.format, new.types, new.setting), (Format::Two, old.types, old.setting));
        assert_eq!(node.config.get("VALID_SPOOL_FILES"), spared);
    }
}
