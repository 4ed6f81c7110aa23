//! Imports a site's `SLOT_TYPE_n` and `NUM_SLOTS_TYPE_n` lines as fixed sizes.
//!
//! A type's shares mean something only on given hardware, so they are worked out for one node at a
//! time, in the startd's order: stated amounts first, and then `auto` divides what is left.

mod config;

use std::cell::RefCell;
use std::collections::BTreeSet;

use config::{Config, Knob};

use crate::policy::{PolicyError, parse_memory, quoted};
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
    /// The resources that a warning has named, since the types are read again for each node.
    passed_over: RefCell<BTreeSet<String>>,
}

/// One type, on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Imported {
    pub size: Size,
    pub count: u32,
    pub partitionable: bool,
}

#[derive(Clone, Copy)]
enum Share {
    Auto,
    Fraction(f64),
    Amount(u64),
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

    /// The types on a node of this size, in their order. Fails where that node's startd would.
    pub fn on(&self, node: Size) -> Result<Vec<Imported>, PolicyError> {
        let mut declared = Vec::new();
        for number in self.numbers() {
            declared.extend(self.declared(number, node)?);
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
    fn declared(&self, number: u32, node: Size) -> Result<Option<Declared<'_>>, PolicyError> {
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
        let shares = parse(&text, &mut self.passed_over.borrow_mut())
            .map_err(|message| config.error(knob, message, SPELLINGS))?;
        let amounts = [CPUS, MEMORY, GPUS].map(|resource| {
            let least = u64::from(resource != GPUS);
            match shares[resource] {
                Share::Auto => None,
                Share::Fraction(part) => {
                    Some(least.max((part * node.amounts()[resource] as f64) as u64))
                }
                Share::Amount(amount) => Some(least.max(amount)),
            }
        });
        Ok(Some(Declared { knob, amounts, count, partitionable: flag("PARTITIONABLE")? }))
    }
}

/// The shares of cores, memory and GPUs in a `SLOT_TYPE_n` value.
fn parse(text: &str, passed_over: &mut BTreeSet<String>) -> Result<[Share; 3], String> {
    let text = text.split('=').map(str::trim).collect::<Vec<_>>().join("=").to_lowercase();
    // Only the strongest separator that is present separates.
    let items: Vec<_> = match ['\n', ','].into_iter().find(|separator| text.contains(*separator)) {
        Some(separator) => text.split(separator).map(str::trim).collect(),
        None => text.split_whitespace().collect(),
    };
    let (mut stated, mut rest) = ([None; 3], Share::Auto);
    for item in items.into_iter().filter(|item| !item.is_empty() && !item.starts_with('#')) {
        let unreadable = || format!("cannot read {} in this slot type", quoted(item));
        let Some((name, value)) = item.split_once('=') else {
            rest = relative(item).ok_or_else(unreadable)?;
            continue;
        };
        // A constraint may follow a count of devices.
        let value = value.split(':').next().unwrap_or(value).trim_end_matches([' ', ',']);
        if name.is_empty() || name.contains(' ') || value.contains('=') {
            return Err(unreadable());
        }
        // Any start of a resource's name stands for it.
        let resource = match name {
            _ if "cpus".starts_with(name) => CPUS,
            _ if "memory".starts_with(name) || "ram".starts_with(name) => MEMORY,
            "gpus" => GPUS,
            _ if ["disk", "swap", "virtualmemory"].iter().any(|all| all.starts_with(name)) => {
                continue;
            }
            _ => {
                if passed_over.insert(name.to_owned()) {
                    tracing::warn!(
                        "{} is not imported: a slot type has only cores, memory and GPUs",
                        quoted(name)
                    );
                }
                continue;
            }
        };
        let amount = || match resource {
            MEMORY => parse_memory(value).ok().map(|memory| memory.0),
            _ => number(value).map(|amount| amount as u64),
        };
        stated[resource] =
            Some(relative(value).or(amount().map(Share::Amount)).ok_or_else(unreadable)?);
    }
    Ok(stated.map(|share| share.unwrap_or(rest)))
}

/// `auto`, `25%` or `1/4`.
fn relative(text: &str) -> Option<Share> {
    let part = match (text, text.split_once('/')) {
        ("auto" | "automatic", _) => return Some(Share::Auto),
        ("min" | "minimal", _) => 1.0 / 128.0,
        (_, Some((above, below))) => number(above)? / number(below)?,
        _ => number(text.strip_suffix('%')?)? / 100.0,
    };
    (part <= 1.0).then_some(Share::Fraction(part))
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

#[cfg(test)]
mod tests;
