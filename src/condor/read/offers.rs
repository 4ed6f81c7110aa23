//! Works out which idle jobs their schedd does not put to this pool's negotiator.
//!
//! A job is said not to be offered only where that is sure. An ad that stands for many jobs gives
//! just their lowest and highest ids, so a class is placed as early as it can be, and the jobs that
//! may be ahead of it as late.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::classes::Draft;
use super::fields::Fields;
use super::queue::{Idle, JobId, cohorts};
use crate::classad::Ad;
use crate::pool::{NotOffered, Unoffered};
use crate::units::{Time, UserName};

/// In a job's ad, the place of its schedd in [`super::Dump::schedds`]. The poller sets it.
pub const SCHEDD: &str = "SlotwrightSchedd";

/// A schedd offers a submitter's jobs by these, highest first, and then by id.
const PRIORITIES: [&str; 5] =
    ["PreJobPrio1", "PreJobPrio2", "JobPrio", "PostJobPrio1", "PostJobPrio2"];
const JOB_PRIO: usize = 2;

/// What else is read here in a job's ad.
const CONDITIONS: [&str; 2] = ["JobCoolDownExpiration", "FlockTo"];

pub fn attributes() -> impl Iterator<Item = &'static str> {
    PRIORITIES.into_iter().chain(CONDITIONS)
}

/// What limits the jobs that one schedd offers. Whatever is not known limits nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedd {
    pub max_running: Option<u32>,
    pub running: u32,
    /// The most of one submitter's jobs that it offers in a cycle.
    pub per_submitter: Option<u32>,
    /// The users who run as many jobs as their record allows, with that number.
    pub full_users: BTreeMap<UserName, u32>,
    pub flocking: Option<Flocking>,
}

/// A schedd of another pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flocking {
    /// What it calls this pool.
    pub pool: String,
    /// The submitters for whom it asks this pool for slots, as [`bare`] names them.
    pub submitters: BTreeSet<String>,
    /// `FLOCK_BY_DEFAULT` is off, so only jobs that name a pool flock.
    pub on_request: bool,
}

/// A submitter's name without its domain, which the schedd may choose otherwise than the job.
pub fn bare(submitter: &str) -> String {
    submitter.split('@').next().unwrap_or_default().to_lowercase()
}

impl Schedd {
    /// How many of a submitter's jobs it offers in a cycle, and the setting that says so.
    fn window(&self) -> Option<(u32, &'static str)> {
        let left = self.max_running.map(|most| most.saturating_sub(self.running));
        let left = left.map(|left| (left, "MAX_JOBS_RUNNING"));
        let own = self.per_submitter.map(|most| (most, "MAX_CONCURRENT_UPLOADS_PER_USER"));
        left.into_iter().chain(own).min()
    }

    /// Why a job is not offered, wherever it stands in the queue.
    fn withholds(&self, job: &Idle, submitter: &UserName) -> Option<NotOffered> {
        if self.flocking.as_ref().is_some_and(|it| !it.includes(job, submitter)) {
            return Some(NotOffered::NotFlocking);
        }
        let user = job.ad.text("User").filter(|_| !self.full_users.is_empty());
        if let Some(&most) = user.and_then(|user| self.full_users.get(&(*user).into())) {
            return Some(NotOffered::UserFull { most });
        }
        let most = self.max_running.filter(|most| self.running >= *most)?;
        Some(NotOffered::ScheddFull { most })
    }
}

impl Flocking {
    fn includes(&self, job: &Idle, submitter: &UserName) -> bool {
        let asked = job.ad.text("FlockTo").unwrap_or_default();
        let names_us = asked.split([',', ' ']).any(|name| name.eq_ignore_ascii_case(&self.pool));
        self.submitters.contains(&bare(submitter.as_str())) && (names_us || !self.on_request)
    }
}

/// A place in a submitter's queue.
type Place = (Reverse<[i64; PRIORITIES.len()]>, JobId);

/// Jobs of one class, with ids from `first` to `last`.
struct Run {
    class: usize,
    priorities: [i64; PRIORITIES.len()],
    first: JobId,
    last: JobId,
    count: u32,
}

