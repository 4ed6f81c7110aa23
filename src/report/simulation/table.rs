//! Every run on one line, in 80 columns.

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};

use super::words::{alarms, grouped, percent, setting, span, title, verdict};
use crate::sim::Comparison;

const WIDTH: u16 = 80;

pub(super) const HEADINGS: [&str; 7] =
    ["strategy", "core use", "large mean", "large p95", "all mean", "never ran", "evicted"];

pub(super) fn cells(run: &crate::sim::Run) -> [String; 7] {
    let large = |seconds| if run.wait.large.jobs == 0 { "-".to_owned() } else { span(seconds) };
    [
        title(run),
        percent(run.core_use),
        large(run.wait.large.mean_s),
        large(run.wait.large.p95_s.into()),
        span(run.wait.all.mean_s),
        grouped(run.unstarted),
        grouped(run.counts.evictions),
    ]
}

pub fn table(comparison: &Comparison) -> String {
    let mut runs = bare();
    runs.set_header(HEADINGS.map(|heading| heading.replace(' ', "\n")));
    runs.add_rows(comparison.runs.iter().map(cells));
    for (index, column) in runs.column_iter_mut().enumerate() {
        column.set_padding((u16::from(index > 0), 0));
        if index > 0 {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    let ending = [verdict(comparison), alarms(comparison)].concat();
    [prose(setting(comparison)), runs.trim_fmt(), prose(ending)].join("\n\n").trim_end().to_owned()
}

fn bare() -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_width(WIDTH);
    table
}

fn prose(lines: Vec<String>) -> String {
    let mut table = bare();
    table.add_rows(lines.into_iter().map(|line| [line]));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 0)));
    table.trim_fmt()
}
