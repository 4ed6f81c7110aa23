//! Follows a controller's plans, and writes down what came of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::claims::{self, Claim, Queues};
use super::{Costs, Ended, Outcome, Record, Span, Start, stranded};
use crate::plan::{Action, Change, InFlight, LeaseState, Plan};
use crate::policy::Control;
use crate::pool::{
    Grounds, Jobs, Lease, Mode, Node, Restrictions, Slot, Snapshot, Submitter, Use, parts,
};
use crate::units::{NodeName, Time};

/// Costs are summed over this long, which makes some 4,400 lines a month.
const SPAN: Duration = Duration::from_secs(600);

/// A job leaves the idle ones before its slot's ad reaches the collector. So a reservation that ends
/// for lack of a job is watched for this much longer, which is many times that delay.
const LINGER: Duration = Duration::from_secs(60);

/// From a poll until its node is open again, with the error in our reading of the node's clock.
const RELEASE_TAKES: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Recorder {
    pub unfinished: Unfinished,
    queues: Queues,
}

/// What is not yet a record. It is kept in the state file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unfinished {
    open: BTreeMap<NodeName, Open>,
    /// Those that still run, on each node with a reservation.
    pub claims: BTreeMap<NodeName, Vec<Claim>>,
    pub span: Option<Span>,
    /// The last plan's time, and what each second after it costs.
    rate: Option<(Time, Costs)>,
}

/// A reservation that has not ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Open {
    since: Time,
    forecast_s: Option<u64>,
    /// When its room was first seen to be ready, or was first taken.
    ready: Option<Time>,
    has_served: bool,
    /// When a plan last had it.
    seen: Time,
    /// New slots that no smaller job could take are not reserved, so they are known by their jobs.
    awaited: Vec<Jobs>,
    /// Set while it lingers: when it ended, and its lease, cut short at that time.
    #[serde(skip_serializing_if = "Option::is_none")]
    ended: Option<(Time, Lease)>,
}

impl Recorder {
    pub fn resume(unfinished: Unfinished) -> Self {
        Self { unfinished, queues: Queues::default() }
    }

    /// The last minutes, for a controller that stops with no state file to keep them in.
    pub fn close(&mut self) -> Option<Record> {
        self.unfinished.span.take().map(Record::Span)
    }

    /// Returns the new records, and the costs since the last plan. A dry run has no reservations.
    pub fn follow(
        &mut self,
        (snapshot, plan): (&Snapshot, &Plan),
        control: &Control,
        dry_run: bool,
    ) -> (Vec<Record>, Costs) {
        let Self { unfinished, queues } = self;
        let is_ours = |it: &&InFlight| !dry_run && it.reason != LeaseState::Theirs;
        let leases: Vec<_> = plan.in_flight.iter().filter(is_ours).collect();
        let mut records = unfinished.starts(snapshot, &leases, queues);
        leases.iter().for_each(|lease| records.extend(unfinished.review(lease, snapshot)));
        for change in plan.changes.iter().filter(|_| !dry_run) {
            records.extend(unfinished.end(&change.node, Outcome::Replaced, plan.now));
            let open =
                (change.action != Action::Restore).then(|| Open::new(change, snapshot, plan));
            unfinished.open.extend(open.map(|it| (change.node.clone(), it)));
        }
        records.extend(unfinished.end_unseen(snapshot, control));
        queues.add(snapshot);
        let costs = unfinished.meter(plan.now, rate(snapshot, plan, &leases), control);
        let is_full = |span: &mut Span| plan.now.since(span.at) >= SPAN || plan.now < span.at;
        records.extend(unfinished.span.take_if(is_full).map(Record::Span));
        (records, costs)
    }
}

impl Unfinished {
    pub fn open_reservations(&self) -> usize {
        self.open.len()
    }