/// Sets `unoffered` in each class. `idle` is what the drafts' members point into.
pub fn mark(drafts: &mut [Draft], idle: &[Idle], schedds: &[Schedd], now: Time) {
    let mut queues = FxHashMap::<(usize, UserName), Vec<Run>>::default();
    for (class, draft) in drafts.iter_mut().enumerate() {
        for job in draft.members.iter().map(|member| &idle[*member]) {
            let place = (!schedds.is_empty()).then(|| job.ad.count(SCHEDD)).flatten();
            let schedd =
                place.and_then(|place| Some((place as usize, schedds.get(place as usize)?)));
            let cooling = job.ad.time("JobCoolDownExpiration").filter(|until| *until >= now);
            let why = (cooling.map(|until| NotOffered::CoolingDown { until, now }))
                .or_else(|| schedd?.1.withholds(job, &draft.class.user));
            // The dedicated scheduler negotiates for parallel jobs, as a submitter of its own.
            match (why, schedd.filter(|_| job.gang.is_none())) {
                (Some(why), _) => {
                    let jobs = job.arrivals.iter().map(|it| it.1).fold(0, u32::saturating_add);
                    add(&mut draft.class.unoffered, jobs, || why);
                }
                (None, Some((place, _))) => {
                    let queue = queues.entry((place, draft.class.user.clone())).or_default();
                    queue.extend(runs(class, job.ad));
                }
                (None, None) => {}
            }
        }
    }
    let mut queues: Vec<_> = queues.into_iter().collect();
    queues.sort_by(|a, b| a.0.cmp(&b.0));
    for ((place, _), runs) in queues {
        let Some((window, knob)) = schedds[place].window() else { continue };
        let highest = runs.iter().map(|run| run.priorities[JOB_PRIO]).max().unwrap_or(0);
        for (run, ahead) in behind(&runs, window) {
            let (job, priority) = (run.first.to_string(), highest.saturating_add(1));
            let why = || NotOffered::Behind { job, ahead, window, knob, priority };
            add(&mut drafts[run.class].class.unoffered, run.count, why);
        }
    }
}

fn add(unoffered: &mut Option<Unoffered>, jobs: u32, why: impl FnOnce() -> NotOffered) {
    let all = unoffered.get_or_insert_with(|| Unoffered { jobs: 0, why: why() });
    all.jobs = all.jobs.saturating_add(jobs);
}

fn runs(class: usize, ad: &Ad) -> impl Iterator<Item = Run> {
    let priorities = PRIORITIES.map(|name| ad.integer(name).unwrap_or(0));
    let run = move |(first, last, count)| Run { class, priorities, first, last, count };
    cohorts(ad).into_iter().map(run)
}

/// The runs that have `window` or more jobs of other classes ahead of them, and how many. Those of
/// its own class do not count, since the room that is made for it lets them go too.
fn behind(runs: &[Run], window: u32) -> Vec<(&Run, u64)> {
    if runs.iter().map(|run| u64::from(run.count)).sum::<u64>() <= window.into() {
        return Vec::new();
    }
    // Each is a place, the jobs that are surely ahead of all that follows it, and their run.
    let mut marks: Vec<(Place, u32, usize)> = Vec::new();
    for (at, run) in runs.iter().enumerate() {
        let place = |id| (Reverse(run.priorities), id);
        let latest = |after: u32| place(JobId(run.last.0, run.last.1.saturating_sub(after.into())));
        let head = run.count.min(window);
        let parts = [(latest(run.count - head), head), (latest(0), run.count - head)];
        marks.push((place(run.first), 0, at));
        marks
            .extend(parts.into_iter().filter(|it| it.1 > 0).map(|(place, jobs)| (place, jobs, at)));
    }
    marks.sort_unstable();
    let (mut all, mut of_class, mut behind) = (0, FxHashMap::<usize, u64>::default(), Vec::new());
    for (_, jobs, at) in marks {
        let own = of_class.entry(runs[at].class).or_default();
        if jobs == 0 && all - *own >= window.into() {
            behind.push((&runs[at], all));
        }
        (all, *own) = (all + u64::from(jobs), *own + u64::from(jobs));
    }
    behind
}
