//! The expression tree.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::lexer::excerpt;
use super::{Ad, Name, ParseError, Value, limits};

/// Around the cause for which a value was not read. It does not parse, so it prints and reads back.
const UNREAD: (&str, &str) = ("<not read: ", ">");

/// An immutable expression, one pointer wide.
#[derive(Clone)]
pub struct Expr(Arc<Node>);

struct Node {
    hash: u32,
    height: u32,
    /// Roughly its printed size, in the evaluator's steps.
    weight: u32,
    kind: Kind,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// A scalar, or a list of literals.
    Literal(Value),
    Attr(Name),
    My(Name),
    Target(Name),
    /// `.name`, looked up in the outermost ad.
    Absolute(Name),
    Select(Expr, Name),
    Index(Expr, Expr),
    Paren(Expr),
    Unary(Unary, Expr),
    /// Operators of one precedence, applied from the left. Flat, so that a list of thousands of
    /// machines joined by `||` needs no deep recursion.
    Chain(Expr, Box<[(Op, Expr)]>),
    Conditional(Expr, Expr, Expr),
    Call(Name, Box<[Expr]>),
    List(Box<[Expr]>),
    Ad(Arc<Ad>),
    /// The text of an attribute that did not parse, or what [`Expr::unread`] puts in its place.
    Unreadable(Box<str>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Unary {
    Plus,
    Minus,
    Not,
    Complement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Eq,
    Ne,
    Is,
    Isnt,
    Lt,
    Le,
    Gt,
    Ge,
    Shl,
    Shr,
    Ushr,
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Elvis,
}

impl Op {
    pub fn precedence(self) -> u8 {
        match self {
            Op::Or => 1,
            Op::And => 2,
            Op::BitOr => 3,
            Op::BitXor => 4,
            Op::BitAnd => 5,
            Op::Eq | Op::Ne | Op::Is | Op::Isnt => 6,
            Op::Lt | Op::Le | Op::Gt | Op::Ge => 7,
            Op::Shl | Op::Shr | Op::Ushr => 8,
            Op::Add | Op::Sub => 9,
            Op::Mul | Op::Div | Op::Rem => 10,
            Op::Elvis => 11,
        }
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Op::Or => "||",
            Op::And => "&&",
            Op::BitOr => "|",
            Op::BitXor => "^",
            Op::BitAnd => "&",
            Op::Eq => "==",
            Op::Ne => "!=",
            Op::Is => "=?=",
            Op::Isnt => "=!=",
            Op::Lt => "<",
            Op::Le => "<=",
            Op::Gt => ">",
            Op::Ge => ">=",
            Op::Shl => "<<",
            Op::Shr => ">>",
            Op::Ushr => ">>>",
            Op::Add => "+",
            Op::Sub => "-",
            Op::Mul => "*",
            Op::Div => "/",
            Op::Rem => "%",
            Op::Elvis => "?:",
        }
    }
}

impl Kind {
    pub fn for_each_child<'a>(&'a self, mut visit: impl FnMut(&'a Expr)) {
        match self {
            Kind::Literal(_) | Kind::Unreadable(_) => {}
            Kind::Attr(_) | Kind::My(_) | Kind::Target(_) | Kind::Absolute(_) => {}
            Kind::Select(a, _) | Kind::Paren(a) | Kind::Unary(_, a) => visit(a),
            Kind::Index(a, b) => [a, b].into_iter().for_each(visit),
            Kind::Conditional(a, b, c) => [a, b, c].into_iter().for_each(visit),
            Kind::Chain(first, rest) => {
                std::iter::once(first).chain(rest.iter().map(|(_, e)| e)).for_each(visit)
            }
            Kind::Call(_, items) | Kind::List(items) => items.iter().for_each(visit),
            Kind::Ad(ad) => ad.attributes().for_each(|(_, e)| visit(e)),
        }
    }
}

impl Expr {
    pub(super) fn new(kind: Kind) -> Expr {
        let (mut below, mut weight) = match &kind {
            Kind::Literal(value) => (value.nesting(), value.weight()),
            Kind::Unreadable(text) => (0, 1 + text.len() / limits::BYTES_PER_STEP),
            _ => (0, 1),
        };
        kind.for_each_child(|child| {
            (below, weight) = (below.max(child.height()), weight.saturating_add(child.weight()))
        });
        let (height, weight) = (below as u32 + 1, weight.try_into().unwrap_or(u32::MAX));
        Expr(Arc::new(Node { hash: FxBuildHasher.hash_one(&kind) as u32, height, weight, kind }))
    }

