//! `condor_defrag`: drains nodes at a steady rate, and never reads the queue.

use std::time::Duration;

use serde_json::{Value, json};

use super::{drain_best, nearness, partitionable, within};
use crate::sim::engine::{DrainTerms, Engine, Pool, Startd};
use crate::sim::steer::Steer;
use crate::sim::study::{Study, quantile};
use crate::units::{Size, Time};

/// `DEFRAG_INTERVAL`: the default, and one as short as a negotiation cycle.
const INTERVAL: Duration = Duration::from_secs(600);
const SHORT_INTERVAL: Duration = Duration::from_secs(60);

/// `DEFRAG_DRAINING_START_EXPR` lets in the jobs that will have ended this long into the drain.
const SHORT_JOBS: Duration = Duration::from_secs(2 * 3600);

/// Drains an hour and drains at once, for each hundred nodes. It climbs in small steps, so that
/// whatever another strategy spends in idle cores, some setting spends nearly that.
const EFFORTS: [(f64, f64); 10] = [
    (0.5, 1.0),
    (1.0, 2.0),
    (1.5, 3.0),
    (2.0, 4.0),
    (2.75, 5.0),
    (3.5, 6.0),
    (5.0, 8.0),
    (8.0, 10.0),
    (14.0, 14.0),
    (24.0, 24.0),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rank {
    /// The default: the node whose jobs have done the least work.
    LeastWork,
    /// The node that will soonest be whole.
    Nearest,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Defrag {
    pub per_hour: f64,
    pub concurrent: usize,
    pub max_whole: usize,
    /// A node is whole when this much is free, or with `None` when all its cores are.
    pub whole: Option<Size>,
    pub rank: Rank,
    pub interval: Duration,
    pub terms: DrainTerms,
    /// The part of a drain that earlier polls had a right to and could not begin.
    owed: f64,
}

impl Defrag {
    pub fn new(
        per_hour: f64,
        concurrent: usize,
        max_whole: usize,
        whole: Option<Size>,
        rank: Rank,
    ) -> Self {
        let (interval, terms) = (INTERVAL, DrainTerms::default());
        Self { per_hour, concurrent, max_whole, whole, rank, interval, terms, owed: 0.0 }
    }

    /// As sites tune it: it looks often, and keeps a drained node for large jobs.
    pub fn tuned(self, study: &Study, short_jobs: Option<Duration>) -> Self {
        let terms = DrainTerms { short_jobs, keep_for: Some(study.large_from()) };
        Self { interval: SHORT_INTERVAL, terms, ..self }
    }

    /// The manual's example, a public site's settings, and every effort with each meaning of
    /// "whole". Those are fitted to the trace's large jobs, as an admin who knew them would. All
    /// but the settings that empty a node are then tried again, tuned.
    pub fn grid(study: &Study) -> Vec<Self> {
        let eight_cores = Size::new(8, 0, 0);
        let mut grid = vec![
            Self::new(1.0, 10, 20, None, Rank::LeastWork),
            Self::new(30.0, 60, 300, Some(eight_cores), Rank::Nearest),
        ];
        let large: Vec<_> = study.requests().filter(|size| study.is_large(*size)).collect();
        let room = |fraction| quantile(&large, fraction).unwrap_or(study.large_from());
        let (typical, most) = (room(0.5), room(0.9));
        let cores = Size { cpus: most.cpus, ..Size::ZERO };
        let hundreds = study.machines.len() as f64 / 100.0;
        let nodes = |count: f64| ((count * hundreds).round() as usize).max(1);
        for whole in [None, Some(cores), Some(typical), Some(most)] {
            // Emptying a node costs so much that greater efforts are never worth trying.
            let efforts = if whole.is_none() { &EFFORTS[..4] } else { &EFFORTS[..] };
            for (rate, concurrent) in efforts {
                let rank = if whole.is_none() { Rank::LeastWork } else { Rank::Nearest };
                let rate = (rate * study.machines.len() as f64).round() / 100.0;
                let setting = Self::new(rate, nodes(*concurrent), nodes(20.0), whole, rank);
                if !grid.contains(&setting) {
                    grid.push(setting);
                }
            }
        }
        let tuned = |short_jobs| {
            let partial = grid.iter().filter(|it| it.whole.is_some());
            partial.map(move |it| it.clone().tuned(study, short_jobs))
        };
        let mut limits = study.workload.classes.iter().filter_map(|class| class.ask.limit);
        let any_short = limits.any(|limit| limit <= SHORT_JOBS);
        let filled = tuned(Some(SHORT_JOBS)).filter(|_| any_short);
        grid.iter().cloned().chain(tuned(None)).chain(filled).collect()
    }

    fn whole_expression(&self) -> String {
        match self.whole {
            None => "Cpus == TotalSlotCpus".to_owned(),
            Some(size) if size.memory.0 == 0 => format!("Cpus >= {}", size.cpus.0),
            Some(size) => format!("Cpus >= {} && Memory >= {}", size.cpus.0, size.memory.0),
        }
    }

    pub fn settings(&self) -> Value {
        json!({
            "draining_machines_per_hour": self.per_hour,
            "max_concurrent_draining": self.concurrent,
            "max_whole_machines": self.max_whole,
            "whole_machine_expr": self.whole_expression(),
            "rank": if self.rank == Rank::Nearest { "nearest to whole" } else { "least work" },
            "interval_s": self.interval.as_secs(),
            "keeps_for_large_jobs": self.terms.keep_for.is_some(),
            "short_jobs_s": self.terms.short_jobs.map(|it| it.as_secs()),
        })
    }

    pub fn label(&self) -> String {
        let whole = match self.whole {
            None => "all".to_owned(),
            Some(size) if size.memory.0 == 0 => format!("{}c", size.cpus.0),
            Some(size) => format!("{}c {:.0}G", size.cpus.0, size.memory.0 as f64 / 1024.0),
        };
        let tuning = match self.terms {
            DrainTerms { short_jobs: Some(_), .. } => ", fills",
            DrainTerms { keep_for: Some(_), .. } => ", keeps",
            _ => "",
        };
        format!("{}/h, max {}, {whole}{tuning}", self.per_hour, self.concurrent)
    }
}

fn work_done(engine: &Engine, startd: &Startd) -> f64 {
    let claims = startd.claims();
    claims
        .map(|claim| engine.now.since(claim.since).as_secs_f64() * f64::from(claim.size.cpus.0))
        .sum()
}

impl Steer for Defrag {
    fn steer(&mut self, pool: &Pool) -> Option<Time> {
        let mut engine = pool.engine();
        let (mut finished, mut ranked) = (Vec::new(), Vec::new());
        let (mut wholes, mut draining) = (0, 0);
        for (node, startd, left, whole) in partitionable(&engine) {
            let all_cores = Size { cpus: whole.cpus, ..Size::ZERO };
            let wanted = within(self.whole.unwrap_or(all_cores), whole);
            match (wanted.fits_in(left), startd.drain.is_some(), self.rank) {
                (true, true, _) => finished.push(node),
                (true, false, _) => wholes += 1,
                (false, true, _) => draining += 1,
                (false, false, Rank::LeastWork) => ranked.push((-work_done(&engine, startd), node)),
                (false, false, Rank::Nearest) => ranked.push((nearness(left, whole, wanted), node)),
            }
        }
        wholes += finished.len();
        finished.into_iter().for_each(|node| engine.resume(node));
        self.owed += self.per_hour * self.interval.as_secs_f64() / 3600.0;
        // Sixths do not add up exactly.
        let due = (self.owed + 1e-9).floor();
        self.owed -= due;
        if wholes < self.max_whole {
            let count = (due as usize).min(self.concurrent.saturating_sub(draining));
            drain_best(&mut engine, ranked, count, "defrag", self.terms);
        }
        Some(engine.now + self.interval)
    }
}
