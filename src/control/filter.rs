//! Picks out what is news in plans and outcomes, so that each thing is said once.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::mem::discriminant;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Decision;
use super::leases::LeaseLog;
use super::status::Ending;
use crate::apply::{Goal, Outcome, Progress};
use crate::diagnose::Verdict;
use crate::plan::{Bar, Demand, HeldBack, LeftAlone, Plan, Warning};
use crate::pool::{Instructions, Unheard};
use crate::reconcile::{Order, standing_goal};
use crate::store::{Entry, Event, Level, NoChange, OrderDetail, OrderResult, Reason, Reserved};
use crate::units::{NodeName, Time};

/// For one plan, of its jobs and of its reasons to leave nodes alone, so that a large pool does
/// not flood the log. The rest are counted.
const MAX_LINES: usize = 10;

/// Jobs and nodes come and go on a busy pool, so what was said of one is not news again until it
/// has been untrue for this long.
const STALE_AFTER: Duration = Duration::from_secs(1800);

/// A pool that stays out of sight is mentioned this often, lest the log seem to have died.
const REMINDER: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct EventFilter {
    dry_run: bool,
    /// The facts of the last plan, by a hash, each with the time until which it is no news.
    last: FxHashMap<u64, Time>,
    /// The same for the plan being read.
    this: FxHashMap<u64, Time>,
    pub leases: LeaseLog,
    /// The nodes in trouble, with the kind that was last told.
    troubled: BTreeMap<NodeName, Ending>,
    unheard: Vec<String>,
    outage: Option<Outage>,
    outline: Option<u64>,
    /// Those of the last plan, less the jobs that it found to be no longer idle.
    instructions: Instructions,
}

/// Its times are uptimes.
struct Outage {
    since: Duration,
    told: Duration,
    /// Of the tool's own words without their digits, which may be times or ports.
    fingerprint: u64,
}

/// Whether the class waits for more than its turn.
fn is_starved(demand: &Demand) -> bool {
    demand.verdict < Verdict::Waiting
        || demand.planned + demand.under_way > 0
        || !matches!(
            demand.held_back,
            None | Some(
                HeldBack::NoGain | HeldBack::TooYoung(_) | HeldBack::Exempt(_) | HeldBack::Paused
            )
        )
}

impl EventFilter {
    pub fn new(dry_run: bool, leases: LeaseLog) -> Self {
        Self { dry_run, leases, ..Self::default() }
    }

    /// What is news in a plan.
    pub fn plan(&mut self, decision: &Decision, lease: Duration, uptime: Duration) -> Vec<Entry> {
        let (plan, now) = (&decision.plan, decision.plan.now);
        let outage = self.outage.take().map(|it| uptime.saturating_sub(it.since).as_secs());
        let mut events = Vec::from_iter(outage.map(|after_s| Event::PollRecovered { after_s }));
        events.extend(self.schedds(plan));
        events.extend(self.instructions(decision));
        for warning in plan.pool.warnings.iter().filter(|it| **it != Warning::Paused) {
            let unread =
                if let Warning::Unread(unread) = warning { Some(unread.what) } else { None };
            if self.is_news((discriminant(warning), unread), now + STALE_AFTER) {
                events.push(Event::PoolWarning { warning: warning.to_string() });
            }
        }
        let mut news = Vec::from_iter(events.into_iter().map(Entry::from));
        news.extend(self.leases.follow(decision, lease, self.dry_run));
        // A real change is planned once, so one that comes again is a new try.
        news.retain(|entry| match &entry.event {
            Event::Change(it) if it.dry_run => self.is_news((&it.node, it.action, &it.to), now),
            _ => true,
        });
        let rest = [self.rejected(plan), self.jobs(decision), self.left_alone(plan)];
        news.extend(rest.into_iter().flatten().chain(self.no_change(plan)).map(Entry::from));
        for (key, until) in self.last.drain().filter(|(_, until)| now < *until) {
            self.this.entry(key).or_insert(until);
        }
        std::mem::swap(&mut self.last, &mut self.this);
        self.troubled.retain(|name, _| decision.snapshot.node(name).is_some());
        news
    }

    pub fn poll_failed(&mut self, cause: &str, uptime: Duration) -> Option<Event> {
        let fingerprint = FxBuildHasher.hash_one(cause.replace(|it: char| it.is_ascii_digit(), ""));
        let told = |it: &Outage| it.fingerprint == fingerprint && uptime < it.told + REMINDER;
        if self.outage.as_ref().is_some_and(told) {
            return None;
        }
        let since = self.outage.as_ref().map(|outage| outage.since);
        self.outage = Some(Outage { since: since.unwrap_or(uptime), told: uptime, fingerprint });
        let for_s = since.map(|since| uptime.saturating_sub(since).as_secs());
        Some(Event::PollFailed { cause: cause.to_owned(), for_s })
    }

