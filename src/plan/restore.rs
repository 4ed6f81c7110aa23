//! Takes away slots that nothing has wanted for `restore_after`.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::candidates::wait_for;
use super::ceiling::{Headroom, Idle};
use super::context::{Context, NodeId};
use super::demand::UnmetDemand;
use super::history::Unwanted;
use super::layouts::{Layouts, is_misfit, smallest, type_of};
use super::model::Planned;
use super::model::{Action, Change};
use super::nodes::NodeState;
use super::objective::{idle_cost, pays};
use super::reason::Motive;
use crate::apply::Goal;
use crate::diagnose::Family;
use crate::estimate::Wait;
use crate::policy::{Allowance, Home, NodeGroup};
use crate::pool::{Mode, Slot};
use crate::units::{Size, Time, hours, seconds};

#[derive(Default)]
pub(super) struct Restores {
    pub changes: Vec<(NodeId, Change)>,
    pub unwanted: Unwanted,
}

/// What the queue would like of a node, for one type.
#[derive(Clone, Copy, Default)]
struct Interest {
    /// It is the smallest type that some idle job can use.
    wanted: bool,
    /// So many such jobs have waited `min_wait`, with no slot for them in sight.
    unserved: u32,
}

/// The restores that are due on nodes with no other change, the cheapest first while `budget` lasts.
pub(super) fn due(
    cx: &Context<'_>,
    nodes: &[NodeState<'_>],
    planned: &[Planned],
    demand: &UnmetDemand,
    (mut budget, mut headroom): (Allowance, Headroom),
) -> Restores {
    let (mut restores, mut interests) = (Restores::default(), FxHashMap::default());
    for (at, state @ NodeState { node, .. }) in nodes.iter().enumerate() {
        let (Some((index, group)), Some(first)) = (state.group, node.slots.first()) else {
            continue;
        };
        let has_home = group.mode != Mode::Partitionable && group.home != Home::AsFound;
        if !has_home || planned.binary_search_by_key(&at, |it| it.node).is_ok() {
            continue;
        }
        let family = cx.pool(node, first);
        let interest: &Vec<_> = interests
            .entry((index, family, node.total))
            .or_insert_with(|| interest(cx, demand, group, family, node.total));
        let change = restore(cx, state, group, interest, &mut restores.unwanted);
        restores.changes.extend(change.map(|change| (at, change)));
    }
    restores.changes.sort_by_key(|(_, change)| change.idle_core_s);
    restores.changes.retain(|(at, change)| {
        let (state, mut left) = (&nodes[*at], headroom);
        let fits = left.take(Idle::of_goal(state.node, &change.goal)).is_ok()
            && state.group_index().is_some_and(|it| budget.try_take(it));
        headroom = if fits { left } else { headroom };
        fits
    });
    restores
}

fn interest(
    cx: &Context<'_>,
    demand: &UnmetDemand,
    group: &NodeGroup,
    family: Family,
    total: Size,
) -> Vec<Interest> {
    let mut interest = vec![Interest::default(); group.types.len()];
    for &class in &demand.by_size {
        let Some(need) = cx.fits.need(class, family) else { continue };
        let will_do =
            |size: Size| need.room.size.fits_in(size) && cx.fits.matches(class, family, size);
        let Some(kind) = smallest(&group.types, total, |kind| will_do(kind.size)) else { continue };
        let (counts, own) = (&demand.counts[class], &mut interest[kind]);
        own.wanted = true;
        // A restore is of one node, and a parallel job gets all its slots or none.
        if cx.class(class).parallel.is_none() {
            let lacking = counts.open().saturating_sub(counts.planned + cx.finding(class).free);
            own.unserved = own.unserved.saturating_add(lacking);
        }
    }
    interest
}

/// Notes in `unwanted` the node's types that stand unwanted, whether or not it may change now.
fn restore(
    cx: &Context<'_>,
    state: &NodeState<'_>,
    group: &NodeGroup,
    interest: &[Interest],
    unwanted: &mut Unwanted,
) -> Option<Change> {
    let (node, now) = (state.node, cx.snapshot.now);
    let after = cx.control.restore_after.max(state.spare.unwrap_or_default());
    let layouts = Layouts::new(node, group);
    let Layouts { current, home, .. } = &layouts;
    // Slots of another size are the admin's own, on a node that is yet to be enrolled.
    if layouts.strays {
        return None;
    }
    // With jobs waiting for other types, even the home layout's slots may be in the way.
    let queued = interest.iter().any(|it| it.unserved > 0);
    let floor = if queued { &layouts.min } else { home };
    let (mut counts, mut unwanted_for, mut in_use) = (current.clone(), None::<Duration>, false);
    for kind in (0..counts.len()).filter(|kind| current[*kind] > floor[*kind]) {
        let since = unwanted_since(cx, &layouts, kind, queued).filter(|_| !interest[kind].wanted);
        unwanted.extend(since.map(|it| ((node.name.clone(), group.types[kind].name.clone()), it)));
        match since.map(|since| now.since(since)).filter(|span| *span >= after) {
            Some(span) => {
                counts[kind] = floor[kind];
                unwanted_for = Some(unwanted_for.map_or(span, |least| least.min(span)));
            }
            None => in_use = true,
        }
    }
    state.open_to_change()?;
    let rested = node.since_reshape(now).is_none_or(|it| it >= after);
    let short_of_home = !in_use && !queued && rested && counts != *home;
    if counts == *current && !short_of_home {
        return None;
    }

    if queued {
        let wanted =
            counts.iter().zip(interest).map(|(count, it)| count.saturating_add(it.unserved));
        let wanted: Vec<_> = wanted.collect();
        layouts.fill(&mut counts, &wanted, u32::MAX);
    } else if in_use {
        layouts.fill(&mut counts, home, u32::MAX);
    } else {
        counts.clone_from(home);
    }
    let loses_wanted = (0..counts.len()).any(|it| counts[it] < current[it] && interest[it].wanted);
    let is_counted_on = !layouts.swaps && !state.committed.counted_on.is_empty();
    if counts == *current || counts.iter().all(|it| *it == 0) || loses_wanted || is_counted_on {
        return None;
    }
    let gained =
        |kind: usize| counts[kind].saturating_sub(current[kind]).min(interest[kind].unserved);
    let gained: Vec<_> = (0..counts.len()).map(gained).collect();
    let wait = wait_for(cx, &layouts, &counts);
    if wait != Wait::default()
        && !is_worth_a_drain(cx, &layouts, &counts, &gained, unwanted_for?, wait)
    {
        return None;
    }

    let to = layouts.layout(&counts);
    let keep = state.committed.keep.iter().filter(|it| to.count(&it.room.slot_type) > 0);
    let keep = keep.cloned().collect();
    Some(Change {
        node: node.name.clone(),
        mode: group.mode,
        action: Action::Restore,
        enrolled: node.gate().is_some(),
        from: node.layout(&group.types),
        to: to.clone(),
        unblocks: gained.iter().sum(),
        jobs: Vec::new(),
        expected_wait_s: seconds(wait.hours),
        idle_core_s: seconds(wait.idle_core_hours),
        reason: unwanted_for.map_or(Motive::ShortOfHome, Motive::Unwanted),
        goal: Goal::Layout { to, wait: wait != Wait::default(), keep },
    })
}

/// No one knows when the demand will return, so the layout is taken to waste as much again as it has.
/// That never costs more than twice the best choice in hindsight.
fn is_worth_a_drain(
    cx: &Context<'_>,
    layouts: &Layouts<'_>,
    to: &[u32],
    gained: &[u32],
    unwanted_for: Duration,
    wait: Wait,
) -> bool {
    let goes =
        |it: &&Slot| type_of(layouts.types, it).is_some_and(|at| to[at] < layouts.current[at]);
    let (free, busy): (Vec<_>, Vec<_>) =
        layouts.node.laid_out().filter(goes).partition(|it| it.is_free());
    let gained_jobs: u32 = gained.iter().sum();
    let cores_each = f64::from(layouts.size(gained).cpus.0) / f64::from(gained_jobs.max(1));
    let wasted = f64::from(gained_jobs.saturating_sub(busy.len() as u32)) * cores_each;
    // Slots that nothing wants are idle with or without the change.
    let idle_anyway: u32 = free.iter().map(|slot| slot.size.cpus.0).sum();
    let idled = wait.idle_core_hours - f64::from(idle_anyway) * wait.hours;
    wasted > 0.0 && pays(cx, idle_cost(cx, wasted * hours(unwanted_for)), idled)
}

/// `None` while a job that needs the type runs in it.
fn unwanted_since(
    cx: &Context<'_>,
    layouts: &Layouts<'_>,
    kind: usize,
    queued: bool,
) -> Option<Time> {
    let (node, types, now) = (layouts.node, layouts.types, cx.snapshot.now);
    let slots = || node.laid_out().filter(|slot| type_of(types, slot) == Some(kind));
    // Pausing an overlay's busy slot idles nothing, and has it swapped as soon as its job ends.
    let may_pause = layouts.swaps && queued;
    if !may_pause && slots().any(|slot| !slot.is_free() && !is_misfit(types, slot)) {
        return None;
    }
    if let Some(notes) = &cx.history.notes {
        let known = notes.unwanted.get(&(node.name.clone(), types[kind].name.clone()));
        return Some(known.copied().unwrap_or(now));
    }
    // With no history, the ads still tell how long the slots have been as they are.
    let changes =
        slots().map(|slot| slot.since).chain(node.gate().and_then(|it| it.setting.reshaped));
    Some(now - node.time_at(now).since(changes.max()?))
}
