//! A reservation in a partitionable slot.

use std::time::Duration;

use super::{Leased, Purpose, Ruling, is_unclaimed};
use crate::apply::Goal;
use crate::diagnose::{Family, Need};
use crate::estimate::{Forecast, Wait};
use crate::plan::context::{Context, JobCounts};
use crate::plan::demand::UnmetDemand;
use crate::plan::layouts::portion_as_layout;
use crate::plan::objective::{RoomCores, max_value};
use crate::plan::reason::LeaseState;
use crate::plan::reserve::reserve_portion;
use crate::pool::{BACKFILL_MARGIN, JobClass, Jobs, Node, Portion, Reservation, Slot, SlotKind};
use crate::resources::{Offer, Resources};
use crate::units::{Time, seconds};

/// The slot that the room is in, as it is now and when empty.
fn parent<'n>(node: &'n Node, room: &Portion) -> Option<(&'n Slot, (Offer, Offer))> {
    let is_it =
        |it: &&Slot| it.id == room.slot && matches!(it.kind, SlotKind::Partitionable { .. });
    let slot = node.slots.iter().find(is_it)?;
    Some((slot, slot.now_and_empty(node.dynamic_slots(slot.id))))
}

/// The wait for the next job's room, and the cores that stand idle. `None` if the slot has gone.
pub(super) fn progress(cx: &Context<'_>, node: &Node, room: &Portion) -> Option<(Wait, u32)> {
    let ((parent, (free, empty)), unfit) = (parent(node, room)?, room.unfit());
    let cores = RoomCores::of(&room.each, parent.size, &empty.usable(unfit));
    let (lack, now) = (&room.each - &free.usable(unfit), node.time_at(cx.snapshot.now));
    let wait = match lack.is_empty() {
        true => Wait::default(),
        false => {
            Forecast::of(node.dynamic_slots(room.slot), (&lack, unfit), &cx.history.runtimes, now)
                .until(lack, cores.to_come())
        }
    };
    Some((wait, cores.idle.ceil() as u32))
}

pub(super) fn rule(
    cx: &Context<'_>,
    leased: &Leased<'_>,
    old: &Reservation<Portion>,
    before: &Purpose,
    demand: &mut UnmetDemand,
) -> Ruling {
    let (node, now) = (leased.node, cx.snapshot.now);
    let Some((parent, (free, empty))) = parent(node, &old.room) else {
        return Ruling::release(LeaseState::NotOurs);
    };
    let is_its_job = |slot: &&Slot| {
        let job = slot.running().cloned().unwrap_or_default();
        slot.since > old.room.counted_until
            && old.for_whom.include(&job.user, &slot.offer().usable(old.room.unfit()))
            && old.most().is_none_or(|most| job.request.fits_in(most))
    };
    let started = || node.dynamic_slots(parent.id).filter(is_its_job);
    let to_start = old.room.count.saturating_sub(started().count() as u32);
    if to_start == 0 {
        return Ruling::release(LeaseState::Served);
    }

    let family = cx.fits.family(node, parent.profile);
    let mut jobs = jobs_for(cx, leased, (old, family, [&free, &empty]), to_start, before, demand);
    let has_jobs = !jobs.is_empty();
    jobs.iter_mut()
        .for_each(|(class, count)| *count = demand.counts[*class].within_quota().min(*count));
    jobs.retain(|(_, count)| *count > 0);
    let to = |count| portion_as_layout(leased.state, old.room.each.size, count);
    let counted_until = started().map(|slot| slot.since).max().unwrap_or(old.room.counted_until);
    let Some(mut next) = reserve_portion(cx, (node, parent), &jobs, (counted_until, Some(old)))
    else {
        let why = if has_jobs && jobs.is_empty() {
            LeaseState::OverQuota
        } else {
            LeaseState::DemandGone
        };
        return Ruling { to: to(old.room.count), ..Ruling::release(why) };
    };
    let (jobs, count) = (demand.take(jobs), next.room.count);
    let is_same_job = to_start == old.room.count;
    let promised = cx.history.notes.as_ref().and_then(|notes| notes.promised.get(&node.name));
    let promised = promised.copied().max(old.ready_by);
    next.ready_by = Some(ready_by(cx, leased, (&next.room, &free), promised));

    let ready_since = free.holds(&next.room.each, next.room.unfit()).then(|| {
        let before = cx.history.notes.as_ref().and_then(|notes| notes.ready.get(&node.name));
        let is_same = is_same_job && next.for_whom == old.for_whom;
        before.copied().filter(|_| is_same).unwrap_or(now)
    });
    // The room is often ready in a part of the wait that is expected.
    let soonest = now + Duration::from_secs(seconds(leased.wait.hours)) / BACKFILL_MARGIN;
    let is_late =
        |(class, _): &(usize, u32)| !cx.fits.still_starts(*class, parent.profile, &empty, soonest);
    let note = match ready_since {
        Some(since) if is_unclaimed(cx, now.since(since), &jobs) => LeaseState::Unclaimed,
        Some(_) => LeaseState::Ready,
        None if jobs.iter().all(is_late) => LeaseState::ClosesTooSoon,
        None => leased.gathering(cx, max_value(cx, &jobs)),
    };
    let goal =
        if note.releases() { Goal::Open } else { Goal::Reserve(leased.gate.format.fit(next)) };
    let idle_cores = leased.idle_cores;
    Ruling { to: to(count), jobs, idle_cores, ready_since, promised, ..Ruling::new(note, goal) }
}

