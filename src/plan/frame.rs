//! The layouts that one static or overlay node may have, as counts in the order of its types.

use crate::policy::{Home, NodeGroup};
use crate::pool::{Layout, Mode, Node, Slot, SlotKind, SlotType};
use crate::units::{Kilobytes, Size};

pub(super) struct Frame<'a> {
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

impl<'a> Frame<'a> {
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
        let mut frame = Self { node, types, swaps, current, strays, home: Vec::new(), min, max };
        let mut min = frame.min.clone();
        frame.raise(&mut min, &group.min.counts(types), u32::MAX);
        frame.min = min;
        frame.home = match group.home {
            Home::AsFound => frame.current.clone(),
            _ => group.home_counts(node.total),
        };
        frame.home.iter_mut().zip(&frame.max).for_each(|(home, max)| *home = (*home).min(*max));
        frame
    }

    pub fn size(&self, counts: &[u32]) -> Size {
        self.types.iter().zip(counts).map(|(kind, count)| kind.size * *count).sum()
    }

    pub fn room(&self, counts: &[u32]) -> Size {
        self.node.total - self.size(counts)
    }

    pub fn layout(&self, counts: &[u32]) -> Layout {
        Layout::of_counts(counts, self.types)
    }

    /// The least disk that a new slot of this type could have. A static node shares its disk evenly.
    pub fn least_disk(&self, index: usize) -> Kilobytes {
        let own = self.node.slots.iter().find(|slot| type_of(self.types, slot) == Some(index));
        if let Some(slot) = own.filter(|_| self.swaps && self.node.gate().is_some()) {
            return slot.disk;
        }
        let sizes = self.types.iter().map(|kind| kind.size);
        let least = sizes.reduce(Size::min_each).unwrap_or_default();
        Kilobytes(self.node.disk.0 / u64::from(least.times_in(self.node.total).max(1)))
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

    /// Whether the slot runs a job that a smaller type would have held.
    pub fn is_misfit(&self, slot: &Slot) -> bool {
        is_misfit(self.types, slot)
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

pub(super) fn is_misfit(types: &[SlotType], slot: &Slot) -> bool {
    slot.kind == SlotKind::Static
        && slot.running().is_some_and(|running| {
            let smaller = |size: Size| size != slot.size && size.fits_in(slot.size);
            types.iter().any(|kind| smaller(kind.size) && running.request.fits_in(kind.size))
        })
}
