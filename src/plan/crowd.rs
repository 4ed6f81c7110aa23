//! How short of machines the large jobs are, as against short of room.
//!
//! Where small jobs fill the pool, room made for one large job is taken from them, and they can
//! use any scrap. Where large jobs fill it and more are queued, the same room is taken from other
//! large jobs, and so is whatever stands idle meanwhile. Changes then have to earn much more.

use std::collections::BTreeMap;

use super::ledger::Ledger;
use super::worth::hours;
use crate::pool::Snapshot;
use crate::units::{Size, Time, UserName};

/// A job is large if it has this many times the median running job's cores or memory.
const LARGE: u32 = 4;
/// Queues come in waves, so one that has gone is remembered, and halved after this many hours.
const HALF_LIFE_HOURS: f64 = 12.0;
/// A queue of this many large jobs for each node makes half the greatest pressure.
const HALF_PRESSURE: f64 = 0.5;

#[derive(Clone, Debug, Default)]
pub struct Crowd {
    at: Time,
    /// Each user's large idle jobs, now or lately.
    queues: BTreeMap<UserName, f64>,
    queued: f64,
    /// The part of the busy cores that large jobs have.
    large_part: f64,
    nodes: f64,
}

impl Crowd {
    /// `running` is how many jobs there are of each size.
    pub(super) fn new(
        snapshot: &Snapshot,
        ledger: &Ledger,
        mut running: Vec<(Size, u32)>,
        before: Option<&Self>,
    ) -> Self {
        let least = median(&mut running) * LARGE;
        let is_large = |size: Size| size.cpus >= least.cpus || size.memory >= least.memory;
        let cores = |(size, count): &(Size, u32)| f64::from(size.cpus.0) * f64::from(*count);
        let large: f64 = running.iter().filter(|(size, _)| is_large(*size)).map(cores).sum();

        let mut queues = BTreeMap::<UserName, f64>::new();
        for (class, entry) in snapshot.classes.iter().zip(&ledger.entries) {
            if entry.open() > 0 && is_large(class.request) {
                *queues.entry(class.user.clone()).or_default() += f64::from(entry.open());
            }
        }
        if let Some(before) = before {
            let fading = 0.5_f64.powf(hours(snapshot.now.since(before.at)) / HALF_LIFE_HOURS);
            for (user, jobs) in before.queues.iter().filter(|(_, jobs)| **jobs * fading >= 1.0) {
                let queue = queues.entry(user.clone()).or_default();
                *queue = queue.max(jobs * fading);
            }
        }
        Self {
            at: snapshot.now,
            queued: queues.values().sum(),
            queues,
            large_part: large / running.iter().map(cores).sum::<f64>().max(1.0),
            nodes: snapshot.nodes.len().max(1) as f64,
        }
    }

    /// From 0 to 1: how surely room given to this user is taken from others' large jobs.
    pub(super) fn pressure(&self, user: &UserName) -> f64 {
        let others = (self.queued - self.queues.get(user).unwrap_or(&0.0)).max(0.0);
        self.large_part.powi(2) * others / (others + HALF_PRESSURE * self.nodes)
    }
}

/// The median job's cores, with the median job's memory.
fn median(sizes: &mut [(Size, u32)]) -> Size {
    let half = sizes.iter().map(|(_, count)| u64::from(*count)).sum::<u64>() / 2;
    let mut by = |resource: usize| {
        sizes.sort_unstable_by_key(|(size, _)| size.amounts()[resource]);
        let mut passed = 0;
        let middle = sizes.iter().find(|(_, count)| {
            passed += u64::from(*count);
            passed > half
        });
        middle.map_or(Size::ZERO, |(size, _)| *size)
    };
    Size { cpus: by(0).cpus, ..by(1) }
}
