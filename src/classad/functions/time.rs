//! Functions over dates and durations. Local time is this machine's.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use super::numbers::{self, truncate};
use crate::classad::Value::{self, AbsTime, Error, Int, Real, RelTime, Str, Undefined};
use crate::classad::eval::{Context, Outcome};
use crate::classad::{Expr, Name, Unknown};

const DAY: i64 = 86_400;

fn local_offset(seconds: i64) -> i32 {
    Timestamp::from_second(seconds).map_or(0, |at| TimeZone::system().to_offset(at).seconds())
}

fn civil(seconds: i64, offset: i32) -> Option<DateTime> {
    Some(Offset::UTC.to_datetime(Timestamp::from_second(seconds.checked_add(offset.into())?).ok()?))
}

/// Days, hours, minutes and seconds, each with the sign of the whole.
fn parts(seconds: i64) -> [i64; 4] {
    [seconds / DAY, seconds % DAY / 3600, seconds % 3600 / 60, seconds % 60]
}

pub fn of_now(context: &Context, args: &[Value], seconds: fn(i64, i64) -> i64) -> Value {
    if args.is_empty() {
        RelTime(seconds(context.now(), local_offset(context.now()).into()) as f64)
    } else {
        Error
    }
}

pub fn since_midnight(now: i64, offset: i64) -> i64 {
    now.wrapping_add(offset).rem_euclid(DAY)
}

fn whole_seconds(value: &Value) -> Option<i64> {
    match *value {
        Int(seconds) => Some(seconds),
        Real(seconds) | RelTime(seconds) => Some(truncate(seconds)),
        _ => None,
    }
}

pub fn absolute(context: &Context, args: &[Value]) -> Outcome {
    let (time, offset) = match args {
        [] => (&Int(context.now()), None),
        [time] => (time, None),
        [time, offset] if whole_seconds(offset).is_some() => {
            (time, whole_seconds(offset).map(|s| s as i32))
        }
        _ => return Ok(Error),
    };
    Ok(match time {
        Undefined | AbsTime(..) => time.clone(),
        Str(text) => parse_absolute(text).unwrap_or(Error),
        _ => whole_seconds(time)
            .map_or(Error, |at| AbsTime(at, offset.unwrap_or_else(|| local_offset(at)))),
    })
}

/// `2003-01-25T09:00:00-06:00`, with any separators, and with the time and the zone optional.
fn parse_absolute(text: &str) -> Option<Value> {
    let text = text.trim_ascii();
    let sign = text
        .rfind(['+', '-'])
        .filter(|&at| at >= "20030125".len() && text.len() - at >= "+0100".len());
    let zone = sign
        .map(|at| (at, text[at..].replace(':', "")))
        .filter(|(_, zone)| zone.len() == "+0100".len());
    let (text, offset) = match zone.and_then(|(at, zone)| Some((at, zone.parse::<i32>().ok()?))) {
        Some((at, zone)) => (&text[..at], Some(zone / 100 * 3600 + zone % 100 * 60)),
        None => (text, text.ends_with(['Z', 'z']).then_some(0)),
    };
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    if !matches!(digits.len(), 8 | 10 | 12 | 14) {
        return None;
    }
    let time = DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok()?;
    let wall = Offset::UTC.to_timestamp(time).ok()?.as_second();
    let offset = offset.unwrap_or_else(|| local_offset(wall - i64::from(local_offset(wall))));
    Some(AbsTime(wall - i64::from(offset), offset))
}

pub fn relative(args: &[Value]) -> Value {
    match args {
        [Undefined] => Undefined,
        [Str(text)] => parse_relative(text).map_or(Error, RelTime),
        [Int(seconds)] => RelTime((*seconds as i32).into()),
        [AbsTime(seconds, _)] => RelTime(*seconds as f64),
        [Real(seconds) | RelTime(seconds)] => RelTime(*seconds),
        _ => Error,
    }
}

/// `1+02:03:04.5` or `1d 2h 3m 4.5s`, where any of the parts may be left out.
fn parse_relative(text: &str) -> Option<f64> {
    let text = text.trim_ascii().to_ascii_lowercase();
    let (sign, text) = text.strip_prefix('-').map_or((1.0, &*text), |rest| (-1.0, rest));
    let mut colon_units = [60.0, 3600.0].into_iter();
    let mut total = 0.0;
    for part in text.split_inclusive(['d', '+', 'h', 'm', 's', ':']).rev() {
        let (number, unit) = match part.as_bytes().last()? {
            b'd' | b'+' => (&part[..part.len() - 1], DAY as f64),
            b'h' => (&part[..part.len() - 1], 3600.0),
            b'm' => (&part[..part.len() - 1], colon_units.next()?),
            b':' => (&part[..part.len() - 1], colon_units.next()?),
            _ => (part.trim_end_matches('s'), 1.0),
        };
        total += unit * number.trim_ascii().parse::<f64>().ok()?;
    }
    Some(sign * total)
}

pub fn format_absolute(seconds: i64, offset: i32) -> Option<String> {
    let (sign, minutes) = (if offset > 0 { '+' } else { '-' }, offset.unsigned_abs() / 60);
    Some(format!("{}{sign}{:02}:{:02}", civil(seconds, offset)?, minutes / 60, minutes % 60))
}

