//! The JSON form, and the REST service's, which wraps each ad in `{"classad": ...}`.
//!
//! This only finds where each member ends, so that repeats need no parsing. `serde_json` reads the values.

use std::borrow::Cow;

use serde_json::Value as Json;

use super::Wrapping;
use super::builder::{Builder, Form};
use super::source::{Fault, Source, after_quoted, value_end, value_skipper};
use crate::classad::cells::Cell;
use crate::classad::json::{self, WRAPPER};
use crate::classad::lexer::excerpt;
use crate::classad::{Expr, Name};

/// `serde_json` reads no deeper, for the sake of its stack.
const MAX_JSON_NESTING: usize = 128;

pub fn array(source: &mut Source, builder: &mut Builder) -> Result<(), Fault> {
    source.list(b'{', b']', |source| {
        builder.begin(Form::Json);
        members(source, builder, builder.wrapping()).map(|()| builder.finish())
    })
}

/// An object that is in no array.
pub fn lone_object(source: &mut Source, builder: &mut Builder) -> Result<(), Fault> {
    builder.begin(Form::Json);
    members(source, builder, builder.wrapping())?;
    if builder.attributes() == 1
        && let Some(message) = builder.get("message")
    {
        return Err(Fault(format!(
            "this is an error from the REST service, not ads: {}",
            excerpt(&message.to_string())
        )));
    }
    builder.finish();
    Ok(())
}

/// What is known of the object being read.
#[derive(Clone, Copy, PartialEq)]
enum Object {
    Ad,
    /// A wrapper's members, beside its ad, are all in lower case. Most of HTCondor's own attributes
    /// are not, and no user can take those out of a job.
    Undecided,
    /// The ad inside it has been read, and perhaps other members were passed over.
    LikelyWrapper {
        passed_over: bool,
    },
    Wrapper {
        filled: bool,
    },
}

fn has_capitals(member: &[u8]) -> bool {
    member.iter().skip(1).take_while(|byte| **byte != b'"').any(u8::is_ascii_uppercase)
}

fn members(source: &mut Source, builder: &mut Builder, wrapping: Wrapping) -> Result<(), Fault> {
    let mut object = match wrapping {
        Wrapping::Bare => Object::Ad,
        Wrapping::Wrapped => Object::Wrapper { filled: false },
        Wrapping::Unknown => Object::Undecided,
    };
    source.consume(1);
    loop {
        source.next_mark()?;
        if matches!(object, Object::Ad | Object::Undecided) {
            builder.take_repeats(source);
        }
        match source.next_mark()? {
            b'"' => {}
            b'}' if object == (Object::Wrapper { filled: false }) => {
                return Err(source.expected("an ad as the REST service wraps it"));
            }
            b'}' => {
                source.consume(1);
                return Ok(());
            }
            _ => return Err(source.expected("an attribute's name in quotes")),
        }
        let Some((key_end, start)) = key(source)? else {
            skip_member(source)?;
            continue;
        };
        let rest = source.rest();
        let holds_ad = &rest[1..key_end - 1] == WRAPPER.as_bytes() && rest[start] == b'{';
        if let Object::LikelyWrapper { passed_over } = object
            && has_capitals(rest)
        {
            builder.discard();
            builder.push(Name::new(WRAPPER), like_a_wrapper(), b"");
            if passed_over {
                builder.set_aside(LIKE_A_WRAPPER);
            }
            object = Object::Ad;
        }
        let inside = match object {
            Object::Undecided if holds_ad && !builder.texts().any(has_capitals) => {
                Some(Object::LikelyWrapper { passed_over: builder.attributes() > 0 })
            }
            Object::Wrapper { filled: false } if holds_ad => Some(Object::Wrapper { filled: true }),
            _ => None,
        };
        if let Some(wrapper) = inside {
            object = wrapper;
            builder.discard();
            source.consume(start);
            members(source, builder, Wrapping::Bare)?;
            skip_comma(source)?;
            continue;
        }
        match &mut object {
            Object::Ad | Object::Undecided if holds_ad => {
                builder.push(Name::new(WRAPPER), like_a_wrapper(), b"");
            }
            Object::Ad | Object::Undecided => {
                attribute(source, builder, key_end, start)?;
                continue;
            }
            Object::LikelyWrapper { passed_over } => *passed_over = true,
            Object::Wrapper { .. } => {}
        }
        skip_member(source)?;
    }
}

