//! How long running jobs have left, learned from the ones that were seen to end.
//!
//! It is a life table. For each user, declared limit and size, and each band of age, it counts the jobs
//! that were watched and how many ended. Their ratio is the chance of ending at that age. Jobs that are
//! still running count as well, so that the short ones, which end first, do not skew it.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::punctuality::{OVERRUN_RATIO, Punctuality};
use super::requests::Requests;
use crate::pool::{FinishedJob, Node, RunningJob, Snapshot};
use crate::units::{Size, Time, UserName};

/// Ages and horizons are taken in bands that double: 2 s, 4 s, and so on to half a year.
pub const BANDS: usize = 24;

/// The end of a band, in seconds.
pub fn band_end(band: usize) -> f32 {
    (2_u32 << band) as f32
}

fn band_start(band: usize) -> f32 {
    if band == 0 { 0.0 } else { band_end(band - 1) }
}

fn band_of(age: Duration) -> usize {
    (age.as_secs().max(1).ilog2() as usize).min(BANDS - 1)
}

/// A request's cores, memory and GPUs, each to within a factor of two.
type Shape = [u32; 3];

fn shape_of(job: &RunningJob) -> Shape {
    job.request.amounts().map(u64::leading_zeros)
}

/// With nothing seen, a job is expected to run for as long again as it has, plus this many seconds.
const UNSEEN_EXTRA: f32 = 3600.0;
/// Where it declares a limit, plus about this part of the limit instead.
const UNSEEN_PART_OF_LIMIT: f32 = 0.25;
/// In each band, the broader estimate weighs as much as this many jobs that were watched through it.
const PRIOR_JOBS: f32 = 2.0;
/// Counts are halved at this many endings, so that a user's new habits outweigh the old.
const MEMORY_ENDINGS: f32 = 20_000.0;
/// Bounds the memory in a pool where every job declares another limit.
const MAX_MODELS: usize = 2_000;
/// Estimates are worked out afresh after this many looks, or when the endings grow by a tenth.
const LOOKS_PER_REFRESH: u32 = 24;

/// A job is taken to be as short as this part of its like have been.
pub const LIKELY: f32 = 0.8;
/// A user's own jobs are called short only after so many have been seen to end.
const TELLING_ENDINGS: f32 = 4.0;

/// What is expected of a running job.
#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    /// The chance that it has ended by the end of each band from now.
    pub ended: [f32; BANDS],
    pub mean_seconds: f32,
}

#[derive(Default)]
struct Model {
    endings: [f32; BANDS],
    /// The time watched. A job that ends counts to the end of its band.
    seconds: [f32; BANDS],
    /// The endings that `outlooks` rest on.
    basis: f32,
    outlooks: [OnceCell<Box<Outlook>>; BANDS],
}

#[derive(Default)]
pub struct RuntimeModel {
    /// Everyone's jobs, by the band of their limit.
    by_limit: FxHashMap<Option<usize>, Model>,
    by_user: FxHashMap<(UserName, Option<Duration>), Model>,
    by_shape: FxHashMap<(UserName, Option<Duration>, Shape), Model>,
    /// Holds the outlooks of jobs whose like has not been seen: with no limit, then by its band.
    unseen: Box<[Model; BANDS + 1]>,
    punctuality: FxHashMap<UserName, Punctuality>,
    /// Of the jobs that have ended.
    requests: Requests,
    /// As of the last look.
    median: Option<Size>,
    last: Option<(Time, Vec<Arc<Node>>)>,
    looks: u32,
    /// The time for which no job has been counted: from an earlier run's last look to this one's first.
    unwatched: (Option<Time>, Option<Time>),
}

/// All that a [`RuntimeModel`] has seen, as the state file has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    by_limit: Vec<(Option<usize>, Counts)>,
    /// The limit is in seconds.
    by_user: Vec<(UserName, Option<u64>, Counts)>,
    #[serde(default)]
    by_shape: Vec<(UserName, Option<u64>, Shape, Counts)>,
    #[serde(default)]
    punctuality: Vec<(UserName, Punctuality)>,
    #[serde(default)]
    requests: Requests,
    /// The last look.
    #[serde(default)]
    until: Option<Time>,
}

