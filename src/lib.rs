//! Slotwright makes room for starved jobs in an HTCondor pool, without evicting any.

mod apply;
mod classad;
mod cli;
mod condor;
mod control;
mod diagnose;
mod doctor;
mod estimate;
#[cfg(fuzzing)]
pub mod fuzz;
#[cfg(all(test, not(fuzzing)))]
mod fuzz;
mod input;
mod ledger;
mod plan;
mod policy;
mod pool;
mod reconcile;
mod report;
mod resources;
mod sim;
mod solve;
mod store;
mod text;
mod units;
mod web;

pub use cli::main;
