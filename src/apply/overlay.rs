//! Overlay mode: pause the outgoing slots, see that they are unclaimed, and switch in one write.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Outcome;
use super::step::{Step, Target, View, impossible};
use crate::pool::{Setting, Slot, SlotId, Terms};

pub(super) fn next(view: &View, target: &Target) -> Step {
    let now = &view.gate.setting;
    let paused = match view.live_lease().map(|lease| &lease.terms) {
        Some(Terms::Closed { paused, .. }) => paused.clone(),
        _ => BTreeSet::new(),
    };
    let mut swap = Swap::default();
    for kind in &view.gate.types {
        let slots = view.node.slots.iter().filter(|slot| slot.size == kind.size);
        let (open, closed): (Vec<_>, Vec<_>) = slots.partition(|slot| now.open.contains(&slot.id));
        let wanted = target.to.count(&kind.name) as usize;
        let all = open.len() + closed.len();
        if wanted > all {
            return impossible(format!(
                "its file has {all} slots of {}, not {wanted}: run node-config again",
                kind.name
            ));
        }
        match wanted.checked_sub(open.len()) {
            Some(more) => swap.grow(closed, more),
            None => swap.shrink(&open, open.len() - wanted, &paused),
        }
    }
    let kept = || target.kept().map(|terms| view.lease(terms));
    if swap.outgoing.is_empty() && swap.incoming.is_empty() {
        view.rest_at(Setting { lease: kept(), ..now.clone() })
    } else if !swap.blocked && swap.outgoing.is_subset(&paused) {
        // They were seen unclaimed after the pause was in force, so they are unclaimed still.
        let open = &(&now.open - &swap.outgoing) | &swap.incoming;
        let reshaped = Some(view.node.clock);
        Step::Set(Box::new(Setting { open, reshaped, lease: kept(), ..now.clone() }))
    } else if swap.blocked && !target.wait {
        view.give_way()
    } else {
        let (to, keep) = (target.to.clone(), target.keep.clone());
        let lease = Some(view.lease(Terms::Closed { to, paused: swap.outgoing, keep }));
        view.set(Setting { lease, ..now.clone() }, Step::Done(Outcome::Draining))
    }
}

#[derive(Default)]
struct Swap {
    incoming: BTreeSet<SlotId>,
    /// The slots to pause. Unless `blocked`, they are idle, and are the ones that will close.
    outgoing: BTreeSet<SlotId>,
    blocked: bool,
}

impl Swap {
    /// A closed slot that a late write left with a job comes first: its room is taken anyway.
    fn grow(&mut self, mut closed: Vec<&Slot>, count: usize) {
        closed.sort_by_key(|slot| (slot.is_free(), slot.id));
        self.incoming.extend(closed.iter().take(count).map(|slot| slot.id));
    }

    /// Until enough are idle all are paused, since any of them may be the next to finish.
    fn shrink(&mut self, open: &[&Slot], count: usize, paused: &BTreeSet<SlotId>) {
        let mut idle: Vec<_> = open.iter().filter(|it| it.is_free()).map(|it| it.id).collect();
        if idle.len() < count {
            self.blocked = true;
            self.outgoing.extend(open.iter().map(|slot| slot.id));
        } else {
            idle.sort_by_key(|id| Reverse((paused.contains(id), *id)));
            self.outgoing.extend(&idle[..count]);
        }
    }
}