/// For each band of age, the endings and the seconds watched.
type Counts = [(u32, u64); BANDS];

impl From<&Evidence> for RuntimeModel {
    fn from(evidence: &Evidence) -> Self {
        let Evidence { by_limit, by_user, by_shape, punctuality, requests, until } = evidence;
        let model = |counts: &Counts| Model {
            endings: counts.map(|(endings, _)| endings as f32),
            seconds: counts.map(|(_, seconds)| seconds as f32),
            ..Model::default()
        };
        let by_limit = by_limit.iter().map(|(limit, counts)| (*limit, model(counts))).collect();
        let by_user = by_user.iter().map(|(user, limit, counts)| {
            ((user.clone(), limit.map(Duration::from_secs)), model(counts))
        });
        let by_shape = by_shape.iter().map(|(user, limit, shape, counts)| {
            ((user.clone(), limit.map(Duration::from_secs), *shape), model(counts))
        });
        let punctuality = punctuality.iter().cloned().collect();
        Self {
            by_limit,
            by_user: by_user.collect(),
            by_shape: by_shape.collect(),
            punctuality,
            requests: requests.clone(),
            unwatched: (*until, None),
            ..Self::default()
        }
    }
}

impl RuntimeModel {
    pub fn evidence(&self) -> Evidence {
        let counts = |it: &Model| -> Counts {
            std::array::from_fn(|band| (it.endings[band].round() as u32, it.seconds[band] as u64))
        };
        let by_limit = self.by_limit.iter().map(|(limit, model)| (*limit, counts(model))).collect();
        let by_user = self.by_user.iter().map(|((user, limit), model)| {
            (user.clone(), limit.map(|it| it.as_secs()), counts(model))
        });
        let by_shape = self.by_shape.iter().map(|((user, limit, shape), model)| {
            (user.clone(), limit.map(|it| it.as_secs()), *shape, counts(model))
        });
        let (by_user, by_shape) = (by_user.collect(), by_shape.collect());
        let punctuality = self.punctuality.iter().map(|(user, it)| (user.clone(), *it)).collect();
        let until = self.last.as_ref().map(|(at, _)| *at).or(self.unwatched.0);
        let requests = self.requests.clone();
        Evidence { by_limit, by_user, by_shape, punctuality, requests, until }
    }

    /// Counts the jobs in the schedds' histories that ended while no controller was watching.
    fn recall(&mut self, snapshot: &Snapshot) {
        let (from, to) = (self.unwatched.0, *self.unwatched.1.get_or_insert(snapshot.now));
        let unseen = snapshot.finished.iter().filter(|it| from < Some(it.at) && it.at <= to);
        for FinishedJob { job, ran, .. } in unseen {
            let seconds = ran.as_secs_f32().max(1.0);
            if let Some(limit) = job.limit {
                let kept = seconds <= limit.as_secs_f32() * OVERRUN_RATIO;
                self.punctuality.entry(job.user.clone()).or_default().count(kept);
            }
            self.watch(job, Duration::ZERO, seconds, true);
        }
        if !snapshot.finished.is_empty() {
            self.refresh(true);
        }
    }

    fn watch(&mut self, job: &RunningJob, age: Duration, seconds: f32, ended: bool) {
        self.by_user.entry((job.user.clone(), job.limit)).or_default().watch(age, seconds, ended);
        self.by_limit.entry(job.limit.map(band_of)).or_default().watch(age, seconds, ended);
        let shape = (job.user.clone(), job.limit, shape_of(job));
        self.by_shape.entry(shape).or_default().watch(age, seconds, ended);
        if ended && job.request != Size::ZERO {
            self.requests.count(job.request);
        }
    }

    fn refresh(&mut self, due: bool) {
        let models = self.by_shape.values_mut().chain(self.by_user.values_mut());
        models.chain(self.by_limit.values_mut()).for_each(|it| it.refresh(due));
    }

