//! When a set of running jobs will have freed some room, and what stands idle until then.

use super::runtimes::{BANDS, RuntimeModel, band_end};
use crate::pool::Slot;
use crate::resources::{GpuSet, Resource, Resources};
use crate::units::{Size, Time};

const HOUR: f64 = 3600.0;

/// The room that some running jobs free over time. Each job ends by chance and apart from the
/// others, so the sum is taken as normal, with this mean and variance for each resource and band.
#[derive(Clone)]
pub struct Forecast {
    /// Cores come first.
    rows: Vec<Row>,
    total: Size,
}

#[derive(Clone)]
struct Row {
    resource: Resource,
    mean: [f32; BANDS],
    variance: [f32; BANDS],
    total: u64,
    /// The least that a job has, among those that have any.
    grain: u64,
}

/// An expected wait.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wait {
    pub hours: f64,
    /// The cores that the jobs free along the way, times how long they then stand idle.
    pub idle_core_hours: f64,
}

impl Forecast {
    /// Of cores, memory and GPUs.
    pub fn new<'a>(
        slots: impl Iterator<Item = &'a Slot>,
        runtimes: &RuntimeModel,
        now: Time,
    ) -> Self {
        Self::of(slots, (&Resources::default(), GpuSet::default()), runtimes, now)
    }

    /// Of whatever else there is in `wanted` too. The `unfit` GPUs do not count.
    pub fn of<'a>(
        slots: impl Iterator<Item = &'a Slot>,
        (wanted, unfit): (&Resources, GpuSet),
        runtimes: &RuntimeModel,
        now: Time,
    ) -> Self {
        let (more, none) = (wanted.beyond_size(), [0.0; BANDS]);
        let resources = [Resource::Cpus, Resource::Memory, Resource::Gpus].into_iter();
        let rows = resources.chain(more.iter().map(|(resource, _)| resource));
        let rows =
            rows.map(|resource| Row { resource, mean: none, variance: none, total: 0, grain: 0 });
        let mut forecast = Self { rows: rows.collect(), total: Size::ZERO };
        for slot in slots {
            let Some(running) = slot.running() else { continue };
            let ended = runtimes.outlook(running, now.since(slot.since)).ended;
            let has = slot.offer().usable(unfit);
            forecast.total += has.size;
            for row in forecast.rows.iter_mut().filter(|row| has.get(&row.resource) > 0) {
                let amount = has.get(&row.resource);
                row.grain = if row.grain == 0 { amount } else { amount.min(row.grain) };
                row.total = row.total.saturating_add(amount);
                let amount = amount as f32;
                for ((mean, variance), chance) in
                    row.mean.iter_mut().zip(&mut row.variance).zip(ended)
                {
                    *mean += amount * chance;
                    *variance += amount * amount * chance * (1.0 - chance);
                }
            }
        }
        forecast
    }

    /// All that the jobs have.
    pub fn total(&self) -> Size {
        self.total
    }

    /// The wait until `room` has been freed. No more than `most_idle` cores count as idle, since
    /// other jobs may use what is freed beyond them.
    pub fn until(&self, room: impl Into<Resources>, most_idle: f32) -> Wait {
        let room: Resources = room.into();
        if room.is_empty() {
            return Wait::default();
        }
        // Room comes a job at a time, so the threshold lies half a job below the next whole one.
        let thresholds = self.rows.iter().filter(|row| room.get(&row.resource) > 0).map(|row| {
            let grain = row.grain.max(1);
            let whole =
                room.get(&row.resource).div_ceil(grain).saturating_mul(grain).min(row.total);
            (row, whole as f32 - grain as f32 / 2.0)
        });
        let thresholds: Vec<_> = thresholds.collect();
        let (mut seconds, mut idle) = (0.0, 0.0);
        let (mut time, mut short, mut idling) = (0.0, 1.0, 0.0);
        for band in 0..BANDS {
            let short_of = |(row, threshold): &(&Row, f32)| {
                normal_below((threshold - row.mean[band]) / row.variance[band].max(1e-6).sqrt())
            };
            let still_short = thresholds.iter().map(short_of).fold(0.0, f32::max).min(short);
            let still_idling = still_short * self.rows[0].mean[band].min(most_idle);
            let span = band_end(band) - time;
            seconds += span * short.midpoint(still_short);
            idle += span * f32::midpoint(idling, still_idling);
            (time, short, idling) = (band_end(band), still_short, still_idling);
            if short < NEGLIGIBLE {
                break;
            }
        }
        Wait { hours: f64::from(seconds) / HOUR, idle_core_hours: f64::from(idle) / HOUR }
    }
}

/// A change that runs this unlikely a course is given up long before, so the tail is not priced.
const NEGLIGIBLE: f32 = 0.02;

/// The standard normal distribution function, to within 0.01.
fn normal_below(deviations: f32) -> f32 {
    match deviations {
        ..-4.0 => 0.0,
        4.0.. => 1.0,
        _ => 1.0 / (1.0 + (-1.702 * deviations).exp()),
    }
}
