//! The page's charts. A strategy's name is the CSS class that gives its colour.

use maud::{Markup, html};

use super::words::{counted, percent, title};
use crate::report::plot::{Axis, Plot, WIDTH, legend};
use crate::sim::{Comparison, Run, Sample, Strategy};
use crate::text::span;

fn range(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, 0.0), |(low, high), value| (low.min(value), high.max(value)))
}

fn key(runs: &[&Run]) -> Markup {
    legend(runs.iter().map(|run| (run.strategy.to_string(), title(run))))
}

/// Every run: large jobs' wait against idle cores.
pub fn trade_off(comparison: &Comparison) -> Markup {
    let place = |run: &Run| ((1.0 - run.core_use) * 100.0, run.wait.large.mean_s);
    let runs = &comparison.runs;
    let (left, right) = range(runs.iter().map(|run| place(run).0));
    // A few wasteful settings would squeeze all the others into a corner.
    let ours = runs.iter().filter(|run| run.strategy <= Strategy::Slotwright);
    let reach = (range(ours.map(|run| place(run).0)).1 - left).max(2.0);
    let right = right.min(left + 4.0 * reach);
    let (shown, beyond): (Vec<&Run>, Vec<_>) = runs.iter().partition(|run| place(run).0 <= right);
    let (low, high) = range(shown.iter().map(|run| place(run).1));
    let plot = Plot {
        x: Axis::linear("Idle cores, as a share of the pool", left, right, "%"),
        y: Axis::waits("Mean wait of large jobs (logarithmic)", low * 0.9, high * 1.1),
        height: 420.0,
    };
    let named = featured(comparison);
    let mut knob: Vec<_> = runs.iter().filter(|run| run.strategy == Strategy::Slotwright).collect();
    knob.sort_by(|a, b| b.core_use.total_cmp(&a.core_use));
    let mut strategies: Vec<_> = runs.iter().map(|run| run.strategy.to_string()).collect();
    strategies.dedup();
    let marks = html! {
        polyline.line.slotwright points=(plot.points(knob.into_iter().map(place))) {}
        @for run in shown.iter().rev() {
            @let (x, y) = (plot.across(place(run).0), plot.down(place(run).1));
            @let is_named = named.iter().any(|it| std::ptr::eq(*it, *run));
            circle class={ "dot " (run.strategy) @if !is_named { " faint" } }
                cx=(x) cy=(y) r=(if is_named { 7 } else { 5 }) {
                title { (title(run)) ": " (span(place(run).1)) ", core use " (percent(run.core_use)) }
            }
        }
        @for run in &named {
            @let (x, y) = (plot.across(place(run).0), plot.down(place(run).1));
            @let (shift, anchor) = if x > WIDTH * 0.7 { (-11.0, "end") } else { (11.0, "start") };
            text class={ "name " (run.strategy) } x=(x + shift) y=(y - 7.0) text-anchor=(anchor) {
                (title(run))
            }
        }
    };
    html! {
        (legend(strategies.into_iter().map(|name| (name.clone(), name))))
        (plot.draw(marks))
        @if !beyond.is_empty() {
            p.note {
                "Off the right edge, and among every run below: " (counted(beyond.len(), "run"))
                " with still more idle cores."
            }
        }
    }
}

/// Doing nothing, the best rival and Slotwright, where each was run.
pub fn featured(comparison: &Comparison) -> Vec<&Run> {
    let (nothing, ours) = (comparison.run(Strategy::None), comparison.run(Strategy::Slotwright));
    let runs: Vec<_> = [nothing, comparison.best_rival(), ours].into_iter().flatten().collect();
    if runs.is_empty() { comparison.main_runs().into_iter().take(1).collect() } else { runs }
}

