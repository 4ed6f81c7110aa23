//! Jobs from `condor_history`, and nodes from `condor_status`.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::{Fault, Skip, Trace};
use crate::classad::Ad;
use crate::condor::read::{self, Dump, Fields};
use crate::pool::Node;
use crate::sim::inputs::{Job, Machine};
use crate::units::Size;

/// Scheduler, grid and local.
const SLOTLESS_UNIVERSES: [u64; 3] = [7, 9, 12];

/// Whether a line near the start is an attribute, or opens a JSON, XML or new-style document.
pub fn looks_like(head: &str) -> bool {
    let is_name =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
    head.lines().map(str::trim).filter(|line| !line.is_empty()).take(10).any(|line| {
        line.starts_with(['[', '{', '<'])
            || line.split_once('=').is_some_and(|(name, _)| is_name(name.trim_end()))
    })
}

/// The first of these attributes that is above zero, rounded up.
fn amount(ad: &Ad, names: &[&str]) -> Option<u64> {
    let numbers = names.iter().filter_map(|name| ad.value(name).as_f64());
    numbers.map(|number| number.ceil() as u64).find(|number| *number > 0)
}

fn size(cpus: u64, memory: u64, gpus: Option<u64>) -> Size {
    let small = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
    Size::new(small(cpus), memory, small(gpus.unwrap_or(0)))
}

pub fn jobs(ads: &[Ad]) -> Result<Trace, Fault> {
    if !ads.is_empty() && ads.iter().all(|ad| ad.get("QDate").is_none()) {
        return Err(Fault::whole(
            "no ad has a QDate; a trace is what `condor_history -long` prints",
        ));
    }
    let mut trace = Trace::default();
    let mut seen = FxHashSet::default();
    for ad in ads {
        let is_new = identity(ad).is_none_or(|it| seen.insert(it));
        trace.add(if is_new { job(ad) } else { Err(Skip::Repeated) });
    }
    Ok(trace)
}

/// What tells a job from every other, those of other schedds included. Ads without an id may be
/// alike in all else, and still be of different jobs.
fn identity(ad: &Ad) -> Option<impl Hash + Eq> {
    let [cluster, process, date] = ["ClusterId", "ProcId", "QDate"].map(|name| ad.integer(name));
    let (global, local) = (ad.text("GlobalJobId"), cluster.zip(process));
    let owner = ad.text("User").or_else(|| ad.text("Owner"));
    (global.is_some() || local.is_some()).then_some((global, local, date, owner))
}

fn job(ad: &Ad) -> Result<Job, Skip> {
    let amount = |names: &[&str]| amount(ad, names);
    if amount(&["JobUniverse"]).is_some_and(|universe| SLOTLESS_UNIVERSES.contains(&universe)) {
        return Err(Skip::NeedsNoSlot);
    }
    let submit = amount(&["QDate"]).ok_or(Skip::NoSubmit)?;
    // The wall clock adds up every attempt, so the last attempt's own dates come first.
    let last_attempt =
        || amount(&["CompletionDate"])?.checked_sub(amount(&["JobCurrentStartDate"])?);
    let runtime = last_attempt().or(amount(&["LastRemoteWallClockTime", "RemoteWallClockTime"]));
    let runtime = runtime.ok_or(Skip::NoRuntime)?;
    let memory = amount(&["RequestMemory", "MemoryProvisioned", "MemoryUsage"]);
    let cpus = amount(&["RequestCpus", "CpusProvisioned"]).unwrap_or(1);
    let request = size(cpus, memory.ok_or(Skip::NoMemory)?, amount(&["RequestGPUs"]));
    let user = ["AccountingGroup", "User", "Owner"].iter().find_map(|name| ad.text(name));
    let seconds = Duration::from_secs;
    let mut job =
        Job::new(user.as_deref().unwrap_or("").into(), request, seconds(submit), seconds(runtime));
    job.ask.limit = ad.run_limit();
    let started = amount(&["JobStartDate", "JobCurrentStartDate"]);
    job.waited = started.and_then(|started| started.checked_sub(submit)).map(seconds);
    Ok(job)
}

pub fn nodes(slots: Vec<Ad>) -> Result<Vec<Machine>, Fault> {
    let snapshot = read::snapshot(Dump { slots, ..Dump::default() }).map_err(Fault::whole)?;
    let machine = |node: &Arc<Node>| Machine {
        dumped: Some(node.ad.clone()),
        ..Machine::new(node.name.as_str(), node.total)
    };
    for unread in &snapshot.unread {
        tracing::warn!("{}; a node with no other slot is not simulated", unread.cause);
    }
    Ok(snapshot.nodes.iter().filter(|node| !node.slots.is_empty()).map(machine).collect())
}
