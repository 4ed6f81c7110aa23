//! Polls a live pool lightly: only the attributes that its expressions refer to, and only the jobs
//! that wait.

mod ages;
#[cfg(test)]
mod containment;
mod negotiator;
mod oversize;
mod queries;
mod restd;
mod schedds;

#[cfg(any(test, fuzzing))]
pub use negotiator::figures;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;
use tokio::time::Instant;

pub use queries::Queries;
pub use restd::Restd;

use super::gate;
use super::read::{self, Accounting, Dump, Fields, Limits, Names, Needs, SCHEDD, Schedd};
use crate::classad::{Ad, Expected, Expr, Name, Wrapping, read_expected};
use crate::pool::{
    Expedited, Figure, FinishedJob, Instructions, LimitAttribute, Observe, PoolError, Rule,
    Snapshot, Unheard, Unread,
};
use crate::units::Time;

/// Schedds asked at once. Each query costs the collector a look-up, and us a process.
const SCHEDDS_AT_ONCE: usize = 8;

/// Each round of queries uncovers one more level of references, and real policies have a few.
/// After so many, whole ads are fetched, so that no ad can keep a poll from ending.
const MAX_ROUNDS: usize = 32;

/// An attribute stays in the projection for this many polls after its last use, so that a kind of
/// job that comes and goes does not cause a second query each time.
const REMEMBERED_POLLS: u64 = 100;

/// A collector that has restarted learns of each schedd only at its next update, and drops one
/// that is silent for this long (`CLASSAD_LIFETIME`). Until then a schedd that was there is missed.
const SCHEDD_LIFE: Duration = Duration::from_secs(900);

/// Run times are seeded from jobs that ended no longer ago than this.
const RECENT_HISTORY: Duration = Duration::from_secs(7 * 86_400);

/// A way to ask a pool's daemons.
pub trait Daemons: Send + Sync {
    /// Whether `jobs` groups by its attributes, and adds what they refer to.
    const GROUPS: bool;

    /// The most that a list of attributes may take in a query. Beyond it, whole ads are fetched.
    const MAX_LIST_BYTES: usize;

    /// What one owner's jobs may refer to. It leaves the lists room for what everyone needs.
    const JOB_LIMITS: Limits;

    /// `None` asks for every attribute.
    fn slots(&self, attributes: Option<&Names>) -> impl Future<Output = Ads> + Send;

    fn schedds(&self) -> impl Future<Output = Ads> + Send;

    /// All the jobs that [`read::wanted`] selects, or an error. `None` asks for every attribute.
    /// Each of those that are `apart` has an ad of its own.
    fn jobs(
        &self,
        schedd: &str,
        attributes: Option<&Names>,
        apart: &[Expedited],
    ) -> impl Future<Output = Ads> + Send;

    /// The jobs that [`read::checkpointing`] selects, each with its `RemoteHost`.
    fn checkpointing(&self, schedd: &str) -> impl Future<Output = Ads> + Send;

    /// Some of the jobs that have left the queue `since` then, the newest first. None, where to ask
    /// would have the schedd read its whole history.
    fn history(
        &self,
        _schedd: &str,
        _since: Time,
        _attributes: &str,
    ) -> impl Future<Output = Ads> + Send {
        std::future::ready(Ok(Vec::new()))
    }

    fn submitters(&self) -> impl Future<Output = Ads> + Send;

    /// Adds to `schedd` the limits that its ad in the collector does not tell.
    fn limits(
        &self,
        ad: &Ad,
        aloof: bool,
        schedd: &mut Schedd,
    ) -> impl Future<Output = Result<(), PoolError>> + Send;

    /// As much as can be had of what bears on `jobs`.
    fn accounting(
        &self,
        jobs: &[Ad],
        schedds: &[String],
    ) -> impl Future<Output = Accounting> + Send;
}

type Ads = Result<Vec<Ad>, PoolError>;

pub struct Poller<D> {
    daemons: D,
    /// Expressions that will be evaluated in a node's ad.
    extra: Arc<[Expr]>,
    limits: Vec<LimitAttribute>,
    rules: Vec<Arc<Rule>>,
    /// The schedds that have been asked for their history, if any is to be.
    recalled: Option<Mutex<BTreeSet<String>>>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    polls: u64,
    slots: Projection,
    whole_slots: bool,
    jobs: Projection,
    /// When the collector last listed each.
    schedds: BTreeMap<String, Instant>,
}

