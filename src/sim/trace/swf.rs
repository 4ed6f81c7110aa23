//! The Standard Workload Format of the Parallel Workloads Archive.

use std::time::Duration;

use super::{Fault, Skip, Trace};
use crate::sim::inputs::Job;
use crate::units::Size;

/// Some simulators add fields after the standard's.
const FIELDS: usize = 18;

// Positions, from 0. Memory is in kilobytes for each core, and a missing value is negative.
const SUBMIT: usize = 1;
const WAIT: usize = 2;
const RUNTIME: usize = 3;
const CORES_GIVEN: usize = 4;
const MEMORY_USED: usize = 6;
const CORES_ASKED: usize = 7;
const TIME_ASKED: usize = 8;
const MEMORY_ASKED: usize = 9;
const USER: usize = 11;

fn records(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(text.lines().map(str::trim));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with([';', '#']))
}

pub fn looks_like(text: &str) -> bool {
    records(text).next().is_some_and(|(_, line)| {
        line.split_whitespace().take_while(|field| field.parse::<f64>().is_ok()).count() > USER - 1
    })
}

pub fn jobs(text: &str) -> Result<Trace, Fault> {
    let mut trace = Trace::default();
    for (line, record) in records(text) {
        let fields: Vec<_> = record.split_whitespace().collect();
        if fields.len() < FIELDS {
            let cause = format!("has {} fields, and SWF has {FIELDS}", fields.len());
            return Err(Fault::at(line, cause));
        }
        let mut numbers = [0.0; USER];
        for (index, field) in fields[..USER].iter().enumerate() {
            let unreadable = || Fault::at(line, format!("field {} is not a number", index + 1));
            let number = field.parse().ok().filter(|number: &f64| number.is_finite());
            numbers[index] = number.ok_or_else(unreadable)?;
        }
        trace.add(job(numbers, fields[USER]));
    }
    Ok(trace)
}

fn job(numbers: [f64; USER], user: &str) -> Result<Job, Skip> {
    let span = |at: usize| (numbers[at] >= 0.0).then(|| Duration::from_secs(numbers[at] as u64));
    let either = |a: usize, b: usize| [numbers[a], numbers[b]].into_iter().find(|n| *n > 0.0);
    let cores = either(CORES_ASKED, CORES_GIVEN).ok_or(Skip::NoCpus)?;
    // Many logs record no memory at all, and their jobs are then limited by cores alone.
    let memory = either(MEMORY_ASKED, MEMORY_USED).unwrap_or(0.0) * cores / 1024.0;
    let request = Size::new(cores.ceil() as u32, memory.ceil() as u64, 0);
    let (submit, runtime) = (span(SUBMIT).ok_or(Skip::NoSubmit)?, span(RUNTIME));
    let mut job = Job::new(user.into(), request, submit, runtime.ok_or(Skip::NoRuntime)?);
    job.ask.limit = span(TIME_ASKED).filter(|limit| !limit.is_zero());
    job.waited = span(WAIT);
    Ok(job)
}
