//! What a node's file does by itself, with the knob set by hand and no controller.

use crate::harness::*;

/// The knob of a node with the types slim and fat: its header, its layout, and no aims.
fn knob(terms: u8, until: u64, layout: &str) -> String {
    format!("{terms},{until},0,0,0,{layout}{}", ",0".repeat(12))
}

fn set(pool: &Pool, node: &str, value: &str) {
    pool.write_knob(node, value);
    pool.reconfig(node);
    wait_for("the knob", value, || pool.knob(node));
}

/// A node of each mode, named for it.
fn pool_of_three(site: &str) -> Pool {
    let mut pool = Pool::start();
    for mode in MODES {
        pool.set_policy(&policy(mode));
        pool.enrol(mode, site);
    }
    pool.wait_for_nodes();
    pool
}

/// A value that keeps small jobs off all of a node of 4 cores and 8 GB.
fn closed(mode: &str, until: u64) -> String {
    match mode {
        "static" => knob(1, until, "4,0"),
        "overlay" => knob(1, until, "2,2,2,2,0"),
        _ => format!("3,{until},0,0,0,1,1,8192,0,1,1,8000,0,0"),
    }
}

#[test]
#[ignore = "needs HTCondor"]
fn a_bad_value_in_the_knob_leaves_a_busy_node_up_and_at_home() {
    let pool = pool_of_three("");
    let jobs = MODES.map(|mode| pool.submit(Job::of(2000).on(mode)));
    jobs.iter().for_each(Batch::wait_to_start);
    let too_much = [knob(0, 0, "4,1"), knob(0, 0, "1,1,1,1,1"), knob(0, 0, "9999,9999")];
    let overflowing = knob(0, 0, "9007199254740992,0");
    let no_slots = [knob(0, 0, "0,0"), knob(0, 0, "0,0,0,0,0")];
    let misshapen = [knob(0, 0, "-1,1"), knob(0, 0, "09,1"), knob(7, 0, "1,1"), "1,".repeat(900)];
    let garbage = ["", "0,0,0", ",,,", "fat = 1", "\"", "a\", \"b", "{[(", "\\ y", "$(UNSET", "y"];
    let values = [&too_much[..], &[overflowing], &no_slots, &misshapen, &garbage.map(String::from)];
    for mode in MODES {
        let home = pool.knob(mode);
        for value in values.concat() {
            // From a good value, so that home is a change, and shows that the bad one was read.
            set(&pool, mode, &closed(mode, 1));
            pool.write_knob(mode, &value);
            pool.reconfig(mode);
            wait_for(&format!("{mode} to go home from `{value:.20}`"), &*home, || pool.knob(mode));
        }
        assert_eq!(pool.starts(mode), 1);
    }
    jobs.iter().for_each(Batch::finish);
    pool.assert_no_harm();
    for value in [&too_much[0], "\""] {
        pool.write_knob("static", value);
        pool.restart("static");
        assert_eq!(pool.memories("static"), [2048; 4]);
    }
}

