//! Sorts slots into the program's slot classes, and works out which jobs can use each.
//!
//! Here a class of jobs is named by its place among those that were valued.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Candidates, Program, Prospect};
use crate::diagnose::{Family, Need};
use crate::plan::context::{ClassId, Context, NodeId};
use crate::plan::layouts::smallest;
use crate::plan::objective::ClassDemand;
use crate::plan::tuning::{CHANGE_MINUTES, MAX_SIZES};
use crate::policy::NodeGroup;
use crate::pool::{Mode, carved};
use crate::solve::{Item, SlotClass, SlotClassId, Supply, Want};
use crate::units::{Kilobytes, Size};

/// Nodes that no job can tell apart.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct NodeKind {
    pub group: usize,
    pub total: Size,
    /// For each type, or once if the group has none: its family and the least disk it would have.
    pub slots: Vec<(Family, Kilobytes)>,
    /// The most disk that one slot could be given.
    pub disk: Kilobytes,
}

/// What the queue wants of one kind of node.
#[derive(Default)]
pub(super) struct Wanted {
    /// For idle room: the types that some class could use, by index, and the problem's menu of them.
    pub packable: Vec<usize>,
    pub menu: usize,
    /// For room that running jobs must first give up.
    pub sizes: Vec<SizeWanted>,
}

/// The jobs that one reservation could be for.
pub(super) struct SizeWanted {
    pub slot_class: SlotClassId,
    /// The index of its type. `None` where the group has no types.
    pub kind: Option<usize>,
    /// The largest need among its classes.
    pub need: Need,
    /// The least request among them, which is what the gate will admit.
    least: Size,
    /// It needs more disk than a slot has unless the node has few of them.
    pub lacks_disk: bool,
    /// The most valuable of its classes, which stands for them all.
    pub top: usize,
    pub jobs: u32,
}

/// The slot classes that one class's jobs can use.
#[derive(Clone, Default)]
struct Usable {
    by_all: Vec<SlotClassId>,
    by_entitled: Vec<SlotClassId>,
}

pub(super) struct Builder<'a> {
    cx: &'a Context<'a>,
    pub classes: &'a [ClassDemand<'a>],
    /// Whether any class may have room that running jobs must first give up.
    pub any_entitled: bool,
    /// The slot classes that some node could supply, but at more than they are worth.
    pub too_costly: FxHashSet<SlotClassId>,
    program: Program,
    usable: Vec<Usable>,
    /// For each family, the classes that match it, the most valuable first.
    matching: Vec<Vec<(u32, Need)>>,
    free: FxHashMap<(Family, Need), Option<SlotClassId>>,
    wanted: FxHashMap<NodeKind, Rc<Wanted>>,
}

