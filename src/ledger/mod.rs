//! What a controller has done and what that cost, as measured at each poll. It does no I/O.
//!
//! The [`Recorder`] turns plans into [`Record`]s, the store keeps those for good, and a [`Summary`]
//! adds them up for `report`.

mod claims;
mod overasking;
mod record;
mod recorder;
mod stranded;
mod summary;
#[cfg(test)]
mod tests;

pub use claims::Claim;
pub use overasking::MemoryUse;
pub use record::*;
pub use recorder::{Recorder, Unfinished};
pub use summary::*;
