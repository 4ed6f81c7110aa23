//! Who a controller is, and the state folder that only one may have at a time.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, Hash, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustc_hash::FxBuildHasher;

use crate::pool::ControllerId;

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "{}: another controller is using this state folder; stop it, or give this one its own \
         --state-dir",
        .0.display()
    )]
    Locked(PathBuf),
    #[error("{}: expected a controller's number; delete the file to get a new one", .0.display())]
    BadId(PathBuf),
    #[error(
        "{}, line {line}: it has format {found}, and this Slotwright reads format {known}; run the \
         newer version, or move the journal away",
        path.display()
    )]
    Newer { path: PathBuf, line: usize, found: u64, known: u32 },
}

impl StateError {
    pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

/// A state folder, locked for as long as this value lives. The kernel ends the lock with the
/// process, so none is ever stale.
#[derive(Debug)]
pub struct StateDir {
    pub id: ControllerId,
    _lock: File,
}

impl StateDir {
    pub fn open(path: &Path) -> Result<Self, StateError> {
        fs::create_dir_all(path).map_err(StateError::at(path))?;
        let lock_path = path.join("lock");
        let lock = File::options().create(true).append(true).open(&lock_path);
        let lock = lock.map_err(StateError::at(&lock_path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StateError::Locked(path.to_owned()),
            TryLockError::Error(cause) => StateError::at(&lock_path)(cause),
        })?;
        Ok(Self { id: stored_id(&path.join("id"))?, _lock: lock })
    }
}

fn stored_id(path: &Path) -> Result<ControllerId, StateError> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read.map_err(StateError::at(path))?,
    };
    // A crash or a full disk can leave the file empty.
    if !text.trim().is_empty() {
        return text.trim().parse().map(ControllerId).map_err(|_| StateError::BadId(path.into()));
    }
    let id = random_id();
    if let Err(error) = fs::write(path, format!("{}\n", id.0)) {
        tracing::warn!(
            "cannot write {}: {error}; after a restart, this controller's leases will be taken \
             for another's until they are nearly over",
            path.display()
        );
    }
    Ok(id)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_keeps_its_id_and_a_new_one_at_the_same_path_has_another() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("state");
        let first = StateDir::open(&path).unwrap().id;
        assert_eq!(stored_id(&path.join("id")).unwrap(), first);
        fs::remove_dir_all(&path).unwrap();
        assert_ne!(StateDir::open(&path).unwrap().id, first);
    }

    #[test]
    fn a_folder_in_use_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let _held = StateDir::open(folder.path()).unwrap();
        assert!(matches!(StateDir::open(folder.path()), Err(StateError::Locked(_))));
    }

    #[test]
    fn a_damaged_id_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("id"), "seven").unwrap();
        assert!(matches!(StateDir::open(folder.path()), Err(StateError::BadId(_))));
        assert_eq!(fs::read_to_string(folder.path().join("id")).unwrap(), "seven");
    }

    #[test]
    fn the_same_command_has_the_same_id_and_another_has_not() {
        assert_eq!(habitual_id("a.toml"), habitual_id("a.toml"));
        assert_ne!(habitual_id("a.toml"), habitual_id("b.toml"));
    }
}
