//! Neighbouring ads of a dump, stored by attribute.
//!
//! A value is kept once for each run of ads that share it. Numbers and short strings stay text
//! until some ad of the table is asked for that attribute, which for most attributes is never.

use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};

use rustc_hash::FxHashMap;

use super::cells::{Cell, Cells, nth, unpack};
use super::{Ad, Expr, Key, Name, Value};

/// A set of a table's rows, with one bit for each.
pub type Rows = u128;

/// The index of a table divides its columns by so many of the top bits of their keys.
const INDEX_BITS: u32 = 8;

struct Column {
    key: Key,
    name: Name,
    /// The rows that have the attribute, and those of them at which a new value starts.
    present: Rows,
    starts: Rows,
    /// Where its values are in the table's text. A column with a parsed value has them all parsed.
    text: Range<u32>,
    values: OnceLock<Box<[Expr]>>,
}

pub struct Table {
    /// Sorted by key.
    columns: Box<[Column]>,
    /// The first column for each value of a key's top bits.
    index: [u32; (1 << INDEX_BITS) + 1],
    /// The columns in which some value is not written out.
    computed: Box<[usize]>,
    text: Box<[u8]>,
}

fn bucket(key: Key) -> usize {
    (key.0 >> (u64::BITS - INDEX_BITS)) as usize
}

impl Column {
    /// Which of its values `row` has.
    fn place(&self, row: u32) -> Option<usize> {
        let starts = || (self.starts << (Rows::BITS - 1 - row)).count_ones() as usize;
        (self.present >> row & 1 == 1).then(|| starts() - 1)
    }
}

impl Table {
    fn text(&self, column: &Column) -> &[u8] {
        &self.text[column.text.start as usize..column.text.end as usize]
    }

    fn value<'a>(&'a self, column: &'a Column, row: u32) -> Option<&'a Expr> {
        let place = column.place(row)?;
        let all = || unpack(self.text(column), Vec::new(), column.starts.count_ones() as usize);
        column.values.get_or_init(all).get(place)
    }

    /// As `value`, but it parses nothing. `buffer` may be used for it.
    fn cell<'a>(&'a self, column: &Column, row: u32, buffer: &'a mut Vec<u8>) -> Option<Cell<'a>> {
        let place = column.place(row)?;
        if column.text.is_empty() {
            return column.values.get()?.get(place).cloned().map(Cell::Parsed);
        }
        nth(self.text(column), place, buffer).map(Cell::Plain)
    }

    fn expressions(&self, row: u32) -> impl Iterator<Item = (&Name, &Expr)> {
        self.computed.iter().filter_map(move |&at| {
            let column = &self.columns[at];
            Some((&column.name, self.value(column, row).filter(|expr| !expr.is_literal())?))
        })
    }

    /// As [`Ad::survey`], for the ads in `rows`.
    pub fn survey<'a>(&'a self, rows: Rows, mut visit: impl FnMut(&'a Name, &'a Expr)) {
        static UNREAD: LazyLock<Expr> = LazyLock::new(|| Value::Undefined.into());
        for column in self.columns.iter().filter(|column| column.present & rows != 0) {
            if column.values.get().is_none() {
                visit(&column.name, &UNREAD);
                continue;
            }
            let (mut left, mut last) = (column.present & rows, None);
            while left != 0 {
                let value = self.value(column, left.trailing_zeros());
                value.into_iter().filter(|_| value != last).for_each(|it| visit(&column.name, it));
                last = value;
                // On to the next row that may have another value.
                let later = column.starts & !(left ^ (left - 1));
                left &= later | later.wrapping_neg();
            }
        }
    }
}

/// One ad of a table.
#[derive(Clone)]
pub struct Row {
    pub table: Arc<Table>,
    pub number: u32,
    /// The table's first ad that differs from this one only in values that are written out.
    pub like: Option<Arc<Ad>>,
}

impl Row {
    pub fn get(&self, key: Key) -> Option<&Expr> {
        let Table { columns, index, .. } = &*self.table;
        let near = &columns[index[bucket(key)] as usize..index[bucket(key) + 1] as usize];
        let at = near.binary_search_by_key(&key, |column| column.key).ok()?;
        self.table.value(&near[at], self.number)
    }

    /// In the order of their keys.
    pub fn attributes(&self) -> impl Iterator<Item = (&Name, &Expr)> {
        (self.table.columns.iter())
            .filter_map(|column| Some((&column.name, self.table.value(column, self.number)?)))
    }

    /// Those of the attributes that are not written out. This leaves the others unparsed.
    pub fn expressions(&self) -> impl Iterator<Item = (&Name, &Expr)> {
        self.table.expressions(self.number)
    }
}

