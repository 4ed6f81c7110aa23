//! One class's verdict, from what the pool has for it.

use std::cell::OnceCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::finding::{Finding, Nearest, Obstacle, Shortfall, Why};
use super::inventory::{Hardware, Inventory, Like, Stock};
use super::work::TOO_COSTLY;
use super::{Family, Fits, Need};
use crate::policy::{NodeGroup, Policy};
use crate::pool::{Admission, Applicant, JobClass, Mode, ProfileId, Snapshot};
use crate::resources::{Offer, Resource, Resources};
use crate::units::{NodeName, Size};

pub(super) struct Judge<'a> {
    pub snapshot: &'a Snapshot,
    pub policy: &'a Policy,
    pub fits: &'a Fits<'a>,
    pub inventory: Inventory,
    /// The first node that has each profile.
    pub nodes: OnceCell<FxHashMap<ProfileId, usize>>,
}

/// One class before the judge.
struct Case<'a> {
    judge: &'a Judge<'a>,
    fits: &'a Fits<'a>,
    class: usize,
    job: &'a JobClass,
    /// The families that it matches and that have any slots.
    families: Vec<(Family, &'a Need, &'a Stock)>,
}

/// The slots that are large enough for a class.
#[derive(Default)]
struct Tally<'a> {
    free: u32,
    carvable: u32,
    busy: u32,
    /// Those that are free but for our gate, and the node of the first.
    kept: u32,
    kept_on: Option<usize>,
    /// A leftover that refuses it for now.
    refusing: Option<&'a Like>,
    /// One of the `busy` that no job uses: its node and its state.
    closed: Option<(usize, &'a Arc<str>)>,
}

impl<'a> Tally<'a> {
    fn add_busy(&mut self, like: &'a Like, slots: u32) {
        self.busy += slots;
        let state = like.kind.closed.as_ref().filter(|_| slots > 0);
        self.closed = self.closed.or(state.map(|it| (like.node, it)));
    }
}

impl Judge<'_> {
    pub fn finding(&self, class: usize) -> Finding {
        let families = self.fits.families(class);
        let families = families.map(|(it, need)| (it, need, &self.inventory.families[it.0]));
        let families = families.filter(|(.., stock)| !stock.hardware.is_empty()).collect();
        let job = &self.snapshot.classes[class];
        let finding = Case { judge: self, fits: self.fits, class, job, families }.finding();
        match self.fits.gave_up(class) {
            true => Finding { why: Why::Unknown(TOO_COSTLY.into()), need: None, free: 0 },
            false => finding,
        }
    }

    pub(super) fn name(&self, node: usize) -> NodeName {
        self.snapshot.nodes[node].name.clone()
    }
}

impl<'a> Case<'a> {
    fn finding(&self) -> Finding {
        let needs = self.families.iter().map(|(_, need, _)| *need);
        let Some(need) = needs.min_by_key(|need| need.room.size) else {
            return Finding { why: self.judge.unmatched(self.class), need: None, free: 0 };
        };
        // A parallel job cannot start on fewer slots than it asks for.
        let enough = if self.job.parallel.is_some() { self.job.count() } else { 1 };
        let tally = self.tally(enough);
        let ready = tally.free.saturating_add(tally.carvable);
        let all = ready.saturating_add(tally.kept).saturating_add(tally.busy);
        let why = if ready >= enough {
            Why::Runnable
        } else if let Some(node) = tally.kept_on.filter(|_| all - tally.busy >= enough) {
            Why::KeptOut(self.judge.name(node), None)
        } else if all >= enough && ready > 0 {
            Why::TooFewFree { slots: enough, free: ready, usable: all }
        } else if all >= enough {
            self.refused_for_now(&tally).unwrap_or_else(|| match tally.closed {
                Some((node, state)) => {
                    Why::NoneFree(self.judge.name(node), state.clone(), self.nearest_free())
                }
                None => Why::Waiting(all, self.nearest_free()),
            })
        } else {
            let why = self.too_wide(enough).or_else(|| self.waits_for_one_job());
            why.or_else(|| self.refused_for_now(&tally)).unwrap_or_else(|| self.too_small(all))
        };
        // A job that no layout could serve has a larger trouble than not being offered.
        let why = match self.job.wholly_unoffered().filter(|_| why.verdict().wants_slot()) {
            Some(unoffered) => Why::NotOffered(unoffered.why.clone()),
            None => why,
        };
        Finding { why, need: Some(need.clone()), free: tally.free }
    }

