//! Asks a question of many ads at once, at the cost of its distinct answers.
//!
//! Ads that agree on what a question reads are asked once. One that only compares a name with some
//! strings, as `Machine != "n7"` does, is put to the ads that have those strings, and to one other.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::partition::Partition;
use crate::classad::{Ad, Expr, Name, Side, Unknown, Value};

/// Its expression reads nothing but `TARGET`'s attributes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Question {
    Holds(Expr),
    Value(Expr),
    /// How the attribute is written, with all that it reads in its own ad.
    Written(Name),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Answer {
    Holds(bool),
    Value(Value),
    Written(Vec<(Name, Expr)>),
    Unknown(Unknown),
}

pub struct Table {
    rows: Arc<Vec<Arc<Ad>>>,
    columns: FxHashMap<Vec<Name>, Rc<Column>>,
}

/// The rows, in cells that agree on some attributes.
struct Column {
    cell_of: Vec<u32>,
    /// The rows in the order of their cells, and where each cell starts and the last ends.
    rows: Vec<u32>,
    starts: Vec<u32>,
    texts: OnceCell<Texts>,
}

/// The cells of a column of one attribute.
#[derive(Default)]
struct Texts {
    /// In lower case, since `==` ignores it.
    by_text: FxHashMap<String, Vec<u32>>,
    others: Vec<u32>,
}

pub struct Answers {
    column: Rc<Column>,
    pub usual: Answer,
    /// By cell, in order.
    unusual: Vec<(u32, Answer)>,
}

impl Question {
    /// What it reads, in order.
    pub fn names(&self) -> Vec<Name> {
        let mut names = match self {
            Self::Written(name) => vec![name.clone()],
            Self::Holds(it) | Self::Value(it) => {
                it.references().into_iter().map(|it| it.1).collect()
            }
        };
        names.sort_by_key(Name::key);
        names
    }

    pub fn terms(&self) -> usize {
        match self {
            Self::Written(_) => 1,
            Self::Holds(it) | Self::Value(it) => it.weight(),
        }
    }
}

/// The attributes `roots`, and all that they read in the same ad.
pub fn written(ad: &Ad, roots: impl IntoIterator<Item = Name>) -> Vec<(Name, Expr)> {
    let (mut pending, mut found) = (Vec::from_iter(roots), Vec::<(Name, Expr)>::new());
    while let Some(name) = pending.pop() {
        if let Some(expr) = ad.get(&name).filter(|_| found.iter().all(|it| it.0 != name)) {
            let own = expr.references().into_iter().filter(|it| it.0 != Side::Target);
            pending.extend(own.map(|(_, name)| name));
            found.push((name, expr.clone()));
        }
    }
    found
}

impl Table {
    pub fn new(rows: Arc<Vec<Arc<Ad>>>) -> Self {
        Self { rows, columns: FxHashMap::default() }
    }

    pub fn forget_unused(&mut self) {
        self.columns.retain(|_, column| Rc::strong_count(column) > 1);
    }

    /// `evaluate` is given an expression and a row. `None` from it gives up the question.
    pub fn ask(
        &mut self,
        question: &Question,
        mut evaluate: impl FnMut(&Expr, usize, &Ad) -> Option<Result<Value, Unknown>>,
    ) -> Option<Answers> {
        let (rows, names) = (&self.rows, question.names());
        let column = self.columns.entry(names.clone());
        let column = column.or_insert_with(|| Rc::new(Column::new(rows, &names))).clone();
        let mut answer = |cell: u32| {
            let row = column.rows_of(cell)[0] as usize;
            let answer = match question {
                Question::Written(name) => Ok(Answer::Written(written(&rows[row], [name.clone()]))),
                Question::Value(it) => evaluate(it, row, &rows[row])?.map(Answer::Value),
                Question::Holds(it) => {
                    evaluate(it, row, &rows[row])?.map(|it| Answer::Holds(it.is_true()))
                }
            };
            Some((cell, answer.unwrap_or_else(Answer::Unknown)))
        };
        let singled_out = match (question, &names[..]) {
            (Question::Holds(it) | Question::Value(it), [name]) => {
                it.compared_texts().map(|texts| column.singled_out(&texts, rows, name))
            }
            _ => None,
        };
        let mut cells = 0..column.cells() as u32;
        let asked = singled_out.unwrap_or_else(|| cells.clone().collect());
        let mut unusual = asked.iter().copied().map(&mut answer).collect::<Option<Vec<_>>>()?;
        let usual = match cells.find(|cell| asked.binary_search(cell).is_err()) {
            Some(other) => answer(other)?.1,
            None => commonest(&unusual),
        };
        unusual.retain(|(_, answer)| *answer != usual);
        unusual.shrink_to_fit();
        Some(Answers { column, usual, unusual })
    }
}

