//! Imports a site's `SLOT_TYPE_n` and `NUM_SLOTS_TYPE_n` lines as fixed sizes.
//!
//! A type's shares mean something only on given hardware, so they are worked out for one node at a
//! time, in the startd's order: stated amounts first, and then `auto` divides what is left.

mod config;
mod shares;

use std::cell::RefCell;
use std::collections::BTreeSet;

use config::{Config, Knob};
use shares::{Dialect, Share};

use crate::classad::Ad;
use crate::condor::read::Fields;
use crate::condor::version::Version;
use crate::policy::PolicyError;
use crate::units::Size;

const SPELLINGS: &str =
    "write it as in `cpus=1, memory=2048`, `cpus=1/2, mem=50%`, `1/4` or `auto`";

/// Indexes into [`Size::amounts`].
const CPUS: usize = 0;
const MEMORY: usize = 1;
const GPUS: usize = 2;

/// The slot types in some config files.
#[derive(Default)]
pub struct SlotTypes {
    config: Config,
    /// The warnings given so far, since the types are read again for each node.
    warned: RefCell<BTreeSet<String>>,
}

/// A node, as its config sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hardware {
    /// What the startd divides among its slots, which `NUM_CPUS` and `MEMORY` may have set.
    total: Size,
    /// What it found, and what the `DETECTED_` macros give.
    detected: Size,
    dialect: Dialect,
}

impl Hardware {
    /// `ad` is one of the node's slots'. What it does not say was detected is taken to be `total`.
    pub fn of(total: Size, ad: &Ad) -> Self {
        let found = |name| u64::try_from(ad.value(name).as_i64()?).ok().filter(|it| *it > 0);
        let cpus = found("DetectedCpus").and_then(|cpus| cpus.try_into().ok());
        let memory = found("DetectedMemory").unwrap_or(total.memory.0);
        let detected = Size::new(cpus.unwrap_or(total.cpus.0), memory, total.gpus.0);
        let is_old = Version::of(ad).is_some_and(|it| it < Version::SLOT_TYPE_UNITS);
        Self { total, detected, dialect: if is_old { Dialect::Old } else { Dialect::New } }
    }
}

/// One type, on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Imported {
    pub size: Size,
    pub count: u32,
    pub partitionable: bool,
}

struct Declared<'a> {
    knob: &'a Knob,
    /// `None` is `auto`.
    amounts: [Option<u64>; 3],
    count: u32,
    partitionable: bool,
}

impl SlotTypes {
    /// Reads one more file, whose lines override those before. `name` is for messages.
    pub fn add(&mut self, name: &str, text: &str) -> Result<(), PolicyError> {
        self.config.add(name, text)
    }

    pub fn is_empty(&self) -> bool {
        self.numbers().is_empty()
    }

    fn numbers(&self) -> BTreeSet<u32> {
        let set = self.config.names().filter(|name| self.config.get(name).is_some());
        set.filter_map(|name| {
            name.strip_prefix("SLOT_TYPE_").or(name.strip_prefix("NUM_SLOTS_TYPE_"))?.parse().ok()
        })
        .collect()
    }

    /// The types on this node, in their order. Fails where its startd would.
    pub fn on(&self, hardware: Hardware) -> Result<Vec<Imported>, PolicyError> {
        let node = hardware.total;
        let mut declared = Vec::new();
        for number in self.numbers() {
            declared.extend(self.declared(number, hardware)?);
        }
        let mut left = node.amounts();
        let mut sharers = [0u64; 3];
        for kind in &declared {
            for (resource, amount) in kind.amounts.into_iter().enumerate() {
                let taken = amount.unwrap_or(0).saturating_mul(kind.count.into());
                left[resource] = left[resource].checked_sub(taken).ok_or_else(|| {
                    let message = format!("the slots up to this type do not fit a node of {node}");
                    self.config.error(kind.knob, message, "import the config of this pool's nodes")
                })?;
                sharers[resource] += if amount.is_none() { kind.count.into() } else { 0 };
            }
        }
        let resolve = |kind: &Declared| {
            // A type with no slots gets what its first slot would.
            let auto =
                |resource: usize| left[resource] / (sharers[resource] + u64::from(kind.count == 0));
            let [cpus, memory, gpus] =
                [CPUS, MEMORY, GPUS].map(|at| kind.amounts[at].unwrap_or_else(|| auto(at)));
            let short = if memory == 0 { "memory" } else { "cpus" };
            if memory == 0 || (cpus == 0 && kind.count > 0) {
                return Err(self.config.error(
                    kind.knob,
                    format!(
                        "this type's {short} is `auto`, and on a node of {node} the other types \
                         leave it none, which stops the startd"
                    ),
                    &format!("state its {short}, and lower the others' to make room"),
                ));
            }
            let narrow = |amount: u64| u32::try_from(amount).unwrap_or(u32::MAX);
            let size = Size::new(narrow(cpus.max(1)), memory, narrow(gpus));
            Ok(Imported { size, count: kind.count, partitionable: kind.partitionable })
        };
        declared.iter().map(resolve).collect()
    }

    /// `None` for a backfill type, which borrows the others' resources and takes none.
    fn declared(&self, number: u32, node: Hardware) -> Result<Option<Declared<'_>>, PolicyError> {
        let config = &self.config;
        let flag = |suffix: &str| match config.get(&format!("SLOT_TYPE_{number}_{suffix}")) {
            Some(knob) => config.value(knob, node).map(|value| value.is_some_and(|v| v.is_true())),
            None => Ok(false),
        };
        let shares = config.get(&format!("SLOT_TYPE_{number}"));
        let counted = config.get(&format!("NUM_SLOTS_TYPE_{number}"));
        let (Some(knob), false) = (shares.or(counted), flag("BACKFILL")?) else { return Ok(None) };
        let count = counted.map_or(Ok(0), |knob| {
            let count = config.value(knob, node)?.and_then(|value| value.as_f64());
            count.filter(|count| *count >= 0.0).map(|count| count as u32).ok_or_else(|| {
                config.error(knob, "this is not a number of slots".into(), "write a whole number")
            })
        })?;
        let text = shares.map_or(Ok(String::new()), |knob| config.text(knob, node))?;
        let warn = |warning: String| {
            let warning = format!("{}: {warning}", config.place(knob));
            if self.warned.borrow_mut().insert(warning.clone()) {
                tracing::warn!("{warning}");
            }
        };
        let shares = shares::parse(&text, node.dialect, warn)
            .map_err(|message| config.error(knob, message, SPELLINGS))?;
        let amounts = [CPUS, MEMORY, GPUS].map(|resource| {
            let least = u64::from(resource != GPUS);
            match shares[resource] {
                Share::Auto => None,
                Share::Fraction(part) => {
                    Some(least.max((part * node.total.amounts()[resource] as f64) as u64))
                }
                Share::Amount(amount) => Some(least.max(amount)),
            }
        });
        Ok(Some(Declared { knob, amounts, count, partitionable: flag("PARTITIONABLE")? }))
    }
}

#[cfg(test)]
mod tests;
