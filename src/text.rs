//! Lays text out in 80 columns.

use comfy_table::{ContentArrangement, Table, presets};

pub const WIDTH: usize = 80;

/// `1 job`, `2 jobs`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// Names come from users, and must not be able to send a terminal its control codes.
pub fn printable(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { '?' } else { it }).collect()
}

/// A paragraph, wrapped and indented, with its last line ended.
pub fn fit(text: &str, indent: usize) -> String {
    let margin = " ".repeat(indent);
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(&margin)
        .subsequent_indent(&margin)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options) + "\n"
}

/// Columns under a header, each row followed by its notes. Empty if there is no row.
pub fn grid(header: &[&str], rows: impl Iterator<Item = (Vec<String>, Vec<String>)>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH as u16 + 1);
    table.set_header(header);
    let mut notes = Vec::new();
    for (cells, row_notes) in rows {
        // A row may wrap, so a mark in a column of its own shows where each begins.
        table.add_row(cells.iter().map(|cell| printable(cell)).chain([ROW_MARK.to_string()]));
        notes.push(row_notes);
    }
    if notes.is_empty() {
        return String::new();
    }
    table.column_iter_mut().enumerate().for_each(|(at, column)| {
        column.set_padding((0, if at + 1 < header.len() { 2 } else { 0 }));
    });
    let mut notes =
        notes.into_iter().map(|notes| notes.iter().map(|it| fit(it, 4)).collect::<String>());
    let (mut text, mut pending) = (String::new(), String::new());
    for line in table.lines() {
        if line.contains(ROW_MARK) {
            text += &std::mem::replace(&mut pending, notes.next().unwrap_or_default());
        }
        text += line.replace(ROW_MARK, "").trim_end();
        text.push('\n');
    }
    text + &pending
}

/// From Unicode's private use area, so that no name has it.
const ROW_MARK: char = '\u{e000}';
