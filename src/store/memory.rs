//! What one cycle leaves for the next, in the form that the state file has.
//!
//! Without it, each restart would give unclaimed room a new `claim_within`, forget the run times
//! that took days to learn, and lose what the reservations in flight have cost so far.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Lease;
use crate::estimate::Evidence;
use crate::ledger::Unfinished;
use crate::plan::{Arrivals, Notes, Purpose};
use crate::units::{NodeName, Time, TypeName};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The time of the plan that left it.
    pub at: Time,
    pub notes: StoredNotes,
    pub runtimes: Evidence,
    pub leases: Vec<Lease>,
    pub recorder: Unfinished,
}

/// The rest of a plan's [`Notes`] has become back-offs, or is found again by the next plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredNotes {
    ready: BTreeMap<NodeName, Time>,
    purposes: BTreeMap<NodeName, Purpose>,
    unwanted: Vec<((NodeName, TypeName), Time)>,
    arrivals: Arrivals,
    promised: BTreeMap<NodeName, Time>,
    reconsidered: Time,
}

impl From<Notes> for StoredNotes {
    fn from(
        Notes { ready, purposes, unwanted, arrivals, promised, reconsidered, .. }: Notes,
    ) -> Self {
        let (ready, purposes) = (ready.into_iter().collect(), purposes.into_iter().collect());
        let (unwanted, promised) = (unwanted.into_iter().collect(), promised.into_iter().collect());
        Self { ready, purposes, unwanted, arrivals, promised, reconsidered }
    }
}

impl From<StoredNotes> for Notes {
    fn from(
        StoredNotes { ready, purposes, unwanted, arrivals, promised, reconsidered }: StoredNotes,
    ) -> Self {
        let (ready, purposes) = (ready.into_iter().collect(), purposes.into_iter().collect());
        Self {
            ready,
            purposes,
            unwanted: unwanted.into_iter().collect(),
            arrivals,
            promised: promised.into_iter().collect(),
            reconsidered,
            ..Self::default()
        }
    }
}
