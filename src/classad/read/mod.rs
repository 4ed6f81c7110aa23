//! Reads a dump of ads as a stream, telling its form by its content.

mod builder;
mod json;
mod long;
mod new;
mod source;
mod xml;

use std::io::Read;

use super::expr::Kind;
use super::lexer::excerpt;
use super::{Ad, Expr, ParseError};
use builder::Builder;
use source::{Fault, Source};

#[derive(Debug, thiserror::Error)]
#[error("{label}, line {line}: {cause}")]
pub struct ReadError {
    label: String,
    line: usize,
    cause: String,
}

/// Reads every ad in `input`. `source` is what an error calls it.
pub fn read_ads(mut input: impl Read, source: &str) -> Result<Vec<Ad>, ReadError> {
    let mut text = Source::new(&mut input);
    let mut builder = Builder::default();
    match read_documents(&mut text, &mut builder) {
        Ok(()) => Ok(builder.into_ads()),
        Err(Fault(cause)) => Err(ReadError { label: source.to_owned(), line: text.line(), cause }),
    }
}

impl Ad {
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
            (b'{', Some(b'"')) => json::object(source, builder)?,
            (b'[', _) => new::ad(source, builder)?,
            (b'{', _) => new::list(source, builder)?,
            (b'<', _) => xml::document(source, builder)?,
            _ => {
                let length = source.line_length()?;
                let line = source.rest()[..length].trim_ascii();
                if long::split(line).is_some() {
                    long::ad(source, builder)?;
                } else if is_notice(line) {
                    source.consume(length);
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
