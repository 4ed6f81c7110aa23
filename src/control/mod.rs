//! The loop, and what it remembers.

mod breaker;
mod controller;
pub mod daemon;
mod dispatch;
mod fresh;
pub mod release;
pub mod state;

pub use controller::{Controller, Cycle, CycleError, Decision, Order};
