//! An overlay never runs more than its hardware, whatever is published to it.

use crate::harness::*;

/// Digits for the four slim slots and the fat one.
const HOME: &str = "11110";
const FAT: &str = "10001";

#[track_caller]
fn open(pool: &Pool, digits: &str) {
    pool.publish("a", &format!("SlotwrightOpen = \"{digits}\""));
    assert_eq!(pool.slots("a", &["SlotwrightSlots"]), [digits; 5]);
}

#[test]
#[ignore = "needs HTCondor"]
fn closed_slots_take_no_weight_disk_or_gpu() {
    let mut pool = Pool::start();
    let with_gpu = "memory = \"6GB\"\ngpus = 1";
    pool.set_policy(&policy("overlay").replace("memory = \"6GB\"", with_gpu));
    let size = "--cpus 4 --memory 8GB --gpus 1 --disk 4GB".split(' ');
    let file = stdout(pool.slotwright(&["node-config", "--group", "workers"]).args(size));
    pool.add_node("a", 4, 8192, "MACHINE_RESOURCE_GPUs = GPU-0\n", &file);
    pool.wait_for_nodes();
    let slots = pool.slots("a", &["Memory", "GPUs", "SlotWeight", "round(Disk / 1024.0)"]);
    assert_eq!(slots[..4], ["2048 0 1 1024"; 4]);
    assert_eq!(slots[4..], ["6144 1 0 1024"]);
}

/// Each round closes a busy slot and opens others, as a command that arrives late would. Then more
/// jobs than fit are matched in one cycle.
#[test]
#[ignore = "needs HTCondor"]
fn with_a_busy_closed_slot_it_takes_what_still_fits_and_no_more() {
    let pool = Pool::of_one("overlay");
    open(&pool, FAT);
    let mut large = pool.submit(Job::of(6000));
    large.wait_to_start();
    for _ in 0..2 {
        // Submitted first, so that they meet the startd just after the change.
        let small = pool.submit(Job::of(2000).times(4));
        open(&pool, HOME);
        wait_for("one small job", 1, || small.started());
        pool.wait_for_negotiation();
        assert_eq!(small.started(), 1);
        large.finish();
        small.wait_to_start();

        large = pool.submit(Job::of(6000));
        open(&pool, FAT);
        pool.wait_for_negotiation();
        assert_eq!(large.started(), 0);
        small.finish();
        large.wait_to_start();
    }
    pool.assert_no_harm();
}

/// Sets that do not fit, text that is no set, other types, and expressions that would show each slot
/// or each job a set of its own.
const BAD_SETS: [&str; 22] = [
    r#""11111""#,
    r#""11001""#,
    r#""00000""#,
    r#""1000""#,
    r#""100011""#,
    r#""20001""#,
    r#""-1001""#,
    r#""1 001""#,
    r#""""#,
    r#""garbage""#,
    "10001",
    "1000001",
    "-10001",
    "100.001",
    "true",
    "error",
    "undefined",
    "{1, 1, 1, 1, 1}",
    r#"ifThenElse(MY.SlotID == 5, "10001", "11110")"#,
    r#"ifThenElse(TARGET.RequestMemory > 4000, "10001", "11110")"#,
    r#"strcat("1000", "1")"#,
    "MY.Other",
];

#[test]
#[ignore = "needs HTCondor"]
fn a_bad_open_set_is_home_and_admits_no_job_beside_a_full_node() {
    let pool = Pool::of_one("overlay");
    open(&pool, FAT);
    let large = pool.submit(Job::of(6000).by("large"));
    let small = pool.submit(Job::of(2000).by("small"));
    [&large, &small].into_iter().for_each(Batch::wait_to_start);
    let more_small = pool.submit(Job::of(2000).times(4).by("more"));
    let all = "SlotwrightUntil = 99999999999\nSlotwrightAdmit = true\nOther = \"11111\"";
    let try_each = |good: &str| {
        for value in BAD_SETS {
            open(&pool, good);
            pool.publish("a", &format!("{all}\nSlotwrightOpen = {value}"));
            assert_eq!(pool.slots("a", &["SlotwrightSlots"]), [HOME; 5], "{value}");
        }
        // The negotiator rewrites expressions before it matches, so it has its say on these.
        for value in [BAD_SETS[0], BAD_SETS[18], BAD_SETS[19], "MY.SlotwrightSlots"] {
            pool.publish("a", &format!("SlotwrightOpen = {value}"));
            pool.wait_for_negotiation();
            pool.assert_no_harm();
        }
    };
    try_each(FAT);
    assert_eq!(more_small.started(), 0);

    // Now the slim slots are full, and it is the fat one that must stay shut.
    pool.publish("a", "SlotwrightOpen = 0");
    large.finish();
    small.finish();
    more_small.wait_to_start();
    let more_large = pool.submit(Job::of(6000).by("large"));
    try_each(FAT);
    assert_eq!((more_large.started(), pool.starts("a")), (0, 1));
    more_small.finish();
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn its_open_set_outlasts_a_lapse_and_a_reconfig_and_after_a_restart_it_is_at_home() {
    let pool = Pool::of_one("overlay");
    let small = pool.submit(Job::of(2000));
    small.wait_to_start();
    let large = pool.submit(Job::of(6000).by("large"));
    let stop = Stop::after("condor_update_machine_ad").matching("*kept*");
    pool.controller_stopping(stop).wait_until_stopped();
    large.wait_to_start();
    let waiting = pool.submit(Job::of(2000).times(4).by("other"));
    wait_for("the lapse", Some(0), || pool.lease_owner("a"));
    pool.reconfig("a");
    wait_for("the reconfig", 1, || pool.reconfigs("a"));
    pool.wait_for_negotiation();
    assert_eq!(pool.slots("a", &["SlotWeight"])[4], "1");
    assert_eq!(waiting.started(), 0);

    pool.close("a", now() + 600);
    [&small, &large].into_iter().for_each(Batch::finish);
    let more_large = pool.submit(Job::of(6000).by("large"));
    pool.restart("a");
    waiting.wait_to_start();
    pool.wait_for_negotiation();
    assert_eq!(pool.slots("a", &["SlotwrightSlots"]), [HOME; 5]);
    assert_eq!(more_large.started(), 0);
    pool.assert_no_harm();
}
