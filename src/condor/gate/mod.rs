//! The gate in HTCondor's terms: the file that enrols a node, its one knob, and what the ads tell.

mod ads;
mod file;
mod home;
mod knob;
mod rules;
mod schema;
#[cfg(test)]
mod tests;

pub use ads::{ATTRIBUTES, assignment, enrolment, evicts_checkpoints, hardware, set_aside};
pub use file::{Hardware, node_config};
#[cfg(any(test, fuzzing))]
pub use schema::Schema;

/// The `DrainReason` by which our own fence is told from anyone else's drain.
pub const FENCE_REASON: &str = "slotwright: restarting with a new layout";
