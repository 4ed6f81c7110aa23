//! Finds the reason for every job that gets no room.
//!
//! A reason names a setting only if some change for the job was found, and that setting stopped it.

use rustc_hash::FxHashMap;

use super::Restraint;
use super::candidates::CandidateKind;
use super::context::Context;
use super::demand::UnmetDemand;
use super::model::Planned;
use super::nodes::NodeState;
use super::objective::ClassDemand;
use super::reason::HeldBack;
use super::select::Selection;
use crate::diagnose::Family;
use crate::policy::Allowance;
use crate::resources::Resources;
use crate::solve::SlotClassId;

/// What is to be said of one class's jobs that get no room.
#[derive(Clone, Default)]
pub(super) struct Unserved {
    pub why: Option<HeldBack>,
    /// In how many hours a slot should come free for them anyway.
    pub next_slot: Option<f64>,
}

/// One for each of the snapshot's classes. `budget` is what the changes for demand have left.
pub(super) fn of(
    cx: &Context<'_>,
    nodes: &[NodeState<'_>],
    classes: &[ClassDemand<'_>],
    (selection, planned, refused): (&Selection, &[Planned], &[(Planned, HeldBack)]),
    demand: &UnmetDemand,
    budget: &Allowance,
) -> Vec<Unserved> {
    let [mut granted, mut made] = [(); 2].map(|()| vec![0; demand.counts.len()]);
    planned.iter().flat_map(|it| &it.jobs).for_each(|(class, count)| made[*class] += count);
    for grant in selection.picks.iter().flat_map(|pick| &pick.grants) {
        granted[grant.class] += grant.count;
    }
    let refused = refused.iter().flat_map(|(it, why)| it.jobs.iter().map(move |job| (job.0, why)));
    let refused: FxHashMap<_, _> = refused.collect();
    let missed = missed(nodes, selection, budget);
    let barred = one_of_each_kind(cx, nodes.iter().filter(|it| it.bar.is_some()));
    let changing = one_of_each_kind(cx, nodes.iter().filter(|it| it.committed.changing));

    let mut unserved = vec![Unserved::default(); demand.counts.len()];
    for (valued, prospect) in classes.iter().zip(&selection.prospects.classes) {
        let (class, counts) = (valued.class, &demand.counts[valued.class]);
        let free = cx.finding(class).free.min(counts.open());
        let holds = |(family, total, _): &&(Family, Resources, &NodeState<'_>)| {
            cx.fits.need(class, *family).is_some_and(|need| need.room.fits_in(total))
        };
        let left_alone = || {
            let (.., state) = barred.iter().find(holds)?;
            Some((state.node.name.clone(), state.bar.clone()?))
        };
        let missed = prospect.slot_classes.iter().filter_map(|id| missed.get(id)).max();
        let is_changing = || changing.iter().any(|it| holds(&it));
        let has_other = || prospect.has_node || missed.is_some() || is_changing();
        let has_room = if selection.picks.is_empty() {
            free
        } else {
            made[class].max(granted[class].min(made[class] + free))
        };
        let why = if cx.snapshot.is_paused() {
            (free < counts.open()).then_some(HeldBack::Paused)
        } else if has_room >= counts.open() || made[class] >= valued.entitled {
            let quota =
                counts.allowed.as_ref().filter(|_| counts.within_quota() <= free + valued.entitled);
            let why = quota.map_or(HeldBack::FairShare, |it| HeldBack::OverQuota(it.group.clone()));
            (free + valued.entitled < counts.open()).then_some(why)
        } else if let Some(why) = refused.get(&class) {
            Some(HeldBack::clone(why))
        } else if budget.total() == 0 && cx.input.restraint != Restraint::None {
            Some(HeldBack::Restrained)
        } else if let Some(named) = left_alone().filter(|_| !has_other()) {
            Some(HeldBack::NoNode(Some(named)))
        } else if missed == Some(&Missed::NoBudget) {
            Some(HeldBack::NoBudget)
        } else if granted[class] > has_room {
            Some(HeldBack::NextPlan)
        } else if missed == Some(&Missed::NotWorthIt) {
            Some(HeldBack::TooCostly)
        } else if prospect.passed_over.is_some() {
            prospect.passed_over.clone()
        } else if missed.is_none() && prospect.has_node && !cx.is_blocked(class) {
            Some(HeldBack::NoGain)
        } else if missed.is_some() || is_changing() {
            Some(HeldBack::NodesTaken)
        } else {
            Some(HeldBack::NoNode(None))
        };
        unserved[class] =
            Unserved { why, next_slot: (valued.turnover > 0.0).then(|| 1.0 / valued.turnover) };
    }
    unserved
}

/// Why a change that could supply a slot class does not. The later is the more use to an admin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Missed {
    /// Its node was given another change, or this one for other jobs.
    Taken,
    NotWorthIt,
    NoBudget,
}

fn missed(
    nodes: &[NodeState<'_>],
    selection: &Selection,
    budget: &Allowance,
) -> FxHashMap<SlotClassId, Missed> {
    let mut is_taken = vec![false; nodes.len()];
    for pick in &selection.picks {
        is_taken[pick.node] = !matches!(pick.kind, CandidateKind::Stay);
    }
    let mut missed = FxHashMap::default();
    for (node, slot_class) in &selection.prospects.openings {
        let why = match nodes[*node].group_index() {
            _ if is_taken[*node] => Missed::Taken,
            Some(group) if budget.of(group) == 0 => Missed::NoBudget,
            _ => Missed::NotWorthIt,
        };
        let known = missed.entry(*slot_class).or_insert(why);
        *known = why.max(*known);
    }
    missed
}

/// Each with its family and all that it has.
fn one_of_each_kind<'n, 'a>(
    cx: &Context<'_>,
    nodes: impl Iterator<Item = &'n NodeState<'a>>,
) -> Vec<(Family, Resources, &'n NodeState<'a>)> {
    let mut all = Vec::new();
    for state in nodes {
        let total = cx.fits.rounded_down(&state.node.resources());
        let slots = state.node.slots.chunk_by(|a, b| a.profile == b.profile);
        all.extend(slots.map(|it| (cx.pool(state.node, &it[0]), total.clone(), state)));
    }
    all.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
    all.dedup_by(|a, b| (a.0, &a.1) == (b.0, &b.1));
    all
}
