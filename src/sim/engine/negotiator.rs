//! Matchmaking: users in fair-share order, and for each job the slot that fits it best.

use std::ops::Bound::{Excluded, Unbounded};

use super::{Engine, Offer, ads};
use crate::pool::SlotKind;
use crate::sim::inputs::Ask;
use crate::sim::workload::{ClassId, UserId};
use crate::units::{Kilobytes, Size};

/// A user's first match in a spin may pass their limit, if the pie has about that much left.
const ROUNDING: f64 = 0.99;

/// How a user's turn ended.
struct Turn {
    matched: bool,
    /// The user's share stopped them, so they are in the next spin.
    wants_more: bool,
}

impl Engine {
    /// Shares the pool among the users with idle jobs, in inverse proportion to their priorities.
    /// Whoever cannot use their share drops out, and the pie is spun again for the rest.
    pub(super) fn negotiate(&mut self) {
        self.cycle += 1;
        let priority = |user: &UserId| (self.queue.priority(*user, self.now), *user);
        let mut users: Vec<_> = self.queue.active.iter().map(priority).collect();
        users.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut pie = self.weights.iter().map(|cores| u64::from(*cores)).sum::<u64>() as f64;
        while !users.is_empty() && !self.offers.is_empty() {
            let shares: f64 = users.iter().map(|(priority, _)| priority.recip()).sum();
            let limit = |(priority, user): &(f64, UserId)| {
                (pie / priority / shares - f64::from(self.queue.users[*user].using.0)).max(0.0)
            };
            let limits: Vec<f64> = users.iter().map(limit).collect();
            let mut pie_left = limits.iter().sum();
            let mut limits = limits.into_iter();
            let mut moved = false;
            users.retain(|(_, user)| {
                let turn = self.take_turn(*user, limits.next().unwrap_or(0.0), &mut pie_left);
                moved |= turn.matched || !turn.wants_more;
                if !turn.wants_more {
                    pie -= f64::from(self.queue.users[*user].using.0);
                }
                turn.wants_more
            });
            if !moved {
                break;
            }
        }
    }

    fn take_turn(&mut self, user: UserId, limit: f64, pie_left: &mut f64) -> Turn {
        let workload = self.workload.clone();
        let (mut used, mut wants_more) = (0.0, false);
        let mut after = Unbounded;
        while let Some(&head) = self.queue.users[user].heads.range((after, Unbounded)).next() {
            if used >= limit {
                wants_more = true;
                break;
            }
            let class = &workload.classes[head.1];
            // Offers only shrink during a cycle, so a refusal stands for the rest of it.
            let is_hopeless = self.too_large[class.twin].max(self.refused[head.1]) == self.cycle;
            let Some(offers) = (!is_hopeless).then(|| self.find(&class.ask, head.1)).flatten()
            else {
                // A gate may refuse one submitter and admit the next, so only size speaks for twins.
                if !is_hopeless && self.large_enough(class.ask.request).next().is_none() {
                    self.too_large[class.twin] = self.cycle;
                }
                self.refused[head.1] = self.cycle;
                after = Excluded(head);
                continue;
            };
            let cores = |offer: &Offer| {
                let slot = &self.nodes[offer.node].slots[offer.slot];
                f64::from(slot.portion(slot.size, &class.ask).0.cpus.0)
            };
            let cost: f64 = offers.iter().map(cores).sum();
            if used + cost > limit && (used > 0.0 || *pie_left < ROUNDING * cost) {
                (wants_more, after) = (true, Excluded(head));
                continue;
            }
            used += cost;
            *pie_left -= cost;
            self.queue.pop(head);
            offers.into_iter().for_each(|offer| self.open_claim(offer, head.0));
        }
        Turn { matched: used > 0.0, wants_more }
    }

    /// The offers that have the request's cores and memory, in the negotiator's order.
    fn large_enough(&self, request: Size) -> impl Iterator<Item = Offer> {
        let from = |size| self.offers.range(Offer { size, node: 0, slot: 0 }..);
        let mut offers = from(request);
        std::iter::from_fn(move || {
            loop {
                let offer = *offers.next()?;
                if offer.size.memory >= request.memory {
                    return Some(offer);
                }
                offers = from(Size { cpus: offer.size.cpus, ..request });
            }
        })
    }

    /// The slots on which the job would start: one, or as many as a parallel job needs.
    fn find(&self, ask: &Ask, class: ClassId) -> Option<Vec<Offer>> {
        let wanted = ask.parallel.unwrap_or(1) as usize;
        let mut found = Vec::with_capacity(wanted);
        for offer in self.large_enough(ask.request) {
            let slot = &self.nodes[offer.node].slots[offer.slot];
            let (mut left, mut disk) = (slot.size, slot.disk);
            while self.matches(offer.node, offer.slot, (left, disk), class) {
                found.push(offer);
                if found.len() >= wanted {
                    return Some(found);
                }
                if slot.kind == SlotKind::Static {
                    break;
                }
                let taken = slot.portion(left, ask);
                (left, disk) = (left - taken.0, disk - taken.1);
            }
        }
        None
    }

    /// Whether a job of the class may start in so much of a slot.
    pub(super) fn matches(
        &self,
        node: usize,
        slot: usize,
        (size, disk): (Size, Kilobytes),
        class: ClassId,
    ) -> bool {
        let (startd, ask) = (&self.nodes[node], &self.workload.classes[class].ask);
        // The stock ads test size and nothing else, so only other ads need evaluating.
        let stock = ask.attributes.is_none() && startd.machine.attributes.is_none();
        let profile = &self.profiles.ads[startd.profile];
        ask.request.fits_in(size)
            && ask.disk <= disk
            && (ask.parallel.is_none() || startd.dedicated.is_some())
            && startd.admits(&startd.slots[slot], size, ask, self.now)
            && (stock || ads::agree(&ads::job(ask), profile, size, disk, self.now))
    }
}
