//! condor

pub mod read;

pub mod gate;
pub mod tools;
