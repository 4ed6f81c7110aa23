//! Sorts idle jobs into classes: one user's jobs that matching cannot tell apart.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::closure::{Closures, Digest, Names, stable_hash};
use super::fields::{Fields, is_private};
use super::queue::{Idle, JobId};
use super::request::{self, REQUESTS};
use crate::classad::{Ad, Expr, Name};
use crate::pool::{ClassKey, JobClass, Parallel};
use crate::units::{Time, UserName};

/// These divide classes, though a match need not read them.
pub const LABELS: [&str; 5] =
    ["User", "Owner", "AccountingGroup", "ConcurrencyLimits", "Scheduler"];

/// A class whose view and charges are not yet set.
pub struct Draft {
    pub class: JobClass,
    pub digest: Digest,
    /// Its `ConcurrencyLimits`.
    pub limits: Option<Arc<str>>,
    /// The attributes that the dump left out, and for which defaults stand in.
    pub assumed: Vec<&'static str>,
    /// Its jobs, by their places among the idle ones.
    pub members: Vec<usize>,
}

#[derive(Default)]
struct Members {
    arrivals: Vec<(Time, u32)>,
    oldest: (Time, JobId),
    limit: Option<Duration>,
    places: Vec<usize>,
}

impl Members {
    fn join(&mut self, oldest: (Time, JobId), limit: Option<Duration>, more: &[(Time, u32)]) {
        if self.arrivals.is_empty() {
            (self.oldest, self.limit) = (oldest, limit);
        }
        self.oldest = self.oldest.min(oldest);
        // One job that gives no limit may run for any time.
        self.limit = self.limit.zip(limit).map(|(ours, theirs)| ours.max(theirs));
        for &(time, count) in more {
            match self.arrivals.last_mut() {
                Some((last, sum)) if *last == time => *sum = sum.saturating_add(count),
                _ => self.arrivals.push((time, count)),
            }
        }
    }
}

/// `read` is what slots read in a job. The classes come sorted.
pub fn sort(idle: &[Idle], read: &Names, closures: &mut Closures, now: Time) -> Vec<Draft> {
    let own = REQUESTS.iter().chain(&["Requirements"]).map(|name| Name::new(name));
    let roots: Vec<Name> = read.iter().copied().chain(own).collect();
    let labelled: Vec<Name> = roots.iter().copied().chain(LABELS.map(Name::new)).collect();

    // First by what is written, which is quick; then each such group by what that comes to.
    let mut by_text = FxHashMap::<_, Members>::default();
    let mut text = (Vec::new(), None);
    for (place, job) in idle.iter().enumerate() {
        closures.gather(|name| job.ad.get(name).cloned(), labelled.iter().copied(), &mut text.0);
        text.1 = job.gang.as_deref();
        let members = match by_text.get_mut(&text) {
            Some(members) => members,
            None => by_text.entry(text.clone()).or_default(),
        };
        members.join((job.arrivals[0].0, job.id), job.limit, &job.arrivals);
        members.places.push(place);
    }
    let mut groups: Vec<_> = by_text.into_iter().collect();
    groups.sort_by_key(|(_, members)| members.oldest);

    let mut by_key = FxHashMap::<ClassKey, (Draft, Members)>::default();
    for ((attributes, gang), more) in groups {
        let draft = draft(attributes.into_iter().collect(), gang, &roots, closures, now);
        let (_, members) = by_key.entry(draft.class.key).or_insert((draft, Members::default()));
        members.join(more.oldest, more.limit, &more.arrivals);
        members.places.extend(more.places);
    }
    let mut classes: Vec<_> = by_key.into_values().collect();
    classes.sort_by_key(|(draft, members)| (members.oldest, draft.class.key));
    let finish = |(mut draft, mut members): (Draft, Members)| {
        members.arrivals.sort();
        let mut merged = Members::default();
        merged.join(members.oldest, members.limit, &members.arrivals);
        draft.class.example = members.oldest.1.to_string();
        draft.class.arrivals = merged.arrivals;
        draft.class.limit = members.limit;
        draft.class.checkpoints = members.places.iter().any(|place| idle[*place].checkpoints);
        draft.members = members.places;
        draft.members.sort_by_key(|place| idle[*place].id);
        draft
    };
    classes.into_iter().map(finish).collect()
}

fn draft(
    mut job: Ad,
    gang: Option<&str>,
    roots: &[Name],
    closures: &mut Closures,
    now: Time,
) -> Draft {
    let request = request::settle(&mut job, closures, now);
    let mut found: Vec<(Name, Expr)> = Vec::new();
    let complete = closures.gather(|name| job.get(name).cloned(), roots.to_vec(), &mut found);
    found.retain(|(name, _)| !is_private(*name));
    let ad: Ad = found.into_iter().collect();
    let digest = closures.digest(&ad, roots, &[], now);
    let unreadable = request
        .unreadable
        .or_else(|| super::gaps::withheld(&ad, roots, closures))
        .or_else(|| (!complete).then(|| "an attribute whose name `eval` computes".to_owned()));

    let user = user(&job);
    let limits = job.text("ConcurrencyLimits");
    let scheduler = gang.and_then(|_| job.text("Scheduler")).map(|name| name.to_string());
    let parts = (digest.hash, &user, &limits, gang, request.size, request.disk, &unreadable);
    let class = JobClass {
        key: ClassKey(stable_hash(parts)),
        ad: Arc::new(ad),
        user,
        request: request.size,
        disk: request.disk,
        parallel: gang.map(|_| Parallel { scheduler }),
        unreadable,
        ..JobClass::default()
    };
    Draft { class, digest, limits, assumed: request.assumed, members: Vec::new() }
}

/// As the negotiator names it: an accounting group takes its user's domain.
fn user(job: &Ad) -> UserName {
    let user = job.text("User").or_else(|| job.text("Owner"));
    let user = user.as_deref().unwrap_or("unknown");
    match (job.text("AccountingGroup").filter(|group| !group.is_empty()), user.rsplit_once('@')) {
        (Some(group), Some((_, domain))) if !group.contains('@') => {
            format!("{group}@{domain}").as_str().into()
        }
        (Some(group), _) => (*group).into(),
        (None, _) => user.into(),
    }
}
