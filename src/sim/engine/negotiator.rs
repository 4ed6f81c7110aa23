//! One negotiation cycle, after HTCondor's `matchmaker.cpp`: groups in order of starvation, their
//! submitters in fair-share order, and for each job the slot that fits it best.

use std::collections::VecDeque;
use std::ops::Bound::{Excluded, Unbounded};

use super::quotas::{self, Share};
use super::{Engine, Offer, ads};
use crate::pool::SlotKind;
use crate::resources::Resources;
use crate::sim::inputs::Ask;
use crate::sim::negotiation::{ConfigQuota, Filling, GroupId, ROOT};
use crate::sim::workload::{ClassId, JobId, UserId};
use crate::units::{Kilobytes, Size};

/// `GROUP_QUOTA_MAX_ALLOCATION_ROUNDS`.
const ALLOCATION_ROUNDS: usize = 3;

/// What the negotiator keeps for one cycle.
struct Cycle {
    /// The cores charged to each user. A partitionable slot counts whole once it is matched.
    charged: Vec<f64>,
    /// The partitionable slots that were matched, and to whom.
    matched: VecDeque<(Offer, UserId)>,
}

/// The most that one submitter may be given in one spin.
#[derive(Clone, Copy)]
struct Limit {
    /// No job is tried once so many cores have been given.
    stop: f64,
    /// Only the first match may pass this.
    most: f64,
}

impl Engine {
    /// The cores of all open slots.
    pub(super) fn pie(&self) -> f64 {
        self.weights.iter().map(|cores| u64::from(*cores)).sum::<u64>() as f64
    }

    pub(super) fn negotiate(&mut self) {
        self.cycle += 1;
        if self.can_match() {
            let charged = self.queue.users.iter().map(|user| f64::from(user.using.0)).collect();
            let mut cycle = Cycle { charged, matched: VecDeque::new() };
            match self.groups.tree.has_groups() {
                true => self.share_among_groups(&mut cycle),
                false => self.spin(&mut cycle, ROOT, self.pie()),
            }
            self.fill(cycle.matched);
        }
        self.note_backlogs();
    }

    /// Most cycles of a busy pool match nothing, and need not work out anyone's share.
    fn can_match(&mut self) -> bool {
        let mut after = Unbounded;
        while let Some(&user) = self.queue.active.range((after, Unbounded)).next() {
            if self.next_match(user, None).is_some() {
                return true;
            }
            after = Excluded(user);
        }
        false
    }

    /// What a group cannot match in one round is surplus to the others in the next.
    fn share_among_groups(&mut self, cycle: &mut Cycle) {
        let (tree, pie) = (self.groups.tree.clone(), self.pie());
        let mut shares = quotas::assign(&tree, pie);
        let requests = self.groups.sums(|user| self.requested(user));
        shares.iter_mut().zip(requests).for_each(|(share, cores)| share.requested = cores);
        for _ in 0..ALLOCATION_ROUNDS {
            quotas::allocate(&tree, &mut shares, ROOT);
            if tree.groups[ROOT].regroups {
                (shares[ROOT].quota, shares[ROOT].allocated) = (pie, pie);
            }
            let using = self.groups.sums(|user| cycle.charged[user]);
            // The default `GROUP_SORT_EXPR`.
            let fullness = |group: &GroupId| match shares[*group].quota {
                _ if *group == ROOT => f64::INFINITY,
                0.0 => f64::MAX,
                quota => using[*group] / quota,
            };
            let mut order: Vec<_> =
                (0..shares.len()).filter(|group| shares[*group].allocated > 0.0).collect();
            order.sort_by(|a, b| fullness(a).total_cmp(&fullness(b)));
            for group in order {
                let cores = self.allowed(cycle, &shares, group, using[group]);
                self.spin(cycle, group, cores.floor().min(pie));
            }
            let mut short = false;
            for (share, using) in shares.iter_mut().zip(self.groups.sums(|it| cycle.charged[it])) {
                let is_short = using < share.allocated;
                share.requested = if is_short { using } else { share.requested + share.allocated };
                short |= is_short;
            }
            if !short {
                break;
            }
        }
    }

    /// The cores that a group may have, within the quota of each group above it that takes no surplus.
    fn allowed(&self, cycle: &Cycle, shares: &[Share], group: GroupId, using: f64) -> f64 {
        let tree = &self.groups.tree;
        let subtrees = self.groups.subtree_sums(|user| cycle.charged[user]);
        let bound = |above: GroupId| {
            let quota = match tree.groups[above].quota {
                ConfigQuota::Cores(cores) => cores,
                ConfigQuota::Fraction(_) => shares[above].subtree_quota,
            };
            using + (quota - subtrees[above]).max(0.0)
        };
        let binding =
            tree.lineage(group).filter(|it| tree.strict && !tree.groups[*it].accepts_surplus);
        binding.map(bound).fold(shares[group].allocated.max(shares[group].quota), f64::min)
    }

