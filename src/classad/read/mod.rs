//! Reads a dump of ads as a stream, telling its form by its content.

mod builder;
mod cache;
mod column;
mod json;
mod long;
mod new;
mod plain;
mod source;
mod xml;

use std::io::Read;

use super::expr::Kind;
use super::lexer::{excerpt, is_name_byte};
use super::{Ad, Expr, ParseError, limits};
use crate::input;
use builder::Builder;
use source::{Fault, Source};

#[derive(Debug, thiserror::Error)]
#[error("{label}, line {line}: {cause}")]
pub struct ReadError {
    label: String,
    line: usize,
    cause: String,
}

/// In an ad that was not read whole: why not. Such an ad has only its essential attributes.
pub const SET_ASIDE: &str = "SlotwrightSetAside";

/// What the caller knows of a dump before it is read.
#[derive(Clone, Copy, Default)]
pub struct Expected {
    pub wrapping: Wrapping,
    /// What is kept of an ad that is beyond a limit: enough to name it. With `None` no ad is set
    /// aside, and an attribute may be as long as any expression.
    pub essential: Option<&'static [&'static str]>,
    /// The most attributes in an ad, where that is lower than for ads of any kind.
    pub max_attributes: Option<usize>,
    /// The first of these that an ad has says whose it is. Without one, only each ad is limited.
    pub owner: &'static [&'static str],
}

impl Expected {
    fn attribute_bytes(&self) -> usize {
        self.essential.map_or(limits::MAX_EXPRESSION_BYTES, |_| limits::MAX_ATTRIBUTE_BYTES)
    }
}

/// Whether each ad in the JSON form is inside the REST service's `{"classad": ...}`.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Wrapping {
    Bare,
    Wrapped,
    /// For a file, which may be either.
    #[default]
    Unknown,
}

/// Reads every ad in `input`. `source` is what an error calls it.
pub fn read_ads(input: impl Read, source: &str) -> Result<Vec<Ad>, ReadError> {
    read_expected(input, source, Expected::default())
}

/// As [`read_ads`]. An error is about the dump as a whole: nothing within an ad's values is one.
pub fn read_expected(
    input: impl Read,
    source: &str,
    expected: Expected,
) -> Result<Vec<Ad>, ReadError> {
    let mut input = input::limited(input, input::MAX_STREAMED_BYTES);
    let mut text = Source::new(&mut input, expected.attribute_bytes());
    let mut builder = Builder::new(expected);
    match read_documents(&mut text, &mut builder) {
        Ok(()) => Ok(builder.into_ads()),
        Err(Fault(cause)) => Err(ReadError { label: source.to_owned(), line: text.line(), cause }),
    }
}

impl Ad {
    /// Why the ad, or one of its attributes, was too large to be read.
    pub fn why_too_large(&self) -> Option<String> {
        let whole = self.get(SET_ASIDE).and_then(Expr::as_literal);
        let mut parts = self.expressions().filter_map(|(_, expr)| expr.why_unreadable());
        (whole.as_ref().and_then(|cause| cause.as_str()).map(str::to_owned))
            .or_else(|| parts.find(|cause| cause.contains(builder::TOO_LONG)))
    }

    /// Parses one ad, as `[a = 1; b = 2]` or in the long form.
    pub fn parse(text: &str) -> Result<Ad, ParseError> {
        if !text.trim_start().starts_with('[') {
            return long::parse_one(text);
        }
        match Expr::parse(text)?.kind() {
            Kind::Ad(ad) => Ok(Ad::clone(ad)),
            _ => Err(ParseError { offset: 0, message: "expected one ad".to_owned() }),
        }
    }
}

/// A file may hold several documents, such as one for each schedd, with banners between them.
fn read_documents(source: &mut Source, builder: &mut Builder) -> Result<(), Fault> {
    while let Some(first) = source.skip_blanks()? {
        match (first, if matches!(first, b'[' | b'{') { source.second_mark()? } else { None }) {
            (b'[', Some(b'{' | b']')) => json::array(source, builder)?,
            (b'{', Some(b'"')) => json::lone_object(source, builder)?,
            (b'[', _) => new::ad(source, builder)?,
            (b'{', _) => new::list(source, builder)?,
            (b'<', _) => xml::document(source, builder)?,
            _ => {
                let length = source.line_length()?;
                let line = source.rest()[..length].trim_ascii();
                let endless_name =
                    || source.is_clipped(length) && line.iter().all(|b| is_name_byte(*b));
                if long::split(line).is_some() || endless_name() {
                    long::ad(source, builder)?;
                } else if is_notice(line) {
                    source.consume_line(length)?;
                } else {
                    return Err(not_an_ad(line));
                }
            }
        }
    }
    Ok(())
}

/// Whether the tools print this line around ads when all is well.
fn is_notice(line: &[u8]) -> bool {
    const STARTS: [&str; 7] =
        ["//", "-- Schedd:", "-- Submitter:", "-- Quill:", "All queues are empty", "***", "#"];
    STARTS.iter().any(|start| line.starts_with(start.as_bytes()))
        || (line.len() >= 3 && line.iter().all(|&byte| byte == b'-'))
}

fn not_an_ad(line: &[u8]) -> Fault {
    const FAILURES: [&str; 6] =
        ["-- failed", "error", "failed", "cedar:", "secman:", "authenticate:"];
    const HEADINGS: [[&str; 2]; 6] = [
        ["Name", "OpSys"],
        ["Machine", "Platform"],
        ["OWNER", "SUBMITTED"],
        ["MyType", "TargetType"],
        ["Total", "Unclaimed"],
        ["Name", "Machine"],
    ];
    let line = String::from_utf8_lossy(line);
    let shown = excerpt(&line);
    let has = |word: &&str| shown.split_whitespace().any(|found| found == *word);
    Fault(if FAILURES.iter().any(|start| shown.to_ascii_lowercase().starts_with(start)) {
        format!("the command that made this dump failed, so ads may be missing: `{shown}`")
    } else if HEADINGS.iter().any(|heading| heading.iter().all(has)) {
        "this is a table, not ads: run the command again with -long or -json".to_owned()
    } else if line.contains('\0') {
        "this is not text: only gzip is unpacked, and UTF-16 needs its byte-order mark".to_owned()
    } else {
        format!("expected ads, as printed with -long, -json or -xml, but found `{shown}`")
    })
}
