//! The one rule for fairness: room is taken from running jobs only for a user who has less than
//! their owner, and only so far that the owner still has more.
//!
//! What a user has is a share of the pool, over a weight that follows their priority. Between one
//! user's jobs of two sizes, the same rule compares those sizes. No move can be undone by the rule, so
//! layouts settle. On a partitionable node, where whichever jobs end first give up the room, the owner
//! is taken to be the pool's richest other user. A size of job that has no slot may always have one, so that none starves.

use rustc_hash::FxHashMap;

use super::context::{ClassId, Context};
use super::demand::UnmetDemand;
use super::tuning::{ALIKE_RATIO, SHARE_PRIORITY_POWER};
use crate::pool::{RunningJob, carved};
use crate::units::{Size, UserName};

/// For rounding, so that an exactly even split is allowed.
const SLACK: f64 = 1e-9;

pub(super) struct Shares<'a> {
    whole: Size,
    accounts: FxHashMap<&'a UserName, Account>,
    /// The two users who have most for their weight.
    richest: Vec<Usage<'a>>,
    /// The share that all idle jobs ask for.
    wanted: f64,
}

#[derive(Clone, Default)]
struct Account {
    weight: f64,
    /// Of the pool, by the resource that each job takes most of.
    share: f64,
    /// Running, or with room on the way.
    sizes: Vec<(Size, u32)>,
    /// What its idle jobs ask for.
    queued: Vec<Size>,
}

/// What one user has, seen from one size of job.
#[derive(Clone, Copy, Debug)]
pub(super) struct Usage<'a> {
    user: &'a UserName,
    weight: f64,
    /// The user's share of the pool.
    all: f64,
    /// The part of that in jobs of about this size, and their number.
    alike: f64,
    pub alike_jobs: u32,
    /// The share that one such job takes.
    each: f64,
    /// The rule does not hold for a job that `reserve` has put first.
    is_unbound: bool,
}

impl Account {
    fn add(&mut self, size: Size, count: u32, whole: Size) {
        self.share += size.share_of(whole) * f64::from(count);
        match self.sizes.iter_mut().find(|(known, _)| *known == size) {
            Some((_, sum)) => *sum = sum.saturating_add(count),
            None if count > 0 => self.sizes.push((size, count)),
            None => {}
        }
    }
}

impl<'a> Shares<'a> {
    pub fn of(cx: &Context<'a>, demand: &UnmetDemand) -> Self {
        let whole = cx.snapshot.nodes.iter().map(|node| node.total).sum();
        let (accounts, richest, wanted) = Default::default();
        let mut shares = Self { whole, accounts, richest, wanted };
        let slots = cx.snapshot.nodes.iter().flat_map(|node| &node.slots);
        let mut running = slots.filter_map(|slot| slot.running()).peekable();
        while let Some(job) = running.next() {
            let same = |next: &&RunningJob| next.request == job.request && next.user == job.user;
            let more = std::iter::from_fn(|| running.next_if(same)).count();
            shares.add(&job.user, job.request, 1 + more as u32);
        }
        for (id, counts) in demand.counts.iter().enumerate() {
            let (class, size) = (cx.class(id), cx.size_of(id));
            shares
                .add(&class.user, size, counts.under_way + counts.carvable)
                .queued
                .push(class.request.size);
            shares.wanted += size.share_of(whole) * f64::from(counts.eligible);
        }
        for (user, account) in &mut shares.accounts {
            account.weight = cx.priority(user).powf(-SHARE_PRIORITY_POWER);
        }
        let mut all: Vec<_> =
            shares.accounts.keys().map(|it| shares.usage(it, Size::ZERO)).collect();
        all.sort_by(|a, b| b.level().total_cmp(&a.level()).then(a.user.cmp(b.user)));
        all.truncate(2);
        Self { richest: all, ..shares }
    }

    fn add(&mut self, user: &'a UserName, size: Size, count: u32) -> &mut Account {
        let account = self.accounts.entry(user).or_default();
        account.add(size, count, self.whole);
        account
    }