    /// Shares so many cores among a group's submitters, in inverse proportion to their priorities.
    /// Whoever cannot use their share drops out, and the pie is spun again for the rest.
    fn spin(&mut self, cycle: &mut Cycle, group: GroupId, pie: f64) {
        let tree = self.groups.tree.clone();
        let is_member = |user: &&UserId| {
            let own = self.groups.of_user[**user];
            own == group || (group == ROOT && tree.groups[own].regroups)
        };
        let priority = |user: &UserId| (self.queue.priority(*user, self.now), *user);
        let mut users: Vec<_> = self.queue.present.iter().filter(is_member).map(priority).collect();
        users.sort_by(|a, b| a.0.total_cmp(&b.0));
        let has_quota = tree.has_groups() && !(group == ROOT && tree.groups[ROOT].regroups);
        let room = |engine: &Self, cycle: &Cycle| match has_quota {
            true => {
                pie - engine.groups.members[group].iter().map(|it| cycle.charged[*it]).sum::<f64>()
            }
            false => f64::INFINITY,
        };
        let mut is_first = true;
        while !users.is_empty() && !self.offers.is_empty() {
            let most = room(self, cycle);
            if most <= 0.0 {
                break;
            }
            let shares: f64 = users.iter().map(|(priority, _)| priority.recip()).sum();
            let limit = |cycle: &Cycle, (priority, user): &(f64, UserId)| {
                (pie / priority / shares - cycle.charged[*user]).max(0.0)
            };
            let before = (users.iter().map(|user| limit(cycle, user)).sum::<f64>(), users.len());
            let mut pie_left = before.0;
            users.retain(|user| {
                if !is_first && room(self, cycle) <= 0.0 {
                    return true;
                }
                let own = limit(cycle, user);
                let limit = Limit { stop: own.min(pie_left), most: own.min(most) };
                self.take_turn(cycle, user.1, limit, &mut pie_left)
            });
            if (pie_left, users.len()) == before {
                break;
            }
            is_first = false;
        }
    }

    /// Returns whether the user's share stopped them, so that they are in the next spin.
    fn take_turn(&mut self, cycle: &mut Cycle, user: UserId, limit: Limit, pie: &mut f64) -> bool {
        if self.queue.users[user].heads.is_empty() {
            return false;
        }
        let (mut used, mut limited, mut after) = (0.0, false, None);
        while used < limit.stop {
            let Some((head, offers)) = self.next_match(user, after) else { return limited };
            // The class's next job is a later one.
            after = Some(head);
            let ask = &self.workload.classes[head.1].ask;
            let filling = self.groups.tree.filling;
            let is_whole = filling != Filling::Consumption && ask.parallel.is_none();
            let cores = |offer: &Offer| {
                let slot = &self.nodes[offer.node].slots[offer.slot];
                f64::from(if is_whole { slot.size } else { slot.portion(slot.size, ask).0 }.cpus.0)
            };
            let cost: f64 = offers.iter().map(cores).sum();
            if used > 0.0 && used + cost > limit.most {
                limited = true;
                continue;
            }
            used += cost;
            *pie -= cost;
            cycle.charged[user] += cost;
            self.queue.pop(head);
            for offer in offers {
                self.open_claim(offer, head.0);
                if is_whole && self.nodes[offer.node].slots[offer.slot].kind != SlotKind::Static {
                    while filling == Filling::DepthFirst && self.use_leftovers(offer, user) {}
                    self.list(offer.node, offer.slot, None);
                    cycle.matched.push_back((offer, user));
                }
            }
        }
        true
    }

    /// The schedds claim what is left of their slots, a job at a time and all slots side by side.
    /// What they cannot use is on offer again in the next cycle.
    fn fill(&mut self, mut matched: VecDeque<(Offer, UserId)>) {
        while let Some((offer, user)) = matched.pop_front() {
            if self.use_leftovers(offer, user) {
                matched.push_back((offer, user));
            } else {
                self.relist_slot(offer.node, offer.slot);
            }
        }
    }

    /// Starts one more of the user's jobs in the slot, if any fits.
    fn use_leftovers(&mut self, offer: Offer, user: UserId) -> bool {
        let slot = &self.nodes[offer.node].slots[offer.slot];
        let Some(head) = self.oldest_for(user, offer.node, offer.slot, (slot.size, slot.disk))
        else {
            return false;
        };
        self.queue.pop(head);
        self.open_claim(offer, head.0);
        true
    }

    /// The job that a schedd would itself start in so much of a slot.
    pub(super) fn oldest_for(
        &self,
        user: UserId,
        node: usize,
        slot: usize,
        room: (Size, Kilobytes),
    ) -> Option<(JobId, ClassId)> {
        self.queue.users[user].heads.fitting(room.0, None).find(|&(_, class)| {
            self.workload.classes[class].ask.parallel.is_none()
                && self.matches(node, slot, room, class)
        })
    }

    /// The user's oldest job past `after` that some slots on offer would take, and those slots.
    fn next_match(
        &mut self,
        user: UserId,
        after: Option<(JobId, ClassId)>,
    ) -> Option<((JobId, ClassId), Vec<Offer>)> {
        if self.widest.0 != self.cycle {
            let sizes = self.offers.iter().map(|offer| offer.size);
            self.widest = (self.cycle, sizes.fold(Size::ZERO, Size::max_each));
        }
        for head in self.queue.users[user].heads.fitting(self.widest.1, after) {
            // Offers only shrink during a cycle, so a refusal stands for the rest of it.
            if self.refused[head.1] != self.cycle {
                match self.find(&self.workload.classes[head.1].ask, head.1) {
                    Some(offers) => return Some((head, offers)),
                    None => self.refused[head.1] = self.cycle,
                }
            }
        }
        None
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
        let mut found = Vec::new();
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
    fn matches(
        &self,
        node: usize,
        slot: usize,
        (size, disk): (Size, Kilobytes),
        class: ClassId,
    ) -> bool {
        let (startd, ask) = (&self.nodes[node], &self.workload.classes[class].ask);
        // The stock ads test size and nothing else, so only other ads need evaluating.
        let stock = ask.attributes.is_none() && startd.machine.attributes.is_none();
        let profile = &self.profiles[startd.profile];
        ask.request.fits_in(size)
            && ask.disk <= disk
            && (ask.parallel.is_none() || startd.dedicated.is_some())
            && startd.admits(&startd.slots[slot], Resources::new(size, disk), ask, self.now)
            && (stock || ads::agree(&ads::job(ask), profile, size, disk, self.now))
    }
}
