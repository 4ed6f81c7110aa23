//! Works out as much of an expression as its own ad settles, and leaves the rest as a smaller one.
//!
//! Ads that leave the same residue match alike, whatever else they differ in.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::expr::{Kind, Op};
use super::lexer::Escapes;
use super::references::{reads_clock, scope_named};
use super::{Ad, Expr, Key, Meter, Name, Scope, Side, Value, operators, parser};

/// Levels that are worked out. Anything deeper is left as it is, which keeps a residue low enough
/// for the stack.
const MAX_DEPTH: usize = 100;

/// What is left of an expression. It is evaluated in the ad that it came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Residue {
    /// Where it could be worked out, each reference has become `MY.name` or `TARGET.name`.
    pub expr: Expr,
    /// The attributes of its own ad that it may still read.
    pub kept: Vec<(Name, Expr)>,
    /// It depends on the time, or was made from it.
    pub clock: bool,
}

/// What may be taken as settled.
#[derive(Clone, Copy)]
pub struct Premises<'a> {
    /// The attributes of the ad itself that are not.
    pub is_open: &'a dyn Fn(&Name) -> bool,
    /// The attributes that the other ad may have. Any other is undefined there.
    pub other_has: &'a dyn Fn(&Name) -> bool,
    /// `None` leaves the time open.
    pub now: Option<i64>,
}

/// Neighbouring ads mostly agree on what a clause reads, so its last residue is remembered.
pub struct Reducer<'a> {
    premises: Premises<'a>,
    last: FxHashMap<Expr, Reduced>,
}

struct Reduced {
    read: Vec<(Name, Option<Expr>)>,
    steps: usize,
    residue: Rc<Residue>,
}

impl<'a> Reducer<'a> {
    pub fn new(premises: Premises<'a>) -> Self {
        Self { premises, last: FxHashMap::default() }
    }

    /// What `meter` does not cover is left as it is.
    pub fn reduce(&mut self, ad: &Ad, expr: &Expr, meter: &Meter) -> Rc<Residue> {
        let agrees = |it: &&Reduced| it.read.iter().all(|(name, was)| ad.get(name) == was.as_ref());
        if let Some(last) = self.last.get(expr).filter(agrees).filter(|it| it.steps < meter.left())
        {
            meter.spend(last.steps);
            return last.residue.clone();
        }
        let (read, kept, active, clock, whole, depth) = Default::default();
        let premises = self.premises;
        let mut walk = Walk { premises, ad, meter, read, kept, active, clock, whole, depth };
        let before = meter.spent();
        let left = walk.settle(expr);
        let residue = Rc::new(Residue { expr: left, kept: walk.kept, clock: walk.clock });
        if !walk.whole && meter.left() > 0 {
            let (read, steps) = (walk.read, meter.spent() - before);
            self.last.insert(expr.clone(), Reduced { read, steps, residue: residue.clone() });
        }
        residue
    }
}

struct Walk<'a> {
    premises: Premises<'a>,
    ad: &'a Ad,
    meter: &'a Meter,
    /// Each look-up in the ad.
    read: Vec<(Name, Option<Expr>)>,
    kept: Vec<(Name, Expr)>,
    /// The attributes that are being written out.
    active: Vec<Key>,
    clock: bool,
    /// It computes a name, and so may read anything.
    whole: bool,
    depth: usize,
}

impl<'a> Walk<'a> {
    /// The residue of `expr`, which is its value if it has one.
    fn settle(&mut self, expr: &Expr) -> Expr {
        self.open(expr).unwrap_or_else(|| self.literal(expr))
    }

    /// For an expression that is settled, though it may be one that only HTCondor can evaluate.
    fn literal(&mut self, expr: &Expr) -> Expr {
        match expr.is_literal() {
            true => expr.without_parens().clone(),
            false => self.value(expr).map_or_else(|| self.untouched(expr), Expr::from),
        }
    }

    fn value(&self, expr: &Expr) -> Option<Value> {
        let scope = Scope { my: self.ad, target: None, now: self.premises.now.unwrap_or(0) };
        scope.eval_within(expr, self.meter).ok()
    }

    /// The residue of `expr`, or `None` if it is settled.
    fn open(&mut self, expr: &Expr) -> Option<Expr> {
        if self.depth >= MAX_DEPTH || !self.meter.spend(1) {
            return Some(self.untouched(expr));
        }
        self.depth += 1;
        let residue = match expr.kind() {
            kind if reads_clock(kind) => {
                self.clock = true;
                self.premises.now.is_none().then(|| expr.clone())
            }
            Kind::Paren(inner) => self.open(inner),
            Kind::Call(name, args) if name.is("eval") && args.len() == 1 => self.eval(expr, args),
            kind if is_opaque(kind) => Some(self.untouched(expr)),
            Kind::Attr(name) => self.attribute(expr, name, true),
            Kind::My(name) | Kind::Absolute(name) => self.attribute(expr, name, false),
            Kind::Target(name) => (self.premises.other_has)(name).then(|| expr.clone()),
            Kind::Chain(first, rest) if matches!(rest[0].0, Op::And | Op::Or | Op::Elvis) => {
                self.chain(expr, first, rest)
            }
            kind => match branches(kind) {
                Some(parts) => self.choice(expr, parts),
                None => self.operands(kind),
            },
        };
        self.depth -= 1;
        residue
    }

