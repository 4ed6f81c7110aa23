//! Turns a stream of attributes into ads, sharing all that neighbouring ads have in common.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cache::{Cache, terms};
use super::source::{Fault, Source};
use super::{Expected, SET_ASIDE, Wrapping};
use crate::classad::ad::Entry;
use crate::classad::{Ad, Expr, Key, Name, Value, limits};

/// With more columns than this, the names are not recurring ones, and they are forgotten.
const MAX_COLUMNS: usize = 2 * limits::MAX_ATTRIBUTES;

pub const TOO_LONG: &str = "has more text than the limit of";

/// What a new name costs, with its column.
const COLUMN_TERMS: usize = 2;

/// The heaviest value that an ad keeps when it is set aside: 1 KB of text.
const MAX_ESSENTIAL_WEIGHT: usize = 32;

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
    expected: Expected,
    ads: Vec<Ad>,
    /// The terms that each owner's ads have added, beyond the free ones.
    charged: HashMap<Expr, usize>,
    form: Form,
    columns: Vec<Column>,
    by_name: FxHashMap<Key, usize>,
    /// The columns of the ad being read, and how many of them differ from the ad before.
    current: Vec<usize>,
    changed: usize,
    first: usize,
    latest: Option<usize>,
    /// The last attribute of the ad before.
    closing: Option<Name>,
    bases: [Base; LAYERS],
    cache: Cache,
    /// What the ad being read has added: its terms, and the columns from this one on.
    terms: usize,
    new_columns: usize,
    /// Why the ad being read will be set aside.
    fault: Option<String>,
}

impl Builder {
    pub fn new(expected: Expected) -> Builder {
        Builder { expected, ..Builder::default() }
    }

    pub fn wrapping(&self) -> Wrapping {
        self.expected.wrapping
    }

    pub fn into_ads(self) -> Vec<Ad> {
        self.ads
    }

    /// The same text means different things in different forms, so a change of form forgets it all.
    pub fn begin(&mut self, form: Form) {
        if self.form != form {
            self.start_afresh(form);
        }
    }

