//! Evaluates an expression in a match between two ads, within bounds on depth and work.

use std::cell::Cell;
use std::sync::Arc;

use super::expr::{Kind, Op};
use super::value::{List, Place, Record};
use super::{Ad, Expr, Key, Meter, Name, Value, functions, limits, operators};

/// What an expression can see. An unscoped name is looked up in `my`, then in `target`.
#[derive(Clone, Copy, Debug)]
pub struct Scope<'a> {
    pub my: &'a Ad,
    pub target: Option<&'a Ad>,
    /// Seconds since the epoch, for `time()` and `CurrentTime`.
    pub now: i64,
}

/// HTCondor may have a value for the expression, but we cannot tell which.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{0}")]
pub struct Unknown(Arc<str>);

impl Unknown {
    pub(super) fn because(reason: impl std::fmt::Display) -> Unknown {
        Unknown(reason.to_string().into())
    }

    /// Whether it is for a limit of ours, and not for a function that only HTCondor has.
    pub fn is_limit(&self) -> bool {
        *self == Unknown::too_costly() || self.0.contains("than the limit of")
    }

    fn too_costly() -> Unknown {
        Unknown::because("its expressions take too many steps to evaluate")
    }

    fn too_deep() -> Unknown {
        Unknown::because(format_args!(
            "evaluation goes deeper than the limit of {} levels",
            limits::MAX_EVAL_DEPTH
        ))
    }
}

pub(super) type Outcome = Result<Value, Unknown>;

impl Scope<'_> {
    pub fn eval(&self, expr: &Expr) -> Result<Value, Unknown> {
        self.eval_within(expr, &Meter::new(limits::MAX_EVAL_STEPS))
    }

    /// Evaluates an attribute of `my`, which is undefined if `my` lacks it.
    pub fn attr(&self, name: impl Into<Key>) -> Result<Value, Unknown> {
        self.attr_within(name, &Meter::new(limits::MAX_EVAL_STEPS))
    }

    /// As [`Scope::eval`], at the cost of `meter`.
    pub fn eval_within(&self, expr: &Expr, meter: &Meter) -> Result<Value, Unknown> {
        self.start(meter, |context| context.eval(expr))
    }

    /// As [`Scope::attr`], at the cost of `meter`.
    pub fn attr_within(&self, name: impl Into<Key>, meter: &Meter) -> Result<Value, Unknown> {
        let key = name.into();
        let Some(expr) = self.my.get(key) else { return Ok(Value::Undefined) };
        self.start(meter, |context| context.attribute(context.place, self.my, key, expr))
    }

    fn start(&self, meter: &Meter, work: impl FnOnce(&Context) -> Outcome) -> Outcome {
        let allowed = meter.left().min(limits::MAX_EVAL_STEPS);
        let (steps, room) = (Cell::new(allowed), Cell::new(limits::MAX_EVAL_DEPTH));
        let budget = Budget { meter, steps, room };
        let outcome = work(&Context { scope: self, budget: &budget, place: &MY, active: None });
        meter.spend(allowed - budget.steps.get());
        outcome
    }
}

static MY: Place = Place { in_target: false, nested: None, falls_through: true };
static TARGET: Place = Place { in_target: true, nested: None, falls_through: true };

fn top(in_target: bool) -> &'static Place {
    if in_target { &TARGET } else { &MY }
}

/// What is left of one evaluation's bounds.
struct Budget<'a> {
    meter: &'a Meter,
    steps: Cell<usize>,
    room: Cell<usize>,
}

/// The attributes under evaluation, linked through the stack so that finding a cycle allocates nothing.
struct Active<'a> {
    ad: &'a Ad,
    key: Key,
    outer: Option<&'a Active<'a>>,
    /// How many lie outside this one.
    depth: usize,
}

pub(super) struct Context<'a> {
    scope: &'a Scope<'a>,
    budget: &'a Budget<'a>,
    place: &'a Place,
    active: Option<&'a Active<'a>>,
}

impl Record {
    fn inside(self: &Arc<Record>) -> Place {
        Place {
            in_target: self.place.in_target,
            nested: (!self.top).then(|| self.clone()),
            falls_through: self.top,
        }
    }
}

