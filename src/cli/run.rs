//! `run`: the controller.

use std::path::PathBuf;

use super::Error;
use super::common::FormatArg;
use super::plan::{Input, show};
use crate::apply::Outcome;
use crate::control::{Controller, daemon, state};

/// Runs the controller
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Plan, but change nothing
    #[arg(long, env = "SLOTWRIGHT_DRY_RUN", value_parser = switch)]
    dry_run: bool,
    /// Stop after one cycle
    #[arg(long)]
    once: bool,
    /// Where to keep the journal
    #[arg(long, value_name = "DIR", env = "SLOTWRIGHT_STATE_DIR")]
    state_dir: Option<std::ffi::OsString>,
    /// Serve the status page, health checks and metrics here
    #[arg(long, value_name = "ADDR", env = "SLOTWRIGHT_LISTEN")]
    listen: Option<String>,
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
        if actor.is_some() && self.input.policy.policy.is_none() {
            return Err(Error::input(
                "changing a pool takes --policy; `slotwright init` writes one",
            ));
        }
        let folder = self.state_dir.filter(|it| !it.is_empty()).map(PathBuf::from);
        let state =
            folder.as_deref().map(state::StateDir::open).transpose().map_err(Error::failure)?;
        let id = match &state {
            Some(state) => state.id,
            None if self.once => state::habitual_id(&self.input.policy.policy),
            None => state::random_id(),
        };
        let mut controller = match actor {
            Some(_) => Controller::new(policy, id),
            None => Controller::dry(policy),
        };
        let (ready, readiness) = tokio::sync::watch::channel(false);
        if let Some(address) = self.listen.filter(|it| !it.is_empty()) {
            let listener = tokio::net::TcpListener::bind(super::health::resolve(&address)?).await;
            tokio::spawn(crate::web::serve(listener.map_err(Error::failure)?, readiness));
        }
        let publish = |decision: Option<&crate::control::Decision>| {
            ready.send_replace(decision.is_some());
            if let Some(decision) =
                decision.filter(|it| self.once || self.dry_run || !it.plan.changes.is_empty())
            {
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

/// A misspelt value is refused, lest a dry run be taken for a real one.
fn switch(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" | "" => Ok(false),
        _ => Err("SLOTWRIGHT_DRY_RUN must be true, false, 1, 0 or empty"),
    }
}
