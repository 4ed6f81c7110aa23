//! A pool as typed values, and the two traits that are the only way to one.

mod access;
mod admission;
mod gate;
mod instructions;
mod job;
mod layout;
mod negotiation;
mod node;
pub mod profile;
mod reservation;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use access::*;
pub use admission::*;
pub use gate::*;
pub use instructions::*;
pub use job::*;
pub use layout::*;
pub use negotiation::*;
pub use node::*;
pub use reservation::*;
pub use usage::*;

use crate::classad::Ad;
use crate::units::{NodeName, Time, UserName};

/// One moment of a pool.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub now: Time,
    /// Sorted by name.
    pub nodes: Vec<Arc<Node>>,
    /// The idle jobs that want a slot, in an order that does not depend on the source's.
    pub classes: Vec<Arc<JobClass>>,
    /// Jobs that were put on hold for passing their memory. They are reported, but are not demand.
    pub held_over_memory: u32,
    pub profiles: Arc<Profiles>,
    /// Effective priorities, where lower is better. Empty if they cannot be had.
    pub priorities: BTreeMap<UserName, f64>,
    pub shares: SiteShares,
    /// The concurrency limits and group quotas that idle jobs are charged to.
    pub caps: Vec<Cap>,
    /// The schedds that did not answer, each with the cause. While there are any, a job that is
    /// not in `classes` may still be waiting.
    pub unheard: Vec<Unheard>,
    /// What else could not be read.
    pub unread: Vec<Unread>,
    /// The recent history of each schedd that has answered for the first time, if that was asked for.
    pub finished: Vec<FinishedJob>,
    /// That of a stock negotiator, if it cannot be had.
    pub preemption: Preemption,
    /// The nodes that run a job which checkpoints itself. A live pool is asked for these only while
    /// some node [evicts such jobs](Node::evicts_checkpoints).
    pub checkpointing: BTreeSet<NodeName>,
    /// Those that the classes were made by.
    pub instructions: Instructions,
}

impl Snapshot {
    pub fn is_paused(&self) -> bool {
        self.instructions.paused_since.is_some()
    }

    pub fn node(&self, name: &NodeName) -> Option<&Arc<Node>> {
        self.nodes.binary_search_by(|node| node.name.cmp(name)).ok().map(|at| &self.nodes[at])
    }
}

/// An index into [`Profiles`].
pub type ProfileId = usize;

/// The pool's slots as matching sees them, each kind once.
///
/// A profile is a slot's ad as it would be when unclaimed, with our own gate set aside. Its
/// `Requirements` is the slot's whole side of a match. Whoever evaluates one supplies what the slot
/// has of each resource, so slots that differ only in that share one. Its `AvailableGPUs` has all
/// the slot's GPUs written out, and `PartitionableSlot` is true if it is one.
pub type Profiles = Vec<Arc<Ad>>;
