//! The state folder: the state file, the journal, the ledger and the admin's instructions. One
//! controller has it at a time, and other commands reach it through a [`Folder`].

mod event;
mod file;
mod folder;
mod journal;
mod ledger;
mod memory;
mod migrate;
mod sentence;
mod state;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use event::*;
pub use folder::{Folder, Knowledge, Setup};
pub use memory::Memory;
pub use state::{habitual_id, random_id};

use crate::ledger::Record;
use crate::pool::{ControllerId, Expedited};
use crate::reconcile::Faults;
use file::Stored;
use journal::Journal;
use ledger::Ledger;
use state::State;

const LOCK: &str = "lock";

/// Another command holds the lock for an instant, to see whether a controller is running.
const LOCK_TRIES: u32 = 5;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "{}: another controller is using this state folder; stop it, or give this one its own \
         --state-dir",
        .0.display()
    )]
    Locked(PathBuf),
    #[error(
        "{}: no controller has used this folder; give the --state-dir that `slotwright run` has",
        .0.display()
    )]
    Unused(PathBuf),
    #[error("{}: {cause}; mend the file, or delete it to {without_it}", path.display())]
    Damaged { path: PathBuf, cause: String, without_it: &'static str },
    #[error(
        "{place}: it has format {found}, and this Slotwright reads format {known}; run the newer \
         version, or move the file away"
    )]
    Newer { place: String, found: u64, known: u32 },
}

impl StoreError {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

/// The folder is locked for as long as this value lives. The kernel ends the lock with the
/// process, so none is ever stale.
pub struct Store {
    folder: PathBuf,
    lock: File,
    state: State,
    /// The state file lacks something of `state`.
    unsaved: bool,
    journal: Journal,
    ledger: Ledger,
    /// What is yet to be taken out of the admin's instructions.
    fulfilled: Vec<Expedited>,
}

impl Store {
    /// Also gives the journal's newest entries, oldest first. It writes only the lock, so a full
    /// disk is a fault of [`Self::flush`], which the controller outlives.
    pub fn open(folder: &Path) -> Result<(Self, Vec<Entry>), StoreError> {
        fs::create_dir_all(folder).map_err(StoreError::at(folder))?;
        let path = folder.join(LOCK);
        let lock = File::options().create(true).append(true).open(&path);
        let lock = lock.map_err(StoreError::at(&path))?;
        let mut locked = lock.try_lock();
        for _ in 1..LOCK_TRIES {
            if matches!(locked, Err(TryLockError::WouldBlock)) {
                std::thread::sleep(LOCK_PAUSE);
                locked = lock.try_lock();
            }
        }
        locked.map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Locked(folder.to_owned()),
            TryLockError::Error(cause) => StoreError::at(&path)(cause),
        })?;
        let journal = Journal::new(folder);
        let past = journal.read_newest()?;
        let (state, unsaved) = match State::read(folder)? {
            Some(state) => (state, false),
            None => (migrate::read(folder)?.unwrap_or_else(|| State::new(random_id())), true),
        };
        Ok((
            Self {
                folder: folder.to_owned(),
                lock,
                state,
                unsaved,
                journal,
                ledger: Ledger::default(),
                fulfilled: Vec::new(),
            },
            past,
        ))
    }

    pub fn folder(&self) -> Folder {
        Folder(self.folder.clone())
    }

    pub fn id(&self) -> ControllerId {
        self.state.id
    }

    pub fn faults(&self) -> Faults {
        self.state.faults()
    }

    pub fn set_faults(&mut self, faults: &Faults) {
        if (&self.state.backoffs, &self.state.breaker) != (&faults.backoffs, &faults.breaker) {
            self.state.backoffs.clone_from(&faults.backoffs);
            self.state.breaker.clone_from(&faults.breaker);
            self.unsaved = true;
        }
    }

    pub fn memory(&self) -> &Memory {
        &self.state.memory
    }

    pub fn set_memory(&mut self, memory: Memory) {
        self.unsaved |= self.state.memory != memory;
        self.state.memory = memory;
    }

    pub fn drop_expedited(&mut self, jobs: Vec<Expedited>) {
        self.fulfilled = jobs;
    }

    pub fn record(&mut self, records: Vec<Record>) {
        self.ledger.append(records);
    }

    pub fn append(&mut self, entry: &Entry) {
        self.journal.append(entry);
    }

    /// Writes what has changed. After an error, the next call tries again. Returns how many
    /// entries had to be dropped since the last success.
    pub fn flush(&mut self) -> Result<u64, StoreError> {
        let (state, journal) = (self.save_state(), self.journal.flush());
        // After the state, so that a crash between the two counts nothing twice.
        let ledger = self.ledger.flush(&self.folder);
        state.and(journal).and(ledger).and(self.save_instructions())?;
        Ok(std::mem::take(&mut self.journal.lost) + std::mem::take(&mut self.ledger.lost))
    }

    fn save_instructions(&mut self) -> Result<(), StoreError> {
        if !self.fulfilled.is_empty() {
            self.folder()
                .instruct(|it| it.expedited.retain(|job| !self.fulfilled.contains(job)))?;
            self.fulfilled.clear();
        }
        Ok(())
    }

    fn save_state(&mut self) -> Result<(), StoreError> {
        if self.unsaved {
            self.state.write(&self.folder)?;
            self.unsaved = false;
            migrate::finish(&self.folder);
        }
        Ok(())
    }
}

impl Drop for Store {
    /// Closing is not enough while a tool that is being started still has a copy of the file.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}
