//! Commands that print files made from the program's own definitions.

use std::io;

use clap::CommandFactory;
use clap_complete::Shell;

use super::common::{print, print_json};
use super::{Cli, Error};
use crate::policy;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  slotwright completions bash > /etc/bash_completion.d/slotwright
  slotwright completions fish > ~/.config/fish/completions/slotwright.fish")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<(), Error> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "slotwright", &mut script);
        print(&String::from_utf8_lossy(&script))
    }
}

/// Print the man page
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  slotwright man | man -l -
  slotwright man plan | man -l -
  slotwright man --into /usr/local/share/man/man1")]
pub struct Man {
    /// Print the page of this command
    command: Option<String>,
    /// Write every page into this folder
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    into: Option<std::path::PathBuf>,
}

impl Man {
    pub fn run(self) -> Result<(), Error> {
        let mut root = Cli::command().disable_help_subcommand(true);
        root.build();
        if let Some(folder) = self.into {
            let failed =
                |error: io::Error| format!("cannot write to {}: {error}", folder.display());
            return clap_mangen::generate_to(root, &folder).map_err(failed).map_err(Error::failure);
        }
        let command = match self.command {
            None => root,
            Some(name) => root.find_subcommand(&name).cloned().ok_or_else(|| {
                Error::input(format!("there is no command `{name}`; see `slotwright --help`"))
            })?,
        };
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page).map_err(Error::failure)?;
        print(&String::from_utf8_lossy(&page))
    }
}

/// Print the policy file's JSON Schema
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  slotwright schema > policy.schema.json")]
pub struct Schema {}

impl Schema {
    pub fn run(self) -> Result<(), Error> {
        print_json(&policy::schema())
    }
}
