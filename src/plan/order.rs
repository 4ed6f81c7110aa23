//! Which jobs come first, and so who may take room that was reserved for another.

use std::cell::RefCell;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::context::{ClassId, Context, JobCounts};
use super::tuning::{
    EXPEDITED_WEIGHT, HORIZON_HOURS, LARGE_RATIO, ORDER_PRIORITY_POWER, ORDER_RUN_TIME_POWER,
};
use crate::diagnose::Family;
use crate::pool::{JobClass, Jobs, MAX_OUTRANKING, RunningJob, Submitter, carved};
use crate::resources::narrow;
use crate::units::{Size, Time, hours};

/// How many times an hour of the class's waiting counts: once more for each day that it has waited,
/// and all that times the weight that the admin has given it.
pub(super) fn importance(class: &JobClass, now: Time) -> f64 {
    let by_rule = class.rule.as_ref().map_or(1.0, |rule| rule.weight);
    let weight = if class.expedited.is_some() { EXPEDITED_WEIGHT } else { by_rule };
    weight * (1.0 + hours(now.since(class.oldest())) / HORIZON_HOURS)
}

/// How long one of the class's jobs is expected to run.
pub(super) fn run_hours(cx: &Context<'_>, class: ClassId) -> f64 {
    let JobClass { user, limit, request, .. } = cx.class(class);
    let job = RunningJob { user: user.clone(), request: request.size, limit: *limit };
    f64::from(cx.history.runtimes.outlook(&job, Duration::ZERO).mean_seconds) / 3600.0
}

/// The classes that want a slot. Those that `reserve` has named come first, and the exempt ones last.
/// Between them come first those that the site's shares favour, and among equals the large ones. Then
/// one comes first if it takes little for a short time, if its submitter's priority is good, and if
/// it is [important](importance).
#[derive(Default)]
pub(super) struct JobOrder {
    best_first: Vec<ClassId>,
    /// By class, its place in `best_first`.
    places: Vec<usize>,
    /// For each size of room and each place, the first jobs that could take it. Most reservations
    /// share a few of these.
    rivals: RefCell<FxHashMap<(Jobs, Place), Rivals>>,
}

/// Where room is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub family: Family,
    /// The most that its slot can have.
    pub most: Size,
    /// The slot is partitionable, so a smaller job takes only a part of the room.
    pub carves: bool,
}

/// Some jobs, after their place in the order.
type Rival = (usize, Jobs);

/// Those among the first `searched` classes of the order.
#[derive(Default)]
struct Rivals {
    found: Vec<Rival>,
    searched: usize,
}

/// The most that a job can ask for and not be large. Where most jobs have no GPU, any GPU is too many.
pub(super) fn small(median: Size) -> Size {
    let [cpus, memory, gpus] =
        median.amounts().map(|it| it.saturating_mul(LARGE_RATIO).saturating_sub(1));
    Size::new(narrow(cpus), memory, narrow(gpus))
}

impl JobOrder {
    pub fn of(cx: &Context<'_>) -> Self {
        let rank = |id: ClassId| {
            let class = cx.class(id);
            let work = cx.size_of(id).share_of(cx.largest_node)
                * run_hours(cx, id).powf(ORDER_RUN_TIME_POWER);
            let priority = cx.priority(&class.user).powf(ORDER_PRIORITY_POWER);
            let named = class.expedited.as_ref().map_or(Time(i64::MAX), |it| it.since);
            let shares = (cx.standing.claim(cx, &class.user), !cx.is_large(class.request.size));
            let first = (named, class.exemption().is_some(), shares);
            (first, work * priority / importance(class, cx.snapshot.now), id)
        };
        let classes = 0..cx.snapshot.classes.len();
        let mut ranked: Vec<_> =
            classes.clone().filter(|it| cx.wants_slot(*it)).map(rank).collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let best_first: Vec<_> = ranked.into_iter().map(|(.., id)| id).collect();
        let mut places = vec![usize::MAX; classes.len()];
        best_first.iter().enumerate().for_each(|(place, id)| places[*id] = place);
        Self { best_first, places, rivals: RefCell::default() }
    }

    pub fn best_first(&self) -> &[ClassId] {
        &self.best_first
    }

    pub fn place(&self, class: ClassId) -> usize {
        self.places[class]
    }

    /// The class that comes first.
    pub fn first(&self, jobs: &JobCounts) -> Option<ClassId> {
        let classes = jobs.iter().map(|(class, _)| *class);
        classes.min_by_key(|class| self.places[*class])
    }

    /// The jobs that come before `class`, and so may take its room. They must be large, or ask for at
    /// least `size`, or every small job would come first, and the room would never be gathered.
    pub fn before(&self, cx: &Context<'_>, class: ClassId, size: &Jobs, place: Place) -> Vec<Jobs> {
        let (mut known, size) = (self.rivals.borrow_mut(), size.of_anyone());
        let (rivals, own) = (known.entry((size.clone(), place)).or_default(), self.places[class]);
        self.search(cx, (&size, place), rivals, own);
        let better = rivals.found.iter().take_while(|(place, _)| *place < own);
        better.map(|(_, jobs)| jobs.clone()).collect()
    }

    /// Goes on down the order, as far as the place `until`.
    fn search(&self, cx: &Context<'_>, room: (&Jobs, Place), rivals: &mut Rivals, until: usize) {
        let (size, Place { family, most, carves }) = room;
        let Rivals { found: rivals, searched } = rivals;
        while *searched < until.min(self.best_first.len()) && rivals.len() < MAX_OUTRANKING {
            let id = self.best_first[*searched];
            *searched += 1;
            let class = cx.class(id);
            let includes = |jobs: &Jobs| jobs.include(&class.user, &class.request);
            let covers =
                |(_, it): &Rival| includes(it) && class.request.size.fits_in(carved(it.least.size));
            if (includes(size) || (cx.is_large(class.request.size) && carves))
                && !rivals.iter().any(covers)
                && cx.fits.need(id, family).is_some_and(|need| need.room.size.fits_in(most))
                && let submitter @ Some(_) = Submitter::of(class)
            {
                let least = size.least.min_each(&class.request).with_size(class.request.size);
                rivals.push((self.places[id], Jobs { submitter, least }));
            }
        }
    }
}
