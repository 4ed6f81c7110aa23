//! The reservations on one time line: since when, for whom, until when, and who runs there meanwhile.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use maud::{Markup, html};
use rustc_hash::FxHashMap;

use super::bars::percent;
use super::page::{MAX_ROWS, View, more};
use crate::control::Decision;
use crate::control::status::Status;
use crate::ledger::Claim;
use crate::plan::{Demand, InFlight};
use crate::pool::{Grounds, Node};
use crate::text::{self, count, grouped, span};
use crate::units::{Time, roughly};

/// The line reaches at least this far each way.
const LEAST_REACH_S: u64 = 60;
/// Neither side has less of it than this part of the other, so that both can be read.
const LEAST_PART: u64 = 4;
/// Of the submitters whose jobs run in one room.
const MAX_NAMED: usize = 3;

struct Scale {
    past_s: u64,
    future_s: u64,
}

impl Scale {
    fn of(leases: &[&InFlight], now: Time) -> Self {
        let reach = |each: &dyn Fn(&InFlight) -> u64| {
            leases.iter().map(|it| each(it)).fold(LEAST_REACH_S, u64::max)
        };
        let (past_s, future_s) =
            (reach(&|it| now.since(it.since).as_secs()), reach(&|it| it.expected_wait_s));
        Self {
            past_s: past_s.max(future_s / LEAST_PART),
            future_s: future_s.max(past_s / LEAST_PART),
        }
    }

    fn width(&self, seconds: u64) -> f64 {
        seconds as f64 / (self.past_s as f64 + self.future_s as f64)
    }

    fn ago(&self, time: Duration) -> f64 {
        self.width(self.past_s.saturating_sub(time.as_secs()))
    }

    fn now(&self) -> f64 {
        self.width(self.past_s)
    }
}

pub fn section(Decision { snapshot, plan }: &Decision, status: &Status, view: &View) -> Markup {
    let served = plan.demand.iter().filter(|it| it.under_way > 0);
    let classes: FxHashMap<_, _> = served.map(|it| (it.example.as_str(), it)).collect();
    let class = |lease: &InFlight| classes.get(lease.jobs.first()?.as_str()).copied();
    let is_found = |it: &&InFlight| {
        view.finds(it.node.as_str())
            || it.jobs.iter().any(|job| view.finds(job))
            || class(it).is_some_and(|class| view.finds(class.user.as_str()))
    };
    let mut leases: Vec<_> = plan.in_flight.iter().filter(is_found).collect();
    leases.sort_by_key(|lease| (Reverse(lease.idle_cores), lease.since));
    let shown = &leases[..leases.len().min(MAX_ROWS)];
    let scale = Scale::of(shown, plan.now);
    html! {
        section #in-flight {
            h2 {
                "Reservations " span.count { (grouped(leases.len())) }
                span.legend {
                    span.reserved { "so far" } span.forecast { "forecast" } span.busy { "a job started in the room" }
                }
            }
            @if leases.is_empty() {
                p.none { @if view.q.is_empty() { "No node is closed or keeps room." } @else { "None is for that node, user or job." } }
            } @else {
                table.timeline {
                    thead { tr { th { "Node" } th { "For" } th { (axis(&scale)) } th { "Meanwhile" } } }
                    tbody { @for lease in shown {
                        @let claims = status.claims.get(&lease.node).map_or(&[][..], Vec::as_slice);
                        tr {
                            td { b.name { (text::cell(lease.node.as_str())) } small { (lease.step()) } }
                            td { (whom(lease, class(lease))) }
                            td { (line(lease, (snapshot.node(&lease.node).map(|it| &**it), claims), &scale, plan.now)) }
                            td { (meanwhile(lease, claims)) }
                        }
                    } }
                }
                (more(leases.len(), "more reservation"))
            }
        }
    }
}

fn axis(scale: &Scale) -> Markup {
    html! {
        svg.axis role="img" aria-label="Time" {
            text x="0" y="13" { (span(scale.past_s as f64)) " ago" }
            text x=(percent(scale.now())) y="13" text-anchor="middle" { "now" }
            text x="100%" y="13" text-anchor="end" { "in " (span(scale.future_s as f64)) }
        }
    }
}

fn whom(lease: &InFlight, class: Option<&Demand>) -> Markup {
    html! {
        @match class {
            Some(class) => {
                span.name { (text::cell(class.user.as_str())) }
                small {
                    "job " (class.example)
                    @if lease.unblocks > 1 { " and " (lease.unblocks - 1) " more" }
                    ": " (class.size.to_string())
                }
            }
            None => span.quiet { "no waiting job" },
        }
    }
}

fn line(
    lease: &InFlight,
    (node, claims): (Option<&Node>, &[Claim]),
    scale: &Scale,
    now: Time,
) -> Markup {
    let (age, clock) = (now.since(lease.since), node.map_or(now, |it| it.time_at(now)));
    html! {
        svg.bar role="img" aria-label={ "began " (roughly(age)) " ago" } {
            rect.reserved x=(percent(scale.ago(age))) width=(percent(scale.width(age.as_secs()))) height="100%" {
                title { "began " (roughly(age)) " ago" }
            }
            rect.forecast x=(percent(scale.now())) width=(percent(scale.width(lease.expected_wait_s))) height="100%" {}
            @for claim in claims.iter().filter(|it| it.grounds.is_some()) {
                circle.busy cx=(percent(scale.ago(clock.since(claim.entered)))) cy="50%" r="4" {
                    title { (text::cell(claim.user.as_str())) ": " (claim.size.to_string()) }
                }
            }
            line x1=(percent(scale.now())) x2=(percent(scale.now())) y2="100%" {}
        }
        small { (lease.progress()) }
    }
}

fn meanwhile(lease: &InFlight, claims: &[Claim]) -> Markup {
    let running = |grounds: Grounds, how: &str| {
        let mut users = BTreeMap::<_, u64>::new();
        for claim in claims.iter().filter(|it| it.grounds == Some(grounds)) {
            *users.entry(&claim.user).or_default() += 1;
        }
        let names: Vec<_> =
            users.keys().take(MAX_NAMED).map(|it| text::cell(it.as_str())).collect();
        html! { @if !users.is_empty() {
            small.name {
                (count(users.values().sum(), "job")) " " (how) ": " (names.join(", "))
                @if users.len() > MAX_NAMED { " and others" }
            }
        } }
    };
    html! {
        (count(lease.idle_cores.into(), "core")) " idle"
        (running(Grounds::Backfilled, "backfilled"))
        (running(Grounds::Passed, "by priority"))
    }
}
