//! Picks out of a queue's ads the jobs that want a slot.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::fields::Fields;
use super::marks::Marks;
use crate::classad::{Ad, Expr, Value};
use crate::units::{NodeName, Time};

pub const IDLE: i64 = 1;
pub const HELD: i64 = 5;
/// Running, sending its output, and suspended.
const ON_A_NODE: [i64; 3] = [2, 6, 7];
/// The `HoldReasonCode` of a job that used more memory than it asked for.
pub const OVER_MEMORY: i64 = 34;
/// Scheduler, grid and local jobs run without a slot.
pub const SLOTLESS_UNIVERSES: [i64; 3] = [7, 9, 12];
/// MPI and parallel jobs need all their slots at once.
const PARALLEL_UNIVERSES: [i64; 2] = [8, 11];

/// In an ad that stands for jobs of many ages: each time and its count, in one list, oldest first.
pub const ARRIVALS: &str = "SlotwrightArrivals";

/// Beside each of those times: the cluster and proc of the first job, and then of the last.
pub const COHORT_IDS: &str = "SlotwrightCohortIds";

/// A job that has one of these, other than as false, exits to checkpoint and is then started again.
pub const CHECKPOINTS: [&str; 3] =
    ["SuccessCheckpointExitCode", "WantFTOnCheckpoint", "WantCheckpointSignal"];

/// How long a job has waited if its ad does not say: longer than any sensible `min_wait`.
const UNKNOWN_WAIT_S: i64 = 86_400;

/// A constraint that leaves out the jobs which [`read`] would pass over.
pub fn wanted() -> String {
    let universes = SLOTLESS_UNIVERSES.map(|universe| format!(" && JobUniverse =!= {universe}"));
    let held = format!("JobStatus == {HELD} && HoldReasonCode =?= {OVER_MEMORY}");
    format!("(JobStatus == {IDLE} || {held}){}", universes.concat())
}

/// A constraint for the jobs that are on a node and checkpoint themselves.
pub fn checkpointing() -> String {
    let statuses = ON_A_NODE.map(|status| format!("JobStatus == {status}")).join(" || ");
    let marks = CHECKPOINTS.map(|name| format!("({name} ?: false) =!= false")).join(" || ");
    format!("({statuses}) && ({marks})")
}

fn checkpoints(ad: &Ad) -> bool {
    CHECKPOINTS.iter().any(|name| !matches!(ad.value(name), Value::Undefined | Value::Bool(false)))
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
        if let Some(ids) = ad.text("JobIds").filter(|_| is_group(ad)) {
            return Some((parse(ids.split(' ').next()?)?, parse(ids.rsplit(' ').next()?)?));
        }
        let id = match ad.integer("ClusterId") {
            Some(cluster) => Self(cluster, ad.integer("ProcId").unwrap_or(0)),
            None => parse(ad.text("GlobalJobId")?.split('#').nth(1)?)?,
        };
        Some((id, id))
    }
}

/// What a single job's ad says of a group was put there by its user, and means nothing.
fn is_group(ad: &Ad) -> bool {
    ad.get("ProcId").is_none() || ad.get("ClusterId").is_none()
}

/// How many jobs an ad from a schedd stands for.
pub fn jobs_in(ad: &Ad) -> u32 {
    ad.count("JobCount").filter(|_| is_group(ad)).unwrap_or(1)
}

/// When the jobs that an ad stands for became idle.
fn arrivals(ad: &Ad, now: Time) -> Vec<(Time, u32)> {
    if let Value::List(list) = ad.value(ARRIVALS)
        && is_group(ad)
    {
        let pair = |pair: &[Value]| {
            Some((Time(pair[0].as_i64()?), pair.get(1)?.as_i64()?.try_into().ok()?))
        };
        return list.chunks(2).filter_map(pair).collect();
    }
    let since = ad.time("EnteredCurrentStatus").or_else(|| ad.time("QDate"));
    vec![(since.unwrap_or(Time(now.0.saturating_sub(UNKNOWN_WAIT_S))), jobs_in(ad))]
}

