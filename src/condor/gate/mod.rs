//! The gate in HTCondor's terms: the file that enrols a node, and what is written to and read from
//! a node of each format.

mod ads;
mod expression;
mod file;
mod format1;
mod format2;
mod home;
mod rules;
#[cfg(test)]
mod samples;
mod schema;
#[cfg(test)]
pub mod tests;

pub use ads::{
    ATTRIBUTES, assignment, enrolment, evicts_checkpoints, hardware, publication, set_aside,
};
pub use file::{Hardware, limits_config, node_config};
pub use format2::rename_submitters;
#[cfg(any(test, fuzzing))]
pub use schema::Schema;

/// The `DrainReason` by which our own fence is told from anyone else's drain.
pub const FENCE_REASON: &str = "slotwright: restarting with a new layout";
