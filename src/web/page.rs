//! The status page. Every list on it is bounded, so its size does not grow with the pool.

use std::time::Duration;

use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;

use super::bars::CoreUse;
use super::{jobs, nodes, timeline};
use crate::control::Decision;
use crate::control::status::Status;
use crate::diagnose::Verdict;
use crate::pool::Use;
use crate::reconcile::Pace;
use crate::store::Level;
use crate::text::{self, grouped, grouped_count};
use crate::units::roughly;

const REFRESH_SECONDS: u32 = 5;
pub const MAX_ROWS: usize = 10;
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
                        (jobs::starved(&decision.plan, view))
                        (timeline::section(decision, status, view))
                        (jobs::beyond_help(&decision.plan, view))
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
        _ if status.latest.as_ref().is_some_and(|it| it.0.plan.pool.paused) => ("warn", "paused"),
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
        (
            "warn",
            "Paused",
            plan.filter(|it| it.pool.paused)
                .map(|_| "no room is made until `slotwright resume`".to_owned()),
        ),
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
                b { (grouped(blocked().map(|it| u64::from(it.jobs)).sum::<u64>())) }
                small {
                    "of " (grouped(plan.pool.idle_jobs)) " idle"
                    @if let Some(oldest) = oldest { "; oldest " (roughly(oldest)) }
                }
            }
            div.tile {
                h3 { "Reservations" }
                b { (grouped((plan.changes.len() + plan.in_flight.len()) as u64)) }
                small { (grouped(plan.changes.len())) " new; room for " (grouped_count(freed.map(u64::from).sum(), "job")) }
            }
            div.tile {
                h3 { "Nodes" }
                b { (grouped(plan.pool.nodes as u64)) }
                small { (grouped(plan.pool.enrolled as u64)) " enrolled; " (grouped(plan.pool.max_changing as u64)) " may change at once" }
            }
            div.tile.wide {
                h3 { "Cores" }
                (cores.draw())
                small { (grouped(cores.by_use[Use::Busy as usize])) " of " (grouped(cores.total)) " busy; " (grouped(held)) " kept idle to make room" }
            }
        }
    }
}

fn decisions(status: &Status, view: &View) -> Markup {
    let found = status.recent.iter().rev().filter(|entry| view.finds(&entry.event.to_string()));
    let entries: Vec<_> = found.take(MAX_DECISIONS).collect();
    html! {
        section #decisions {
            h2 { "Recent decisions" span.legend { "newest first, in UTC" } }
            @if entries.is_empty() { p.none { "None." } }
            table { tbody { @for entry in entries {
                tr.warn[entry.level == Level::Warn].error[entry.level == Level::Error] {
                    td.whole.quiet { (entry.at.format("%b %d %H:%M:%S")) }
                    td.prose.rest { (text::paragraph(&entry.event.to_string())) }
                }
            } } }
        }
    }
}

pub fn more(rows: usize, noun: &str) -> Markup {
    html! {
        @if rows > MAX_ROWS {
            p.none {
                "And " (grouped_count((rows - MAX_ROWS) as u64, noun)) ". Search for one, or see "
                a href="api/plan" { "the whole plan" } "."
            }
        }
    }
}
