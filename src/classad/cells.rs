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
}

fn shared<'a>(pairs: impl Iterator<Item = (&'a u8, &'a u8)>) -> usize {
    pairs.take_while(|(ours, theirs)| ours == theirs).count()
}

impl Cells {
    pub fn push(&mut self, cell: Cell) {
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

/// The `count` values of a [`Cells`]. Equal ones share their storage.
pub fn unpack(mut text: &[u8], parsed: Vec<Expr>, count: usize) -> Box<[Expr]> {
    const STRING: u8 = Sort::String as u8;
    let mut known = FxHashSet::<Expr>::with_capacity_and_hasher(count, Default::default());
    let (mut values, mut parsed) = (Vec::with_capacity(count), parsed.into_iter());
    let mut string = Vec::new();
    loop {
        let own;
        let plain = match *text {
            [PARSED, ref rest @ ..] => {
                values.extend(parsed.next());
                text = rest;
                continue;
            }
            [STRING, length, head, tail, ref rest @ ..] => {
                (own, text) = rest.split_at(length.into());
                let replaced = usize::from(head)..string.len() - usize::from(tail);
                string.splice(replaced, own.iter().copied());
                Plain { sort: Sort::String, bytes: &string }
            }
            [sort, length, ref rest @ ..] => {
                (own, text) = rest.split_at(length.into());
                let sort = if sort == Sort::Real as u8 { Sort::Real } else { Sort::Integer };
                Plain { sort, bytes: own }
            }
            _ => return values.into(),
        };
        let new = plain.expr();
        values.push(known.get(&new).cloned().unwrap_or_else(|| {
            known.insert(new.clone());
            new
        }));
    }
}