impl<'a> Builder<'a> {
    pub fn new(cx: &'a Context<'a>, classes: &'a [ClassDemand<'a>]) -> Self {
        let mut order: Vec<_> = (0..classes.len()).collect();
        order.sort_by(|a, b| classes[*b].top_value().total_cmp(&classes[*a].top_value()));
        let mut matching = vec![Vec::new(); cx.fits.family_count()];
        for at in order {
            for (family, need) in cx.fits.families(classes[at].class) {
                matching[family.0].push((at as u32, need));
            }
        }
        let any_entitled = classes.iter().any(|class| class.entitled > 0);
        let usable = vec![Usable::default(); classes.len()];
        let (too_costly, program, free, wanted) = Default::default();
        Self { cx, classes, any_entitled, too_costly, program, usable, matching, free, wanted }
    }

    /// The slot class of a static slot that is free now, if any job can use it.
    pub fn free_slot(&mut self, family: Family, slot: Need) -> Option<SlotClassId> {
        if let Some(id) = self.free.get(&(family, slot)) {
            return *id;
        }
        let fits = self.cx.fits;
        let id = self.slot_class_for(family, (0.0, None), |class, need| {
            need.disk <= slot.disk && fits.matches(class, family, slot.size)
        });
        self.free.insert((family, slot), id);
        id
    }

    pub fn wanted_of(&mut self, kind: NodeKind, group: &NodeGroup) -> Rc<Wanted> {
        if let Some(wanted) = self.wanted.get(&kind) {
            return wanted.clone();
        }
        let mut wanted = Wanted { menu: self.program.problem.menus.len(), ..Wanted::default() };
        if group.mode != Mode::Partitionable {
            self.add_menu(&mut wanted, &kind, group);
        }
        let mut families: Vec<_> = kind.slots.iter().map(|(family, _)| *family).collect();
        families.sort_unstable_by_key(|family| family.0);
        families.dedup();
        for family in families {
            self.add_sizes(&mut wanted.sizes, &kind, group, family);
        }
        self.wanted.entry(kind).or_insert(Rc::new(wanted)).clone()
    }

    pub fn add_node(&mut self, node: NodeId, candidates: Candidates) {
        self.program.problem.nodes.push(candidates.list);
        self.program.nodes.push((node, candidates.kinds));
    }

    /// Adds a want for each tier that has a slot class to use.
    pub fn finish(self, budget: usize) -> Program {
        let Self { cx, classes, too_costly, mut program, usable, .. } = self;
        let Program { problem, owners, prospects, .. } = &mut program;
        let mut supplied = vec![false; problem.slot_classes.len()];
        for candidate in problem.nodes.iter().flat_map(|candidates| &candidates[1..]) {
            match &candidate.supply {
                Supply::Fixed(slots) => slots.iter().for_each(|(id, _)| supplied[*id] = true),
                Supply::Pack { menu, .. } => {
                    problem.menus[*menu].iter().for_each(|it| supplied[it.slot_class] = true);
                }
            }
        }
        // The solver takes wants that share a list together.
        let mut lists = FxHashSet::<Arc<[SlotClassId]>>::default();
        let mut shared = |ids: &[SlotClassId]| {
            lists.get(ids).cloned().unwrap_or_else(|| {
                let list = Arc::<[SlotClassId]>::from(ids);
                lists.insert(list.clone());
                list
            })
        };
        for (at, (class, Usable { by_all, by_entitled })) in classes.iter().zip(usable).enumerate()
        {
            let mut both = [&by_all[..], &by_entitled].concat();
            both.sort_unstable();
            let has_candidate = both.iter().any(|id| supplied[*id] || too_costly.contains(id));
            prospects.push(Prospect { has_node: !by_entitled.is_empty(), has_candidate });
            let (by_all, both) = (shared(&by_all), shared(&both));
            let all_or_none = cx.class(class.class).parallel.is_some();
            for tier in &class.tiers {
                let slot_classes = if tier.entitled { both.clone() } else { by_all.clone() };
                if !slot_classes.is_empty() {
                    let (count, value) = (tier.count, tier.value);
                    problem.wants.push(Want { count, value, slot_classes, all_or_none });
                    owners.push(at);
                }
            }
        }
        problem.budget = budget;
        program
    }

    fn slot_class(&mut self, cost: f64, kind: Option<usize>) -> SlotClassId {
        self.program.problem.slot_classes.push(SlotClass { cost });
        self.program.types.push(kind);
        self.program.types.len() - 1
    }

    /// A slot class for all jobs of the classes that pass, if any does.
    fn slot_class_for(
        &mut self,
        family: Family,
        (cost, kind): (f64, Option<usize>),
        can_use: impl Fn(ClassId, Need) -> bool,
    ) -> Option<SlotClassId> {
        let users = self.matching[family.0].iter().map(|(at, need)| (*at as usize, *need));
        let users = users.filter(|(at, need)| can_use(self.classes[*at].class, *need));
        let users: Vec<_> = users.map(|(at, _)| at).collect();
        let id = (!users.is_empty()).then(|| self.slot_class(cost, kind))?;
        users.into_iter().for_each(|at| self.usable[at].by_all.push(id));
        Some(id)
    }

    fn add_menu(&mut self, wanted: &mut Wanted, node: &NodeKind, group: &NodeGroup) {
        let (fits, mut menu) = (self.cx.fits, Vec::new());
        for (index, (kind, (family, disk))) in group.types.iter().zip(&node.slots).enumerate() {
            let slot = Need { size: kind.size, disk: *disk };
            // So that a job is given the smallest type that will do.
            let cost = CHANGE_MINUTES * kind.size.share_of(node.total) / 2.0;
            let serves = |class, need| {
                kind.size.fits_in(node.total) && fits.serves(class, *family, need, slot)
            };
            if let Some(slot_class) = self.slot_class_for(*family, (cost, Some(index)), serves) {
                menu.push(Item { slot_class, size: kind.size });
                wanted.packable.push(index);
            }
        }
        self.program.problem.menus.push(menu);
    }

    fn add_sizes(
        &mut self,
        sizes: &mut Vec<SizeWanted>,
        node: &NodeKind,
        group: &NodeGroup,
        family: Family,
    ) {
        let (cx, carves) = (self.cx, group.mode == Mode::Partitionable);
        let least_disk = node.slots.iter().map(|(_, disk)| *disk).min().unwrap_or_default();
        for place in 0..self.matching[family.0].len() {
            let (at, need) = self.matching[family.0][place];
            let (at, class) = (at as usize, &self.classes[at as usize]);
            if (class.entitled == 0 && need.disk <= least_disk) || need.disk > node.disk {
                continue;
            }
            let kind = smallest(&group.types, node.total, |kind| {
                need.size.fits_in(kind.size)
                    && group.max_of(&kind.name) > 0
                    && (carves || cx.fits.matches(class.class, family, kind.size))
            });
            let (slot_family, disk) = node.slots[kind.unwrap_or(0)];
            let need = if carves { Need { size: carved(need.size), ..need } } else { need };
            let lacks_disk = need.disk > disk;
            let has_type =
                kind.is_some() || (group.types.is_empty() && need.size.fits_in(node.total));
            if !has_type || slot_family != family || (lacks_disk && group.mode != Mode::Static) {
                continue;
            }

            // The least of 8 cores with 2 GB and 1 core with 16 GB would admit any small job.
            let (job, request) = (cx.class(class.class), cx.class(class.class).request);
            let is_alike = |it: &SizeWanted| {
                (it.kind, it.lacks_disk) == (kind, lacks_disk)
                    && (it.least.fits_in(request) || request.fits_in(it.least))
                    && (kind.is_some() || it.need.size == need.size)
            };
            // A partitionable slot is reserved for one submitter at a time.
            let is_own =
                |it: &SizeWanted| !carves || cx.class(self.classes[it.top].class).user == job.user;
            let known = sizes.iter().filter(|it| it.kind == kind).count();
            let found = sizes.iter().position(|it| is_alike(it) && is_own(it));
            let found = found
                .or_else(|| sizes.iter().rposition(is_alike).filter(|_| sizes.len() >= MAX_SIZES));
            let size = match found {
                Some(found) => &mut sizes[found],
                None if known >= 2 * MAX_SIZES => continue,
                None => {
                    let (slot_class, least) = (self.slot_class(CHANGE_MINUTES, kind), request);
                    sizes.push(SizeWanted {
                        slot_class,
                        kind,
                        need,
                        least,
                        lacks_disk,
                        top: at,
                        jobs: 0,
                    });
                    let last = sizes.len() - 1;
                    &mut sizes[last]
                }
            };
            size.least = size.least.min_each(request);
            size.need = Need {
                size: size.need.size.max_each(need.size),
                disk: size.need.disk.max(need.disk),
            };
            // Idle nodes have no other way to serve a class that lacks disk, entitled or not.
            let (jobs, usable) = match lacks_disk {
                true => (class.tiers.iter().map(|it| it.count).sum(), &mut self.usable[at].by_all),
                false => (class.entitled, &mut self.usable[at].by_entitled),
            };
            size.jobs = size.jobs.saturating_add(jobs);
            usable.push(size.slot_class);
        }
    }
}
