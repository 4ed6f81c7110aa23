//! Why each class of job waits.

mod finding;
mod fits;
mod index;
mod inventory;
mod matching;
mod pair;
mod work;

pub use finding::{Finding, Resource, Verdict, Why};
pub use fits::{Family, Fits};
pub use inventory::partitionable_slot;
pub use matching::Matcher;
pub use pair::Need;

use crate::policy::Policy;
use crate::pool::Snapshot;
use inventory::Inventory;

pub struct Diagnosis<'a> {
    /// One for each of the snapshot's classes.
    pub findings: Vec<Finding>,
    /// For each node, the index of its group.
    pub groups: Vec<Option<usize>>,
    pub fits: Fits<'a>,
}

/// `matcher` only saves work from one call to the next; it has no bearing on the result.
pub fn diagnose<'a>(
    snapshot: &'a Snapshot,
    policy: &Policy,
    matcher: &'a mut Matcher,
) -> Diagnosis<'a> {
    let groups: Vec<_> = snapshot.nodes.iter().map(|node| policy.group_of(node)).collect();
    let fits = Fits::new(snapshot, matcher.reaches(snapshot, policy));
    let findings = if snapshot.classes.is_empty() {
        Vec::new()
    } else {
        let inventory = Inventory::new(snapshot, policy, &groups, &fits);
        (0..snapshot.classes.len()).map(|class| inventory.finding(class)).collect()
    };
    Diagnosis { findings, groups, fits }
}
