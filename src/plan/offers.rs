//! What each node could do, and at what cost.

use super::Planner;
use super::frame::{Frame, type_of};
use super::market::{Bid, Market, Stall, StallKey};
use super::site::Site;
use super::worth::{CHANGE_MINUTES, Claim};
use crate::diagnose::{Need, partitionable_slot};
use crate::estimate::{Forecast, Wait};
use crate::policy::{Allowance, NodeGroup};
use crate::pool::{Mode, RunningJob, Slot, SlotKind};
use crate::solve::{Bounds, Candidate, Supply};
use crate::units::{Kilobytes, Size};

/// What an offer stands for.
#[derive(Clone, Debug)]
pub(super) enum Intent {
    Stay,
    /// Fill idle room around the slots that stay. `kinds` gives the type of each item of the menu.
    Pack {
        staying: Vec<u32>,
        kinds: Vec<usize>,
    },
    /// Make slots of one type in place of others, beyond the `misused` ones that need only be kept.
    Make {
        staying: Vec<u32>,
        kind: usize,
        misused: u32,
        wait: Wait,
    },
    Hold {
        wait: Wait,
    },
}

/// One node's offers.
pub(super) struct Offers {
    pub offers: Vec<Candidate>,
    pub intents: Vec<Intent>,
    /// Makes the node a later choice than one that is otherwise its equal.
    markup: f64,
}

impl Offers {
    fn add(&mut self, cost: f64, supply: Supply, intent: Intent) {
        self.offers.push(Candidate { cost: (cost + CHANGE_MINUTES) * self.markup, supply });
        self.intents.push(intent);
    }
}

/// Counts are offered in steps that grow by half, since the solver may use fewer than it takes.
fn is_step(count: u32) -> bool {
    count.is_power_of_two() || (count.is_multiple_of(3) && (count / 3).is_power_of_two())
}

