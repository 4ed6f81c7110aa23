//! One controller, for a long time, under shifting demand and with a fault every minute.
//! `scripts/soak` runs it.

// The soak uses only a part of what the live tests share.
#![allow(dead_code)]

#[path = "live/harness/mod.rs"]
mod harness;
#[path = "live/faults/rig.rs"]
mod rig;

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use harness::*;
use rig::*;

/// Each is named for its mode and its file's format, and has a group of its own.
const NODES: [&str; 6] =
    ["static-2", "overlay-2", "partitionable-2", "static-1", "overlay-1", "partitionable-1"];

fn mode_of(node: &str) -> &str {
    node.split('-').next().unwrap()
}

/// The first release's static and overlay files lack the type `wide`.
fn has_wide_slots(node: &str) -> bool {
    node.ends_with('2') || mode_of(node) == "partitionable"
}

/// Of each minute. It is longer than a call's time-out, and than half a lease.
const FAULT_S: u64 = 25;

/// What the allocator may keep, beyond the first half's peak, before it counts as growth.
const MEMORY_SLACK: f64 = 1.1;

/// For three minutes each: how many small jobs are kept queued, and the large jobs' cores and MB.
const PHASES: [(usize, Option<(u64, u64)>); 5] = [
    (32, Some((1, 6000))),
    (32, Some((3, 4000))),
    (6, Some((1, 6000))),
    (32, None),
    (0, Some((3, 4000))),
];

fn soak_policy() -> String {
    let base = impatient_policy("static");
    let wide = "[[slot_type]]\nname = 'wide'\ncpus = 3\nmemory = '4GB'\n[[group]]";
    let base = base.replace("\"2s\"\nmin", "\"3s\"\nmin").replace("[[group]]", wide);
    let group = |node| {
        let types = if has_wide_slots(node) { "" } else { "types = ['slim', 'fat']" };
        (node, format!("mode = '{}'\n{types}", mode_of(node)))
    };
    with_groups(&base, NODES.map(group))
}

fn inflict<'a>(minute: u64, pool: &'a Pool, sidecar: &'a Sidecar) -> Box<dyn Held + 'a> {
    let mode = MODES[(minute / 7) as usize % MODES.len()];
    // The first hangs both condor_update_machine_ad and condor_config_val.
    let tools = ["condor_[uc]* *", "condor_reconfig *", "condor_status *"];
    let (name, fault): (_, Box<dyn Held>) = match minute % 7 {
        0 => ("the collector is down", Box::new(pool.stop_daemon("central", "-collector"))),
        1 => ("one schedd is frozen", Box::new(pool.freeze("second", "condor_schedd"))),
        // Only from the controller: a startd that the schedd cannot reach fails jobs by itself.
        2 => ("two nodes are cut off", Box::new(sidecar.hang(&format!("*alias={mode}*")))),
        3 => ("a tool hangs", Box::new(sidecar.hang(tools[(minute / 7) as usize % tools.len()]))),
        4 => ("the token is refused", Box::new(pool.refuse_token())),
        5 => ("the state disk is full", Box::new(sidecar.fill_disk())),
        _ => ("a second controller runs, and is killed", Box::new(Sidecar::start(pool))),
    };
    println!("minute {minute}: {name}");
    fault
}

/// Anything that ends when it is dropped.
trait Held {}
impl<T> Held for T {}

struct Demand<'a> {
    pool: &'a Pool,
    small: Vec<Batch<'a>>,
    /// For each node.
    large: [Vec<Batch<'a>>; NODES.len()],
}

