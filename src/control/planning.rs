//! The thread on which a running controller plans, so that no lease waits for a plan.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use super::{Decision, Planner};
use crate::ledger::{MemoryUse, Overasking};
use crate::plan::Coverage;
use crate::policy::{self, Policy};
use crate::pool::ControllerId;
use crate::reconcile::PoolView;
use crate::store::Memory;

pub struct Planned {
    pub decision: Decision,
    /// The policy, with any groups that were derived.
    pub followed: Policy,
    pub memory: Memory,
    pub warnings: Option<Vec<String>>,
    pub overasking: Vec<Overasking>,
}

/// The thread ends when this is dropped.
pub struct Planning(mpsc::Sender<Task>);

struct Task {
    view: PoolView,
    policy: Arc<Policy>,
    warn: bool,
    reply: mpsc::Sender<Planned>,
}

impl Planning {
    /// With no `id` it is a dry run.
    pub fn start(id: Option<ControllerId>, memory: Option<Memory>) -> Self {
        let (sender, tasks) = mpsc::channel();
        std::thread::spawn(move || {
            let mut planner =
                memory.map_or_else(|| Planner::new(id), |it| Planner::resume(id, &it));
            let mut memory_use = MemoryUse::default();
            for Task { view, policy, warn, reply } in tasks {
                // One odd snapshot must not end a controller that has nodes half way.
                let decide = AssertUnwindSafe(|| {
                    decide((&mut planner, &mut memory_use), view, &policy, id.is_none(), warn)
                });
                if let Ok(planned) = catch_unwind(decide) {
                    reply.send(planned).ok();
                }
            }
        });
        Self(sender)
    }

    /// With `warn`, the policy's warnings come too, if the pool has nodes.
    pub fn plan(
        &self,
        view: PoolView,
        policy: Arc<Policy>,
        warn: bool,
    ) -> impl Future<Output = Result<Planned, String>> + use<> {
        let (reply, planned) = mpsc::channel();
        self.0.send(Task { view, policy, warn, reply }).ok();
        let planned = tokio::task::spawn_blocking(move || planned.recv().ok());
        async {
            let panicked = "the planner panicked; please report it, with `slotwright snapshot`";
            planned.await.ok().flatten().ok_or_else(|| panicked.to_owned())
        }
    }
}

fn decide(
    (planner, memory_use): (&mut Planner, &mut MemoryUse),
    view: PoolView,
    policy: &Policy,
    dry_run: bool,
    warn: bool,
) -> Planned {
    let (snapshot, started) = (&view.snapshot, Instant::now());
    let coverage = Coverage::of_run(snapshot, dry_run);
    let warnings = (warn && !snapshot.nodes.is_empty()).then(|| policy::warnings(policy, snapshot));
    let followed = policy.complete(snapshot);
    let decision = planner.decide(view, &followed, coverage);
    tracing::debug!(seconds = started.elapsed().as_secs_f64(), "diagnosed, planned and checked");
    let overasking = memory_use.look(&decision.snapshot, &decision.plan, &followed);
    Planned { memory: planner.memory(decision.plan.now), decision, followed, warnings, overasking }
}
