//! Gives a pool back: ends every lease, whoever owns it, and then takes the nodes home.

use std::cell::Cell;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

use super::breaker::NODES_TO_TRIP;
use super::controller::{RESTART_PATIENCE, RESTART_POLL};
use super::dispatch::MAX_AT_ONCE;
use crate::apply::{self, Authority, Goal, Outcome};
use crate::diagnose::{Matcher, diagnose};
use crate::plan::{Hazard, hazards};
use crate::policy::{Home, Policy};
use crate::pool::{Act, Drain, Enrolment, Layout, Mode, Node, Snapshot};
use crate::units::NodeName;

/// What became of one node that has our file.
#[derive(Clone, Debug, Serialize)]
pub struct Released {
    pub node: NodeName,
    /// Whether it had a lease or a fence.
    pub leased: bool,
    pub from: Layout,
    /// `None` if it has no layouts, or the policy gives it no home.
    pub home: Option<Layout>,
    pub result: Fate,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Failed,
    /// It takes jobs, but running ones keep it from going home.
    Busy,
    /// It is not safe to change.
    LeftAlone,
    /// It takes jobs, in the layout that it had.
    Open,
    Home,
}

impl std::fmt::Display for Fate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

const IN_THE_WAY: &str = "running jobs are in the way; --wait drains it without evicting them";

impl Released {
    /// What is to be expected of the node, as it stands.
    fn of(node: &Node, policy: &Policy, hazard: Option<&Hazard>) -> Self {
        let home = home_of(node, policy);
        let from = node.layout(node.gate().map_or(&[], |gate| &gate.types));
        let (result, reason) =
            match (&node.enrolment, &home, obstacle(node).or(hazard.map(Hazard::to_string))) {
                (Enrolment::Broken(why), ..) => (Fate::LeftAlone, why.clone()),
                (_, Ok(None), _) => (Fate::Home, String::new()),
                (_, Err(why), _) => (Fate::Open, format!("{why}, so its layout stays")),
                (_, Ok(Some(home)), _) if *home == from => (Fate::Home, String::new()),
                (.., Some(why)) => (Fate::LeftAlone, why),
                (_, Ok(Some(home)), _) if is_clear(node, home) => (Fate::Home, String::new()),
                // A drain may begin hours after the queue was read.
                _ if node.evicts_checkpoints => (Fate::LeftAlone, Hazard::Checkpoints.to_string()),
                _ => (Fate::Busy, IN_THE_WAY.to_owned()),
            };
        let leased = node.lease().is_some() || node.drain == Some(Drain::Ours);
        Self { node: node.name.clone(), leased, from, home: home.ok().flatten(), result, reason }
    }

    /// Whether it was anywhere but at home.
    pub fn strayed(&self) -> bool {
        self.home.as_ref().is_some_and(|home| *home != self.from)
    }

    fn settle(&mut self, result: Fate, reason: impl Into<String>) {
        (self.result, self.reason) = (result, reason.into());
    }
}

/// `None` for a node that has no layouts.
fn home_of(node: &Node, policy: &Policy) -> Result<Option<Layout>, &'static str> {
    let Some(gate) = node.gate().filter(|gate| gate.mode != Mode::Partitionable) else {
        return Ok(None);
    };
    let group = match policy.group_of(node).map(|index| &policy.groups[index]) {
        Some(group) if group.home != Home::AsFound => group,
        _ if policy.groups.is_empty() => return Err("only a policy can tell its home"),
        _ => return Err("no group of the policy matches it"),
    };
    let home = Layout::of_counts(&group.home_counts(node.total), &group.types);
    let as_in_file = group.mode == gate.mode && home.size(&gate.types) == home.size(&group.types);
    match as_in_file && !home.is_empty() {
        true => Ok(Some(home)),
        false => Err("its file has another mode or other types than its group"),
    }
}

fn obstacle(node: &Node) -> Option<String> {
    match &node.drain {
        Some(Drain::Theirs(reason)) => Some(format!("someone else is draining it ({reason})")),
        _ => node.off_limits.clone(),
    }
}

/// Whether the running jobs leave the way home free.
fn is_clear(node: &Node, home: &Layout) -> bool {
    let busy = node.laid_out().filter(|slot| !slot.is_free()).map(|slot| slot.size);
    match node.gate().filter(|gate| gate.mode == Mode::Overlay) {
        Some(gate) => {
            Layout::of_sizes(busy, &gate.types).iter().all(|(name, busy)| busy <= home.count(name))
        }
        None => node.slots.iter().all(|slot| slot.running().is_none()),
    }
}

/// The nodes that have our file, each with what would make closing it unsafe.
fn ours<'a>(snapshot: &'a Snapshot, policy: &Policy) -> Vec<(&'a Node, Option<Hazard>)> {
    let hazards = hazards(snapshot, policy, &diagnose(snapshot, policy, &mut Matcher::default()));
    let nodes = snapshot.nodes.iter().map(|node| &**node).zip(hazards);
    nodes.filter(|(node, _)| node.enrolment != Enrolment::None).collect()
}

/// What a release would do, by the collector's ads.
pub fn forecast(snapshot: &Snapshot, policy: &Policy) -> Vec<Released> {
    let row = |(node, hazard): (_, Option<_>)| Released::of(node, policy, hazard.as_ref());
    ours(snapshot, policy).into_iter().map(row).collect()
}

