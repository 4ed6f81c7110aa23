//! Where each submitter stands by the site's own shares: floors, group quotas and priorities.
//!
//! With surplus on, the negotiator gives a group any room that only it may use, however far past its
//! quota. So a reservation must keep to the quotas itself. Amounts are in cores.

use rustc_hash::FxHashMap;

use super::context::{ClassId, Context};
use super::tuning::{LARGE_PART_OF_QUOTA, PRIORITY_MARGIN};
use crate::pool::{GroupQuota, JobClass, STOCK_PRIORITY_FACTOR};
use crate::units::{Size, UserName};

/// The whole pool, as the parent of the top groups.
const POOL: usize = 0;

/// For rounding, so that a quota can be filled exactly.
const SLACK: f64 = 1e-6;

/// HTCondor's stock `PRIORITY_HALFLIFE`.
const PRIORITY_HALF_LIFE_HOURS: f64 = 24.0;

/// Who is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    BelowFloor,
    BelowQuota,
    /// Its group has its quota, but one that it is a part of does not.
    BelowParentsQuota,
    None,
}

/// Why one submitter is served before another.
#[derive(Clone, Copy)]
pub(super) enum Lead {
    /// It has used less of the pool, its quota or its floor, so its own jobs wear the lead away.
    ByUsage,
    /// Only its priority factor is better, and its jobs may never make up for that.
    ByFactor,
}

/// Empty in a pool with no quotas and no floors.
#[derive(Default)]
pub(super) struct Standing<'a> {
    /// Each comes after its parent.
    groups: Vec<Group<'a>>,
    submitters: FxHashMap<&'a UserName, Account>,
}

/// A group with its subgroups, or else the submitters who are in it and in none of those.
#[derive(Clone, Default)]
struct Group<'a> {
    name: &'a str,
    parent: usize,
    quota: f64,
    takes_surplus: bool,
    used: f64,
    /// The part of `used` that large jobs have.
    used_by_large: f64,
    /// What it has and what its idle jobs ask for.
    wanted: f64,
    /// Its quota, or what no other group wants if that is more.
    due: f64,
}

#[derive(Clone, Copy, Default)]
struct Account {
    group: usize,
    used: f64,
}

/// Cores that are reserved, and so will soon be used.
#[derive(Default)]
pub(super) struct Reserved<'a> {
    by_submitter: FxHashMap<&'a UserName, f64>,
    by_group: FxHashMap<usize, f64>,
    /// What they will have added to each submitter's real priority when their jobs end.
    usage: FxHashMap<&'a UserName, f64>,
}

/// How many of a class's jobs may have room that other groups want, and the group whose quota says so.
#[derive(Clone)]
pub(super) struct Allowed {
    pub jobs: u32,
    pub group: String,
}

fn cores(size: Size) -> f64 {
    f64::from(size.cpus.0)
}

impl<'a> Standing<'a> {
    pub fn of(cx: &Context<'a>) -> Self {
        let (snapshot, mut all) = (cx.snapshot, Self::default());
        if snapshot.shares.quotas.is_empty() && snapshot.shares.floors.is_empty() {
            return all;
        }
        let pool = snapshot.nodes.iter().map(|node| cores(node.total)).sum();
        let places = all.add_groups(pool, snapshot.shares.quotas.iter());
        for slot in snapshot.nodes.iter().flat_map(|node| &node.slots) {
            let Some(job) = slot.running() else { continue };
            let (used, is_large) = (cores(slot.size), cx.is_large(job.request));
            all.charge(&places, &job.user, used, |group| {
                (group.used, group.wanted) = (group.used + used, group.wanted + used);
                group.used_by_large += used * f64::from(is_large);
            });
        }
        for (id, class) in snapshot.classes.iter().enumerate() {
            let jobs = if cx.wants_slot(id) { class.count() } else { 0 };
            let wanted = cores(cx.size_of(id)) * f64::from(jobs);
            all.charge(&places, &class.user, 0.0, |group| group.wanted += wanted);
        }
        all.share_out();
        all
    }

