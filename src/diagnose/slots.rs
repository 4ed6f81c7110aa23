//! The slots' side of a match, taken apart into clauses.
//!
//! A *fixed* clause reads only the job, and is asked once of all jobs. A *sized* one also reads what
//! the slot has, and is evaluated for each class.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::table::written;
use crate::classad::{Ad, Expr, Key, Meter, Name, Premises, Reducer, Residue, Side};
use crate::pool::Profiles;
use crate::pool::profile::{
    self, Attributes, MACHINE_RESOURCES, MUST_MODIFY, PARTITIONABLE, REQUIREMENTS, STANDARD,
};
use crate::units::Time;

/// For one profile's `Requirements`: enough to compile the largest pattern.
const MAX_STEPS: usize = 400_000;

pub struct SlotSides {
    pub profiles: Arc<Profiles>,
    pub vocabulary: Vocabulary,
    /// Each once, and which is each profile's.
    pub sides: Vec<Rc<SlotSide>>,
    pub side_of: Vec<usize>,
    /// When they were made, if some of them read the clock.
    pub at: Option<Time>,
    /// For each side, a profile that has it.
    samples: Vec<Arc<Ad>>,
    /// The attributes that say what a slot gives a job.
    carving: Vec<Name>,
    sizings: FxHashSet<Rc<Sizing>>,
}

/// All that taking a job apart needs to know of the slots.
#[derive(Default, PartialEq)]
pub struct Vocabulary {
    /// The attributes that some profile has, and those that some profile computes.
    present: FxHashSet<Key>,
    computed: FxHashSet<Key>,
    pub custom: Vec<Attributes>,
    /// What the fixed clauses read in a job.
    pub fixed_reads: BTreeSet<Name>,
    /// What the slots may read in it in any other way.
    pub other_reads: BTreeSet<Name>,
    own_reads: FxHashSet<Key>,
}

pub struct SlotSide {
    pub fixed: Vec<Expr>,
    pub sized: Rc<Sizing>,
    /// With the fixed clauses too, for a job whose attributes depend on the slot.
    pub whole: Rc<Sizing>,
    residue: Rc<Residue>,
}

/// What decides, on the slot's side, at which sizes a job matches.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Sizing {
    pub clauses: Vec<Expr>,
    /// The slot's attributes that they read, and those that say what it gives a job.
    kept: Vec<(Name, Expr)>,
    /// Set if they read the clock in a way that could not be worked out beforehand.
    at: Option<Time>,
}

impl Vocabulary {
    pub fn has(&self, name: &Name) -> bool {
        self.present.contains(&name.key()) || self.is_supplied(name)
    }

    /// Whether some slot's expression may read this in its own ad.
    pub fn reads_own(&self, name: &Name) -> bool {
        self.own_reads.contains(&name.key())
    }

    pub fn is_supplied(&self, name: &Name) -> bool {
        profile::is_supplied(name, &self.custom)
    }

    /// Whether each slot has it written out, or lacks it.
    pub fn is_plain(&self, name: &Name) -> bool {
        !self.computed.contains(&name.key()) && !self.is_supplied(name)
    }
}

