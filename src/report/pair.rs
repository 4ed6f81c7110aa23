//! Why one job can or cannot start on one node.

use serde::Serialize;

use super::explain::{planned, under_way};
use crate::diagnose::{Finding, Verdict, Why};
use crate::plan::{Bar, Change, InFlight, Plan};
use crate::pool::{JobClass, Node, Slot, SlotKind};
use crate::resources::{Resource, Resources};
use crate::text::{fit, sentence};
use crate::units::NodeName;

#[derive(Serialize)]
pub struct PairAnswer<'a> {
    format: u32,
    job: &'a str,
    node: &'a NodeName,
    /// As if the pool had no other node.
    verdict: Verdict,
    resource: Option<Resource>,
    reason: Why,
    /// The least slot that it can use there, or else its request.
    needs: Resources,
    total: Resources,
    /// In all the slots that are not claimed.
    unclaimed: Resources,
    change: Option<&'a Change>,
    in_flight: Option<&'a InFlight>,
    left_alone: Option<&'a Bar>,
}

impl<'a> PairAnswer<'a> {
    /// `finding` is the class's on this node alone.
    pub fn new(
        (job, class): (&'a str, &JobClass),
        node: &'a Node,
        finding: Finding,
        plan: &'a Plan,
    ) -> Self {
        let in_flight = plan.in_flight.iter().find(|it| it.node == node.name);
        let reason = match finding.why {
            Why::KeptOut(node, _) => {
                Why::KeptOut(node, in_flight.and_then(|it| it.jobs.first().cloned()))
            }
            why => why,
        };
        let is_unclaimed =
            |it: &&Slot| it.is_free() && it.kind != SlotKind::Dynamic && node.is_open(it);
        Self {
            format: 1,
            job,
            node: &node.name,
            verdict: reason.verdict(),
            resource: reason.resource(),
            reason,
            needs: finding.need.map_or(class.request.clone(), |it| it.room.max_each(&it.asked)),
            total: node.resources(),
            unclaimed: node.slots.iter().filter(is_unclaimed).map(Slot::resources).sum(),
            change: plan.changes.iter().find(|it| it.node == node.name),
            in_flight,
            left_alone: plan.left_alone.iter().find(|it| it.node == node.name).map(|it| &it.reason),
        }
    }

    pub fn text(&self) -> String {
        let Self { job, node, verdict, reason, needs, total, unclaimed, .. } = self;
        let lacking = self.resource.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
        let mut lines = vec![
            format!("Job {job} needs {needs}."),
            format!("Node {node} has {total}. Unclaimed: {unclaimed}."),
            format!("Verdict on this node: {verdict}{lacking}. {}", sentence(&reason.to_string())),
        ];
        lines.extend(self.in_flight.map(|lease| format!("Under way there: {}.", under_way(lease))));
        lines.extend(self.change.map(|change| format!("Planned there: {}.", planned(change))));
        lines.extend(self.left_alone.map(|bar| format!("No room is made there: {bar}.")));
        lines.iter().map(|line| fit(line, 0)).collect()
    }
}