/// The attributes to ask for, each with the poll that last needed it.
#[derive(Default)]
struct Projection(BTreeMap<Name, u64>);

impl Projection {
    /// Returns whether any of `needed` is new.
    fn learn(&mut self, needed: &Names, poll: u64) -> bool {
        let before = self.0.len();
        self.0.extend(needed.iter().map(|name| (name.clone(), poll)));
        self.0.len() > before
    }

    fn forget_unused(&mut self, poll: u64) {
        self.0.retain(|_, used| *used + REMEMBERED_POLLS > poll);
    }

    /// The list to ask for, unless it is longer than `limit` even without the names that neither
    /// this poll nor the last has needed. Those are then forgotten.
    fn within(&mut self, limit: usize, poll: u64) -> Option<Names> {
        let fits = |names: &Self| names.0.keys().map(read::bytes_of).sum::<usize>() <= limit;
        if !fits(self) {
            self.0.retain(|_, used| *used + 1 >= poll);
        }
        fits(self).then(|| self.0.keys().cloned().collect())
    }
}

impl<D: Daemons> Poller<D> {
    pub fn new(daemons: D, extra: &[Expr]) -> Self {
        Self {
            daemons,
            extra: extra.into(),
            limits: Vec::new(),
            rules: Vec::new(),
            recalled: None,
            memory: Mutex::default(),
        }
    }

    /// Reads a job's limit from these attributes too.
    pub fn with_limits(self, limits: &[LimitAttribute]) -> Self {
        Self { limits: limits.to_vec(), ..self }
    }

    pub fn with_rules(self, rules: &[Arc<Rule>]) -> Self {
        Self { rules: rules.to_vec(), ..self }
    }

    /// From now on, fills in [`Snapshot::finished`].
    pub fn recall_history(&mut self) {
        self.recalled = Some(Mutex::default());
    }

    pub async fn snapshot(&self, instructions: Instructions) -> Result<Snapshot, PoolError> {
        let start = Instant::now();
        let dump = self.dump(instructions).await?;
        let (slot_ads, job_ads) = (dump.slots.len(), dump.jobs.len());
        let mut snapshot = aside(move || read::snapshot(dump)).await??;
        snapshot.finished = self.finished(&snapshot.unheard).await;
        tracing::debug!(seconds = start.elapsed().as_secs_f64(), slot_ads, job_ads, "polled");
        Ok(snapshot)
    }

    pub async fn dump(&self, instructions: Instructions) -> Result<Dump, PoolError> {
        let memory = &mut *self.memory.lock().await;
        let listed = self.daemons.schedds().await?;
        let (schedds, missed) = Self::schedds(&listed, memory);
        let mut dump = self.slots_and_jobs(&schedds, instructions, memory).await?;
        read::adopt_limits(dump.slots.iter_mut().chain(&mut dump.jobs), &self.limits);
        memory.slots.forget_unused(memory.polls);
        memory.jobs.forget_unused(memory.polls);
        memory.polls += 1;
        let (accounting, (limits, unread)) = tokio::join!(
            self.daemons.accounting(&dump.jobs, &schedds),
            self.limits(&listed, &schedds, &dump.jobs),
        );
        (dump.accounting, dump.schedds) = (accounting, limits);
        dump.accounting.unread.extend(unread);
        // After the idle jobs, so that one that starts meanwhile is in one list or the other.
        if dump.slots.iter().any(gate::evicts_checkpoints) {
            self.add_checkpointing(&schedds, &mut dump).await;
        }
        dump.unheard.extend(missed);
        Ok(Dump { now: Some(Time::now()), ..dump })
    }

