//! Finds the jobs that have started in reserved room, from the slots that they have claimed.
//!
//! A claim that begins and ends between two polls is never seen, so the counts are lower bounds.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::pool::{
    Applicant, Grounds, JobClass, Node, Restrictions, Slot, SlotKind, Snapshot, carved,
};
use crate::resources::GpuSet;
use crate::units::{Size, Time, UserName};

/// One that began while its node had a reservation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// On the node's clock.
    pub entered: Time,
    pub user: UserName,
    pub size: Size,
    /// `None` if it took no reserved room.
    pub grounds: Option<Grounds>,
}

/// The node's busy slots that were claimed after `since`: the claims that are `known`, and the slots
/// of the others.
pub fn sort(node: &Node, since: Time, mut known: Vec<Claim>) -> (Vec<Claim>, Vec<&Slot>) {
    let (mut old, mut new) = (Vec::new(), Vec::new());
    for slot in node.slots.iter().filter(|it| it.entered > since) {
        let Some(job) = slot.running() else { continue };
        let is_it =
            |it: &Claim| (it.entered, &it.user, it.size) == (slot.entered, &job.user, slot.size);
        match known.iter().position(is_it) {
            Some(at) => old.push(known.swap_remove(at)),
            None => new.push(slot),
        }
    }
    new.sort_by_key(|slot| slot.entered);
    (old, new)
}

/// Asks the gate why it let in the job of each of the `new` slots, which are in the order of their
/// claims. What was left of a partitionable slot by then is worked back from what is left now.
pub fn grounds(node: &Node, restrictions: &Restrictions, new: &[&Slot]) -> Vec<Option<Grounds>> {
    let of = |(nth, slot): (usize, &&Slot)| {
        let parent = node.slots.iter().find(|it| it.id == slot.id)?;
        let (job, mut left) = (slot.running()?, parent.offer());
        for later in new[nth..].iter().filter(|it| it.id == slot.id && it.kind == SlotKind::Dynamic)
        {
            left.has += &later.resources();
            left.gpus = left.gpus | later.gpus;
        }
        let request = slot.resources().with_size(job.request);
        // It is taken to have had use for no other GPUs than those that it got.
        let unfit = if slot.gpus.is_empty() { GpuSet::default() } else { left.gpus - slot.gpus };
        let job = Applicant {
            user: &job.user,
            request: &request,
            unfit,
            limit: job.limit,
            ranked: false,
        };
        restrictions.admission(parent.id, parent.kind, parent.size).grounds(
            job,
            &left,
            slot.entered,
        )
    };
    new.iter().enumerate().map(of).collect()
}

/// A slot's ad can reach the collector some polls after its job has left the idle ones.
const QUEUES_KEPT: usize = 4;

/// The idle jobs of the last few polls, newest first.
#[derive(Default)]
pub struct Queues(VecDeque<Queue>);

impl Queues {
    pub fn add(&mut self, snapshot: &Snapshot) {
        let (at, classes) = (snapshot.now, snapshot.classes.clone());
        self.0.truncate(QUEUES_KEPT - 1);
        self.0.push_front(Queue { at, classes, started: FxHashMap::default() });
    }

    /// Since when the job had been idle that claimed `slot` at this time. That may be a second off,
    /// so older polls are tried too.
    pub fn take(&mut self, slot: &Slot, at: Time) -> Option<Time> {
        self.0.iter_mut().filter(|it| it.at < at).find_map(|it| it.take(slot))
    }
}

/// The jobs of a class are taken to start oldest first.
struct Queue {
    at: Time,
    classes: Vec<Arc<JobClass>>,
    /// By a class's place, how many have started since.
    started: FxHashMap<usize, u32>,
}

impl Queue {
    fn take(&mut self, slot: &Slot) -> Option<Time> {
        let job = slot.running()?;
        let next = |(at, class): (usize, &Arc<JobClass>)| {
            let size = class.request.size;
            (class.user == job.user && size.fits_in(slot.size)).then_some(())?;
            let mut gone = self.started.get(&at).copied().unwrap_or(0);
            let is_next =
                |(_, count): &&(Time, u32)| gone.checked_sub(*count).map(|it| gone = it).is_none();
            let (since, _) = class.arrivals.iter().find(is_next)?;
            let likeness = (size == job.request, carved(size) == slot.size, size);
            Some((likeness, class.expedited.is_some(), std::cmp::Reverse(*since), at))
        };
        let (.., since, at) = self.classes.iter().enumerate().filter_map(next).max()?;
        *self.started.entry(at).or_default() += 1;
        Some(since.0)
    }
}