impl Planner<'_> {
    pub(super) fn offers(
        &self,
        site: &Site<'_>,
        market: &mut Market<'_>,
        budget: &Allowance,
    ) -> Offers {
        let (node, fits) = (site.node, &self.diagnosis.fits);
        let mut free: Vec<(usize, u32)> = Vec::new();
        let unreserved = node.slots.iter().enumerate().filter(|(at, slot)| {
            slot.is_free()
                && slot.kind == SlotKind::Static
                && node.is_open(slot)
                && !site.reserved.contains(at)
        });
        for (_, slot) in unreserved.filter(|_| !site.changing) {
            let offer = Need { size: slot.size, disk: fits.disk(node, slot.disk) };
            let Some(bin) = market.free_bin(fits.family(node, slot.profile), offer) else {
                continue;
            };
            match free.iter_mut().find(|(known, _)| *known == bin) {
                Some((_, count)) => *count += 1,
                None => free.push((bin, 1)),
            }
        }
        // Dedicated nodes are spared for parallel jobs, and a node that is not enrolled needs the admin.
        let markup = 1.0
            + 0.5 * f64::from(node.dedicated.is_some())
            + 0.25 * f64::from(node.gate().is_none());
        let stay = Candidate { cost: 0.0, supply: Supply::Fixed(free) };
        let mut offers = Offers { offers: vec![stay], intents: vec![Intent::Stay], markup };
        match site.open_to_change().filter(|(group, _)| budget.of(*group) > 0) {
            Some(group) if group.1.mode == Mode::Partitionable => {
                self.offer_holds(site, group, market, &mut offers);
            }
            Some(group) => self.offer_layouts(site, group, market, &mut offers),
            None => {}
        }
        offers
    }

    fn offer_holds(
        &self,
        site: &Site<'_>,
        (index, group): (usize, &NodeGroup),
        market: &mut Market<'_>,
        offers: &mut Offers,
    ) {
        let (node, fits) = (site.node, &self.diagnosis.fits);
        let Some((parent, whole)) = partitionable_slot(node).filter(|_| self.any_pressing) else {
            return;
        };
        let disk = fits.disk(node, parent.disk);
        let slots = vec![(fits.family(node, parent.profile), disk); group.types.len().max(1)];
        let stall = market.stall(StallKey { group: index, total: whole, slots, disk }, group);
        let children = || {
            node.slots.iter().filter(|slot| slot.id == parent.id && slot.kind == SlotKind::Dynamic)
        };
        let mut of_all = None;
        for bid in stall.bids.iter().filter(|bid| !bid.need.size.fits_in(parent.size)) {
            let (each, claim) = (bid.need.size, &market.claims[bid.top]);
            let gathers = |slot: &&Slot| self.is_gathered(slot, each, parent.size, whole, claim);
            let in_reach: Size = children().filter(gathers).map(|slot| slot.size).sum();
            let most = each.times_in(parent.size + in_reach).min(bid.most);
            let most =
                bid.kind.map_or(most, |kind| most.min(group.max_of(&group.types[kind].name)));
            if most == 0 {
                continue;
            }
            let gathered = || {
                Forecast::new(
                    children().filter(gathers),
                    self.runtimes,
                    node.time_at(self.snapshot.now),
                )
            };
            let forecast = match children().all(|slot| gathers(&slot)) {
                true => &*of_all.get_or_insert_with(gathered),
                false => &gathered(),
            };
            let held_cores = each.share_of(whole) * f64::from(whole.cpus.0);
            let leftover_cores = f64::from(parent.size.cpus.0).min(held_cores);
            let (mut wait, mut delay, mut before) = (Wait::default(), 0.0, (0, 0.0));
            for count in (1..=most).filter(|count| is_step(*count) || *count == most) {
                let until = forecast
                    .until(each * count - parent.size, (held_cores - leftover_cores) as f32);
                // Each job lands as soon as its own room is there, so the held cores never pile up.
                wait.idle_core_hours += match count {
                    1 => until.idle_core_hours + leftover_cores * until.hours,
                    _ => held_cores / 2.0 * (until.hours - before.1).max(0.0),
                };
                wait.hours = if count == 1 { until.hours } else { wait.hours };
                delay += f64::from(count - before.0) * claim.slot_cost(until.hours);
                before = (count, until.hours);
                let cost = delay + claim.idle_cost(wait);
                if cost >= claim.top_value() * f64::from(count) {
                    break;
                }
                offers.add(cost, Supply::Fixed(vec![(bid.bin, count)]), Intent::Hold { wait });
            }
        }
    }

    /// Whether a hold gains anything from this job's end.
    fn is_gathered(
        &self,
        slot: &Slot,
        each: Size,
        left: Size,
        whole: Size,
        claim: &Claim<'_>,
    ) -> bool {
        let lack = each - left;
        if lack == (Size { gpus: lack.gpus, ..Size::ZERO }) {
            // Only GPUs are lacking, and a job that has as many frees them with no hold.
            return slot.size.gpus < each.gpus;
        }
        if each.fits_in(slot.size) {
            // So does a job that is as large, unless smaller ones would break up the class's own slot.
            let user = &self.snapshot.classes[claim.class].user;
            return claim.threatened && slot.running().is_some_and(|running| running.user == *user);
        }
        claim.breaks_up_peers || 2.0 * slot.size.share_of(whole) <= each.share_of(whole)
    }

    fn offer_layouts(
        &self,
        site: &Site<'_>,
        (index, group): (usize, &NodeGroup),
        market: &mut Market<'_>,
        offers: &mut Offers,
    ) {
        let (node, fits) = (site.node, &self.diagnosis.fits);
        let taken = || {
            let slots = node.slots.iter().enumerate();
            slots
                .filter(|(at, it)| it.running().is_some() || site.reserved.contains(at))
                .map(|it| it.1)
        };
        let idle_room = node.total - taken().map(|slot| slot.size).sum();
        let has_idle_room = group.types.iter().any(|kind| kind.size.fits_in(idle_room));
        let Some(first) = node.slots.first().filter(|_| has_idle_room || self.any_pressing) else {
            return;
        };
        let frame = Frame::new(node, group);
        let slots = group.types.iter().enumerate().map(|(index, kind)| {
            let sample =
                node.slots.iter().find(|it| frame.swaps && it.size == kind.size).unwrap_or(first);
            (fits.family(node, sample.profile), fits.disk(node, frame.least_disk(index)))
        });
        let disk = fits.disk(node, node.disk);
        let key = StallKey { group: index, total: node.total, slots: slots.collect(), disk };
        let stall = market.stall(key, group);

        if has_idle_room && (frame.swaps || taken().all(Slot::is_free)) {
            let mut staying = vec![0; group.types.len()];
            taken()
                .filter_map(|slot| type_of(&group.types, slot))
                .for_each(|kind| staying[kind] += 1);
            offer_pack(&frame, &stall, staying, offers);
        }
        let mut maker = Maker { planner: self, site, frame: &frame, forecasts: Vec::new() };
        for bid in &stall.bids {
            maker.offer(bid, &market.claims[bid.top], offers);
        }
    }
}

