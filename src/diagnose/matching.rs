//! Evaluates both sides' `Requirements` against slots that may not exist yet.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

use super::index::Index;
use crate::classad::{Ad, Expr, Name, Scope, Unknown};
use crate::policy::Policy;
use crate::pool::{ClassKey, JobClass, ProfileId, Snapshot};
use crate::units::{Kilobytes, Size};

/// A size with its disk: what a job needs at the least, or what a slot offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Need {
    pub size: Size,
    pub disk: Kilobytes,
}

/// Beyond any machine, and still far from overflowing a job's arithmetic.
const VAST: Need = Need { size: Size::new(1 << 20, 1 << 36, 1 << 16), disk: Kilobytes(1 << 46) };

impl Need {
    pub const AMPLE_DISK: Kilobytes = VAST.disk;

    pub fn fits_in(self, offer: Self) -> bool {
        self.size.fits_in(offer.size) && self.disk <= offer.disk
    }

    fn amounts(self) -> [u64; 4] {
        let [cpus, memory, gpus] = self.size.amounts();
        [cpus, memory, gpus, self.disk.0]
    }

    fn from_amounts([cpus, memory, gpus, disk]: [u64; 4]) -> Self {
        let count = |amount| u32::try_from(amount).unwrap_or(u32::MAX);
        Self { size: Size::new(count(cpus), memory, count(gpus)), disk: Kilobytes(disk) }
    }
}

/// In the order of [`Need::amounts`].
static SIZE_NAMES: LazyLock<[[Name; 2]; 4]> = LazyLock::new(|| {
    ["Cpus", "Memory", "GPUs", "Disk"]
        .map(|name| [Name::new(name), Name::new(&format!("TotalSlot{name}"))])
});
static REQUIREMENTS: LazyLock<Name> = LazyLock::new(|| Name::new("Requirements"));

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
}

/// What one class matches.
#[derive(Default)]
pub struct Reach {
    /// Sorted. Each stands for all the profiles that the class cannot tell from it.
    pub accepted: Vec<(ProfileId, Need)>,
    pub refusal: Option<Arc<str>>,
    pub unknown: Option<Arc<str>>,
    at_size: RefCell<FxHashMap<(ProfileId, Size), bool>>,
}

/// Classes that have left the queue are forgotten once they outnumber the rest by this much.
const SPARE_REACHES: usize = 1024;

impl Matcher {
    /// One for each of the snapshot's classes.
    pub(super) fn reaches(&mut self, snapshot: &Snapshot, policy: &Policy) -> Vec<&Reach> {
        let profiles = &snapshot.profiles;
        let sizes = || policy.groups.iter().flat_map(|group| &group.types).map(|kind| kind.size);
        if self.fingerprint != profiles.fingerprint
            || self.sizeless.len() != profiles.ads.len()
            || !sizes().eq(self.type_sizes.iter().copied())
            || self.reaches.len() > 2 * snapshot.classes.len() + SPARE_REACHES
        {
            *self = Self {
                fingerprint: profiles.fingerprint,
                type_sizes: sizes().collect(),
                sizeless: profiles.ads.iter().map(sizeless).collect(),
                ..Self::default()
            };
        }
        for class in &snapshot.classes {
            if !self.reaches.contains_key(&class.key) {
                let reach = self.reach(class, snapshot);
                self.reaches.insert(class.key, reach);
            }
        }
        snapshot.classes.iter().map(|class| &self.reaches[&class.key]).collect()
    }

    fn reach(&mut self, class: &JobClass, snapshot: &Snapshot) -> Reach {
        let mut reach = Reach::default();
        if let Some(cause) = &class.unreadable {
            reach.unknown = Some(cause.as_str().into());
            return reach;
        }
        let mut clauses = class.ad.get(*REQUIREMENTS).map(Expr::conjuncts).unwrap_or_default();
        let view = &snapshot.profiles.views[class.view];
        let mut candidates = match self.index.narrow(&class.ad, &clauses, &snapshot.profiles.ads) {
            Some(narrowed) => {
                reach.refusal = narrowed.profiles.is_empty().then(|| own_refusal(narrowed.clause));
                narrowed.profiles
            }
            None => (0..view.len()).collect(),
        };
        candidates.retain(|profile| view[*profile] == *profile);
        for profile in candidates {
            let pair = Pair::new(class, snapshot, profile);
            let scope = pair.job_side(&self.sizeless[profile]);
            if let Some(at) = clauses.iter().position(|clause| refuses(scope, clause)) {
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
        reach
    }
}

impl Reach {
    /// Whether both sides accept a slot of exactly this size, given disk enough.
    pub(super) fn matches(
        &self,
        class: &JobClass,
        snapshot: &Snapshot,
        profile: ProfileId,
        size: Size,
    ) -> bool {
        *self.at_size.borrow_mut().entry((profile, size)).or_insert_with(|| {
            let slot = Need { size, disk: VAST.disk };
            Pair::new(class, snapshot, profile).matches(slot).unwrap_or(false)
        })
    }
}

fn sizeless(profile: &Arc<Ad>) -> Ad {
    static POISON: LazyLock<Option<Expr>> = LazyLock::new(|| Expr::parse("anySize()").ok());
    let mut ad = Ad::over(profile.clone());
    if let Some(poison) = &*POISON {
        SIZE_NAMES.as_flattened().iter().for_each(|name| ad.set(*name, poison.clone()));
    }
    ad
}

fn refuses(scope: Scope<'_>, clause: &Expr) -> bool {
    scope.eval(clause).is_ok_and(|value| !value.is_true())
}

fn own_refusal(clause: &Expr) -> Arc<str> {
    format!("its Requirements fail at {clause}").into()
}

/// A class and a kind of slot.
struct Pair<'a> {
    class: &'a JobClass,
    profile: &'a Arc<Ad>,
    now: i64,
}

impl<'a> Pair<'a> {
    fn new(class: &'a JobClass, snapshot: &'a Snapshot, profile: ProfileId) -> Self {
        Self { class, profile: &snapshot.profiles.ads[profile], now: snapshot.now.0 }
    }

