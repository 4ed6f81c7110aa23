//! Evaluates both sides' `Requirements` against slots that may not exist yet.

use std::cell::OnceCell;
use std::sync::{Arc, LazyLock};

use super::work::{self, Work};
use crate::classad::{Ad, Expr, Meter, Name, Scope, Unknown};
use crate::pool::{JobClass, ProfileId, Snapshot};
use crate::text::brief;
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
pub(super) static REQUIREMENTS: LazyLock<Name> = LazyLock::new(|| Name::new("Requirements"));

/// Of a clause that a reason quotes.
const MAX_CLAUSE_CHARS: usize = 500;

pub(super) fn sizeless(profile: &Arc<Ad>) -> Ad {
    static POISON: LazyLock<Option<Expr>> = LazyLock::new(|| Expr::parse("anySize()").ok());
    let mut ad = Ad::over(profile.clone());
    if let Some(poison) = &*POISON {
        SIZE_NAMES.as_flattened().iter().for_each(|name| ad.set(name, poison.clone()));
    }
    ad
}

/// The first clause that is surely not true.
fn refusing(scope: Scope<'_>, clauses: &[Expr], meter: &Meter) -> Option<usize> {
    let refuses = |clause| scope.eval_within(clause, meter).is_ok_and(|value| !value.is_true());
    clauses.iter().take_while(|_| meter.left() > 0).position(refuses)
}

pub(super) fn own_refusal(clause: &Expr) -> Arc<str> {
    format!("its Requirements fail at {}", brief(&clause.to_string(), MAX_CLAUSE_CHARS)).into()
}

/// A class and a kind of slot.
pub(super) struct Pair<'a> {
    class: &'a JobClass,
    profile: &'a Arc<Ad>,
    now: i64,
    work: &'a Work,
    slot_meter: &'a Meter,
    slot_terms: OnceCell<usize>,
}

impl<'a> Pair<'a> {
    pub fn new(
        class: &'a JobClass,
        snapshot: &'a Snapshot,
        profile: ProfileId,
        work: &'a Work,
        slot_meter: &'a Meter,
    ) -> Self {
        let (profile, now) = (&snapshot.profiles.ads[profile], snapshot.now.0);
        Self { class, profile, now, work, slot_meter, slot_terms: OnceCell::new() }
    }

    fn asked(&self) -> Need {
        Need { size: self.class.request, disk: self.class.disk }
    }

    fn slot(&self, offer: Need) -> Ad {
        let mut ad = Ad::over(self.profile.clone());
        for (names, amount) in SIZE_NAMES.iter().zip(offer.amounts()) {
            let amount = Expr::from(i64::try_from(amount).unwrap_or(i64::MAX));
            names.iter().for_each(|name| ad.set(name, amount.clone()));
        }
        ad
    }

    fn job_side<T>(&self, slot: &Ad, evaluate: impl FnOnce(Scope<'_>, &Meter) -> T) -> T {
        let scope = Scope { my: &self.class.ad, target: Some(slot), now: self.now };
        self.work.job_side(|meter| evaluate(scope, meter))
    }

    fn slot_side<T>(&self, slot: &Ad, evaluate: impl FnOnce(Scope<'_>, &Meter) -> T) -> T {
        let scope = Scope { my: slot, target: Some(&self.class.ad), now: self.now };
        let terms = *self.slot_terms.get_or_init(|| work::terms(self.profile));
        self.work.slot_side(self.slot_meter, terms, |meter| evaluate(scope, meter))
    }

    pub fn own_refusing(&self, slot: &Ad, clauses: &[Expr]) -> Option<usize> {
        self.job_side(slot, |scope, meter| refusing(scope, clauses, meter))
    }

    pub fn matches(&self, offer: Need) -> Result<bool, Unknown> {
        let slot = self.slot(offer);
        let accepts = |scope: Scope<'_>, meter: &Meter| scope.attr_within(&*REQUIREMENTS, meter);
        Ok(self.job_side(&slot, accepts)?.is_true() && self.slot_side(&slot, accepts)?.is_true())
    }

    /// The least slot that matches and is no smaller than the request. Expressions may want more
    /// than was requested, and may also refuse what is too large, so several sizes are tried.
    pub fn least(&self, type_sizes: &[Size]) -> Result<Option<Need>, Unknown> {
        let asked = self.asked();
        let much_memory = Size { memory: VAST.size.memory, ..asked.size };
        let larger =
            [asked.size, much_memory, VAST.size].into_iter().chain(type_sizes.iter().copied());
        let larger = larger.map(|size| Need { size: size.max_each(asked.size), disk: VAST.disk });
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
    pub fn refusal(&self, sizeless: &Ad) -> Arc<str> {
        let clauses = |ad: &Ad, name| ad.get(name).map(Expr::conjuncts).unwrap_or_default();
        let own = clauses(&self.class.ad, "Requirements");
        let theirs =
            [clauses(self.profile, "Start"), clauses(self.profile, "Requirements")].concat();
        for slot in [sizeless, &self.slot(VAST), &self.slot(self.asked())] {
            if let Some(at) = self.own_refusing(slot, &own) {
                return own_refusal(&own[at]);
            }
            if let Some(at) = self.slot_side(slot, |scope, meter| refusing(scope, &theirs, meter)) {
                let clause = brief(&theirs[at].to_string(), MAX_CLAUSE_CHARS);
                return format!("the nodes' START refuses it at {clause}").into();
            }
        }
        "it or the nodes have no Requirements".into()
    }
}
