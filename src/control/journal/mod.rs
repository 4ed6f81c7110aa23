//! The journal: what was decided and done, and the memory that outlives a restart, as JSON lines.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::breaker::Breaker;
use super::state::StateError;
use super::status::MAX_RECENT;
use crate::apply::{Goal, Outcome};
use crate::plan::{Backoff, Backoffs};
use crate::pool::{ClassKey, Command};
use crate::units::{NodeName, Time};

/// The version of a line. Keys and events are added without changing it.
pub const FORMAT: u32 = 1;

/// A file is read whole at each start, so it is kept small.
const FILE_BYTES: u64 = 4 << 20;
/// The one being written, and the older ones.
const FILES: usize = 8;
/// The lines that are kept in memory while the disk will not take them.
const MAX_UNWRITTEN: usize = 5000;

/// Something that was decided, or that happened.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Time,
    pub event: Event,
    pub level: Level,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    /// A sentence, with the reason.
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<Goal>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<Command>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A change begins, or in a dry run would.
    Change,
    /// A lease goes on for another reason, or ends.
    Lease,
    /// How far an order got.
    Outcome,
    /// Why nothing is done: at all, for a job, or on a node.
    NoChange,
    /// The pool cannot be seen, or can again.
    Poll,
    /// It starts, stops, halts or reloads.
    #[default]
    #[serde(other)]
    Controller,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}

/// What the ads cannot tell a controller that has restarted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    pub backoffs: Backoffs,
    pub breaker: Breaker,
}

/// A change to the memory. `None` takes a back-off away.
#[derive(Serialize, Deserialize)]
struct Delta {
    /// It is a change from nothing, so no earlier line matters.
    whole: bool,
    nodes: BTreeMap<NodeName, Option<Backoff>>,
    classes: BTreeMap<ClassKey, Option<Backoff>>,
    breaker: Breaker,
}

#[derive(Serialize)]
struct Line<T> {
    format: u32,
    #[serde(flatten)]
    body: T,
}

#[derive(Serialize)]
struct MemoryBody {
    at: Time,
    event: &'static str,
    memory: Delta,
}

#[derive(Deserialize)]
struct Version {
    format: u64,
}

#[derive(Deserialize)]
struct Remembered {
    memory: Delta,
}

pub struct Journal {
    folder: PathBuf,
    file_bytes: u64,
    memory: Memory,
    /// The memory that the file gives, or `None` if that is not known.
    stored: Option<Memory>,
    unwritten: VecDeque<String>,
    lost: u64,
}

