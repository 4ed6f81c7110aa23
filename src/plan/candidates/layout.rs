//! A static or overlay node's candidates: any layout in its idle room, or so many slots of one type
//! once the jobs in the way have ended.

use std::time::Duration;

use super::program::{Builder, NodeKind, SizeWanted, Wanted};
use super::{CandidateKind, Candidates, Room, is_step};
use crate::estimate::{Forecast, Wait};
use crate::plan::ceiling::Idle;
use crate::plan::context::Context;
use crate::plan::layouts::{Layouts, is_misfit, type_of};
use crate::plan::nodes::NodeState;
use crate::plan::objective::ClassDemand;
use crate::plan::reason::HeldBack;
use crate::plan::shares::{Shares, Usage};
use crate::policy::NodeGroup;
use crate::pool::{RunningJob, Slot};
use crate::solve::{Bounds, Supply};
use crate::units::seconds;

pub(super) fn add(
    cx: &Context<'_>,
    NodeState { node, committed, spare, .. }: &NodeState<'_>,
    (index, group): (usize, &NodeGroup),
    shares: &Shares<'_>,
    builder: &mut Builder<'_>,
    candidates: &mut Candidates,
) {
    let slots = || node.slots.iter().enumerate();
    let is_taken =
        |(at, it): &(usize, &Slot)| it.running().is_some() || committed.counted_on.contains(at);
    let taken = || slots().filter(is_taken).map(|(_, slot)| slot);
    let idle_room = node.total - taken().map(|slot| slot.size).sum();
    let has_idle_room = group.types.iter().any(|kind| kind.size.fits_in(idle_room));
    let Some(first) = node.slots.first().filter(|_| has_idle_room || builder.any_entitled) else {
        return;
    };
    let layouts = Layouts::new(node, group);
    let sample = |size| node.slots.iter().find(|it| it.size == size).unwrap_or(first);
    let types = group.types.iter().enumerate().map(|(index, kind)| {
        (cx.pool(node, sample(kind.size)), cx.fits.rounded_down(&layouts.least_share(index)))
    });
    let whole = cx.fits.rounded_down(&node.resources()).into();
    let kept_from = spare.map(|_| layouts.home_sizes()).unwrap_or_default();
    let kind = NodeKind { group: index, whole, slots: types.collect(), kept_from };
    let wanted = builder.wanted_of(kind, group);

    if has_idle_room && (layouts.swaps || taken().all(Slot::is_free)) {
        let mut staying = vec![0; group.types.len()];
        taken().filter_map(|it| type_of(&group.types, it)).for_each(|kind| staying[kind] += 1);
        add_packing(&layouts, &wanted, staying, candidates);
    }
    let movable = slots().filter(|(at, it)| node.is_open(it) && !committed.counted_on.contains(at));
    let movable: Vec<_> = movable.map(|(_, slot)| slot).collect();
    let mut waits = Waits { cx, layouts: &layouts, forecasts: Vec::new() };
    for size in &wanted.sizes {
        let (Some(kind), class) = (size.kind, &builder.classes[size.top]) else { continue };
        let slot_size = group.types[kind].size;
        let is_misused = |it: &&&Slot| it.size == slot_size && is_misfit(&group.types, it);
        let misused = movable.iter().filter(is_misused).filter(|_| !size.lacks_share).count();
        let misused = (misused as u32).min(size.jobs);
        let only_reserved = (misused > 0).then(|| (0, layouts.current.clone()));
        let ways =
            ways_to_make(cx, &layouts, &movable, shares, (size, kind, size.jobs - misused), class);
        for (count, staying) in only_reserved.into_iter().chain(ways) {
            let wait = match count {
                0 => waits.forecast(Some(kind)).until(slot_size, 0.0),
                _ => waits.until(&staying),
            };
            let ready = cx.snapshot.now + Duration::from_secs(seconds(wait.hours));
            let slot = size.each.with_size(slot_size).into();
            if !cx.fits.still_starts(class.class, sample(slot_size).profile, &slot, ready) {
                let why = HeldBack::ClosesTooSoon(node.name.clone());
                candidates.passed_over.push((size.slot_class, why));
                break;
            }
            // With no wait, packing does the same and more.
            if wait != Wait::default() || size.lacks_share {
                let (slots, idle_core_hours) = (misused + count, wait.idle_core_hours);
                let delay = f64::from(slots) * class.delay_cost(wait.hours);
                let idle =
                    if wait == Wait::default() { Idle::default() } else { Idle::of_drain(node) };
                let room =
                    Room { slot_class: size.slot_class, slots, delay, idle_core_hours, idle };
                candidates.add_room(
                    cx,
                    class,
                    room,
                    CandidateKind::Make { staying, kind, misused, wait },
                );
            }
        }
    }
}

