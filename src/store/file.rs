//! The two ways in which the state folder is written: a file is replaced whole, or gains lines.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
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

/// Each line has its end. One that a crash has torn is ended first.
pub(super) fn append_lines<'a>(
    path: &Path,
    lines: impl Iterator<Item = &'a str>,
) -> io::Result<()> {
    let mut file = File::options().create(true).read(true).append(true).open(path)?;
    let length = file.metadata()?.len();
    let mut last = [b'\n'];
    if length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    let mut text = String::from(if last == [b'\n'] { "" } else { "\n" });
    text.extend(lines);
    // A part that did get written would be written twice at the next try.
    file.write_all(text.as_bytes()).inspect_err(|_| drop(file.set_len(length)))
}
