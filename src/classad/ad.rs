//! An ad: attributes by name, stored as differences from a shared base or from a dump's row.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::table::{self, Row, Rows};
use super::{Expr, Key, Name};

/// An attribute that an ad sets, or (`None`) hides from its base.
type Entry = (Name, Option<Expr>);

#[derive(Clone, Default)]
pub struct Ad {
    /// Sorted by key.
    own: Vec<Entry>,
    /// One bit for each entry's key, so that most look-ups skip straight to the base.
    filter: u64,
    base: Base,
}

#[derive(Clone, Default)]
enum Base {
    #[default]
    None,
    Ad(Arc<Ad>),
    Row(Row),
}

fn filter_bit(key: Key) -> u64 {
    1 << (key.0 % u64::from(u64::BITS))
}

impl Ad {
    /// An empty ad that inherits every attribute of `base`.
    pub fn over(base: Arc<Ad>) -> Ad {
        Ad { base: Base::Ad(base), ..Ad::default() }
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
            match &ad.base {
                Base::None => return None,
                Base::Ad(base) => ad = base,
                Base::Row(row) => return row.get(name),
            }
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
    /// they all override. A number or a string may be given as `undefined`. What they share is gone
    /// through once, and nothing is parsed, so this is far quicker than `iter`.
    pub fn survey<'a>(ads: &'a [Ad], mut visit: impl FnMut(&'a Name, &'a Expr)) {
        let mut seen = FxHashSet::default();
        let (mut tables, mut places) = (Vec::new(), FxHashMap::default());
        for ad in ads {
            let unseen =
                |ad: &&'a Ad| ad.below().filter(|base| seen.insert(std::ptr::from_ref::<Ad>(base)));
            for layer in std::iter::successors(Some(ad), unseen) {
                for (name, expr) in &layer.own {
                    expr.iter().for_each(|expr| visit(name, expr));
                }
                if let Base::Row(Row { table, number, .. }) = &layer.base {
                    let place = *places.entry(Arc::as_ptr(table)).or_insert_with(|| {
                        tables.push((table, Rows::MIN));
                        tables.len() - 1
                    });
                    tables[place].1 |= 1 << number;
                }
            }
        }
        tables.into_iter().for_each(|(table, rows)| table.survey(rows, &mut visit));
    }

    /// The attributes whose values are not written out.
    pub fn expressions(&self) -> impl Iterator<Item = (&Name, &Expr)> {
        self.merged(Row::expressions).filter(|(_, expr)| !expr.is_literal())
    }

    /// An ad that has all this one's expressions, and which many others may share.
    pub fn beneath_literals(&self) -> &Ad {
        let is_plain = self.own.iter().all(|(_, expr)| expr.as_ref().is_none_or(Expr::is_literal));
        match &self.base {
            Base::Ad(base) if is_plain => base.beneath_literals(),
            Base::Row(Row { like: Some(like), .. }) if is_plain => like,
            _ => self,
        }
    }

    /// An ad from a dump holds on to the storage of its neighbours. This gives `ads` their own, for
    /// when they are a few that will outlive the rest.
    pub fn repack<'a>(ads: impl Iterator<Item = &'a mut Ad>) {
        let mut ads: Vec<_> = ads.filter(|ad| ad.row().is_some()).collect();
        let repacked = table::repack(ads.iter().filter_map(|ad| ad.row()));
        ads.iter_mut().zip(repacked).for_each(|(ad, new)| ad.base = new.base);
    }

    /// The entries that a clone copies.
    pub(super) fn own_entries(&self) -> usize {
        self.own.len()
    }

    fn below(&self) -> Option<&Ad> {
        if let Base::Ad(base) = &self.base { Some(base) } else { None }
    }

    fn row(&self) -> Option<&Row> {
        if let Base::Row(row) = &self.base { Some(row) } else { None }
    }

    pub(super) fn attributes(&self) -> impl Iterator<Item = (&Name, &Expr)> {
        self.merged(Row::attributes)
    }

    /// In the order of their keys: the attributes of all layers, over those that `of_row` gives.
    fn merged<'a, I: Iterator<Item = (&'a Name, &'a Expr)>>(
        &'a self,
        of_row: impl FnOnce(&'a Row) -> I,
    ) -> impl Iterator<Item = (&'a Name, &'a Expr)> {
        let layers = || std::iter::successors(Some(self), |ad| ad.below());
        let mut row = layers().find_map(Ad::row).map(of_row).into_iter().flatten().peekable();
        let mut layers: Vec<&[Entry]> =
            layers().map(|ad| &ad.own[..]).filter(|own| !own.is_empty()).collect();
        std::iter::from_fn(move || {
            loop {
                // Of equal keys this finds the first, which is the uppermost layer's.
                let upper =
                    layers.iter().filter_map(|&layer| layer.first()).min_by_key(|e| e.0.key());
                let Some((name, expr)) = upper else { return row.next() };
                if let Some(earlier) = row.next_if(|it| it.0.key() < name.key()) {
                    return Some(earlier);
                }
                row.next_if(|it| it.0 == name);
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

impl From<Row> for Ad {
    fn from(row: Row) -> Ad {
        Ad { base: Base::Row(row), ..Ad::default() }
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
        let filter = own.iter().fold(0, |filter, (name, _)| filter | filter_bit(name.key()));
        Ad { own, filter, base: Base::None }
    }
}