    fn asked(&self) -> Need {
        Need { size: self.class.request, disk: self.class.disk }
    }

    fn slot(&self, offer: Need) -> Ad {
        let mut ad = Ad::over(self.profile.clone());
        for (names, amount) in SIZE_NAMES.iter().zip(offer.amounts()) {
            let amount = Expr::from(i64::try_from(amount).unwrap_or(i64::MAX));
            names.iter().for_each(|name| ad.set(*name, amount.clone()));
        }
        ad
    }

    fn job_side<'s>(&'s self, slot: &'s Ad) -> Scope<'s> {
        Scope { my: &self.class.ad, target: Some(slot), now: self.now }
    }

    fn slot_side<'s>(&'s self, slot: &'s Ad) -> Scope<'s> {
        Scope { my: slot, target: Some(&self.class.ad), now: self.now }
    }

    fn matches(&self, offer: Need) -> Result<bool, Unknown> {
        let slot = self.slot(offer);
        Ok(self.job_side(&slot).attr(*REQUIREMENTS)?.is_true()
            && self.slot_side(&slot).attr(*REQUIREMENTS)?.is_true())
    }

    /// The least slot that matches and is no smaller than the request. Expressions may want more
    /// than was requested, and may also refuse what is too large, so several sizes are tried.
    fn least(&self, type_sizes: &[Size]) -> Result<Option<Need>, Unknown> {
        let asked = self.asked();
        let much_memory = Size { memory: VAST.size.memory, ..asked.size };
        let larger =
            [asked.size, much_memory, VAST.size].into_iter().chain(type_sizes.iter().copied());
        let larger = larger.map(|size| Need { size: size.cover(asked.size), disk: VAST.disk });
        for probe in [asked].into_iter().chain(larger) {
            if self.matches(probe)? {
                return self.shrink(probe).map(Some);
            }
        }
        Ok(None)
    }

    /// Lowers each resource of a matching slot, by bisection, as far as it still matches.
    fn shrink(&self, matching: Need) -> Result<Need, Unknown> {
        let mut amounts = matching.amounts();
        for (index, floor) in self.asked().amounts().into_iter().enumerate() {
            let (mut low, mut high) = (floor, amounts[index]);
            while low < high {
                amounts[index] = if low == floor { low } else { low.midpoint(high) };
                if self.matches(Need::from_amounts(amounts))? {
                    high = amounts[index];
                } else {
                    low = amounts[index] + 1;
                }
            }
            amounts[index] = high;
        }
        // A static slot takes a job whatever disk it asks for, unless an expression tests it.
        let need = Need::from_amounts(amounts);
        let diskless = Need { disk: Kilobytes(0), ..need };
        Ok(if self.matches(diskless)? { diskless } else { need })
    }

    /// Names a failing clause: one that fails at any size if there is one.
    fn refusal(&self, sizeless: &Ad) -> Arc<str> {
        let clauses = |ad: &Ad, name| ad.get(name).map(Expr::conjuncts).unwrap_or_default();
        let own = clauses(&self.class.ad, "Requirements");
        let theirs =
            [clauses(self.profile, "Start"), clauses(self.profile, "Requirements")].concat();
        for slot in [sizeless, &self.slot(VAST), &self.slot(self.asked())] {
            if let Some(clause) = own.iter().find(|it| refuses(self.job_side(slot), it)) {
                return own_refusal(clause);
            }
            if let Some(clause) = theirs.iter().find(|it| refuses(self.slot_side(slot), it)) {
                return format!("the nodes' START refuses it at {clause}").into();
            }
        }
        "it or the nodes have no Requirements".into()
    }
}
