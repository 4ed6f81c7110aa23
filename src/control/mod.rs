//! The loop, and what it remembers.

mod breaker;
mod controller;
pub mod daemon;
mod dispatch;
mod fresh;
pub mod journal;
mod narrator;
mod order;
pub mod release;
mod scribe;
pub mod state;
pub mod status;
#[cfg(test)]
mod tests;

pub use breaker::Pace;
pub use controller::{Controller, Cycle, Decision};
pub use narrator::is_starved;
pub use order::{Order, standing_goal};
pub use scribe::Scribe;
