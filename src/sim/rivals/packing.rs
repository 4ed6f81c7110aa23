//! Turns a pool's count of each larger slot type into a layout for every node.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::policy::NodeGroup;
use crate::pool::{Layout, Mode};
use crate::sim::engine::group_of;
use crate::sim::inputs::Machine;
use crate::sim::study::Study;
use crate::units::Size;

/// A slot type of a static or overlay group, other than the group's first.
#[derive(Clone, Copy, Debug)]
pub struct Lever {
    pub group: usize,
    pub slot_type: usize,
    pub size: Size,
}

pub struct Packer<'a> {
    study: &'a Study,
    /// For each machine, its group if that has a layout.
    owners: Vec<Option<usize>>,
    /// The largest first, since those are the hardest to place.
    pub levers: Vec<Lever>,
}

pub struct Packing {
    /// For each machine, the count of each of its group's types.
    nodes: Vec<Vec<u32>>,
    /// For each lever, how many of the slots asked for found a place.
    pub placed: Vec<u32>,
    /// The cores of first-type slots that those took the place of.
    pub displaced: u64,
}

impl<'a> Packer<'a> {
    pub fn new(study: &'a Study) -> Self {
        let groups = &study.policy.groups;
        let laid_out =
            |at: &usize| groups[*at].mode != Mode::Partitionable && !groups[*at].types.is_empty();
        let owner = |machine| group_of(machine, &study.policy).filter(laid_out);
        let owners: Vec<_> = study.machines.iter().map(owner).collect();
        let mut levers = Vec::new();
        for group in (0..groups.len()).filter(|group| owners.contains(&Some(*group))) {
            let types = groups[group].types.iter().enumerate().skip(1);
            levers.extend(types.map(|(slot_type, kind)| Lever {
                group,
                slot_type,
                size: kind.size,
            }));
        }
        let largest = study.machines.iter().fold(Size::ZERO, |all, node| all.max_each(node.size));
        levers.sort_by(|a, b| b.size.share_of(largest).total_cmp(&a.size.share_of(largest)));
        Self { study, owners, levers }
    }

    fn group(&self, node: usize) -> Option<&'a NodeGroup> {
        Some(&self.study.policy.groups[self.owners[node]?])
    }

    /// Puts each slot where it displaces the fewest of the first type, fills every node with the
    /// first type, and gives what is left to any type that fits.
    pub fn pack(&self, wanted: &[u32]) -> Packing {
        let mut rooms: Vec<Size> = self.study.machines.iter().map(|node| node.size).collect();
        let mut nodes = vec![Vec::new(); rooms.len()];
        let fill =
            |group: &NodeGroup, counts: &mut Vec<u32>, room: &mut Size, at: usize, most: u32| {
                let kind = &group.types[at];
                let allowed = group.max_of(&kind.name).min(most).saturating_sub(counts[at]);
                let more = allowed.min(kind.size.times_in(*room));
                counts[at] += more;
                *room -= kind.size * more;
            };
        for (node, (counts, room)) in nodes.iter_mut().zip(&mut rooms).enumerate() {
            let Some(group) = self.group(node) else { continue };
            counts.resize(group.types.len(), 0);
            for (at, least) in group.min.counts(&group.types).into_iter().enumerate() {
                fill(group, counts, room, at, least);
            }
        }
        let (mut placed, mut displaced) = (Vec::new(), 0);
        for (lever, wanted) in self.levers.iter().zip(wanted) {
            let group = &self.study.policy.groups[lever.group];
            let (first, most) =
                (group.types[0].size, group.max_of(&group.types[lever.slot_type].name));
            let bid = |node: usize, room: Size, has: u32| {
                let lost = first.times_in(room) - first.times_in(room - lever.size);
                (lever.size.fits_in(room) && has < most).then_some(Reverse((lost, has, node)))
            };
            let ours = (0..rooms.len()).filter(|node| self.owners[*node] == Some(lever.group));
            let mut bids: BinaryHeap<_> = ours
                .filter_map(|node| bid(node, rooms[node], nodes[node][lever.slot_type]))
                .collect();
            let mut count = 0;
            while count < *wanted
                && let Some(Reverse((lost, has, node))) = bids.pop()
            {
                nodes[node][lever.slot_type] += 1;
                rooms[node] -= lever.size;
                displaced += u64::from((first.cpus * lost).0);
                count += 1;
                bids.extend(bid(node, rooms[node], has + 1));
            }
            placed.push(count);
        }
        for (node, (counts, room)) in nodes.iter_mut().zip(&mut rooms).enumerate() {
            let Some(group) = self.group(node) else { continue };
            fill(group, counts, room, 0, u32::MAX);
            for lever in self.levers.iter().filter(|lever| self.owners[node] == Some(lever.group)) {
                fill(group, counts, room, lever.slot_type, u32::MAX);
            }
        }
        Packing { nodes, placed, displaced }
    }

    pub fn machines(&self, packing: &Packing, reserves: bool) -> Vec<Machine> {
        let lay_out = |(node, machine): (usize, &Machine)| Machine {
            layout: self
                .group(node)
                .map(|group| Layout::of_counts(&packing.nodes[node], &group.types)),
            reserves,
            ..machine.clone()
        };
        self.study.machines.iter().enumerate().map(lay_out).collect()
    }
}
