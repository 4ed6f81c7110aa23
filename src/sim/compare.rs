//! Replays one workload under each strategy, and sets the results side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::{Value, json};

use super::engine::Counts;
use super::measure::{Bands, Waits};
use super::replay::{Replay, SAMPLES, Sample, spread};
use super::rivals::counter::Counter;
use super::rivals::defrag::Defrag;
use super::rivals::fixed;
use super::steer::{Nothing, Slotwright};
use super::study::Study;
use super::trace::Skip;
use crate::pool::{ControllerId, Mode, SlotType};
use crate::units::Size;

/// A rival counts as idling no more cores than Slotwright if it is within this fraction of the pool.
pub const LEEWAY: f64 = 0.002;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Leave the pool as it is
    None,
    /// The controller
    Slotwright,
    /// condor_defrag, over a grid of settings (partitionable)
    Defrag,
    /// A script that counts idle multi-core jobs (partitionable)
    Counter,
    /// The best fixed layouts in hindsight (static, overlay)
    BestFixed,
}

impl Strategy {
    pub fn suits(self, modes: &BTreeSet<Mode>) -> bool {
        match self {
            Self::None | Self::Slotwright => true,
            Self::Defrag | Self::Counter => modes.contains(&Mode::Partitionable),
            Self::BestFixed => modes.iter().any(|mode| *mode != Mode::Partitionable),
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Slotwright => "slotwright",
            Self::Defrag => "defrag",
            Self::Counter => "counter",
            Self::BestFixed => "best-fixed",
        })
    }
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    format: u32,
    pub pool: PoolFacts,
    pub trace: TraceFacts,
    /// By strategy. Slotwright's first is at the policy's own urgency.
    pub runs: Vec<Run>,
    #[serde(skip)]
    pub bands: Bands,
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
    /// The settings, in a few words.
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

enum Task {
    Nothing,
    Slotwright { urgency: f64 },
    Defrag(Defrag),
    Counter(Counter),
    BestFixed,
}

/// A run whose unstarted jobs have no wait yet, since that depends on the other runs.
struct Played {
    strategy: Strategy,
    settings: Value,
    label: String,
    failed_cycles: u64,
    replay: Replay,
}

impl Task {
    fn play(self, study: &Study, bar: &ProgressBar) -> Vec<Played> {
        let played = |strategy, settings, label, replay| Played {
            strategy,
            settings,
            label,
            failed_cycles: 0,
            replay,
        };
        let machines = &study.machines;
        vec![match self {
            Self::Nothing => {
                let replay = study.replay(machines, &mut Nothing, bar);
                played(Strategy::None, json!({}), String::new(), replay)
            }
            Self::Slotwright { urgency } => {
                let mut policy = study.policy.clone();
                policy.control.urgency = urgency;
                let mut controller = Slotwright::new(policy, ControllerId(1));
                let replay = study.replay(machines, &mut controller, bar);
                let (settings, label) =
                    (json!({ "urgency": urgency }), format!("urgency {urgency}"));
                let failed_cycles = controller.failed_cycles;
                Played { failed_cycles, ..played(Strategy::Slotwright, settings, label, replay) }
            }
            Self::Defrag(mut defrag) => {
                let replay = study.replay(machines, &mut defrag, bar);
                played(Strategy::Defrag, defrag.settings(), defrag.label(), replay)
            }
            Self::Counter(mut counter) => {
                let replay = study.replay(machines, &mut counter, bar);
                played(Strategy::Counter, counter.settings(), counter.label(), replay)
            }
            Self::BestFixed => {
                let best = |it: fixed::Fixed| {
                    played(Strategy::BestFixed, it.settings(), it.label(), it.replay)
                };
                return fixed::search(study, bar).into_iter().map(best).collect();
            }
        }]
    }
}

/// Slotwright is run at the policy's urgency, and then at each of `urgencies`.
pub fn compare(
    study: &Study,
    strategies: &BTreeSet<Strategy>,
    urgencies: &[f64],
    bar: &ProgressBar,
) -> Comparison {
    let mut all = vec![study.policy.control.urgency];
    for urgency in urgencies {
        if !all.contains(urgency) {
            all.push(*urgency);
        }
    }
    let tasks_of = |strategy: &Strategy| match strategy {
        Strategy::None => vec![Task::Nothing],
        Strategy::Slotwright => all.iter().map(|&urgency| Task::Slotwright { urgency }).collect(),
        Strategy::Defrag => Defrag::grid(study).into_iter().map(Task::Defrag).collect(),
        Strategy::Counter => {
            Counter::grid(study.machines.len()).into_iter().map(Task::Counter).collect()
        }
        Strategy::BestFixed => vec![Task::BestFixed],
    };
    let tasks: Vec<_> = strategies.iter().flat_map(tasks_of).collect();
    let replays = |task: &Task| if matches!(task, Task::BestFixed) { fixed::REPLAYS } else { 1 };
    bar.set_length(tasks.iter().map(replays).sum::<usize>() as u64 * SAMPLES);
    let played: Vec<_> =
        spread(tasks, |task| task.play(study, bar)).into_iter().flatten().collect();

    let (first, last) = study.workload.span();
    let last_start = played.iter().map(|run| run.replay.last_start).fold(last, Ord::max);
    let run = |Played { strategy, settings, label, failed_cycles, replay }| Run {
        strategy,
        settings,
        core_use: replay.core_use(study),
        counts: replay.counts,
        failed_cycles,
        unstarted: replay.unstarted(),
        wait: replay.wait(study, last_start),
        label,
        samples: replay.samples,
    };
    let mut slot_types = Vec::new();
    for kind in study.policy.groups.iter().flat_map(|group| &group.types) {
        if !slot_types.contains(kind) {
            slot_types.push(kind.clone());
        }
    }
    let (nodes, total) = (study.machines.len(), study.total());
    Comparison {
        format: 1,
        pool: PoolFacts { nodes, total, modes: study.modes(), slot_types },
        trace: TraceFacts {
            jobs: study.workload.jobs.len(),
            large_jobs: study.requests().filter(|request| study.is_large(*request)).count(),
            large_from: study.large_from(),
            span_s: study.horizon().since(first).as_secs(),
            skipped: study.skipped.clone(),
            split: study.split,
        },
        runs: spread(played, run),
        bands: Bands::new(study),
    }
}

impl Comparison {
    /// The strategy's first run.
    pub fn run(&self, strategy: Strategy) -> Option<&Run> {
        self.runs.iter().find(|run| run.strategy == strategy)
    }

    /// Of the rivals that idle no more cores than Slotwright, the kindest to large jobs. Doing
    /// nothing is not counted among them.
    pub fn best_rival(&self) -> Option<&Run> {
        let least = self.run(Strategy::Slotwright)?.core_use - LEEWAY;
        let rivals = self.runs.iter().filter(|run| run.strategy > Strategy::Slotwright);
        let thrifty = rivals.filter(|run| run.core_use >= least);
        thrifty.min_by(|a, b| a.wait.large.mean_s.total_cmp(&b.wait.large.mean_s))
    }
}
