//! The tables that the terminal and the page share, and the terminal's 80 columns.

use super::words::{alarms, headline, percent, setting, title, verdict};
use crate::sim::{Comparison, Estimate, Ratios, Run};
use crate::text::span;
use crate::text::{fit, grid};

pub(super) struct Table<'a> {
    pub headings: Vec<&'static str>,
    /// Each row's run, and its cells.
    pub rows: Vec<(&'a Run, Vec<String>)>,
    /// What the columns mean.
    pub key: &'static str,
}

pub(super) fn waits<'a>(runs: &[&'a Run]) -> Table<'a> {
    let cells = |run: &Run| {
        let wait = &run.wait;
        let mean = |jobs, seconds| if jobs == 0 { "-".to_owned() } else { span(seconds) };
        vec![
            title(run),
            percent(run.core_use),
            mean(wait.large.jobs, wait.large.mean_s),
            mean(wait.small.jobs, wait.small.mean_s),
            span(wait.all.mean_s),
            span(wait.per_user_mean_s),
            span(wait.max_s.into()),
        ]
    };
    Table {
        headings: vec!["STRATEGY", "USE", "LARGE", "SMALL", "ALL", "USERS", "LONGEST"],
        rows: runs.iter().map(|run| (*run, cells(run))).collect(),
        key: "USE is core use. LARGE, SMALL and ALL are those jobs' mean waits. USERS is the mean \
              of each user's mean wait, and LONGEST is the longest wait of any job.",
    }
}

/// It has no row unless there are replicas. Each run has one for its ratios, and one for their
/// intervals.
pub(super) fn ratios<'a>(runs: &[&'a Run]) -> Table<'a> {
    let mut rows = Vec::new();
    for run in runs.iter().filter(|run| run.replicas.len() > 1) {
        let Some(Ratios { large, small, all, per_user, max, .. }) = &run.against_none else {
            continue;
        };
        let row = |first: String, cell: fn(&Estimate) -> String| {
            (
                *run,
                [first].into_iter().chain([large, small, all, per_user, max].map(cell)).collect(),
            )
        };
        rows.push(row(run.strategy.to_string(), |it| ratio(it.mean)));
        rows.push(row(run.label.clone(), |it| interval(it).unwrap_or_default()));
    }
    Table {
        headings: vec!["AGAINST NONE", "LARGE", "SMALL", "ALL", "USERS", "LONGEST"],
        rows,
        key: "Each wait as a multiple of the same replica's with none, and under it the 95% \
              interval. One that includes 1 is within the noise.",
    }
}

pub(super) fn ratio(value: f64) -> String {
    let decimals = match value {
        ..0.01 => 3,
        ..10.0 => 2,
        ..100.0 => 1,
        ..1e4 => 0,
        _ => return ">9999".to_owned(),
    };
    format!("{value:.decimals$}")
}

fn interval(estimate: &Estimate) -> Option<String> {
    estimate.interval.map(|(low, high)| format!("{}-{}", ratio(low), ratio(high)))
}

/// It has no row unless the negotiator has groups.
pub(super) fn groups<'a>(comparison: &Comparison, runs: &[&'a Run]) -> Table<'a> {
    let mut rows = Vec::new();
    for run in runs {
        for (at, group) in run.groups.iter().enumerate() {
            let backlog = group.backlog_s / comparison.trace.span_s.max(1) as f64;
            let held = (group.backlog_s > 0.0).then(|| format!("{:.1}", group.held_cores));
            let cells = vec![
                if at == 0 { title(run) } else { String::new() },
                group.name.clone(),
                format!("{:.1}", group.quota_cores),
                held.unwrap_or_else(|| "-".to_owned()),
                format!("{:.0}%", backlog.min(1.0) * 100.0),
            ];
            rows.push((*run, cells));
        }
    }
    Table {
        headings: vec!["STRATEGY", "GROUP", "QUOTA", "HELD", "BACKLOG"],
        rows,
        key: "QUOTA is in cores. HELD is the mean of the cores that the group and its subgroups \
              held while they had idle jobs, and BACKLOG is how much of the time they had.",
    }
}

pub fn table(comparison: &Comparison, all_runs: bool) -> String {
    let prose = |lines: Vec<String>| lines.iter().map(|line| fit(line, 0)).collect::<String>();
    let runs = if all_runs { comparison.runs.iter().collect() } else { comparison.main_runs() };
    let mut parts = vec![prose(setting(comparison))];
    let featured = super::charts::featured(comparison);
    for table in [waits(&runs), ratios(&runs), groups(comparison, &featured)] {
        if !table.rows.is_empty() {
            let rows = table.rows.into_iter().map(|(_, cells)| (cells, Vec::new()));
            parts.extend([grid(&table.headings, rows), fit(table.key, 0)]);
        }
    }
    if runs.len() < comparison.runs.len() {
        parts
            .push(fit("Only each rival's best settings are shown; --all-runs prints them all.", 0));
    }
    let headline = headline(comparison).map(|it| it + ".").into_iter().collect();
    parts.push(prose([headline, verdict(comparison), alarms(comparison)].concat()));
    parts.join("\n").trim_end().to_owned()
}
