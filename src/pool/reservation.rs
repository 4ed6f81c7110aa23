//! Room on one node that is kept for particular jobs.
//!
//! A reservation is stored on its node, in a [`super::Lease`], so it outlives the controller. The
//! node's name and the time at which the lease began tell it from any other. Its JSON is read back
//! by later releases, so a key keeps its meaning for good.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{JobClass, SlotId};
use crate::units::{Kilobytes, Size, Time, TypeName, UserName};

/// With the limit on a name, these bound the expression that every slot of a node advertises.
pub const MAX_OUTRANKING: usize = 8;
pub const MAX_SUBMITTERS_PER_NODE: usize = 4;
const MAX_SUBMITTER_BYTES: usize = 128;

/// `R` is the kind of room: a [`Portion`] of a partitionable slot, or the [`Slots`] of one type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation<R> {
    #[serde(flatten)]
    pub room: R,
    #[serde(flatten)]
    pub for_whom: Jobs,
    /// Jobs that come before it in the order, and so may take the room. Each stands for one size.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outranked_by: Vec<Jobs>,
    /// When the room is expected to be free, on the node's clock. Backfill works to this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_by: Option<Time>,
}

/// Room for `count` jobs in a partitionable slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Portion {
    pub slot: SlotId,
    /// The room for one job, with its memory rounded up as a dynamic slot's is.
    pub each: Size,
    pub count: u32,
    /// Jobs that started up to this time, on the node's clock, are already out of `count`.
    #[serde(rename = "counted")]
    pub counted_until: Time,
}

/// A static or overlay node's slots of one type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slots {
    pub slot_type: TypeName,
}

/// The jobs that ask for at least so much of everything: one submitter's, or else anyone's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Jobs {
    /// It is not rounded.
    #[serde(rename = "admit")]
    pub least: Size,
    #[serde(rename = "admit_disk", default)]
    pub least_disk: Kilobytes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submitter: Option<Submitter>,
}

/// A submitter's name that is safe to write as a ClassAd string.
///
/// Daemons pass ads on in a syntax in which a backslash before a quote is ambiguous, so no escaping
/// would keep every name a string. A name with either, or with a control character, is left out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "UserName")]
pub struct Submitter(UserName);

impl TryFrom<UserName> for Submitter {
    type Error = &'static str;

    fn try_from(name: UserName) -> Result<Self, Self::Error> {
        let is_plain = (1..=MAX_SUBMITTER_BYTES).contains(&name.as_str().len())
            && !name.as_str().contains(|it: char| it.is_control() || "\"\\".contains(it));
        is_plain.then_some(Self(name)).ok_or("a submitter's name is not plain text")
    }
}

impl Submitter {
    /// `None` for a parallel job too, whose slots the dedicated scheduler claims in its own name.
    pub fn of(class: &JobClass) -> Option<Self> {
        class.user.clone().try_into().ok().filter(|_| class.parallel.is_none())
    }

    pub fn name(&self) -> &UserName {
        &self.0
    }
}

impl fmt::Display for Submitter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Jobs {
    /// Anyone's jobs of at least this size.
    pub fn at_least(least: Size) -> Self {
        Self { least, ..Self::default() }
    }

    pub fn include(&self, user: &UserName, request: Size, disk: Kilobytes) -> bool {
        self.least.fits_in(request)
            && self.least_disk <= disk
            && self.submitter.as_ref().is_none_or(|it| it.0 == *user)
    }

    /// The same jobs, whoever submits them.
    pub fn of_anyone(&self) -> Self {
        Self { submitter: None, ..self.clone() }
    }

    /// The fewest jobs that include both.
    pub fn union(&self, other: &Self) -> Self {
        Self {
            least: self.least.min_each(other.least),
            least_disk: self.least_disk.min(other.least_disk),
            submitter: self.submitter.clone().filter(|_| self.submitter == other.submitter),
        }
    }
}

impl<R> Reservation<R> {
    pub fn new(room: R, for_whom: Jobs) -> Self {
        Self { room, for_whom, outranked_by: Vec::new(), ready_by: None }
    }

    /// As much of it as a format 1 file can hold: room for any job of its size.
    pub fn plain(self) -> Self {
        Self::new(self.room, self.for_whom.of_anyone())
    }
}

impl Portion {
    pub fn total(&self) -> Size {
        self.each * self.count
    }
}

impl Reservation<Slots> {
    pub fn of_type(slot_type: TypeName, for_whom: Jobs) -> Self {
        Self::new(Slots { slot_type }, for_whom)
    }
}
