//! Turns ads into the typed pool. It is pure: the same ads give the same snapshot, in any order.

mod accounting;
mod branches;
mod classes;
mod extent;
mod fields;
mod finished;
mod gaps;
mod gpus;
mod layout;
mod marks;
mod needs;
mod offers;
mod profiles;
mod queue;
mod rank;
mod references;
mod request;
mod screen;
mod slot;
mod startd;
#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use accounting::Accounting;
#[cfg(test)]
pub(super) use accounting::Quota;
pub(super) use accounting::{REFUSAL_LIFE_S, limits_in};
use classes::Draft;
pub(super) use extent::{Limits, bytes_of};
use fields::Subject;
pub use fields::{Fields, RUN_LIMITS, adopt_limits, is_private};
pub use finished::{IN_FINISHED, finished};
use gaps::Gaps;
pub(super) use marks::selecting;
pub(super) use needs::Needs;
pub use offers::Schedd;
pub(super) use offers::{Flocking, SCHEDD, bare};
use profiles::{Kinds, Vacate};
use queue::Idle;
pub(super) use queue::{
    ARRIVALS, CHECKPOINTS, COHORT_IDS, IDLE, JobId, OVER_MEMORY, checkpointing, cohorts,
    is_parallel, jobs_in, wanted,
};
use references::ReferenceCache;
pub(super) use references::{Names, stable_hash};
use request::Setting;
pub(super) use screen::{JOB_LIMITS, cause as why_set_aside, job_stand_in, why_oversize};
pub use screen::{expect_file, expect_jobs, expect_slots};
pub(super) use slot::Address;
use startd::Startd;

use crate::classad::{Ad, Meter, Name, Side};
use crate::pool::{
    Figure, Instructions, Node, PoolError, Rule, SlotKind, Snapshot, Unheard, Unread, profile,
};
use crate::units::Time;

/// The first of each is set by the daemon that sends the ad, and the others by whoever made it.
const SLOT_TIMES: [&str; 3] = ["LastHeardFrom", "MyCurrentTime", "EnteredCurrentState"];
const JOB_TIMES: [&str; 3] = ["ServerTime", "EnteredCurrentStatus", "QDate"];

/// Three thousand years from now in seconds, and long past in the milliseconds of some exporters.
const LATEST: Time = Time(100_000_000_000);

/// Steps for one owner's jobs in the search for what a projected dump lacks.
const MAX_OWNER_GAP_STEPS: usize = 10_000_000;

/// Slot ads that a warning names. Each node is also named as left alone.
const MAX_NAMED_FAULTS: usize = 3;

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
    pub unheard: Vec<Unheard>,
    /// The queries say what kind a live pool's ads are, and nothing in them is an error. A file is
    /// refused if it is of the wrong kind, or if none of its slots or of its jobs can be read.
    pub live: bool,
    /// What the admin wants of the jobs. A snapshot file has neither.
    pub rules: Vec<Arc<Rule>>,
    pub instructions: Instructions,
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
        if self.live {
            return Ok(());
        }
        keep_only(&mut self.jobs, Subject::Job).map_err(DumpError::Jobs)?;
        let has_status = |ad: &Ad| ad.integer("JobStatus").is_some() || why_set_aside(ad).is_some();
        match self.jobs.first().filter(|_| !self.jobs.iter().any(has_status)) {
            Some(ad) => Err(DumpError::Jobs(queue::no_status(ad))),
            None => Ok(()),
        }
    }

    /// Sets aside the ads that are beyond a limit. Doing so again changes nothing.
    pub(super) fn screen(&mut self, limits: Limits) {
        self.screen_with(limits, &mut ReferenceCache::default());
    }

    fn screen_with(&mut self, limits: Limits, references: &mut ReferenceCache) -> screen::Slots {
        let slots = screen::slots(&mut self.slots, references);
        screen::jobs(&mut self.jobs, &slots, limits, references);
        slots
    }

    /// Refuses a file in which all of the slots' times, or all of the jobs', are out of range.
    fn check_times(&self) -> Result<(), DumpError> {
        let wrong = |ads: &[Ad], names| {
            let first = times(ads, names).next().filter(|_| !self.live)?;
            (times(ads, names).all(|time| time > LATEST)).then(|| {
                format!("an ad has the time {}, which is not in seconds since 1970", first.0)
            })
        };
        wrong(&self.slots, SLOT_TIMES).map_or(Ok(()), |cause| Err(DumpError::Slots(cause)))?;
        wrong(&self.jobs, JOB_TIMES).map_or(Ok(()), |cause| Err(DumpError::Jobs(cause)))
    }

    pub fn now(&self) -> Time {
        let all = || times(&self.slots, SLOT_TIMES).chain(times(&self.jobs, JOB_TIMES));
        let in_ads = || all().filter(|time| *time <= LATEST).max();
        self.now.or_else(in_ads).unwrap_or_default()
    }
}

