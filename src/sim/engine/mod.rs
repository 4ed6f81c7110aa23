//! The discrete-event pool: its clock, and the life of claims and startds.
//!
//! Within one second, jobs end and startds change first, then jobs arrive, then the negotiator
//! runs. Whoever steers the pool looks after all of that.

mod access;
mod accountant;
mod ads;
mod drain;
mod heads;
mod negotiator;
mod queue;
mod quotas;
mod startd;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

pub use access::Pool;
pub use accountant::GroupUse;
pub use drain::DrainTerms;
pub use startd::{Startd, group_of};

use super::inputs::{EPOCH, Machine, Timings};
use super::negotiation::Negotiation;
use super::workload::{JobId, Workload};
use crate::policy::Policy;
use crate::pool::{Drain, Grounds, Profiles};
use crate::units::{Size, Time};
use accountant::Groups;
use queue::Queue;
use startd::{Claim, Phase};

/// An unclaimed slot. The order is the negotiator's: fewest cores, then least memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    size: Size,
    node: usize,
    slot: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    JobEnds {
        claim: u32,
    },
    LeaseEnds,
    /// A fenced startd restarts by itself.
    Fallback,
    Boots,
}

/// Where and when a job started. For a parallel job, on the last of its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    pub at: Time,
    /// An index into [`Engine::nodes`].
    pub node: usize,
}

/// What must never happen, and what steering the pool took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    /// Jobs that were running when their startd exited.
    pub evictions: u64,
    /// Claims that took a node past its hardware.
    pub overcommits: u64,
    pub commands: u64,
    pub restarts: u64,
    /// Drains begun by a rival.
    pub drains: u64,
    /// Claims of reserved room: by the jobs that it was for, and by short ones.
    pub jobs_served: u64,
    pub jobs_backfilled: u64,
}

#[derive(Debug)]
pub struct Engine {
    pub now: Time,
    pub workload: Arc<Workload>,
    /// Sorted by name.
    pub nodes: Vec<Startd>,
    /// By job.
    pub starts: Vec<Option<Start>>,
    pub counts: Counts,
    /// Grows with each change that a controller could see, other than a lease's renewal.
    pub changes: u64,
    pub timings: Timings,
    groups: Groups,
    profiles: Arc<Profiles>,
    queue: Queue,
    /// The first job that has not been submitted.
    arriving: JobId,
    events: BinaryHeap<Reverse<(Time, u32, Event)>>,
    offers: BTreeSet<Offer>,
    /// For each node, the cores of its open slots. They add up to the pie.
    weights: Vec<u32>,
    claims: usize,
    /// When a job last arrived, started or ended.
    stirred: Time,
    /// The next negotiation, if anything has happened that could make a match.
    negotiation: Option<Time>,
    /// The last second in which the negotiator has had its chance.
    settled: Time,
    cycle: u64,
    /// For each class, the last cycle in which no slot would have it.
    refused: Vec<u64>,
    /// A cycle, and the most of each resource that any offer had as it began.
    widest: (u64, Size),
}

impl Engine {
    pub fn new(
        machines: &[Machine],
        workload: Arc<Workload>,
        policy: &Policy,
        timings: Timings,
    ) -> Self {
        let mut machines: Vec<_> = machines.iter().collect();
        machines.sort_by_key(|machine| &machine.name);
        // Only a job with attributes of its own can ask for a machine by name.
        let named = workload.classes.iter().any(|class| class.ask.attributes.is_some());
        let mut profiles = Profiles::default();
        let mut known = FxHashMap::default();
        let mut startd = |machine: &Machine| {
            let ad = Arc::new(ads::profile(machine, named || machine.attributes.is_some()));
            let profile = *known.entry(ad.clone()).or_insert_with(|| {
                profiles.push(ad);
                profiles.len() - 1
            });
            Startd::new(machine, policy, profile)
        };
        let nodes: Vec<_> = machines.into_iter().map(&mut startd).collect();
        let mut engine = Self {
            now: EPOCH,
            starts: vec![None; workload.jobs.len()],
            counts: Counts::default(),
            changes: 0,
            timings,
            groups: Groups::new(Arc::default(), &workload),
            profiles: Arc::new(profiles),
            queue: Queue::new(workload.clone(), timings.half_life, &policy.rules),
            arriving: 0,
            events: BinaryHeap::new(),
            offers: BTreeSet::new(),
            weights: vec![0; nodes.len()],
            claims: 0,
            stirred: EPOCH,
            negotiation: None,
            settled: Time(EPOCH.0 - 1),
            cycle: 0,
            refused: vec![0; workload.classes.len()],
            widest: (0, Size::ZERO),
            nodes,
            workload,
        };
        (0..engine.nodes.len()).for_each(|node| engine.relist(node));
        engine
    }

