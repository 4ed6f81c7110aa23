//! A static or overlay node that is on its way to another layout, or whose slots are reserved.

use super::{Leased, Ruling, is_unclaimed};
use crate::apply::Goal;
use crate::diagnose::Family;
use crate::estimate::{Forecast, Wait};
use crate::plan::Restraint;
use crate::plan::context::{ClassId, Context, JobCounts};
use crate::plan::demand::UnmetDemand;
use crate::plan::layouts::{family_of, type_of};
use crate::plan::objective::{idle_cost, max_value, pays};
use crate::plan::order::Place;
use crate::plan::reason::LeaseState;
use crate::plan::reserve::reserve;
use crate::plan::tuning::HORIZON_HOURS;
use crate::pool::{Gate, Jobs, Layout, Mode, Node, Reservation, Slot, SlotType, Slots};
use crate::resources::Resources;
use crate::units::{Size, hours};

/// The slots that are closed for the sake of the layout `to`.
fn in_the_way<'n>(node: &'n Node, gate: &Gate, to: &Layout) -> Vec<&'n Slot> {
    let from = node.layout(&gate.types);
    let shrinks = |slot: &&Slot| {
        let name = type_of(&gate.types, slot).map(|index| &gate.types[index].name);
        gate.mode == Mode::Static || name.is_some_and(|name| to.count(name) < from.count(name))
    };
    node.laid_out().filter(shrinks).collect()
}

/// The wait until the node can switch, and the cores that stand idle.
pub(super) fn progress(cx: &Context<'_>, node: &Node, gate: &Gate, to: &Layout) -> (Wait, u32) {
    let (slots, from) = (in_the_way(node, gate, to), node.layout(&gate.types));
    let idle = slots.iter().filter(|it| it.running().is_none()).map(|it| it.size.cpus.0).sum();
    let now = node.time_at(cx.snapshot.now);
    let forecast = Forecast::new(slots.into_iter(), &cx.history.runtimes, now);
    // An overlay's jobs may go on in the slots of a shrinking type that stay.
    let stays =
        |it: &&SlotType| gate.mode == Mode::Overlay && to.count(&it.name) < from.count(&it.name);
    let staying: Size =
        gate.types.iter().filter(stays).map(|it| it.size * to.count(&it.name)).sum();
    (forecast.until(forecast.total() - staying, f32::MAX), idle)
}

/// The jobs for one node's slots of one type.
struct OfType<'a> {
    cx: &'a Context<'a>,
    leased: &'a Leased<'a>,
    kind: &'a SlotType,
    family: Option<Family>,
    /// The most that such a slot could have.
    most: Resources,
    /// The type's reservations, as the node has them.
    reserved: Vec<&'a Reservation<Slots>>,
}

impl<'a> OfType<'a> {
    fn new(
        cx: &'a Context<'a>,
        leased: &'a Leased<'a>,
        kind: &'a SlotType,
        keep: &'a [Reservation<Slots>],
    ) -> Self {
        let reserved = keep.iter().filter(|it| it.room.slot_type == kind.name).collect();
        let (family, most) = (family_of(cx.fits, leased.node, kind.size), leased.node.resources());
        Self { cx, leased, kind, family, most: most.with_size(kind.size), reserved }
    }

    /// The jobs that the slots are reserved for, whoever submits them.
    fn anyones(&self) -> Option<Jobs> {
        self.reserved.iter().map(|it| it.for_whom.of_anyone()).reduce(|a, b| a.union(&b))
    }

    fn can_use(&self, id: ClassId, jobs: &Jobs) -> bool {
        let (fits, Some(family)) = (self.cx.fits, self.family) else { return false };
        fits.need(id, family).is_some_and(|need| jobs.include(&self.cx.class(id).user, &need.asked))
            && fits.serves(id, family, &self.most)
    }

    fn waits(&self, jobs: &Jobs, demand: &UnmetDemand) -> bool {
        demand.by_size.iter().any(|class| self.can_use(*class, jobs))
    }

    /// Finds jobs for so many slots, and says how the type is reserved from now on.
    ///
    /// It stays a submitter's while a slot is waiting for one of their jobs, and they take turns at
    /// the slots. After that it is kept for any job of their size, for as long as one is queued or
    /// the node is spare.
    fn fill(&self, slots: u32, demand: &mut UnmetDemand) -> (JobCounts, Vec<Reservation<Slots>>) {
        let (cx, since) = (self.cx, self.leased.since(self.cx));
        let mut take = |count: u32, jobs: &Jobs| {
            demand.take(demand.find(cx, count, since, jobs, |class| self.can_use(class, jobs)))
        };
        let named = self.reserved.iter().filter(|it| it.for_whom.submitter.is_some());
        let mut named: Vec<_> = named.map(|it| (it, JobCounts::new())).collect();
        let (mut left, mut before) = (slots, None);
        while before.replace(left) != Some(left) {
            for (reservation, jobs) in &mut named {
                let more = take(left.min(1), &reservation.for_whom);
                left -= more.len() as u32;
                jobs.extend(more);
            }
        }
        named.retain(|(_, jobs)| !jobs.is_empty());
        let anyones = self.anyones();
        if let Some(family) = self.family.filter(|_| !named.is_empty()) {
            let renewed = named.iter().map(|(it, jobs)| {
                reserve(
                    cx,
                    it.room.clone(),
                    &it.for_whom,
                    jobs,
                    Place { family, most: self.kind.size, carves: false },
                )
            });
            let renewed = renewed.collect();
            return (named.into_iter().flat_map(|(_, jobs)| jobs).collect(), renewed);
        }
        let jobs = take(slots, &anyones.clone().unwrap_or_default());
        let wanted =
            anyones.filter(|it| self.leased.state.spare.is_some() || self.waits(it, demand));
        (jobs, Vec::from_iter(wanted.map(|it| Reservation::of_type(self.kind.name.clone(), it))))
    }
}

