//! Functions that take a regular expression in PCRE's dialect.

use std::sync::Arc;

use fancy_regex::{Error as RegexError, Regex, RuntimeError};

use super::compile::Pattern;
use super::{exceptional, string_lists};
use crate::classad::Value::{self, Bool, Error, List, Str, Undefined};
use crate::classad::eval::{Context, Outcome};
use crate::classad::{Unknown, limits};

/// The engine does not say how often it backtracked. So a search is tried with each of these
/// limits in turn, and pays a step for each backtrack that it was allowed.
const BACKTRACKS: [usize; 4] = [100, 500, 5000, limits::MAX_BACKTRACKS];

/// A backtrack may go over the text again, this many bytes in a step.
const RESCANNED_PER_STEP: usize = 128;

/// At worst a search takes each state over each byte, this many in a step.
const VISITS_PER_STEP: usize = 64;

fn pattern(pattern: &Arc<str>, options: &str, text: &str) -> Pattern {
    let [i, m, s, x] = ['i', 'm', 's', 'x'].map(|flag| options.contains(flag));
    // Looking ahead needs the slower engine, so only a text that has such a line break gets it.
    let flags = [i, m, s, x, !m && text.ends_with('\n')];
    Pattern { text: pattern.clone(), flags, backtracks: BACKTRACKS[0] }
}

/// Runs `search` over so many bytes. `None` if PCRE refuses the pattern.
fn run<T>(
    context: &Context,
    pattern: &Pattern,
    bytes: usize,
    search: impl Fn(&Regex) -> Result<T, RegexError>,
) -> Result<Option<T>, Unknown> {
    for backtracks in BACKTRACKS {
        context.spend(pattern.text.len() / limits::BYTES_PER_STEP)?;
        let compiled = Pattern { backtracks, ..pattern.clone() }.compiled(context)?;
        let Some(regex) = compiled.regex? else { return Ok(None) };
        context.spend(backtracks.saturating_mul(1 + bytes / RESCANNED_PER_STEP))?;
        context.spend(compiled.states.saturating_mul(bytes) / VISITS_PER_STEP)?;
        match search(&regex) {
            Err(RegexError::RuntimeError(RuntimeError::BacktrackLimitExceeded)) => {}
            result => return result.map(Some).map_err(|error| pattern.unknown(error)),
        }
    }
    let limit = limits::MAX_BACKTRACKS;
    Err(pattern.unknown(format_args!("it takes more than the limit of {limit} backtracks")))
}

fn search(context: &Context, source: &Arc<str>, options: &str, text: &str) -> Outcome {
    context.spend(options.len() / limits::BYTES_PER_STEP)?;
    let is_match = |regex: &Regex| regex.is_match(text.as_bytes());
    Ok(run(context, &pattern(source, options, text), text.len(), is_match)?.map_or(Error, Bool))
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
    let mut result =
        if search(context, pattern, &options, "")? == Error { Error } else { Undefined };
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
    let (source, text, template, options) = match with_options(args) {
        Ok(([Str(pattern), Str(text), Str(template)], options)) => {
            (pattern, text, template, options)
        }
        other => return Ok(other.err().unwrap_or(Error)),
    };
    let pattern = pattern(source, options, text);
    let text = text.as_bytes();
    let [keep, every] = ['f', 'g'].map(|flag| options.contains(flag) || implied.contains(flag));
    let (mut out, mut from) = (Vec::new(), 0);
    loop {
        context.spend(template.len())?;
        let next = |regex: &Regex| regex.captures_from_pos(text, from);
        let Some(found) = run(context, &pattern, text.len() - from, next)? else {
            return Ok(Error);
        };
        let Some(groups) = found else { break };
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
