//! One cell of a CSV file, read as people and spreadsheets write it.
//!
//! Each reading is `None` for a value that is missing: blank, `NA` or the like, or negative.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::{Timestamp, tz::TimeZone};

use crate::policy::{parse_duration, parse_memory};
use crate::units::Megabytes;

const MISSING: [&str; 9] = ["", "-", "?", "na", "n/a", "nan", "null", "none", "undefined"];

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub text: &'a str,
    /// The header's, for a bare number.
    pub unit: &'static str,
    pub column: &'static str,
    pub separator: u8,
}

type Reading<T> = Result<Option<T>, String>;

/// Whether the mark could be one between thousands, as in `1,234`.
fn may_group(numeral: &str, mark: char) -> bool {
    let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    numeral.split_once(mark).is_some_and(|(first, rest)| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.len() == 3
            && digits(first)
            && digits(rest)
    })
}

impl Cell<'_> {
    pub fn is_missing(&self) -> bool {
        // A spreadsheet's errors all begin with `#`.
        self.text.starts_with('#') || MISSING.iter().any(|it| self.text.eq_ignore_ascii_case(it))
    }

    pub fn refuse(&self, why: &str) -> String {
        let shown: String = self.text.chars().take(40).collect();
        format!("{} is {shown:?}, which {why}", self.column)
    }

    /// The number at the start of the cell, and the unit after it or else the header's. `whole`
    /// says that the column's own unit has no fractions, so that `3.000` may well be thousands.
    fn quantity(&self, whole: bool) -> Reading<(f64, &str)> {
        if self.is_missing() {
            return Ok(None);
        }
        if self.text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(self.text.parse().ok().map(|number| (number, self.unit)));
        }
        let numeral = self.text.trim_end_matches(char::is_alphabetic);
        let unit = Some(&self.text[numeral.len()..]).filter(|unit| !unit.is_empty());
        let numeral = numeral.trim_end();
        let dot_unsure = self.separator == b';' || (whole && unit.is_none());
        if may_group(numeral, ',') || (dot_unsure && may_group(numeral, '.')) {
            return Err(self.refuse("could be thousands or a fraction; write it without the mark"));
        }
        match numeral.replace(',', ".").parse::<f64>() {
            Ok(number) if number.is_finite() => {
                Ok((number >= 0.0).then_some((number, unit.unwrap_or(self.unit))))
            }
            _ => Err(self.refuse("is not a plain number, such as 1234 or 0.5")),
        }
    }

    pub fn count(&self) -> Reading<u32> {
        let Some((number, unit)) = self.quantity(true)? else { return Ok(None) };
        if !unit.is_empty() || number.fract() != 0.0 {
            return Err(self.refuse("is not a whole number"));
        }
        u32::try_from(number as u64).map(Some).map_err(|_| self.refuse("is too large"))
    }

    pub fn memory(&self) -> Reading<Megabytes> {
        match self.quantity(matches!(self.unit, "" | "mb"))? {
            None => Ok(None),
            Some((0.0, _)) => Ok(Some(Megabytes(0))),
            Some((number, unit)) => parse_memory(&format!("{number}{unit}"))
                .map(Some)
                .map_err(|cause| format!("{}: {cause}", self.column)),
        }
    }

    /// Seconds, `90 min`, `1h 30m`, `1:30:00`, or the same after days, as `2+` or `2-`.
    pub fn span(&self) -> Reading<Duration> {
        let unreadable = || self.refuse("is not a duration");
        if self.text.contains(':') {
            return clock_span(self.text).map(Some).ok_or_else(unreadable);
        }
        let seconds = match self.quantity(false) {
            Ok(None) => return Ok(None),
            Ok(Some((number, ""))) => number,
            Ok(Some((number, unit))) => {
                number
                    * parse_duration(&format!("1{unit}")).map_err(|_| unreadable())?.as_secs_f64()
            }
            Err(_) if self.text.contains(char::is_alphabetic) => {
                parse_duration(self.text).map_err(|_| unreadable())?.as_secs_f64()
            }
            Err(cause) => return Err(cause),
        };
        Ok(Some(Duration::from_secs(seconds.round() as u64)))
    }

    /// Whether it could be a date as a spreadsheet stores one: days since 1900, here to a date
    /// from 1995 to 2050. If so, whether it is finer than a count of seconds would be.
    pub fn as_spreadsheet_date(&self) -> Option<bool> {
        let (days, fraction) = self.text.split_once(['.', ',']).unwrap_or((self.text, ""));
        (34_700..55_154).contains(&days.parse::<u32>().ok()?).then_some(fraction.len() > 3)
    }

    /// A span since any origin, or an ISO 8601 date, taken as UTC where it has no offset.
    pub fn instant(&self) -> Reading<Duration> {
        self.span().or_else(|cause| {
            let civil = || TimeZone::UTC.to_timestamp(self.text.parse::<DateTime>().ok()?).ok();
            let date = self.text.parse::<Timestamp>().ok().or_else(civil);
            match date.and_then(|date| u64::try_from(date.as_second()).ok()) {
                Some(seconds) => Ok(Some(Duration::from_secs(seconds))),
                None if self.text.contains(['/', '-', ':']) => {
                    Err(self.refuse("is neither seconds nor a date such as 2026-01-31 14:00:00"))
                }
                None => Err(cause),
            }
        })
    }
}

fn clock_span(text: &str) -> Option<Duration> {
    let (days, clock) = text.split_once(['+', '-']).unwrap_or(("0", text));
    let parts = [days].into_iter().chain(clock.split(':')).map(|part| part.parse::<u32>().ok());
    // Two parts could be hours and minutes, or minutes and seconds.
    let [days, hours, minutes, seconds] = parts.collect::<Option<Vec<_>>>()?[..] else {
        return None;
    };
    let hours = u64::from(days) * 24 + u64::from(hours);
    Some(Duration::from_secs((hours * 60 + u64::from(minutes)) * 60 + u64::from(seconds)))
}
