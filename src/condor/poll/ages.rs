//! Remembers when a schedd's jobs became idle, so that it need not be asked for each job's time.
//!
//! Grouping by time gives one ad for each job where jobs were submitted one by one. But the jobs
//! that were idle before some instant can only leave, so once their times are known it is enough
//! to ask how many of each group remain.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::classad::{Ad, Expr, Name, Value};
use crate::condor::read::{ARRIVALS, COHORT_IDS, JobId, jobs_in};
use crate::units::Time;

pub const SINCE: &str = "EnteredCurrentStatus";

/// Up to this many ads, one exact query costs the schedd less than two.
const FEW_ADS: usize = 1000;

/// A job is stamped when its submission starts and seen when it ends, so those stamped this close
/// to the newest are asked for afresh.
const SETTLING_S: i64 = 60;

/// Jobs of one group that became idle in the same second.
#[derive(Clone, Copy)]
struct Cohort {
    since: Time,
    count: u32,
    first: JobId,
    last: JobId,
}

/// One schedd's jobs.
#[derive(Default)]
pub struct Ages {
    /// Oldest first, and never empty.
    groups: FxHashMap<Ad, Vec<Cohort>>,
    /// Ads whose expressions read the time, so that no two times can share one, or that have no
    /// usable time.
    apart: Vec<Ad>,
}

/// The ad without what the schedd adds, and without the time.
fn group_of(ad: &Ad) -> Ad {
    let added = ["Id", "JobCount", "JobIds", SINCE].map(Into::into);
    ad.iter().filter(|(name, _)| !added.contains(name)).map(|(n, e)| (n, e.clone())).collect()
}

impl Ages {
    /// `timed` is a whole queue, grouped with its times. `None` if remembering would save little.
    pub fn of(timed: &[Ad]) -> Option<Self> {
        let ages = (timed.len() > FEW_ADS).then(|| Self::default().with(timed))??;
        (timed.len() > 2 * (ages.groups.len() + ages.apart.len())).then_some(ages)
    }

    /// The jobs that became idle before this are all known.
    pub fn settled(&self) -> Time {
        let newest = self.groups.values().filter_map(|cohorts| Some(cohorts.last()?.since)).max();
        // One clock set wrong must not put the jobs that are still to come among the old.
        Time(newest.unwrap_or_default().min(Time::now()).0 - SETTLING_S)
    }

    /// The queue as it is now. `old` is the jobs from before `settled`, grouped without their
    /// times, and `new` the others, with them. `None` if a group has grown, as by `condor_qedit`.
    pub fn update(&self, settled: Time, old: Vec<Ad>, mut new: Vec<Ad>) -> Option<Self> {
        let mut ages = Self::default();
        for ad in old {
            // The schedd gives the time anyway where an expression reads it.
            if ad.get(SINCE).is_some() {
                new.push(ad);
                continue;
            }
            let (group, (first, last)) = (group_of(&ad), JobId::range(&ad)?);
            let known = self.groups.get(&group)?;
            let known = &known[..known.partition_point(|cohort| cohort.since < settled)];
            ages.groups.insert(group, remaining(known, jobs_in(&ad), first, last)?);
        }
        ages.with(&new)
    }

    fn with(mut self, timed: &[Ad]) -> Option<Self> {
        let since = Name::new(SINCE);
        let reads_time =
            |(_, expr): (Name, &Expr)| expr.references().iter().any(|it| it.1 == since);
        for ad in timed {
            let (first, last) = JobId::range(ad)?;
            // Its user may have written anything there. The schedd sends such a job anew each time.
            let written = ad.get(SINCE).map_or(Some(Value::Int(1)), Expr::as_literal);
            let Some(Value::Int(time @ 1..)) = written else {
                self.apart.push(ad.clone());
                continue;
            };
            let cohort = Cohort { since: Time(time), count: jobs_in(ad), first, last };
            match self.groups.entry(group_of(ad)) {
                Entry::Vacant(new) if new.key().iter().any(reads_time) => {
                    self.apart.push(ad.clone())
                }
                entry => entry.or_default().push(cohort),
            }
        }
        self.groups.retain(|_, cohorts| !cohorts.is_empty());
        self.groups.values_mut().for_each(|cohorts| cohorts.sort_by_key(|cohort| cohort.since));
        Some(self)
    }

    /// One ad for each group, with the id of its oldest job and the times of all.
    pub fn ads(&self) -> Vec<Ad> {
        let ad = |(group, cohorts): (&Ad, &Vec<Cohort>)| {
            let mut ad = group.clone();
            let pairs = cohorts.iter().flat_map(|cohort| [cohort.since.0, cohort.count.into()]);
            ad.set(ARRIVALS, pairs.map(Value::Int).collect::<Value>());
            let ids = cohorts.iter().flat_map(|it| [it.first.0, it.first.1, it.last.0, it.last.1]);
            ad.set(COHORT_IDS, ids.map(Value::Int).collect::<Value>());
            ad.set("JobIds", cohorts[0].first.to_string().as_str());
            ad
        };
        self.groups.iter().map(ad).chain(self.apart.iter().cloned()).collect()
    }
}

/// Which of `known` are the `count` jobs that are left, the lowest and highest being given.
///
/// Of those between, the oldest are taken to have gone. That is exact when jobs start in order,
/// and otherwise makes none seem to have waited longer than it has.
fn remaining(known: &[Cohort], count: u32, first: JobId, last: JobId) -> Option<Vec<Cohort>> {
    let mut left: Vec<Cohort> = (known.iter())
        .filter(|cohort| cohort.last >= first && cohort.first <= last)
        .map(|c| Cohort { first: c.first.max(first), last: c.last.min(last), ..*c })
        .collect();
    let total: u64 = left.iter().map(|cohort| u64::from(cohort.count)).sum();
    let mut gone = total.checked_sub(count.into())?;
    let mut first_kept = false;
    for cohort in &mut left {
        let keep = cohort.first == first && !std::mem::replace(&mut first_kept, true);
        let taken = gone.min(cohort.count.saturating_sub(keep.into()).into());
        cohort.count -= taken as u32;
        gone -= taken;
    }
    left.retain(|cohort| cohort.count > 0);
    Some(left)
}
