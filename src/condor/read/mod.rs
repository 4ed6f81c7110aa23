//! Turns ads into the typed pool. It is pure: the same ads give the same snapshot, in any order.

mod accounting;
mod classes;
mod closure;
mod fields;
mod gaps;
mod needs;
mod offers;
mod profiles;
mod queue;
mod rank;
mod request;
mod slot;
mod startd;
#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use accounting::Accounting;
#[cfg(test)]
pub(super) use accounting::Quota;
pub(super) use accounting::{REFUSAL_LIFE_S, limits_in};
use classes::Draft;
pub(super) use closure::Names;
use closure::{Closures, stable_hash};
pub use fields::Fields;
use fields::Subject;
pub(super) use fields::is_private;
use gaps::Gaps;
pub(super) use needs::Needs;
pub use offers::Schedd;
pub(super) use offers::{Flocking, SCHEDD, bare};
use profiles::{Kinds, Vacate, Views};
use queue::Idle;
pub(super) use queue::{
    ARRIVALS, CHECKPOINTS, COHORT_IDS, IDLE, JobId, OVER_MEMORY, checkpointing, is_parallel,
    jobs_in, wanted,
};
pub(super) use slot::Address;
use startd::Startd;

use crate::classad::Ad;
use crate::pool::{Node, PoolError, Profiles, Snapshot};
use crate::units::Time;

const SLOT_TIMES: [&str; 3] = ["LastHeardFrom", "MyCurrentTime", "EnteredCurrentState"];
const JOB_TIMES: [&str; 3] = ["ServerTime", "EnteredCurrentStatus", "QDate"];

/// Three thousand years from now in seconds, and long past in the milliseconds of some exporters.
const LATEST: Time = Time(100_000_000_000);

/// A pool as its daemons describe it.
#[derive(Clone, Debug, Default)]
pub struct Dump {
    /// Ads of other kinds may be mixed in, here and among the jobs.
    pub slots: Vec<Ad>,
    pub jobs: Vec<Ad>,
    /// `None` stands for the newest time in the ads.
    pub now: Option<Time>,
    pub accounting: Accounting,
    /// Only a live pool tells of these.
    pub schedds: Vec<Schedd>,
    /// As in [`Snapshot::unheard`].
    pub unheard: Vec<String>,
    /// In a live pool, a slot ad that cannot be read puts its node off limits, since one bad node
    /// must not stop the controller. In a file it is an error, since the file is probably cut off.
    pub live: bool,
}

/// What is wrong with the ads, and with which.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DumpError {
    #[error("{0}")]
    Slots(String),
    #[error("{0}")]
    Jobs(String),
}

impl From<DumpError> for PoolError {
    fn from(error: DumpError) -> Self {
        Self(error.to_string())
    }
}

impl Dump {
    /// Drops ads of other kinds. Fails if that leaves none, as when slots and jobs are swapped.
    pub fn sift(&mut self) -> Result<(), DumpError> {
        keep_only(&mut self.slots, Subject::Slot).map_err(DumpError::Slots)?;
        keep_only(&mut self.jobs, Subject::Job).map_err(DumpError::Jobs)
    }

    pub fn now(&self) -> Time {
        let in_ads = || newest(&self.slots, SLOT_TIMES).max(newest(&self.jobs, JOB_TIMES));
        self.now.or_else(in_ads).unwrap_or_default()
    }
}

fn newest(ads: &[Ad], names: [&str; 3]) -> Option<Time> {
    ads.iter().flat_map(|ad| names.map(|name| ad.time(name))).max().flatten()
}

fn keep_only(ads: &mut Vec<Ad>, wanted: Subject) -> Result<(), String> {
    let mut found = None;
    ads.retain(|ad| {
        let other = Subject::of(ad).filter(|subject| *subject != wanted);
        found = other.or(found);
        other.is_none()
    });
    let Some(found) = found.filter(|_| ads.is_empty()) else { return Ok(()) };
    let found = match found {
        Subject::Slot => "slot ads",
        Subject::Job => "job ads",
        Subject::Other => "ads of other kinds",
    };
    Err(match wanted {
        Subject::Slot => format!("expected slot ads, from condor_status, but found {found}"),
        _ => format!("expected job ads, from condor_q, but found {found}"),
    })
}

/// Reads the ads of one startd. Its slots have no profiles.
pub fn node(ads: Vec<Ad>) -> Result<Node, DumpError> {
    let mut dump = Dump { slots: ads, ..Dump::default() };
    dump.sift()?;
    match <[Startd; 1]>::try_from(startds(dump.slots, false)?) {
        Ok([startd]) => Ok(startd.node),
        Err(all) => {
            Err(DumpError::Slots(format!("expected the ads of one startd, not of {}", all.len())))
        }
    }
}

