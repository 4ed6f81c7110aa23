//! The loop, and what it remembers.

mod breaker;
mod controller;
pub mod daemon;
mod fresh;

pub use controller::{Controller, Cycle, CycleError, Decision, Order};
