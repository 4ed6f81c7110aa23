//! What a simulation is given: machines, jobs and the daemons' timings.

use std::sync::Arc;
use std::time::Duration;

use crate::classad::Ad;
use crate::pool::{Format, Layout};
use crate::units::{Kilobytes, NodeName, Size, Time, UserName};

/// When every simulation begins. Any date would do, so long as runs repeat.
pub const EPOCH: Time = Time(1_767_225_600);

/// Traces say nothing of disk, so a machine has far more than its jobs ask for: a terabyte.
const AMPLE_DISK: Kilobytes = Kilobytes(1 << 30);

/// One node. The policy's group gives it its mode and its types. Where no group matches, it has
/// one partitionable slot and is not enrolled.
#[derive(Clone, Debug)]
pub struct Machine {
    pub name: NodeName,
    pub size: Size,
    pub disk: Kilobytes,
    /// Its real ad, which only a group's `match` reads.
    pub dumped: Option<Arc<Ad>>,
    /// Further attributes of its slots, which matching reads too. `Start` may be one.
    pub attributes: Option<Arc<Ad>>,
    /// The layout that it begins with, if that is not its home.
    pub layout: Option<Layout>,
    /// Static slots beside its partitionable slot.
    pub beside: Vec<Size>,
    pub enrolled: bool,
    /// Of its node file.
    pub format: Format,
    /// Slots of every type but the first refuse the jobs that fit the first.
    pub reserves: bool,
}

impl Machine {
    pub fn new(name: &str, size: Size) -> Self {
        Self {
            name: name.into(),
            size,
            disk: AMPLE_DISK,
            dumped: None,
            attributes: None,
            layout: None,
            beside: Vec::new(),
            enrolled: true,
            format: Format::Two,
            reserves: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// Since the simulation began.
    pub submit: Duration,
    /// Only the engine knows this.
    pub runtime: Duration,
    /// How long it really waited, if its trace says.
    pub waited: Option<Duration>,
    pub ask: Ask,
}

/// All that a job says of itself. Jobs that agree on it form a class.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ask {
    pub user: UserName,
    pub request: Size,
    pub disk: Kilobytes,
    pub limit: Option<Duration>,
    /// Further attributes of its ad. A `Requirements` among them is joined to the tests of size.
    pub attributes: Option<Arc<Ad>>,
    /// A parallel job starts on this many slots of dedicated nodes, all at once.
    pub parallel: Option<u32>,
}

impl Job {
    pub fn new(user: UserName, request: Size, submit: Duration, runtime: Duration) -> Self {
        let disk = Kilobytes(1);
        let ask = Ask { user, request, disk, limit: None, attributes: None, parallel: None };
        Self { submit, runtime, waited: None, ask }
    }
}

impl Ask {
    /// In all its slots.
    pub fn cores(&self) -> u64 {
        u64::from(self.request.cpus.0) * u64::from(self.parallel.unwrap_or(1))
    }
}

/// The defaults are HTCondor's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timings {
    /// `NEGOTIATOR_INTERVAL`.
    pub negotiation: Duration,
    /// `CLAIM_WORKLIFE`.
    pub worklife: Duration,
    /// From the exit of an idle startd until its new slots are advertised.
    pub restart: Duration,
    /// `UPDATE_INTERVAL`: the greatest age of an ad, and the delay of a fence's own restart.
    pub update: Duration,
    /// `PRIORITY_HALFLIFE`.
    pub half_life: Duration,
}

impl Default for Timings {
    fn default() -> Self {
        Self {
            negotiation: Duration::from_secs(60),
            worklife: Duration::from_secs(1200),
            restart: Duration::from_secs(13),
            update: Duration::from_secs(300),
            half_life: Duration::from_secs(86_400),
        }
    }
}