const LIKE_A_WRAPPER: &str =
    "an attribute named classad holds an ad, as the REST service's wrapper does";

/// No such value is read, so that a job is judged alike from a reply and from a file.
fn like_a_wrapper() -> Cell<'static> {
    Cell::Parsed(Expr::unread(LIKE_A_WRAPPER))
}

/// Where the member's name ends and its value starts. `None` if the name is too long to hold.
fn key(source: &mut Source) -> Result<Option<(usize, usize)>, Fault> {
    let found = source.measure(|rest| {
        let after_blanks = |from: usize| {
            Some(from + rest.get(from..)?.iter().position(|b| !b.is_ascii_whitespace())?)
        };
        let key_end = after_quoted(rest, 0)?;
        let colon = after_blanks(key_end)?;
        Some((key_end, colon, after_blanks(colon + 1)?))
    })?;
    match found {
        Some((_, colon, _)) if source.rest()[colon] != b':' => {
            Err(source.expected("`\"Name\": value`"))
        }
        found => Ok(found.map(|(key_end, _, start)| (key_end, start))),
    }
}

fn skip_member(source: &mut Source) -> Result<(), Fault> {
    source.skip(value_skipper(b','))?;
    skip_comma(source)
}

fn skip_comma(source: &mut Source) -> Result<(), Fault> {
    let comma = source.next_mark()? == b',';
    source.consume(usize::from(comma));
    Ok(())
}

fn attribute(
    source: &mut Source,
    builder: &mut Builder,
    key_end: usize,
    start: usize,
) -> Result<(), Fault> {
    let end = source.measure(|rest| value_end(rest, start, b','))?;
    let rest = source.rest();
    let name = unquoted(&rest[..key_end]);
    let Some(end) = end else {
        builder.push_too_long(&name);
        return skip_member(source);
    };
    let closed = rest[end] == b',';
    let length = if closed { rest.len() - rest[end + 1..].trim_ascii_start().len() } else { end };
    if let Some(name) = builder.name(&name) {
        let value = builder.value(rest[start..end].trim_ascii(), |text| value(&name, text))?;
        builder.push(name, value, if closed { &rest[..length] } else { b"" });
    }
    source.consume(length);
    Ok(())
}

fn unquoted(quoted: &[u8]) -> Cow<'_, [u8]> {
    let decoded = quoted.contains(&b'\\').then(|| serde_json::from_slice::<String>(quoted).ok());
    decoded.flatten().map_or(quoted[1..quoted.len() - 1].into(), |name| name.into_bytes().into())
}

fn value(name: &Name, text: &str) -> Result<Expr, Fault> {
    // The standard library rounds reals exactly, and knows the `NaN` and `Infinity` that Python writes.
    if let Ok(integer) = text.parse::<i64>() {
        return Ok(integer.into());
    }
    if let Ok(real) = text.parse::<f64>() {
        return Ok(real.into());
    }
    let cause = match serde_json::from_str::<Json>(text) {
        Ok(parsed) => return Ok(json::decode(&parsed).unwrap_or_else(Expr::unread)),
        Err(error) => error.to_string(),
    };
    let cause = cause.split(" at line ").next().unwrap_or_default();
    // What is in a string, a list or an ad is its user's doing. Anything else is a damaged dump.
    if cause.starts_with("recursion") {
        let limit = MAX_JSON_NESTING;
        Ok(Expr::unread(format_args!("a value is nested deeper than the limit of {limit} levels")))
    } else if is_enclosed(text.as_bytes()) {
        Ok(Expr::unread(format_args!("a value is not JSON that can be read: {cause}")))
    } else {
        Err(Fault(format!("in {name}: `{}` is not JSON that can be read: {cause}", excerpt(text))))
    }
}

/// Whether the quote or bracket that opens `text` is closed by its last byte.
fn is_enclosed(text: &[u8]) -> bool {
    match text {
        [b'"', ..] => after_quoted(text, 0) == Some(text.len()),
        [b'[' | b'{', ..] => value_end(text, 1, 0) == Some(text.len() - 1),
        _ => false,
    }
}
