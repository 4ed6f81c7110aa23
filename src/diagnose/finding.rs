//! A class's verdict, and the reason for it as data.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::Need;
use crate::pool::NotOffered;
use crate::units::{Cores, Gpus, Kilobytes, Megabytes, NodeName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// No slot or leftover is large enough, and a layout could fix that.
    Blocked,
    /// The hardware could hold it, but no type in the policy does.
    NoSlotType,
    /// No node that it matches could ever hold it.
    TooLarge,
    /// `Requirements` or `START` refuse it for a reason other than size.
    Unmatched,
    /// An expression could not be evaluated.
    Unknown,
    /// Its schedd does not put it to this pool's negotiator.
    NotOffered,
    /// Slots of the right size exist, all busy.
    Waiting,
    /// A free slot would match, but for a reservation of ours.
    KeptOut,
    /// A free slot matches now.
    Runnable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Memory,
    Cpus,
    Gpus,
    Disk,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub why: Why,
    /// The least slot that it matches, if any does.
    pub need: Option<Need>,
    /// The unclaimed static slots that it matches.
    pub free: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Why {
    Runnable,
    /// So many slots would do. The shortfall is that of the best free slot, if there is one.
    Waiting(u32, Option<Shortfall>),
    /// By the room on this node. The planner adds the job that it is for, if it is for one.
    KeptOut(NodeName, Option<String>),
    Blocked(Shortfall),
    NoSlotType(Shortfall),
    TooLarge(Shortfall),
    /// The clause that fails, and whose it is.
    Unmatched(Arc<str>),
    Unknown(Arc<str>),
    NotOffered(NotOffered),
}

/// How the nearest thing on offer falls short.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shortfall {
    pub resource: Resource,
    pub needed: u64,
    pub offered: u64,
}

impl Resource {
    const ALL: [Self; 4] = [Self::Memory, Self::Cpus, Self::Gpus, Self::Disk];

    fn of(self, need: Need) -> u64 {
        match self {
            Self::Memory => need.size.memory.0,
            Self::Cpus => need.size.cpus.0.into(),
            Self::Gpus => need.size.gpus.0.into(),
            Self::Disk => need.disk.0,
        }
    }

    fn say(self, amount: u64) -> String {
        let count = u32::try_from(amount).unwrap_or(u32::MAX);
        match self {
            Self::Memory => Megabytes(amount).to_string(),
            Self::Cpus => Cores(count).to_string(),
            Self::Gpus => Gpus(count).to_string(),
            Self::Disk => format!("{} of disk", Kilobytes(amount)),
        }
    }
}

/// Follows the offer that comes nearest to a need.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Nearest(Option<(f64, Need, Need)>);

impl Nearest {
    pub fn consider(&mut self, need: Need, offer: Need) {
        let distance = Resource::ALL.into_iter().map(|each| missing(each, need, offer)).sum();
        if self.0.is_none_or(|(least, ..)| distance < least) {
            self.0 = Some((distance, need, offer));
        }
    }

    /// The resource of which the nearest offer lacks the largest part.
    pub fn shortfall(self) -> Option<Shortfall> {
        let (_, need, offer) = self.0?;
        let part = |resource| missing(resource, need, offer);
        let resource =
            Resource::ALL.into_iter().rev().max_by(|a, b| part(*a).total_cmp(&part(*b)))?;
        Some(Shortfall { resource, needed: resource.of(need), offered: resource.of(offer) })
    }
}

fn missing(resource: Resource, need: Need, offer: Need) -> f64 {
    match resource.of(need).saturating_sub(resource.of(offer)) {
        0 => 0.0,
        lack => lack as f64 / resource.of(need) as f64,
    }
}

impl Why {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Runnable => Verdict::Runnable,
            Self::Waiting(..) => Verdict::Waiting,
            Self::KeptOut(..) => Verdict::KeptOut,
            Self::Blocked(_) => Verdict::Blocked,
            Self::NoSlotType(_) => Verdict::NoSlotType,
            Self::TooLarge(_) => Verdict::TooLarge,
            Self::Unmatched(_) => Verdict::Unmatched,
            Self::Unknown(_) => Verdict::Unknown,
            Self::NotOffered(_) => Verdict::NotOffered,
        }
    }

    pub fn resource(&self) -> Option<Resource> {
        match self {
            Self::Waiting(_, short) => short.map(|short| short.resource),
            Self::Blocked(short) | Self::NoSlotType(short) | Self::TooLarge(short) => {
                Some(short.resource)
            }
            Self::Runnable
            | Self::KeptOut(..)
            | Self::Unmatched(_)
            | Self::Unknown(_)
            | Self::NotOffered(_) => None,
        }
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let both = |short: &Shortfall| {
            (short.resource.say(short.needed), short.resource.say(short.offered))
        };
        match self {
            Self::Runnable => f.write_str("a free slot matches it now"),
            Self::Waiting(1, _) => f.write_str("the one slot that is large enough is busy"),
            Self::Waiting(slots, _) => {
                write!(f, "all {slots} slots that are large enough are busy")
            }
            Self::KeptOut(node, Some(job)) => {
                write!(f, "it would fit on {node}, but that room is reserved for job {job}")
            }
            Self::KeptOut(node, None) => {
                write!(f, "it would fit on {node}, but Slotwright is keeping jobs from that room")
            }
            Self::Blocked(short) => {
                let (needed, offered) = both(short);
                write!(f, "needs {needed}; the largest on offer has {offered}")
            }
            Self::NoSlotType(short) => {
                let (needed, offered) = both(short);
                write!(f, "needs {needed}; the largest slot type for it has {offered}")
            }
            Self::TooLarge(short) => {
                let (needed, offered) = both(short);
                write!(f, "needs {needed}; the largest node that it matches has {offered}")
            }
            Self::Unmatched(clause) => f.write_str(clause),
            Self::Unknown(cause) => write!(f, "cannot be judged: {cause}"),
            Self::NotOffered(why) => why.fmt(f),
        }
    }
}

impl Serialize for Why {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
