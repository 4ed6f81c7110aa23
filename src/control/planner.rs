//! Makes each poll's checked plan, and keeps what one plan leaves for the next.

use std::borrow::Cow;

use crate::diagnose::{Matcher, diagnose};
use crate::estimate::RuntimeModel;
use crate::plan::{self, Coverage, History, LeaseState, Plan, PlanningInput, Restraint};
use crate::policy::Policy;
use crate::pool::{ControllerId, Expedited, Mode, Snapshot};
use crate::reconcile::PoolView;
use crate::store::Memory;
use crate::units::Time;

/// Run times are learned from every so many polls, since each look goes over all running jobs.
const POLLS_PER_LOOK: u32 = 10;

/// It shares nothing with the reconciler, so it can plan on another thread while orders go on.
pub struct Planner {
    /// `None` in a dry run.
    id: Option<ControllerId>,
    history: History,
    /// When the notes were made, while they are an earlier run's.
    recalled: Option<Time>,
    matcher: Matcher,
}

/// A checked plan, with the snapshot that it was made from.
pub struct Decision {
    pub snapshot: Snapshot,
    pub plan: Plan,
}

impl Decision {
    /// The jobs that `reserve` had put first, and that have started or left the queue.
    pub fn no_longer_idle(&self) -> Vec<Expedited> {
        let Snapshot { instructions, classes, unheard, .. } = &self.snapshot;
        let is_gone =
            |job: &&Expedited| classes.iter().all(|it| it.expedited.as_deref() != Some(job));
        instructions
            .expedited
            .iter()
            .filter(|_| unheard.is_empty())
            .filter(is_gone)
            .cloned()
            .collect()
    }
}

impl Planner {
    pub fn new(id: Option<ControllerId>) -> Self {
        Self { id, history: History::default(), recalled: None, matcher: Matcher::default() }
    }

    /// One that goes on from an earlier run's last plan.
    pub fn resume(id: Option<ControllerId>, memory: &Memory) -> Self {
        let (notes, runtimes) = (Some(memory.notes.clone().into()), (&memory.runtimes).into());
        let history = History { notes, runtimes, ..History::default() };
        Self { history, recalled: Some(memory.at), ..Self::new(id) }
    }

    /// What to resume from, after a plan for this time. The rest is the reporter's to add.
    pub fn memory(&self, at: Time) -> Memory {
        let notes = self.history.notes.clone().unwrap_or_default().into();
        Memory { at, notes, runtimes: self.history.runtimes.evidence(), ..Memory::default() }
    }

    /// Diagnoses, plans and checks.
    pub fn decide(&mut self, view: PoolView, policy: &Policy, coverage: Coverage) -> Decision {
        let PoolView { snapshot, backoffs, restraint, pending } = view;
        self.history.backoffs = backoffs;
        self.history.pending.clone_from(&pending);
        // By then the leases have run out, and slots that stood unwanted may have been in use.
        if self.recalled.take().is_some_and(|at| snapshot.now.since(at) > policy.control.lease) {
            self.history.notes = None;
        }
        self.history.runtimes.learn(&snapshot, policy.control.interval * POLLS_PER_LOOK);
        let policy = match policy.groups.is_empty() {
            true => Cow::Owned(policy.complete(&snapshot)),
            false => Cow::Borrowed(policy),
        };
        let diagnosis = diagnose(&snapshot, &policy, &mut self.matcher);
        let plan_with = |restraint| {
            let (snapshot, policy, history, id) = (&snapshot, &*policy, &self.history, self.id);
            let input = PlanningInput { snapshot, policy, history, coverage, id, restraint };
            plan::checked(input, &diagnosis)
        };
        let mut plan = plan_with(restraint);
        // If no sound node has work, one that has failed gets the retry that it is due anyway.
        if restraint == Restraint::Probe && plan.changes.is_empty() {
            plan = plan_with(Restraint::Retry);
        }

        // A lease that is only presumed is judged once it is real.
        for lease in plan.in_flight.iter_mut().filter(|it| pending.contains(&it.node)) {
            let reserves = lease.mode == Mode::Partitionable;
            lease.reason = if reserves { LeaseState::Gathering } else { LeaseState::Switching };
            lease.goal = None;
        }
        plan.notes.given_up.retain(|node| !pending.contains(node));

        // The notes are for the next plan, but for those from which the reconciler backs off.
        let notes = self.history.notes.insert(std::mem::take(&mut plan.notes));
        plan.notes.unclaimed.clone_from(&notes.unclaimed);
        plan.notes.given_up.clone_from(&notes.given_up);
        Decision { snapshot, plan }
    }

    pub fn runtimes(&self) -> &RuntimeModel {
        &self.history.runtimes
    }

    /// Whether some slots stand unwanted, so that time alone may bring a change.
    pub fn has_restore_to_come(&self) -> bool {
        self.history.notes.as_ref().is_some_and(|notes| !notes.unwanted.is_empty())
    }
}
