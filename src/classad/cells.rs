//! The values that one attribute takes in turn, packed as text.
//!
//! Each is a byte for its sort, a byte for its length, and its text. Ids, paths and slot names are
//! much like the one before, so a string leaves out the start and the end that it shares with the
//! last string, and has their lengths in two more bytes.

use rustc_hash::FxHashSet;

use super::{Expr, Value};

/// Longer strings are parsed and cached, so that those which recur are held once.
pub const MAX_PLAIN_BYTES: usize = u8::MAX as usize;

/// In place of a sort: stands for the next of the parsed values.
const PARSED: u8 = u8::MAX;

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Integer,
    Real,
    String,
}

/// A number that is known to parse, or a string's own bytes. It has at most [`MAX_PLAIN_BYTES`].
#[derive(Clone, Copy)]
pub struct Plain<'a> {
    pub sort: Sort,
    pub bytes: &'a [u8],
}

/// An attribute's value, as far as it has been read.
pub enum Cell<'a> {
    Plain(Plain<'a>),
    Parsed(Expr),
}

impl Plain<'_> {
    fn expr(self) -> Expr {
        let text = str::from_utf8(self.bytes);
        let text = text.map_or_else(|_| String::from_utf8_lossy(self.bytes), Into::into);
        Expr::from(match self.sort {
            Sort::Integer => text.parse().map_or(Value::Error, Value::Int),
            Sort::Real => text.parse().map_or(Value::Error, Value::Real),
            Sort::String => Value::from(&*text),
        })
    }
}

impl Cell<'_> {
    pub fn expr(&self) -> Expr {
        match self {
            Cell::Plain(plain) => plain.expr(),
            Cell::Parsed(expr) => expr.clone(),
        }
    }
}

#[derive(Default)]
pub struct Cells {
    pub text: Vec<u8>,
    pub parsed: Vec<Expr>,
    last_string: Vec<u8>,
    /// Where the last value starts in `text`.
    last: usize,
}

fn shared<'a>(pairs: impl Iterator<Item = (&'a u8, &'a u8)>) -> usize {
    pairs.take_while(|(ours, theirs)| ours == theirs).count()
}

impl Cells {
    pub fn ends_with(&self, cell: &Cell) -> bool {
        match (cell, &self.text[self.last..]) {
            (Cell::Parsed(expr), [PARSED]) => self.parsed.last() == Some(expr),
            (Cell::Plain(Plain { sort, bytes }), [mark, _, digits @ ..])
                if *mark == *sort as u8 =>
            {
                *bytes == if *sort == Sort::String { &self.last_string[..] } else { digits }
            }
            _ => false,
        }
    }

    pub fn push(&mut self, cell: Cell) {
        self.last = self.text.len();
        match cell {
            Cell::Parsed(expr) => {
                self.text.push(PARSED);
                self.parsed.push(expr);
            }
            Cell::Plain(Plain { sort: sort @ Sort::String, bytes }) => {
                let last = &self.last_string;
                let head = shared(bytes.iter().zip(last));
                let tail = shared(bytes[head..].iter().rev().zip(last[head..].iter().rev()));
                let own = &bytes[head..bytes.len() - tail];
                self.text.extend([sort as u8, own.len() as u8, head as u8, tail as u8]);
                self.text.extend_from_slice(own);
                bytes.clone_into(&mut self.last_string);
            }
            Cell::Plain(Plain { sort, bytes }) => {
                self.text.extend([sort as u8, bytes.len() as u8]);
                self.text.extend_from_slice(bytes);
            }
        }
    }
}

/// Takes the next value from the text of a [`Cells`], unless that is a parsed one. `string` is the
/// last string taken.
fn take<'a, 't: 'a>(text: &mut &'t [u8], string: &'a mut Vec<u8>) -> Option<Plain<'a>> {
    const STRING: u8 = Sort::String as u8;
    let own;
    match **text {
        [STRING, length, head, tail, ref rest @ ..] => {
            (own, *text) = rest.split_at(length.into());
            let replaced = usize::from(head)..string.len() - usize::from(tail);
            string.splice(replaced, own.iter().copied());
            Some(Plain { sort: Sort::String, bytes: string })
        }
        [sort @ ..STRING, length, ref rest @ ..] => {
            (own, *text) = rest.split_at(length.into());
            let sort = if sort == Sort::Real as u8 { Sort::Real } else { Sort::Integer };
            Some(Plain { sort, bytes: own })
        }
        _ => {
            text.split_off_first();
            None
        }
    }
}

/// The value at `place` in the text of a [`Cells`], if it is plain. `buffer` may be used for it.
pub fn nth<'a>(mut text: &'a [u8], place: usize, buffer: &'a mut Vec<u8>) -> Option<Plain<'a>> {
    buffer.clear();
    for _ in 0..place {
        take(&mut text, buffer);
    }
    take(&mut text, buffer)
}

/// The `count` values of a [`Cells`]. Equal ones share their storage.
pub fn unpack(mut text: &[u8], parsed: Vec<Expr>, count: usize) -> Box<[Expr]> {
    let mut known = FxHashSet::<Expr>::with_capacity_and_hasher(count, Default::default());
    let (mut values, mut parsed) = (Vec::with_capacity(count), parsed.into_iter());
    let mut string = Vec::new();
    while !text.is_empty() {
        let Some(new) = take(&mut text, &mut string).map(Plain::expr) else {
            values.extend(parsed.next());
            continue;
        };
        values.push(known.get(&new).cloned().unwrap_or_else(|| {
            known.insert(new.clone());
            new
        }));
    }
    values.into()
}