    /// `user` has a job in the snapshot.
    pub fn usage<'u>(&self, user: &'u UserName, size: Size) -> Usage<'u> {
        self.usage_of(user, &self.accounts[user], size)
    }

    fn usage_of<'u>(&self, user: &'u UserName, account: &Account, size: Size) -> Usage<'u> {
        let Account { weight, share, sizes, .. } = account;
        let (more, less) = ALIKE_RATIO;
        let is_alike = |it: Size| size.fits_in(it) && (it * less).fits_in(carved(size) * more);
        let (mut alike, mut alike_jobs) = (0.0, 0_u32);
        for (other, count) in sizes.iter().filter(|(other, _)| is_alike(*other)) {
            alike += other.share_of(self.whole) * f64::from(*count);
            alike_jobs = alike_jobs.saturating_add(*count);
        }
        let each = size.share_of(self.whole);
        Usage { user, weight: *weight, all: *share, alike, alike_jobs, each, is_unbound: false }
    }

    /// Who loses when this job's slot is taken away: no one, unless its user has a job to put there.
    pub fn loser<'u>(&self, job: &'u RunningJob) -> Option<Usage<'u>> {
        let queued = &self.accounts[&job.user].queued;
        let has_queue = queued.iter().any(|size| size.fits_in(carved(job.request)));
        has_queue.then(|| self.usage(&job.user, job.request))
    }

    /// For each class, how many of its jobs may have room that running jobs must first give up. A
    /// user's older classes have first call on the user's share.
    pub fn entitlements(&self, cx: &Context<'a>, demand: &UnmetDemand) -> Vec<u32> {
        // Each account as it will be once the classes so far have had their room.
        let mut promised = FxHashMap::default();
        let of = |id: ClassId| {
            let (class, counts) = (cx.class(id), &demand.counts[id]);
            let free = cx.finding(id).free.min(counts.open());
            let lacking = counts.open() - free;
            if lacking == 0 {
                return 0;
            }
            let (user, size) = (&class.user, cx.size_of(id));
            let account = promised.entry(user).or_insert_with(|| self.accounts[user].clone());
            let usage = self.usage_of(user, account, size).with(free);
            // Room that no other idle job could fill is no one's loss.
            let others = self.wanted - usage.each * f64::from(counts.eligible);
            let unwanted = if cx.is_blocked(id) { 1.0 - others - usage.alike } else { 0.0 };
            let before = self.usage(user, size).with(free);
            let share =
                (before.entitlement(&self.richest) - (usage.all - before.all)).max(unwanted);
            let jobs = ((share / usage.each + SLACK) as u32).max(u32::from(usage.alike_jobs == 0));
            // A parallel job can use only all of its slots.
            let is_gang = class.parallel.is_some() && jobs + free > 0;
            let jobs = if is_gang { lacking } else { jobs.min(lacking) };
            account.add(carved(size), jobs, self.whole);
            jobs
        };
        (0..demand.counts.len()).map(of).collect()
    }
}

impl Usage<'_> {
    fn level(&self) -> f64 {
        self.all / self.weight
    }

    pub fn unbound_if(self, is_unbound: bool) -> Self {
        Self { is_unbound, ..self }
    }

    /// With so many more jobs of its size.
    fn with(mut self, jobs: u32) -> Self {
        self.all += self.each * f64::from(jobs);
        self.alike += self.each * f64::from(jobs);
        self.alike_jobs = self.alike_jobs.saturating_add(jobs);
        self
    }

    /// The share that the rule lets it gain in the whole pool: from the richest other user, and from
    /// its own user's other sizes.
    fn entitlement(&self, richest: &[Usage<'_>]) -> f64 {
        let from_others = richest.iter().find(|rich| rich.user != self.user).map_or(0.0, |rich| {
            let gap = rich.level() - self.level();
            let from_that_one = gap / (1.0 / rich.weight + 1.0 / self.weight);
            // Where many share the pool, the room comes from them all, and it may draw level.
            let of_the_two = self.weight / (self.weight + rich.weight);
            from_that_one.max((gap * self.weight).min(of_the_two - self.all))
        });
        from_others.max(0.0) + (self.all / 2.0 - self.alike).max(0.0)
    }

    /// The rule itself: whether it may gain `gained` jobs while `loser` loses `lost`.
    pub fn may_displace(&self, gained: u32, loser: &Usage<'_>, lost: u32) -> bool {
        let (after, loss) = (self.with(gained), loser.each * f64::from(lost));
        if self.is_unbound {
            true
        } else if self.user == loser.user {
            after.alike <= loser.alike - loss + SLACK
        } else {
            after.level() <= (loser.all - loss) / loser.weight + SLACK
        }
    }
}
