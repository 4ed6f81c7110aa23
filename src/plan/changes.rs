//! Turns each pick into a change: the goal that its node is given, and the reason.

use std::time::Duration;

use super::candidates::CandidateKind;
use super::context::{Context, JobCounts, total};
use super::layouts::{Layouts, family_of, portion_as_layout};
use super::model::{Action, Change, Planned};
use super::nodes::NodeState;
use super::order::Place;
use super::reason::Motive;
use super::reserve::{least_request, needs, reserve, reserve_portion};
use super::select::{Grant, Pick};
use crate::apply::Goal;
use crate::diagnose::partitionable_slot;
use crate::estimate::Wait;
use crate::policy::NodeGroup;
use crate::pool::{Jobs, Layout, Reservation, Slots};
use crate::units::{Size, seconds};

/// What a node is to become.
struct Outcome {
    action: Action,
    from: Layout,
    to: Layout,
    goal: Goal,
    jobs: JobCounts,
    wait: Wait,
}

/// In the order of the nodes. A pick that needs nothing of its node gives none.
pub(super) fn of(cx: &Context<'_>, nodes: &[NodeState<'_>], picks: &[Pick]) -> Vec<Planned> {
    let planned = |pick: &Pick| {
        let state = &nodes[pick.node];
        let (node, (_, group)) = (state.node, state.group?);
        let Outcome { action, from, to, goal, jobs, wait } = match pick.kind {
            CandidateKind::Stay => return None,
            CandidateKind::Reserve { wait } => portion(cx, state, pick, wait)?,
            CandidateKind::Pack { .. } | CandidateKind::Make { .. } => {
                layout(cx, state, group, pick)?
            }
        };
        let change = Change {
            node: node.name.clone(),
            mode: group.mode,
            action,
            enrolled: node.gate().is_some(),
            from,
            to,
            unblocks: total(&jobs),
            jobs: cx.examples(&jobs),
            expected_wait_s: seconds(wait.hours),
            idle_core_s: seconds(wait.idle_core_hours),
            reason: motive(cx, state, action, &jobs, wait)?,
            goal,
        };
        Some(Planned { node: pick.node, jobs, wait, change })
    };
    picks.iter().filter_map(planned).collect()
}

fn jobs_of<'g>(grants: impl IntoIterator<Item = &'g Grant>) -> JobCounts {
    grants.into_iter().map(|grant| (grant.class, grant.count)).collect()
}

/// If the pick has several submitters' jobs, the room is for the one who comes first.
fn portion(cx: &Context<'_>, state: &NodeState<'_>, pick: &Pick, wait: Wait) -> Option<Outcome> {
    let (node, mut jobs) = (state.node, jobs_of(&pick.grants));
    let user = &cx.class(cx.order.first(&jobs)?).user;
    jobs.retain(|(class, _)| cx.class(*class).user == *user);
    let (parent, _) = partitionable_slot(node)?;
    let (_, empty) = parent.now_and_empty(node.dynamic_slots(parent.id));
    let ready = cx.snapshot.now + Duration::from_secs(seconds(wait.hours));
    jobs.retain(|(class, _)| cx.fits.still_starts(*class, parent.profile, &empty, ready));
    let counted_until = node.slots.iter().map(|slot| slot.since).max()?;
    let mut reservation = reserve_portion(cx, (node, parent), &jobs, (counted_until, None))?;
    let ready_by = node.time_at(cx.snapshot.now) + Duration::from_secs(seconds(wait.hours));
    reservation.ready_by = Some(ready_by);
    let to = portion_as_layout(state, reservation.room.each.size, reservation.room.count);
    let goal = Goal::Reserve(node.format().fit(reservation));
    Some(Outcome { action: Action::Reserve, from: Layout::default(), to, goal, jobs, wait })
}

