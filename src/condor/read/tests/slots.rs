use std::time::Duration;

use super::*;
use crate::condor::gate::FENCE_REASON;
use crate::pool::{Drain, RunningJob, SlotKind, SlotState};
use crate::units::Size;

fn names(pool: &Snapshot) -> Vec<(&str, usize)> {
    pool.nodes.iter().map(|node| (node.name.as_str(), node.slots.len())).collect()
}

/// 4 cores and 8 GB, of which the children 1 and 3 have a core and 1 GB each.
fn parent(more: &str) -> Ad {
    let lists = r#"SlotType = "Partitionable"; Cpus = 2; Memory = 6144; TotalSlotCpus = 4;
        TotalSlotMemory = 8192.0; NumDynamicSlots = 2; TotalSlots = 3; ChildCpus = {1, 1};
        ChildMemory = {1024, 1024}; ChildName = {"slot1_1@a", "slot1_3@a"};
        ChildState = {"Claimed", "Claimed"}; ChildRemoteUser = {"ann@lab", "bo@lab"}"#;
    slot("slot1@a", &format!("{lists}; {more}"))
}

fn child(number: u32, made: i64) -> Ad {
    let claim = r#"SlotID = 1; SlotType = "Dynamic"; State = "Claimed"; RemoteUser = "own@lab""#;
    slot(&format!("slot1_{number}@a"), &format!("{claim}; Memory = 1024; MyCurrentTime = {made}"))
}

fn tenants(node: &Node) -> Vec<&str> {
    node.slots.iter().filter_map(|slot| Some(slot.running()?.user.as_str())).collect()
}

#[test]
fn virtual_machines_are_static_slots() {
    let vm = |id| slot(&format!("vm{id}@host"), &format!("VirtualMachineID = {id}"));
    let node = node(vec![vm(2), vm(1)]).unwrap();
    assert_eq!((node.name.as_str(), node.total), ("host", Size::new(2, 4096, 0)));
    let slots: Vec<_> = node.slots.iter().map(|slot| (slot.id, slot.kind)).collect();
    assert_eq!(slots, [(1, SlotKind::Static), (2, SlotKind::Static)]);
}

#[test]
fn each_startd_on_a_machine_is_a_node() {
    let slots = [
        slot("slot1@glidein_7_88@host", "SlotID = 1"),
        slot("gpu_slot2@glidein_7_88@host", "SlotID = 2"),
        slot("glidein_1@host", "SlotID = 1"),
        slot("slot1@host", "SlotID = 1"),
        slot("single", ""),
    ];
    let expected = [("glidein_1@host", 1), ("glidein_7_88@host", 2), ("host", 1), ("single", 1)];
    assert_eq!(names(&pool(slots, [])), expected);
}

#[test]
fn the_configured_totals_count_and_not_the_detected_ones() {
    let totals = "TotalCpus = 8.0; TotalMemory = 9000; DetectedCpus = 4; Cpus = 2.0";
    let node = node(vec![slot("slot1@a", totals)]).unwrap();
    assert_eq!((node.total, node.slots[0].size), (Size::new(8, 9000, 0), Size::new(2, 2048, 0)));
}

