//! Which jobs come first, and so who may take room that was reserved for another.

use std::time::Duration;

use super::context::{ClassId, Context, JobCounts};
use super::tuning::{HORIZON_HOURS, ORDER_PRIORITY_POWER};
use crate::diagnose::Family;
use crate::pool::{JobClass, Jobs, MAX_OUTRANKING, Reservation, RunningJob, Submitter};
use crate::units::{Kilobytes, Time, hours};

/// The one rule for ageing: how many times an hour of the class's waiting counts.
pub(super) fn ageing(class: &JobClass, now: Time) -> f64 {
    1.0 + hours(now.since(class.oldest())) / HORIZON_HOURS
}

/// How long one of the class's jobs is expected to run.
pub(super) fn run_hours(cx: &Context<'_>, class: ClassId) -> f64 {
    let JobClass { user, limit, .. } = cx.class(class);
    let job = RunningJob { user: user.clone(), request: cx.size_of(class), limit: *limit };
    f64::from(cx.history.runtimes.outlook(&job, Duration::ZERO).mean_seconds) / 3600.0
}

/// The classes that want a slot. One comes first if it takes little for a short time, if its
/// submitter's priority is good, and if it has waited long.
#[derive(Default)]
pub(super) struct Order {
    best_first: Vec<ClassId>,
    /// By class. Lower is better.
    ranks: Vec<f64>,
}

impl Order {
    pub fn of(cx: &Context<'_>) -> Self {
        let mut ranks = vec![f64::INFINITY; cx.snapshot.classes.len()];
        let mut best_first: Vec<_> = (0..ranks.len()).filter(|it| cx.wants_slot(*it)).collect();
        for &id in &best_first {
            let class = cx.class(id);
            let work = cx.size_of(id).share_of(cx.largest_node) * run_hours(cx, id);
            let priority = cx.priority(&class.user).powf(ORDER_PRIORITY_POWER);
            ranks[id] = work * priority / ageing(class, cx.snapshot.now);
        }
        best_first.sort_by(|a, b| ranks[*a].total_cmp(&ranks[*b]));
        Self { best_first, ranks }
    }

    /// The class that comes first.
    pub fn first(&self, jobs: &JobCounts) -> Option<ClassId> {
        let classes = jobs.iter().map(|(class, _)| *class);
        classes.min_by(|a, b| self.ranks[*a].total_cmp(&self.ranks[*b]))
    }
}

/// A reservation for some jobs of one submitter, on slots of this family.
///
/// `size` has the least request that may use the room. Another job outranks them only if it asks for
/// as much, or every small job would, and the room would never be gathered.
pub(super) fn reserve<R>(
    cx: &Context<'_>,
    room: R,
    size: &Jobs,
    jobs: &JobCounts,
    family: Family,
) -> Reservation<R> {
    let first = cx.order.first(jobs);
    let submitters = jobs.iter().map(|(class, _)| Submitter::of(cx.class(*class)));
    let submitter = submitters.reduce(|a, b| a.filter(|a| Some(a) == b.as_ref())).flatten();
    let mut reservation = Reservation::new(room, Jobs { submitter, ..size.clone() });
    let Some(first) = first.filter(|_| reservation.for_whom.submitter.is_some()) else {
        return reservation;
    };
    let Order { best_first, ranks } = &cx.order;
    let outranking = &mut reservation.outranked_by;
    for &id in best_first.iter().take_while(|it| ranks[**it] < ranks[first]) {
        let class = cx.class(id);
        let includes = |jobs: &Jobs| jobs.include(&class.user, class.request, class.disk);
        if includes(&size.of_anyone())
            && !outranking.iter().any(includes)
            && cx.fits.need(id, family).is_some()
            && let submitter @ Some(_) = Submitter::of(class)
        {
            outranking.push(Jobs { submitter, least: class.request, least_disk: size.least_disk });
        }
        if outranking.len() == MAX_OUTRANKING {
            break;
        }
    }
    // So that a change of places among them is no change to the node.
    outranking.sort_by(|a, b| (&a.submitter, a.least).cmp(&(&b.submitter, b.least)));
    reservation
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