/// The same ads, in tables that have no others.
pub fn repack<'a>(rows: impl Iterator<Item = &'a Row>) -> Vec<Ad> {
    let (mut ads, mut draft) = (Vec::new(), Draft::default());
    let (mut places, mut buffer) = (FxHashMap::default(), Vec::new());
    for Row { table, number, .. } in rows {
        let mut attributes = 0;
        for column in &table.columns {
            let Some(cell) = table.cell(column, *number, &mut buffer) else { continue };
            let place =
                *places.entry(column.key).or_insert_with(|| draft.add_column(column.name.clone()));
            if draft.columns[place].cells.ends_with(&cell) {
                draft.repeat(place);
            } else {
                draft.set(place, cell);
            }
            attributes += 1;
        }
        if draft.end_row(attributes) {
            ads.extend(std::mem::take(&mut draft).into_ads());
            places.clear();
        }
    }
    ads.extend(draft.into_ads());
    ads
}

struct DraftColumn {
    name: Name,
    present: Rows,
    starts: Rows,
    cells: Cells,
}

/// A table that is being filled, a row at a time.
#[derive(Default)]
pub struct Draft {
    columns: Vec<DraftColumn>,
    rows: u32,
    bytes: usize,
}

impl Draft {
    /// Returns the new column's place. The row being filled must [`Draft::set`] it.
    pub fn add_column(&mut self, name: Name) -> usize {
        self.columns.push(DraftColumn { name, present: 0, starts: 0, cells: Cells::default() });
        self.columns.len() - 1
    }

    /// Gives the row being filled the value that the column had last.
    pub fn repeat(&mut self, place: usize) {
        self.columns[place].present |= 1 << self.rows;
    }

    pub fn set(&mut self, place: usize, cell: Cell) {
        /// Keeps a table's text within the reach of its offsets, even where ads have no limit.
        const MAX_TEXT_BYTES: usize = 1 << 30;
        self.repeat(place);
        let column = &mut self.columns[place];
        column.starts |= 1 << self.rows;
        let before = column.cells.text.len();
        column.cells.push(if self.bytes < MAX_TEXT_BYTES {
            cell
        } else {
            Cell::Parsed(cell.expr())
        });
        self.bytes += column.cells.text.len() - before;
    }

    /// Ends a row of so many `attributes`, and says whether the table should end with it.
    pub fn end_row(&mut self, attributes: usize) -> bool {
        /// Ads of one kind differ by fewer. With many more, going through an ad would mostly be
        /// going past the attributes of others.
        const MAX_UNSHARED_COLUMNS: usize = 500;
        self.rows += 1;
        self.rows == Rows::BITS || self.columns.len() > 2 * attributes + MAX_UNSHARED_COLUMNS
    }

    pub fn into_ads(mut self) -> Vec<Ad> {
        self.columns.sort_unstable_by_key(|column| column.name.key());
        let (mut text, mut computed) = (Vec::with_capacity(self.bytes), Vec::new());
        let mut index = [0; _];
        // The rows whose expressions may not be those of the row before.
        let mut unlike: Rows = 1;
        let finish = |(at, draft): (usize, DraftColumn)| {
            let DraftColumn { name, present, starts, cells } = draft;
            let (key, start, mut values) = (name.key(), text.len() as u32, OnceLock::new());
            index[bucket(key) + 1] = at as u32 + 1;
            if !cells.parsed.iter().all(Expr::is_literal) {
                computed.push(at);
                unlike |= starts | (present ^ (present << 1));
            }
            if cells.parsed.is_empty() {
                text.extend_from_slice(&cells.text);
            } else {
                values = unpack(&cells.text, cells.parsed, starts.count_ones() as usize).into();
            }
            Column { key, name, present, starts, text: start..text.len() as u32, values }
        };
        let columns = self.columns.into_iter().enumerate().map(finish).collect();
        (1..index.len()).for_each(|at| index[at] = index[at].max(index[at - 1]));
        let (computed, text) = (computed.into(), text.into());
        let table = Arc::new(Table { columns, index, computed, text });

        let ad = |number, like| Ad::from(Row { table: table.clone(), number, like });
        let (mut firsts, mut like) = (FxHashMap::<Vec<_>, _>::default(), None);
        let row = |number| {
            if unlike >> number & 1 == 1 {
                let first = firsts.entry(table.expressions(number).collect());
                like = Some(first.or_insert_with(|| Arc::new(ad(number, None))).clone());
            }
            ad(number, like.clone())
        };
        (0..self.rows).map(row).collect()
    }
}
