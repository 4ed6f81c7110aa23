//! The ledger's files: one JSON line for each record, in a file for each month. None is ever deleted.

use std::collections::VecDeque;
use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::StoreError;
use super::file::{Version, append_lines};
use super::journal::MAX_UNWRITTEN;
use crate::ledger::Record;
use crate::units::Time;

/// The version of a line. Keys and types are added without changing it.
const FORMAT: u32 = 1;

const FOLDER: &str = "ledger";
const EXTENSION: &str = ".jsonl";

#[derive(Serialize, Deserialize)]
struct Line<R> {
    format: u32,
    #[serde(flatten)]
    record: R,
}

#[derive(Default)]
pub(super) struct Ledger {
    unwritten: VecDeque<Record>,
    /// The records that had to be dropped.
    pub lost: u64,
}

/// What could be read of a period.
#[derive(Default)]
pub struct Reading {
    pub records: Vec<Record>,
    /// The place and the cause of each line that could not be.
    pub damaged: Vec<String>,
}

/// In UTC. Such names sort as their times do.
fn file_name(at: Time) -> String {
    const LAST: i64 = 253_000_000_000;
    Time(at.0.clamp(0, LAST)).format("%Y-%m") + EXTENSION
}

impl Ledger {
    pub fn append(&mut self, records: Vec<Record>) {
        self.unwritten.extend(records);
    }

    /// What cannot be written is kept for the next try, up to a limit.
    pub fn flush(&mut self, folder: &Path) -> Result<(), StoreError> {
        self.write(&folder.join(FOLDER)).inspect_err(|_| {
            let excess = self.unwritten.len().saturating_sub(MAX_UNWRITTEN);
            self.lost += self.unwritten.drain(..excess).len() as u64;
        })
    }

    fn write(&mut self, folder: &Path) -> Result<(), StoreError> {
        while let Some(name) = self.unwritten.front().map(|it| file_name(it.at())) {
            let path = folder.join(&name);
            let month = self.unwritten.iter().take_while(|it| file_name(it.at()) == name);
            let lines = month
                .map(|record| Ok(serde_json::to_string(&Line { format: FORMAT, record })? + "\n"));
            let lines = lines.collect::<Result<Vec<_>, _>>().map_err(StoreError::at(&path))?;
            fs::create_dir_all(folder).map_err(StoreError::at(folder))?;
            append_lines(&path, lines.iter().map(String::as_str)).map_err(StoreError::at(&path))?;
            self.unwritten.drain(..lines.len());
        }
        Ok(())
    }
}

pub(super) fn read(folder: &Path, period: &Range<Time>) -> Result<Reading, StoreError> {
    let mut reading = Reading::default();
    for path in files(&folder.join(FOLDER), period)? {
        let bytes = fs::read(&path).map_err(StoreError::at(&path))?;
        // A last line with no end is still being written.
        let lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|it| it.ends_with(b"\n"));
        for (line, number) in lines.zip(1..).filter(|(it, _)| !it.trim_ascii().is_empty()) {
            let place = || format!("{}, line {number}", path.display());
            match serde_json::from_slice::<Line<Record>>(line) {
                Ok(Line { format: ..=FORMAT, record }) => {
                    let is_wanted = record != Record::Unknown && period.contains(&record.at());
                    reading.records.extend(is_wanted.then_some(record));
                }
                read => match serde_json::from_slice(line) {
                    Ok(Version { format }) if format > FORMAT.into() => {
                        return Err(StoreError::Newer {
                            place: place(),
                            found: format,
                            known: FORMAT,
                        });
                    }
                    _ => reading.damaged.extend(read.err().map(|it| format!("{}: {it}", place()))),
                },
            }
        }
    }
    Ok(reading)
}

fn files(folder: &Path, period: &Range<Time>) -> Result<Vec<PathBuf>, StoreError> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.map_err(StoreError::at(folder))?,
    };
    let (months, mut paths) = (file_name(period.start)..=file_name(period.end), Vec::new());
    for entry in entries {
        let name =
            entry.map_err(StoreError::at(folder))?.file_name().to_string_lossy().into_owned();
        let is_month = name.len() == months.start().len() && name.ends_with(EXTENSION);
        paths.extend((is_month && months.contains(&name)).then(|| folder.join(&name)));
    }
    paths.sort();
    Ok(paths)
}
