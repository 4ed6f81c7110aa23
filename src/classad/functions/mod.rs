//! The table of built-in functions, and how each is called.

mod compile;
mod context;
mod lists;
mod numbers;
mod patterns;
mod string_lists;
mod strings;
mod time;
mod words;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::eval::{Context, Outcome};
use super::expr::Op;
use super::{Expr, Name, Unknown, Value};
use Function::{Elsewhere, Lazy, Pure, Strict};
pub use compile::forget_unused_patterns;
pub(super) use strings::version_order;

/// A function gives an error for the wrong number of arguments, as for the wrong types.
#[derive(Clone, Copy)]
enum Function {
    /// Needs only its arguments' values, and time in proportion to their size.
    Pure(fn(&[Value]) -> Value),
    /// Also needs the time, or accounts for its own work.
    Strict(fn(&Context, &[Value]) -> Outcome),
    /// Evaluates its own arguments.
    Lazy(fn(&Context, &[Expr]) -> Outcome),
    /// Depends on something that only HTCondor's own process has.
    Elsewhere,
}

macro_rules! type_test {
    ($pattern:pat) => {
        Pure(
            |args| {
                if let [value] = args {
                    Value::Bool(matches!(value, $pattern))
                } else {
                    Value::Error
                }
            },
        )
    };
}

const FUNCTIONS: &[(&str, Function)] = &[
    ("isUndefined", type_test!(Value::Undefined)),
    ("isError", type_test!(Value::Error)),
    ("isBoolean", type_test!(Value::Bool(_))),
    ("isInteger", type_test!(Value::Int(_))),
    ("isReal", type_test!(Value::Real(_))),
    ("isString", type_test!(Value::Str(_))),
    ("isList", type_test!(Value::List(_))),
    ("isClassAd", type_test!(Value::Ad(_))),
    ("isAbsTime", type_test!(Value::AbsTime(..))),
    ("isRelTime", type_test!(Value::RelTime(_))),
    ("ifThenElse", Lazy(context::if_then_else)),
    ("eval", Lazy(context::eval)),
    ("unparse", Lazy(context::unparse)),
    ("evalInEachContext", Lazy(context::eval_in_each)),
    ("countMatches", Lazy(context::count_matches)),
    ("debug", Pure(|args| if let [value] = args { value.clone() } else { Value::Error })),
    ("int", Pure(numbers::int)),
    ("real", Pure(numbers::real)),
    ("bool", Pure(numbers::bool)),
    ("floor", Pure(|args| numbers::rounded(args, f64::floor))),
    ("ceil", Pure(|args| numbers::rounded(args, f64::ceil))),
    ("ceiling", Pure(|args| numbers::rounded(args, f64::ceil))),
    ("round", Pure(|args| numbers::rounded(args, f64::round_ties_even))),
    ("pow", Pure(numbers::pow)),
    ("quantize", Pure(numbers::quantize)),
    ("size", Pure(lists::size)),
    ("member", Pure(|args| lists::member(args, Op::Eq))),
    ("identicalMember", Pure(|args| lists::member(args, Op::Is))),
    ("sum", Pure(lists::sum)),
    ("avg", Pure(lists::average)),
    ("min", Pure(|args| lists::extreme(args, Op::Lt))),
    ("max", Pure(|args| lists::extreme(args, Op::Gt))),
    ("anyCompare", Pure(|args| lists::compare_each(args, true))),
    ("allCompare", Pure(|args| lists::compare_each(args, false))),
    ("string", Pure(strings::string)),
    ("strcat", Pure(strings::concatenate)),
    ("join", Strict(strings::join)),
    ("toUpper", Pure(|args| strings::recased(args, str::to_ascii_uppercase))),
    ("toLower", Pure(|args| strings::recased(args, str::to_ascii_lowercase))),
    ("substr", Pure(strings::substring)),
    ("strcmp", Pure(|args| strings::compared(args, |a, b| Value::Int(a.cmp(b) as i64)))),
    (
        "stricmp",
        Pure(|args| {
            strings::compared(args, |a, b| Value::Int(super::name::compare_folded(a, b) as i64))
        }),
    ),
    (
        "versioncmp",
        Pure(|args| strings::compared(args, |a, b| Value::Int(strings::version_order(a, b)))),
    ),
    ("versionLT", Pure(|args| strings::versions(args, Op::Lt))),
    ("versionLE", Pure(|args| strings::versions(args, Op::Le))),
    ("versionEQ", Pure(|args| strings::versions(args, Op::Eq))),
    ("versionGE", Pure(|args| strings::versions(args, Op::Ge))),
    ("versionGT", Pure(|args| strings::versions(args, Op::Gt))),
    ("version_in_range", Pure(strings::version_in_range)),
    ("split", Strict(string_lists::split)),
    ("splitUserName", Pure(|args| string_lists::split_at_sign(args, |whole| (whole, "")))),
    ("splitSlotName", Pure(|args| string_lists::split_at_sign(args, |whole| ("", whole)))),
    ("stringListSize", Pure(string_lists::size)),
    ("stringListSum", Pure(string_lists::sum)),
    ("stringListAvg", Pure(string_lists::average)),
    ("stringListMin", Pure(|args| string_lists::extreme(args, f32::MAX, f64::min))),
    ("stringListMax", Pure(|args| string_lists::extreme(args, f32::MIN_POSITIVE, f64::max))),
    ("stringListMember", Pure(|args| string_lists::member(args, str::eq))),
    ("stringListIMember", Pure(|args| string_lists::member(args, str::eq_ignore_ascii_case))),
    ("stringListSubsetMatch", Pure(|args| string_lists::subset(args, str::to_owned))),
    ("stringListISubsetMatch", Pure(|args| string_lists::subset(args, str::to_ascii_lowercase))),
    ("stringListsIntersect", Pure(string_lists::intersect)),
    ("regexp", Strict(patterns::matches)),
    ("regexpMember", Strict(patterns::member)),
    ("stringList_regexpMember", Strict(patterns::string_list_member)),
    ("regexps", Strict(|context, args| patterns::substitute(context, args, ""))),
    ("replace", Strict(|context, args| patterns::substitute(context, args, "f"))),
    ("replaceAll", Strict(|context, args| patterns::substitute(context, args, "fg"))),
    ("argsToList", Pure(words::args_to_list)),
    ("listToArgs", Pure(words::list_to_args)),
    ("envV1ToV2", Pure(words::environment_from_v1)),
    ("mergeEnvironment", Pure(words::merge_environments)),
    (
        "time",
        Strict(|context, args| {
            Ok(if args.is_empty() { Value::Int(context.now()) } else { Value::Error })
        }),
    ),
    (
        "currentTime",
        Strict(
            |context, args| {
                if args.is_empty() { time::absolute(context, args) } else { Ok(Value::Error) }
            },
        ),
    ),
    ("timeZoneOffset", Strict(|context, args| Ok(time::of_now(context, args, |_, offset| offset)))),
    ("dayTime", Strict(|context, args| Ok(time::of_now(context, args, time::since_midnight)))),
    ("absTime", Strict(time::absolute)),
    ("relTime", Pure(time::relative)),
    ("splitTime", Strict(time::split)),
    ("formatTime", Strict(time::format)),
    ("interval", Pure(time::interval)),
    ("getYear", Pure(|args| time::field(args, Some(|t| t.year().into()), None))),
    ("getMonth", Pure(|args| time::field(args, Some(|t| t.month().into()), None))),
    ("getDayOfYear", Pure(|args| time::field(args, Some(|t| (t.day_of_year() - 1).into()), None))),
    ("getDayOfMonth", Pure(|args| time::field(args, Some(|t| t.day().into()), None))),
    (
        "getDayOfWeek",
        Pure(|args| time::field(args, Some(|t| t.weekday().to_sunday_zero_offset().into()), None)),
    ),
    ("getDays", Pure(|args| time::field(args, None, Some(0)))),
    ("getHours", Pure(|args| time::field(args, Some(|t| t.hour().into()), Some(1)))),
    ("getMinutes", Pure(|args| time::field(args, Some(|t| t.minute().into()), Some(2)))),
    ("getSeconds", Pure(|args| time::field(args, Some(|t| t.second().into()), Some(3)))),
    ("random", Elsewhere),
    ("userMap", Elsewhere),
    ("userHome", Elsewhere),
    // Its answer depends on attributes that a projected ad leaves out.
    ("unresolved", Elsewhere),
];

