//! The status page. Every list on it is bounded, so its size does not grow with the pool.

use std::cmp::Reverse;
use std::time::Duration;

use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;

use super::bars::{CoreUse, Use};
use super::nodes;
use crate::control::status::Status;
use crate::control::{Decision, is_starved};
use crate::diagnose::Verdict;
use crate::plan::{Demand, Plan};
use crate::reconcile::Pace;
use crate::report::plan::movement;
use crate::store::Level;
use crate::text::{self, count};
use crate::units::roughly;

const REFRESH_SECONDS: u32 = 5;
const MAX_ROWS: usize = 10;
const MAX_DECISIONS: usize = 20;

/// What the reader asked for.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    pub q: String,
    /// Text, so that a mangled link shows the first page and not an error.
    page: String,
}

impl View {
    pub fn page(&self) -> usize {
        self.page.parse().unwrap_or(1).max(1)
    }

    pub fn finds(&self, text: &str) -> bool {
        let wanted = self.q.trim().as_bytes();
        wanted.is_empty()
            || text.as_bytes().windows(wanted.len()).any(|it| it.eq_ignore_ascii_case(wanted))
    }
}

/// `12,345`.
pub fn figure(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", figure(number / 1000), number % 1000),
    }
}

/// `12,345 jobs`.
pub fn plural(number: u64, noun: &str) -> String {
    count(number, noun).replacen(&number.to_string(), &figure(number), 1)
}

pub fn render(status: &Status, view: &View) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" data-refresh=(REFRESH_SECONDS) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Slotwright" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="page.css";
                script defer src="page.js" {}
                noscript { meta http-equiv="refresh" content=(REFRESH_SECONDS * 6); }
            }
            body {
                header {
                    h1 { a href="./" { img src="icon.svg" alt=""; "Slotwright" } }
                    (state(status))
                    form role="search" {
                        input type="search" name="q" value=(view.q) placeholder="Find a node, user or job" aria-label="Find a node, user or job";
                    }
                }
                p #lost .banner.error role="alert" hidden { "The controller does not answer. This is what it last said." }
                main #main {
                    (banners(status))
                    @if let Some((decision, _)) = &status.latest {
                        (tiles(decision))
                        (starved(&decision.plan, view))
                        (in_flight(&decision.plan, view))
                        (nodes::section(decision, &status.policy, view))
                    }
                    (decisions(status, view))
                }
                footer {
                    "Slotwright " (env!("CARGO_PKG_VERSION")) " · read-only · "
                    a href="api/plan" { "plan as JSON" } " · " a href="metrics" { "metrics" }
                }
            }
        }
    }
}

fn state(status: &Status) -> Markup {
    let (class, word) = match status.pace {
        _ if status.stopping => ("warn", "stopping"),
        _ if status.poll_fault.is_some() => ("error", "cannot see the pool"),
        _ if status.id.is_none() => ("action", "dry run"),
        Pace::Halted => ("error", "halted"),
        Pace::Probing => ("warn", "one node at a time"),
        Pace::Normal => ("good", "running"),
    };
    html! {
        p #state {
            span.tag.(class) { (word) }
            @match &status.latest {
                Some((_, made)) => { " planned " (roughly(made.elapsed())) " ago" }
                None => " no plan yet",
            }
            @if let Some(id) = status.id { " · controller " (id.0) }
        }
    }
}

fn banners(status: &Status) -> Markup {
    let halted = (status.pace == Pace::Halted)
        .then(|| "changes keep failing; run `slotwright doctor`".to_owned());
    let plan = status.latest.as_ref().map(|(decision, _)| &decision.plan);
    let unheard = plan.and_then(|plan| match &plan.pool.unheard[..] {
        [] => None,
        [only] => Some(only.to_string()),
        [first, rest @ ..] => Some(format!("{first} (and {} more)", rest.len())),
    });
    let banners = [
        ("error", "The controller is stuck", status.health().err()),
        ("error", "The last poll failed", status.poll_fault.clone()),
        ("error", "No change may begin", halted),
        ("warn", "The old policy is still in force", status.policy_fault.clone()),
        ("warn", "The state folder is not being kept", status.journal_fault.clone()),
        ("warn", "The queue is incomplete", unheard),
    ];
    html! {
        @for (class, title, cause) in banners {
            @if let Some(cause) = cause { p.banner.(class) { b { (title) ": " } (cause) } }
        }
    }
}

fn tiles(Decision { snapshot, plan }: &Decision) -> Markup {
    let blocked = || plan.demand.iter().filter(|it| it.verdict == Verdict::Blocked);
    let oldest = blocked().map(|it| Duration::from_secs(it.waited_s)).max();
    let mut cores = CoreUse::default();
    snapshot.nodes.iter().for_each(|node| cores.add(node, plan.now));
    let held: u64 = plan.in_flight.iter().map(|it| u64::from(it.idle_cores)).sum();
    let freed = plan
        .changes
        .iter()
        .map(|it| it.unblocks)
        .chain(plan.in_flight.iter().map(|it| it.unblocks));
    html! {
        div.tiles {
            div.tile.alarm[oldest.is_some()] {
                h3 { "Blocked jobs" }
                b { (figure(blocked().map(|it| u64::from(it.jobs)).sum())) }
                small {
                    "of " (figure(plan.pool.idle_jobs)) " idle"
                    @if let Some(oldest) = oldest { "; oldest " (roughly(oldest)) }
                }
            }
            div.tile {
                h3 { "Changes" }
                b { (figure((plan.changes.len() + plan.in_flight.len()) as u64)) }
                small { (figure(plan.in_flight.len() as u64)) " in flight; room for " (plural(freed.map(u64::from).sum(), "job")) }
            }
            div.tile {
                h3 { "Nodes" }
                b { (figure(plan.pool.nodes as u64)) }
                small { (figure(plan.pool.enrolled as u64)) " enrolled; " (figure(plan.pool.max_changing as u64)) " may change at once" }
            }
            div.tile.wide {
                h3 { "Cores" }
                (cores.draw())
                small { (figure(cores.by_use[Use::Busy as usize])) " of " (figure(cores.total)) " busy; " (figure(held)) " kept idle to make room" }
            }
        }
    }
}

