//! What the pool has and what it could have, by family, with like slots counted together.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Family, Fits, Need};
use crate::pool::{
    Admission, Mode, Node, Pass, ProfileId, Restrictions, Slot, SlotKind, SlotState, Snapshot,
};
use crate::resources::{GpuSet, Offer, Resources};
use crate::units::{Kilobytes, Size};

/// The states that a slot passes through on its way into a claim and out of it.
const IN_USE: [&str; 2] = ["Matched", "Preempting"];

pub(super) struct Inventory {
    /// A slot is in its family's, and in that of the family's pool.
    pub families: Vec<Stock>,
    /// Each kind of machine once, with its own family.
    pub hardware: Vec<Hardware>,
}

#[derive(Default)]
pub(super) struct Stock {
    pub fixed: Vec<Like>,
    /// Each has its parent's free disk too, since its own is cut to its job.
    pub dynamic: Vec<Like>,
    pub leftovers: Vec<Like>,
    /// Places in [`Inventory::hardware`].
    pub hardware: Vec<usize>,
    best: OnceCell<[Vec<usize>; 2]>,
}

/// Slots that differ in nothing but their disk.
pub(super) struct Like {
    pub kind: Kind,
    /// The one with the most disk: its node, and its own profile.
    pub node: usize,
    pub profile: ProfileId,
    /// The node of the free one with the most disk, and that of the one with the most in one part.
    pub free_node: usize,
    pub part_node: usize,
    most_free_disk: Option<Kilobytes>,
    /// The disk of each, in order.
    free: Vec<Kilobytes>,
    busy: Vec<Kilobytes>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    pub offer: Offer,
    pub hardware: usize,
    pub admission: Admission,
    /// The slot's state, if it is neither free nor in a job's use.
    pub closed: Option<Arc<str>>,
    /// The slot's profile, where the jobs that it ranks pass.
    pub ranks_by: Option<ProfileId>,
    /// For a partitionable slot: in each resource, the most that it or any of its dynamic slots has,
    /// and the GPUs of each of those.
    pub largest_part: Resources,
    pub part_gpus: Vec<GpuSet>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Hardware {
    pub family: Family,
    pub group: Option<usize>,
    /// The most that one slot could have.
    pub total: Offer,
    /// A partitionable slot, when it is empty.
    pub empty: Option<Offer>,
    pub is_backfill: bool,
    pub away: Option<&'static str>,
    /// The first of those that have the most disk.
    pub node: usize,
    pub profile: ProfileId,
    /// Of nodes.
    pub count: u32,
}

/// The partitionable slot that room is reserved in, with its whole size: the node's largest.
pub fn partitionable_slot(node: &Node) -> Option<(&Slot, Size)> {
    let parents = node.slots.iter().rev().filter_map(|slot| match slot.kind {
        SlotKind::Partitionable { whole } => Some((slot, whole)),
        _ => None,
    });
    parents.max_by_key(|(_, whole)| whole.memory)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Shelf {
    Fixed,
    Dynamic,
    Leftovers,
}

struct Builder<'a> {
    fits: &'a Fits<'a>,
    inventory: Inventory,
    likes: FxHashMap<(Family, Shelf, Kind), usize>,
    /// Each one's place, and the last node that was counted for it.
    machines: FxHashMap<Hardware, (usize, Option<usize>)>,
}

/// One node, with its place in the snapshot.
#[derive(Clone, Copy)]
struct At<'a> {
    place: usize,
    node: &'a Node,
    group: Option<usize>,
    restrictions: &'a Restrictions,
    is_backfill: bool,
}

impl Inventory {
    pub fn new(snapshot: &Snapshot, groups: &[Option<usize>], fits: &Fits<'_>) -> Self {
        let families = (0..fits.family_count()).map(|_| Stock::default()).collect();
        let (inventory, (likes, machines)) =
            (Self { families, hardware: Vec::new() }, Default::default());
        let mut builder = Builder { fits, inventory, likes, machines };
        for (place, (node, &group)) in snapshot.nodes.iter().zip(groups).enumerate() {
            let restrictions = &node.restrictions(snapshot.now);
            for (slots, is_backfill) in [(&node.slots, false), (&node.backfill, true)] {
                builder.add_all(At { place, node, group, restrictions, is_backfill }, slots);
            }
        }
        for stock in &mut builder.inventory.families {
            for like in stock.fixed.iter_mut().chain(&mut stock.dynamic).chain(&mut stock.leftovers)
            {
                like.free.sort_unstable();
                like.busy.sort_unstable();
            }
        }
        builder.inventory
    }
}

