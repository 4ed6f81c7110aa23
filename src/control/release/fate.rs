//! What `release` can make of each node, as the node stands.

use std::sync::Arc;

use serde::Serialize;

use crate::diagnose::{Matcher, diagnose};
use crate::plan::{Hazard, hazards};
use crate::policy::{Home, Policy};
use crate::pool::{Drain, Enrolment, Layout, Mode, Node, Snapshot};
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

pub(super) const IN_THE_WAY: &str =
    "running jobs are in the way; --wait drains it without evicting them";

impl Released {
    /// What is to be expected of the node, as it stands.
    pub(super) fn of(node: &Node, policy: &Policy, hazard: Option<&Hazard>) -> Self {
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

    pub(super) fn settle(&mut self, result: Fate, reason: impl Into<String>) {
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

pub(super) fn obstacle(node: &Node) -> Option<String> {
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
pub(super) fn ours<'a>(
    snapshot: &'a Snapshot,
    policy: &Policy,
) -> Vec<(&'a Arc<Node>, Option<Hazard>)> {
    let hazards = hazards(snapshot, policy, &diagnose(snapshot, policy, &mut Matcher::default()));
    let nodes = snapshot.nodes.iter().zip(hazards);
    nodes.filter(|(node, _)| node.enrolment != Enrolment::None).collect()
}

/// What a release would do, by the collector's ads.
pub fn forecast(snapshot: &Snapshot, policy: &Policy) -> Vec<Released> {
    let row = |(node, hazard): (&Arc<Node>, Option<_>)| Released::of(node, policy, hazard.as_ref());
    ours(snapshot, policy).into_iter().map(row).collect()
}
