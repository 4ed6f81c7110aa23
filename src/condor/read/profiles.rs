//! Sorts slots into profiles: the kinds that matching can tell apart.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::fields::{Fields, is_private};
use super::references::{Digest, MAX_DIGEST_STEPS, Names, ReferenceCache, stable_hash};
use crate::classad::{Ad, Expr, Meter, Name, Value};
use crate::condor::gate;
use crate::pool::ProfileId;
use crate::units::Time;

/// Whoever evaluates a profile supplies these.
const SUPPLIED: [&str; 8] = [
    "Cpus",
    "Memory",
    "GPUs",
    "Disk",
    "TotalSlotCpus",
    "TotalSlotMemory",
    "TotalSlotGPUs",
    "TotalSlotDisk",
];

/// A profile has these even where no slot's ad does.
pub const ADDED: [&str; 6] =
    ["Start", "Requirements", "State", "Activity", "CurrentRank", "SlotwrightGate"];

/// What a slot's ad has only because of a claim or a drain.
const TRANSIENT: [&str; 28] = [
    "AccountingGroup",
    "ClientMachine",
    "ConcurrencyLimits",
    "CpusUsage",
    "DiskUsage",
    "Draining",
    "DrainingRequestId",
    "DrainReason",
    "ExecutableSize",
    "GlobalJobId",
    "ImageSize",
    "JobId",
    "JobStart",
    "JobUniverse",
    "MemoryUsage",
    "NiceUser",
    "RemoteAutoregroup",
    "RemoteGroup",
    "RemoteNegotiatingGroup",
    "RemoteOwner",
    "RemoteScheddName",
    "RemoteUser",
    "RequestCpus",
    "RequestDisk",
    "RequestGPUs",
    "RequestMemory",
    "TotalClaimRunTime",
    "TotalJobRunTime",
];

/// Rewrites slot ads as they would be with no claim, no drain and no gate.
#[derive(Default)]
pub struct Vacate {
    requirements: FxHashMap<(Option<Expr>, bool), (Expr, Option<Expr>)>,
}

impl Vacate {
    pub fn apply(&mut self, ad: &mut Ad) {
        gate::set_aside(ad);
        let written = ad.get("Requirements").cloned();
        let limits = ad.get("WithinResourceLimits").is_some();
        let (requirements, start) = self
            .requirements
            .entry((written, limits))
            .or_insert_with_key(|(written, limits)| usual_requirements(written.as_ref(), *limits));
        if ad.get("Start").is_none() {
            ad.set("Start", start.clone().unwrap_or_else(|| true.into()));
        }
        if ad.get("Requirements") != Some(requirements) {
            ad.set("Requirements", requirements.clone());
        }
        if let Some(own) = ad.value("CondorLoadAvg").as_f64().filter(|load| *load > 0.0)
            && let Some(all) = ad.value("LoadAvg").as_f64()
        {
            ad.set("LoadAvg", (all - own).max(0.0));
            ad.set("CondorLoadAvg", 0.0);
        }
        if let Some(all) = all_gpus(ad) {
            ad.set("AvailableGPUs", all);
        }
    }
}

/// `START`, the resource limits and any further clauses; and what stands in for a missing `START`.
fn usual_requirements(written: Option<&Expr>, limits: bool) -> (Expr, Option<Expr>) {
    let mut clauses = written.map(Expr::conjuncts).unwrap_or_default();
    // A startd that drains, shuts down or is broken puts a constant here.
    if clauses.iter().any(|clause| clause.as_literal().is_some()) {
        clauses.clear();
    }
    let is = |clause: &Expr, name: &str| clause.to_string().eq_ignore_ascii_case(name);
    let names_start = |expr: &Expr| expr.references().iter().any(|(_, n)| *n == Name::new("Start"));
    let stand_in = written.filter(|expr| !clauses.is_empty() && !names_start(expr)).cloned();
    let mut text = if limits { "START && (WithinResourceLimits)" } else { "START" }.to_owned();
    for clause in clauses.iter().filter(|_| stand_in.is_none()) {
        if !is(clause, "Start") && !is(clause, "WithinResourceLimits") {
            text = format!("{text} && ({clause})");
        }
    }
    // What does not parse again did not parse in the first place, and gives an unknown verdict.
    let parsed = Expr::parse(&text).ok().or_else(|| written.cloned());
    (parsed.unwrap_or_else(|| Value::Error.into()), stand_in)
}

/// A partitionable slot lists as available only the GPUs that no dynamic slot has.
pub fn all_gpus(ad: &Ad) -> Option<Expr> {
    ad.get("AvailableGPUs")?;
    if ad.amount("GPUs")? >= ad.amount("TotalSlotGPUs")? {
        return None;
    }
    let assigned = ad.text("AssignedGPUs")?;
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    let names: Vec<String> = assigned
        .split(',')
        .map(|id| "GPUs_".chars().chain(id.trim().chars().map(safe)).collect())
        .collect();
    Expr::parse(&format!("{{{}}}", names.join(","))).ok()
}

