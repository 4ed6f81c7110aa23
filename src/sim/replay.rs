//! One run of a workload under one strategy, and the way that runs share the cores.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use indicatif::ProgressBar;

use super::engine::{Counts, Engine, GroupUse, Pool};
use super::forecasts::ForecastErrors;
use super::inputs::Machine;
use super::steer::Steer;
use super::study::Study;
use crate::ledger::Record;
use crate::pool::{SlotKind, Terms};
use crate::units::{Size, Time};

/// A run's layouts are looked at this often between the first submission and the last. It is also
/// each run's share of the progress bar.
pub const SAMPLES: u64 = 240;

/// A pool in which nothing has run for this long will never start what is left. It is far longer
/// than any wait that a policy imposes.
const PATIENCE: Duration = Duration::from_secs(86_400);

#[derive(Debug)]
pub struct Replay {
    /// For each job, the seconds that it waited, if it started.
    pub waits: Vec<Option<u32>>,
    pub last_start: Time,
    pub counts: Counts,
    pub samples: Vec<Sample>,
    /// Up to the study's horizon.
    pub groups: Vec<GroupUse>,
    /// Where a controller made any.
    pub forecasts: Option<ForecastErrors>,
    /// Its ledger, where the study wants one.
    pub records: Vec<Record>,
}

/// The pool at one moment.
#[derive(Clone, Debug)]
pub struct Sample {
    pub at: Time,
    /// How many open slots there are of each size, dynamic ones included.
    pub slots: BTreeMap<Size, u32>,
    /// The nodes that are draining, closed or holding room.
    pub making_room: u32,
    pub large_waiting: usize,
}

impl Study {
    /// The end of the time over which core use is measured: the last submission. Where every job
    /// is submitted at once, it is the soonest that the pool could have run them all.
    pub fn horizon(&self) -> Time {
        let (first, last) = self.workload.span();
        if first < last {
            return last;
        }
        let runtimes = self.workload.jobs.iter().map(|job| job.runtime);
        let work = runtimes.clone().zip(self.requests());
        let work: f64 = work.map(|(span, size)| span.as_secs_f64() * f64::from(size.cpus.0)).sum();
        let packed = Duration::from_secs((work / f64::from(self.total().cpus.0)) as u64);
        first + runtimes.fold(packed, Duration::max)
    }

    /// Runs until every job has started that ever will.
    pub fn replay(
        &self,
        machines: &[Machine],
        steer: &mut impl Steer,
        bar: &ProgressBar,
    ) -> Replay {
        let pool =
            Pool::new(Engine::new(machines, self.workload.clone(), &self.policy, self.timings));
        pool.engine().set_negotiation(self.negotiation.clone());
        let first = self.workload.span().0;
        let length = self.horizon().since(first).as_secs();
        let moment = |index: u64| first + Duration::from_secs(length * index / (SAMPLES - 1));
        let mut moments = (0..SAMPLES).map(moment).peekable();
        let (mut samples, mut groups) = (Vec::new(), Vec::new());
        let mut wake = Some(first);
        loop {
            let mut engine = pool.engine();
            let over = engine.is_done() || engine.stalled_for() > PATIENCE;
            let next = match [wake, moments.peek().copied()].into_iter().flatten().min() {
                _ if over && moments.peek().is_none() => None,
                None => engine.next_event(),
                next => next,
            };
            let Some(now) = next else { break };
            engine.advance(now);
            while moments.next_if_eq(&now).is_some() {
                samples.push(self.sample(&engine));
                groups = engine.group_use();
                bar.inc(1);
            }
            drop(engine);
            if wake == Some(now) {
                wake = steer.steer(&pool);
            }
        }
        let engine = pool.engine();
        let starts = engine.starts.iter().map(|start| start.map(|start| start.at));
        let wait = |(start, job): (Option<Time>, &super::workload::Submission)| {
            Some(u32::try_from(start?.since(job.at).as_secs()).unwrap_or(u32::MAX))
        };
        Replay {
            forecasts: None,
            records: Vec::new(),
            waits: starts.clone().zip(&self.workload.jobs).map(wait).collect(),
            last_start: starts.flatten().max().unwrap_or(first),
            counts: engine.counts,
            samples,
            groups,
        }
    }

    /// What really happened, as far as the trace says. A job with no recorded wait has none here.
    pub fn recorded(&self) -> Replay {
        Replay {
            forecasts: None,
            records: Vec::new(),
            waits: self.workload.jobs.iter().map(|job| job.waited).collect(),
            last_start: self.workload.span().0,
            counts: Counts::default(),
            samples: Vec::new(),
            groups: Vec::new(),
        }
    }

    fn sample(&self, engine: &Engine) -> Sample {
        let large = engine.idle().filter(|(_, request, _)| self.is_large(*request));
        let mut sample = Sample {
            at: engine.now,
            slots: BTreeMap::new(),
            making_room: 0,
            large_waiting: large.map(|(.., count)| count).sum(),
        };
        for startd in &engine.nodes {
            let leased = matches!(
                startd.terms(engine.now),
                Some(Terms::Closed { .. } | Terms::ReservedRoom(_))
            );
            sample.making_room += u32::from(leased || startd.drain.is_some());
            let mut count = |size| *sample.slots.entry(size).or_default() += 1;
            let fixed = startd.slots.iter().filter(|slot| slot.kind == SlotKind::Static);
            fixed.filter(|slot| startd.is_open(slot)).for_each(|slot| count(slot.size));
            for claim in startd.claims() {
                let request = engine.workload.ask(claim.job).request;
                if startd.slots[claim.slot].kind != SlotKind::Static {
                    count(request);
                }
            }
        }
        sample
    }
}

/// Does the work for every item, on all the cores, and gives the results in the items' order.
pub fn spread<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let items = Mutex::new(items.into_iter().enumerate());
    let next = || items.lock().ok()?.next();
    let worker = || std::iter::from_fn(next).map(|(at, item)| (at, work(item))).collect::<Vec<_>>();
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        let joined = workers.into_iter().map(|worker| worker.join());
        joined
            .flat_map(|done| done.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}
