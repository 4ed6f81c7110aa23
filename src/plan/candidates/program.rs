//! Sorts slots into the program's slot classes, and works out which jobs can use each.
//!
//! Here a class of jobs is named by its place among those that were valued.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Candidates, Program, Prospect, Prospects};
use crate::diagnose::{Family, Need};
use crate::plan::context::{ClassId, Context, NodeId};
use crate::plan::layouts::smallest;
use crate::plan::objective::ClassDemand;
use crate::plan::reason::HeldBack;
use crate::plan::tuning::{CHANGE_MINUTES, MAX_SIZES};
use crate::policy::NodeGroup;
use crate::pool::Mode;
use crate::resources::{GpuSet, Offer, Resources};
use crate::solve::{Candidate, Item, SlotClass, SlotClassId, Supply, Want};
use crate::units::Size;

/// Nodes that no job can tell apart.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct NodeKind {
    pub group: usize,
    /// The most that one slot could be given.
    pub whole: Offer,
    /// For each type, or once if the group has none: its family, and the least disk and custom
    /// resources that it would have.
    pub slots: Vec<(Family, Resources)>,
    /// It is spare, and is not changed for a job that a slot of one of these sizes would hold.
    pub kept_from: Vec<Size>,
}

impl NodeKind {
    fn is_kept_from(&self, need: &Need) -> bool {
        self.kept_from.iter().any(|size| need.room.size.fits_in(*size))
    }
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
    /// The most room that any of its classes takes.
    pub each: Resources,
    /// The GPUs that are of no use to them.
    pub unfit: GpuSet,
    /// The least request among them, which is what the gate will admit.
    least: Size,
    /// How much disk they need, roughly, where that is what they need most of.
    disk_band: Option<u32>,
    /// It needs more disk or custom resources than a slot has unless the node has few of them.
    pub lacks_share: bool,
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
    /// The slot classes that some node could supply, each with a reason that it does not.
    pub passed_over: FxHashMap<SlotClassId, HeldBack>,
    program: Program,
    usable: Vec<Usable>,
    /// For each family, the classes that match it, the most valuable first.
    matching: Vec<Vec<(u32, &'a Need)>>,
    free: FxHashMap<(Family, Offer), Option<SlotClassId>>,
    wanted: FxHashMap<NodeKind, Rc<Wanted>>,
}

impl<'a> Builder<'a> {
    pub fn new(cx: &'a Context<'a>, classes: &'a [ClassDemand<'a>]) -> Self {
        let mut order: Vec<_> = (0..classes.len()).collect();
        order.sort_by(|a, b| classes[*b].weighted_value().total_cmp(&classes[*a].weighted_value()));
        let mut matching = vec![Vec::new(); cx.fits.family_count()];
        for at in order {
            for (family, need) in cx.fits.pools(classes[at].class) {
                matching[family.0].push((at as u32, need));
            }
        }
        let any_entitled = classes.iter().any(|class| class.entitled > 0);
        let usable = vec![Usable::default(); classes.len()];
        let (passed_over, program, free, wanted) = Default::default();
        Self { cx, classes, any_entitled, passed_over, program, usable, matching, free, wanted }
    }

