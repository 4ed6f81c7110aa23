//! The page's lists of idle jobs. Those that only wait their turn are in neither.

use std::cmp::Reverse;
use std::time::Duration;

use maud::{Markup, html};

use super::page::{MAX_ROWS, View, more};
use crate::diagnose::Verdict;
use crate::plan::{Demand, Plan};
use crate::text::{self, grouped};
use crate::units::roughly;

/// The jobs that no slot could hold, and those that room is being made for.
pub fn starved(plan: &Plan, view: &View) -> Markup {
    let starved = |it: &Demand| match it.verdict {
        Verdict::Blocked | Verdict::NoSlotType => it.jobs,
        _ => it.jobs.min(it.planned + it.under_way),
    };
    let classes = found(plan, view, starved);
    let none = if view.q.is_empty() {
        "No job is short of room."
    } else {
        "None has that in its user or id."
    };
    html! {
        section #starved {
            (list("Starved jobs", &classes))
            @if classes.is_empty() { p.none { (none) } }
        }
    }
}

/// The jobs that would not start whatever room was made.
pub fn beyond_help(plan: &Plan, view: &View) -> Markup {
    let is_beyond = |verdict: Verdict| !verdict.wants_slot() && verdict != Verdict::NoSlotType;
    let classes = found(plan, view, |it| if is_beyond(it.verdict) { it.jobs } else { 0 });
    html! { @if !classes.is_empty() { section #beyond { (list("Jobs that room cannot help", &classes)) } } }
}

/// Each class for which `count` is above zero, with that count.
fn found<'a>(
    plan: &'a Plan,
    view: &View,
    count: impl Fn(&Demand) -> u32,
) -> Vec<(&'a Demand, u32)> {
    let found =
        plan.demand.iter().filter(|it| view.finds(it.user.as_str()) || view.finds(&it.example));
    let mut classes: Vec<_> = found.map(|it| (it, count(it))).filter(|it| it.1 > 0).collect();
    // Those that nothing is being done for come first, since they may need the admin.
    classes
        .sort_by_key(|(it, _)| (it.planned + it.under_way > 0, it.verdict, Reverse(it.waited_s)));
    classes
}

fn list(title: &str, classes: &[(&Demand, u32)]) -> Markup {
    html! {
        h2 { (title) " " span.count { (grouped(classes.iter().map(|it| u64::from(it.1)).sum::<u64>())) } }
        @if !classes.is_empty() {
            table {
                thead { tr { th { "Job" } th { "User" } th.number { "Jobs" } th { "Needs" } th { "Waited" } th { "Verdict" } th { "Why, and what is being done" } } }
                tbody { @for (demand, jobs) in classes.iter().take(MAX_ROWS) { tr {
                    td.whole { (demand.example) }
                    td.name { (text::cell(demand.user.as_str())) }
                    td.number { (grouped(jobs)) }
                    td.whole { (demand.size.to_string()) }
                    td.whole { (roughly(Duration::from_secs(demand.waited_s))) }
                    td.whole { span.tag.(if demand.verdict == Verdict::Blocked { "warn" } else { "plain" }) {
                        (demand.verdict.to_string().replace('_', " "))
                        @if let Some(resource) = &demand.resource { ": " (resource.to_string()) }
                    } }
                    td.prose {
                        (text::paragraph(&demand.reason.to_string()))
                        @if let Some(favour) = demand.favour() { small { "it " (text::paragraph(&favour)) } }
                        @if let Some(remedy) = demand.remedy() {
                            small.served[demand.planned + demand.under_way > 0] { (text::paragraph(&remedy)) }
                        }
                    }
                } } }
            }
            (more(classes.len(), "more kind"))
        }
    }
}
