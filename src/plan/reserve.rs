//! Makes a reservation: whom it is for, and who outranks them.

use super::context::{ClassId, Context, JobCounts};
use super::order::Place;
use crate::pool::{Jobs, Reservation, Submitter};
use crate::units::Kilobytes;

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
    outranked_by.sort_by(|a, b| (&a.submitter, a.least).cmp(&(&b.submitter, b.least)));
    Reservation { outranked_by, ..Reservation::new(room, Jobs { submitter, ..size.clone() }) }
}

/// The least request among some classes, which is what a reservation for them all must admit.
pub(super) fn least_request(cx: &Context<'_>, jobs: &JobCounts, with_disk: bool) -> Option<Jobs> {
    let of = |(class, _): &(ClassId, u32)| {
        let class = cx.class(*class);
        let least_disk = if with_disk { class.disk } else { Kilobytes(0) };
        Jobs { least_disk, ..Jobs::at_least(class.request) }
    };
    jobs.iter().map(of).reduce(|a, b| a.union(&b))
}
