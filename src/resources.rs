//! The one vector of resources: all that a slot can have, and all that a job can lack.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, BitAnd, BitOr, Mul, Sub};
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use crate::units::{Cores, Gpus, Kilobytes, Megabytes, Size};

/// In the order in which a tie between two shortages is broken.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Memory,
    Cpus,
    Gpus,
    Disk,
    Custom(ResourceName),
}

/// A name from `MachineResources`, in lower case. It is a plain word, so it is safe in an expression.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ResourceName(Arc<str>);

/// The custom resources of which there is any. Most pools have none, and it then costs nothing to
/// copy or to drop.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Amounts", into = "Amounts")]
pub struct Custom(Option<Arc<Amounts>>);

type Amounts = BTreeMap<ResourceName, u64>;

impl Custom {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn get(&self, name: &ResourceName) -> u64 {
        self.0.as_ref().and_then(|it| it.get(name)).copied().unwrap_or(0)
    }

    fn set(&mut self, name: &ResourceName, amount: u64) {
        let mut amounts = Amounts::from(std::mem::take(self));
        amounts.insert(name.clone(), amount);
        *self = amounts.into();
    }

    fn names(&self) -> impl Iterator<Item = &ResourceName> {
        self.0.iter().flat_map(|it| it.keys())
    }
}

impl From<Amounts> for Custom {
    fn from(mut amounts: Amounts) -> Self {
        amounts.retain(|_, amount| *amount > 0);
        Self((!amounts.is_empty()).then(|| Arc::new(amounts)))
    }
}

impl From<Custom> for Amounts {
    fn from(custom: Custom) -> Self {
        custom.0.map(Arc::unwrap_or_clone).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resources {
    #[serde(flatten)]
    pub size: Size,
    #[serde(rename = "disk_kb", default, skip_serializing_if = "Kilobytes::is_zero")]
    pub disk: Kilobytes,
    #[serde(default, skip_serializing_if = "Custom::is_empty")]
    pub custom: Custom,
}

/// Some of one slot's GPUs, by their places in its `AssignedGPUs`. A dynamic slot goes by its parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct GpuSet(u64);

/// What a slot has to give.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Offer {
    pub has: Resources,
    /// Empty where the GPUs are not told apart, and for a slot that does not exist yet.
    pub gpus: GpuSet,
    /// The dynamic slots that have been carved from it.
    pub children: u32,
}

impl ResourceName {
    const MAX_BYTES: usize = 64;
}

impl TryFrom<String> for ResourceName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_word = name.len() <= Self::MAX_BYTES
            && name.starts_with(|it: char| it.is_ascii_alphabetic())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let name = is_word.then(|| Self(name.to_ascii_lowercase().into()));
        name.ok_or("a resource's name is not a plain word")
    }
}

impl Resource {
    pub const STANDARD: [Self; 4] = [Self::Memory, Self::Cpus, Self::Gpus, Self::Disk];

    /// As a slot's ad names it. A job's has `Request` before that.
    pub fn attribute(&self) -> &str {
        match self {
            Self::Memory => "Memory",
            Self::Cpus => "Cpus",
            Self::Gpus => "GPUs",
            Self::Disk => "Disk",
            Self::Custom(name) => &name.0,
        }
    }

    /// So much of it, in words.
    pub fn say(&self, amount: u64) -> String {
        match self {
            Self::Memory => Megabytes(amount).to_string(),
            Self::Cpus => Cores(narrow(amount)).to_string(),
            Self::Gpus => Gpus(narrow(amount)).to_string(),
            Self::Disk => format!("{} of disk", Kilobytes(amount)),
            Self::Custom(name) => format!("{amount} {}", name.0),
        }
    }
}

pub fn narrow(amount: u64) -> u32 {
    amount.try_into().unwrap_or(u32::MAX)
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.attribute().to_ascii_lowercase())
    }
}

impl Serialize for Resource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Resources {
    pub fn new(size: Size, disk: Kilobytes) -> Self {
        Self { size, disk, custom: Custom::default() }
    }

    pub fn get(&self, resource: &Resource) -> u64 {
        match resource {
            Resource::Memory => self.size.memory.0,
            Resource::Cpus => self.size.cpus.0.into(),
            Resource::Gpus => self.size.gpus.0.into(),
            Resource::Disk => self.disk.0,
            Resource::Custom(name) => self.custom.get(name),
        }
    }

    pub fn set(&mut self, resource: &Resource, amount: u64) {
        match resource {
            Resource::Memory => self.size.memory = Megabytes(amount),
            Resource::Cpus => self.size.cpus = Cores(narrow(amount)),
            Resource::Gpus => self.size.gpus = Gpus(narrow(amount)),
            Resource::Disk => self.disk = Kilobytes(amount),
            Resource::Custom(name) => self.custom.set(name, amount),
        }
    }

