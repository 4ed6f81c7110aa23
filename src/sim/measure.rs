//! What a run cost and what it gained: core use and waits.

use std::collections::BTreeMap;

use serde::Serialize;

use super::replay::Replay;
use super::study::Study;
use crate::units::{Size, Time};

/// So many shapes of job are each reported by themselves. More are gathered into bands.
const MAX_SHAPES: usize = 8;
/// The bands' lower bounds, as multiples of the median job in cores or in memory.
const BANDS: [u32; 6] = [0, 2, 4, 8, 16, 32];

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

    /// A job that never started waits until `last_start`.
    pub fn wait(&self, study: &Study, last_start: Time) -> Waits {
        let bands = Bands::new(study);
        let classes = study.workload.classes.iter().map(|class| class.ask.request);
        let kinds: Vec<_> = classes.map(|size| (bands.of(size), study.is_large(size))).collect();
        let (mut large, mut small) = (Vec::new(), Vec::new());
        let mut by_size = BTreeMap::<usize, Vec<u32>>::new();
        for (job, wait) in study.workload.jobs.iter().zip(&self.waits) {
            let in_vain = || u32::try_from(last_start.since(job.at).as_secs()).unwrap_or(u32::MAX);
            let (wait, (band, is_large)) = (wait.unwrap_or_else(in_vain), kinds[job.class]);
            by_size.entry(band).or_default().push(wait);
            if is_large { large.push(wait) } else { small.push(wait) }
        }
        let sized = |(band, waits): (usize, _)| SizeWait {
            size: bands.labels[band].clone(),
            wait: Wait::of(waits),
        };
        Waits {
            all: Wait::of([&large[..], &small].concat()),
            large: Wait::of(large),
            small: Wait::of(small),
            by_size: by_size.into_iter().map(sized).collect(),
        }
    }
}
