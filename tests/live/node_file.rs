//! What a node's file does by itself, with its attributes and its knob set by hand and no controller.

use crate::harness::*;

/// Stores a static node's knob, and waits until the counts of slim and fat slots are these.
#[track_caller]
fn store(pool: &Pool, value: &str, layout: &str) {
    pool.write_knob("static", value);
    pool.reconfig("static");
    let what = format!("{layout} from `{value:.20}`");
    wait_for(&what, [layout; 4], || pool.slots("static", &["SlotwrightLayout"]));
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

#[test]
#[ignore = "needs HTCondor"]
fn a_bad_value_in_the_knob_leaves_a_busy_node_up_and_at_home() {
    let mut pool = Pool::start();
    pool.set_policy(&policy("static"));
    pool.enrol("static", "");
    pool.wait_for_nodes();
    let job = pool.submit(Job::of(2000));
    job.wait_to_start();
    let until = now() + 3600;
    let too_much = ["4,1", "9999,9999", "9007199254740992,0"];
    let misshapen = ["0,0", "-1,1", "09,1", "1", "1,1,1", "1.5,1", &"1,".repeat(900)];
    let layouts = too_much.iter().chain(&misshapen).map(|it| format!("{until},x,{it}"));
    let headers = ["-1,x,1,1", "1,,1,1", "1,\",1,1", "1 + 1,x,1,1", "9999999999999999999,x,1,1"];
    let garbage = ["", "0,0,0", ",,,", "fat = 1", "\"", "a\", \"b", "{[(", "\\ y", "$(UNSET", "y"];
    for value in layouts.chain(headers.into_iter().chain(garbage).map(String::from)) {
        // From a good value, so that home is a change, and shows that the bad one was read.
        store(&pool, &format!("{until},x,1,1"), "1,1");
        store(&pool, &value, "4,0");
        assert_eq!(pool.terms("static"), Terms::None);
    }
    assert_eq!(pool.starts("static"), 1);
    job.finish();
    pool.assert_no_harm();
    for value in ["0,x,4,1", "\""] {
        pool.write_knob("static", value);
        pool.restart("static");
        assert_eq!(pool.memories("static"), [2048; 4]);
    }
}

#[test]
#[ignore = "needs HTCondor"]
fn a_bad_value_in_an_attribute_harms_no_job_and_keeps_none_out_beyond_the_lease() {
    let pool = pool_of_three("POLLING_INTERVAL = 1");
    let jobs = MODES.map(|mode| pool.submit(Job::of(2000).on(mode)));
    jobs.iter().for_each(Batch::wait_to_start);
    let names = ["Until", "Admit", "EndClaims", "Submitter", "Record"];
    let values = ["-1", "0.5", "1e400", "\"text\"", "{1, 2}", "[a = 1]", "error", "undefined"];
    for mode in MODES {
        for value in values.into_iter().chain(["TARGET.Cpus", "MY.SlotwrightGate"]) {
            pool.close(mode, now() + 600);
            let lines = names.map(|name| format!("Slotwright{name} = {value}"));
            pool.publish(mode, &lines[1..].join("\n"));
            pool.publish(mode, &lines[0]);
        }
        pool.publish(mode, &format!("SlotwrightUntil = {}", now() + 3));
    }
    MODES.map(|mode| pool.submit(Job::of(2000).on(mode))).iter().for_each(Batch::wait_to_start);
    assert_eq!(MODES.map(|mode| pool.starts(mode)), [1; 3]);
    jobs.iter().for_each(Batch::finish);
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_regenerated_file_ignores_the_old_layout_and_the_jobs_run_on() {
    let pool = pool_of_three("");
    let modes = ["static", "overlay"];
    let jobs = modes.map(|mode| pool.submit(Job::of(2000).on(mode)));
    jobs.iter().for_each(Batch::wait_to_start);
    store(&pool, &format!("{},x,1,1", now() + 600), "1,1");
    pool.publish("overlay", "SlotwrightOpen = \"10001\"");
    for (mode, name, home) in
        [("static", "SlotwrightLayout", "4,0,0"), ("overlay", "SlotwrightSlots", "1111000")]
    {
        let old = pool.slots(mode, &["SlotwrightKnob"]);
        let more = "[[slot_type]]\nname = 'mid'\ncpus = 1\nmemory = '4GB'\n";
        pool.set_policy(&(policy(mode) + more));
        pool.install(mode, OUR_FILE, &pool.node_config(4, 8192));
        pool.reconfig(mode);
        wait_for("the new file", home, || pool.slots(mode, &[name]).remove(0));
        assert_ne!(pool.slots(mode, &["SlotwrightKnob"]), old);
        assert_eq!((pool.terms(mode), pool.starts(mode)), (Terms::None, 1));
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
    MODES.iter().for_each(|mode| pool.close(mode, now() + 600));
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

    MODES.iter().for_each(|mode| pool.close(mode, now() + 3));
    waiting.iter().for_each(Batch::wait_to_start);
    assert_eq!(banned.started(), 0);
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn the_sites_own_settings_are_kept() {
    let pool = pool_of_three(
        "ENABLE_PERSISTENT_CONFIG = true
         PERSISTENT_CONFIG_DIR = $(LOG)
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
        pool.close(mode, 1);
        pool.reconfig(mode);
        wait_for("the reconfig", "8", || pool.slots(mode, &["Rack"]).remove(0));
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
fn a_busy_stock_node_keeps_working_between_the_install_and_the_restart() {
    let mut pool = Pool::start();
    let stock = "use FEATURE : PartitionableSlot(1)\n";
    MODES.iter().for_each(|mode| pool.add_node(mode, 4, 8192, stock, ""));
    pool.wait_for_nodes();
    let before = MODES.map(|mode| pool.submit(Job::of(2000).on(mode)));
    before.iter().for_each(Batch::wait_to_start);
    for mode in MODES {
        pool.set_policy(&policy(mode));
        pool.install(mode, OUR_FILE, &pool.node_config(4, 8192));
        pool.reconfig(mode);
        pool.wait_for_terms(mode, Terms::None);
    }
    MODES.map(|mode| pool.submit(Job::of(2000).on(mode))).iter().for_each(Batch::finish);
    before.iter().for_each(Batch::finish);
    assert_eq!(MODES.map(|mode| pool.starts(mode)), [1; 3]);
    for (mode, slots) in [("static", 4), ("overlay", 5)] {
        pool.restart(mode);
        assert_eq!(pool.memories(mode).len(), slots);
    }
    store(&pool, "0,x,1,1", "1,1");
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
        let to_the_negotiator = "MY.LastHeardFrom =!= undefined";
        let terms = format!("SlotwrightAdmit = {to_the_negotiator}\nSlotwrightEndClaims = true");
        pool.publish(mode, &format!("SlotwrightUntil = {}\n{terms}", now() + 600));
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

/// A controller leaves such a node alone, so it gets the attributes of a plain node's reservation.
#[test]
#[ignore = "needs HTCondor"]
fn a_reservation_does_not_reach_a_backfill_slot() {
    let site = "use FEATURE : PartitionableSlot(1)
                SLOT_TYPE_1_START = TARGET.BackfillJob =!= true
                SLOT_TYPE_2_BACKFILL = true
                use FEATURE : PartitionableSlot(2)
                SLOT_TYPE_2_START = TARGET.BackfillJob =?= true";
    let mut pool = Pool::of_one("partitionable");
    pool.enrol("b", site);
    pool.wait_for_nodes();
    let small = |node| Job::of(2000).by("small").on(node);
    let in_the_way = ["a", "b"].map(|node| pool.submit(small(node).times(2)));
    in_the_way.iter().for_each(Batch::wait_to_start);
    let _large = pool.submit(Job::of(6000).by("large").on("a"));
    pool.controller_stopping(Stop::after("condor_update_machine_ad")).wait_until_stopped();
    assert!(!pool.was_steered("b"));
    let lines = ["SlotwrightAdmit", "SlotwrightEndClaims", "SlotwrightSubmitter"]
        .map(|name| format!("{name} = {}\n", pool.slots("a", &[&format!("unparse({name})")])[0]));
    pool.publish("b", &format!("{}SlotwrightUntil = {}", lines.concat(), now() + 3600));

    let refused = pool.submit(small("b"));
    let backfill = pool.submit(small("b").times(2).with("+BackfillJob = true"));
    backfill.wait_to_start();
    assert!(backfill.places().iter().all(|place| place.starts_with("slot2_")));
    pool.wait_for_negotiation();
    let mut ending = pool.slots("b", &["SlotID", "SlotwrightEndsClaim"]);
    ending.sort();
    ending.dedup();
    assert_eq!(ending, ["1 true", "2 false"]);
    assert_eq!(refused.started(), 0);
    pool.assert_no_harm();
}
