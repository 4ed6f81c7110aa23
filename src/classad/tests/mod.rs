mod bounds;
mod expressions;
mod generate;
mod oracle;
mod reading;
mod reducing;
mod tables;
mod upstream;

use super::{Ad, Expr, Scope};

const NOW: i64 = 1_700_000_000;

/// The value's text, or why it is unknown.
fn show_in(my: &Ad, target: Option<&Ad>, text: &str) -> String {
    let outcome = Scope { my, target, now: NOW }.eval(&Expr::parse(text).unwrap());
    outcome.map_or_else(|reason| format!("unknown: {reason}"), |value| value.to_string())
}

fn show(text: &str) -> String {
    show_in(&Ad::default(), None, text)
}
