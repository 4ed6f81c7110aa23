//! The sizes that jobs need, as input for choosing slot types.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::classad::{Ad, Expr, Scope};
use crate::pool::Snapshot;
use crate::units::Size;

/// A slot's names for each of [`Size::amounts`].
const ATTRIBUTES: [[&str; 2]; 3] =
    [["Cpus", "TotalSlotCpus"], ["Memory", "TotalSlotMemory"], ["GPUs", "TotalSlotGPUs"]];

/// Jobs of one size.
#[derive(Clone, Copy, Debug)]
pub struct Jobs {
    pub size: Size,
    pub count: f64,
    /// How long they run, in all. Only its ratio to other sizes' matters.
    pub seconds: f64,
}

/// Finds the least slot that a job would accept. Its request does not always say: older submit
/// files put `TARGET.Memory >= 4000` in `Requirements` instead.
struct Sizer {
    /// Stands in for whatever else a clause reads.
    sample: Arc<Ad>,
    largest: Size,
    now: i64,
}

impl Sizer {
    fn new(snapshot: &Snapshot) -> Self {
        Self {
            sample: snapshot.nodes.first().map(|node| node.ad.clone()).unwrap_or_default(),
            largest: snapshot.nodes.iter().map(|node| node.total).fold(Size::ZERO, Size::max_each),
            now: snapshot.now.0,
        }
    }

    fn need(&self, job: &Ad, request: Size) -> Size {
        let clauses = job.get("Requirements").map(Expr::conjuncts).unwrap_or_default();
        let (least, most) = (request.amounts(), self.largest.max_each(request).amounts());
        let (small, large) = (self.slot(least), self.slot(most));
        let holds = |clause: &Expr, slot: &Ad| {
            let scope = Scope { my: job, target: Some(slot), now: self.now };
            scope.eval(clause).is_ok_and(|value| value.is_true())
        };
        let of_size = |clause: &&Expr| !holds(clause, &small) && holds(clause, &large);
        let clauses: Vec<_> = clauses.iter().filter(of_size).collect();
        if clauses.is_empty() {
            return request;
        }
        let enough = |amounts| {
            let slot = self.slot(amounts);
            clauses.iter().all(|clause| holds(clause, &slot))
        };
        // Shrinks one resource after another, the scarcest first, and `need` is always enough.
        let mut need = most;
        for resource in [2, 0, 1] {
            let mut low = least[resource];
            let mut probe = low;
            while low < need[resource] {
                let mut trial = need;
                trial[resource] = probe;
                if enough(trial) {
                    need = trial
                } else {
                    low = probe + 1
                }
                probe = low.midpoint(need[resource]);
            }
        }
        Size::new(need[0] as u32, need[1], need[2] as u32)
    }

    fn slot(&self, amounts: [u64; 3]) -> Ad {
        let mut slot = Ad::over(self.sample.clone());
        for (names, amount) in ATTRIBUTES.into_iter().zip(amounts) {
            for name in names {
                slot.set(name, i64::try_from(amount).unwrap_or(i64::MAX));
            }
        }
        slot
    }
}

/// Each job counts as one second.
pub fn queued(snapshot: &Snapshot) -> Vec<Jobs> {
    let sizer = Sizer::new(snapshot);
    let jobs = snapshot.classes.iter().map(|class| {
        let count = class.count().into();
        Jobs { size: sizer.need(&class.ad, class.request.size), count, seconds: count }
    });
    jobs.collect()
}

/// The jobs in a `condor_history` dump, and the number of ads left out. A job whose run time is not
/// told is taken to run as long as the average of the others.
pub fn past(ads: &[Ad], snapshot: &Snapshot) -> (Vec<Jobs>, usize) {
    /// Scheduler, grid and local.
    const SLOTLESS_UNIVERSES: [f64; 3] = [7.0, 9.0, 12.0];
    let sizer = Sizer::new(snapshot);
    let read = |ad: &Ad| {
        let scope = Scope { my: ad, target: None, now: sizer.now };
        let number = |name| {
            scope.attr(name).ok()?.as_f64().filter(|number| number.is_finite() && *number > 0.0)
        };
        if number("JobUniverse").is_some_and(|universe| SLOTLESS_UNIVERSES.contains(&universe)) {
            return None;
        }
        let [cpus, memory, gpus] = ["RequestCpus", "RequestMemory", "RequestGPUs"]
            .map(|name| number(name).map_or(0.0, f64::ceil));
        let request = Size::new((cpus as u32).max(1), memory as u64, gpus as u32);
        // A slot's `Requirements` says nothing of a job's size.
        let size = if ad.get("Memory").is_some() { request } else { sizer.need(ad, request) };
        let seconds = number("RemoteWallClockTime").unwrap_or(0.0);
        (size.memory.0 > 0).then_some(Jobs { size, count: 1.0, seconds })
    };
    let all: Vec<_> = ads.iter().filter_map(read).collect();
    let mean = mean_seconds(&all);
    let mut by_size = BTreeMap::new();
    for job in &all {
        let sum = by_size.entry(job.size).or_insert(Jobs { count: 0.0, seconds: 0.0, ..*job });
        sum.count += job.count;
        sum.seconds += if job.seconds > 0.0 { job.seconds } else { mean };
    }
    (by_size.into_values().collect(), ads.len() - all.len())
}

/// The mean of the run times that are known, or one second if none is.
pub fn mean_seconds(jobs: &[Jobs]) -> f64 {
    let timed = jobs.iter().filter(|jobs| jobs.seconds > 0.0);
    let (seconds, count) =
        timed.fold((0.0, 0.0), |sum, jobs| (sum.0 + jobs.seconds, sum.1 + jobs.count));
    if count > 0.0 { seconds / count } else { 1.0 }
}
