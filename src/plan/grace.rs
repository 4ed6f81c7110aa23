//! Keeps room that took hours to gather through a fault that may last seconds.
//!
//! A lease that serves no job in this plan ends, unless its jobs may only be out of sight. It is
//! then kept for `claim_within`, as room that stands ready is.

use std::time::Duration;

use super::reason::Note;
use crate::diagnose::Fits;
use crate::pool::{Admission, ClassKey, JobClass, Node, SlotKind, Snapshot, Terms};
use crate::units::Time;

/// Whom a lease last served.
#[derive(Clone, Debug)]
pub struct Purpose {
    /// `None` for a lease that has served no job since this controller started.
    classes: Option<Vec<ClassKey>>,
    /// The schedds that were silent then, and whose jobs it therefore was not for.
    silent: Vec<String>,
    at: Time,
}

fn silent(snapshot: &Snapshot) -> impl Iterator<Item = &str> {
    snapshot.unheard.iter().map(|it| it.schedd.as_str())
}

impl Purpose {
    pub(super) fn new(snapshot: &Snapshot, classes: &[(usize, u32)]) -> Self {
        let classes = classes.iter().map(|(class, _)| snapshot.classes[*class].key).collect();
        let silent = silent(snapshot).map(str::to_owned).collect();
        Self { classes: Some(classes), silent, at: snapshot.now }
    }

    pub(super) fn unknown(now: Time) -> Self {
        Self { classes: None, silent: Vec::new(), at: now }
    }

    /// Why the lease on `node` is kept although it serves no job now, if it is.
    pub(super) fn excuse(
        &self,
        node: &Node,
        snapshot: &Snapshot,
        fits: &Fits<'_>,
        grace: Duration,
    ) -> Option<Note> {
        if snapshot.now.since(self.at) > grace {
            return None;
        }
        let was_for = |class: &JobClass| match &self.classes {
            Some(keys) => keys.contains(&class.key),
            None => is_sized_for(node, class),
        };
        let matches = |class: usize| {
            let mut slots = node.slots.iter().filter(|slot| slot.kind != SlotKind::Dynamic);
            slots.any(|slot| fits.need(class, fits.family(node, slot.profile)).is_some())
        };
        for (index, class) in snapshot.classes.iter().enumerate().filter(|it| was_for(it.1)) {
            if !matches(index) {
                return Some(Note::Refused);
            } else if class.unoffered.is_some() && self.classes.is_some() {
                return Some(Note::NotOffered);
            }
        }
        silent(snapshot)
            .any(|name| !self.silent.iter().any(|it| it == name))
            .then_some(Note::Unheard)
    }
}

/// Whether the node's lease admits the class to room that holds it.
fn is_sized_for(node: &Node, class: &JobClass) -> bool {
    let (Some(gate), Some(lease)) = (node.gate(), node.lease()) else { return false };
    let fits = |admission: Admission, room| {
        admission.is_for(class.request, class.disk) && class.request.fits_in(room)
    };
    match &lease.terms {
        Terms::Held(hold) => fits(hold.admission(), hold.each),
        Terms::Closed { keep, .. } | Terms::Kept(keep) => keep.iter().any(|keep| {
            gate.types.iter().any(|it| it.name == keep.slot_type && fits(keep.admission(), it.size))
        }),
    }
}
