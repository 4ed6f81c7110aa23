//! report
pub mod simulation;

pub mod demo;
pub mod doctor;
pub mod explain;
pub mod pair;
pub mod plan;
