//! Whether a user's jobs keep to the limits that they declare.

use serde::{Deserialize, Serialize};

/// A job has overrun once it is this many times as old as its limit. An enforced limit acts late too.
pub const OVERRUN_RATIO: f32 = 1.25;
/// A user keeps overrunning if at least so many jobs have, and they are over this part of the
/// user's recent jobs with a limit.
const OVERRUNS: (f32, f32) = (2.0, 0.2);
/// About so many jobs count as recent.
const RECENT_JOBS: f32 = 40.0;

/// How many of a user's recent jobs kept to their limits, and how many did not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Punctuality {
    kept: f32,
    overran: f32,
}

impl Punctuality {
    pub fn count(&mut self, kept: bool) {
        let fade = (RECENT_JOBS / (self.kept + self.overran + 1.0)).min(1.0);
        self.kept = (self.kept + f32::from(kept)) * fade;
        self.overran = (self.overran + f32::from(!kept)) * fade;
    }

    pub fn overruns(self) -> bool {
        self.overran >= OVERRUNS.0 && self.overran > OVERRUNS.1 * (self.kept + self.overran)
    }
}
