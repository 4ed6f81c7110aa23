//! What several replicas of one run come to: their means, and their ratios to doing nothing.

use serde::Serialize;

use super::engine::{Counts, GroupUse};
use super::measure::{SizeWait, Wait, Waits, mean};

/// One replica's figures.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub core_use: f64,
    pub wait: Waits,
    #[serde(skip)]
    pub groups: Vec<GroupUse>,
}

/// A mean over replicas.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub mean: f64,
    /// Its 95% confidence interval. One replica gives none.
    pub interval: Option<(f64, f64)>,
}

/// Each replica of a run against the same replica with no controller.
#[derive(Clone, Debug, Serialize)]
pub struct Ratios {
    /// These five are geometric means of ratios of waits.
    pub large: Estimate,
    pub small: Estimate,
    pub all: Estimate,
    pub per_user: Estimate,
    pub max: Estimate,
    /// The difference, as a fraction of the pool.
    pub core_use: Estimate,
}

/// Student's t at 97.5%, for 1 to 5 degrees of freedom.
const STUDENT: [f64; 5] = [12.706, 4.303, 3.182, 2.776, 2.571];

fn student(freedom: usize) -> f64 {
    // Fisher's expansion, which is within 0.1% from there on.
    let x = (freedom as f64).recip();
    STUDENT.get(freedom - 1).copied().unwrap_or(1.960 + x * (2.372 + x * (2.823 + x * 2.556)))
}

impl Estimate {
    fn of(values: &[f64]) -> Self {
        let (count, mean) = (values.len(), mean(values.iter().copied()));
        let interval = (count > 1).then(|| {
            let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
            let margin = student(count - 1) * (squares / (count * (count - 1)) as f64).sqrt();
            (mean - margin, mean + margin)
        });
        Self { mean, interval }
    }

    fn exp(self) -> Self {
        let interval = self.interval.map(|(low, high)| (low.exp(), high.exp()));
        Self { mean: self.mean.exp(), interval }
    }

    /// Whether a ratio could as well be 1.
    pub fn is_within_noise(self) -> bool {
        self.interval.is_some_and(|(low, high)| (low..=high).contains(&1.0))
    }
}

impl Ratios {
    pub fn of(run: &[Outcome], nothing: &[Outcome]) -> Self {
        let paired = |figure: &dyn Fn(&Outcome) -> f64| {
            let pairs = run.iter().zip(nothing);
            Estimate::of(&pairs.map(|(run, was)| figure(run) - figure(was)).collect::<Vec<_>>())
        };
        // The clock tells whole seconds, and a wait of none has no ratio.
        let ratio = |wait: fn(&Waits) -> f64| paired(&|it| wait(&it.wait).max(1.0).ln()).exp();
        Self {
            large: ratio(|wait| wait.large.mean_s),
            small: ratio(|wait| wait.small.mean_s),
            all: ratio(|wait| wait.all.mean_s),
            per_user: ratio(|wait| wait.per_user_mean_s),
            max: ratio(|wait| wait.max_s.into()),
            core_use: paired(&|it| it.core_use),
        }
    }
}

/// The mean of each figure over the replicas, of which there is at least one. The longest wait is
/// the longest in any.
pub fn pooled(all: &[Outcome]) -> Outcome {
    let first = &all[0];
    let of = |figure: &dyn Fn(&Outcome) -> f64| mean(all.iter().map(figure));
    let wait = |which: &dyn Fn(&Waits) -> Wait| Wait {
        jobs: which(&first.wait).jobs,
        mean_s: of(&|it| which(&it.wait).mean_s),
        p95_s: of(&|it| which(&it.wait).p95_s.into()).round() as u32,
    };
    let sized = |(at, band): (usize, &SizeWait)| SizeWait {
        size: band.size.clone(),
        wait: wait(&|it| it.by_size[at].wait),
    };
    let group = |(at, group): (usize, &GroupUse)| {
        let backlog_s = of(&|it| it.groups[at].backlog_s);
        let core_s = of(&|it| it.groups[at].backlog_s * it.groups[at].held_cores);
        let held_cores = if backlog_s > 0.0 { core_s / backlog_s } else { 0.0 };
        GroupUse { backlog_s, held_cores, ..group.clone() }
    };
    Outcome {
        core_use: of(&|it| it.core_use),
        wait: Waits {
            all: wait(&|it| it.all),
            large: wait(&|it| it.large),
            small: wait(&|it| it.small),
            by_size: first.wait.by_size.iter().enumerate().map(sized).collect(),
            max_s: all.iter().map(|it| it.wait.max_s).fold(0, u32::max),
            per_user_mean_s: of(&|it| it.wait.per_user_mean_s),
            bounded_slowdown: of(&|it| it.wait.bounded_slowdown),
            telling_jobs: of(&|it| it.wait.telling_jobs as f64).round() as usize,
        },
        groups: first.groups.iter().enumerate().map(group).collect(),
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.evictions += more.evictions;
        self.overcommits += more.overcommits;
        self.commands += more.commands;
        self.restarts += more.restarts;
        self.drains += more.drains;
        self.jobs_served += more.jobs_served;
        self.jobs_backfilled += more.jobs_backfilled;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_students() {
        assert_eq!(Estimate::of(&[3.0]), Estimate { mean: 3.0, interval: None });
        // The standard error is 1.
        let (low, high) = Estimate::of(&[2.0, 4.0]).interval.unwrap();
        assert!((low + 9.706).abs() < 1e-9 && (high - 15.706).abs() < 1e-9);
        for (freedom, tabled) in [(6, 2.447), (10, 2.228), (30, 2.042), (120, 1.980)] {
            assert!((student(freedom) - tabled).abs() < 0.003, "{freedom}");
        }
    }
}
