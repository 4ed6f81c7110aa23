//! `doctor`: checks a deployment.

use std::num::NonZeroUsize;
use std::time::Duration;

use super::Error;
use super::common::{Format, FormatArg, print, print_json};
use super::plan::Input;
use crate::condor::tools::Tools;
use crate::doctor::{Examination, Status};
use crate::policy::Policy;
use crate::pool::Observe;
use crate::report;

/// For each call after the first poll. A person is waiting, and a daemon this slow is a finding.
const PATIENCE: Duration = Duration::from_secs(20);

const EXAMPLES: &str = "\
Examples:
  slotwright doctor --policy policy.toml
  slotwright doctor --policy policy.toml --sample 1000 --format json
  slotwright doctor --dry-run               before any node is enrolled";

/// Check the tools, access, enrolment, node config and clocks, and say how to mend them
///
/// Run it as the controller's user, on the controller's host. It changes nothing. The exit status
/// is 1 if a check fails, and 0 if there are only warnings.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Check only what a dry run needs
    #[arg(long)]
    dry_run: bool,
    /// How many enrolled nodes to ask directly; the ads of all are checked
    #[arg(long, value_name = "N", default_value = "20")]
    sample: NonZeroUsize,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub async fn run(self) -> Result<(), Error> {
        let policy = self.input.policy.load()?;
        let source = self.input.open(policy.as_ref().unwrap_or(&Policy::default()))?;
        let tools = source.tools().map(|it| Tools::new(it.pool.clone(), it.timeout.min(PATIENCE)));
        let examination = Examination {
            policy: policy.as_ref(),
            tools: tools.as_ref(),
            restd: self.input.source.restd.is_some(),
            dry_run: self.dry_run,
            sample: self.sample.get(),
        };
        let report = examination.of(source.observe().await).await;
        match self.format.format {
            Format::Table => print(&report::doctor::table(&report))?,
            Format::Json => print_json(&report)?,
        }
        let failed = report.checks.iter().filter(|check| check.status == Status::Fail);
        let failed: Vec<_> = failed.map(|check| check.name).collect();
        match report.ok {
            true => Ok(()),
            false => Err(Error::failure(format!("checks failed: {}", failed.join(", ")))),
        }
    }
}