impl Builder<'_> {
    fn add_all(&mut self, at: At<'_>, mut slots: &[Slot]) {
        let mut last: Option<(&Slot, usize)> = None;
        while let Some(slot) = slots.split_off_first() {
            if let SlotKind::Partitionable { .. } = slot.kind {
                let is_child = |it: &&Slot| it.id == slot.id && it.kind == SlotKind::Dynamic;
                let children;
                (children, slots) = slots.split_at(slots.iter().take_while(is_child).count());
                self.add_partitionable(at, slot, children);
                continue;
            }
            // An overlay's slots keep their shares of the disk, and any other node's are made anew.
            let overlay = at.node.gate().is_some_and(|gate| gate.mode == Mode::Overlay);
            let is_alike =
                |it: &Slot| it.profile == slot.profile && (!overlay || it.size == slot.size);
            let hardware = last.filter(|it| is_alike(it.0)).map(|it| it.1).unwrap_or_else(|| {
                let all = if overlay { slot.resources() } else { at.node.resources() };
                let total = all.max_each(&slot.resources()).with_size(at.node.total);
                self.hardware(at, slot, total.into(), None)
            });
            last = Some((slot, hardware));
            if at.node.is_open(slot) {
                let shelf =
                    if slot.kind == SlotKind::Static { Shelf::Fixed } else { Shelf::Dynamic };
                self.add(at, shelf, Kind::of(at, slot, slot.offer(), hardware), slot, 1);
            }
        }
    }

    fn add_partitionable(&mut self, at: At<'_>, parent: &Slot, children: &[Slot]) {
        let (now, empty) = parent.now_and_empty(children.iter());
        let total = Offer { has: empty.has.with_size(at.node.total), ..empty };
        let hardware = self.hardware(at, parent, total, Some(empty));
        let is_alike = |a: &Slot, b: &Slot| {
            let in_use = |it: &Slot| !matches!(it.state, SlotState::Other(_));
            (a.size, a.disk, &a.custom, a.gpus) == (b.size, b.disk, &b.custom, b.gpus)
                && in_use(a)
                && in_use(b)
        };
        let mut left = Kind::of(at, parent, now, hardware);
        (left.largest_part, left.part_gpus) = (parent.resources(), vec![parent.gpus]);
        for alike in children.chunk_by(is_alike) {
            let (child, mut offer) = (&alike[0], alike[0].offer());
            left.largest_part = left.largest_part.max_each(&offer.has);
            left.part_gpus.extend((!child.gpus.is_empty()).then_some(child.gpus));
            offer.has.disk = offer.has.disk + parent.disk;
            self.add(at, Shelf::Dynamic, Kind::of(at, child, offer, hardware), child, alike.len());
        }
        self.add(at, Shelf::Leftovers, left, parent, 1);
    }

    fn hardware(&mut self, at: At<'_>, slot: &Slot, total: Offer, empty: Option<Offer>) -> usize {
        let (family, At { group, is_backfill, .. }) = (self.fits.family(at.node, slot.profile), at);
        let (away, node, profile) = (at.node.away, at.place, slot.profile);
        let own =
            Hardware { family, group, total, empty, is_backfill, away, node, profile, count: 0 };
        let mut key = Hardware { node: 0, profile: 0, ..own.clone() };
        key.empty.iter_mut().chain([&mut key.total]).for_each(|it| it.has.disk = Kilobytes(0));
        let Inventory { families, hardware } = &mut self.inventory;
        let (place, counted) = self.machines.entry(key).or_insert_with(|| {
            let stocks = stocks(self.fits, family).filter(|_| away.is_none());
            stocks.for_each(|it| families[it.0].hardware.push(hardware.len()));
            hardware.push(own.clone());
            (hardware.len() - 1, None)
        });
        let known = &mut hardware[*place];
        let count = known.count + u32::from(counted.replace(node) != Some(node));
        if own.total.has.disk > known.total.has.disk {
            *known = own;
        }
        known.count = count;
        *place
    }

    fn add(&mut self, at: At<'_>, shelf: Shelf, mut kind: Kind, slot: &Slot, count: usize) {
        let disk = std::mem::take(&mut kind.offer.has.disk);
        let part_disk = std::mem::take(&mut kind.largest_part.disk);
        let family = self.inventory.hardware[kind.hardware].family;
        for family in stocks(self.fits, family).filter(|_| at.node.away.is_none()) {
            let stock = &mut self.inventory.families[family.0];
            let likes = match shelf {
                Shelf::Fixed => &mut stock.fixed,
                Shelf::Dynamic => &mut stock.dynamic,
                Shelf::Leftovers => &mut stock.leftovers,
            };
            let place = *self.likes.entry((family, shelf, kind.clone())).or_insert_with(|| {
                let (free, busy) = Default::default();
                likes.push(Like {
                    kind: kind.clone(),
                    node: at.place,
                    profile: slot.profile,
                    free_node: at.place,
                    part_node: at.place,
                    most_free_disk: None,
                    free,
                    busy,
                });
                likes.len() - 1
            });
            let like = &mut likes[place];
            if disk > like.kind.offer.has.disk {
                (like.kind.offer.has.disk, like.node, like.profile) =
                    (disk, at.place, slot.profile);
            }
            if part_disk > like.kind.largest_part.disk {
                (like.kind.largest_part.disk, like.part_node) = (part_disk, at.place);
            }
            let is_free = slot.is_free() && shelf != Shelf::Dynamic;
            if is_free && Some(disk) > like.most_free_disk {
                (like.most_free_disk, like.free_node) = (Some(disk), at.place);
            }
            let disks = if is_free { &mut like.free } else { &mut like.busy };
            disks.extend(std::iter::repeat_n(disk, count));
        }
    }
}

