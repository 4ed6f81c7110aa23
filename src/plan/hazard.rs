//! The nodes on which a lease could get a running job evicted, there or elsewhere.
//!
//! A job that the gate keeps from free room is matched to the next best slot. Where the negotiator
//! preempts, that may be one in use. A format 2 gate lets in the jobs that the node's own `RANK`
//! favours. It cannot tell any other such job, so a node at which one may turn up gets no lease.

use std::fmt;

use rustc_hash::FxHashMap;

use super::reason::Warning;
use crate::diagnose::{Diagnosis, Family, Fits};
use crate::policy::Policy;
use crate::pool::{Format, Mode, Node, ProfileId, SlotKind, Snapshot};
use crate::units::{NodeName, Size};

#[derive(Clone, Debug, PartialEq)]
pub enum Hazard {
    PriorityPreemption,
    /// It has a `RANK`, and a file that cannot let the jobs which that favours pass.
    Ranked,
    /// Its `RANK` favours all the jobs that it runs, so more like them would pass any reservation.
    FullOfRanked,
    /// Any job that is kept from this node might preempt on that one.
    RankedElsewhere(NodeName),
    /// This idle job could start here, and could preempt on that node.
    Preemptor {
        job: String,
        node: NodeName,
        /// The negotiator prefers that node to any free room, so our refusal changes nothing.
        regardless: bool,
    },
    /// Its file does not spare self-checkpointing jobs, and it has or may get one.
    Checkpoints,
}

impl Hazard {
    /// Whether a lease that the node already has must end. None begins in any case.
    pub fn ends_lease(&self) -> bool {
        !matches!(self, Self::Preemptor { regardless: true, .. } | Self::FullOfRanked)
    }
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
                "it has a RANK, and its Slotwright file is of format 1, so a job that is kept from its \
                 free room may preempt a running one; install the file from `slotwright node-config` again",
            ),
            Self::FullOfRanked => f.write_str(
                "it has a RANK that favours every job that it runs, and such jobs are never kept out",
            ),
            Self::RankedElsewhere(node) => write!(
                f,
                "a job that is kept from its free room may preempt on {node}, which has a RANK"
            ),
            Self::Preemptor { job, node, .. } => write!(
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
    let paused = snapshot.is_paused().then_some(Warning::Paused);
    paused.into_iter().chain(preempts).chain(old).chain(unread).collect()
}

/// One for each of the snapshot's nodes.
pub fn hazards(
    snapshot: &Snapshot,
    policy: &Policy,
    diagnosis: &Diagnosis<'_>,
) -> Vec<Option<Hazard>> {
    let fits = &diagnosis.fits;
    let ranked = snapshot.nodes.iter().filter(|node| node.ranking.preempts);
    let ranked: Vec<&Node> = ranked.map(|node| &**node).collect();
    // Where a running job ranks below zero, any job that is kept from free room could preempt it.
    let outranked = ranked.iter().find(|node| node.ranking.lowest.is_some_and(|it| it < 0.0));
    let preemptors = preemptors(snapshot, fits, &ranked);
    let checkpointing = (0..snapshot.classes.len()).filter(|it| snapshot.classes[*it].checkpoints);
    let checkpointing: Vec<_> = checkpointing.collect();

    let mut first_kept_out = FxHashMap::default();
    let mut hazard = |node: &Node, mode: Option<Mode>| {
        let (has_rank, lowest) = (node.ranking.preempts, node.ranking.lowest);
        if preempts_by_priority(snapshot, policy) {
            return Some(Hazard::PriorityPreemption);
        } else if has_rank && node.format() == Format::One {
            return Some(Hazard::Ranked);
        }
        // A job would have come here first, and not to a node that ranks it higher. So would one
        // that this node ranks as high, and no pass lets it into a static node that is restarting.
        let preferred = !snapshot.preemption.rank_first
            || node.ranking.constant > 0.0
            || (has_rank && mode == Some(Mode::Static));
        let other = ranked.iter().find(|other| other.name != node.name).filter(|_| preferred);
        if let Some(other) = outranked.or(other) {
            return Some(Hazard::RankedElsewhere(other.name.clone()));
        }
        let checkpoints = node.evicts_checkpoints
            && (snapshot.checkpointing.contains(&node.name)
                || !snapshot.unheard.is_empty()
                || checkpointing.iter().any(|class| could_run_on(snapshot, fits, *class, node)));
        if checkpoints {
            return Some(Hazard::Checkpoints);
        }
        let free = node.slots.iter().filter(|slot| slot.is_free() && node.is_open(slot));
        let first = free.filter(|_| !preemptors.is_empty()).filter_map(|slot| {
            let room =
                (fits.family(node, slot.profile), slot.size, has_rank.then_some(slot.profile));
            let is_kept_out = |it: &Preemptor<'_>| could_be_kept_out(fits, it.class, room);
            *first_kept_out.entry(room).or_insert_with(|| preemptors.iter().position(is_kept_out))
        });
        let Some(found) = first.min().map(|at| &preemptors[at]) else {
            return (has_rank && lowest > Some(0.0)).then_some(Hazard::FullOfRanked);
        };
        let job = snapshot.classes[found.class].example.clone();
        Some(Hazard::Preemptor { job, node: found.node.name.clone(), regardless: found.regardless })
    };
    let nodes = snapshot.nodes.iter().zip(&diagnosis.groups);
    nodes.map(|(node, group)| hazard(node, group.map(|it| policy.groups[it].mode))).collect()
}