    /// Returns each group's place by its name. The group of its own submitters comes right after it.
    fn add_groups(
        &mut self,
        pool: f64,
        quotas: impl Iterator<Item = (&'a String, &'a GroupQuota)>,
    ) -> FxHashMap<&'a str, usize> {
        let whole = Group { name: "<none>", quota: pool, takes_surplus: true, ..Group::default() };
        self.groups = vec![whole; 2];
        let mut places = FxHashMap::default();
        for (name, &GroupQuota { cores: quota, takes_surplus }) in quotas {
            let (parent, place) = (deepest(&places, name), self.groups.len());
            self.groups[parent + 1].quota = (self.groups[parent + 1].quota - quota).max(0.0);
            let group = Group { name, parent, quota, takes_surplus, ..Group::default() };
            self.groups
                .extend([group.clone(), Group { parent: place, takes_surplus: true, ..group }]);
            places.insert(name.as_str(), place);
        }
        places
    }

    fn charge(
        &mut self,
        places: &FxHashMap<&str, usize>,
        user: &'a UserName,
        used: f64,
        mut change: impl FnMut(&mut Group<'a>),
    ) {
        let account = self.submitters.entry(user).or_insert_with(|| {
            let path = user.as_str().split('@').next().unwrap_or_default().to_lowercase();
            Account { group: deepest(places, &path) + 1, used: 0.0 }
        });
        account.used += used;
        let mut place = account.group;
        while place != POOL {
            change(&mut self.groups[place]);
            place = self.groups[place].parent;
        }
    }

    fn share_out(&mut self) {
        let claim = |it: &Group<'_>| match it.takes_surplus {
            true => it.wanted,
            false => it.wanted.min(it.quota).max(it.used),
        };
        let mut claims = vec![0.0; self.groups.len()];
        self.groups[1..].iter().for_each(|it| claims[it.parent] += claim(it));
        self.groups[POOL].due = self.groups[POOL].quota;
        for place in 1..self.groups.len() {
            let group = &self.groups[place];
            let unwanted = self.groups[group.parent].due - (claims[group.parent] - claim(group));
            self.groups[place].due = group.quota.max(unwanted * f64::from(group.takes_surplus));
        }
    }

    /// The submitter's group, its parent, and so on, short of the pool.
    fn lineage(&self, user: &UserName) -> impl Iterator<Item = usize> {
        let own = self.submitters.get(user).map(|it| it.group);
        std::iter::successors(own, |it| Some(self.groups[*it].parent).filter(|it| *it != POOL))
    }

    pub fn claim(&self, cx: &Context<'_>, user: &UserName) -> Claim {
        let below = |place: usize| self.groups[place].used < self.groups[place].quota;
        match self.lineage(user).position(below) {
            _ if self.is_below_floor(cx, user, 0.0) => Claim::BelowFloor,
            Some(0) => Claim::BelowQuota,
            Some(_) => Claim::BelowParentsQuota,
            None => Claim::None,
        }
    }

    fn is_below_floor(&self, cx: &Context<'_>, user: &UserName, reserved: f64) -> bool {
        let used = || self.submitters.get(user).map_or(0.0, |it| it.used) + reserved;
        cx.snapshot.shares.floors.get(user).is_some_and(|floor| used() < *floor)
    }

    /// By class, where a quota allows fewer than `eligible`. The classes that come first have first call.
    ///
    /// A group's own small jobs fill its quota whenever a core comes free. So its large ones may have
    /// a part of the quota regardless, and the negotiator then holds the small ones back.
    pub fn allowed(
        &self,
        cx: &Context<'_>,
        eligible: impl Fn(ClassId) -> u32,
    ) -> Vec<Option<Allowed>> {
        let mut allowed = vec![None; cx.snapshot.classes.len()];
        let mut groups = self.groups.clone();
        for &id in cx.order.best_first().iter().filter(|_| !cx.snapshot.shares.quotas.is_empty()) {
            let JobClass { user, request, parallel, .. } = cx.class(id);
            let (each, is_large) = (cores(cx.size_of(id)), cx.is_large(request.size));
            let room = |it: &Group<'_>| {
                let for_large = LARGE_PART_OF_QUOTA * it.due - it.used_by_large;
                (it.due - it.used).max(for_large * f64::from(is_large))
            };
            let tightest = self.lineage(user).map(|it| &groups[it]);
            let Some(tightest) = tightest.min_by(|a, b| room(a).total_cmp(&room(b))) else {
                continue;
            };
            let mut jobs = (room(tightest) / each + SLACK) as u32;
            if jobs < eligible(id) {
                jobs *= u32::from(parallel.is_none());
                allowed[id] = Some(Allowed { jobs, group: tightest.name.to_owned() });
            }
            let more = each * f64::from(jobs.min(eligible(id)));
            for place in self.lineage(user) {
                groups[place].used += more;
                groups[place].used_by_large += more * f64::from(is_large);
            }
        }
        allowed
    }

    /// Counts `room` for jobs that run for so many `hours`.
    pub fn reserve(&self, reserved: &mut Reserved<'a>, user: &'a UserName, room: Size, hours: f64) {
        let part = 1.0 - (-hours / PRIORITY_HALF_LIFE_HOURS).exp2();
        *reserved.usage.entry(user).or_default() += cores(room) * part;
        *reserved.by_submitter.entry(user).or_default() += cores(room);
        for place in self.lineage(user) {
            *reserved.by_group.entry(place).or_default() += cores(room);
        }
    }

    /// Set if the negotiator would serve `guest` before `owner`, once that has what is `reserved`.
    pub fn lead(
        &self,
        cx: &Context<'_>,
        guest: &UserName,
        owner: &UserName,
        reserved: &Reserved<'_>,
    ) -> Option<Lead> {
        let own = reserved.by_submitter.get(owner).copied().unwrap_or(0.0);
        let floors = [self.is_below_floor(cx, guest, 0.0), self.is_below_floor(cx, owner, own)];
        if floors[0] != floors[1] {
            return floors[0].then_some(Lead::ByUsage);
        }
        // The two groups are compared where their lines part.
        let apart = |one, other| {
            self.lineage(one).filter(|it| !self.lineage(other).any(|own| own == *it)).last()
        };
        if let (Some(a), Some(b)) = (apart(guest, owner), apart(owner, guest))
            && self.groups[a].quota + self.groups[b].quota > 0.0
        {
            // As the stock `GROUP_SORT_EXPR` has it: the smaller part of its quota first.
            let more = reserved.by_group.get(&b).copied().unwrap_or(0.0);
            let (a, b) = (&self.groups[a], &self.groups[b]);
            let is_first =
                a.quota > 0.0 && (b.quota == 0.0 || a.used / a.quota < ((b.used + more) / b.quota));
            return is_first.then_some(Lead::ByUsage);
        }
        let factor = |it| cx.snapshot.shares.factors.get(it).unwrap_or(&STOCK_PRIORITY_FACTOR);
        let bar = cx.priority(owner) + factor(owner) * reserved.usage.get(owner).unwrap_or(&0.0);
        let own = cx.priority(guest) * PRIORITY_MARGIN;
        let has_used_less = own / factor(guest) < bar / factor(owner);
        let lead = if has_used_less { Lead::ByUsage } else { Lead::ByFactor };
        (!cx.snapshot.priorities.is_empty() && own < bar).then_some(lead)
    }
}

/// The place of the deepest group that a name such as `physics.cms.ann` lies under.
fn deepest(places: &FxHashMap<&str, usize>, path: &str) -> usize {
    path.rmatch_indices('.').find_map(|(end, _)| places.get(&path[..end]).copied()).unwrap_or(POOL)
}
