//! Puts plans and outcomes into sentences, and says each thing once, when it becomes so.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::mem::discriminant;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Decision;
use super::dispatch::Ticket;
use super::journal::{Entry, Event, Level};
use super::status::Ending;
use crate::apply::{Goal, Outcome, Progress};
use crate::diagnose::Verdict;
use crate::plan::{Action, Bar, Change, Demand, HeldBack, LeftAlone, Note, Plan, Warning};
use crate::pool::Mode;
use crate::text::count;
use crate::units::{NodeName, Time, roughly};

/// For one plan, of its jobs and of its reasons to leave nodes alone. The rest are counted.
const MAX_LINES: usize = 10;

/// Jobs and nodes come and go on a busy pool, so what was said of one is not news again until it
/// has been untrue for this long.
const STALE_AFTER: Duration = Duration::from_secs(1800);

#[derive(Default)]
pub struct Narrator {
    /// What held in the last plan, by a hash.
    last: FxHashMap<u64, Time>,
    /// The same for the plan being read.
    this: FxHashMap<u64, Time>,
    /// The nodes in trouble, with the kind that was last told.
    troubled: BTreeMap<NodeName, Ending>,
    unheard: Vec<String>,
    outline: Option<u64>,
}

impl Entry {
    pub fn new(event: Event, level: Level, message: impl Into<String>) -> Self {
        Self { event, level, message: message.into(), ..Self::default() }
    }

    fn about(node: &NodeName, event: Event, level: Level, words: impl std::fmt::Display) -> Self {
        Self { node: Some(node.clone()), ..Self::new(event, level, format!("{node}: {words}")) }
    }
}

/// Whether the class waits for more than its turn.
pub fn is_starved(demand: &Demand) -> bool {
    demand.verdict < Verdict::Waiting
        || demand.planned + demand.under_way > 0
        || !matches!(demand.held_back, None | Some(HeldBack::NoGain | HeldBack::TooYoung(_)))
}

