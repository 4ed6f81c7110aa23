//! Picks out of a queue's ads the jobs that want a slot.

use std::fmt;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::fields::Fields;
use crate::classad::Ad;
use crate::units::Time;

pub const IDLE: i64 = 1;
const HELD: i64 = 5;
/// The `HoldReasonCode` of a job that used more memory than it asked for.
const OVER_MEMORY: i64 = 34;
/// Scheduler, grid and local jobs run without a slot.
const SLOTLESS_UNIVERSES: [i64; 3] = [7, 9, 12];
/// MPI and parallel jobs need all their slots at once.
const PARALLEL_UNIVERSES: [i64; 2] = [8, 11];

/// How long a job has waited if its ad does not say: longer than any sensible `min_wait`.
const UNKNOWN_WAIT_S: i64 = 86_400;

/// A constraint that leaves out the jobs which [`read`] would pass over.
pub fn wanted() -> String {
    let universes = SLOTLESS_UNIVERSES.map(|universe| format!(" && JobUniverse =!= {universe}"));
    let held = format!("JobStatus == {HELD} && HoldReasonCode =?= {OVER_MEMORY}");
    format!("(JobStatus == {IDLE} || {held}){}", universes.concat())
}

/// Unique only within one schedd.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId(pub i64, pub i64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl JobId {
    /// The lowest and the highest of the jobs that an ad stands for.
    pub fn range(ad: &Ad) -> Option<(Self, Self)> {
        let parse = |text: &str| {
            let (cluster, proc) = text.split_once('.')?;
            Some(Self(cluster.parse().ok()?, proc.parse().ok()?))
        };
        if let Some(ids) = ad.text("JobIds") {
            return Some((parse(ids.split(' ').next()?)?, parse(ids.rsplit(' ').next()?)?));
        }
        let id = match ad.integer("ClusterId") {
            Some(cluster) => Self(cluster, ad.integer("ProcId").unwrap_or(0)),
            None => parse(ad.text("GlobalJobId")?.split('#').nth(1)?)?,
        };
        Some((id, id))
    }
}

/// How many jobs an ad stands for. A single job's own `JobCount` is its user's, and means nothing.
pub fn jobs_in(ad: &Ad) -> u32 {
    let grouped = || ad.get("JobIds").is_some() || ad.get("ProcId").is_none();
    ad.count("JobCount").filter(|_| grouped()).unwrap_or(1)
}

pub fn is_parallel(ad: &Ad) -> bool {
    ad.integer("JobUniverse").is_some_and(|universe| PARALLEL_UNIVERSES.contains(&universe))
}

/// An ad that stands for one or more idle jobs.
pub struct Idle<'a> {
    pub ad: &'a Ad,
    pub id: JobId,
    pub since: Time,
    /// The slots that it needs.
    pub count: u32,
    pub limit: Option<Duration>,
    /// For a parallel job, what tells it from every other: its schedd and cluster.
    pub gang: Option<String>,
}

#[derive(Default)]
pub struct Queue<'a> {
    pub idle: Vec<Idle<'a>>,
    pub held_over_memory: u32,
}

pub fn read(jobs: &[Ad], now: Time) -> Result<Queue<'_>, String> {
    let mut queue = Queue::default();
    let mut seen = FxHashSet::default();
    for ad in jobs {
        let id = JobId::range(ad).unwrap_or_default().0;
        let status = ad.integer("JobStatus").ok_or_else(|| no_status(ad, id))?;
        let over_memory = status == HELD && ad.integer("HoldReasonCode") == Some(OVER_MEMORY);
        let slotless = || SLOTLESS_UNIVERSES.contains(&ad.integer("JobUniverse").unwrap_or(0));
        // A negative proc is the ad of a cluster that makes its jobs late, and not itself a job.
        if (status != IDLE && !over_memory) || slotless() || id.1 < 0 {
            continue;
        }
        let global = ad.text("GlobalJobId");
        if global.clone().is_some_and(|global| !seen.insert((global, id.0, id.1))) {
            continue;
        }
        let mut count = jobs_in(ad);
        if over_memory {
            queue.held_over_memory = queue.held_over_memory.saturating_add(count);
            continue;
        }
        let gang = is_parallel(ad).then(|| {
            count = count.saturating_mul(ad.count("MinHosts").unwrap_or(1).max(1));
            let schedd = global.as_deref().and_then(|global| global.split('#').next());
            format!("{}#{}", schedd.unwrap_or_default(), id.0)
        });
        let since = ad.time("EnteredCurrentStatus").or_else(|| ad.time("QDate"));
        let since = since.unwrap_or(Time(now.0.saturating_sub(UNKNOWN_WAIT_S)));
        if count > 0 {
            queue.idle.push(Idle { ad, id, since, count, limit: ad.run_limit(), gang });
        }
    }
    Ok(queue)
}

fn no_status(ad: &Ad, id: JobId) -> String {
    if ad.get("AutoClusterId").is_some() && ad.get("JobCount").is_some() {
        "these ads lack JobStatus: `condor_q -autocluster` counts running and held jobs with the \
         idle ones. Use `condor_q -global -allusers -json`"
            .to_owned()
    } else if id == JobId::default() {
        "an ad has no usable JobStatus, so idle jobs cannot be told from others".to_owned()
    } else {
        format!("job {id} has no usable JobStatus: the dump is cut off, or it was left out")
    }
}