#[test]
#[ignore = "needs HTCondor"]
fn a_regenerated_file_ignores_the_old_knob_and_the_jobs_run_on() {
    let pool = pool_of_three("");
    let modes = ["static", "overlay"];
    let jobs = modes.map(|mode| pool.submit(Job::of(2000).on(mode)));
    jobs.iter().for_each(Batch::wait_to_start);
    for mode in modes {
        set(&pool, mode, &closed(mode, now() + 600));
        let old = pool.slots(mode, &["SlotwrightKnob"]);
        let more = "[[slot_type]]\nname = 'mid'\ncpus = 1\nmemory = '4GB'\n";
        pool.set_policy(&(policy(mode) + more));
        pool.install(mode, "99-slotwright.conf", &pool.node_config(4, 8192));
        pool.reconfig(mode);
        wait_until("the new file", || pool.knob(mode).starts_with("0,0,0,0,0,"));
        assert_ne!(pool.slots(mode, &["SlotwrightKnob"]), old);
        assert_eq!(pool.starts(mode), 1);
    }
    // The overlay's slots are the old file's, so none of them is safe to open before a restart.
    let [on_static, on_overlay] = modes.map(|mode| pool.submit(Job::of(2000).on(mode)));
    on_static.wait_to_start();
    pool.wait_for_negotiation();
    assert_eq!(on_overlay.started(), 0);
    jobs.iter().for_each(Batch::finish);
    pool.restart("overlay");
    on_overlay.wait_to_start();
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_site_policy_that_reads_or_replaces_start_neither_evicts_nor_bypasses_the_gate() {
    let pool = pool_of_three(
        "POLLING_INTERVAL = 1
         START = TARGET.Banned =!= true
         SLOT_TYPE_1_START = TARGET.Banned =!= true
         SLOT_TYPE_1_PARTITIONABLE = true
         SLOT_TYPE_1 = 100%
         NUM_SLOTS_TYPE_1 = 1
         IS_OWNER = START =?= false
         CLAIM_WORKLIFE =
         PREEMPT = !START
         WANT_HOLD = !($(START))
         WANT_SUSPEND = MY.START =!= true
         SUSPEND = START =?= false",
    );
    let running = MODES.map(|mode| pool.submit(Job::of(2000).on(mode)));
    running.iter().for_each(Batch::wait_to_start);
    let banned = pool.submit(Job::of(2000).with("+Banned = true"));
    MODES.iter().for_each(|mode| set(&pool, mode, &closed(mode, now() + 600)));
    let waiting = MODES.map(|mode| pool.submit(Job::of(2000).on(mode)));
    pool.wait_for_negotiation();
    for mode in MODES {
        let states = pool.slots(mode, &["State", "Activity"]);
        let other: Vec<_> = states.iter().filter(|it| *it != "Unclaimed Idle").collect();
        assert_eq!(other, ["Claimed Busy"], "{mode}");
    }
    // The same user's next job does not get in on the old claim either.
    running.iter().for_each(Batch::finish);
    pool.wait_for_negotiation();
    assert_eq!(waiting.each_ref().map(Batch::started), [0; 3]);

    MODES.iter().for_each(|mode| set(&pool, mode, &closed(mode, now() + 3)));
    waiting.iter().for_each(Batch::wait_to_start);
    assert_eq!(banned.started(), 0);
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn the_sites_own_settings_are_kept() {
    let pool = pool_of_three(
        "PERSISTENT_CONFIG_DIR = $(LOG)
         STARTD.SETTABLE_ATTRS_CONFIG = Rack
         Rack = 7
         STARTD_ATTRS = Rack
         STARTD_JOB_ATTRS = Project
         SLOT_WEIGHT = 3 * Cpus",
    );
    for mode in MODES {
        let lines = "+Project = 5\n+MaxRuntime = 900\nallowed_execute_duration = 800";
        let job = pool.submit(Job::of(2000).on(mode).with(lines));
        job.wait_to_start();
        let address = pool.address(mode);
        pool.tool("condor_config_val", &["-address", &address, "-startd", "-set", "Rack = 8"]);
        set(&pool, mode, &closed(mode, 1));
        assert!(pool.path(mode).join("log/.config.STARTD.rack").exists());
        let names = "Rack Project SlotWeight RequestMemory MaxRuntime AllowedExecuteDuration";
        let slots = pool.slots(mode, &names.split(' ').collect::<Vec<_>>());
        assert!(slots.contains(&"8 5 3 2000 900 800".to_owned()), "{mode}: {slots:?}");
    }
}

#[test]
#[ignore = "needs HTCondor"]
fn one_static_file_serves_unequal_nodes_whatever_slots_they_had() {
    let mut pool = Pool::start();
    let group = "home = { slim = 2, fat = 2 }\nmin = { slim = 1 }\n";
    pool.set_policy(&(policy("static") + group));
    let file = stdout(&mut pool.slotwright(&["node-config", "--group", "workers"]));
    let old_slots = "use FEATURE : PartitionableSlot(1)\nNUM_SLOTS = 2\nMAX_SLOT_TYPES = 20\n\
                     SLOT_TYPE_3 = 1/2\nNUM_SLOTS_TYPE_3 = 1\nSTARTD.NUM_SLOTS_TYPE_2 = 9\n\
                     SLOT_TYPE_15 = 1/2\nNUM_SLOTS_TYPE_15 = 1\nSLOT_TYPE_15_START = true\n";
    pool.add_node("large", 8, 32768, old_slots, &file);
    pool.add_node("reserved", 4, 0, "MEMORY = 16384 * 1.0\nRESERVED_MEMORY = 1\n", &file);
    pool.add_node("one-core", 1, 16384, "", &file);
    pool.add_node("tiny", 1, 1000, "", &file);
    pool.wait_for_nodes();
    assert_eq!(pool.memories("large"), [2048, 2048, 6144, 6144]);
    assert_eq!(pool.memories("reserved"), [2048, 2048, 6144]);
    assert_eq!(pool.memories("one-core"), [2048]);
    assert_eq!(pool.memories("tiny"), [1000]);
    let even = pool.slots("large", &["Cpus == 1 && Disk > 0.249 * TotalDisk"]);
    assert_eq!(even, ["true"; 4]);
}

#[test]
#[ignore = "needs HTCondor"]
fn an_overlays_closed_slots_take_no_weight_disk_or_gpu() {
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

/// Each round closes a busy slot and opens others, as a write that takes effect late would. Then
/// more jobs than fit are matched in one cycle.
#[test]
#[ignore = "needs HTCondor"]
fn an_overlay_with_a_busy_closed_slot_takes_what_still_fits_and_no_more() {
    let mut pool = Pool::start();
    pool.set_policy(&policy("overlay"));
    pool.enrol("a", "");
    pool.wait_for_nodes();
    let (slim_open, fat_open) = (knob(0, 0, "1,1,1,1,0"), knob(0, 0, "1,0,0,0,1"));
    set(&pool, "a", &fat_open);
    let mut large = pool.submit(Job::of(6000));
    large.wait_to_start();
    for _ in 0..2 {
        // Submitted first, so that they meet the startd just after its reconfig.
        let small = pool.submit(Job::of(2000).times(4));
        set(&pool, "a", &slim_open);
        wait_for("one small job", 1, || small.started());
        pool.wait_for_negotiation();
        assert_eq!(small.started(), 1);
        large.finish();
        small.wait_to_start();

        large = pool.submit(Job::of(6000));
        set(&pool, "a", &fat_open);
        pool.wait_for_negotiation();
        assert_eq!(large.started(), 0);
        small.finish();
        large.wait_to_start();
    }
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_busy_stock_node_keeps_working_between_the_install_and_the_restart() {
    let mut pool = Pool::start();
    let stock = "use FEATURE : PartitionableSlot(1)\n";
    let persistent = "ENABLE_PERSISTENT_CONFIG = true\nPERSISTENT_CONFIG_DIR = $(LOG)";
    for mode in MODES {
        let more = if mode == "partitionable" { persistent } else { "" };
        pool.add_node(mode, 4, 8192, &format!("{stock}{more}"), "");
    }
    pool.wait_for_nodes();
    let before = MODES.map(|mode| pool.submit(Job::of(2000).on(mode)));
    before.iter().for_each(Batch::wait_to_start);
    for mode in MODES {
        pool.set_policy(&policy(mode));
        pool.install(mode, "99-slotwright.conf", &pool.node_config(4, 8192));
        pool.reconfig(mode);
        wait_until("the gate", || pool.knob(mode).starts_with("0,"));
    }
    MODES.map(|mode| pool.submit(Job::of(2000).on(mode))).iter().for_each(Batch::finish);
    set(&pool, "partitionable", &closed("partitionable", 1));
    before.iter().for_each(Batch::finish);
    assert_eq!(MODES.map(|mode| pool.starts(mode)), [1; 3]);
    for (mode, slots) in [("static", 4), ("overlay", 5)] {
        pool.restart(mode);
        assert_eq!(pool.memories(mode).len(), slots);
        set(&pool, mode, &closed(mode, 1));
    }
    pool.assert_no_harm();
}

/// The negotiator sees these nodes open and their startds see them closed, as both do for a moment
/// at every closure. A `START` that is false for such a claim can crash the startd.
#[test]
#[ignore = "needs HTCondor"]
fn a_match_that_was_made_before_the_closure_is_refused_and_the_startd_stays_up() {
    let pool = pool_of_three("");
    let modes = ["static", "overlay"];
    let running = modes.map(|mode| pool.submit(Job::of(2000).on(mode)));
    running.iter().for_each(Batch::wait_to_start);
    let count = |mode, text| pool.log(mode, "StartLog").matches(text).count();
    for mode in modes {
        pool.install(mode, "99-z.conf", "SlotwrightEndsClaim = MY.LastHeardFrom =?= undefined");
        pool.reconfig(mode);
        wait_for("the reconfig", 1, || count(mode, "beginning reconfig"));
    }
    let late = modes.map(|mode| pool.submit(Job::of(2000).times(3).on(mode)));
    for mode in modes {
        let late_claim = pool.late_claim("Claimed/Idle ->");
        wait_until("the claims to be turned away", || count(mode, late_claim) >= 6);
        assert_eq!((count(mode, "START is false"), pool.starts(mode)), (0, 1));
    }
    assert_eq!(late.each_ref().map(Batch::started), [0; 2]);
    running.iter().for_each(Batch::finish);
    pool.assert_no_harm();
}
