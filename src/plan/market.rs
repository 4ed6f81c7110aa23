//! Sorts slots into the program's bins, and works out which classes can use each.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::frame::smallest;
use super::worth::{CHANGE_MINUTES, Claim};
use crate::diagnose::{Family, Fits, Need};
use crate::policy::NodeGroup;
use crate::pool::{Mode, carved};
use crate::solve::{Item, Problem, SlotClass, SlotClassId, Want};
use crate::units::{Kilobytes, Size};

/// Only so many sizes of request are weighed for one type in one cycle, the most valuable first.
/// The others get their turn as those are served.
const MAX_SIZES: usize = 16;

/// Like nodes, and the demand that they could serve.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct StallKey {
    pub group: usize,
    pub total: Size,
    /// For each type, or once if the group has none: its family and the least disk it would have.
    pub slots: Vec<(Family, Kilobytes)>,
    /// The most disk that one slot could be given.
    pub disk: Kilobytes,
}

#[derive(Default)]
pub(super) struct Stall {
    /// The types that some class could use, by index, for packing idle room.
    pub packable: Vec<usize>,
    pub menu: usize,
    pub bids: Vec<Bid>,
}

/// The demand for one size that would wait for running jobs to end.
pub(super) struct Bid {
    pub bin: SlotClassId,
    /// `None` where the group has no types.
    pub kind: Option<usize>,
    /// The largest need among its classes.
    pub need: Need,
    /// The least request among them, which is what the gate will admit.
    least: Size,
    /// It needs more disk than a slot has unless the node has few of them.
    pub hungry: bool,
    /// The most valuable of its claims, by index, which stands for them all.
    pub top: usize,
    pub most: u32,
}

/// The program's wants, each with its claim's index.
pub(super) struct Wants {
    pub wants: Vec<Want>,
    pub claims: Vec<usize>,
}

pub(super) struct Market<'m> {
    fits: &'m Fits<'m>,
    pub claims: &'m [Claim<'m>],
    pub problem: Problem,
    /// For each bin, the type of the new slots in it.
    pub kinds: Vec<Option<usize>>,
    /// For each claim, the bins that any of its jobs may use, and those for its pressing ones.
    usable: Vec<[Vec<SlotClassId>; 2]>,
    /// For each family, the claims that match it.
    callers: Vec<Vec<(u32, Need)>>,
    free: FxHashMap<(Family, Need), Option<SlotClassId>>,
    stalls: FxHashMap<StallKey, Rc<Stall>>,
}

