//! What an expression evaluates to.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use super::{Ad, Expr};

/// `==` on values is identity: `1` differs from `1.0`, and `"a"` from `"A"`.
#[derive(Clone, Debug)]
pub enum Value {
    Undefined,
    Error,
    Bool(bool),
    Int(i64),
    Real(f64),
    Str(Arc<str>),
    List(List),
    Ad(Arc<Record>),
    /// Seconds since the epoch, and the zone's seconds east of Greenwich.
    AbsTime(i64, i32),
    /// Seconds.
    RelTime(f64),
}

/// A list's evaluated items.
#[derive(Clone, Debug)]
pub struct List(Arc<Items>);

#[derive(Debug)]
struct Items {
    values: Box<[Value]>,
    /// HTCondor turns a list into a string as it was written, not as it evaluates.
    source: Option<Expr>,
    nesting: usize,
    weight: usize,
}

/// An ad as a value, with the scope in which its expressions are evaluated.
#[derive(Debug)]
pub struct Record {
    pub(super) ad: Arc<Ad>,
    pub(super) place: Place,
    /// Whether the ad is MY or TARGET itself, and not nested in `place`.
    pub(super) top: bool,
}

/// Where an expression stands: in which ad of a match, and within which nested ad of that.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub in_target: bool,
    pub nested: Option<Arc<Record>>,
    /// Whether a name that is not found here is looked for in the other ad. Within a nested ad it
    /// is not, except under `evalInEachContext` and `countMatches`.
    pub falls_through: bool,
}

impl Value {
    /// Whether the matchmaker takes this for a yes: true, or a number other than zero.
    pub fn is_true(&self) -> bool {
        self.truth() == Some(true)
    }

    pub(super) fn truth(&self) -> Option<bool> {
        match *self {
            Value::Bool(b) => Some(b),
            Value::Int(i) => Some(i != 0),
            Value::Real(r) => Some(r != 0.0),
            _ => None,
        }
    }

    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Value::Int(i) => Some(i as f64),
            Value::Real(r) => Some(r),
            _ => None,
        }
    }

    /// An integer, or a finite real truncated.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Value::Int(i) => Some(i),
            Value::Real(r) if r.is_finite() => Some(r as i64),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::Str(s) => Some(s),
            _ => None,
        }
    }

    /// Levels of lists within lists.
    pub(super) fn nesting(&self) -> usize {
        if let Value::List(list) = self { list.0.nesting } else { 0 }
    }

    /// The steps that it costs to go through the whole value, shared parts counted each time.
    pub(super) fn weight(&self) -> usize {
        match self {
            Value::Str(s) => 1 + s.len() / super::limits::BYTES_PER_STEP,
            Value::List(list) => list.0.weight,
            Value::Ad(record) => {
                record.ad.attributes().map(|(_, expr)| expr.weight()).fold(1, usize::saturating_add)
            }
            _ => 1,
        }
    }
}

impl List {
    pub(super) fn new(values: Vec<Value>, source: Option<Expr>) -> List {
        let nesting = 1 + values.iter().map(Value::nesting).max().unwrap_or(0);
        let weight = values
            .iter()
            .map(Value::weight)
            .fold(source.as_ref().map_or(1, Expr::weight), usize::saturating_add);
        List(Arc::new(Items { values: values.into(), source, nesting, weight }))
    }

    pub(super) fn source(&self) -> Option<&Expr> {
        self.0.source.as_ref()
    }
}

impl Deref for List {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.0.values
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Str(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Value {
        Value::Str(text.into())
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Value {
        Value::List(List::new(items.into_iter().collect(), None))
    }
}

/// A real's identity, with one pattern for every NaN.
fn bits(real: f64) -> u64 {
    if real.is_nan() { f64::NAN.to_bits() } else { real.to_bits() }
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        use Value::*;
        match (self, other) {
            (Undefined, Undefined) | (Error, Error) => true,
            (Bool(a), Bool(b)) => a == b,
            (Int(a), Int(b)) => a == b,
            (Real(a), Real(b)) | (RelTime(a), RelTime(b)) => bits(*a) == bits(*b),
            (Str(a), Str(b)) => a == b,
            (List(a), List(b)) => **a == **b,
            (Ad(a), Ad(b)) => a.ad == b.ad,
            (AbsTime(a, x), AbsTime(b, y)) => (a, x) == (b, y),
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Value::Undefined | Value::Error => {}
            Value::Bool(b) => b.hash(state),
            Value::Int(i) | Value::AbsTime(i, _) => i.hash(state),
            Value::Real(r) | Value::RelTime(r) => bits(*r).hash(state),
            Value::Str(s) => s.hash(state),
            Value::List(list) => list[..].hash(state),
            Value::Ad(record) => record.ad.hash(state),
        }
    }
}