pub struct Release<'a, A> {
    pub pool: &'a A,
    pub policy: &'a Policy,
    /// Drain the nodes on which jobs are in the way.
    pub wait: bool,
    /// Once true, nothing more begins, and the nodes that are draining are opened.
    pub stop: watch::Receiver<bool>,
}

impl<A: Act> Release<'_, A> {
    pub async fn run(&self, snapshot: &Snapshot) -> Vec<Released> {
        let lease = self.policy.control.lease;
        let authority =
            Authority { overrule: true, ..Authority::new(super::state::random_id(), lease) };
        // Every node is asked, since the collector may not have heard of a lease yet.
        let opened = stream::iter(ours(snapshot, self.policy))
            .map(|(node, hazard)| self.open(node, hazard, authority));
        let mut nodes: Vec<_> = opened.buffer_unordered(MAX_AT_ONCE).collect().await;
        nodes.sort_by(|a, b| a.0.name.cmp(&b.0.name));

        let groups: Vec<_> = nodes.iter().map(|(node, _)| self.policy.group_of(node)).collect();
        let allowance = self.policy.allowance(groups.iter().flatten().copied());
        let seats = |group| Semaphore::new(allowance.of(group).clamp(1, MAX_AT_ONCE));
        let seats: Vec<_> = (0..self.policy.groups.len()).map(seats).collect();
        let anywhere = Semaphore::new(allowance.total().clamp(1, MAX_AT_ONCE));
        let failures = Cell::new(0);
        // Idle nodes go first, so that none waits behind a drain.
        for (due, wait) in [(Fate::Home, false), (Fate::Busy, true)] {
            let rows = nodes.iter_mut().zip(&groups);
            let due = rows.filter(|((_, row), _)| row.result == due && row.strayed());
            stream::iter(due.filter(|_| self.wait || !wait))
                .for_each_concurrent(None, async |((node, row), group)| {
                    let Some(group) = group else { return };
                    let _seats = (seats[*group].acquire().await, anywhere.acquire().await);
                    if failures.get() >= NODES_TO_TRIP {
                        return row.settle(Fate::Open, "not tried, since other nodes failed");
                    }
                    self.take_home(node, row, wait, authority).await;
                    failures.set(failures.get() + usize::from(row.result == Fate::Failed));
                })
                .await;
        }
        nodes.into_iter().map(|(_, row)| row).collect()
    }

    async fn open(
        &self,
        seen: &Node,
        hazard: Option<Hazard>,
        authority: Authority,
    ) -> (Node, Released) {
        let progress = apply::drive(self.pool, seen, &Goal::Open, authority).await;
        // A group's `match` is for the collector's ad, which has more than the startd's own.
        let node = Node { ad: seen.ad.clone(), ..progress.node.unwrap_or_else(|| seen.clone()) };
        let mut row = Released::of(&node, self.policy, hazard.as_ref());
        row.leased |= !progress.commands.is_empty();
        match progress.outcome {
            Outcome::Unreachable(why) | Outcome::Failed(why) => row.settle(Fate::Failed, why),
            Outcome::Restarting => row.settle(Fate::Failed, "it is restarting; try again shortly"),
            Outcome::Abandoned(why) => row.settle(Fate::LeftAlone, why),
            Outcome::Reached | Outcome::Draining => {}
        }
        (node, row)
    }

    async fn take_home(&self, node: &Node, row: &mut Released, wait: bool, authority: Authority) {
        let Some(to) = row.home.clone() else { return };
        if *self.stop.borrow() {
            return row.settle(Fate::Open, "interrupted");
        }
        let verb = if wait { "draining" } else { "reshaping" };
        tracing::info!("{verb} {:?} to take it home to {to}", node.name.as_str());
        let goal = Goal::Layout { to, wait, keep: Vec::new() };
        let (mut stop, mut heard, mut patience) =
            (self.stop.clone(), Instant::now(), Duration::ZERO);
        loop {
            let progress = apply::drive(self.pool, node, &goal, authority).await;
            match progress.outcome {
                Outcome::Reached => return row.settle(Fate::Home, ""),
                Outcome::Failed(why) => return row.settle(Fate::Failed, why),
                Outcome::Abandoned(why) => {
                    return match progress.node.as_ref().and_then(obstacle) {
                        None if !wait => row.settle(Fate::Busy, IN_THE_WAY),
                        _ => row.settle(Fate::LeftAlone, why),
                    };
                }
                Outcome::Unreachable(why) if heard.elapsed() >= patience => {
                    return row.settle(Fate::Failed, why);
                }
                Outcome::Restarting if heard.elapsed() >= RESTART_PATIENCE => {
                    return row.settle(Fate::Failed, "it has not come back from its restart");
                }
                Outcome::Unreachable(_) | Outcome::Restarting => {
                    patience = RESTART_PATIENCE;
                    sleep(RESTART_POLL).await;
                }
                Outcome::Draining => {
                    let stopped = async { stop.wait_for(|stop| *stop).await.is_ok() };
                    tokio::select! {
                        true = stopped => break,
                        () = sleep(self.policy.control.interval) => {}
                    }
                    (heard, patience) = (Instant::now(), RESTART_PATIENCE);
                }
            }
        }
        match self.open(node, None, authority).await.1 {
            Released { result: Fate::Failed, reason, .. } => row.settle(Fate::Failed, reason),
            _ => row.settle(Fate::Busy, "interrupted, and opened again"),
        }
    }
}