impl<'m> Market<'m> {
    pub fn new(fits: &'m Fits<'m>, claims: &'m [Claim<'m>]) -> Self {
        let mut order: Vec<_> = (0..claims.len()).collect();
        order.sort_by(|a, b| claims[*b].top_value().total_cmp(&claims[*a].top_value()));
        let mut callers = vec![Vec::new(); fits.family_count()];
        for claim in order {
            for (family, need) in fits.families(claims[claim].class) {
                callers[family.0].push((claim as u32, need));
            }
        }
        let usable = vec![Default::default(); claims.len()];
        let (problem, kinds, free, stalls) = Default::default();
        Self { fits, claims, problem, kinds, usable, callers, free, stalls }
    }

    fn bin(&mut self, cost: f64, kind: Option<usize>) -> SlotClassId {
        self.problem.slot_classes.push(SlotClass { cost });
        self.kinds.push(kind);
        self.kinds.len() - 1
    }

    fn callers(&self, family: Family) -> impl Iterator<Item = (usize, Need)> {
        self.callers[family.0].iter().map(|(claim, need)| (*claim as usize, *need))
    }

    /// A bin for the claims that pass, if any does.
    fn bin_for(
        &mut self,
        family: Family,
        (cost, kind): (f64, Option<usize>),
        can_use: impl Fn(usize, Need) -> bool,
    ) -> Option<SlotClassId> {
        let users =
            self.callers(family).filter(|(it, need)| can_use(self.claims[*it].class, *need));
        let users: Vec<_> = users.map(|(claim, _)| claim).collect();
        let bin = (!users.is_empty()).then(|| self.bin(cost, kind))?;
        users.into_iter().for_each(|claim| self.usable[claim][0].push(bin));
        Some(bin)
    }

    /// The bin of a static slot that is free now, if any class can use it.
    pub fn free_bin(&mut self, family: Family, slot: Need) -> Option<SlotClassId> {
        if let Some(bin) = self.free.get(&(family, slot)) {
            return *bin;
        }
        let fits = self.fits;
        let bin = self.bin_for(family, (0.0, None), |class, need| {
            need.disk <= slot.disk && fits.matches(class, family, slot.size)
        });
        self.free.insert((family, slot), bin);
        bin
    }

    pub fn stall(&mut self, key: StallKey, group: &NodeGroup) -> Rc<Stall> {
        if let Some(stall) = self.stalls.get(&key) {
            return stall.clone();
        }
        let mut stall = Stall { menu: self.problem.menus.len(), ..Stall::default() };
        if group.mode != Mode::Partitionable {
            self.add_menu(&mut stall, &key, group);
        }
        let mut families: Vec<_> = key.slots.iter().map(|(family, _)| *family).collect();
        families.dedup();
        for family in families {
            self.add_bids(&mut stall, &key, group, family);
        }
        self.stalls.entry(key).or_insert(Rc::new(stall)).clone()
    }

    fn add_menu(&mut self, stall: &mut Stall, key: &StallKey, group: &NodeGroup) {
        let (fits, mut menu) = (self.fits, Vec::new());
        for (index, (kind, (family, disk))) in group.types.iter().zip(&key.slots).enumerate() {
            let slot = Need { size: kind.size, disk: *disk };
            // So that a job is given the smallest type that will do.
            let cost = CHANGE_MINUTES * kind.size.share_of(key.total) / 2.0;
            let serves = |class, need| {
                kind.size.fits_in(key.total) && fits.serves(class, *family, need, slot)
            };
            if let Some(bin) = self.bin_for(*family, (cost, Some(index)), serves) {
                menu.push(Item { slot_class: bin, size: kind.size });
                stall.packable.push(index);
            }
        }
        self.problem.menus.push(menu);
    }

    fn add_bids(&mut self, stall: &mut Stall, key: &StallKey, group: &NodeGroup, family: Family) {
        let holds = group.mode == Mode::Partitionable;
        let least_disk = key.slots.iter().map(|(_, disk)| *disk).min().unwrap_or_default();
        for at in 0..self.callers[family.0].len() {
            let (index, need) = self.callers[family.0][at];
            let (index, claim) = (index as usize, &self.claims[index as usize]);
            if (claim.pressing == 0 && need.disk <= least_disk) || need.disk > key.disk {
                continue;
            }
            let kind = smallest(&group.types, key.total, |kind| {
                need.size.fits_in(kind.size)
                    && group.max_of(&kind.name) > 0
                    && (holds || self.fits.matches(claim.class, family, kind.size))
            });
            let (slot_family, disk) = key.slots[kind.unwrap_or(0)];
            let need = if holds { Need { size: carved(need.size), ..need } } else { need };
            let hungry = need.disk > disk;
            let has_type =
                kind.is_some() || (group.types.is_empty() && need.size.fits_in(key.total));
            if !has_type || slot_family != family || (hungry && group.mode != Mode::Static) {
                continue;
            }
            // The least of 8 cores with 2 GB and 1 core with 16 GB would admit any small job.
            let request = claim.request;
            let is_same = |bid: &Bid| {
                (bid.kind, bid.hungry) == (kind, hungry)
                    && (bid.least.fits_in(request) || request.fits_in(bid.least))
                    && (kind.is_some() || bid.need.size == need.size)
            };
            let at = match stall.bids.iter().position(is_same) {
                Some(at) => at,
                None if stall.bids.iter().filter(|it| it.kind == kind).count() >= MAX_SIZES => {
                    continue;
                }
                None => {
                    let bin = self.bin(CHANGE_MINUTES, kind);
                    stall.bids.push(Bid {
                        bin,
                        kind,
                        need,
                        least: request,
                        hungry,
                        top: index,
                        most: 0,
                    });
                    stall.bids.len() - 1
                }
            };
            let bid = &mut stall.bids[at];
            bid.least = bid.least.min_each(request);
            bid.need = Need {
                size: bid.need.size.max_each(need.size),
                disk: bid.need.disk.max(need.disk),
            };
            // Idle nodes have no other way to serve a hungry class, pressing or not.
            let count =
                if hungry { claim.tiers.iter().map(|it| it.count).sum() } else { claim.pressing };
            bid.most = bid.most.saturating_add(count);
            self.usable[index][usize::from(!hungry)].push(bid.bin);
        }
    }

    /// For each claim, whether any node offers room that it could wait for, or take idle.
    pub fn has_offers(&self) -> Vec<bool> {
        let mut offered = vec![false; self.kinds.len()];
        for offer in self.problem.nodes.iter().flat_map(|offers| &offers[1..]) {
            match &offer.supply {
                crate::solve::Supply::Fixed(slots) => {
                    slots.iter().for_each(|(bin, _)| offered[*bin] = true)
                }
                crate::solve::Supply::Pack { menu, .. } => {
                    self.problem.menus[*menu]
                        .iter()
                        .for_each(|item| offered[item.slot_class] = true);
                }
            }
        }
        self.usable.iter().map(|lists| lists.iter().flatten().any(|bin| offered[*bin])).collect()
    }

    /// For each claim, whether any node that may change could hold it.
    pub fn has_bids(&self) -> Vec<bool> {
        self.usable.iter().map(|[_, pressing]| !pressing.is_empty()).collect()
    }

    pub fn wants(&self, is_parallel: impl Fn(usize) -> bool) -> Wants {
        let mut lists = rustc_hash::FxHashSet::<Arc<[SlotClassId]>>::default();
        let mut shared = |bins: &[SlotClassId]| {
            lists.get(bins).cloned().unwrap_or_else(|| {
                let list = Arc::<[SlotClassId]>::from(bins);
                lists.insert(list.clone());
                list
            })
        };
        let (mut wants, mut claims) = (Vec::new(), Vec::new());
        for (index, (claim, [any, pressing])) in self.claims.iter().zip(&self.usable).enumerate() {
            let mut both = [&any[..], pressing].concat();
            both.sort();
            let lists = [shared(any), shared(&both)];
            for tier in &claim.tiers {
                let bins = lists[usize::from(tier.pressing)].clone();
                if !bins.is_empty() {
                    let all_or_none = is_parallel(claim.class);
                    wants.push(Want {
                        count: tier.count,
                        value: tier.value,
                        slot_classes: bins,
                        all_or_none,
                    });
                    claims.push(index);
                }
            }
        }
        Wants { wants, claims }
    }
}
