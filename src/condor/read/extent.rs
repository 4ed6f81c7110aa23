//! Measures what an expression reads in its own ad, without evaluating it, and in time that is
//! bounded by the limits that it is held to.

use rustc_hash::{FxHashMap, FxHashSet};

use super::references::ReferenceCache;
use crate::classad::{Ad, Expr, Key, Name, Side};

/// Terms of one attribute, with each attribute that it refers to written out in its place. The
/// longest list of machines that can be read has 30,000.
const MAX_WRITTEN_OUT: usize = 100_000;

/// Calls that take a pattern. No more than these could be compiled within a class's steps.
const MAX_PATTERN_CALLS: usize = 400;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Of the distinct names that are referred to, each with a separator.
    pub name_bytes: usize,
    /// Attributes in a row, of which each refers to the next.
    pub chain: usize,
}

/// What some attributes of one ad refer to, directly or not.
#[derive(Default)]
pub struct Extent {
    /// Each once.
    pub names: Vec<Name>,
    /// Those that may be looked up in the other ad.
    pub asks: Vec<Name>,
    /// Why one of the attributes could not be read.
    pub unreadable: Option<String>,
}

/// What a name takes in a query. In a URL the comma after it is three bytes.
pub fn bytes_of(name: &Name) -> usize {
    name.as_str().len() + 3
}

#[derive(Clone, Copy, Default)]
struct Size {
    terms: usize,
    chain: usize,
}

struct Walk<'a> {
    ad: &'a Ad,
    references: &'a mut ReferenceCache,
    limits: Limits,
    sizes: FxHashMap<Key, Size>,
    named: FxHashSet<Key>,
    name_bytes: usize,
    pattern_calls: usize,
    extent: Extent,
}

/// The extent of `roots`, or the limit that it passes.
pub fn measure<'a>(
    ad: &Ad,
    roots: impl IntoIterator<Item = &'a Name>,
    limits: Limits,
    references: &mut ReferenceCache,
) -> Result<Extent, String> {
    let (sizes, named, extent) = Default::default();
    let mut walk =
        Walk { ad, references, limits, sizes, named, name_bytes: 0, pattern_calls: 0, extent };
    roots.into_iter().try_for_each(|root| walk.size(root, 1).map(drop))?;
    Ok(walk.extent)
}

impl Walk<'_> {
    /// `depth` is the place of `name` in the chain that led to it.
    fn size(&mut self, name: &Name, depth: usize) -> Result<Size, String> {
        let Some(expr) = self.ad.get(name).filter(|expr| !expr.is_literal()) else {
            return Ok(Size::default());
        };
        let size = match self.sizes.get(&name.key()) {
            Some(size) => *size,
            None if depth > self.limits.chain => Size { terms: 0, chain: 1 },
            None => self.size_of(name, expr, depth)?,
        };
        if depth - 1 + size.chain > self.limits.chain {
            let limit = self.limits.chain;
            return Err(format!("it reads a chain of more than the limit of {limit} attributes"));
        }
        if size.terms > MAX_WRITTEN_OUT {
            return Err(format!(
                "{name}, with the attributes that it refers to written out, has more than the \
                 limit of {MAX_WRITTEN_OUT} terms"
            ));
        }
        Ok(size)
    }

    fn size_of(&mut self, name: &Name, expr: &Expr, depth: usize) -> Result<Size, String> {
        // An attribute that refers to itself is undefined there, and goes no further.
        self.sizes.insert(name.key(), Size::default());
        self.extent.unreadable = self.extent.unreadable.take().or_else(|| expr.why_unreadable());
        let facts = self.references.facts(expr);
        self.pattern_calls += facts.pattern_calls;
        if self.pattern_calls > MAX_PATTERN_CALLS {
            return Err(format!("it has more than the limit of {MAX_PATTERN_CALLS} patterns"));
        }
        let mut size = Size { terms: expr.weight(), chain: 1 };
        for ((side, read), times) in facts.references.iter().zip(&facts.times) {
            self.note(*side, read)?;
            if *side != Side::Target {
                let inner = self.size(read, depth + 1)?;
                size.terms = size.terms.saturating_add(inner.terms.saturating_mul(*times));
                size.chain = size.chain.max(inner.chain + 1);
            }
        }
        self.sizes.insert(name.key(), size);
        Ok(size)
    }

    fn note(&mut self, side: Side, name: &Name) -> Result<(), String> {
        if side == Side::Target || (side == Side::Unscoped && self.ad.get(name).is_none()) {
            self.extent.asks.push(name.clone());
        }
        if self.named.insert(name.key()) {
            self.name_bytes += bytes_of(name);
            self.extent.names.push(name.clone());
        }
        if self.name_bytes > self.limits.name_bytes {
            return Err(format!(
                "the names of the attributes that it reads take more than the limit of {} bytes",
                self.limits.name_bytes
            ));
        }
        Ok(())
    }
}
