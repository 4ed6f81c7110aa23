//! Turns a stream of attributes into ads, sharing all that neighbouring ads have in common.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::source::{Fault, Source};
use crate::classad::ad::Entry;
use crate::classad::{Ad, Expr, Name};

/// Texts in each generation of the cache of parsed values. Without a bound, values that never
/// recur, such as slot names, would each be held twice.
const CACHED_TEXTS: usize = 50_000;

/// Each ad lies over a near base, such as its node's first slot, which lies over a far one.
const LAYERS: usize = 2;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Form {
    #[default]
    Long,
    New,
    Json,
    Xml,
}

/// All that is remembered about one attribute name.
struct Column {
    name: Name,
    /// The attribute's whole text, up to and with its terminator, when it was last met.
    text: Vec<u8>,
    value: Expr,
    /// The column that came after this one.
    next: usize,
    /// The number of the last ad that had the attribute.
    seen_in: usize,
    /// The value in each base, the farthest first.
    inherited: [Option<Expr>; LAYERS],
}

#[derive(Default)]
struct Base {
    ad: Option<Arc<Ad>>,
    columns: Vec<usize>,
    /// Entries that a fresher base might have saved.
    waste: usize,
}

#[derive(Default)]
pub struct Builder {
    ads: Vec<Ad>,
    form: Form,
    columns: Vec<Column>,
    by_name: FxHashMap<Name, usize>,
    /// The columns of the ad being read, and how many of them differ from the ad before.
    current: Vec<usize>,
    changed: usize,
    first: usize,
    latest: Option<usize>,
    /// The last attribute of the ad before.
    closing: Option<Name>,
    bases: [Base; LAYERS],
    parsed: HashMap<Box<[u8]>, Expr>,
    parsed_before: HashMap<Box<[u8]>, Expr>,
}

impl Builder {
    pub fn into_ads(self) -> Vec<Ad> {
        self.ads
    }

    /// The same text means different things in different forms, so a change of form forgets it all.
    pub fn begin(&mut self, form: Form) {
        if self.form != form {
            *self = Builder { ads: std::mem::take(&mut self.ads), form, ..Builder::default() };
        }
    }

    fn number(&self) -> usize {
        self.ads.len() + 1
    }

    fn predicted(&self) -> usize {
        self.latest.map_or(self.first, |latest| self.columns[latest].next)
    }

    /// The fast path: consumes attributes for as long as they repeat, byte for byte, what came next last time.
    pub fn take_repeats(&mut self, source: &mut Source) {
        let (number, mut index, mut rest) = (self.number(), self.predicted(), source.rest());
        while let Some(column) = self.columns.get_mut(index)
            && column.seen_in != number
            && !column.text.is_empty()
            && let Some(after) = rest.strip_prefix(&column.text[..])
        {
            rest = after;
            column.seen_in = number;
            self.current.push(index);
            self.latest = Some(index);
            index = column.next;
        }
        source.consume(source.rest().len() - rest.len());
    }

    pub fn name(&self, text: &[u8]) -> Result<Name, Fault> {
        match self.columns.get(self.predicted()) {
            Some(column) if column.name.as_str().as_bytes() == text => Ok(column.name),
            _ => Ok(Name::bounded(&String::from_utf8_lossy(text))?),
        }
    }

    /// The expression for `text`, calling `parse` only if the text has not been met lately.
    pub fn value(
        &mut self,
        text: &[u8],
        parse: impl FnOnce(&str) -> Result<Expr, Fault>,
    ) -> Result<Expr, Fault> {
        if let Some(expr) = self.parsed.get(text) {
            return Ok(expr.clone());
        }
        let (text, expr) = match self.parsed_before.remove_entry(text) {
            Some(known) => known,
            None => (text.into(), parse(&String::from_utf8_lossy(text))?),
        };
        if self.parsed.len() >= CACHED_TEXTS {
            std::mem::swap(&mut self.parsed, &mut self.parsed_before);
            self.parsed.clear();
        }
        self.parsed.insert(text, expr.clone());
        Ok(expr)
    }

    /// The value that the ad being read has for `name` so far.
    pub fn get(&self, name: Name) -> Option<&Expr> {
        let column = &self.columns[*self.by_name.get(&name)?];
        (column.seen_in == self.number()).then_some(&column.value)
    }

