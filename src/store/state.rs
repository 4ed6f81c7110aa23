//! `state.json`: who a controller is, and what it must not forget in a restart.

use std::fs::{self, File};
use std::hash::{BuildHasher, Hash, RandomState};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::{Memory, StoreError};
use crate::plan::Backoffs;
use crate::pool::ControllerId;
use crate::reconcile::Breaker;

/// The version of the file. Keys are added without changing it.
const FORMAT: u32 = 1;

const FILE: &str = "state.json";
/// In the same folder, since only a rename within one file system is atomic.
const TEMPORARY: &str = "state.json.new";

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    format: u32,
    pub id: ControllerId,
    #[serde(default)]
    pub backoffs: Backoffs,
    #[serde(default)]
    pub breaker: Breaker,
    #[serde(default)]
    pub memory: Memory,
    /// What a later version stored, which is kept for it.
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

/// The one key that every format has.
#[derive(Deserialize)]
#[serde(expecting = "an object with the key `format`")]
pub(super) struct Version {
    pub format: u64,
}

impl State {
    pub fn new(id: ControllerId) -> Self {
        let (backoffs, breaker, memory, unknown) = Default::default();
        Self { format: FORMAT, id, backoffs, breaker, memory, unknown }
    }

    pub fn read(folder: &Path) -> Result<Option<Self>, StoreError> {
        let path = folder.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(StoreError::at(&path))?,
        };
        let damaged = |error: serde_json::Error| StoreError::Damaged {
            path: path.clone(),
            cause: error.to_string(),
        };
        let Version { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if format > FORMAT.into() {
            let place = path.display().to_string();
            return Err(StoreError::Newer { place, found: format, known: FORMAT });
        }
        serde_json::from_slice(&bytes).map(Some).map_err(damaged)
    }

    /// A crash or a full disk at any point leaves either the old file or the new one.
    pub fn write(&self, folder: &Path) -> Result<(), StoreError> {
        let (path, temporary) = (folder.join(FILE), folder.join(TEMPORARY));
        let replace = || -> io::Result<()> {
            let mut file = File::create(&temporary)?;
            file.write_all((serde_json::to_string(self)? + "\n").as_bytes())?;
            file.sync_all()?;
            fs::rename(&temporary, &path)
        };
        replace()
            .inspect_err(|_| drop(fs::remove_file(&temporary)))
            .map_err(StoreError::at(&path))?;
        // This makes the rename outlast a power cut, on the file systems that can sync a folder.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

/// One that no other controller has.
pub fn random_id() -> ControllerId {
    id_of(RandomState::new().hash_one(std::process::id()))
}

/// The same for each run of one command by one user on one host, as cron makes them.
pub fn habitual_id(command: impl Hash) -> ControllerId {
    let host = ["/etc/machine-id", "/proc/sys/kernel/hostname"].map(|path| fs::read(path).ok());
    id_of(FxBuildHasher.hash_one((host, std::env::home_dir(), command)))
}

/// From 1 to 2^31 - 1, which any HTCondor holds as an integer. Zero stands for no owner.
fn id_of(hash: u64) -> ControllerId {
    ControllerId((hash % i32::MAX as u64) as u32 + 1)
}
