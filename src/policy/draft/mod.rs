//! Drafts a policy file for a pool: its groups, their homes, and types that suit its jobs.

mod select;
mod write;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

pub use select::attributes_read;

use super::demand::Jobs;
use super::derive::slot_sizes;
use super::fit::{choose_beside, commonest_first, coverage};
use super::mode_of;
use crate::pool::{Mode, Node, SlotKind, Snapshot};
use crate::units::{Megabytes, Size};

/// Machines of one model report memory that differs by about this factor.
const SAME_MEMORY: f64 = 1.03;

/// More would not be read by anyone. The rarest nodes are left out, and the draft says so.
const MAX_GROUPS: usize = 100;

/// One more type must cut the waste by this much of the whole to be worth having.
const WORTH_A_TYPE: f64 = 0.03;

/// A job that has not run yet asks for a megabyte or so, which is no size for a slot.
const MIN_MEMORY: Megabytes = Megabytes(128);

pub struct Draft<'a> {
    snapshot: &'a Snapshot,
    /// The static and overlay groups, the largest first.
    pub groups: Vec<GroupDraft<'a>>,
    /// These need neither types nor a home, so they make one group whatever their hardware.
    pub partitionable: Vec<&'a Node>,
    left_out: usize,
}

/// Nodes with the same mode, hardware and layout.
pub struct GroupDraft<'a> {
    mode: Mode,
    nodes: Vec<&'a Node>,
    /// The hardware and the sorted slots of its smallest node.
    pub total: Size,
    today: Vec<Size>,
    /// Sorted.
    home: Vec<Size>,
    types: Vec<Size>,
}

/// How well a draft suits some jobs, judged by size alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Suitability {
    pub jobs: usize,
    /// Fit a slot type, or a partitionable slot.
    pub covered: usize,
    /// Fit no node.
    pub too_large: usize,
    /// Of the room that slot types give jobs over their run, the fraction that they do not ask for.
    pub waste: f64,
}

impl<'a> Draft<'a> {
    /// Groups the nodes. Each group has only the types that its nodes have today.
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let nodes = snapshot.nodes.iter().map(|node| &**node);
        let (partitionable, mut others): (Vec<_>, Vec<_>) =
            nodes.partition(|node| mode_of(node) == Mode::Partitionable);
        others.sort_by_key(|node| node.total);
        let mut groups: Vec<GroupDraft> = Vec::new();
        for node in &others {
            let mut slots: Vec<_> = slot_sizes(node).collect();
            slots.sort();
            let alike = |group: &&mut GroupDraft| {
                group.mode == mode_of(node)
                    && near(group.total, node.total)
                    && group.today.len() == slots.len()
                    && group.today.iter().zip(&slots).all(|(a, b)| near(*a, *b))
            };
            if let Some(group) = groups.iter_mut().rev().find(alike) {
                group.nodes.push(node);
            } else if !slots.is_empty() {
                groups.push(GroupDraft::of(node, slots));
            }
        }
        groups.sort_by_key(|group| Reverse(group.nodes.len()));
        groups.truncate(MAX_GROUPS);
        let left_out = others.len() - groups.iter().map(|group| group.nodes.len()).sum::<usize>();
        Self { snapshot, groups, partitionable, left_out }
    }

    /// Gives each group up to `most` more types, as far as they are worth having.
    pub fn fit(&mut self, jobs: &[Jobs], most: usize) {
        for group in &mut self.groups {
            group.fit(jobs, most);
        }
    }

    pub fn suitability(&self, jobs: &[Jobs]) -> Suitability {
        let mut types: Vec<_> = self.groups.iter().flat_map(|group| group.types.clone()).collect();
        types.sort();
        types.dedup();
        let count = |wanted: &dyn Fn(Size) -> bool| {
            jobs.iter().filter(|jobs| wanted(jobs.size)).map(|jobs| jobs.count).sum::<f64>()
                as usize
        };
        let hardware: Vec<_> = self.snapshot.nodes.iter().map(|node| node.total).collect();
        let distinct =
            |sizes: &mut dyn Iterator<Item = Size>| commonest_first(sizes.map(|size| (size, 1.0)));
        let nodes = distinct(&mut hardware.iter().copied());
        let slots = self.partitionable.iter().flat_map(|node| &node.slots);
        let rooms = distinct(&mut slots.filter_map(|slot| match slot.kind {
            SlotKind::Partitionable { whole } => Some(whole),
            _ => None,
        }));
        let timed: Vec<_> = jobs.iter().map(|jobs| (jobs.size, jobs.seconds)).collect();
        Suitability {
            jobs: count(&|_| true),
            covered: count(&|size| types.iter().chain(&rooms).any(|room| size.fits_in(*room))),
            too_large: count(&|size| !nodes.iter().any(|node| size.fits_in(*node))),
            waste: coverage(&timed, &hardware, &types).waste,
        }
    }
}

