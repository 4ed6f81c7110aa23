//! Finds where an expression puts strings in order, and rewrites the operands there.

use std::cmp::Ordering;
use std::sync::Arc;

use super::expr::{Kind, Op};
use super::functions::version_order;
use super::name::compare_folded;
use super::{Ad, Expr};

/// One of the language's orders of strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collation {
    /// That of `<` and `stricmp`.
    Folded,
    /// That of `strcmp`.
    Bytes,
    Version,
}

impl Collation {
    pub fn compare(self, a: &str, b: &str) -> Ordering {
        match self {
            Self::Folded => compare_folded(a, b),
            Self::Bytes => a.cmp(b),
            Self::Version => version_order(a, b).cmp(&0),
        }
    }

    fn of_function(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "stricmp" => Some(Self::Folded),
            "strcmp" => Some(Self::Bytes),
            name => name.starts_with("version").then_some(Self::Version),
        }
    }
}

impl Expr {
    /// The ad, if the expression is one written out.
    pub fn nested_ad(&self) -> Option<&Ad> {
        if let Kind::Ad(ad) = self.without_parens().kind() { Some(ad) } else { None }
    }

    /// Lets `edit` replace the operands of each comparison by order, inner ones first. They may
    /// well be numbers.
    pub fn with_ordered_operands(&self, edit: &mut dyn FnMut(Collation, &mut [Expr])) -> Expr {
        let mut inner = |expr: &Expr| expr.with_ordered_operands(edit);
        let kind = match self.kind() {
            Kind::Literal(_) | Kind::Unreadable(_) => return self.clone(),
            Kind::Attr(_) | Kind::My(_) | Kind::Target(_) | Kind::Absolute(_) => {
                return self.clone();
            }
            Kind::Select(a, name) => Kind::Select(inner(a), name.clone()),
            Kind::Index(a, b) => Kind::Index(inner(a), inner(b)),
            Kind::Paren(a) => Kind::Paren(inner(a)),
            Kind::Unary(op, a) => Kind::Unary(*op, inner(a)),
            Kind::Conditional(a, b, c) => Kind::Conditional(inner(a), inner(b), inner(c)),
            Kind::List(items) => Kind::List(items.iter().map(inner).collect()),
            Kind::Ad(ad) => Kind::Ad(Arc::new(ad.iter().map(|(n, e)| (n, inner(e))).collect())),
            Kind::Chain(first, rest) => {
                let mut first = inner(first);
                let mut rest: Box<[_]> = rest.iter().map(|(op, e)| (*op, inner(e))).collect();
                // Any later operand is compared with a boolean.
                if let Some((Op::Lt | Op::Le | Op::Gt | Op::Ge, second)) = rest.first_mut() {
                    let mut both = [first, second.clone()];
                    edit(Collation::Folded, &mut both);
                    [first, *second] = both;
                }
                Kind::Chain(first, rest)
            }
            Kind::Call(name, args) => {
                let mut args: Box<[_]> = args.iter().map(inner).collect();
                if let Some(collation) = Collation::of_function(name.as_str()) {
                    edit(collation, &mut args);
                }
                Kind::Call(name.clone(), args)
            }
        };
        Expr::new(kind)
    }
}
