//! What the pool has and what it could have, by family, and the verdicts that follow.

use rustc_hash::FxHashMap;

use super::finding::{Finding, Nearest, Resource, Shortfall, Why};
use super::matching::TOO_COSTLY;
use super::{Family, Fits, Need};
use crate::policy::{NodeGroup, Policy};
use crate::pool::{Admission, Applicant, Mode, Node, Pass, ProfileId, Slot, SlotKind, Snapshot};
use crate::units::{Kilobytes, NodeName, Size, Time};

pub(super) struct Inventory<'a> {
    snapshot: &'a Snapshot,
    policy: &'a Policy,
    fits: &'a Fits<'a>,
    families: Vec<FamilyInventory>,
}

/// One family's.
#[derive(Clone, Default)]
struct FamilyInventory {
    slots: Vec<SlotCount>,
    leftovers: Vec<Leftover>,
    hardware: Vec<Hardware>,
}

/// Slots of one kind and size.
#[derive(Clone)]
struct SlotCount {
    offer: Need,
    /// The disk of one of them before rounding, to report.
    disk: Kilobytes,
    dynamic: bool,
    gate: SlotGate,
    free: u32,
    busy: u32,
}

#[derive(Clone)]
struct Leftover {
    now: Need,
    /// In each resource, the most that the leftover or any one of its dynamic slots has.
    largest_part: Size,
    usable: bool,
    gate: SlotGate,
}