    /// Each resource of which there is any.
    pub fn iter(&self) -> impl Iterator<Item = (Resource, u64)> {
        let all = Resource::STANDARD.into_iter();
        let all = all.chain(self.custom.names().cloned().map(Resource::Custom));
        all.map(|it| (self.get(&it), it)).filter(|it| it.0 > 0).map(|(amount, it)| (it, amount))
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn with_size(&self, size: Size) -> Self {
        Self { size, ..self.clone() }
    }

    pub fn with_disk(&self, disk: Kilobytes) -> Self {
        Self { disk, ..self.clone() }
    }

    /// Its disk and custom resources, which a startd shares out among static slots by itself.
    pub fn beyond_size(&self) -> Self {
        self.with_size(Size::ZERO)
    }

    /// Its GPUs and custom resources, which most jobs do without.
    pub fn special(&self) -> Self {
        let size = Size { gpus: self.size.gpus, ..Size::ZERO };
        Self { size, disk: Kilobytes(0), custom: self.custom.clone() }
    }

    pub fn fits_in(&self, room: &Self) -> bool {
        self.size.fits_in(room.size)
            && self.disk <= room.disk
            && (self.custom.is_empty()
                || self.custom.names().all(|it| self.custom.get(it) <= room.custom.get(it)))
    }

    /// How many of this `room` holds; `u32::MAX` if this is nothing.
    pub fn times_in(&self, room: &Self) -> u32 {
        self.iter().map(|(it, each)| room.get(&it) / each).min().map_or(u32::MAX, narrow)
    }

    pub fn max_each(&self, other: &Self) -> Self {
        self.zip(other, self.size.max_each(other.size), u64::max)
    }

    pub fn min_each(&self, other: &Self) -> Self {
        self.zip(other, self.size.min_each(other.size), u64::min)
    }

    /// One of so many equal parts, rounded down.
    pub fn part(&self, parts: u32) -> Self {
        self.iter().map(|(it, amount)| (it, amount / u64::from(parts.max(1)))).collect()
    }

    fn zip(&self, other: &Self, size: Size, with: impl Fn(u64, u64) -> u64) -> Self {
        let mut all = Self::new(size, Kilobytes(with(self.disk.0, other.disk.0)));
        let (own, other) = (&self.custom, &other.custom);
        if !own.is_empty() || !other.is_empty() {
            let each = |it: &ResourceName| (it.clone(), with(own.get(it), other.get(it)));
            all.custom = Amounts::from_iter(own.names().chain(other.names()).map(each)).into();
        }
        all
    }
}

impl From<Size> for Resources {
    fn from(size: Size) -> Self {
        Self::new(size, Kilobytes(0))
    }
}

impl FromIterator<(Resource, u64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Resource, u64)>>(amounts: I) -> Self {
        let mut all = Self::default();
        amounts.into_iter().for_each(|(resource, amount)| all.set(&resource, amount));
        all
    }
}

impl Add for &Resources {
    type Output = Resources;
    fn add(self, other: Self) -> Resources {
        self.zip(other, self.size + other.size, u64::saturating_add)
    }
}

impl Sub for &Resources {
    type Output = Resources;
    fn sub(self, other: Self) -> Resources {
        self.zip(other, self.size - other.size, u64::saturating_sub)
    }
}

impl Mul<u32> for &Resources {
    type Output = Resources;
    fn mul(self, count: u32) -> Resources {
        self.zip(self, self.size * count, |each, _| each.saturating_mul(count.into()))
    }
}

impl AddAssign<&Resources> for Resources {
    fn add_assign(&mut self, other: &Self) {
        *self = &*self + other;
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| &sum + &it)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.size)?;
        let more = self.beyond_size();
        more.iter().try_for_each(|(it, amount)| write!(f, ", {}", it.say(amount)))
    }
}

impl GpuSet {
    /// A slot's further GPUs are taken to suit any job.
    pub const CAPACITY: usize = u64::BITS as usize;

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, place: usize) -> bool {
        place < Self::CAPACITY && self.0 >> place & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        let end = Self::CAPACITY - self.0.leading_zeros() as usize;
        (0..end).filter(move |place| self.contains(*place))
    }

    /// Those that a startd hands out first.
    pub fn first(self, count: u32) -> Self {
        self.iter().take(count as usize).collect()
    }
}

impl FromIterator<usize> for GpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(places: I) -> Self {
        let places = places.into_iter().filter(|place| *place < Self::CAPACITY);
        Self(places.fold(0, |set, place| set | 1 << place))
    }
}

impl BitAnd for GpuSet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for GpuSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for GpuSet {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl Offer {
    /// What it has for a job to which the GPUs in `unfit` are of no use.
    pub fn usable(&self, unfit: GpuSet) -> Resources {
        let gpus = self.has.size.gpus - Gpus((self.gpus & unfit).len());
        self.has.with_size(Size { gpus, ..self.has.size })
    }

    /// Whether [`Self::usable`] holds `room`.
    pub fn holds(&self, room: &Resources, unfit: GpuSet) -> bool {
        room.fits_in(&self.has)
            && room.size.gpus <= self.has.size.gpus - Gpus((self.gpus & unfit).len())
    }

    /// What is left once a job has taken so much, and none of the GPUs in `unfit`.
    pub fn less(&self, taken: &Resources, unfit: GpuSet) -> Self {
        let gpus = self.gpus - (self.gpus - unfit).first(taken.size.gpus.0);
        Self { has: &self.has - taken, gpus, children: self.children.saturating_add(1) }
    }
}

impl From<Resources> for Offer {
    fn from(has: Resources) -> Self {
        Self { has, ..Self::default() }
    }
}
