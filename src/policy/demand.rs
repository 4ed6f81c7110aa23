//! The sizes that jobs need, as input for choosing slot types.

use std::sync::Arc;

use crate::classad::{Ad, Expr, Scope};
use crate::pool::Snapshot;
use crate::units::Size;

/// A slot's names for each of [`Size::amounts`].
const ATTRIBUTES: [[&str; 2]; 3] =
    [["Cpus", "TotalSlotCpus"], ["Memory", "TotalSlotMemory"], ["GPUs", "TotalSlotGPUs"]];

/// Finds the least slot that a job would accept. Its request does not always say: older submit
/// files put `TARGET.Memory >= 4000` in `Requirements` instead.
pub struct Sizer {
    /// Stands in for whatever else a clause reads.
    sample: Arc<Ad>,
    largest: Size,
    now: i64,
}

impl Sizer {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self {
            sample: snapshot.nodes.first().map(|node| node.ad.clone()).unwrap_or_default(),
            largest: snapshot.nodes.iter().map(|node| node.total).fold(Size::ZERO, Size::cover),
            now: snapshot.now.0,
        }
    }

    pub fn need(&self, job: &Ad, request: Size) -> Size {
        let clauses = job.get("Requirements").map(Expr::conjuncts).unwrap_or_default();
        let (least, most) = (request.amounts(), self.largest.cover(request).amounts());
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

/// The size that each class of idle jobs needs, with its number of jobs.
pub fn queued(snapshot: &Snapshot) -> Vec<(Size, f64)> {
    let sizer = Sizer::new(snapshot);
    let classes = snapshot.classes.iter();
    classes.map(|class| (sizer.need(&class.ad, class.request), class.count().into())).collect()
}
