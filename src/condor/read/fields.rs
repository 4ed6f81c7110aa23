//! Typed look-ups in an ad, and the attributes that are never to be kept.

use std::sync::Arc;
use std::time::Duration;

use crate::classad::{Ad, Name, Scope, Value};
use crate::units::Time;

/// The ways in which a job says how long it will run. Each is a bound, so the least holds.
pub const RUN_LIMITS: [&str; 4] =
    ["AllowedExecuteDuration", "AllowedJobDuration", "MaxRuntime", "BatchRuntime"];

/// A job's own business: these often hold passwords.
pub const JOB_PRIVATE: [&str; 4] = ["Environment", "Env", "Arguments", "Args"];

/// Whether an attribute holds, or may hold, a secret.
pub fn is_private(name: Name) -> bool {
    let name = name.as_str().to_ascii_lowercase();
    JOB_PRIVATE.iter().any(|private| private.eq_ignore_ascii_case(&name))
        || ["capability", "transferkey"].contains(&name.as_str())
        || name.contains("claimid")
        || name.starts_with("_condor_priv")
}

/// A value of the wrong type counts as absent.
pub trait Fields {
    fn value(&self, name: &str) -> Value;

    fn text(&self, name: &str) -> Option<Arc<str>> {
        if let Value::Str(text) = self.value(name) { Some(text) } else { None }
    }

    fn integer(&self, name: &str) -> Option<i64> {
        self.value(name).as_i64()
    }

    /// A number that is not negative, rounded down.
    fn amount(&self, name: &str) -> Option<u64> {
        self.integer(name)?.try_into().ok()
    }

    fn count(&self, name: &str) -> Option<u32> {
        self.amount(name).map(narrow)
    }

    fn time(&self, name: &str) -> Option<Time> {
        self.integer(name).filter(|seconds| *seconds > 0).map(Time)
    }

    fn flag(&self, name: &str) -> bool {
        self.value(name).is_true()
    }

    fn run_limit(&self) -> Option<Duration> {
        let seconds = RUN_LIMITS.iter().filter_map(|name| self.amount(name));
        seconds.filter(|seconds| *seconds > 0).min().map(Duration::from_secs)
    }
}

impl Fields for Ad {
    fn value(&self, name: &str) -> Value {
        let Some(expr) = self.get(name) else { return Value::Undefined };
        let scope = Scope { my: self, target: None, now: 0 };
        expr.as_literal().unwrap_or_else(|| scope.attr(name).unwrap_or(Value::Error))
    }
}

pub fn narrow(amount: u64) -> u32 {
    amount.try_into().unwrap_or(u32::MAX)
}

/// What an ad describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Slot,
    Job,
    Other,
}

impl Subject {
    /// A projected ad has no `MyType`, so it is told by what it does have. `None` if nothing tells.
    pub fn of(ad: &Ad) -> Option<Self> {
        if let Some(kind) = ad.text("MyType").filter(|kind| !kind.is_empty()) {
            let is = |name: &str| kind.eq_ignore_ascii_case(name);
            return Some(match () {
                () if is("Machine") || is("Slot") => Self::Slot,
                () if is("Job") => Self::Job,
                () => Self::Other,
            });
        }
        let has = |names: &[&str]| names.iter().any(|name| ad.get(*name).is_some());
        if has(&["State", "SlotID", "SlotType", "VirtualMachineID"]) {
            Some(Self::Slot)
        } else if has(&["JobStatus", "ClusterId", "JobCount", "QDate", "RequestMemory"]) {
            Some(Self::Job)
        } else {
            has(&["Memory", "Cpus"]).then_some(Self::Slot)
        }
    }
}
