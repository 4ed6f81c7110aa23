//! Replays one workload under each strategy, and sets the results side by side.

use std::collections::{BTreeMap, BTreeSet};

use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::Value;

use super::engine::{Counts, GroupUse};
use super::forecasts::ForecastErrors;
use super::measure::{Bands, Waits};
use super::replay::{Replay, SAMPLES, Sample, spread};
use super::replicas::{Outcome, Ratios, pooled};
use super::strategy::{Entrant, Strategy};
use super::study::Study;
use super::trace::Skip;
use crate::ledger::Record;
use crate::pool::{Mode, SlotType};
use crate::units::{Size, Time};

/// A rival counts as idling no more cores than Slotwright if it is within this fraction of the pool.
pub const LEEWAY: f64 = 0.002;

/// A mean that fewer jobs than this decide moves with the luck of each.
const FEW_JOBS: usize = 30;

/// What to run.
pub struct Contest {
    pub strategies: BTreeSet<Strategy>,
    /// Slotwright is run at the policy's urgency, and then at each of these.
    pub urgencies: Vec<f64>,
    /// At least one.
    pub replicas: usize,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    format: u32,
    pub pool: PoolFacts,
    pub trace: TraceFacts,
    pub replicas: usize,
    /// The most by which a replica puts off a user's jobs.
    pub shift_s: u64,
    pub caveats: Vec<Caveat>,
    /// By strategy. Slotwright's first is at the policy's own urgency.
    pub runs: Vec<Run>,
    #[serde(skip)]
    pub bands: Bands,
}

/// Why Slotwright's effect on large jobs may not be what it seems.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Caveat {
    /// So the noise is not known.
    OneReplica,
    /// The ratio's interval includes 1.
    WithinNoise,
    FewJobs,
}

#[derive(Debug, Serialize)]
pub struct PoolFacts {
    pub nodes: usize,
    #[serde(flatten)]
    pub total: Size,
    pub modes: BTreeSet<Mode>,
    pub slot_types: Vec<SlotType>,
}

#[derive(Debug, Serialize)]
pub struct TraceFacts {
    /// Those replayed.
    pub jobs: usize,
    pub large_jobs: usize,
    /// A job with at least these cores, or at least this memory, is large.
    pub large_from: Size,
    /// The time over which core use is measured.
    pub span_s: u64,
    pub skipped: BTreeMap<Skip, usize>,
    /// Jobs that spanned nodes and were cut into pieces.
    pub split: usize,
}

/// One strategy at one setting. Its counts are sums over the replicas, and its other figures means.
#[derive(Debug, Serialize)]
pub struct Run {
    pub strategy: Strategy,
    pub settings: Value,
    pub core_use: f64,
    #[serde(flatten)]
    pub counts: Counts,
    pub failed_cycles: u64,
    pub unstarted: usize,
    pub wait: Waits,
    pub groups: Vec<GroupUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecasts: Option<ForecastErrors>,
    /// Where doing nothing was run too.
    pub against_none: Option<Ratios>,
    pub replicas: Vec<Outcome>,
    /// The settings, in a few words.
    #[serde(skip)]
    pub label: String,
    /// Those of the trace as it is.
    #[serde(skip)]
    pub samples: Vec<Sample>,
    #[serde(skip)]
    pub records: Vec<Record>,
}

/// One replica of one run.
struct Played {
    entrant: usize,
    replica: usize,
    failed_cycles: u64,
    unstarted: usize,
    core_use: f64,
    /// `None` while it has unstarted jobs, whose wait depends on the other runs.
    wait: Option<Waits>,
    replay: Replay,
}

fn play(
    entrant: &Entrant,
    study: &Study,
    (at, replica): (usize, usize),
    bar: &ProgressBar,
) -> Played {
    let (mut replay, failed_cycles) = entrant.play(study, bar);
    let unstarted = if matches!(entrant, Entrant::Recorded) { 0 } else { replay.unstarted() };
    let core_use = replay.core_use(study);
    let wait = (unstarted == 0).then(|| replay.wait(study, None));
    // Hundreds of runs need not all keep a figure for every job.
    if wait.is_some() {
        replay.waits = Vec::new();
    }
    if replica > 0 {
        (replay.samples, replay.records) = Default::default();
    }
    Played { entrant: at, replica, failed_cycles, unstarted, core_use, wait, replay }
}

/// Every entrant on every replica, in that order.
fn play_all(entrants: &[(Strategy, Entrant)], studies: &[Study], bar: &ProgressBar) -> Vec<Played> {
    // A history happened only once.
    let times = |at: usize| if entrants[at].0 == Strategy::Recorded { 1 } else { studies.len() };
    let mut tasks: Vec<_> =
        (0..entrants.len()).flat_map(|at| (0..times(at)).map(move |it| (at, it))).collect();
    // The long ones go first, so that the cores finish together.
    tasks.sort_by_key(|(at, _)| !matches!(entrants[*at].1, Entrant::Controller { .. }));
    bar.inc_length(tasks.len() as u64 * SAMPLES);
    let mut played = spread(tasks, |task| play(&entrants[task.0].1, &studies[task.1], task, bar));
    played.sort_by_key(|it| (it.entrant, it.replica));
    played
}

