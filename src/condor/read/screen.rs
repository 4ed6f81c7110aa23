//! Sets aside the ads that would cost the others too much, before anything else looks at them.
//!
//! Such an ad is replaced by one that has only what names it, and the cause. So it adds nothing to
//! a query, a class or a profile, and yet is in the plan.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::classes::LABELS;
use super::extent::{self, Extent, Limits, bytes_of};
use super::fields::{Fields, MAX_FIELD_STEPS};
use super::needs::{job_fields, per_job};
use super::queue::{ARRIVALS, COHORT_IDS, HELD, IDLE, owner};
use super::references::{Names, ReferenceCache};
use super::request::REQUESTS;
use crate::classad::{
    Ad, Expected, Expr, Key, Meter, Name, SET_ASIDE, Scope, Side, Unknown, Wrapping,
};
use crate::pool::profile;

/// What one owner's jobs together may refer to: about 400 names. A grid job has 40.
const MAX_JOB_NAME_BYTES: usize = 8000;

/// Real chains, as from `Requirements` through `RequestMemory` to `MemoryUsage`, have under eight.
const MAX_CHAIN: usize = 64;

/// Attributes of one job in a daemon's reply. A whole ad has 200.
const MAX_JOB_ATTRIBUTES: usize = 1000;

/// Ten times a usual job's expressions. Below it, leaving a job out of a query would save nothing.
const MIN_OVERSIZE_TERMS: usize = 500;

/// Room for a policy that reads six attributes of each of 256 other slots.
const MAX_SLOT_NAME_BYTES: usize = 40_000;

/// Bytes in a user's or a group's name, or a list of concurrency limits.
const MAX_LABEL_BYTES: usize = 1024;

/// Steps for one owner's computed labels, times and limits, beyond the free ones of each job.
const MAX_OWNER_FIELD_STEPS: usize = 1_000_000;
const FREE_FIELD_STEPS: usize = 500;

/// Steps for the clauses of one slot's `START`, with no job: enough to compile the largest pattern.
const MAX_START_STEPS: usize = 400_000;

pub const JOB_LIMITS: Limits = Limits { name_bytes: MAX_JOB_NAME_BYTES, chain: MAX_CHAIN };
const SLOT_LIMITS: Limits = Limits { name_bytes: MAX_SLOT_NAME_BYTES, chain: MAX_CHAIN };
/// For each attribute that no match reads, in a slot that is over its limit. A job supplies twenty.
const EXTRA_LIMITS: Limits = Limits { name_bytes: MAX_SLOT_NAME_BYTES / 40, chain: MAX_CHAIN };

const NO_STATUS: &str = "its JobStatus is missing or is not a number";

/// What names a job, counts it, and protects it where it runs.
const JOB_ESSENTIALS: &[&str] = &[
    "MyType",
    "ClusterId",
    "ProcId",
    "GlobalJobId",
    "JobIds",
    "JobCount",
    "JobStatus",
    "JobUniverse",
    "HoldReasonCode",
    "Owner",
    "User",
    "QDate",
    "EnteredCurrentStatus",
    "ServerTime",
    "RequestCpus",
    "RequestMemory",
    "RequestGPUs",
    "RemoteHost",
    "SuccessCheckpointExitCode",
    "WantFTOnCheckpoint",
    "WantCheckpointSignal",
    // A file may hold slots as well.
    "Name",
    "Machine",
    "SlotID",
    "DaemonStartTime",
];

const SLOT_ESSENTIALS: &[&str] = &["MyType", "Name", "Machine", "SlotID", "DaemonStartTime"];

/// How to read a file, which may have both slots and jobs.
pub fn expect_file() -> Expected {
    let owner = &["Owner", "User", "Machine"];
    Expected { essential: Some(JOB_ESSENTIALS), owner, ..Expected::default() }
}

pub fn expect_jobs(wrapping: Wrapping) -> Expected {
    Expected { wrapping, max_attributes: Some(MAX_JOB_ATTRIBUTES), ..expect_file() }
}

pub fn expect_slots(wrapping: Wrapping) -> Expected {
    Expected {
        wrapping,
        essential: Some(SLOT_ESSENTIALS),
        owner: &["Machine"],
        max_attributes: None,
    }
}