impl Journal {
    /// Also gives the newest entries, oldest first.
    pub fn open(folder: &Path) -> Result<(Self, Vec<Entry>), StateError> {
        let mut past = Past::default();
        past.read(&path_of(folder, 0))?;
        // A crash can come between a rotation and the new file's first line.
        let whole = past.whole;
        if !whole {
            past = Past::default();
            past.read(&path_of(folder, 1))?;
            past.read(&path_of(folder, 0))?;
        }
        let journal = Self {
            folder: folder.to_owned(),
            file_bytes: FILE_BYTES,
            stored: whole.then(|| past.memory.clone()),
            memory: past.memory,
            unwritten: VecDeque::new(),
            lost: 0,
        };
        Ok((journal, past.entries.into()))
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn path(&self) -> PathBuf {
        path_of(&self.folder, 0)
    }

    pub fn append(&mut self, entry: &Entry) {
        if self.unwritten.len() == MAX_UNWRITTEN {
            self.unwritten.pop_front();
            self.lost += 1;
        }
        self.unwritten.push_back(line(entry));
    }

    pub fn remember(&mut self, backoffs: &Backoffs, breaker: &Breaker) {
        if (&self.memory.backoffs, &self.memory.breaker) != (backoffs, breaker) {
            self.memory = Memory { backoffs: backoffs.clone(), breaker: breaker.clone() };
        }
    }

    /// Writes what is due. After an error, the next call tries again. Returns how many entries
    /// had to be dropped since the last success.
    pub fn flush(&mut self, now: Time) -> io::Result<u64> {
        if !self.unwritten.is_empty() || self.stored.as_ref() != Some(&self.memory) {
            self.write(now)?;
        }
        Ok(std::mem::take(&mut self.lost))
    }

    /// The file is opened each time, since an admin with a full disk may well delete it.
    fn write(&mut self, now: Time) -> io::Result<()> {
        if fs::metadata(self.path()).is_ok_and(|file| file.len() >= self.file_bytes) {
            self.rotate()?;
        }
        let mut file = File::options().create(true).read(true).append(true).open(self.path())?;
        let length = file.metadata()?.len();
        let mut last = [b'\n'];
        if length > 0 {
            file.read_exact_at(&mut last, length - 1)?;
        }
        let mut text = String::from(if last == [b'\n'] { "" } else { "\n" });
        let stored = self.stored.take().filter(|_| length > 0);
        if stored.as_ref() != Some(&self.memory) {
            let memory = Delta::between(stored.as_ref(), &self.memory);
            text += &line(MemoryBody { at: now, event: "memory", memory });
        }
        text.extend(self.unwritten.iter().map(String::as_str));
        // A part that did get written would be written twice at the next try.
        file.write_all(text.as_bytes()).inspect_err(|_| drop(file.set_len(length)))?;
        self.unwritten.clear();
        self.stored = Some(self.memory.clone());
        Ok(())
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

fn path_of(folder: &Path, age: usize) -> PathBuf {
    folder.join(if age == 0 { "journal.jsonl".to_owned() } else { format!("journal.{age}.jsonl") })
}

fn line(body: impl Serialize) -> String {
    let text = serde_json::to_string(&Line { format: FORMAT, body });
    text.expect("a line's maps have names or numbers as keys") + "\n"
}

impl Delta {
    fn between(old: Option<&Memory>, new: &Memory) -> Self {
        fn changes<K: Ord + Clone>(
            old: &BTreeMap<K, Backoff>,
            new: &BTreeMap<K, Backoff>,
        ) -> BTreeMap<K, Option<Backoff>> {
            let changed = old.keys().chain(new.keys()).filter(|key| old.get(key) != new.get(key));
            changed.map(|key| (key.clone(), new.get(key).copied())).collect()
        }
        let nothing = Backoffs::default();
        let before = old.map_or(&nothing, |old| &old.backoffs);
        Self {
            whole: old.is_none(),
            nodes: changes(&before.nodes, &new.backoffs.nodes),
            classes: changes(&before.classes, &new.backoffs.classes),
            breaker: new.breaker.clone(),
        }
    }

    fn apply(self, memory: &mut Memory) {
        fn change<K: Ord>(map: &mut BTreeMap<K, Backoff>, changes: BTreeMap<K, Option<Backoff>>) {
            for (key, backoff) in changes {
                match backoff {
                    Some(backoff) => map.insert(key, backoff),
                    None => map.remove(&key),
                };
            }
        }
        if self.whole {
            *memory = Memory::default();
        }
        change(&mut memory.backoffs.nodes, self.nodes);
        change(&mut memory.backoffs.classes, self.classes);
        memory.breaker = self.breaker;
    }
}

#[derive(Default)]
struct Past {
    memory: Memory,
    whole: bool,
    entries: VecDeque<Entry>,
}

impl Past {
    /// A line that cannot be read is passed over, since a crash can tear one.
    fn read(&mut self, path: &Path) -> Result<(), StateError> {
        if !path.is_file() {
            return Ok(());
        }
        let bytes = fs::read(path).map_err(StateError::at(path))?;
        for (index, line) in bytes.split(|byte| *byte == b'\n').enumerate() {
            let Ok(Version { format }) = serde_json::from_slice(line) else { continue };
            if format > FORMAT.into() {
                let (path, line) = (path.to_owned(), index + 1);
                return Err(StateError::Newer { path, line, found: format, known: FORMAT });
            }
            if let Ok(entry) = serde_json::from_slice::<Entry>(line) {
                self.entries.extend(Some(entry).filter(|entry| entry.level > Level::Debug));
                self.entries.drain(..self.entries.len().saturating_sub(MAX_RECENT));
            } else if let Ok(Remembered { memory }) = serde_json::from_slice(line) {
                self.whole |= memory.whole;
                memory.apply(&mut self.memory);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
