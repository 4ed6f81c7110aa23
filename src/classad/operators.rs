//! What each operator makes of evaluated operands.

use std::cmp::Ordering;

use super::Value::{self, AbsTime, Bool, Error, Int, Real, RelTime, Str, Undefined};
use super::expr::{Op, Unary};
use super::name::compare_folded;

pub(super) fn unary(op: Unary, operand: Value) -> Value {
    match (op, operand) {
        (_, Undefined) => Undefined,
        (Unary::Plus, number @ (Int(_) | Real(_) | RelTime(_))) => number,
        (Unary::Minus, Int(i)) => Int(i.wrapping_neg()),
        (Unary::Minus, Real(r)) => Real(-r),
        (Unary::Minus, RelTime(r)) => RelTime(-r),
        (Unary::Complement, Int(i)) => Int(!i),
        (Unary::Not, value) => value.truth().map_or(Error, |b| Bool(!b)),
        _ => Error,
    }
}

/// The result, if the left operand settles it.
pub(super) fn short_circuit(op: Op, left: &Value) -> Option<Value> {
    match (op, left) {
        (_, Undefined) => None,
        (Op::Elvis, _) => Some(left.clone()),
        (Op::Or | Op::And, _) => match left.truth() {
            Some(b) => (b == (op == Op::Or)).then_some(Bool(b)),
            None => Some(Error),
        },
        _ => None,
    }
}

/// The result, where [`short_circuit`] gave none.
pub(super) fn binary(op: Op, left: &Value, right: &Value) -> Value {
    match (op, left, right) {
        (Op::Elvis, ..) => right.clone(),
        (Op::Is | Op::Isnt, ..) => {
            identical(left, right).map_or(Error, |same| Bool(same == (op == Op::Is)))
        }
        (Op::Or | Op::And, _, Undefined) => Undefined,
        (Op::Or | Op::And, ..) => match right.truth() {
            Some(b) if b != (op == Op::Or) && matches!(left, Undefined) => Undefined,
            truth => truth.map_or(Error, Bool),
        },
        (_, Error, _) | (_, _, Error) => Error,
        (_, Undefined, _) | (_, _, Undefined) => Undefined,
        (Op::Eq | Op::Ne | Op::Lt | Op::Le | Op::Gt | Op::Ge, ..) => compare(op, left, right),
        (Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Rem, ..) => arithmetic(op, left, right),
        (_, &Int(a), &Int(b)) => Int(bitwise(op, a, b)),
        _ => Error,
    }
}

fn identical(left: &Value, right: &Value) -> Option<bool> {
    match (left, right) {
        (Value::List(_), Value::List(_)) | (Value::Ad(_), Value::Ad(_)) => None,
        (Real(a), Real(b)) | (RelTime(a), RelTime(b)) => Some(a == b),
        _ => Some(left == right),
    }
}

fn integer(value: &Value) -> Option<i64> {
    match *value {
        Int(i) => Some(i),
        Bool(b) => Some(b.into()),
        _ => None,
    }
}

/// A number or a boolean, as a real.
pub(super) fn real(value: &Value) -> Option<f64> {
    if let Real(r) = *value { Some(r) } else { integer(value).map(|i| i as f64) }
}

fn compare(op: Op, left: &Value, right: &Value) -> Value {
    let order = match (left, right) {
        (Str(a), Str(b)) if matches!(op, Op::Eq | Op::Ne) => {
            return Bool(a.eq_ignore_ascii_case(b) == (op == Op::Eq));
        }
        (Str(a), Str(b)) => Some(compare_folded(a, b)),
        (Int(a), Int(b)) | (AbsTime(a, _), AbsTime(b, _)) => Some(a.cmp(b)),
        (RelTime(a), RelTime(b)) => a.partial_cmp(b),
        _ => match (real(left), real(right)) {
            (Some(a), Some(b)) => a.partial_cmp(&b),
            _ => return Error,
        },
    };
    Bool(match order {
        None => op == Op::Ne,
        Some(Ordering::Less) => matches!(op, Op::Lt | Op::Le | Op::Ne),
        Some(Ordering::Equal) => matches!(op, Op::Le | Op::Ge | Op::Eq),
        Some(Ordering::Greater) => matches!(op, Op::Gt | Op::Ge | Op::Ne),
    })
}

fn arithmetic(op: Op, left: &Value, right: &Value) -> Value {
    if let (Some(a), Some(b)) = (integer(left), integer(right)) {
        return match op {
            Op::Add => Int(a.wrapping_add(b)),
            Op::Sub => Int(a.wrapping_sub(b)),
            Op::Mul => Int(a.wrapping_mul(b)),
            _ if b == 0 => Error,
            Op::Div => Int(a.saturating_div(b)),
            _ => Int(a.wrapping_rem(b)),
        };
    }
    let (Some(a), Some(b)) = (real(left), real(right)) else {
        return time_arithmetic(op, left, right);
    };
    let result = match op {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a * b,
        Op::Div => a / b,
        _ => return Error,
    };
    // HTCondor lets negative infinity and NaN through.
    if result == f64::INFINITY { Error } else { Real(result) }
}

fn time_arithmetic(op: Op, left: &Value, right: &Value) -> Value {
    match (op, left, right) {
        (Op::Add, &AbsTime(at, zone), &RelTime(by))
        | (Op::Add, &RelTime(by), &AbsTime(at, zone)) => AbsTime(at.wrapping_add(by as i64), zone),
        (Op::Sub, &AbsTime(at, zone), &RelTime(by)) => AbsTime(at.wrapping_sub(by as i64), zone),
        (Op::Sub, &AbsTime(a, _), &AbsTime(b, _)) => RelTime(a.wrapping_sub(b) as f64),
        (Op::Add, RelTime(a), RelTime(b)) => RelTime(a + b),
        (Op::Sub, RelTime(a), RelTime(b)) => RelTime(a - b),
        (Op::Mul, RelTime(span), factor) | (Op::Mul, factor, RelTime(span)) => {
            factor.as_f64().map_or(Error, |factor| RelTime(span * factor))
        }
        (Op::Div, RelTime(span), divisor) => {
            divisor.as_f64().map_or(Error, |divisor| RelTime(span / divisor))
        }
        _ => Error,
    }
}

/// Shifts by a count outside 0..64 give what HTCondor gives on x86-64.
fn bitwise(op: Op, a: i64, b: i64) -> i64 {
    match op {
        Op::BitOr => a | b,
        Op::BitXor => a ^ b,
        Op::BitAnd => a & b,
        Op::Shl => a.wrapping_shl(b as u32),
        _ if a >= 0 => a.wrapping_shr(b as u32),
        Op::Shr => a >> b.clamp(0, 63),
        _ => ((a >> 1) & i64::MAX).wrapping_shr(b.wrapping_sub(1) as u32),
    }
}
