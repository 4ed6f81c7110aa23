//! Bounds the work of matching, for each class and for each owner.
//!
//! Work is counted in the evaluator's steps.
//! An evaluation may take a few times the size of its ads, and draws on a reserve for anything
//! more. So an ordinary job can be tried on every slot of any pool, and one whose expressions
//! blow up is stopped at the first.

use std::cell::Cell;
use std::sync::Arc;

use crate::classad::{Ad, Meter};

pub const TOO_COSTLY: &str = "matching it takes more steps than one job is allowed";
const OWNER_TOO_COSTLY: &str = "matching its owner's older jobs has taken all the steps that one \
                                owner is allowed";

/// What each evaluation is given, which covers thirty searches for a pattern, and so much more for
/// each term of its ad.
const STEPS_EACH: usize = 4000;
const STEPS_PER_TERM: usize = 4;

/// A job's reserve is mostly for compiling patterns, and grows with the text that could hold them.
const MIN_RESERVE: usize = 50_000;
const RESERVE_PER_TERM: usize = 320;
const MAX_RESERVE: usize = 400_000;

/// One owner's classes together, for their fixed clauses and again for their sized ones: thousands of
/// ordinary classes, or hundreds that each search every node's name for a pattern.
const MAX_OWNER_STEPS: usize = 20_000_000;
const OWNER_STEPS_PER_PROFILE: usize = 20_000;

/// For sorting one profile by attributes that the owner's other classes do not read. It is more than
/// the time that this takes, since the result takes memory too.
const COLUMN_STEPS_PER_PROFILE: usize = 50;

/// One class may take this part of that, so that its owner's other jobs are still judged.
const CLASSES_PER_OWNER: usize = 4;

/// What a class gets when its owner has nothing left: enough for a plain job on a few kinds of slot.
const MIN_CLASS_STEPS: usize = 2000;

/// The evaluations in one match with a partitionable slot.
const EVALUATIONS_PER_MATCH: usize = 12;

/// The steps that one owner's classes have taken.
#[derive(Default)]
pub struct Account(usize);

/// What one class may still take.
pub struct Allowance<'a> {
    account: &'a mut Account,
    left: usize,
    /// Its owner's other classes have left it less than one class may take.
    is_cut: bool,
}

/// Something that was worked out within a limit, and what that took.
pub struct Metered<T> {
    pub value: T,
    pub work: Work,
    pub steps: usize,
    limit: usize,
    gave_up: bool,
}

impl Account {
    /// For its next class, in a pool of so many profiles.
    pub fn allowance(&mut self, profiles: usize) -> Allowance<'_> {
        let all = MAX_OWNER_STEPS + OWNER_STEPS_PER_PROFILE * profiles;
        let (most, left) = (all / CLASSES_PER_OWNER, all.saturating_sub(self.0));
        Allowance { account: self, left: left.clamp(MIN_CLASS_STEPS, most), is_cut: left < most }
    }
}

impl Allowance<'_> {
    /// Takes what `done` would take now, or says why the class cannot be judged.
    pub fn charge<T>(&mut self, done: &Metered<T>) -> Result<(), Arc<str>> {
        self.take(done.steps)?;
        if done.gave_up { Err(TOO_COSTLY.into()) } else { Ok(()) }
    }

    pub fn charge_column(&mut self, profiles: usize) -> Result<(), Arc<str>> {
        self.take(COLUMN_STEPS_PER_PROFILE * profiles)
    }

    fn take(&mut self, steps: usize) -> Result<(), Arc<str>> {
        self.account.0 += steps.min(self.left);
        self.left = self.left.saturating_sub(steps);
        match self.left {
            0 => Err(if self.is_cut { OWNER_TOO_COSTLY } else { TOO_COSTLY }.into()),
            _ => Ok(()),
        }
    }
}

impl<T> Metered<T> {
    /// `terms` is the size of the job's expressions.
    pub fn new(terms: usize, allowance: &Allowance<'_>, make: impl FnOnce(&Work) -> T) -> Self {
        let work = Work::new(terms, allowance.left);
        let value = make(&work);
        Self { value, steps: work.spent(), limit: allowance.left, gave_up: work.gave_up(), work }
    }

    /// Whether charging for it has the same outcome as working it out afresh would.
    pub fn holds(&self, allowance: &Allowance<'_>) -> bool {
        self.steps < self.limit || allowance.left <= self.limit
    }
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
    pub fn new(job_terms: usize, limit: usize) -> Self {
        let reserve = RESERVE_PER_TERM.saturating_mul(job_terms).saturating_add(MIN_RESERVE);
        let reserves = [reserve.min(MAX_RESERVE), MAX_RESERVE].map(Cell::new);
        Self { job_terms, reserves, limit: limit.into(), ..Self::default() }
    }

    /// For one more match, of a job whose clauses have taken so many steps on all the profiles.
    pub fn again(job: &Ad, steps: usize) -> Self {
        Self::new(terms(job), EVALUATIONS_PER_MATCH * steps.min(MAX_RESERVE) + MIN_RESERVE)
    }

    pub fn spent(&self) -> usize {
        self.spent.get()
    }

    /// Whether the class has passed a bound, so that what was found for it is not to be trusted.
    pub fn gave_up(&self) -> bool {
        self.gave_up.get()
    }

    /// Allows one more match, of a class whose need has been found. The sizes that it is
    /// then asked about are the pool's, so each may cost about what the others did.
    pub fn allow_another(&self) {
        let steps = EVALUATIONS_PER_MATCH * self.dearest.get() + STEPS_EACH;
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
