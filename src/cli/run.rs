//! `run`: the controller.

use std::path::PathBuf;

use super::Error;
use super::common::FormatArg;
use super::plan::{Input, show};
use crate::apply::Outcome;
use crate::control::{Controller, daemon};
use crate::pool::ControllerId;

/// Runs the controller
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Plan, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Stop after one cycle
    #[arg(long)]
    once: bool,
    /// Where to keep the journal
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    format: FormatArg,
}

impl Args {
    pub async fn run(self) -> Result<(), Error> {
        let policy = self.input.policy.load()?.unwrap_or_default();
        let source = self.input.open(&policy)?;
        let actor = source.tools().filter(|_| !self.dry_run);
        if actor.is_none() && !self.dry_run {
            return Err(Error::input("saved files cannot be changed; add --dry-run"));
        }
        let id = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, &self.state_dir);
        let mut controller = match actor {
            Some(_) => Controller::new(policy, ControllerId(id as u32 >> 1)),
            None => Controller::dry(policy),
        };
        let publish = |decision: &crate::control::Decision| {
            if self.once || self.dry_run || !decision.plan.changes.is_empty() {
                let _ = show(&decision.plan, self.format.format);
            }
        };
        let outcomes = daemon::run(&mut controller, &source, actor, self.once, publish).await;
        for (node, outcome) in outcomes.map_err(Error::failure)? {
            if let Outcome::Failed(cause) | Outcome::Unreachable(cause) = outcome {
                return Err(Error::failure(format!("{node}: {cause}")));
            }
        }
        Ok(())
    }
}
