//! The best fixed layouts, searched for with the whole trace in hand.
//!
//! A queueing model, in which each type serves only its own jobs, proposes a ladder of layouts
//! from cheap to generous. Those are replayed in full, and the best are then varied and replayed
//! again. Each is tried with its larger slots open to all, and reserved for jobs that need them.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::packing::Packer;
use crate::pool::Layout;
use crate::sim::inputs::Machine;
use crate::sim::replay::{SAMPLES, spread};
use crate::sim::steer::Nothing;
use crate::sim::study::Study;
use crate::sim::workload::Submission;

/// Rungs of each of the two ladders, then rounds of variation and the layouts in each.
const RUNGS: usize = 14;
const ROUNDS: usize = 5;
const BROOD: usize = 16;
/// The most replays that a search makes.
pub const REPLAYS: usize = 2 * RUNGS + ROUNDS * BROOD;

/// One step of a ladder adds this fraction to one type's count.
const STEP: f64 = 0.15;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// For each of the packer's levers.
    counts: Vec<u32>,
    reserves: bool,
}

/// A layout that was replayed.
pub struct Fixed {
    candidate: Candidate,
    /// The whole pool's slots.
    slots: Layout,
    core_use: f64,
    /// Jobs never started, then the large jobs' mean wait.
    harm: (usize, f64),
}

impl Fixed {
    /// The study's machines, laid out so.
    pub fn machines(&self, study: &Study) -> Vec<Machine> {
        let packer = Packer::new(study);
        packer.machines(&packer.pack(&self.candidate.counts), self.candidate.reserves)
    }

    pub fn settings(&self) -> Value {
        json!({ "slots": self.slots, "reserved": self.candidate.reserves })
    }

    pub fn label(&self) -> String {
        let mut counts: Vec<_> = self.slots.iter().map(|(_, count)| count).collect();
        counts.sort_unstable();
        let larger: u32 = counts.iter().rev().skip(1).sum();
        format!("{larger} {} slots", if self.candidate.reserves { "reserved" } else { "larger" })
    }
}

/// The layouts that no other beats in both core use and large jobs' wait, the fullest first.
pub fn search(study: &Study, bar: &ProgressBar) -> Vec<Fixed> {
    let packer = Packer::new(study);
    let queues = queues(study, &packer);
    let mut brood: Vec<_> =
        [false, true].into_iter().flat_map(|reserves| ladder(&packer, &queues, reserves)).collect();
    let mut random = fastrand::Rng::with_seed(0);
    let (mut tried, mut frontier) = (BTreeSet::new(), Vec::new());
    for _ in 0..=ROUNDS {
        brood.retain(|candidate| tried.insert(candidate.clone()));
        frontier.extend(spread(brood, |candidate| replay(study, &packer, candidate, bar)));
        prune(&mut frontier);
        let mut fresh = BTreeSet::new();
        for _ in 0..BROOD * 10 {
            // The cheap end is searched harder, since that is where a site would choose.
            let parent = &frontier[(random.f64().powi(2) * frontier.len() as f64) as usize];
            let child = vary(&parent.candidate, &packer, &mut random);
            if fresh.len() < BROOD && !tried.contains(&child) {
                fresh.insert(child);
            }
        }
        brood = fresh.into_iter().collect();
    }
    bar.inc(REPLAYS.saturating_sub(tried.len()) as u64 * SAMPLES);
    frontier
}

fn replay(study: &Study, packer: &Packer, candidate: Candidate, bar: &ProgressBar) -> Fixed {
    let machines = packer.machines(&packer.pack(&candidate.counts), candidate.reserves);
    let layouts = machines.iter().filter_map(|machine| machine.layout.as_ref());
    let slots = layouts.flat_map(Layout::iter).map(|(name, count)| (name.clone(), count)).collect();
    let replay = study.replay(&machines, &mut Nothing, bar);
    let wait = replay.wait(study, Some(replay.last_start));
    let wait = if wait.large.jobs > 0 { wait.large } else { wait.all };
    let (core_use, harm) = (replay.core_use(study), (replay.unstarted(), wait.mean_s));
    Fixed { candidate, slots, core_use, harm }
}

