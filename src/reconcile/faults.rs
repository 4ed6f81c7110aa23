//! What failures leave behind: a back-off for the node or the class, and a count for the breaker.

use std::time::Duration;

use super::breaker::{Breaker, Failure, Pace};
use super::order::Order;
use crate::apply::{Goal, Outcome, Progress};
use crate::plan::{Backoffs, Plan, Restraint};
use crate::policy::Control;
use crate::pool::{Command, Mode, Snapshot, Terms};
use crate::units::Time;

/// All that the ads cannot tell a controller that has restarted.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub backoffs: Backoffs,
    pub breaker: Breaker,
    /// How many nodes were enrolled at the last poll.
    enrolled: usize,
}

impl Faults {
    pub fn new(backoffs: Backoffs, breaker: Breaker) -> Self {
        Self { backoffs, breaker, enrolled: 0 }
    }

    pub(super) fn observe(&mut self, snapshot: &Snapshot) {
        self.backoffs.forgive(snapshot.now);
        self.enrolled = snapshot.nodes.iter().filter(|node| node.gate().is_some()).count();
    }

    /// What the next plan may begin.
    pub(super) fn restraint(&self, snapshot: &Snapshot) -> Restraint {
        match self.breaker.pace(snapshot.now) {
            Pace::Normal => Restraint::None,
            Pace::Halted => Restraint::Halt,
            Pace::Probing if is_probed(snapshot, self.breaker.since()) => Restraint::Wait,
            Pace::Probing => Restraint::Probe,
        }
    }

    /// Backs off from the classes that left their room unclaimed, and the nodes that were given up.
    pub(super) fn record_plan(&mut self, plan: &Plan, control: &Control) {
        for class in &plan.notes.unclaimed {
            let backoff = self.backoffs.classes.entry(*class).or_default();
            if backoff.left(plan.now).is_none() {
                backoff.strike(plan.now, control.cooldown.max(control.claim_within));
            }
        }
        for node in &plan.notes.given_up {
            self.backoffs.nodes.entry(node.clone()).or_default().rest(plan.now + control.cooldown);
        }
    }

    /// A command that is refused after hours of draining may be a passing fault, so it is sent again
    /// at each poll. Once the back-off from the first refusal has ended, the change has failed.
    pub(super) fn has_refused_for_too_long(
        &self,
        order: &Order,
        progress: &Progress,
        now: Time,
    ) -> bool {
        let backoff = self.backoffs.nodes.get(order.name()).filter(|it| it.strikes > 0);
        refuses_midway(order, progress) && backoff.is_some_and(|it| it.left(now).is_none())
    }

    pub(super) fn record_order(
        &mut self,
        order: &Order,
        progress: &Progress,
        now: Time,
        control: &Control,
    ) {
        // At least one poll must find the back-off in force.
        let first = control.cooldown.max(control.interval.saturating_mul(2));
        let Progress { outcome, commands, .. } = progress;
        let went_well =
            matches!(outcome, Outcome::Reached | Outcome::Draining | Outcome::Restarting);
        if went_well && commands.iter().any(is_write) {
            self.breaker.accept();
        }
        let restarted = order.restarted.is_some() && order.goal != Goal::Open;
        match outcome {
            Outcome::Reached if order.is_change() || restarted => {
                self.backoffs.nodes.remove(order.name());
                self.breaker.succeed(mode_of(order), now);
            }
            Outcome::Failed(_) => self.fail(order, false, now, first),
            Outcome::Unreachable(_) if order.begins => match commands.split_last() {
                // A node that answers and then refuses has a fault that others may share.
                Some((last, taken)) => {
                    let published = taken.iter().any(|it| matches!(it, Command::Publish(_)));
                    self.fail(order, is_write(last) && !published, now, first);
                }
                None => drop(self.back_off(order, true, now, first)),
            },
            _ if refuses_midway(order, progress) => drop(self.back_off(order, true, now, first)),
            Outcome::Draining => {
                self.backoffs.nodes.retain(|name, it| name != order.name() || !it.only_unreachable);
            }
            _ => {}
        }
    }

    fn fail(&mut self, order: &Order, refused: bool, now: Time, first: Duration) {
        if !self.back_off(order, false, now, first) {
            let failed = self.backoffs.nodes.values().filter(|it| it.strikes > 0).count();
            let (node, mode, others) = (order.name(), mode_of(order), failed < self.enrolled);
            self.breaker.fail(&Failure { node, mode, refused, others }, now, first);
        }
    }

    /// Returns whether the node was already known to fail. Faults within one back-off are one.
    fn back_off(&mut self, order: &Order, silent: bool, now: Time, first: Duration) -> bool {
        let backoff = self.backoffs.nodes.entry(order.name().clone()).or_default();
        let known = backoff.strikes > 0 && !backoff.only_unreachable;
        backoff.only_unreachable = silent && !known;
        if backoff.strikes == 0 || backoff.left(now).is_none() {
            backoff.strike(now, first);
        }
        known
    }
}

/// Whether the command only sets the gate, so that a node which refuses it is as it was.
fn is_write(command: &Command) -> bool {
    !matches!(command, Command::Fence | Command::Unfence | Command::Restart)
}

/// Whether a node whose change is under way has answered, and then refused a command.
fn refuses_midway(order: &Order, progress: &Progress) -> bool {
    let refused =
        matches!(progress.outcome, Outcome::Unreachable(_)) && !progress.commands.is_empty();
    refused && order.is_change() && !order.begins
}

fn mode_of(order: &Order) -> Mode {
    order.node.gate().map_or(Mode::Static, |gate| gate.mode)
}

/// Whether some change that began after `since` is still in flight.
fn is_probed(snapshot: &Snapshot, since: Time) -> bool {
    snapshot.nodes.iter().any(|node| {
        let terms = node.live_lease(snapshot.now).map(|(lease, _)| &lease.terms);
        matches!(terms, Some(Terms::Closed { .. }))
            && node.leased_since(snapshot.now) >= Some(since)
    })
}