    fn get(&mut self, name: &Name) -> Option<&'a Expr> {
        let found = self.ad.get(name);
        self.read.push((name.clone(), found.cloned()));
        found
    }

    fn attribute(&mut self, reference: &Expr, name: &Name, unscoped: bool) -> Option<Expr> {
        if (self.premises.is_open)(name) {
            return Some(self.untouched(&Expr::new(Kind::My(name.clone()))));
        }
        let Some(expr) = self.get(name) else {
            let falls_through = unscoped && (self.premises.other_has)(name);
            return falls_through.then(|| Expr::target(name));
        };
        if self.active.contains(&name.key()) {
            return Some(self.untouched(reference));
        }
        self.active.push(name.key());
        let residue = self.open(expr);
        self.active.pop();
        residue
    }

    fn eval(&mut self, call: &Expr, args: &[Expr]) -> Option<Expr> {
        let text = self.open(&args[0]).is_none().then(|| self.value(&args[0])).flatten();
        let text = text.as_ref().and_then(Value::as_str).filter(|it| self.meter.spend(it.len()));
        match text.and_then(|text| parser::parse(text, Escapes::New, MAX_DEPTH).ok()) {
            Some(inner) => self.open(&inner),
            None => {
                self.whole = true;
                self.kept = self.ad.iter().map(|(name, expr)| (name, expr.clone())).collect();
                Some(self.untouched(call))
            }
        }
    }

    /// Operators that may be cut short, so that what follows is never read.
    fn chain(&mut self, whole: &Expr, first: &Expr, rest: &[(Op, Expr)]) -> Option<Expr> {
        let op = rest[0].0;
        let mut operands = std::iter::once(first).chain(rest.iter().map(|(_, it)| it));
        let mut so_far: Option<Value> = None;
        let open = loop {
            if so_far.as_ref().is_some_and(|it| operators::short_circuit(op, it).is_some()) {
                return None;
            }
            let operand = operands.next()?;
            if let Some(open) = self.open(operand) {
                break open;
            }
            let Some(value) = self.value(operand) else { return Some(self.untouched(whole)) };
            so_far = Some(so_far.map_or(value.clone(), |it| operators::binary(op, &it, &value)));
        };
        let later: Vec<_> = operands.map(|operand| self.settle(operand)).collect();
        let mut all = so_far.map(Expr::from).into_iter().chain([open]).chain(later);
        Some(Expr::new(Kind::Chain(all.next()?, all.map(|it| (op, it)).collect())))
    }

    fn choice(&mut self, whole: &Expr, [test, yes, no]: [&Expr; 3]) -> Option<Expr> {
        if let Some(test) = self.open(test) {
            return Some(Expr::new(Kind::Conditional(test, self.settle(yes), self.settle(no))));
        }
        let Some(test) = self.value(test) else { return Some(self.untouched(whole)) };
        self.open(if test.truth()? { yes } else { no })
    }

    fn operands(&mut self, kind: &Kind) -> Option<Expr> {
        let mut opened = Vec::new();
        kind.for_each_child(|child| opened.push(self.open(child)));
        opened.iter().any(Option::is_some).then_some(())?;
        let mut opened = opened.into_iter();
        let mut next = |it: &Expr| opened.next().flatten().unwrap_or_else(|| self.literal(it));
        Some(Expr::new(match kind {
            Kind::Unary(op, operand) => Kind::Unary(*op, next(operand)),
            Kind::Index(base, index) => Kind::Index(next(base), next(index)),
            Kind::Chain(first, rest) => {
                Kind::Chain(next(first), rest.iter().map(|(op, it)| (*op, next(it))).collect())
            }
            Kind::Call(name, args) => Kind::Call(name.clone(), args.iter().map(next).collect()),
            _ => return None,
        }))
    }

    /// Leaves `expr` as it is, and keeps all that it can read in the ad.
    fn untouched(&mut self, expr: &Expr) -> Expr {
        let mut pending = vec![expr];
        while let Some(expr) = pending.pop() {
            self.meter.spend(expr.weight());
            self.clock |= expr.depends_on_time();
            for (_, name) in expr.references().into_iter().filter(|it| it.0 != Side::Target) {
                let is_new = |kept: &[(Name, Expr)]| kept.iter().all(|(it, _)| *it != name);
                if let Some(own) = self.get(&name).filter(|_| is_new(&self.kept)) {
                    self.kept.push((name, own.clone()));
                    pending.push(own);
                }
            }
        }
        expr.clone()
    }
}

/// Whether its parts are evaluated in another place, or not as values, so that they cannot be
/// worked out here.
pub(super) fn is_opaque(kind: &Kind) -> bool {
    let is_scope = |kind: &Kind| matches!(kind, Kind::Attr(name) if scope_named(name).is_some());
    match kind {
        // A list prints as it was written.
        Kind::List(_) | Kind::Ad(_) | Kind::Select(..) | Kind::Unreadable(_) => true,
        Kind::Index(base, _) => is_scope(base.without_parens().kind()),
        Kind::Call(name, _) => {
            ["eval", "unparse", "evalInEachContext", "countMatches"].iter().any(|it| name.is(it))
        }
        kind => is_scope(kind),
    }
}

/// The test and the two branches of a choice.
pub(super) fn branches(kind: &Kind) -> Option<[&Expr; 3]> {
    match kind {
        Kind::Conditional(test, yes, no) => Some([test, yes, no]),
        Kind::Call(name, args) if name.is("ifThenElse") && args.len() == 3 => {
            Some([&args[0], &args[1], &args[2]])
        }
        _ => None,
    }
}