    /// Compares the running jobs with the last look's, if that was at least `every` ago.
    pub fn learn(&mut self, snapshot: &Snapshot, every: Duration) {
        self.recall(snapshot);
        if self.last.as_ref().is_some_and(|(then, _)| snapshot.now.since(*then) < every) {
            return;
        }
        let Some((then, before)) = self.last.replace((snapshot.now, snapshot.nodes.clone())) else {
            return;
        };
        if self.by_user.len() > MAX_MODELS {
            self.by_user.clear();
        }
        if self.by_shape.len() > MAX_MODELS {
            self.by_shape.clear();
        }
        let gap = snapshot.now.since(then).as_secs_f32();
        // A dynamic slot has its parent's id, so jobs that started in one second may look alike.
        let mut present = FxHashMap::<_, u32>::default();
        for old in &before {
            let Some(new) = snapshot.node(&old.name) else { continue };
            present.clear();
            for slot in &new.slots {
                let Some(running) = slot.running() else { continue };
                *present.entry((slot.id, slot.since, slot.size, &running.user)).or_default() += 1;
            }
            for slot in &old.slots {
                let Some(running) = slot.running() else { continue };
                let alike =
                    present.entry((slot.id, slot.since, slot.size, &running.user)).or_default();
                let ended = *alike == 0;
                *alike = alike.saturating_sub(1);
                let watched = if ended { gap / 2.0 } else { gap };
                let age = old.time_at(then).since(slot.since);
                if let Some(late) = running.limit.map(|it| it.as_secs_f32() * OVERRUN_RATIO)
                    && age.as_secs_f32() <= late
                    && (ended || age.as_secs_f32() + gap > late)
                {
                    self.punctuality.entry(running.user.clone()).or_default().count(ended);
                }
                self.watch(running, age, watched, ended);
            }
        }
        self.looks += 1;
        self.refresh(self.looks.is_multiple_of(LOOKS_PER_REFRESH));
        self.requests.forget_old();
        self.median = Some(self.requests.median_with_running(snapshot));
    }

    /// What the median job asks for, of those that run or have lately ended.
    pub fn median_request(&self, snapshot: &Snapshot) -> Size {
        self.median.unwrap_or_else(|| self.requests.median_with_running(snapshot))
    }

    /// Whether the user's jobs keep running past the limits that they declare.
    pub fn overruns(&self, user: &UserName) -> bool {
        self.punctuality.get(user).is_some_and(|it| it.overruns())
    }

    pub fn overrunning(&self) -> impl Iterator<Item = &UserName> {
        self.punctuality.iter().filter(|(_, it)| it.overruns()).map(|(user, _)| user)
    }

    /// Whether enough of the job's like have ended to tell how long it runs.
    pub fn knows(&self, job: &RunningJob) -> bool {
        let own = self.by_user.get(&(job.user.clone(), job.limit));
        own.is_some_and(|it| it.endings.iter().sum::<f32>() >= TELLING_ENDINGS)
    }

    /// The time within which such a job ends with this `chance`, if that is [known](Self::knows).
    pub fn ends_within(&self, job: &RunningJob, chance: f32) -> Option<Duration> {
        self.knows(job).then(|| self.outlook(job, Duration::ZERO).within(chance))
    }

    /// How long the job is taken to run when it backfills. `None` if it may not.
    pub fn backfill_time(&self, job: &RunningJob) -> Option<Duration> {
        let declared = job.limit.filter(|_| !self.overruns(&job.user));
        self.ends_within(job, LIKELY).into_iter().chain(declared).min()
    }

