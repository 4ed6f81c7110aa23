//! Keeps comparisons of strings by order true to the old names.
//!
//! No choice of new words could keep every order, since `n9` is after `n10` as text and before it
//! as a version. So where the new words would change an answer, each operand gives way to its rank
//! among the values that the dump has for the operands.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::classad::{Collation, Expr, quote};

/// The strings that an operand comes to.
pub type Values = Arc<BTreeSet<Arc<str>>>;

/// Replaces `operands`, whose `values` these are, unless `rename` keeps their order. The new ones
/// still have the old names.
pub fn keep(
    collation: Collation,
    operands: &mut [Expr],
    values: &[Values],
    mut rename: impl FnMut(&str) -> String,
) {
    let all = values.iter().enumerate().flat_map(|(at, all)| all.iter().map(move |it| (at, &**it)));
    let mut all = Vec::from_iter(all);
    all.sort_by(|a, b| collation.compare(a.1, b.1));
    let stays = |pair: &[(usize, &str)]| {
        let (a, b) = (pair[0].1, pair[1].1);
        collation.compare(a, b) == collation.compare(&rename(a), &rename(b))
    };
    if all.windows(2).all(stays) {
        return;
    }

    // Neighbours that only one operand has are never compared with each other, and share a rank.
    let mut ranks = vec![BTreeMap::<usize, Vec<String>>::new(); operands.len()];
    let (mut rank, mut sole_before) = (0, None);
    for equals in all.chunk_by(|a, b| collation.compare(a.1, b.1).is_eq()) {
        let sole = Some(equals[0].0).filter(|first| equals.iter().all(|it| it.0 == *first));
        rank += usize::from(sole.is_none() || sole != sole_before);
        sole_before = sole;
        for (at, value) in equals {
            ranks[*at].entry(rank).or_default().push(quote(value));
        }
    }
    // Numbers of one length are in the same order by every collation. The `#` keeps one from being
    // taken for a user's name.
    let base = 10_usize.pow(rank.ilog10() + 1);
    for (operand, ranks) in operands.iter_mut().zip(ranks) {
        let text = match ranks.first_key_value() {
            Some((rank, _)) if operand.is_literal() => format!("\"#{}\"", base + rank),
            _ => {
                let term = |(rank, values): (&usize, &Vec<String>)| {
                    let is_one = format!("identicalMember({operand}, {{{}}})", values.join(", "));
                    format!(" + ifThenElse({is_one}, {rank}, 0)")
                };
                let sum: String = ranks.iter().map(term).collect();
                format!("ifThenElse(isString({operand}), strcat(\"#\", {base}{sum}), {operand})")
            }
        };
        // One that is now too large stays as it was, and the check after renaming tells of it.
        *operand = Expr::parse(&text).unwrap_or_else(|_| operand.clone());
    }
}
