//! Which jobs come first, and so who may take room that was reserved for another.

use std::cell::RefCell;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::context::{ClassId, Context, JobCounts};
use super::tuning::{HORIZON_HOURS, ORDER_PRIORITY_POWER};
use crate::diagnose::Family;
use crate::pool::{JobClass, Jobs, MAX_OUTRANKING, RunningJob, Submitter, carved};
use crate::units::{Size, Time, hours};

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
pub(super) struct JobOrder {
    best_first: Vec<ClassId>,
    /// By class. Lower is better.
    ranks: Vec<f64>,
    /// For each size of room and each place, the first jobs that could take it. Most reservations
    /// share a few of these.
    rivals: RefCell<FxHashMap<(Jobs, Place), Vec<Rival>>>,
}

/// Where room is: its slot's family, and the most that the slot can have.
pub(super) type Place = (Family, Size);

/// Some jobs, after their rank.
type Rival = (f64, Jobs);

impl JobOrder {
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
        Self { best_first, ranks, rivals: RefCell::default() }
    }

    /// The class that comes first.
    pub fn first(&self, jobs: &JobCounts) -> Option<ClassId> {
        let classes = jobs.iter().map(|(class, _)| *class);
        classes.min_by(|a, b| self.ranks[*a].total_cmp(&self.ranks[*b]))
    }

    /// The jobs that come before `class`, and so may take its room. They must ask for at least `size`,
    /// or every small job would come first, and the room would never be gathered.
    pub fn before(&self, cx: &Context<'_>, class: ClassId, size: &Jobs, place: Place) -> Vec<Jobs> {
        let mut known = self.rivals.borrow_mut();
        let rivals = known.entry((size.of_anyone(), place));
        let rivals = rivals.or_insert_with_key(|(size, _)| self.first_rivals(cx, size, place));
        let better = rivals.iter().take_while(|(rank, _)| *rank < self.ranks[class]);
        better.map(|(_, jobs)| jobs.clone()).collect()
    }

    fn first_rivals(&self, cx: &Context<'_>, size: &Jobs, (family, most): Place) -> Vec<Rival> {
        let mut rivals: Vec<Rival> = Vec::new();
        for &id in &self.best_first {
            let class = cx.class(id);
            let includes = |jobs: &Jobs| jobs.include(&class.user, &class.request);
            let covers =
                |(_, it): &Rival| includes(it) && class.request.size.fits_in(carved(it.least.size));
            if includes(size)
                && !rivals.iter().any(covers)
                && cx.fits.need(id, family).is_some_and(|need| need.room.size.fits_in(most))
                && let submitter @ Some(_) = Submitter::of(class)
            {
                let jobs = Jobs { submitter, least: size.least.with_size(class.request.size) };
                rivals.push((self.ranks[id], jobs));
            }
            if rivals.len() == MAX_OUTRANKING {
                break;
            }
        }
        rivals
    }
}
