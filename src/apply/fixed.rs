//! Static mode: close, wait until idle, arm, fence, restart, verify, open.
//!
//! The node is *armed* once its knob has the new layout under a closure. The closure outlives the
//! restart, so that no job lands on the new slots before they have been verified and kept.

use std::collections::BTreeSet;

use super::Outcome;
use super::step::{Step, Target, View};
use crate::pool::{Drain, Setting, Terms};

pub(super) fn next(view: &View, target: &Target) -> Step {
    let (node, now) = (view.node, &view.gate.setting);
    let present = node.layout(&view.gate.types);
    let closing = matches!(view.terms(), Some(Terms::Closed { to, .. }) if to == target.to);
    let armed = closing && now.layout == *target.to;
    if present == *target.to {
        let reshaped = if armed { Some(node.clock) } else { now.reshaped };
        let lease = target.kept().map(|terms| view.lease(terms));
        return view.rest_at(Setting { layout: present, reshaped, lease, ..now.clone() });
    }
    // Arming stamps `reshaped`. A startd that is younger has had its restart, and another would
    // only bring the same slots again.
    if armed && node.started.zip(now.reshaped).is_some_and(|(started, armed)| started > armed) {
        let why = format!("it restarted with {present} instead of {}", target.to);
        return Step::Undo(Outcome::Failed(why));
    }
    let fenced = node.drain == Some(Drain::Ours);
    let due = node.is_idle() && view.authority.may_restart;
    let then = match (fenced, due) {
        (true, _) => Step::Restart,
        (false, true) => Step::Fence,
        (false, false) if target.wait || node.is_idle() => Step::Done(Outcome::Draining),
        (false, false) => return view.give_way(),
    };
    let terms =
        Terms::Closed { to: target.to.clone(), paused: BTreeSet::new(), keep: target.keep.clone() };
    let arm = !armed && (fenced || due || now.layout == *target.to);
    let setting = if arm {
        // The whole lease, since it has to last through the restart.
        let lease = Some(view.fresh(terms));
        Setting { layout: target.to.clone(), reshaped: Some(node.clock), lease, ..now.clone() }
    } else {
        Setting { lease: Some(view.lease(terms)), ..now.clone() }
    };
    view.set(setting, then)
}
