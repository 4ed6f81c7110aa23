//! A class's side of a match, taken apart into clauses.
//!
//! A *fixed* clause reads only what a slot has whatever runs there, and is asked once of all slots,
//! for all the classes that have it. A *sized* one is evaluated for each class.

use std::rc::Rc;
use std::sync::Arc;

use super::slots::Vocabulary;
use super::table::Question;
use crate::classad::{Ad, Expr, Meter, Name, Reducer, Residue, Side};
use crate::pool::profile::{AVAILABLE_GPUS, REQUIRE_GPUS, REQUIREMENTS, STANDARD};
use crate::resources::Resource;

pub struct JobSide {
    pub tests: Rc<Tests>,
    pub sized: Vec<Expr>,
    /// The resources of which it asks for an amount that depends on the slot.
    pub elastic: Vec<Resource>,
    pub reads_clock: bool,
    /// It reads attributes that slots compute, and those may read the clock.
    pub reads_computed: bool,
}

/// All that decides which slots a class can use, but for its sized clauses.
#[derive(PartialEq, Eq, Hash)]
pub struct Tests {
    pub fixed: Vec<Question>,
    /// The sized clauses come out alike on slots that answer these alike.
    pub view: Vec<Question>,
    /// What the slots' fixed clauses read in it. `None` if some of that depends on the slot.
    pub shown: Option<Arc<Ad>>,
}

impl JobSide {
    /// Whether it reads an attribute that is supplied or computed.
    pub fn reads(&self, name: &Name) -> bool {
        self.tests.view.iter().any(|it| matches!(it, Question::Written(read) if read == name))
    }

    pub fn new(job: &Ad, slots: &Vocabulary, reducer: &mut Reducer<'_>, meter: &Meter) -> Self {
        let mut reads_clock = false;
        let mut reduce = |expr: &Expr| {
            let residue = reducer.reduce(job, expr, meter);
            reads_clock |= residue.clock;
            residue
        };
        let requirements = reduce(job.get(&*REQUIREMENTS).unwrap_or(&false.into()));
        let is_plain = |name: &Name| slots.is_plain(name);
        let mut clauses = requirements.expr.conjuncts();
        clauses.retain(|it| !it.as_literal().is_some_and(|it| it.is_true()));
        let (fixed, sized): (Vec<_>, Vec<_>) =
            clauses.into_iter().partition(|it| it.reads_only(&is_plain, &mut Vec::new()));

        // What slots read in the job may read the slot in turn.
        let requests = || STANDARD.iter().chain(&slots.custom);
        let is_read = |name: &Name| {
            slots.other_reads.contains(name)
                || *name == *REQUIRE_GPUS
                || requests().any(|it| it.request == *name)
        };
        let read = job.expressions().filter(|(name, _)| is_read(name) && **name != *REQUIREMENTS);
        let read: Vec<(&Name, Rc<Residue>)> = read.map(|(name, it)| (name, reduce(it))).collect();
        let value = |name: &Name| match read.iter().find(|it| it.0 == name) {
            Some((_, residue)) => Some(&residue.expr),
            None => job.get(name),
        };
        let is_open = |name: &Name| value(name).is_some_and(|it| !it.is_literal());
        let shown =
            slots.fixed_reads.iter().filter_map(|it| Some((it.clone(), value(it)?.clone())));
        let shown = (!slots.fixed_reads.iter().any(is_open)).then(|| Arc::new(shown.collect()));
        let elastic = requests().filter(|it| is_open(&it.request)).map(|it| it.resource.clone());

        let residues = || read.iter().map(|(_, it)| &**it);
        let kept = residues().chain([&*requirements]).flat_map(|it| &it.kept).map(|it| &it.1);
        let mut view = View::default();
        sized.iter().chain(residues().map(|it| &it.expr)).for_each(|it| view.add(it, slots));
        kept.for_each(|it| view.add_each_name(it, slots));
        view.written.extend(job.get(&*REQUIRE_GPUS).map(|_| AVAILABLE_GPUS.clone()));
        let reads_computed = view.written.iter().any(|name| !slots.is_supplied(name));
        let fixed = fixed.into_iter().map(Question::Holds).collect();
        let tests = Rc::new(Tests { fixed, view: view.questions(), shown });
        Self { tests, elastic: elastic.collect(), sized, reads_clock, reads_computed }
    }
}

/// What some expressions read in a slot.
#[derive(Default)]
struct View {
    values: Vec<Expr>,
    written: Vec<Name>,
}

impl View {
    fn add(&mut self, residue: &Expr, slots: &Vocabulary) {
        let is_plain = |name: &Name| slots.is_plain(name);
        if residue.reads_only(&is_plain, &mut self.values) && !residue.is_literal() {
            self.values.push(residue.clone());
        }
        residue.for_each_reference(|side, name| {
            self.written.extend((side != Side::My && !is_plain(&name)).then_some(name));
        });
    }

    fn add_each_name(&mut self, expr: &Expr, slots: &Vocabulary) {
        expr.for_each_reference(|side, name| {
            self.written.extend((side != Side::My && slots.has(&name)).then_some(name));
        });
    }

    fn questions(mut self) -> Vec<Question> {
        self.written.retain(|name| STANDARD.iter().all(|it| it.amount != *name));
        self.written.sort_by_key(Name::key);
        self.written.dedup();
        let values = self.values.into_iter().map(Question::Value);
        values.chain(self.written.into_iter().map(Question::Written)).collect()
    }
}