/// When each ad was sent, or else the latest that it tells of.
fn times(ads: &[Ad], [sent, made, changed]: [&str; 3]) -> impl Iterator<Item = Time> {
    ads.iter().filter_map(move |ad| ad.time(sent).or_else(|| ad.time(made).max(ad.time(changed))))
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
    let (all, unread) = startds(dump.slots, false)?;
    unread.map_or(Ok(()), |unread| Err(DumpError::Slots(unusable(&unread.cause))))?;
    match <[Startd; 1]>::try_from(all) {
        Ok([startd]) => Ok(startd.node),
        Err(all) => {
            Err(DumpError::Slots(format!("expected the ads of one startd, not of {}", all.len())))
        }
    }
}

pub fn snapshot(mut dump: Dump) -> Result<Snapshot, DumpError> {
    dump.sift()?;
    let expedited = dump.instructions.expedited.clone();
    marks::confine(&mut dump.jobs, &expedited);
    let mut references = ReferenceCache::default();
    let slots = dump.screen_with(JOB_LIMITS, &mut references);
    dump.check_times()?;
    let now = dump.now();
    dump.accounting.learn_refusals(&dump.jobs, now);
    let mut queue = queue::read(&dump.jobs, now);
    marks::mark(&mut queue.idle, &dump.rules, &expedited, now);
    let (mut startds, unread) = startds(dump.slots, dump.live)?;
    dump.accounting.unread.extend(unread);
    let mut vacate = Vacate::default();
    let mut vacant = Vec::new();
    for Startd { ads, .. } in &mut startds {
        for (ad, kind) in ads.iter_mut().flatten() {
            vacate.apply(ad, matches!(kind, SlotKind::Partitionable { .. }));
            vacant.push(std::mem::take(ad));
        }
    }

    let (kinds, mut drafts) = sort_both(&vacant, &slots, &queue.idle, &mut references, now);
    warn_of_defaults(&drafts, &vacant);
    let gaps = Gaps::new(&kinds, &vacant, now);
    let mut accounts = FxHashMap::<_, usize>::default();
    for draft in drafts.iter_mut().filter(|it| it.class.unreadable.is_none()) {
        let steps = accounts.entry(draft.class.owner.clone()).or_default();
        let meter = Meter::new(MAX_OWNER_GAP_STEPS - *steps);
        draft.class.unreadable = gaps.of(draft, &meter);
        *steps += meter.spent();
    }
    offers::mark(&mut drafts, &queue.idle, &dump.schedds, now);
    for startd in &mut startds {
        startd.node.ranking.preempts &= dump.accounting.preemption.by_rank;
    }
    let limits: Vec<_> = drafts.iter_mut().map(|draft| draft.limits.take()).collect();
    let mut snapshot = Snapshot {
        now,
        nodes: with_profiles(startds, &kinds, now),
        classes: drafts.into_iter().map(|draft| Arc::new(draft.class)).collect(),
        held_over_memory: queue.held_over_memory,
        profiles: Arc::new(kinds.ads),
        unheard: dump.unheard,
        checkpointing: queue.checkpointing,
        instructions: dump.instructions,
        ..Snapshot::default()
    };
    dump.accounting.inform(&mut snapshot, &limits);
    Ok(snapshot)
}

