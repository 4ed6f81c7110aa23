//! report
pub mod simulation;

pub mod demo;
pub mod doctor;
pub mod plan;
pub mod text;
