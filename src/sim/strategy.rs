//! The strategies that can be compared, and each one's settings.

use std::fmt;

use clap::ValueEnum;
use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::{Value, json};

use super::replay::{Replay, SAMPLES};
use super::rivals::counter::Counter;
use super::rivals::defrag::Defrag;
use super::rivals::fixed::{self, Fixed};
use super::rivals::queue_drain::QueueDrain;
use super::steer::{Nothing, Slotwright};
use super::study::Study;
use crate::pool::{ControllerId, Mode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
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
    /// A script that drains for the oldest large job (partitionable)
    QueueDrain,
    /// The controller without its solver
    Greedy,
    /// The waits that the trace's jobs really had
    Recorded,
}

impl Strategy {
    /// Why it cannot be run, if it cannot.
    pub fn obstacle(self, study: &Study) -> Option<&'static str> {
        let has = |partitionable| {
            study.modes().iter().any(|it| (*it == Mode::Partitionable) == partitionable)
        };
        let unsuited = "does not apply to these nodes' mode";
        match self {
            Self::None | Self::Slotwright | Self::Greedy => None,
            Self::Defrag | Self::Counter | Self::QueueDrain => (!has(true)).then_some(unsuited),
            Self::BestFixed => (!has(false)).then_some(unsuited),
            Self::Recorded => (!study.has_recorded_waits())
                .then_some("needs a trace that says how long its jobs waited, and no --squeeze"),
        }
    }

    /// Whether it is something that a site could run in Slotwright's place.
    pub fn is_rival(self) -> bool {
        matches!(self, Self::Defrag | Self::Counter | Self::BestFixed | Self::QueueDrain)
    }

    /// Each of its settings. The controller has one for each urgency, the policy's own first.
    pub(super) fn entrants(
        self,
        study: &Study,
        urgencies: &[f64],
        bar: &ProgressBar,
    ) -> Vec<Entrant> {
        let controller =
            |urgency: &f64| Entrant::Controller { urgency: *urgency, greedy: self == Self::Greedy };
        match self {
            Self::None => vec![Entrant::Nothing],
            Self::Slotwright => urgencies.iter().map(controller).collect(),
            Self::Greedy => urgencies.iter().take(1).map(controller).collect(),
            Self::Defrag => Defrag::grid(study).into_iter().map(Entrant::Defrag).collect(),
            Self::Counter => {
                Counter::grid(study.machines.len()).into_iter().map(Entrant::Counter).collect()
            }
            Self::QueueDrain => {
                QueueDrain::grid(study).into_iter().map(Entrant::QueueDrain).collect()
            }
            Self::BestFixed => {
                bar.inc_length(fixed::REPLAYS as u64 * SAMPLES);
                fixed::search(study, bar).into_iter().map(Entrant::Fixed).collect()
            }
            Self::Recorded => vec![Entrant::Recorded],
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A strategy at one setting.
pub enum Entrant {
    Nothing,
    Controller { urgency: f64, greedy: bool },
    Defrag(Defrag),
    Counter(Counter),
    QueueDrain(QueueDrain),
    Fixed(Fixed),
    Recorded,
}

impl Entrant {
    /// Its settings in full, and in a few words.
    pub fn describe(&self) -> (Value, String) {
        match self {
            Self::Nothing | Self::Recorded => (json!({}), String::new()),
            Self::Controller { urgency, .. } => {
                (json!({ "urgency": urgency }), format!("urgency {urgency}"))
            }
            Self::Defrag(it) => (it.settings(), it.label()),
            Self::Counter(it) => (it.settings(), it.label()),
            Self::QueueDrain(it) => (it.settings(), it.label()),
            Self::Fixed(it) => (it.settings(), it.label()),
        }
    }

    /// With the number of cycles that failed their check.
    pub fn play(&self, study: &Study, bar: &ProgressBar) -> (Replay, u64) {
        let machines = &study.machines;
        let replay = match self {
            Self::Nothing => study.replay(machines, &mut Nothing, bar),
            Self::Controller { urgency, greedy } => {
                let mut policy = study.policy.clone();
                (policy.control.urgency, policy.control.greedy) = (*urgency, *greedy);
                let mut controller = Slotwright::new(policy, ControllerId(1), study.polls);
                controller.recorder = study.keeps_ledger.then(Default::default);
                let replay = study.replay(machines, &mut controller, bar);
                let (forecasts, records) = (Some(controller.forecasts), controller.take_records());
                return (Replay { forecasts, records, ..replay }, controller.failed_cycles);
            }
            Self::Defrag(it) => study.replay(machines, &mut it.clone(), bar),
            Self::Counter(it) => study.replay(machines, &mut it.clone(), bar),
            Self::QueueDrain(it) => study.replay(machines, &mut it.clone(), bar),
            Self::Fixed(it) => study.replay(&it.machines(study), &mut Nothing, bar),
            Self::Recorded => {
                bar.inc(SAMPLES);
                study.recorded()
            }
        };
        (replay, 0)
    }
}
