//! The idle jobs, by user and class, and what each user has been using.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::ads;
use super::heads::Heads;
use crate::classad::{Ad, Meter};
use crate::pool::{ClassKey, JobClass, Parallel, Rule};
use crate::resources::Resources;
use crate::sim::inputs::EPOCH;
use crate::sim::workload::{Class, ClassId, JobId, UserId, Workload};
use crate::units::{Cores, Time};

/// HTCondor's floor under a real priority, and its `DEFAULT_PRIO_FACTOR`.
const BEST_PRIORITY: f64 = 0.5;
const PRIORITY_FACTOR: f64 = 1000.0;

#[derive(Debug)]
pub struct Queue {
    workload: Arc<Workload>,
    half_life: Duration,
    rules: Vec<Arc<Rule>>,
    lines: Vec<Line>,
    pub users: Vec<User>,
    /// The users who have an idle job.
    pub active: BTreeSet<UserId>,
    /// Those who have an idle job or a running one.
    pub present: BTreeSet<UserId>,
}

/// One class's idle jobs, oldest first.
#[derive(Debug, Default)]
struct Line {
    jobs: VecDeque<JobId>,
    arrivals: VecDeque<(Time, u32)>,
    ad: Option<Arc<Ad>>,
    /// What the last snapshot had, until a job comes or goes.
    shown: Option<Arc<JobClass>>,
}

#[derive(Clone, Debug)]
pub struct User {
    pub heads: Heads,
    /// What the idle jobs ask for in all.
    pub idle_cores: u64,
    pub using: Cores,
    /// The decayed mean of `using`, as of `reckoned`.
    mean: f64,
    reckoned: Time,
}

impl Queue {
    pub fn new(workload: Arc<Workload>, half_life: Duration, rules: &[Arc<Rule>]) -> Self {
        let user = User {
            heads: Heads::default(),
            idle_cores: 0,
            using: Cores(0),
            mean: BEST_PRIORITY,
            reckoned: EPOCH,
        };
        Self {
            lines: workload.classes.iter().map(|_| Line::default()).collect(),
            users: vec![user; workload.users.len()],
            active: BTreeSet::new(),
            present: BTreeSet::new(),
            half_life,
            rules: rules.to_vec(),
            workload,
        }
    }

    pub fn push(&mut self, job: JobId, now: Time) {
        let class = self.workload.jobs[job].class;
        let Class { user, ref ask } = self.workload.classes[class];
        let line = &mut self.lines[class];
        if line.jobs.is_empty() {
            self.users[user].heads.insert((job, class), ask.request);
            self.active.insert(user);
            self.present.insert(user);
        }
        self.users[user].idle_cores += ask.cores();
        line.jobs.push_back(job);
        match line.arrivals.back_mut() {
            Some((time, count)) if *time == now => *count += 1,
            _ => line.arrivals.push_back((now, 1)),
        }
        line.shown = None;
    }

    /// Takes out a job that is at the head of its class.
    pub fn pop(&mut self, (job, class): (JobId, ClassId)) {
        let Class { user, ref ask } = self.workload.classes[class];
        self.users[user].idle_cores -= ask.cores();
        let (line, heads) = (&mut self.lines[class], &mut self.users[user].heads);
        line.jobs.pop_front();
        line.arrivals[0].1 -= 1;
        if line.arrivals[0].1 == 0 {
            line.arrivals.pop_front();
        }
        line.shown = None;
        if let Some(next) = line.jobs.front() {
            heads.insert((*next, class), ask.request);
        }
        heads.remove((job, class));
        if heads.is_empty() {
            self.active.remove(&user);
        }
    }

    /// The oldest idle job of every class.
    pub fn heads(&self) -> impl Iterator<Item = (JobId, ClassId)> {
        self.active.iter().flat_map(|user| self.users[*user].heads.iter())
    }

    /// The oldest idle job of all.
    pub fn oldest(&self) -> Option<JobId> {
        let first = |user: &UserId| self.users[*user].heads.iter().next();
        self.active.iter().filter_map(first).min().map(|(job, _)| job)
    }

    pub fn idle(&self, class: ClassId) -> usize {
        self.lines[class].jobs.len()
    }

    fn mean_use(&self, user: UserId, now: Time) -> f64 {
        let user = &self.users[user];
        if now == user.reckoned {
            return user.mean;
        }
        let kept = (-now.since(user.reckoned).div_duration_f64(self.half_life)).exp2();
        (user.mean * kept + f64::from(user.using.0) * (1.0 - kept)).max(BEST_PRIORITY)
    }

    /// The effective priority, where lower is better.
    pub fn priority(&self, user: UserId, now: Time) -> f64 {
        self.mean_use(user, now) * PRIORITY_FACTOR
    }

    pub fn charge(&mut self, user: UserId, using: Cores, now: Time) {
        let mean = self.mean_use(user, now);
        if using == Cores(0) && self.users[user].heads.is_empty() {
            self.present.remove(&user);
        }
        let user = &mut self.users[user];
        (user.mean, user.reckoned, user.using) = (mean, now, using);
    }

    /// The classes that have idle jobs, as a controller sees them.
    pub fn classes(&mut self) -> Vec<Arc<JobClass>> {
        let mut heads: Vec<_> = self.heads().collect();
        heads.sort_unstable_by_key(|(_, class)| *class);
        heads.into_iter().map(|(job, class)| self.show(job, class)).collect()
    }

    fn show(&mut self, oldest: JobId, class: ClassId) -> Arc<JobClass> {
        let ask = &self.workload.classes[class].ask;
        let Line { arrivals, ad, shown, .. } = &mut self.lines[class];
        let width = ask.parallel.unwrap_or(1);
        let ad = ad.get_or_insert_with(|| Arc::new(ads::job(ask)));
        let rule =
            || Rule::first(&self.rules, &ads::for_rules(ad, ask), EPOCH, &Meter::new(usize::MAX));
        let make = || JobClass {
            key: ClassKey(class as u64),
            example: format!("{}.0", oldest + 1),
            ad: ad.clone(),
            rule: (!self.rules.is_empty()).then(rule).flatten().cloned(),
            user: ask.user.clone(),
            request: Resources::new(ask.request, ask.disk),
            arrivals: arrivals.iter().map(|(time, count)| (*time, count * width)).collect(),
            limit: ask.limit,
            parallel: ask.parallel.map(|_| Parallel { scheduler: None }),
            ..JobClass::default()
        };
        shown.get_or_insert_with(|| Arc::new(make())).clone()
    }
}
