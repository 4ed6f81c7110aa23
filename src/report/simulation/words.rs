//! The sentences and figures that the table and the page share.

use crate::sim::{Comparison, LEEWAY, Run, Skip, Strategy};

/// `12,345`.
pub fn grouped(number: impl ToString) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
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

pub fn percent(fraction: f64) -> String {
    format!("{:.2}%", fraction * 100.0)
}

pub fn title(run: &Run) -> String {
    format!("{} {}", run.strategy, run.label).trim_end().to_owned()
}

/// What was replayed, and what was not.
pub fn setting(comparison: &Comparison) -> Vec<String> {
    let Comparison { pool, trace, .. } = comparison;
    let modes: Vec<_> = pool.modes.iter().map(ToString::to_string).collect();
    let mut lines = vec![
        format!(
            "{} over {}, on {} ({}) with {} cores.",
            counted(trace.jobs, "job"),
            span(trace.span_s as f64),
            counted(pool.nodes, "node"),
            modes.join(", "),
            grouped(pool.total.cpus.0),
        ),
        format!(
            "Large jobs ask for at least {} or {}: {} of them.",
            trace.large_from.cpus,
            trace.large_from.memory,
            grouped(trace.large_jobs),
        ),
    ];
    if !pool.slot_types.is_empty() {
        let names: Vec<_> = pool.slot_types.iter().map(|kind| kind.name.as_str()).collect();
        lines.push(format!("Slot types: {}.", names.join(", ")));
    }
    if trace.split > 0 {
        lines.push(format!("Split into pieces that fit a node: {}.", counted(trace.split, "job")));
    }
    for (why, count) in &trace.skipped {
        let hint = *why == Skip::FitsNoNode && trace.split == 0;
        let hint = if hint { " (see --split-wide)" } else { "" };
        lines.push(format!("Left out: {} {}{hint}.", counted(*count, "job"), why.describe()));
    }
    lines
}

/// How Slotwright's first run stands against doing nothing and against the best rival.
pub fn verdict(comparison: &Comparison) -> Vec<String> {
    let Some(ours) = comparison.run(Strategy::Slotwright) else { return Vec::new() };
    let large = |run: &Run| span(run.wait.large.mean_s);
    let mut lines = Vec::new();
    if comparison.trace.large_jobs == 0 {
        return vec!["No job is large, so there is little for any strategy to do.".to_owned()];
    }
    if let Some(nothing) = comparison.run(Strategy::None) {
        let cost = (nothing.core_use - ours.core_use) * 100.0;
        lines.push(format!(
            "With Slotwright, large jobs wait {} on average, against {} with nothing. Core use is \
             {:.2} points {}.",
            large(ours),
            large(nothing),
            cost.abs(),
            if cost < 0.0 { "higher" } else { "lower" },
        ));
    }
    let thrifty = format!("idles no more cores (within {} points)", LEEWAY * 100.0);
    if let Some(rival) = comparison.best_rival() {
        lines.push(format!(
            "The best rival that {thrifty} gives {}: {}.",
            large(rival),
            title(rival)
        ));
    } else if comparison.runs.iter().any(|run| run.strategy > Strategy::Slotwright) {
        lines.push(format!("No rival {thrifty}."));
    }
    lines
}

/// Whatever went wrong in a run, which should be nothing.
pub fn alarms(comparison: &Comparison) -> Vec<String> {
    let of = |run: &Run| {
        let faults = [(run.counts.overcommits, "over-commit"), (run.failed_cycles, "failed cycle")];
        let faults = faults.into_iter().filter(|(count, _)| *count > 0);
        let title = title(run);
        faults.map(move |(count, noun)| format!("{title} had {}.", counted(count as usize, noun)))
    };
    comparison.runs.iter().flat_map(of).collect()
}