fn layout(
    cx: &Context<'_>,
    state: &NodeState<'_>,
    group: &NodeGroup,
    pick: &Pick,
) -> Option<Outcome> {
    let (node, jobs) = (state.node, jobs_of(&pick.grants));
    let layouts = Layouts::new(node, group);
    let (mut counts, wait, first) = match &pick.kind {
        CandidateKind::Make { staying, kind, misused, wait } => {
            let mut counts = staying.clone();
            counts[*kind] += total(&jobs).saturating_sub(*misused);
            (counts, *wait, &layouts.current)
        }
        CandidateKind::Pack { staying, kinds } => {
            let mut counts = staying.clone();
            kinds.iter().zip(&pick.counts).for_each(|(kind, count)| counts[*kind] += count);
            (counts, Wait::default(), &layouts.home)
        }
        CandidateKind::Stay | CandidateKind::Reserve { .. } => return None,
    };
    let needs = jobs.iter().filter_map(|(class, _)| cx.finding(*class).need.as_ref());
    let share = needs.map(|it| it.room.beyond_size()).reduce(|a, b| a.max_each(&b));
    let share = share.filter(|_| !layouts.swaps).unwrap_or_default();
    let most_slots = layouts.slots_with(&share);
    // A node that will be spare has no small slots, whose jobs would hold up its next change.
    let mut large = vec![0; counts.len()];
    let granted = pick.grants.iter().filter_map(|it| it.kind);
    granted.filter(|kind| layouts.home[*kind] == 0).for_each(|kind| large[kind] = u32::MAX);
    let mut spare = counts.clone();
    layouts.raise(&mut spare, &layouts.min, most_slots);
    layouts.raise(&mut spare, &large, most_slots);
    if state.expected.is_some_and(|it| it.keeps(cx, &layouts, &spare).is_some()) {
        counts = spare;
    }
    layouts.fill(&mut counts, first, most_slots);
    let (from, to) = (node.layout(&group.types), layouts.layout(&counts));

    let old = &state.committed.keep;
    let staying = old.iter().filter(|it| to.count(&it.room.slot_type) > 0).cloned();
    let new = (0..counts.len()).flat_map(|kind| reserve_type(cx, &layouts, kind, &pick.grants));
    let keep = node.format().fit_all(&Vec::from_iter(staying.chain(new)), &group.types);
    let action = match wait == Wait::default() {
        _ if from == to && keep == *old => return None,
        _ if from == to => Action::Reserve,
        true => Action::Reshape,
        false => Action::Drain,
    };
    let goal = Goal::Layout { to: to.clone(), wait: action == Action::Drain, keep };
    Some(Outcome { action, from, to, goal, jobs, wait })
}

/// One reservation for each submitter who is granted slots of the type, unless any type would hold
/// their jobs. Those can then take any slot, and no smaller job can take theirs.
fn reserve_type(
    cx: &Context<'_>,
    layouts: &Layouts<'_>,
    index: usize,
    grants: &[Grant],
) -> Vec<Reservation<Slots>> {
    let (node, kind) = (layouts.node, &layouts.types[index]);
    let mut jobs = jobs_of(grants.iter().filter(|grant| grant.kind == Some(index)));
    let Some(family) = family_of(cx.fits, node, kind.size) else { return Vec::new() };
    let share = layouts.least_share(index);
    let lacks_share = needs(cx, &jobs, family).all(|need| !need.room.beyond_size().fits_in(&share));
    let least = |jobs: &JobCounts| {
        let least = least_request(cx, jobs, family)?;
        Some(if lacks_share { least } else { least.size.into() })
    };
    let is_small = |size: Size| layouts.types.iter().all(|other| size.fits_in(other.size));
    if least(&jobs).is_none_or(|all| !lacks_share && is_small(all.size)) {
        return Vec::new();
    }
    let user = |(class, _): &(usize, u32)| &cx.class(*class).user;
    jobs.sort_by_key(user);
    let each = jobs.chunk_by(|a, b| user(a) == user(b)).filter_map(|own| {
        let (own, room) = (own.to_vec(), Slots { slot_type: kind.name.clone() });
        Some(reserve(
            cx,
            room,
            &Jobs::at_least(least(&own)?),
            &own,
            Place { family, most: kind.size, carves: false },
        ))
    });
    each.collect()
}

fn motive(
    cx: &Context<'_>,
    state: &NodeState<'_>,
    action: Action,
    jobs: &JobCounts,
    wait: Wait,
) -> Option<Motive> {
    let first = cx.class(jobs.iter().map(|(class, _)| *class).min()?);
    let (example, user) = (first.example.clone(), first.user.clone());
    let wait = (action != Action::Reshape).then_some(wait);
    let mut running = state.node.slots.iter().filter_map(|slot| slot.running());
    let is_guess = wait.is_some() && !running.any(|job| cx.history.runtimes.knows(job));
    Some(Motive::Room { jobs: total(jobs), example, user, wait, is_guess })
}