fn runs(study: &Study, contest: &Contest, bar: &ProgressBar) -> Vec<Run> {
    let mut urgencies = vec![study.policy.control.urgency];
    for urgency in &contest.urgencies {
        if !urgencies.contains(urgency) {
            urgencies.push(*urgency);
        }
    }
    let entrants = |strategy: &Strategy| {
        let (strategy, all) = (*strategy, strategy.entrants(study, &urgencies, bar));
        all.into_iter().map(move |entrant| (strategy, entrant))
    };
    let entrants: Vec<_> = contest.strategies.iter().flat_map(entrants).collect();
    let studies = spread((0..contest.replicas).collect(), |number| study.replica(number));
    let mut played = play_all(&entrants, &studies, bar);

    let mut last_starts: Vec<Time> = studies.iter().map(|it| it.workload.span().1).collect();
    for Played { replica, replay, .. } in &played {
        last_starts[*replica] = last_starts[*replica].max(replay.last_start);
    }
    let outcome = |it: &Played| {
        let in_full = || it.replay.wait(&studies[it.replica], Some(last_starts[it.replica]));
        let wait = it.wait.clone().unwrap_or_else(in_full);
        Outcome { core_use: it.core_use, wait, groups: it.replay.groups.clone() }
    };
    let mut runs = Vec::<Run>::new();
    for played in played.chunk_by_mut(|a, b| a.entrant == b.entrant) {
        let (strategy, entrant) = &entrants[played[0].entrant];
        let replicas: Vec<_> = played.iter().map(outcome).collect();
        let (settings, label) = entrant.describe();
        let Outcome { core_use, wait, groups } = pooled(&replicas);
        let mut counts = Counts::default();
        played.iter().for_each(|it| counts += it.replay.counts);
        let nothing = runs.first().filter(|run| run.strategy == Strategy::None);
        runs.push(Run {
            strategy: *strategy,
            settings,
            core_use,
            counts,
            failed_cycles: played.iter().map(|it| it.failed_cycles).sum(),
            unstarted: played.iter().map(|it| it.unstarted).sum(),
            wait,
            groups,
            forecasts: played.iter().filter_map(|it| it.replay.forecasts).reduce(|mut sum, it| {
                sum += it;
                sum
            }),
            against_none: nothing.map(|nothing| Ratios::of(&replicas, &nothing.replicas)),
            replicas,
            label,
            samples: std::mem::take(&mut played[0].replay.samples),
            records: std::mem::take(&mut played[0].replay.records),
        });
    }
    runs
}

pub fn compare(study: &Study, contest: &Contest, bar: &ProgressBar) -> Comparison {
    let mut slot_types = Vec::new();
    for kind in study.policy.groups.iter().flat_map(|group| &group.types) {
        if !slot_types.contains(kind) {
            slot_types.push(kind.clone());
        }
    }
    let (nodes, total) = (study.machines.len(), study.total());
    let mut comparison = Comparison {
        format: 1,
        pool: PoolFacts { nodes, total, modes: study.modes(), slot_types },
        trace: TraceFacts {
            jobs: study.workload.jobs.len(),
            large_jobs: study.requests().filter(|request| study.is_large(*request)).count(),
            large_from: study.large_from(),
            span_s: study.horizon().since(study.workload.span().0).as_secs(),
            skipped: study.skipped.clone(),
            split: study.split,
        },
        replicas: contest.replicas,
        shift_s: if contest.replicas > 1 { study.shift().as_secs() } else { 0 },
        caveats: Vec::new(),
        runs: runs(study, contest, bar),
        bands: Bands::new(study),
    };
    comparison.caveats = comparison.find_caveats().unwrap_or_default();
    comparison
}

impl Comparison {
    /// The strategy's first run.
    pub fn run(&self, strategy: Strategy) -> Option<&Run> {
        self.runs.iter().find(|run| run.strategy == strategy)
    }

    /// How many jobs have most of the large jobs' wait, with Slotwright or without.
    pub fn telling_jobs(&self) -> usize {
        let both = [Strategy::None, Strategy::Slotwright].into_iter().filter_map(|it| self.run(it));
        both.map(|run| run.wait.telling_jobs).fold(0, usize::max)
    }

    fn find_caveats(&self) -> Option<Vec<Caveat>> {
        let large = self.run(Strategy::Slotwright)?.against_none.as_ref()?.large;
        let all = [
            (Caveat::OneReplica, large.interval.is_none()),
            (Caveat::WithinNoise, large.is_within_noise()),
            (Caveat::FewJobs, self.telling_jobs() < FEW_JOBS),
        ];
        Some(all.into_iter().filter(|(_, holds)| *holds).map(|(caveat, _)| caveat).collect())
    }

    /// Of the runs that idle no more cores than Slotwright, the kindest to large jobs.
    fn best<'a>(&self, runs: impl Iterator<Item = &'a Run>) -> Option<&'a Run> {
        let least = self.run(Strategy::Slotwright).map_or(0.0, |ours| ours.core_use - LEEWAY);
        let thrifty = runs.filter(|run| run.core_use >= least);
        thrifty.min_by(|a, b| a.wait.large.mean_s.total_cmp(&b.wait.large.mean_s))
    }

    /// Doing nothing is not counted among the rivals.
    pub fn best_rival(&self) -> Option<&Run> {
        self.run(Strategy::Slotwright)?;
        self.best(self.runs.iter().filter(|run| run.strategy.is_rival()))
    }

    /// Every run, but of a rival's only two: its best that idles no more cores than Slotwright, and
    /// its best at any cost.
    pub fn main_runs(&self) -> Vec<&Run> {
        let mut shown = Vec::new();
        for runs in self.runs.chunk_by(|a, b| a.strategy == b.strategy) {
            if !runs[0].strategy.is_rival() {
                shown.extend(runs);
                continue;
            }
            let quickest =
                runs.iter().min_by(|a, b| a.wait.large.mean_s.total_cmp(&b.wait.large.mean_s));
            shown.extend(self.best(runs.iter()).into_iter().chain(quickest));
        }
        shown.dedup_by(|a, b| std::ptr::eq(*a, *b));
        shown
    }
}
