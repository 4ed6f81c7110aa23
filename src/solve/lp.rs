//! The only door to the LP library. Whatever goes wrong in it comes back as "no answer".

use std::panic::{AssertUnwindSafe, catch_unwind};

use good_lp::{
    Constraint, DualValues, Expression, ProblemVariables, Solution, SolutionWithDual, SolverModel,
    Variable, WithTimeLimit, variable,
};

use super::work::Work;

/// Work is estimated, since the library does not count pivots. An LP is taken to need one for each row
/// and so many more, and a branching, which starts from its parent's basis, only a few.
const SPARE_PIVOTS: u64 = 10;
const PIVOTS_PER_BRANCHING: u64 = 8;

/// The work in a pivot: a fixed part, and a part for each row and column.
const PIVOT_STEPS: u64 = 1000;
const PIVOT_STEPS_EACH: u64 = 10;

/// Maximise the columns' gains, each from zero to its limit, with no row above its limit.
#[derive(Default)]
pub struct LinearProgram {
    rows: Vec<Row>,
    columns: Vec<Column>,
}

struct Row {
    limit: f64,
    terms: Vec<(usize, f64)>,
}

struct Column {
    gain: f64,
    limit: f64,
    integer: bool,
}

pub struct Relaxed {
    pub objective: f64,
    pub levels: Vec<f64>,
    /// For each row. Never negative.
    pub duals: Vec<f64>,
}

#[derive(Default)]
pub struct Branched {
    pub levels: Option<Vec<f64>>,
    /// The search ran to its end: `levels` is optimal, or there is no solution.
    pub complete: bool,
    branchings: u64,
}

impl LinearProgram {
    pub fn row(&mut self, limit: f64) -> usize {
        self.rows.push(Row { limit, terms: Vec::new() });
        self.rows.len() - 1
    }

    pub fn column(&mut self, gain: f64, limit: f64) -> usize {
        self.columns.push(Column { gain, limit, integer: false });
        self.columns.len() - 1
    }

    pub fn integer_column(&mut self, gain: f64, limit: f64) -> usize {
        self.columns.push(Column { gain, limit, integer: true });
        self.columns.len() - 1
    }

    /// Adds to a coefficient.
    pub fn put(&mut self, row: usize, column: usize, by: f64) {
        self.rows[row].terms.push((column, by));
    }

    /// Rules out every solution with an objective under `least`.
    pub fn require(&mut self, least: f64) {
        let terms = self.columns.iter().map(|column| -column.gain).enumerate();
        self.rows.push(Row { limit: -least, terms: terms.filter(|term| term.1 != 0.0).collect() });
    }

    pub fn size(&self) -> usize {
        self.rows.len() + self.columns.len()
    }

    /// Solves a program that has no integer columns.
    pub fn relax(&self, work: &mut Work) -> Option<Relaxed> {
        work.spend(self.pivot_steps() * (SPARE_PIVOTS + self.rows.len() as u64));
        let seconds = seconds_left(work);
        let answer = guarded(|| {
            let (variables, goal, rows, columns) = self.state();
            let mut model =
                variables.maximise(goal).using(good_lp::microlp).with_time_limit(seconds);
            let rows: Vec<_> = rows.into_iter().map(|row| model.add_constraint(row)).collect();
            let mut solution = model.solve().ok()?;
            let levels: Vec<f64> = columns.iter().map(|&column| solution.value(column)).collect();
            let duals = solution.compute_dual();
            let duals: Vec<f64> = rows.into_iter().map(|row| duals.dual(row).abs()).collect();
            let objective = self.columns.iter().zip(&levels).map(|(c, level)| c.gain * level).sum();
            let sound = levels.iter().chain(&duals).all(|number| number.is_finite());
            sound.then_some(Relaxed { objective, levels, duals })
        });
        answer.filter(|_| work.in_time())
    }

    /// Branches for about `steps` of work at most.
    pub fn branch(&self, work: &mut Work, steps: u64) -> Branched {
        let (each, seconds) = (PIVOTS_PER_BRANCHING * self.pivot_steps(), seconds_left(work));
        let max = (steps / each).max(1);
        let failed = Branched { branchings: max, ..Branched::default() };
        let answer = guarded(|| self.search(max, seconds)).unwrap_or(failed);
        work.spend(each * (answer.branchings + self.rows.len() as u64));
        work.in_time();
        answer
    }

    fn search(&self, max: u64, seconds: f64) -> Option<Branched> {
        let (variables, goal, rows, _) = self.state();
        let model = variables.maximise(goal).using(good_lp::microlp).with_all(rows);
        let mut options = microlp::SolveOptions::default();
        options.node_limit = Some(max);
        options.time_limit = Some(std::time::Duration::from_secs_f64(seconds));
        match model.as_inner().solve_with(options) {
            Ok(outcome) => Some(Branched {
                levels: outcome.solution().map(|found| found.iter().map(|v| v.1).collect()),
                complete: outcome.is_optimal(),
                branchings: outcome.stats().nodes_solved,
            }),
            // The library does not say how long the proof took, so that is a guess.
            Err(microlp::Error::Infeasible) => Some(Branched {
                levels: None,
                complete: true,
                branchings: max.min(self.size() as u64),
            }),
            Err(_) => None,
        }
    }

    /// The work in one pivot of the simplex, roughly.
    fn pivot_steps(&self) -> u64 {
        PIVOT_STEPS + PIVOT_STEPS_EACH * self.size() as u64
    }

    fn state(&self) -> (ProblemVariables, Expression, Vec<Constraint>, Vec<Variable>) {
        let mut variables = ProblemVariables::new();
        let mut goal = Expression::with_capacity(self.columns.len());
        let mut columns = Vec::with_capacity(self.columns.len());
        for column in &self.columns {
            let plain = variable().min(0).max(column.limit);
            let added = variables.add(if column.integer { plain.integer() } else { plain });
            goal.add_mul(column.gain, added);
            columns.push(added);
        }
        let constraint = |row: &Row| {
            let mut sum = Expression::with_capacity(row.terms.len());
            row.terms.iter().for_each(|&(column, by)| sum.add_mul(by, columns[column]));
            sum.leq(row.limit)
        };
        (variables, goal, self.rows.iter().map(constraint).collect(), columns)
    }
}

fn seconds_left(work: &Work) -> f64 {
    const YEAR: f64 = 365.0 * 86400.0;
    work.time_left().map_or(YEAR, |left| left.as_secs_f64().min(YEAR))
}

#[cfg(test)]
thread_local! {
    /// Makes every call to the library panic.
    pub static BROKEN: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// The call only reads our state, so a panic in it leaves nothing half done.
fn guarded<T>(call: impl FnOnce() -> Option<T>) -> Option<T> {
    let call = || {
        #[cfg(test)]
        assert!(!BROKEN.get(), "the LP library is broken for this test");
        call()
    };
    catch_unwind(AssertUnwindSafe(call)).ok().flatten()
}