    /// Whether the plan differs from the last in more than its counts and times.
    pub fn is_another(&mut self, Decision { plan, snapshot }: &Decision) -> bool {
        let changes: Vec<_> = plan.changes.iter().map(|it| (&it.node, it.action, &it.to)).collect();
        let leases: Vec<_> = plan.in_flight.iter().map(|it| (&it.node, it.reason as u8)).collect();
        let starved = snapshot.classes.iter().zip(&plan.demand).filter(|(_, it)| is_starved(it));
        let starved: Vec<_> = starved.map(|(class, it)| (class.key, standing(it))).collect();
        let outline = Some(FxBuildHasher.hash_one((changes, leases, starved)));
        std::mem::replace(&mut self.outline, outline) != outline
    }

    /// What there is to say of an order, and how it ended a change or a lease, if it did.
    pub fn outcome(
        &mut self,
        order: &Order,
        progress: &Progress,
    ) -> (Option<Entry>, Option<Ending>) {
        let (node, (mut result, ending)) = (order.name().clone(), result_of(order, progress));
        let trouble = ending.filter(|it| !matches!(it, Ending::Reached | Ending::Released));
        let before = match trouble {
            Some(trouble) => self.troubled.insert(node.clone(), trouble),
            None => self.troubled.remove(&node),
        };
        if before == Some(Ending::Unreachable) && result == OrderResult::Renewed {
            result = OrderResult::AnswersAgain;
        }
        let repeated = (trouble.is_some() && before == trouble && !order.begins)
            || (result == OrderResult::Restarting && order.restarted.is_some());
        let reserved = |node| Some(Reserved::all(&standing_goal(node)?, node));
        let reservations = progress.node.as_ref().and_then(reserved).unwrap_or_default();
        let entry = Entry::from(Event::Order { node, result, reservations }).quiet_if(repeated);
        let entry = (entry.level > Level::Debug || !progress.commands.is_empty()).then(|| {
            let (goal, outcome) = (Some(order.goal.clone()), Some(progress.outcome.clone()));
            Entry {
                order: OrderDetail { goal, commands: progress.commands.clone(), outcome },
                ..entry
            }
        });
        (entry, ending.filter(|_| !repeated))
    }

    /// Whether this did not hold in the last plan, nor in any whose `until` is still to come.
    fn is_news(&mut self, fact: impl Hash, until: Time) -> bool {
        let key = FxBuildHasher.hash_one(fact);
        self.this.insert(key, until).is_none() && !self.last.contains_key(&key)
    }

    fn instructions(&mut self, decision: &Decision) -> Vec<Event> {
        let (mut now, done) = (decision.snapshot.instructions.clone(), decision.no_longer_idle());
        now.expedited.retain(|it| !done.contains(it));
        let (before, now) = (std::mem::replace(&mut self.instructions, now), &self.instructions);
        let pause = match (before.paused_since, now.paused_since) {
            (None, Some(_)) => Some(Event::Paused),
            (Some(_), None) => Some(Event::Resumed),
            _ => None,
        };
        let ended = before.expedited.iter().filter(|it| !now.expedited.contains(it));
        let ended = ended.map(|it| Event::NoLongerExpedited {
            job: it.job.clone(),
            cancelled: !done.contains(it),
        });
        let new = now.expedited.iter().filter(|it| !before.expedited.contains(it));
        let new = new.map(|it| Event::Expedited { job: it.job.clone(), user: it.user.clone() });
        pause.into_iter().chain(ended).chain(new).collect()
    }

    fn schedds(&mut self, plan: &Plan) -> Vec<Event> {
        let names = plan.pool.unheard.iter().map(|it| it.schedd.clone()).collect();
        let before = std::mem::replace(&mut self.unheard, names);
        let lost = plan.pool.unheard.iter().filter(|it| !before.contains(&it.schedd)).cloned();
        let lost = lost.map(|Unheard { schedd, cause }| Event::ScheddSilent { schedd, cause });
        let whole = self.unheard.is_empty() && !before.is_empty();
        lost.chain(whole.then_some(Event::ScheddsAnswer)).collect()
    }

    fn rejected(&mut self, plan: &Plan) -> Vec<Event> {
        let mut news = plan.rejected();
        news.retain(|it| self.is_news((&it.node, "rejected"), plan.now + STALE_AFTER));
        let event = |LeftAlone { node, reason }: &LeftAlone| Event::Rejected {
            node: node.clone(),
            reason: reason.into(),
        };
        news.into_iter().map(event).collect()
    }

