//! Functions that decide whether, and where, their arguments are evaluated.

use super::strings::text;
use crate::classad::eval::{Context, Outcome};
use crate::classad::expr::Kind;
use crate::classad::lexer::Escapes;
use crate::classad::print::unparsed;
use crate::classad::{Expr, Unknown, Value, limits, parser};

pub fn if_then_else(context: &Context, args: &[Expr]) -> Outcome {
    if let [test, yes, no] = args { context.choose(test, yes, no) } else { Ok(Value::Error) }
}

pub fn eval(context: &Context, args: &[Expr]) -> Outcome {
    let [source] = args else { return Ok(Value::Error) };
    context
        .eval(source)
        .and_then(|source| parse(context, &source))
        .and_then(|expr| context.eval(&expr))
}

fn parse(context: &Context, source: &Value) -> Result<Expr, Unknown> {
    let Ok(source) = text(source) else { return Ok(Value::Error.into()) };
    context.spend(source.len())?;
    // The parser shares the stack with the evaluation that is under way.
    let nesting = limits::MAX_NESTING * context.room() / limits::MAX_EVAL_DEPTH;
    match parser::parse(&source, Escapes::New, nesting) {
        Ok(expr) => Ok(expr),
        Err(error) if error.is_limit() => Err(Unknown::because(format_args!("in eval(): {error}"))),
        Err(_) => Ok(Value::Error.into()),
    }
}

pub fn unparse(context: &Context, args: &[Expr]) -> Outcome {
    let [reference] = args else { return Ok(Value::Error) };
    let source = match reference.kind() {
        Kind::Attr(name) => {
            context.here().and_then(|ad| ad.get(name)).map(|expr| unparsed(|out| out.expr(expr)))
        }
        Kind::My(_) | Kind::Target(_) | Kind::Absolute(_) | Kind::Select(..) => None,
        _ => return Ok(Value::Error),
    };
    let source = Value::from(source.unwrap_or_default());
    context.spend(source.weight()).map(|()| source)
}

pub fn eval_in_each(context: &Context, args: &[Expr]) -> Outcome {
    let [expr, ads] = args else { return Ok(Value::Error) };
    let (expr, ads) = context.resolve(expr, ads)?;
    let Value::List(ads) = &ads else { return Ok(undefined_or_error(&ads)) };
    let results = ads.iter().map(|ad| match ad {
        Value::Ad(record) => context.eval_in(record, expr),
        other => Ok(undefined_or_error(other)),
    });
    context.list(results, None)
}

fn undefined_or_error(value: &Value) -> Value {
    if matches!(value, Value::Undefined) { Value::Undefined } else { Value::Error }
}

pub fn count_matches(context: &Context, args: &[Expr]) -> Outcome {
    eval_in_each(context, args).map(|results| match results {
        Value::List(results) => {
            Value::Int(results.iter().filter(|result| result.is_true()).count() as i64)
        }
        Value::Undefined => Value::Int(0),
        _ => Value::Error,
    })
}
