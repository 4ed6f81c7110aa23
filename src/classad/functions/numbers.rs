//! Conversions to numbers, rounding and quantizing.

use crate::classad::Value::{self, AbsTime, Bool, Error, Int, Real, RelTime, Str, Undefined};
use crate::classad::operators;

/// The number that `text` starts with, as C's `strtod` reads it, save for hexadecimal fractions.
pub fn leading_real(text: &str) -> Option<f64> {
    let text = text.trim_ascii_start();
    if let Some(hex) = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        return Some(
            hex.chars()
                .map_while(|c| c.to_digit(16))
                .fold(0.0, |sum, digit| sum * 16.0 + f64::from(digit)),
        );
    }
    let bytes = text.as_bytes();
    let digits =
        |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let signed = |at: usize| at + usize::from(matches!(bytes.get(at), Some(b'+' | b'-')));
    let mut end = digits(signed(0));
    if bytes.get(end) == Some(&b'.') {
        end = digits(end + 1);
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) && digits(signed(end + 1)) > signed(end + 1) {
        end = digits(signed(end + 1));
    }
    // `inf` and `nan` have three letters.
    text[..end].parse().ok().or_else(|| text.get(..signed(0) + 3)?.parse().ok())
}

/// Truncates as HTCondor does on x86-64, where whatever does not fit becomes the least integer.
pub fn truncate(real: f64) -> i64 {
    if real < i64::MAX as f64 { real as i64 } else { i64::MIN }
}

fn to_real(value: &Value) -> Option<f64> {
    match value {
        Str(text) => leading_real(text),
        AbsTime(seconds, _) => Some(*seconds as f64),
        RelTime(seconds) => Some(truncate(*seconds) as f64),
        _ => operators::real(value),
    }
}

pub fn int(args: &[Value]) -> Value {
    match args {
        [same @ (Undefined | Int(_))] => same.clone(),
        [value] => to_real(value).map_or(Error, |real| Int(truncate(real))),
        _ => Error,
    }
}

pub fn real(args: &[Value]) -> Value {
    match args {
        [Undefined] => Undefined,
        [value] => to_real(value).map_or(Error, Real),
        _ => Error,
    }
}

pub fn bool(args: &[Value]) -> Value {
    match args {
        [Str(text)] if text.eq_ignore_ascii_case("true") => Bool(true),
        [Str(text)] if text.eq_ignore_ascii_case("false") => Bool(false),
        [Undefined | Str(_)] => Undefined,
        [RelTime(seconds)] => Bool(truncate(*seconds) != 0),
        [value] => value.truth().map_or(Error, Bool),
        _ => Error,
    }
}

pub fn rounded(args: &[Value], round: fn(f64) -> f64) -> Value {
    match args {
        [Int(i)] => Int(*i),
        [value] => to_real(value).map_or(Error, |real| Int(truncate(round(real)))),
        _ => Error,
    }
}

pub fn pow(args: &[Value]) -> Value {
    match args {
        // Adding a half is HTCondor's rounding, which is one off for negative results.
        &[Int(base), Int(power @ 0..)] => Int(truncate((base as f64).powf(power as f64) + 0.5)),
        [base, power] => {
            to_real(base).zip(to_real(power)).map_or(Error, |(base, power)| Real(base.powf(power)))
        }
        _ => Error,
    }
}

pub fn quantize(args: &[Value]) -> Value {
    let [value, steps] = args else { return Error };
    let Some(amount) = to_real(value) else { return Error };
    let Value::List(steps) = steps else { return round_up(value, amount, steps) };
    for step in steps.iter() {
        match to_real(step) {
            None => return Error,
            Some(size) if size >= amount => return step.clone(),
            Some(_) => {}
        }
    }
    round_up(value, amount, steps.last().unwrap_or(&Int(0)))
}

fn round_up(value: &Value, amount: f64, step: &Value) -> Value {
    /// HTCondor takes a smaller step for none.
    const MIN_STEP: f64 = 1e-8;
    match (value, step, to_real(step)) {
        (_, _, None) => Error,
        (_, _, Some(size)) if size.abs() <= MIN_STEP => value.clone(),
        (&Int(i), &Int(step), _) => {
            Int(i.wrapping_add(step).wrapping_sub(1).wrapping_div(step).wrapping_mul(step))
        }
        (_, _, Some(size)) => Real((amount / size).ceil() * size),
    }
}