/// Why a job is sure to be set aside, if it is also large enough to be worth not fetching.
pub fn why_oversize(job: &Ad) -> Option<String> {
    job.why_too_large().or_else(|| {
        let terms = job.expressions().map(|(_, expr)| expr.weight()).sum::<usize>();
        let roots = (terms >= MIN_OVERSIZE_TERMS).then(|| [Name::new("Requirements")])?;
        extent::measure(job, &roots, JOB_LIMITS, &mut ReferenceCache::default()).err()
    })
}

/// Why the ad was set aside, if it was.
pub fn cause(ad: &Ad) -> Option<String> {
    /// Any user can write this attribute, which costs them their own job's verdict.
    const MAX_CAUSE_CHARS: usize = 300;
    ad.text(SET_ASIDE).map(|cause| crate::text::brief(&cause, MAX_CAUSE_CHARS))
}

fn stand_in<'a>(ad: &Ad, kept: impl Iterator<Item = &'a str>, cause: &str) -> Ad {
    let plain = |name: &str| {
        let value = ad.get(name)?.as_literal()?;
        let fits = value.as_str().is_none_or(|text| text.len() <= MAX_LABEL_BYTES);
        fits.then(|| Some((Name::new(name), ad.get(name)?.clone())))?
    };
    kept.filter_map(plain).chain([(Name::new(SET_ASIDE), cause.into())]).collect()
}

pub fn job_stand_in(ad: &Ad, cause: &str) -> Ad {
    let ours = [ARRIVALS, COHORT_IDS, super::SCHEDD];
    stand_in(ad, JOB_ESSENTIALS.iter().copied().chain(ours), cause)
}

/// What a pool's slots have, all taken together.
#[derive(Default)]
pub struct Slots {
    /// Each attribute that some slot has, with its values that are not written out.
    attributes: FxHashMap<Name, FxHashSet<Expr>>,
    pub custom: Vec<profile::Attributes>,
}

impl Slots {
    fn of(ads: &[Ad]) -> Self {
        let mut attributes = FxHashMap::<Name, FxHashSet<Expr>>::default();
        Ad::survey(ads, |name, expr| {
            if !attributes.contains_key(name) {
                attributes.insert(name.clone(), FxHashSet::default());
            }
            if let Some(exprs) = (!expr.is_literal()).then(|| attributes.get_mut(name)).flatten() {
                exprs.insert(expr.clone());
            }
        });
        Self { attributes, custom: profile::all_custom(ads) }
    }

    pub fn has(&self, name: &Name) -> bool {
        self.attributes.contains_key(name)
    }

    /// What `roots` may read in a job, in any slot.
    fn asks(&self, mut pending: Vec<Name>, references: &mut ReferenceCache) -> Names {
        let (mut seen, mut asks) = (FxHashSet::default(), Names::new());
        while let Some(name) = pending.pop() {
            let exprs = self.attributes.get(&name).filter(|_| seen.insert(name.key()));
            for expr in exprs.into_iter().flatten() {
                for (side, read) in &references.facts(expr).references {
                    asks.extend((*side != Side::My).then(|| read.clone()));
                    pending.extend((*side != Side::Target).then(|| read.clone()));
                }
            }
        }
        asks
    }
}

/// The slot's side of a match.
fn match_roots() -> [Name; 4] {
    ["Requirements", "Start", "WithinResourceLimits", "Rank"].map(Name::new)
}

/// Screens slots, and returns what the others have.
pub fn slots(ads: &mut [Ad], references: &mut ReferenceCache) -> Slots {
    let mut sound = FxHashMap::<*const Ad, bool>::default();
    let mut tried = FxHashSet::default();
    let mut faults = Vec::new();
    for (place, ad) in ads.iter().enumerate() {
        let mut check = |ad| check_slot(ad, &mut tried, references);
        let shared = ad.beneath_literals();
        if !*sound.entry(shared).or_insert_with(|| check(shared).is_ok()) {
            faults.extend(check(ad).err().map(|cause| (place, cause)));
        }
    }
    for (place, cause) in faults {
        let trimmed = without_costly_extras(&ads[place], references);
        ads[place] = trimmed
            .filter(|ad| check_slot(ad, &mut tried, references).is_ok())
            .unwrap_or_else(|| stand_in(&ads[place], SLOT_ESSENTIALS.iter().copied(), &cause));
    }
    Slots::of(ads)
}