fn offer_pack(frame: &Frame<'_>, stall: &Stall, mut staying: Vec<u32>, offers: &mut Offers) {
    if !frame.size(&staying).fits_in(frame.node.total) {
        return;
    }
    // The types that `min` asks for stay, and those on the menu can serve demand too.
    let busy = staying.clone();
    frame.raise(&mut staying, &frame.min, u32::MAX);
    if staying.iter().zip(&frame.min).any(|(count, min)| count < min) {
        return;
    }
    let mut bounds = Vec::new();
    for kind in stall.packable.iter().copied() {
        let min = staying[kind] - busy[kind];
        bounds.push(Bounds { min, max: frame.max[kind].saturating_sub(busy[kind]).max(min) });
        staying[kind] = busy[kind];
    }
    let room = frame.room(&staying);
    let adds_any = stall.packable.iter().zip(&bounds).any(|(kind, bounds)| {
        let most = frame.types[*kind].size.times_in(room).min(bounds.max);
        most > frame.current[*kind].saturating_sub(busy[*kind])
    });
    if adds_any {
        let intent = Intent::Pack { staying, kinds: stall.packable.clone() };
        offers.add(0.0, Supply::Pack { menu: stall.menu, room, bounds }, intent);
    }
}

/// Makes one node's offers of slots that must wait for running jobs.
struct Maker<'m> {
    planner: &'m Planner<'m>,
    site: &'m Site<'m>,
    frame: &'m Frame<'m>,
    /// For the busy slots of one type, or of all.
    forecasts: Vec<(Option<usize>, Forecast)>,
}

impl Maker<'_> {
    fn offer(&mut self, bid: &Bid, claim: &Claim<'_>, offers: &mut Offers) {
        let (frame, node) = (self.frame, self.frame.node);
        let Some(kind) = bid.kind else { return };
        let size = frame.types[kind].size;
        let unreserved = || {
            let slots = node.slots.iter().enumerate();
            slots
                .filter(|(at, it)| node.is_open(it) && !self.site.reserved.contains(at))
                .map(|it| it.1)
        };
        let misused =
            unreserved().filter(|it| it.size == size && !bid.hungry && frame.is_misfit(it));
        let misused = (misused.count() as u32).min(bid.most);
        let mut staying = frame.current.clone();
        let mut most = (bid.most - misused).min(frame.max[kind].saturating_sub(staying[kind]));
        if bid.hungry {
            staying.clone_from(&frame.min);
            let slots = slots_with(node.disk, bid.need.disk).saturating_sub(staying.iter().sum());
            most = bid.most.min(slots).min(frame.max[kind].saturating_sub(staying[kind]));
        }
        let mut victims: Vec<_> =
            unreserved().filter(|it| it.size != size && !bid.hungry).collect();
        victims.sort_by_key(|slot| (!slot.is_free(), !frame.is_misfit(slot), slot.size.memory));
        let mut victims = victims.into_iter();
        let is_parallel = self.planner.snapshot.classes[claim.class].parallel.is_some();
        let exempt = if is_parallel { u32::MAX } else { u32::from(claim.party.alike_jobs == 0) };
        let mut losses = Losses::default();

        let mut steps = Vec::new();
        if misused > 0 {
            steps.push((0, staying.clone()));
        }
        'making: for count in 1..=most {
            while !(size * count).fits_in(frame.room(&staying)) {
                let Some(victim) = victims.next() else { break 'making };
                let Some(its) =
                    type_of(frame.types, victim).filter(|it| staying[*it] > frame.min[*it])
                else {
                    continue;
                };
                let running = victim.running().filter(|_| !frame.is_misfit(victim));
                if running
                    .is_none_or(|it| losses.add(self.planner, it, claim, count, count <= exempt))
                {
                    staying[its] -= 1;
                }
            }
            if count > exempt && !losses.allow(claim, count) {
                break;
            }
            if steps.last().is_some_and(|(last, _)| *last > 0 && !is_step(*last)) {
                steps.pop();
            }
            steps.push((count, staying.clone()));
        }
        for (count, staying) in steps {
            let wait = if count == 0 { self.wait_for_misused(kind) } else { self.wait(&staying) };
            let slots = misused + count;
            let cost = claim.idle_cost(wait) + f64::from(slots) * claim.slot_cost(wait.hours);
            let packs_instead = wait == Wait::default() && !bid.hungry;
            if !packs_instead && cost < claim.top_value() * f64::from(slots) {
                let intent = Intent::Make { staying, kind, misused, wait };
                offers.add(cost, Supply::Fixed(vec![(bid.bin, slots)]), intent);
            }
        }
    }

    fn forecast(&mut self, kind: Option<usize>) -> &Forecast {
        let at = self.forecasts.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            let of_kind =
                |slot: &&Slot| kind.is_none_or(|it| self.frame.types[it].size == slot.size);
            let slots = self.frame.node.slots.iter().filter(of_kind);
            let now = self.frame.node.time_at(self.planner.snapshot.now);
            let forecast = Forecast::new(slots, self.planner.runtimes, now);
            self.forecasts.push((kind, forecast));
            self.forecasts.len() - 1
        });
        &self.forecasts[at].1
    }

    fn wait_for_misused(&mut self, kind: usize) -> Wait {
        let size = self.frame.types[kind].size;
        self.forecast(Some(kind)).until(size, 0.0)
    }

    /// Until no more than `staying` of each type are busy, or on a static node, none.
    fn wait(&mut self, staying: &[u32]) -> Wait {
        let frame = self.frame;
        let mut wait = Wait::default();
        let mut idle_cores = 0;
        if frame.swaps {
            for kind in (0..staying.len()).filter(|kind| staying[*kind] < frame.current[*kind]) {
                let size = frame.types[kind].size;
                let forecast = self.forecast(Some(kind));
                let in_the_way = forecast.total() - size * staying[kind];
                let part = forecast.until(in_the_way, (in_the_way - size).cpus.0 as f32);
                idle_cores += (size * (frame.current[kind] - staying[kind]) - in_the_way).cpus.0;
                wait.hours = wait.hours.max(part.hours);
                wait.idle_core_hours += part.idle_core_hours;
            }
        } else {
            let forecast = self.forecast(None);
            wait = forecast.until(forecast.total(), f32::MAX);
            idle_cores =
                frame.node.laid_out().filter(|it| it.is_free()).map(|it| it.size.cpus.0).sum();
        }
        wait.idle_core_hours += f64::from(idle_cores) * wait.hours;
        wait
    }
}

