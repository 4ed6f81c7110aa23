//! Functions that take a regular expression in PCRE's dialect.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use fancy_regex::{BytesMode, ParseError, Regex, RegexBuilder};

use super::{exceptional, string_lists};
use crate::classad::Value::{self, Bool, Error, List, Str, Undefined};
use crate::classad::eval::{Context, Outcome};
use crate::classad::lexer::excerpt;
use crate::classad::{Unknown, limits};

/// Patterns kept compiled by each thread. A full cache starts again, which bounds a daemon's memory.
const CACHED_PATTERNS: usize = 2048;
/// Bounds on one compiled pattern and one search, since any user can submit a pattern.
const COMPILED_BYTES: usize = 2 << 20;
const BACKTRACKS: usize = 100_000;
/// What a search costs at the least, so that one evaluation cannot run very many of them.
const SEARCH_STEPS: usize = 100;

/// `None` is a pattern that PCRE refuses too.
type Compiled = Result<Option<Rc<Regex>>, Unknown>;

/// The options `i`, `m`, `s` and `x`, and whether `$` must also match before a last line break.
type Flags = [bool; 5];

thread_local! {
    static CACHE: RefCell<HashMap<(Arc<str>, Flags), Compiled>> = RefCell::default();
}

fn unknown(pattern: &str, error: fancy_regex::Error) -> Unknown {
    Unknown::because(format_args!(
        "the pattern `{}` cannot be run here: {}",
        excerpt(pattern),
        excerpt(&error.to_string())
    ))
}

fn compiled(pattern: &Arc<str>, options: &str, text: &str) -> Compiled {
    let [i, m, s, x] = ['i', 'm', 's', 'x'].map(|flag| options.contains(flag));
    // Looking ahead needs the slower engine, so only a text that has such a line break gets it.
    let flags = [i, m, s, x, !m && text.ends_with('\n')];
    CACHE.with_borrow_mut(|cache| {
        if cache.len() >= CACHED_PATTERNS {
            cache.clear();
        }
        cache.entry((pattern.clone(), flags)).or_insert_with(|| compile(pattern, flags)).clone()
    })
}

fn compile(
    pattern: &str,
    [caseless, multi_line, dot_all, extended, last_break]: Flags,
) -> Compiled {
    use ParseError::{GeneralParseError, InvalidClass, TrailingBackslash, UnclosedOpenParen};
    // A shell's wildcard, written by mistake, is the usual pattern that PCRE refuses.
    if pattern.starts_with(['*', '+', '?']) {
        return Ok(None);
    }
    let translated = translate(pattern, last_break);
    let built = RegexBuilder::new(&translated)
        .bytes_mode(BytesMode::Ascii)
        .case_insensitive(caseless)
        .multi_line(multi_line)
        .dot_matches_new_line(dot_all)
        .ignore_whitespace(extended)
        .backtrack_limit(BACKTRACKS)
        .delegate_size_limit(COMPILED_BYTES)
        .build();
    match built {
        Ok(regex) => Ok(Some(Rc::new(regex))),
        Err(fancy_regex::Error::ParseError(
            _,
            UnclosedOpenParen | TrailingBackslash | InvalidClass,
        )) => Ok(None),
        Err(fancy_regex::Error::ParseError(at, GeneralParseError(_)))
            if translated.as_bytes().get(at) == Some(&b')') =>
        {
            Ok(None)
        }
        Err(error) => Err(unknown(pattern, error)),
    }
}

/// Rewrites what means one thing to PCRE and another to `fancy_regex`.
fn translate(pattern: &str, last_break: bool) -> String {
    let mut out = String::new();
    let mut in_class = false;
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        let replacement = match (rest.as_bytes(), in_class) {
            ([b'\\', b'Q', ..], _) => {
                let (quoted, after) = rest[2..].split_once("\\E").unwrap_or((&rest[2..], ""));
                out += &fancy_regex::escape(quoted);
                rest = after;
                continue;
            }
            ([b'\\', escaped, ..], _) if escaped.is_ascii() => {
                length = 2;
                match escaped {
                    b'<' | b'>' => &rest[1..2],
                    b'h' => "[\\x20\\t]",
                    b'H' => "[^\\x20\\t]",
                    b'v' => "[\\n-\\r]",
                    _ => &rest[..2],
                }
            }
            ([b'[', ..], false) => {
                in_class = true;
                length = ["[^]", "[]", "["]
                    .iter()
                    .find(|start| rest.starts_with(**start))
                    .map_or(1, |s| s.len());
                &rest[..length]
            }
            ([b'[', b':', name @ ..], true)
                if name.iter().find(|b| !b.is_ascii_alphabetic()) == Some(&b':') =>
            {
                length = rest.find(']').map_or(rest.len(), |end| end + 1);
                &rest[..length]
            }
            ([b'$', ..], false) if last_break => "(?=\\n?$)",
            ([b'[', ..], true) => "\\[",
            ([b'&', ..], true) => "\\x26",
            ([b'~', ..], true) => "\\x7e",
            ([b' ', ..], true) => "\\x20",
            _ => {
                in_class &= first != ']';
                &rest[..length]
            }
        };
        out += replacement;
        rest = &rest[length..];
    }
    out
}

