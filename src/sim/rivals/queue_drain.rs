//! A script that reads the queue, and drains nodes until the oldest large job fits.

use std::time::Duration;

use serde_json::{Value, json};

use super::{drain_best, nearness, partitionable};
use crate::pool::carved;
use crate::sim::engine::{DrainTerms, Pool, group_of};
use crate::sim::steer::Steer;
use crate::sim::study::Study;
use crate::units::{Size, Time};

/// It is tried on as many nodes as Slotwright may use, and on these parts of that, which idle less.
const DIVISORS: [usize; 4] = [1, 2, 5, 20];

#[derive(Clone, Debug, PartialEq)]
pub struct QueueDrain {
    /// The most nodes that drain at once.
    pub most: usize,
    /// Whether a drained node is kept for large jobs.
    pub keeps: bool,
    large_from: Size,
    /// These two are the controller's.
    interval: Duration,
    min_wait: Duration,
}

impl QueueDrain {
    pub fn grid(study: &Study) -> Vec<Self> {
        let (policy, large_from) = (&study.policy, study.large_from());
        let groups = study.machines.iter().filter_map(|machine| group_of(machine, policy));
        let nodes = policy.allowance(groups).total().min(study.machines.len());
        let interval = Duration::from_secs(policy.control.interval.as_secs().max(1));
        let min_wait = policy.control.min_wait;
        let mut counts = DIVISORS.map(|divisor| nodes.div_ceil(divisor)).to_vec();
        counts.dedup();
        let both =
            |most| [false, true].map(|keeps| Self { most, keeps, large_from, interval, min_wait });
        counts.into_iter().flat_map(both).collect()
    }

    pub fn settings(&self) -> Value {
        json!({ "max_concurrent_draining": self.most, "keeps_for_large_jobs": self.keeps })
    }

    pub fn label(&self) -> String {
        format!("max {}{}", self.most, if self.keeps { ", keeps" } else { "" })
    }
}

impl Steer for QueueDrain {
    fn steer(&mut self, pool: &Pool) -> Option<Time> {
        let mut engine = pool.engine();
        let (least, ripe_from) = (self.large_from, engine.now - self.min_wait);
        let large = engine.idle().filter(|(since, size, _)| {
            *since <= ripe_from && (size.cpus >= least.cpus || size.memory >= least.memory)
        });
        let (mut oldest, mut waiting) = (None, 0);
        for (since, size, count) in large {
            oldest = Some(oldest.map_or((since, size), |other| (since, size).min(other)));
            waiting += count;
        }
        let (mut needless, mut finished, mut ranked) = (Vec::new(), Vec::new(), Vec::new());
        let (mut wholes, mut draining) = (0, 0);
        for (node, startd, left, whole) in partitionable(&engine) {
            let is_draining = startd.drain.is_some();
            match oldest.map(|(_, size)| size).filter(|size| size.fits_in(whole)) {
                None => needless.extend(is_draining.then_some(node)),
                Some(size) if size.fits_in(left) => {
                    wholes += 1;
                    finished.extend(is_draining.then_some(node));
                }
                Some(_) if is_draining => draining += 1,
                Some(size) => ranked.push((nearness(left, whole, carved(size)), node)),
            }
        }
        needless.into_iter().for_each(|node| engine.cancel_drain(node));
        finished.into_iter().for_each(|node| engine.resume(node));
        let count = self.most.min(waiting.saturating_sub(wholes)).saturating_sub(draining);
        let terms = DrainTerms { short_jobs: None, keep_for: self.keeps.then_some(least) };
        drain_best(&mut engine, ranked, count, "queue-drain", terms);
        Some(engine.now + self.interval)
    }
}
