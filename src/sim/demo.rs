//! The built-in pool: a node of each mode, kept full by small jobs while three large ones starve.

use serde::Serialize;

use super::engine::Counts;
use super::inputs::{Machine, Timings};
use super::scenario::{Scenario, Started, batch};
use crate::plan::Plan;
use crate::policy::{self, Policy};
use crate::pool::Mode;
use crate::units::{NodeName, Size};

const POLICY: &str = r#"
[control]
max_changing = 3

[[slot_type]]
name = "slim"
cpus = 1
memory = "2GB"

[[slot_type]]
name = "fat"
cpus = 1
memory = "6GB"

[[group]]
name = "static"
match = 'Machine == "a.lab"'
mode = "static"

[[group]]
name = "overlay"
match = 'Machine == "b.lab"'
mode = "overlay"

[[group]]
name = "partitionable"
mode = "partitionable"
"#;

const NODE: Size = Size::new(4, 8192, 0);
const SMALL: Size = Size::new(1, 2000, 0);
const LARGE: Size = Size::new(1, 6000, 0);
const LARGE_JOBS: usize = 3;
/// In seconds. The large jobs come once the pool is full, and the small ones outlast the demo.
const LARGE_SUBMIT: u64 = 3600;
const LENGTH: u64 = 5 * 3600;

#[derive(Debug, Serialize)]
pub struct Demo {
    format: u32,
    /// Each node's hardware.
    pub node: Size,
    pub small: Size,
    pub large: Size,
    pub large_jobs: usize,
    /// How long the large jobs were watched for with no controller, and how many started.
    pub watched_s: u64,
    pub started_unaided: usize,
    /// The first plan that changes anything.
    pub plan: Option<Plan>,
    pub started: Vec<Landing>,
    #[serde(flatten)]
    pub counts: Counts,
}

/// A large job that started.
#[derive(Debug, Serialize)]
pub struct Landing {
    pub node: NodeName,
    pub mode: Option<Mode>,
    pub waited_s: u64,
}

fn scenario(policy: Policy) -> Scenario {
    let machines = ["a.lab", "b.lab", "c.lab"].map(|name| Machine::new(name, NODE));
    let mut random = fastrand::Rng::with_seed(1);
    let small = (0..300).flat_map(|_| batch(1, "small", SMALL, 0, random.u64(600..1500)));
    let jobs = small.chain(batch(LARGE_JOBS, "large", LARGE, LARGE_SUBMIT, LENGTH)).collect();
    Scenario::new(policy, &machines, jobs, Timings::default())
}

/// Runs the pool without the controller, and again with it.
pub fn demo() -> Demo {
    let policy = policy::parse(POLICY, "the demo's policy").expect("the demo's policy is valid");
    let mut unaided = scenario(policy.clone());
    unaided.stop_controller();
    unaided.run_until(LENGTH);

    let mut site = scenario(policy);
    let changed = site.run_watching(LENGTH, |plan| !plan.changes.is_empty());
    let plan = site.plan().filter(|_| changed).cloned();
    while site.starts("large").len() < LARGE_JOBS && site.seconds() < LENGTH {
        site.run_until(site.seconds() + 60);
    }
    let nodes = site.nodes();
    let landing = |Started { node, at, submitted, .. }| {
        let mode = nodes.iter().find(|it| it.name == node).and_then(|it| Some(it.gate()?.mode));
        Landing { node, mode, waited_s: at - submitted }
    };
    Demo {
        format: 1,
        node: NODE,
        small: SMALL,
        large: LARGE,
        large_jobs: LARGE_JOBS,
        watched_s: LENGTH - LARGE_SUBMIT,
        started_unaided: unaided.starts("large").len(),
        plan,
        started: site.starts("large").into_iter().map(landing).collect(),
        counts: site.counts(),
    }
}
