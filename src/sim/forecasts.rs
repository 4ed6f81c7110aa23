//! How far the controller's forecasts of run times were from the truth.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::estimate::{LIKELY, RuntimeModel};
use crate::pool::RunningJob;

/// Shorter times count as this, since no negotiator makes use of a shorter gap.
const SHORTEST: Duration = Duration::from_secs(60);

/// Sums over jobs, each judged by what was known when it was submitted.
#[derive(Clone, Copy, Debug, Default)]
pub struct ForecastErrors {
    learnt: Factors,
    /// Of the limit, where a job declares one.
    declared: Factors,
    /// The jobs whose like had been seen often enough to backfill, and those of them that ran
    /// longer than was thought likely.
    known: u64,
    overran: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Factors {
    jobs: u64,
    logs: f64,
}

impl Factors {
    fn add(&mut self, forecast: Duration, truth: Duration) {
        self.jobs += 1;
        self.logs += forecast.max(SHORTEST).div_duration_f64(truth.max(SHORTEST)).ln().abs();
    }

    /// The geometric mean of the factor by which a forecast was too long or too short.
    fn mean(self) -> Option<f64> {
        (self.jobs > 0).then(|| (self.logs / self.jobs as f64).exp())
    }
}

impl ForecastErrors {
    pub fn add(&mut self, runtimes: &RuntimeModel, job: &RunningJob, truth: Duration) {
        self.learnt.add(runtimes.outlook(job, Duration::ZERO).within(0.5), truth);
        job.limit.into_iter().for_each(|limit| self.declared.add(limit, truth));
        if let Some(likely) = runtimes.ends_within(job, LIKELY) {
            self.known += 1;
            self.overran += u64::from(truth > likely.max(SHORTEST));
        }
    }
}

impl AddAssign for ForecastErrors {
    fn add_assign(&mut self, more: Self) {
        for (sum, more) in [(&mut self.learnt, more.learnt), (&mut self.declared, more.declared)] {
            (sum.jobs, sum.logs) = (sum.jobs + more.jobs, sum.logs + more.logs);
        }
        (self.known, self.overran) = (self.known + more.known, self.overran + more.overran);
    }
}

impl Serialize for ForecastErrors {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let part = |some: u64, all: u64| (all > 0).then(|| some as f64 / all as f64);
        serializer.collect_map([
            ("error", self.learnt.mean()),
            ("limit_error", self.declared.mean()),
            ("known", part(self.known, self.learnt.jobs)),
            ("overran", part(self.overran, self.known)),
        ])
    }
}
