//! Finds what slots read in a job, but for what lies in a branch that the job never takes.
//!
//! One mention of `GlobalJobId` would otherwise make each job a class of its own.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::fields::MAX_FIELD_STEPS;
use super::references::Names;
use crate::classad::{Ad, Expr, Meter, Name, Residue, Scope, Value};

#[derive(Default)]
pub struct Branches {
    /// What is read in every job.
    pub always: Names,
    /// The expressions that read more in some branch.
    choices: Vec<Expr>,
    /// What their tests read, of `always`.
    tested: Vec<Name>,
    by_values: FxHashMap<Vec<Option<Expr>>, Rc<[Name]>>,
}

fn reachable(expr: &Expr, mut taken: impl FnMut(&Expr) -> [bool; 2]) -> Names {
    let mut names = Names::new();
    expr.for_each_reachable(&mut taken, &mut |name| names.extend([name]));
    names
}

impl Branches {
    /// `residues` is all that is left of the slots' expressions.
    pub fn new<'a>(residues: impl IntoIterator<Item = &'a Residue>) -> Self {
        let all = residues.into_iter().flat_map(|it| {
            it.kept.iter().map(|(_, expr)| expr).chain([&it.expr]).filter(|it| !it.is_literal())
        });
        let all: FxHashSet<_> = all.collect();
        let always: Names = all.iter().flat_map(|it| reachable(it, |_| [false; 2])).collect();
        let (mut choices, mut tested) = (Vec::new(), Names::new());
        for expr in all {
            let mut tests = Vec::new();
            let read = reachable(expr, |test| {
                tests.push(test.clone());
                [true; 2]
            });
            if !read.is_subset(&always) {
                tested.extend(tests.iter().flat_map(Expr::references).map(|(_, name)| name));
                choices.push(expr.clone());
            }
        }
        let tested = tested.intersection(&always).cloned().collect();
        Self { always, choices, tested, by_values: FxHashMap::default() }
    }

    /// What is read in this job besides.
    pub fn more(&mut self, job: &Ad) -> Rc<[Name]> {
        let values = self.tested.iter().map(|name| job.get(name).cloned()).collect();
        let more = self.by_values.entry(values).or_insert_with(|| {
            let is_known = |name: &Name| {
                self.tested.contains(name) && job.get(name).is_none_or(Expr::is_literal)
            };
            let taken = |test: &Expr| {
                let scope = Scope { my: &Ad::default(), target: Some(job), now: 0 };
                let value = (test.reads_only(&is_known, &mut Vec::new()))
                    .then(|| scope.eval_within(test, &Meter::new(MAX_FIELD_STEPS)));
                match value {
                    Some(Ok(Value::Undefined)) => [false; 2],
                    Some(Ok(value)) => [value.is_true(), !value.is_true()],
                    _ => [true; 2],
                }
            };
            let read: Names = self.choices.iter().flat_map(|it| reachable(it, taken)).collect();
            read.difference(&self.always).cloned().collect()
        });
        more.clone()
    }
}
