//! Sizes, durations and budgets as people type them.

use std::time::Duration;

use super::Budget;
use super::Ceiling;
use super::error::quoted;
use crate::units::Megabytes;

/// HTCondor keeps a slot's megabytes in a 32-bit integer.
const MAX_MEGABYTES: f64 = i32::MAX as f64;

/// Far above any real setting, and far below where adding one to a clock could overflow.
const LONGEST: Duration = Duration::from_secs(3650 * 24 * 3600);

/// Splits `1.5 GB` into 1.5 and `GB`.
fn number_and_unit(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let end = text.find(|c: char| !(c.is_ascii_digit() || "._+-".contains(c)));
    let (number, unit) = text.split_at(end.unwrap_or(text.len()));
    Some((number.replace('_', "").parse().ok()?, unit.trim_start()))
}

/// Reads `6GB`, `6 gb`, `6G`, `6GiB`, `1.5GB` or `6144`, in HTCondor's units: every prefix is a
/// power of 1024, and a bare number is megabytes. A part of a megabyte rounds up, as a job's does.
pub fn parse_memory(text: &str) -> Result<Megabytes, String> {
    let shown = quoted(text);
    let unreadable = || format!("{shown} is not an amount of memory");
    let (number, unit) = number_and_unit(text).ok_or_else(unreadable)?;
    let scale = match unit.to_lowercase().as_str() {
        "k" | "kb" | "ki" | "kib" | "kilobyte" | "kilobytes" => 1.0 / 1024.0,
        "" | "m" | "mb" | "mi" | "mib" | "megabyte" | "megabytes" => 1.0,
        "g" | "gb" | "gi" | "gib" | "gigabyte" | "gigabytes" => 1024.0,
        "t" | "tb" | "ti" | "tib" | "terabyte" | "terabytes" => 1024.0 * 1024.0,
        _ => return Err(unreadable()),
    };
    match number * scale {
        ..=0.0 => Err(format!("memory must be above zero, not {shown}")),
        // Whoever writes 1.5 means gigabytes, and would get a slot that no job fits.
        _ if unit.is_empty() && number.fract() != 0.0 => {
            Err(format!("{shown} needs a unit, since a bare number is whole megabytes"))
        }
        megabytes @ ..=MAX_MEGABYTES => Ok(Megabytes(megabytes.ceil() as u64)),
        _ => Err(format!("{shown} is more memory than HTCondor can count; a bare number is MB")),
    }
}

/// Reads `90s`, `1h 30m`, `1.5h`, `10 minutes`, or a bare number of seconds, in any letter case.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let shown = quoted(text);
    let span = match number_and_unit(text) {
        Some((..0.0, _)) => return Err(format!("a duration cannot be negative, as {shown} is")),
        Some((seconds, "")) => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        // In lower case, since `10M` would be read as months.
        _ => humantime::parse_duration(&text.trim().to_lowercase())
            .map_err(|_| format!("{shown} is not a duration"))?,
    };
    if span > LONGEST { Err(format!("{shown} is longer than ten years")) } else { Ok(span) }
}

/// Reads `10%` or `3`.
pub fn parse_budget(text: &str) -> Result<Budget, String> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(Budget::Auto);
    }
    match number_and_unit(text) {
        Some((percent @ 0.0..=100.0, "%")) => Ok(Budget::Percent(percent)),
        Some((count @ 0.0.., "")) if count.fract() == 0.0 => Ok(Budget::Count(count as usize)),
        _ => Err(format!(
            "{} is neither a count of nodes nor 0% to 100%, nor \"auto\"",
            quoted(text)
        )),
    }
}

pub fn parse_ceiling(text: &str) -> Result<Ceiling, String> {
    match parse_budget(text) {
        Ok(Budget::Percent(percent)) => Ok(Ceiling::Percent(percent)),
        Ok(Budget::Count(count)) => Ok(Ceiling::Count(count.try_into().unwrap_or(u32::MAX))),
        Ok(Budget::Auto) | Err(_) => {
            Err(format!("{} is neither a count nor 0% to 100%", quoted(text)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_gives_the_same_megabytes() {
        for text in
            ["6GB", "6 gb", "6G", "6GiB", "6Gi", "6144", " 6144 MB ", "6_144", "6.0g", "6291456K"]
        {
            assert_eq!(parse_memory(text), Ok(Megabytes(6144)), "{text}");
        }
        assert_eq!(parse_memory("1.5GB"), Ok(Megabytes(1536)));
        assert_eq!(parse_memory("0.1GB"), Ok(Megabytes(103)));
        assert_eq!(parse_memory("2TB"), Ok(Megabytes(2 << 20)));
    }

    #[test]
    fn a_size_that_could_be_misread_is_refused() {
        for text in [
            "",
            "GB",
            "0",
            "-2GB",
            "1,5GB",
            "6,144",
            "1.5",
            "50%",
            "auto",
            "nan",
            "1e3",
            "6442450944",
        ] {
            assert!(parse_memory(text).is_err(), "{text}");
        }
    }

    #[test]
    fn every_spelling_of_a_duration_gives_the_same_time() {
        for text in
            ["1h 30m", "1h30m", "90m", "90M", "90 min", "90 minutes", "1.5h", "5400", "5400s"]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
        assert_eq!(parse_duration("0.5"), Ok(Duration::from_millis(500)));
        for text in ["", "-5s", "-5", "soon", "1:30", "11years", &"9".repeat(400)] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_budget_is_a_percentage_or_a_whole_count() {
        assert_eq!(parse_budget("2.5 %"), Ok(Budget::Percent(2.5)));
        assert_eq!(parse_budget("3"), Ok(Budget::Count(3)));
        for text in ["0.1", "-1", "101%", "-1%", "all", ""] {
            assert!(parse_budget(text).is_err(), "{text}");
        }
    }
}
