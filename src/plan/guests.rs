//! Which other jobs may start in reserved room: small ones that the site's shares put first, and
//! those that are likely to have ended before the room is ready.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::context::{Context, JobCounts, NodeId};
use super::demand::UnmetDemand;
use super::model::Planned;
use super::ongoing::Review;
use super::order::run_hours;
use super::standing::{Lead, Reserved};
use crate::apply::Goal;
use crate::pool::{
    BACKFILL_MARGIN, Backfill, Guests, JobClass, Jobs, Node, Portion, Reservation, RunningJob,
    ShortJobs, SlotKind, Submitter, Terms, ends_in_time,
};
use crate::resources::narrow;
use crate::units::{Size, UserName};

/// One submitter's idle jobs.
struct Waiting {
    submitter: Submitter,
    /// The least that any asks for.
    least: Size,
    has_small: bool,
    /// Ever more of its jobs, which take ever longer.
    short: Vec<ShortJobs>,
}

/// Gives each reservation of a portion its guests. One whose node has as good as that already stays
/// as it is.
pub(super) fn admit(
    cx: &Context<'_>,
    demand: &UnmetDemand,
    reviews: &mut [Review],
    planned: &mut [Planned],
) {
    let ongoing =
        reviews.iter_mut().filter_map(|it| Some((it.node, &it.jobs, it.entry.goal.as_mut()?)));
    let new = planned.iter_mut().map(|it| (it.node, &it.jobs, &mut it.change.goal));
    let rooms = ongoing.chain(new).filter_map(|(node, jobs, goal): (NodeId, &JobCounts, _)| {
        let Goal::Reserve(reservation) = goal else { return None };
        Some((cx.order.first(jobs)?, &*cx.snapshot.nodes[node], reservation))
    });
    let mut rooms: Vec<_> = rooms.collect();
    if rooms.is_empty() {
        return;
    }
    rooms.sort_by_key(|(class, node, it)| {
        (cx.order.place(*class), it.ready_by.map(|it| it.since(node.time_at(cx.snapshot.now))))
    });
    let waiting = waiting(cx, demand);
    let least: FxHashMap<_, _> = waiting.iter().map(|it| (&it.submitter, it.least)).collect();
    // A job may be matched before a poll has seen it, so those with none waiting are named too.
    let overrunning = cx.history.runtimes.overrunning().filter_map(|it| it.clone().try_into().ok());
    let mut overrunning: Vec<Submitter> = overrunning.collect();
    overrunning.sort_by_cached_key(|it| (!least.contains_key(it), it.clone()));
    let mut reserved = Reserved::default();
    for (class, node, reservation) in rooms {
        let owner = &cx.class(class).user;
        *reservation.guests =
            guests(cx, (&waiting, &overrunning), (owner, &reserved), node, reservation);
        if cx.class(class).expedited.is_some() {
            (reservation.guests.favoured, reservation.guests.small) = Default::default();
        }
        *reservation = node.format().fit(reservation.clone());
        cx.standing.reserve(
            &mut reserved,
            owner,
            reservation.room.total().size,
            run_hours(cx, class),
        );
    }
    for Review { node, entry, .. } in reviews {
        let node = &cx.snapshot.nodes[*node];
        if let (Some(Terms::ReservedRoom(old)), Some(Goal::Reserve(new))) =
            (node.lease().map(|it| &it.terms), &mut entry.goal)
            && will_do(cx, node, (old, new), &least)
        {
            new.clone_from(old);
        }
    }
}

/// The best priority first, since that is the order in which the negotiator serves them.
fn waiting(cx: &Context<'_>, demand: &UnmetDemand) -> Vec<Waiting> {
    let mut by_user = BTreeMap::<&UserName, Vec<&JobClass>>::new();
    for class in demand.competing().map(|it| cx.class(it)).filter(|it| it.parallel.is_none()) {
        by_user.entry(&class.user).or_default().push(class);
    }
    let each = by_user.into_iter().filter_map(|(user, classes)| {
        let submitter = Submitter::try_from(user.clone()).ok()?;
        Some(Waiting {
            least: classes.iter().map(|it| it.request.size).reduce(Size::min_each)?,
            has_small: classes.iter().any(|it| !cx.is_large(it.request.size)),
            short: short_jobs(cx, &submitter, &classes),
            submitter,
        })
    });
    let mut all: Vec<_> = each.collect();
    all.sort_by(|a, b| cx.priority(a.submitter.name()).total_cmp(&cx.priority(b.submitter.name())));
    all
}

/// A node tells a submitter's jobs apart by their limits, so each entry is for all up to some limit.
fn short_jobs(cx: &Context<'_>, submitter: &Submitter, classes: &[&JobClass]) -> Vec<ShortJobs> {
    let mut limits: Vec<_> = classes.iter().map(|it| it.limit).collect();
    limits.sort_unstable_by_key(|limit| limit.unwrap_or(Duration::MAX));
    limits.dedup();
    let mut longest = Duration::ZERO;
    let each = limits.into_iter().map_while(|limit| {
        let job = RunningJob { user: submitter.name().clone(), limit, ..RunningJob::default() };
        longest = longest.max(cx.history.runtimes.backfill_time(&job)?);
        let limit_s = limit.map(|it| it.as_secs());
        Some(ShortJobs { submitter: submitter.clone(), limit_s, run_s: longest.as_secs() })
    });
    each.collect()
}