/// `staying` is the slots that are taken.
fn add_packing(
    layouts: &Layouts<'_>,
    wanted: &Wanted,
    mut staying: Vec<u32>,
    candidates: &mut Candidates,
) {
    if !layouts.size(&staying).fits_in(layouts.node.total) {
        return;
    }
    // The types that `min` asks for stay, and those on the menu can serve demand too.
    let busy = staying.clone();
    layouts.raise(&mut staying, &layouts.min, u32::MAX);
    if staying.iter().zip(&layouts.min).any(|(count, min)| count < min) {
        return;
    }
    let mut bounds = Vec::new();
    for kind in wanted.packable.iter().copied() {
        let min = staying[kind] - busy[kind];
        bounds.push(Bounds { min, max: layouts.max[kind].saturating_sub(busy[kind]).max(min) });
        staying[kind] = busy[kind];
    }
    let room = layouts.room(&staying);
    let adds_any = wanted.packable.iter().zip(&bounds).any(|(kind, bounds)| {
        let most = layouts.types[*kind].size.times_in(room).min(bounds.max);
        most > layouts.current[*kind].saturating_sub(busy[*kind])
    });
    if adds_any {
        let kind = CandidateKind::Pack { staying, kinds: wanted.packable.clone() };
        candidates.add(0.0, Supply::Pack { menu: wanted.menu, room, bounds }, kind);
    }
}

/// Counts of new slots of the type `kind`, up to `most`, each with the slots that then stay. Free
/// slots make way first, then those that a smaller job misuses, then those that fairness allows.
fn ways_to_make(
    cx: &Context<'_>,
    layouts: &Layouts<'_>,
    movable: &[&Slot],
    shares: &Shares<'_>,
    (size, kind, mut most): (&SizeWanted, usize, u32),
    class: &ClassDemand<'_>,
) -> Vec<(u32, Vec<u32>)> {
    let (types, each) = (layouts.types, layouts.types[kind].size);
    let mut staying = layouts.current.clone();
    if size.lacks_share {
        // Each slot has a larger share only if the node has fewer.
        staying.clone_from(&layouts.min);
        most = most.min(layouts.slots_with(&size.each).saturating_sub(staying.iter().sum()));
    }
    let most = most.min(layouts.max[kind].saturating_sub(staying[kind]));
    let mut victims: Vec<_> =
        movable.iter().filter(|it| it.size != each && !size.lacks_share).collect();
    victims.sort_by_key(|slot| (!slot.is_free(), !is_misfit(types, slot), slot.size.memory));
    let mut victims = victims.into_iter();
    // The slots that it may have whatever others lose: see `shares`.
    let assured = match cx.class(class.class).parallel {
        Some(_) => u32::MAX,
        None => u32::from(class.usage.alike_jobs == 0),
    };
    let mut losses = Losses { shares, gainer: class.usage, lost: Vec::new() };
    let mut ways: Vec<(u32, Vec<u32>)> = Vec::new();
    'making: for count in 1..=most {
        while !(each * count).fits_in(layouts.room(&staying)) {
            let Some(victim) = victims.next() else { break 'making };
            let Some(its) = type_of(types, victim).filter(|it| staying[*it] > layouts.min[*it])
            else {
                continue;
            };
            let job = victim.running().filter(|_| !is_misfit(types, victim));
            if job.is_none_or(|job| losses.add(job, count, count <= assured)) {
                staying[its] -= 1;
            }
        }
        if count > assured && !losses.allow(count) {
            break;
        }
        ways.pop_if(|(last, _)| !is_step(*last));
        ways.push((count, staying.clone()));
    }
    ways
}