    fn tally(&self, enough: u32) -> Tally<'a> {
        let mut tally = Tally::default();
        for &(family, need, stock) in &self.families {
            for like in &stock.fixed {
                let (free, busy) = like.counts(need.room.disk);
                if free + busy > 0 && self.fits.starts_in(self.class, family, &like.kind.offer) {
                    let admitted = self.admits(family, need, like, free, &mut tally);
                    tally.free += free * u32::from(admitted);
                    tally.add_busy(like, busy);
                }
            }
        }
        for &(family, need, stock) in &self.families {
            let has_any = stock.best_leftovers().any(|it| need.is_met_by(&it.kind.offer));
            // For one slot it saves time to try the likeliest first.
            let best = stock.best_leftovers().filter(|_| enough == 1);
            for like in best.chain(&stock.leftovers).take_while(|_| has_any) {
                if tally.free.saturating_add(tally.carvable) >= enough {
                    return tally;
                } else if need.is_met_by(&like.kind.offer) {
                    self.add_leftovers(family, need, like, &mut tally);
                }
            }
        }
        for &(family, need, stock) in &self.families {
            let large = stock.dynamic.iter().filter(|it| need.is_met_by(&it.kind.offer));
            let usable = large.filter(|it| self.starts_when_empty(family, need, self.hardware(it)));
            usable.for_each(|like| tally.add_busy(like, like.counts(need.room.disk).1));
        }
        tally
    }

    fn add_leftovers(&self, family: Family, need: &Need, like: &'a Like, tally: &mut Tally<'a>) {
        let (offer, (free, _)) = (&like.kind.offer, like.counts(need.room.disk));
        if free > 0 && self.fits.starts_in(self.class, family, offer) {
            let slots = need.room.times_in(&offer.usable(need.unfit)).saturating_mul(free);
            if self.admits(family, need, like, slots, tally) {
                tally.carvable = tally.carvable.saturating_add(slots);
            }
        } else if free > 0 && self.starts_when_empty(family, need, self.hardware(like)) {
            tally.refusing.get_or_insert(like);
        }
    }

    /// Whether our gate lets the class into so many slots. If not, they are counted as kept.
    fn admits(
        &self,
        family: Family,
        need: &Need,
        like: &Like,
        slots: u32,
        tally: &mut Tally<'_>,
    ) -> bool {
        let (kind, snapshot) = (&like.kind, self.judge.snapshot);
        if kind.admission == Admission::Open || slots == 0 {
            return true;
        }
        let ranked = kind.ranks_by.and_then(|it| self.fits.rank(self.class, it)) > Some(0.0);
        let request = &self.fits.asks_of(self.class, family, &kind.offer);
        let job = Applicant { request, unfit: need.unfit, ..Applicant::of(self.job, ranked) };
        let clock = snapshot.nodes[like.node].time_at(snapshot.now);
        let admitted = kind.admission.admits(job, &kind.offer, clock);
        if !admitted {
            tally.kept = tally.kept.saturating_add(slots);
            tally.kept_on.get_or_insert(like.free_node);
        }
        admitted
    }

    fn hardware(&self, like: &Like) -> &'a Hardware {
        &self.judge.inventory.hardware[like.kind.hardware]
    }

    fn machines(&self) -> impl Iterator<Item = (Family, &'a Need, &'a Hardware)> {
        let all = &self.judge.inventory.hardware;
        self.families.iter().flat_map(move |&(family, need, stock)| {
            stock.hardware.iter().map(move |at| (family, need, &all[*at]))
        })
    }

    fn starts_when_empty(&self, family: Family, need: &Need, hardware: &Hardware) -> bool {
        let starts = |it: &Offer| need.is_met_by(it) && self.fits.starts_in(self.class, family, it);
        hardware.empty.as_ref().is_none_or(starts)
    }

    fn group(&self, hardware: &Hardware) -> Option<&'a NodeGroup> {
        hardware.group.map(|group| &self.judge.policy.groups[group])
    }

    fn refused_for_now(&self, tally: &Tally<'_>) -> Option<Why> {
        let like = tally.refusing?;
        self.refuses(like.free_node, like.profile, &like.best_free()?).map(Why::RefusedForNow)
    }

    /// Where all else is free and one job has the GPUs or custom resources, its end is all that is needed.
    fn waits_for_one_job(&self) -> Option<Why> {
        let (mut slots, mut nearest) = (0, Nearest::default());
        let families = self.families.iter().filter(|(_, need, _)| !need.room.special().is_empty());
        for &(family, need, stock) in families.filter(|_| self.job.parallel.is_none()) {
            let special = need.room.special();
            let common = &need.room - &special;
            for like in stock.leftovers.iter().filter(|it| common.fits_in(&it.kind.offer.has)) {
                if !need.is_met_by(&like.kind.offer)
                    && special.fits_in(&like.kind.largest_part_for(need))
                    && self.starts_when_empty(family, need, self.hardware(like))
                {
                    let (free, busy) = like.counts(need.room.disk);
                    slots += free + busy;
                    nearest.consider(need, like.kind.offer.usable(need.unfit), like.node);
                }
            }
        }
        (slots > 0).then(|| Why::Waiting(slots, self.shortfall(nearest)))
    }

    /// A parallel job of which each slot would fit, but not all of them.
    fn too_wide(&self, slots: u32) -> Option<Why> {
        let machines = self.machines().filter(|(.., it)| slots > 1 && !it.is_backfill);
        let (mut most, mut tightest) = (0_u32, None);
        for (_, need, hardware) in machines {
            let total = hardware.total.usable(need.unfit);
            let each = need.room.times_in(&total);
            most = most.saturating_add(each.saturating_mul(hardware.count));
            let limits =
                need.room.iter().filter(|(it, amount)| total.get(it) / amount == u64::from(each));
            let limit = limits.min_by_key(|(it, _)| *it != Resource::Cpus);
            tightest = tightest.or(limit.filter(|_| each > 0));
        }
        let (resource, each) = tightest.filter(|_| most < slots)?;
        self.judge.doubt_of_size(self.class).or(Some(Why::TooWide { slots, most, resource, each }))
    }

    /// Only `usable` slots would do: could a layout make more, or only another policy, or nothing?
    fn too_small(&self, usable: u32) -> Why {
        let (mut nodes, mut types) = (Nearest::default(), Nearest::default());
        let (mut could_hold, mut backfill, mut refused) = (None, None, None);
        for (family, need, hardware) in self.machines() {
            let (group, total) = (self.group(hardware), hardware.total.usable(need.unfit));
            let carves =
                hardware.is_backfill || group.is_none_or(|it| it.mode == Mode::Partitionable);
            let empty = hardware.empty.as_ref().filter(|_| carves);
            if !need.room.fits_in(&total) {
                nodes.consider(need, total, hardware.node);
                continue;
            } else if empty.is_some_and(|it| {
                need.is_met_by(it) && !self.fits.starts_in(self.class, family, it)
            }) {
                continue;
            } else if hardware.is_backfill {
                backfill =
                    backfill.or(empty.filter(|it| need.is_met_by(it)).map(|_| hardware.node));
                continue;
            }
            could_hold.get_or_insert(hardware.node);
            let room = if carves { empty.map(|it| it.usable(need.unfit)) } else { Some(total) };
            for offer in room.iter().flat_map(|room| offers(group, room)) {
                if !need.room.fits_in(&offer) {
                    types.consider(need, offer, hardware.node);
                } else if carves || self.fits.matches(self.class, family, offer.size) {
                    return self.blocked(usable);
                } else {
                    refused.get_or_insert((hardware, Offer::from(offer)));
                }
            }
        }
        if let Some(it) = refused.and_then(|(it, offer)| self.refuses(it.node, it.profile, &offer))
        {
            return Why::TypeRefused(it);
        }
        match (could_hold, backfill, self.shortfall(nodes)) {
            (Some(node), ..) => match self.shortfall(types) {
                Some(short) => Why::NoSlotType(short, self.judge.name(node)),
                None => Why::NoTypes(self.nearest_slot(), self.judge.name(node)),
            },
            (None, Some(node), _) => Why::OnlyBackfill(self.judge.name(node)),
            (None, None, Some(short)) => self.too_large(short),
            (None, None, None) => self.judge.unmatched(self.class),
        }
    }

    /// For a class that a layout could serve. `usable` slots would take it, which is too few.
    fn blocked(&self, usable: u32) -> Why {
        if usable > 0 {
            let short = self.nearest_slot();
            return Why::TooFew { slots: self.job.count(), usable, short };
        }
        match (self.refusing_slot(), self.nearest_slot()) {
            (None, Some(short)) => Why::Blocked(short),
            (refusing, _) => Why::NoneOnOffer(refusing.or_else(|| self.closed_leftover())),
        }
    }

    /// A static slot that has all that the class needs, and is refused all the same.
    fn refusing_slot(&self) -> Option<Obstacle> {
        self.families.iter().find_map(|(_, need, stock)| {
            let like = stock.fixed.iter().find(|it| need.is_met_by(&it.kind.offer))?;
            self.refuses(like.node, like.profile, &like.kind.offer)
        })
    }

    /// A partitionable slot that has the room, and is in no state to give it.
    fn closed_leftover(&self) -> Option<Obstacle> {
        self.families.iter().find_map(|(_, need, stock)| {
            let mut large = stock.leftovers.iter().filter(|it| need.is_met_by(&it.kind.offer));
            large.find_map(|it| {
                Some(Obstacle::InState(self.judge.name(it.node), it.kind.closed.clone()?))
            })
        })
    }

    fn refuses(&self, node: usize, profile: ProfileId, offer: &Offer) -> Option<Obstacle> {
        let refusal = self.fits.refusal(self.class, profile, offer)?;
        Some(Obstacle::Refuses(self.judge.name(node), refusal))
    }

    /// For a class that is larger than each node that is known to take it.
    fn too_large(&self, short: Shortfall) -> Why {
        let (judge, class) = (self.judge, self.class);
        let obstacle = || judge.obstacle(class, judge.best_large(class)?);
        judge.doubt_of_size(class).unwrap_or_else(|| Why::TooLarge(short, obstacle()))
    }

    fn nearest_free(&self) -> Option<Shortfall> {
        let mut nearest = Nearest::default();
        for (_, need, stock) in &self.families {
            for like in stock.fixed.iter().chain(stock.best_leftovers()) {
                let offers = like.best_free().into_iter();
                offers.for_each(|it| nearest.consider(need, it.usable(need.unfit), like.free_node));
            }
        }
        self.shortfall(nearest)
    }

    fn nearest_slot(&self) -> Option<Shortfall> {
        let mut nearest = Nearest::default();
        for (_, need, stock) in &self.families {
            let fixed = stock.fixed.iter().map(|it| (it.kind.offer.usable(need.unfit), it.node));
            let parts = stock.best_parts().map(|it| (it.kind.largest_part_for(need), it.part_node));
            let offers = fixed.chain(parts).filter(|(offer, _)| !need.room.fits_in(offer));
            offers.for_each(|(offer, node)| nearest.consider(need, offer, node));
        }
        self.shortfall(nearest).or_else(|| self.nearest_free())
    }

    fn shortfall(&self, nearest: Nearest<'_>) -> Option<Shortfall> {
        nearest.shortfall(|node| self.judge.name(node))
    }
}

/// The slots that a group could make in so much room.
fn offers(group: Option<&NodeGroup>, room: &Resources) -> impl Iterator<Item = Resources> {
    let types =
        group.into_iter().flat_map(|it| it.types.iter().filter(|kind| it.max_of(&kind.name) > 0));
    let sizes = types.map(|kind| kind.size).filter(|size: &Size| size.fits_in(room.size));
    let any_size = group.is_none_or(|it| it.types.is_empty()).then_some(room.size);
    sizes.chain(any_size).map(|size| room.with_size(size))
}
