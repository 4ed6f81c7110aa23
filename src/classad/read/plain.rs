//! Tells the values that need no parser: numbers, and short strings without escapes.
//!
//! Whatever passes here must mean what its form's parser would make of it.

use super::builder::Form;
use crate::classad::cells::{MAX_PLAIN_BYTES, Plain, Sort};

/// Any integer of so many digits fits.
const MAX_DIGITS: usize = 18;

/// A value's whole text, if it is plain.
pub fn whole(form: Form, text: &[u8]) -> Option<Plain<'_>> {
    let (sort, bytes) = match (form, text) {
        (Form::Xml, [b'<', tag, b'>', bytes @ .., b'<', b'/', end, b'>']) if tag == end => {
            let sorts = [(b'i', Sort::Integer), (b'r', Sort::Real), (b's', Sort::String)];
            (sorts.into_iter().find(|it| it.0 == *tag)?.1, bytes)
        }
        (Form::Xml, _) => return None,
        (_, [b'"', bytes @ .., b'"']) => (Sort::String, bytes),
        _ => (number(text)?.0, text),
    };
    (length(form, sort, bytes)? == bytes.len()).then_some(Plain { sort, bytes })
}

/// How much of the start of `text` is a plain value of this sort.
pub fn length(form: Form, sort: Sort, text: &[u8]) -> Option<usize> {
    if sort != Sort::String {
        return number(text).filter(|found| found.0 == sort).map(|found| found.1);
    }
    if form == Form::Json && text.starts_with(crate::classad::json::OPEN.as_bytes()) {
        return None;
    }
    let [close, escape] = if form == Form::Xml { *b"<&" } else { *b"\"\\" };
    let is_plain = |byte: &&u8| **byte >= b' ' && **byte != close && **byte != escape;
    Some(text.iter().take(MAX_PLAIN_BYTES).take_while(is_plain).count())
}

fn number(text: &[u8]) -> Option<(Sort, usize)> {
    let after_digits = |from: usize| {
        let digits = text[from..].iter().take(MAX_DIGITS).take_while(|it| it.is_ascii_digit());
        Some(from + digits.count()).filter(|end| *end > from)
    };
    let whole = after_digits(usize::from(text.starts_with(b"-")))?;
    let mut end = whole;
    if text.get(end) == Some(&b'.') {
        // HTCondor prints 16 digits after any zeros.
        end = after_digits(end + 1)?;
        end = after_digits(end).unwrap_or(end);
    }
    if let [b'e' | b'E', sign, ..] = text[end..] {
        end = after_digits(end + 1 + usize::from(matches!(sign, b'+' | b'-')))?;
    }
    Some((if end == whole { Sort::Integer } else { Sort::Real }, end))
}
