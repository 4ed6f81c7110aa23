//! Bounds the work of matching, for each class and for each owner.
//!
//! Work is counted in the evaluator's steps.
//! An evaluation may take a few times the size of its ads, and draws on a reserve for anything
//! more. So an ordinary job can be tried on every slot of any pool, and one whose expressions
//! blow up is stopped at the first.

use std::cell::Cell;

use crate::classad::{Ad, Meter};

/// What each evaluation is given, which covers thirty searches for a pattern, and so much more for
/// each term of its ad.
const STEPS_EACH: usize = 4000;
const STEPS_PER_TERM: usize = 4;

/// A job's reserve is mostly for compiling patterns, and grows with the text that could hold them.
const MIN_RESERVE: usize = 50_000;
const RESERVE_PER_TERM: usize = 320;
const MAX_RESERVE: usize = 400_000;

/// One owner's classes together: 1,500 ordinary ones on 1,000 nodes that all differ, or dozens
/// that each search every node's name for a pattern.
const MAX_OWNER_STEPS: usize = 20_000_000;
const OWNER_STEPS_PER_PROFILE: usize = 20_000;

/// Trying the `Requirements` that `condor_submit` writes on one profile takes about 100. The
/// pool's variety is not the owner's doing, so such steps are charged at a part of their number.
const ORDINARY_STEPS: usize = 500;
const ORDINARY_DISCOUNT: usize = 4;

/// One class may take this part of that, so that its owner's other jobs are still judged.
const CLASSES_PER_OWNER: usize = 4;

/// What a class gets when its owner has nothing left: enough for a plain job on a few kinds of slot.
const MIN_CLASS_STEPS: usize = 2000;

/// The most that the next class may take, of an owner whose others took `spent`.
pub fn class_limit(profiles: usize, spent: usize) -> usize {
    let owner = MAX_OWNER_STEPS + OWNER_STEPS_PER_PROFILE * profiles;
    owner.saturating_sub(spent).min(owner / CLASSES_PER_OWNER).max(MIN_CLASS_STEPS)
}

/// What its owner is charged for a class that took `steps` on so many profiles.
pub fn charge(steps: usize, profiles: usize) -> usize {
    let ordinary = steps.min(ORDINARY_STEPS * profiles);
    steps - ordinary + ordinary / ORDINARY_DISCOUNT
}

pub fn terms(ad: &Ad) -> usize {
    ad.iter().map(|(_, expr)| expr.weight()).fold(0, usize::saturating_add)
}

/// What one class has taken, and may take.
#[derive(Default)]
pub struct Work {
    job: Meter,
    job_terms: usize,
    /// The reserves that are left for the job's side and for the slots'.
    reserves: [Cell<usize>; 2],
    limit: Cell<usize>,
    spent: Cell<usize>,
    /// The most that one evaluation has taken.
    dearest: Cell<usize>,
    gave_up: Cell<bool>,
}

impl Work {
    pub fn new(job: &Ad, limit: usize) -> Self {
        let job_terms = terms(job);
        let reserve = RESERVE_PER_TERM.saturating_mul(job_terms).saturating_add(MIN_RESERVE);
        let reserves = [reserve.min(MAX_RESERVE), MAX_RESERVE].map(Cell::new);
        Self { job_terms, reserves, limit: limit.into(), ..Self::default() }
    }

    pub fn spent(&self) -> usize {
        self.spent.get()
    }

    /// Whether the class has passed a bound, so that what was found for it is not to be trusted.
    pub fn gave_up(&self) -> bool {
        self.gave_up.get()
    }

    /// Allows one more match, of a class that has been tried on every profile. The sizes that it is
    /// then asked about are the pool's, so each may cost about what the others did.
    pub fn allow_another(&self) {
        let steps = 4 * self.dearest.get() + STEPS_EACH;
        self.limit.set(self.spent().saturating_add(steps));
    }

    pub fn job_side<T>(&self, evaluate: impl FnOnce(&Meter) -> T) -> T {
        let result = self.draw(&self.job, &self.reserves[0], self.job_terms, evaluate);
        self.gave_up.set(self.gave_up() || self.job.ran_out());
        result
    }

    /// A slot that takes too much is unknown for this class, and the next slot is still tried. The
    /// meter is shared, so that the slots' patterns are paid for once.
    pub fn slot_side<T>(&self, meter: &Meter, terms: usize, work: impl FnOnce(&Meter) -> T) -> T {
        self.draw(meter, &self.reserves[1], terms.saturating_add(self.job_terms), work)
    }

    fn draw<T>(
        &self,
        meter: &Meter,
        reserve: &Cell<usize>,
        terms: usize,
        evaluate: impl FnOnce(&Meter) -> T,
    ) -> T {
        let own = STEPS_PER_TERM.saturating_mul(terms).saturating_add(STEPS_EACH);
        let left = if self.gave_up() { 0 } else { self.limit.get() - self.spent() };
        let allowed = own.saturating_add(reserve.get()).min(left);
        meter.set_left(allowed);
        let result = evaluate(meter);
        let taken = allowed - meter.left();
        reserve.set(reserve.get() - taken.saturating_sub(own));
        self.spent.set(self.spent() + taken);
        self.dearest.set(self.dearest.get().max(taken.min(own)));
        self.gave_up.set(self.gave_up() || taken == left);
        result
    }
}
