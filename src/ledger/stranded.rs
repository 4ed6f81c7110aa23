//! The capacity that waiting jobs cannot use because of what else they need.

use crate::diagnose::Verdict;
use crate::plan::Plan;
use crate::pool::{Node, SlotKind, Snapshot};
use crate::units::{Cores, Gpus, Size};

/// Free cores beside less memory than any waiting job needs, and free GPUs beside too little for any
/// job that waits for one. A node with a lease is left out, since its idle room is our own cost.
pub fn of(snapshot: &Snapshot, plan: &Plan) -> (Cores, Gpus) {
    let waiting =
        plan.demand.iter().filter(|it| it.verdict.wants_slot() && it.verdict != Verdict::Runnable);
    let sizes = waiting.map(|it| it.size);
    let Some(least) = sizes.clone().reduce(Size::min_each) else { return Default::default() };
    let least_with_gpu = sizes.filter(|it| it.gpus.0 > 0).reduce(Size::min_each);
    let open =
        snapshot.nodes.iter().filter(|it| it.away.is_none() && it.live_lease(plan.now).is_none());
    let mut stranded = Size::ZERO;
    for left in open.flat_map(|node| leftovers(node)) {
        if left.memory < least.memory {
            stranded.cpus = stranded.cpus + left.cpus;
        }
        if least_with_gpu.is_some_and(|it| left.cpus < it.cpus || left.memory < it.memory) {
            stranded.gpus = stranded.gpus + left.gpus;
        }
    }
    (stranded.cpus, stranded.gpus)
}

/// What is left of each partitionable slot, or on a static node what is in no slot.
fn leftovers(node: &Node) -> impl Iterator<Item = Size> {
    let parents = node.slots.iter().filter(|it| matches!(it.kind, SlotKind::Partitionable { .. }));
    let is_static =
        node.slots.iter().all(|it| it.kind == SlotKind::Static) && !node.slots.is_empty();
    let unused = is_static.then(|| node.total - node.laid_out().map(|it| it.size).sum());
    parents.filter(|it| it.is_free()).map(|it| it.size).chain(unused)
}
