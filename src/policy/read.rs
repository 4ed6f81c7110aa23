//! From a file to a checked [`Policy`]: its syntax, its format, and its keys.

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value as Json;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::error::{Mistake, PolicyError, quoted, suggest};
use super::file::{FORMAT, File, schema};
use super::{Policy, control, groups, rules};
use crate::input;

/// Room for tens of thousands of node names. A larger file is a dump given by mistake.
const MAX_BYTES: usize = 4 << 20;

pub fn load(path: &Path) -> Result<Policy, PolicyError> {
    parse(&read_text(path, "policy")?, &input::label(path))
}

/// A file that people write. `kind` is what messages call it.
pub fn read_text(path: &Path, kind: &str) -> Result<String, PolicyError> {
    let name = input::label(path);
    let mut bytes = Vec::new();
    input::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| PolicyError(format!("cannot read the {kind} {name}: {error}")))?;
    if bytes.len() > MAX_BYTES {
        let most = MAX_BYTES >> 20;
        return Err(PolicyError(format!("{name} is over {most} MB, too large to be a {kind}")));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// `name` is what messages call the text.
pub fn parse(text: &str, name: &str) -> Result<Policy, PolicyError> {
    // TOML refuses the bare carriage returns with which some editors end lines.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    read(&text).map_err(|mistake| mistake.shown_in(&text, name))
}

fn read(text: &str) -> Result<Policy, Mistake> {
    let syntax = |error| syntax_mistake(&error, text);
    let table = DeTable::parse(text).map_err(syntax)?;
    check_format(table.get_ref())?;
    let schema = schema().to_value();
    check_keys(table.get_ref(), &schema, &schema)?;
    let file = File::deserialize(Deserializer::from(table)).map_err(syntax)?;
    let (control, groups) = (control::read(&file.control)?, groups::read(&file, text)?);
    Ok(Policy { control, groups, rules: rules::read(&file.rule, text)? })
}

fn syntax_mistake(error: &toml::de::Error, text: &str) -> Mistake {
    let span = error.span().unwrap_or_default();
    let before = text.get(..span.start).unwrap_or_default();
    let start = before.rfind('\n').map_or(0, |at| at + 1);
    let line = text[start..].lines().next().unwrap_or_default().trim();
    let help = match line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
        _ if error.message().contains("duplicate") => "each key and each [table] may appear once",
        _ if line.contains(['“', '”', '‘', '’']) => "use straight quotes: \" or '",
        _ if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) => {
            "this line has a no-break space or the like, as pasted text often does; retype its spaces"
        }
        Some(("match", _)) => {
            "put the whole expression in single quotes: match = 'OpSys == \"LINUX\"'"
        }
        Some((_, value)) if value.starts_with(char::is_alphanumeric) => {
            "put anything but a plain number in quotes: \"6GB\", \"30s\", \"10%\", \"static\""
        }
        _ => "a policy is TOML, with `key = value` lines; `slotwright init` writes one",
    };
    Mistake::new(span, error.message(), help)
}

/// Comes first, since a newer format may have keys that are unknown here.
fn check_format(table: &DeTable) -> Result<(), Mistake> {
    let Some(format) = table.get("format") else { return Ok(()) };
    let number = match format.get_ref() {
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok(),
        DeValue::String(text) => text.parse().ok(),
        _ => None,
    };
    match number {
        Some(1..=FORMAT) => Ok(()),
        Some(newer) if newer > FORMAT => Err(Mistake::new(
            format.span(),
            format!("this policy has format {newer}, and this Slotwright reads up to {FORMAT}"),
            "upgrade Slotwright, or write the policy again with `slotwright init`",
        )),
        _ => Err(Mistake::new(format.span(), "unknown format", format!("write format = {FORMAT}"))),
    }
}

/// Checks that `table` has only the keys that `schema` knows, and lists and tables where it should.
fn check_keys(table: &DeTable, schema: &Json, root: &Json) -> Result<(), Mistake> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    for (key, value) in entries {
        let name: &str = key.get_ref();
        let Some(rule) = schema["properties"].get(name) else {
            let help = help_for_key(name, schema, root);
            return Err(Mistake::new(key.span(), format!("unknown key {}", quoted(name)), help));
        };
        let wrong = |help: String| {
            let message = format!("`{name}` cannot be a single {}", value.get_ref().type_str());
            Mistake::new(key.span(), message, help)
        };
        let each = |value: &Spanned<DeValue>, rule: &Json| match value.get_ref() {
            DeValue::Table(table) => check_keys(table, rule, root),
            _ => Err(wrong(format!("start it with the line {}", header(name, root)))),
        };
        match value.get_ref() {
            _ if rule.get("properties").is_some() => each(value, rule)?,
            DeValue::Array(items) if rule["items"].get("properties").is_some() => {
                items.iter().try_for_each(|item| each(item, &rule["items"]))?;
            }
            _ if rule["items"].get("properties").is_some() => {
                return Err(wrong(format!("start each with the line [[{name}]]")));
            }
            other if rule.get("items").is_some() && !other.is_array() => {
                return Err(wrong(format!("write a list: {name} = [\"slim\", \"fat\"]")));
            }
            other if rule.get("additionalProperties").is_some() && !other.is_table() => {
                return Err(wrong(format!("write a count for each type: {name} = {{ slim = 4 }}")));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The keys of a table, or of each table in a list.
fn keys(schema: &Json) -> impl Iterator<Item = &str> {
    let keys = schema.get("items").unwrap_or(schema)["properties"].as_object();
    keys.into_iter().flat_map(|keys| keys.keys().map(String::as_str))
}

fn header(name: &str, root: &Json) -> String {
    if root["properties"][name].get("items").is_some() {
        format!("[[{name}]]")
    } else {
        format!("[{name}]")
    }
}

fn help_for_key(key: &str, schema: &Json, root: &Json) -> String {
    let holds_it = |table: &&str| keys(&root["properties"][table]).any(|known| known == key);
    if let Some(table) = keys(root).find(holds_it) {
        return format!("`{key}` belongs under {}", header(table, root));
    }
    let meant = match key.to_lowercase().as_str() {
        "format" if key == "format" => return "`format` belongs above the first table".to_owned(),
        "cores" => "cpus",
        "ram" => "memory",
        "constraint" | "requirements" => "match",
        _ => key,
    };
    suggest(meant, keys(schema))
}
