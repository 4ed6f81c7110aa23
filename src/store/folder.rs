//! The state folder as other commands use it, while a controller may be running.

use std::fs::{File, TryLockError};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file::Stored;
use super::ledger::{self, Reading};
use super::state::State;
use super::{LOCK, Memory, StoreError};
use crate::pool::{ControllerId, Instructions};
use crate::reconcile::Faults;
use crate::units::Time;

#[derive(Clone, Debug)]
pub struct Folder(pub(super) PathBuf);

/// What the last controller to run here went by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub dry_run: bool,
    /// Its `--pool`.
    pub pool: Option<String>,
    /// The text of the policy in force. The file may have been edited since it was loaded.
    pub policy: Option<String>,
}

/// What that controller knew after its last plan.
pub struct Knowledge {
    pub id: ControllerId,
    pub faults: Faults,
    pub memory: Memory,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl Stored for Versioned<Setup> {
    const FILE: &str = "controller.json";
    const FORMAT: u32 = 1;
    const WITHOUT_IT: &str = "have it written again at the controller's next start";
}

impl Stored for Versioned<Instructions> {
    const FILE: &str = "instructions.json";
    const FORMAT: u32 = 1;
    const WITHOUT_IT: &str = "end any pause, and forget what `slotwright reserve` asked for";
}

impl Folder {
    /// Refuses one that no controller has used, since a mistyped name would reach none.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let lock = path.join(LOCK);
        match lock.try_exists().map_err(StoreError::at(path))? {
            true => Ok(Self(path.to_owned())),
            false => Err(StoreError::Unused(path.to_owned())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Whether a controller is running with it.
    pub fn is_in_use(&self) -> Result<bool, StoreError> {
        let path = self.0.join(LOCK);
        match File::open(&path).map_err(StoreError::at(&path))?.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(cause)) => Err(StoreError::at(&path)(cause)),
        }
    }

    pub fn knowledge(&self) -> Result<Option<Knowledge>, StoreError> {
        let state = State::read(&self.0)?;
        Ok(state.map(|it| Knowledge { id: it.id, faults: it.faults(), memory: it.memory }))
    }

    pub fn ledger(&self, period: &Range<Time>) -> Result<Reading, StoreError> {
        ledger::read(&self.0, period)
    }

    pub fn setup(&self) -> Result<Setup, StoreError> {
        self.read()
    }

    pub fn set_setup(&self, setup: Setup) -> Result<(), StoreError> {
        self.write(setup)
    }

    pub fn instructions(&self) -> Result<Instructions, StoreError> {
        self.read()
    }

    /// Commands and the controller both do this, so each waits for the other.
    pub fn instruct<T>(
        &self,
        change: impl FnOnce(&mut Instructions) -> T,
    ) -> Result<T, StoreError> {
        let lock = File::open(&self.0).map_err(StoreError::at(&self.0))?;
        lock.lock().map_err(StoreError::at(&self.0))?;
        let changed = self.instructions().and_then(|before| {
            let mut after = before.clone();
            let result = change(&mut after);
            if after != before {
                self.write(after)?;
            }
            Ok(result)
        });
        // Closing is not enough while a tool that is being started still has a copy of the file.
        let _ = lock.unlock();
        changed
    }

    fn read<T: Default>(&self) -> Result<T, StoreError>
    where
        Versioned<T>: Stored,
    {
        Ok(Versioned::<T>::read(&self.0)?.map(|it| it.content).unwrap_or_default())
    }

    fn write<T>(&self, content: T) -> Result<(), StoreError>
    where
        Versioned<T>: Stored,
    {
        Versioned { format: Versioned::<T>::FORMAT, content }.write(&self.0)
    }
}