fn starved(plan: &Plan, view: &View) -> Markup {
    let found =
        |it: &&Demand| is_starved(it) && (view.finds(it.user.as_str()) || view.finds(&it.example));
    let mut classes: Vec<_> = plan.demand.iter().filter(found).collect();
    // Those that nothing is being done for come first, since they may need the admin.
    classes.sort_by_key(|it| (it.planned + it.under_way > 0, it.verdict, Reverse(it.waited_s)));
    let jobs = classes.iter().map(|it| u64::from(it.jobs)).sum();
    html! {
        section #starved {
            h2 { "Starved jobs " span.count { (figure(jobs)) } }
            @if classes.is_empty() {
                p.none { @if view.q.is_empty() { "No job is short of room." } @else { "None has that in its user or id." } }
            } @else {
                table {
                    thead { tr { th { "Job" } th { "User" } th.number { "Jobs" } th { "Needs" } th { "Waited" } th { "Verdict" } th { "Why, and what is being done" } } }
                    tbody { @for demand in classes.iter().take(MAX_ROWS) { tr {
                        td.whole { (demand.example) }
                        td.name { (text::cell(demand.user.as_str())) }
                        td.number { (figure(demand.jobs.into())) }
                        td.whole { (demand.size.to_string()) }
                        td.whole { (roughly(Duration::from_secs(demand.waited_s))) }
                        td.whole { span.tag.(if demand.verdict == Verdict::Blocked { "warn" } else { "plain" }) {
                            (demand.verdict.to_string().replace('_', " "))
                            @if let Some(resource) = &demand.resource { ": " (resource.to_string()) }
                        } }
                        td.prose {
                            (text::paragraph(&demand.reason.to_string()))
                            @if let Some(remedy) = demand.remedy() { small.served[demand.planned + demand.under_way > 0] { (remedy) } }
                        }
                    } } }
                }
                (more(classes.len(), "more kind"))
            }
        }
    }
}

fn in_flight(plan: &Plan, view: &View) -> Markup {
    let found = plan
        .in_flight
        .iter()
        .filter(|it| view.finds(it.node.as_str()) || it.jobs.iter().any(|job| view.finds(job)));
    let mut leases: Vec<_> = found.collect();
    leases.sort_by_key(|lease| (Reverse(lease.idle_cores), lease.since));
    html! {
        section #in-flight {
            h2 { "Changes in flight " span.count { (figure(leases.len() as u64)) } }
            @if leases.is_empty() {
                p.none { @if view.q.is_empty() { "No node is closed or keeps room." } @else { "None is for that node or job." } }
            } @else {
                table {
                    thead { tr { th { "Node" } th { "Change" } th { "For" } th { "Since" } th.number { "Idle cores" } th { "State" } } }
                    tbody { @for lease in leases.iter().take(MAX_ROWS) { tr {
                        @let [from, to] = movement(lease.mode, lease.action, &lease.from, &lease.to);
                        td.name { (lease.node.as_str()) }
                        td { span.tag.action { (lease.action.to_string()) } " " (from) " → " (to) }
                        td { (lease.jobs.first().map_or("–", String::as_str)) @if lease.unblocks > 1 { " and " (lease.unblocks - 1) " more" } }
                        td.whole { (roughly(plan.now.since(lease.since))) " ago" }
                        td.number { (lease.idle_cores) }
                        td.prose {
                            (lease.reason.to_string())
                            @if lease.expected_wait_s > 0 { small { "about " (roughly(Duration::from_secs(lease.expected_wait_s))) " to go" } }
                        }
                    } } }
                }
                (more(leases.len(), "more lease"))
            }
        }
    }
}

fn decisions(status: &Status, view: &View) -> Markup {
    let found = status.recent.iter().rev().filter(|entry| view.finds(&entry.event.to_string()));
    let entries: Vec<_> = found.take(MAX_DECISIONS).collect();
    let stamp = |seconds| {
        let time = jiff::Timestamp::from_second(seconds).unwrap_or_default();
        time.strftime("%b %d %H:%M:%S").to_string()
    };
    html! {
        section #decisions {
            h2 { "Recent decisions" span.legend { "newest first, in UTC" } }
            @if entries.is_empty() { p.none { "None." } }
            table { tbody { @for entry in entries {
                tr.warn[entry.level == Level::Warn].error[entry.level == Level::Error] {
                    td.whole.quiet { (stamp(entry.at.0)) }
                    td.prose.rest { (text::paragraph(&entry.event.to_string())) }
                }
            } } }
        }
    }
}

fn more(rows: usize, noun: &str) -> Markup {
    html! {
        @if rows > MAX_ROWS {
            p.none {
                "And " (plural((rows - MAX_ROWS) as u64, noun)) ". Search for one, or see "
                a href="api/plan" { "the whole plan" } "."
            }
        }
    }
}