/// The slots that one candidate takes from users who have jobs to put in them.
struct Losses<'a> {
    shares: &'a Shares<'a>,
    gainer: Usage<'a>,
    /// For each kind of job: who loses, and how many slots.
    lost: Vec<(&'a RunningJob, Option<Usage<'a>>, u32)>,
}

impl<'a> Losses<'a> {
    /// Counts one more slot lost, unless that would be unfair.
    fn add(&mut self, job: &'a RunningJob, gained: u32, assured: bool) -> bool {
        let same = |known: &RunningJob| known.request == job.request && known.user == job.user;
        let at = self.lost.iter().position(|(known, ..)| same(known)).unwrap_or_else(|| {
            self.lost.push((job, self.shares.loser(job), 0));
            self.lost.len() - 1
        });
        let (_, loser, lost) = &mut self.lost[at];
        let fair =
            assured || loser.is_none_or(|it| self.gainer.may_displace(gained, &it, *lost + 1));
        *lost += u32::from(fair);
        fair
    }

    fn allow(&self, gained: u32) -> bool {
        self.lost.iter().filter(|(.., lost)| *lost > 0).all(|(_, loser, lost)| {
            loser.is_none_or(|loser| self.gainer.may_displace(gained, &loser, *lost))
        })
    }
}

/// One node's waits for running jobs to end.
struct Waits<'a> {
    cx: &'a Context<'a>,
    layouts: &'a Layouts<'a>,
    /// For the busy slots of one type, or of all.
    forecasts: Vec<(Option<usize>, Forecast)>,
}

impl Waits<'_> {
    fn forecast(&mut self, kind: Option<usize>) -> &Forecast {
        let Layouts { node, types, .. } = self.layouts;
        let at = self.forecasts.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            let slots =
                node.slots.iter().filter(|it| kind.is_none_or(|at| types[at].size == it.size));
            let now = node.time_at(self.cx.snapshot.now);
            self.forecasts.push((kind, Forecast::new(slots, &self.cx.history.runtimes, now)));
            self.forecasts.len() - 1
        });
        &self.forecasts[at].1
    }

    /// Until no more than `staying` of each type are busy, or on a static node, none.
    fn until(&mut self, staying: &[u32]) -> Wait {
        let Layouts { node, types, current, swaps, .. } = self.layouts;
        let (mut wait, mut idle_cores) = (Wait::default(), 0);
        if *swaps {
            for kind in (0..staying.len()).filter(|kind| staying[*kind] < current[*kind]) {
                let (size, forecast) = (types[kind].size, self.forecast(Some(kind)));
                let in_the_way = forecast.total() - size * staying[kind];
                let part = forecast.until(in_the_way, (in_the_way - size).cpus.0 as f32);
                idle_cores += (size * (current[kind] - staying[kind]) - in_the_way).cpus.0;
                wait.hours = wait.hours.max(part.hours);
                wait.idle_core_hours += part.idle_core_hours;
            }
        } else {
            let forecast = self.forecast(None);
            wait = forecast.until(forecast.total(), f32::MAX);
            idle_cores = node.laid_out().filter(|it| it.is_free()).map(|it| it.size.cpus.0).sum();
        }
        wait.idle_core_hours += f64::from(idle_cores) * wait.hours;
        wait
    }
}

/// The wait for a node to be ready for a layout.
pub(in crate::plan) fn wait_for(cx: &Context<'_>, layouts: &Layouts<'_>, to: &[u32]) -> Wait {
    Waits { cx, layouts, forecasts: Vec::new() }.until(to)
}