/// The profiles of a pool, in the order in which they first appear.
#[derive(Default)]
pub struct Kinds {
    /// Each is the ad of the first slot of its kind, so a refusal can be told in its own words.
    pub ads: Vec<Arc<Ad>>,
    /// The profile of each slot that was given.
    pub of_slot: Vec<ProfileId>,
    /// Of them all, in order.
    pub digest: Digest,
    /// Whether a slot computes the names that it reads. Such a slot keeps its whole ad.
    whole: bool,
}

/// `read` is what jobs read in a slot.
pub fn sort(slots: &[Ad], read: &Names, references: &mut ReferenceCache, now: Time) -> Kinds {
    let supplied = SUPPLIED.map(Name::new);
    let mut fixed: FxHashMap<Name, Option<Expr>> =
        SUPPLIED.iter().chain(&TRANSIENT).map(|name| (Name::new(name), None)).collect();
    let vacant = [("State", "Unclaimed".into()), ("Activity", "Idle".into())];
    let vacant = vacant.into_iter().chain([("CurrentRank", Expr::from(0.0))]);
    fixed.extend(vacant.map(|(name, value)| (Name::new(name), Some(value))));
    let mut roots: Vec<Name> = read.iter().cloned().collect();
    roots.extend(["Requirements", "Rank"].map(Name::new));

    let mut kinds = Kinds::default();
    let mut hashes = Vec::new();
    let mut by_text = FxHashMap::<Vec<(Name, Expr)>, ProfileId>::default();
    let mut by_hash = FxHashMap::default();
    let mut found = Vec::new();
    for ad in slots {
        let get = |name: &Name| fixed.get(name).cloned().unwrap_or_else(|| ad.get(name).cloned());
        let complete = references.gather(get, &roots, &mut found);
        if !complete {
            let all: Vec<_> = ad.iter().map(|(name, _)| name).collect();
            references.gather(get, &all, &mut found);
        }
        if let Some(&profile) = by_text.get(&found) {
            kinds.of_slot.push(profile);
            continue;
        }
        let ad: Ad = found.iter().filter(|(name, _)| !is_private(name)).cloned().collect();
        let all: Vec<Name> = found.iter().map(|(name, _)| name.clone()).collect();
        let (read, meter) = (if complete { &roots } else { &all }, Meter::new(MAX_DIGEST_STEPS));
        let digest = references.digest(&ad, read, &supplied, now, &meter);
        let profile = *by_hash.entry(digest.hash).or_insert_with(|| {
            hashes.push(digest.hash);
            kinds.digest.asks.extend(digest.asks);
            kinds.digest.clock |= digest.clock;
            kinds.whole |= !complete;
            kinds.ads.push(Arc::new(ad));
            kinds.ads.len() - 1
        });
        by_text.insert(found.clone(), profile);
        kinds.of_slot.push(profile);
    }
    kinds.digest.hash = stable_hash(hashes);
    kinds
}

/// Makes the views of [`crate::pool::Profiles`], one for each way in which classes divide profiles.
pub struct Views<'a> {
    kinds: &'a Kinds,
    now: Time,
    /// For an attribute, each profile's digest of it. `None` if they all agree.
    columns: FxHashMap<Name, Option<Vec<u64>>>,
    by_names: FxHashMap<Vec<Name>, usize>,
    pub views: Vec<Vec<ProfileId>>,
}

impl<'a> Views<'a> {
    pub fn new(kinds: &'a Kinds, now: Time) -> Self {
        let (columns, by_names, views) = Default::default();
        Self { kinds, now, columns, by_names, views }
    }

    /// Those of `read` by which profiles differ. Classes that agree on them share a view.
    pub fn dividing(&mut self, read: &Names, references: &mut ReferenceCache) -> Vec<Name> {
        let (ads, now) = (&self.kinds.ads, self.now);
        let mut names: Vec<Name> = read.iter().cloned().chain(["Requirements".into()]).collect();
        names.retain(|name| {
            let column = self.columns.entry(name.clone()).or_insert_with(|| {
                let (supplied, root) = (SUPPLIED.map(Name::new), [name.clone()]);
                let hash = |ad: &Arc<Ad>| {
                    references.digest(ad, &root, &supplied, now, &Meter::new(MAX_DIGEST_STEPS)).hash
                };
                let column: Vec<u64> = ads.iter().map(hash).collect();
                column.iter().any(|hash| *hash != column[0]).then_some(column)
            });
            column.is_some()
        });
        names
    }

    /// The view for what [`Views::dividing`] gave.
    pub fn of(&mut self, names: Vec<Name>) -> usize {
        *self.by_names.entry(names).or_insert_with_key(|names| {
            let columns: Vec<_> = names.iter().filter_map(|n| self.columns[n].as_ref()).collect();
            let mut first = FxHashMap::default();
            let view = (0..self.kinds.ads.len()).map(|profile| {
                let row: Vec<u64> = columns.iter().map(|column| column[profile]).collect();
                if self.kinds.whole { profile } else { *first.entry(row).or_insert(profile) }
            });
            self.views.push(view.collect());
            self.views.len() - 1
        })
    }
}
