//! One node's change, as a state machine that can resume from the node's ads alone.

mod order;

pub use order::*;

use std::time::Duration;

use crate::pool::{Act, ControllerId, Node};

/// Who is acting, and on what terms.
#[derive(Clone, Copy, Debug)]
pub struct Authority {
    pub id: ControllerId,
    pub lease: Duration,
    /// Overrides other controllers' leases, as `release` does.
    pub overrule: bool,
}

/// Takes the node as far towards the goal as it can go without waiting. `seen` is the node as
/// the collector last told it.
pub async fn drive(pool: &impl Act, seen: &Node, goal: &Goal, authority: Authority) -> Progress {
    todo!()
}
