//! Every run on one line, in 80 columns.

use super::words::{alarms, grouped, percent, setting, span, title, verdict};
use crate::sim::{Comparison, Run};
use crate::text::{fit, grid};

pub(super) const HEADINGS: [&str; 7] =
    ["STRATEGY", "USE", "LARGE", "P95", "ALL", "STUCK", "EVICTED"];

pub(super) const KEY: &str = "USE is core use. LARGE and P95 are large jobs' mean and 95th percentile \
    wait, and ALL is every job's mean. STUCK jobs never start.";

pub(super) fn cells(run: &Run) -> [String; 7] {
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
    let prose = |lines: Vec<String>| lines.iter().map(|line| fit(line, 0)).collect::<String>();
    let rows = comparison.runs.iter().map(|run| (cells(run).to_vec(), Vec::new()));
    let ending = prose([verdict(comparison), alarms(comparison)].concat());
    let parts = [prose(setting(comparison)), grid(&HEADINGS, rows), fit(KEY, 0), ending];
    parts.join("\n").trim_end().to_owned()
}
