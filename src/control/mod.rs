//! Runs the planner and the reconciler against a real pool, and says what they did.

mod daemon;
mod executor;
mod filter;
mod leases;
mod planner;
mod planning;
pub mod release;
mod reporter;
pub mod status;
#[cfg(test)]
mod tests;

pub use daemon::{Daemon, Request};
pub use planner::{Decision, Planner};
pub use reporter::Reporter;
