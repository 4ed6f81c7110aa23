//! `slotwright simulate`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ValueEnum, value_parser};
use indicatif::{ProgressBar, ProgressStyle};

use super::Error;
use super::common::{Format, FormatArg, PolicyArg, print, print_json};
use crate::input;
use crate::policy::parse_duration;
use crate::pool::Mode;
use crate::report::simulation;
use crate::sim::{self, Contest, Negotiation, Options, Polls, Strategy, Study, Timings};
use crate::store::Store;

const EXAMPLES: &str = "\
Examples:
  condor_history -long > jobs.txt; condor_status -long > nodes.txt
  slotwright simulate --trace jobs.txt --nodes nodes.txt \\
      --mode partitionable --replicas 6 --report report.html

  slotwright simulate --trace log.swf.gz --nodes nodes.csv --mode overlay \\
      --squeeze 0.75 --strategy none --strategy slotwright --format json";

/// A report also shows Slotwright at these multiples of the policy's urgency.
const REPORTED_URGENCIES: [f64; 3] = [0.1, 0.3, 3.0];

/// Replay a workload under Slotwright and under its rivals
///
/// Needs no pool. The real controller steers a simulated one, and sees neither run times nor jobs
/// still to come.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The jobs: SWF, a condor_history dump, or CSV with the columns
    /// submit,runtime,cpus,memory_mb and optionally gpus,user,limit,group,wait
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// The nodes: a condor_status dump, or CSV with count,cpus,memory_mb[,gpus]
    #[arg(long, value_name = "FILE")]
    nodes: PathBuf,
    /// The mode of every node. Without it, each has its group's in the policy
    #[arg(long, required_unless_present = "policy", ignore_case = true, value_parser = mode())]
    mode: Option<Mode>,
    #[command(flatten)]
    policy: PolicyArg,
    #[command(flatten)]
    format: FormatArg,
    /// Also write the result as one HTML page, with charts
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Keep the simulated controller's ledger in this new folder, for `slotwright report`
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Run only this strategy; may be repeated
    #[arg(long, value_name = "NAME")]
    strategy: Vec<Strategy>,
    /// Replay the trace this many times, with each user's jobs shifted, to measure the noise
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u16).range(1..=100))]
    replicas: u16,
    /// Print every setting of each rival, and not only its best
    #[arg(long)]
    all_runs: bool,
    /// HTCondor config for the simulated negotiator: GROUP_NAMES, GROUP_QUOTA_* and the like
    #[arg(long, value_name = "FILE")]
    negotiator_config: Option<PathBuf>,
    /// Plan at every poll, even when nothing has changed; slower
    #[arg(long)]
    every_poll: bool,
    /// Also run Slotwright at this urgency; may be repeated
    #[arg(long, value_name = "X", value_parser = positive)]
    urgency: Vec<f64>,
    /// Multiply the times between submissions; below 1 raises the load
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = squeeze)]
    squeeze: f64,
    /// Replay a job that spans nodes as independent pieces, instead of leaving it out
    #[arg(long)]
    split_wide: bool,
    /// The simulated NEGOTIATOR_INTERVAL [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    negotiation_interval: Option<Duration>,
    /// The simulated CLAIM_WORKLIFE [default: 20m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    claim_worklife: Option<Duration>,
    /// How long an idle startd takes to restart [default: 13s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    restart_time: Option<Duration>,
}

fn mode() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(["static", "overlay", "partitionable"])
        .try_map(|name| serde_json::from_value::<Mode>(name.to_lowercase().into()))
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or("must be a number above zero")
}

fn squeeze(text: &str) -> Result<f64, &'static str> {
    positive(text).ok().filter(|factor| *factor <= 100.0).ok_or("must be above 0 and at most 100")
}

