//! What a run cost and what it gained: core use and waits.

use std::collections::BTreeMap;

use serde::Serialize;

use super::replay::Replay;
use super::study::Study;
use super::workload::Class;
use crate::units::{Size, Time};

/// So many shapes of job are each reported by themselves. More are gathered into bands.
const MAX_SHAPES: usize = 8;
/// The bands' lower bounds, as multiples of the median job in cores or in memory.
const BANDS: [u32; 6] = [0, 2, 4, 8, 16, 32];
/// In a bounded slowdown, a job counts as running for at least this long. Otherwise jobs of a few
/// seconds would decide the mean.
const SLOWDOWN_BOUND_S: f64 = 600.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Wait {
    pub jobs: usize,
    pub mean_s: f64,
    pub p95_s: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct Waits {
    pub all: Wait,
    pub large: Wait,
    pub small: Wait,
    /// In the order of [`Bands::labels`].
    pub by_size: Vec<SizeWait>,
    /// The longest of any job.
    pub max_s: u32,
    /// The mean of each user's mean.
    pub per_user_mean_s: f64,
    /// The mean of wait plus run time over run time, which is at least 1 for each job.
    pub bounded_slowdown: f64,
    /// The fewest large jobs that have four fifths of the large jobs' wait between them.
    #[serde(skip)]
    pub telling_jobs: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct SizeWait {
    pub size: String,
    #[serde(flatten)]
    pub wait: Wait,
}

/// Sorts sizes into a few bands, from small to large.
#[derive(Clone, Debug)]
pub struct Bands {
    pub labels: Vec<String>,
    /// Each band's one shape, if there are few.
    shapes: Vec<Size>,
    median: Size,
}

impl Bands {
    pub fn new(study: &Study) -> Self {
        let median = study.median;
        let mut shapes: Vec<_> =
            study.workload.classes.iter().map(|class| class.ask.request).collect();
        shapes.sort_by(|a, b| a.share_of(median).total_cmp(&b.share_of(median)).then(a.cmp(b)));
        shapes.dedup();
        let label = |band: usize| match (BANDS[band], BANDS.get(band + 1)) {
            (0, Some(next)) => format!("under {next}× the median"),
            (least, Some(next)) => format!("{least}× to {next}×"),
            (least, None) => format!("{least}× and over"),
        };
        if shapes.len() > MAX_SHAPES {
            return Self {
                labels: (0..BANDS.len()).map(label).collect(),
                shapes: Vec::new(),
                median,
            };
        }
        Self { labels: shapes.iter().map(Size::to_string).collect(), shapes, median }
    }

    /// The band of a request, or of the largest job that a slot of this size could hold.
    pub fn of(&self, size: Size) -> usize {
        if self.shapes.is_empty() {
            let times = size.share_of(self.median);
            return BANDS.iter().rposition(|least| times >= f64::from(*least)).unwrap_or(0);
        }
        let exact = self.shapes.iter().position(|shape| *shape == size);
        exact.or(self.shapes.iter().rposition(|shape| shape.fits_in(size))).unwrap_or(0)
    }
}

impl Wait {
    fn of(mut waits: Vec<u32>) -> Self {
        let jobs = waits.len();
        if jobs == 0 {
            return Self::default();
        }
        let mean_s = waits.iter().map(|wait| f64::from(*wait)).sum::<f64>() / jobs as f64;
        Self { jobs, mean_s, p95_s: *waits.select_nth_unstable((jobs * 95).div_ceil(100) - 1).1 }
    }
}

impl Replay {
    pub fn unstarted(&self) -> usize {
        self.waits.iter().filter(|wait| wait.is_none()).count()
    }

    /// Job core-time over pool core-time, from the first submission to the study's horizon.
    pub fn core_use(&self, study: &Study) -> f64 {
        let (first, horizon) = (study.workload.span().0, study.horizon());
        let jobs = study.workload.jobs.iter().zip(study.requests()).zip(&self.waits);
        let used = jobs.filter_map(|((job, request), wait)| {
            let left = horizon.since(job.at).as_secs().saturating_sub((*wait)?.into());
            Some(left.min(job.runtime.as_secs()) as f64 * f64::from(request.cpus.0))
        });
        used.fold(0.0, |sum, used| sum + used)
            / (f64::from(study.total().cpus.0) * horizon.since(first).as_secs_f64())
    }

    /// A job that never started waits until `last_start`, or without one is left out.
    pub fn wait(&self, study: &Study, last_start: Option<Time>) -> Waits {
        let (bands, workload) = (Bands::new(study), &study.workload);
        let kind = |Class { ask, user }: &Class| {
            (bands.of(ask.request), study.is_large(ask.request), *user)
        };
        let kinds: Vec<_> = workload.classes.iter().map(kind).collect();
        let (mut large, mut small, mut slowdown) = (Vec::new(), Vec::new(), 0.0);
        let mut by_size = BTreeMap::<usize, Vec<u32>>::new();
        let mut by_user = vec![(0.0, 0.0); workload.users.len()];
        for (job, wait) in workload.jobs.iter().zip(&self.waits) {
            let in_vain =
                |end: Time| u32::try_from(end.since(job.at).as_secs()).unwrap_or(u32::MAX);
            let Some(wait) = wait.or_else(|| last_start.map(in_vain)) else { continue };
            let (band, is_large, user) = kinds[job.class];
            by_size.entry(band).or_default().push(wait);
            if is_large {
                large.push(wait)
            } else {
                small.push(wait)
            }
            let (wait, runtime) = (f64::from(wait), job.runtime.as_secs_f64());
            by_user[user] = (by_user[user].0 + wait, by_user[user].1 + 1.0);
            slowdown += ((wait + runtime) / runtime.max(SLOWDOWN_BOUND_S)).max(1.0);
        }
        let sized = |(band, waits): (usize, _)| SizeWait {
            size: bands.labels[band].clone(),
            wait: Wait::of(waits),
        };
        let all = [&large[..], &small].concat();
        let users = by_user.iter().filter(|(_, jobs)| *jobs > 0.0);
        Waits {
            max_s: all.iter().copied().max().unwrap_or(0),
            per_user_mean_s: mean(users.map(|(waited, jobs)| waited / jobs)),
            bounded_slowdown: slowdown / all.len().max(1) as f64,
            telling_jobs: telling(&mut large),
            all: Wait::of(all),
            large: Wait::of(large),
            small: Wait::of(small),
            by_size: by_size.into_iter().map(sized).collect(),
        }
    }
}

fn telling(waits: &mut [u32]) -> usize {
    waits.sort_unstable();
    let mut left = (waits.iter().map(|wait| u64::from(*wait)).sum::<u64>() * 4).div_ceil(5);
    let needed = |wait: &&u32| {
        let is_needed = left > 0;
        left = left.saturating_sub(u64::from(**wait));
        is_needed
    };
    waits.iter().rev().take_while(needed).count()
}

/// Zero if there is nothing.
pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, n), it| (sum + it, n + 1.0));
    sum / f64::max(count, 1.0)
}
