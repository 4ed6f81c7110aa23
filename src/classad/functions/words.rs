//! Functions over a job's arguments and environment, in the submit language's two quotings.

use std::collections::BTreeMap;

use crate::classad::Value::{self, Error, Int, List, Str, Undefined};

/// Splits at white space outside single quotes, within which `''` is one quote.
fn split(text: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quoted) = (Vec::new(), None::<String>, false);
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c == '\'' && !(quoted && chars.next_if_eq(&'\'').is_some()) {
            quoted = !quoted;
            word.get_or_insert_default();
        } else if c.is_ascii_whitespace() && !quoted {
            words.extend(word.take());
        } else {
            word.get_or_insert_default().push(c);
        }
    }
    words.extend(word);
    (!quoted).then_some(words)
}

fn quote(word: &str) -> String {
    let special = |byte: &u8| byte.is_ascii_whitespace() || *byte == b'\'';
    let runs = word.as_bytes().chunk_by(|a, b| special(a) == special(b)).map(|run| {
        let text = String::from_utf8_lossy(run);
        if special(&run[0]) { format!("'{}'", text.replace('\'', "''")) } else { text.into_owned() }
    });
    if word.is_empty() { "''".to_owned() } else { runs.collect() }
}

pub fn args_to_list(args: &[Value]) -> Value {
    match args {
        [Str(text)] | [Str(text), Int(2)] => {
            split(text).map_or(Error, |all| all.into_iter().map(Value::from).collect())
        }
        [Str(text), Int(1)] => text.split_ascii_whitespace().map(Value::from).collect(),
        _ => Error,
    }
}

pub fn list_to_args(args: &[Value]) -> Value {
    let plain =
        |word: &str| (!word.contains(|c: char| c.is_ascii_whitespace())).then(|| word.to_owned());
    let words: Option<Vec<String>> = match args {
        [List(items)] | [List(items), Int(2)] => {
            items.iter().map(|item| item.as_str().map(quote)).collect()
        }
        [List(items), Int(1)] => items.iter().map(|item| item.as_str().and_then(plain)).collect(),
        _ => None,
    };
    words.map_or(Error, |words| words.join(" ").into())
}

/// Later settings replace earlier ones.
fn environment<'a>(settings: impl Iterator<Item = &'a str>) -> Value {
    let pairs =
        settings.map(|setting| setting.split_once('=').filter(|(name, _)| !name.is_empty()));
    let Some(pairs) = pairs.collect::<Option<BTreeMap<_, _>>>() else { return Error };
    pairs
        .iter()
        .map(|(name, value)| quote(&format!("{name}={value}")))
        .collect::<Vec<_>>()
        .join(" ")
        .into()
}

pub fn environment_from_v1(args: &[Value]) -> Value {
    match args {
        [Undefined] => Undefined,
        [Str(text)] => environment(
            text.split([';', '\n']).map(str::trim_ascii_start).filter(|s| !s.is_empty()),
        ),
        _ => Error,
    }
}

pub fn merge_environments(args: &[Value]) -> Value {
    let lists = args.iter().filter(|arg| **arg != Undefined).map(|arg| split(arg.as_str()?));
    lists
        .collect::<Option<Vec<_>>>()
        .map_or(Error, |lists| environment(lists.iter().flatten().map(String::as_str)))
}
