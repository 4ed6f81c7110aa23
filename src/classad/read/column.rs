//! What the reader remembers of one attribute name, so as to know it again by its bytes.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use super::builder::Form;
use super::plain;
use crate::classad::cells::{Cell, Plain, Sort};
use crate::classad::{Expr, Name, Value};

/// Guesses the column of an attribute that comes out of turn, from the start of its text. Names
/// that share a place only take the slow path.
#[derive(Default)]
pub struct Hints(Vec<u32>);

impl Hints {
    /// Many times the names in a pool's ads.
    const PLACES: usize = 8192;

    fn place(text: &[u8]) -> Option<usize> {
        /// Room for any of HTCondor's own names.
        const MAX_BYTES: usize = 80;
        // What follows a name: in the long and new forms, in JSON and in XML, which starts `<a n=`.
        let from = if text.starts_with(b"<") { "<a n=".len() } else { 0 };
        let text = text.get(from..text.len().min(MAX_BYTES))?;
        let name = &text[..memchr::memchr3(b'=', b':', b'>', text)?];
        Some(FxBuildHasher.hash_one(name) as usize % Hints::PLACES)
    }

    pub fn get(&self, text: &[u8]) -> Option<usize> {
        self.0.get(Hints::place(text)?).map(|index| *index as usize)
    }

    pub fn set(&mut self, text: &[u8], column: usize) {
        if let Some(place) = Hints::place(text) {
            self.0.resize(Hints::PLACES, 0);
            self.0[place] = column as u32;
        }
    }
}

enum Held {
    /// At this place in the column's text.
    Plain(Sort, Range<usize>),
    Parsed(Expr),
}

pub struct Column {
    pub name: Name,
    /// The attribute's whole text, up to and with its terminator, when it was last met. Unless
    /// `is_whole`, it is only a plain value's.
    text: Vec<u8>,
    is_whole: bool,
    value: Held,
    /// Whether the value is not the last that the table was given.
    pub changed: bool,
    /// Its place in the table being filled.
    pub place: Option<usize>,
    /// The last two columns that came after this one, the later first.
    pub next: [usize; 2],
    /// The number of the last ad that had the attribute.
    pub seen_in: usize,
}

impl Column {
    pub fn new(name: Name) -> Column {
        let (text, value) = (Vec::new(), Held::Plain(Sort::String, 0..0));
        let (is_whole, changed) = (false, true);
        Column { name, text, is_whole, value, changed, place: None, next: [0; 2], seen_in: 0 }
    }

    pub fn cell(&self) -> Cell<'_> {
        match &self.value {
            Held::Plain(sort, at) => {
                Cell::Plain(Plain { sort: *sort, bytes: &self.text[at.clone()] })
            }
            Held::Parsed(expr) => Cell::Parsed(expr.clone()),
        }
    }

    /// The attribute's whole text, or nothing if that is not known.
    pub fn text(&self) -> &[u8] {
        if self.is_whole { &self.text } else { b"" }
    }

    /// Takes the attribute from the start of `input`, if it is as it was last time but for a plain
    /// value. Returns its length, and adds that of a new value to `added`.
    #[inline]
    pub fn take(&mut self, form: Form, input: &[u8], added: &mut usize) -> Option<usize> {
        if !self.is_whole {
            return None;
        }
        if input.starts_with(&self.text) {
            return Some(self.text.len());
        }
        let Held::Plain(sort, at) = &mut self.value else { return None };
        let (before, after) = (&self.text[..at.start], &self.text[at.end..]);
        let rest = input.strip_prefix(before)?;
        let length = plain::length(form, *sort, rest)?;
        if !rest[length..].iter().take(after.len()).eq(after) {
            return None;
        }
        at.end = at.start + length;
        let whole = &input[..at.end + after.len()];
        whole.clone_into(&mut self.text);
        self.changed = true;
        *added += length;
        Some(whole.len())
    }

    /// `text` is empty, or else the attribute's whole text, of which a plain value is a part.
    /// Returns the length of the value if it is plain and new.
    pub fn set(&mut self, cell: Cell, text: &[u8]) -> usize {
        self.is_whole = !text.is_empty();
        let (is_same, length) = match (&cell, &self.value) {
            (Cell::Plain(new), Held::Plain(sort, at)) => {
                (new.sort == *sort && *new.bytes == self.text[at.clone()], new.bytes.len())
            }
            (Cell::Plain(new), Held::Parsed(_)) => (false, new.bytes.len()),
            (Cell::Parsed(new), old) => (matches!(old, Held::Parsed(old) if old == new), 0),
        };
        self.changed |= !is_same;
        let (value, text) = match cell {
            Cell::Plain(Plain { sort, bytes }) => {
                let text = if self.is_whole { text } else { bytes };
                let start = bytes.as_ptr().addr() - text.as_ptr().addr();
                (Held::Plain(sort, start..start + bytes.len()), text)
            }
            Cell::Parsed(expr) => (Held::Parsed(expr), text),
        };
        self.value = value;
        text.clone_into(&mut self.text);
        if is_same { 0 } else { length }
    }

    /// Frees the value and the text.
    pub fn clear(&mut self) {
        self.set(Cell::Parsed(Expr::from(Value::Undefined)), b"");
        self.text = Vec::new();
    }
}
