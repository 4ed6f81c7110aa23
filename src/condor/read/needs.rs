//! Which attributes reading needs: the fixed ones, and those that a pool's expressions refer to.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::branches::Branches;
use super::classes::LABELS;
use super::fields::{RUN_LIMITS, SITE_LIMIT, is_private};
use super::gpus;
use super::offers::{self, SCHEDD};
use super::queue::{ARRIVALS, CHECKPOINTS, COHORT_IDS};
use super::references::{MAX_DIGEST_STEPS, Names, ReferenceCache};
use super::request::REQUESTS;
use super::startd::OPT_OUT;
use crate::classad::{Ad, Expr, Meter, Name, Premises, Reducer, SET_ASIDE, Side};
use crate::condor::gate;
use crate::pool::Rule;
use crate::pool::profile::{self, AVAILABLE_GPUS, REQUIRE_GPUS};

/// Read in a slot's ad as plain values. The last lines spare the first poll a second query.
const IN_SLOTS: &str = "\
    MyType Name Machine SlotID VirtualMachineID DSlotId SlotType PartitionableSlot DynamicSlot \
    Cpus Memory GPUs Disk TotalSlotCpus TotalSlotMemory TotalSlotGPUs TotalSlotDisk \
    AssignedGPUs AvailableGPUs MachineResources DetectedCpus DetectedMemory \
    TotalCpus TotalMemory TotalGPUs TotalDisk TotalSlots TotalVirtualMachines NumDynamicSlots \
    ChildName ChildCpus ChildMemory ChildGPUs ChildDisk ChildState ChildEnteredCurrentState \
    ChildAccountingGroup ChildRemoteUser ChildCurrentRank CurrentRank \
    State EnteredCurrentState JobStart ResidentSetSize AccountingGroup RemoteUser RemoteOwner \
    MyCurrentTime LastHeardFrom DaemonStartTime Absent Offline SlotBrokenReason BackfillSlot \
    Draining DrainReason DedicatedScheduler LoadAvg CondorLoadAvg CondorVersion SlotwrightGate \
    Arch OpSys OpSysAndVer FileSystemDomain HasFileTransfer Activity";

/// Read in a job's ad, and the same for many jobs.
const IN_JOBS: [&str; 4] = ["JobStatus", "JobUniverse", "HoldReasonCode", "MinHosts"];

/// Read in a job's ad, and different for nearly every job.
const IN_EACH_JOB: &str = "ClusterId ProcId GlobalJobId JobIds JobCount EnteredCurrentStatus QDate \
                           LastRejMatchReason LastRejMatchTime RemoteHost";

/// No private attribute is ever among them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    pub slots: Names,
    /// A slot computes the names that it reads, so no list is sure to be enough.
    pub whole_slots: bool,
    /// What to group jobs by. A schedd adds whatever these refer to.
    pub job_groups: Names,
    pub jobs: Names,
}

impl Needs {
    /// `extra` is evaluated in a slot's ad, and has no target. An attribute that the ads lack
    /// hides what it refers to, so projected ads need this again after each new query.
    pub fn of(slots: &[Ad], jobs: &[Ad], extra: &[Expr]) -> Self {
        let mut slot_roots =
            names(["Requirements", "Start", "Rank", "WithinResourceLimits", OPT_OUT]);
        slot_roots.extend(
            jobs.iter().find_map(|it| it.get(&*REQUIRE_GPUS)).map(|_| AVAILABLE_GPUS.clone()),
        );
        slot_roots.extend(extra.iter().flat_map(Expr::references).map(|(_, name)| name));
        let mut job_roots = names(shared_fields().chain(REQUESTS).chain(["Requirements"]));
        let custom = profile::all_custom(slots);
        job_roots.extend(custom.iter().map(|it| &it.request).chain([&*REQUIRE_GPUS]).cloned());
        let references = &mut ReferenceCache::default();
        let (in_slots, in_jobs) = loop {
            let in_jobs = Survey::of(jobs, &job_roots, references);
            slot_roots.extend(in_jobs.other.iter().cloned());
            let mut in_slots = Survey::of(slots, &slot_roots, references);
            in_slots.pass_over_dead_branches(slots, jobs, &custom);
            if in_slots.other.iter().all(|name| job_roots.contains(name)) {
                break (in_slots, in_jobs);
            }
            job_roots.extend(in_slots.other.iter().cloned());
        };

        let fixed = [gate::ATTRIBUTES, &REQUESTS, &RUN_LIMITS, &[SITE_LIMIT]].concat();
        let fixed = names(IN_SLOTS.split_whitespace().chain(fixed));
        let amounts = custom.iter().flat_map(|it| [&it.amount, &it.whole, &it.children]);
        let carving = profile::carving(slots, &custom);
        let in_carving = Survey::of(slots, &carving.iter().cloned().collect(), references).own;
        let fixed = fixed.into_iter().chain(amounts.cloned()).chain(carving).chain(in_carving);
        let each = per_job().into_iter().chain(names([ARRIVALS, COHORT_IDS, SCHEDD]));
        Self {
            slots: askable(fixed.chain(slot_roots).chain(in_slots.own)),
            whole_slots: in_slots.computes_names,
            jobs: askable(each.chain(job_roots.clone()).chain(in_jobs.own)),
            job_groups: askable(job_roots),
        }
    }

