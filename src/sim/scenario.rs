//! A small pool under the real controller, to be run a step at a time and looked at.
//!
//! ```text
//! let nodes = [Machine::new("a", Size::new(4, 8192, 0))];
//! let jobs = [batch(100, "ann", Size::new(1, 2000, 0), 0, 3600), batch(1, "bob", big, 60, 600)];
//! let mut site = Scenario::new(policy, &nodes, jobs.concat(), Timings::default());
//! site.run_until(7200);
//! assert_eq!(site.starts("bob").len(), 1);
//! ```

use std::sync::Arc;
use std::time::Duration;

use super::engine::{Counts, Engine, Pool};
use super::inputs::{EPOCH, Job, Machine, Timings};
use super::steer::{Polls, Slotwright, Steer};
use super::workload::Workload;
use crate::plan::Plan;
use crate::policy::Policy;
use crate::pool::{ControllerId, Node};
use crate::units::{NodeName, Size, Time};

/// Like jobs, submitted together. Times are in seconds.
pub fn batch(count: usize, user: &str, request: Size, submit: u64, runtime: u64) -> Vec<Job> {
    let seconds = Duration::from_secs;
    vec![Job::new(user.into(), request, seconds(submit), seconds(runtime)); count]
}

pub struct Scenario {
    /// For whoever plays the admin, or another controller.
    pub pool: Pool,
    controller: Slotwright,
    /// `None` once the controller has stopped.
    wake: Option<Time>,
}

/// A job that has started. Times are in seconds since the scenario began.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Started {
    pub request: Size,
    pub submitted: u64,
    pub at: u64,
    pub node: NodeName,
}

impl Scenario {
    pub fn new(policy: Policy, machines: &[Machine], jobs: Vec<Job>, timings: Timings) -> Self {
        let engine = Engine::new(machines, Arc::new(Workload::new(jobs)), &policy, timings);
        let controller = Slotwright::new(policy, ControllerId(1), Polls::All);
        Self { pool: Pool::new(engine), controller, wake: Some(EPOCH) }
    }

    /// Runs to this many seconds from the beginning.
    pub fn run_until(&mut self, seconds: u64) {
        self.run_watching(seconds, |_| false);
    }

    /// As `run_until`, but stops after the first cycle whose plan `stop` accepts, and says so.
    pub fn run_watching(&mut self, seconds: u64, mut stop: impl FnMut(&Plan) -> bool) -> bool {
        let until = EPOCH + Duration::from_secs(seconds);
        while let Some(now) = self.wake.filter(|now| *now <= until) {
            self.pool.engine().advance(now);
            self.wake = self.controller.steer(&self.pool);
            // It also wakes between polls, for its orders.
            if self.plan().filter(|plan| plan.now == now).is_some_and(&mut stop) {
                return true;
            }
        }
        self.pool.engine().advance(until);
        false
    }

    /// The newest plan.
    pub fn plan(&self) -> Option<&Plan> {
        self.controller.plan.as_ref()
    }

    pub fn seconds(&self) -> u64 {
        self.pool.engine().now.since(EPOCH).as_secs()
    }

    /// Every node as it is now, by name.
    pub fn nodes(&self) -> Vec<Node> {
        let engine = self.pool.engine();
        engine.nodes.iter().map(|startd| engine.describe(startd)).collect()
    }

    /// The user's jobs that have started, in the order of their submission.
    pub fn starts(&self, user: &str) -> Vec<Started> {
        let engine = self.pool.engine();
        let started = |(job, start): (usize, &Option<super::engine::Start>)| {
            let (ask, start) = (engine.workload.ask(job), start.as_ref()?);
            (ask.user.as_str() == user).then(|| Started {
                request: ask.request,
                submitted: engine.workload.jobs[job].at.since(EPOCH).as_secs(),
                at: start.at.since(EPOCH).as_secs(),
                node: engine.nodes[start.node].machine.name.clone(),
            })
        };
        engine.starts.iter().enumerate().filter_map(started).collect()
    }

    /// The controller dies without a word.
    pub fn stop_controller(&mut self) {
        self.wake = None;
    }

    pub fn counts(&self) -> Counts {
        self.pool.engine().counts
    }
}

#[cfg(test)]
impl Scenario {
    /// Gives the negotiator this HTCondor config, such as groups and their quotas.
    pub fn with_negotiator(self, config: &str) -> Self {
        let negotiation = super::Negotiation::parse(config).unwrap();
        self.pool.engine().set_negotiation(Arc::new(negotiation));
        self
    }

    pub fn with_ledger(mut self) -> Self {
        self.controller.recorder = Some(Default::default());
        self
    }

    pub fn take_records(&mut self) -> Vec<crate::ledger::Record> {
        self.controller.take_records()
    }

    pub fn node(&self, name: &str) -> Node {
        self.nodes().into_iter().find(|node| node.name.as_str() == name).expect("no such node")
    }

    /// A new controller, which knows only what the ads say, takes over at once.
    pub fn start_controller(&mut self, policy: Policy, id: ControllerId) {
        self.controller = Slotwright::new(policy, id, Polls::All);
        self.wake = Some(self.pool.engine().now);
    }

    /// Panics if a job was evicted, a node was over-committed or a cycle failed.
    pub fn assert_harmless(&self) {
        let Counts { evictions, overcommits, .. } = self.counts();
        assert_eq!((evictions, overcommits, self.controller.failed_cycles), (0, 0, 0));
    }
}

/// Attributes for a [`Machine`] or a job, as `[OpSys = "WINDOWS"; Start = TARGET.Owner == "ann"]`.
#[cfg(test)]
pub fn attributes(text: &str) -> Option<Arc<crate::classad::Ad>> {
    Some(Arc::new(crate::classad::Ad::parse(text).unwrap()))
}
