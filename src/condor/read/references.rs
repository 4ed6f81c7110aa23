//! Finds the part of an ad that matching can read, and tells when two such parts match alike.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::classad::{Ad, Expr, Key, Meter, Name, Scope, Side, Value};
use crate::pool::profile::REQUIRE_GPUS;
use crate::units::Time;

pub type Names = BTreeSet<Name>;

/// Steps for the clauses of one ad that read nothing of the other. A long policy takes a thousand.
pub const MAX_DIGEST_STEPS: usize = 20_000;

/// The same in every process, unlike the hashes of the maps.
pub fn stable_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What is known of an expression without evaluating it.
pub struct Facts {
    pub references: Vec<(Side, Name)>,
    /// How often each of those is named.
    pub times: Vec<usize>,
    pub pattern_calls: usize,
    /// It builds an attribute's name as it runs, so `references` is not all that it reads.
    pub computes_names: bool,
    clock: bool,
    hash: u64,
}

/// What an ad's part in a match comes to.
#[derive(Default)]
pub struct Digest {
    /// Equal for ads that match alike.
    pub hash: u64,
    /// What it may read in the other ad.
    pub asks: Names,
}

/// Studies each distinct expression once.
#[derive(Default)]
pub struct ReferenceCache {
    facts: FxHashMap<Expr, Rc<Facts>>,
    seen: FxHashSet<Key>,
}

impl ReferenceCache {
    pub fn facts(&mut self, expr: &Expr) -> Rc<Facts> {
        if let Some(facts) = self.facts.get(expr) {
            return facts.clone();
        }
        let text = expr.to_string();
        let (mut references, mut times, mut places) =
            (Vec::new(), Vec::new(), FxHashMap::default());
        expr.for_each_reference(|side, name| {
            if !name.is("CurrentTime") {
                let place = *places.entry((side, name.key())).or_insert(references.len());
                if place == references.len() {
                    references.push((side, name));
                    times.push(0);
                }
                times[place] += 1;
            }
        });
        let facts = Rc::new(Facts {
            references,
            times,
            pattern_calls: expr.pattern_calls(),
            computes_names: !expr.is_literal() && computes_names(&text),
            clock: expr.depends_on_time(),
            hash: stable_hash(text),
        });
        self.facts.insert(expr.clone(), facts.clone());
        facts
    }

    /// Fills `found` with `roots` and whatever they refer to in the same ad, as far as `get` has
    /// them. Returns false if an expression computes a name, so that some may be missing.
    pub fn gather(
        &mut self,
        get: impl Fn(&Name) -> Option<Expr>,
        roots: &[Name],
        found: &mut Vec<(Name, Expr)>,
    ) -> bool {
        found.clear();
        self.seen.clear();
        // This runs for every ad, so a name is neither noted nor cloned unless the ad has it.
        let add = |name: &Name, seen: &mut FxHashSet<Key>, found: &mut Vec<_>| {
            if let Some(expr) = get(name).filter(|_| seen.insert(name.key())) {
                found.push((name.clone(), expr));
            }
        };
        roots.iter().for_each(|root| add(root, &mut self.seen, found));
        let (mut complete, mut next) = (true, 0);
        while let Some((_, expr)) = found.get(next) {
            next += 1;
            if !expr.is_literal() {
                let facts = self.facts(expr);
                complete &= !facts.computes_names;
                let own = facts.references.iter().filter(|(side, _)| *side != Side::Target);
                own.for_each(|(_, name)| add(name, &mut self.seen, found));
            }
        }
        complete
    }

    /// Digests `roots` and what they refer to. A clause that reads nothing of the other ad counts
    /// by its value alone. When `meter` runs out, the other clauses count by their text.
    pub fn digest(&mut self, ad: &Ad, roots: &[Name], now: Time, meter: &Meter) -> Digest {
        let mut digest = Digest::default();
        let mut parts = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending = roots.to_vec();
        while let Some(name) = pending.pop() {
            let Some(expr) = ad.get(&name).filter(|_| seen.insert(name.key())) else { continue };
            let mut clauses = Vec::new();
            // It is evaluated in each GPU's ad, whose properties come before the job's attributes.
            let is_of_gpus = name == *REQUIRE_GPUS;
            for clause in expr.conjuncts() {
                let settled = (!is_of_gpus).then(|| self.settled(&clause, ad, now, meter));
                let clause = settled.flatten().unwrap_or(clause);
                let facts = self.facts(&clause);
                clauses.push(facts.hash);
                for (side, name) in &facts.references {
                    let is_own = *side != Side::Target && ad.get(name).is_some();
                    pending.extend(is_own.then(|| name.clone()));
                    if is_of_gpus || (!is_own && *side != Side::My) {
                        digest.asks.insert(name.clone());
                    }
                }
            }
            parts.push(stable_hash((name.as_str().to_ascii_lowercase(), clauses)));
        }
        parts.sort_unstable();
        Digest { hash: stable_hash(parts), ..digest }
    }

    /// The value of `clause`, if that is the same in every match.
    fn settled(&mut self, clause: &Expr, ad: &Ad, now: Time, meter: &Meter) -> Option<Expr> {
        if clause.is_literal() {
            return None;
        }
        let mut clock = false;
        let mut seen = FxHashSet::default();
        let mut pending = vec![clause];
        while let Some(expr) = pending.pop() {
            let facts = self.facts(expr);
            clock |= facts.clock;
            if facts.computes_names || !meter.spend(facts.references.len()) {
                return None;
            }
            for (side, name) in &facts.references {
                match (side, ad.get(name)) {
                    (Side::Target, _) | (Side::Unscoped, None) => return None,
                    (_, own) => pending.extend(own.filter(|_| seen.insert(name.key()))),
                }
            }
        }
        let value = Scope { my: ad, target: None, now: now.0 }.eval_within(clause, meter).ok()?;
        match value {
            Value::Bool(_) => Some(value.into()),
            // A nested ad reads its surroundings later, and an age would change the hash each second.
            Value::Ad(_) | Value::List(_) => None,
            _ => (!clock).then(|| value.into()),
        }
    }
}

/// Whether printed text calls `eval` on anything but a string written out.
fn computes_names(text: &str) -> bool {
    text.to_ascii_lowercase().split("eval(").skip(1).any(|rest| !rest.starts_with('"'))
}
