//! Jobs that their schedd does not put to the negotiator.

use serde_json::Value;

use crate::harness::*;

/// From here a schedd offers 20 of a submitter's jobs. Before, `MAX_JOBS_RUNNING` has to be set.
const WINDOW_FROM: [u32; 3] = [25, 11, 0];
const USER_CAPS_FROM: [u32; 3] = [25, 4, 0];

/// With a window of 20 while `running` jobs run.
fn pool_with_window(running: u32) -> Pool {
    let pool = Pool::of_one("partitionable");
    if pool.version() < WINDOW_FROM {
        pool.configure_central(&format!("MAX_JOBS_RUNNING = {}", 20 + running));
    }
    pool
}

/// The plan's row for the jobs of this size.
fn demand(pool: &Pool, memory: u64) -> Value {
    let rows = pool.plan()["demand"].take();
    let row = rows.as_array().unwrap().iter().find(|row| row["memory_mb"] == memory);
    row.cloned().unwrap_or_default()
}

/// Waits for the verdict, and sees that the job does not start although it fits free room.
#[track_caller]
fn is_not_offered(pool: &Pool, job: &Batch, memory: u64, cause: &str) {
    wait_for("the verdict", "not_offered", || demand(pool, memory)["verdict"].take());
    let reason = demand(pool, memory)["reason"].to_string();
    assert!(reason.contains(cause), "{reason}");
    pool.wait_for_negotiation();
    assert_eq!(job.started(), 0);
}

/// So that a job that is offered can be seen to be, before it starts.
fn stop_negotiator(pool: &Pool) {
    pool.tool("condor_off", &["-daemon", "negotiator"]);
    let listed = || pool.tool("condor_status", &["-negotiator", "-af", "Name"]);
    wait_for("the negotiator to go", "", listed);
}

#[test]
#[ignore = "needs HTCondor"]
fn a_job_behind_400_of_its_submitters_gets_room_only_once_it_is_put_first() {
    let pool = pool_with_window(4);
    let running = pool.submit(Job::of(2000).times(4));
    running.wait_to_start();
    let _ahead = pool.submit(Job::of(2000).times(400));
    let large = pool.submit(Job::of(6000));
    pool.wait_for_negotiation();
    let _controller = pool.controller(&[]);
    wait_until("a decision", || {
        pool.was_steered("a") || pool.controller_log().contains("no change")
    });
    pool.wait_for_negotiation();
    assert!(!pool.was_steered("a"), "room was made");
    assert!(pool.controller_log().contains("(not_offered)"));

    let reason = demand(&pool, 6000)["reason"].take();
    let reason = reason.as_str().unwrap();
    assert!(reason.contains("only 20 of") && reason.contains("400 are ahead"), "{reason}");
    let cure: Vec<_> = reason.split('`').nth(1).unwrap().split(' ').collect();
    pool.tool(cure[0], &cure[1..]);
    pool.wait_for_terms("a", Terms::Held);
    running.finish();
    large.wait_to_start();
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn the_window_ends_at_the_job_at_which_the_schedd_ends_it() {
    let pool = pool_with_window(0);
    let _refused = pool.submit(Job::of(100).times(20).on("nowhere"));
    let last = pool.submit(Job::of(3000));
    is_not_offered(&pool, &last, 3000, "20 are ahead");

    stop_negotiator(&pool);
    pool.tool("condor_rm", &["1.0"]);
    wait_for("the verdict", "runnable", || demand(&pool, 3000)["verdict"].take());
    pool.tool("condor_on", &["-daemon", "negotiator"]);
    last.wait_to_start();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_schedd_that_runs_all_it_may_offers_nothing_until_its_limit_is_raised() {
    let pool = Pool::of_one("partitionable");
    pool.configure_central("MAX_JOBS_RUNNING = 1");
    let first = pool.submit(Job::of(100));
    first.wait_to_start();
    let second = pool.submit(Job::of(3000).by("other"));
    is_not_offered(&pool, &second, 3000, "raise MAX_JOBS_RUNNING");
    pool.configure_central("MAX_JOBS_RUNNING = 2");
    second.wait_to_start();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_job_in_cool_down_is_not_offered_until_that_ends() {
    let pool = Pool::of_one("partitionable");
    let job =
        pool.submit(Job::of(3000).with(&format!("+JobCoolDownExpiration = {}", now() + 3600)));
    is_not_offered(&pool, &job, 3000, "cool-down");
    pool.tool("condor_qedit", &["1.0", "JobCoolDownExpiration", "1"]);
    // A schedd looks at its queue again when a job is submitted.
    let _other = pool.submit(Job::of(100));
    job.wait_to_start();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_users_cap_holds_back_their_jobs_on_the_versions_that_have_one() {
    let pool = Pool::of_one("partitionable");
    let first = pool.submit(Job::of(100));
    first.wait_to_start();
    let user = pool.tool("condor_q", &["-af", "User"]);
    let cap = |most: &str| pool.try_tool("condor_qusers", &["-edit", user.trim(), most]);
    cap("MaxJobsRunning=1");
    let second = pool.submit(Job::of(3000));
    if pool.version() >= USER_CAPS_FROM {
        is_not_offered(&pool, &second, 3000, "condor_qusers -edit");
        assert!(cap("MaxJobsRunning=3").status.success());
    }
    let _other = pool.submit(Job::of(100));
    second.wait_to_start();
}

#[test]
#[ignore = "needs HTCondor"]
fn another_pools_schedd_offers_only_the_jobs_that_flock_here() {
    let pool = Pool::of_one("partitionable");
    let here = pool.tool("condor_config_val", &["COLLECTOR_HOST"]);
    let here = here.trim();
    let home = Pool::start_with(&format!(
        "SCHEDD_NAME = guest@central\nFLOCK_TO = {here}\nFLOCK_BY_DEFAULT = false\n\
         MIN_FLOCK_LEVEL = 1\nALLOW_NEGOTIATOR_SCHEDD = $(ALLOW_NEGOTIATOR)"
    ));
    let job = home.submit(Job::of(3000));
    is_not_offered(&pool, &job, 3000, "does not flock it");

    stop_negotiator(&pool);
    home.configure_central("FLOCK_BY_DEFAULT = true");
    wait_for("the verdict", "runnable", || demand(&pool, 3000)["verdict"].take());
    pool.tool("condor_on", &["-daemon", "negotiator"]);
    job.wait_to_start();
}
