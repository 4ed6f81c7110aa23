//! Checks the `[[rule]]` tables.

use std::sync::Arc;

use toml::Spanned;

use super::error::{Mistake, quoted};
use super::file::{Field, RuleTable};
use super::groups::{expression, required};
use crate::pool::Rule;

/// Each is evaluated for each kind of job in each poll.
const MAX_RULES: usize = 100;

/// Further apart than this, the lighter jobs' values would be lost in the solver's rounding.
pub const MAX_WEIGHT: f64 = 1000.0;

/// `text` is the whole file.
pub fn read(tables: &[Spanned<RuleTable>], text: &str) -> Result<Vec<Arc<Rule>>, Mistake> {
    if let Some(extra) = tables.get(MAX_RULES) {
        let message = format!("there are more than {MAX_RULES} rules");
        return Err(Mistake::new(extra.span(), message, "join those of one weight with ||"));
    }
    let rule = |(table, number): (&Spanned<RuleTable>, usize)| {
        let keys = table.get_ref();
        let field = required(table, &keys.matches, "match", "'AcctGroup == \"cms\"'")?;
        let matches = expression(field, text, ("job", "condor_q", "Owner == \"alice\""))?;
        let weight = keys.weight.as_ref().map_or(Ok(1.0), weight)?;
        Ok(Arc::new(Rule { number, matches, weight }))
    };
    tables.iter().zip(1..).map(rule).collect()
}

fn weight(field: &Field) -> Result<f64, Mistake> {
    let is_valid = |it: &f64| *it == 0.0 || (1.0 / MAX_WEIGHT..=MAX_WEIGHT).contains(it);
    let parse = |text: &str| {
        let weight = text.trim().parse().ok().filter(is_valid);
        weight.map(f64::abs).ok_or_else(|| format!("`weight` cannot be {}", quoted(text)))
    };
    let least = 1.0 / MAX_WEIGHT;
    field.read(parse, &format!("write a number from {least} to {MAX_WEIGHT}, or 0 for no room"))
}
