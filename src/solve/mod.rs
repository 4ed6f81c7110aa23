//! Solves the integer program. Knows nothing of pools, jobs or time.

mod problem;

pub use problem::*;
