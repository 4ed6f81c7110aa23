//! Lays text out in 80 columns.

use comfy_table::{ContentArrangement, Table, presets};

pub const WIDTH: usize = 80;

/// Laying out a cell takes time in the square of its length. The longest host name fits.
const MAX_CELL_CHARS: usize = 256;

/// A screenful. No message of ours is as long unless it quotes someone's text.
const MAX_PARAGRAPH_CHARS: usize = 2000;

/// `1 job`, `2 jobs`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// `12,345`.
pub fn grouped(number: impl ToString) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// A wait in one unit, so that a column of them can be compared at a glance.
pub fn span(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{seconds:.0} s"),
        ..6000.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} d", seconds / 86_400.0),
    }
}

/// `12,345 jobs`.
pub fn grouped_count(number: u64, noun: &str) -> String {
    count(number, noun).replacen(&number.to_string(), &grouped(number), 1)
}

/// A forecast, which is seldom right to within a half, and so has no more digits than that.
pub fn about(seconds: u64) -> String {
    let round = |unit: u64| (seconds + unit / 2) / unit;
    match seconds {
        ..45 => "under a minute".to_owned(),
        45..90 => "about a minute".to_owned(),
        90..570 => format!("about {} min", round(60)),
        570..3300 => format!("about {} min", 10 * round(600)),
        3300..5400 => "about an hour".to_owned(),
        5400..129_600 => format!("about {} hours", round(3600)),
        _ => format!("about {} days", seconds.saturating_add(43_200) / 86_400),
    }
}

/// With a full stop, and a capital unless its first word may be a name.
pub fn sentence(words: &str) -> String {
    const OPENINGS: &str = "a all both it its no only room the this";
    let first = words.split(' ').next().unwrap_or_default();
    match OPENINGS.split(' ').any(|it| it == first) {
        true => format!("{}{}.", words[..1].to_uppercase(), &words[1..]),
        false => format!("{words}."),
    }
}

/// Names come from users, and must not be able to send a terminal its control codes, turn the
/// text around them about, or break a line.
pub fn printable(text: &str) -> String {
    let steers = |it: char| {
        it.is_control()
            || matches!(it, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
            || matches!(it, '\u{2066}'..='\u{2069}' | ROW_MARK)
    };
    text.chars().map(|it| if steers(it) { '?' } else { it }).collect()
}

/// As [`printable`], cut to so many characters with `...` for the rest.
pub fn brief(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}

pub fn cell(text: &str) -> String {
    brief(text, MAX_CELL_CHARS)
}

pub fn paragraph(text: &str) -> String {
    brief(text, MAX_PARAGRAPH_CHARS)
}

/// A paragraph, wrapped and indented, with its last line ended.
pub fn fit(text: &str, indent: usize) -> String {
    let margin = " ".repeat(indent);
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(&margin)
        .subsequent_indent(&margin)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&paragraph(text), options) + "\n"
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
        table.add_row(cells.iter().map(|it| cell(it)).chain([ROW_MARK.to_string()]));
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

/// From Unicode's private use area. [`printable`] takes it out of the cells.
const ROW_MARK: char = '\u{e000}';

#[cfg(test)]
mod tests {
    use super::*;

    fn one_row(cell: &str) -> String {
        grid(&["USER"], [(vec![cell.to_owned()], vec![cell.to_owned()])].into_iter())
    }

    #[test]
    fn a_cell_and_a_note_of_a_megabyte_are_cut() {
        let text = one_row(&"g".repeat(1 << 20));
        assert_eq!(text.matches('g').count(), MAX_CELL_CHARS + MAX_PARAGRAPH_CHARS);
        assert_eq!(text.matches('.').count(), 6);
    }

    #[test]
    fn a_forecast_has_no_more_digits_than_it_is_good_for() {
        let said = [29, 61, 400, 3156, 3400, 40_000, 200_000].map(about).join(", ");
        let rounded = "under a minute, about a minute, about 7 min, about 50 min, about an hour, \
                       about 11 hours, about 2 days";
        assert_eq!(said, rounded);
    }

    #[test]
    fn control_and_direction_characters_stay_text() {
        let name = "a\u{1b}[2J\u{9b}b\u{202e}c\u{2067}d\u{2028}e\u{e000}é";
        assert_eq!(one_row(name), "USER\na?[2J?b?c?d?e?é\n    a?[2J?b?c?d?e?é\n");
    }
}
