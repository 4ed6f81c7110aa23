//! A reservation in a partitionable slot.

use std::time::Duration;

use super::{Leased, Purpose, Ruling, is_unclaimed};
use crate::apply::Goal;
use crate::estimate::{Forecast, Wait};
use crate::plan::context::{ClassId, Context, total};
use crate::plan::demand::UnmetDemand;
use crate::plan::layouts::portion_as_layout;
use crate::plan::objective::max_value;
use crate::plan::order::reserve;
use crate::plan::reason::Note;
use crate::pool::{BACKFILL_MARGIN, Jobs, Node, Portion, Reservation, Slot, SlotKind, carved};
use crate::units::seconds;

fn parent<'n>(node: &'n Node, room: &Portion) -> Option<&'n Slot> {
    let is_parent = |slot: &&Slot| matches!(slot.kind, SlotKind::Partitionable { .. });
    node.slots.iter().filter(is_parent).find(|slot| slot.id == room.slot)
}

/// The wait for the next job's room, and the cores that stand idle. `None` if the slot has gone.
pub(super) fn progress(cx: &Context<'_>, node: &Node, room: &Portion) -> Option<(Wait, u32)> {
    let left = parent(node, room)?.size;
    let now = node.time_at(cx.snapshot.now);
    let forecast = || Forecast::new(node.dynamic_slots(room.slot), &cx.history.runtimes, now);
    let wait = match room.each.fits_in(left) {
        true => Wait::default(),
        false => forecast().until(room.each - left, f32::MAX),
    };
    Some((wait, left.cpus.0))
}

pub(super) fn rule(
    cx: &Context<'_>,
    leased: &Leased<'_>,
    old: &Reservation<Portion>,
    before: &Purpose,
    demand: &mut UnmetDemand,
) -> Ruling {
    let (node, now) = (leased.node, cx.snapshot.now);
    let Some(parent) = parent(node, &old.room) else { return Ruling::release(Note::NotOurs) };
    let is_its_job = |slot: &&Slot| {
        let user = slot.running().map(|job| job.user.clone()).unwrap_or_default();
        slot.since > old.room.counted && old.for_whom.include(&user, slot.size, slot.disk)
    };
    let started = || node.dynamic_slots(parent.id).filter(is_its_job);
    let left = old.room.count.saturating_sub(started().count() as u32);
    if left == 0 {
        return Ruling::release(Note::Served);
    }

    let family = cx.fits.family(node, parent.profile);
    let find = |count: u32, jobs: &Jobs| {
        demand.find(cx, count, leased.since(cx), |id: ClassId| {
            let (class, need) = (cx.class(id), || cx.fits.need(id, family));
            jobs.include(&class.user, class.request, class.disk)
                && need().is_some_and(|need| carved(need.size).fits_in(old.room.each))
        })
    };
    let mut jobs = find(left, &old.for_whom);
    // Room that has been paid for passes to another submitter, once its own is known not to need it.
    if jobs.is_empty() && old.for_whom.submitter.is_some() && before.excuse(cx, node).is_none() {
        jobs = find(left, &old.for_whom.of_anyone());
        let first = cx.order.first(&jobs).map(|class| &cx.class(class).user);
        jobs.retain(|(class, _)| Some(&cx.class(*class).user) == first);
    }
    let to = |count| portion_as_layout(leased.state, old.room.each, count);
    if jobs.is_empty() {
        return Ruling { to: to(old.room.count), ..Ruling::release(Note::DemandGone) };
    }
    let jobs = demand.take(jobs);

    let counted = started().map(|slot| slot.since).max().unwrap_or(old.room.counted);
    let room = Portion { count: total(&jobs), counted, ..old.room };
    let mut next = reserve(cx, room, &old.for_whom, &jobs, family);
    // Jobs that backfill put the forecast back, so it is never followed there: under a backlog the
    // room would never be ready. It is followed forward once it has used up their margin.
    let (clock, wait) = (node.time_at(now), Duration::from_secs(seconds(leased.wait.hours)));
    let stands = |it: &_| {
        left == old.room.count && wait >= crate::units::Time::since(*it, clock) / BACKFILL_MARGIN
    };
    next.ready_by = Some(old.ready_by.filter(stands).unwrap_or(clock + wait));

    let ready_since = room.each.fits_in(parent.size).then(|| {
        let before = cx.history.notes.as_ref().and_then(|notes| notes.ready.get(&node.name));
        let is_same = left == old.room.count && next.for_whom == old.for_whom;
        before.copied().filter(|_| is_same).unwrap_or(now)
    });
    let note = match ready_since {
        Some(since) if is_unclaimed(cx, now.since(since), &jobs) => Note::Unclaimed,
        Some(_) => Note::Ready,
        None => leased.gathering(cx, max_value(cx, &jobs)),
    };
    let goal =
        if note.releases() { Goal::Open } else { Goal::Reserve(leased.gate.format.fit(next)) };
    let idle_cores = leased.idle_cores;
    Ruling { to: to(room.count), jobs, idle_cores, ready_since, ..Ruling::new(note, goal) }
}
