//! The sentences and figures that the table and the page share.

use super::table::ratio;
use crate::sim::{Caveat, Comparison, LEEWAY, Run, Skip, Strategy};
use crate::text::{grouped, grouped_count, span};

pub fn counted(count: usize, noun: &str) -> String {
    grouped_count(count as u64, noun)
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
    if comparison.replicas > 1 {
        lines.push(format!(
            "Means of {} replicas: the trace as it is, and with each user's jobs put off by up to {}.",
            comparison.replicas,
            span(comparison.shift_s as f64),
        ));
    }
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

/// What Slotwright does for large jobs, at what cost to small ones, and how sure that is, with no full stop.
pub fn headline(comparison: &Comparison) -> Option<String> {
    let ratios = comparison.run(Strategy::Slotwright)?.against_none.as_ref()?;
    let (large, small) = (ratios.large.mean, ratios.small);
    if comparison.trace.large_jobs == 0 {
        return None;
    }
    let has = |caveat| comparison.caveats.contains(&caveat);
    let mut line = match large {
        _ if has(Caveat::WithinNoise) => {
            "Slotwright's effect on large jobs' wait is within the noise".to_owned()
        }
        ..0.98 => {
            format!("Slotwright would cut large jobs' wait by {}%", ((1.0 - large) * 100.0).floor())
        }
        ..=1.02 => "Slotwright would change little for large jobs".to_owned(),
        _ => format!("Slotwright would add {:.0}% to large jobs' wait", (large - 1.0) * 100.0),
    };
    if small.mean > 1.02 && !small.is_within_noise() {
        line += &format!(", and small jobs would wait {} times as long", ratio(small.mean));
    }
    if has(Caveat::OneReplica) {
        line += ", in this one run";
    }
    if has(Caveat::FewJobs) {
        line += "; this rests on few jobs";
    }
    Some(line)
}

/// The reason for each of the headline's caveats.
fn caveats(comparison: &Comparison, ours: &Run) -> Vec<String> {
    let interval = ours.against_none.as_ref().and_then(|ratios| ratios.large.interval);
    let (low, high) = interval.unwrap_or_default();
    let reason = |caveat: &Caveat| match caveat {
        Caveat::OneReplica => {
            "One run can be far from the typical; --replicas 6 measures the noise.".to_owned()
        }
        Caveat::WithinNoise => format!(
            "Large jobs could wait from {} to {} times as long; more replicas would narrow that.",
            ratio(low),
            ratio(high)
        ),
        Caveat::FewJobs => format!(
            "Four fifths of the large jobs' wait is that of {}.",
            counted(comparison.telling_jobs(), "job")
        ),
    };
    comparison.caveats.iter().map(reason).collect()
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
            "With Slotwright, large jobs wait {} on average, against {} with nothing, and \
             small jobs {} against {}. Core use is {:.2} points {}.",
            large(ours),
            large(nothing),
            span(ours.wait.small.mean_s),
            span(nothing.wait.small.mean_s),
            cost.abs(),
            if cost < 0.0 { "higher" } else { "lower" },
        ));
    }
    lines.extend(caveats(comparison, ours));
    let thrifty = format!("idles no more cores (within {} points)", LEEWAY * 100.0);
    if let Some(rival) = comparison.best_rival() {
        lines.push(format!(
            "The best rival that {thrifty} gives large jobs {} and small jobs {}: {}.",
            large(rival),
            span(rival.wait.small.mean_s),
            title(rival)
        ));
    } else if comparison.runs.iter().any(|run| run.strategy.is_rival()) {
        lines.push(format!("No rival {thrifty}."));
    }
    lines
}

/// Whatever went wrong in a run, which should be nothing. Jobs that never start are common among
/// the rivals' settings, so those are named only for the main runs.
pub fn alarms(comparison: &Comparison) -> Vec<String> {
    let mut lines = Vec::new();
    for run in &comparison.runs {
        let faults = [
            (run.counts.evictions, "eviction"),
            (run.counts.overcommits, "over-commit"),
            (run.failed_cycles, "failed cycle"),
        ];
        for (count, noun) in faults.into_iter().filter(|(count, _)| *count > 0) {
            lines.push(format!("{} had {}.", title(run), counted(count as usize, noun)));
        }
    }
    for run in comparison.main_runs().into_iter().filter(|run| run.unstarted > 0) {
        let jobs = counted(run.unstarted.div_ceil(run.replicas.len()), "job");
        lines.push(format!("{} never starts {jobs}.", title(run)));
    }
    lines
}
