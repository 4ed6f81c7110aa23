//! `run`: the controller.

use std::ffi::OsString;
use std::path::Path;

use tokio::net::TcpListener;
use tokio::signal::unix::SignalKind;
use tokio::sync::{mpsc, watch};

use super::Error;
use super::common::FormatArg;
use super::health::resolve;
use super::plan::{Input, show};
use super::signals::{Signals, listen};
use super::source::{Source, Wanted};
use crate::condor::tools::Tools;
use crate::control::status::Status;
use crate::control::{Daemon, Reporter, Request};
use crate::policy::{self, Policy};
use crate::pool::{Act, Command, ControllerId, Node, PoolError, Snapshot};
use crate::store::{self, Folder, Setup, Store, StoreError};
use crate::web;

const EXAMPLES: &str = "\
Examples:
  slotwright run --dry-run --listen 127.0.0.1:9700
  slotwright run --policy policy.toml --state-dir /var/lib/slotwright
  slotwright run --policy policy.toml --once

SIGHUP reloads the policy. SIGTERM and SIGINT stop it cleanly.";

/// Run the controller
///
/// It polls the pool, and makes room on enrolled nodes for the jobs that lack it. Each decision is
/// logged with its reason. It needs a policy, but a dry run can derive one, and can read saved
/// files.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Change nothing, and print the plan whenever it differs from the last
    #[arg(long, env = "SLOTWRIGHT_DRY_RUN", value_parser = switch)]
    dry_run: bool,
    /// Print one plan, carry it out, and stop
    #[arg(long)]
    once: bool,
    /// Serve the status page, health checks and metrics here; a bare port is on loopback
    #[arg(long, value_name = "ADDR", env = "SLOTWRIGHT_LISTEN")]
    listen: Option<String>,
    /// Where to keep the journal, and what a restart should not forget
    #[arg(long, value_name = "DIR", env = "SLOTWRIGHT_STATE_DIR")]
    state_dir: Option<OsString>,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    input: Input,
}

/// A misspelt value is refused, lest a dry run be taken for a real one.
fn switch(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" | "" => Ok(false),
        _ => Err("SLOTWRIGHT_DRY_RUN must be true, false, 1, 0 or empty"),
    }
}

impl Args {
    pub async fn run(self) -> Result<(), Error> {
        let mut hangup = listen(SignalKind::hangup())?;
        let (policy, text) = self.policy()?;
        if !self.dry_run && self.input.source.is_saved() {
            return Err(Error::input("saved files cannot be changed; add --dry-run"));
        }
        if !self.dry_run && self.input.policy.policy.is_none() {
            return Err(Error::input(
                "changing a pool takes --policy FILE, which `slotwright init` writes; \
                 --dry-run needs none",
            ));
        }
        let address =
            self.listen.as_deref().filter(|it| !it.is_empty()).map(resolve).transpose()?;
        let folder = self.state_dir.as_deref().filter(|it| !it.is_empty()).map(Path::new);
        let (store, past) = folder.map(Store::open).transpose()?.unzip();
        let folder = store.as_ref().map(Store::folder);
        let source = self.input.source.open(&(&policy).into(), folder.as_ref())?.with_history();
        self.leave_setup(folder.as_ref(), text);
        let id = (!self.dry_run).then(|| store.as_ref().map_or_else(|| self.id(), Store::id));
        // Not sooner, or Ctrl-C would not end the reading of a file.
        let mut signals = Signals::new()?;
        let (status, published) = watch::channel(Status::new(id));
        if let Some(address) = address {
            let refused = |error| Error::failure(format!("cannot listen on {address}: {error}"));
            let listener = TcpListener::bind(address).await.map_err(refused)?;
            tracing::info!(
                "the status page is at http://{}/",
                listener.local_addr().map_err(refused)?
            );
            tokio::spawn(web::serve(listener, published));
        }
        let reporter = Reporter::new(status, store, past.unwrap_or_default());

        let (requests, inbox) = mpsc::unbounded_channel();
        let daemon =
            Daemon::new(id, policy.clone(), source, reporter, self.once).run(inbox, |plan| {
                if (self.once || self.dry_run)
                    && let Err(error) = show(plan, self.format.format)
                {
                    tracing::error!("{error}");
                }
            });
        let relay = async {
            let mut policy = policy;
            loop {
                let request = tokio::select! {
                    () = signals.stop() => Request::Stop,
                    _ = hangup.recv() => {
                        Request::Reload(Box::new(self.reload(&mut policy, folder.as_ref()).map_err(|error| error.to_string())))
                    }
                };
                let _ = requests.send(request);
            }
        };
        tokio::select! {
            result = daemon => result.map_err(Error::failure),
            never = relay => never,
        }
    }

    /// With no file, it has no groups, and those are derived from each poll.
    fn policy(&self) -> Result<(Policy, Option<String>), Error> {
        let (policy, text) = self.input.policy.load_with_text()?.unzip();
        Ok((policy.unwrap_or_else(|| policy::derive(&Snapshot::default())), text))
    }

    /// So that other commands can answer as this controller would. It runs on a full disk too.
    fn leave_setup(&self, folder: Option<&Folder>, policy: Option<String>) {
        let setup = Setup { dry_run: self.dry_run, pool: self.input.source.pool.clone(), policy };
        if let Some(Err(error)) = folder.map(|it| it.set_setup(setup)) {
            tracing::warn!("cannot write {error}; give `plan` and `explain` the policy yourself");
        }
    }

    /// For a controller with no state folder.
    fn id(&self) -> ControllerId {
        let policy = self.input.policy.policy.as_deref().map(|path| std::path::absolute(path).ok());
        match self.once {
            true => store::habitual_id((policy, &self.input.source.pool)),
            false => store::random_id(),
        }
    }

    /// The source is kept where it can be, since it knows which schedds to expect.
    fn reload(
        &self,
        current: &mut Policy,
        folder: Option<&Folder>,
    ) -> Result<(Policy, Option<Source>), Error> {
        let (policy, text) = self.policy()?;
        let wanted = Wanted::from(&policy);
        let is_other = wanted != Wanted::from(&*current);
        let source = is_other.then(|| self.input.source.open(&wanted, folder)).transpose()?;
        self.leave_setup(folder, text);
        current.clone_from(&policy);
        Ok((policy, source))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Io { .. } | StoreError::Locked(_) => Self::failure(error),
            StoreError::Unused(_) | StoreError::Damaged { .. } | StoreError::Newer { .. } => {
                Self::input(error)
            }
        }
    }
}

impl Act for Source {
    async fn inspect(&self, node: &Node) -> Result<Node, PoolError> {
        tools(self)?.inspect(node).await
    }

    async fn send(&self, node: &Node, command: &Command) -> Result<(), PoolError> {
        tools(self)?.send(node, command).await
    }
}

fn tools(source: &Source) -> Result<&Tools, PoolError> {
    source.tools().ok_or_else(|| PoolError("saved files cannot be changed".to_owned()))
}
