//! The negotiator admits the jobs that the controller reckons it does.
//!
//! `src/condor/gate/samples.rs` makes the leases and the jobs. Each job has a concurrency limit of
//! zero that is tested only once a slot has matched. So none ever starts, and in each cycle the
//! reason for its rejection tells whether its slot would have taken it.

use serde::Deserialize;

use crate::harness::*;

/// Its slot; its cores, memory and GPUs; its disk, accounting group, rank and limit.
type Sample = (u32, [u64; 3], u64, String, String, Option<(String, u64)>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Line {
    Job { node: String, job: Sample },
    Lease { node: String, published: String, admits: String },
}

const CENTRAL: &str = "NEVER_LIMIT = 0\nMAX_CONCURRENT_UPLOADS_PER_USER = 1000\n\
                       MAX_NEGOTIATOR_LOG = 100 Mb";
const RANK: &str = "RANK = TARGET.Worth";
const TWO_PARTITIONABLE_SLOTS: &str = "
    MACHINE_RESOURCE_GPUs = GPU-0, GPU-1
    SLOT_TYPE_1 = cpus=4, memory=8192, gpus=2
    SLOT_TYPE_2 = cpus=2, memory=4096, gpus=0
    NUM_SLOTS_TYPE_1 = 1
    NUM_SLOTS_TYPE_2 = 1
    SLOT_TYPE_1_PARTITIONABLE = true
    SLOT_TYPE_2_PARTITIONABLE = true";

fn pool() -> Pool {
    let mut pool = Pool::start_with(CENTRAL);
    pool.set_policy(&(policy("static") + "home = { slim = 1, fat = 1 }"));
    pool.enrol("static", RANK);
    pool.set_policy(&policy("overlay"));
    pool.enrol("overlay", RANK);
    pool.set_policy(&policy("partitionable"));
    let site = format!("{RANK}{TWO_PARTITIONABLE_SLOTS}");
    pool.add_node("partitionable", 6, 12288, &site, &pool.enrolment());
    pool.wait_for_nodes();
    pool
}

/// `id` keeps it out of every other job's autocluster, so that it gets a verdict of its own.
fn job(id: usize, node: &str, sample: &Sample) -> Job {
    let (slot, [cpus, memory, gpus], disk, group, rank, limit) = sample;
    let mut lines = format!(
        "requirements = TARGET.Name == \"slot{slot}@{node}\" && TARGET.Cpus < {}\n\
         concurrency_limits_expr = strcat(\"never\", substr(TARGET.Name, 0, 0))\n\
         request_disk = {disk}\n+Worth = {rank}\n",
        100 + id
    );
    if *gpus > 0 {
        lines += &format!("request_gpus = {gpus}\n");
    }
    if !group.is_empty() {
        let group = group.replace('$', "$(DOLLAR)").replace('"', "\\\"");
        lines += &format!("+AccountingGroup = \"{group}\"\n");
    }
    lines.extend(limit.iter().map(|(name, seconds)| format!("+{name} = {seconds}\n")));
    Job::of(*memory).cpus(*cpus).with(&lines)
}

/// A digit for each of so many jobs, from the first whole cycle that begins from now on.
fn verdicts(pool: &Pool, jobs: usize) -> String {
    let log = || pool.log("central", "NegotiatorLog");
    let (before, mut found) = (log().len(), None);
    wait_until("a verdict on every job", || {
        let log = log();
        let cycles = log[before..].split("Started Negotiation Cycle").skip(1);
        found = cycles.filter(|it| it.contains("Finished Negotiation")).find_map(|cycle| {
            let verdict = |id| {
                let line = cycle.lines().find(|it| it.contains(&format!("Rejected {id}.0 ")))?;
                assert!(line.contains("concurrency limit") || line.contains("no match"), "{line}");
                Some(if line.contains("concurrency limit") { '1' } else { '0' })
            };
            (1..=jobs).map(verdict).collect()
        });
        found.is_some()
    });
    found.unwrap()
}

#[test]
#[ignore = "needs HTCondor"]
fn the_negotiator_agrees_on_every_seeded_job_and_lease() {
    let samples = include_str!("../data/admission.snap").lines().filter(|it| it.starts_with('{'));
    let (pool, mut jobs, mut leases) = (pool(), Vec::new(), Vec::new());
    for line in samples {
        match serde_json::from_str(line).unwrap() {
            Line::Job { node, job: sample } => {
                pool.submit(job(jobs.len(), &node, &sample));
                jobs.push(line);
            }
            Line::Lease { node, published, admits } => leases.push((node, published, admits)),
        }
    }
    let owner = pool.tool("condor_q", &["1.0", "-af", "User"]);
    let rounds = leases.len() / MODES.len();
    assert!(rounds >= 10 && jobs.len() >= 90);
    for round in 0..rounds {
        let leases: Vec<_> = leases.iter().skip(round).step_by(rounds).collect();
        for (node, published, _) in &leases {
            let published = published.replace("OWNER@test", owner.trim());
            pool.publish(node, &format!("{published}Round = {round}"));
        }
        wait_for("the collector to have the leases", "", || {
            pool.tool(
                "condor_status",
                &["-constraint", &format!("Round =!= {round}"), "-af", "Name"],
            )
        });
        let reckoned: String = leases.iter().map(|(.., admits)| &**admits).collect();
        let found = verdicts(&pool, jobs.len());
        let each = jobs.iter().zip(reckoned.chars().zip(found.chars()));
        let differ: Vec<_> = each.filter(|(_, (reckoned, found))| reckoned != found).collect();
        assert!(differ.is_empty(), "round {round}: {differ:#?}\n{leases:#?}");
    }
}