    fn starts(
        &mut self,
        snapshot: &Snapshot,
        leases: &[&InFlight],
        queues: &mut Queues,
    ) -> Vec<Record> {
        let leased: BTreeSet<_> = leases.iter().map(|it| &it.node).collect();
        let watched = leased.iter().copied().chain(self.open.keys()).cloned();
        let (watched, mut known): (BTreeSet<_>, _) =
            (watched.collect(), std::mem::take(&mut self.claims));
        let mut records = Vec::new();
        for name in watched {
            let mut claims = known.remove(&name).unwrap_or_default();
            if let Some(node) = snapshot.node(&name) {
                let lingering = self.open.get(&name).and_then(|it| Some(it.ended.clone()?.1));
                let lease = lingering.as_ref().or(node.lease().filter(|_| leased.contains(&name)));
                claims = self.claims_on(node, lease, claims, snapshot.now, queues, &mut records);
            }
            self.claims.insert(name, claims);
        }
        records
    }

    fn claims_on(
        &mut self,
        node: &Node,
        lease: Option<&Lease>,
        known: Vec<Claim>,
        now: Time,
        queues: &mut Queues,
        records: &mut Vec<Record>,
    ) -> Vec<Claim> {
        let (clock, mut open) = (node.time_at(now), self.open.get_mut(&node.name));
        let restrictions = node.gate().zip(lease).map(|(gate, it)| Restrictions::of(gate, it));
        let began = open.as_ref().map(|it| clock - now.since(it.since));
        let (mut claims, new) =
            claims::sort(node, lease.map(|it| it.since).or(began).unwrap_or(clock), known);
        for (slot, grounds) in
            new.iter().zip(claims::grounds(node, &restrictions.unwrap_or_default(), &new))
        {
            let Some(job) = slot.running() else { continue };
            let was_awaited = open.as_mut().is_some_and(|it| it.take_awaited(slot));
            let in_force = lease.is_some_and(|it| slot.entered <= it.until);
            let grounds = was_awaited.then_some(Grounds::Served).or(grounds.filter(|_| in_force));
            claims.push(Claim {
                entered: slot.entered,
                user: job.user.clone(),
                size: slot.size,
                grounds,
            });
            let Some(grounds) = grounds else { continue };
            let (at, is_served) = (now - clock.since(slot.entered), grounds == Grounds::Served);
            if let Some(open) = open.as_mut().filter(|_| is_served) {
                (open.has_served, open.ready) = (true, open.ready.or(Some(at)));
            }
            let idle_since = is_served.then(|| queues.take(slot, at)).flatten();
            records.push(Record::Start(Start {
                at,
                node: node.name.clone(),
                user: job.user.clone(),
                size: job.request,
                grounds,
                waited_s: idle_since.map(|since| at.since(since).as_secs()),
            }));
        }
        claims
    }

    fn review(&mut self, lease: &InFlight, snapshot: &Snapshot) -> Option<Record> {
        let (now, node) = (snapshot.now, snapshot.node(&lease.node)?);
        match Outcome::of(lease.reason) {
            Some(Outcome::NotNeeded) => {
                let cut_short =
                    Lease { until: node.time_at(now) + RELEASE_TAKES, ..node.lease()?.clone() };
                let open = self.open.get_mut(&lease.node)?;
                open.awaited.clear();
                open.ended.get_or_insert((now, cut_short));
                return None;
            }
            Some(outcome) => return self.end(&lease.node, outcome, now),
            None => {}
        }
        // One that was taken over from another controller has no forecast of ours.
        if lease.unblocks > 0 && !self.open.contains_key(&lease.node) {
            self.open.insert(lease.node.clone(), Open { since: lease.since, ..Open::default() });
        }
        let open = self.open.get_mut(&lease.node)?;
        let is_ready = matches!(lease.reason, LeaseState::Ready | LeaseState::Switching);
        (open.ended, open.seen, open.ready) = (None, now, open.ready.or(is_ready.then_some(now)));
        None
    }

