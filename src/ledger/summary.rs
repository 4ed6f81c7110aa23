//! Adds up the records of a period.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{Costs, Ended, Outcome, Overasking, Record, Start};
use crate::pool::Grounds;
use crate::units::{Size, Time, UserName};

/// The lengths that a step of the series may have, and how many steps it should have at the most.
const STEPS_S: [i64; 5] = [600, 3600, 6 * 3600, 86_400, 7 * 86_400];
const MAX_STEPS: i64 = 100;

/// A forecast is not meant to tell shorter times apart.
const SHORTEST_S: u64 = 60;

/// The JSON of `report`. Keys are added without changing its format.
#[derive(Debug, Serialize)]
pub struct Summary {
    format: u32,
    /// The times of the first record and of the last. `None` if there is none.
    pub from: Option<Time>,
    pub to: Option<Time>,
    #[serde(flatten)]
    pub total: Tally,
    pub wait: Waits,
    /// Each has the most jobs first.
    pub by_user: Vec<ByUser>,
    pub by_size: Vec<BySize>,
    /// Those that ended in the period.
    pub reservations: BTreeMap<Outcome, u64>,
    /// Those that had not ended at the controller's last poll, whatever the period.
    pub reservations_open: usize,
    pub forecasts: Forecasts,
    /// The latest of each submitter's, those with the most jobs first.
    pub overasking: Vec<Overasking>,
    pub step_s: i64,
    pub series: Vec<Step>,
    /// Each served job's wait, ascending, and each forecast with what it took.
    #[serde(skip)]
    pub waits: Vec<u64>,
    #[serde(skip)]
    pub pairs: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub jobs_served: u64,
    pub jobs_backfilled: u64,
    pub jobs_passed: u64,
    #[serde(flatten)]
    pub costs: Costs,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub at: Time,
    #[serde(flatten)]
    pub tally: Tally,
}

/// Of some served jobs. The times are `None` if no job's wait is known.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Waits {
    pub jobs: u64,
    pub median_s: Option<u64>,
    pub max_s: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct ByUser {
    pub user: UserName,
    #[serde(flatten)]
    pub wait: Waits,
}

#[derive(Debug, Serialize)]
pub struct BySize {
    #[serde(flatten)]
    pub size: Size,
    #[serde(flatten)]
    pub wait: Waits,
}

/// Of the reservations whose room had to be waited for, and came.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Forecasts {
    pub reservations: usize,
    /// Ready in under half of the forecast time, in over twice that time, or between the two.
    pub early: usize,
    pub late: usize,
    pub close: usize,
    pub median_forecast_s: Option<u64>,
    pub median_took_s: Option<u64>,
}

impl Tally {
    pub fn add(&mut self, record: &Record) {
        match record {
            Record::Start(Start { grounds: Grounds::Served, .. }) => self.jobs_served += 1,
            Record::Start(Start { grounds: Grounds::Backfilled, .. }) => self.jobs_backfilled += 1,
            Record::Start(Start { grounds: Grounds::Passed, .. }) => self.jobs_passed += 1,
            Record::Span(span) => self.costs += span.costs,
            _ => {}
        }
    }
}

impl Waits {
    fn of(jobs: &[&Start]) -> Self {
        let waits = jobs.iter().filter_map(|it| it.waited_s);
        Self { jobs: jobs.len() as u64, max_s: waits.clone().max(), median_s: median(waits) }
    }
}

fn median(values: impl Iterator<Item = u64>) -> Option<u64> {
    let mut values: Vec<_> = values.collect();
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable(middle).1)
}

fn grouped<K: Ord>(jobs: &[&Start], key: impl Fn(&Start) -> K) -> impl Iterator<Item = (K, Waits)> {
    let mut groups = BTreeMap::<K, Vec<&Start>>::new();
    jobs.iter().for_each(|job| groups.entry(key(job)).or_default().push(job));
    let mut groups: Vec<_> =
        groups.into_iter().map(|(key, jobs)| (key, Waits::of(&jobs))).collect();
    groups.sort_by_key(|(_, wait)| Reverse(wait.jobs));
    groups.into_iter()
}

impl Forecasts {
    fn of(pairs: &[(u64, u64)]) -> Self {
        let exceeds = |long: u64, short: u64| long > short.max(SHORTEST_S).saturating_mul(2);
        let early = pairs.iter().filter(|(forecast, took)| exceeds(*forecast, *took)).count();
        let late = pairs.iter().filter(|(forecast, took)| exceeds(*took, *forecast)).count();
        Self {
            reservations: pairs.len(),
            early,
            late,
            close: pairs.len() - early - late,
            median_forecast_s: median(pairs.iter().map(|it| it.0)),
            median_took_s: median(pairs.iter().map(|it| it.1)),
        }
    }
}

impl Summary {
    pub fn of(records: &[Record], reservations_open: usize) -> Self {
        let mut reservations: BTreeMap<_, _> = Outcome::ALL.map(|(it, ..)| (it, 0)).into();
        let (mut served, mut pairs, mut overasking) = (Vec::new(), Vec::new(), BTreeMap::new());
        let mut total = Tally::default();
        for record in records {
            total.add(record);
            match record {
                Record::Start(job) if job.grounds == Grounds::Served => served.push(job),
                Record::Reservation(Ended { outcome, forecast_s, took_s, .. }) => {
                    *reservations.entry(*outcome).or_default() += 1;
                    pairs.extend(forecast_s.filter(|it| *it > 0).zip(*took_s));
                }
                Record::Overasking(it) => drop(overasking.insert(&it.user, it)),
                _ => {}
            }
        }
        let mut overasking: Vec<_> = overasking.into_values().cloned().collect();
        overasking.sort_by_key(|it| Reverse(it.jobs));
        let mut waits: Vec<_> = served.iter().filter_map(|it| it.waited_s).collect();
        waits.sort_unstable();
        let end = |record: &Record| match record {
            Record::Span(span) => Time(span.at.0.saturating_add_unsigned(span.costs.watched_s)),
            _ => record.at(),
        };
        let (from, to) = (records.iter().map(Record::at).min(), records.iter().map(end).max());
        let (step_s, series) =
            series(records, to.unwrap_or_default().0.saturating_sub(from.unwrap_or_default().0));
        Self {
            format: 1,
            from,
            to,
            total,
            wait: Waits::of(&served),
            by_user: grouped(&served, |it| it.user.clone())
                .map(|(user, wait)| ByUser { user, wait })
                .collect(),
            by_size: grouped(&served, |it| it.size)
                .map(|(size, wait)| BySize { size, wait })
                .collect(),
            reservations,
            reservations_open,
            forecasts: Forecasts::of(&pairs),
            overasking,
            step_s,
            series,
            waits,
            pairs,
        }
    }
}

/// Only the steps that have a record.
fn series(records: &[Record], length_s: i64) -> (i64, Vec<Step>) {
    let fits = |step: &i64| length_s / step <= MAX_STEPS;
    let step_s = STEPS_S.into_iter().find(fits).unwrap_or(STEPS_S[STEPS_S.len() - 1]);
    let mut steps = BTreeMap::<i64, Tally>::new();
    for record in records {
        steps.entry(record.at().0 / step_s * step_s).or_default().add(record);
    }
    (step_s, steps.into_iter().map(|(at, tally)| Step { at: Time(at), tally }).collect())
}