pub fn snapshot(mut dump: Dump) -> Result<Snapshot, DumpError> {
    dump.sift()?;
    let now = dump.now();
    if now > LATEST && !dump.live {
        let cause = format!("an ad has the time {}, which is not in seconds since 1970", now.0);
        let in_slots = newest(&dump.slots, SLOT_TIMES) == Some(now);
        return Err(if in_slots { DumpError::Slots(cause) } else { DumpError::Jobs(cause) });
    }
    dump.accounting.learn_refusals(&dump.jobs, now);
    let queue = queue::read(&dump.jobs, now).map_err(DumpError::Jobs)?;
    let mut startds = startds(dump.slots, dump.live)?;
    let mut vacate = Vacate::default();
    let mut vacant = Vec::new();
    for ad in startds.iter_mut().flat_map(|startd| &mut startd.ads).flatten() {
        vacate.apply(ad);
        vacant.push(std::mem::take(ad));
    }

    let mut closures = Closures::default();
    let (kinds, mut drafts) = sort_both(&vacant, &queue.idle, &mut closures, now);
    warn_of_defaults(&drafts, &vacant);
    let (gaps, mut views) = (Gaps::new(&kinds, &vacant, now), Views::new(&kinds, now));
    for Draft { class, digest, .. } in &mut drafts {
        class.view = views.of(&digest.asks, &mut closures);
        class.unreadable = class.unreadable.take().or_else(|| gaps.of(&class.ad, &digest.asks));
    }
    offers::mark(&mut drafts, &queue.idle, &dump.schedds, now);
    let ranked = startds.iter().any(|startd| startd.node.ranking.preempts);
    let by_rank = ranked.then(|| views.of(&["Rank".into()].into(), &mut closures));
    let clock = kinds.digest.clock || drafts.iter().any(|draft| draft.digest.clock);
    let fingerprint = stable_hash((kinds.digest.hash, clock.then_some(now)));
    Ok(Snapshot {
        now,
        nodes: with_profiles(startds, &kinds, now),
        caps: dump.accounting.charge(&mut drafts),
        classes: drafts.into_iter().map(|draft| Arc::new(draft.class)).collect(),
        held_over_memory: queue.held_over_memory,
        profiles: Arc::new(Profiles { views: views.views, ads: kinds.ads, by_rank, fingerprint }),
        priorities: dump.accounting.priorities,
        unheard: dump.unheard,
        unread: dump.accounting.unread,
        preemption: dump.accounting.preemption,
        checkpointing: queue.checkpointing,
    })
}

/// Sorted by name.
fn startds(slots: Vec<Ad>, live: bool) -> Result<Vec<Startd>, DumpError> {
    let mut by_node = BTreeMap::<String, Vec<_>>::new();
    for ad in slots {
        match Address::of(&ad) {
            Some(address) => match by_node.get_mut(address.node()) {
                Some(ads) => ads.push((address, ad)),
                None => drop(by_node.insert(address.node().to_owned(), vec![(address, ad)])),
            },
            None if live => {}
            None => return Err(DumpError::Slots(unusable("a slot ad has no Name or Machine"))),
        }
    }
    let read = |(name, ads): (String, _)| match startd::assemble(&name, ads) {
        Startd { fault: Some(fault), .. } if !live => Err(DumpError::Slots(unusable(&fault))),
        startd => Ok(startd),
    };
    by_node.into_iter().map(read).collect()
}

fn unusable(fault: &str) -> String {
    format!("{fault}: it is missing, as from a cut-off or projected dump, or of the wrong type")
}

/// What one side reads in the other may read back in turn, so both are sorted until nothing is new.
fn sort_both(
    slots: &[Ad],
    idle: &[Idle],
    closures: &mut Closures,
    now: Time,
) -> (Kinds, Vec<Draft>) {
    let mut in_slots = Names::new();
    let mut in_jobs = Names::new();
    loop {
        let drafts = classes::sort(idle, &in_jobs, closures, now);
        in_slots.extend(drafts.iter().flat_map(|draft| &draft.digest.asks));
        let kinds = profiles::sort(slots, &in_slots, closures, now);
        // Requests are in every class, and are all that most slots read.
        let known =
            |name| in_jobs.contains(name) || request::REQUESTS.map(Into::into).contains(name);
        if kinds.digest.asks.iter().all(known) {
            return (kinds, drafts);
        }
        in_jobs.extend(&kinds.digest.asks);
    }
}

fn with_profiles(startds: Vec<Startd>, kinds: &Kinds, now: Time) -> Vec<Arc<Node>> {
    let mut profiles = kinds.of_slot.iter().copied();
    let finish = |Startd { mut node, ads, .. }| {
        let mut profile = 0;
        for (slot, ad) in node.slots.iter_mut().zip(ads) {
            profile = ad.and_then(|_| profiles.next()).unwrap_or(profile);
            slot.profile = profile;
        }
        if node.clock == Time::default() {
            node.clock = now;
        }
        Arc::new(node)
    };
    startds.into_iter().map(finish).collect()
}

fn warn_of_defaults(drafts: &[Draft], slots: &[Ad]) {
    let assumed: BTreeSet<_> = drafts.iter().flat_map(|draft| &draft.assumed).collect();
    for name in assumed {
        tracing::warn!("some job ads lack {name}, so it is taken to refuse no slot that fits");
    }
    if drafts.iter().any(|draft| draft.class.disk.0 > 0)
        && slots.iter().any(|ad| ad.get("Disk").is_none())
    {
        tracing::warn!("some slot ads lack Disk, so they are taken to have enough");
    }
}