/// Our own gate is never evaluated, and on a large overlay it is vast.
fn is_ours(name: &Name) -> bool {
    name.as_str().to_ascii_lowercase().starts_with("slotwright")
}

fn without_gate(ad: &Ad) -> Ad {
    let mut theirs = Ad::over(Arc::new(ad.clone()));
    ad.expressions().filter(|it| is_ours(it.0)).for_each(|(name, _)| theirs.set(name, true));
    theirs
}

/// A startd copies attributes of its job into the slot's ad. One that the slot's side of a match
/// does not read costs only those who ask for it. `None` if that side is itself at fault.
fn without_costly_extras(ad: &Ad, references: &mut ReferenceCache) -> Option<Ad> {
    let theirs = without_gate(ad);
    let roots = match_roots();
    let mut trimmed = Ad::over(Arc::new(ad.clone()));
    let read = extent::measure(&theirs, &roots, SLOT_LIMITS, references).ok()?.names;
    let read: FxHashSet<_> = read.iter().chain(&roots).map(Name::key).collect();
    for (name, _) in theirs.expressions().filter(|it| !read.contains(&it.0.key())) {
        if let Err(cause) = extent::measure(&theirs, [name], EXTRA_LIMITS, references) {
            trimmed.set(name, Expr::unread(format_args!("the slot's {name}: {cause}")));
        }
    }
    Some(trimmed)
}

/// `tried` is the sets of expressions that were found sound.
fn check_slot(
    ad: &Ad,
    tried: &mut FxHashSet<Vec<(Key, Expr)>>,
    references: &mut ReferenceCache,
) -> Result<(), String> {
    // A job may ask for any attribute, so all are measured.
    let (names, exprs): (Vec<_>, Vec<_>) =
        (ad.expressions()).map(|(name, expr)| (name, (name.key(), expr.clone()))).unzip();
    if tried.contains(&exprs) {
        return Ok(());
    }
    let theirs = without_gate(ad);
    extent::measure(&theirs, names, SLOT_LIMITS, references)?;
    let own = &match_roots()[..3];
    extent::measure(&theirs, own, SLOT_LIMITS, references)?.unreadable.map_or(Ok(()), Err)?;
    let (scope, meter) = (Scope { my: &theirs, target: None, now: 0 }, Meter::new(MAX_START_STEPS));
    for clause in theirs.get("Start").map(Expr::conjuncts).unwrap_or_default() {
        if let Some(cause) = scope.eval_within(&clause, &meter).err().filter(Unknown::is_limit) {
            return Err(format!("its START cannot be evaluated: {cause}"));
        }
    }
    tried.insert(exprs);
    Ok(())
}

/// What is the same for the jobs that share their expressions.
struct Shared {
    names: Vec<Name>,
    /// The attributes that are read as plain values, but have to be computed.
    computed: Vec<Name>,
}

/// What one owner's jobs have taken.
#[derive(Default)]
struct Account {
    names: FxHashSet<Key>,
    name_bytes: usize,
    meter: Option<Meter>,
    /// The last that was charged.
    latest: Option<Rc<Shared>>,
}

struct JobScreen<'a> {
    slots: &'a Slots,
    limits: Limits,
    references: &'a mut ReferenceCache,
    fields: Vec<Name>,
    roots: Vec<Name>,
    /// What would divide everyone's jobs one from another, and that no slot reads by itself.
    per_job: Names,
    /// For an attribute of the slots, the first of those that it reads.
    leads_to: FxHashMap<Key, Option<Name>>,
}