    fn no_change(&mut self, plan: &Plan) -> Option<Event> {
        let reason = match plan.demand.iter().any(is_starved) {
            _ if !plan.changes.is_empty() || !plan.in_flight.is_empty() || plan.pool.paused => {
                return None;
            }
            _ if plan.pool.nodes == 0 => NoChange::NoNodes,
            true => NoChange::NoRoomPossible,
            false if !plan.pool.unheard.is_empty() => NoChange::QueueIncomplete,
            false => NoChange::NoneStarved,
        };
        self.is_news(("no change", reason), plan.now).then_some(Event::NoChange { reason })
    }

    fn jobs(&mut self, Decision { plan, snapshot }: &Decision) -> Vec<Event> {
        let unserved = |demand: &Demand| {
            is_starved(demand)
                && demand.verdict != Verdict::Runnable
                && demand.planned + demand.under_way == 0
                && !matches!(demand.held_back, Some(HeldBack::TooYoung(_) | HeldBack::Paused))
        };
        let mut news = Vec::new();
        for (class, demand) in snapshot.classes.iter().zip(&plan.demand).filter(|it| unserved(it.1))
        {
            if self.is_news((class.key, standing(demand)), plan.now + STALE_AFTER) {
                news.push(demand);
            }
        }
        news.sort_by_key(|demand| (demand.verdict, std::cmp::Reverse(demand.waited_s)));
        let events = news.iter().map(|demand| Event::NoRoom {
            job: demand.example.clone(),
            user: demand.user.clone(),
            jobs: demand.jobs,
            waited_s: demand.waited_s,
            verdict: demand.verdict.to_string(),
            resource: demand.resource.as_ref().map(|it| it.to_string()),
            finding: demand.reason.to_string(),
            reason: demand.held_back.as_ref().map(Reason::from),
        });
        capped(events, |classes| Event::MoreWithNoRoom { classes })
    }

    fn left_alone(&mut self, plan: &Plan) -> Vec<Event> {
        let mut news = BTreeMap::<Reason, (&NodeName, usize)>::new();
        for node in &plan.left_alone {
            let detail = match &node.reason {
                // These pass in seconds, on some node or other at every poll.
                Bar::SlotState(state) if ["Matched", "Preempting"].contains(&&**state) => continue,
                Bar::Halted | Bar::Paused | Bar::Rejected(_) => continue,
                Bar::Unsafe(detail) | Bar::Draining(detail) => detail.as_str(),
                _ => "",
            };
            let hazard =
                if let Bar::Hazard(it) = &node.reason { Some(discriminant(it)) } else { None };
            let fact = (&node.node, discriminant(&node.reason), detail, hazard);
            if self.is_news(fact, plan.now + STALE_AFTER) {
                news.entry(Reason::from(&node.reason)).or_insert((&node.node, 0)).1 += 1;
            }
        }
        let event = |(reason, (first, nodes)): (_, (&NodeName, _))| Event::LeftAlone {
            first: first.clone(),
            nodes,
            reason,
        };
        capped(news.into_iter().map(event), |reasons| Event::MoreLeftAlone { reasons })
    }
}

/// What a reader would call a change in a class's lot.
fn standing(demand: &Demand) -> impl Hash + use<> {
    (demand.verdict, demand.resource.clone(), demand.held_back.as_ref().map(discriminant))
}

fn capped(events: impl ExactSizeIterator<Item = Event>, more: fn(u64) -> Event) -> Vec<Event> {
    let rest = events.len().saturating_sub(MAX_LINES) as u64;
    events.take(MAX_LINES).chain((rest > 0).then(|| more(rest))).collect()
}

fn result_of(order: &Order, progress: &Progress) -> (OrderResult, Option<Ending>) {
    let sent = !progress.commands.is_empty();
    let changed = order.is_change() && (sent || order.begins || order.restarted.is_some());
    match (progress.outcome.clone(), &order.goal) {
        (Outcome::Reached, Goal::Open) if sent => (OrderResult::Opened, Some(Ending::Released)),
        (Outcome::Reached, Goal::Layout { to, .. }) if changed => {
            (OrderResult::Reshaped { layout: to.clone() }, Some(Ending::Reached))
        }
        (Outcome::Reached, Goal::Reserve(it)) if changed => (
            OrderResult::Reserved { jobs: it.room.count, each: it.room.each.clone() },
            Some(Ending::Reached),
        ),
        (Outcome::Draining, _) if order.begins => (OrderResult::Closed, None),
        (Outcome::Reached | Outcome::Draining, _) => (OrderResult::Renewed, None),
        (Outcome::Restarting, _) => (OrderResult::Restarting, None),
        (Outcome::Abandoned(cause), _) => {
            (OrderResult::Abandoned { cause }, Some(Ending::Abandoned))
        }
        (Outcome::Unreachable(cause), _) => {
            (OrderResult::Unreachable { cause }, Some(Ending::Unreachable))
        }
        (Outcome::Failed(cause), _) => (OrderResult::Failed { cause }, Some(Ending::Failed)),
    }
}
