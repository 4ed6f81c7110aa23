//! Finds what each class matches, and remembers it from poll to poll.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::index::Index;
use super::pair::{Need, Pair, REQUIREMENTS, own_refusal, sizeless};
use super::work::{self, Work};
use crate::classad::{Ad, Expr, Meter, forget_unused_patterns};
use crate::policy::Policy;
use crate::pool::{ClassKey, JobClass, ProfileId, Snapshot};
use crate::units::Size;

pub(super) const TOO_COSTLY: &str = "matching it takes more steps than one job is allowed";
const OWNER_TOO_COSTLY: &str = "matching its owner's older jobs has taken all the steps that one \
                                owner is allowed";

/// Remembers what each class matches for as long as the pool's profiles stay the same.
#[derive(Default)]
pub struct Matcher {
    fingerprint: u64,
    type_sizes: Vec<Size>,
    /// Each profile with its sizes made impossible to evaluate. A clause that is false even so
    /// is false at any size.
    sizeless: Vec<Ad>,
    reaches: FxHashMap<ClassKey, Reach>,
    index: Index,
    slot_meter: Meter,
}

/// What one class matches.
#[derive(Default)]
pub struct Reach {
    /// Sorted. Each stands for all the profiles that the class cannot tell from it.
    pub accepted: Vec<(ProfileId, Need)>,
    pub refusal: Option<Arc<str>>,
    pub unknown: Option<Arc<str>>,
    at_size: RefCell<FxHashMap<(ProfileId, Size), bool>>,
    work: Work,
    /// The steps that it was allowed for finding `accepted`, and those that it took.
    limit: usize,
    steps: usize,
    /// How many profiles it was tried on.
    tried: usize,
}

/// What is remembered of classes that have left the queue, in case they come back: a few megabytes.
/// An entry is a profile or a size that a class was tried on, and a class counts as twenty.
const MAX_SPARE_ENTRIES: usize = 50_000;
const ENTRIES_PER_CLASS: usize = 20;

/// Slots have a few patterns, unless they take them from jobs.
const MAX_SLOT_PATTERNS: usize = 10_000;

impl Matcher {
    /// One for each of the snapshot's classes, and the meter for the slots' side of a match.
    pub(super) fn reaches(
        &mut self,
        snapshot: &Snapshot,
        policy: &Policy,
    ) -> (Vec<&Reach>, &Meter) {
        let profiles = &snapshot.profiles;
        let sizes = || policy.groups.iter().flat_map(|group| &group.types).map(|kind| kind.size);
        if self.fingerprint != profiles.fingerprint
            || self.sizeless.len() != profiles.ads.len()
            || !sizes().eq(self.type_sizes.iter().copied())
            || self.slot_meter.patterns_paid_for() > MAX_SLOT_PATTERNS
        {
            *self = Self {
                fingerprint: profiles.fingerprint,
                type_sizes: sizes().collect(),
                sizeless: profiles.ads.iter().map(sizeless).collect(),
                ..Self::default()
            };
        }
        forget_unused_patterns();
        self.forget_departed(snapshot);
        let mut spent = FxHashMap::<&str, usize>::default();
        let mut firsts = FxHashMap::default();
        for class in &snapshot.classes {
            let owner = if class.owner.is_empty() { class.user.as_str() } else { &class.owner };
            let spent = spent.entry(owner).or_default();
            let limit = work::class_limit(profiles.ads.len(), *spent);
            if !self.reaches.get(&class.key).is_some_and(|reach| reach.holds(class, limit)) {
                let firsts: &Vec<_> = firsts.entry(class.view).or_insert_with(|| {
                    let view = &profiles.views[class.view];
                    (0..view.len()).filter(|profile| view[*profile] == *profile).collect()
                });
                let reach = self.reach(class, snapshot, firsts, limit);
                self.reaches.insert(class.key, reach);
            }
            let reach = &self.reaches[&class.key];
            *spent += work::charge(reach.steps, reach.tried);
        }
        let reaches = snapshot.classes.iter().map(|class| &self.reaches[&class.key]);
        (reaches.collect(), &self.slot_meter)
    }