impl Args {
    pub fn run(self) -> Result<(), Error> {
        let study = self.study()?;
        let strategies = self.strategies(&study)?;
        let unwritable =
            |path: &PathBuf, error| format!("cannot write {}: {error}", path.display());
        // Found out now and not after minutes of work, and without touching an older report.
        if let Some(path) = &self.report {
            let opened = std::fs::File::options().append(true).create(true).open(path);
            opened.map_err(|error| Error::input(unwritable(path, error)))?;
        }
        let store = self.store(&strategies)?;
        let mut urgencies = self.urgency.clone();
        if urgencies.is_empty() && self.report.is_some() {
            let urgency = study.policy.control.urgency;
            urgencies.extend(REPORTED_URGENCIES.map(|times| (urgency * times * 1e3).round() / 1e3));
        }
        // It draws nothing unless stderr is a terminal.
        let style = ProgressStyle::with_template("Simulating {wide_bar} {percent}% {elapsed}");
        let bar = ProgressBar::new(0).with_style(style.map_err(Error::failure)?);
        let contest = Contest { strategies, urgencies, replicas: self.replicas.into() };
        let mut comparison = sim::compare(&study, &contest, &bar);
        bar.finish_and_clear();
        let ours = comparison.runs.iter_mut().find(|run| run.strategy == Strategy::Slotwright);
        if let Some((mut store, run)) = store.zip(ours) {
            store.record(std::mem::take(&mut run.records));
            store.flush()?;
        }
        match self.format.format {
            Format::Table => print(&simulation::table(&comparison, self.all_runs))?,
            Format::Json => print_json(&comparison)?,
        }
        let Some(path) = &self.report else { return Ok(()) };
        let name = self.trace.file_name().unwrap_or_default().to_string_lossy();
        std::fs::write(path, simulation::page(&comparison, &name))
            .map_err(|error| Error::failure(unwritable(path, error)))
    }

    /// Never a real controller's, whose report would then be false.
    fn store(&self, strategies: &BTreeSet<Strategy>) -> Result<Option<Store>, Error> {
        let Some(path) = &self.state_dir else { return Ok(None) };
        if !strategies.contains(&Strategy::Slotwright) {
            return Err(Error::input("--state-dir needs the strategy slotwright"));
        } else if path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::input(format!(
                "{} is not empty; name a new folder",
                path.display()
            )));
        }
        Ok(Some(Store::open(path)?.0))
    }

    fn study(&self) -> Result<Study, Error> {
        let stock = Timings::default();
        let timings = Timings {
            negotiation: self.negotiation_interval.unwrap_or(stock.negotiation),
            worklife: self.claim_worklife.unwrap_or(stock.worklife),
            restart: self.restart_time.unwrap_or(stock.restart),
            ..stock
        };
        let Self { mode, squeeze, split_wide, .. } = *self;
        let negotiation = self.negotiator_config.as_deref().map(Negotiation::read).transpose();
        let negotiation = negotiation.map_err(Error::input)?.unwrap_or_default();
        let polls = if self.every_poll { Polls::All } else { Polls::Needed };
        let policy = self.policy.load()?;
        let options = Options { policy, mode, squeeze, split_wide, timings, negotiation, polls };
        let machines = sim::read_nodes(&self.nodes).map_err(Error::input)?;
        let jobs = sim::read_jobs(&self.trace).map_err(Error::input)?;
        let (trace, nodes) = (input::label(&self.trace), input::label(&self.nodes));
        match Study::new(jobs, machines, options) {
            None => Err(Error::input(format!(
                "no job in {trace} fits any node in {nodes}; memory is in MB"
            ))),
            Some(study) if study.misses_every_group() => Err(Error::input(format!(
                "no job in {trace} is in any of GROUP_NAMES; name its group in a `group` column, \
                 or its user as GROUP.USER"
            ))),
            Some(study) => Ok(Study { keeps_ledger: self.state_dir.is_some(), ..study }),
        }
    }

    fn strategies(&self, study: &Study) -> Result<BTreeSet<Strategy>, Error> {
        let suitable = Strategy::value_variants().iter().filter(|it| it.obstacle(study).is_none());
        // Replicas are compared with doing nothing.
        let baseline = (self.replicas > 1).then_some(Strategy::None);
        match self.strategy.iter().find_map(|it| Some((it, it.obstacle(study)?))) {
            Some((unsuited, obstacle)) => Err(Error::input(format!(
                "{unsuited} {obstacle}; choose from {}",
                suitable.map(Strategy::to_string).collect::<Vec<_>>().join(", ")
            ))),
            None if self.strategy.is_empty() => Ok(suitable.copied().collect()),
            None => Ok(self.strategy.iter().copied().chain(baseline).collect()),
        }
    }
}