pub(super) fn rule_closed(
    cx: &Context<'_>,
    leased: &Leased<'_>,
    to: &Layout,
    old: &[Reservation<Slots>],
    demand: &mut UnmetDemand,
) -> Ruling {
    let Leased { node, gate, idle_cores, .. } = *leased;
    let from = node.layout(&gate.types);
    let (mut jobs, mut keep) = (Vec::new(), Vec::new());
    for kind in &gate.types {
        let of_type = OfType::new(cx, leased, kind, old);
        // A static node's slots are all made anew, and all empty.
        let anew = gate.mode == Mode::Static && (!of_type.reserved.is_empty() || from == *to);
        let there = if anew { 0 } else { from.count(&kind.name) };
        let (more, reserved) = of_type.fill(to.count(&kind.name).saturating_sub(there), demand);
        jobs.extend(more);
        keep.extend(reserved);
    }
    let home =
        leased.state.group.map(|(_, it)| Layout::of_counts(&it.home_counts(node.total), &it.types));
    let is_restore = old.is_empty() && home.as_ref() == Some(to);
    // A restore can put the whole node back to work until the horizon.
    let value = match jobs.is_empty() {
        true => idle_cost(cx, f64::from(node.total.cpus.0) * HORIZON_HOURS),
        false => max_value(cx, &jobs),
    };
    let note = if from == *to || node.drain.is_some() {
        LeaseState::Switching
    } else if jobs.is_empty() && !is_restore {
        LeaseState::DemandGone
    } else if leased.wait != Wait::default() {
        leased.gathering(cx, value)
    } else if gate.mode == Mode::Static && cx.input.restraint == Restraint::Halt {
        // No one can say when a halt will end, so it is taken to last as long again.
        let clock = node.time_at(cx.snapshot.now);
        let stood = |it: &Slot| hours(clock.since(it.since.max(leased.lease.since)));
        let idled = node.laid_out().map(|it| f64::from(it.size.cpus.0) * stood(it)).sum();
        if pays(cx, value, idled) { LeaseState::Halted } else { LeaseState::TooCostly }
    } else {
        LeaseState::Switching
    };
    keep.retain(|it| !note.releases() || from.count(&it.room.slot_type) > 0);
    let keep = gate.format.fit_all(&keep, &gate.types);
    let goal = match note.releases() {
        false => Goal::Layout { to: to.clone(), wait: true, keep },
        true if keep.is_empty() => Goal::Open,
        true => Goal::Layout { to: from, wait: false, keep },
    };
    Ruling { to: to.clone(), jobs, idle_cores, ..Ruling::new(note, goal) }
}

pub(super) fn rule_kept(
    cx: &Context<'_>,
    leased: &Leased<'_>,
    old: &[Reservation<Slots>],
    demand: &mut UnmetDemand,
) -> Ruling {
    let Leased { node, gate, lease, .. } = *leased;
    let to = node.layout(&gate.types);
    let mut ruling = Ruling { to: to.clone(), ..Ruling::release(LeaseState::DemandGone) };
    let (mut keep, mut unclaimed, mut all_in_use) = (Vec::new(), false, true);
    let mut note = LeaseState::Spare;
    for kind in &gate.types {
        let of_type = OfType::new(cx, leased, kind, old);
        let Some(size) = of_type.anyones() else { continue };
        // The dedicated scheduler claims a parallel job's slots one by one before it starts.
        let is_served = |slot: &Slot| {
            slot.running().is_some_and(|job| {
                size.least.size.fits_in(job.request)
                    && !job.user.as_str().starts_with("DedicatedScheduler")
            })
        };
        let slots = node.slots.iter().enumerate();
        let slots =
            slots.filter(|(_, it)| it.size == kind.size && node.is_open(it) && !is_served(it));
        let mut slots: Vec<_> = slots.collect();
        slots.sort_by_key(|(_, slot)| !slot.is_free());
        all_in_use &= slots.is_empty();
        let (jobs, reserved) = of_type.fill(slots.len() as u32, demand);
        if leased.state.spare.is_none() || of_type.waits(&size, demand) {
            note = LeaseState::Keeping;
        }

        let free = slots.iter().filter(|(_, slot)| slot.is_free() && !reserved.is_empty());
        ruling.idle_cores += free.count() as u32 * kind.size.cpus.0;
        for (position, slot) in slots.into_iter().take(crate::plan::context::total(&jobs) as usize)
        {
            let stood = node.time_at(cx.snapshot.now).since(slot.since.max(lease.since));
            unclaimed |= slot.is_free() && is_unclaimed(cx, stood, &jobs);
            ruling.counted_on.push(position);
        }
        ruling.jobs.extend(jobs);
        keep.extend(reserved);
    }
    if unclaimed {
        ruling.note = LeaseState::Unclaimed;
    } else if !keep.is_empty() {
        let keep = gate.format.fit_all(&keep, &gate.types);
        (ruling.note, ruling.goal) = (note, Goal::Layout { to, wait: false, keep });
    } else if all_in_use {
        ruling.note = LeaseState::Served;
    }
    ruling
}
