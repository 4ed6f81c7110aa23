//! `state.json`: who a controller is, and what it must not forget in a restart.

use std::fs;
use std::hash::{BuildHasher, Hash, RandomState};

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::Memory;
use super::file::Stored;
use crate::plan::Backoffs;
use crate::pool::ControllerId;
use crate::reconcile::{Breaker, Faults};

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    format: u32,
    pub id: ControllerId,
    #[serde(default)]
    pub backoffs: Backoffs,
    #[serde(default)]
    pub breaker: Breaker,
    #[serde(default)]
    pub memory: Memory,
    /// What a later version stored, which is kept for it.
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

impl Stored for State {
    const FILE: &str = "state.json";
    const FORMAT: u32 = 1;
    const WITHOUT_IT: &str = "start as a new controller with no back-offs";
}

impl State {
    pub fn new(id: ControllerId) -> Self {
        let (backoffs, breaker, memory, unknown) = Default::default();
        Self { format: Self::FORMAT, id, backoffs, breaker, memory, unknown }
    }

    pub fn faults(&self) -> Faults {
        Faults::new(self.backoffs.clone(), self.breaker.clone())
    }
}

/// One that no other controller has.
pub fn random_id() -> ControllerId {
    id_of(RandomState::new().hash_one(std::process::id()))
}

/// The same for each run of one command by one user on one host, as cron makes them.
pub fn habitual_id(command: impl Hash) -> ControllerId {
    let host = ["/etc/machine-id", "/proc/sys/kernel/hostname"].map(|path| fs::read(path).ok());
    id_of(FxBuildHasher.hash_one((host, std::env::home_dir(), command)))
}

/// From 1 to 2^31 - 1, which any HTCondor holds as an integer. Zero stands for no owner.
fn id_of(hash: u64) -> ControllerId {
    ControllerId((hash % i32::MAX as u64) as u32 + 1)
}
