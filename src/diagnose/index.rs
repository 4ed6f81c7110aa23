//! Finds the few profiles that a clause such as `Machine == "n7"` leaves, without trying them all.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::classad::{Ad, Expr, Name, Side};
use crate::pool::ProfileId;

/// Each takes memory for every profile. A pool's jobs test a dozen in this way.
const MAX_INDEXED_NAMES: usize = 64;

/// Clauses of one job that are looked up. Each may need an index of its own.
const MAX_PINS: usize = 8;

#[derive(Default)]
pub(super) struct Index(FxHashMap<Name, Values>);

#[derive(Default)]
struct Values {
    /// In lower case, since `==` ignores it.
    by_text: FxHashMap<String, Vec<ProfileId>>,
    /// Those in which it is not a plain string, and so may turn out to be anything.
    others: Vec<ProfileId>,
}

pub(super) struct Narrowed<'a> {
    pub clause: &'a Expr,
    /// Sorted. The clause is false for every other.
    pub profiles: Vec<ProfileId>,
}

impl Index {
    /// By the job's clause that leaves the fewest, if it has any of that form.
    pub fn narrow<'a>(
        &mut self,
        job: &Ad,
        clauses: &'a [Expr],
        profiles: &[Arc<Ad>],
    ) -> Option<Narrowed<'a>> {
        let pins = clauses.iter().filter_map(|clause| Some((clause, clause.pins()?)));
        let pins =
            pins.filter(|(_, (side, name, _))| *side == Side::Target || job.get(name).is_none());
        let pins: Vec<_> = pins
            .map(|(clause, (_, name, text))| (clause, name, text.to_ascii_lowercase()))
            .take(MAX_PINS)
            .collect();
        if self.0.len() > MAX_INDEXED_NAMES {
            self.0.clear();
        }
        for (_, name, _) in &pins {
            self.0.entry(name.clone()).or_insert_with(|| Values::of(name, profiles));
        }
        let left = pins.iter().map(|(clause, name, text)| {
            let values = &self.0[name];
            (*clause, [values.by_text.get(text).map_or(&[][..], Vec::as_slice), &values.others])
        });
        let (clause, parts) = left.min_by_key(|(_, [equal, others])| equal.len() + others.len())?;
        let mut profiles = parts.concat();
        profiles.sort_unstable();
        Some(Narrowed { clause, profiles })
    }
}

impl Values {
    fn of(name: &Name, profiles: &[Arc<Ad>]) -> Self {
        let mut values = Self::default();
        for (profile, ad) in profiles.iter().enumerate() {
            let value = ad.get(name).and_then(Expr::as_literal);
            match value.as_ref().and_then(|value| value.as_str()) {
                Some(text) => {
                    values.by_text.entry(text.to_ascii_lowercase()).or_default().push(profile)
                }
                None => values.others.push(profile),
            }
        }
        values
    }
}
