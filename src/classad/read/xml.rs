//! The XML form: `<classads><c><a n="Name"><i>1</i></a></c></classads>`.
//!
//! This finds where each attribute ends, so that repeats need no parsing.

use std::borrow::Cow;
use std::sync::Arc;

use quick_xml::escape::unescape;

use super::builder::{Builder, Form};
use super::source::{Fault, Source};
use crate::classad::expr::Kind;
use crate::classad::lexer::excerpt;
use crate::classad::{Expr, Name, Value, limits, parser, quote};

pub fn document(source: &mut Source, builder: &mut Builder) -> Result<(), Fault> {
    builder.begin(Form::Xml);
    let mut in_ad = false;
    let mut in_list = false;
    loop {
        source.next_mark()?;
        if in_ad {
            builder.take_repeats(source);
        }
        // This leaves the window at least three bytes, unless the input ends.
        if source.next_mark()? != b'<' {
            let length = source.line_length()?;
            let line = source.rest()[..length].trim_ascii();
            if in_ad || !super::is_notice(line) {
                return Err(super::not_an_ad(line));
            }
            source.consume_line(length)?;
            continue;
        }
        if in_ad && source.rest().starts_with(b"<a ") {
            attribute(source, builder)?;
            continue;
        }
        let length = source.require(tag_end)?;
        let mut done = false;
        match (&source.rest()[1..length - 1], in_ad) {
            ([b'?' | b'!', ..], _) => {}
            (b"c", false) => in_ad = true,
            (b"/c", true) => {
                builder.finish();
                (in_ad, done) = (false, !in_list);
            }
            (b"/classads" | b"classads/", false) => done = true,
            (tag, false) if tag.starts_with(b"classads") => in_list = true,
            _ => return Err(source.expected("ClassAd XML")),
        }
        source.consume(length);
        if done {
            return Ok(());
        }
    }
}

fn tag_end(text: &[u8]) -> Option<usize> {
    if text.starts_with(b"<!--") {
        memchr::memmem::find(text, b"-->").map(|at| at + 3)
    } else {
        memchr::memchr(b'>', text).map(|at| at + 1)
    }
}

/// The position after the `</a>` that closes the first tag.
fn attribute_end(text: &[u8]) -> Option<usize> {
    let mut depth = 0usize;
    memchr::memchr_iter(b'<', text).find_map(|at| {
        depth += usize::from(text[at..].starts_with(b"<a "));
        depth -= usize::from(text[at..].starts_with(b"</a>"));
        (depth == 0).then_some(at + "</a>".len())
    })
}

/// As [`attribute_end`], for [`Source::skip`].
fn attribute_skipper() -> impl FnMut(&[u8]) -> Option<usize> {
    let (mut depth, mut last) = (0usize, [0; 4]);
    move |text| {
        let closes = text.iter().position(|&byte| {
            last = [last[1], last[2], last[3], byte];
            depth += usize::from(last.ends_with(b"<a "));
            depth -= usize::from(&last == b"</a>");
            depth == 0 && &last == b"</a>"
        });
        closes.map(|at| at + 1)
    }
}

fn attribute(source: &mut Source, builder: &mut Builder) -> Result<(), Fault> {
    let Some(end) = source.measure(attribute_end)? else {
        let tag = tag_end(source.head()).map(|end| String::from_utf8_lossy(&source.head()[..end]));
        if let Some(tag) = tag {
            builder.push_too_long(name_in(&tag)?.as_bytes());
        }
        return source.skip(attribute_skipper());
    };
    let rest = source.rest();
    let start =
        tag_end(&rest[..end - "</a>".len()]).ok_or_else(|| source.expected("an attribute"))?;
    let length = rest.len() - rest[end..].trim_ascii_start().len();
    if let Some(name) = builder.name(name_in(&String::from_utf8_lossy(&rest[..start]))?.as_bytes())
    {
        let value = builder.value(&rest[start..end - "</a>".len()], |text| {
            let mut elements = Elements(text);
            let value = elements.value(0).and_then(|value| {
                if elements.0.trim().is_empty() { Ok(value) } else { Err(elements.malformed()) }
            });
            Ok(value.unwrap_or_else(Expr::unread))
        })?;
        builder.push(name, value, &rest[..length]);
    }
    source.consume(length);
    Ok(())
}

