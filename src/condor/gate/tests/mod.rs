//! The gate of each format, by the text of its file. Format 1 is the first release's own output.

mod admission;
mod files;
mod overlay;
mod resources;
pub mod rig;

use crate::classad::{Ad, Scope, Value};
use crate::pool::{
    Command, Format, Jobs, Layout, Lease, Mode, Portion, Reservation, Setting, Terms,
};
use crate::units::{Size, Time, UserName};
use rig::*;

const UNTIL: i64 = 1 << 33;

fn small_job() -> Ad {
    Ad::parse(r#"[JobUniverse = 5; User = "bob@lab"; RequestCpus = 1; RequestMemory = 2000]"#)
        .unwrap()
}

/// A node of each format and mode under each kind of lease, with the setting that it was sent. Each
/// lease keeps the small job out of slot 1.
fn leased() -> Vec<(Installed, Setting)> {
    let kinds = FORMATS.into_iter().flat_map(|it| MODES.map(|mode| (it, mode)));
    kinds.flat_map(|(format, mode)| under_each_lease(format, mode)).collect()
}

fn under_each_lease(format: Format, mode: Mode) -> Vec<(Installed, Setting)> {
    let mut all = Vec::new();
    let mut node = Installed::stock(format, mode);
    let types = group(mode).types;
    let to = Layout::of_counts(&[1, 1], &types);
    let submitter = UserName::from("o'é %2C,$(START)@lab").try_into().ok();
    let jobs = Jobs { submitter, ..Jobs::at_least(Size::new(1, 2001, 0)) };
    let keep = format.fit_all(&[Reservation::of_type("slim".into(), jobs.clone())], &types);
    let room = Portion {
        slot: 1,
        each: Size::new(2, 4096, 0).into(),
        count: 2,
        counted_until: Time(5),
        ..Portion::default()
    };
    let (base, paused) = match mode {
        Mode::Static => (Setting { layout: to.clone(), ..Setting::default() }, [].into()),
        Mode::Overlay => (Setting { open: [1, 5].into(), ..Setting::default() }, [1].into()),
        Mode::Partitionable => Default::default(),
    };
    let terms = match mode {
        Mode::Partitionable => vec![Terms::ReservedRoom(format.fit(Reservation::new(room, jobs)))],
        _ => vec![Terms::ReservedSlots(keep.clone()), Terms::Closed { to, paused, keep }],
    };
    for terms in terms {
        let lease = Some(lease(terms, Time(UNTIL)));
        let setting = Setting { lease, reshaped: Some(Time(6)), ..base.clone() };
        node.set(&setting);
        all.push((node.clone(), setting));
    }
    all
}

fn leased_in(format: Format, mode: Mode) -> (Installed, Setting) {
    under_each_lease(format, mode).pop().unwrap()
}

fn ends_claim(slot: &Ad, now: i64) -> bool {
    Scope { my: slot, target: None, now }.attr("CLAIM_WORKLIFE").unwrap().as_i64() == Some(0)
}

#[test]
fn a_setting_comes_back_as_it_was_written_and_outlasts_a_reconfig() {
    for (mut node, setting) in leased() {
        assert_eq!(node.gate().setting, setting);
        node.reconfig();
        assert_eq!(node.gate().setting, setting);
        let lifted = Setting { lease: None, ..setting };
        node.set(&lifted);
        assert_eq!(node.gate().setting, lifted);
        assert!(start(&node.slot(0), &small_job(), 0).is_true());
    }
}

#[test]
fn a_lease_ends_by_itself_and_leaves_the_sites_own_start() {
    for (node, setting) in leased() {
        let (slot, job) = (node.slot(0), small_job());
        let starts = [UNTIL, UNTIL + 1].map(|now| start(&slot, &job, now).is_true());
        assert_eq!(starts, [false, true], "{setting:?}");
        assert!(!start(&slot, &with(&job, "Banned = true"), UNTIL + 1).is_true());
        assert!(!ends_claim(&slot, UNTIL + 1));
    }
}

#[test]
fn to_the_startd_a_claimed_slots_start_is_never_false() {
    for (node, _) in leased() {
        let verdict = |more: &str, job: &Ad| start(&with(&node.slot(0), more), job, 9);
        let claimed = |activity| format!(r#"State = "Claimed"; Activity = "{activity}""#);
        assert_eq!(verdict(&claimed("Idle"), &small_job()), Value::Undefined);
        for activity in ["Busy", "Suspended", "Retiring"] {
            assert!(verdict(&claimed(activity), &small_job()).is_true());
        }
        assert!(verdict("", &Ad::default()).is_true());
        let to_the_negotiator = claimed("Busy") + "; LastHeardFrom = 1";
        assert_eq!(verdict(&to_the_negotiator, &small_job()), Value::Bool(false));
    }
}

#[test]
fn a_reservation_leaves_a_backfill_slot_and_its_claims_alone() {
    for format in FORMATS {
        let reserved = leased_in(format, Mode::Partitionable).0.slot(0);
        let backfill = with(&reserved, "SlotID = 2; BackfillSlot = true");
        let effect = |slot| (start(slot, &small_job(), 9).is_true(), ends_claim(slot, 9));
        assert_eq!([effect(&reserved), effect(&backfill)], [(false, true), (true, false)]);
    }
}

#[test]
fn a_setting_that_does_not_fit_reads_as_home() {
    let layout = Layout::of_counts(&[2, 1], &group(Mode::Static).types);
    for format in FORMATS {
        for mode in [Mode::Static, Mode::Overlay] {
            let mut node = Installed::stock(format, mode);
            let home = node.gate().setting;
            node.set(&Setting { layout: layout.clone(), open: [1, 2, 5].into(), ..home.clone() });
            assert_eq!(node.gate().setting, home);
        }
    }
}

#[test]
fn a_static_node_starts_at_home_with_a_knob_that_is_malformed_or_too_large() {
    let values =
        ["x", "0,0,1", "0,0,0,0", "0,0,5,0", "0,0,1,1,1", "0,0,-1,2", "9,\",1,1", "0,,1,1"];
    let mut node = Installed::stock(Format::Two, Mode::Static);
    let (home, sizes) = (node.gate(), node.sizes.clone());
    for value in values.into_iter().chain(["0,0,1,1"]) {
        node.config.read(&format!("{} = {value}", home.knob));
        node.restart();
        let at_home = value != "0,0,1,1";
        assert_eq!([node.gate() == home, node.sizes == sizes], [at_home; 2], "{value}");
    }
}

#[test]
fn a_static_nodes_knob_carries_its_closure_and_reservation_across_a_restart() {
    for format in FORMATS {
        let (mut node, mut setting) = leased_in(format, Mode::Static);
        setting.lease.iter_mut().for_each(|lease| lease.until = Time(UNTIL + 9));
        let renewal = node.gate().commands(&setting);
        assert_eq!(renewal.contains(&Command::Reconfig), format == Format::One);
        node.set(&setting);
        node.restart();
        assert_eq!(node.gate().setting, setting);
        assert_eq!(node.sizes, Vec::from_iter(node.gate().types.iter().map(|kind| kind.size)));
        let starts = |node: &Installed, now| start(&node.slot(1), &small_job(), now).is_true();
        assert_eq!([UNTIL + 9, UNTIL + 10].map(|now| starts(&node, now)), [false, true]);

        let opened = Setting { lease: None, ..setting };
        node.set(&opened);
        assert!(starts(&node, 9));
        node.restart();
        assert!(starts(&node, 9) && node.gate().setting == opened);
    }
}

#[test]
fn any_other_node_of_format_2_restarts_at_home() {
    for mode in [Mode::Overlay, Mode::Partitionable] {
        let (mut node, _) = leased_in(Format::Two, mode);
        node.restart();
        assert_eq!(node.gate(), Installed::stock(Format::Two, mode).gate());
        assert!(start(&node.slot(0), &small_job(), 9).is_true());
    }
}

#[test]
fn a_lease_whose_record_cannot_be_read_is_seen_and_can_be_lifted() {
    for mode in MODES {
        for record in ["7", "\"{\"", "\"%FF\"", "\"{'lease':{'terms':{'novel':1}}}\""] {
            let (mut node, _) = leased_in(Format::Two, mode);
            node.publish(&format!("SlotwrightRecord = {record}"));
            let found = node.gate().setting;
            assert_eq!(found.lease.as_ref().map(|it| it.until), Some(Time(UNTIL)));
            node.set(&Setting { lease: None, ..found });
            assert!(start(&node.slot(0), &small_job(), 9).is_true());
        }
    }
}

#[test]
fn a_lease_ends_the_claim_of_a_self_checkpointing_job_only_once_the_job_has_gone() {
    let (mut node, _) = leased_in(Format::Two, Mode::Partitionable);
    let ends = |node: &Installed, more: &str| ends_claim(&with(&node.slot(0), more), 9);
    assert!(ends(&node, r#"Activity = "Busy"; WantFTOnCheckpoint = false"#));
    for mark in ["SuccessCheckpointExitCode = 0", "WantFTOnCheckpoint = true"] {
        assert!(!ends(&node, &format!(r#"Activity = "Busy"; {mark}"#)));
        assert!(ends(&node, &format!(r#"Activity = "Idle"; {mark}"#)));
    }
    node.config.read("STARTD_JOB_ATTRS = ImageSize");
    node.reconfig();
    assert!(!ends(&node, r#"Activity = "Busy""#), "it cannot see what the job is");
}

#[test]
fn the_claim_of_a_ranked_job_goes_on_where_such_jobs_pass() {
    let (mut node, setting) = leased_in(Format::Two, Mode::Partitionable);
    for ranked_pass in [false, true] {
        let lease = setting.lease.clone().map(|lease| Lease { ranked_pass, ..lease });
        node.set(&Setting { lease, ..setting.clone() });
        let ends = |rank| ends_claim(&with(&node.slot(0), &format!("CurrentRank = {rank}")), 9);
        assert_eq!([0.0, 0.5].map(ends), [true, !ranked_pass]);
    }
}
