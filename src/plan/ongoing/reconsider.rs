//! Decides anew, once in the length of each lease, which room is gathered for whom.
//!
//! Jobs outlive their forecasts, and better jobs arrive. So a reservation that is still gathering
//! room in a partitionable slot competes again with every other choice, with a head start.

use std::sync::Arc;

use super::Review;
use crate::apply::Goal;
use crate::plan::context::{Context, total};
use crate::plan::demand::{Counts, UnmetDemand};
use crate::plan::model::Planned;
use crate::plan::nodes::NodeState;
use crate::plan::reason::LeaseState;
use crate::plan::{Purpose, Restraint};
use crate::pool::{JobClass, Portion, Reservation};
use crate::units::Time;

/// When they were last decided anew, counting this plan. A controller's first plan leaves them be.
pub fn last_time(cx: &Context<'_>) -> Time {
    let now = cx.snapshot.now;
    let last = cx.history.notes.as_ref().map(|notes| notes.reconsidered);
    last.filter(|last| *last <= now && now.since(*last) < cx.control.lease).unwrap_or(now)
}

/// If it is time, frees the nodes of such reservations, and puts their jobs back among the demand.
pub fn reopen<'a>(
    cx: &Context<'_>,
    reviews: &[Review],
    mut nodes: Vec<NodeState<'a>>,
    mut demand: UnmetDemand,
) -> (Vec<NodeState<'a>>, UnmetDemand) {
    let is_due = cx.history.notes.as_ref().is_some_and(|it| it.reconsidered != last_time(cx));
    // A job that `reserve` has named does not wait for that.
    let lacks_room =
        |(class, counts): (&Arc<JobClass>, &Counts)| class.expedited.is_some() && counts.open() > 0;
    let is_due = is_due || cx.snapshot.classes.iter().zip(&demand.counts).any(lacks_room);
    if !is_due || cx.input.restraint != Restraint::None {
        return (nodes, demand);
    }
    for Review { node, jobs, entry, .. } in reviews {
        let (state, counts) = (&mut nodes[*node], &mut demand.counts);
        // A parallel job's rooms stand or fall together, and a young job could not win its room back.
        let is_free = |(class, _): &(usize, u32)| {
            cx.class(*class).parallel.is_none() && counts[*class].is_ripe()
        };
        if entry.reason == LeaseState::Gathering
            && matches!(entry.goal, Some(Goal::Reserve(_)))
            && state.bar.is_none()
            && !cx.history.pending.contains(&entry.node)
            && jobs.iter().all(is_free)
        {
            (state.committed.changing, state.committed.reopened) = (false, true);
            jobs.iter().for_each(|(class, count)| counts[*class].under_way -= count);
        }
    }
    (nodes, demand)
}

/// Each reopened lease goes on with what was planned for its node, or ends. Returns the other changes.
pub fn settle(
    cx: &Context<'_>,
    (reviews, nodes): (&mut [Review], &mut [NodeState<'_>]),
    planned: Vec<Planned>,
    demand: &mut UnmetDemand,
) -> Vec<Planned> {
    let (again, new): (Vec<_>, _) =
        planned.into_iter().partition(|it| nodes[it.node].committed.reopened);
    let mut again = again.into_iter().peekable();
    for review in reviews {
        let (committed, entry) = (&mut nodes[review.node].committed, &mut review.entry);
        if !committed.reopened {
            continue;
        }
        let Some(Planned { jobs, wait, change, .. }) = again.next_if(|it| it.node == review.node)
        else {
            (entry.reason, entry.goal) = (LeaseState::Displaced, Some(Goal::Open));
            (entry.to, entry.expected_wait_s) = (entry.from.clone(), 0);
            review.jobs.clear();
            continue;
        };
        committed.changing = true;
        for (class, count) in &jobs {
            demand.counts[*class].under_way += count;
            demand.counts[*class].expect(wait.hours);
        }
        let mut goal = change.goal;
        if let (Some(Goal::Reserve(old)), Goal::Reserve(new)) = (&entry.goal, &mut goal)
            && is_for_the_same(old, new)
        {
            (new.ready_by, new.room.counted_until) = (old.ready_by, old.room.counted_until);
        }
        (entry.to, entry.jobs, entry.unblocks) = (change.to, change.jobs, total(&jobs));
        (entry.expected_wait_s, entry.goal) = (change.expected_wait_s, Some(goal));
        (review.purpose, review.jobs) = (Some(Purpose::new(cx.snapshot, &jobs)), jobs);
    }
    new
}

fn is_for_the_same(old: &Reservation<Portion>, new: &Reservation<Portion>) -> bool {
    old.for_whom == new.for_whom && old.room.each == new.room.each
}
