//! Finds what an expression's value can depend on, without evaluating it.

use rustc_hash::FxHashSet;

use super::expr::Kind;
use super::functions::takes_pattern;
use super::lexer::Escapes;
use super::{Expr, Name, Value, limits, parser};

/// The ad in which a reference is looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Side {
    My,
    Target,
    /// MY if it has the attribute, otherwise TARGET.
    Unscoped,
}

impl Expr {
    /// Every attribute named, once each, in order of appearance. A name that is computed, as in
    /// `eval(strcat(...))`, cannot be found.
    pub fn references(&self) -> Vec<(Side, Name)> {
        let mut seen = FxHashSet::default();
        let mut all = Vec::new();
        self.for_each_reference(|side, name| {
            all.extend(seen.insert((side, name.key())).then_some((side, name)));
        });
        all
    }

    /// As [`Expr::references`], but as often as each is named.
    pub fn for_each_reference(&self, mut visit: impl FnMut(Side, Name)) {
        walk(self, 0, &mut |kind| {
            if let Some((side, name)) = reference(kind) {
                visit(side, name);
            }
        });
    }

    /// How many calls in the expression itself take a pattern.
    pub fn pattern_calls(&self) -> usize {
        let mut calls = 0;
        walk(self, 0, &mut |kind| {
            calls += usize::from(matches!(kind, Kind::Call(name, _) if takes_pattern(name)));
        });
        calls
    }

    /// Whether the expression itself reads the clock. The attributes that it refers to may too.
    pub fn depends_on_time(&self) -> bool {
        let mut found = false;
        walk(self, 0, &mut |kind| found |= reads_clock(kind));
        found
    }
}

pub(super) fn reads_clock(kind: &Kind) -> bool {
    const CLOCKS: [&str; 7] =
        ["time", "currentTime", "dayTime", "absTime", "formatTime", "splitTime", "timeZoneOffset"];
    match kind {
        Kind::Call(name, args) => args.is_empty() && CLOCKS.iter().any(|it| name.is(it)),
        Kind::Attr(name) | Kind::My(name) | Kind::Target(name) | Kind::Absolute(name) => {
            name.is("CurrentTime")
        }
        _ => false,
    }
}

pub(super) fn scope_named(name: &Name) -> Option<Side> {
    if name.is("target") || name.is("other") {
        Some(Side::Target)
    } else {
        ["my", "self", "parent", "root", "toplevel"]
            .iter()
            .any(|word| name.is(word))
            .then_some(Side::My)
    }
}

fn reference(kind: &Kind) -> Option<(Side, Name)> {
    let side = |base: &Expr| match base.without_parens().kind() {
        Kind::Attr(name) => scope_named(name),
        _ => None,
    };
    match kind {
        Kind::Attr(name) => scope_named(name).is_none().then_some((Side::Unscoped, name.clone())),
        Kind::My(name) | Kind::Absolute(name) => Some((Side::My, name.clone())),
        Kind::Target(name) => Some((Side::Target, name.clone())),
        // What a nested ad lacks is looked for in the ad around it.
        Kind::Select(base, name) => Some((side(base).unwrap_or(Side::Unscoped), name.clone())),
        Kind::Index(base, index) => {
            Some((side(base)?, Name::bounded(index.as_literal()?.as_str()?).ok()?))
        }
        _ => None,
    }
}

fn walk(expr: &Expr, depth: usize, visit: &mut dyn FnMut(&Kind)) {
    visit(expr.kind());
    if let Some(inner) = evaluated_text(expr.kind(), depth) {
        walk(&inner, depth + 1, visit);
    }
    expr.kind().for_each_child(|child| walk(child, depth + 1, visit));
}

fn evaluated_text(kind: &Kind, depth: usize) -> Option<Expr> {
    let Kind::Call(name, args) = kind else { return None };
    let Value::Str(text) = args.first().filter(|_| name.is("eval"))?.as_literal()? else {
        return None;
    };
    parser::parse(&text, Escapes::New, limits::MAX_NESTING.saturating_sub(depth)).ok()
}
