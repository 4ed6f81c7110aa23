//! The journal: one JSON line for each event, in a bounded number of files.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file::{Version, append_lines};
use super::{Entry, Event, Level, OrderDetail, StoreError};
use crate::units::{NodeName, Time};

/// The version of a line. Keys and events are added without changing it.
const FORMAT: u32 = 1;

/// The two newest files are read whole at each start, so they are kept small.
const FILE_BYTES: u64 = 4 << 20;
/// The one being written, and the older ones: 32 MB in all, which any state volume has.
pub(super) const FILES: usize = 8;
/// The lines that are kept in memory while the disk will not take them, which is a few megabytes.
pub(super) const MAX_UNWRITTEN: usize = 5000;

/// A line as it is written. All but `data` follows from the event, and is for other programs.
#[derive(Serialize)]
struct Line<'a> {
    format: u32,
    at: Time,
    event: &'static str,
    level: Level,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<&'a NodeName>,
    message: String,
    #[serde(flatten)]
    order: &'a OrderDetail,
    data: &'a Event,
}

/// As much of a line as every version has written alike.
#[derive(Deserialize)]
struct StoredLine {
    at: Time,
    level: Level,
    message: String,
    #[serde(default)]
    data: serde_json::Value,
}

pub(super) struct Journal {
    folder: PathBuf,
    pub file_bytes: u64,
    unwritten: VecDeque<String>,
    /// The lines that had to be dropped.
    pub lost: u64,
}

impl Journal {
    pub fn new(folder: &Path) -> Self {
        let folder = folder.to_owned();
        Self { folder, file_bytes: FILE_BYTES, unwritten: VecDeque::new(), lost: 0 }
    }

    /// The entries of the two newest files, since the newest may have only just begun.
    pub fn read_newest(&self) -> Result<Vec<Entry>, StoreError> {
        let mut entries = Vec::new();
        for age in [1, 0] {
            let lines = read_lines(&path_of(&self.folder, age))?;
            let lines = lines.iter().flat_map(|line| serde_json::from_slice(line));
            entries.extend(lines.map(|StoredLine { at, level, message, data }| {
                let event = Event::deserialize(data).unwrap_or(Event::Untyped { message });
                Entry { at, level, event, order: OrderDetail::default() }
            }));
        }
        Ok(entries)
    }

    pub fn append(&mut self, Entry { at, level, event: data, order }: &Entry) {
        let (event, node, message) = (data.category(), data.node(), data.to_string());
        let line =
            Line { format: FORMAT, at: *at, event, level: *level, node, message, order, data };
        match serde_json::to_string(&line) {
            Ok(text) => self.unwritten.push_back(text + "\n"),
            Err(error) => tracing::error!("cannot journal an event; please report it: {error}"),
        }
        if self.unwritten.len() > MAX_UNWRITTEN {
            self.unwritten.pop_front();
            self.lost += 1;
        }
    }

    pub fn flush(&mut self) -> Result<(), StoreError> {
        if !self.unwritten.is_empty() {
            let path = path_of(&self.folder, 0);
            self.write(&path).map_err(StoreError::at(&path))?;
            self.unwritten.clear();
        }
        Ok(())
    }

    /// The file is opened each time, since an admin with a full disk may well delete it.
    fn write(&self, path: &Path) -> io::Result<()> {
        if fs::metadata(path).is_ok_and(|file| file.len() >= self.file_bytes) {
            self.rotate()?;
        }
        append_lines(path, self.unwritten.iter().map(String::as_str))
    }

    fn rotate(&self) -> io::Result<()> {
        for age in (1..FILES).rev() {
            match fs::rename(path_of(&self.folder, age - 1), path_of(&self.folder, age)) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                renamed => renamed?,
            }
        }
        Ok(())
    }
}

pub(super) fn path_of(folder: &Path, age: usize) -> PathBuf {
    folder.join(if age == 0 { "journal.jsonl".to_owned() } else { format!("journal.{age}.jsonl") })
}

/// The file's lines, of which none has a newer format. One that a crash has torn is passed over.
pub(super) fn read_lines(path: &Path) -> Result<Vec<Vec<u8>>, StoreError> {
    let bytes = if path.is_file() { fs::read(path).map_err(StoreError::at(path))? } else { vec![] };
    let mut lines = Vec::new();
    for (line, number) in bytes.split(|byte| *byte == b'\n').zip(1..) {
        let Ok(Version { format }) = serde_json::from_slice(line) else { continue };
        if format > FORMAT.into() {
            let place = format!("{}, line {number}", path.display());
            return Err(StoreError::Newer { place, found: format, known: FORMAT });
        }
        lines.push(line.to_vec());
    }
    Ok(lines)
}
