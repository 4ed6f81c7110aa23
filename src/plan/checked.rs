//! Plans until the checker is content, so that a node that fails it costs the others nothing.

use super::check::{Violation, check};
use super::history::Rejected;
use super::tuning::MAX_PLANS;
use super::{Bar, LeaseState, LeftAlone, Plan, PlanningInput, plan};
use crate::apply::Goal;
use crate::diagnose::Diagnosis;

/// A node whose order fails the check is opened and left alone, and its jobs are planned for anew.
pub fn checked<'a>(input: PlanningInput<'a>, diagnosis: &'a Diagnosis<'a>) -> Plan {
    let (now, notes) = (input.snapshot.now, input.history.notes.as_ref());
    let mut rejected: Rejected = notes.map(|notes| notes.rejected.clone()).unwrap_or_default();
    rejected.retain(|_, (_, when)| now.since(*when) < input.policy.control.cooldown);
    let mut plans = 0;
    loop {
        let mut plan = plan(input, diagnosis, &rejected);
        let violations = check(&input, &plan);
        rejected.extend(violations.iter().map(|it| (it.node.clone(), (it.fault, now))));
        plans += 1;
        if violations.is_empty() || plans == MAX_PLANS {
            violations.into_iter().for_each(|violation| strike_out(&mut plan, violation));
            plan.notes.rejected = rejected;
            return plan;
        }
    }
}

pub(super) fn strike_out(plan: &mut Plan, Violation { node, fault }: Violation) {
    for change in plan.changes.extract_if(.., |change| change.node == node) {
        let mut slots = change.unblocks;
        for demand in plan.demand.iter_mut().filter(|it| change.jobs.contains(&it.example)) {
            let lost = slots.min(demand.planned);
            (slots, demand.planned) = (slots - lost, demand.planned - lost);
            demand.starts_in_s.take_if(|_| demand.planned + demand.under_way == 0);
        }
    }
    for lease in plan.in_flight.iter_mut().filter(|lease| lease.node == node) {
        (lease.reason, lease.goal) = (LeaseState::Rejected, Some(Goal::Open));
    }
    plan.left_alone.retain(|it| it.node != node);
    plan.left_alone.push(LeftAlone { node, reason: Bar::Rejected(fault) });
}
