//! Counts the work of many evaluations against one allowance.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashSet;

/// Steps that evaluations draw on. What they cost depends on their ads alone, never on a cache or
/// a clock, so the same ads always run out at the same point.
#[derive(Debug, Default)]
pub struct Meter {
    left: Cell<usize>,
    spent: Cell<usize>,
    ran_out: Cell<bool>,
    /// The hash of each pattern whose compilation has been paid for.
    patterns: RefCell<FxHashSet<u64>>,
}

impl Meter {
    pub fn new(steps: usize) -> Meter {
        Meter { left: Cell::new(steps), ..Meter::default() }
    }

    pub fn left(&self) -> usize {
        self.left.get()
    }

    pub fn set_left(&self, steps: usize) {
        self.left.set(steps);
    }

    pub fn spent(&self) -> usize {
        self.spent.get()
    }

    /// Whether any work has been refused for want of steps.
    pub fn ran_out(&self) -> bool {
        self.ran_out.get()
    }

    /// Takes `steps`, or else all that are left and returns false.
    pub fn spend(&self, steps: usize) -> bool {
        let taken = steps.min(self.left());
        self.left.set(self.left() - taken);
        self.spent.set(self.spent().saturating_add(taken));
        if taken < steps {
            self.run_out();
        }
        taken == steps
    }

    pub fn patterns_paid_for(&self) -> usize {
        self.patterns.borrow().len()
    }

    pub(super) fn run_out(&self) {
        self.ran_out.set(true);
    }

    pub(super) fn has_paid_for(&self, pattern: u64) -> bool {
        self.patterns.borrow().contains(&pattern)
    }

    pub(super) fn note_paid(&self, pattern: u64) {
        self.patterns.borrow_mut().insert(pattern);
    }
}
