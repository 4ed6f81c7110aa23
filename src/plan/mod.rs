//! Decides what to change. Pure: a snapshot, a policy and a history go in, and a plan comes out.

mod budget;
mod check;
mod checked;
mod crowd;
mod fairness;
mod frame;
mod grace;
mod hazard;
mod history;
mod ledger;
mod market;
mod model;
mod offers;
mod program;
mod reason;
mod restore;
mod site;
#[cfg(test)]
mod tests;
mod upkeep;
mod worth;

pub use checked::checked;
pub use hazard::{Hazard, hazards};
pub use history::{Backoff, Backoffs, History};
pub use model::*;
pub use reason::{Bar, HeldBack, Note, Warning};

use crate::apply::Goal;
use crate::diagnose::{Diagnosis, Verdict, Why};
use crate::estimate::RuntimeModel;
use crate::policy::{Control, Policy};
use crate::pool::{ControllerId, SlotType, Snapshot};
use crate::units::Size;
use fairness::Fairness;
use history::{Notes, Rejected};
use ledger::Ledger;
use site::Site;
use upkeep::Review;

/// All that a plan follows from.
#[derive(Clone, Copy)]
pub struct PlanningInput<'a> {
    pub snapshot: &'a Snapshot,
    pub policy: &'a Policy,
    pub history: &'a History,
    pub coverage: Coverage,
    /// Whose leases are ours. A dry run has none.
    pub id: Option<ControllerId>,
    pub restraint: Restraint,
}

/// What may begin after changes have failed. What is in flight goes on regardless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restraint {
    None,
    Halt,
    /// One change, on a node that is not known to fail.
    Probe,
    /// One change, on any node.
    Retry,
    /// Nothing, until the probe has ended.
    Wait,
}

impl Restraint {
    fn max_new(self) -> usize {
        match self {
            Self::None => usize::MAX,
            Self::Probe | Self::Retry => 1,
            Self::Halt | Self::Wait => 0,
        }
    }
}

/// The nodes that a plan may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Enrolled,
    /// For a plan that is only to be read.
    All,
}

/// One plan in the making. Each step is in a file of its own.
struct Planner<'a> {
    situation: PlanningInput<'a>,
    snapshot: &'a Snapshot,
    control: &'a Control,
    history: &'a History,
    runtimes: &'a RuntimeModel,
    diagnosis: &'a Diagnosis<'a>,
    sites: Vec<Site<'a>>,
    ledger: Ledger,
    fairness: Fairness<'a>,
    /// Whether any class may have room at the cost of waiting for running jobs.
    any_pressing: bool,
    notes: Notes,
}

/// The `rejected` nodes are opened and left alone.
fn plan<'a>(
    situation: PlanningInput<'a>,
    diagnosis: &'a Diagnosis<'a>,
    rejected: &Rejected,
) -> Plan {
    let PlanningInput { snapshot, policy, history, .. } = situation;
    let nodes = snapshot.nodes.iter().zip(&diagnosis.groups);
    let nodes = nodes.zip(hazards(snapshot, policy, diagnosis));
    let mut planner = Planner {
        situation,
        snapshot,
        control: &policy.control,
        history,
        runtimes: &history.runtimes,
        diagnosis,
        sites: nodes
            .map(|((node, group), hazard)| Site::new(&situation, node, *group, hazard))
            .collect(),
        ledger: Ledger::new(&situation, diagnosis),
        fairness: Fairness::new(snapshot),
        any_pressing: false,
        notes: Notes::default(),
    };
    for site in &mut planner.sites {
        if let Some((fault, _)) = rejected.get(&site.node.name) {
            site.bar = Some(Bar::Rejected(fault));
        }
    }
    let before = history.notes.as_ref().map(|notes| &notes.crowd);
    planner.notes.crowd =
        crowd::Crowd::new(snapshot, &planner.ledger, planner.fairness.sizes(), before);
    let mut reviews = planner.review_leases();
    planner.use_leftovers();

    let covered = |site: &&Site<'_>| {
        site.group.is_some() && (situation.coverage == Coverage::All || site.node.gate().is_some())
    };
    let groups = &diagnosis.groups;
    let mut budget =
        policy.allowance(planner.sites.iter().filter(covered).filter_map(|it| Some(it.group?.0)));
    let max_changing = budget.total();
    for (site, group) in planner.sites.iter().zip(groups) {
        if site.changing {
            budget.take(*group);
        }
    }
    budget.limit(situation.restraint.max_new());
    let (mut changes, solver) = planner.serve_demand(&budget);
    planner.release_short_gangs(&mut reviews);

    let mut changed = vec![false; planner.sites.len()];
    for (at, _) in &changes {
        changed[*at] = true;
        budget.take(groups[*at]);
    }
    let affordable = |(at, _): &(usize, Change)| groups[*at].is_some_and(|it| budget.try_take(it));
    changes.extend(planner.restores(&changed).into_iter().filter(affordable));
    changes.sort_by_key(|(at, _)| *at);
    // A new change on a node replaces its keep, or its lapsed lease.
    reviews.retain(|review| changes.binary_search_by_key(&review.site, |(at, _)| *at).is_err());
    reviews.sort_by_key(|review| review.site);

    let demand: Vec<_> =
        (0..snapshot.classes.len()).map(|class| planner.demand(class, &reviews)).collect();
    let barred = planner
        .sites
        .into_iter()
        .filter(|site| !site.changing)
        .filter_map(|site| Some(LeftAlone { reason: site.bar?, node: site.node.name.clone() }));
    Plan {
        format: FORMAT,
        now: snapshot.now,
        pool: Summary {
            nodes: snapshot.nodes.len(),
            slots: snapshot.nodes.iter().map(|node| node.slots.len()).sum(),
            idle_jobs: demand.iter().map(|demand| u64::from(demand.jobs)).sum(),
            enrolled: snapshot.nodes.iter().filter(|node| node.gate().is_some()).count(),
            held_over_memory: snapshot.held_over_memory,
            unheard: snapshot.unheard.clone(),
            warnings: hazard::warnings(snapshot, policy),
            max_changing,
        },
        demand,
        changes: changes.into_iter().map(|(_, change)| change).collect(),
        in_flight: reviews.into_iter().map(|review| review.entry).collect(),
        left_alone: barred.collect(),
        solver,
        notes: planner.notes,
    }
}

