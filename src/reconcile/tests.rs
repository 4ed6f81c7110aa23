//! The scheduler alone, on a clock that the tests set and with outcomes that they make up.

use std::sync::Arc;

use super::*;
use crate::apply::{Goal, Outcome, Progress};
use crate::control::Planner;
use crate::plan::Coverage;
use crate::policy::Policy;
use crate::pool::{
    Command, ControllerId, Enrolment, Format, Gate, Layout, Lease, Mode, Node, Setting, Snapshot,
    Terms,
};

const US: ControllerId = ControllerId(7);

fn at(second: u64) -> Now {
    Now { uptime: Duration::from_secs(second), time: Time(second as i64) }
}

/// It has had a plan at second 0. Leases last 10 minutes, and so does a first back-off.
fn reconciler(role: Role) -> Reconciler {
    let mut policy = Policy::default();
    (policy.control.lease, policy.control.cooldown) = (at(600).uptime, at(600).uptime);
    let mut reconciler = Reconciler::new(role, policy.control.clone(), Faults::default());
    let view = reconciler.observe(Snapshot::default());
    let decision = Planner::new(Some(US)).decide(view, &policy, Coverage::Enrolled);
    reconciler.accept(&decision.snapshot, &decision.plan, at(0));
    reconciler
}

/// A static node, which has a new lease of ours if `leased_at` is given.
fn node(name: &str, leased_at: Option<u64>) -> Node {
    let (clock, terms) = (at(leased_at.unwrap_or(0)).time, Terms::ReservedSlots(Vec::new()));
    let lease =
        Lease { owner: US, since: clock, until: clock + at(600).uptime, terms, ranked_pass: false };
    let setting = Setting { lease: leased_at.and(Some(lease)), ..Setting::default() };
    let gate = Gate {
        format: Format::Two,
        mode: Mode::Static,
        types: Vec::new(),
        knob: String::new(),
        setting,
    };
    let enrolment = Enrolment::Enrolled(Arc::new(gate));
    Node { name: name.into(), clock, heard: Some(clock), enrolment, ..Node::default() }
}

fn change(name: &str) -> Order {
    let goal = Goal::Layout { to: Layout::default(), wait: true, keep: Vec::new() };
    Order::new(&Snapshot::default(), &Arc::new(node(name, None)), goal).beginning()
}

fn progress(outcome: Outcome, commands: &[Command]) -> Progress {
    Progress { outcome, commands: commands.to_vec(), node: None }
}

fn silence() -> Progress {
    progress(Outcome::Unreachable("timed out".to_owned()), &[])
}

/// Starts the order that is due, ends it with this progress, and returns the outcome as settled.
fn run(reconciler: &mut Reconciler, second: u64, mut progress: Progress) -> Outcome {
    let (order, _) = reconciler.start(at(second)).expect("no order is due");
    reconciler.finish(&order, &mut progress, at(second));
    progress.outcome
}

#[test]
fn a_restart_is_looked_at_every_five_seconds_and_fails_once_after_five_minutes() {
    let mut reconciler = reconciler(Role::Controller(US));
    reconciler.submit(change("a"), Duration::ZERO);
    run(&mut reconciler, 0, progress(Outcome::Restarting, &[Command::Restart]));
    for second in (5..300).step_by(5) {
        assert!(reconciler.start(at(second - 1)).is_none());
        assert_eq!(run(&mut reconciler, second, silence()), Outcome::Restarting);
    }
    assert!(reconciler.faults().backoffs.nodes.is_empty());
    assert!(matches!(run(&mut reconciler, 300, silence()), Outcome::Failed(_)));
    let backoff = reconciler.faults().backoffs.nodes[&"a".into()];
    assert_eq!((backoff.strikes, backoff.until, reconciler.is_idle()), (1, Time(900), true));
}

