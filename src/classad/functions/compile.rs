//! Compiles patterns in PCRE's dialect, at a price that is known beforehand, and keeps some.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use fancy_regex::{BytesMode, Expr as Tree, ParseError, Regex, RegexBuilder};

use crate::classad::eval::Context;
use crate::classad::lexer::excerpt;
use crate::classad::{Unknown, limits};

/// The steps that compiling takes for any pattern, and for each of its states.
const COMPILE_STEPS: usize = 1000;
const STEPS_PER_STATE: usize = 10;

/// The memory that the engine may take for any pattern, and for each of its states: once for the
/// program, and once more for the tables that it builds as it searches.
const PATTERN_BYTES: usize = 32 << 10;
const BYTES_PER_STATE: usize = 128;

/// What is compiled.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub text: Arc<str>,
    /// The options `i`, `m`, `s` and `x`, and whether `$` must also match before a last line break.
    pub flags: [bool; 5],
    pub backtracks: usize,
}

#[derive(Clone)]
pub struct Compiled {
    pub states: usize,
    /// `None` is a pattern that PCRE refuses too.
    pub regex: Result<Option<Arc<Regex>>, Unknown>,
}

/// Two generations, of which the older is dropped when the newer is full or a poll has passed.
#[derive(Default)]
struct Cache {
    newer: HashMap<Pattern, Compiled>,
    older: HashMap<Pattern, Compiled>,
    /// Of the newer.
    bytes: usize,
}

fn cache() -> MutexGuard<'static, Cache> {
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Frees the compiled patterns that have not been used since the call before this one.
pub fn forget_unused_patterns() {
    cache().age();
}

impl Cache {
    fn get(&mut self, pattern: &Pattern) -> Option<Compiled> {
        if let Some(compiled) = self.newer.get(pattern) {
            return Some(compiled.clone());
        }
        let (pattern, compiled) = self.older.remove_entry(pattern)?;
        self.put(pattern, compiled.clone());
        Some(compiled)
    }

    fn put(&mut self, pattern: Pattern, compiled: Compiled) {
        let bytes = pattern.text.len() + 2 * engine_bytes(compiled.states);
        if 2 * (self.bytes + bytes) > limits::MAX_CACHED_PATTERN_BYTES {
            self.age();
        }
        self.bytes += bytes;
        self.newer.insert(pattern, compiled);
    }

    fn age(&mut self) {
        (self.older, self.bytes) = (std::mem::take(&mut self.newer), 0);
    }
}

fn engine_bytes(states: usize) -> usize {
    PATTERN_BYTES + BYTES_PER_STATE * states
}

impl Pattern {
    /// A meter pays for each pattern once, whether or not the cache has it.
    pub fn compiled(&self, context: &Context) -> Result<Compiled, Unknown> {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        let (hash, meter) = (hasher.finish(), context.meter());
        let due = !meter.has_paid_for(hash);
        if due {
            context.spend(COMPILE_STEPS + self.text.len())?;
        }
        let cached = cache().get(self);
        let states = cached.as_ref().map_or_else(|| self.states(), |compiled| compiled.states);
        if due {
            context.spend(STEPS_PER_STATE * states)?;
            meter.note_paid(hash);
        }
        Ok(cached.unwrap_or_else(|| {
            let compiled = Compiled { states, regex: self.compile(states) };
            cache().put(self.clone(), compiled.clone());
            compiled
        }))
    }

    pub fn unknown(&self, cause: impl ToString) -> Unknown {
        Unknown::because(format_args!(
            "the pattern `{}` cannot be run here: {}",
            excerpt(&self.text),
            excerpt(&cause.to_string())
        ))
    }

    /// One more than the limit stands for any more.
    fn states(&self) -> usize {
        let [.., extended, last_break] = self.flags;
        let text =
            format!("{}{}", if extended { "(?x)" } else { "" }, translate(&self.text, last_break));
        // What does not parse fails as quickly when it is compiled.
        let states = Tree::parse_tree(&text).map_or(text.len(), |tree| states(&tree.expr));
        states.min(limits::MAX_PATTERN_STATES + 1)
    }