impl Planner<'_> {
    /// The least slot that the class can use.
    fn size_of(&self, class: usize) -> Size {
        let need = self.diagnosis.findings[class].need;
        need.map_or(self.snapshot.classes[class].request, |need| need.size)
    }

    fn is_blocked(&self, class: usize) -> bool {
        self.diagnosis.findings[class].why.verdict() == Verdict::Blocked
    }

    fn examples(&self, classes: &[(usize, u32)]) -> Vec<String> {
        let mut classes: Vec<_> = classes.iter().map(|(class, _)| *class).collect();
        classes.sort_unstable();
        classes.dedup();
        classes.into_iter().map(|class| self.snapshot.classes[class].example.clone()).collect()
    }

    /// The type that a hold of this size goes by.
    fn type_for_hold(&self, site: usize, each: Size) -> SlotType {
        let site = &self.sites[site];
        let types = site.group.map_or(&[][..], |(_, group)| &group.types);
        let holds = |kind: &SlotType| each.fits_in(crate::pool::carved(kind.size));
        let index = frame::smallest(types, site.node.total, holds);
        index.map_or_else(|| SlotType::unnamed(each), |index| types[index].clone())
    }

    /// A parallel job gets all its slots or none, so room for only a part of it is given back.
    fn release_short_gangs(&mut self, reviews: &mut [Review]) {
        let is_short = |(class, _): &(usize, u32)| {
            let entry = &self.ledger.entries[*class];
            self.snapshot.classes[*class].parallel.is_some()
                && entry.planned == 0
                && entry.open() > self.diagnosis.findings[*class].free
        };
        for review in reviews.iter_mut().filter(|it| !it.classes.is_empty()) {
            let ours = !matches!(review.entry.reason, Note::Theirs | Note::Switching);
            if ours && review.classes.iter().all(is_short) {
                (review.entry.reason, review.entry.goal) = (Note::GangShort, Some(Goal::Open));
                self.notes.given_up.push(review.entry.node.clone());
            }
        }
    }

    fn demand(&self, index: usize, reviews: &[Review]) -> Demand {
        let (class, finding) = (&self.snapshot.classes[index], &self.diagnosis.findings[index]);
        let (entry, verdict) = (&self.ledger.entries[index], finding.why.verdict());
        let slots = class.count();
        let provided = entry.planned + entry.under_way + entry.carvable + finding.free;
        let soonest = if verdict == Verdict::Runnable { Some(0.0) } else { entry.soonest };
        Demand {
            example: class.example.clone(),
            user: class.user.clone(),
            jobs: if class.parallel.is_some() { 1 } else { slots },
            slots,
            size: self.size_of(index),
            disk_kb: finding.need.map_or(class.disk, |need| need.disk.max(class.disk)),
            waited_s: self.snapshot.now.since(class.oldest()).as_secs(),
            verdict,
            resource: finding.why.resource(),
            reason: match finding.why.clone() {
                Why::KeptOut(node, _) => {
                    let lease = reviews.binary_search_by(|it| it.entry.node.cmp(&node));
                    let job = lease.ok().and_then(|at| reviews[at].entry.jobs.first().cloned());
                    Why::KeptOut(node, job)
                }
                why => why,
            },
            planned: entry.planned,
            under_way: entry.under_way,
            held_back: entry
                .held_back
                .clone()
                .filter(|it| provided < slots || matches!(it, HeldBack::Capped(_))),
            starts_in_s: soonest.filter(|_| entry.is_demand()).map(seconds),
        }
    }
}

fn seconds(hours: f64) -> u64 {
    (hours * 3600.0).round() as u64
}
