//! Slot types, and counts of them.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::{Size, TypeName};

/// How a node's layout is realised.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Real slot counts, changed by restarting the idle startd.
    Static,
    /// Every type's slots are advertised at once, and a set that fits is open.
    Overlay,
    /// Room is reserved in a partitionable slot.
    Partitionable,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Static => "static",
            Self::Overlay => "overlay",
            Self::Partitionable => "partitionable",
        })
    }
}

/// A named size.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SlotType {
    pub name: TypeName,
    #[serde(flatten)]
    pub size: Size,
}

impl SlotType {
    /// A type for a size that no policy names: `1c-6gb`, `4c-6016mb-1gpu`.
    pub fn unnamed(size: Size) -> Self {
        let memory = size.memory.to_string().replace(' ', "").to_lowercase();
        let gpus = if size.gpus.0 > 0 { format!("-{}gpu", size.gpus.0) } else { String::new() };
        Self { name: format!("{}c-{memory}{gpus}", size.cpus.0).as_str().into(), size }
    }
}

/// A count for each type. Zero counts are left out, so equal layouts compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Layout(BTreeMap<TypeName, u32>);

impl Layout {
    /// The layout of these slots. One of a size that `types` lacks is named by its size.
    pub fn of_sizes(sizes: impl IntoIterator<Item = Size>, types: &[SlotType]) -> Self {
        let name = |size| match types.iter().find(|kind| kind.size == size) {
            Some(kind) => kind.name.clone(),
            None => SlotType::unnamed(size).name,
        };
        sizes.into_iter().map(|size| (name(size), 1)).collect()
    }

    /// `counts` is in the order of `types`.
    pub fn of_counts(counts: &[u32], types: &[SlotType]) -> Self {
        types.iter().map(|kind| kind.name.clone()).zip(counts.iter().copied()).collect()
    }

    pub fn count(&self, name: &TypeName) -> u32 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// The count of each of `types`, in their order.
    pub fn counts(&self, types: &[SlotType]) -> Vec<u32> {
        types.iter().map(|kind| self.count(&kind.name)).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TypeName, u32)> {
        self.0.iter().map(|(name, count)| (name, *count))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the layout takes in all, or `None` if it names a type that `types` lacks.
    pub fn size(&self, types: &[SlotType]) -> Option<Size> {
        self.iter()
            .map(|(name, count)| Some(types.iter().find(|kind| kind.name == *name)?.size * count))
            .sum()
    }
}

impl FromIterator<(TypeName, u32)> for Layout {
    /// Counts of the same name add up.
    fn from_iter<I: IntoIterator<Item = (TypeName, u32)>>(counts: I) -> Self {
        let mut layout = BTreeMap::<TypeName, u32>::new();
        for (name, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            let sum = layout.entry(name).or_default();
            *sum = sum.saturating_add(count);
        }
        Self(layout)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(name, count): (&TypeName, u32)| {
            let is_size = name.as_str().starts_with(|it: char| it.is_ascii_digit());
            format!("{count} {}{name}", if is_size { "x " } else { "" })
        };
        let parts: Vec<_> = self.iter().map(part).collect();
        f.pad(&if parts.is_empty() { "none".to_owned() } else { parts.join(" + ") })
    }
}
