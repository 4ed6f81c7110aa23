//! Finds one job by its id, and says what part it has in the queue.

use std::fmt;

use super::read::{self, Dump, DumpError, Fields, JobId, OVER_MEMORY, why_set_aside};
use super::tools::Tools;
use crate::classad::{Ad, Wrapping, read_expected};
use crate::pool::{ClassKey, PoolError};

/// `cluster.proc`, or a cluster alone for its first job.
#[derive(Clone, Copy, Debug)]
pub struct JobRef {
    cluster: i64,
    process: Option<i64>,
}

pub enum Standing {
    /// With its owner.
    Idle(ClassKey, std::sync::Arc<str>),
    /// Why it is not demand.
    Other(&'static str),
}

impl JobRef {
    pub fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.parse::<u32>().ok().map(i64::from);
        match text.split_once('.') {
            Some((cluster, process)) => {
                Some(Self { cluster: number(cluster)?, process: Some(number(process)?) })
            }
            None => Some(Self { cluster: number(text)?, process: None }),
        }
    }

    /// Whether the ad is this very job's.
    pub fn is(self, ad: &Ad) -> bool {
        (ad.integer("ClusterId"), ad.integer("ProcId"))
            == (Some(self.cluster), self.process.or(Some(0)))
    }

    /// Each schedd numbers its own jobs, so there may be several. An idle one is preferred.
    pub fn among(self, ads: &[Ad]) -> Option<Ad> {
        let is_it = |ad: &&Ad| {
            ad.integer("ClusterId") == Some(self.cluster)
                && self.process.is_none_or(|process| ad.integer("ProcId") == Some(process))
        };
        // A group that was set aside is all that there is to know of its jobs.
        let id = JobId(self.cluster, self.process.unwrap_or(0));
        let covers = |(first, last): (JobId, JobId)| first <= id && id <= last && first.0 == last.0;
        let is_it = |ad: &&Ad| {
            is_it(ad) || (why_set_aside(ad).is_some() && JobId::range(ad).is_some_and(covers))
        };
        ads.iter().filter(is_it).min_by_key(|ad| ad.integer("JobStatus")).cloned()
    }

    /// Each schedd's job with this id.
    pub async fn fetch(self, tools: &Tools) -> Result<Vec<Ad>, PoolError> {
        let id = self.to_string();
        let reply = tools.ask("condor_q", &["-global", "-allusers", "-json", &id]).await?;
        let ads = read_expected(&reply[..], "condor_q", read::expect_jobs(Wrapping::Bare));
        ads.map_err(|error| PoolError(error.to_string()))
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        JobId(self.cluster, self.process.unwrap_or(0)).fmt(f)
    }
}

/// A job's class follows from the job and the slots alone, so a queue of one gives its key.
pub fn standing(job: Ad, pool: &Dump) -> Result<Standing, DumpError> {
    let other = match job.integer("JobStatus") {
        Some(2 | 6) => "is running",
        Some(3) => "has been removed",
        Some(4) => "has completed",
        Some(5) if job.integer("HoldReasonCode") == Some(OVER_MEMORY) => {
            "is on hold for using more memory than it asked for; raise its RequestMemory and \
             release it"
        }
        Some(5) => "is on hold",
        Some(7) => "is suspended",
        _ => "is in a universe that takes no slot",
    };
    let (slots, now) = (pool.slots.clone(), Some(pool.now()));
    let (rules, instructions) = (pool.rules.clone(), pool.instructions.clone());
    let alone =
        Dump { slots, jobs: vec![job], now, live: true, rules, instructions, ..Dump::default() };
    let alone = read::snapshot(alone)?;
    Ok(alone
        .classes
        .first()
        .map_or(Standing::Other(other), |class| Standing::Idle(class.key, class.owner.clone())))
}