pub fn format_relative(seconds: f64) -> String {
    let sign = if seconds < 0.0 { "-" } else { "" };
    let [days, hours, minutes, whole] = parts(seconds.abs() as i64);
    let last = whole as f64 + seconds.abs().fract();
    match (days, hours, minutes) {
        (0, 0, 0) => format!("{sign}{last:02}"),
        (0, 0, _) => format!("{sign}{minutes:02}:{last:02}"),
        (0, ..) => format!("{sign}{hours:02}:{minutes:02}:{whole:02}"),
        _ => format!("{sign}{days}+{hours:02}:{minutes:02}:{whole:02}"),
    }
}

pub fn interval(args: &[Value]) -> Value {
    let Int(seconds) = numbers::int(args) else { return Error };
    let [days, hours, minutes, seconds] = parts((seconds as i32).into());
    Value::from(match (days, hours, minutes) {
        (0, 0, 0) => seconds.to_string(),
        (0, 0, _) => format!("{minutes}:{:02}", seconds.abs()),
        (0, ..) => format!("{hours}:{:02}:{:02}", minutes.abs(), seconds.abs()),
        _ => format!("{days}+{:02}:{:02}:{:02}", hours.abs(), minutes.abs(), seconds.abs()),
    })
}

/// One field of a date in local time, or one of a duration's [`parts`].
pub fn field(args: &[Value], of_date: Option<fn(DateTime) -> i64>, part: Option<usize>) -> Value {
    let field = match *args {
        [AbsTime(at, _)] => {
            of_date.zip(civil(at, local_offset(at))).map(|(field, time)| field(time))
        }
        [RelTime(seconds)] => part.map(|part| parts(truncate(seconds))[part]),
        _ => None,
    };
    field.map_or(Error, Int)
}

const DATE_FIELDS: [&str; 6] = ["Year", "Month", "Day", "Hours", "Minutes", "Seconds"];

fn date(value: &Value) -> Option<(DateTime, i32)> {
    let (at, offset) = match *value {
        AbsTime(at, offset) => (at, offset),
        _ => value.as_i64().map(|at| (at, local_offset(at)))?,
    };
    Some((civil(at, offset)?, offset))
}

pub fn split(context: &Context, args: &[Value]) -> Outcome {
    let fields: Vec<(&str, Expr)> = match args {
        [Undefined] => return Ok(Undefined),
        [RelTime(span)] => {
            let [days, hours, minutes, seconds] = parts(span.abs() as i64);
            let (mut whole, mut seconds) =
                ([days, hours, minutes], seconds as f64 + span.abs().fract());
            // Only the first field that is not zero carries the sign.
            match whole.iter_mut().find(|field| **field > 0) {
                _ if *span >= 0.0 => {}
                Some(first) => *first = -*first,
                None => seconds = -seconds,
            }
            let whole = ["Days", "Hours", "Minutes"].into_iter().zip(whole.map(Expr::from));
            whole.chain([("Seconds", seconds.into()), ("Type", "RelativeTime".into())]).collect()
        }
        [value] => {
            let Some((t, offset)) = date(value) else { return Ok(Error) };
            let rest = [t.month(), t.day(), t.hour(), t.minute(), t.second()].map(i64::from);
            let fields = DATE_FIELDS
                .into_iter()
                .zip(std::iter::once(t.year().into()).chain(rest).map(Expr::from));
            fields
                .chain([("Offset", i64::from(offset).into()), ("Type", "AbsoluteTime".into())])
                .collect()
        }
        _ => return Ok(Error),
    };
    Ok(context
        .nest(Arc::new(fields.into_iter().map(|(name, value)| (Name::new(name), value)).collect())))
}

pub fn format(context: &Context, args: &[Value]) -> Outcome {
    let (time, layout) = match args {
        [] => (&Int(context.now()), "%c"),
        [time] => (time, "%c"),
        [time, Str(layout)] => (time, &**layout),
        _ => return Ok(Error),
    };
    let time = if let Value::Ad(_) = time {
        let mut text = String::new();
        for name in DATE_FIELDS {
            text += &format!("{} ", context.select(time, &Name::new(name))?.as_i64().unwrap_or(0));
        }
        let time = DateTime::strptime("%Y %m %d %H %M %S ", text);
        Some(time.map_err(|_| Unknown::because("formatTime() was given an ad that is not a date"))?)
    } else {
        date(time).map(|(time, _)| time)
    };
    context.spend(layout.len())?;
    time.map_or(Ok(Error), |time| strftime(time, layout))
}

/// As C's `strftime` in the POSIX locale, for the directives that need no time zone.
fn strftime(time: DateTime, layout: &str) -> Outcome {
    let mut out = String::new();
    let mut rest = layout;
    while let Some((plain, after)) = rest.split_once('%') {
        let directive = match after.as_bytes() {
            [b'c', ..] => "%a %b %e %H:%M:%S %Y",
            [b'x', ..] => "%m/%d/%y",
            [b'X', ..] => "%H:%M:%S",
            [b'r', ..] => "%I:%M:%S %p",
            [letter, ..] if b"aAbBdDeFhHIjklmMnpRStTuUVwWyY%".contains(letter) => {
                &rest[plain.len()..plain.len() + 2]
            }
            _ => "%",
        };
        let text = jiff::fmt::strtime::format(directive, time);
        out += plain;
        out += &text.map_err(|_| {
            Unknown::because("formatTime() has a directive that cannot be reproduced here")
        })?;
        rest = after.get(1..).unwrap_or_default();
    }
    Ok((out + rest).into())
}
