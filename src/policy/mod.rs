//! What the admin allows: slot types, groups of nodes, and the pace of change.

mod budget;
mod control;
pub mod demand;
mod derive;
pub mod draft;
mod error;
mod file;
pub mod fit;
mod groups;
mod model;
mod quantity;
mod read;
mod rules;
mod warnings;

pub use budget::{Allowance, Budget, Ceiling};
pub use derive::derive;
pub use error::{Mistake, PolicyError, quoted};
pub use file::schema;
pub use model::*;
pub use quantity::{parse_duration, parse_memory};
pub use read::{load, parse, read_text};
pub use rules::MAX_WEIGHT;
pub use warnings::warnings;

#[cfg(test)]
mod tests;
