//! Each accounting group's use of the pool: as the negotiator reports it, and as a run is judged.

use std::sync::Arc;

use serde::Serialize;

use super::{Engine, quotas};
use crate::classad::Ad;
use crate::sim::negotiation::{ConfigQuota, GroupId, Negotiation, ROOT};
use crate::sim::workload::{UserId, Workload};
use crate::units::Time;

#[derive(Debug)]
pub struct Groups {
    pub tree: Arc<Negotiation>,
    pub of_user: Vec<GroupId>,
    /// For each group, its own submitters.
    pub members: Vec<Vec<UserId>>,
    meters: Vec<Meter>,
}

/// One group's figures, with its subgroups'.
#[derive(Clone, Copy, Debug, Default)]
struct Meter {
    /// The last cycle left some of its jobs idle.
    backlog: bool,
    backlog_s: f64,
    core_s: f64,
}

/// How one group fared, with its subgroups.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GroupUse {
    pub name: String,
    pub quota_cores: f64,
    pub accepts_surplus: bool,
    /// For how long it had jobs that a negotiation had left idle.
    pub backlog_s: f64,
    /// The mean of the cores that it held meanwhile, or zero if it never had a backlog.
    pub held_cores: f64,
}

impl Groups {
    pub fn new(tree: Arc<Negotiation>, workload: &Workload) -> Self {
        let of_user: Vec<_> = workload.users.iter().map(|user| tree.group_of(user)).collect();
        let mut members = vec![Vec::new(); tree.groups.len()];
        of_user.iter().enumerate().for_each(|(user, group)| members[*group].push(user));
        Self { meters: vec![Meter::default(); members.len()], tree, of_user, members }
    }

    /// Adds up a figure of each user's, for each group without its subgroups.
    pub fn sums(&self, figure: impl Fn(UserId) -> f64) -> Vec<f64> {
        let sum = |users: &Vec<UserId>| users.iter().fold(0.0, |sum, user| sum + figure(*user));
        self.members.iter().map(sum).collect()
    }

    /// The same, with the subgroups.
    pub fn subtree_sums(&self, figure: impl Fn(UserId) -> f64) -> Vec<f64> {
        let mut sums = self.sums(figure);
        for (id, group) in self.tree.groups.iter().enumerate().skip(1).rev() {
            sums[group.parent.unwrap_or(ROOT)] += sums[id];
        }
        sums
    }
}

impl Engine {
    fn using(&self, user: UserId) -> f64 {
        f64::from(self.queue.users[user].using.0)
    }

    /// The cores that the user's jobs run on or ask for.
    pub(super) fn requested(&self, user: UserId) -> f64 {
        self.using(user) + self.queue.users[user].idle_cores as f64
    }

    /// Call after each negotiation.
    pub(super) fn note_backlogs(&mut self) {
        if self.groups.tree.has_groups() {
            let idle = self.groups.subtree_sums(|user| self.queue.users[user].idle_cores as f64);
            self.groups.meters.iter_mut().zip(idle).for_each(|(it, idle)| it.backlog = idle > 0.0);
        }
    }

    /// Call before the clock moves on to `until`.
    pub(super) fn meter_groups(&mut self, until: Time) {
        if !self.groups.tree.has_groups() || until <= self.now {
            return;
        }
        let seconds = until.since(self.now).as_secs_f64();
        let idle = self.groups.subtree_sums(|user| self.queue.users[user].idle_cores as f64);
        let using = self.groups.subtree_sums(|user| self.using(user));
        for (group, meter) in self.groups.meters.iter_mut().enumerate() {
            meter.backlog &= idle[group] > 0.0;
            if meter.backlog {
                meter.backlog_s += seconds;
                meter.core_s += seconds * using[group];
            }
        }
    }

    /// How each group has fared so far, against its quota of the whole pool's cores.
    pub fn group_use(&self) -> Vec<GroupUse> {
        let cores = self.nodes.iter().map(|node| f64::from(node.machine.size.cpus.0)).sum();
        let Groups { tree, meters, .. } = &self.groups;
        let all = tree.groups.iter().zip(quotas::assign(tree, cores)).zip(meters).skip(1);
        all.map(|((group, share), meter)| GroupUse {
            name: group.name.clone(),
            quota_cores: share.subtree_quota,
            accepts_surplus: group.accepts_surplus,
            backlog_s: meter.backlog_s,
            held_cores: meter.core_s / meter.backlog_s.max(1.0),
        })
        .collect()
    }

    /// What `condor_userprio -negotiator -long` would print: an ad for each submitter that has
    /// jobs, and one for each group.
    pub(super) fn accounting_records(&self) -> Vec<Ad> {
        let Groups { tree, of_user, .. } = &self.groups;
        let record = |name: &str, is_group: bool, under: GroupId, using: f64| {
            let mut ad = Ad::default();
            ad.set("Name", name);
            ad.set("IsAccountingGroup", is_group);
            ad.set("AccountingGroup", tree.groups[under].name.as_str());
            ad.set("WeightedResourcesUsed", using);
            ad
        };
        let submitter = |user: UserId| {
            let name = self.workload.users[user].as_str();
            let mut ad = record(name, false, of_user[user], self.using(user));
            ad.set("Priority", self.queue.priority(user, self.now));
            ad
        };
        let mut records: Vec<_> = self.queue.present.iter().copied().map(submitter).collect();
        if !tree.has_groups() {
            return records;
        }
        let shares = quotas::assign(tree, self.pie());
        let using = self.groups.sums(|user| self.using(user));
        let requested = self.groups.sums(|user| self.requested(user));
        for (id, group) in tree.groups.iter().enumerate() {
            let mut ad = record(&group.name, true, group.parent.unwrap_or(ROOT), using[id]);
            let (ConfigQuota::Cores(stated) | ConfigQuota::Fraction(stated)) = group.quota;
            ad.set("ConfigQuota", stated);
            ad.set("EffectiveQuota", shares[id].quota);
            ad.set("SubtreeQuota", shares[id].subtree_quota);
            ad.set("Requested", requested[id]);
            let policy = if group.accepts_surplus { "byquota" } else { "no" };
            ad.set("SurplusPolicy", if group.regroups { "regroup" } else { policy });
            records.push(ad);
        }
        records
    }
}
