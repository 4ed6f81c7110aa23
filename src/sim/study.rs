//! A site's jobs, nodes and policy, made ready to be replayed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::engine::group_of;
use super::inputs::{Job, Machine, Timings};
use super::negotiation::{Negotiation, ROOT};
use super::steer::Polls;
use super::trace::{Skip, Trace};
use super::workload::Workload;
use crate::policy::fit::{choose_types, commonest_first};
use crate::policy::{NodeGroup, Policy};
use crate::pool::{Mode, SlotType};
use crate::units::Size;

/// A job is large if it asks for this many times the median job's cores or memory.
const LARGE: u32 = 4;
/// Leaves room under HTCondor's default `MAX_SLOT_TYPES` of 10.
const MAX_TYPES: usize = 8;
/// The most that a replica puts off a user's jobs. In a short trace it is a tenth of the whole, so
/// that the users still compete as they did.
const MAX_SHIFT: Duration = Duration::from_secs(86_400);
const SHIFTS_IN_A_TRACE: u32 = 10;

/// How a trace is to be replayed.
#[derive(Clone, Debug)]
pub struct Options {
    pub policy: Option<Policy>,
    /// Overrides the mode of each of the policy's groups.
    pub mode: Option<Mode>,
    /// Multiplies the time from the first submission to each of the others.
    pub squeeze: f64,
    /// Replays a job that spans nodes as independent pieces, and does not leave it out.
    pub split_wide: bool,
    pub timings: Timings,
    pub negotiation: Negotiation,
    pub polls: Polls,
}

#[derive(Clone, Debug)]
pub struct Study {
    pub machines: Vec<Machine>,
    pub workload: Arc<Workload>,
    pub policy: Policy,
    pub timings: Timings,
    pub negotiation: Arc<Negotiation>,
    pub polls: Polls,
    pub skipped: BTreeMap<Skip, usize>,
    /// How many of the trace's jobs were cut into pieces.
    pub split: usize,
    /// The median cores and the median memory of the jobs replayed, before any is split.
    pub median: Size,
    /// Whether the controller keeps a ledger.
    pub keeps_ledger: bool,
}

impl Study {
    /// `None` if no job fits any node.
    pub fn new(trace: Trace, machines: Vec<Machine>, options: Options) -> Option<Self> {
        let Trace { jobs: all, mut skipped } = trace;
        let hardware: BTreeSet<Size> = machines.iter().map(|machine| machine.size).collect();
        let (mut jobs, mut requests, mut split) = (Vec::new(), Vec::new(), 0);
        for mut job in all {
            let request = job.ask.request;
            job.submit = job.submit.mul_f64(options.squeeze);
            // What was recorded says nothing of another load.
            job.waited = job.waited.filter(|_| options.squeeze == 1.0);
            if hardware.iter().any(|node| request.fits_in(*node)) {
                jobs.push(job);
            } else if options.split_wide
                && let Some(pieces) = pieces(&job, &hardware, machines.len())
            {
                jobs.extend(pieces);
                split += 1;
            } else {
                *skipped.entry(Skip::FitsNoNode).or_default() += 1;
                continue;
            }
            requests.push(request);
        }
        let median = quantile(&requests, 0.5)?;
        let policy = complete(options.policy, options.mode, &machines, &jobs);
        let (workload, timings) = (Arc::new(Workload::new(jobs)), options.timings);
        let (negotiation, polls) = (Arc::new(options.negotiation), options.polls);
        Some(Self {
            machines,
            workload,
            policy,
            timings,
            negotiation,
            polls,
            skipped,
            split,
            median,
            keeps_ledger: false,
        })
    }

    /// The most by which a replica puts off a user's jobs.
    pub fn shift(&self) -> Duration {
        (self.horizon().since(self.workload.span().0) / SHIFTS_IN_A_TRACE).min(MAX_SHIFT)
    }

    /// Number 0 is the trace as it is. The others differ from it as another month might have.
    pub fn replica(&self, number: usize) -> Self {
        let workload = match number {
            0 => self.workload.clone(),
            _ => Arc::new(self.workload.shifted(self.shift(), number as u64)),
        };
        Self { workload, ..self.clone() }
    }

    /// Whether the trace says how long its jobs really waited.
    pub fn has_recorded_waits(&self) -> bool {
        self.workload.jobs.iter().any(|job| job.waited.is_some())
    }

    /// Whether the negotiator has groups, and no job is in any.
    pub fn misses_every_group(&self) -> bool {
        let is_outside = |user| self.negotiation.group_of(user) == ROOT;
        self.negotiation.has_groups() && self.workload.users.iter().all(is_outside)
    }

