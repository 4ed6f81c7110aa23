//! `report`: what a controller has done, and what that cost.

use std::path::PathBuf;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::Error;
use super::common::{Format, FormatArg, StateDirArg, print, print_json};
use crate::ledger::{Record, Summary};
use crate::policy::parse_duration;
use crate::report::ledger;
use crate::text::grouped_count;
use crate::units::Time;

const EXAMPLES: &str = "\
Examples:
  slotwright report --since 7d
  slotwright report --since 2027-01-01 --until 2027-02-01 --report january.html

TIME is a span before now, as 7d or 12h, or a time in UTC, as 2027-01-31 or
\"2027-01-31 14:00\", or seconds since 1970.";

/// Say what the controller has done, and what that cost
///
/// It gives the jobs that got room, the reservations and the cores that they kept idle, how good
/// the forecasts were, and what still strands capacity. It reads only the state folder.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The start of the period [default: the first record]
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// The end of the period [default: the last record]
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Time>,
    /// Also write the result as one HTML page, with charts
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    folder: StateDirArg,
    #[command(flatten)]
    format: FormatArg,
}

fn time(text: &str) -> Result<Time, &'static str> {
    let stamp = text.parse::<jiff::Timestamp>();
    let stamp = stamp.or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?));
    let ago = || parse_duration(text).ok().map(|span| Time::now() - span);
    let time = text.parse().ok().or(stamp.ok().map(|it| it.as_second())).map(Time).or_else(ago);
    time.ok_or("expected a span such as 7d, or a date such as 2027-01-31")
}

impl Args {
    pub fn run(self) -> Result<(), Error> {
        let period = self.since.unwrap_or_default()..self.until.unwrap_or(Time(i64::MAX));
        if period.is_empty() {
            return Err(Error::input("--since must be earlier than --until"));
        }
        let folder = self.folder.open()?;
        let recorder = folder.knowledge()?.map(|it| it.memory.recorder).unwrap_or_default();
        let mut reading = folder.ledger(&period)?;
        if let Some(first) = reading.damaged.first() {
            let lines = grouped_count(reading.damaged.len() as u64, "damaged line");
            tracing::warn!("the report is without {lines} of the ledger; the first is {first}");
        }
        // The last minutes are in the state file, unless they have just been moved to the ledger.
        let is_moved = |at: Time| {
            reading.records.iter().any(|it| matches!(it, Record::Span(it) if it.at == at))
        };
        let last = recorder.span.filter(|it| period.contains(&it.at) && !is_moved(it.at));
        reading.records.extend(last.map(Record::Span));

        let summary = Summary::of(&reading.records, recorder.open_reservations());
        if let Some(path) = &self.report {
            let unwritable =
                |error| Error::input(format!("cannot write {}: {error}", path.display()));
            std::fs::write(path, ledger::page(&summary)).map_err(unwritable)?;
        }
        match self.format.format {
            Format::Table => print(&ledger::table(&summary)),
            Format::Json => print_json(&summary),
        }
    }
}