impl Demand<'_> {
    const BATCH: usize = 4;

    fn top_up(&mut self, minute: u64) {
        let (queued, large) = PHASES[(minute / 3) as usize % PHASES.len()];
        let recent = self.small.iter().rev().take(queued);
        if recent.map(|it| Self::BATCH - it.ended()).sum::<usize>() < queued {
            let seconds = 15 + 7 * (self.small.len() as u64 % 3);
            let job = Job::of(2000).times(Self::BATCH).lasting(seconds).by("small");
            self.small.push(self.pool.submit(job));
        }
        for (node, batches) in NODES.iter().zip(&mut self.large) {
            // A frozen schedd would hold up `condor_submit`, and so the end of its own fault.
            let schedd =
                if batches.len() % 2 == 0 || minute % 7 == 1 { "central" } else { "second" };
            if let Some((cpus, memory)) = large
                && batches.last().is_none_or(|it| it.ended() == 1)
            {
                let (cpus, memory) = if has_wide_slots(node) { (cpus, memory) } else { (1, 6000) };
                let job = Job::of(memory).cpus(cpus).on(node).lasting(20).by("large").via(schedd);
                batches.push(self.pool.submit(job));
            }
        }
    }
}

/// Its private memory in kB, and its open files.
fn footprint(pid: u32) -> (u64, usize) {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let memory = line.expect("the controller has died").trim_end_matches("kB").trim().parse();
    (memory.unwrap(), fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count())
}

#[test]
#[ignore = "needs HTCondor, and twenty minutes"]
fn every_job_completes_through_a_fault_a_minute() {
    let minutes: u64 = std::env::var("SOAK_MINUTES").map_or(20, |it| it.parse().unwrap());
    let mut pool = Pool::start();
    pool.set_policy(&soak_policy());
    pool.add_schedd("second");
    for node in NODES {
        let file = match node.ends_with('1') {
            true => format_1_file(mode_of(node)).to_owned(),
            false => pool.config_of_group(node),
        };
        pool.add_node(node, 4, 8192, &pool.token_grant(), &file);
    }
    pool.wait_for_nodes();
    let sidecar = Sidecar::start(&pool);
    let mut demand = Demand { pool: &pool, small: Vec::new(), large: Default::default() };

    let (start, mut samples) = (Instant::now(), Vec::new());
    for minute in 0..minutes {
        let mut run_until = |second: u64| {
            while start.elapsed().as_secs() < 60 * minute + second {
                demand.top_up(minute);
                samples.push(footprint(sidecar.pid()));
                sleep(Duration::from_secs(2));
            }
        };
        run_until(60 - FAULT_S);
        let fault = inflict(minute, &pool, &sidecar);
        run_until(60);
        drop(fault);
        let large = demand.large.each_ref().map(Vec::len);
        println!("  large jobs so far {large:?}; (kB, files) {:?}", footprint(sidecar.pid()));
    }

    demand.small.iter().chain(demand.large.iter().flatten()).for_each(Batch::finish);
    NODES.iter().for_each(|node| pool.wait_until_in_service(node));
    let full = pool.submit(Job::of(2000).times(4 * NODES.len()));
    full.wait_to_start();
    full.finish();
    pool.assert_no_harm();
    assert!(sidecar.is_ready());
    wait_until("every hung tool to be gone", || !sidecar.hung().contains(&true));

    let (early, late) = samples.split_at(samples.len() / 2);
    let [early_kb, late_kb] = [early, late].map(|it| it.iter().map(|it| it.0).max().unwrap());
    let [early_files, late_files] = [early, late].map(|it| it.iter().map(|it| it.1).min().unwrap());
    let large = demand.large.each_ref().map(Vec::len);
    println!(
        "{minutes} faults, {} hung calls, {} small jobs, and {large:?} large ones on {NODES:?}\n\
         peak memory: {early_kb} kB in the first half, {late_kb} kB in the second",
        sidecar.hung().len(),
        demand.small.len() * Demand::BATCH,
    );
    assert!(late_kb as f64 <= early_kb as f64 * MEMORY_SLACK, "the controller's memory grew");
    // The journal and the listener may open theirs late. A leak would add some at each fault.
    assert!(late_files <= early_files + 2, "open files grew from {early_files} to {late_files}");
}