/// For room that is for `owner`, and comes after that which is `reserved`.
fn guests(
    cx: &Context<'_>,
    (waiting, overrunning): (&[Waiting], &[Submitter]),
    (owner, reserved): (&UserName, &Reserved<'_>),
    node: &Node,
    reservation: &Reservation<Portion>,
) -> Guests {
    let clock = node.time_at(cx.snapshot.now);
    let is_passed_over = is_passed_over(node, &reservation.room);
    let is_favoured = |it: &&Waiting| {
        it.has_small
            && match cx.standing.lead(cx, it.submitter.name(), owner, reserved) {
                Some(Lead::ByUsage) => true,
                Some(Lead::ByFactor) => !is_passed_over,
                None => false,
            }
    };
    let favoured: Vec<_> =
        waiting.iter().filter(is_favoured).map(|it| it.submitter.clone()).collect();
    let in_time =
        |it: &&ShortJobs| reservation.ready_by.is_some_and(|by| ends_in_time(it.run(), by, clock));
    let short = waiting.iter().filter_map(|it| it.short.iter().take_while(in_time).last());
    let backfill = Backfill {
        short: short.cloned().collect(),
        overrunning: overrunning.to_vec(),
        limit_attributes: cx.control.limit_attributes.clone(),
    };
    Guests {
        small: if favoured.is_empty() {
            Size::ZERO
        } else {
            smaller_than(cx, reservation.for_whom.least.size)
        },
        favoured,
        backfill,
    }
}

/// Whether the room would be ready but for jobs that began while it was being gathered.
fn is_passed_over(node: &Node, room: &Portion) -> bool {
    let Some(began) = node.lease().map(|it| it.since.max(room.counted_until)) else { return false };
    let free = node.slots.iter().find(|it| it.id == room.slot && it.kind != SlotKind::Dynamic);
    let newcomers = node.dynamic_slots(room.slot).filter(|it| it.since > began);
    let has = free.into_iter().chain(newcomers).map(|it| it.offer().usable(room.unfit()));
    room.each.fits_in(&has.sum())
}

/// The most that a job can ask for and be small, and also smaller than `own`. One that is as large
/// has its place in the order.
fn smaller_than(cx: &Context<'_>, own: Size) -> Size {
    let (mut most, own) = (cx.small.amounts(), own.amounts());
    let part = |at: &usize| own[*at] as f64 / (most[*at] + 1) as f64;
    let chief = (0..own.len()).max_by(|a, b| part(a).total_cmp(&part(b))).unwrap_or_default();
    most[chief] = most[chief].min(own[chief].saturating_sub(1));
    Size::new(narrow(most[0]), most[1], narrow(most[2]))
}

/// Whether the `old` terms let in no waiting job that the `new` ones keep out, and keep out none that
/// could start now. `least` has the least that each waiting submitter asks for.
fn will_do(
    cx: &Context<'_>,
    node: &Node,
    (old, new): (&Reservation<Portion>, &Reservation<Portion>),
    least: &FxHashMap<&Submitter, Size>,
) -> bool {
    let clock = node.time_at(cx.snapshot.now);
    let free = node.slots.iter().find(|it| it.id == new.room.slot).map_or(Size::ZERO, |it| it.size);
    let waits = |it: &Submitter| least.contains_key(it);
    let fits = |it: &Submitter| least.get(it).is_some_and(|least| least.fits_in(free));
    let short = |it: &Reservation<Portion>| -> Vec<_> {
        let live = it.guests.backfill.short.iter();
        let live =
            live.filter(|short| it.ready_by.is_some_and(|by| ends_in_time(short.run(), by, clock)));
        live.map(|it| (it.submitter.clone(), it.limit_s)).collect()
    };
    // A job that no poll has seen yet may backfill by the old time, and must still end before the new.
    let is_timely = match (old.ready_by, new.ready_by) {
        (Some(old), Some(new)) => old.since(clock) / BACKFILL_MARGIN <= new.since(clock),
        (old, new) => old == new,
    };
    let named = |jobs: &Jobs| jobs.submitter.as_ref().is_some_and(waits);
    (&old.room, &old.for_whom) == (&new.room, &new.for_whom)
        && is_timely
        && agree(&old.outranked_by, &new.outranked_by, named, |it| it.least.size.fits_in(free))
        && agree(&old.guests.favoured, &new.guests.favoured, waits, fits)
        && agree(&short(old), &short(new), |it| waits(&it.0), |it| fits(&it.0))
        && agree(&old.guests.backfill.overrunning, &new.guests.backfill.overrunning, fits, |_| true)
}

/// Whether two lists are the same in the entries that matter when they are lost, or gained.
fn agree<T: PartialEq>(
    old: &[T],
    new: &[T],
    lost: impl Fn(&T) -> bool,
    gained: impl Fn(&T) -> bool,
) -> bool {
    old.iter().all(|it| new.contains(it) || !lost(it))
        && new.iter().all(|it| old.contains(it) || !gained(it))
}
