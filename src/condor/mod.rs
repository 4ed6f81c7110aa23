//! condor

pub mod read;

pub mod tools;
