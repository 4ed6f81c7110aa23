//! The two ways to a pool: one that observes and one that acts.

use serde::{Deserialize, Serialize};

use super::{Node, Setting, Snapshot};

/// A call that did not succeed. It may still have had its effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PoolError(pub String);

pub trait Observe {
    /// Fails if the slots, or the list of schedds, cannot be had. A schedd that does not answer
    /// is named in [`Snapshot::unheard`].
    fn observe(&self) -> impl Future<Output = Result<Snapshot, PoolError>>;
}

pub trait Act {
    /// Asks the startd itself, since the collector's view can be minutes old. `node` is as last
    /// seen. The answer has no profiles.
    fn inspect(&self, node: &Node) -> impl Future<Output = Result<Node, PoolError>>;

    fn send(&self, node: &Node, command: &Command) -> impl Future<Output = Result<(), PoolError>>;
}

/// Everything that Slotwright can ask of a node. None of them disturbs a running job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Sets attributes on every slot. They take effect at once, and last until the startd restarts.
    Publish(Setting),
    /// Stores the knob. It takes effect at the next reconfig or restart, whoever sends that.
    Write(Setting),
    Reconfig,
    /// Drains the node if the startd itself finds every slot unclaimed, and fails otherwise. A
    /// fenced node restarts by itself in the end.
    Fence,
    /// Cancels our own fence.
    Unfence,
    /// Restarts the startd peacefully.
    Restart,
}
