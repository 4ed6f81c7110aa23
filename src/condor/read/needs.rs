//! Which attributes reading needs: the fixed ones, and those that a pool's expressions refer to.

use rustc_hash::FxHashSet;

use super::classes::LABELS;
use super::closure::{Closures, Names};
use super::fields::{RUN_LIMITS, is_private};
use super::offers::{self, SCHEDD};
use super::profiles::all_gpus;
use super::queue::{ARRIVALS, CHECKPOINTS, COHORT_IDS};
use super::request::REQUESTS;
use super::startd::OPT_OUT;
use crate::classad::{Ad, Expr, Name, Side};
use crate::condor::gate;

/// Read in a slot's ad as plain values. The last lines spare the first poll a second query.
const IN_SLOTS: &str = "\
    MyType Name Machine SlotID VirtualMachineID DSlotId SlotType PartitionableSlot DynamicSlot \
    Cpus Memory GPUs Disk TotalSlotCpus TotalSlotMemory TotalSlotGPUs AssignedGPUs \
    TotalCpus TotalMemory TotalGPUs TotalDisk TotalSlots TotalVirtualMachines NumDynamicSlots \
    ChildName ChildCpus ChildMemory ChildGPUs ChildDisk ChildState ChildEnteredCurrentState \
    ChildAccountingGroup ChildRemoteUser ChildCurrentRank CurrentRank \
    State EnteredCurrentState JobStart AccountingGroup RemoteUser RemoteOwner \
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
        slot_roots.extend(extra.iter().flat_map(Expr::references).map(|(_, name)| name));
        let fixed =
            [&REQUESTS[..], &LABELS, &RUN_LIMITS, &IN_JOBS, &CHECKPOINTS, &["Requirements"]];
        let mut job_roots = names(fixed.concat().into_iter().chain(offers::attributes()));
        let mut closures = Closures::default();
        let (in_slots, in_jobs) = loop {
            let in_jobs = Survey::of(jobs, &job_roots, &mut closures);
            slot_roots.extend(&in_jobs.other);
            let in_slots = Survey::of(slots, &slot_roots, &mut closures);
            if in_slots.other.iter().all(|name| job_roots.contains(name)) {
                break (in_slots, in_jobs);
            }
            job_roots.extend(&in_slots.other);
        };

        let fixed = [gate::ATTRIBUTES, &REQUESTS, &RUN_LIMITS].concat();
        let fixed = names(IN_SLOTS.split_whitespace().chain(fixed));
        let each = names(IN_EACH_JOB.split_whitespace().chain([ARRIVALS, COHORT_IDS, SCHEDD]));
        Self {
            slots: askable(fixed.into_iter().chain(slot_roots).chain(in_slots.own)),
            whole_slots: in_slots.computes_names,
            jobs: askable(each.into_iter().chain(job_roots.clone()).chain(in_jobs.own)),
            job_groups: askable(job_roots),
        }
    }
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
    names.into_iter().filter(|name| is_word(name.as_str()) && !is_private(*name)).collect()
}

/// What some roots refer to, over all of one side's ads.
#[derive(Default)]
struct Survey {
    own: FxHashSet<Name>,
    other: FxHashSet<Name>,
    computes_names: bool,
}

impl Survey {
    fn of(ads: &[Ad], roots: &Names, closures: &mut Closures) -> Self {
        let (our_gate, gpus) = (Name::new("SlotwrightGate"), Name::new("AvailableGPUs"));
        let mut survey = Self::default();
        let (mut found, mut before) = (Vec::new(), Vec::new());
        for ad in ads {
            let get = |name| match name {
                _ if name == our_gate => None,
                _ if name == gpus => all_gpus(ad).or_else(|| ad.get(name).cloned()),
                _ => ad.get(name).cloned(),
            };
            survey.computes_names |= !closures.gather(get, roots.iter().copied(), &mut found);
            if found == before {
                continue;
            }
            for (_, expr) in found.iter().filter(|(_, expr)| expr.as_literal().is_none()) {
                for &(side, name) in &closures.facts(expr).references {
                    if side != Side::Target {
                        survey.own.insert(name);
                    }
                    if side == Side::Target || (side == Side::Unscoped && ad.get(name).is_none()) {
                        survey.other.insert(name);
                    }
                }
            }
            std::mem::swap(&mut found, &mut before);
        }
        survey
    }
}
