//! The long form: a line for each attribute, and a blank line after each ad.

use super::builder::{Builder, Form};
use super::source::{Fault, Source};
use crate::classad::expr::Kind;
use crate::classad::lexer::{excerpt, is_name_byte};
use crate::classad::{Ad, Expr, Name, ParseError};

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
    let mut unreadable = None;
    let mut sound = false;
    loop {
        let before = source.rest().len();
        builder.take_repeats(source);
        sound |= source.rest().len() < before;
        let length = source.line_length()?;
        let line = &source.rest()[..length];
        let Some((name, text)) = split(line).filter(|_| length > 0) else { break };
        let name = builder.name(name)?;
        let value = builder.value(text, |text| {
            Ok(Expr::parse_old(text).unwrap_or_else(|_| Expr::new(Kind::Unreadable(text.into()))))
        })?;
        if matches!(value.kind(), Kind::Unreadable(_)) {
            if !line.ends_with(b"\n") {
                return Err(Fault::cut_off());
            }
            unreadable = Some(excerpt(String::from_utf8_lossy(line).trim()));
            builder.push(name, value, b"");
        } else {
            sound = true;
            builder.push(name, value, if line.ends_with(b"\n") { line } else { b"" });
        }
        source.consume(length);
    }
    if let (false, Some(line)) = (sound, unreadable) {
        return Err(Fault(format!("expected ads, but found `{line}`")));
    }
    builder.finish();
    Ok(())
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
