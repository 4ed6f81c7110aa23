//! A daemon's settings, as `condor_config_val` prints them with `-dump` or `-verbose`.

use std::collections::BTreeMap;

use crate::classad::{Ad, Expr, Scope, Value};

/// By name in upper case.
#[derive(Debug, Default)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    /// A setting that has `daemon` and a dot before its name replaces the one without.
    pub fn parse(printed: &[u8], daemon: &str) -> Self {
        let printed = String::from_utf8_lossy(printed);
        let (mut all, mut own) = (BTreeMap::new(), BTreeMap::new());
        let mut lines = printed.lines();
        while let Some(line) = lines.next() {
            let pair = line.split_once('=').filter(|_| !line.trim_start().starts_with('#'));
            let Some((name, value)) = pair else { continue };
            let (name, value) = match name.strip_suffix('@') {
                Some(name) => {
                    let end = format!("@{value}");
                    (name, lines.by_ref().take_while(|it| *it != end).collect::<Vec<_>>().join(" "))
                }
                None => (name, value.to_owned()),
            };
            let (name, value) = (name.trim().to_uppercase(), value.trim().to_owned());
            match name.strip_prefix(daemon).and_then(|rest| rest.strip_prefix('.')) {
                Some(name) => own.insert(name.to_owned(), value),
                None => all.insert(name, value),
            };
        }
        all.append(&mut own);
        Self(all)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(&name.to_uppercase()).map(String::as_str)
    }

    /// `None` unless the setting is an expression that reads no attribute.
    pub fn constant(&self, name: &str) -> Option<Value> {
        constant(&Expr::parse(self.text(name)?).ok()?)
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.constant(name)?.as_f64()
    }

    /// Whether the setting is there, and is false whatever the ads that it is tested on.
    pub fn is_off(&self, name: &str) -> bool {
        let clauses = self.text(name).and_then(|text| Expr::parse(text).ok());
        let clauses = clauses.map(|expr| expr.conjuncts()).unwrap_or_default();
        clauses.iter().filter_map(constant).any(|value| !value.is_true())
    }
}

/// The value of an expression that reads neither an attribute nor the clock.
pub fn constant(expr: &Expr) -> Option<Value> {
    let scope = Scope { my: &Ad::default(), target: None, now: 0 };
    let fixed = || expr.references().is_empty() && !expr.depends_on_time();
    expr.as_literal().or_else(|| fixed().then(|| scope.eval(expr).ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemons_own_setting_wins_and_a_value_may_have_many_lines() {
        let printed =
            "# A = 1\nSCHEDD.A = 100/5\nA = 3\n # raw: B = 2\nB @=end\n x &&\n y\n@end\nC =";
        let config = Config::parse(printed.as_bytes(), "SCHEDD");
        assert_eq!(config.number("a"), Some(20.0));
        assert_eq!([config.text("B"), config.text("C")], [Some("x &&  y"), Some("")]);
    }

    #[test]
    fn a_setting_is_off_only_if_no_ad_can_make_it_true() {
        let is_off = |text: &str| Config::parse(format!("A = {text}").as_bytes(), "").is_off("A");
        assert!(["False", "0", "(false)", "x && FALSE", "undefined"].into_iter().all(is_off));
        assert!(!["", "true", "x", "false || x", "time() < 0", "(("].into_iter().any(is_off));
    }
}
