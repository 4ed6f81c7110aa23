//! Reads a site's jobs and nodes, telling each file's form by its content.

mod cells;
mod dump;
mod sheet;
mod swf;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::Path;
use std::time::Duration;

use super::inputs::{Job, Machine};
use crate::classad::{Ad, read_ads};
use crate::input;
use crate::units::{Size, roughly};

/// Enough of a file to tell its form, past any title or comments.
const HEAD_BYTES: u64 = 256 << 10;
/// Longer than any real log. It catches a mix of clocks, which would take hours to replay.
const LONGEST: Duration = Duration::from_secs(3650 * 86_400);
/// The year 5138. Any date since 1973 is later than this if it is written in milliseconds.
const LATEST: Duration = Duration::from_secs(100_000_000_000);
/// Several times the largest pool and the largest machine. Each node and core costs memory.
const MAX_NODES: usize = 200_000;
const MAX_CORES: u32 = 16_384;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TraceError(String);

/// What is wrong with a file, and on which line if it is any one.
struct Fault {
    line: Option<usize>,
    cause: String,
}

impl Fault {
    fn at(line: usize, cause: impl Into<String>) -> Self {
        Self { line: Some(line), cause: cause.into() }
    }

    fn whole(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    fn named(self, label: &str) -> TraceError {
        TraceError(match self.line {
            Some(line) => format!("{label}, line {line}: {}", self.cause),
            None => format!("{label}: {}", self.cause),
        })
    }
}

/// Why a job of the trace is not replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    NoSubmit,
    NoRuntime,
    NoCpus,
    NoMemory,
    /// Of the scheduler, local or grid universe.
    NeedsNoSlot,
    FitsNoNode,
    /// An earlier ad was of the same job.
    Repeated,
}

impl Skip {
    pub fn describe(self) -> &'static str {
        match self {
            Self::NoSubmit => "with no submit time",
            Self::NoRuntime => "with no run time",
            Self::NoCpus => "with no core count",
            Self::NoMemory => "with no memory request",
            Self::NeedsNoSlot => "that ran in no slot",
            Self::FitsNoNode => "too large for any node",
            Self::Repeated => "listed again",
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    /// The earliest is submitted at zero.
    pub jobs: Vec<Job>,
    pub skipped: BTreeMap<Skip, usize>,
}

impl Trace {
    fn add(&mut self, job: Result<Job, Skip>) {
        match job {
            Ok(mut job) => {
                // HTCondor gives no job less than this.
                job.ask.request = job.ask.request.max_each(Size::new(1, 1, 0));
                self.jobs.push(job);
            }
            Err(why) => *self.skipped.entry(why).or_default() += 1,
        }
    }

    fn check(mut self) -> Result<Self, Fault> {
        let Some(first) = self.jobs.iter().map(|job| job.submit).min() else {
            let why =
                self.skipped.iter().map(|(why, count)| format!(": {count} {}", why.describe()));
            return Err(Fault::whole(format!("has no job to replay{}", why.collect::<String>())));
        };
        if first > LATEST {
            return Err(Fault::whole(format!(
                "its first job was submitted at {}, which looks like milliseconds; dates must be \
                 in seconds",
                first.as_secs()
            )));
        }
        self.jobs.iter_mut().for_each(|job| job.submit -= first);
        let spans =
            self.jobs.iter().map(|job| [job.submit, job.runtime, job.waited.unwrap_or_default()]);
        match spans.flatten().max() {
            Some(longest) if longest > LONGEST => Err(Fault::whole(format!(
                "its times span {}, and the limit is ten years; they must be in seconds",
                roughly(longest)
            ))),
            _ => Ok(self),
        }
    }
}

enum Content {
    Text(String),
    Ads(Vec<Ad>),
}

/// `is_text` says whether the start of the file is in a form other than ClassAds.
fn load(
    mut file: impl Read,
    label: &str,
    is_text: impl Fn(&str) -> bool,
) -> Result<Content, TraceError> {
    let unreadable = |error| Fault::whole(error).named(label);
    let mut head = Vec::new();
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
    let start = String::from_utf8_lossy(&head);
    let ads = !is_text(&start) && dump::looks_like(&start);
    let file = Cursor::new(head).chain(file);
    if ads {
        return read_ads(file, label).map(Content::Ads).map_err(|e| TraceError(e.to_string()));
    }
    let text = input::read_whole(file).map_err(unreadable)?;
    Ok(Content::Text(if text.contains('\n') { text } else { text.replace('\r', "\n") }))
}

fn open(path: &Path) -> Result<impl Read, TraceError> {
    input::open(path).map_err(|error| Fault::whole(error).named(&input::label(path)))
}

/// Reads SWF, a `condor_history` dump or CSV.
pub fn read_jobs(path: &Path) -> Result<Trace, TraceError> {
    jobs_from(open(path)?, &input::label(path))
}

fn jobs_from(file: impl Read, label: &str) -> Result<Trace, TraceError> {
    let trace = match load(file, label, |head| swf::looks_like(head) || table::has_jobs(head))? {
        Content::Ads(ads) => dump::jobs(&ads),
        Content::Text(text) if swf::looks_like(&text) => swf::jobs(&text),
        Content::Text(text) => table::jobs(&text),
    };
    trace.and_then(Trace::check).map_err(|fault| fault.named(label))
}

/// Reads a `condor_status` dump or CSV.
pub fn read_nodes(path: &Path) -> Result<Vec<Machine>, TraceError> {
    nodes_from(open(path)?, &input::label(path))
}

fn nodes_from(file: impl Read, label: &str) -> Result<Vec<Machine>, TraceError> {
    let machines = match load(file, label, table::has_nodes)? {
        Content::Ads(ads) => dump::nodes(ads),
        Content::Text(text) => table::nodes(&text),
    };
    let check = |machines: Vec<Machine>| match machines.iter().find(|m| m.size.cpus.0 > MAX_CORES) {
        Some(huge) => Err(Fault::whole(format!(
            "a node has {}, and the limit is {MAX_CORES}",
            huge.size.cpus
        ))),
        None if machines.is_empty() => Err(Fault::whole("has no node")),
        None => Ok(machines),
    };
    machines.and_then(check).map_err(|fault| fault.named(label))
}

/// A file of jobs, or of nodes, is read or refused.
#[cfg(any(test, fuzzing))]
pub fn fuzz(data: &[u8], is_jobs: bool) {
    let read =
        if is_jobs { jobs_from(data, "input").err() } else { nodes_from(data, "input").err() };
    std::hint::black_box(read);
}