fn commonest(answers: &[(u32, Answer)]) -> Answer {
    let mut counts = FxHashMap::<&Answer, usize>::default();
    answers.iter().for_each(|(_, answer)| *counts.entry(answer).or_default() += 1);
    let most = answers.iter().map(|(_, answer)| answer).max_by_key(|answer| counts[answer]);
    most.cloned().unwrap_or(Answer::Holds(false))
}

impl Column {
    fn new(ads: &[Arc<Ad>], names: &[Name]) -> Self {
        let mut cells = Partition::new(ads.len());
        for name in names {
            cells.split(ads.iter().enumerate().filter_map(|(row, ad)| {
                let value = ad.get(name)?;
                Some((row, (value, (!value.is_literal()).then(|| written(ad, [name.clone()])))))
            }));
        }
        let (cell_of, _) = cells.finish();
        let mut rows = Vec::from_iter(0..ads.len() as u32);
        rows.sort_by_key(|row| cell_of[*row as usize]);
        let lengths = rows.chunk_by(|a, b| cell_of[*a as usize] == cell_of[*b as usize]);
        let mut starts = vec![0];
        lengths.for_each(|cell| starts.push(starts[starts.len() - 1] + cell.len() as u32));
        Self { cell_of, rows, starts, texts: OnceCell::new() }
    }

    fn cells(&self) -> usize {
        self.starts.len() - 1
    }

    fn rows_of(&self, cell: u32) -> &[u32] {
        &self.rows[self.starts[cell as usize] as usize..self.starts[cell as usize + 1] as usize]
    }

    /// The cells, in order, in which the attribute is one of `texts`, or is no string.
    fn singled_out(&self, texts: &[Arc<str>], ads: &[Arc<Ad>], name: &Name) -> Vec<u32> {
        let index = self.texts.get_or_init(|| {
            let mut index = Texts::default();
            for cell in 0..self.cells() as u32 {
                let value =
                    ads[self.rows_of(cell)[0] as usize].get(name).and_then(Expr::as_literal);
                match value.as_ref().and_then(Value::as_str) {
                    Some(it) => {
                        index.by_text.entry(it.to_ascii_lowercase()).or_default().push(cell)
                    }
                    None => index.others.push(cell),
                }
            }
            index
        });
        let equal = texts.iter().filter_map(|text| index.by_text.get(&text.to_ascii_lowercase()));
        let mut cells: Vec<_> = equal.flatten().chain(&index.others).copied().collect();
        cells.sort_unstable();
        cells.dedup();
        cells
    }
}

impl Answers {
    pub fn of(&self, row: usize) -> &Answer {
        let found = self.unusual.binary_search_by_key(&self.column.cell_of[row], |it| it.0);
        found.map_or(&self.usual, |at| &self.unusual[at].1)
    }

    /// Each row that does not give the usual answer.
    pub fn exceptions(&self) -> impl Iterator<Item = (usize, &Answer)> {
        self.unusual.iter().flat_map(|(cell, answer)| {
            self.column.rows_of(*cell).iter().map(move |row| (*row as usize, answer))
        })
    }

    /// Whether it is a clause that holds for all but a few of many values, as one that avoids some
    /// machines does.
    pub fn shuns_few(&self) -> bool {
        /// Of the values, at most one in so many is refused.
        const FEW: usize = 32;
        self.usual == Answer::Holds(true)
            && self.unusual.len() * FEW <= self.column.cells()
            && self.unusual.iter().all(|(_, answer)| *answer == Answer::Holds(false))
    }
}
