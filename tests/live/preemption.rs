//! Where preemption is on, a job that fits free room must not be sent to evict another.

use crate::harness::*;

const IS_VIP: &str = r#"TARGET.AcctGroupUser =?= "vip""#;

/// The partitionable node `a`, with `site` for its config.
fn pool(central: &str, site: &str) -> Pool {
    pool_of(Format::Two, central, site)
}

fn pool_of(format: Format, central: &str, site: &str) -> Pool {
    let mut pool = Pool::start_with(central);
    pool.format = format;
    pool.set_policy(&policy("partitionable"));
    pool.tool("condor_userprio", &["-setfactor", "small@test", "1000000"]);
    pool.enrol("a", site);
    pool.wait_for_nodes();
    pool
}

/// Half of `a` runs `small`'s jobs, and a large job is starved there.
fn starve(pool: &Pool) -> [Batch<'_>; 2] {
    let running = pool.submit(Job::of(2000).times(2).by("small").on("a"));
    running.wait_to_start();
    [running, pool.submit(Job::of(6000).by("large").on("a"))]
}

fn a_job_that_fits_evicts_nobody(pool: &Pool, reason: &str) {
    let vip = || Job::of(2000).by("vip");
    pool.submit(vip()).finish();
    wait_for("its slot to go", 3, || pool.slots("a", &["Name"]).len());
    pool.wait_for_negotiation();
    pool.assert_no_harm();

    let _controller = pool.controller(&[]);
    wait_until("a decision", || {
        pool.terms("a") == Terms::Held || pool.controller_log().contains("no room is made")
    });
    pool.wait_for_negotiation();
    let late = pool.submit(vip());
    late.wait_to_start();
    pool.assert_no_harm();
    let log = pool.controller_log();
    assert!(log.contains("is left alone") || log.contains("are left alone"), "{log}");
    assert!(log.contains(reason), "{log}");
    assert!(pool.doctor("preemption").to_string().contains(reason));
}

#[test]
#[ignore = "needs HTCondor"]
fn a_node_with_a_rank_and_format_1_is_left_alone_until_the_negotiator_ignores_it() {
    let pool = pool_of(Format::One, "", &format!("RANK = {IS_VIP}"));
    let [running, large] = starve(&pool);
    a_job_that_fits_evicts_nobody(&pool, "it has a RANK");

    pool.configure_central("NEGOTIATOR_CONSIDER_PREEMPTION = false");
    let _controller = pool.controller(&[]);
    pool.wait_for_terms("a", Terms::Held);
    assert_eq!(pool.doctor("preemption")["status"], "ok");
    let refused = pool.submit(Job::of(2000).by("vip"));
    pool.wait_for_negotiation();
    assert_eq!(refused.started(), 0);
    running.finish();
    large.wait_to_start();
    pool.assert_no_harm();
}

