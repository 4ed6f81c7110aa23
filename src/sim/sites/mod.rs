//! The real controller on small simulated pools, for which the right course is known.

macro_rules! shipped {
    ($name:literal) => {
        parse(include_str!(concat!("../../../policies/", $name, ".toml")))
    };
}

mod courtesy;
mod golden;
mod guests;
mod policies;
mod quotas;
mod room;
mod rules;
mod settling;
mod spares;

use super::{Job, Machine, Scenario, Timings};
use crate::policy::{self, Policy};
use crate::units::Size;

const MINUTE: u64 = 60;
const HOUR: u64 = 3600;
const GB: u64 = 1024;

fn parse(text: &str) -> Policy {
    policy::parse(text, "policy.toml").unwrap()
}

/// Types of 2 GB and 6 GB, with these lines under `[control]`.
fn slim_and_fat(mode: &str, control: &str) -> Policy {
    parse(&format!(
        "[control]\n{control}\n\
         [[slot_type]]\nname = 'slim'\ncpus = 1\nmemory = '2GB'\n\
         [[slot_type]]\nname = 'fat'\ncpus = 1\nmemory = '6GB'\n\
         [[group]]\nname = 'all'\nmode = '{mode}'\n"
    ))
}

const MODES: [&str; 3] = ["static", "overlay", "partitionable"];
const NODE: Size = Size::new(4, 8 * GB, 0);
const SLIM: Size = Size::new(1, 2000, 0);
const FAT: Size = Size::new(1, 6000, 0);

fn machines(count: usize, size: Size) -> Vec<Machine> {
    (1..=count).map(|number| Machine::new(&format!("b{number:03}"), size)).collect()
}

/// Like jobs whose run times spread from half of `typical` to half as much again.
fn stream(count: usize, user: &str, request: Size, submit: u64, typical: u64) -> Vec<Job> {
    let mut random = fastrand::Rng::with_seed(submit + typical);
    let job = |_| super::batch(1, user, request, submit, typical / 2 + random.u64(0..typical));
    (0..count).flat_map(job).collect()
}

fn site(policy: Policy, machines: &[Machine], jobs: &[Vec<Job>]) -> Scenario {
    Scenario::new(policy, machines, jobs.concat(), Timings::default())
}

/// One whose negotiator fills a node before it begins on the next.
fn packed_site(policy: Policy, machines: &[Machine], jobs: &[Vec<Job>]) -> Scenario {
    site(policy, machines, jobs).with_negotiator("NEGOTIATOR_DEPTH_FIRST = true")
}

fn layouts(site: &Scenario) -> Vec<String> {
    let layout = |node: crate::pool::Node| node.layout(&node.gate().unwrap().types).to_string();
    site.nodes().into_iter().map(layout).collect()
}

fn start(site: &Scenario, user: &str) -> u64 {
    site.starts(user).first().unwrap_or_else(|| panic!("{user} has not started")).at
}

fn with_limit(mut jobs: Vec<Job>, seconds: u64) -> Vec<Job> {
    jobs.iter_mut().for_each(|job| job.ask.limit = Some(std::time::Duration::from_secs(seconds)));
    jobs
}

/// How many jobs of the user's are running.
fn running(site: &Scenario, user: &str) -> usize {
    let slots = site.nodes().into_iter().flat_map(|node| node.slots);
    slots.filter(|slot| slot.running().is_some_and(|it| it.user.as_str() == user)).count()
}