    /// With what the rules read in these jobs.
    pub fn with_rules(mut self, jobs: &[Ad], rules: &[Arc<Rule>]) -> Self {
        let roots = Self::of_rules(rules);
        if !roots.is_empty() {
            let further = Survey::of(jobs, &roots, &mut ReferenceCache::default()).own;
            self.jobs.extend(askable(further).into_iter().chain(roots.clone()));
            self.job_groups.extend(roots);
        }
        self
    }

    /// What the rules themselves name.
    pub fn of_rules(rules: &[Arc<Rule>]) -> Names {
        askable(rules.iter().flat_map(|it| it.matches.references()).map(|(_, name)| name))
    }
}

fn shared_fields() -> impl Iterator<Item = &'static str> {
    [&LABELS[..], &RUN_LIMITS, &[SITE_LIMIT], &IN_JOBS, &CHECKPOINTS]
        .concat()
        .into_iter()
        .chain(offers::attributes())
}

/// What is different for nearly every job.
pub fn per_job() -> Names {
    names(IN_EACH_JOB.split_whitespace())
}

/// All that is read in a job's ad as a plain value.
pub fn job_fields() -> Names {
    let ours = ["MyType", "ServerTime", ARRIVALS, COHORT_IDS, SCHEDD, SET_ASIDE];
    &per_job() | &names(shared_fields().chain(ours))
}

fn names<'a>(texts: impl IntoIterator<Item = &'a str>) -> Names {
    texts.into_iter().map(Name::new).collect()
}

/// The daemons exchange only names that are plain words, and any other could split a list.
fn askable(names: impl IntoIterator<Item = Name>) -> Names {
    let is_word = |text: &str| {
        text.starts_with(|c: char| !c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    names.into_iter().filter(|name| is_word(name.as_str()) && !is_private(name)).collect()
}

/// What some roots refer to, over all of one side's ads.
#[derive(Default)]
struct Survey {
    own: FxHashSet<Name>,
    other: FxHashSet<Name>,
    computes_names: bool,
    /// The expressions that name what is different for each job, each with an ad that has it.
    per_job: Vec<(usize, Expr)>,
}

impl Survey {
    fn of(ads: &[Ad], roots: &Names, references: &mut ReferenceCache) -> Self {
        let (our_gate, per_job) = (Name::new("SlotwrightGate"), per_job());
        let (mut survey, roots) = (Self::default(), Vec::from_iter(roots.iter().cloned()));
        let (mut found, mut before) = (Vec::new(), Vec::new());
        for (place, ad) in ads.iter().enumerate() {
            let get = |name: &Name| match name {
                _ if *name == our_gate => None,
                _ => ad.get(name).cloned(),
            };
            survey.computes_names |= !references.gather(get, &roots, &mut found);
            // A partitionable slot lists as available only those that no dynamic slot has.
            if found.iter().any(|(name, _)| *name == *AVAILABLE_GPUS) {
                survey.own.extend(gpus::attributes(&gpus::ids(ad).unwrap_or_default()));
            }
            if found == before {
                continue;
            }
            for (_, expr) in found.iter().filter(|(_, expr)| !expr.is_literal()) {
                for (side, name) in &references.facts(expr).references {
                    let side = *side;
                    if side != Side::Target {
                        survey.own.insert(name.clone());
                    }
                    if side == Side::Target || (side == Side::Unscoped && ad.get(name).is_none()) {
                        survey.other.insert(name.clone());
                        survey
                            .per_job
                            .extend(per_job.contains(name).then(|| (place, expr.clone())));
                    }
                }
            }
            std::mem::swap(&mut found, &mut before);
        }
        survey
    }

    /// To group by what is different for each job is to fetch them one by one, so that is left out
    /// of `other` where no job takes the branch that reads it.
    fn pass_over_dead_branches(
        &mut self,
        slots: &[Ad],
        jobs: &[Ad],
        custom: &[profile::Attributes],
    ) {
        if self.per_job.is_empty() {
            return;
        }
        let is_open = &|name: &Name| profile::is_supplied(name, custom);
        let mut reducer = Reducer::new(Premises { is_open, other_has: &|_| true, now: None });
        let reduce = |(slot, expr): &(usize, Expr)| {
            reducer.reduce(&slots[*slot], expr, &Meter::new(MAX_DIGEST_STEPS))
        };
        let residues: FxHashSet<_> = self.per_job.iter().map(reduce).collect();
        let mut branches = Branches::new(residues.iter().map(|it| &**it));
        let mut dead = &per_job() - &branches.always;
        for job in jobs {
            let more = branches.more(job);
            dead.retain(|name| !more.contains(name));
        }
        self.other.retain(|name| !dead.contains(name));
    }
}