    /// In place of the stock negotiator.
    pub fn set_negotiation(&mut self, negotiation: Arc<Negotiation>) {
        self.groups = Groups::new(negotiation, &self.workload);
    }

    pub fn next_arrival(&self) -> Option<Time> {
        self.workload.jobs.get(self.arriving).map(|job| job.at)
    }

    /// When something next happens by itself.
    pub fn next_event(&self) -> Option<Time> {
        let event = self.events.peek().map(|Reverse((time, ..))| *time);
        [event, self.next_arrival(), self.negotiation].into_iter().flatten().min()
    }

    /// Every job has started.
    pub fn is_done(&self) -> bool {
        self.next_arrival().is_none() && self.queue.active.is_empty()
    }

    /// For how long no job has been running, with none still to come.
    pub fn stalled_for(&self) -> Duration {
        let stalled = self.claims == 0 && self.next_arrival().is_none();
        if stalled { self.now.since(self.stirred) } else { Duration::ZERO }
    }

    /// For each class of idle jobs: when its oldest came, its request, and how many it has.
    pub fn idle(&self) -> impl Iterator<Item = (Time, Size, usize)> {
        self.queue.heads().map(|(job, class)| {
            (self.workload.jobs[job].at, self.workload.ask(job).request, self.queue.idle(class))
        })
    }

    /// When the oldest idle job was submitted.
    pub fn oldest_idle(&self) -> Option<Time> {
        self.queue.oldest().map(|job| self.workload.jobs[job].at)
    }

    /// Plays everything up to and including the second `until`.
    pub fn advance(&mut self, until: Time) {
        while let Some(now) = self.next_event().filter(|next| *next <= until) {
            self.meter_groups(now);
            (self.now, self.settled) = (now, self.settled.max(Time(now.0 - 1)));
            while let Some(&Reverse((time, node, event))) = self.events.peek()
                && time <= now
            {
                self.events.pop();
                self.handle(node as usize, event);
            }
            while self.next_arrival().is_some_and(|at| at <= now) {
                self.queue.push(self.arriving, now);
                (self.arriving, self.stirred) = (self.arriving + 1, now);
                self.changes += 1;
                self.want_negotiation();
            }
            if self.negotiation == Some(now) {
                (self.negotiation, self.settled) = (None, now);
                self.negotiate();
            }
        }
        self.meter_groups(until);
        self.now = self.now.max(until);
        self.settled = self.now;
    }

    /// The negotiator runs on its fixed beat. Beats that could match nothing new are skipped.
    fn want_negotiation(&mut self) {
        if self.negotiation.is_none() {
            let beat = self.timings.negotiation.as_secs().max(1);
            let from = Time(self.settled.0 + 1).since(EPOCH).as_secs();
            self.negotiation = Some(EPOCH + Duration::from_secs(from.next_multiple_of(beat)));
        }
    }

    fn schedule(&mut self, time: Time, node: usize, event: Event) {
        self.events.push(Reverse((time, node as u32, event)));
    }

    fn unschedule(&mut self, node: usize, unwanted: impl Fn(Event) -> bool) {
        self.events.retain(|Reverse((_, at, event))| *at as usize != node || !unwanted(*event));
    }

    fn handle(&mut self, node: usize, event: Event) {
        self.changes += u64::from(event != Event::LeaseEnds);
        match event {
            Event::JobEnds { claim } => self.end_job(node, claim as usize),
            Event::LeaseEnds => self.want_negotiation(),
            Event::Fallback => self.exit(node),
            Event::Boots => {
                self.nodes[node].boot(self.now);
                self.reconfigured(node);
            }
        }
    }

    fn reconfigured(&mut self, node: usize) {
        if let Some(lease) = &self.nodes[node].gate.setting.lease {
            let lapses = lease.until.max(self.now) + Duration::from_secs(1);
            self.schedule(lapses, node, Event::LeaseEnds);
        }
        self.relist(node);
    }

    /// Brings the node's offers and its ad up to date.
    fn relist(&mut self, node: usize) {
        (0..self.nodes[node].slots.len()).for_each(|slot| self.relist_slot(node, slot));
        let startd = &self.nodes[node];
        let open =
            startd.slots.iter().filter(|slot| startd.phase != Phase::Down && startd.is_open(slot));
        self.weights[node] = open.map(|slot| slot.whole().cpus.0).sum();
        self.want_negotiation();
    }

