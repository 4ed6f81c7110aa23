//! What a site could do without Slotwright.

pub mod counter;
pub mod defrag;
pub mod fixed;
mod packing;
pub mod queue_drain;
#[cfg(test)]
mod tests;

use super::engine::{DrainTerms, Engine, Startd};
use crate::pool::SlotKind;
use crate::units::Size;

/// The nodes that have a partitionable slot, each with what is left of that slot and its whole.
fn partitionable(engine: &Engine) -> impl Iterator<Item = (usize, &Startd, Size, Size)> {
    engine.nodes.iter().enumerate().filter_map(|(node, startd)| {
        let slot = startd.slots.last().filter(|slot| slot.kind != SlotKind::Static)?;
        Some((node, startd, slot.size, slot.whole()))
    })
}

/// Busy cores over missing cores: the more jobs can end and the fewer must, the sooner the room
/// is there. Missing memory counts as the cores that would go with it.
fn nearness(left: Size, whole: Size, wanted: Size) -> f64 {
    let missing = (wanted - left).share_of(whole) * f64::from(whole.cpus.0);
    f64::from((whole.cpus - left.cpus).0) / missing
}

/// `wanted`, or as much of it as a slot of the size `whole` has.
fn within(wanted: Size, whole: Size) -> Size {
    wanted - (wanted - whole)
}

/// Drains so many of the ranked nodes, the highest first.
fn drain_best(
    engine: &mut Engine,
    mut ranked: Vec<(f64, usize)>,
    count: usize,
    reason: &str,
    terms: DrainTerms,
) {
    if count == 0 {
        return;
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().take(count).for_each(|(_, node)| engine.drain(node, reason, terms));
}