    /// Asks again for as long as the answers refer to attributes that were not asked for.
    async fn slots_and_jobs(
        &self,
        schedds: &[String],
        instructions: Instructions,
        memory: &mut Memory,
    ) -> Result<Dump, PoolError> {
        let poll = memory.polls;
        let mut dump =
            Dump { live: true, rules: self.rules.clone(), instructions, ..Dump::default() };
        let (mut ask_slots, mut ask_jobs, mut jobs_due) = (true, poll > 0, poll == 0);
        let (mut whole_slots, mut whole_jobs) = (false, false);
        if poll == 0 {
            memory.slots.learn(&Needs::of(&[], &[], &self.extra).slots, poll);
        }
        let limits = self.limits.iter().map(|it| Name::new(it.as_str())).collect();
        memory.slots.learn(&limits, poll);
        memory.jobs.learn(&limits, poll);
        // Whole ads are never asked for twice, so this ends within three rounds of the limit.
        for round in 0.. {
            let limit = if round < MAX_ROUNDS { D::MAX_LIST_BYTES } else { 0 };
            if ask_slots {
                let names = memory.slots.within(limit, poll).filter(|_| !memory.whole_slots);
                whole_slots = names.is_none();
                dump.slots = self.daemons.slots(names.as_ref()).await?;
            }
            if ask_jobs {
                let names = memory.jobs.within(limit, poll);
                whole_jobs = names.is_none();
                let apart = &dump.instructions.expedited;
                (dump.jobs, dump.unheard) = self.jobs(schedds, names.as_ref(), apart).await;
            }
            let extra = self.extra.clone();
            let needs;
            (needs, dump) = aside(move || {
                dump.screen(D::JOB_LIMITS);
                let needs = Needs::of(&dump.slots, &dump.jobs, &extra);
                (needs.with_rules(&dump.jobs, &dump.rules), dump)
            })
            .await?;
            let in_jobs = if D::GROUPS { &needs.job_groups } else { &needs.jobs };
            // Until a job's own attributes are all here, its names may pass for those of a slot.
            let jobs_first = !D::GROUPS && !jobs_due && !whole_jobs;
            if jobs_first && memory.jobs.learn(in_jobs, poll) {
                (ask_slots, ask_jobs) = (false, true);
                continue;
            }
            ask_slots =
                (memory.slots.learn(&needs.slots, poll) | needs.whole_slots) && !whole_slots;
            memory.whole_slots = needs.whole_slots;
            // The schedds are the dearer to ask, so they wait until the slots are settled.
            ask_jobs = !ask_slots
                && (memory.jobs.learn(in_jobs, poll) | std::mem::take(&mut jobs_due))
                && !whole_jobs;
            if !ask_slots && !ask_jobs {
                break;
            }
        }
        Ok(dump)
    }

    /// The schedds to ask, and a word on each that should have been listed and is not.
    fn schedds(ads: &[Ad], memory: &mut Memory) -> (Vec<String>, Vec<Unheard>) {
        let mut listed: Vec<_> =
            ads.iter().filter_map(|ad| Some(ad.text("Name")?.to_string())).collect();
        listed.sort_unstable();
        listed.dedup();
        let now = Instant::now();
        memory.schedds.retain(|_, seen| now.duration_since(*seen) < SCHEDD_LIFE);
        memory.schedds.extend(listed.iter().map(|name| (name.clone(), now)));
        let gone = memory.schedds.keys().filter(|name| listed.binary_search(name).is_err());
        let mut missed: Vec<_> =
            gone.map(|name| Unheard::new(name, "the collector no longer lists it")).collect();
        if memory.schedds.is_empty() {
            missed.push(Unheard::new("any schedd", "the collector lists none"));
        }
        (listed, missed)
    }

    async fn jobs(
        &self,
        schedds: &[String],
        attributes: Option<&Names>,
        apart: &[Expedited],
    ) -> (Vec<Ad>, Vec<Unheard>) {
        let asks = schedds.iter().map(|schedd| self.daemons.jobs(schedd, attributes, apart));
        let (mut jobs, mut unheard) = (Vec::new(), Vec::new());
        for ((place, schedd), answer) in (0_i64..).zip(schedds).zip(bounded(asks.collect()).await) {
            match answer {
                Ok(mut ads) => {
                    let place = Expr::from(place);
                    ads.iter_mut().for_each(|ad| ad.set(SCHEDD, place.clone()));
                    jobs.extend(ads);
                }
                Err(error) => unheard.push(Unheard::new(schedd, error)),
            }
        }
        (jobs, unheard)
    }

    async fn add_checkpointing(&self, schedds: &[String], dump: &mut Dump) {
        let is_heard = |it: &&String| !dump.unheard.iter().any(|why| why.schedd == **it);
        let heard: Vec<_> = schedds.iter().filter(is_heard).collect();
        let asks = heard.iter().map(|schedd| self.daemons.checkpointing(schedd));
        for (schedd, answer) in heard.iter().zip(bounded(asks.collect()).await) {
            match answer {
                Ok(ads) => dump.jobs.extend(ads),
                Err(error) => dump.unheard.push(Unheard::new(schedd, error)),
            }
        }
    }

