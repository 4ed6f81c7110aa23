//! `release`: gives the pool back.

use serde::Serialize;
use tokio::sync::watch;

use super::Error;
use super::common::{Format, FormatArg, print, print_json};
use super::plan::Input;
use super::signals::Signals;
use crate::control::release::{Fate, Released, forecast, release};
use crate::pool::Observe;
use crate::text::{count, fit, grid};

const EXAMPLES: &str = "\
Examples:
  slotwright release --policy policy.toml --dry-run
  slotwright release --policy policy.toml --wait
  slotwright release                        with no policy: only end the leases";

/// End every lease, and take nodes home
///
/// Stop the controller first, or it will begin again. Every lease ends, whoever owns it. Then each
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
    format: FormatArg,
    #[command(flatten)]
    input: Input,
}

#[derive(Serialize)]
struct Report<'a> {
    format: u32,
    dry_run: bool,
    nodes: &'a [Released],
}

impl Args {
    pub async fn run(self) -> Result<(), Error> {
        let policy = self.input.policy.load()?.unwrap_or_default();
        let source = self.input.open(&policy)?;
        if !source.is_live() && !self.dry_run {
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
        match self.format.format {
            Format::Table => print(&table(&nodes, self.dry_run))?,
            Format::Json => {
                print_json(&Report { format: 1, dry_run: self.dry_run, nodes: &nodes })?
            }
        }
        match nodes.iter().filter(|node| node.result == Fate::Failed).count() as u64 {
            0 if *stopper.borrow() => Err(Error::failure("interrupted")),
            0 => Ok(()),
            failed => Err(Error::failure(format!("could not release {}", count(failed, "node")))),
        }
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
