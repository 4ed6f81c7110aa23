//! `slotwright snapshot`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::Error;
use super::common::{PolicyArg, print};
use super::source::SourceArgs;
use crate::condor::saved::Saved;
use crate::pool::Instructions;

const EXAMPLES: &str = "\
Examples:
  slotwright snapshot -o pool.json
  slotwright plan --snapshot pool.json
  slotwright snapshot --anonymize --policy policy.toml -o report.json.gz";

/// Save what the controller sees, for a replay or a bug report
///
/// The file holds only the attributes that a plan reads, and never a token, a claim id, or a
/// job's environment or arguments. Give the policy if its groups or rules read attributes of your own.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Write here instead of to stdout, compressed if the name ends in .gz
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Replace the names of users and hosts, in expressions too
    #[arg(long)]
    anonymize: bool,

    #[command(flatten)]
    policy: PolicyArg,

    #[command(flatten)]
    source: SourceArgs,
}

impl Args {
    pub async fn run(self) -> Result<(), Error> {
        let policy = self.policy.load()?.unwrap_or_default();
        let groups = policy.groups.iter();
        let (names, matches): (Vec<_>, Vec<_>) =
            groups.filter_map(|group| Some((&group.name, group.matches.clone()?))).unzip();

        let dump = self.source.dump(&(&policy).into(), Instructions::default()).await?;
        for schedd in &dump.unheard {
            tracing::warn!("the snapshot lacks the jobs of {schedd}");
        }
        let mut saved = Saved::of(dump, &matches).map_err(|error| self.source.blame(error))?;
        if self.anonymize {
            let renaming = saved.anonymize(&matches);
            for ((name, old), new) in names.iter().zip(&matches).zip(&renaming.extra) {
                if old != new {
                    tracing::warn!("to replay, give group {name} the new names: match = '{new}'");
                }
            }
            for (old, new) in policy.rules.iter().zip(&renaming.rules).filter(|it| it.0 != it.1) {
                let (number, new) = (old.number, &new.matches);
                tracing::warn!("to replay, give rule {number} the new names: match = '{new}'");
            }
            if let Some(difference) = renaming.difference {
                tracing::warn!("a replay may give another plan: with the new names, {difference}");
            }
        }
        let mut text = Vec::new();
        saved.write(&mut text).map_err(Error::failure)?;
        match self.output.filter(|path| path != Path::new("-")) {
            Some(path) => save(&path, text).map_err(|error| {
                Error::failure(format!("cannot write {}: {error}", path.display()))
            }),
            None => print(&String::from_utf8_lossy(&text)),
        }
    }
}

/// An earlier file of that name is replaced only by a whole one.
fn save(path: &Path, mut bytes: Vec<u8>) -> io::Result<()> {
    if path.extension().is_some_and(|extension| extension == "gz") {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&bytes)?;
        bytes = encoder.finish()?;
    }
    // A device, a pipe or a link is written through, not replaced.
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return std::fs::write(path, bytes);
    }
    let mut partial = path.as_os_str().to_owned();
    partial.push(format!(".{}.partial", std::process::id()));
    let saved = std::fs::write(&partial, bytes).and_then(|()| std::fs::rename(&partial, path));
    saved.inspect_err(|_| drop(std::fs::remove_file(&partial)))
}