    /// How many attributes the ad being read has so far.
    pub fn attributes(&self) -> usize {
        self.current.len()
    }

    /// Whether the ad being read has yet to reach the attribute that ended the ad before, though all others have it.
    pub fn stops_short(&self) -> bool {
        /// Smaller ads may have been typed, and then need not be alike.
        const PRINTED_BY_A_TOOL: usize = 20;
        self.closing.is_some_and(|name| {
            self.get(name).is_none() && self.ads.iter().all(|ad| ad.get(name).is_some())
        }) && self.ads.last().is_some_and(|ad| ad.iter().count() >= PRINTED_BY_A_TOOL)
    }

    /// Adds an attribute. `text` may be empty; otherwise, whatever starts with it must mean the same.
    pub fn push(&mut self, name: Name, value: Expr, text: &[u8]) {
        let (number, mut index) = (self.number(), self.predicted());
        if self.columns.get(index).is_none_or(|column| column.name != name) {
            index = *self.by_name.entry(name).or_insert(self.columns.len());
            if index == self.columns.len() {
                let (value, inherited) = (value.clone(), Default::default());
                self.columns.push(Column {
                    name,
                    text: Vec::new(),
                    value,
                    next: 0,
                    seen_in: 0,
                    inherited,
                });
            }
            *self.latest.map_or(&mut self.first, |latest| &mut self.columns[latest].next) = index;
        }
        let column = &mut self.columns[index];
        if std::mem::replace(&mut column.seen_in, number) != number {
            self.current.push(index);
        }
        self.changed += usize::from(column.value != value);
        column.value = value;
        text.clone_into(&mut column.text);
        self.latest = Some(index);
    }

    /// Forgets the attributes of the ad being read.
    pub fn discard(&mut self) {
        for index in self.current.drain(..) {
            self.columns[index].seen_in = 0;
        }
    }

    /// Ends the ad being read. One without attributes is no ad.
    pub fn finish(&mut self) {
        if self.current.is_empty() {
            return;
        }
        let near = LAYERS - 1;
        let mut own = self.differences(near);
        if self.is_stale(near, own.len()) {
            let mut shared = self.differences(0);
            if self.is_stale(0, shared.len()) {
                let whole = self.current.iter().map(|&index| self.columns[index].entry()).collect();
                self.rebase(0, Ad::layered(whole, None));
                shared = Vec::new();
            }
            self.rebase(near, Ad::layered(shared, self.bases[0].ad.clone()));
            own = Vec::new();
        }
        self.ads.push(Ad::layered(own, self.bases[near].ad.clone()));
        self.closing = self.current.last().map(|&index| self.columns[index].name);
        self.current.clear();
        (self.changed, self.latest) = (0, None);
    }

    /// A base is replaced once it has wasted as many entries as a new one would cost.
    fn is_stale(&mut self, layer: usize, differences: usize) -> bool {
        /// A base's own size, in entries.
        const OVERHEAD: usize = 6;
        let cost = if layer == 0 { 4 * self.current.len() } else { differences + OVERHEAD };
        let base = &mut self.bases[layer];
        base.waste += differences.saturating_sub(self.changed);
        base.ad.is_none() || base.waste > cost
    }

    fn differences(&self, layer: usize) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut kept = 0;
        for column in self.current.iter().map(|&index| &self.columns[index]) {
            let inherited = column.inherited[layer].as_ref();
            kept += usize::from(inherited.is_some());
            if inherited != Some(&column.value) {
                entries.push(column.entry());
            }
        }
        if kept < self.bases[layer].columns.len() {
            let inherited = self.bases[layer].columns.iter().map(|&index| &self.columns[index]);
            entries.extend(
                inherited
                    .filter(|column| column.seen_in != self.number())
                    .map(|column| (column.name, None)),
            );
        }
        entries.shrink_to_fit();
        entries
    }

    fn rebase(&mut self, layer: usize, ad: Ad) {
        let base = &mut self.bases[layer];
        for &index in &base.columns {
            self.columns[index].inherited[layer] = None;
        }
        for &index in &self.current {
            let column = &mut self.columns[index];
            column.inherited[layer] = Some(column.value.clone());
        }
        base.columns.clone_from(&self.current);
        (base.ad, base.waste) = (Some(Arc::new(ad)), 0);
    }
}

impl Column {
    fn entry(&self) -> Entry {
        (self.name, Some(self.value.clone()))
    }
}