/// A job whose match cannot be worked out could run wherever it fits.
fn could_run_on(snapshot: &Snapshot, fits: &Fits<'_>, class: usize, node: &Node) -> bool {
    if fits.doubt(class).is_some() && snapshot.classes[class].request.size.fits_in(node.total) {
        return true;
    }
    let mut slots = node.slots.iter().filter(|slot| slot.kind != SlotKind::Dynamic);
    slots.any(|slot| holds(fits, class, fits.family(node, slot.profile), node.total))
}

/// Whether the class fits some free room, and has no pass to it. The room has a profile if it has a `RANK`.
fn could_be_kept_out(
    fits: &Fits<'_>,
    class: usize,
    (family, size, ranks_by): (Family, Size, Option<ProfileId>),
) -> bool {
    holds(fits, class, family, size) && ranks_by.and_then(|it| fits.rank(class, it)) <= Some(0.0)
}

fn holds(fits: &Fits<'_>, class: usize, family: Family, room: Size) -> bool {
    fits.need(class, family).is_some_and(|need| need.room.size.fits_in(room))
}

struct Preemptor<'a> {
    class: usize,
    node: &'a Node,
    regardless: bool,
}

/// Whether HTCondor's own `NEGOTIATOR_PRE_JOB_RANK` puts any slot of the node, at this rank, before
/// every free slot of rank zero.
fn beats_free_room(rank: f64, node: &Node) -> bool {
    1e7 * rank - 1e5 * f64::from(node.total.cpus.0) - node.total.memory.0 as f64 > 1e6
}

/// The classes that some node ranks above a job that it runs, those that a lease could sway first.
/// Any size that fits the node counts, since `ALLOW_PSLOT_PREEMPTION` may evict many jobs for one.
fn preemptors<'a>(snapshot: &Snapshot, fits: &Fits<'_>, ranked: &[&'a Node]) -> Vec<Preemptor<'a>> {
    if ranked.is_empty() {
        return Vec::new();
    }
    // Of the nodes that look the same to every job, only the one with the lowest rank matters.
    let mut places = FxHashMap::default();
    let mut victims: Vec<(Family, ProfileId, f64, &Node)> = Vec::new();
    for node in ranked {
        let Some(lowest) = node.ranking.lowest else { continue };
        for slot in node.slots.iter().filter(|slot| slot.running().is_some()) {
            let victim =
                (fits.family(node, slot.profile), fits.ranks_like(slot.profile), lowest, *node);
            let place = *places.entry((victim.0, victim.1, node.total)).or_insert(victims.len());
            match victims.get_mut(place) {
                Some(known) if known.2 <= lowest => {}
                Some(known) => *known = victim,
                None => victims.push(victim),
            }
        }
    }
    let preemptor = |class: usize| {
        if snapshot.classes[class].wholly_unoffered().is_some() {
            return None;
        }
        let fitting = victims.iter().filter(|it| holds(fits, class, it.0, it.3.total));
        let outranked = fitting.filter_map(|(_, profile, lowest, node)| {
            // A rank that cannot be worked out stops new leases, and ends none.
            let rank = fits.rank(class, *profile).unwrap_or(f64::INFINITY);
            let regardless = beats_free_room(rank, node);
            (rank > *lowest).then_some(Preemptor { class, node, regardless })
        });
        outranked.min_by_key(|it| it.regardless)
    };
    let mut found: Vec<_> = (0..snapshot.classes.len()).filter_map(preemptor).collect();
    found.sort_by_key(|it| it.regardless);
    found
}