    /// Ends those that have no lease: at once if their job has come, and else when it no longer will.
    fn end_unseen(&mut self, snapshot: &Snapshot, control: &Control) -> Vec<Record> {
        let now = snapshot.now;
        let outcome = |(name, open): (&NodeName, &Open)| {
            let unseen = now.since(open.ended.as_ref().map_or(open.seen, |it| it.0));
            let is_done = open.has_served && open.awaited.is_empty();
            let was_made = open.ready.is_some() && !open.awaited.is_empty();
            let outcome = if was_made { Outcome::Unclaimed } else { Outcome::Interrupted };
            let patience = if open.ended.is_some() { LINGER } else { control.claim_within };
            (unseen > patience || (is_done && !unseen.is_zero())).then(|| (name.clone(), outcome))
        };
        let ended: Vec<_> = self.open.iter().filter_map(outcome).collect();
        ended.into_iter().filter_map(|(name, outcome)| self.end(&name, outcome, now)).collect()
    }

    fn end(&mut self, node: &NodeName, outcome: Outcome, at: Time) -> Option<Record> {
        let Open { since, forecast_s, ready, has_served, ended, .. } = self.open.remove(node)?;
        let (at, outcome) = ended.map_or((at, outcome), |(at, _)| (at, Outcome::NotNeeded));
        let outcome = if has_served { Outcome::Served } else { outcome };
        let took_s = ready.map(|ready| ready.since(since).as_secs());
        Some(Record::Reservation(Ended {
            at,
            node: node.clone(),
            since,
            outcome,
            forecast_s,
            took_s,
        }))
    }

    /// The last plan's rate holds until this one, but no lease outlasts a plan by more than its length.
    fn meter(&mut self, now: Time, rate: Costs, control: &Control) -> Costs {
        let Some((at, before)) = self.rate.replace((now, rate)) else { return Costs::default() };
        let costs = before.times(now.since(at).min(control.lease).as_secs());
        self.span.get_or_insert(Span { at, costs: Costs::default() }).costs += costs;
        costs
    }
}

impl Open {
    fn new(change: &Change, snapshot: &Snapshot, plan: &Plan) -> Self {
        let classes = snapshot.classes.iter().zip(&plan.demand);
        let own = classes.filter(|(_, it)| it.planned > 0 && change.jobs.contains(&it.example));
        let jobs = own.flat_map(|(class, demand)| {
            let jobs = Jobs { least: class.request.size.into(), submitter: Submitter::of(class) };
            std::iter::repeat_n(jobs, demand.planned as usize)
        });
        let slots = if change.mode == Mode::Partitionable { 0 } else { change.unblocks };
        Self {
            since: plan.now,
            forecast_s: Some(change.expected_wait_s),
            ready: (change.action == Action::Reshape).then_some(plan.now),
            has_served: false,
            seen: plan.now,
            ended: None,
            awaited: jobs.take(slots as usize).collect(),
        }
    }

    fn take_awaited(&mut self, slot: &Slot) -> bool {
        let is_it = |jobs: &Jobs| {
            slot.running().is_some_and(|it| jobs.include(&it.user, &it.request.into()))
        };
        self.awaited.iter().position(is_it).map(|at| self.awaited.remove(at)).is_some()
    }
}

/// The costs of one second.
fn rate(snapshot: &Snapshot, plan: &Plan, leases: &[&InFlight]) -> Costs {
    let mut idle_gpu_s = 0;
    for node in
        leases.iter().filter_map(|it| snapshot.node(&it.node)).filter(|it| it.total.gpus.0 > 0)
    {
        parts(node, &node.restrictions(plan.now), |usage, size| {
            idle_gpu_s +=
                u64::from(size.gpus.0) * u64::from(matches!(usage, Use::Reserved | Use::Closed));
        });
    }
    let (cores, gpus) = stranded::of(snapshot, plan);
    let present = snapshot.nodes.iter().filter(|it| it.away.is_none());
    Costs {
        watched_s: 1,
        pool_core_s: present.map(|it| u64::from(it.total.cpus.0)).sum(),
        idle_core_s: leases.iter().map(|it| u64::from(it.idle_cores)).sum(),
        idle_gpu_s,
        stranded_core_s: cores.0.into(),
        stranded_gpu_s: gpus.0.into(),
    }
}