impl Narrator {
    /// What is news in a plan.
    pub fn plan(&mut self, decision: &Decision, dry: bool) -> Vec<Entry> {
        let (plan, now) = (&decision.plan, decision.plan.now);
        let mut news = self.schedds(plan);
        for warning in &plan.pool.warnings {
            let unread =
                if let Warning::Unread(unread) = warning { Some(unread.what) } else { None };
            if self.is_news((discriminant(warning), unread), now + STALE_AFTER) {
                news.push(Entry::new(Event::Poll, Level::Warn, warning.to_string()));
            }
        }
        for lease in &plan.in_flight {
            if self.is_news((&lease.node, lease.reason as u8), now) {
                // The order's own outcome tells of these.
                let told = matches!(lease.reason, Note::Switching | Note::Keeping);
                let level = if told { Level::Debug } else { Level::Info };
                let would = if dry && lease.reason.releases() { "would be " } else { "" };
                let words = format!("{would}{}", lease.reason);
                news.push(Entry::about(&lease.node, Event::Lease, level, words));
            }
        }
        for change in &plan.changes {
            // A real change is planned once, so one that comes again is a new try.
            if !dry || self.is_news((&change.node, change.action, &change.to), now) {
                let entry =
                    Entry::about(&change.node, Event::Change, Level::Info, sentence(change, dry));
                news.push(Entry { goal: Some(change.goal.clone()), ..entry });
            }
        }
        for LeftAlone { node, reason } in plan.rejected() {
            if self.is_news((node, "rejected"), now + STALE_AFTER) {
                let words = format!("left open and alone, since {reason}");
                news.push(Entry::about(node, Event::NoChange, Level::Warn, words));
            }
        }
        news.extend(self.jobs(decision));
        news.extend(self.left_alone(plan));
        if plan.changes.is_empty() && plan.in_flight.is_empty() {
            let why = match plan.demand.iter().any(is_starved) {
                _ if plan.pool.nodes == 0 => "no change: the collector lists no node",
                true => "no change: no room can be made now for the jobs that lack it",
                false if !plan.pool.unheard.is_empty() => {
                    "no change for the jobs that could be read"
                }
                false => "no change: no job is short of room",
            };
            if self.is_news(why, now) {
                news.push(Entry::new(Event::NoChange, Level::Info, why));
            }
        }
        for (key, until) in self.last.drain().filter(|(_, until)| now < *until) {
            self.this.entry(key).or_insert(until);
        }
        std::mem::swap(&mut self.last, &mut self.this);
        self.troubled.retain(|name, _| decision.snapshot.node(name).is_some());
        news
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
        ticket: &Ticket,
        progress: &Progress,
    ) -> (Option<Entry>, Option<Ending>) {
        let (order, sent) = (&ticket.order, !progress.commands.is_empty());
        let name = &order.node.name;
        let changed = order.is_change() && (sent || order.begins || ticket.restarted.is_some());
        let (ending, level, words) = match (&progress.outcome, &order.goal) {
            (Outcome::Reached, Goal::Open) if sent => {
                (Some(Ending::Released), Level::Info, "open to all jobs again".to_owned())
            }
            (Outcome::Reached, goal) if changed => {
                (Some(Ending::Reached), Level::Info, reached(goal))
            }
            (Outcome::Draining, _) if order.begins => {
                (None, Level::Info, "closed to new jobs where they would be in the way".to_owned())
            }
            (Outcome::Reached | Outcome::Draining, _) => {
                (None, Level::Debug, "lease renewed".to_owned())
            }
            (Outcome::Restarting, _) => {
                let level = if ticket.restarted.is_none() { Level::Info } else { Level::Debug };
                (None, level, "idle and fenced, so its startd is restarting".to_owned())
            }
            (Outcome::Abandoned(why), _) => {
                (Some(Ending::Abandoned), Level::Info, format!("change abandoned: {why}"))
            }
            (Outcome::Unreachable(why), _) => {
                (Some(Ending::Unreachable), Level::Warn, format!("unreachable or refusing: {why}"))
            }
            (Outcome::Failed(why), _) => {
                (Some(Ending::Failed), Level::Error, format!("change failed: {why}"))
            }
        };
        let trouble = ending.filter(|it| !matches!(it, Ending::Reached | Ending::Released));
        let before = match trouble {
            Some(trouble) => self.troubled.insert(name.clone(), trouble),
            None => self.troubled.remove(name),
        };
        let (ending, level, words) = match before {
            Some(_) if before == trouble && !order.begins => (None, Level::Debug, words),
            Some(Ending::Unreachable) if level == Level::Debug => {
                (ending, Level::Info, "it answers again".to_owned())
            }
            _ => (ending, level, words),
        };
        let entry = (sent || level > Level::Debug).then(|| Entry {
            goal: Some(order.goal.clone()),
            commands: progress.commands.clone(),
            outcome: Some(progress.outcome.clone()),
            ..Entry::about(name, Event::Outcome, level, words)
        });
        (entry, ending)
    }

    /// Whether this did not hold in the last plan, nor in any whose `until` is still to come.
    fn is_news(&mut self, fact: impl Hash, until: Time) -> bool {
        let key = FxBuildHasher.hash_one(fact);
        self.this.insert(key, until).is_none() && !self.last.contains_key(&key)
    }

    fn schedds(&mut self, plan: &Plan) -> Vec<Entry> {
        let name = |it: &crate::pool::Unheard| it.schedd.clone();
        let before =
            std::mem::replace(&mut self.unheard, plan.pool.unheard.iter().map(name).collect());
        let lost = plan.pool.unheard.iter().filter(|words| !before.contains(&name(words)));
        let lost =
            lost.map(|words| (Level::Warn, format!("the queue is incomplete without {words}")));
        let whole = (self.unheard.is_empty() && !before.is_empty())
            .then(|| (Level::Info, "every schedd answers again".to_owned()));
        lost.chain(whole).map(|(level, words)| Entry::new(Event::Poll, level, words)).collect()
    }