    fn compile(&self, states: usize) -> Result<Option<Arc<Regex>>, Unknown> {
        use ParseError::{GeneralParseError, InvalidClass, TrailingBackslash, UnclosedOpenParen};
        // A shell's wildcard, written by mistake, is the usual pattern that PCRE refuses.
        if self.text.starts_with(['*', '+', '?']) {
            return Ok(None);
        }
        if states > limits::MAX_PATTERN_STATES {
            let limit = limits::MAX_PATTERN_STATES;
            return Err(self.unknown(format_args!("it has more than the limit of {limit} states")));
        }
        let [caseless, multi_line, dot_all, extended, last_break] = self.flags;
        let translated = translate(&self.text, last_break);
        let built = RegexBuilder::new(&translated)
            .bytes_mode(BytesMode::Ascii)
            .case_insensitive(caseless)
            .multi_line(multi_line)
            .dot_matches_new_line(dot_all)
            .ignore_whitespace(extended)
            .backtrack_limit(self.backtracks)
            .delegate_size_limit(engine_bytes(states))
            .delegate_dfa_size_limit(engine_bytes(states))
            .build();
        match built {
            Ok(regex) => Ok(Some(Arc::new(regex))),
            Err(fancy_regex::Error::ParseError(
                _,
                UnclosedOpenParen | TrailingBackslash | InvalidClass,
            )) => Ok(None),
            Err(fancy_regex::Error::ParseError(at, GeneralParseError(_)))
                if translated.as_bytes().get(at) == Some(&b')') =>
            {
                Ok(None)
            }
            Err(error) => Err(self.unknown(error)),
        }
    }
}

/// About how many states the engine makes of a pattern, which writes out each counted repeat.
fn states(tree: &Tree) -> usize {
    /// A class of characters has a few ranges, but one of Unicode's has hundreds.
    const CLASS: usize = 4;
    const UNICODE_CLASS: usize = 1000;
    /// What needs backtracking splits the pattern, and each part is compiled by itself.
    const SPLIT: usize = 100;
    let within = || tree.children_iter().map(states).fold(1, usize::saturating_add);
    match tree {
        Tree::Literal { val, .. } => val.len(),
        Tree::Any { .. } | Tree::Assertion(_) => CLASS,
        Tree::Delegate { inner, .. } if inner.contains("\\p") || inner.contains("\\P") => {
            UNICODE_CLASS
        }
        Tree::Delegate { inner, .. } => CLASS.max(inner.len() / 2),
        Tree::Repeat { child, lo, hi, .. } => {
            let copies = if *hi == usize::MAX { *lo } else { *hi };
            states(child).max(1).saturating_mul(copies.max(1)).saturating_add(1)
        }
        // A group is written out again at each call, and calls may nest.
        Tree::SubroutineCall(_) => usize::MAX,
        Tree::Empty | Tree::Concat(_) | Tree::Alt(_) | Tree::Group(_) => within(),
        _ => within().saturating_add(SPLIT),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_bounded_in_bytes_and_empties_when_nothing_uses_it() {
        let mut cache = Cache::default();
        let pattern =
            |n: usize| Pattern { text: n.to_string().into(), flags: [false; 5], backtracks: 1 };
        for n in 0..2100 {
            cache.put(pattern(n), Compiled { states: 10_000, regex: Ok(None) });
            let held = (cache.newer.len() + cache.older.len()) * 2 * engine_bytes(10_000);
            assert!(held <= limits::MAX_CACHED_PATTERN_BYTES);
        }
        cache.age();
        assert!(cache.get(&pattern(2099)).is_some());
        cache.age();
        assert_eq!((cache.newer.len(), cache.older.len()), (0, 1));
        cache.age();
        assert!(cache.get(&pattern(2099)).is_none());
    }
}
