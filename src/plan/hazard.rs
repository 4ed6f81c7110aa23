//! The nodes on which a lease could get a running job evicted, there or elsewhere.
//!
//! A job that the gate keeps from free room is matched to the next best slot. Where the negotiator
//! preempts, that may be one in use. The gate cannot tell such a job from any other, so a node at
//! which one may turn up gets no lease.

use std::fmt;

use rustc_hash::FxHashMap;

use super::reason::Warning;
use crate::classad::Scope;
use crate::diagnose::{Diagnosis, Family, Fits};
use crate::policy::Policy;
use crate::pool::{Node, ProfileId, SlotKind, Snapshot, rank_of};
use crate::units::{NodeName, Size};

#[derive(Clone, Debug, PartialEq)]
pub enum Hazard {
    PriorityPreemption,
    Ranked,
    /// Any job that is kept from this node might preempt on that one.
    RankedElsewhere(NodeName),
    /// This idle job could start here, and could preempt on that node.
    Preemptor(String, NodeName),
    /// Its file does not spare self-checkpointing jobs, and it has or may get one.
    Checkpoints,
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PriorityPreemption => f.write_str(
                "the negotiator preempts by priority (PREEMPTION_REQUIREMENTS), so a job that is \
                 kept from free room may evict another; set `with_preemption = true` in the policy \
                 to accept that",
            ),
            Self::Ranked => f.write_str(
                "it has a RANK, so a job that is kept from its free room may preempt a running one",
            ),
            Self::RankedElsewhere(node) => write!(
                f,
                "a job that is kept from its free room may preempt on {node}, which has a RANK"
            ),
            Self::Preemptor(job, node) => write!(
                f,
                "job {job} fits its free room, and if kept out could preempt by RANK on {node}"
            ),
            Self::Checkpoints => f.write_str(
                "its Slotwright file would evict a job that checkpoints itself, and one may run \
                 there; regenerate the file with `slotwright node-config`, and run condor_reconfig",
            ),
        }
    }
}

fn preempts_by_priority(snapshot: &Snapshot, policy: &Policy) -> bool {
    snapshot.preemption.by_priority && !policy.control.with_preemption
}

pub(super) fn warnings(snapshot: &Snapshot, policy: &Policy) -> Vec<Warning> {
    let old: Vec<_> = snapshot.nodes.iter().filter(|node| node.evicts_checkpoints).collect();
    let old = old.first().map(|first| Warning::OldFiles(old.len(), first.name.clone()));
    let preempts = preempts_by_priority(snapshot, policy).then_some(Warning::PriorityPreemption);
    let unread = snapshot.unread.iter().cloned().map(Warning::Unread);
    preempts.into_iter().chain(old).chain(unread).collect()
}

/// One for each of the snapshot's nodes.
pub fn hazards(
    snapshot: &Snapshot,
    policy: &Policy,
    diagnosis: &Diagnosis<'_>,
) -> Vec<Option<Hazard>> {
    let (fits, by_rank) = (&diagnosis.fits, snapshot.preemption.by_rank);
    let ranked = snapshot.nodes.iter().filter(|node| by_rank && node.ranking.preempts);
    let ranked: Vec<&Node> = ranked.map(|node| &**node).collect();
    // A stock negotiator sends a job that ranks above zero to that slot before any free one, so
    // refusing it elsewhere changes nothing. Where a job of rank zero can preempt, it does.
    let outranked = ranked.iter().find(|node| node.ranking.lowest.is_some_and(|it| it < 0.0));
    let some_unranked = ranked.len() < snapshot.nodes.len();
    let preemptors = if some_unranked { preemptors(snapshot, fits, &ranked) } else { Vec::new() };
    let checkpointing = (0..snapshot.classes.len()).filter(|it| snapshot.classes[*it].checkpoints);
    let checkpointing: Vec<_> = checkpointing.collect();

    let hazard = |node: &Node| {
        if preempts_by_priority(snapshot, policy) {
            return Some(Hazard::PriorityPreemption);
        }
        if by_rank && node.ranking.preempts {
            return Some(Hazard::Ranked);
        }
        let preferred = !snapshot.preemption.rank_first || node.ranking.constant > 0.0;
        if let Some(other) = outranked.or(ranked.first().filter(|_| preferred)) {
            return Some(Hazard::RankedElsewhere(other.name.clone()));
        }
        if let Some((class, other)) = preemptors.iter().find(|it| fits_free_room(fits, it.0, node))
        {
            let job = snapshot.classes[*class].example.clone();
            return Some(Hazard::Preemptor(job, other.name.clone()));
        }
        let checkpoints = node.evicts_checkpoints
            && (snapshot.checkpointing.contains(&node.name)
                || !snapshot.unheard.is_empty()
                || checkpointing.iter().any(|class| could_run_on(fits, *class, node)));
        checkpoints.then_some(Hazard::Checkpoints)
    };
    snapshot.nodes.iter().map(|node| hazard(node)).collect()
}

fn could_run_on(fits: &Fits<'_>, class: usize, node: &Node) -> bool {
    let mut slots = node.slots.iter().filter(|slot| slot.kind != SlotKind::Dynamic);
    slots.any(|slot| holds(fits, class, fits.family(node, slot.profile), node.total))
}

fn fits_free_room(fits: &Fits<'_>, class: usize, node: &Node) -> bool {
    let mut free = node.slots.iter().filter(|slot| slot.is_free() && node.is_open(slot));
    free.any(|slot| holds(fits, class, fits.family(node, slot.profile), slot.size))
}

fn holds(fits: &Fits<'_>, class: usize, family: Family, room: Size) -> bool {
    fits.need(class, family).is_some_and(|need| need.size.fits_in(room))
}

/// The classes that some node ranks above a job that it runs, each with such a node. Any size that
/// fits the node counts, since `ALLOW_PSLOT_PREEMPTION` may evict many jobs for one.
fn preemptors<'a>(
    snapshot: &Snapshot,
    fits: &Fits<'_>,
    ranked: &[&'a Node],
) -> Vec<(usize, &'a Node)> {
    let profiles = &snapshot.profiles;
    let Some(view) = profiles.by_rank.map(|view| &profiles.views[view]) else { return Vec::new() };
    // Of the nodes that look the same to every job, only the one with the lowest rank matters.
    let mut places = FxHashMap::default();
    let mut victims: Vec<(Family, ProfileId, f64, &Node)> = Vec::new();
    for node in ranked {
        let Some(lowest) = node.ranking.lowest else { continue };
        for slot in node.slots.iter().filter(|slot| slot.tenant().is_some()) {
            let victim = (fits.family(node, slot.profile), view[slot.profile], lowest, *node);
            let place = *places.entry((victim.0, victim.1, node.total)).or_insert(victims.len());
            match victims.get_mut(place) {
                Some(known) if known.2 <= lowest => {}
                Some(known) => *known = victim,
                None => victims.push(victim),
            }
        }
    }
    let victim_of = |class: usize| {
        let job = Some(&*snapshot.classes[class].ad);
        let outranks = |profile: ProfileId, lowest: f64| {
            let scope = Scope { my: &profiles.ads[profile], target: job, now: snapshot.now.0 };
            scope.attr("Rank").map_or(true, |rank| rank_of(&rank) > lowest)
        };
        let victim = victims.iter().find(|(family, profile, lowest, node)| {
            holds(fits, class, *family, node.total) && outranks(*profile, *lowest)
        });
        victim.map(|victim| (class, victim.3))
    };
    (0..snapshot.classes.len()).filter_map(victim_of).collect()
}
