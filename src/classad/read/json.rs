//! The JSON form, and the REST service's, which wraps each ad in `{"classad": ...}`.
//!
//! This only finds where each member ends, so that repeats need no parsing. `serde_json` reads the values.

use serde_json::Value as Json;

use super::builder::{Builder, Form};
use super::source::{Fault, Source, after_quoted, value_end};
use crate::classad::lexer::excerpt;
use crate::classad::{Expr, Name, json};

pub fn array(source: &mut Source, builder: &mut Builder) -> Result<(), Fault> {
    source.list(b'{', b']', |source| object(source, builder))
}

pub fn object(source: &mut Source, builder: &mut Builder) -> Result<(), Fault> {
    builder.begin(Form::Json);
    members(source, builder, true)?;
    if builder.attributes() == 1
        && let Some(message) = builder.get(Name::new("message"))
    {
        return Err(Fault(format!(
            "this is an error from the REST service, not ads: {}",
            excerpt(&message.to_string())
        )));
    }
    builder.finish();
    Ok(())
}

fn members(source: &mut Source, builder: &mut Builder, outermost: bool) -> Result<(), Fault> {
    let mut wrapper = false;
    source.consume(1);
    loop {
        source.next_mark()?;
        if !wrapper {
            builder.take_repeats(source);
        }
        match source.next_mark()? {
            b'"' => {}
            b',' if wrapper => {
                source.consume(1);
                continue;
            }
            b'}' => {
                source.consume(1);
                return Ok(());
            }
            _ => return Err(source.expected("an attribute's name in quotes")),
        }
        let (key_end, colon, start) = source.require(|rest| {
            let after_blanks = |from: usize| {
                Some(from + rest.get(from..)?.iter().position(|b| !b.is_ascii_whitespace())?)
            };
            let key_end = after_quoted(rest, 0)?;
            let colon = after_blanks(key_end)?;
            Some((key_end, colon, after_blanks(colon + 1)?))
        })?;
        let rest = source.rest();
        if rest[colon] != b':' {
            return Err(source.expected("`\"Name\": value`"));
        }
        if outermost && !wrapper && &rest[..key_end] == b"\"classad\"" && rest[start] == b'{' {
            wrapper = true;
            builder.discard();
            source.consume(start);
            members(source, builder, false)?;
            continue;
        }
        let end = source.require(|rest| value_end(rest, start, b','))?;
        let rest = source.rest();
        let closed = rest[end] == b',';
        let length =
            if closed { rest.len() - rest[end + 1..].trim_ascii_start().len() } else { end };
        if !wrapper {
            let name = name(builder, &rest[..key_end])?;
            let value = builder.value(rest[start..end].trim_ascii(), |text| value(name, text))?;
            builder.push(name, value, if closed { &rest[..length] } else { b"" });
        }
        source.consume(length);
    }
}

fn name(builder: &Builder, quoted: &[u8]) -> Result<Name, Fault> {
    if quoted.contains(&b'\\') {
        builder.name(
            serde_json::from_slice::<String>(quoted).map_err(|error| error.to_string())?.as_bytes(),
        )
    } else {
        builder.name(&quoted[1..quoted.len() - 1])
    }
}

fn value(name: Name, text: &str) -> Result<Expr, Fault> {
    // The standard library rounds reals exactly, and knows the `NaN` and `Infinity` that Python writes.
    if let Ok(integer) = text.parse::<i64>() {
        return Ok(integer.into());
    }
    if let Ok(real) = text.parse::<f64>() {
        return Ok(real.into());
    }
    let parsed: Json = serde_json::from_str(text).map_err(|error| {
        let error = error.to_string();
        let cause = error.split(" at line ").next().unwrap_or_default();
        format!("in {name}: `{}` is not JSON that can be read: {cause}", excerpt(text))
    })?;
    Ok(json::decode(&parsed)?)
}
