//! `release`: gives the pool back.

use serde::Serialize;
use tokio::sync::watch;

use super::Error;
use super::common::{Format, FormatArg, StateDirArg, print, print_json};
use super::plan::Input;
use super::signals::Signals;
use crate::control::release::{Fate, Released, forecast, release};
use crate::pool::Observe;
use crate::store::Folder;
use crate::text::{count, fit, grid};

const EXAMPLES: &str = "\
Examples:
  slotwright release --policy policy.toml --dry-run
  slotwright release --policy policy.toml --wait
  slotwright release                        with no policy: only end the leases";

/// End every lease, and take nodes home
///
/// Pause or stop the controller first, or it will begin again. Every lease ends, whoever owns it. Then each
/// node that has no running job in the way goes to its group's home layout, at most `max_changing`
/// at a time. No job is evicted.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also drain the busy nodes, and wait until they are home
    #[arg(long)]
    wait: bool,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    folder: StateDirArg,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    input: Input,
}

#[derive(Serialize)]
struct Report<'a> {
    format: u32,
    dry_run: bool,
    nodes: &'a [Released],
    /// Why it may not last.
    warning: Option<String>,
}

impl Args {
    pub async fn run(self) -> Result<(), Error> {
        let policy = self.input.policy.load()?.unwrap_or_default();
        let source = self.input.open(&policy)?;
        if self.input.source.is_saved() && !self.dry_run {
            return Err(Error::input("saved files cannot be changed; add --dry-run"));
        }
        let snapshot = source.observe().await.map_err(Error::failure)?;
        let (stopper, stop) = watch::channel(false);
        let nodes = match source.tools().filter(|_| !self.dry_run) {
            None => forecast(&snapshot, &policy),
            Some(pool) => {
                let mut signals = Signals::new()?;
                let interrupted = async {
                    signals.stop().await;
                    tracing::info!("stopping once no node is half way; signal again to stop now");
                    stopper.send_replace(true);
                    signals.stop().await;
                };
                tokio::select! {
                    nodes = release(pool, &snapshot, &policy, self.wait, stop) => nodes,
                    () = interrupted => return Err(Error::failure("interrupted")),
                }
            }
        };
        let warning = self.warning(&nodes);
        match self.format.format {
            Format::Table => {
                let warning = warning.map(|it| fit(&format!("Warning: {it}"), 0));
                print(&(table(&nodes, self.dry_run) + &warning.unwrap_or_default()))?
            }
            Format::Json => {
                print_json(&Report { format: 1, dry_run: self.dry_run, nodes: &nodes, warning })?
            }
        }
        match nodes.iter().filter(|node| node.result == Fate::Failed).count() as u64 {
            0 if *stopper.borrow() => Err(Error::failure("interrupted")),
            0 => Ok(()),
            failed => Err(Error::failure(format!("could not release {}", count(failed, "node")))),
        }
    }

    /// The state folder tells whether a controller is at work. With none to read, only a lease does.
    fn warning(&self, nodes: &[Released]) -> Option<String> {
        let is_at_work = |folder: Folder| -> Result<bool, Error> {
            let is_paused = folder.instructions()?.paused_since.is_some();
            Ok(folder.is_in_use()? && !is_paused && !folder.setup()?.dry_run)
        };
        let cause = match self.folder.open().and_then(is_at_work) {
            Ok(true) => "a controller is running, and",
            Err(_) if nodes.iter().any(|it| it.leased) => "if a controller is still running, it",
            _ => return None,
        };
        Some(format!("{cause} will undo this at its next poll; `slotwright pause` prevents that"))
    }
}

fn table(nodes: &[Released], dry_run: bool) -> String {
    let mut notable: Vec<_> =
        nodes.iter().filter(|it| it.leased || it.strayed() || it.result != Fate::Home).collect();
    notable.sort_by_key(|node| node.result);
    let rows = notable.into_iter().map(|node| {
        let lease = match (node.leased, node.result) {
            (false, _) => "-",
            (true, Fate::Failed) => "unknown",
            (true, _) if dry_run => "would end",
            (true, _) => "ended",
        };
        let home = node.home.as_ref().map_or("-".to_owned(), ToString::to_string);
        let (name, result) = (node.node.to_string(), node.result.to_string());
        let notes = Some(node.reason.clone()).filter(|reason| !reason.is_empty());
        (vec![name, lease.to_owned(), node.from.to_string(), home, result], Vec::from_iter(notes))
    });
    let home = nodes.iter().filter(|node| node.result == Fate::Home).count();
    let all = count(nodes.len() as u64, "enrolled node");
    let summary = match dry_run {
        _ if nodes.is_empty() => "No node is enrolled, so there is nothing to release.".to_owned(),
        true => format!("Dry run: {home} of {all} would be open and at home."),
        false => format!("Open and at home: {home} of {all}."),
    };
    grid(&["NODE", "LEASE", "FROM", "HOME", "RESULT"], rows) + &fit(&summary, 0)
}
