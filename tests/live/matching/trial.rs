//! Finds out which jobs the daemons start on a node, with the node the same for each.

use std::collections::BTreeSet;

use crate::harness::*;

/// A job that has been matched this often has been refused by the startd each time but the last.
const MATCHES: usize = 3;
/// The negotiator's ads may be from just before the node settled, but not in two cycles.
const REJECTIONS: usize = 2;

const SLOT: [&str; 10] = [
    "State",
    "Activity",
    "SlotID",
    "SlotType",
    "Cpus",
    "Memory",
    "Disk",
    "GPUs",
    "Widgets",
    "AssignedGPUs",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Starts,
    /// The negotiator finds it no slot.
    Rejected,
    /// The negotiator matches it, and the startd will not have it.
    Refused,
}

/// A node that runs so many jobs of its own.
pub struct Bench<'a> {
    pub pool: &'a Pool,
    pub node: &'a str,
    pub occupants: usize,
}

impl Bench<'_> {
    /// Waits until only its own jobs run and the collector knows it, and gives its slots.
    pub fn settle(&self) -> Vec<String> {
        let mut slots = Vec::new();
        wait_until(&format!("{} of {} to settle", self.node, self.pool.path("").display()), || {
            slots = self.pool.slots(self.node, &SLOT);
            slots.sort();
            let count = |state| slots.iter().filter(|slot| slot.starts_with(state)).count();
            let (busy, idle) = (count("Claimed Busy"), count("Unclaimed Idle"));
            busy == self.occupants && busy + idle == slots.len() && self.advertised() == slots
        });
        slots
    }

    fn advertised(&self) -> Vec<String> {
        let of = format!("Machine == \"{}\"", self.node);
        let all =
            self.pool.tool("condor_status", &[&["-constraint", &of, "-af"], &SLOT[..]].concat());
        let mut slots = Vec::from_iter(all.lines().map(str::to_owned));
        slots.sort();
        slots
    }

    /// What becomes of each of these held jobs, and whether it is expected to start. Those that are
    /// have the node to themselves. The others are tried together.
    pub fn outcomes(&self, jobs: &[(&Batch, bool)]) -> Vec<Outcome> {
        let mut outcomes = vec![None; jobs.len()];
        let mut states = BTreeSet::new();
        loop {
            let open = || (0..jobs.len()).filter(|&at| outcomes[at].is_none());
            let mut tried = Vec::from_iter(open().filter(|&at| !jobs[at].1));
            if tried.is_empty() {
                tried.extend(open().next());
            }
            if tried.is_empty() {
                return outcomes.into_iter().flatten().collect();
            }
            states.insert(self.settle());
            assert_eq!(states.len(), 1, "{} has changed: {states:#?}", self.node);
            let found = self.offer(&Vec::from_iter(tried.iter().map(|&at| jobs[at].0)));
            tried.into_iter().zip(found).for_each(|(at, outcome)| outcomes[at] = outcome);
        }
    }

    /// Releases the jobs until something is known of one. A job that is matched takes the slot for
    /// that cycle even if it is then refused, so nothing is learnt of those beside it.
    fn offer(&self, jobs: &[&Batch]) -> Vec<Option<Outcome>> {
        let log = || self.pool.log("central", "NegotiatorLog");
        let from = log().len();
        self.pool.tool("condor_release", &Vec::from_iter(jobs.iter().map(|job| &*job.id)));
        let mut outcomes = Vec::new();
        wait_until(&format!("an answer from {}", self.node), || {
            let log = log();
            let count =
                |event, job: &Batch| log[from..].matches(&format!("{event} {} ", job.id)).count();
            let none_matched = jobs.iter().all(|job| count("Matched", job) == 0);
            let all_rejected = jobs.iter().all(|job| count("Rejected", job) >= REJECTIONS);
            let outcome = |job: &&Batch| match () {
                _ if job.started() > 0 => Some(Outcome::Starts),
                _ if count("Matched", job) >= MATCHES => Some(Outcome::Refused),
                _ if none_matched && all_rejected => Some(Outcome::Rejected),
                _ => None,
            };
            outcomes = jobs.iter().map(outcome).collect();
            outcomes.iter().any(Option::is_some)
        });
        let idle = Vec::from_iter(jobs.iter().filter(|job| job.started() == 0).map(|job| &*job.id));
        if !idle.is_empty() {
            // It fails for a job that has started and ended meanwhile.
            self.pool.try_tool("condor_hold", &idle);
        }
        let late = |(job, outcome): (&&Batch, Option<Outcome>)| {
            if job.started() > 0 { Some(Outcome::Starts) } else { outcome }
        };
        jobs.iter().zip(outcomes).map(late).collect()
    }
}
