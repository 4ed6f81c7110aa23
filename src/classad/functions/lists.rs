//! Functions over lists.

use crate::classad::Value::{self, Bool, Error, Int, List, Real, Str, Undefined};
use crate::classad::expr::Op;
use crate::classad::operators::{self, binary};

pub fn size(args: &[Value]) -> Value {
    match args {
        [Undefined] => Undefined,
        [Str(text)] => Int(text.len() as i64),
        [List(items)] => Int(items.len() as i64),
        [Value::Ad(record)] => Int(record.ad.attributes().count() as i64),
        _ => Error,
    }
}

pub fn member(args: &[Value], equal: Op) -> Value {
    match (args, equal) {
        ([_, Undefined], _) | ([Undefined, _], Op::Eq) => Undefined,
        ([List(_) | Value::Ad(_), _], _) | ([Error, _], Op::Eq) => Error,
        ([wanted, List(items)], _) => {
            Bool(items.iter().any(|item| binary(equal, item, wanted).is_true()))
        }
        _ => Error,
    }
}

/// A list's numbers without its undefined items, or the result if the argument is anything else.
fn numbers(args: &[Value]) -> Result<impl Iterator<Item = Value> + Clone, Value> {
    match args {
        [Undefined] => Err(Undefined),
        [List(items)]
            if items.iter().all(|item| *item == Undefined || operators::real(item).is_some()) =>
        {
            Ok(items.iter().filter(|item| **item != Undefined).cloned())
        }
        _ => Err(Error),
    }
}

pub fn sum(args: &[Value]) -> Value {
    numbers(args).map_or_else(
        |other| other,
        |all| all.reduce(|a, b| binary(Op::Add, &a, &b)).unwrap_or(Int(0)),
    )
}

pub fn average(args: &[Value]) -> Value {
    match numbers(args).map(Iterator::count) {
        Ok(count @ 1..) => binary(Op::Div, &sum(args), &Real(count as f64)),
        _ => sum(args),
    }
}

pub fn extreme(args: &[Value], beats: Op) -> Value {
    let better = |best: Value, next: Value| {
        // The winner takes the type that the two would have as a sum.
        let zero =
            if matches!((&best, &next), (Real(_), _) | (_, Real(_))) { Real(-0.0) } else { Int(0) };
        binary(Op::Add, if binary(beats, &next, &best).is_true() { &next } else { &best }, &zero)
    };
    numbers(args).map_or_else(|other| other, |all| all.reduce(better).unwrap_or(Undefined))
}

/// Stops at the first comparison that gives `decisive`: true for "any", false for "all".
pub fn compare_each(args: &[Value], decisive: bool) -> Value {
    let [symbol, list, other] = args else { return Error };
    let op = match symbol.as_str() {
        Some("is") => Some(Op::Is),
        Some("isnt") => Some(Op::Isnt),
        text => [Op::Lt, Op::Le, Op::Eq, Op::Ne, Op::Ge, Op::Gt]
            .into_iter()
            .find(|op| Some(op.symbol()) == text),
    };
    match (symbol, op, list) {
        (Undefined, ..) | (_, Some(_), Undefined) => Undefined,
        (_, Some(op), List(items)) => {
            match items
                .iter()
                .map(|item| binary(op, item, other))
                .find(|result| *result != Bool(!decisive))
            {
                None => Bool(!decisive),
                Some(Undefined) => Bool(false),
                Some(result) => result,
            }
        }
        _ => Error,
    }
}
