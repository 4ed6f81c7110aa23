//! An ad: attributes by name, stored as differences from a shared base.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Expr, Key, Name};

/// An attribute that an ad sets, or (`None`) hides from its base.
pub(super) type Entry = (Name, Option<Expr>);

#[derive(Clone, Default)]
pub struct Ad {
    /// Sorted by key.
    own: Vec<Entry>,
    /// One bit for each entry's key, so that most look-ups skip straight to the base.
    filter: u64,
    base: Option<Arc<Ad>>,
}

fn filter_bit(key: Key) -> u64 {
    1 << (key.0 % u64::from(u64::BITS))
}

impl Ad {
    /// An empty ad that inherits every attribute of `base`.
    pub fn over(base: Arc<Ad>) -> Ad {
        Ad { base: Some(base), ..Ad::default() }
    }

    /// `own` must not repeat a name.
    pub(super) fn layered(mut own: Vec<Entry>, base: Option<Arc<Ad>>) -> Ad {
        own.sort_unstable_by_key(|(name, _)| name.key());
        let filter = own.iter().fold(0, |filter, (name, _)| filter | filter_bit(name.key()));
        Ad { own, filter, base }
    }

    pub fn get(&self, name: impl Into<Key>) -> Option<&Expr> {
        let name = name.into();
        let mut ad = self;
        loop {
            if ad.filter & filter_bit(name) != 0
                && let Ok(at) = ad.position(name)
            {
                return ad.own[at].1.as_ref();
            }
            ad = ad.base.as_deref()?;
        }
    }

    pub fn set(&mut self, name: impl Into<Name>, value: impl Into<Expr>) {
        self.put(name.into(), Some(value.into()));
    }

    pub fn remove(&mut self, name: impl Into<Name>) {
        let name = name.into();
        if self.get(&name).is_some() {
            self.put(name, None);
        }
    }

    /// Every attribute, in an order that is arbitrary but the same for equal ads.
    pub fn iter(&self) -> impl Iterator<Item = (Name, &Expr)> {
        self.attributes().map(|(name, expr)| (name.clone(), expr))
    }

    /// Every attribute that any of `ads` has, perhaps with repeats, and perhaps with values that
    /// they all override. What they share is gone through once, so this is far quicker than `iter`.
    pub fn survey<'a>(ads: &'a [Ad], mut visit: impl FnMut(&'a Name, &'a Expr)) {
        let mut seen = FxHashSet::default();
        for ad in ads {
            let unseen = |ad: &&'a Ad| {
                ad.base.as_deref().filter(|base| seen.insert(std::ptr::from_ref::<Ad>(base)))
            };
            for layer in std::iter::successors(Some(ad), unseen) {
                for (name, expr) in &layer.own {
                    expr.iter().for_each(|expr| visit(name, expr));
                }
            }
        }
    }

    /// The attributes whose values are not written out.
    pub fn expressions(&self) -> impl Iterator<Item = (&Name, &Expr)> {
        self.attributes().filter(|(_, expr)| !expr.is_literal())
    }

    /// The ad that this one inherits all its expressions from, which many others may share.
    pub fn beneath_literals(&self) -> &Ad {
        let is_plain = self.own.iter().all(|(_, expr)| expr.as_ref().is_none_or(Expr::is_literal));
        self.base.as_deref().filter(|_| is_plain).map_or(self, Ad::beneath_literals)
    }

    /// The entries that a clone copies.
    pub(super) fn own_entries(&self) -> usize {
        self.own.len()
    }

    pub(super) fn attributes(&self) -> impl Iterator<Item = (&Name, &Expr)> {
        let layers = std::iter::successors(Some(self), |ad| ad.base.as_deref());
        let mut layers: Vec<&[Entry]> = layers.map(|ad| &ad.own[..]).collect();
        std::iter::from_fn(move || {
            loop {
                // Of equal keys this finds the first, which is the uppermost layer's.
                let (name, expr) =
                    layers.iter().filter_map(|&layer| layer.first()).min_by_key(|e| e.0.key())?;
                for layer in &mut layers {
                    if layer.first().is_some_and(|entry| entry.0 == *name) {
                        *layer = &layer[1..];
                    }
                }
                if let Some(expr) = expr {
                    return Some((name, expr));
                }
            }
        })
    }

    pub(super) fn sorted(&self) -> Vec<(&Name, &Expr)> {
        let mut all: Vec<_> = self.attributes().collect();
        all.sort_unstable_by_key(|&(name, _)| name);
        all
    }

    fn position(&self, key: Key) -> Result<usize, usize> {
        self.own.binary_search_by_key(&key, |(name, _)| name.key())
    }

    fn put(&mut self, name: Name, expr: Option<Expr>) {
        self.filter |= filter_bit(name.key());
        match self.position(name.key()) {
            Ok(at) => self.own[at].1 = expr,
            Err(at) => self.own.insert(at, (name, expr)),
        }
    }
}

impl PartialEq for Ad {
    fn eq(&self, other: &Ad) -> bool {
        self.attributes().eq(other.attributes())
    }
}

impl Eq for Ad {}

impl Hash for Ad {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.attributes().for_each(|attribute| attribute.hash(state));
    }
}

/// The last value given for a name wins.
impl FromIterator<(Name, Expr)> for Ad {
    fn from_iter<I: IntoIterator<Item = (Name, Expr)>>(attributes: I) -> Ad {
        let mut own: Vec<Entry> =
            attributes.into_iter().map(|(name, expr)| (name, Some(expr))).collect();
        own.reverse();
        own.sort_by_key(|(name, _)| name.key());
        own.dedup_by_key(|(name, _)| name.key());
        Ad::layered(own, None)
    }
}
