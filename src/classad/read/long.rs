//! The long form: a line for each attribute, and a blank line after each ad.

use super::builder::{Builder, Form};
use super::source::{Fault, Source};
use crate::classad::cells::Cell;
use crate::classad::expr::Kind;
use crate::classad::lexer::{excerpt, is_name_byte};
use crate::classad::{Ad, Expr, Name, ParseError};

const IDENTITIES: [&str; 3] = ["Name", "GlobalJobId", "ProcId"];

/// The two sides of `Name = value`.
pub fn split(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, value) = line.split_at(memchr::memchr(b'=', line)?);
    let name = match name.trim_ascii() {
        [b'\'', quoted @ .., b'\''] => quoted,
        // Old startds published names with dots and dashes.
        plain @ [first, ..]
            if is_name_byte(*first)
                && plain.iter().all(|&b| is_name_byte(b) || b".-".contains(&b)) =>
        {
            plain
        }
        _ => return None,
    };
    (!value.starts_with(b"==")).then(|| (name, value[1..].trim_ascii()))
}

/// Reads attributes up to the first line that is not one.
pub fn ad(source: &mut Source, builder: &mut Builder) -> Result<(), Fault> {
    builder.begin(Form::Long);
    let (mut unreadable, mut example) = (0, String::new());
    loop {
        builder.take_repeats(source);
        let length = source.line_length()?;
        let line = &source.rest()[..length];
        if source.is_clipped(length) && !line.trim_ascii().is_empty() {
            split(line).into_iter().for_each(|(name, _)| builder.push_too_long(name));
            source.consume_line(length)?;
            continue;
        }
        let whole = line.ends_with(b"\n");
        let Some((name, text)) = split(line) else {
            match line.trim_ascii() {
                [b'#', ..] => {
                    source.consume(length);
                    continue;
                }
                [] if !whole && builder.stops_short() => return Err(stops_short()),
                name if !whole && !name.is_empty() && name.iter().copied().all(is_name_byte) => {
                    return Err(Fault::cut_off());
                }
                _ => break,
            }
        };
        let Some(name) = builder.name(name) else {
            if !whole {
                return Err(Fault::cut_off());
            }
            source.consume(length);
            continue;
        };
        let value = builder.value(text, |text| {
            Ok(Expr::parse_old(text).unwrap_or_else(|error| Expr::unparsed(text, &error)))
        })?;
        // Old versions print some attributes twice, but never with two identities.
        if IDENTITIES.iter().any(|identity| name.is(identity))
            && builder.get(&name).is_some_and(|old| old != value.expr())
        {
            return Err(Fault(format!(
                "one ad has two values for {name}: put a blank line between ads"
            )));
        }
        let sound = !matches!(&value, Cell::Parsed(it) if matches!(it.kind(), Kind::Unreadable(_)));
        if !sound {
            if !whole {
                return Err(Fault::cut_off());
            }
            (unreadable, example) = (unreadable + 1, excerpt(String::from_utf8_lossy(line).trim()));
        }
        builder.push(name, value, if sound && whole { line } else { b"" });
        source.consume(length);
    }
    // A job's user may add any number of lines, but a file of settings has no identity.
    let has_identity =
        || IDENTITIES.iter().any(|name| builder.get(*name).is_some_and(|it| it.is_literal()));
    if 2 * unreadable > builder.attributes() && !has_identity() {
        return Err(Fault(format!(
            "expected an ad, but most lines before this cannot be parsed, such as `{example}`"
        )));
    }
    builder.finish();
    Ok(())
}

fn stops_short() -> Fault {
    Fault("the dump is cut off: its last ad stops short of the others (if it is whole, end it with a blank line)".to_owned())
}

/// Parses one ad strictly.
pub fn parse_one(text: &str) -> Result<Ad, ParseError> {
    let lines =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|line| {
            let offset = line.as_ptr().addr() - text.as_ptr().addr();
            let fail = |message| ParseError { offset, message };
            let (name, value) =
                split(line.as_bytes()).ok_or_else(|| fail("expected `Name = value`".to_owned()))?;
            let name = Name::bounded(&String::from_utf8_lossy(name)).map_err(fail)?;
            let start = line.len() - value.len();
            let expr = Expr::parse_old(&line[start..])
                .map_err(|e| ParseError { offset: offset + start + e.offset, ..e })?;
            Ok((name, expr))
        })
        .collect()
}
