//! `node-config`: prints the file that enrols a node.

use std::path::PathBuf;

use super::Error;
use super::common::print;
use crate::condor::gate::{Hardware, limits_config, node_config};
use crate::policy::{self, parse_memory};
use crate::pool::Mode;
use crate::units::{Cores, Gpus, Kilobytes, Megabytes};

/// Print the HTCondor config file that enrols a node in a group
#[derive(clap::Args)]
pub struct Args {
    /// The policy file
    #[arg(long, value_name = "FILE", env = "SLOTWRIGHT_POLICY")]
    policy: PathBuf,
    /// The group that the node is in
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    group: String,
    /// The cores that jobs may use; an overlay needs it
    #[arg(long, value_name = "N", requires = "memory", value_parser = clap::value_parser!(u32).range(1..))]
    cpus: Option<u32>,
    /// The memory that jobs may use, such as 64GB; an overlay needs it
    #[arg(long, value_name = "SIZE", requires = "cpus", value_parser = parse_memory)]
    memory: Option<Megabytes>,
    /// The node's GPUs; needed if a static or overlay type has any
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// The disk that an overlay's jobs may use, so that closed slots take no share of it
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    disk: Option<Megabytes>,
}

impl Args {
    pub fn run(self) -> Result<(), Error> {
        let policy = policy::load(&self.policy)?;
        let (path, name) = (self.policy.display(), &self.group);
        let group = policy.groups.iter().find(|group| group.name == *name).ok_or_else(|| {
            let names: Vec<_> = policy.groups.iter().map(|it| format!("`{}`", it.name)).collect();
            Error::input(format!("{path} has no group `{name}`; it has {}", names.join(", ")))
        })?;
        let hardware = Hardware {
            cpus: self.cpus.map(Cores),
            memory: self.memory,
            gpus: self.gpus.map(Gpus),
            disk: self.disk.map(|size| Kilobytes(size.0) * 1024),
        };
        let file = node_config(group, hardware)
            .map_err(|why| Error::input(format!("{path}: group `{name}`: {why}")))?;
        if group.mode == Mode::Overlay && self.disk.is_none() {
            tracing::warn!("without --disk, the node's disk is divided among its closed slots too");
        }
        print(&(file + &limits_config(&policy.control.limit_attributes)))
    }
}
