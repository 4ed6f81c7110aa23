//! Notices when a match reads what the ads leave out, which would otherwise pass for a refusal.

use super::classes::Draft;
use super::fields::JOB_PRIVATE;
use super::profiles::Kinds;
use super::references::{Names, ReferenceCache};
use crate::classad::{Ad, Meter, Name, Scope, Side};
use crate::units::Time;

/// Every real slot ad has these, so a dump in which none has one was projected.
const IN_EVERY_SLOT: [&str; 14] = [
    "Arch",
    "CondorLoadAvg",
    "CondorVersion",
    "ConsoleIdle",
    "FileSystemDomain",
    "HasFileTransfer",
    "KeyboardIdle",
    "LoadAvg",
    "Machine",
    "OpSys",
    "OpSysAndVer",
    "OpSysMajorVer",
    "OpSysName",
    "UidDomain",
];

/// Every real job ad has these.
const IN_EVERY_JOB: [&str; 6] = ["ClusterId", "ImageSize", "JobUniverse", "Owner", "QDate", "User"];

/// What `htcondor-restd` puts in place of an attribute that it hides.
const REDACTED: &str = "<REDACTED>";

/// An attribute that a match reads in `job`, and that is kept from us or that we do not keep.
pub fn withheld(job: &Ad, roots: &[Name], references: &mut ReferenceCache) -> Option<String> {
    let mut read = roots.to_vec();
    for (name, expr) in job.iter() {
        match expr.as_literal() {
            Some(value) if value.as_str() == Some(REDACTED) => return Some(name.to_string()),
            Some(_) => {}
            None => {
                read.extend(references.facts(expr).references.iter().map(|(_, name)| name.clone()))
            }
        }
    }
    let private = JOB_PRIVATE.iter().find(|name| read.contains(&Name::new(name)))?;
    Some(format!("{private}, which Slotwright never reads"))
}

pub struct Gaps<'a> {
    kinds: &'a Kinds,
    /// What the slot dump left out.
    absent: Names,
    now: Time,
}

impl<'a> Gaps<'a> {
    pub fn new(kinds: &'a Kinds, slots: &[Ad], now: Time) -> Self {
        let absent = |name: &Name| slots.iter().all(|ad| ad.get(name).is_none());
        let names = IN_EVERY_SLOT.map(Name::new).into_iter();
        Self {
            kinds,
            absent: names.filter(|name| !slots.is_empty() && absent(name)).collect(),
            now,
        }
    }

    /// What is missing for a verdict on the class.
    pub fn of(&self, draft: &Draft, meter: &Meter) -> Option<String> {
        let (job, asks) = (&*draft.class.ad, &draft.digest.asks);
        let read_by_slots = || self.kinds.asks.always.iter().chain(&*draft.also_read);
        let is_in_every_job = |name: &Name| IN_EVERY_JOB.iter().any(|it| name.is(it));
        let own = read_by_slots().find(|name| is_in_every_job(name) && job.get(*name).is_none());
        if let Some(name) = own {
            return Some(format!("{name}, which a slot's START reads"));
        }
        let mut lacks: Names = read_by_slots()
            .filter(|name| self.absent.contains(name) && job.get(*name).is_none())
            .cloned()
            .collect();
        if !self.absent.is_disjoint(asks) {
            for clause in job.get("Requirements")?.conjuncts() {
                let read = clause.references().into_iter().filter(|(side, _)| *side != Side::My);
                let read: Names =
                    read.map(|(_, n)| n).filter(|n| self.absent.contains(n)).collect();
                // A clause such as `a || b` may hold without one of the two.
                let holds = |slot: &Ad| {
                    let scope = Scope { my: job, target: Some(slot), now: self.now.0 };
                    scope.eval_within(&clause, meter).is_ok_and(|value| value.is_true())
                };
                let mut slots = self.kinds.ads.iter().take_while(|_| !meter.ran_out());
                if !read.is_empty() && !slots.any(|slot| holds(slot)) {
                    lacks.extend(read);
                }
            }
        }
        let names: Vec<_> = lacks.iter().map(Name::as_str).collect();
        (!names.is_empty()).then(|| format!("the slots' {}", names.join(", ")))
    }
}