/// The wait for a node to be ready for a layout.
pub(super) fn wait_for(
    planner: &Planner<'_>,
    site: &Site<'_>,
    frame: &Frame<'_>,
    to: &[u32],
) -> Wait {
    Maker { planner, site, frame, forecasts: Vec::new() }.wait(to)
}

/// How many slots a node can have if each is to get this much of its disk.
pub(super) fn slots_with(node: Kilobytes, each: Kilobytes) -> u32 {
    let slots = node.0.checked_div(each.0).filter(|_| node.0 > 0);
    slots.and_then(|slots| u32::try_from(slots).ok()).unwrap_or(u32::MAX)
}

/// The slots that one offer takes from users who have jobs to put in them.
#[derive(Default)]
struct Losses<'t>(Vec<(&'t RunningJob, Option<super::fairness::Party<'t>>, u32)>);

impl<'t> Losses<'t> {
    /// Counts one more slot lost, unless that would be unfair.
    fn add(
        &mut self,
        planner: &Planner<'_>,
        running: &'t RunningJob,
        claim: &Claim<'_>,
        gained: u32,
        exempt: bool,
    ) -> bool {
        let same =
            |known: &RunningJob| known.request == running.request && known.user == running.user;
        let at = self.0.iter().position(|(known, ..)| same(known)).unwrap_or_else(|| {
            self.0.push((running, planner.fairness.loser(running), 0));
            self.0.len() - 1
        });
        let (_, loser, lost) = &mut self.0[at];
        let fair =
            exempt || loser.is_none_or(|it| claim.party.may_displace(gained, &it, *lost + 1));
        *lost += u32::from(fair);
        fair
    }

    fn allow(&self, claim: &Claim<'_>, gained: u32) -> bool {
        self.0.iter().filter(|(.., lost)| *lost > 0).all(|(_, loser, lost)| {
            loser.is_none_or(|loser| claim.party.may_displace(gained, &loser, *lost))
        })
    }
}
