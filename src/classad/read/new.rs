//! The new form: `[ a = 1; b = 2 ]`, alone or in a list between braces.

use super::builder::{Builder, Form};
use super::long;
use super::source::{Fault, Source, comment_length, value_end};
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

fn attribute(source: &mut Source, builder: &mut Builder) -> Result<usize, Fault> {
    let end = source.require(|rest| value_end(rest, 0, b';'))?;
    let rest = source.rest();
    let (name, text) =
        long::split(&rest[..end]).ok_or_else(|| source.expected("`Name = value`"))?;
    let name = builder.name(name)?;
    let value = builder.value(text, |text| {
        Expr::parse(text).map_err(|error| Fault(format!("in {name}: {error}")))
    })?;
    let closed = rest[end] == b';';
    let length = if closed { rest.len() - rest[end + 1..].trim_ascii_start().len() } else { end };
    builder.push(name, value, if closed { &rest[..length] } else { b"" });
    Ok(length)
}
