//! Remembers when a schedd's jobs became idle, so that it need not be asked for each job's time.
//!
//! Grouping by time gives one ad for each job where jobs were submitted one by one. But the jobs
//! that were idle before some instant can only leave, so once their times are known it is enough
//! to ask how many of each group remain.

use rustc_hash::FxHashMap;

use crate::classad::Ad;
use crate::condor::read::{Fields, JobId, jobs_in};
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

pub struct Ages {
    /// Only jobs that became idle before this are remembered.
    pub before: Time,
    /// Oldest first.
    groups: FxHashMap<Ad, Vec<Cohort>>,
}

/// The ad without what the schedd adds, and without the time.
fn group_of(ad: &Ad) -> Ad {
    let added = ["Id", "JobCount", "JobIds", SINCE].map(Into::into);
    ad.iter().filter(|(name, _)| !added.contains(name)).map(|(n, e)| (n, e.clone())).collect()
}

impl Ages {
    /// `timed` is a whole queue, grouped with its times. `None` if remembering would save little.
    pub fn of(timed: &[Ad]) -> Option<Self> {
        if timed.len() <= FEW_ADS {
            return None;
        }
        let newest = timed.iter().filter_map(|ad| ad.time(SINCE)).max()?;
        // One clock set wrong must not put the jobs that are still to come among the old.
        let before = Time(newest.min(Time::now()).0 - SETTLING_S);
        let mut groups = FxHashMap::<Ad, Vec<Cohort>>::default();
        for ad in timed {
            let (since, (first, last)) = (ad.time(SINCE)?, JobId::range(ad)?);
            if since < before {
                let cohort = Cohort { since, count: jobs_in(ad), first, last };
                groups.entry(group_of(ad)).or_default().push(cohort);
            }
        }
        groups.values_mut().for_each(|cohorts| cohorts.sort_unstable_by_key(|c| c.since));
        let cohorts: usize = groups.values().map(Vec::len).sum();
        (cohorts > 2 * groups.len()).then_some(Self { before, groups })
    }

    /// Gives their times to `counted`, the jobs from before [`Ages::before`] grouped without them.
    /// `None` if a group has grown, as after a `condor_qedit`.
    pub fn date(&self, counted: Vec<Ad>) -> Option<Vec<Ad>> {
        let mut timed = Vec::new();
        for ad in counted {
            // The schedd gives the time anyway where an expression refers to it.
            if ad.get(SINCE).is_some() {
                timed.push(ad);
                continue;
            }
            let (first, last) = JobId::range(&ad)?;
            let cohorts = remaining(self.groups.get(&group_of(&ad))?, jobs_in(&ad), first, last)?;
            let group = std::sync::Arc::new(ad);
            timed.extend(cohorts.into_iter().map(|cohort| {
                let mut ad = Ad::over(group.clone());
                ad.set(SINCE, cohort.since.0);
                ad.set("JobCount", i64::from(cohort.count));
                ad.set("JobIds", format!("{} {}", cohort.first, cohort.last).as_str());
                ad
            }));
        }
        Some(timed)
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