/// Up to `count` idle jobs of one submitter that the reservation is for from now on.
fn jobs_for(
    cx: &Context<'_>,
    leased: &Leased<'_>,
    (old, family, [free, empty]): (&Reservation<Portion>, Family, [&Offer; 2]),
    count: u32,
    before: &Purpose,
    demand: &UnmetDemand,
) -> JobCounts {
    // The room keeps its size and its kind of GPU, and follows its jobs in all else.
    let fits = |need: &Need| {
        let each = need.portion_of(&empty.usable(need.unfit));
        each.size.fits_in(old.room.each.size)
            && (need.unfit == old.room.unfit() || each.size.gpus.0 == 0)
            && (&each.beyond_size() * count).fits_in(&empty.has)
            && leased.gate.format.can_gather(&(&each - &free.has), need.unfit)
    };
    let find = |count: u32, jobs: &Jobs, is_wanted: &dyn Fn(&JobClass) -> bool| {
        demand.find(cx, count, leased.since(cx), jobs, |id| {
            is_wanted(cx.class(id))
                && cx
                    .fits
                    .need(id, family)
                    .is_some_and(|it| jobs.least.fits_in(&it.asked) && fits(it))
                && cx.fits.starts_in(id, family, empty)
        })
    };
    // Room with no name on it is known by the jobs that it was last for.
    let is_named = old.for_whom.submitter.is_some();
    let own = find(count, &old.for_whom, &|class| is_named || before.was_for(class));
    // Room that has been paid for passes to another submitter, once its own is known not to need it.
    if !own.is_empty() || (is_named && before.excuse(cx, leased.node).is_some()) {
        return own;
    }
    let anyones = old.for_whom.of_anyone();
    if !is_named {
        return find(count, &anyones, &|_| true);
    }
    let heir = cx.order.first(&find(u32::MAX, &anyones, &|_| true)).map(|it| &cx.class(it).user);
    find(count, &anyones, &|class| Some(&class.user) == heir)
}

/// The time that backfill is to work to: when the room would be ready but for the jobs that have
/// backfilled. With those counted it would slide for ever under a backlog.
///
/// A job is taken to have backfilled if it began under the lease, and was then expected to end by
/// the latest time ever `promised`. By the present one, it would cease to count as such whenever
/// the time had come nearer, and would put it off again.
fn ready_by(
    cx: &Context<'_>,
    leased: &Leased<'_>,
    (room, free): (&Portion, &Offer),
    promised: Option<Time>,
) -> Time {
    let (node, runtimes, unfit) = (leased.node, &cx.history.runtimes, room.unfit());
    let clock = node.time_at(cx.snapshot.now);
    let after = |wait: Wait| clock + Duration::from_secs(seconds(wait.hours));
    let has_backfilled = |slot: &&Slot| {
        slot.running().filter(|_| slot.since > leased.lease.since).is_some_and(|job| {
            runtimes.backfill_time(job).is_some_and(|run| Some(slot.since + run) <= promised)
        })
    };
    let (fillers, others): (Vec<_>, Vec<_>) =
        node.dynamic_slots(room.slot).partition(has_backfilled);
    if fillers.is_empty() {
        return after(leased.wait);
    }
    let lent: Resources = fillers.iter().map(|it| it.offer().usable(unfit)).sum();
    let lack = &(&room.each - &free.usable(unfit)) - &lent;
    after(Forecast::of(others.into_iter(), (&lack, unfit), runtimes, clock).until(lack, 0.0))
}
