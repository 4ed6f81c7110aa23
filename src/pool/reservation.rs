//! Room on one node that is kept for particular jobs.
//!
//! A reservation is stored on its node, in a [`super::Lease`], so it outlives the controller. The
//! node's name and the time at which the lease began tell it from any other. Its JSON is read back
//! by later releases, so a key keeps its meaning for good.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{JobClass, SlotId};
use crate::resources::{Custom, GpuSet, Resources};
use crate::units::{Kilobytes, Size, Time, TypeName, UserName};

/// With the limit on a name, these bound the expression that every slot of a node advertises.
pub const MAX_OUTRANKING: usize = 8;
pub const MAX_GUESTS: usize = 16;
pub const MAX_SUBMITTERS_PER_NODE: usize = 4;
const MAX_SUBMITTER_BYTES: usize = 128;
pub const MAX_LIMIT_ATTRIBUTES: usize = 8;
const MAX_ATTRIBUTE_BYTES: usize = 64;
const MAX_GPU_ID_BYTES: usize = 64;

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
    #[serde(default, skip_serializing_if = "Guests::is_empty")]
    pub guests: Box<Guests>,
}

/// Which other submitters' jobs may start in a [`Portion`]. Each list has [`MAX_GUESTS`] at the most.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guests {
    /// Their jobs of up to `small` may, because the site's shares put them first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub favoured: Vec<Submitter>,
    pub small: Size,
    #[serde(flatten)]
    pub backfill: Backfill,
}

/// What is known of how long jobs run, beyond the limits that they declare.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Backfill {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub short: Vec<ShortJobs>,
    /// Their jobs keep running past their limits, so a limit gives them no pass.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overrunning: Vec<Submitter>,
    /// Where jobs declare a limit at this site, beside HTCondor's own attributes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limit_attributes: Vec<LimitAttribute>,
}

/// An attribute's name that is safe to write in an expression, a projection and a config file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct LimitAttribute(String);

impl TryFrom<String> for LimitAttribute {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        const KEYWORDS: [&str; 6] = ["true", "false", "undefined", "error", "is", "isnt"];
        let is_word = name.len() <= MAX_ATTRIBUTE_BYTES
            && name.starts_with(|it: char| !it.is_ascii_digit())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
            && !KEYWORDS.iter().any(|it| it.eq_ignore_ascii_case(&name));
        is_word.then_some(Self(name)).ok_or("is not the name of an attribute")
    }
}

impl LimitAttribute {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// One submitter's jobs, most of which have been seen to end within `run_s`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ShortJobs {
    pub submitter: Submitter,
    /// If set, only those that declare no longer a limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit_s: Option<u64>,
    pub run_s: u64,
}

impl Guests {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn submitters_mut(&mut self) -> impl Iterator<Item = &mut Submitter> {
        let Backfill { short, overrunning, .. } = &mut self.backfill;
        let short = short.iter_mut().map(|it| &mut it.submitter);
        self.favoured.iter_mut().chain(short).chain(overrunning)
    }
}

/// Room for `count` jobs in a partitionable slot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Portion {
    pub slot: SlotId,
    /// The room for one job, rounded up as its dynamic slot will be.
    pub each: Resources,
    pub count: u32,
    /// Jobs that started up to this time, on the node's clock, are already out of `count`.
    #[serde(rename = "counted")]
    pub counted_until: Time,
    /// Set if some of the slot's GPUs are of no use to its jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_kind: Option<GpuKind>,
    /// Its jobs ask for more when more is free.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub elastic: bool,
}

/// The GPUs that a reservation gathers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GpuKind {
    /// All the slot's, in the order in which the startd hands them out.
    pub ids: Vec<GpuId>,
    /// Those that it does not gather.
    pub unfit: GpuSet,
    /// A claim that has only such GPUs goes on to further jobs, since the room needs nothing of it.
    pub spares_claims: bool,
}

/// A GPU's id that is safe to write in a ClassAd list of strings.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct GpuId(Arc<str>);

impl TryFrom<String> for GpuId {
    type Error = &'static str;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        let is_plain = (1..=MAX_GPU_ID_BYTES).contains(&id.len())
            && id.chars().all(|it| it.is_ascii_alphanumeric() || "-_./:".contains(it));
        is_plain.then(|| Self(id.into())).ok_or("a GPU's id is not plain text")
    }
}

impl GpuId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The attribute in which a slot describes it.
    pub fn attribute(&self) -> String {
        format!("GPUs_{}", self.0.replace(|it: char| !it.is_ascii_alphanumeric(), "_"))
    }
}

impl GpuKind {
    pub fn all(&self) -> GpuSet {
        (0..self.ids.len()).collect()
    }

    pub fn wanted(&self) -> GpuSet {
        self.all() - self.unfit
    }

    /// Those that the startd hands out before any that is wanted.
    pub fn ahead(&self) -> GpuSet {
        self.all().iter().take_while(|place| self.unfit.contains(*place)).collect()
    }
}

/// A static or overlay node's slots of one type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slots {
    pub slot_type: TypeName,
}

/// The jobs that ask for at least so much of everything: one submitter's, or else anyone's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredJobs", into = "StoredJobs")]
pub struct Jobs {
    /// It is not rounded.
    pub least: Resources,
    pub submitter: Option<Submitter>,
}

#[derive(Serialize, Deserialize)]
struct StoredJobs {
    admit: Size,
    #[serde(default)]
    admit_disk: Kilobytes,
    #[serde(default, skip_serializing_if = "Custom::is_empty")]
    admit_custom: Custom,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    submitter: Option<Submitter>,
}

impl From<StoredJobs> for Jobs {
    fn from(it: StoredJobs) -> Self {
        let least = Resources { size: it.admit, disk: it.admit_disk, custom: it.admit_custom };
        Self { least, submitter: it.submitter }
    }
}

impl From<Jobs> for StoredJobs {
    fn from(Jobs { least, submitter }: Jobs) -> Self {
        Self { admit: least.size, admit_disk: least.disk, admit_custom: least.custom, submitter }
    }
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

    pub fn nobody() -> Self {
        Self("@".into())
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
    pub fn at_least(least: impl Into<Resources>) -> Self {
        Self { least: least.into(), submitter: None }
    }

    pub fn include(&self, user: &UserName, request: &Resources) -> bool {
        self.least.fits_in(request) && self.submitter.as_ref().is_none_or(|it| it.0 == *user)
    }

    /// The same jobs, whoever submits them.
    pub fn of_anyone(&self) -> Self {
        Self { submitter: None, ..self.clone() }
    }

    /// The fewest jobs that include both.
    pub fn union(&self, other: &Self) -> Self {
        Self {
            least: self.least.min_each(&other.least),
            submitter: self.submitter.clone().filter(|_| self.submitter == other.submitter),
        }
    }
}

impl<R> Reservation<R> {
    pub fn new(room: R, for_whom: Jobs) -> Self {
        let (outranked_by, ready_by, guests) = Default::default();
        Self { room, for_whom, outranked_by, ready_by, guests }
    }
}

impl Portion {
    pub fn total(&self) -> Resources {
        &self.each * self.count
    }

    /// The GPUs that are of no use to its jobs.
    pub fn unfit(&self) -> GpuSet {
        self.gpu_kind.as_ref().map(|it| it.unfit).unwrap_or_default()
    }
}

impl Reservation<Slots> {
    pub fn of_type(slot_type: TypeName, for_whom: Jobs) -> Self {
        Self::new(Slots { slot_type }, for_whom)
    }
}