    fn essential(&self) -> &'static [&'static str] {
        self.expected.essential.unwrap_or_default()
    }

    fn start_afresh(&mut self, form: Form) {
        let Builder { expected, ads, charged, .. } = std::mem::take(self);
        *self = Builder { expected, ads, charged, form, ..Builder::default() };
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

    /// `None` for an attribute that is to be passed over: its ad will be set aside, or its name is
    /// so long that whatever refers to it is unknown.
    pub fn name(&mut self, text: &[u8]) -> Option<Name> {
        self.check_size();
        let is_it = |name: &&str| name.as_bytes().eq_ignore_ascii_case(text);
        if self.fault.is_some() && !self.essential().iter().any(is_it) {
            return None;
        }
        match self.columns.get(self.predicted()) {
            Some(column) if column.name.as_str().as_bytes() == text => Some(column.name.clone()),
            _ => Name::bounded(&String::from_utf8_lossy(text)).ok(),
        }
    }

    /// The expression for `text`, calling `parse` only if the text has not been met lately.
    pub fn value(
        &mut self,
        text: &[u8],
        parse: impl FnOnce(&str) -> Result<Expr, Fault>,
    ) -> Result<Expr, Fault> {
        if let Some(expr) = self.cache.get(text) {
            return Ok(expr);
        }
        let expr = parse(&String::from_utf8_lossy(text))?;
        self.terms += terms(&expr);
        if self.fault.is_none() {
            self.cache.propose(text, expr.clone());
        }
        Ok(expr)
    }

    /// Adds an attribute whose value was too long to read.
    pub fn push_too_long(&mut self, name: &[u8]) {
        if let Some(name) = self.name(name) {
            let limit = self.expected.attribute_bytes() >> 10;
            let cause = format!("{name} {TOO_LONG} {limit} KB");
            self.push(name, Expr::unread(cause), b"");
        }
    }

    /// The value that the ad being read has for `name` so far.
    pub fn get(&self, name: impl Into<Key>) -> Option<&Expr> {
        let column = &self.columns[*self.by_name.get(&name.into())?];
        (column.seen_in == self.number()).then_some(&column.value)
    }

    /// How many attributes the ad being read has so far.
    pub fn attributes(&self) -> usize {
        self.current.len()
    }

    /// The text of each attribute that the ad being read has so far, where that is known.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.current.iter().map(|&index| &self.columns[index].text[..])
    }

    /// Whether the ad being read has yet to reach the attribute that ended the ad before, though all others have it.
    pub fn stops_short(&self) -> bool {
        /// Smaller ads may have been typed, and then need not be alike.
        const PRINTED_BY_A_TOOL: usize = 20;
        self.closing.as_ref().is_some_and(|name| {
            self.get(name).is_none() && self.ads.iter().all(|ad| ad.get(name).is_some())
        }) && self.ads.last().is_some_and(|ad| ad.iter().count() >= PRINTED_BY_A_TOOL)
    }

    /// Adds an attribute. `text` may be empty; otherwise, whatever starts with it must mean the same.
    pub fn push(&mut self, name: Name, value: Expr, text: &[u8]) {
        let (number, mut index) = (self.number(), self.predicted());
        if self.columns.get(index).is_none_or(|column| column.name != name) {
            index = *self.by_name.entry(name.key()).or_insert(self.columns.len());
            if index == self.columns.len() {
                let (value, inherited) = (value.clone(), Default::default());
                self.terms += COLUMN_TERMS;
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
        for column in self.columns.drain(self.new_columns..) {
            self.by_name.remove(&column.name.key());
        }
        self.cache.reject();
        (self.changed, self.latest, self.terms, self.fault) = (0, None, 0, None);
    }

    /// Has the ad being read set aside when it ends.
    pub fn set_aside(&mut self, cause: &str) {
        self.fault.get_or_insert_with(|| cause.to_owned());
    }

    /// Ends the ad being read. One without attributes is no ad.
    pub fn finish(&mut self) {
        if self.current.is_empty() {
            return;
        }
        self.check_size();
        if let Some(cause) = self.fault.take().or_else(|| self.charge().err()) {
            return self.finish_aside(&cause);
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
        self.closing = self.current.last().map(|&index| self.columns[index].name.clone());
        self.current.clear();
        self.cache.accept();
        (self.changed, self.latest, self.terms) = (0, None, 0);
        self.new_columns = self.columns.len();
        if self.columns.len() > MAX_COLUMNS {
            self.start_afresh(self.form);
        }
    }

    /// Notes whether the ad being read has passed a limit of its own.
    fn check_size(&mut self) {
        let attributes = self.expected.max_attributes.unwrap_or(limits::MAX_ATTRIBUTES);
        let (noun, limit) = match () {
            () if self.fault.is_some() || self.expected.essential.is_none() => return,
            () if self.current.len() > attributes => ("attributes", attributes),
            () if self.terms > limits::MAX_AD_TERMS => ("terms", limits::MAX_AD_TERMS),
            () => return,
        };
        self.fault = Some(format!("its ad has more than the limit of {limit} {noun}"));
    }

    /// Charges the ad being read to its owner, if they have enough left.
    fn charge(&mut self) -> Result<(), String> {
        let excess = self.terms.saturating_sub(limits::FREE_TERMS);
        let owners = self.expected.owner.iter().filter(|_| excess > 0);
        let Some(owner) = owners.filter_map(|name| self.get(*name)).next().cloned() else {
            return Ok(());
        };
        let charged = self.charged.entry(owner).or_default();
        if *charged + excess > limits::MAX_OWNER_TERMS {
            let limit = limits::MAX_OWNER_TERMS;
            return Err(format!(
                "its owner's ads together have more than the limit of {limit} terms"
            ));
        }
        *charged += excess;
        Ok(())
    }

    /// Ends the ad being read, of which only what names it is kept.
    fn finish_aside(&mut self, cause: &str) {
        let kept = self.essential().iter().filter_map(|name| {
            let value = self.get(*name).filter(|it| it.weight() <= MAX_ESSENTIAL_WEIGHT)?;
            Some((Name::new(name), value.clone()))
        });
        let ad = kept.chain([(Name::new(SET_ASIDE), cause.into())]).collect();
        let nothing = Expr::from(Value::Undefined);
        for &index in &self.current {
            let column = &mut self.columns[index];
            (column.text, column.value) = (Vec::new(), nothing.clone());
        }
        self.discard();
        self.ads.push(ad);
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
                    .map(|column| (column.name.clone(), None)),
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
        (self.name.clone(), Some(self.value.clone()))
    }
}
