//! Follows each change and lease from plan to plan, so that its end can say whom it was for and
//! what it cost.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Decision;
use crate::apply::Goal;
use crate::reconcile::standing_goal;
use crate::store::{Change, Entry, Event, ForWhom, Lease, LeaseReason, Memory, Reserved};
use crate::units::{NodeName, Time, UserName};

#[derive(Default)]
pub(super) struct LeaseLog {
    leases: BTreeMap<NodeName, Lease>,
    last_plan: Time,
    /// The last plan's changes. Their leases may be over by the time that a plan first sees them.
    begun: BTreeMap<NodeName, Change>,
}

impl LeaseLog {
    pub fn resume(memory: &Memory) -> Self {
        let leases = memory.leases.iter().map(|it| (it.node.clone(), it.clone())).collect();
        Self { leases, last_plan: memory.at, begun: BTreeMap::new() }
    }

    pub fn records(&self) -> Vec<Lease> {
        self.leases.values().cloned().collect()
    }

    /// An entry for each lease that is new, has a new reason or submitter, or has ended, and then
    /// one for each change. No lease outlasts the last plan by more than its `length`.
    pub fn follow(&mut self, decision: &Decision, length: Duration, dry_run: bool) -> Vec<Entry> {
        let (plan, names) = (&decision.plan, Names::new(decision));
        let elapsed = plan.now.since(std::mem::replace(&mut self.last_plan, plan.now)).min(length);
        let (mut before, mut events) = (std::mem::take(&mut self.leases), Vec::new());
        for lease in before.values_mut().filter(|lease| !has_ended(lease)) {
            let idled = u64::from(lease.idle_cores).saturating_mul(elapsed.as_secs());
            lease.idle_core_s = lease.idle_core_s.saturating_add(idled);
        }
        for seen in &plan.in_flight {
            let (reason, ends) = (Some(LeaseReason(seen.reason)), seen.reason.releases());
            let goal = seen.goal.as_ref().filter(|_| !ends && !dry_run);
            let for_whom = names.for_whom(&seen.node, goal, &seen.jobs, seen.unblocks);
            let known = before.remove(&seen.node).filter(|lease| ends || !has_ended(lease));
            let begun = self.begun.get(&seen.node);
            let mut lease = known.unwrap_or_else(|| Lease {
                node: seen.node.clone(),
                dry_run,
                mode: seen.mode,
                since: seen.since,
                reason: None,
                for_whom: begun.map_or(&for_whom, |it| &it.for_whom).clone(),
                expected_wait_s: begun.map_or(seen.expected_wait_s, |it| it.expected_wait_s),
                idle_cores: seen.idle_cores,
                idle_core_s: 0,
            });
            let mut is_news = std::mem::replace(&mut lease.reason, reason) != reason;
            // A plan that ends a lease no longer says what it was for.
            if !ends {
                lease.idle_cores = seen.idle_cores;
                if !seen.jobs.is_empty() {
                    is_news |= !submitters(&lease.for_whom).eq(submitters(&for_whom));
                    lease.for_whom = for_whom;
                }
            }
            if is_news {
                events.push(if ends { Event::LeaseEnded } else { Event::Lease }(lease.clone()));
            }
            self.leases.insert(seen.node.clone(), lease);
        }
        let gone = before.into_values().filter(|lease| !has_ended(lease));
        events.extend(gone.map(|lease| Event::LeaseEnded(Lease { reason: None, ..lease })));

        let mut entries = Vec::from_iter(events.into_iter().map(Entry::from));
        self.begun.clear();
        for it in &plan.changes {
            let change = Change {
                node: it.node.clone(),
                dry_run,
                mode: it.mode,
                action: it.action,
                from: it.from.clone(),
                to: it.to.clone(),
                for_whom: names.for_whom(&it.node, Some(&it.goal), &it.jobs, it.unblocks),
                expected_wait_s: it.expected_wait_s,
                idle_core_s: it.idle_core_s,
                reason: it.reason.to_string(),
            };
            self.begun.extend((!dry_run).then(|| (it.node.clone(), change.clone())));
            let mut entry = Entry::from(Event::Change(change));
            entry.order.goal = Some(it.goal.clone());
            entries.push(entry);
        }
        entries
    }
}

/// Puts names to a plan's example jobs.
struct Names<'a> {
    decision: &'a Decision,
    users: FxHashMap<&'a str, &'a UserName>,
}

impl<'a> Names<'a> {
    fn new(decision: &'a Decision) -> Self {
        let users = decision.plan.demand.iter().map(|it| (it.example.as_str(), &it.user));
        Self { decision, users: users.collect() }
    }

    /// With no `goal`, the reservations are those that the node has.
    fn for_whom(
        &self,
        node: &NodeName,
        goal: Option<&Goal>,
        jobs: &[String],
        unblocks: u32,
    ) -> ForWhom {
        let reservations = self.decision.snapshot.node(node).and_then(|node| {
            Some(Reserved::all(&goal.cloned().or_else(|| standing_goal(node))?, node))
        });
        let users = jobs.iter().filter_map(|job| self.users.get(job.as_str()).copied());
        let (users, reservations) = (users.cloned().collect(), reservations.unwrap_or_default());
        ForWhom { jobs: jobs.to_vec(), users, unblocks, reservations }
    }
}

fn submitters(for_whom: &ForWhom) -> impl Iterator<Item = &UserName> {
    for_whom.reservations.iter().filter_map(|it| it.submitter.as_ref())
}

fn has_ended(lease: &Lease) -> bool {
    lease.reason.is_some_and(|LeaseReason(note)| note.releases())
}
