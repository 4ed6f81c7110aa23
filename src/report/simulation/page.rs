//! The report: one HTML file, with no script and nothing fetched.

use maud::{Markup, html};

use super::charts;
use super::table::{self, Table};
use super::words::{alarms, headline, percent, setting, verdict};
use crate::report::document;
use crate::sim::{Comparison, Run, Strategy};
use crate::text::{grouped, span};

/// `trace` is the name of the workload.
pub fn page(comparison: &Comparison, trace: &str) -> String {
    let featured = charts::featured(comparison);
    let (main, all) = (comparison.main_runs(), Vec::from_iter(&comparison.runs));
    let any_large = comparison.trace.large_jobs > 0;
    let page = html! {
        p.eyebrow { "Slotwright " (env!("CARGO_PKG_VERSION")) " · a simulated replay of " (trace) }
        h1 { (headline(comparison).as_deref().unwrap_or("How each strategy serves this workload")) }
        p { (verdict(comparison).join(" ")) }
        @for alarm in alarms(comparison) { p.alarm { (alarm) } }
        (cards(comparison))
        section {
            h2 { "The main runs" }
            (grid(table::waits(&main), &featured))
            (grid(table::ratios(&main), &featured))
            (grid(table::groups(comparison, &featured), &[]))
        }
        @if any_large {
            section {
                h2 { "Waiting time against idle cores" }
                p {
                    "Making room for a large job leaves cores idle for a while. Each dot is \
                     one strategy at one setting. Lower and further left is better."
                }
                (charts::trade_off(comparison))
            }
        }
        section {
            h2 { "Who waits" }
            p { "The mean wait for each size of job." }
            (charts::wait_by_size(&featured))
        }
        @if any_large {
            section {
                h2 { "The queue over time" }
                (charts::over_time(&featured, "Large jobs waiting", |it| it.large_waiting as f64))
            }
        }
        section {
            h2 { "Layouts over time" }
            p { "The room given to each size of slot above the smallest." }
            (charts::layouts(comparison, &featured))
            (charts::over_time(&featured, "Nodes draining, closed or holding room", |it| {
                it.making_room.into()
            }))
        }
        section { details {
            summary { "Every run. Point at a row for its settings in full." }
            (grid(table::waits(&all), &featured))
        } }
        section { h2 { "What was simulated" } (method(comparison)) }
    };
    document(&format!("Slotwright: {trace}"), page)
}

fn cards(comparison: &Comparison) -> Markup {
    let Some(ours) = comparison.run(Strategy::Slotwright) else { return html! {} };
    let card = |name: &str, figure: fn(&Run) -> String| {
        let nothing = comparison.run(Strategy::None).map(figure);
        html! { div.card { (name) b { (figure(ours)) } @if let Some(was) = nothing { (was) " with nothing" } } }
    };
    html! {
        div.cards {
            (card("Large jobs' mean wait", |run| span(run.wait.large.mean_s)))
            (card("Small jobs' mean wait", |run| span(run.wait.small.mean_s)))
            (card("Mean over users", |run| span(run.wait.per_user_mean_s)))
            (card("Longest wait", |run| span(run.wait.max_s.into())))
            (card("Cores in use", |run| percent(run.core_use)))
            (card("Jobs evicted", |run| grouped(run.counts.evictions)))
        }
    }
}

fn grid(Table { headings, rows, key }: Table<'_>, featured: &[&Run]) -> Markup {
    html! {
        @if !rows.is_empty() {
            table {
                thead { tr { @for heading in headings { th { (heading) } } } }
                tbody {
                    @for (run, cells) in rows {
                        @let is_featured = featured.iter().any(|it| std::ptr::eq(*it, run));
                        tr.featured[is_featured] title=(run.settings) {
                            @let is_first = cells[0].starts_with(&run.strategy.to_string());
                            td { @if is_first { i class=(run.strategy) {} } (cells[0]) }
                            @for cell in &cells[1..] { td { (cell) } }
                        }
                    }
                }
            }
            p.note { (key) }
        }
    }
}

fn method(comparison: &Comparison) -> Markup {
    let ran = |strategy| comparison.run(strategy).is_some();
    html! {
        ul {
            @for line in setting(comparison) { li { (line) } }
            li {
                "The pool negotiates in fair-share order, reuses claims and prefers the slot that \
                 fits best. The charts over time are of the trace as it is. Jobs match by size alone, and run for as long as they did in the trace."
            }
            li {
                "Slotwright's real controller steers it, and sees neither run times nor jobs still \
                 to come. Its urgency is the one knob: a higher one spends more idle cores to \
                 shorten waits."
            }
            @if ran(Strategy::Defrag) {
                li {
                    "condor_defrag is named by its drains an hour, its most at once, and the free \
                     cores and memory that make a node whole. Its drains let every job finish. \
                     One that \"keeps\" looks every minute and keeps a drained node for large jobs \
                     for two cycles; one that \"fills\" also lets short jobs in while it drains."
                }
            }
            @if ran(Strategy::QueueDrain) {
                li { "queue-drain is a script that drains nodes until the oldest large job fits." }
            }
            @if ran(Strategy::Greedy) { li { "greedy is Slotwright without its solver." } }
            @if ran(Strategy::Recorded) {
                li { "recorded is what the trace says happened, under the site's own scheduler." }
            }
            @if ran(Strategy::Counter) {
                li { "The counter script closes more nodes while more multi-core jobs are idle." }
            }
            @if ran(Strategy::BestFixed) {
                li {
                    "Fixed layouts were searched for with the whole trace in hand, and only the \
                     best are shown. Reserved slots refuse the jobs that fit the commonest type."
                }
            }
            li {
                "Core use runs from the first submission to the last. A job that a strategy never \
                 starts waits until the last start in any run."
            }
        }
    }
}
