//! What the pool's median job asks for.
//!
//! Jobs that have ended count too. The running ones alone would overstate it, since large jobs tend
//! to run longer, and would move it whenever room is made for some.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::pool::Snapshot;
use crate::resources::narrow;
use crate::units::Size;

/// Counts are halved at this many jobs, so that the median follows the pool's work.
const MEMORY_JOBS: u32 = 20_000;
/// Amounts are rounded down to so many binary digits, which bounds how many there can be.
const DIGITS: u32 = 7;

/// For cores, memory and GPUs, how many jobs asked for each amount.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requests([BTreeMap<u64, u32>; 3]);

impl Requests {
    pub fn count(&mut self, request: Size) {
        self.add(request, 1);
    }

    fn add(&mut self, request: Size, jobs: u32) {
        for (counts, amount) in self.0.iter_mut().zip(request.amounts()) {
            let dropped = (u64::BITS - amount.leading_zeros()).saturating_sub(DIGITS);
            let count = counts.entry(amount >> dropped << dropped).or_default();
            *count = count.saturating_add(jobs);
        }
    }

    pub fn forget_old(&mut self) {
        for counts in self.0.iter_mut().filter(|it| jobs(it) > u64::from(MEMORY_JOBS)) {
            counts.values_mut().for_each(|count| *count /= 2);
            counts.retain(|_, count| *count > 0);
        }
    }

    /// In each resource apart, of these jobs and those that run now. With none, of the idle ones:
    /// a median of zero would make every job large, and let small ones take reserved room.
    pub fn median_with_running(&self, snapshot: &Snapshot) -> Size {
        let (mut all, slots) = (self.clone(), snapshot.nodes.iter().flat_map(|node| &node.slots));
        slots.filter_map(|slot| slot.running()).for_each(|job| all.count(job.request));
        if all == Self::default() {
            snapshot.classes.iter().for_each(|it| all.add(it.request.size, it.count()));
        }
        let [cpus, memory, gpus] = all.0.map(|counts| {
            let (half, mut below) = (jobs(&counts).div_ceil(2), 0);
            let middle = counts.into_iter().find(|(_, count)| {
                below += u64::from(*count);
                below >= half
            });
            middle.map_or(0, |(amount, _)| amount)
        });
        Size::new(narrow(cpus), memory, narrow(gpus))
    }
}

fn jobs(counts: &BTreeMap<u64, u32>) -> u64 {
    counts.values().copied().map(u64::from).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_taken_in_each_resource_and_follows_newer_jobs() {
        let mut requests = Requests::default();
        let mut median_after = |jobs: u32, request: Size| {
            for _ in 0..jobs {
                requests.count(request);
                requests.forget_old();
            }
            requests.median_with_running(&Snapshot::default())
        };
        assert_eq!(median_after(0, Size::ZERO), Size::ZERO);
        median_after(1, Size::new(8, 1000, 1));
        median_after(1, Size::new(1, 64_000, 0));
        assert_eq!(median_after(1, Size::new(2, 500, 0)), Size::new(2, 1000, 0));
        median_after(3 * MEMORY_JOBS, Size::new(1, 2048, 0));
        assert_eq!(median_after(MEMORY_JOBS, Size::new(4, 8192, 0)), Size::new(4, 8192, 0));
    }
}
