//! What a plan follows from, and the look-ups in it that every stage needs.

use super::History;
use super::order::{JobOrder, small};
use super::standing::Standing;
use super::tuning::NEW_USER_PRIORITY;
use crate::diagnose::{Diagnosis, Family, Finding, Fits, Verdict};
use crate::policy::{Control, Policy};
use crate::pool::{ControllerId, JobClass, Node, Slot, Snapshot};
use crate::units::{Size, UserName};

/// An index into the snapshot's classes, and one into its nodes.
pub(super) type ClassId = usize;
pub(super) type NodeId = usize;

/// Some classes, each with a number of its jobs.
pub(super) type JobCounts = Vec<(ClassId, u32)>;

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
    pub(super) fn max_new(self) -> usize {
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

impl Coverage {
    /// Until some node is enrolled, a dry run shows what enrolling them would bring.
    pub fn of_run(snapshot: &Snapshot, dry_run: bool) -> Self {
        let enrolled = snapshot.nodes.iter().any(|node| node.gate().is_some());
        if dry_run && !enrolled { Self::All } else { Self::Enrolled }
    }
}

/// No stage changes it.
pub(super) struct Context<'a> {
    pub input: PlanningInput<'a>,
    pub snapshot: &'a Snapshot,
    pub control: &'a Control,
    pub history: &'a History,
    pub diagnosis: &'a Diagnosis<'a>,
    pub fits: &'a Fits<'a>,
    /// In each resource, the most that any node has.
    pub largest_node: Size,
    /// The most that a job can ask for and not be large.
    pub small: Size,
    pub standing: Standing<'a>,
    pub order: JobOrder,
}

impl<'a> Context<'a> {
    pub fn new(input: PlanningInput<'a>, diagnosis: &'a Diagnosis<'a>) -> Self {
        let PlanningInput { snapshot, policy, history, .. } = input;
        let sizes = snapshot.nodes.iter().map(|node| node.total);
        let mut cx = Self {
            input,
            snapshot,
            control: &policy.control,
            history,
            diagnosis,
            fits: &diagnosis.fits,
            largest_node: sizes.fold(Size::ZERO, Size::max_each),
            small: small(history.runtimes.median_request(snapshot)),
            standing: Standing::default(),
            order: JobOrder::default(),
        };
        cx.standing = Standing::of(&cx);
        cx.order = JobOrder::of(&cx);
        cx
    }

    pub fn is_large(&self, request: Size) -> bool {
        !request.fits_in(self.small)
    }

    pub fn class(&self, class: ClassId) -> &'a JobClass {
        &self.snapshot.classes[class]
    }

    pub fn finding(&self, class: ClassId) -> &'a Finding {
        &self.diagnosis.findings[class]
    }

    /// The slot's family, as new changes are planned.
    pub fn pool(&self, node: &Node, slot: &Slot) -> Family {
        self.fits.pool(self.fits.family(node, slot.profile))
    }

    /// The least slot that the class can use.
    pub fn size_of(&self, class: ClassId) -> Size {
        self.finding(class).need.as_ref().map_or(self.class(class).request.size, |it| it.room.size)
    }

    /// Whether a slot is all that the class lacks.
    pub fn wants_slot(&self, class: ClassId) -> bool {
        self.finding(class).why.verdict().wants_slot()
    }

    pub fn is_blocked(&self, class: ClassId) -> bool {
        self.finding(class).why.verdict() == Verdict::Blocked
    }

    /// The negotiator's, where lower is better. It is above zero.
    pub fn priority(&self, user: &UserName) -> f64 {
        let known = self.snapshot.priorities.get(user).filter(|it| it.is_normal() && **it > 0.0);
        known.copied().unwrap_or(NEW_USER_PRIORITY)
    }

    /// A job of each class, to name it by.
    pub fn examples(&self, jobs: &JobCounts) -> Vec<String> {
        let mut classes: Vec<_> = jobs.iter().map(|(class, _)| *class).collect();
        classes.sort_unstable();
        classes.dedup();
        classes.into_iter().map(|class| self.class(class).example.clone()).collect()
    }
}

pub(super) fn total(jobs: &JobCounts) -> u32 {
    jobs.iter().map(|(_, count)| count).sum()
}
