//! A JSON file of the state folder: it has a format, and is only ever replaced whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::StoreError;

/// The one key that every format has.
#[derive(Deserialize)]
#[serde(expecting = "an object with the key `format`")]
pub(super) struct Version {
    pub format: u64,
}

pub(super) trait Stored: Serialize + DeserializeOwned {
    const FILE: &str;
    /// Keys are added without changing it.
    const FORMAT: u32;
    /// What deleting a damaged file does, after "delete it to".
    const WITHOUT_IT: &str;

    fn read(folder: &Path) -> Result<Option<Self>, StoreError> {
        let path = folder.join(Self::FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(StoreError::at(&path))?,
        };
        let damaged = |error: serde_json::Error| StoreError::Damaged {
            path: path.clone(),
            cause: error.to_string(),
            without_it: Self::WITHOUT_IT,
        };
        let Version { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if format > Self::FORMAT.into() {
            let place = path.display().to_string();
            return Err(StoreError::Newer { place, found: format, known: Self::FORMAT });
        }
        serde_json::from_slice(&bytes).map(Some).map_err(damaged)
    }

    /// A crash or a full disk at any point leaves either the old file or the new one.
    fn write(&self, folder: &Path) -> Result<(), StoreError> {
        // In the same folder, since only a rename within one file system is atomic.
        let (path, temporary) =
            (folder.join(Self::FILE), folder.join(format!("{}.new", Self::FILE)));
        let replace = || -> io::Result<()> {
            // Root may write here, and must not follow a link that the folder's owner has left.
            let _ = fs::remove_file(&temporary);
            let mut file = File::create_new(&temporary)?;
            // The controller must be able to read what root writes. Anyone else is refused this.
            let _ = fchown(&file, Some(fs::metadata(folder)?.uid()), None);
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
