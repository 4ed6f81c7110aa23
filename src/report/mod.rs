//! report
pub mod simulation;

pub mod demo;
pub mod plan;
pub mod text;