/// Screens the jobs that wait. An owner's jobs are charged in the order in which they come.
pub fn jobs(ads: &mut [Ad], slots: &Slots, limits: Limits, references: &mut ReferenceCache) {
    let fields: Vec<_> = job_fields().into_iter().collect();
    let matched =
        REQUESTS.iter().chain(&["Requirements", "RequireGPUs"]).map(|name| Name::new(name));
    let asked = slots.asks(slots.attributes.keys().cloned().collect(), references);
    let custom = slots.custom.iter().map(|it| it.request.clone());
    let roots = matched.chain(custom).chain(fields.iter().cloned()).chain(asked).collect();
    let per_job = &per_job() - &slots.asks(match_roots().into(), references);
    let leads_to = FxHashMap::default();
    let mut screen = JobScreen { slots, limits, references, fields, roots, per_job, leads_to };

    let mut known = FxHashMap::<*const Ad, Result<Rc<Shared>, String>>::default();
    let mut accounts = FxHashMap::<Arc<str>, Account>::default();
    let mut faults = Vec::new();
    let (status, labels) = (Key::from("JobStatus"), LABELS.map(Name::new));
    for (place, ad) in ads.iter().enumerate() {
        let status = ad.get(status).and_then(Expr::as_literal).and_then(|it| it.as_i64());
        if status.is_some_and(|status| status != IDLE && status != HELD) {
            continue;
        }
        let beneath = ad.beneath_literals();
        let shared = known.entry(beneath).or_insert_with(|| screen.study(beneath)).clone();
        // The job's own values may stand in place of the expressions that are at fault.
        let shared = shared.or_else(|cause| match std::ptr::eq(beneath, ad) {
            true => Err(cause),
            false => screen.study(ad),
        });
        let account = accounts.entry(owner(ad)).or_default();
        let charged = shared.and_then(|shared| account.charge(ad, shared, limits));
        let checked =
            charged.and_then(|()| labels.iter().try_for_each(|it| check_label(ad, it))).and_then(
                |()| status.or_else(|| ad.integer("JobStatus")).ok_or_else(|| NO_STATUS.to_owned()),
            );
        faults.extend(checked.err().map(|cause| (place, cause)));
    }
    for (place, found) in faults {
        ads[place] = job_stand_in(&ads[place], &cause(&ads[place]).unwrap_or(found));
    }
}

impl JobScreen<'_> {
    fn study(&mut self, ad: &Ad) -> Result<Rc<Shared>, String> {
        let Extent { names, asks, .. } =
            extent::measure(ad, &self.roots, self.limits, self.references)?;
        for ask in asks.into_iter().filter(|name| self.slots.has(name)) {
            let first = self.leads_to.entry(ask.key()).or_insert_with(|| {
                let read = self.slots.asks(vec![ask.clone()], self.references);
                read.intersection(&self.per_job).next().cloned()
            });
            if let Some(name) = first {
                return Err(format!(
                    "it reads the slots' {ask}, which reads the job's {name}; to follow that, \
                     every job in the pool would have to be fetched by itself"
                ));
            }
        }
        let is_computed = |name: &&Name| ad.get(*name).is_some_and(|expr| !expr.is_literal());
        let computed = self.fields.iter().filter(is_computed).cloned().collect();
        Ok(Rc::new(Shared { names, computed }))
    }
}

impl Account {
    fn charge(&mut self, ad: &Ad, shared: Rc<Shared>, limits: Limits) -> Result<(), String> {
        for name in &shared.computed {
            let meter = self.meter.get_or_insert_with(|| Meter::new(MAX_OWNER_FIELD_STEPS));
            let left = meter.left() + FREE_FIELD_STEPS;
            meter.set_left(left.min(MAX_FIELD_STEPS));
            let before = meter.spent();
            let value = Scope { my: ad, target: None, now: 0 }.attr_within(name, meter);
            let ran_out = meter.left() == 0;
            meter.set_left(left - (meter.spent() - before));
            if value.is_err() && ran_out {
                return Err(format!("its {name} takes too many steps to evaluate"));
            }
        }
        if self.latest.as_ref().is_some_and(|latest| Rc::ptr_eq(latest, &shared)) {
            return Ok(());
        }
        let new = shared.names.iter().filter(|name| !self.names.contains(&name.key()));
        let name_bytes = self.name_bytes + new.map(bytes_of).sum::<usize>();
        if name_bytes > limits.name_bytes {
            return Err(format!(
                "the names of the attributes that its owner's jobs read take more than the limit \
                 of {} bytes",
                limits.name_bytes
            ));
        }
        self.names.extend(shared.names.iter().map(Name::key));
        (self.name_bytes, self.latest) = (name_bytes, Some(shared));
        Ok(())
    }
}

fn check_label(ad: &Ad, name: &Name) -> Result<(), String> {
    let Some(expr) = ad.get(name) else { return Ok(()) };
    expr.why_unreadable().map_or(Ok(()), Err)?;
    match expr.as_literal().unwrap_or_else(|| ad.value(name.as_str())).as_str() {
        Some(text) if text.len() > MAX_LABEL_BYTES => {
            Err(format!("its {name} is longer than the limit of {MAX_LABEL_BYTES} bytes"))
        }
        _ => Ok(()),
    }
}
