//! Functions that make, cut and compare strings.

use std::borrow::Cow;

use super::time;
use crate::classad::Value::{self, Bool, Error, Int, List, Str, Undefined};
use crate::classad::eval::{Context, Outcome};
use crate::classad::expr::Op;
use crate::classad::operators::binary;
use crate::classad::print::unparsed;

/// A value as a string. Undefined and error have none, and are handed back.
pub fn text(value: &Value) -> Result<Cow<'_, str>, Value> {
    Ok(match value {
        Undefined | Error => return Err(value.clone()),
        Str(text) => Cow::Borrowed(text),
        Value::AbsTime(seconds, offset) => {
            time::format_absolute(*seconds, *offset).ok_or(Error)?.into()
        }
        Value::RelTime(seconds) => time::format_relative(*seconds).into(),
        _ => unparsed(|out| out.value(value)).into(),
    })
}

pub fn string(args: &[Value]) -> Value {
    recased(args, str::to_owned)
}

pub fn recased(args: &[Value], change: fn(&str) -> String) -> Value {
    let [value] = args else { return Error };
    text(value).map_or_else(|other| other, |text| change(&text).into())
}

pub fn concatenate(args: &[Value]) -> Value {
    args.iter().map(text).collect::<Result<String, Value>>().map_or_else(|other| other, Value::from)
}

pub fn join(context: &Context, args: &[Value]) -> Outcome {
    let (separator, items) = match args {
        [] => return Ok("".into()),
        [List(items)] => (&"".into(), &items[..]),
        [separator, List(items)] => (separator, &items[..]),
        [separator, items @ ..] => (separator, items),
    };
    context.spend(separator.weight().saturating_mul(items.len()))?;
    if *separator == Error || items.contains(&Error) {
        return Ok(Error);
    }
    if items.iter().all(|item| *item == Undefined) && (*separator == Undefined || !items.is_empty())
    {
        return Ok(Undefined);
    }
    let separator = text(separator).unwrap_or_default();
    // HTCondor puts no separator after empty strings at the start.
    let parts: Vec<_> = items
        .iter()
        .filter_map(|item| text(item).ok())
        .skip_while(|part| part.is_empty())
        .collect();
    Ok(parts.join(&separator).into())
}

pub fn substring(args: &[Value]) -> Value {
    let (bytes, offset, length) = match args {
        [_, _] | [_, _, _] if args.contains(&Undefined) => return Undefined,
        [Str(text), Int(offset)] => (text.as_bytes(), *offset as i32, i32::MAX),
        [Str(text), Int(offset), Int(length)] => (text.as_bytes(), *offset as i32, *length as i32),
        _ => return Error,
    };
    let size = i32::try_from(bytes.len()).unwrap_or(i32::MAX);
    let start = if offset < 0 { size + offset } else { offset }.clamp(0, size);
    let end =
        if length < 0 { size + length } else { start.saturating_add(length) }.clamp(start, size);
    String::from_utf8_lossy(&bytes[start as usize..end as usize]).as_ref().into()
}

pub fn compared(args: &[Value], compare: impl Fn(&str, &str) -> Value) -> Value {
    match args {
        [Undefined, _] | [_, Undefined] => Undefined,
        [a, b] => text(a).ok().zip(text(b).ok()).map_or(Error, |(a, b)| compare(&a, &b)),
        _ => Error,
    }
}

pub fn versions(args: &[Value], op: Op) -> Value {
    compared(args, |a, b| binary(op, &Int(version_order(a, b)), &Int(0)))
}

pub fn version_in_range(args: &[Value]) -> Value {
    let [version, low, high] = args else { return Error };
    match (text(version), text(low), text(high)) {
        (_, Err(Undefined), _) | (_, _, Err(Undefined)) => Undefined,
        (Ok(version), Ok(low), Ok(high)) => {
            Bool(version_order(&low, &version) <= 0 && version_order(&version, &high) <= 0)
        }
        _ => Error,
    }
}

/// Negative, zero or positive, with runs of digits compared as numbers. More leading zeros sort first.
pub fn version_order(a: &str, b: &str) -> i64 {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let common = a.iter().zip(b).take_while(|(x, y)| x == y).count();
    let number_start =
        common - a[..common].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let [(a_byte, a_digits, a_zeros), (b_byte, b_digits, b_zeros)] = [a, b].map(|text| {
        let number = &text[number_start..];
        let digits = number.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let zeros =
            number.iter().take(digits.saturating_sub(1)).take_while(|&&byte| byte == b'0').count();
        (text.get(common).map_or(0, |&byte| i64::from(byte as i8)), digits as i64, zeros as i64)
    });
    if a_digits == 0
        || b_digits == 0
        || (a_zeros == b_zeros && (a_zeros > 0 || a_digits == b_digits))
    {
        a_byte - b_byte
    } else if a_zeros == b_zeros {
        a_digits - b_digits
    } else {
        b_zeros - a_zeros
    }
}
