//! The command line: one file for each command, and the frame that they share.

mod common;
mod demo;
mod doctor;
mod error;
mod explain;
mod generate;
mod health;
mod init;
mod logging;
mod node_config;
mod pause;
mod plan;
mod release;
mod report;
mod reserve;
mod run;
mod signals;
mod simulate;
mod snapshot;
mod source;
mod standpoint;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use error::Error;

const AFTER_HELP: &str = "\
Examples:
  slotwright demo                        watch it work on a simulated pool
  slotwright plan                        see what it would do; needs only READ
  slotwright explain 1234.0              ask why a job waits
  slotwright init -o policy.toml         write a policy fitted to the pool
  slotwright run --policy policy.toml    run the controller
  slotwright report --since 7d           see what it has done, and the cost

Results go to stdout and logs to stderr. The exit status is 0 for success,
1 for a failure at run time, and 2 for bad usage or input.";

/// Makes room for starved jobs in an HTCondor pool, without evicting any
#[derive(Parser)]
#[command(name = "slotwright", version, after_help = AFTER_HELP, max_term_width = 80)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

// Each command's help is the doc comment of its `Args`.
#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Plan(plan::Args),
    #[command(after_help = "\
Examples:
  slotwright run --policy policy.toml --dry-run
  slotwright run --policy policy.toml --listen 127.0.0.1:9700")]
    Run(run::Args),
    Explain(explain::Args),
    Pause(pause::Pause),
    Resume(pause::Resume),
    Reserve(reserve::Args),
    Report(report::Args),
    #[command(after_help = "\
Examples:
  slotwright node-config --policy policy.toml --group workers
  slotwright node-config --policy policy.toml --group overlay \\
    --cpus 16 --memory 64GB")]
    NodeConfig(node_config::Args),
    Doctor(doctor::Args),
    Init(init::Args),
    Snapshot(snapshot::Args),
    Simulate(simulate::Args),
    Release(release::Args),
    #[command(after_help = "\
Examples:
  slotwright health 127.0.0.1:9700
  slotwright health 9700 --ready")]
    Health(health::Args),
    Completions(generate::Completions),
    Man(generate::Man),
    Schema(generate::Schema),
}

impl Command {
    async fn run(self) -> Result<(), Error> {
        match self {
            Self::Demo(args) => args.run(),
            Self::Plan(args) => args.run().await,
            Self::Run(args) => args.run().await,
            Self::Explain(args) => args.run().await,
            Self::Pause(args) => args.run(),
            Self::Resume(args) => args.run(),
            Self::Reserve(args) => args.run().await,
            Self::Report(args) => args.run(),
            Self::NodeConfig(args) => args.run(),
            Self::Doctor(args) => args.run().await,
            Self::Init(args) => args.run().await,
            Self::Snapshot(args) => args.run().await,
            Self::Simulate(args) => args.run(),
            Self::Release(args) => args.run().await,
            Self::Health(args) => args.run().await,
            Self::Completions(args) => args.run(),
            Self::Man(args) => args.run(),
            Self::Schema(args) => args.run(),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.logging.start();
    match execute(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report(cli.logging.log_format),
    }
}

fn execute(command: Command) -> Result<(), Error> {
    let runtime = tokio::runtime::Runtime::new().map_err(Error::failure)?;
    let result = runtime.block_on(command.run());
    // Dropping the runtime would wait for work that was abandoned, such as a solve cut off by a signal.
    runtime.shutdown_background();
    result
}
