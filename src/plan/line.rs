//! The classes that wait for room in partitionable slots, which are served in turn.
//!
//! Such room is gone when its job ends, so there is no layout to settle, and no share to work out.
//! The solver is made to keep to the order by a weight on each class's values and costs.

use super::context::Context;
use super::demand::UnmetDemand;
use super::nodes::NodeState;
use super::tuning::FIRST_IN_LINE_MINUTES;
use crate::diagnose::partitionable_slot;
use crate::pool::Mode;

#[derive(Clone, Copy)]
pub(super) struct Turn {
    /// Of a slot for one of its jobs, once weighted.
    pub value: f64,
    /// It is large or `reserve` has named it, and some job that comes after it would take room that came free.
    pub is_overtaken: bool,
}

/// By class.
pub(super) fn turns(
    cx: &Context<'_>,
    nodes: &[NodeState<'_>],
    demand: &UnmetDemand,
) -> Vec<Option<Turn>> {
    let mut carves = vec![false; cx.fits.family_count()];
    for NodeState { node, group, .. } in nodes {
        if group.is_some_and(|(_, it)| it.mode == Mode::Partitionable)
            && let Some((slot, _)) = partitionable_slot(node)
        {
            carves[cx.pool(node, slot).0] = true;
        }
    }
    let waiting = cx.order.best_first().iter().filter(|it| demand.counts[**it].competing() > 0);
    let last = waiting.clone().next_back();
    let in_line = waiting.filter(|it| {
        demand.counts[**it].open() > 0 && cx.fits.pools(**it).any(|(family, _)| carves[family.0])
    });
    let mut turns = vec![None; demand.counts.len()];
    for (place, class) in (1_u32..).zip(in_line) {
        let job = cx.class(*class);
        turns[*class] = Some(Turn {
            value: FIRST_IN_LINE_MINUTES / f64::from(place),
            is_overtaken: (job.expedited.is_some() || cx.is_large(job.request.size))
                && Some(class) != last,
        });
    }
    turns
}
