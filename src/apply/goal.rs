//! What a node is to become, and how far it got.

use serde::{Deserialize, Serialize};

use crate::pool::{Command, Layout, Node, Portion, Reservation, Slots};

/// A state to reach. Driving a node to the goal that it is already in renews its lease if at
/// most half is left, and otherwise sends nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// Static or overlay: have this layout, and then keep some of its types. With `wait`, the
    /// slots in the way are closed until their jobs end. Without it, a job in the way abandons
    /// the change.
    Layout { to: Layout, wait: bool, keep: Vec<Reservation<Slots>> },
    /// Partitionable: reserve this room.
    #[serde(rename = "hold")]
    Reserve(Reservation<Portion>),
    /// End any lease and fence, and undo a change that is half made.
    Open,
}

#[derive(Clone, Debug)]
pub struct Progress {
    pub outcome: Outcome,
    /// In the order sent, whether or not they succeeded.
    pub commands: Vec<Command>,
    /// What the startd last said of itself, if it answered.
    pub node: Option<Node>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The ads show the goal.
    Reached,
    /// The node is closed, and jobs are still running in the way.
    Draining,
    /// The startd is restarting. Drive it again in a few seconds.
    Restarting,
    /// The node is no longer as it was planned for: a job landed, or someone else has it. What
    /// we began is undone, and nothing is wrong.
    Abandoned(String),
    /// The node did not answer or refused a command, so it may be anywhere along the way.
    Unreachable(String),
    /// The node did as it was told and the result was wrong. It has been rolled back.
    Failed(String),
}