#[test]
fn a_lease_is_renewed_just_after_half_time_but_only_on_a_recent_plan() {
    let renewal = |role, second, blind| {
        let mut reconciler = reconciler(role);
        reconciler.submit(change("a"), Duration::ZERO);
        let node = Some(node("a", Some(second)));
        run(&mut reconciler, second, Progress { node, ..progress(Outcome::Reached, &[]) });
        if blind {
            reconciler.stop_renewing();
        }
        reconciler.next_due().map(|due| due.as_secs() - second)
    };
    assert!(renewal(Role::Controller(US), 100, false).is_some_and(|it| (300..=375).contains(&it)));
    assert_eq!(renewal(Role::Controller(US), 301, false), None);
    assert_eq!(renewal(Role::Controller(US), 100, true), None);
    assert_eq!(renewal(Role::Controller(ControllerId(8)), 100, false), None);
    assert_eq!(renewal(Role::Once(US), 100, false), None);
}

#[test]
fn new_changes_leave_room_for_upkeep_and_a_node_has_one_order_at_a_time() {
    let mut reconciler = reconciler(Role::Controller(US));
    (0..100).for_each(|nth| reconciler.submit(change(&format!("n{nth}")), Duration::ZERO));
    let running = Vec::from_iter(std::iter::from_fn(|| reconciler.start(at(0))));
    assert_eq!((running.len(), reconciler.next_due()), (MAX_AT_ONCE / 2, None));
    for order in [&running[0].0, &change("other")] {
        reconciler.submit(order.then(Goal::Open, &silence()), Duration::ZERO);
    }
    assert_eq!(reconciler.start(at(0)).unwrap().0.name().as_str(), "other");
    assert!(reconciler.start(at(0)).is_none());
    reconciler.finish(&running[0].0, &mut progress(Outcome::Draining, &[]), at(1));
    let (next, _) = reconciler.start(at(1)).unwrap();
    assert_eq!((next.name(), &next.goal), (running[0].0.name(), &Goal::Open));
}

#[test]
fn the_planner_sees_a_queued_change_as_begun() {
    let mut reconciler = reconciler(Role::Controller(US));
    reconciler.submit(change("a"), Duration::ZERO);
    let nodes = ["a", "b"].map(|name| Arc::new(node(name, None))).to_vec();
    let view = reconciler.observe(Snapshot { nodes, ..Snapshot::default() });
    let leased = Vec::from_iter(view.snapshot.nodes.iter().map(|node| node.lease().is_some()));
    assert_eq!((leased, view.pending), (vec![true, false], ["a".into()].into()));
}

#[test]
fn three_failures_drop_a_controllers_queued_changes_but_not_an_admins() {
    for (role, goes_on) in [(Role::Controller(US), false), (Role::Release(US), true)] {
        let mut reconciler = reconciler(role);
        ["a", "b", "c", "d"].iter().for_each(|it| reconciler.submit(change(it), Duration::ZERO));
        for _ in 0..NODES_TO_TRIP {
            run(&mut reconciler, 0, progress(Outcome::Failed(String::new()), &[]));
        }
        assert_eq!(reconciler.start(at(0)).map(|it| it.1.may_restart), goes_on.then_some(true));
    }
}

#[test]
fn a_node_that_was_only_out_of_reach_counts_for_the_breaker_even_after_a_restart() {
    let mut reconciler = reconciler(Role::Controller(US));
    for (second, progress, pace) in [
        (0, silence(), Pace::Normal),
        (700, progress(Outcome::Failed(String::new()), &[]), Pace::Halted),
    ] {
        let stored = serde_json::to_string(&reconciler.faults().backoffs).unwrap();
        let faults = Faults::new(serde_json::from_str(&stored).unwrap(), Breaker::default());
        reconciler = Reconciler::new(Role::Controller(US), reconciler.control, faults);
        for name in ["a", "b", "c"] {
            reconciler.submit(change(name), Duration::ZERO);
            run(&mut reconciler, second, progress.clone());
        }
        assert_eq!(reconciler.faults().breaker.pace(at(second).time), pace);
    }
}
