//! A policy for a pool that has none, inferred from its nodes and its queue.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::fit::{choose_types, commonest_first};
use super::{Control, Home, Members, NodeGroup, Policy, demand, mode_of};
use crate::pool::{Mode, Node, SlotType, Snapshot};
use crate::units::Size;

/// HTCondor's default `MAX_SLOT_TYPES`.
const MAX_TYPES: usize = 10;

/// The rest of a group's types are left for the queue.
const MAX_EXISTING: usize = 6;

/// Each group adds to the integer program, so the last takes in every node that is left.
const MAX_STATIC_GROUPS: usize = 8;

/// A request gets a type of its own if every slot that holds it is this many times too large.
const WASTEFUL: f64 = 2.0;

/// The policy for a first look: every idle job counts at once, and no node has a home to go to.
pub fn derive(snapshot: &Snapshot) -> Policy {
    Policy {
        control: Control { min_wait: Duration::ZERO, ..Control::default() },
        ..Policy::default()
    }
    .complete(snapshot)
}

impl Policy {
    /// This policy, with derived groups if it has neither slot types nor groups. They name their
    /// nodes, so they hold for this snapshot alone.
    pub fn complete(&self, snapshot: &Snapshot) -> Policy {
        let groups = if self.groups.is_empty() { groups(snapshot) } else { self.groups.clone() };
        Policy { control: self.control.clone(), groups, rules: self.rules.clone() }
    }
}

/// Nodes, and the types that they share.
struct Draft<'a> {
    mode: Mode,
    types: Vec<SlotType>,
    nodes: Vec<&'a Node>,
}

fn groups(snapshot: &Snapshot) -> Vec<NodeGroup> {
    let mut drafts: Vec<Draft> = Vec::new();
    let mut by_sizes = BTreeMap::<BTreeSet<Size>, Vec<&Node>>::new();
    for node in &snapshot.nodes {
        let mode = mode_of(node);
        let types = match node.gate() {
            _ if mode == Mode::Partitionable => &[][..],
            Some(gate) => &gate.types,
            None => {
                by_sizes.entry(slot_sizes(node).collect()).or_default().push(node);
                continue;
            }
        };
        match drafts.iter_mut().find(|draft| draft.mode == mode && draft.types == types) {
            Some(draft) => draft.nodes.push(node),
            None => drafts.push(Draft { mode, types: types.to_vec(), nodes: vec![node] }),
        }
    }
    let demand = if by_sizes.is_empty() { Vec::new() } else { demand::queued(snapshot) };
    let demand: Vec<_> = demand.iter().map(|jobs| (jobs.size, jobs.count)).collect();
    drafts.extend(merged(by_sizes).into_iter().map(|nodes| Draft {
        mode: Mode::Static,
        types: static_types(&nodes, &demand),
        nodes,
    }));

    let mut so_far = BTreeMap::<Mode, usize>::new();
    let usable = |draft: &Draft| draft.mode == Mode::Partitionable || !draft.types.is_empty();
    let group = |Draft { mode, types, nodes }| {
        let name = match *so_far.entry(mode).and_modify(|count| *count += 1).or_insert(1) {
            1 => mode.to_string(),
            count => format!("{mode}-{count}"),
        };
        let members = Members::Named(nodes.iter().map(|node| node.name.clone()).collect());
        NodeGroup { members, home: Home::AsFound, ..NodeGroup::new(&name, mode, types) }
    };
    drafts.into_iter().filter(usable).map(group).collect()
}

/// The sizes of a node's layout, less any broken slot that no job could use.
pub(super) fn slot_sizes(node: &Node) -> impl Iterator<Item = Size> {
    node.laid_out().map(|slot| slot.size).filter(|size| Size::new(1, 1, 0).fits_in(*size))
}

/// Puts sets of nodes together, the largest first, while their slot sizes stay few.
fn merged(by_sizes: BTreeMap<BTreeSet<Size>, Vec<&Node>>) -> Vec<Vec<&Node>> {
    let mut sets: Vec<_> = by_sizes.into_iter().collect();
    sets.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
    let mut merged: Vec<(BTreeSet<Size>, Vec<&Node>)> = Vec::new();
    for (sizes, nodes) in sets {
        let has_room =
            |(known, _): &(BTreeSet<Size>, _)| known.union(&sizes).nth(MAX_EXISTING).is_none();
        let last = (merged.len() == MAX_STATIC_GROUPS).then_some(MAX_STATIC_GROUPS - 1);
        match merged.iter().position(has_room).or(last) {
            Some(index) => {
                merged[index].0.extend(sizes);
                merged[index].1.extend(nodes);
            }
            None => merged.push((sizes, nodes)),
        }
    }
    merged.into_iter().map(|(_, nodes)| nodes).collect()
}

/// The commonest sizes that exist, and then sizes for the requests that those serve badly.
fn static_types(nodes: &[&Node], demand: &[(Size, f64)]) -> Vec<SlotType> {
    let slots = nodes.iter().flat_map(|node| slot_sizes(node));
    let mut sizes = commonest_first(slots.map(|size| (size, 1.0)));
    sizes.truncate(MAX_EXISTING);
    let hardware: Vec<_> = nodes.iter().map(|node| node.total).collect();
    let largest = hardware.iter().copied().fold(Size::ZERO, Size::max_each);
    let served = |request: Size| {
        let snug = |size: &Size| size.share_of(largest) < WASTEFUL * request.share_of(largest);
        sizes.iter().any(|size| request.fits_in(*size) && (snug(size) || request.memory.0 == 0))
    };
    let unserved: Vec<_> = demand.iter().copied().filter(|(size, _)| !served(*size)).collect();
    for size in choose_types(&unserved, &hardware, MAX_TYPES - sizes.len()) {
        if !sizes.contains(&size) {
            sizes.push(size);
        }
    }
    sizes.into_iter().map(SlotType::unnamed).collect()
}