fn search(context: &Context, pattern: &Arc<str>, options: &str, text: &str) -> Outcome {
    let Some(regex) = compiled(pattern, options, text)? else { return Ok(Error) };
    context.spend(SEARCH_STEPS)?;
    regex.is_match(text.as_bytes()).map(Bool).map_err(|error| unknown(pattern, error))
}

/// The first `N` arguments and the options after them, or the result if they settle it.
fn with_options<const N: usize>(args: &[Value]) -> Result<(&[Value; N], &str), Value> {
    let Some((first, options @ ([] | [_]))) = args.split_first_chunk() else { return Err(Error) };
    exceptional(args).map_or(Ok(()), Err)?;
    Ok((first, options.first().map_or(Some(""), Value::as_str).ok_or(Error)?))
}

pub fn matches(context: &Context, args: &[Value]) -> Outcome {
    match with_options(args) {
        Ok(([Str(pattern), Str(text)], options)) => search(context, pattern, options, text),
        other => Ok(other.err().unwrap_or(Error)),
    }
}

pub fn member(context: &Context, args: &[Value]) -> Outcome {
    let (pattern, items, options) = match with_options(args) {
        Ok(([Str(pattern), List(items)], options)) => (pattern, items, options),
        other => return Ok(other.err().unwrap_or(Error)),
    };
    let mut otherwise = Bool(false);
    for item in items.iter() {
        match item {
            Str(text) if search(context, pattern, options, text)?.is_true() => {
                return Ok(Bool(true));
            }
            Str(_) => {}
            Undefined => otherwise = Undefined,
            _ => return Ok(Error),
        }
    }
    Ok(otherwise)
}

pub fn string_list_member(context: &Context, args: &[Value]) -> Outcome {
    let (pattern, list, delimiters, options) = match args {
        [Str(pattern), Str(list)] => (pattern, list, string_lists::DELIMITERS, String::new()),
        [Str(pattern), Str(list), Str(delimiters)] => (pattern, list, &**delimiters, String::new()),
        [Str(pattern), Str(list), Str(delimiters), Str(options)] => {
            (pattern, list, &**delimiters, options.to_ascii_lowercase())
        }
        _ => return Ok(Error),
    };
    let mut result = if compiled(pattern, &options, "")?.is_some() { Undefined } else { Error };
    for item in string_lists::items(list, delimiters) {
        result = search(context, pattern, &options, item)?;
        if result != Bool(false) {
            break;
        }
    }
    Ok(result)
}

/// The option `f` keeps the text around a match, and `g` goes on to every match.
pub fn substitute(context: &Context, args: &[Value], implied: &str) -> Outcome {
    let (pattern, text, template, options) = match with_options(args) {
        Ok(([Str(pattern), Str(text), Str(template)], options)) => {
            (pattern, text, template, options)
        }
        other => return Ok(other.err().unwrap_or(Error)),
    };
    let Some(regex) = compiled(pattern, options, text)? else { return Ok(Error) };
    let text = text.as_bytes();
    let [keep, every] = ['f', 'g'].map(|flag| options.contains(flag) || implied.contains(flag));
    let (mut out, mut from) = (Vec::new(), 0);
    loop {
        context.spend(SEARCH_STEPS + template.len())?;
        let Some(groups) =
            regex.captures_from_pos(text, from).map_err(|error| unknown(pattern, error))?
        else {
            break;
        };
        let groups: Vec<_> =
            groups.iter().map(|group| group.map(|group| group.start()..group.end())).collect();
        let whole = groups[0].clone().unwrap_or_default();
        if keep {
            out.extend(text.get(from..whole.start).unwrap_or_default());
        }
        let mut template = template.bytes().peekable();
        while let Some(byte) = template.next() {
            let Some(digit) = template.next_if(|next| byte == b'\\' && next.is_ascii_digit())
            else {
                out.push(byte);
                continue;
            };
            // A group after the last that took part in the match is an error, and one before it is empty.
            let from_here = groups.get(usize::from(digit - b'0')..).unwrap_or_default();
            if from_here.iter().all(Option::is_none) {
                return Ok(Error);
            }
            let group = text.get(from_here[0].clone().unwrap_or_default()).unwrap_or_default();
            context.spend(group.len() / limits::BYTES_PER_STEP)?;
            out.extend(group);
        }
        from = whole.end;
        if !every {
            break;
        }
        if whole.is_empty() {
            // HTCondor steps over one byte after an empty match, and fails if there is none.
            let Some(&byte) = text.get(from) else { return Ok(Error) };
            out.push(byte);
            from += 1;
        }
    }
    if keep {
        out.extend(&text[from..]);
    }
    Ok(String::from_utf8_lossy(&out).as_ref().into())
}
