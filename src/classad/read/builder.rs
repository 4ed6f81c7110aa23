//! Turns a stream of attributes into tables of ads, within the limits on what each ad may add.

use std::collections::HashMap;

use rustc_hash::FxHashMap;

use super::cache::{Cache, terms};
use super::column::{Column, Hints};
use super::source::{Fault, Source};
use super::{Expected, SET_ASIDE, Wrapping, plain};
use crate::classad::cells::Cell;
use crate::classad::table::Draft;
use crate::classad::{Ad, Expr, Key, Name, limits};

/// With more columns than this, the names are not recurring ones, and they are forgotten.
const MAX_COLUMNS: usize = 2 * limits::MAX_ATTRIBUTES;

pub const TOO_LONG: &str = "has more text than the limit of";

/// What a new name costs, with its column.
const COLUMN_TERMS: usize = 2;

/// The heaviest value that an ad keeps when it is set aside: 1 KB of text.
const MAX_ESSENTIAL_WEIGHT: usize = 32;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Form {
    #[default]
    Long,
    New,
    Json,
    Xml,
}

#[derive(Default)]
pub struct Builder {
    expected: Expected,
    /// Those at the places in `pending` are empty until `table` is closed.
    ads: Vec<Ad>,
    pending: Vec<usize>,
    table: Draft,
    /// The terms that each owner's ads have added, beyond the free ones.
    charged: HashMap<Expr, usize>,
    form: Form,
    columns: Vec<Column>,
    by_name: FxHashMap<Key, usize>,
    hints: Hints,
    /// The columns of the ad being read.
    current: Vec<usize>,
    /// As [`Column::next`], for the start of an ad.
    first: [usize; 2],
    latest: Option<usize>,
    /// The last attribute of the ad before.
    closing: Option<Name>,
    cache: Cache,
    /// What the ad being read has added: its terms, the bytes of its plain values, and the columns
    /// from this one on.
    terms: usize,
    plain_bytes: usize,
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

    pub fn into_ads(mut self) -> Vec<Ad> {
        self.close_table();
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
        self.close_table();
        let Builder { expected, ads, charged, .. } = std::mem::take(self);
        *self = Builder { expected, ads, charged, form, ..Builder::default() };
    }

    fn number(&self) -> usize {
        self.ads.len() + 1
    }

    fn predicted(&self) -> [usize; 2] {
        self.latest.map_or(self.first, |latest| self.columns[latest].next)
    }

    fn note_next(&mut self, index: usize) {
        let next = self.latest.map_or(&mut self.first, |latest| &mut self.columns[latest].next);
        *next = [index, next[0]];
    }

