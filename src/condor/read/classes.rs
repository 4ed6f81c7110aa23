//! Sorts idle jobs into classes: one user's jobs that matching cannot tell apart.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::branches::Branches;
use super::fields::{Fields, is_private};
use super::marks::Marks;
use super::queue::{Idle, JobId, owner};
use super::references::{Digest, MAX_DIGEST_STEPS, ReferenceCache, stable_hash};
use super::request::{self, Setting};
use super::screen;
use crate::classad::{Ad, Expr, Meter, Name, SET_ASIDE};
use crate::pool::profile::{AVAILABLE_GPUS, REQUIRE_GPUS, REQUIREMENTS, STANDARD};
use crate::pool::{ClassKey, JobClass, Parallel};
use crate::resources::Resources;
use crate::units::{Cores, Time, UserName};

/// These divide classes, though a match need not read them.
pub const LABELS: [&str; 5] =
    ["User", "Owner", "AccountingGroup", "ConcurrencyLimits", "Scheduler"];

/// Classes of one owner. Their younger jobs are one class more, which is not judged. A pool of
/// 10,000 nodes has some 2,000 in all.
const MAX_OWNER_CLASSES: usize = 5000;

/// Steps for the requests and digests of one owner's jobs, beyond the free ones of each class.
const MAX_OWNER_STEPS: usize = 2_000_000;
const FREE_STEPS: usize = 500;

/// What one owner's jobs have taken.
#[derive(Default)]
struct Account {
    classes: usize,
    steps: usize,
}

/// A class whose charges are not yet set.
pub struct Draft {
    pub class: JobClass,
    pub digest: Digest,
    /// What slots read in its jobs, beyond what they read in all.
    pub also_read: Rc<[Name]>,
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
pub fn sort(
    idle: &[Idle],
    read: &mut Branches,
    setting: Setting<'_>,
    references: &mut ReferenceCache,
) -> Vec<Draft> {
    let requests = STANDARD.iter().chain(setting.custom).map(|it| &it.request);
    let own = requests.chain([&*REQUIREMENTS, &*REQUIRE_GPUS]);
    let roots: Vec<Name> = read.always.iter().chain(own).cloned().collect();
    let mut labelled: Vec<Name> =
        roots.iter().cloned().chain(LABELS.map(Name::new)).chain([SET_ASIDE.into()]).collect();
    let in_all = labelled.len();

    // First by what is written, which is quick; then each such group by what that comes to.
    let mut by_text = FxHashMap::<_, Members>::default();
    let mut text = (Vec::new(), None, None, Marks::default());
    let set_aside = Name::new(SET_ASIDE);
    for (place, job) in idle.iter().enumerate() {
        labelled.truncate(in_all);
        labelled.extend_from_slice(&read.more(job.ad));
        references.gather(|name| job.ad.get(name).cloned(), &labelled, &mut text.0);
        text.1 = job.gang.as_deref();
        // Each cluster that is set aside is named.
        text.2 = job.ad.get(&set_aside).map(|_| job.id.0);
        text.3.clone_from(&job.marks);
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
    let mut accounts = FxHashMap::<Arc<str>, Account>::default();
    for ((attributes, gang, cluster, marks), more) in groups {
        let job: Ad = attributes.into_iter().collect();
        let account = accounts.entry(owner(&job)).or_default();
        let draft = match screen::cause(&job) {
            _ if account.classes >= MAX_OWNER_CLASSES => too_many(&job),
            Some(cause) => unjudged(&job, cluster, cause),
            None => {
                let left = MAX_OWNER_STEPS.saturating_sub(account.steps).min(MAX_DIGEST_STEPS);
                let meter = Meter::new(FREE_STEPS + left);
                let also_read = read.more(&job);
                let roots = [&roots[..], &also_read].concat();
                let draft = Draft {
                    also_read,
                    ..draft(job, (gang, marks), &roots, setting, references, &meter)
                };
                account.steps += meter.spent().saturating_sub(FREE_STEPS);
                draft
            }
        };
        account.classes += usize::from(!by_key.contains_key(&draft.class.key));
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
    (gang, marks): (Option<&str>, Marks),
    roots: &[Name],
    setting: Setting<'_>,
    references: &mut ReferenceCache,
    meter: &Meter,
) -> Draft {
    let request = request::settle(&mut job, setting, references, meter);
    let mut found: Vec<(Name, Expr)> = Vec::new();
    let complete = references.gather(|name| job.get(name).cloned(), roots, &mut found);
    found.retain(|(name, _)| !is_private(name));
    let ad: Ad = found.into_iter().collect();
    let mut digest = references.digest(&ad, roots, setting.now, meter);
    digest.asks.extend(ad.get(&*REQUIRE_GPUS).map(|_| AVAILABLE_GPUS.clone()));
    let unreadable = request
        .unreadable
        .or_else(|| super::gaps::withheld(&ad, roots, references))
        .or_else(|| (!complete).then(|| "an attribute whose name `eval` computes".to_owned()));

    let user = user(&job);
    let limits = job.text("ConcurrencyLimits");
    let scheduler = gang.and_then(|_| job.text("Scheduler")).map(|name| name.to_string());
    let parts = (digest.hash, &user, &limits, gang, &request.resources, &unreadable, &marks);
    let class = JobClass {
        key: ClassKey(stable_hash(parts)),
        ad: Arc::new(ad),
        user,
        owner: owner(&job),
        request: request.resources,
        parallel: gang.map(|_| Parallel { scheduler }),
        unreadable,
        rule: marks.rule,
        expedited: marks.expedited,
        ..JobClass::default()
    };
    let (also_read, members) = Default::default();
    Draft { class, digest, also_read, limits, assumed: request.assumed, members }
}

/// A class that is only named. It reads nothing of a slot, and is charged to no limit.
fn unjudged(job: &Ad, cluster: Option<i64>, cause: String) -> Draft {
    let (user, owner) = (user(job), owner(job));
    let amount = |name| job.get(name)?.as_literal()?.as_i64()?.try_into().ok();
    let asked = STANDARD.iter().map(|it| (it.resource.clone(), amount(&it.request).unwrap_or(0)));
    let mut request: Resources = asked.collect();
    request.size.cpus = request.size.cpus.max(Cores(1));
    let class = JobClass {
        key: ClassKey(stable_hash((&user, &owner, cluster, &cause))),
        user,
        owner,
        request: request.size.into(),
        unreadable: Some(cause),
        ..JobClass::default()
    };
    let (digest, also_read, limits, assumed, members) = Default::default();
    Draft { class, digest, also_read, limits, assumed, members }
}

fn too_many(job: &Ad) -> Draft {
    let cause =
        format!("its owner has older jobs of {MAX_OWNER_CLASSES} kinds, which is the limit");
    let mut name = Ad::default();
    name.set("Owner", &*owner(job));
    unjudged(&name, None, cause)
}

/// As the negotiator names it: an accounting group takes its user's domain.
pub(super) fn user(job: &Ad) -> UserName {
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
