//! The manual's steps for restarting a node, run as they are printed.

use std::fs;
use std::process::{Child, Stdio};

use crate::harness::*;

/// The `sh` blocks under "Restarting a node safely": the wait, and the restart.
fn steps(pool: &Pool, node: &str) -> [String; 2] {
    let page = include_str!("../../docs/modes.md");
    let section = page.split("\n## ").find(|it| it.starts_with("Restarting a node safely\n"));
    let blocks = section.unwrap().split("```sh\n").skip(1);
    let blocks = blocks.map(|rest| rest.split("```").next().unwrap());
    let home = pool.path(node).display().to_string();
    let local = |block: &str| block.replace("/etc/condor", &home).replace("sleep 10", "sleep 1");
    blocks.map(local).collect::<Vec<_>>().try_into().unwrap()
}

fn begin(pool: &Pool, node: &str, step: &str) -> Child {
    let mut shell = pool.command_on(node, "sh");
    shell.args(["-ec", step]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

#[track_caller]
fn finish(what: &str, mut step: Child) {
    wait_until(what, || step.try_wait().unwrap().is_some());
    assert!(step.wait().unwrap().success(), "{what} failed");
}

/// Follows the manual. `meanwhile` runs during the wait, and `change` is the manual's step 2.
pub fn restart_safely(
    pool: &Pool,
    node: &str,
    meanwhile: impl FnOnce(&mut Child),
    change: impl FnOnce(),
) {
    let ([wait, restart], starts) = (steps(pool, node), pool.starts(node));
    let mut waiting = begin(pool, node, &wait);
    meanwhile(&mut waiting);
    finish("the wait for an idle node", waiting);
    change();
    finish("the restart command", begin(pool, node, &restart));
    wait_for("the restart", starts + 1, || pool.starts(node));
    wait_until("the collector to list the new startd", || {
        let of = format!("Machine == \"{node}\" && MyAddress == \"{}\"", pool.address(node));
        let all = pool.tool("condor_status", &["-constraint", &of, "-af", "TotalSlots"]);
        all.lines().next().and_then(|it| it.parse().ok()) == Some(all.lines().count())
    });
}

/// Takes a checkpoint every second, and notes each, until there is a file `done`.
const CHECKPOINTING: &str = r#"echo >>"$1/rounds.$2"; sleep 1; [ -e "$1/done" ] || exit 85"#;

/// Restarts node `a` under two jobs that checkpoint themselves and a stream of short ones.
fn nothing_is_evicted(pool: &Pool, change: impl FnOnce()) {
    fs::write(pool.path("checkpointing.sh"), CHECKPOINTING).unwrap();
    let home = pool.path("").display().to_string();
    let lines = format!(
        "checkpoint_exit_code = 85\nshould_transfer_files = yes\n\
         arguments = {home}/checkpointing.sh {home} $(Process)"
    );
    let _long = pool.submit(Job::of(1000).times(2).with(&lines));
    let rounds = || {
        let of = |job| fs::read(pool.path(&format!("rounds.{job}"))).unwrap_or_default().len();
        of(0).min(of(1))
    };
    wait_until("the first checkpoints", || rounds() >= 2);
    let stream = pool.submit(Job::of(1000).times(200).lasting(1));
    stream.wait_for_more(3);
    let _controller = pool.controller(&[]);

    let meanwhile = |waiting: &mut Child| {
        wait_until("the node to close, and the short jobs to end", || {
            let slots = pool.slots("a", &["regexp(\"[|][|] undefined\", unparse(Start))", "State"]);
            slots.iter().all(|it| it.starts_with("true"))
                && slots.iter().filter(|it| it.ends_with(" Claimed")).count() <= 2
        });
        let (started, before) = (stream.started(), rounds());
        pool.wait_for_negotiation();
        wait_until("more checkpoints", || {
            pool.assert_no_harm();
            rounds() >= before + 3
        });
        assert_eq!(stream.started(), started, "the closed node took a job");
        assert_eq!((waiting.try_wait().unwrap(), pool.starts("a")), (None, 1));
        fs::write(pool.path("done"), "").unwrap();
    };
    restart_safely(pool, "a", meanwhile, change);
    stream.wait_for_more(2);
    let ends =
        ["-constraint", "SuccessCheckpointExitCode == 85", "-af", "ExitCode", "NumShadowStarts"];
    assert_eq!(pool.tool("condor_history", &ends), "0 1\n0 1\n");
    pool.assert_no_harm();
}

#[test]
#[ignore = "needs HTCondor"]
fn a_busy_node_is_given_static_slots_without_evicting_a_job_that_checkpoints_itself() {
    let mut pool = Pool::start();
    pool.set_policy(&policy("static"));
    pool.add_node("a", 4, 8192, "", "");
    pool.wait_for_nodes();
    let file = pool.node_config(4, 8192);
    nothing_is_evicted(&pool, || pool.install("a", OUR_FILE, &file));
    pool.write_knob("a", "0");
}

#[test]
#[ignore = "needs HTCondor"]
fn a_busy_overlay_whose_preempt_follows_start_is_taken_out_without_evicting() {
    let mut pool = Pool::start();
    pool.set_policy(&policy("overlay"));
    pool.enrol("a", "PREEMPT = START =!= true\nPOLLING_INTERVAL = 1");
    pool.wait_for_nodes();
    let file = pool.path("a/config.d/99-slotwright.conf");
    nothing_is_evicted(&pool, || fs::remove_file(file).unwrap());
    assert_eq!(pool.slots("a", &["TotalMemory", "SlotwrightFormat"])[0], "8192 undefined");
}
