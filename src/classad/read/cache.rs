//! Remembers the values that were parsed lately, within a bound on their size.

use std::collections::HashMap;

use crate::classad::expr::Kind;
use crate::classad::{Expr, Value, limits};

/// Terms in each generation: about 10 MB. Without a bound, values that never recur, such as a
/// job's own long arguments, would each be held twice.
const MAX_CACHED_TERMS: usize = 100_000;

type Parsed = HashMap<Box<[u8]>, Expr>;

#[derive(Default)]
pub struct Cache {
    newer: Parsed,
    older: Parsed,
    /// Of the newer.
    terms: usize,
    /// The values of the ad being read, which are remembered only if it is kept.
    pending: Vec<(Box<[u8]>, Expr)>,
}

/// What it takes to hold `expr`.
pub fn terms(expr: &Expr) -> usize {
    match expr.kind() {
        Kind::Literal(Value::Str(text)) => 1 + text.len() / limits::BYTES_PER_TERM,
        _ => expr.weight(),
    }
}

impl Cache {
    pub fn get(&mut self, text: &[u8]) -> Option<Expr> {
        if let Some(expr) = self.newer.get(text) {
            return Some(expr.clone());
        }
        let (text, expr) = self.older.remove_entry(text)?;
        self.put(text, expr.clone());
        Some(expr)
    }

    pub fn propose(&mut self, text: &[u8], expr: Expr) {
        self.pending.push((text.into(), expr));
    }

    pub fn accept(&mut self) {
        while let Some((text, expr)) = self.pending.pop() {
            self.put(text, expr);
        }
    }

    pub fn reject(&mut self) {
        self.pending.clear();
    }

    fn put(&mut self, text: Box<[u8]>, expr: Expr) {
        if self.terms >= MAX_CACHED_TERMS {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
            self.terms = 0;
        }
        self.terms += terms(&expr) + 1 + text.len() / limits::BYTES_PER_TERM;
        self.newer.insert(text, expr);
    }
}
