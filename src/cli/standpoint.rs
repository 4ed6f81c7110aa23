//! Whose plan a command gives: a newcomer's to the pool, or that of the controller in a state folder.

use std::time::Instant;

use super::Error;
use super::plan::Input;
use super::source::{SourceArgs, Wanted};
use crate::control::{Decision, Planner};
use crate::plan::{Coverage, LeaseState};
use crate::policy::{self, Policy};
use crate::pool::{ControllerId, Instructions, Snapshot};
use crate::reconcile::{Reconciler, Role};
use crate::store::{Folder, Knowledge};

pub struct Standpoint {
    pub source: SourceArgs,
    pub instructions: Instructions,
    /// With none, one is derived from the pool.
    policy: Option<Policy>,
    controller: Option<Controller>,
}

struct Controller {
    dry_run: bool,
    knowledge: Option<Knowledge>,
}

impl Standpoint {
    /// What the command line does not give is taken from the controller.
    pub fn new(input: &Input, folder: Option<&Folder>) -> Result<Self, Error> {
        let (mut source, mut policy) = (input.source.clone(), input.policy.load()?);
        let Some(folder) = folder else {
            return Ok(Self {
                source,
                instructions: Instructions::default(),
                policy,
                controller: None,
            });
        };
        let (setup, name) = (folder.setup()?, folder.path().display());
        let label = format!("the policy of the controller in {name}");
        let own = setup.policy.map(|text| policy::parse(&text, &label)).transpose()?;
        if policy.is_some() && own.is_some() && policy != own {
            tracing::warn!("this answer follows --policy, which is not the controller's policy");
        }
        policy = policy.or(own);
        if source.is_default() {
            source.pool = setup.pool;
        }
        if !folder.is_in_use()? {
            tracing::warn!("no controller is running with {name}, so nothing is done until one is");
        }
        let controller =
            Some(Controller { dry_run: setup.dry_run, knowledge: folder.knowledge()? });
        Ok(Self { source, instructions: folder.instructions()?, policy, controller })
    }

    pub fn wanted(&self) -> Wanted {
        self.policy.as_ref().unwrap_or(&Policy::default()).into()
    }

    /// That of the controller, if this is one's that changes the pool.
    pub fn id(&self) -> Option<ControllerId> {
        Some(self.controller.as_ref().filter(|it| !it.dry_run)?.knowledge.as_ref()?.id)
    }

    /// Also returns the policy that the plan followed, with any groups that were derived.
    pub fn decide(&self, snapshot: Snapshot) -> (Decision, Policy) {
        let stated = self.policy.as_ref();
        let policy = stated.map_or_else(|| policy::derive(&snapshot), |it| it.complete(&snapshot));
        for warning in policy::warnings(&policy, &snapshot) {
            tracing::warn!("{warning}");
        }
        let started = Instant::now();
        let controller = self.controller.as_ref();
        let coverage =
            controller.map_or(Coverage::All, |it| Coverage::of_run(&snapshot, it.dry_run));
        let (planner, view) = match controller.and_then(|it| it.knowledge.as_ref()) {
            Some(Knowledge { faults, memory, .. }) => (
                Planner::resume(self.id(), memory),
                Reconciler::new(Role::DryRun, policy.control.clone(), faults.clone())
                    .observe(snapshot),
            ),
            None => (Planner::new(None), snapshot.into()),
        };
        // Its caches can have millions of parts, and the process is about to end.
        let decision = std::mem::ManuallyDrop::new(planner).decide(view, &policy, coverage);
        tracing::debug!(
            seconds = started.elapsed().as_secs_f64(),
            "diagnosed, planned and checked"
        );
        if controller.is_none()
            && decision.plan.in_flight.iter().any(|it| it.reason == LeaseState::Theirs)
        {
            tracing::info!(
                "a controller is at work in this pool; for its own answer, add --state-dir"
            );
        }
        (decision, policy)
    }
}