    pub fn outlook(&self, running: &RunningJob, age: Duration) -> Outlook {
        let band = band_of(age);
        let own = self.by_user.get(&(running.user.clone(), running.limit));
        let limit = running.limit.map(band_of);
        let all = self.by_limit.get(&limit);
        let extra = limit.map_or(UNSEEN_EXTRA, |limit| band_end(limit) * UNSEEN_PART_OF_LIMIT);
        let shaped = self.by_shape.get(&(running.user.clone(), running.limit, shape_of(running)));
        let chance = |band| {
            let unseen = 1.0 - ((band_start(band) + extra) / (band_end(band) + extra)).powi(2);
            all.into_iter()
                .chain(own)
                .chain(shaped)
                .fold(unseen, |broader, model| model.chance(band, broader))
        };
        let model =
            shaped.or(own).or(all).unwrap_or(&self.unseen[limit.map_or(0, |limit| limit + 1)]);
        let mut outlook =
            **model.outlooks[band].get_or_init(|| Box::new(Outlook::new(band, chance)));
        // A job past its limit shows that the limit is not enforced.
        if let Some(left) = running.limit.and_then(|limit| limit.checked_sub(age))
            && !self.overruns(&running.user)
        {
            outlook.ended[band_of(left)..].fill(1.0);
            outlook.mean_seconds = outlook.mean_seconds.min(left.as_secs_f32().max(1.0));
        }
        outlook
    }
}

impl Model {
    fn watch(&mut self, age: Duration, seconds: f32, ended: bool) {
        let (from, mut band) = (age.as_secs_f32(), band_of(age));
        let to = from + seconds;
        loop {
            self.seconds[band] += (to.min(band_end(band)) - from.max(band_start(band))).max(0.0);
            if to <= band_end(band) || band == BANDS - 1 {
                break;
            }
            band += 1;
        }
        if ended {
            self.endings[band] += 1.0;
            self.seconds[band] += (band_end(band) - to).max(0.0);
        }
    }

    fn refresh(&mut self, due: bool) {
        let endings: f32 = self.endings.iter().sum();
        if due || endings > self.basis * 1.1 {
            self.basis = endings;
            self.outlooks = Default::default();
        }
        if endings > MEMORY_ENDINGS {
            self.endings.iter_mut().chain(&mut self.seconds).for_each(|count| *count /= 2.0);
        }
    }

    /// That a job which reaches the band ends in it.
    fn chance(&self, band: usize, prior: f32) -> f32 {
        let jobs = self.seconds[band] / (band_end(band) - band_start(band));
        (self.endings[band] + PRIOR_JOBS * prior) / (jobs.max(self.endings[band]) + PRIOR_JOBS)
    }
}

impl Outlook {
    /// The time within which it ends with this chance.
    pub fn within(&self, chance: f32) -> Duration {
        let ended = &self.ended;
        let band = ended.iter().position(|it| *it >= chance).unwrap_or(BANDS - 1);
        let before = band.checked_sub(1).map_or(0.0, |band| ended[band]);
        let part = ((chance - before) / (ended[band] - before)).min(1.0);
        Duration::from_secs((band_start(band) + part * (band_end(band) - band_start(band))) as u64)
    }

