//! The ledger of small simulated pools, against what the simulator knows.

use super::*;
use crate::policy;
use crate::sim::{Job, Machine, Scenario, Timings, batch};
use crate::units::Size;

const NODE: Size = Size::new(4, 8192, 0);
const SLIM: Size = Size::new(1, 2000, 0);
const FAT: Size = Size::new(1, 6000, 0);

fn run(mode: &str, node: Size, jobs: &[Vec<Job>], seconds: u64) -> (Scenario, Summary) {
    let types = "[[slot_type]]\nname = 'slim'\ncpus = 1\nmemory = 2048\n\
                 [[slot_type]]\nname = 'fat'\ncpus = 1\nmemory = 6144\n";
    let types = if mode == "partitionable" { "" } else { types };
    let policy =
        policy::parse(&format!("{types}[[group]]\nname = 'all'\nmode = '{mode}'"), "").unwrap();
    let nodes = [Machine::new("a", node)];
    let mut site = Scenario::new(policy, &nodes, jobs.concat(), Timings::default()).with_ledger();
    site.run_until(seconds);
    let summary = Summary::of(&site.take_records(), 0);
    (site, summary)
}

fn outcomes(summary: &Summary) -> Vec<(Outcome, u64)> {
    summary.reservations.iter().map(|(it, count)| (*it, *count)).filter(|it| it.1 > 0).collect()
}

#[test]
fn a_job_that_got_room_is_counted_once_with_its_true_wait_in_every_mode() {
    for mode in ["static", "overlay", "partitionable"] {
        for in_the_way in [0, 3, 40] {
            let jobs = [batch(in_the_way, "ann", SLIM, 0, 1800), batch(1, "bob", FAT, 100, 600)];
            let (site, summary) = run(mode, NODE, &jobs, 3600);
            let start = &site.starts("bob")[0];
            let needed = u64::from(in_the_way > 0 || mode != "partitionable");
            let waits = vec![start.at - start.submitted; needed as usize];
            assert_eq!(
                (summary.total.jobs_served, &summary.waits),
                (needed, &waits),
                "{mode} {in_the_way}"
            );
            assert_eq!(
                outcomes(&summary),
                vec![(Outcome::Served, 1); needed as usize],
                "{mode} {in_the_way}"
            );
        }
    }
}

#[test]
fn idle_cores_and_gpus_and_the_time_that_the_room_took_are_those_of_the_run() {
    let jobs = [batch(2, "ann", SLIM, 0, 3600), batch(1, "bob", Size::new(4, 2000, 1), 60, 600)];
    let (_, summary) = run("partitionable", Size::new(4, 8192, 1), &jobs, 7200);
    // The reservation began after `min_wait`, and a poll first saw it 30 s later.
    let (costs, span) = (summary.total.costs, 3600 - 210);
    assert_eq!((costs.idle_core_s, costs.idle_gpu_s), (2 * span, span));
    assert_eq!((costs.watched_s, costs.pool_core_s), (7200, 4 * 7200));
    assert_eq!(Vec::from_iter(summary.pairs.iter().map(|it| it.1)), [3600 - 180]);
    // Until then, the GPU lacked cores.
    assert_eq!((costs.stranded_core_s, costs.stranded_gpu_s), (0, 150));
}

#[test]
fn cores_are_stranded_only_while_jobs_wait_that_the_memory_left_is_too_small_for() {
    let stranded =
        |jobs| run("partitionable", NODE, &[batch(jobs, "ann", FAT, 0, 1200)], 3600).1.total.costs;
    assert_eq!((stranded(1).stranded_core_s, stranded(2).stranded_core_s), (0, 3 * 1200));
}

#[test]
fn an_outcome_has_one_name_in_the_ledger_and_in_the_metrics() {
    for (outcome, name, _) in Outcome::ALL {
        assert_eq!(serde_json::json!(outcome), name);
    }
}