pub fn wait_by_size(runs: &[&Run]) -> Markup {
    const LABELS: f64 = 190.0;
    const BAR: f64 = 17.0;
    let Some(first) = runs.first() else { return html! {} };
    let sizes = &first.wait.by_size;
    let waits = runs.iter().flat_map(|run| &run.wait.by_size);
    let longest = range(waits.map(|size| size.wait.mean_s)).1.max(1.0);
    let row = BAR * runs.len().max(2) as f64 + 16.0;
    html! {
        (key(runs))
        svg viewBox={ "0 0 " (WIDTH) " " (row * sizes.len() as f64) } role="img"
            aria-label="Mean wait by job size" {
            @for (index, size) in sizes.iter().enumerate() {
                @let top = row * index as f64;
                text.axis x=(LABELS - 14.0) y=(top + 14.0) text-anchor="end" { (size.size) }
                text x=(LABELS - 14.0) y=(top + 31.0) text-anchor="end" {
                    (counted(size.wait.jobs, "job"))
                }
                @for (line, run) in runs.iter().enumerate() {
                    @let wait = run.wait.by_size[index].wait.mean_s;
                    @let width = (wait / longest * (WIDTH - LABELS - 70.0)).round().max(2.0);
                    @let y = top + BAR * line as f64;
                    rect class=(run.strategy) x=(LABELS) y=(y + 2.0) width=(width) height=(BAR - 3.0) rx="2" {}
                    text x=(LABELS + width + 6.0) y=(y + 13.0) { (span(wait)) }
                }
            }
        }
    }
}

/// The axis of time for a run's samples, and each one's place on it.
fn timeline(samples: &[Sample]) -> (Axis, Vec<f64>) {
    let seconds = |sample: &Sample| sample.at.since(samples[0].at).as_secs_f64();
    let length = samples.last().map_or(0.0, seconds);
    let (unit, name) = match length {
        ..10_800.0 => (60.0, "Minutes"),
        ..259_200.0 => (3600.0, "Hours"),
        _ => (86_400.0, "Days"),
    };
    let axis = Axis::linear(&format!("{name} since the first submission"), 0.0, length / unit, "");
    (axis, samples.iter().map(|sample| seconds(sample) / unit).collect())
}

/// One figure of each run, over time.
pub fn over_time(runs: &[&Run], what: &str, value: impl Fn(&Sample) -> f64) -> Markup {
    let Some(first) = runs.first() else { return html! {} };
    let (x, times) = timeline(&first.samples);
    let highest = range(runs.iter().flat_map(|run| &run.samples).map(&value)).1;
    let plot = Plot { x, y: Axis::linear(what, 0.0, highest.max(5.0), ""), height: 230.0 };
    html! {
        (key(runs))
        (plot.draw(html! {
            @for run in runs {
                @let values = times.iter().copied().zip(run.samples.iter().map(&value));
                polyline class={ "line " (run.strategy) } points=(plot.points(values)) {}
            }
        }))
    }
}

/// How each run divides the pool among sizes of slot, the largest at the bottom.
pub fn layouts(comparison: &Comparison, runs: &[&Run]) -> Markup {
    let (labels, whole) = (&comparison.bands.labels, comparison.pool.total);
    // Whichever of cores and memory tells the sizes of slot apart the more.
    let all = || runs.iter().flat_map(|run| &run.samples).flat_map(|sample| sample.slots.keys());
    let spread = |resource: usize| {
        let (low, high) = range(all().map(|size| size.amounts()[resource] as f64));
        high / low
    };
    let (resource, name) = if spread(1) > spread(0) { (1, "memory") } else { (0, "cores") };
    let from_band = |sample: &Sample, band: usize| {
        let slots = sample.slots.iter().filter(|(size, _)| comparison.bands.of(**size) >= band);
        let amount: u64 = slots.map(|(size, count)| (*size * *count).amounts()[resource]).sum();
        amount as f64 * 100.0 / whole.amounts()[resource] as f64
    };
    // The smallest size has most of the pool, and would flatten the others.
    let least = usize::from(labels.len() > 1);
    let samples = runs.iter().flat_map(|run| &run.samples);
    let highest = range(samples.map(|sample| from_band(sample, least))).1.max(1.0);
    html! {
        (legend(labels.iter().enumerate().skip(least).map(|(band, label)| (format!("band{band}"), label.clone()))))
        @for run in runs {
            @let (x, times) = timeline(&run.samples);
            @let what = format!("{}: share of the pool's {name} in slots of each size", title(run));
            @let plot = Plot { x, y: Axis::linear(&what, 0.0, highest, "%"), height: 200.0 };
            (plot.draw(html! {
                @for band in least..labels.len() {
                    @let tops = times.iter().zip(&run.samples).map(|(at, it)| (*at, from_band(it, band)));
                    @let floor = [times.last(), times.first()].into_iter().flatten().map(|at| (*at, 0.0));
                    polygon class={ "band" (band) } points=(plot.points(tops.chain(floor))) {}
                }
            }))
        }
    }
}
