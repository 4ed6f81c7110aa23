//! condor

pub mod read;

pub mod tools;
pub mod gate;