/// The value of a tag's only XML attribute.
fn property(tag: &str) -> Option<&str> {
    let open = tag.find(['"', '\''])?;
    tag[open + 1..].split_once(&tag[open..=open]).map(|(value, _)| value)
}

fn name_in(tag: &str) -> Result<Cow<'_, str>, String> {
    unescape(property(tag).ok_or("an attribute has no name")?).map_err(|error| error.to_string())
}

/// What is left of one attribute's content.
struct Elements<'a>(&'a str);

impl<'a> Elements<'a> {
    fn malformed(&self) -> String {
        format!("unexpected XML at `{}`", excerpt(self.0))
    }

    fn eat(&mut self, tag: &str) -> bool {
        self.0.trim_start().strip_prefix(tag).map(|rest| self.0 = rest).is_some()
    }

    fn tag(&mut self) -> Result<&'a str, String> {
        let split = self.0.trim_start().strip_prefix('<').and_then(|rest| rest.split_once('>'));
        let (tag, rest) = split.ok_or_else(|| self.malformed())?;
        self.0 = rest;
        Ok(tag)
    }

    fn value(&mut self, depth: usize) -> Result<Expr, String> {
        if depth >= limits::MAX_NESTING {
            return Err(parser::too_deep());
        }
        match self.tag()? {
            "l" => self.list(depth),
            "c" => self.ad(depth),
            tag => self.scalar(tag),
        }
    }

    fn list(&mut self, depth: usize) -> Result<Expr, String> {
        let mut items = Vec::new();
        while !self.eat("</l>") {
            items.push(self.value(depth + 1)?);
        }
        Ok(Expr::list(items))
    }

    fn ad(&mut self, depth: usize) -> Result<Expr, String> {
        let mut attributes = Vec::new();
        while !self.eat("</c>") {
            attributes.push((Name::bounded(&name_in(self.tag()?)?)?, self.value(depth + 1)?));
            if !self.eat("</a>") {
                return Err(self.malformed());
            }
        }
        Ok(Expr::new(Kind::Ad(Arc::new(attributes.into_iter().collect()))))
    }

    fn scalar(&mut self, tag: &str) -> Result<Expr, String> {
        let kind = tag.split([' ', '/']).next().unwrap_or_default();
        let mut text = "";
        if !tag.ends_with('/') {
            (text, self.0) =
                self.0.split_once(&format!("</{kind}>")).ok_or_else(|| self.malformed())?;
        }
        let text = unescape(text).map_err(|error| error.to_string())?;
        let value = match kind {
            "s" => Some(Expr::from(&*text)),
            "i" => text.trim().parse::<i64>().ok().map(Expr::from),
            // HTCondor 6 wrote every number as <n>.
            "n" if text.trim().parse::<i64>().is_ok() => {
                text.trim().parse::<i64>().ok().map(Expr::from)
            }
            "r" | "n" => text.trim().parse::<f64>().ok().map(Expr::from),
            "b" => property(tag).map(|truth| truth.starts_with('t').into()),
            "un" => Some(Value::Undefined.into()),
            "er" => Some(Value::Error.into()),
            "at" => Expr::parse(&format!("absTime({})", quote(&text))).ok(),
            "rt" => Expr::parse(&format!("relTime({})", quote(&text))).ok(),
            "e" => Some(Expr::parse(&text).unwrap_or_else(|error| Expr::unparsed(&text, &error))),
            "l" if text.is_empty() => Some(Expr::list(Vec::new())),
            "c" if text.is_empty() => Some(Expr::new(Kind::Ad(Arc::default()))),
            _ => None,
        };
        value.ok_or_else(|| format!("`<{}>{}` is not a value", excerpt(tag), excerpt(&text)))
    }
}
