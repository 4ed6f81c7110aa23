//! Jobs from `condor_history`, and nodes from `condor_status`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Fault, Skip, Trace};
use crate::classad::{Ad, Scope, Value};
use crate::sim::inputs::{EPOCH, Job, Machine};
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

fn value(ad: &Ad, name: &str) -> Option<Value> {
    Scope { my: ad, target: None, now: EPOCH.0 }.attr(name).ok()
}

/// The first of these attributes that is above zero, rounded up.
fn amount(ad: &Ad, names: &[&str]) -> Option<u64> {
    let numbers = names.iter().filter_map(|name| value(ad, name)?.as_f64());
    numbers.map(|number| number.ceil() as u64).find(|number| *number > 0)
}

fn text(ad: &Ad, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| Some(value(ad, name)?.as_str()?.to_owned()))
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
    ads.iter().for_each(|ad| trace.add(job(ad)));
    Ok(trace)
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
    let user = text(ad, &["AccountingGroup", "User", "Owner"]).unwrap_or_default();
    let seconds = Duration::from_secs;
    let mut job = Job::new(user.as_str().into(), request, seconds(submit), seconds(runtime));
    job.ask.limit =
        amount(&["AllowedExecuteDuration", "AllowedJobDuration", "MaxRuntime"]).map(seconds);
    Ok(job)
}

pub fn nodes(ads: Vec<Ad>) -> Result<Vec<Machine>, Fault> {
    let mut machines = BTreeMap::new();
    for ad in ads {
        let (Some(cpus), Some(memory)) =
            (amount(&ad, &["TotalCpus"]), amount(&ad, &["TotalMemory"]))
        else {
            continue;
        };
        let Some(name) = text(&ad, &["Name", "Machine"]) else { continue };
        let name = name.split_once('@').map_or(name.as_str(), |(_, startd)| startd);
        let machine = Machine::new(name, size(cpus, memory, amount(&ad, &["TotalGPUs"])));
        machines
            .entry(name.to_owned())
            .or_insert(Machine { dumped: Some(Arc::new(ad)), ..machine });
    }
    if machines.is_empty() {
        return Err(Fault::whole("no ad has a Name, TotalCpus and TotalMemory"));
    }
    Ok(machines.into_values().collect())
}
