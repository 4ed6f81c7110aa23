//! Functions over lists that are written as one string, such as `"a, b, c"`.

use std::collections::HashSet;

use super::exceptional;
use super::numbers::{leading_real, truncate};
use crate::classad::Value::{self, Bool, Error, Int, Real, Str, Undefined};
use crate::classad::eval::{Context, Outcome};

pub const DELIMITERS: &str = ", ";

/// A test for delimiters that takes constant time, however many an ad gives.
fn one_of(delimiters: &str) -> impl Fn(char) -> bool + Clone + use<> {
    let ascii = delimiters.bytes().filter(u8::is_ascii).fold(0u128, |set, byte| set | 1 << byte);
    let others: HashSet<char> = delimiters.chars().filter(|c| !c.is_ascii()).collect();
    move |c| if c.is_ascii() { ascii >> c as u32 & 1 == 1 } else { others.contains(&c) }
}

pub fn items<'a>(list: &'a str, delimiters: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    list.split(one_of(delimiters)).map(str::trim_ascii).filter(|item| !item.is_empty())
}

/// A list and its delimiters, which must both be strings.
fn one_list(args: &[Value]) -> Option<impl Iterator<Item = &str>> {
    match args {
        [Str(list)] => Some(items(list, DELIMITERS)),
        [Str(list), Str(delimiters)] => Some(items(list, delimiters)),
        _ => None,
    }
}

pub fn size(args: &[Value]) -> Value {
    one_list(args).map_or(Error, |items| Int(items.count() as i64))
}

/// The result is an integer if every item is written as one.
fn summarise(args: &[Value], if_empty: Value, summary: impl Fn(&[f64]) -> f64) -> Value {
    let Some(items) = one_list(args) else { return Error };
    let mut whole = true;
    let items = items.inspect(|item| {
        whole &= item.bytes().all(|byte| byte.is_ascii_digit() || b"+-".contains(&byte))
    });
    match items.map(leading_real).collect::<Option<Vec<f64>>>() {
        None => Error,
        Some(numbers) if numbers.is_empty() => if_empty,
        Some(numbers) if whole => Int(truncate(summary(&numbers))),
        Some(numbers) => Real(summary(&numbers)),
    }
}

fn total(numbers: &[f64]) -> f64 {
    numbers.iter().fold(0.0, |sum, number| sum + number)
}

pub fn sum(args: &[Value]) -> Value {
    summarise(args, Real(0.0), total)
}

pub fn average(args: &[Value]) -> Value {
    summarise(args, Real(0.0), |numbers| total(numbers) / numbers.len() as f64)
}

/// HTCondor starts from a 32-bit limit, so that its maximum is never negative.
pub fn extreme(args: &[Value], start: f32, better: fn(f64, f64) -> f64) -> Value {
    summarise(args, Undefined, |numbers| numbers.iter().copied().fold(start.into(), better))
}

/// Two strings and the delimiters, where undefined stands for an empty string unless both are.
fn two_strings(args: &[Value], test: impl Fn(&str, &str, &str) -> bool) -> Value {
    match args {
        _ if args.iter().any(|arg| !matches!(arg, Str(_) | Undefined)) => Error,
        [Undefined, Undefined] | [Undefined, Undefined, _] => Undefined,
        [a, b] | [a, b, _] => {
            let delimiters = args.get(2).and_then(Value::as_str).unwrap_or(", \t\r\n");
            Bool(test(a.as_str().unwrap_or_default(), b.as_str().unwrap_or_default(), delimiters))
        }
        _ => Error,
    }
}

pub fn member(args: &[Value], equal: fn(&str, &str) -> bool) -> Value {
    two_strings(args, |wanted, list, delimiters| {
        items(list, delimiters).any(|item| equal(item, wanted))
    })
}

pub fn subset(args: &[Value], fold: fn(&str) -> String) -> Value {
    two_strings(args, |part, whole, delimiters| {
        let whole: HashSet<String> = items(whole, delimiters).map(fold).collect();
        let mut wanted = items(part, delimiters).peekable();
        // An empty string is a subset of anything, but one of delimiters alone is not.
        (part.is_empty() || wanted.peek().is_some())
            && wanted.all(|item| whole.contains(&fold(item)))
    })
}

/// Unlike the others, this keeps the white space around items.
pub fn intersect(args: &[Value]) -> Value {
    let (a, b, delimiters) = match args {
        [Str(a), Str(b)] => (a, b, DELIMITERS),
        [Str(a), Str(b), Str(delimiters)] => {
            (a, b, if delimiters.is_empty() { DELIMITERS } else { delimiters })
        }
        [_, _] | [_, _, _] => return exceptional(args).unwrap_or(Error),
        _ => return Error,
    };
    let second: HashSet<&str> = b.split(one_of(delimiters)).collect();
    Bool(a.split(one_of(delimiters)).any(|item| !item.is_empty() && second.contains(item)))
}

/// A run of delimiters is one, except that repeating one that is not white space makes an empty item.
pub fn split(context: &Context, args: &[Value]) -> Outcome {
    let (text, is_delimiter) = match args {
        [Str(text)] => (text, one_of(", \t")),
        [Str(text), Str(delimiters)] => (text, one_of(delimiters)),
        _ => return Ok(Error),
    };
    context.spend(text.len())?;
    let mut parts = Vec::new();
    let mut rest = text.trim_start_matches(&is_delimiter);
    while !rest.is_empty() {
        let (item, after) = rest.split_at(rest.find(&is_delimiter).unwrap_or(rest.len()));
        rest = after.trim_start_matches(&is_delimiter);
        parts.push(item);
        let marks = after[..after.len() - rest.len()].chars().filter(|c| !c.is_ascii_whitespace());
        parts.extend(marks.clone().zip(marks.skip(1)).filter(|(a, b)| a == b).map(|_| ""));
    }
    Ok(parts.into_iter().map(Value::from).collect())
}

pub fn split_at_sign(args: &[Value], without: fn(&str) -> (&str, &str)) -> Value {
    let [Str(name)] = args else { return Error };
    let (before, after) = name.split_once('@').unwrap_or_else(|| without(name));
    [before, after].into_iter().map(Value::from).collect()
}
