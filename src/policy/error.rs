//! Mistakes in a policy, or in config imported into one, shown in their place.

use std::ops::Range;

/// A policy that cannot be used. The text names the file, and shows the place if there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PolicyError(pub(super) String);

/// What is wrong with some bytes of a file, and how to mend it.
#[derive(Debug)]
pub struct Mistake {
    pub span: Range<usize>,
    pub message: String,
    pub help: String,
}

/// So many characters of a line are shown on each side of a mistake's start.
const CONTEXT: usize = 72;

impl Mistake {
    pub fn new(span: Range<usize>, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: help.into() }
    }

    pub fn shown_in(self, text: &str, file: &str) -> PolicyError {
        // A mistake at the very end, as in a cut-off file, belongs to the last line with any text.
        let start = self.span.start.min(text.trim_end().len());
        let start = (0..=start).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0);
        let (before, after) = text.split_at(start);
        let line = before.matches('\n').count() + 1;
        let before = before.rsplit('\n').next().unwrap_or_default();
        let after = after.lines().next().unwrap_or_default();
        let column = before.chars().count() + 1;

        let indent = (column - 1).min(CONTEXT);
        let shown = before.chars().skip(column - 1 - indent).chain(after.chars().take(CONTEXT));
        let shown: String = shown.map(|c| if c.is_control() { ' ' } else { c }).collect();
        let marked = after.char_indices().take_while(|(at, _)| start + at < self.span.end).count();
        let marks = "^".repeat(marked.clamp(1, CONTEXT));
        let margin = " ".repeat(line.to_string().len());
        PolicyError(format!(
            "{file}:{line}:{column}: {}\n {line} | {shown}\n {margin} | {:indent$}{marks}\nhelp: {}",
            self.message, "", self.help
        ))
    }
}

/// A user's word, safe to print and of a length that fits a message.
pub fn quoted(word: &str) -> String {
    let mut shown: String =
        word.chars().take(CONTEXT).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if word.chars().nth(CONTEXT).is_some() {
        shown.push_str("...");
    }
    format!("`{shown}`")
}

/// Help for a word that is none of `known`: the likeliest that was meant, or else all of them.
pub(super) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    /// Below this, two words have only chance letters in common.
    const ALIKE: f64 = 0.8;
    let known: Vec<_> = known.into_iter().collect();
    let word: String = word.chars().take(CONTEXT).collect::<String>().to_lowercase();
    let likeness = |other: &str| {
        let other = other.to_lowercase();
        let one_slip = strsim::damerau_levenshtein(&word, &other) == 1;
        strsim::jaro_winkler(&word, &other).max(if one_slip { ALIKE } else { 0.0 })
    };
    let best =
        known.iter().map(|other| (likeness(other), other)).max_by(|a, b| a.0.total_cmp(&b.0));
    match best {
        Some((score, other)) if score >= ALIKE => format!("did you mean `{other}`?"),
        _ => format!("choose from: {}", known.join(", ")),
    }
}
