//! Gives each event and each record to the log, the store and the status page alike.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::Decision;
use super::executor::Clock;
use super::filter::EventFilter;
use super::leases::LeaseLog;
use super::status::{MAX_RECENT, Status};
use crate::apply::Progress;
use crate::ledger::{Record, Recorder};
use crate::policy::Policy;
use crate::reconcile::{Faults, Order, Pace};
use crate::store::{Entry, Event, Level, Memory, Store};
use crate::text::printable;

pub struct Reporter {
    status: watch::Sender<Status>,
    store: Option<Store>,
    filter: EventFilter,
    recorder: Recorder,
    clock: Clock,
    /// The cores that leases kept idle when last counted.
    idle: (u32, Instant),
}

impl Reporter {
    /// `past` is what the journal has of earlier runs.
    pub fn new(status: watch::Sender<Status>, store: Option<Store>, past: Vec<Entry>) -> Self {
        let dry_run = status.borrow().id.is_none();
        let memory = store.as_ref().map(Store::memory).filter(|_| !dry_run);
        let filter = EventFilter::new(dry_run, memory.map(LeaseLog::resume).unwrap_or_default());
        let recorder = Recorder::resume(memory.map(|it| it.recorder.clone()).unwrap_or_default());
        let reporter = Self {
            status,
            store,
            filter,
            recorder,
            clock: Clock::new(),
            idle: (0, Instant::now()),
        };
        past.into_iter().for_each(|entry| reporter.show(entry));
        reporter
    }

    pub(super) fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }

    /// `None` in a dry run, since what that learns must not hold back the real run that follows it.
    fn own_state(&mut self) -> Option<&mut Store> {
        self.store.as_mut().filter(|_| self.status.borrow().id.is_some())
    }

    pub(super) fn publish(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_modify(change);
    }

    pub(super) fn started(&mut self, once: bool) {
        let (version, controller) = (env!("CARGO_PKG_VERSION").to_owned(), self.status.borrow().id);
        let event = Event::Started { version, controller, has_state_dir: self.store.is_some() };
        self.report(Entry::from(event).quiet_if(once));
    }

    pub(super) fn polled(&mut self, clock: Clock, took: Duration) {
        self.clock = clock;
        self.publish(|status| status.totals.poll_seconds = took.as_secs_f64());
    }

    /// Returns whether the plan differs from the last.
    pub(super) fn planned(
        &mut self,
        decision: &Arc<Decision>,
        policy: Policy,
        mut memory: Memory,
    ) -> bool {
        for entry in self.filter.plan(decision, policy.control.lease, self.clock.now().uptime) {
            self.report(entry);
        }
        let (polled, dry_run) =
            ((&decision.snapshot, &decision.plan), self.status.borrow().id.is_none());
        let (records, costs) = self.recorder.follow(polled, &policy.control, dry_run);
        self.record(records);
        memory.leases = self.filter.leases.records();
        memory.recorder = self.recorder.unfinished.clone();
        if let Some(store) = self.own_state() {
            store.set_memory(memory);
            store.drop_expedited(decision.no_longer_idle());
        }
        self.count_idle(decision.plan.in_flight.iter().map(|lease| lease.idle_cores).sum());
        self.publish(|status| {
            (status.latest, status.poll_fault) = (Some((decision.clone(), Instant::now())), None);
            status.policy = Arc::new(policy);
            status.claims = Arc::new(self.recorder.unfinished.claims.clone());
            status.totals.tally.costs += costs;
            status.totals.polls += 1;
        });
        self.filter.is_another(decision)
    }

    pub(super) fn record(&mut self, records: Vec<Record>) {
        self.publish(|status| records.iter().for_each(|it| status.totals.add(it)));
        if let Some(store) = &mut self.store {
            store.record(records);
        }
    }

    /// A dry run keeps no state, so its last minutes go into the ledger now.
    pub(super) fn close(&mut self) {
        if self.own_state().is_none() {
            let last = self.recorder.close();
            self.record(Vec::from_iter(last));
        }
    }

    pub(super) fn poll_failed(&mut self, cause: &str) {
        if let Some(event) = self.filter.poll_failed(cause, self.clock.now().uptime) {
            self.report(event);
        }
        self.count_idle(0);
        self.publish(|status| {
            status.poll_fault = Some(cause.to_owned());
            status.totals.polls += 1;
            status.totals.poll_errors += 1;
        });
    }

    pub(super) fn finished(&mut self, order: &Order, progress: &Progress) {
        let (entry, ending) = self.filter.outcome(order, progress);
        entry.into_iter().for_each(|entry| self.report(entry));
        self.publish(|status| {
            status.totals.commands += progress.commands.len() as u64;
            ending.into_iter().for_each(|ending| status.totals.changes[ending as usize] += 1);
        });
    }

    /// Reports a change of pace, and writes what must outlive the process. A fault in writing is
    /// told once, and so is its end.
    pub(super) fn save(&mut self, faults: &Faults) {
        let now = self.clock.now().time;
        let (pace, for_s) = (faults.breaker.pace(now), faults.breaker.halt_left(now));
        if pace != self.status.borrow().pace {
            self.publish(|status| status.pace = pace);
            self.report(match pace {
                Pace::Halted => Event::Halted { for_s: for_s.unwrap_or_default().as_secs() },
                Pace::Probing => Event::Probing,
                Pace::Normal => Event::FullPace,
            });
        }
        if let Some(store) = self.own_state() {
            store.set_faults(faults);
        }
        let Some(store) = &mut self.store else { return };
        let failing = self.status.borrow().journal_fault.is_some();
        match store.flush() {
            Err(error) if !failing => {
                let cause = format!("cannot write {error}");
                self.report(Event::StoreFailing { cause: cause.clone() });
                self.publish(|status| status.journal_fault = Some(cause));
            }
            Ok(lines_lost) if failing => {
                self.report(Event::StoreRecovered { lines_lost });
                self.publish(|status| status.journal_fault = None);
            }
            _ => {}
        }
    }

    pub(super) fn report(&mut self, entry: impl Into<Entry>) {
        let entry = Entry { at: self.clock.now().time, ..entry.into() };
        // A name with a line break in it must not be able to forge a line of the log.
        let words = printable(&entry.event.to_string().replace('\n', " "));
        match entry.level {
            Level::Debug => tracing::debug!("{words}"),
            Level::Info => tracing::info!("{words}"),
            Level::Warn => tracing::warn!("{words}"),
            Level::Error => tracing::error!("{words}"),
        }
        if let Some(store) = &mut self.store {
            store.append(&entry);
        }
        self.show(entry);
    }

    fn show(&self, entry: Entry) {
        if entry.level > Level::Debug {
            self.publish(|status| {
                status.recent.push_back(Arc::new(entry));
                status.recent.drain(..status.recent.len().saturating_sub(MAX_RECENT));
            });
        }
    }

    fn count_idle(&mut self, cores: u32) {
        let (before, since) = std::mem::replace(&mut self.idle, (cores, Instant::now()));
        let idled = f64::from(before) * since.elapsed().as_secs_f64();
        self.publish(|status| status.totals.idle_core_seconds += idled);
    }
}
