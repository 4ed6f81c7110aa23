//! Stands in for `control::Controller` and `plan::Plan` until they exist. Every cycle fails.

use std::time::Duration;

use crate::policy::Policy;
use crate::pool::{Act, ControllerId, Observe, PoolError};

pub struct Plan;

pub struct Cycle {
    pub plan: Plan,
    pub next: Duration,
    pub quiet: bool,
}

pub struct Controller;

impl Controller {
    pub fn new(_: Policy, _: ControllerId) -> Self {
        Self
    }

    pub async fn cycle(&mut self, pool: &(impl Observe + Act)) -> Result<Cycle, PoolError> {
        pool.observe().await?;
        Err(PoolError("there is no controller yet".to_owned()))
    }
}
