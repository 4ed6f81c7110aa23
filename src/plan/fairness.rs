//! Who may have room at whose expense.
//!
//! Room moves only from a party that has more to one that has less, and only so far that the
//! first still has more. No move can then be undone by the same rule, so layouts settle. A party
//! is a user, or among one user's jobs, those of about one size. The exception is a party with
//! nothing, which may always have one slot, so that no one starves.

use rustc_hash::FxHashMap;

use crate::pool::{RunningJob, Snapshot, carved};
use crate::units::{Size, UserName};

/// Effective priorities differ a thousandfold between an idle user and a busy one, and swing as
/// usage does. Taking this root of the ratio keeps their order without letting layouts swing too.
const PRIORITY_ROOT: f64 = 0.25;
/// The worst priority still counts for this much of the best.
const MIN_STANDING: f64 = 0.25;

pub(super) struct Fairness<'a> {
    snapshot: &'a Snapshot,
    whole: Size,
    best_priority: f64,
    accounts: FxHashMap<&'a UserName, Account>,
}

#[derive(Default)]
struct Account {
    /// Of the pool, by the resource that each job takes most of.
    share: f64,
    /// Running, or with room on the way.
    sizes: Vec<(Size, u32)>,
    /// What its idle jobs ask for.
    queued: Vec<Size>,
}

/// One side of a move: what it has, and how much of it is its due.
#[derive(Clone, Copy, Debug)]
pub(super) struct Party<'a> {
    user: &'a UserName,
    standing: f64,
    all: f64,
    /// In jobs of about the size in question.
    alike: f64,
    pub alike_jobs: u32,
    /// The share that one such job takes.
    each: f64,
}

fn is_about(size: Size, other: Size) -> bool {
    size.fits_in(other) && (other * 2).fits_in(carved(size) * 3)
}

impl<'a> Fairness<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let priority = |user| snapshot.priorities.get(user).copied();
        let best = snapshot.classes.iter().filter_map(|class| priority(&class.user));
        let mut fairness = Self {
            snapshot,
            whole: snapshot.nodes.iter().map(|node| node.total).sum(),
            best_priority: best.fold(f64::INFINITY, f64::min),
            accounts: FxHashMap::default(),
        };
        let slots = snapshot.nodes.iter().flat_map(|node| &node.slots);
        let mut tenants = slots.filter_map(|slot| slot.running()).peekable();
        while let Some(running) = tenants.next() {
            let same =
                |next: &&RunningJob| next.request == running.request && next.user == running.user;
            let more = std::iter::from_fn(|| tenants.next_if(same)).count();
            fairness.grant(&running.user, running.request, 1 + more as u32);
        }
        for class in &snapshot.classes {
            fairness.accounts.entry(&class.user).or_default().queued.push(class.request);
        }
        fairness
    }

    pub fn grant(&mut self, user: &'a UserName, size: Size, count: u32) {
        let account = self.accounts.entry(user).or_default();
        account.share += size.share_of(self.whole) * f64::from(count);
        match account.sizes.iter_mut().find(|(known, _)| *known == size) {
            Some((_, sum)) => *sum = sum.saturating_add(count),
            None => account.sizes.push((size, count)),
        }
    }

    /// How many jobs there are of each size.
    pub fn sizes(&self) -> Vec<(Size, u32)> {
        self.accounts.values().flat_map(|account| account.sizes.iter().copied()).collect()
    }

    /// 1 for the best priority in the queue, and less for worse ones.
    pub fn standing(&self, user: &UserName) -> f64 {
        match self.snapshot.priorities.get(user) {
            Some(priority) if *priority > self.best_priority => {
                (self.best_priority.max(0.0) / priority).powf(PRIORITY_ROOT).max(MIN_STANDING)
            }
            _ => 1.0,
        }
    }

    pub fn party<'u>(&self, user: &'u UserName, size: Size) -> Party<'u> {
        let account = self.accounts.get(user);
        let sizes = account.iter().flat_map(|account| &account.sizes);
        let (mut alike, mut alike_jobs) = (0.0, 0_u32);
        for (other, count) in sizes.filter(|(other, _)| is_about(size, *other)) {
            alike += other.share_of(self.whole) * f64::from(*count);
            alike_jobs = alike_jobs.saturating_add(*count);
        }
        let all = account.map_or(0.0, |account| account.share);
        let (standing, each) = (self.standing(user), size.share_of(self.whole));
        Party { user, standing, all, alike, alike_jobs, each }
    }

    /// The party that loses when this job's slot is taken away, if its user has a job to put there.
    pub fn loser<'u>(&self, running: &'u RunningJob) -> Option<Party<'u>> {
        let queued = self.accounts.get(&running.user).map_or(&[][..], |account| &account.queued);
        let has_queue = queued.iter().any(|size| size.fits_in(carved(running.request)));
        has_queue.then(|| self.party(&running.user, running.request))
    }

    /// The two users who have most for their standing, as parties with no size in question.
    pub fn richest(&self) -> Vec<Party<'a>> {
        let parties = self.accounts.iter().map(|(user, account)| Party {
            user,
            standing: self.standing(user),
            all: account.share,
            alike: 0.0,
            alike_jobs: 0,
            each: 0.0,
        });
        let mut parties: Vec<_> = parties.collect();
        parties.sort_by(|a, b| b.level().total_cmp(&a.level()).then(a.user.cmp(b.user)));
        parties.truncate(2);
        parties
    }
}

impl Party<'_> {
    fn level(&self) -> f64 {
        self.all / self.standing
    }

    /// The same party with so many more of its jobs.
    pub fn with(mut self, jobs: u32) -> Self {
        self.all += self.each * f64::from(jobs);
        self.alike += self.each * f64::from(jobs);
        self.alike_jobs = self.alike_jobs.saturating_add(jobs);
        self
    }

    /// The same party after its user has been promised this share for other jobs.
    pub fn promised(self, share: f64) -> Self {
        Self { all: self.all + share, ..self }
    }

    pub fn each(&self) -> f64 {
        self.each
    }

    /// How many more jobs it may have at the expense of running ones, in the whole pool.
    pub fn due(&self, richest: &[Party<'_>]) -> u32 {
        let from_others = richest.iter().find(|rich| rich.user != self.user).map_or(0.0, |rich| {
            let gap = rich.level() - self.level();
            let from_that_one = gap / (1.0 / rich.standing + 1.0 / self.standing);
            // Where many share the pool, the room comes from them all, and it may draw level.
            from_that_one.max(
                (gap * self.standing)
                    .min(self.standing / (self.standing + rich.standing) - self.all),
            )
        });
        let from_own = (self.all - 2.0 * self.alike) / 2.0;
        let share = from_others.max(0.0) + from_own.max(0.0);
        ((share / self.each + SLACK) as u32).max(u32::from(self.alike_jobs == 0))
    }

    /// Whether it may gain `gained` jobs while `loser` loses `lost`.
    pub fn may_displace(&self, gained: u32, loser: &Party<'_>, lost: u32) -> bool {
        let (after, loss) = (self.with(gained), loser.each * f64::from(lost));
        if self.user == loser.user {
            after.alike <= loser.alike - loss + SLACK
        } else {
            after.level() <= (loser.all - loss) / loser.standing + SLACK
        }
    }
}

/// For rounding, so that an exactly even split is allowed.
const SLACK: f64 = 1e-9;
