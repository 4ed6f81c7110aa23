//! Typed look-ups in an ad, and the attributes that are never to be kept.

use std::sync::Arc;
use std::time::Duration;

use crate::classad::{Ad, Meter, Name, Scope, Value};
use crate::pool::LimitAttribute;
use crate::resources::narrow;
use crate::units::Time;

/// The ways in which a job says how long it will run. Each is a bound, so the least holds.
pub const RUN_LIMITS: [&str; 4] =
    ["AllowedExecuteDuration", "AllowedJobDuration", "MaxRuntime", "BatchRuntime"];

/// Holds the least of a job's limits under the site's own names, so that a snapshot keeps it.
pub const SITE_LIMIT: &str = "SlotwrightSiteLimit";

/// A job's own business: these often hold passwords.
pub const JOB_PRIVATE: [&str; 4] = ["Environment", "Env", "Arguments", "Args"];

/// Steps for an attribute that is read as a plain value. Nearly all are written out, and take none.
pub const MAX_FIELD_STEPS: usize = 20_000;

/// Whether an attribute holds, or may hold, a secret.
pub fn is_private(name: &Name) -> bool {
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
        let seconds = RUN_LIMITS.iter().chain([&SITE_LIMIT]).filter_map(|name| self.amount(name));
        seconds.filter(|seconds| *seconds > 0).min().map(Duration::from_secs)
    }
}

/// Has [`Fields::run_limit`] read these attributes too, in the ads of jobs or of their slots.
pub fn adopt_limits<'a>(ads: impl Iterator<Item = &'a mut Ad>, names: &[LimitAttribute]) {
    for ad in ads.take_while(|_| !names.is_empty()) {
        let seconds = names.iter().filter_map(|name| ad.amount(name.as_str()));
        if let Some(least) = seconds.filter(|seconds| *seconds > 0).min() {
            ad.set(SITE_LIMIT, i64::try_from(least).unwrap_or(i64::MAX));
        }
    }
}

impl Fields for Ad {
    fn value(&self, name: &str) -> Value {
        let Some(expr) = self.get(name) else { return Value::Undefined };
        expr.as_literal().unwrap_or_else(|| computed(self, name))
    }
}

#[cold]
fn computed(my: &Ad, name: &str) -> Value {
    let scope = Scope { my, target: None, now: 0 };
    scope.attr_within(name, &Meter::new(MAX_FIELD_STEPS)).unwrap_or(Value::Error)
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
    ///
    /// A user can give a job any attribute, but cannot take away its status. So that is looked for
    /// before anything that marks a slot.
    pub fn of(ad: &Ad) -> Option<Self> {
        if let Some(kind) = ad.text("MyType").filter(|kind| !kind.is_empty()) {
            let is = |name: &str| kind.eq_ignore_ascii_case(name);
            let queued = || ["JobStatus", "ProcId", "QDate"].iter().all(|it| ad.get(*it).is_some());
            return Some(match () {
                () if is("Job") || queued() => Self::Job,
                () if is("Machine") || is("Slot") => Self::Slot,
                () => Self::Other,
            });
        }
        let has = |names: &[&str]| names.iter().any(|name| ad.get(*name).is_some());
        if has(&["JobStatus"]) {
            Some(Self::Job)
        } else if has(&["State", "SlotID", "SlotType", "VirtualMachineID"]) {
            Some(Self::Slot)
        } else if has(&["ClusterId", "JobCount", "QDate", "RequestMemory"]) {
            Some(Self::Job)
        } else {
            has(&["Memory", "Cpus"]).then_some(Self::Slot)
        }
    }
}
