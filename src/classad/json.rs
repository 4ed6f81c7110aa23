//! HTCondor's JSON encoding of expressions, in both directions.

use std::sync::Arc;

use serde_json::Value as Json;

use super::expr::Kind;
use super::{Ad, Expr, Name, Value};

pub(super) const OPEN: &str = "/Expr(";
const CLOSE: &str = ")/";

/// The member in which the REST service puts each ad.
pub(super) const WRAPPER: &str = "classad";

impl Ad {
    /// The ad as `condor_status -json` prints it, with its attributes sorted.
    pub fn to_json(&self) -> Json {
        let member = |(name, expr): (&Name, &Expr)| match expr.kind() {
            Kind::Ad(_) if name.as_str() == WRAPPER => (name.to_string(), as_text(expr)),
            _ => (name.to_string(), encode(expr)),
        };
        Json::Object(self.sorted().into_iter().map(member).collect())
    }
}

fn encode(expr: &Expr) -> Json {
    match expr.kind() {
        Kind::Literal(value) => encode_literal(value),
        Kind::List(items) => items.iter().map(encode).collect(),
        Kind::Ad(ad) => ad.to_json(),
        _ => as_text(expr),
    }
}

fn as_text(expr: &Expr) -> Json {
    format!("{OPEN}{expr}{CLOSE}").into()
}

fn encode_literal(value: &Value) -> Json {
    match value {
        Value::Undefined => Json::Null,
        Value::Bool(b) => (*b).into(),
        Value::Int(i) => (*i).into(),
        Value::Real(r) if r.is_finite() => (*r).into(),
        Value::Str(text) if !text.starts_with(OPEN) => (**text).into(),
        Value::List(items) => items.iter().map(encode_literal).collect(),
        _ => format!("{OPEN}{value}{CLOSE}").into(),
    }
}

pub(super) fn decode(json: &Json) -> Result<Expr, String> {
    Ok(match json {
        Json::Null => Value::Undefined.into(),
        Json::Bool(b) => (*b).into(),
        Json::Number(n) => {
            n.as_i64().map_or_else(|| n.as_f64().unwrap_or(f64::NAN).into(), Expr::from)
        }
        Json::String(text) => {
            match text.strip_prefix(OPEN).and_then(|text| text.strip_suffix(CLOSE)) {
                Some(text) => {
                    Expr::parse(text).unwrap_or_else(|error| Expr::unparsed(text, &error))
                }
                None => text.as_str().into(),
            }
        }
        Json::Array(items) => Expr::list(items.iter().map(decode).collect::<Result<_, _>>()?),
        Json::Object(members) => {
            let attributes =
                members.iter().map(|(name, value)| Ok((Name::bounded(name)?, decode(value)?)));
            Expr::new(Kind::Ad(Arc::new(attributes.collect::<Result<_, String>>()?)))
        }
    })
}
