//! The built-in functions.

use super::eval::{Context, Outcome};
use super::{Expr, Name, Unknown, Value};

pub(super) fn call(context: &Context, name: Name, args: &[Expr]) -> Outcome {
    Ok(match (name.as_str().to_ascii_lowercase().as_str(), args) {
        ("ifthenelse", [test, yes, no]) => context.choose(test, yes, no)?,
        ("time", []) => Value::Int(context.now()),
        ("isundefined", [a]) => Value::Bool(context.eval(a)? == Value::Undefined),
        _ => return Err(Unknown::because(format_args!("the function {name}() is not known"))),
    })
}
