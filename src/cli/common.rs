//! The flags that several commands share, and the way to stdout.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::ValueEnum;
use serde::Serialize;

use super::Error;
use crate::input;
use crate::policy::{self, Policy};
use crate::store::Folder;

#[derive(Clone, Debug, clap::Args)]
pub struct PolicyArg {
    /// The policy file
    #[arg(long, value_name = "FILE", env = "SLOTWRIGHT_POLICY")]
    pub policy: Option<PathBuf>,
}

impl PolicyArg {
    /// `None` if no file was named.
    pub fn load(&self) -> Result<Option<Policy>, Error> {
        Ok(self.load_with_text()?.map(|(policy, _)| policy))
    }

    pub fn load_with_text(&self) -> Result<Option<(Policy, String)>, Error> {
        let Some(path) = &self.policy else { return Ok(None) };
        let text = policy::read_text(path, "policy")?;
        Ok(Some((policy::parse(&text, &input::label(path))?, text)))
    }
}

/// For the commands that are about a controller.
#[derive(Clone, Debug, clap::Args)]
pub struct StateDirArg {
    /// The controller's state folder
    #[arg(
        long,
        value_name = "DIR",
        env = "SLOTWRIGHT_STATE_DIR",
        default_value = "/var/lib/slotwright"
    )]
    state_dir: OsString,
}

impl StateDirArg {
    pub fn open(&self) -> Result<Folder, Error> {
        Ok(Folder::open(self.state_dir.as_ref())?)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct FormatArg {
    /// How the result is written
    #[arg(long, value_name = "FORMAT", default_value = "table")]
    pub format: Format,
}

/// Writes a result to stdout, and ends its last line. A reader that has gone away is no failure.
pub fn print(text: &str) -> Result<(), Error> {
    let end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    let mut stdout = io::stdout().lock();
    match write!(stdout, "{text}{end}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failure(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<(), Error> {
    print(&serde_json::to_string_pretty(value).map_err(Error::failure)?)
}
