//! The report as one HTML file, with no script and nothing fetched.

use maud::{Markup, html};

use super::{NO_RECORD, Table, Topic, hours, period, sections, time};
use crate::ledger::{Summary, Tally};
use crate::report::document;
use crate::report::plot::{Axis, Plot, legend};
use crate::text::{self, grouped, span};
use crate::units::Time;

const HEIGHT: f64 = 240.0;

/// More marks than this would only be drawn over one another.
const MAX_MARKS: usize = 1500;

/// Its CSS class, its name, and its value in one step.
type Layer = (&'static str, &'static str, fn(&Tally) -> f64);

pub fn page(summary: &Summary) -> String {
    let card = |name: &str, figure: String| html! { div.card { (name) b { (figure) } } };
    let total = summary.total;
    let content = html! {
        p.eyebrow { "Slotwright " (env!("CARGO_PKG_VERSION")) }
        h1 { "What Slotwright did, and what it cost" }
        p { (period(summary).as_deref().unwrap_or(NO_RECORD)) }
        @if summary.from.is_some() {
            div.cards.four {
                (card("Jobs that got room", grouped(total.jobs_served)))
                (card("Their median wait", time(summary.wait.median_s)))
                (card("Core-hours kept idle", hours(total.costs.idle_core_s)))
                (card("Jobs backfilled", grouped(total.jobs_backfilled)))
            }
            @for section in sections(summary) {
                section {
                    h2 { (section.title) }
                    p { (section.sentences.join(" ")) }
                    (charts(section.topic, summary))
                    @for table in &section.tables { (grid(table)) }
                }
            }
        }
    };
    document("Slotwright: report", content)
}

fn grid(table: &Table) -> Markup {
    html! {
        @if !table.rows.is_empty() {
            table.list {
                thead { tr { @for heading in table.header { th { (heading) } } } }
                tbody { @for row in &table.rows { tr { @for cell in row { td { (text::cell(cell)) } } } } }
            }
            @if let Some(rest) = table.rest() { p.note { (rest) } }
        }
    }
}

fn charts(topic: Topic, summary: &Summary) -> Markup {
    fn mean(core_s: u64, tally: &Tally) -> f64 {
        core_s as f64 / tally.costs.watched_s.max(1) as f64
    }
    let per_step = format!("Jobs in each {}", span(summary.step_s as f64).replace(".0", ""));
    let served: Layer = ("slotwright", "got room", |it| it.jobs_served as f64);
    let guests: [Layer; 2] = [
        ("band2", "backfilled", |it| it.jobs_backfilled as f64),
        ("band5", "by priority", |it| it.jobs_passed as f64),
    ];
    let idle: Layer = ("band3", "kept idle", |it| mean(it.costs.idle_core_s, it));
    let stranded: Layer = ("none", "stranded", |it| mean(it.costs.stranded_core_s, it));
    match topic {
        Topic::Served => html! { (bars(summary, &per_step, &[served])) (waits(&summary.waits)) },
        Topic::Reservations => html! {
            (bars(summary, "Cores kept idle, on average", &[idle]))
            (bars(summary, &per_step, &guests))
        },
        Topic::Forecasts => forecasts(&summary.pairs),
        Topic::Stranded => bars(summary, "Cores idle for lack of memory, on average", &[stranded]),
    }
}

/// A stack of the layers for each step. Nothing, if all are zero.
fn bars(summary: &Summary, title: &str, layers: &[Layer]) -> Markup {
    let steps = &summary.series;
    let height = |tally: &Tally, layers: &[Layer]| layers.iter().map(|it| it.2(tally)).sum::<f64>();
    let highest = steps.iter().map(|it| height(&it.tally, layers)).fold(0.0, f64::max);
    let Some((first, last)) = steps.first().zip(steps.last()).filter(|_| highest > 0.0) else {
        return html! {};
    };
    let end = |at: Time| Time(at.0.saturating_add(summary.step_s));
    // At least five, so that the marks are whole numbers.
    let y = Axis::linear(title, 0.0, highest.max(5.0), "");
    let plot = Plot { x: Axis::times(first.at, end(last.at)), y, height: HEIGHT };
    let marks = html! {
        @for step in steps {
            @let (left, right) = (plot.across(step.at.0 as f64), plot.across(end(step.at).0 as f64));
            @for (nth, (class, name, value)) in layers.iter().enumerate() {
                @let [floor, top] = [nth, nth + 1].map(|it| plot.down(height(&step.tally, &layers[..it])));
                rect class=(class) x=(left) y=(top) width=(format!("{:.1}", (right - left) * 0.85))
                    height=(format!("{:.1}", floor - top)) {
                    title { (step.at.format("%b %d %H:%M")) ": " (format!("{:.0}", value(&step.tally))) " " (name) }
                }
            }
        }
    };
    html! {
        @if layers.len() > 1 { (legend(layers.iter().map(|it| (it.0.to_owned(), it.1.to_owned())))) }
        (plot.draw(marks))
    }
}

/// `waits` are ascending.
fn waits(waits: &[u64]) -> Markup {
    let [shortest, .., longest] = *waits else { return html! {} };
    let plot = Plot {
        x: Axis::waits("Wait (logarithmic)", (shortest as f64).max(10.0), longest as f64),
        y: Axis::linear("Jobs that had started by then", 0.0, 100.0, "%"),
        height: HEIGHT,
    };
    let point = |nth: usize| (waits[nth] as f64, 100.0 * (nth + 1) as f64 / waits.len() as f64);
    let shown = (0..waits.len()).step_by(waits.len().div_ceil(MAX_MARKS)).chain([waits.len() - 1]);
    plot.draw(html! { polyline.line.slotwright points=(plot.points(shown.map(point))) {} })
}

fn forecasts(pairs: &[(u64, u64)]) -> Markup {
    let times = || pairs.iter().flat_map(|(forecast, took)| [*forecast, *took]);
    let Some((low, high)) = times().min().zip(times().max()) else { return html! {} };
    let (low, high) = ((low as f64).max(10.0), high as f64);
    let plot = Plot {
        x: Axis::waits("Forecast (logarithmic)", low, high),
        y: Axis::waits("Time until the room was ready", low, high),
        height: 1.6 * HEIGHT,
    };
    let shown = pairs.iter().step_by(pairs.len().div_ceil(MAX_MARKS));
    let marks = html! {
        @for (forecast, took) in shown.clone() {
            circle.spot.slotwright cx=(plot.across(*forecast as f64)) cy=(plot.down(*took as f64)) r="3" {}
        }
        polyline.line.none points=(plot.points([(0.0, 0.0), (f64::MAX, f64::MAX)].into_iter())) {}
    };
    html! {
        (plot.draw(marks))
        p.note {
            "Each dot is a reservation"
            @if shown.len() < pairs.len() { ", of an even sample of " (grouped(shown.len())) }
            ". Those above the line took longer than forecast."
        }
    }
}