    fn relist_slot(&mut self, node: usize, index: usize) {
        let startd = &mut self.nodes[node];
        startd.advertised = None;
        let slot = &startd.slots[index];
        let free = slot.claim.is_none() && slot.size.cpus.0 > 0 && slot.size.memory.0 > 0;
        let listed = (free && startd.is_serving(slot)).then_some(slot.size);
        self.list(node, index, listed);
    }

    /// Puts the slot on offer at this size, or with `None` takes it off.
    fn list(&mut self, node: usize, index: usize, listed: Option<Size>) {
        let was = std::mem::replace(&mut self.nodes[node].slots[index].listed, listed);
        if was != listed {
            let offer = |size| Offer { size, node, slot: index };
            if let Some(size) = was {
                self.offers.remove(&offer(size));
            }
            self.offers.extend(listed.map(offer));
        }
    }

    fn open_claim(&mut self, Offer { node, slot, .. }: Offer, job: JobId) {
        let class = &self.workload.classes[self.workload.jobs[job].class];
        let startd = &mut self.nodes[node];
        let before = startd.claimed.cpus;
        let grounds = startd.grounds(slot, &class.ask, self.now);
        self.counts.jobs_served += u64::from(grounds == Some(Grounds::Served));
        self.counts.jobs_backfilled += u64::from(grounds == Some(Grounds::Backfilled));
        let claim = startd.claim(slot, &class.ask, job, self.now);
        self.counts.overcommits += u64::from(!startd.claimed.fits_in(startd.machine.size));
        let using = self.queue.users[class.user].using + (startd.claimed.cpus - before);
        self.queue.charge(class.user, using, self.now);
        self.claims += 1;
        self.changes += 1;
        self.relist_slot(node, slot);
        // Leftovers and shares may then allow another match.
        self.want_negotiation();
        self.start_job(node, claim, job);
    }

    fn close_claim(&mut self, node: usize, claim: usize) -> Option<Claim> {
        let claim = self.nodes[node].release(claim, self.now)?;
        let user = self.workload.classes[self.workload.jobs[claim.job].class].user;
        self.queue.charge(user, self.queue.users[user].using - claim.size.cpus, self.now);
        (self.claims, self.stirred) = (self.claims - 1, self.now);
        self.relist_slot(node, claim.slot);
        self.want_negotiation();
        Some(claim)
    }

    fn start_job(&mut self, node: usize, claim: usize, job: JobId) {
        self.starts[job] = Some(Start { at: self.now, node });
        let ends = self.now + self.workload.jobs[job].runtime;
        self.schedule(ends, node, Event::JobEnds { claim: claim as u32 });
    }

    fn end_job(&mut self, node: usize, index: usize) {
        let Some(claim) = self.nodes[node].claims[index] else { return };
        if let Some(head) = self.successor(node, &claim) {
            self.queue.pop(head);
            let startd = &mut self.nodes[node];
            startd.claims[index] = Some(Claim { job: head.0, since: self.now, ..claim });
            startd.advertised = None;
            return self.start_job(node, index, head.0);
        }
        self.close_claim(node, index);
        let startd = &self.nodes[node];
        if startd.is_idle() && startd.phase == Phase::Retiring {
            self.exit(node);
        } else if startd.is_idle() && matches!(startd.drain, Some(Drain::Theirs(_))) {
            self.resume(node);
        }
    }

    /// The job with which the schedd would reuse a claim: its user's oldest that the slot takes.
    fn successor(&self, node: usize, claim: &Claim) -> Option<(JobId, usize)> {
        let startd = &self.nodes[node];
        let slot = &startd.slots[claim.slot];
        let spent = self.now.since(claim.opened) >= self.timings.worklife;
        if spent
            || startd.drain.is_some()
            || startd.ends_claim(slot, self.now)
            || !startd.is_serving(slot)
        {
            return None;
        }
        let user = self.workload.classes[self.workload.jobs[claim.job].class].user;
        self.oldest_for(user, node, claim.slot, (claim.size, claim.disk))
    }

    /// The startd exits, with whatever is still running on it, and its master starts it again.
    pub fn exit(&mut self, node: usize) {
        if self.nodes[node].phase == Phase::Down {
            return;
        }
        self.unschedule(node, |_| true);
        for index in 0..self.nodes[node].claims.len() {
            if let Some(claim) = self.close_claim(node, index)
                && self.starts[claim.job].take().is_some()
            {
                self.counts.evictions += 1;
                self.queue.push(claim.job, self.now);
            }
        }
        self.counts.restarts += 1;
        self.nodes[node].phase = Phase::Down;
        self.relist(node);
        self.schedule(
            self.now + self.timings.restart.max(Duration::from_secs(1)),
            node,
            Event::Boots,
        );
    }
}
