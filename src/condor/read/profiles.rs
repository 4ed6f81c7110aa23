//! Sorts slots into profiles: the kinds that matching can tell apart.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::branches::Branches;
use super::fields::{Fields, is_private};
use super::gpus;
use super::references::{MAX_DIGEST_STEPS, Names, ReferenceCache};
use crate::classad::{Ad, Expr, Key, Meter, Name, Premises, Reducer, Residue, Value};
use crate::condor::gate;
use crate::pool::profile::{
    self, AVAILABLE_GPUS, Attributes, CHILDREN, MACHINE_RESOURCES, PARTITIONABLE, REQUIREMENTS,
    STANDARD,
};
use crate::pool::{ProfileId, Profiles};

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
    pub fn apply(&mut self, ad: &mut Ad, carves: bool) {
        if carves != profile::is_true(ad, &PARTITIONABLE) {
            ad.set(&*PARTITIONABLE, carves);
        }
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

/// The profiles of a pool, in the order in which they first appear.
#[derive(Default)]
pub struct Kinds {
    /// Each is the ad of the first slot of its kind, so a refusal can be told in its own words.
    pub ads: Profiles,
    /// The profile of each slot that was given.
    pub of_slot: Vec<ProfileId>,
    /// What they read in a job.
    pub asks: Branches,
}

/// Makes the part of a slot's ad that a match can read.
struct Trimmer<'a> {
    /// What jobs read in a slot.
    read: &'a Names,
    custom: &'a [Attributes],
    roots: Vec<Name>,
    /// What is the same in every profile, or in none.
    fixed: FxHashMap<Key, Option<Expr>>,
}

impl<'a> Trimmer<'a> {
    fn new(slots: &[Ad], read: &'a Names, custom: &'a [Attributes]) -> Self {
        let amounts = STANDARD.iter().chain(custom).map(|it| it.amount.key());
        let gone = amounts.chain(TRANSIENT.map(Key::from)).chain([CHILDREN.key()]);
        let vacant = [("State", "Unclaimed".into()), ("Activity", "Idle".into())];
        let vacant = vacant.into_iter().chain([("CurrentRank", Expr::from(0.0))]);
        let vacant = vacant.map(|(name, value)| (Key::from(name), Some(value)));
        let fixed = gone.map(|key| (key, None)).chain(vacant).collect();
        let own = [REQUIREMENTS.clone(), Name::new("Rank"), PARTITIONABLE.clone()];
        let listed = (!custom.is_empty()).then(|| MACHINE_RESOURCES.clone());
        let roots =
            read.iter().cloned().chain(profile::carving(slots, custom)).chain(own).chain(listed);
        Self { read, custom, roots: roots.collect(), fixed }
    }

    fn trim(&self, ad: &Ad, references: &mut ReferenceCache, found: &mut Vec<(Name, Expr)>) {
        let carves = profile::is_true(ad, &PARTITIONABLE);
        let is_whole = |name: &Name| STANDARD.iter().chain(self.custom).any(|it| it.whole == *name);
        let get = |name: &Name| match self.fixed.get(&name.key()) {
            Some(fixed) => fixed.clone(),
            None if *name == *AVAILABLE_GPUS => {
                gpus::written_out(ad, self.read).or_else(|| ad.get(name).cloned())
            }
            None => ad.get(name).filter(|_| carves || !is_whole(name)).cloned(),
        };
        if !references.gather(get, &self.roots, found) {
            let all: Vec<_> = ad.iter().map(|(name, _)| name).collect();
            references.gather(get, &all, found);
        }
    }
}

/// Equal for slots that every job matches alike, and that refuse a job at the same clause.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    clauses: Vec<(Expr, Rc<Residue>)>,
    /// Each other attribute that a match starts from.
    values: Vec<(Key, Expr)>,
    computed: Vec<(Name, Rc<Residue>)>,
}

/// `read` is what jobs read in a slot. Two desktops that have both been idle for long enough are
/// alike, whatever their `KeyboardIdle`, unless a job reads that.
pub fn sort(
    slots: &[Ad],
    read: &Names,
    custom: &[Attributes],
    references: &mut ReferenceCache,
) -> Kinds {
    let trimmer = Trimmer::new(slots, read, custom);
    let is_open = &|name: &Name| profile::is_supplied(name, custom);
    let mut reducer = Reducer::new(Premises { is_open, other_has: &|_| true, now: None });
    let mut clauses_of = FxHashMap::<Vec<Expr>, Vec<Expr>>::default();
    let mut private = FxHashMap::default();

    let mut kinds = Kinds::default();
    let mut known = FxHashMap::<Likeness, ProfileId>::default();
    let (mut found, mut before) = (Vec::new(), Vec::new());
    for ad in slots {
        trimmer.trim(ad, references, &mut found);
        if let Some(profile) = kinds.of_slot.last().copied().filter(|_| found == before) {
            kinds.of_slot.push(profile);
            continue;
        }
        let mut is_public =
            |name: &Name| !*private.entry(name.key()).or_insert_with(|| is_private(name));
        let mut ad: Ad = found.iter().filter(|(name, _)| is_public(name)).cloned().collect();
        let meter = &Meter::new(MAX_DIGEST_STEPS);
        let exprs = found.iter().map(|(_, expr)| expr).filter(|it| !it.is_literal());
        let exprs = exprs.chain(ad.get("Start")).cloned().collect();
        let clauses = clauses_of.entry(exprs).or_insert_with(|| ad.clauses(&REQUIREMENTS));
        let clauses = clauses.iter().map(|it| (it.clone(), reducer.reduce(&ad, it, meter)));
        let mut likeness =
            Likeness { clauses: clauses.collect(), values: Vec::new(), computed: Vec::new() };
        for name in trimmer.roots.iter().filter(|name| **name != *REQUIREMENTS) {
            match ad.get(name) {
                Some(expr) if expr.is_literal() => likeness.values.push((name.key(), expr.clone())),
                Some(expr) => {
                    likeness.computed.push((name.clone(), reducer.reduce(&ad, expr, meter)))
                }
                None => {}
            }
        }
        kinds.of_slot.push(*known.entry(likeness).or_insert_with_key(|likeness| {
            let settled =
                likeness.computed.iter().filter(|it| it.1.expr.is_literal() && !it.0.is("Start"));
            settled.for_each(|(name, residue)| ad.set(name, residue.expr.clone()));
            kinds.ads.push(Arc::new(ad));
            kinds.ads.len() - 1
        }));
        std::mem::swap(&mut found, &mut before);
    }
    let residues = known
        .keys()
        .flat_map(|it| it.clauses.iter().map(|it| &it.1).chain(it.computed.iter().map(|it| &it.1)));
    let mut seen = FxHashSet::default();
    kinds.asks = Branches::new(residues.filter(|it| seen.insert(Rc::as_ptr(it))).map(|it| &**it));
    kinds
}
