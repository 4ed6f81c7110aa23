//! Amounts, instants and names, each a type of its own.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Saturating arithmetic throughout: a dump with absurd sizes must not panic or wrap.
macro_rules! amount {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        #[serde(transparent)]
        pub struct $name(pub $int);

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl Mul<u32> for $name {
            type Output = Self;
            fn mul(self, count: u32) -> Self {
                Self(self.0.saturating_mul(count.into()))
            }
        }
    };
}

amount!(
    /// Processor cores.
    Cores(u32)
);
amount!(
    /// Memory in HTCondor's megabytes, of 1024 to the gigabyte.
    Megabytes(u64)
);
amount!(
    /// Whole GPUs.
    Gpus(u32)
);
amount!(
    /// Disk in HTCondor's kilobytes.
    Kilobytes(u64)
);

impl Kilobytes {
    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} core{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GPU{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Megabytes {
    /// Exact: gigabytes only where they are whole.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 > 0 && self.0.is_multiple_of(1024) {
            write!(f, "{} GB", self.0 / 1024)
        } else {
            write!(f, "{} MB", self.0)
        }
    }
}

impl fmt::Display for Kilobytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0..1024 => write!(f, "{} KB", self.0),
            _ => Megabytes(self.0 / 1024).fmt(f),
        }
    }
}

/// The resources that a slot type names. [`crate::resources::Resources`] has them all.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Size {
    pub cpus: Cores,
    #[serde(rename = "memory_mb")]
    pub memory: Megabytes,
    #[serde(default)]
    pub gpus: Gpus,
}

impl Size {
    pub const ZERO: Self = Self::new(0, 0, 0);

    pub const fn new(cpus: u32, memory_mb: u64, gpus: u32) -> Self {
        Self { cpus: Cores(cpus), memory: Megabytes(memory_mb), gpus: Gpus(gpus) }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.cpus <= room.cpus && self.memory <= room.memory && self.gpus <= room.gpus
    }

    /// How many of this size `room` holds; `u32::MAX` for the zero size.
    pub fn times_in(self, room: Self) -> u32 {
        self.amounts()
            .into_iter()
            .zip(room.amounts())
            .filter_map(|(each, all)| all.checked_div(each))
            .min()
            .map_or(u32::MAX, |count| u32::try_from(count).unwrap_or(u32::MAX))
    }

    /// The larger of the two in each resource.
    pub fn max_each(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.max(other.cpus),
            memory: self.memory.max(other.memory),
            gpus: self.gpus.max(other.gpus),
        }
    }

    /// The smaller of the two in each resource.
    pub fn min_each(self, other: Self) -> Self {
        self - (self - other)
    }

    /// The largest fraction of any of `whole`'s resources that this size takes.
    pub fn share_of(self, whole: Self) -> f64 {
        self.amounts()
            .into_iter()
            .zip(whole.amounts())
            .filter(|(_, all)| *all > 0)
            .map(|(part, all)| part as f64 / all as f64)
            .fold(0.0, f64::max)
    }

    /// Cores, megabytes and GPUs, for code that treats the three alike.
    pub fn amounts(self) -> [u64; 3] {
        [self.cpus.0.into(), self.memory.0, self.gpus.0.into()]
    }
}

impl Add for Size {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            cpus: self.cpus + other.cpus,
            memory: self.memory + other.memory,
            gpus: self.gpus + other.gpus,
        }
    }
}

impl Sub for Size {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self {
            cpus: self.cpus - other.cpus,
            memory: self.memory - other.memory,
            gpus: self.gpus - other.gpus,
        }
    }
}

impl Mul<u32> for Size {
    type Output = Self;
    fn mul(self, count: u32) -> Self {
        Self { cpus: self.cpus * count, memory: self.memory * count, gpus: self.gpus * count }
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Size {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.cpus, self.memory)?;
        if self.gpus > Gpus(0) {
            write!(f, ", {}", self.gpus)?;
        }
        Ok(())
    }
}

/// Whole seconds since the Unix epoch, as ClassAds tell the time.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        Self(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    /// In UTC, as `strftime` would write it.
    pub fn format(self, form: &str) -> String {
        jiff::Timestamp::from_second(self.0).unwrap_or_default().strftime(form).to_string()
    }

    /// The time that has passed since `earlier`, or zero if that is still to come.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_secs(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add_unsigned(span.as_secs()))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub_unsigned(span.as_secs()))
    }
}

pub fn hours(span: Duration) -> f64 {
    span.as_secs_f64() / 3600.0
}

pub fn seconds(hours: f64) -> u64 {
    (hours * 3600.0).round() as u64
}

/// A span as people say it, in its two largest units: `3h 20m`.
pub fn roughly(span: Duration) -> String {
    let text = humantime::format_duration(Duration::from_secs(span.as_secs())).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ").replace("days", "d").replace("day", "d")
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(
            Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(
    /// One startd, as HTCondor's tools address it: `host`, or `glidein_7@host`.
    NodeName
);
name!(
    /// A slot type of the policy.
    TypeName
);
name!(
    /// Whoever the negotiator charges for a job: its accounting group, or else its user.
    UserName
);
