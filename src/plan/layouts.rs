//! The layouts that one static or overlay node may have, as counts in the order of its types.

use super::nodes::NodeState;
use crate::diagnose::{Family, Fits};
use crate::policy::{Home, NodeGroup};
use crate::pool::{Layout, Mode, Node, Slot, SlotKind, SlotType, carved};
use crate::resources::Resources;
use crate::units::Size;

pub(super) struct Layouts<'a> {
    pub node: &'a Node,
    pub types: &'a [SlotType],
    /// Idle slots can be swapped while the others run.
    pub swaps: bool,
    pub current: Vec<u32>,
    /// It has slots of no type of its group, which any change takes away.
    pub strays: bool,
    pub home: Vec<u32>,
    /// As much of the policy's `min` as the node holds.
    pub min: Vec<u32>,
    pub max: Vec<u32>,
}

impl<'a> Layouts<'a> {
    pub fn new(node: &'a Node, group: &'a NodeGroup) -> Self {
        let types = &group.types[..];
        let mut current = vec![0; types.len()];
        let mut advertised = vec![0; types.len()];
        let mut strays = false;
        for slot in &node.slots {
            match type_of(types, slot) {
                Some(index) => {
                    advertised[index] += 1;
                    current[index] += u32::from(node.is_open(slot));
                }
                None => strays = true,
            }
        }
        let overlay = group.mode == Mode::Overlay;
        let mut max: Vec<_> = types.iter().map(|kind| group.max_of(&kind.name)).collect();
        if overlay && node.gate().is_some() {
            max.iter_mut().zip(advertised).for_each(|(max, there)| *max = there.min(*max));
        }
        let swaps = overlay && !strays;
        let min = vec![0; types.len()];
        let mut layouts = Self { node, types, swaps, current, strays, home: Vec::new(), min, max };
        let mut min = layouts.min.clone();
        layouts.raise(&mut min, &group.min.counts(types), u32::MAX);
        layouts.min = min;
        layouts.home = match group.home {
            Home::AsFound => layouts.current.clone(),
            _ => group.home_counts(node.total),
        };
        layouts.home.iter_mut().zip(&layouts.max).for_each(|(home, max)| *home = (*home).min(*max));
        layouts
    }

    pub fn size(&self, counts: &[u32]) -> Size {
        self.types.iter().zip(counts).map(|(kind, count)| kind.size * *count).sum()
    }

    /// Those of the types that the home layout has.
    pub fn home_sizes(&self) -> Vec<Size> {
        let types = self.types.iter().zip(&self.home);
        types.filter(|(_, count)| **count > 0).map(|(kind, _)| kind.size).collect()
    }

    pub fn room(&self, counts: &[u32]) -> Size {
        self.node.total - self.size(counts)
    }

    pub fn layout(&self, counts: &[u32]) -> Layout {
        Layout::of_counts(counts, self.types)
    }

    /// The least disk and custom resources that a new slot of this type could have. A static node
    /// shares them evenly.
    pub fn least_share(&self, index: usize) -> Resources {
        let own = self.node.slots.iter().find(|slot| type_of(self.types, slot) == Some(index));
        if let Some(slot) = own.filter(|_| self.swaps && self.node.gate().is_some()) {
            return slot.resources().beyond_size();
        }
        let sizes = self.types.iter().map(|kind| kind.size);
        let least = sizes.reduce(Size::min_each).unwrap_or_default();
        self.node.resources().beyond_size().part(least.times_in(self.node.total))
    }

    /// How many slots the node can have if each is to get this `share`.
    pub fn slots_with(&self, share: &Resources) -> u32 {
        share.beyond_size().times_in(&self.node.resources())
    }

    /// Gives the space left to the types in `first`, then to the home types, then to any that
    /// fits, with no more than `most_slots` in all.
    pub fn fill(&self, counts: &mut [u32], first: &[u32], most_slots: u32) {
        let at_home: Vec<_> =
            self.home.iter().map(|it| if *it > 0 { u32::MAX } else { 0 }).collect();
        for wanted in [&self.min, first, &self.home, &at_home, &self.max] {
            self.raise(counts, wanted, most_slots);
        }
    }

    /// Raises each count towards `wanted`, as far as there is room.
    pub fn raise(&self, counts: &mut [u32], wanted: &[u32], most_slots: u32) {
        for (index, kind) in self.types.iter().enumerate() {
            let more = wanted[index].min(self.max[index]).saturating_sub(counts[index]);
            if more > 0 {
                let spare = most_slots.saturating_sub(counts.iter().sum());
                counts[index] += more.min(spare).min(kind.size.times_in(self.room(counts)));
            }
        }
    }
}

pub(super) fn type_of(types: &[SlotType], slot: &Slot) -> Option<usize> {
    types.iter().position(|kind| kind.size == slot.size).filter(|_| slot.kind == SlotKind::Static)
}

/// The type that takes the least of a node, among those that will do.
pub(super) fn smallest(
    types: &[SlotType],
    node: Size,
    mut will_do: impl FnMut(&SlotType) -> bool,
) -> Option<usize> {
    let key = |index: &usize| (types[*index].size.share_of(node), types[*index].size);
    let fitting =
        (0..types.len()).filter(|it| types[*it].size.fits_in(node) && will_do(&types[*it]));
    fitting.min_by(|a, b| key(a).0.total_cmp(&key(b).0).then(key(a).1.cmp(&key(b).1)))
}

/// Whether the slot runs a job that a smaller type would have held.
pub(super) fn is_misfit(types: &[SlotType], slot: &Slot) -> bool {
    slot.kind == SlotKind::Static
        && slot.running().is_some_and(|running| {
            let smaller = |size: Size| size != slot.size && size.fits_in(slot.size);
            types.iter().any(|kind| smaller(kind.size) && running.request.fits_in(kind.size))
        })
}

/// The family of the node's slots of this size, or of the ones that it would make.
pub(super) fn family_of(fits: &Fits<'_>, node: &Node, size: Size) -> Option<Family> {
    let sample = node.slots.iter().find(|slot| slot.size == size).or(node.slots.first())?;
    Some(fits.family(node, sample.profile))
}

/// Room for `count` jobs in a partitionable slot, by the name of the smallest type that holds one.
pub(super) fn portion_as_layout(state: &NodeState<'_>, each: Size, count: u32) -> Layout {
    let types = state.group.map_or(&[][..], |(_, group)| &group.types);
    let index = smallest(types, state.node.total, |kind| each.fits_in(carved(kind.size)));
    let name = index.map_or_else(|| SlotType::unnamed(each).name, |it| types[it].name.clone());
    [(name, count)].into_iter().collect()
}
