//! HTCondor's versions, and those at which its behaviour changed.

use std::fmt;

use super::read::Fields;
use crate::classad::Ad;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [u32; 3]);

impl Version {
    /// From here a schedd heeds `MaxJobsRunning` in a user's record.
    pub const USER_CAPS: Self = Self([25, 4, 0]);
    /// From here a slot type's memory may have a unit, and spaces do not separate beside commas.
    pub const SLOT_TYPE_UNITS: Self = Self([25, 4, 0]);
    /// From here a job that checkpoints itself is evicted if its claim may not be used again.
    pub const CHECKPOINT_EVICTS: Self = Self([25, 10, 0]);
    /// From here a schedd offers only `MAX_CONCURRENT_UPLOADS_PER_USER` of a submitter's jobs.
    pub const SUBMITTER_WINDOW: Self = Self([25, 11, 0]);

    /// From `$CondorVersion: 23.9.6 2024-08-08 ... $`.
    pub fn parse(banner: &str) -> Option<Self> {
        let word = banner.split_once("$CondorVersion:")?.1.split_whitespace().next()?;
        let parts: Option<Vec<_>> = word.split('.').map(|part| part.parse().ok()).collect();
        parts?.try_into().ok().map(Self)
    }

    /// That of the daemon whose ad this is.
    pub fn of(ad: &Ad) -> Option<Self> {
        Self::parse(&ad.text("CondorVersion")?)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}