fn stocks(fits: &Fits<'_>, family: Family) -> impl Iterator<Item = Family> + use<> {
    [family].into_iter().chain(Some(fits.pool(family)).filter(|pool| *pool != family))
}

impl Kind {
    fn of(at: At<'_>, slot: &Slot, offer: Offer, hardware: usize) -> Self {
        let admission = match slot.is_free() && slot.kind != SlotKind::Dynamic {
            true => at.restrictions.admission(slot.id, slot.kind, slot.size).clone(),
            false => Admission::Open,
        };
        let ranks_by = admission.passes().contains(&Pass::Ranked).then_some(slot.profile);
        let (largest_part, part_gpus) = Default::default();
        let closed = match &slot.state {
            SlotState::Other(state) if !IN_USE.iter().any(|it| state.eq_ignore_ascii_case(it)) => {
                Some(state.clone())
            }
            _ => None,
        };
        Self { offer, hardware, admission, closed, ranks_by, largest_part, part_gpus }
    }

    /// [`Kind::largest_part`], of which only the GPUs count that a job with this need can use.
    pub fn largest_part_for(&self, need: &Need) -> Resources {
        let mut part = self.largest_part.clone();
        if !need.unfit.is_empty() {
            part.size.gpus.0 =
                self.part_gpus.iter().map(|it| (*it - need.unfit).len()).max().unwrap_or(0);
        }
        part
    }
}

impl Like {
    /// How many are free and have so much disk, and how many are not free and have.
    pub fn counts(&self, disk: Kilobytes) -> (u32, u32) {
        let count = |all: &[Kilobytes]| (all.len() - all.partition_point(|it| *it < disk)) as u32;
        (count(&self.free), count(&self.busy))
    }

    /// The free one that has the most disk, if any is free.
    pub fn best_free(&self) -> Option<Offer> {
        let offer = &self.kind.offer;
        Some(Offer { has: offer.has.with_disk(self.most_free_disk?), ..*offer })
    }
}

impl Stock {
    /// The free leftovers than which no other has as much of everything. If none of these is large
    /// enough for a job, no other is.
    pub fn best_leftovers(&self) -> impl Iterator<Item = &Like> {
        self.best()[0].iter().map(|at| &self.leftovers[*at])
    }

    /// The same, by their largest parts, whether they are free or not.
    pub fn best_parts(&self) -> impl Iterator<Item = &Like> {
        self.best()[1].iter().map(|at| &self.leftovers[*at])
    }

    fn best(&self) -> &[Vec<usize>; 2] {
        self.best.get_or_init(|| {
            let all = || self.leftovers.iter().enumerate();
            let free = all().filter_map(|(at, it)| it.best_free().map(|it| (at, it.has, it.gpus)));
            let parts =
                all().map(|(at, it)| (at, it.kind.largest_part.clone(), &it.kind.part_gpus));
            [undominated(free.collect()), undominated(parts.collect())]
        })
    }
}

/// Each is a place, what it has, and its GPUs, which must be the same for two to be compared.
fn undominated<G: PartialEq>(mut all: Vec<(usize, Resources, G)>) -> Vec<usize> {
    all.sort_by_key(|(_, has, _)| Reverse((has.size, has.disk)));
    let mut best: Vec<(usize, Resources, G)> = Vec::new();
    for it in all {
        if !best.iter().any(|other| it.1.fits_in(&other.1) && it.2 == other.2) {
            best.push(it);
        }
    }
    best.into_iter().map(|(at, ..)| at).collect()
}
