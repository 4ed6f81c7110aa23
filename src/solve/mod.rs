//! Solves the integer program. Knows nothing of pools, jobs or time.

mod first;
mod problem;

pub use first::{greedy, solve};
pub use problem::*;
