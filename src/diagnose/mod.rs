//! Why each class of job waits.
//!
//! Each side of a match is taken apart into clauses (`slots`, `jobs`). Those that do not depend on
//! what a slot has to give are asked of all ads at once (`table`), which sorts slots into `families`.
//! The others are evaluated for each class (`pair`, `need`). `matching` runs these steps within the
//! bounds of `work`, and `fits` answers from them. A `verdict` sets that against the `inventory`,
//! and `obstacles` names what keeps a class from a node that would serve it.

mod families;
mod finding;
mod fits;
mod inventory;
mod jobs;
mod matching;
mod need;
mod obstacles;
mod pair;
mod partition;
mod slots;
mod table;
#[cfg(test)]
mod tests;
mod verdict;
mod work;

pub use finding::{Finding, Verdict, Why};
pub use fits::{Family, Fits};
pub use inventory::partitionable_slot;
pub use matching::Matcher;
pub use need::Need;

use crate::policy::Policy;
use crate::pool::Snapshot;
use inventory::Inventory;
use verdict::Judge;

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
    matcher: &mut Matcher,
) -> Diagnosis<'a> {
    let groups: Vec<_> = snapshot.nodes.iter().map(|node| policy.group_of(node)).collect();
    let fits = Fits::new(snapshot, matcher.matches(snapshot, policy));
    let findings = if snapshot.classes.is_empty() {
        Vec::new()
    } else {
        let (inventory, nodes) = (Inventory::new(snapshot, &groups, &fits), Default::default());
        let judge = Judge { snapshot, policy, fits: &fits, inventory, nodes };
        (0..snapshot.classes.len()).map(|class| judge.finding(class)).collect()
    };
    Diagnosis { findings, groups, fits }
}
