//! report
pub mod simulation;