/// Whom a slot admits, with the first node that has such a slot and the time there.
#[derive(Clone)]
struct SlotGate {
    admission: Admission,
    node: NodeName,
    clock: Time,
    /// The slot's profile, where the jobs that it ranks pass.
    ranks_by: Option<ProfileId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Hardware {
    group: Option<usize>,
    total: Size,
    /// Of its largest partitionable slot.
    whole: Option<Size>,
    /// The most that one slot could have.
    disk: Kilobytes,
}

/// The partitionable slot that room is reserved in, with its whole size: the node's largest.
pub fn partitionable_slot(node: &Node) -> Option<(&Slot, Size)> {
    let parents = node.slots.iter().rev().filter_map(|slot| match slot.kind {
        SlotKind::Partitionable { whole } => Some((slot, whole)),
        _ => None,
    });
    parents.max_by_key(|(_, whole)| whole.memory)
}

impl<'a> Inventory<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        policy: &'a Policy,
        groups: &[Option<usize>],
        fits: &'a Fits<'a>,
    ) -> Self {
        let mut families = vec![FamilyInventory::default(); fits.family_count()];
        let mut counts = FxHashMap::default();
        let mut known = FxHashMap::default();
        for (node, group) in snapshot.nodes.iter().zip(groups) {
            let whole = partitionable_slot(node).map(|(_, whole)| whole);
            let mut last: Option<(&Slot, Family, usize, &Admission)> = None;
            let restrictions = node.restrictions(snapshot.now);
            for slot in &node.slots {
                let free = slot.is_free() && slot.kind != SlotKind::Dynamic;
                let admission = match free {
                    true => restrictions.admission(slot.id, slot.kind, slot.size),
                    false => &Admission::Open,
                };
                let ranks_by = admission.passes().contains(&Pass::Ranked).then_some(slot.profile);
                let gate = || SlotGate {
                    admission: admission.clone(),
                    node: node.name.clone(),
                    clock: node.time_at(snapshot.now),
                    ranks_by,
                };
                let alike = last.filter(|(it, .., its)| {
                    (it.size, it.disk, it.kind, it.profile, *its)
                        == (slot.size, slot.disk, slot.kind, slot.profile, admission)
                });
                let family = alike.map_or_else(|| fits.family(node, slot.profile), |it| it.1);
                let inventory = &mut families[family.0];
                if alike.is_none() && slot.kind != SlotKind::Dynamic {
                    let overlay = node.gate().is_some_and(|gate| gate.mode == Mode::Overlay);
                    let disk = if overlay { slot.disk } else { node.disk.max(slot.disk) };
                    let hardware = Hardware { group: *group, total: node.total, whole, disk };
                    let key = Hardware { disk: fits.disk(node, disk), ..hardware };
                    known.entry((family, key)).or_insert_with(|| {
                        inventory.hardware.push(Hardware { disk: disk.max(key.disk), ..hardware });
                    });
                }
                if let SlotKind::Partitionable { .. } = slot.kind {
                    inventory.leftovers.push(Leftover::new(node, slot, gate(), fits));
                    continue;
                }
                if !node.is_open(slot) {
                    continue;
                }
                let at = alike.map(|it| it.2).unwrap_or_else(|| {
                    let dynamic = slot.kind == SlotKind::Dynamic;
                    // A dynamic slot's disk is cut to its job, and says nothing of the next one's.
                    let disk = fits.disk(node, if dynamic { node.disk } else { slot.disk });
                    let offer = Need { size: slot.size, disk };
                    *counts
                        .entry((family, offer, dynamic, admission.clone(), ranks_by))
                        .or_insert_with(|| {
                            let disk = disk.max(slot.disk);
                            inventory.slots.push(SlotCount {
                                offer,
                                disk,
                                dynamic,
                                gate: gate(),
                                free: 0,
                                busy: 0,
                            });
                            inventory.slots.len() - 1
                        })
                });
                inventory.slots[at].free += u32::from(free);
                inventory.slots[at].busy += u32::from(!free);
                last = Some((slot, family, at, admission));
            }
        }
        Self { snapshot, policy, fits, families }
    }

    fn families(&self, class: usize) -> impl Iterator<Item = (Family, Need, &FamilyInventory)> {
        let families = self.fits.families(class);
        let families = families.map(|(family, need)| (family, need, &self.families[family.0]));
        families.filter(|(.., inventory)| !inventory.hardware.is_empty())
    }

    pub fn finding(&self, class: usize) -> Finding {
        let job = &self.snapshot.classes[class];
        let Some(need) = self.families(class).map(|(_, need, _)| need).min_by_key(|it| it.size)
        else {
            return Finding { why: self.unmatched(class), need: None, free: 0 };
        };
        // A parallel job cannot start on fewer slots than it asks for.
        let enough = if job.parallel.is_some() { job.count() } else { 1 };
        let (mut free, mut busy, mut carvable) = (0_u32, 0_u32, 0_u32);
        let (mut kept, mut kept_on) = (0_u32, None);
        let mut admits = |gate: &SlotGate, left: Size, slots: u32| {
            let ranked = gate.ranks_by.and_then(|it| self.fits.rank(class, it)) > Some(0.0);
            let admitted = gate.admission.admits(Applicant::of(job, ranked), left, gate.clock);
            if !admitted {
                kept = kept.saturating_add(slots);
                kept_on.get_or_insert_with(|| gate.node.clone());
            }
            admitted
        };
        for (family, need, inventory) in self.families(class) {
            for like in inventory.slots.iter().filter(|like| need.disk <= like.offer.disk) {
                let size = like.offer.size;
                let usable = match like.dynamic {
                    true => need.size.fits_in(size),
                    false => self.fits.matches(class, family, size),
                };
                if usable && admits(&like.gate, size, like.free) {
                    free += like.free;
                    busy += like.busy;
                }
            }
            for left in inventory.leftovers.iter().filter(|it| it.usable && need.fits_in(it.now)) {
                let slots = need.size.times_in(left.now.size);
                if admits(&left.gate, left.now.size, slots) {
                    carvable = carvable.saturating_add(slots);
                }
                if carvable >= enough {
                    break;
                }
            }
        }
        let ready = free.saturating_add(carvable);
        let why = if ready >= enough {
            Why::Runnable
        } else if let Some(node) = kept_on.filter(|_| ready.saturating_add(kept) >= enough) {
            Why::KeptOut(node, None)
        } else if ready.saturating_add(kept).saturating_add(busy) >= enough {
            Why::Waiting(ready.saturating_add(kept).saturating_add(busy), self.nearest_free(class))
        } else {
            self.short_of_gpus_alone(class).unwrap_or_else(|| self.too_small(class))
        };
        // A job that no layout could serve has a larger trouble than not being offered.
        let servable =
            matches!(why, Why::Runnable | Why::KeptOut(..) | Why::Waiting(..) | Why::Blocked(_));
        let why = match job.wholly_unoffered().filter(|_| servable) {
            Some(unoffered) => Why::NotOffered(unoffered.why.clone()),
            None => why,
        };
        if self.fits.reach(class).gave_up() {
            return Finding { why: Why::Unknown(TOO_COSTLY.into()), need: None, free: 0 };
        }
        Finding { why, need: Some(need), free }
    }

    fn unmatched(&self, class: usize) -> Why {
        let reach = self.fits.reach(class);
        match (&reach.unknown, &reach.refusal) {
            (Some(cause), _) => Why::Unknown(cause.clone()),
            _ if !reach.accepted.is_empty() && self.snapshot.classes[class].parallel.is_some() => {
                Why::Unmatched("no node that it matches has its DedicatedScheduler".into())
            }
            (None, Some(clause)) => Why::Unmatched(clause.clone()),
            (None, None) => Why::Unmatched("the pool has no slots".into()),
        }
    }

    fn nearest_free(&self, class: usize) -> Option<Shortfall> {
        let mut nearest = Nearest::default();
        for (_, need, inventory) in self.families(class) {
            let counts = inventory.slots.iter().filter(|like| like.free > 0).map(SlotCount::exact);
            let leftovers = inventory.leftovers.iter().filter(|it| it.usable).map(|it| it.now);
            counts.chain(leftovers).for_each(|offer| nearest.consider(need, offer));
        }
        nearest.shortfall().filter(|short| short.offered < short.needed)
    }

    /// Where all else is free and one job has the GPUs, its end is all that is needed.
    fn short_of_gpus_alone(&self, class: usize) -> Option<Why> {
        let gpus = self.snapshot.classes[class].request.gpus;
        let lacks_only_gpus = |need: Need, left: &Leftover| {
            let size = Size { gpus: left.largest_part.gpus, ..left.now.size };
            left.now.size.gpus < gpus && need.fits_in(Need { size, ..left.now })
        };
        let in_family = |(_, need, inventory): (Family, Need, &FamilyInventory)| {
            inventory.leftovers.iter().filter(|left| lacks_only_gpus(need, left)).count()
        };
        let slots: usize = if gpus.0 > 0 { self.families(class).map(in_family).sum() } else { 0 };
        let short = Shortfall { resource: Resource::Gpus, needed: gpus.0.into(), offered: 0 };
        (slots > 0).then_some(Why::Waiting(slots as u32, Some(short)))
    }

    /// No slot is large enough: could a layout make one, or only another policy, or nothing?
    fn too_small(&self, class: usize) -> Why {
        let (mut nodes, mut types) = (Nearest::default(), Nearest::default());
        let mut could_hold = false;
        for (family, need, inventory) in self.families(class) {
            for hardware in &inventory.hardware {
                let node = Need { size: hardware.total, disk: hardware.disk };
                nodes.consider(need, node);
                if !need.fits_in(node) {
                    continue;
                }
                could_hold = true;
                let group = hardware.group.map(|group| &self.policy.groups[group]);
                for offer in group.iter().flat_map(|group| hardware.offers(group)) {
                    let carved = group.is_some_and(|group| group.mode == Mode::Partitionable);
                    if need.fits_in(offer)
                        && (carved || self.fits.matches(class, family, offer.size))
                    {
                        return Why::Blocked(self.nearest_slot(class));
                    }
                    types.consider(need, offer);
                }
            }
        }
        match (could_hold, nodes.shortfall(), types.shortfall()) {
            (false, Some(short), _) => Why::TooLarge(short),
            (.., short) => Why::NoSlotType(short.unwrap_or_else(|| self.nearest_slot(class))),
        }
    }

    fn nearest_slot(&self, class: usize) -> Shortfall {
        let mut nearest = Nearest::default();
        for (_, need, inventory) in self.families(class) {
            let counts = inventory.slots.iter().filter(|like| !like.dynamic).map(SlotCount::exact);
            let parts =
                inventory.leftovers.iter().map(|it| Need { size: it.largest_part, ..it.now });
            let offers = counts.chain(parts).filter(|offer| !need.fits_in(*offer));
            offers.for_each(|offer| nearest.consider(need, offer));
        }
        let needed = self.snapshot.classes[class].request.memory.0;
        let nothing = Shortfall { resource: Resource::Memory, needed, offered: 0 };
        nearest.shortfall().or_else(|| self.nearest_free(class)).unwrap_or(nothing)
    }
}

impl SlotCount {
    fn exact(&self) -> Need {
        Need { disk: self.disk, ..self.offer }
    }
}

impl Leftover {
    fn new(node: &Node, parent: &Slot, gate: SlotGate, fits: &Fits<'_>) -> Self {
        let parts = node.slots.iter().filter(|slot| slot.id == parent.id);
        Self {
            now: Need { size: parent.size, disk: parent.disk.max(fits.disk(node, parent.disk)) },
            largest_part: parts.map(|slot| slot.size).fold(Size::ZERO, Size::max_each),
            usable: parent.is_free(),
            gate,
        }
    }
}

impl Hardware {
    /// The slots that the group could make on it.
    fn offers(&self, group: &NodeGroup) -> impl Iterator<Item = Need> {
        let room = match group.mode {
            Mode::Partitionable => self.whole.unwrap_or_default(),
            Mode::Static | Mode::Overlay => self.total,
        };
        let allowed = group.types.iter().filter(|kind| group.max_of(&kind.name) > 0);
        let sizes = allowed.map(|kind| kind.size).filter(move |size| size.fits_in(room));
        let any_size = group.types.is_empty().then_some(room);
        sizes.chain(any_size).map(|size| Need { size, disk: self.disk })
    }
}