    fn jobs(&mut self, Decision { plan, snapshot }: &Decision) -> Vec<Entry> {
        let unserved = |demand: &Demand| {
            is_starved(demand)
                && demand.planned + demand.under_way == 0
                && !matches!(demand.held_back, Some(HeldBack::TooYoung(_)))
        };
        let mut news = Vec::new();
        for (class, demand) in snapshot.classes.iter().zip(&plan.demand).filter(|it| unserved(it.1))
        {
            if self.is_news((class.key, standing(demand)), plan.now + STALE_AFTER) {
                news.push(demand);
            }
        }
        news.sort_by_key(|demand| (demand.verdict, std::cmp::Reverse(demand.waited_s)));
        let lines = news.iter().map(|demand| {
            let Demand { example, user, verdict, reason, .. } = demand;
            let like = match demand.jobs {
                0 | 1 => String::new(),
                jobs => format!(" and {} like it", jobs - 1),
            };
            let remedy = demand.remedy().map(|it| format!("; {it}")).unwrap_or_default();
            format!(
                "no room is made for job {example} of {user}{like} ({verdict}): {reason}{remedy}"
            )
        });
        capped(lines, "no room is made for", "other kind")
    }

    fn left_alone(&mut self, plan: &Plan) -> Vec<Entry> {
        let mut news = BTreeMap::<String, Vec<&NodeName>>::new();
        for node in &plan.left_alone {
            let detail = match &node.reason {
                // These pass in seconds, on some node or other at every poll.
                Bar::SlotState(state) if ["Matched", "Preempting"].contains(&&**state) => continue,
                Bar::Halted | Bar::Rejected(_) => continue,
                Bar::Unsafe(detail) | Bar::Draining(detail) => detail.as_str(),
                _ => "",
            };
            let hazard =
                if let Bar::Hazard(it) = &node.reason { Some(discriminant(it)) } else { None };
            let fact = (&node.node, discriminant(&node.reason), detail, hazard);
            if self.is_news(fact, plan.now + STALE_AFTER) {
                let reason = match &node.reason {
                    Bar::Cooldown(_) => "it is in cooldown after its change".to_owned(),
                    reason => reason.to_string(),
                };
                news.entry(reason).or_default().push(&node.node);
            }
        }
        let lines = news.iter().map(|(reason, nodes)| match nodes.len() {
            1 => format!("{} is left alone: {reason}", nodes[0]),
            all => format!("{} and {} more are left alone: {reason}", nodes[0], all - 1),
        });
        capped(lines, "nodes are left alone for", "other reason")
    }
}

/// What a reader would call a change in a class's lot.
fn standing(demand: &Demand) -> impl Hash + use<> {
    (demand.verdict, demand.resource, demand.held_back.as_ref().map(discriminant))
}

fn capped(lines: impl ExactSizeIterator<Item = String>, verb: &str, noun: &str) -> Vec<Entry> {
    let rest = lines.len().saturating_sub(MAX_LINES) as u64;
    let rest =
        (rest > 0).then(|| format!("{verb} {}; `slotwright plan` lists them", count(rest, noun)));
    let lines = lines.take(MAX_LINES).chain(rest);
    lines.map(|words| Entry::new(Event::NoChange, Level::Info, words)).collect()
}

fn sentence(change: &Change, dry: bool) -> String {
    let Change { from, to, reason, .. } = change;
    let what = match (change.action, change.mode) {
        (_, Mode::Partitionable) => format!("hold room for {to}"),
        (Action::Hold, _) => format!("keep slots of its {to} for the jobs that need them"),
        (Action::Restore, _) => format!("restore {from} to {to}"),
        (Action::Reshape, _) => format!("reshape {from} to {to}"),
        (Action::Drain, _) => {
            let wait = roughly(Duration::from_secs(change.expected_wait_s));
            format!("drain, for about {wait}, and reshape {from} to {to}")
        }
    };
    format!("{} {what}: {reason}", if dry { "would" } else { "will" })
}

fn reached(goal: &Goal) -> String {
    match goal {
        Goal::Layout { to, keep, .. } if keep.is_empty() => format!("now has {to}"),
        Goal::Layout { to, keep, .. } => {
            let kept: Vec<_> = keep.iter().map(|keep| keep.room.slot_type.as_str()).collect();
            format!("now has {to}, with {} kept for the jobs that need it", kept.join(" and "))
        }
        Goal::Hold(hold) => {
            format!(
                "now holds room for {} of {}",
                count(hold.room.count.into(), "job"),
                hold.room.each
            )
        }
        Goal::Open => "open to all jobs".to_owned(),
    }
}
