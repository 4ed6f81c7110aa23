//! Finds the table in a CSV file: its separator, its header and the columns that are wanted.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::Fault;
use super::cells::Cell;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down a header may be.
const TITLE_LINES: usize = 100;

pub struct Column {
    /// The first is the documented one. Case, spaces and punctuation are ignored.
    pub names: &'static [&'static str],
    /// What may follow the name in a header, as in `Memory (GB)`.
    pub units: &'static [&'static str],
    pub required: bool,
}

pub struct Sheet<'a, const N: usize> {
    columns: &'a [Column; N],
    /// The lines after the header.
    body: &'a str,
    lines_above: usize,
    separator: u8,
    header: Option<StringRecord>,
    /// For each column, its position and its header's unit.
    places: [Option<(usize, &'static str)>; N],
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    builder.from_reader(text.as_bytes())
}

/// A row that begins with `#N/A` is none.
fn is_comment(first: &str, filled: usize) -> bool {
    first.strip_prefix('#').is_some_and(|rest| filled == 1 || !rest.starts_with(char::is_uppercase))
}

/// Whether the line was cut inside a quoted string. An ad may have a list of attributes in one, as
/// in `AutoClusterAttrs = "RequestCpus,RequestMemory"`, and that is no header.
fn cuts_a_string(record: &StringRecord) -> bool {
    record.iter().any(has_stray_quote)
}

fn has_stray_quote(text: &str) -> bool {
    text.matches('"').count() % 2 == 1
}

impl Column {
    /// The unit, if the heading names this column.
    fn heads(&self, heading: &str) -> Option<&'static str> {
        let plain: String = heading.chars().filter(|c| c.is_alphanumeric()).collect();
        let plain = plain.to_lowercase();
        let mut rests = self.names.iter().filter_map(|name| plain.strip_prefix(name));
        rests.find_map(|rest| [""].iter().chain(self.units).copied().find(|unit| *unit == rest))
    }
}

impl<'a, const N: usize> Sheet<'a, N> {
    /// The table under the first line that names two of the columns. A file that begins with
    /// numbers has the columns in their documented order.
    pub fn find(text: &'a str, columns: &'a [Column; N]) -> Option<Self> {
        let required = columns.iter().filter(|column| column.required).count();
        let mut offset = 0;
        for (above, line) in text.split_inclusive('\n').take(TITLE_LINES).enumerate() {
            for separator in SEPARATORS {
                let Some(Ok(record)) = reader(line, separator).records().next() else { continue };
                if cuts_a_string(&record) {
                    continue;
                }
                let place = |column: &Column| {
                    record.iter().enumerate().find_map(|(at, cell)| Some((at, column.heads(cell)?)))
                };
                let places = columns.each_ref().map(place);
                let numbers = record.iter().take_while(|cell| cell.parse::<f64>().is_ok()).count();
                let (body, lines_above, header, places) = if places.iter().flatten().count() >= 2 {
                    (&text[offset + line.len()..], above + 1, Some(record), places)
                } else if numbers >= required.max(3) && text[..offset].trim().is_empty() {
                    (&text[offset..], above, None, std::array::from_fn(|at| Some((at, ""))))
                } else {
                    continue;
                };
                return Some(Self { columns, body, lines_above, separator, header, places });
            }
            offset += line.len();
        }
        None
    }

    fn check_header(&self) -> Result<(), Fault> {
        let Some(header) = &self.header else { return Ok(()) };
        for column in self.columns {
            let cause = match header.iter().filter(|cell| column.heads(cell).is_some()).count() {
                0 if column.required => "no column",
                0 | 1 => continue,
                _ => "more than one column",
            };
            let cause = format!("the header has {cause} for {}", column.names[0]);
            return Err(Fault::at(self.lines_above, cause));
        }
        Ok(())
    }

    /// Gives `take` each row's cells, in the order of the columns. It skips blank rows, comments
    /// and repeats of the header.
    pub fn for_each(
        &self,
        mut take: impl FnMut([Cell; N]) -> Result<(), String>,
    ) -> Result<(), Fault> {
        self.check_header()?;
        let mut reader = reader(self.body, self.separator);
        let mut row = StringRecord::new();
        while reader.read_record(&mut row).map_err(Fault::whole)? {
            let filled = row.len() - row.iter().rev().take_while(|cell| cell.is_empty()).count();
            let is_blank = filled == 0 || is_comment(&row[0], filled);
            let start = row.position().map_or(0, |position| position.byte() as usize);
            let text = self.body.get(start..reader.position().byte() as usize).unwrap_or_default();
            // A quote that opens a cell takes in every line up to the next quote.
            if text.trim().contains('\n') || (!is_blank && has_stray_quote(text)) {
                return Err(Fault::at(
                    self.line_of(&row),
                    "has a quote that is not closed on this line",
                ));
            }
            if is_blank || self.header.as_ref() == Some(&row) {
                continue;
            }
            let cell = |index: usize| {
                let (at, unit) = self.places[index].unwrap_or((usize::MAX, ""));
                let (text, column) = (row.get(at).unwrap_or(""), self.columns[index].names[0]);
                Cell { text, unit, column, separator: self.separator }
            };
            let width = self.header.as_ref().map_or(N, StringRecord::len);
            // An unquoted `3,500` would shift every cell after it.
            let result = match filled > width {
                true => Err(format!("has {filled} cells, and the table has {width} columns")),
                false => take(std::array::from_fn(cell)),
            };
            result.map_err(|cause| Fault::at(self.line_of(&row), cause))?;
        }
        Ok(())
    }

    /// The reader's own position for a row is that of the blank lines before it.
    fn line_of(&self, row: &StringRecord) -> usize {
        let start = row.position().map_or(0, |position| position.byte() as usize);
        let (before, after) = self.body.as_bytes().split_at(start.min(self.body.len()));
        let blank = after.iter().take_while(|byte| b"\r\n".contains(byte));
        self.lines_above + 1 + before.iter().chain(blank).filter(|byte| **byte == b'\n').count()
    }
}