impl Context<'_> {
    pub fn now(&self) -> i64 {
        self.scope.now
    }

    /// Levels of depth left.
    pub fn room(&self) -> usize {
        self.budget.room.get()
    }

    pub fn spend(&self, steps: usize) -> Result<(), Unknown> {
        let left = self.budget.steps.get().checked_sub(steps);
        self.budget.steps.set(left.unwrap_or(0));
        if left.is_none() {
            self.budget.meter.run_out();
            return Err(Unknown::too_costly());
        }
        Ok(())
    }

    pub fn meter(&self) -> &Meter {
        self.budget.meter
    }

    pub fn eval(&self, expr: &Expr) -> Outcome {
        self.spend(1)?;
        let room = self.room();
        self.budget.room.set(room.checked_sub(1).ok_or_else(Unknown::too_deep)?);
        let outcome = match expr.kind() {
            Kind::Literal(value) => Ok(value.clone()),
            Kind::Attr(name) => self.unscoped(name),
            Kind::My(name) => self.scoped(self.place, name),
            Kind::Target(name) => self.scoped(top(!self.place.in_target), name),
            Kind::Absolute(name) => self.scoped(top(self.place.in_target), name),
            Kind::Select(base, name) => self.eval(base).and_then(|base| self.select(&base, name)),
            Kind::Index(base, index) => self.index(base, index),
            Kind::Paren(inner) => self.eval(inner),
            Kind::Unary(op, operand) => {
                self.eval(operand).map(|value| operators::unary(*op, value))
            }
            Kind::Chain(first, rest) => self.chain(first, rest),
            Kind::Conditional(test, yes, no) => self.choose(test, yes, no),
            Kind::Call(name, args) => functions::call(self, name, args),
            Kind::List(items) => self.list(items.iter().map(|item| self.eval(item)), Some(expr)),
            Kind::Ad(ad) => Ok(self.nest(ad.clone())),
            Kind::Unreadable(_) => Err(unreadable(expr)),
        };
        self.budget.room.set(room);
        outcome
    }

    /// Evaluates `expr` as if it stood inside `record`.
    pub fn eval_in(&self, record: &Arc<Record>, expr: &Expr) -> Outcome {
        Context { place: &Place { falls_through: true, ..record.inside() }, ..*self }.eval(expr)
    }

    /// `ad` as a value that is nested here.
    pub fn nest(&self, ad: Arc<Ad>) -> Value {
        Value::Ad(Arc::new(Record { ad, place: self.place.clone(), top: false }))
    }

    pub fn choose(&self, test: &Expr, yes: &Expr, no: &Expr) -> Outcome {
        match self.eval(test)? {
            Value::Undefined => Ok(Value::Undefined),
            test => test.truth().map_or(Ok(Value::Error), |b| self.eval(if b { yes } else { no })),
        }
    }

    pub fn list(&self, items: impl Iterator<Item = Outcome>, source: Option<&Expr>) -> Outcome {
        let mut values = Vec::new();
        for item in items {
            values.push(item?);
        }
        let list = Value::List(List::new(values, source.cloned()));
        if list.nesting() > limits::MAX_NESTING {
            return Err(Unknown::too_deep());
        }
        self.spend(list.weight()).map(|()| list)
    }

    fn chain(&self, first: &Expr, rest: &[(Op, Expr)]) -> Outcome {
        let mut left = self.eval(first)?;
        for (op, operand) in rest {
            // Only operators that stand alone at their precedence can cut a chain short.
            if let Some(settled) = operators::short_circuit(*op, &left) {
                return Ok(settled);
            }
            let right = self.eval(operand)?;
            if let (Value::Str(_), Value::Str(_)) = (&left, &right) {
                self.spend(left.weight().min(right.weight()) - 1)?;
            }
            left = operators::binary(*op, &left, &right);
        }
        Ok(left)
    }

    /// The innermost ad around the expression.
    pub fn here(&self) -> Option<&Ad> {
        self.ad_at(self.place)
    }

    fn ad_at<'p>(&'p self, place: &'p Place) -> Option<&'p Ad> {
        match &place.nested {
            Some(record) => Some(&record.ad),
            None if place.in_target => self.scope.target,
            None => Some(self.scope.my),
        }
    }

    /// Looks in the ad at `place`, then in each ad around it.
    fn find<'p>(
        &'p self,
        mut place: &'p Place,
        name: &Name,
    ) -> Option<(&'p Place, &'p Ad, &'p Expr)> {
        loop {
            let ad = self.ad_at(place)?;
            if let Some(expr) = ad.get(name) {
                return Some((place, ad, expr));
            }
            place = &place.nested.as_ref()?.place;
        }
    }

    /// The two arguments of `evalInEachContext`: the expression to evaluate, and the list's value.
    ///
    /// A plain reference stands for its definition, as in `countMatches(MY.RequireGPUs, TARGET.AvailableGPUs)`.
    /// HTCondor then evaluates the list from where that search ended: in the definition's ad, or in none.
    pub fn resolve<'p>(
        &'p self,
        expr: &'p Expr,
        list: &Expr,
    ) -> Result<(&'p Expr, Value), Unknown> {
        let found = match expr.kind() {
            Kind::Attr(name) => self.find(self.place, name).or_else(|| self.fall_through(name)),
            Kind::My(name) => self.find(self.place, name),
            Kind::Target(name) => self.find(top(!self.place.in_target), name),
            _ => return self.eval(list).map(|list| (expr, list)),
        };
        match found {
            Some((place, _, definition)) => {
                Context { place, ..*self }.eval(list).map(|list| (definition, list))
            }
            None => {
                let nowhere = Scope { my: &Ad::default(), target: None, now: self.now() };
                Context { scope: &nowhere, place: &MY, ..*self }.eval(list).map(|list| (expr, list))
            }
        }
    }

    fn fall_through(&self, name: &Name) -> Option<(&Place, &Ad, &Expr)> {
        if !self.place.falls_through || name.is("CurrentTime") {
            None
        } else {
            self.find(top(!self.place.in_target), name)
        }
    }

    fn unscoped(&self, name: &Name) -> Outcome {
        match self.find(self.place, name).or_else(|| self.fall_through(name)) {
            Some((place, ad, expr)) => self.attribute(place, ad, name.key(), expr),
            None => self.predefined(self.place, name),
        }
    }

    fn scoped(&self, place: &Place, name: &Name) -> Outcome {
        match self.find(place, name) {
            Some((place, ad, expr)) => self.attribute(place, ad, name.key(), expr),
            None => self.predefined(place, name),
        }
    }

    fn attribute(&self, place: &Place, ad: &Ad, key: Key, expr: &Expr) -> Outcome {
        if let Kind::Literal(value) = expr.kind() {
            return Ok(value.clone());
        }
        /// Attributes under way that can be compared with this one in the time of a step.
        const COMPARED_PER_STEP: usize = 8;
        let depth = self.active.map_or(0, |active| active.depth + 1);
        self.spend(depth / COMPARED_PER_STEP)?;
        let mut under_way = std::iter::successors(self.active, |active| active.outer);
        if under_way.any(|active| active.key == key && std::ptr::eq(active.ad, ad)) {
            return Ok(Value::Undefined);
        }
        Context { place, active: Some(&Active { ad, key, outer: self.active, depth }), ..*self }
            .eval(expr)
    }

    /// The value of a name that no ad in reach defines.
    fn predefined(&self, place: &Place, name: &Name) -> Outcome {
        let named = if self.ad_at(place).is_none() {
            None
        } else if name.is("CurrentTime") {
            return Ok(Value::Int(self.now()));
        } else if name.is("my") || name.is("self") {
            Some(place)
        } else if name.is("target") || name.is("other") {
            Some(top(!place.in_target))
        } else if name.is("parent") {
            place.nested.as_ref().map(|record| &record.place)
        } else {
            (name.is("root") || name.is("toplevel")).then(|| top(place.in_target))
        };
        self.spend(named.and_then(|place| self.ad_at(place)).map_or(0, Ad::own_entries))?;
        let record = named.and_then(|place| match &place.nested {
            Some(record) => Some(record.clone()),
            None => Some(Arc::new(Record {
                ad: Arc::new(self.ad_at(place)?.clone()),
                place: place.clone(),
                top: true,
            })),
        });
        Ok(record.map_or(Value::Undefined, Value::Ad))
    }

    pub fn select(&self, base: &Value, name: &Name) -> Outcome {
        match base {
            Value::Undefined => Ok(Value::Undefined),
            Value::Ad(record) => self.scoped(&record.inside(), name),
            Value::List(items) => self.select_each(items, name),
            _ => Ok(Value::Error),
        }
    }

    fn select_each(&self, items: &[Value], name: &Name) -> Outcome {
        let room = self.room();
        self.budget.room.set(room.checked_sub(2).ok_or_else(Unknown::too_deep)?);
        let outcome = self.list(items.iter().map(|item| self.select(item, name)), None);
        self.budget.room.set(room);
        outcome
    }

    fn index(&self, base: &Expr, index: &Expr) -> Outcome {
        let (base, index) = (self.eval(base)?, self.eval(index)?);
        match (&base, &index) {
            (Value::Error, _) | (_, Value::Error) => Ok(Value::Error),
            (Value::Undefined, _) | (_, Value::Undefined) => Ok(Value::Undefined),
            (Value::List(items), &Value::Int(i)) =>
            // HTCondor keeps only the low 32 bits of an index.
            {
                Ok(usize::try_from(i as i32)
                    .ok()
                    .and_then(|i| items.get(i))
                    .cloned()
                    .unwrap_or(Value::Error))
            }
            (Value::Ad(record), Value::Str(text)) => {
                self.spend(index.weight())?;
                let name = Name::bounded(text).map_err(Unknown::because)?;
                record.ad.get(&name).map_or(Ok(Value::Undefined), |_| self.select(&base, &name))
            }
            _ => Ok(Value::Error),
        }
    }
}

fn unreadable(expr: &Expr) -> Unknown {
    Unknown::because(expr.why_unreadable().unwrap_or_default())
}