    /// A job with at least these cores, or at least this memory, is large.
    pub fn large_from(&self) -> Size {
        self.median * LARGE
    }

    pub fn is_large(&self, request: Size) -> bool {
        let least = self.large_from();
        request.cpus >= least.cpus || request.memory >= least.memory
    }

    /// Every job's request, in the order of submission.
    pub fn requests(&self) -> impl Iterator<Item = Size> {
        (0..self.workload.jobs.len()).map(|job| self.workload.ask(job).request)
    }

    /// The whole pool's hardware.
    pub fn total(&self) -> Size {
        self.machines.iter().map(|machine| machine.size).sum()
    }

    /// The modes that the nodes are in.
    pub fn modes(&self) -> BTreeSet<Mode> {
        let mode = |machine| group_of(machine, &self.policy).map(|at| self.policy.groups[at].mode);
        self.machines.iter().map(|machine| mode(machine).unwrap_or(Mode::Partitionable)).collect()
    }
}

/// The cores, and apart from them the memory, that this fraction of the requests stay within.
pub fn quantile(requests: &[Size], fraction: f64) -> Option<Size> {
    let rank = ((requests.len() as f64 * fraction).ceil() as usize).checked_sub(1)?;
    let mut requests = requests.to_vec();
    let cpus = requests.select_nth_unstable_by_key(rank, |size| size.cpus).1.cpus;
    let memory = requests.select_nth_unstable_by_key(rank, |size| size.memory).1.memory;
    Some(Size { cpus, memory, ..Size::ZERO })
}

/// The fewest jobs that each fit a node and together have the job's cores and memory. There are
/// none for a job that wants GPUs, or more nodes than there are.
fn pieces(job: &Job, hardware: &BTreeSet<Size>, nodes: usize) -> Option<Vec<Job>> {
    let whole = job.ask.request;
    let piece = |cores: u32| {
        let memory = whole.memory.0.saturating_mul(cores.into()).div_ceil(whole.cpus.0.into());
        Size::new(cores, memory, 0)
    };
    let widest = |node: &Size| (1..=node.cpus.0).rev().find(|cores| piece(*cores).fits_in(*node));
    let width = hardware.iter().filter_map(widest).max()?;
    let count = whole.cpus.0.div_ceil(width);
    let make = |index: u32| {
        let mut part = job.clone();
        part.ask.request = piece(width.min(whole.cpus.0 - index * width));
        part
    };
    (whole.gpus.0 == 0 && count as usize <= nodes).then(|| (0..count).map(make).collect())
}

/// The policy in the mode asked for, with slot types fitted to the jobs wherever it needs them.
fn complete(policy: Option<Policy>, mode: Option<Mode>, nodes: &[Machine], jobs: &[Job]) -> Policy {
    let mut policy = policy.unwrap_or_default();
    if policy.groups.is_empty() {
        policy.groups.push(NodeGroup::new("pool", Mode::Partitionable, Vec::new()));
    }
    let owners: Vec<_> = nodes.iter().map(|machine| group_of(machine, &policy)).collect();
    for (index, group) in policy.groups.iter_mut().enumerate() {
        group.mode = mode.unwrap_or(group.mode);
        if group.mode != Mode::Partitionable && group.types.is_empty() {
            let ours = nodes.iter().zip(&owners).filter(|(_, owner)| **owner == Some(index));
            group.types = fitted_types(jobs, &ours.map(|(node, _)| node.size).collect::<Vec<_>>());
        }
    }
    policy
}

/// One type for each shape of job if there are few, the commonest first.
fn fitted_types(jobs: &[Job], nodes: &[Size]) -> Vec<SlotType> {
    let mut shapes = BTreeMap::<Size, (f64, f64)>::new();
    for job in jobs {
        let (count, seconds) = shapes.entry(job.ask.request).or_default();
        *count += 1.0;
        *seconds += job.runtime.as_secs_f64().max(1.0);
    }
    shapes.retain(|shape, _| nodes.iter().any(|node| shape.fits_in(*node)));
    let mut sizes: Vec<Size> = shapes.keys().copied().collect();
    if sizes.len() > MAX_TYPES {
        let demand: Vec<_> =
            shapes.iter().map(|(shape, (_, seconds))| (*shape, *seconds)).collect();
        sizes = choose_types(&demand, nodes, MAX_TYPES);
        sizes.sort_unstable();
    }
    let served = |(shape, (count, _)): (&Size, &(f64, f64))| {
        Some((*sizes.iter().find(|size| shape.fits_in(**size))?, *count))
    };
    commonest_first(shapes.iter().filter_map(served)).into_iter().map(SlotType::unnamed).collect()
}