/// Sorted by name, with a word on the ads that could not be read.
fn startds(slots: Vec<Ad>, live: bool) -> Result<(Vec<Startd>, Option<Unread>), DumpError> {
    let mut by_node = BTreeMap::<String, Vec<_>>::new();
    let mut faults = Vec::new();
    for ad in slots {
        match Address::of(&ad) {
            Some(address) => match by_node.get_mut(address.node()) {
                Some(ads) => ads.push((address, ad)),
                None => drop(by_node.insert(address.node().to_owned(), vec![(address, ad)])),
            },
            None => faults.push("a slot ad has no Name or Machine".to_owned()),
        }
    }
    let all: Vec<_> = by_node.into_iter().map(|(name, ads)| startd::assemble(&name, ads)).collect();
    faults.extend(all.iter().filter_map(|startd| startd.fault.clone()));
    let Some(first) = faults.first() else { return Ok((all, None)) };
    if !live && all.iter().all(|startd| startd.node.slots.is_empty()) {
        return Err(DumpError::Slots(unusable(first)));
    }
    let mut cause = faults[..faults.len().min(MAX_NAMED_FAULTS)].join("; ");
    if faults.len() > MAX_NAMED_FAULTS {
        cause += &format!("; and {} more", faults.len() - MAX_NAMED_FAULTS);
    }
    Ok((all, Some(Unread { what: Figure::Slots, cause })))
}

fn unusable(fault: &str) -> String {
    if fault.contains(slot::SET_ASIDE_BECAUSE) {
        return fault.to_owned();
    }
    format!("{fault}: it is missing, as from a cut-off or projected dump, or of the wrong type")
}

/// What one side reads in the other may read back in turn, so both are sorted until nothing is new.
fn sort_both(
    slots: &[Ad],
    present: &screen::Slots,
    idle: &[Idle],
    references: &mut ReferenceCache,
    now: Time,
) -> (Kinds, Vec<Draft>) {
    let custom = &present.custom;
    let setting = Setting { custom, in_slots: &|name| is_in_slots(name, present), now };
    let mut in_slots = usual_reads(idle, setting, references);
    loop {
        let mut kinds = profiles::sort(slots, &in_slots, custom, references);
        let drafts = classes::sort(idle, &mut kinds.asks, setting, references);
        let before = in_slots.len();
        let asks = drafts.iter().flat_map(|draft| &draft.digest.asks);
        for name in asks.filter(|name| is_in_slots(name, present) || gpus::is_identity(name)) {
            if !in_slots.contains(name) {
                in_slots.insert(name.clone());
            }
        }
        if in_slots.len() == before {
            return (kinds, drafts);
        }
    }
}

/// What jobs name in their `Requirements` themselves. That is nearly always all that they read in a
/// slot, and one round is then enough.
fn usual_reads(idle: &[Idle], setting: Setting<'_>, references: &mut ReferenceCache) -> Names {
    let mut seen = rustc_hash::FxHashSet::default();
    let mut names = Names::new();
    for job in idle {
        let Some(own) = job.ad.get(&*profile::REQUIREMENTS).filter(|it| seen.insert(*it)) else {
            continue;
        };
        let facts = references.facts(own);
        let theirs = facts.references.iter().filter(|(side, _)| *side == Side::Target);
        names.extend(theirs.map(|(_, name)| name.clone()).filter(|name| (setting.in_slots)(name)));
    }
    names
}

/// Whether a profile can have the attribute. One that none has divides nothing, and costs nothing.
fn is_in_slots(name: &Name, slots: &screen::Slots) -> bool {
    slots.has(name) || profiles::ADDED.iter().any(|added| name.is(added))
}

fn with_profiles(mut startds: Vec<Startd>, kinds: &Kinds, now: Time) -> Vec<Arc<Node>> {
    Ad::repack(startds.iter_mut().filter_map(|startd| Arc::get_mut(&mut startd.node.ad)));
    let mut profiles = kinds.of_slot.iter().copied();
    let finish = |Startd { mut node, ads, .. }| {
        let mut profile = 0;
        for (slot, ad) in node.slots.iter_mut().chain(&mut node.backfill).zip(ads) {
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
    if drafts.iter().any(|draft| draft.class.request.disk.0 > 0)
        && slots.iter().any(|ad| ad.get("Disk").is_none())
    {
        tracing::warn!("some slot ads lack Disk, so they are taken to have enough");
    }
}
