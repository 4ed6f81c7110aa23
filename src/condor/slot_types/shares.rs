//! Reads one `SLOT_TYPE_n` value, as the startd does.

use super::{CPUS, GPUS, MEMORY};
use crate::condor::version::Version;
use crate::policy::quoted;

#[derive(Clone, Copy)]
pub enum Share {
    Auto,
    Fraction(f64),
    Amount(u64),
}

/// Before or from [`Version::SLOT_TYPE_UNITS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    Old,
    New,
}

/// The shares of cores, memory and GPUs. `warn` is told of what has no effect.
pub fn parse(
    text: &str,
    dialect: Dialect,
    mut warn: impl FnMut(String),
) -> Result<[Share; 3], String> {
    let (text, change) = (text.to_lowercase(), Version::SLOT_TYPE_UNITS);
    let (separators, rule): (&[char], _) = match dialect {
        _ if text.contains('\n') => (&['\n'], "only a line's end separates settings".to_owned()),
        Dialect::New if text.contains(',') => {
            (&[','], format!("from HTCondor {change}, a space separates nothing beside a comma"))
        }
        Dialect::New => {
            (&[' ', '\t'], "where there is no comma, a space ends a setting".to_owned())
        }
        Dialect::Old => {
            (&[',', ' ', '\t'], format!("before HTCondor {change}, a space ends a setting"))
        }
    };
    let items = text.split(separators).map(str::trim);
    let items = Vec::from_iter(items.filter(|item| !item.is_empty() && !item.starts_with('#')));
    if items.iter().any(|item| item.starts_with('=') || item.ends_with('=')) {
        return Err(format!("the startd finds an `=` with nothing on one side: {rule}"));
    }
    let (mut stated, mut rest) = ([None; 3], Share::Auto);
    for item in items {
        let shown = quoted(item);
        let unreadable = || format!("cannot read {shown} in this slot type");
        let Some((name, value)) = item.split_once('=') else {
            let relative = share(item).filter(|(share, _)| !matches!(share, Share::Amount(_)));
            rest = relative.ok_or_else(unreadable)?.0;
            continue;
        };
        // A constraint may follow a count of devices.
        let (name, value) = (name.trim(), value.split(':').next().unwrap_or(value).trim());
        if name.contains(' ') {
            return Err(unreadable());
        }
        if value.contains('=') {
            warn(format!("the startd takes {shown} for one setting, as this import does: {rule}"));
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
                let name = quoted(name);
                warn(format!("{name} is not imported: a type has only cores, memory and GPUs"));
                continue;
            }
        };
        stated[resource] =
            Some(match share(value.trim_end_matches(',')).ok_or_else(unreadable)? {
                (Share::Amount(amount), unit) if resource == MEMORY && unit > 1 => match dialect {
                    Dialect::New => Share::Amount(amount.saturating_mul(unit)),
                    Dialect::Old => {
                        warn(format!(
                            "before HTCondor {change}, the startd reads {shown} as {amount} MB"
                        ));
                        Share::Amount(amount)
                    }
                },
                (share, _) => share,
            });
    }
    Ok(stated.map(|share| share.unwrap_or(rest)))
}

/// `auto`, `25%`, `1/4`, or an amount with its unit in megabytes. The startd reads the number that
/// the text begins with, and looks for a `%` or a `/` anywhere after it.
fn share(text: &str) -> Option<(Share, u64)> {
    match text {
        "auto" | "automatic" => return Some((Share::Auto, 1)),
        "min" | "minimal" => return Some((Share::Fraction(1.0 / 128.0), 1)),
        _ => {}
    }
    let (number, after) = leading_number(text)?;
    let part = match after.split_once('/') {
        _ if after.contains('%') => number / 100.0,
        Some((_, below)) => number / leading_number(below)?.0,
        None => {
            // It drops the fraction before it applies the unit, and knows none below a megabyte.
            let unit = after.trim_start().chars().next().and_then(|it| "mgtp".find(it));
            return Some((Share::Amount(number as u64), 1 << (10 * unit.unwrap_or(0))));
        }
    };
    (part <= 1.0).then_some((Share::Fraction(part), 1))
}

/// With the text after it.
fn leading_number(text: &str) -> Option<(f64, &str)> {
    let text = text.trim_start();
    let most = text.find(|c: char| !c.is_ascii_digit() && !".e+".contains(c)).unwrap_or(text.len());
    // No number that a config needs is longer, and each try reads the whole of it.
    let (number, end) =
        (1..=most.min(64)).rev().find_map(|end| Some((text[..end].parse::<f64>().ok()?, end)))?;
    number.is_finite().then_some((number, &text[end..]))
}
