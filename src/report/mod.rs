//! report
pub mod simulation;

pub mod plan;
pub mod text;