    /// A list, evaluated here and now if its items are all literals.
    pub fn list(items: Vec<Expr>) -> Expr {
        let literal = |item: &Expr| {
            if let Kind::Literal(value) = item.kind() { Some(value.clone()) } else { None }
        };
        match items.iter().map(literal).collect::<Option<Value>>() {
            Some(list) => Expr::new(Kind::Literal(list)),
            None => Expr::new(Kind::List(items.into())),
        }
    }

    /// Stands for a value that is beyond a limit. Whatever reads it is unknown, for `cause`.
    pub fn unread(cause: impl std::fmt::Display) -> Expr {
        Expr::new(Kind::Unreadable(format!("{}{cause}{}", UNREAD.0, UNREAD.1).into()))
    }

    /// Stands for `text`, which failed to parse.
    pub(super) fn unparsed(text: &str, error: &ParseError) -> Expr {
        if error.is_limit() && !text.starts_with(UNREAD.0) {
            Expr::unread(error)
        } else {
            Expr::new(Kind::Unreadable(text.into()))
        }
    }

    /// Why the attribute could not be read, if it could not.
    pub fn why_unreadable(&self) -> Option<String> {
        let Kind::Unreadable(text) = self.kind() else { return None };
        Some(match text.strip_prefix(UNREAD.0).and_then(|rest| rest.strip_suffix(UNREAD.1)) {
            Some(cause) => excerpt(cause),
            None => format!("the expression `{}` cannot be parsed", excerpt(text)),
        })
    }

    pub(super) fn kind(&self) -> &Kind {
        &self.0.kind
    }

    pub(super) fn height(&self) -> usize {
        self.0.height as usize
    }

    /// The steps that it takes to evaluate each of its parts once.
    pub fn weight(&self) -> usize {
        self.0.weight as usize
    }

    pub(super) fn without_parens(&self) -> &Expr {
        let mut expr = self;
        while let Kind::Paren(inner) = expr.kind() {
            expr = inner;
        }
        expr
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.without_parens().kind(), Kind::Literal(_))
    }

    /// The value, if the expression is a constant written out.
    pub fn as_literal(&self) -> Option<Value> {
        match self.without_parens().kind() {
            Kind::Literal(value) => Some(value.clone()),
            _ => None,
        }
    }

    /// The operands of the outermost `&&`s, without their parentheses.
    pub fn conjuncts(&self) -> Vec<Expr> {
        let expr = self.without_parens();
        match expr.kind() {
            Kind::Chain(_, rest) if rest[0].0 == Op::And => {
                let mut all = Vec::new();
                expr.kind().for_each_child(|operand| all.extend(operand.conjuncts()));
                all
            }
            _ => vec![expr.clone()],
        }
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Expr) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.hash == other.0.hash && self.0.kind == other.0.kind)
    }
}

impl Eq for Expr {}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.0.hash);
    }
}

impl From<Value> for Expr {
    fn from(value: Value) -> Expr {
        match value {
            Value::List(list) => Expr::list(list.iter().cloned().map(Expr::from).collect()),
            Value::Ad(record) => Expr::new(Kind::Ad(record.ad.clone())),
            scalar => Expr::new(Kind::Literal(scalar)),
        }
    }
}

impl From<i64> for Expr {
    fn from(value: i64) -> Expr {
        Value::Int(value).into()
    }
}

impl From<f64> for Expr {
    fn from(value: f64) -> Expr {
        Value::Real(value).into()
    }
}

impl From<bool> for Expr {
    fn from(value: bool) -> Expr {
        Value::Bool(value).into()
    }
}

/// A string literal, not the parsed text.
impl From<&str> for Expr {
    fn from(value: &str) -> Expr {
        Value::from(value).into()
    }
}