/// Whether two sizes differ only by the noise in reported memory.
fn near(a: Size, b: Size) -> bool {
    let (low, high) = (a.memory.min(b.memory), a.memory.max(b.memory));
    (a.cpus, a.gpus) == (b.cpus, b.gpus) && high.0 as f64 <= low.0 as f64 * SAME_MEMORY
}

fn counted(sizes: &[Size]) -> BTreeMap<Size, usize> {
    sizes.chunk_by(Size::eq).map(|run| (run[0], run.len())).collect()
}

impl<'a> GroupDraft<'a> {
    fn of(node: &'a Node, today: Vec<Size>) -> Self {
        let mut group = Self {
            mode: mode_of(node),
            nodes: vec![node],
            total: node.total,
            home: today.clone(),
            types: Vec::new(),
            today,
        };
        // An enrolled node's types keep their order, so that its file can stay as it is.
        group.add_types(node.gate().into_iter().flat_map(|gate| &gate.types).map(|kind| kind.size));
        group.add_types(commonest_first(group.today.iter().map(|size| (*size, 1.0))));
        group
    }

    fn add_types(&mut self, sizes: impl IntoIterator<Item = Size>) {
        for size in sizes {
            if !self.types.contains(&size) {
                self.types.push(size);
            }
        }
    }

    pub fn smallest(&self) -> &'a Node {
        self.nodes[0]
    }

    /// Whether these counts are the layout that the group has today.
    pub fn runs(&self, layout: &[(Size, u32)]) -> bool {
        let slots = slots_of(layout);
        slots.len() == self.today.len() && slots.iter().zip(&self.today).all(|(a, b)| near(*a, *b))
    }

    /// Takes the types of a site's config. Its counts, if it has any, become the home, since the
    /// nodes would come to them at their next restart. Returns the sizes that do not fit.
    pub fn adopt(&mut self, layout: &[(Size, u32)]) -> Vec<Size> {
        let slots = slots_of(layout);
        if !slots.is_empty() {
            self.home = slots;
            self.types.clear();
        }
        let (used, spare): (Vec<_>, Vec<_>) = layout.iter().partition(|(_, count)| *count > 0);
        let total = self.total;
        let sizes = used.into_iter().chain(spare).map(|(size, _): &(Size, u32)| *size);
        let (fit, unfit): (Vec<_>, _) = sizes.partition(|size| size.fits_in(total));
        self.add_types(fit);
        unfit
    }

    fn fit(&mut self, jobs: &[Jobs], most: usize) {
        let per_core = self.total.memory.0 / u64::from(self.total.cpus.0.max(1));
        let sized = |size: Size| match size.memory.0 {
            0 => Size { memory: Megabytes(per_core) * size.cpus.0, ..size },
            _ => Size { memory: size.memory.max(MIN_MEMORY.min(Megabytes(per_core))), ..size },
        };
        let demand: Vec<_> = jobs.iter().map(|jobs| (sized(jobs.size), jobs.seconds)).collect();
        let node = [self.total];
        let judge = |more: &[Size]| coverage(&demand, &node, &[&self.types, more].concat());
        let mut best = (Vec::new(), judge(&[]));
        for count in 1..=most {
            let more = choose_beside(&self.types, &demand, &node, count);
            let found = judge(&more);
            let extra = more.len().saturating_sub(best.0.len()).max(1) as f64;
            if found.covered > best.1.covered || found.waste + WORTH_A_TYPE * extra <= best.1.waste
            {
                best = (more, found);
            }
        }
        let rounded: Vec<_> = best.0.iter().map(|size| self.rounded(*size, &best.0)).collect();
        self.add_types(rounded);
    }

    /// A rounder amount of memory, such as 6 GB for 6000 MB, where that costs no slot of any type.
    fn rounded(&self, size: Size, others: &[Size]) -> Size {
        let neighbours = |size: Size| {
            let beside =
                self.types.iter().chain(others).map(move |other| other.times_in(self.total - size));
            beside.chain([size.times_in(self.total)])
        };
        [1024, 512, 128]
            .map(|step| Size {
                memory: Megabytes(size.memory.0.div_ceil(step).saturating_mul(step)),
                ..size
            })
            .into_iter()
            .filter(|round| (round.memory - size.memory).0 <= size.memory.0 / 8)
            .find(|round| neighbours(*round).eq(neighbours(size)))
            .unwrap_or(size)
    }
}

fn slots_of(layout: &[(Size, u32)]) -> Vec<Size> {
    let each = |&(size, count): &(Size, u32)| std::iter::repeat_n(size, count as usize);
    let mut slots: Vec<_> = layout.iter().flat_map(each).collect();
    slots.sort();
    slots
}
