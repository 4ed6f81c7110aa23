//! How long running jobs have left, learned from the ones that were seen to end.
//!
//! For each user and declared limit, and for each band of age, it counts the time that jobs were
//! watched and how many ended. Their ratio is the rate of ending at that age. Jobs that are still
//! running count as well, so that the short ones, which end first, do not skew it.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::pool::{Node, RunningJob, Snapshot};
use crate::units::{Time, UserName};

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

/// With nothing seen, a job is expected to run for as long again as it has, plus this many seconds.
const UNSEEN_EXTRA: f32 = 3600.0;
/// Where it declares a limit, plus about this part of the limit instead.
const UNSEEN_PART_OF_LIMIT: f32 = 0.25;
/// The broader estimate weighs as much as this many endings seen.
const PRIOR_ENDINGS: f32 = 2.0;
/// Counts are halved at this many endings, so that a user's new habits outweigh the old.
const MEMORY_ENDINGS: f32 = 20_000.0;
/// Bounds the memory in a pool where every job declares another limit.
const MAX_MODELS: usize = 2_000;
/// Estimates are worked out afresh after this many looks, or when the endings grow by a tenth.
const LOOKS_PER_REFRESH: u32 = 24;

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
    /// Holds the outlooks of jobs whose like has not been seen: with no limit, then by its band.
    unseen: Box<[Model; BANDS + 1]>,
    last: Option<(Time, Vec<Arc<Node>>)>,
    looks: u32,
}

/// All that a [`RuntimeModel`] has seen, as the state file has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    by_limit: Vec<(Option<usize>, Counts)>,
    /// The limit is in seconds.
    by_user: Vec<(UserName, Option<u64>, Counts)>,
}

/// For each band of age, the endings and the seconds watched.
type Counts = [(u32, u64); BANDS];

impl From<&Evidence> for RuntimeModel {
    fn from(Evidence { by_limit, by_user }: &Evidence) -> Self {
        let model = |counts: &Counts| Model {
            endings: counts.map(|(endings, _)| endings as f32),
            seconds: counts.map(|(_, seconds)| seconds as f32),
            ..Model::default()
        };
        let by_limit = by_limit.iter().map(|(limit, counts)| (*limit, model(counts))).collect();
        let by_user = by_user.iter().map(|(user, limit, counts)| {
            ((user.clone(), limit.map(Duration::from_secs)), model(counts))
        });
        Self { by_limit, by_user: by_user.collect(), ..Self::default() }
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
        Evidence { by_limit, by_user: by_user.collect() }
    }

    /// Compares the running jobs with the last look's, if that was at least `every` ago.
    pub fn learn(&mut self, snapshot: &Snapshot, every: Duration) {
        if self.last.as_ref().is_some_and(|(then, _)| snapshot.now.since(*then) < every) {
            return;
        }
        let Some((then, before)) = self.last.replace((snapshot.now, snapshot.nodes.clone())) else {
            return;
        };
        if self.by_user.len() > MAX_MODELS {
            self.by_user.clear();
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
                let own = self.by_user.entry((running.user.clone(), running.limit)).or_default();
                own.watch(age, watched, ended);
                self.by_limit
                    .entry(running.limit.map(band_of))
                    .or_default()
                    .watch(age, watched, ended);
            }
        }
        self.looks += 1;
        let due = self.looks.is_multiple_of(LOOKS_PER_REFRESH);
        self.by_user
            .values_mut()
            .chain(self.by_limit.values_mut())
            .for_each(|model| model.refresh(due));
    }

    pub fn outlook(&self, running: &RunningJob, age: Duration) -> Outlook {
        let band = band_of(age);
        let own = self.by_user.get(&(running.user.clone(), running.limit));
        let limit = running.limit.map(band_of);
        let all = self.by_limit.get(&limit);
        let extra = limit.map_or(UNSEEN_EXTRA, |limit| band_end(limit) * UNSEEN_PART_OF_LIMIT);
        let rate = |band| {
            let unseen = 2.0 / (band_start(band).midpoint(band_end(band)) + extra);
            all.into_iter().chain(own).fold(unseen, |broader, model| model.rate(band, broader))
        };
        let model = own.or(all).unwrap_or(&self.unseen[limit.map_or(0, |limit| limit + 1)]);
        let mut outlook = **model.outlooks[band].get_or_init(|| Box::new(Outlook::new(band, rate)));
        // A job past its limit shows that the limit is not enforced.
        if let Some(left) = running.limit.and_then(|limit| limit.checked_sub(age)) {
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
        self.endings[band] += f32::from(ended);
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

    fn rate(&self, band: usize, prior: f32) -> f32 {
        (self.endings[band] + PRIOR_ENDINGS) / (self.seconds[band] + PRIOR_ENDINGS / prior)
    }
}

impl Outlook {
    /// For a job in the middle of this band of age.
    fn new(mut band: usize, rate: impl Fn(usize) -> f32) -> Self {
        let age = band_start(band).midpoint(band_end(band));
        let mut outlook = Self { ended: [0.0; BANDS], mean_seconds: 0.0 };
        let (mut at, mut alive) = (age, 1.0_f32);
        for horizon in 0..BANDS {
            let end = age + band_end(horizon);
            while at < end {
                let next = if band == BANDS - 1 { end } else { end.min(band_end(band)) };
                let survivors = alive * (-rate(band) * (next - at)).exp();
                outlook.mean_seconds += (alive - survivors) / rate(band);
                band += usize::from(next >= band_end(band) && band < BANDS - 1);
                (at, alive) = (next, survivors);
            }
            outlook.ended[horizon] = 1.0 - alive;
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
