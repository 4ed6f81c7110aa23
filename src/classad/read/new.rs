//! The new form: `[ a = 1; b = 2 ]`, alone or in a list between braces.

use super::builder::{Builder, Form};
use super::long;
use super::source::{Fault, Source, comment_length, value_end, value_skipper};
use crate::classad::Expr;

pub fn list(source: &mut Source, builder: &mut Builder) -> Result<(), Fault> {
    source.list(b'[', b'}', |source| ad(source, builder))
}

pub fn ad(source: &mut Source, builder: &mut Builder) -> Result<(), Fault> {
    builder.begin(Form::New);
    source.consume(1);
    loop {
        source.next_mark()?;
        builder.take_repeats(source);
        let length = match source.next_mark()? {
            b']' => break,
            b';' => 1,
            b'/' => match source.require(comment_length)? {
                0 => return Err(source.expected("an attribute")),
                comment => comment,
            },
            _ => attribute(source, builder)?,
        };
        source.consume(length);
    }
    source.consume(1);
    builder.finish();
    Ok(())
}

/// Returns how much of it is left to consume.
fn attribute(source: &mut Source, builder: &mut Builder) -> Result<usize, Fault> {
    let Some(end) = source.measure(|rest| value_end(rest, 0, b';'))? else {
        long::split(source.head()).into_iter().for_each(|(name, _)| builder.push_too_long(name));
        return source.skip(value_skipper(b';')).map(|()| 0);
    };
    let rest = source.rest();
    let (name, text) =
        long::split(&rest[..end]).ok_or_else(|| source.expected("`Name = value`"))?;
    let closed = rest[end] == b';';
    let length = if closed { rest.len() - rest[end + 1..].trim_ascii_start().len() } else { end };
    if let Some(name) = builder.name(name) {
        let value = builder.value(text, |text| match Expr::parse(text) {
            // A semicolon is missing, so the next attribute would be lost.
            Err(error) if error.is_run_on() && text.contains('=') => {
                Err(Fault(format!("in {name}: {error}")))
            }
            parsed => Ok(parsed.unwrap_or_else(|error| Expr::unparsed(text, &error))),
        })?;
        builder.push(name, value, if closed { &rest[..length] } else { b"" });
    }
    Ok(length)
}
