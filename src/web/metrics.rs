//! The status as Prometheus metrics.
//!
//! No label holds a node's or a user's name, so the number of series does not grow with the pool.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::control::status::{Ending, Status, Totals};
use crate::diagnose::Verdict;
use crate::ledger::{Outcome, Tally};
use crate::plan::{Demand, Plan};
use crate::reconcile::Pace;
use crate::resources::Resource;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const VERDICTS: [Verdict; 9] = [
    Verdict::Blocked,
    Verdict::NoSlotType,
    Verdict::TooLarge,
    Verdict::Unmatched,
    Verdict::Unknown,
    Verdict::NotOffered,
    Verdict::Waiting,
    Verdict::KeptOut,
    Verdict::Runnable,
];

type Label = [(&'static str, String); 1];

struct Metrics(Registry);

pub fn render(status: &Status) -> String {
    let mut metrics = Metrics(Registry::with_prefix("slotwright"));
    metrics.controller(status);
    metrics.ledger(&status.totals);
    if let Some((decision, made)) = &status.latest {
        metrics.gauge("plan_age_seconds", "Time since the last plan", made.elapsed().as_secs_f64());
        metrics.plan(&decision.plan);
    }
    let mut text = String::new();
    encode(&mut text, &metrics.0).expect("a string takes every write");
    text
}

impl Metrics {
    fn controller(&mut self, status: &Status) {
        let totals = &status.totals;
        self.0.register(
            "build",
            "The version",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        for (name, help, holds) in [
            ("dry_run", "1 if it changes nothing", status.id.is_none()),
            ("ready", "1 if the last poll was good and recent", status.readiness().is_ok()),
            ("halted", "1 while repeated failures stop all changes", status.pace == Pace::Halted),
            ("policy_refused", "1 if the last reload was refused", status.policy_fault.is_some()),
            (
                "journal_failing",
                "1 while the journal cannot be written",
                status.journal_fault.is_some(),
            ),
        ] {
            self.gauge(name, help, f64::from(holds));
        }
        self.gauge("poll_seconds", "How long the last good poll took", totals.poll_seconds);
        for (name, help, total) in [
            ("polls", "Polls of the pool", totals.polls),
            ("poll_errors", "Polls that gave no plan", totals.poll_errors),
            ("commands", "Commands sent to nodes", totals.commands),
        ] {
            self.0.register(name, help, ConstCounter::new(total));
        }
        let idled = ConstCounter::new(totals.idle_core_seconds);
        self.0.register("held_idle_core_seconds", "Core-time that leases have kept idle", idled);
        let changes = Family::<Label, Counter>::default();
        for (ending, name) in Ending::ALL {
            let label = [("outcome", name.to_owned())];
            changes.get_or_create(&label).inc_by(totals.changes[ending as usize]);
        }
        self.0.register("changes", "Changes and leases that have ended", changes);
    }

    /// The counts of `report`, but for its idle cores, which are `held_idle_core_seconds`.
    fn ledger(&mut self, totals: &Totals) {
        let Tally { jobs_served, jobs_backfilled, jobs_passed, costs } = totals.tally;
        for (name, help, total) in [
            ("jobs_served", "Jobs that started in room that was made for them", jobs_served),
            ("jobs_backfilled", "Short jobs that ran in reserved room meanwhile", jobs_backfilled),
            ("jobs_passed", "Jobs that took reserved room by priority", jobs_passed),
            ("pool_core_seconds", "Core-time that the pool has had", costs.pool_core_s),
            ("held_idle_gpu_seconds", "GPU-time that leases have kept idle", costs.idle_gpu_s),
            ("stranded_core_seconds", "Core-time idle for lack of memory", costs.stranded_core_s),
            (
                "stranded_gpu_seconds",
                "GPU-time idle for lack of cores or memory",
                costs.stranded_gpu_s,
            ),
        ] {
            self.0.register(name, help, ConstCounter::new(total));
        }
        let reservations = Family::<Label, Counter>::default();
        for (outcome, name, _) in Outcome::ALL {
            let count = totals.reservations.get(&outcome).copied().unwrap_or(0);
            reservations.get_or_create(&[("outcome", name.to_owned())]).inc_by(count);
        }
        self.0.register("reservations", "Reservations that have ended", reservations);
        let help = "How long the jobs that got room had waited";
        self.0.register("served_wait_seconds", help, totals.waits.0.clone());
    }

    fn plan(&mut self, plan: &Plan) {
        let jobs =
            |classes: &mut dyn Iterator<Item = &Demand>| classes.map(|it| f64::from(it.jobs)).sum();
        let blocked = |resource: Resource| {
            let classes = plan.demand.iter().filter(|it| it.verdict == Verdict::Blocked);
            classes.filter(move |it| it.resource.as_ref() == Some(&resource))
        };
        let lacking = plan.demand.iter().filter_map(|it| it.resource.clone());
        let resources: std::collections::BTreeSet<_> = lacking.chain(Resource::STANDARD).collect();
        let counts = resources.iter().map(|it| (it, jobs(&mut blocked(it.clone()))));
        self.gauges("blocked_jobs", "Jobs for which no slot is large enough", "resource", counts);
        let oldest = |resource| blocked(resource).map(|it| it.waited_s).max().unwrap_or(0) as f64;
        let ages = resources.iter().map(|it| (it, oldest(it.clone())));
        self.gauges(
            "oldest_blocked_job_seconds",
            "How long the oldest has waited",
            "resource",
            ages,
        );
        let with = |verdict| jobs(&mut plan.demand.iter().filter(|it| it.verdict == verdict));
        self.gauges("idle_jobs", "Idle jobs", "verdict", VERDICTS.map(|it| (it, with(it))));

        let idle_cores = plan.in_flight.iter().map(|lease| lease.idle_cores as usize).sum();
        for (name, help, value) in [
            ("paused", "1 while `slotwright pause` is in force", plan.pool.paused.into()),
            ("nodes", "Nodes in the pool", plan.pool.nodes),
            ("enrolled_nodes", "Nodes that are enrolled", plan.pool.enrolled),
            ("left_alone_nodes", "Nodes on which no change may begin", plan.left_alone.len()),
            ("leases", "Nodes that are closed, or keep slots or room", plan.in_flight.len()),
            ("planned_changes", "Changes that the last plan begins", plan.changes.len()),
            ("held_idle_cores", "Cores that leases keep idle", idle_cores),
            ("unheard_schedds", "Schedds that did not answer", plan.pool.unheard.len()),
        ] {
            self.gauge(name, help, value as f64);
        }
        let solver = plan.solver;
        let gap =
            if solver.bound > 0.0 { (1.0 - solver.objective / solver.bound).max(0.0) } else { 0.0 };
        self.gauge("solve_seconds", "How long the last search took", solver.seconds);
        self.gauge(
            "solve_gap_ratio",
            "The share of its bound that the last plan fell short by",
            gap,
        );
        self.gauge(
            "solve_deadline_hit",
            "1 if the last search was cut off",
            f64::from(solver.deadline_hit),
        );
    }

    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn gauges(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (impl ToString, f64)>,
    ) {
        let family = Family::<Label, Gauge<f64, AtomicU64>>::default();
        for (key, value) in values {
            // An empty sum of floats is minus zero.
            family.get_or_create(&[(label, key.to_string())]).set(value.abs());
        }
        self.0.register(name, help, family);
    }
}