#[test]
fn only_an_unclaimed_slot_is_idle() {
    for state in ["Owner", "Matched", "Preempting", "Backfill", "Drained"] {
        let node = node(vec![slot("slot1@a", &format!("State = \"{state}\""))]).unwrap();
        assert_eq!(node.slots[0].state, SlotState::Other(state.into()));
        assert!(!node.is_idle());
    }
    let claimed = node(vec![slot("slot1@a", r#"State = "Claimed"; Activity = "Idle""#)]).unwrap();
    assert!(claimed.slots[0].running().is_some());
}

#[test]
fn an_absent_offline_or_opted_out_node_is_off_limits() {
    for (flag, word) in [("Absent", "absent"), ("Offline", "offline"), ("SlotwrightOptOut", "opts")]
    {
        let read = |value| {
            node(vec![slot("slot1@a", ""), slot("slot2@a", &format!("{flag} = {value}"))]).unwrap()
        };
        assert!(read(true).off_limits.unwrap().contains(word));
        assert_eq!(read(true).is_idle(), flag == "SlotwrightOptOut");
        assert_eq!(read(false).off_limits, None);
    }
}

#[test]
fn a_node_with_ads_missing_is_off_limits() {
    let reason = |ads| node(ads).unwrap().off_limits.unwrap_or_default();
    let last_missing = vec![slot("slot1@a", "TotalSlots = 2")];
    assert_eq!(reason(last_missing), "the ads of only 1 of its 2 slots were seen");
    assert!(reason(vec![slot("slot1@a", ""), slot("slot3@a", "")]).contains("2 of its 3"));
    assert!(reason(vec![child(1, 1000)]).contains("0 of its 1"));
    assert!(reason(vec![parent("TotalSlots = 4")]).contains("1 of its 2"));
    assert_eq!(reason(vec![parent("")]), "");
}

#[test]
fn a_drain_is_ours_only_with_our_reason() {
    let drain = |more: &str| node(vec![slot("slot1@a", more)]).unwrap().drain;
    let ours = format!(r#"Draining = true; DrainReason = "{FENCE_REASON}""#);
    assert_eq!(drain(&ours), Some(Drain::Ours));
    let theirs = r#"Draining = true; State = "Claimed"; DrainReason = "Defrag""#;
    assert_eq!(drain(theirs), Some(Drain::Theirs("Defrag".to_owned())));
    assert!(matches!(drain(r#"State = "Drained""#), Some(Drain::Theirs(_))));
    assert_eq!(drain(r#"Draining = false; DrainReason = "over""#), None);
}

#[test]
fn a_tenant_is_its_accounting_group_with_what_its_job_said() {
    let claim = r#"State = "Claimed"; RemoteUser = "ann@lab"; AccountingGroup = "bio.ann@lab";
        RequestMemory = 500; AllowedJobDuration = 90; MaxRuntime = 60; JobStart = 700;
        EnteredCurrentState = 600"#;
    let slot = node(vec![slot("slot1@a", claim)]).unwrap().slots.remove(0);
    let limit = Some(Duration::from_secs(60));
    let running = RunningJob { user: "bio.ann@lab".into(), request: Size::new(1, 500, 0), limit };
    assert_eq!((slot.state, slot.since), (SlotState::Busy(running), Time(700)));
}

#[test]
fn of_two_ads_for_a_slot_the_newer_counts_and_at_a_tie_the_busier() {
    let busy = |made| slot("slot1@a", &format!("State = \"Claimed\"; MyCurrentTime = {made}"));
    for (made, idle) in [(999, true), (1000, false), (1001, false)] {
        let node = node(vec![slot("slot1@a", ""), busy(made)]).unwrap();
        assert_eq!((node.slots.len(), node.is_idle()), (1, idle));
    }
}

#[test]
fn the_ads_of_an_earlier_startd_are_dropped() {
    let old = |id| slot(&format!("slot{id}@a"), "DaemonStartTime = 10; TotalSlots = 4");
    let new = |id| slot(&format!("slot{id}@a"), "DaemonStartTime = 20; TotalSlots = 2");
    let whole = node(vec![new(1), new(2), old(3), old(4)]).unwrap();
    assert_eq!((whole.slots.len(), whole.started, whole.off_limits), (2, Some(Time(20)), None));
    assert!(node(vec![new(1), old(2), old(3), old(4)]).unwrap().off_limits.is_some());
}

#[test]
fn child_lists_stand_in_for_dynamic_ads_that_are_absent() {
    let node = node(vec![parent(""), child(3, 900)]).unwrap();
    assert_eq!(tenants(&node), ["ann@lab", "own@lab"]);
    assert_eq!(node.slots[0].kind, SlotKind::Partitionable { whole: Size::new(4, 8192, 0) });
    assert_eq!(node.slots[0].size, Size::new(2, 6144, 0));
}

#[test]
fn a_dynamic_ad_that_its_newer_parent_does_not_list_is_a_ghost() {
    assert_eq!(tenants(&node(vec![parent(""), child(2, 900)]).unwrap()), ["ann@lab", "bo@lab"]);
    let emptied = slot("slot1@a", r#"PartitionableSlot = true; NumDynamicSlots = 0"#);
    assert!(node(vec![emptied, child(1, 900)]).unwrap().is_idle());
}

#[test]
fn a_dynamic_ad_newer_than_its_parent_comes_out_of_the_leftovers() {
    let node = node(vec![parent(""), child(2, 1001)]).unwrap();
    assert_eq!(tenants(&node), ["ann@lab", "own@lab", "bo@lab"]);
    assert_eq!(node.slots[0].size, Size::new(1, 5120, 0));
}

#[test]
fn cores_that_are_gone_from_a_partitionable_slot_are_busy_even_with_no_list() {
    let node = node(vec![without(parent(""), &["ChildCpus"])]).unwrap();
    assert!(!node.is_idle());
    assert_eq!(node.slots[1].size, Size::new(2, 2048, 0));
}

#[test]
fn a_projection_without_kinds_still_shows_a_partitionable_slot_by_its_children() {
    let ads = [slot("slot1@a", ""), child(1, 1000)].map(|ad| without(ad, &["SlotType"]));
    let kinds: Vec<_> = node(ads.into()).unwrap().slots.iter().map(|slot| slot.kind).collect();
    let whole = Size::new(2, 3072, 0);
    assert_eq!(kinds, [SlotKind::Partitionable { whole }, SlotKind::Dynamic]);
}

#[test]
fn other_kinds_of_ad_are_passed_over() {
    let others = ["DaemonMaster", "Scheduler", "StartD"];
    let mut ads = others.map(|kind| slot("b", &format!("MyType = \"{kind}\""))).to_vec();
    ads.push(slot("slot1@a", ""));
    assert_eq!(names(&pool(ads, [])), [("a", 1)]);
}

#[test]
fn an_ad_without_a_size_costs_its_own_node_and_fails_a_file_that_has_no_other() {
    let slots = [slot("slot1@a", ""), without(slot("slot1@b", ""), &["Memory", "State"])];
    let error = snapshot(dump([slots[1].clone()], [])).unwrap_err().to_string();
    assert!(error.starts_with("the ad of slot1@b has no usable Memory, State"), "{error}");
    for live in [false, true] {
        let pool = snapshot(Dump { live, ..dump(slots.clone(), []) }).unwrap();
        let off_limits: Vec<_> = pool.nodes.iter().map(|node| node.off_limits.is_some()).collect();
        assert_eq!(off_limits, [false, true]);
        assert_eq!(pool.unread[0].cause, "the ad of slot1@b has no usable Memory, State");
    }
}

#[test]
fn absurd_numbers_do_not_panic() {
    let names = "Cpus Memory Disk SlotID TotalSlots TotalSlotCpus NumDynamicSlots MyCurrentTime \
                 RequestMemory RequestCpus EnteredCurrentStatus ProcId MinHosts JobCount ChildCpus";
    for value in ["-1", "0", "9223372036854775807", "1e300", "\"x\"", "{1e300, -1}", "error"] {
        for name in names.split_whitespace() {
            let odd = format!("{name} = {value}");
            let jobs = [job(1, &odd), job(1, &format!("JobUniverse = 11; {odd}"))];
            let live = Dump { live: true, ..dump([parent(&odd), child(1, 1000)], jobs) };
            assert_eq!(snapshot(live).unwrap().nodes.len(), 1, "{odd}");
        }
    }
}