    /// For a job in the middle of this band of age. A band's endings are spread evenly over it.
    fn new(first: usize, chance: impl Fn(usize) -> f32) -> Self {
        let age = band_start(first).midpoint(band_end(first));
        let mut outlook = Self { ended: [1.0; BANDS], mean_seconds: 0.0 };
        let (mut alive, mut horizon) = (1.0, 0);
        for band in first..BANDS {
            let (from, to) = ((band_start(band) - age).max(0.0), band_end(band) - age);
            let chance = chance(band);
            let ending = if band == first { chance / (2.0 - chance) } else { alive * chance };
            while horizon < BANDS && band_end(horizon) <= to {
                let part = (band_end(horizon) - from) / (to - from);
                outlook.ended[horizon] = 1.0 - alive + ending * part;
                horizon += 1;
            }
            outlook.mean_seconds += (alive - ending / 2.0) * (to - from);
            alive -= ending;
        }
        outlook.mean_seconds = outlook.mean_seconds.max(1.0);
        outlook
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::{Slot, SlotKind, SlotState};

    /// Every 30 s, eight of ann's jobs start and run for 20 s, beside one of bob's that never ends.
    fn pool(now: i64, behind: i64) -> Snapshot {
        let job = |user: &str, since: i64| Slot {
            kind: SlotKind::Dynamic,
            state: SlotState::Busy(RunningJob { user: user.into(), ..RunningJob::default() }),
            since: Time(since - behind),
            ..Slot::default()
        };
        let start = now - now % 30;
        let mut slots: Vec<_> = (0..=start).step_by(30).map(|since| job("bob", since)).collect();
        slots.extend((now - start < 20).then(|| vec![job("ann", start); 8]).into_iter().flatten());
        let (clock, heard) = (Time(now - behind), Some(Time(now)));
        let nodes = vec![Arc::new(Node { slots, clock, heard, ..Node::default() })];
        Snapshot { now: Time(now), nodes, ..Snapshot::default() }
    }

    #[test]
    fn a_history_is_counted_once_although_the_controller_restarts() {
        let job = RunningJob { user: "ann".into(), ..RunningJob::default() };
        let ended =
            |at| FinishedJob { job: job.clone(), at: Time(at), ran: Duration::from_secs(100) };
        let history = |now| {
            let finished = (0..now).step_by(100).map(ended).collect();
            Snapshot { now: Time(now), finished, ..Snapshot::default() }
        };
        let endings = |it: &RuntimeModel| it.by_limit[&None].endings.iter().sum::<f32>();
        let mut first = RuntimeModel::default();
        first.learn(&history(2950), Duration::ZERO);
        let likely = first.ends_within(&job, LIKELY).unwrap().as_secs();
        assert!((64..256).contains(&likely), "{likely}");
        let mut second = RuntimeModel::from(&first.evidence());
        second.learn(&history(3950), Duration::ZERO);
        assert_eq!([endings(&first), endings(&second)], [30.0, 40.0]);
    }

    #[test]
    fn jobs_that_all_take_as_long_are_forecast_so_wherever_in_a_band_that_falls() {
        for seconds in [520, 750, 1020] {
            let job = RunningJob { user: "ann".into(), ..RunningJob::default() };
            let ended = |job: &RunningJob, seconds| {
                let ran = Duration::from_secs(seconds);
                vec![FinishedJob { job: job.clone(), at: Time(0), ran }; 1000]
            };
            let finished = [ended(&job, seconds), ended(&RunningJob::default(), 86_400)].concat();
            let mut runtimes = RuntimeModel::default();
            runtimes.learn(&Snapshot { finished, ..Snapshot::default() }, Duration::ZERO);
            let mean = runtimes.outlook(&job, Duration::ZERO).mean_seconds;
            assert!((512.0..1024.0).contains(&mean), "{mean} s for jobs of {seconds} s");
        }
    }

    #[test]
    fn a_users_jobs_of_two_sizes_are_forecast_apart_after_a_restart_too() {
        let job = |cpus| RunningJob {
            user: "ann".into(),
            request: Size::new(cpus, 2000, 0),
            limit: None,
        };
        let ended = |cpus, seconds| {
            vec![
                FinishedJob { job: job(cpus), at: Time(0), ran: Duration::from_secs(seconds) };
                100
            ]
        };
        let finished = [ended(1, 100), ended(8, 50_000)].concat();
        let mut first = RuntimeModel::default();
        first.learn(&Snapshot { finished, ..Snapshot::default() }, Duration::ZERO);
        for runtimes in [&first, &RuntimeModel::from(&first.evidence())] {
            let median = |cpus| runtimes.outlook(&job(cpus), Duration::ZERO).within(0.5).as_secs();
            assert!(median(1) < 128 && median(8) > 32_768, "{} {}", median(1), median(8));
        }
    }

    #[test]
    fn jobs_are_seen_to_end_although_another_that_started_in_the_same_second_runs_on() {
        for behind in [0, 660] {
            let mut runtimes = RuntimeModel::default();
            (0..600).for_each(|now| runtimes.learn(&pool(now, behind), Duration::ZERO));
            let ann = RunningJob { user: "ann".into(), ..RunningJob::default() };
            let ended = runtimes.outlook(&ann, Duration::from_secs(2)).ended;
            let within = |seconds: u64| ended[band_of(Duration::from_secs(seconds - 1))];
            assert!(within(8) < 0.05 && within(32) > 0.95, "{ended:?}");
        }
    }
}
