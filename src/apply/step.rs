//! The next step towards a goal, from one look at the node. What the modes share is here.

use std::mem::discriminant;
use std::time::Duration;

use super::{Authority, Goal, Outcome, fixed, overlay};
use crate::pool::{
    Drain, Enrolment, Gate, Layout, Lease, Mode, Node, Portion, Reservation, Setting, SlotKind,
    Slots, Terms,
};
use crate::units::roughly;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Put this in force.
    Set(Box<Setting>),
    Fence,
    Unfence,
    Restart,
    /// Go to [`Goal::Open`] instead, and then report this.
    Undo(Outcome),
    Done(Outcome),
}

/// `node` is the startd's own answer. Its clock is the only one that a lease is reckoned on.
pub fn next(node: &Node, goal: &Goal, authority: Authority) -> Step {
    let gate = match (&node.enrolment, goal) {
        (Enrolment::Enrolled(gate), _) => gate,
        (Enrolment::None, Goal::Open) => return Step::Done(Outcome::Reached),
        (Enrolment::None, _) => return Step::Done(Outcome::Abandoned("it is not enrolled".into())),
        (Enrolment::Broken(why), _) => return Step::Done(Outcome::Abandoned(why.clone())),
    };
    let view = View { node, gate, authority };
    if let Some(why) = view.rival() {
        return Step::Done(Outcome::Abandoned(why));
    }
    match (goal, view.trespass()) {
        (Goal::Open, _) => view.rest_at(opened(node, gate)),
        (_, Some(why)) => Step::Undo(Outcome::Abandoned(why)),
        (Goal::Reserve(reservation), None) => view.reserve(reservation),
        (Goal::Layout { to, wait, keep }, None) => view.lay_out(to, *wait, keep),
    }
}

/// The node's setting with no lease, and with no layout lying in wait for the next restart.
pub fn opened(node: &Node, gate: &Gate) -> Setting {
    let mut setting = Setting { lease: None, ..gate.setting.clone() };
    let present = node.layout(&gate.types);
    if gate.mode == Mode::Static && fits(&present, node, gate) {
        setting.layout = present;
    }
    setting
}

fn fits(layout: &Layout, node: &Node, gate: &Gate) -> bool {
    !layout.is_empty() && layout.size(&gate.types).is_some_and(|size| size.fits_in(node.total))
}

/// A layout to reach, with its `keep` in the one form that the node can hold.
pub(super) struct Target<'a> {
    pub to: &'a Layout,
    pub wait: bool,
    pub keep: Vec<Reservation<Slots>>,
}

impl Target<'_> {
    /// The terms once the layout is there.
    pub fn kept(&self) -> Option<Terms> {
        (!self.keep.is_empty()).then(|| Terms::ReservedSlots(self.keep.clone()))
    }
}

/// An enrolled node, and who is looking at it.
pub(super) struct View<'a> {
    pub node: &'a Node,
    pub gate: &'a Gate,
    pub authority: Authority,
}

impl View<'_> {
    pub fn terms(&self) -> Option<&Terms> {
        self.node.lease().map(|lease| &lease.terms)
    }

    /// The lease and how long it had left, at the moment at which the node answered.
    fn running(&self) -> Option<(&Lease, Duration)> {
        self.node.live_lease(self.node.heard.unwrap_or_default())
    }

    /// The lease, if it has not run out.
    pub fn live_lease(&self) -> Option<&Lease> {
        self.running().map(|(lease, _)| lease)
    }

    /// Why another controller's lease stands in the way, if one does.
    fn rival(&self) -> Option<String> {
        let (lease, left) = self.running().filter(|it| it.0.owner != self.authority.id)?;
        (!self.authority.overrule && !Lease::is_forsaken(left, self.authority.lease)).then(|| {
            format!("controller {} has a lease on it for {} more", lease.owner.0, roughly(left))
        })
    }

    fn trespass(&self) -> Option<String> {
        match &self.node.drain {
            Some(Drain::Theirs(reason)) => Some(format!("someone else is draining it: {reason}")),
            _ => self.node.off_limits.clone(),
        }
    }

    /// A lease on these terms: the present one while more than half of it is left.
    pub fn lease(&self, terms: Terms) -> Lease {
        let Authority { id, lease: length, .. } = self.authority;
        match self.running() {
            Some((lease, left))
                if lease.owner == id
                    && lease.terms == terms
                    && lease.ranked_pass == self.node.needs_ranked_pass() =>
            {
                let lasts = Lease::renewal_margin(length) < left && left <= length;
                if lasts { lease.clone() } else { self.fresh(terms) }
            }
            _ => self.fresh(terms),
        }
    }

    /// A lease of full length on these terms.
    pub fn fresh(&self, terms: Terms) -> Lease {
        let now = self.node.clock;
        let alike = self.live_lease().filter(|it| discriminant(&it.terms) == discriminant(&terms));
        let since = alike.map_or(now, |lease| lease.since);
        let (owner, until) = (self.authority.id, now + self.authority.lease);
        Lease { owner, since, until, terms, ranked_pass: self.node.needs_ranked_pass() }
    }

    /// Puts the setting in force, and `then` is the step once it is.
    pub fn set(&self, setting: Setting, then: Step) -> Step {
        if setting == self.gate.setting { then } else { Step::Set(setting.into()) }
    }

    /// The end of every path. The setting comes before the fence goes, so that a restart that is
    /// already on its way finds the layout that is meant.
    pub fn rest_at(&self, setting: Setting) -> Step {
        let fenced = self.node.drain == Some(Drain::Ours);
        self.set(setting, if fenced { Step::Unfence } else { Step::Done(Outcome::Reached) })
    }

    /// A job is in the way of a change that may not wait. Slots that were kept before stay so.
    pub fn give_way(&self) -> Step {
        let outcome = Outcome::Abandoned("a slot that had to go is no longer idle".to_owned());
        match self.terms() {
            Some(Terms::Closed { .. }) => Step::Undo(outcome),
            _ => Step::Done(outcome),
        }
    }

    fn reserve(&self, reservation: &Reservation<Portion>) -> Step {
        let id = reservation.room.slot;
        let divisible = self
            .node
            .slots
            .iter()
            .any(|slot| slot.id == id && matches!(slot.kind, SlotKind::Partitionable { .. }));
        if self.gate.mode != Mode::Partitionable {
            impossible(format!(
                "its file is for {} mode, which has no partitionable slot",
                self.gate.mode
            ))
        } else if !divisible {
            impossible(format!("its slot {id} is not partitionable"))
        } else {
            let lease =
                Some(self.lease(Terms::ReservedRoom(self.gate.format.fit(reservation.clone()))));
            self.rest_at(Setting { lease, ..self.gate.setting.clone() })
        }
    }

    fn lay_out(&self, to: &Layout, wait: bool, keep: &[Reservation<Slots>]) -> Step {
        let target = Target { to, wait, keep: self.gate.format.fit_all(keep, &self.gate.types) };
        match self.gate.mode {
            Mode::Partitionable => {
                impossible("its file is for partitionable mode, which has no layouts".to_owned())
            }
            _ if to.size(&self.gate.types).is_none() => {
                impossible(format!("its file lacks a type of {to}: run node-config again"))
            }
            _ if !fits(to, self.node, self.gate) => {
                impossible(format!("{to} is no layout for its {}", self.node.total))
            }
            Mode::Static => fixed::next(self, &target),
            Mode::Overlay => overlay::next(self, &target),
        }
    }
}

pub(super) fn impossible(why: String) -> Step {
    Step::Undo(Outcome::Failed(why))
}
