//! A simulated pool behind the same two traits as HTCondor, the traces that it replays, and the
//! strategies that Slotwright is compared with.

mod compare;
mod demo;
mod engine;
mod forecasts;
mod inputs;
mod measure;
mod negotiation;
mod replay;
mod replicas;
mod rivals;
mod scenario;
#[cfg(test)]
mod sites;
mod steer;
mod strategy;
mod study;
mod trace;
mod workload;

pub use compare::{Caveat, Comparison, Contest, LEEWAY, Run, compare};
pub use demo::{Demo, Landing, demo};
pub use inputs::Timings;
pub use negotiation::Negotiation;
pub use replay::Sample;
pub use replicas::{Estimate, Ratios};
pub use steer::Polls;
pub use strategy::Strategy;
pub use study::{Options, Study};
#[cfg(any(test, fuzzing))]
pub use trace::fuzz as fuzz_trace;
pub use trace::{Skip, read_jobs, read_nodes};
#[cfg(test)]
pub use {
    inputs::{Job, Machine},
    scenario::{Scenario, Started, attributes, batch},
};
