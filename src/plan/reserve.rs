//! Makes a reservation: whom it is for, and who outranks them.

use super::context::{Context, JobCounts, total};
use super::order::Place;
use crate::diagnose::{Family, Need};
use crate::pool::{GpuKind, Jobs, Node, Portion, Reservation, Slot, Submitter};
use crate::resources::{GpuSet, Resources};
use crate::units::{Kilobytes, Time};

/// Room for some jobs, in the name of their submitter if they have only one.
///
/// `size` has the least request that may use the room.
pub(super) fn reserve<R>(
    cx: &Context<'_>,
    room: R,
    size: &Jobs,
    jobs: &JobCounts,
    place: Place,
) -> Reservation<R> {
    let submitters = jobs.iter().map(|(class, _)| Submitter::of(cx.class(*class)));
    let submitter = submitters.reduce(|a, b| a.filter(|a| Some(a) == b.as_ref())).flatten();
    let first = cx.order.first(jobs).filter(|_| submitter.is_some());
    let mut outranked_by = first.map_or(Vec::new(), |it| cx.order.before(cx, it, size, place));
    // So that a change of places among them is no change to the node.
    outranked_by.sort_by(|a, b| (&a.submitter, &a.least).cmp(&(&b.submitter, &b.least)));
    Reservation { outranked_by, ..Reservation::new(room, Jobs { submitter, ..size.clone() }) }
}

/// What each of some classes needs of a family.
pub(super) fn needs<'a>(
    cx: &'a Context<'_>,
    jobs: &'a JobCounts,
    family: Family,
) -> impl Iterator<Item = &'a Need> {
    jobs.iter().filter_map(move |(class, _)| cx.fits.need(*class, family))
}

/// The least request among some classes, which is what a reservation for them all must admit.
pub(super) fn least_request(
    cx: &Context<'_>,
    jobs: &JobCounts,
    family: Family,
) -> Option<Resources> {
    needs(cx, jobs, family).map(|need| need.asked.clone()).reduce(|a, b| a.min_each(&b))
}

/// Room for some jobs in a partitionable slot. One that goes on from `old` keeps its size.
pub(super) fn reserve_portion(
    cx: &Context<'_>,
    (node, parent): (&Node, &Slot),
    jobs: &JobCounts,
    (counted_until, old): (Time, Option<&Reservation<Portion>>),
) -> Option<Reservation<Portion>> {
    let family = cx.fits.family(node, parent.profile);
    let (_, empty) = parent.now_and_empty(node.dynamic_slots(parent.id));
    let unfit = needs(cx, jobs, family).fold(GpuSet::default(), |all, need| all | need.unfit);
    let whole = empty.usable(unfit);
    let portions = needs(cx, jobs, family).map(|need| need.portion_of(&whole));
    let (mut each, mut least) =
        (portions.reduce(|a, b| a.max_each(&b))?, least_request(cx, jobs, family)?);
    // Jobs differ in disk for no reason, so it tells whom the room is for only once it is lacking.
    if each.disk <= parent.disk && old.is_none_or(|it| it.for_whom.least.disk.is_zero()) {
        least.disk = Kilobytes(0);
    }
    if let Some(old) = old {
        (each.size, least.size) = (old.room.each.size, old.for_whom.least.size);
    }
    let count = total(jobs);
    let ids = node.gpu_ids.get(&parent.id).filter(|_| !unfit.is_empty() && each.size.gpus.0 > 0);
    let gpu_kind = ids.map(|ids| {
        let spared = node.dynamic_slots(parent.id).filter(|it| has_only(it, unfit));
        let spared: Resources = spared.map(|it| it.offer().usable(unfit)).sum();
        GpuKind {
            ids: ids.clone(),
            unfit,
            spares_claims: (&each * count).fits_in(&(&whole - &spared)),
        }
    });
    let elastic = jobs.iter().any(|(class, _)| cx.fits.is_elastic(*class));
    let room = Portion { slot: parent.id, each, count, counted_until, gpu_kind, elastic };
    Some(reserve(
        cx,
        room,
        &Jobs::at_least(least),
        jobs,
        Place { family, most: whole.size, carves: true },
    ))
}

/// Whether the slot has GPUs, and none but these.
pub(super) fn has_only(slot: &Slot, gpus: GpuSet) -> bool {
    !slot.gpus.is_empty() && (slot.gpus - gpus).is_empty()
}