    /// The fast path: consumes attributes for as long as each is as it was last time, byte for
    /// byte, but for a plain value.
    pub fn take_repeats(&mut self, source: &mut Source) {
        let (number, mut rest) = (self.number(), source.rest());
        loop {
            let predicted = self.predicted();
            let mut take = |index: usize| {
                let column = self.columns.get_mut(index).filter(|it| it.seen_in != number)?;
                let length = column.take(self.form, rest, &mut self.plain_bytes)?;
                column.seen_in = number;
                Some((index, length))
            };
            let found = predicted.into_iter().find_map(&mut take);
            let Some((index, length)) = found.or_else(|| take(self.hints.get(rest)?)) else {
                break;
            };
            if found.is_none() {
                self.note_next(index);
            }
            self.current.push(index);
            (self.latest, rest) = (Some(index), &rest[length..]);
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
        match self.columns.get(self.predicted()[0]) {
            Some(column) if column.name.as_str().as_bytes() == text => Some(column.name.clone()),
            _ => Name::bounded(&String::from_utf8_lossy(text)).ok(),
        }
    }

    /// The value that `text` has, calling `parse` only if it is not plain and has not been met lately.
    pub fn value<'a>(
        &mut self,
        text: &'a [u8],
        parse: impl FnOnce(&str) -> Result<Expr, Fault>,
    ) -> Result<Cell<'a>, Fault> {
        if let Some(plain) = plain::whole(self.form, text) {
            return Ok(Cell::Plain(plain));
        }
        if let Some(expr) = self.cache.get(text) {
            return Ok(Cell::Parsed(expr));
        }
        let expr = parse(&String::from_utf8_lossy(text))?;
        self.terms += terms(&expr);
        if self.fault.is_none() {
            self.cache.propose(text, expr.clone());
        }
        Ok(Cell::Parsed(expr))
    }

    /// Adds an attribute whose value was too long to read.
    pub fn push_too_long(&mut self, name: &[u8]) {
        if let Some(name) = self.name(name) {
            let limit = self.expected.attribute_bytes() >> 10;
            let cause = format!("{name} {TOO_LONG} {limit} KB");
            self.push(name, Cell::Parsed(Expr::unread(cause)), b"");
        }
    }

    /// The value that the ad being read has for `name` so far.
    pub fn get(&self, name: impl Into<Key>) -> Option<Expr> {
        let column = &self.columns[*self.by_name.get(&name.into())?];
        (column.seen_in == self.number()).then(|| column.cell().expr())
    }

    /// How many attributes the ad being read has so far.
    pub fn attributes(&self) -> usize {
        self.current.len()
    }

    /// The text of each attribute that the ad being read has so far, where that is known.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.current.iter().map(|&index| self.columns[index].text())
    }

    /// Whether the ad being read has yet to reach the attribute that ended the ad before, though all others have it.
    pub fn stops_short(&mut self) -> bool {
        /// Smaller ads may have been typed, and then need not be alike.
        const PRINTED_BY_A_TOOL: usize = 20;
        self.close_table();
        self.closing.as_ref().is_some_and(|name| {
            self.get(name).is_none() && self.ads.iter().all(|ad| ad.get(name).is_some())
        }) && self.ads.last().is_some_and(|ad| ad.iter().count() >= PRINTED_BY_A_TOOL)
    }

    /// Adds an attribute. `text` may be empty. Otherwise whatever starts with it must mean the
    /// same, and it must be what a plain `value` is a part of.
    pub fn push(&mut self, name: Name, value: Cell, text: &[u8]) {
        let (number, [mut index, _]) = (self.number(), self.predicted());
        if self.columns.get(index).is_none_or(|column| column.name != name) {
            index = *self.by_name.entry(name.key()).or_insert(self.columns.len());
            if index == self.columns.len() {
                self.terms += COLUMN_TERMS;
                self.columns.push(Column::new(name));
            }
            self.note_next(index);
        }
        self.hints.set(text, index);
        let column = &mut self.columns[index];
        if std::mem::replace(&mut column.seen_in, number) != number {
            self.current.push(index);
        }
        self.plain_bytes += column.set(value, text);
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
        (self.plain_bytes, self.latest, self.terms, self.fault) = (0, None, 0, None);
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
        for &index in &self.current {
            let column = &mut self.columns[index];
            match column.place {
                Some(place) if !column.changed => self.table.repeat(place),
                known => {
                    let place = known.unwrap_or_else(|| self.table.add_column(column.name.clone()));
                    self.table.set(place, column.cell());
                    (column.place, column.changed) = (Some(place), false);
                }
            }
        }
        self.pending.push(self.ads.len());
        self.ads.push(Ad::default());
        if self.table.end_row(self.current.len()) {
            self.close_table();
        }
        self.closing = self.current.last().map(|&index| self.columns[index].name.clone());
        self.current.clear();
        self.cache.accept();
        (self.plain_bytes, self.latest, self.terms) = (0, None, 0);
        self.new_columns = self.columns.len();
        if self.columns.len() > MAX_COLUMNS {
            self.start_afresh(self.form);
        }
    }

    fn close_table(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        for (place, ad) in self.pending.drain(..).zip(std::mem::take(&mut self.table).into_ads()) {
            self.ads[place] = ad;
        }
        self.columns.iter_mut().for_each(|column| column.place = None);
    }

    fn added_terms(&self) -> usize {
        self.terms + self.plain_bytes / limits::BYTES_PER_TERM
    }

    /// Notes whether the ad being read has passed a limit of its own.
    fn check_size(&mut self) {
        let attributes = self.expected.max_attributes.unwrap_or(limits::MAX_ATTRIBUTES);
        let (noun, limit) = match () {
            () if self.fault.is_some() || self.expected.essential.is_none() => return,
            () if self.current.len() > attributes => ("attributes", attributes),
            () if self.added_terms() > limits::MAX_AD_TERMS => ("terms", limits::MAX_AD_TERMS),
            () => return,
        };
        self.fault = Some(format!("its ad has more than the limit of {limit} {noun}"));
    }

    /// Charges the ad being read to its owner, if they have enough left.
    fn charge(&mut self) -> Result<(), String> {
        let excess = self.added_terms().saturating_sub(limits::FREE_TERMS);
        let owners = self.expected.owner.iter().filter(|_| excess > 0);
        let Some(owner) = owners.filter_map(|name| self.get(*name)).next() else {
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
            Some((Name::new(name), value))
        });
        let ad = kept.chain([(Name::new(SET_ASIDE), cause.into())]).collect();
        self.current.iter().for_each(|&index| self.columns[index].clear());
        self.discard();
        self.ads.push(ad);
    }
}