fn prune(layouts: &mut Vec<Fixed>) {
    layouts.sort_by(|a, b| {
        let harm = a.harm.0.cmp(&b.harm.0).then(a.harm.1.total_cmp(&b.harm.1));
        b.core_use.total_cmp(&a.core_use).then(harm)
    });
    let mut least = (usize::MAX, f64::INFINITY);
    layouts.retain(|layout| {
        let better = layout.harm < least;
        if better {
            least = layout.harm;
        }
        better
    });
}

/// Scales about half of the counts, each by up to a half either way. A count may reach zero,
/// which leaves that type's jobs to a larger one, or never starts them.
fn vary(parent: &Candidate, packer: &Packer, random: &mut fastrand::Rng) -> Candidate {
    let mut scale = |count: &u32| match random.bool() {
        true => *count,
        false => {
            let scaled = f64::from(*count) * 1.5f64.powf(2.0 * random.f64() - 1.0);
            (scaled + 2.0 * random.f64() - 0.5) as u32
        }
    };
    let counts: Vec<_> = parent.counts.iter().map(&mut scale).collect();
    Candidate {
        counts: packer.pack(&counts).placed,
        reserves: parent.reserves ^ (random.u8(..8) == 0),
    }
}

/// For each lever, the jobs for which its type is the best fit in its group.
fn queues(study: &Study, packer: &Packer) -> Vec<Vec<Submission>> {
    let queue = |lever: &super::packing::Lever| {
        let types = &study.policy.groups[lever.group].types;
        let ours = |request: crate::units::Size| {
            let sizes = types.iter().map(|kind| kind.size);
            sizes.filter(|size| request.fits_in(*size)).min() == Some(lever.size)
        };
        let jobs = study.workload.jobs.iter().zip(study.requests());
        jobs.filter(|(_, request)| ours(*request)).map(|(job, _)| *job).collect()
    };
    packer.levers.iter().map(queue).collect()
}

/// The seconds waited in all, if so many slots serve the jobs in their order.
fn waiting(jobs: &[Submission], slots: u32) -> f64 {
    let mut ends = BinaryHeap::new();
    let mut wait = |job: &Submission| {
        let freed = if ends.len() < slots as usize { None } else { ends.pop() };
        let start = freed.map_or(job.at, |Reverse(end)| job.at.max(end));
        ends.push(Reverse(start + job.runtime));
        start.since(job.at).as_secs_f64()
    };
    jobs.iter().map(&mut wait).sum()
}

/// Starts from one slot of each type that is needed, and keeps taking the step that saves the most
/// waiting for each core that it costs.
fn ladder(packer: &Packer, queues: &[Vec<Submission>], reserves: bool) -> Vec<Candidate> {
    let grown = |count: u32| count + ((f64::from(count) * STEP) as u32).max(1);
    let saving = |lever: usize, count: u32| {
        waiting(&queues[lever], count) - waiting(&queues[lever], grown(count))
    };
    let mut counts: Vec<u32> = queues.iter().map(|jobs| u32::from(!jobs.is_empty())).collect();
    let mut savings: Vec<f64> = (0..counts.len()).map(|at| saving(at, counts[at])).collect();
    let mut path = vec![counts.clone()];
    loop {
        let before = packer.pack(&counts);
        let worth = |lever: usize| {
            let mut more = counts.clone();
            more[lever] = grown(more[lever]);
            let after = packer.pack(&more);
            let gained = |(after, before): (&u32, &u32)| after >= before;
            let fits = after.placed[lever] > before.placed[lever]
                && after.placed.iter().zip(&before.placed).all(gained);
            // A slot that is open to all is not wholly lost to the small jobs.
            let shared = if reserves { 0.0 } else { f64::from(more[lever] - counts[lever]) };
            let cost = (after.displaced as f64 - before.displaced as f64 - shared).max(0.5);
            (fits && savings[lever] > 0.0).then_some((savings[lever] / cost, lever))
        };
        let best = (0..counts.len()).filter_map(worth).max_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, lever)) = best else { break };
        counts[lever] = grown(counts[lever]);
        savings[lever] = saving(lever, counts[lever]);
        path.push(counts.clone());
    }
    let rung = |index: usize| path[index * (path.len() - 1) / (RUNGS - 1)].clone();
    (0..RUNGS).map(|index| Candidate { counts: rung(index), reserves }).collect()
}