static BY_NAME: LazyLock<FxHashMap<Name, Function>> = LazyLock::new(|| {
    FUNCTIONS.iter().map(|&(name, function)| (Name::new(name), function)).collect()
});

pub(super) fn call(context: &Context, name: &Name, args: &[Expr]) -> Outcome {
    match BY_NAME.get(name) {
        Some(Lazy(function)) => function(context, args),
        Some(Pure(function)) => with_values(context, args, &|values| Ok(function(values))),
        Some(Strict(function)) => with_values(context, args, &|values| function(context, values)),
        Some(Elsewhere) => Err(refusal(name, "cannot be reproduced outside HTCondor")),
        None => Err(refusal(name, "is not known")),
    }
}

pub(super) fn takes_pattern(name: &Name) -> bool {
    ["regexp", "regexpMember", "stringList_regexpMember", "regexps", "replace", "replaceAll"]
        .iter()
        .any(|function| name.is(function))
}

fn refusal(name: &Name, why: &str) -> Unknown {
    Unknown::because(format_args!("the function {}() {why}", super::lexer::excerpt(name.as_str())))
}

/// Evaluates the arguments, on the stack if they are few, and charges for their size.
fn with_values(
    context: &Context,
    args: &[Expr],
    function: &dyn Fn(&[Value]) -> Outcome,
) -> Outcome {
    let mut few = [const { Value::Undefined }; 3];
    let mut many;
    let values = if args.len() <= few.len() {
        &mut few[..args.len()]
    } else {
        many = vec![Value::Undefined; args.len()];
        &mut many[..]
    };
    for (value, arg) in values.iter_mut().zip(args) {
        *value = context.eval(arg)?;
        context.spend(value.weight())?;
    }
    function(values)
}

/// Error if any argument is one, or else undefined if any is.
fn exceptional(args: &[Value]) -> Option<Value> {
    [Value::Error, Value::Undefined].into_iter().find(|value| args.contains(value))
}

#[cfg(test)]
pub(super) fn reproducible() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.iter().filter(|(_, function)| !matches!(function, Elsewhere)).map(|&(name, _)| name)
}