    /// The slot class of a static slot that is free now, if any job can use it.
    pub fn free_slot(&mut self, family: Family, slot: Offer) -> Option<SlotClassId> {
        if let Some(id) = self.free.get(&(family, slot.clone())) {
            return *id;
        }
        let fits = self.cx.fits;
        let id = self.slot_class_for(family, (0.0, None), |class, need| {
            need.room.disk <= slot.has.disk && fits.starts_in(class, family, &slot)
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

    pub fn add_openings(&mut self, node: NodeId, changes: &[Candidate]) {
        let Program { problem, prospects: Prospects { openings, .. }, .. } = &mut self.program;
        for change in changes {
            match &change.supply {
                Supply::Fixed(slots) => openings.extend(slots.iter().map(|(id, _)| (node, *id))),
                Supply::Pack { menu, .. } => {
                    openings.extend(problem.menus[*menu].iter().map(|it| (node, it.slot_class)));
                }
            }
        }
    }

    pub fn add_node(&mut self, node: NodeId, candidates: Candidates) {
        self.program.problem.nodes.push(candidates.list);
        self.program.nodes.push((node, candidates.kinds));
    }

    /// Adds a want for each tier that has a slot class to use.
    pub fn finish(self, budget: usize) -> Program {
        let Self { cx, classes, passed_over, mut program, usable, .. } = self;
        let Program { problem, owners, prospects, .. } = &mut program;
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
            let why = both.iter().filter_map(|id| passed_over.get(id));
            let why = why.max_by_key(|it| **it == HeldBack::TooCostly);
            let (by_all, both) = (shared(&by_all), shared(&both));
            prospects.classes.push(Prospect {
                has_node: !by_entitled.is_empty(),
                slot_classes: both.clone(),
                passed_over: why.cloned(),
            });
            let all_or_none = cx.class(class.class).parallel.is_some();
            for tier in &class.tiers {
                let slot_classes = if tier.entitled { both.clone() } else { by_all.clone() };
                if !slot_classes.is_empty() {
                    let (count, value) = (tier.count, tier.value * class.weight);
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
        can_use: impl Fn(ClassId, &Need) -> bool,
    ) -> Option<SlotClassId> {
        let users = self.matching[family.0].iter().map(|(at, need)| (*at as usize, *need));
        let users = users.filter(|(at, need)| can_use(self.classes[*at].class, need));
        let users: Vec<_> = users.map(|(at, _)| at).collect();
        let id = (!users.is_empty()).then(|| self.slot_class(cost, kind))?;
        users.into_iter().for_each(|at| self.usable[at].by_all.push(id));
        Some(id)
    }

    fn add_menu(&mut self, wanted: &mut Wanted, node: &NodeKind, group: &NodeGroup) {
        let (fits, mut menu) = (self.cx.fits, Vec::new());
        let total = node.whole.has.size;
        for (index, (kind, (family, share))) in group.types.iter().zip(&node.slots).enumerate() {
            let slot = share.with_size(kind.size);
            // So that a job is given the smallest type that will do.
            let cost = CHANGE_MINUTES * kind.size.share_of(total) / 2.0;
            let serves = |class, need: &Need| {
                kind.size.fits_in(total)
                    && !node.is_kept_from(need)
                    && need.room.fits_in(&slot)
                    && fits.matches(class, *family, kind.size)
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
        let shares = node.slots.iter().map(|(_, share)| share.clone());
        let (least_share, total) =
            (shares.reduce(|a, b| a.min_each(&b)).unwrap_or_default(), node.whole.has.size);
        for place in 0..self.matching[family.0].len() {
            let (at, need) = self.matching[family.0][place];
            let (at, class, share) =
                (at as usize, &self.classes[at as usize], need.room.beyond_size());
            if (class.entitled == 0 && share.fits_in(&least_share))
                || !need.is_met_by(&node.whole)
                || node.is_kept_from(need)
            {
                continue;
            }
            let kind = smallest(&group.types, total, |kind| {
                need.room.size.fits_in(kind.size)
                    && group.max_of(&kind.name) > 0
                    && (carves || cx.fits.matches(class.class, family, kind.size))
            });
            let (slot_family, slot_share) = &node.slots[kind.unwrap_or(0)];
            let lacks_share = !share.fits_in(slot_share);
            if (kind.is_none() && !group.types.is_empty())
                || *slot_family != family
                || (lacks_share && group.mode != Mode::Static)
                || (carves && !cx.fits.starts_in(class.class, family, &node.whole))
            {
                continue;
            }
            let whole = node.whole.usable(need.unfit);
            let each = if carves { need.portion_of(&whole) } else { need.room.clone() };
            let disk_share = each.disk.0 as f64 / whole.disk.0.max(1) as f64;
            let disk_band = each.disk.0.checked_ilog2();
            let disk_band = disk_band.filter(|_| carves && disk_share > each.size.share_of(total));

            // The least of 8 cores with 2 GB and 1 core with 16 GB would admit any small job.
            let (job, request, unfit) = (cx.class(class.class), need.asked.size, need.unfit);
            let is_alike = |it: &SizeWanted| {
                (it.kind, it.lacks_share, it.unfit, it.disk_band)
                    == (kind, lacks_share, unfit, disk_band)
                    && (it.least.fits_in(request) || request.fits_in(it.least))
                    && (kind.is_some() || it.each.size == each.size)
                    && it.each.custom == each.custom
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
                        each: each.clone(),
                        unfit,
                        least,
                        disk_band,
                        lacks_share,
                        top: at,
                        jobs: 0,
                    });
                    let last = sizes.len() - 1;
                    &mut sizes[last]
                }
            };
            size.least = size.least.min_each(request);
            size.each = size.each.max_each(&each);
            // Idle nodes have no other way to serve a class that lacks its share, entitled or not.
            let (jobs, usable) = match lacks_share {
                true => (class.tiers.iter().map(|it| it.count).sum(), &mut self.usable[at].by_all),
                false => (class.entitled, &mut self.usable[at].by_entitled),
            };
            size.jobs = size.jobs.saturating_add(jobs);
            usable.push(size.slot_class);
        }
    }
}
