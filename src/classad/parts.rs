//! Takes a match's expressions apart, so that each part can be worked out once for many ads.

use std::sync::Arc;

use super::expr::{Kind, Op};
use super::reduce::{branches, is_opaque};
use super::references::reads_clock;
use super::{Ad, Expr, Name, Side, Value};

/// The attributes that [`Ad::clauses`] writes out, which also ends a loop of them.
const MAX_WRITTEN_OUT: usize = 8;

impl Ad {
    /// The clauses that must all hold for the attribute to be true. One that only names a further
    /// conjunction, as `START` does in `Requirements`, gives way to that one's clauses.
    pub fn clauses(&self, name: &Name) -> Vec<Expr> {
        let mut all = self.get(name).map_or(vec![false.into()], Expr::conjuncts);
        for _ in 0..MAX_WRITTEN_OUT {
            let named = |clause: &Expr| match clause.kind() {
                Kind::Attr(name) | Kind::My(name) => {
                    self.get(name).filter(|it| name.is("Start") || !it.is_literal())
                }
                _ => None,
            };
            let Some(at) = all.iter().position(|it| named(it).is_some()) else { break };
            all.splice(at..=at, named(&all[at]).map(Expr::conjuncts).unwrap_or_default());
        }
        all
    }
}

impl Expr {
    pub fn target(name: &Name) -> Expr {
        Expr::new(Kind::Target(name.clone()))
    }

    /// For a residue: whether it reads nothing but `plain` attributes of the other ad. If it reads
    /// more, its largest parts that read only those are added to `parts`.
    pub fn reads_only(&self, plain: &impl Fn(&Name) -> bool, parts: &mut Vec<Expr>) -> bool {
        match self.kind() {
            kind if reads_clock(kind) => false,
            kind if is_opaque(kind) => {
                let read = self.references().into_iter();
                let read = read.filter(|(side, name)| *side != Side::My && plain(name));
                parts.extend(read.map(|(_, name)| Expr::target(&name)));
                false
            }
            Kind::Target(name) => plain(name),
            Kind::Attr(_) | Kind::My(_) | Kind::Absolute(_) => false,
            kind => {
                let (mut own, mut all) = (Vec::new(), true);
                kind.for_each_child(|child| match child.reads_only(plain, parts) {
                    true => own.extend((!child.is_literal()).then_some(child)),
                    false => all = false,
                });
                parts.extend(own.into_iter().filter(|_| !all).cloned());
                all
            }
        }
    }

    /// The strings that it compares `TARGET`'s attributes with for equality, if it reads them in no
    /// other way. All other strings then give it one value.
    pub fn compared_texts(&self) -> Option<Vec<Arc<str>>> {
        let mut texts = Vec::new();
        self.compares(&mut texts).then_some(texts)
    }

    fn compares(&self, texts: &mut Vec<Arc<str>>) -> bool {
        if let Kind::Chain(left, rest) = self.kind()
            && let [(Op::Eq | Op::Ne | Op::Is | Op::Isnt, right)] = &rest[..]
            && let (Kind::Target(_), Kind::Literal(value)) | (Kind::Literal(value), Kind::Target(_)) =
                (left.kind(), right.kind())
        {
            texts.extend(value.as_str().map(Arc::from));
            return true;
        }
        let mut all = !matches!(self.kind(), Kind::Target(_));
        self.kind().for_each_child(|child| all = all && child.compares(texts));
        all
    }

    /// Visits what may be read in the other ad, but not in the branches that are never taken.
    /// `taken` says of a choice's test whether its first branch may be, and whether its second.
    pub fn for_each_reachable(
        &self,
        taken: &mut impl FnMut(&Expr) -> [bool; 2],
        visit: &mut impl FnMut(Name),
    ) {
        match (self.kind(), branches(self.kind())) {
            (_, Some([test, yes, no])) => {
                let [first, second] = taken(test);
                let parts = [Some(test), first.then_some(yes), second.then_some(no)];
                parts.into_iter().flatten().for_each(|it| it.for_each_reachable(taken, visit));
            }
            (kind, _) if is_opaque(kind) || matches!(kind, Kind::Attr(_) | Kind::Target(_)) => {
                self.for_each_reference(|side, name| {
                    if side != Side::My {
                        visit(name);
                    }
                });
            }
            (kind, _) => kind.for_each_child(|it| it.for_each_reachable(taken, visit)),
        }
    }

    /// Visits each number that is written out in it.
    pub fn for_each_number(&self, visit: &mut impl FnMut(f64)) {
        match self.kind() {
            Kind::Literal(Value::Int(number)) => visit(*number as f64),
            Kind::Literal(Value::Real(number)) => visit(*number),
            kind => kind.for_each_child(|it| it.for_each_number(visit)),
        }
    }

    /// The ad, if the expression is one written out.
    pub fn as_ad(&self) -> Option<&Arc<Ad>> {
        if let Kind::Ad(ad) = self.without_parens().kind() { Some(ad) } else { None }
    }

    pub fn of_ad(ad: Ad) -> Expr {
        Expr::new(Kind::Ad(Arc::new(ad)))
    }

    /// The items of a list that is not a constant.
    pub fn items(&self) -> &[Expr] {
        if let Kind::List(items) = self.without_parens().kind() { items } else { &[] }
    }
}
