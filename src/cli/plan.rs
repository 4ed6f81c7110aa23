//! `plan`: one dry run.

use std::time::Instant;

use super::Error;
use super::common::{Format, FormatArg, PolicyArg, print, print_json};
use super::source::{Source, SourceArgs};
use crate::control::{Decision, Planner};
use crate::plan::{Coverage, Plan};
use crate::policy::{self, Policy};
use crate::pool::{Observe, Snapshot};
use crate::report;

const EXAMPLES: &str = "\
Examples:
  slotwright plan                                  the pool that your tools see
  slotwright plan --pool cm.example.org --policy policy.toml
  slotwright plan --slots slots.json --jobs jobs.json --format json";

/// Show which jobs are starved, and the layouts that would free them
///
/// It changes nothing, and needs only READ access. It covers nodes that are not enrolled too, and
/// marks them. With no policy, it derives one from the pool.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    format: FormatArg,
}

/// A pool and a policy.
#[derive(clap::Args)]
pub struct Input {
    #[command(flatten)]
    pub policy: PolicyArg,
    #[command(flatten)]
    pub source: SourceArgs,
}

impl Input {
    /// Opens the source so that it has what the policy's groups test.
    pub fn open(&self, policy: &Policy) -> Result<Source, Error> {
        self.source.open(&policy.control, &policy.matches())
    }
}

impl Args {
    pub async fn run(self) -> Result<(), Error> {
        let policy = self.input.policy.load()?;
        let source = self.input.open(policy.as_ref().unwrap_or(&Policy::default()))?;
        let (decision, _) = decide(source.observe().await.map_err(Error::failure)?, policy);
        show(&decision.plan, self.format.format)
    }
}

/// Plans for the whole pool, under the policy or else a derived one, and returns that too.
pub fn decide(snapshot: Snapshot, policy: Option<Policy>) -> (Decision, Policy) {
    let policy = policy.map_or_else(|| policy::derive(&snapshot), |it| it.complete(&snapshot));
    for warning in policy::warnings(&policy, &snapshot) {
        tracing::warn!("{warning}");
    }
    let started = Instant::now();
    // Its caches can have millions of parts, and the process is about to end.
    let mut planner = std::mem::ManuallyDrop::new(Planner::new(None));
    let decision = planner.decide(snapshot.into(), &policy, Coverage::All);
    tracing::debug!(seconds = started.elapsed().as_secs_f64(), "diagnosed, planned and checked");
    (decision, policy)
}

pub fn show(plan: &Plan, format: Format) -> Result<(), Error> {
    match format {
        Format::Table => print(&report::plan::table(plan)),
        Format::Json => print_json(plan),
    }
}
