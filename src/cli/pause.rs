//! `pause` and `resume`.

use super::Error;
use super::common::{StateDirArg, print};
use crate::store::Folder;
use crate::text::fit;
use crate::units::{Time, roughly};

/// End every reservation, and begin none until `resume`
///
/// The controller opens its nodes at its next poll, and stays paused if it restarts. It goes on
/// watching the pool. Static and overlay nodes keep the slots that they have.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  slotwright pause --state-dir /var/lib/slotwright")]
pub struct Pause {
    #[command(flatten)]
    folder: StateDirArg,
}

/// Let the controller make room again after `pause`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  slotwright resume --state-dir /var/lib/slotwright")]
pub struct Resume {
    #[command(flatten)]
    folder: StateDirArg,
}

impl Pause {
    pub fn run(self) -> Result<(), Error> {
        let (folder, now) = (self.folder.open()?, Time::now());
        let before = folder.instruct(|it| {
            let before = it.paused_since;
            it.paused_since = before.or(Some(now));
            before
        })?;
        match before {
            Some(since) => {
                tell(&folder, &format!("Already paused, for {}.", roughly(now.since(since))), "")
            }
            None => {
                tell(&folder, "Paused.", "The controller ends every reservation at its next poll.")
            }
        }
    }
}

impl Resume {
    pub fn run(self) -> Result<(), Error> {
        let folder = self.folder.open()?;
        match folder.instruct(|it| it.paused_since.take())? {
            Some(_) => {
                tell(&folder, "Resumed.", "The controller makes room again from its next poll.")
            }
            None => tell(&folder, "It was not paused.", ""),
        }
    }
}

/// `effect` is said only if there is a controller to bring it about.
fn tell(folder: &Folder, done: &str, effect: &str) -> Result<(), Error> {
    let idle = "No controller is running with this folder; the next one will heed this.";
    print(&fit(format!("{done} {}", if folder.is_in_use()? { effect } else { idle }).trim_end(), 0))
}
