//! What the admin allows: slot types, groups of nodes, and the pace of change.

mod control;
mod demand;
mod derive;
mod error;
mod file;
pub mod fit;
mod groups;
mod model;
mod quantity;
mod read;
mod warnings;

pub use derive::derive;
pub use error::PolicyError;
pub use file::schema;
pub use model::*;
pub use quantity::{parse_duration, parse_memory};
pub use read::{load, parse};
pub use warnings::warnings;