    /// The steps that matching has taken for the classes that it remembers.
    #[cfg(any(test, fuzzing))]
    pub fn steps(&self) -> usize {
        self.reaches.values().map(|reach| reach.work.spent()).sum()
    }

    fn forget_departed(&mut self, snapshot: &Snapshot) {
        let present: FxHashSet<_> = snapshot.classes.iter().map(|class| class.key).collect();
        let departed = self.reaches.iter().filter(|(key, _)| !present.contains(key));
        let entries = departed.map(|(_, it)| it.accepted.len() + it.at_size.borrow().len());
        if entries.map(|entries| entries + ENTRIES_PER_CLASS).sum::<usize>() > MAX_SPARE_ENTRIES {
            self.reaches.retain(|key, _| present.contains(key));
            self.reaches.shrink_to_fit();
        }
    }

    /// `firsts` is the profiles that stand for the others in the class's view.
    fn reach(
        &mut self,
        class: &JobClass,
        snapshot: &Snapshot,
        firsts: &[ProfileId],
        limit: usize,
    ) -> Reach {
        if let Some(cause) = &class.unreadable {
            return Reach { unknown: Some(cause.as_str().into()), ..Reach::default() };
        }
        let (work, mut reach) = (Work::new(&class.ad, limit), Reach::default());
        let mut clauses = class.ad.get(&*REQUIREMENTS).map(Expr::conjuncts).unwrap_or_default();
        let view = &snapshot.profiles.views[class.view];
        let narrowed =
            self.index.narrow(&class.ad, &clauses, &snapshot.profiles.ads).map(|mut it| {
                reach.refusal = it.profiles.is_empty().then(|| own_refusal(it.clause));
                it.profiles.retain(|profile| view[*profile] == *profile);
                it.profiles
            });
        let mut tried = 0;
        let candidates = narrowed.as_deref().unwrap_or(firsts);
        for &profile in candidates.iter().take_while(|_| !work.gave_up()) {
            tried += 1;
            let pair = Pair::new(class, snapshot, profile, &work, &self.slot_meter);
            if let Some(at) = pair.own_refusing(&self.sizeless[profile], &clauses) {
                reach.refusal.get_or_insert_with(|| own_refusal(&clauses[at]));
                // The same clause will most likely refuse the next profile too.
                clauses.swap(0, at);
                continue;
            }
            match pair.least(&self.type_sizes) {
                Ok(Some(need)) => reach.accepted.push((profile, need)),
                // This got further than a refusal by the job's own clause, so it says more.
                Ok(None) => reach.refusal = Some(pair.refusal(&self.sizeless[profile])),
                Err(unknown) => reach.unknown = Some(unknown.to_string().into()),
            }
        }
        let steps = work.spent();
        if work.gave_up() {
            let is_own = steps < limit || limit == work::class_limit(view.len(), 0);
            let cause = if is_own { TOO_COSTLY } else { OWNER_TOO_COSTLY };
            reach = Reach { unknown: Some(cause.into()), ..Reach::default() };
        }
        Reach { work, limit, steps, tried, ..reach }
    }
}

impl Reach {
    /// Whether finding it afresh, within `limit`, would give the same.
    fn holds(&self, class: &JobClass, limit: usize) -> bool {
        match &class.unreadable {
            Some(cause) => self.unknown.as_deref() == Some(cause) && self.accepted.is_empty(),
            None => self.limit == limit || self.steps < limit.min(self.limit),
        }
    }

    pub(super) fn gave_up(&self) -> bool {
        self.work.gave_up()
    }

    /// Whether both sides accept a slot of exactly this size, given disk enough.
    pub(super) fn matches(
        &self,
        class: &JobClass,
        snapshot: &Snapshot,
        profile: ProfileId,
        size: Size,
        slot_meter: &Meter,
    ) -> bool {
        *self.at_size.borrow_mut().entry((profile, size)).or_insert_with(|| {
            self.work.allow_another();
            let slot = Need { size, disk: Need::AMPLE_DISK };
            let pair = Pair::new(class, snapshot, profile, &self.work, slot_meter);
            pair.matches(slot).unwrap_or(false)
        })
    }
}
