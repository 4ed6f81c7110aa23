//! Puts what the stages decided together as a plan.

use super::context::{ClassId, Context};
use super::demand::UnmetDemand;
use super::hazard;
use super::history::Notes;
use super::model::Planned;
use super::model::{Demand, FORMAT, LeftAlone, Plan, SolverReport, Summary};
use super::nodes::{self, NodeState};
use super::ongoing::{Purpose, Review, reconsider};
use super::reason::{HeldBack, LeaseState};
use super::restore::Restores;
use super::spare::Arrivals;
use super::unserved::Unserved;
use crate::diagnose::{Verdict, Why};
use crate::units::seconds;

pub(super) struct Stages<'a> {
    pub nodes: Vec<NodeState<'a>>,
    pub reviews: Vec<Review>,
    pub demand: UnmetDemand,
    pub held_back: Vec<Unserved>,
    pub planned: Vec<Planned>,
    pub restores: Restores,
    pub arrivals: Arrivals,
    pub solver: SolverReport,
}

pub(super) fn plan(cx: &Context<'_>, stages: Stages<'_>) -> Plan {
    let Stages { nodes, mut reviews, mut demand, held_back, planned, restores, arrivals, solver } =
        stages;
    let snapshot = cx.snapshot;
    // The jobs of a lease that is ending were left out of this plan, but have no room on the way.
    let ending = reviews.iter().filter(|it| it.entry.reason.releases()).flat_map(|it| &it.jobs);
    ending.for_each(|(class, count)| demand.counts[*class].under_way -= count);
    let notes = Notes { unwanted: restores.unwanted, arrivals, ..notes(cx, &reviews, &planned) };
    let planned = planned.into_iter().map(|it| (it.node, it.change));
    let mut changes: Vec<_> = planned.chain(restores.changes).collect();
    changes.sort_by_key(|(node, _)| *node);
    // A new change on a node replaces its reservations, or its lapsed lease.
    reviews.retain(|review| changes.binary_search_by_key(&review.node, |(node, _)| *node).is_err());

    let rows = held_back.into_iter().enumerate();
    let rows: Vec<_> = rows.map(|(class, it)| row(cx, class, &demand, it, &reviews)).collect();
    let max_changing = nodes::allowance(cx, &nodes).total();
    let barred = nodes.into_iter().filter(|it| !it.committed.changing);
    let barred =
        barred.filter_map(|it| Some(LeftAlone { reason: it.bar?, node: it.node.name.clone() }));
    Plan {
        format: FORMAT,
        now: snapshot.now,
        pool: Summary {
            nodes: snapshot.nodes.len(),
            slots: snapshot.nodes.iter().map(|node| node.slots.len()).sum(),
            idle_jobs: rows.iter().map(|row| u64::from(row.jobs)).sum(),
            enrolled: snapshot.nodes.iter().filter(|node| node.gate().is_some()).count(),
            held_over_memory: snapshot.held_over_memory,
            unheard: snapshot.unheard.clone(),
            warnings: hazard::warnings(snapshot, cx.input.policy),
            max_changing,
            paused: snapshot.is_paused(),
        },
        demand: rows,
        changes: changes.into_iter().map(|(_, change)| change).collect(),
        in_flight: reviews.into_iter().map(|review| review.entry).collect(),
        left_alone: barred.collect(),
        solver,
        notes,
    }
}

fn notes(cx: &Context<'_>, reviews: &[Review], planned: &[Planned]) -> Notes {
    let mut notes = Notes { reconsidered: reconsider::last_time(cx), ..Notes::default() };
    for Review { entry, jobs, purpose, ready_since, promised, given_up, .. } in reviews {
        notes.purposes.extend(purpose.clone().map(|it| (entry.node.clone(), it)));
        notes.ready.extend(ready_since.map(|since| (entry.node.clone(), since)));
        notes.promised.extend(promised.map(|by| (entry.node.clone(), by)));
        notes.given_up.extend(given_up.then(|| entry.node.clone()));
        let unclaimed = jobs.iter().filter(|_| entry.reason == LeaseState::Unclaimed);
        notes.unclaimed.extend(unclaimed.map(|(class, _)| cx.class(*class).key));
    }
    let purpose = |it: &Planned| (it.change.node.clone(), Purpose::new(cx.snapshot, &it.jobs));
    notes.purposes.extend(planned.iter().map(purpose));
    notes
}

fn row(
    cx: &Context<'_>,
    id: ClassId,
    demand: &UnmetDemand,
    unserved: Unserved,
    reviews: &[Review],
) -> Demand {
    let (class, finding, counts) = (cx.class(id), cx.finding(id), &demand.counts[id]);
    let (slots, verdict) = (class.count(), finding.why.verdict());
    let provided = counts.planned + counts.under_way + counts.carvable + finding.free;
    let soonest = match verdict {
        Verdict::Runnable => Some(0.0),
        _ => counts.soonest.into_iter().chain(unserved.next_slot).reduce(f64::min),
    };
    let held_back = unserved.why.or_else(|| counts.held_back.clone());
    let needed =
        finding.need.as_ref().map_or(class.request.clone(), |it| it.room.max_each(&it.asked));
    Demand {
        example: class.example.clone(),
        user: class.user.clone(),
        jobs: if class.parallel.is_some() { 1 } else { slots },
        slots,
        size: cx.size_of(id),
        disk_kb: needed.disk,
        custom: needed.custom,
        waited_s: cx.snapshot.now.since(class.oldest()).as_secs(),
        verdict,
        resource: finding.why.resource(),
        reason: match finding.why.clone() {
            Why::KeptOut(node, _) => {
                let lease = reviews.binary_search_by(|it| it.entry.node.cmp(&node));
                let job = lease.ok().and_then(|at| reviews[at].entry.jobs.first().cloned());
                Why::KeptOut(node, job)
            }
            why => why,
        },
        planned: counts.planned,
        under_way: counts.under_way,
        held_back: held_back.filter(|it| provided < slots || matches!(it, HeldBack::Capped(_))),
        rule: class.rule.clone(),
        expedited: class.expedited.clone(),
        starts_in_s: soonest.filter(|_| counts.competing() > 0).map(seconds),
    }
}
