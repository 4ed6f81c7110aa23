//! Logs: to stderr, as text or JSON.

use std::io::{self, IsTerminal};

use clap::{ArgAction, ValueEnum};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging", next_display_order = 900)]
pub struct Args {
    /// How logs are written to stderr
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// Log more; twice for everything
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
    /// Log only warnings; twice for only errors
    #[arg(short, long, global = true, action = ArgAction::Count)]
    quiet: u8,
}

impl Args {
    pub fn start(&self) {
        let level = match i16::from(self.verbose) - i16::from(self.quiet) {
            ..=-2 => Level::ERROR,
            -1 => Level::WARN,
            0 => Level::INFO,
            1 => Level::DEBUG,
            2.. => Level::TRACE,
        };
        let filter = Targets::new()
            .with_target(env!("CARGO_CRATE_NAME"), level)
            .with_default(level.min(Level::WARN));
        // By default a failed write is reported with `eprintln!`, which panics if stderr is closed.
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(wants_colour()).boxed(),
            LogFormat::Json => lines.with_ansi(false).json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).init();
    }
}

fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
