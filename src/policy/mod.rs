//! What the admin allows: slot types, groups of nodes, and the pace of change.

mod model;

pub use model::*;