    /// Each schedd is asked once, since run times are learnt from the slots from then on.
    async fn finished(&self, unheard: &[Unheard]) -> Vec<FinishedJob> {
        let Some(recalled) = &self.recalled else { return Vec::new() };
        let mut recalled = recalled.lock().await;
        let mut schedds: Vec<_> = self.memory.lock().await.schedds.keys().cloned().collect();
        schedds.retain(|it| {
            !unheard.iter().any(|why| why.schedd == *it) && recalled.insert(it.clone())
        });
        let limits = read::RUN_LIMITS.into_iter().chain(self.limits.iter().map(|it| it.as_str()));
        let attributes = Vec::from_iter(limits.chain([read::IN_FINISHED])).join(",");
        let since = Time::now() - RECENT_HISTORY;
        let asks = schedds.iter().map(|schedd| self.daemons.history(schedd, since, &attributes));
        let mut ads = Vec::new();
        for (schedd, answer) in schedds.iter().zip(bounded(asks.collect()).await) {
            match answer {
                Ok(more) => ads.extend(more),
                Err(error) => tracing::warn!(
                    "the history of {schedd} cannot be read, so its jobs' run times are learnt only \
                     as they end: {error}"
                ),
            }
        }
        read::adopt_limits(ads.iter_mut(), &self.limits);
        ads.iter().filter_map(read::finished).collect()
    }

    /// What limits each of `schedds`. Only those that have some of `jobs` are asked.
    async fn limits(
        &self,
        listed: &[Ad],
        schedds: &[String],
        jobs: &[Ad],
    ) -> (Vec<Schedd>, Vec<Unread>) {
        let asked: BTreeSet<_> = jobs.iter().filter_map(|ad| ad.count(SCHEDD)).collect();
        let submitters =
            if asked.is_empty() { Ok(Vec::new()) } else { self.daemons.submitters().await };
        let known = submitters.as_deref().unwrap_or_default();
        let ask = async |(place, name): (u32, &String)| {
            let ad = listed.iter().find(|ad| ad.text("Name").as_deref() == Some(name));
            let Some(ad) = ad.filter(|_| asked.contains(&place)) else { return Default::default() };
            let mut schedd = schedds::listed(ad, known);
            let aloof = submitters.is_ok() && schedds::is_aloof(ad, known);
            let fault = self.daemons.limits(ad, aloof, &mut schedd).await.err();
            (schedd, fault.map(|error| format!("{name}: {error}")))
        };
        let asks = (0..).zip(schedds).map(ask).collect();
        let (limits, faults): (Vec<_>, Vec<_>) = bounded(asks).await.into_iter().unzip();
        let faults = faults.into_iter().flatten().chain(submitters.err().map(|error| error.0));
        (limits, faults.map(|cause| Unread { what: Figure::ScheddLimits, cause }).collect())
    }
}

impl<D: Daemons> Observe for Poller<D> {
    async fn observe(&self) -> Result<Snapshot, PoolError> {
        self.snapshot(Instructions::default()).await
    }
}

/// The answers of the schedds, in order. A slow one holds up only its own place.
async fn bounded<T>(asks: Vec<impl Future<Output = T>>) -> Vec<T> {
    let numbered = |(place, ask)| async move { (place, IntoFuture::into_future(ask).await) };
    let asks: Vec<_> = asks.into_iter().enumerate().map(numbered).collect();
    let mut answers: Vec<(usize, T)> =
        stream::iter(asks).buffer_unordered(SCHEDDS_AT_ONCE).collect().await;
    answers.sort_by_key(|(place, _)| *place);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

/// Does heavy work off the threads that renew leases and serve the page.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, PoolError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| PoolError(error.to_string()))
}

/// Reads a reply that is not about jobs or slots.
async fn parse(reply: impl AsRef<[u8]> + Send + 'static, from: &str) -> Ads {
    parse_expected(reply, from, Expected { wrapping: Wrapping::Bare, ..Expected::default() }).await
}

async fn parse_expected(
    reply: impl AsRef<[u8]> + Send + 'static,
    from: &str,
    expected: Expected,
) -> Ads {
    let label = format!("the reply of {from}");
    let ads = aside(move || read_expected(reply.as_ref(), &label, expected)).await?;
    ads.map_err(|error| PoolError(error.to_string()))
}

fn joined(names: &Names) -> String {
    names.iter().map(Name::as_str).collect::<Vec<_>>().join(",")
}
