//! When a set of running jobs will have freed some room, and what stands idle until then.

use super::runtimes::{BANDS, RuntimeModel, band_end};
use crate::pool::Slot;
use crate::units::{Size, Time};

const HOUR: f64 = 3600.0;

/// The room that some running jobs free over time. Each job ends by chance and apart from the
/// others, so the sum is taken as normal, with this mean and variance for each resource and band.
#[derive(Clone, Default)]
pub struct Forecast {
    mean: [[f32; BANDS]; 3],
    variance: [[f32; BANDS]; 3],
    total: Size,
    /// The least that a job has of each resource, among those that have any.
    grain: [u64; 3],
}

/// An expected wait.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wait {
    pub hours: f64,
    /// The cores that the jobs free along the way, times how long they then stand idle.
    pub idle_core_hours: f64,
}

impl Forecast {
    pub fn new<'a>(
        slots: impl Iterator<Item = &'a Slot>,
        runtimes: &RuntimeModel,
        now: Time,
    ) -> Self {
        let mut forecast = Self::default();
        for slot in slots {
            let Some(running) = slot.running() else { continue };
            let ended = runtimes.outlook(running, now.since(slot.since)).ended;
            forecast.total += slot.size;
            let amounts = slot.size.amounts().into_iter().enumerate();
            for (resource, amount) in amounts.filter(|(_, amount)| *amount > 0) {
                let grain = &mut forecast.grain[resource];
                *grain = if *grain == 0 { amount } else { amount.min(*grain) };
                let amount = amount as f32;
                let sums = forecast.mean[resource].iter_mut().zip(&mut forecast.variance[resource]);
                for ((mean, variance), chance) in sums.zip(ended) {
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
    pub fn until(&self, room: Size, most_idle: f32) -> Wait {
        if room == Size::ZERO {
            return Wait::default();
        }
        // Room comes a job at a time, so the threshold lies half a job below the next whole one.
        let thresholds: [Option<f32>; 3] = std::array::from_fn(|resource| {
            let (amount, grain) = (room.amounts()[resource], self.grain[resource].max(1));
            let whole = amount.next_multiple_of(grain).min(self.total.amounts()[resource]);
            (amount > 0).then(|| whole as f32 - grain as f32 / 2.0)
        });
        let (mut seconds, mut idle) = (0.0, 0.0);
        let (mut time, mut short, mut idling) = (0.0, 1.0, 0.0);
        for band in 0..BANDS {
            let short_of = |resource: usize| {
                let lack = thresholds[resource]? - self.mean[resource][band];
                Some(normal_below(lack / self.variance[resource][band].max(1e-6).sqrt()))
            };
            let still_short = (0..3).filter_map(short_of).fold(0.0, f32::max).min(short);
            let still_idling = still_short * self.mean[0][band].min(most_idle);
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
