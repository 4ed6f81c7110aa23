//! Tells the log, the journal and the status page the same story.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::dispatch::Ticket;
use super::journal::{Entry, Event, Journal, Level};
use super::narrator::Narrator;
use super::status::{MAX_RECENT, Status};
use super::{Controller, Decision, Pace};
use crate::apply::Progress;
use crate::policy::Policy;
use crate::text::{count, printable};
use crate::units::{Time, roughly};

/// A pool that stays out of sight is mentioned this often.
const REMINDER: Duration = Duration::from_secs(3600);

pub struct Scribe {
    status: watch::Sender<Status>,
    journal: Option<Journal>,
    narrator: Narrator,
    /// The pool's time at the last poll. Saved files and simulations have their own.
    clock: (Time, Instant),
    outage: Option<Outage>,
    /// The cores that leases kept idle when last counted.
    idle: (u32, Instant),
}

struct Outage {
    since: Instant,
    told: Instant,
    /// Without its digits, which may be times or ports.
    cause: String,
}

impl Scribe {
    /// `past` is what the journal has of earlier runs.
    pub fn new(status: watch::Sender<Status>, journal: Option<Journal>, past: Vec<Entry>) -> Self {
        status.send_modify(|status| status.recent = past.into_iter().map(Arc::new).collect());
        let now = Instant::now();
        let (clock, narrator) = ((Time::now(), now), Narrator::default());
        Self { status, journal, narrator, clock, outage: None, idle: (0, now) }
    }

    pub fn now(&self) -> Time {
        self.clock.0 + self.clock.1.elapsed()
    }

    pub fn publish(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_modify(change);
    }

    pub fn say(&mut self, level: Level, message: impl Into<String>) {
        self.tell(Entry::new(Event::Controller, level, message));
    }

    pub fn polled(&mut self, now: Time, took: Duration) {
        self.clock = (now, Instant::now());
        self.publish(|status| status.totals.poll_seconds = took.as_secs_f64());
    }

    /// Returns whether the plan differs from the last.
    pub fn planned(&mut self, decision: &Arc<Decision>, policy: Policy) -> bool {
        if let Some(outage) = self.outage.take() {
            let words =
                format!("the pool is in sight again after {}", roughly(outage.since.elapsed()));
            self.tell(Entry::new(Event::Poll, Level::Info, words));
        }
        let dry = self.status.borrow().id.is_none();
        for entry in self.narrator.plan(decision, dry) {
            self.tell(entry);
        }
        self.count_idle(decision.plan.in_flight.iter().map(|lease| lease.idle_cores).sum());
        self.publish(|status| {
            (status.latest, status.poll_fault) = (Some((decision.clone(), Instant::now())), None);
            status.policy = Arc::new(policy);
            status.totals.polls += 1;
        });
        self.narrator.is_another(decision)
    }

    pub fn cycle_failed(&mut self, error: &str) {
        let (now, cause) = (Instant::now(), error.replace(|it: char| it.is_ascii_digit(), ""));
        let since = self.outage.as_ref().map_or(now, |outage| outage.since);
        if self.outage.as_ref().is_none_or(|it| it.cause != cause || now - it.told >= REMINDER) {
            let so_far =
                if since < now { format!(" for {}", roughly(now - since)) } else { String::new() };
            let words =
                format!("no plan{so_far}, so nothing begins and no lease is renewed: {error}");
            self.tell(Entry::new(Event::Poll, Level::Error, words));
            self.outage = Some(Outage { since, told: now, cause });
        }
        self.count_idle(0);
        self.publish(|status| {
            status.poll_fault = Some(error.to_owned());
            status.totals.polls += 1;
            status.totals.poll_errors += 1;
        });
    }

    pub fn finished(&mut self, ticket: &Ticket, progress: &Progress) {
        let (entry, ending) = self.narrator.outcome(ticket, progress);
        entry.into_iter().for_each(|entry| self.tell(entry));
        self.publish(|status| {
            status.totals.commands += progress.commands.len() as u64;
            ending.into_iter().for_each(|ending| status.totals.changes[ending as usize] += 1);
        });
    }

    /// Takes note of the breaker, and of what must outlive the process.
    pub fn look_at(&mut self, controller: &Controller) {
        let (breaker, now) = (&controller.breaker, self.now());
        let pace = breaker.pace(now);
        let before = self.status.borrow().pace;
        self.publish(|status| status.pace = pace);
        match pace {
            _ if pace == before => {}
            Pace::Halted => {
                let span = roughly(breaker.halt_left(now).unwrap_or_default());
                let words = format!(
                    "changes keep failing, so no new one begins for {span}; run `slotwright doctor`"
                );
                self.say(Level::Error, words);
            }
            Pace::Probing => {
                self.say(Level::Warn, "changing one node at a time, until a change succeeds")
            }
            Pace::Normal => self.say(Level::Info, "changes go on at the full pace again"),
        }
        // What a dry run learns must not hold back the real run that follows it.
        if let Some(journal) = self.journal.as_mut().filter(|_| controller.authority().is_some()) {
            journal.remember(&controller.history.backoffs, breaker);
        }
    }

    /// Writes the journal. A fault is told once, and so is its end.
    pub fn flush(&mut self) {
        let now = self.now();
        let Some(journal) = &mut self.journal else { return };
        let failing = self.status.borrow().journal_fault.is_some();
        match journal.flush(now) {
            Err(error) if !failing => {
                let fault = format!("cannot write {}: {error}", journal.path().display());
                self.say(Level::Error, format!("{fault}; carrying on, and trying again"));
                self.publish(|status| status.journal_fault = Some(fault));
            }
            Ok(lost) if failing => {
                let lost = count(lost, "line");
                self.say(Level::Info, format!("the journal can be written again; {lost} lost"));
                self.publish(|status| status.journal_fault = None);
            }
            _ => {}
        }
    }

    fn count_idle(&mut self, cores: u32) {
        let (before, since) = std::mem::replace(&mut self.idle, (cores, Instant::now()));
        let idled = f64::from(before) * since.elapsed().as_secs_f64();
        self.publish(|status| status.totals.idle_core_seconds += idled);
    }

    fn tell(&mut self, entry: Entry) {
        let entry = Entry { at: self.now(), ..entry };
        // A name with a line break in it must not be able to forge a line of the log.
        let words = printable(&entry.message.replace('\n', " "));
        match entry.level {
            Level::Debug => tracing::debug!("{words}"),
            Level::Info => tracing::info!("{words}"),
            Level::Warn => tracing::warn!("{words}"),
            Level::Error => tracing::error!("{words}"),
        }
        if let Some(journal) = &mut self.journal {
            journal.append(&entry);
        }
        if entry.level > Level::Debug {
            self.publish(|status| {
                status.recent.push_back(Arc::new(entry));
                status.recent.drain(..status.recent.len().saturating_sub(MAX_RECENT));
            });
        }
    }
}