impl SlotSides {
    /// `last` only saves work: a side that does not read the clock is taken over from it.
    pub fn new(profiles: &Arc<Profiles>, now: Time, last: Option<&Self>) -> Self {
        let custom = profile::all_custom(profiles.iter().map(|ad| &**ad));
        let mut vocabulary = Vocabulary { custom: custom.clone(), ..Vocabulary::default() };
        let mut computed = FxHashSet::default();
        for (name, expr) in profiles.iter().flat_map(|ad| ad.iter()) {
            vocabulary.present.insert(name.key());
            if !expr.is_literal() {
                vocabulary.computed.insert(name.key());
                computed.insert(expr);
            }
        }
        for (side, name) in computed.iter().flat_map(|expr| expr.references()) {
            vocabulary.own_reads.insert(name.key());
            vocabulary.other_reads.extend((side != Side::My).then_some(name));
        }

        let is_open = &|name: &Name| profile::is_supplied(name, &custom);
        let premises = Premises { is_open, other_has: &|_| true, now: Some(now.0) };
        let (mut reducer, refuses) = (Reducer::new(premises), Expr::from(false));
        let mut carving = profile::carving(profiles.iter().map(|ad| &**ad), &custom);
        carving.extend([PARTITIONABLE.clone(), MACHINE_RESOURCES.clone()]);
        carving.retain(|name| vocabulary.has(name));
        let last = last.filter(|it| it.vocabulary.custom == custom && it.carving == carving);
        let mut sizings = last.map(|it| it.sizings.clone()).unwrap_or_default();
        let lasting = last.map(Self::lasting).unwrap_or_default();
        let (mut sides, mut samples, mut known) = (Vec::new(), Vec::new(), FxHashMap::default());
        let side_of = profiles.iter().map(|ad| {
            let old = (!lasting.is_empty()).then(|| lasting.get(&**ad).copied()).flatten();
            let requirements = ad.get(&*REQUIREMENTS).unwrap_or(&refuses);
            let reduce = || reducer.reduce(ad, requirements, &Meter::new(MAX_STEPS));
            let residue = old.map(|it| it.residue.clone()).unwrap_or_else(reduce);
            let rules = Vec::from_iter(carving.iter().map(|name| ad.get(name)));
            *known.entry((residue, rules)).or_insert_with_key(|(residue, _)| {
                sides.push(old.cloned().unwrap_or_else(|| {
                    let rules = written(ad, carving.iter().cloned());
                    SlotSide::new(ad, residue, rules, now, &mut sizings).into()
                }));
                samples.push(ad.clone());
                sides.len() - 1
            })
        });
        let side_of = side_of.collect();
        let fixed = sides.iter().flat_map(|side| &side.fixed).flat_map(Expr::references);
        vocabulary.fixed_reads = fixed.map(|(_, name)| name).collect();
        let at = computed.iter().any(|expr| expr.depends_on_time()).then_some(now);
        let sizings = sides.iter().flat_map(|side| [&side.sized, &side.whole]);
        let sizings = FxHashMap::from_iter(sizings.map(|it| (Rc::as_ptr(it), it)));
        let sizings = sizings.into_values().cloned().collect();
        Self {
            profiles: profiles.clone(),
            vocabulary,
            sides,
            side_of,
            at,
            samples,
            carving,
            sizings,
        }
    }

    /// The sides that hold at any time, each by a profile that has it.
    fn lasting(&self) -> FxHashMap<&Ad, &Rc<SlotSide>> {
        let all = self.samples.iter().map(|ad| &**ad).zip(&self.sides);
        all.filter(|(_, side)| !side.reads_clock() && side.whole.at.is_none()).collect()
    }

    /// Whether making them afresh would give the same.
    pub fn hold_for(&self, profiles: &Arc<Profiles>, now: Time) -> bool {
        Arc::ptr_eq(&self.profiles, profiles) && self.at.is_none_or(|at| at == now)
    }
}

impl SlotSide {
    /// `known` makes equal sizings one.
    fn new(
        ad: &Ad,
        residue: &Rc<Residue>,
        rules: Vec<(Name, Expr)>,
        now: Time,
        known: &mut FxHashSet<Rc<Sizing>>,
    ) -> Self {
        // Such a startd judges a job by its request as rounded.
        let must_modify = profile::is_true(ad, &MUST_MODIFY);
        let is_plain = |name: &Name| !must_modify || STANDARD.iter().all(|it| it.request != *name);
        let mut all = residue.expr.conjuncts();
        all.retain(|it| !it.as_literal().is_some_and(|it| it.is_true()));
        let (fixed, sized): (Vec<_>, _) =
            all.iter().cloned().partition(|it| it.reads_only(&is_plain, &mut Vec::new()));
        let kept = [residue.kept.clone(), rules].concat();
        let mut exprs = kept.iter().map(|(_, expr)| expr).chain([&residue.expr]);
        let at = exprs.any(Expr::depends_on_time).then_some(now);
        let [sized, whole] = [sized, all].map(|clauses| {
            let sizing = Rc::new(Sizing { clauses, kept: kept.clone(), at });
            known.get(&sizing).cloned().unwrap_or_else(|| {
                known.insert(sizing.clone());
                sizing
            })
        });
        Self { fixed, sized, whole, residue: residue.clone() }
    }

    pub fn reads_clock(&self) -> bool {
        self.residue.clock
    }
}
