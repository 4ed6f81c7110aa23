//! A policy that has been read and checked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Budget;
use super::Ceiling;
use crate::classad::{Expr, Scope};
use crate::pool::{Gate, Layout, Mode, Node, SlotKind, SlotType};
use crate::pool::{LimitAttribute, Rule};
use crate::units::{NodeName, Size, TypeName};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub control: Control,
    pub groups: Vec<NodeGroup>,
    pub rules: Vec<Arc<Rule>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Control {
    /// Between polls.
    pub interval: Duration,
    /// A job counts once it has been idle this long.
    pub min_wait: Duration,
    /// Between reshapes of one node.
    pub cooldown: Duration,
    /// An unwanted layout goes home after this long.
    pub restore_after: Duration,
    /// Keep drained static nodes for large jobs between their bursts, where that pays.
    pub keep_spares: bool,
    /// A closure or reservation that is not renewed ends after this long.
    pub lease: Duration,
    /// Room that stands ready and unclaimed for this long is released.
    pub claim_within: Duration,
    /// For each call to the pool.
    pub timeout: Duration,
    pub max_changing: Budget,
    /// How many core-hours may stand idle to save one job an hour of waiting.
    pub urgency: f64,
    /// The most that reservations may keep idle at once.
    pub max_idle_cores: Option<Ceiling>,
    pub max_idle_gpus: Option<Ceiling>,
    /// The site's own names for a job's run-time limit, in seconds.
    pub limit_attributes: Vec<LimitAttribute>,
    /// Make room although the negotiator preempts by priority.
    pub with_preemption: bool,
    /// Plan without the solver. No policy file can say so: it is for `simulate`.
    pub greedy: bool,
}

impl Default for Control {
    fn default() -> Self {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        Self {
            interval: Duration::from_secs(30),
            min_wait: minutes(2),
            cooldown: minutes(10),
            restore_after: minutes(30),
            keep_spares: true,
            lease: minutes(10),
            claim_within: minutes(10),
            timeout: minutes(1),
            max_changing: Budget::Auto,
            urgency: 10.0,
            max_idle_cores: None,
            max_idle_gpus: None,
            limit_attributes: Vec::new(),
            with_preemption: false,
            greedy: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeGroup {
    pub name: String,
    /// `None` matches every node.
    pub matches: Option<Expr>,
    pub members: Members,
    pub mode: Mode,
    /// No two have the same size. Only a partitionable group may have none, and it then holds
    /// room for jobs of any size.
    pub types: Vec<SlotType>,
    pub home: Home,
    pub min: Layout,
    pub max: BTreeMap<TypeName, u32>,
    pub max_changing: Option<Budget>,
}

/// Narrows a group that no `[[group]]` table describes.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Members {
    #[default]
    Any,
    /// The nodes that are in the group's mode already.
    InMode,
    Named(BTreeSet<NodeName>),
}

/// The mode that a node is in: its gate's, or else what its slots show.
pub fn mode_of(node: &Node) -> Mode {
    let partitionable = || node.slots.iter().any(|slot| slot.kind != SlotKind::Static);
    match node.gate() {
        Some(gate) => gate.mode,
        None if partitionable() => Mode::Partitionable,
        None => Mode::Static,
    }
}

/// The layout that a node goes back to.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Home {
    /// The `min` counts, and then as many of the first type as fit.
    #[default]
    FirstType,
    Layout(Layout),
    /// Whatever the node has. A derived policy has no better idea.
    AsFound,
}

impl Policy {
    /// The expressions that will be evaluated in a node's ad.
    pub fn matches(&self) -> Vec<Expr> {
        self.groups.iter().filter_map(|group| group.matches.clone()).collect()
    }

    /// The index of the first group that matches the node.
    pub fn group_of(&self, node: &Node) -> Option<usize> {
        let scope = Scope { my: &node.ad, target: None, now: node.clock.0 };
        self.groups.iter().position(|group| {
            let holds = |expr| scope.eval(expr).is_ok_and(|value| value.is_true());
            let member = match &group.members {
                Members::Any => true,
                Members::InMode => mode_of(node) == group.mode,
                Members::Named(names) => names.contains(&node.name),
            };
            member && group.matches.as_ref().is_none_or(holds)
        })
    }
}

impl NodeGroup {
    /// A group of every node, with no bounds.
    pub fn new(name: &str, mode: Mode, types: Vec<SlotType>) -> Self {
        Self {
            name: name.to_owned(),
            matches: None,
            members: Members::default(),
            mode,
            types,
            home: Home::default(),
            min: Layout::default(),
            max: BTreeMap::new(),
            max_changing: None,
        }
    }

    /// Whether a node's file was made for this mode and these types.
    pub fn agrees_with(&self, gate: &Gate) -> bool {
        let same_types = gate.types.len() == self.types.len()
            && gate.types.iter().all(|kind| self.types.contains(kind));
        gate.mode == self.mode && (self.mode == Mode::Partitionable || same_types)
    }

    pub fn max_of(&self, name: &TypeName) -> u32 {
        self.max.get(name).copied().unwrap_or(u32::MAX)
    }

    /// The count of each type at home on a node of this size. Where the stated home is too large
    /// for the node, it gets as much of it as fits, in the order of the types. A node that holds
    /// none of that is filled with the first type that it does hold.
    pub fn home_counts(&self, total: Size) -> Vec<u32> {
        let mut counts = vec![0; self.types.len()];
        let mut room = total;
        let mut raise = |counts: &mut [u32], index: usize, wanted: u32| {
            let kind = &self.types[index];
            let more = wanted.min(self.max_of(&kind.name)).saturating_sub(counts[index]);
            let more = more.min(kind.size.times_in(room));
            counts[index] += more;
            room -= kind.size * more;
        };
        for (index, kind) in self.types.iter().enumerate() {
            raise(&mut counts, index, self.min.count(&kind.name));
        }
        for (index, kind) in self.types.iter().enumerate() {
            let wanted = match &self.home {
                Home::Layout(layout) => layout.count(&kind.name),
                _ if index == 0 => u32::MAX,
                _ => 0,
            };
            raise(&mut counts, index, wanted);
        }
        for index in 0..self.types.len() {
            if counts.iter().all(|count| *count == 0) {
                raise(&mut counts, index, u32::MAX);
            }
        }
        counts
    }
}
