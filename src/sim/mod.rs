//! A simulated pool behind the same two traits as HTCondor, the traces that it replays, and the
//! strategies that Slotwright is compared with.

mod compare;
mod demo;
mod engine;
mod inputs;
mod measure;
mod replay;
mod rivals;
mod scenario;
#[cfg(test)]
mod sites;
mod steer;
mod study;
mod trace;
mod workload;

pub use compare::{Comparison, LEEWAY, Run, Strategy, compare};
pub use demo::{Demo, Landing, demo};
pub use inputs::Timings;
pub use replay::Sample;
pub use study::{Options, Study};
#[cfg(any(test, fuzzing))]
pub use trace::fuzz as fuzz_trace;
pub use trace::{Skip, read_jobs, read_nodes};
#[cfg(test)]
pub use {
    inputs::{Job, Machine},
    scenario::{Scenario, Started, attributes, batch},
};
