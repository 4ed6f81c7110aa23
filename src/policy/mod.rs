//! What the admin allows: slot types, groups of nodes, and the pace of change.

mod control;
mod error;
mod file;
mod groups;
mod model;
mod quantity;
mod read;

pub use error::PolicyError;
pub use file::schema;
pub use model::*;
pub use quantity::{parse_duration, parse_memory};
pub use read::{load, parse};