fn a_ranked_job_passes_and_the_node_is_served(central: &str) {
    let pool = pool(central, &format!("RANK = {IS_VIP}"));
    let [running, large] = starve(&pool);
    let _controller = pool.controller(&[]);
    pool.wait_for_terms("a", Terms::Held);
    assert_eq!(pool.doctor("preemption")["status"], "ok");
    let plain = pool.submit(Job::of(2000).by("plain"));
    let vip = pool.submit(Job::of(2000).by("vip"));
    vip.wait_to_start();
    pool.wait_for_negotiation();
    assert_eq!((plain.started(), pool.terms("a")), (0, Terms::Held));
    running.finish();
    large.wait_to_start();
    assert_eq!((plain.started(), vip.ended()), (0, 0));
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_node_with_a_rank_is_served_and_the_job_that_it_favours_passes() {
    a_ranked_job_passes_and_the_node_is_served("");
}

#[test]
#[ignore = "needs HTCondor"]
fn so_it_is_where_whole_partitionable_slots_are_preempted() {
    a_ranked_job_passes_and_the_node_is_served("ALLOW_PSLOT_PREEMPTION = true");
}

#[test]
#[ignore = "needs HTCondor"]
fn with_format_1_such_a_node_is_left_alone_there() {
    let central = "ALLOW_PSLOT_PREEMPTION = true";
    let pool = pool_of(Format::One, central, &format!("RANK = {IS_VIP}"));
    let _jobs = starve(&pool);
    a_job_that_fits_evicts_nobody(&pool, "it has a RANK");
}

#[test]
#[ignore = "needs HTCondor"]
fn a_plain_node_is_left_alone_if_a_job_kept_from_it_would_preempt_on_another() {
    let mut pool = pool("", "");
    pool.add_node("b", 1, 2048, r#"RANK = -(TARGET.AcctGroupUser =?= "small" ? 1 : 0)"#, "");
    pool.wait_for_nodes();
    let victim = pool.submit(Job::of(2000).by("small").on("b"));
    victim.wait_to_start();
    let _jobs = starve(&pool);
    a_job_that_fits_evicts_nobody(&pool, "may preempt on b");
}

#[test]
#[ignore = "needs HTCondor"]
fn with_no_controller_a_job_of_rank_one_preempts_beside_free_room_and_a_lower_one_does_not() {
    let mut pool = pool("", "");
    let site = "SLOT_TYPE_1 = 100%\nNUM_SLOTS_TYPE_1 = 1\nRANK = TARGET.Worth ?: 0";
    pool.add_node("b", 1, 2048, site, "");
    pool.wait_for_nodes();
    let victim = pool.submit(Job::of(2000).by("small").on("b"));
    victim.wait_to_start();
    wait_until("the collector to show the claim", || {
        pool.tool("condor_status", &["-claimed", "-af", "Activity"]).contains("Busy")
    });
    for (id, worth, slot) in [("2.0", "0.001", "slot1@a"), ("3.0", "1", "slot1@b")] {
        // One user's second job could take over the first's claim, without the negotiator.
        let user = format!("vip{}", &id[..1]);
        let _job = pool.submit(Job::of(2000).by(&user).with(&format!("+Worth = {worth}")));
        let matched = || {
            let log = pool.log("central", "NegotiatorLog");
            log.lines().find(|line| line.contains(&format!("Matched {id} "))).map(str::to_owned)
        };
        wait_until("a match", || matched().is_some());
        let line = matched().unwrap();
        assert!(
            line.ends_with(slot) && line.contains("preempting none") == (id == "2.0"),
            "{line}"
        );
    }
}

#[test]
#[ignore = "needs HTCondor"]
fn a_negotiator_that_is_busy_is_waited_for_until_it_has_said_whether_it_preempts() {
    let pool = pool(&format!("PREEMPTION_REQUIREMENTS = {IS_VIP}"), "");
    let _jobs = starve(&pool);
    let frozen = pool.freeze("central", "negotiator");
    let mut plan = pool.slotwright(&["plan", "--format", "json"]);
    let plan = plan.stdout(std::process::Stdio::piped()).spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_secs(15));
    drop(frozen);
    let plan = String::from_utf8(plan.wait_with_output().unwrap().stdout).unwrap();
    assert!(plan.contains("so a job that is kept from free room may evict another"), "{plan}");
}

#[test]
#[ignore = "needs HTCondor"]
fn nothing_begins_under_priority_preemption_unless_the_policy_says_so() {
    let pool = pool(&format!("PREEMPTION_REQUIREMENTS = {IS_VIP}"), "");
    let [running, large] = starve(&pool);
    a_job_that_fits_evicts_nobody(&pool, "preempts by priority");
    assert_eq!(pool.doctor("preemption")["status"], "fail");

    let accepted = "[control]\nwith_preemption = true";
    pool.set_policy(&policy("partitionable").replace("[control]", accepted));
    assert_eq!(pool.doctor("preemption")["status"], "warn");
    let _controller = pool.controller(&[]);
    pool.wait_for_terms("a", Terms::Held);
    running.finish();
    large.wait_to_start();

    pool.apply_mend(&pool.doctor("preemption"));
    wait_for("doctor", "ok", || pool.doctor("preemption")["status"].take());
}

#[test]
#[ignore = "needs HTCondor"]
fn where_the_negotiator_cannot_be_read_work_goes_on_and_that_is_said() {
    // Otherwise the collector gives its admin's tools a session that every daemon trusts.
    let pool = pool("SEC_ENABLE_REMOTE_ADMINISTRATION = false", "");
    let [running, large] = starve(&pool);
    pool.configure_central("NEGOTIATOR.DENY_READ = *");
    wait_until("the refusal", || {
        !pool.try_tool("condor_userprio", &["-negotiator"]).status.success()
    });
    let lost = ["it was not checked whether the negotiator preempts", "user priorities and group"];
    let warnings = pool.plan()["pool"]["warnings"].to_string();
    assert!(lost.iter().all(|words| warnings.contains(words)), "{warnings}");
    let checks = ["preemption", "negotiator"].map(|name| pool.doctor(name));
    for (check, words) in checks.iter().zip(lost) {
        assert!(check["status"] == "warn" && check.to_string().contains(words), "{check}");
    }

    let _controller = pool.controller(&[]);
    pool.wait_for_terms("a", Terms::Held);
    assert_eq!(lost.map(|words| pool.controller_log().matches(words).count()), [1, 1]);
    running.finish();
    large.wait_to_start();

    pool.configure_central("NEGOTIATOR.DENY_READ =");
    wait_for("doctor", "ok", || pool.doctor("negotiator")["status"].take());
    assert_eq!(pool.doctor("preemption")["status"], "ok");
}
