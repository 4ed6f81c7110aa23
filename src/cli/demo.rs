//! `slotwright demo`.

use super::Error;
use super::common::{Format, FormatArg, print, print_json};
use crate::{report, sim};

const EXAMPLES: &str = "\
Examples:
  slotwright demo
  slotwright demo --format json";

/// Watch the controller free starved jobs in a small simulated pool
///
/// Needs no HTCondor and no file, and touches nothing.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    format: FormatArg,
}

impl Args {
    pub fn run(self) -> Result<(), Error> {
        let demo = sim::demo();
        match self.format.format {
            Format::Table => print(&report::demo::story(&demo)),
            Format::Json => print_json(&demo),
        }
    }
}
