//! `plan`: one dry run.

use std::path::PathBuf;

use super::Error;
use super::common::{Format, FormatArg, PolicyArg, print, print_json};
use super::source::{Source, SourceArgs};
use super::standpoint::Standpoint;
use crate::plan::Plan;
use crate::policy::Policy;
use crate::pool::Observe;
use crate::report;
use crate::store::Folder;

const EXAMPLES: &str = "\
Examples:
  slotwright plan                                  the pool that your tools see
  slotwright plan --state-dir /var/lib/slotwright  as your controller sees it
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
    controller: AsController,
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

/// It has no variable and no default, since the answer is another with it than without.
#[derive(clap::Args)]
pub struct AsController {
    /// Answer as the controller with this state folder would
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl AsController {
    pub fn folder(&self) -> Result<Option<Folder>, Error> {
        Ok(self.state_dir.as_deref().map(Folder::open).transpose()?)
    }
}

impl Input {
    pub fn open(&self, policy: &Policy) -> Result<Source, Error> {
        self.source.open(&policy.into(), None)
    }
}

impl Args {
    pub async fn run(self) -> Result<(), Error> {
        let folder = self.controller.folder()?;
        let standpoint = Standpoint::new(&self.input, folder.as_ref())?;
        let source = standpoint.source.open(&standpoint.wanted(), folder.as_ref())?;
        let (decision, _) = standpoint.decide(source.observe().await.map_err(Error::failure)?);
        show(&decision.plan, self.format.format)
    }
}

pub fn show(plan: &Plan, format: Format) -> Result<(), Error> {
    match format {
        Format::Table => print(&report::plan::table(plan)),
        Format::Json => print_json(plan),
    }
}