/// The jobs that an ad stands for, in parts: each with its first id, its last, and their number.
pub fn cohorts(ad: &Ad) -> Vec<(JobId, JobId, u32)> {
    if let (Value::List(ids), true) = (ad.value(COHORT_IDS), is_group(ad)) {
        let id = |pair: &[Value]| Some(JobId(pair.first()?.as_i64()?, pair.get(1)?.as_i64()?));
        let cohort = |(ids, (_, count)): (&[Value], _)| Some((id(ids)?, id(ids.get(2..)?)?, count));
        return ids.chunks(4).zip(arrivals(ad, Time(0))).filter_map(cohort).collect();
    }
    JobId::range(ad).map(|(first, last)| (first, last, jobs_in(ad))).into_iter().collect()
}

/// Who pays for the work that a job causes. A schedd lets no one claim another's `Owner`.
pub fn owner(ad: &Ad) -> Arc<str> {
    let written = |name| ad.get(name).and_then(Expr::as_literal);
    match written("Owner").or_else(|| written("User")) {
        Some(Value::Str(owner)) => owner,
        _ => Arc::default(),
    }
}

pub fn is_parallel(ad: &Ad) -> bool {
    ad.integer("JobUniverse").is_some_and(|universe| PARALLEL_UNIVERSES.contains(&universe))
}

/// An ad that stands for one or more idle jobs.
pub struct Idle<'a> {
    pub ad: &'a Ad,
    pub id: JobId,
    /// The slots needed since each time, oldest first. Never empty.
    pub arrivals: Vec<(Time, u32)>,
    pub limit: Option<Duration>,
    /// For a parallel job, what tells it from every other: its schedd and cluster.
    pub gang: Option<String>,
    pub checkpoints: bool,
    pub marks: Marks,
}

#[derive(Default)]
pub struct Queue<'a> {
    pub idle: Vec<Idle<'a>>,
    pub held_over_memory: u32,
    /// The names that a node may have if a job that checkpoints itself runs on it.
    pub checkpointing: BTreeSet<NodeName>,
}

/// `jobs` have been screened, so one without a status has been set aside.
pub fn read(jobs: &[Ad], now: Time) -> Queue<'_> {
    let mut queue = Queue::default();
    let mut seen = FxHashSet::default();
    for ad in jobs {
        let id = JobId::range(ad).unwrap_or_default().0;
        let status = ad.integer("JobStatus").unwrap_or(IDLE);
        if ON_A_NODE.contains(&status)
            && checkpoints(ad)
            && let Some(slot) = ad.text("RemoteHost")
        {
            let names = [Some(&*slot), slot.split_once('@').map(|(_, node)| node)];
            queue.checkpointing.extend(names.into_iter().flatten().map(NodeName::from));
        }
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
        let mut arrivals = arrivals(ad, now);
        arrivals.retain(|(_, count)| *count > 0);
        if over_memory {
            let counts = arrivals.iter().map(|(_, count)| *count);
            queue.held_over_memory = counts.fold(queue.held_over_memory, u32::saturating_add);
            continue;
        }
        let gang = is_parallel(ad).then(|| {
            let hosts = ad.count("MinHosts").unwrap_or(1).max(1);
            arrivals.iter_mut().for_each(|(_, count)| *count = count.saturating_mul(hosts));
            let schedd = global.as_deref().and_then(|global| global.split('#').next());
            format!("{}#{}", schedd.unwrap_or_default(), id.0)
        });
        if !arrivals.is_empty() {
            let (limit, checkpoints) = (ad.run_limit(), checkpoints(ad));
            let marks = Marks::default();
            queue.idle.push(Idle { ad, id, arrivals, limit, gang, checkpoints, marks });
        }
    }
    queue
}

/// Why a file in which no job has a status is refused.
pub fn no_status(ad: &Ad) -> String {
    let id = JobId::range(ad).unwrap_or_default().0;
    if ad.get("AutoClusterId").is_some() && ad.get("JobCount").is_some() {
        "these ads lack JobStatus: `condor_q -autocluster` counts running and held jobs with the \
         idle ones. Use `condor_q -global -allusers -json`"
            .to_owned()
    } else if id == JobId::default() {
        "an ad has no usable JobStatus, so idle jobs cannot be told from others".to_owned()
    } else {
        format!("job {id} has no usable JobStatus: it is missing or is not a number")
    }
}
