//! Reads the assignments in HTCondor's config text, and expands their macros.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Hardware;
use crate::classad::{Ad, Expr, Scope, Value};
use crate::policy::{Mistake, PolicyError, quoted};

/// Bounds on one value's expansion. Only macros that loop or multiply come near them.
const MAX_MACROS: usize = 1000;
const MAX_BYTES: usize = 1 << 16;

const ASK_CONDOR: &str = "let HTCondor work it out: on a node, run \
     `condor_config_val -dump -expand SLOT > slots.conf`, and import that";

/// Files read in order, as HTCondor reads them: the last assignment wins.
#[derive(Default)]
pub struct Config {
    /// Each file's name and text.
    files: Vec<(String, String)>,
    /// By upper-case name.
    knobs: BTreeMap<String, Knob>,
}

pub struct Knob {
    value: String,
    file: usize,
    span: Range<usize>,
    /// It is set inside an `if`, whose outcome only the node knows.
    conditional: bool,
}

impl Config {
    pub fn add(&mut self, name: &str, text: &str) -> Result<(), PolicyError> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let file = self.files.len();
        let mut offset = 0;
        let mut lines = text.split('\n').map(|line| {
            let span = offset..offset + line.len();
            offset = span.end + 1;
            (line.trim(), span)
        });
        let mut depth = 0usize;
        while let Some((first, span)) = lines.find(|(line, _)| !line.starts_with('#')) {
            let mut line = first.to_owned();
            while line.ends_with('\\') {
                line.pop();
                line.extend(lines.find(|(line, _)| !line.starts_with('#')).map(|(line, _)| line));
            }
            let end = line.find(|c: char| !(c.is_ascii_alphanumeric() || "_.".contains(c)));
            let (word, rest) = line.split_at(end.unwrap_or(line.len()));
            let (word, rest) = (word.to_uppercase(), rest.trim_start());
            let mut set = |name: &str, value: &str| {
                let knob =
                    Knob { value: value.into(), file, span: span.clone(), conditional: depth > 0 };
                self.set(name, knob);
            };
            if let Some(tag) = rest.strip_prefix("@=") {
                let last = format!("@{}", tag.trim());
                let body: Vec<_> =
                    lines.by_ref().map(|(line, _)| line).take_while(|line| *line != last).collect();
                set(&word, &(body.join("\n") + "\n"));
            } else if word == "INCLUDE" {
                tracing::warn!("{name}: `include` is not followed; import that file too");
            } else if let Some(value) = rest.strip_prefix(['=', ':']) {
                // A `#` has no meaning within a line, but the startd stops reading an amount there.
                set(&word, value.split(" #").next().unwrap_or(value).trim());
            } else if word == "USE" {
                if let Some((number, share)) = partitionable_template(rest) {
                    set(&format!("SLOT_TYPE_{number}"), &share);
                    set(&format!("SLOT_TYPE_{number}_PARTITIONABLE"), "true");
                    set(&format!("NUM_SLOTS_TYPE_{number}"), "1");
                }
            } else if word == "IF" {
                depth += 1;
            } else if word == "ENDIF" {
                depth = depth.saturating_sub(1);
            } else if modern(&word).contains("_TYPE_") {
                let mistake = Mistake::new(span, "this line has no `=`", "write NAME = value");
                return Err(mistake.shown_in(&text, name));
            }
        }
        self.files.push((name.to_owned(), text));
        Ok(())
    }

    fn set(&mut self, name: &str, mut knob: Knob) {
        let name = modern(name);
        // `X = $(X), more` extends the value so far.
        let own = format!("$({name})");
        if let Some(at) = knob.value.to_ascii_uppercase().find(&own) {
            let earlier = self.knobs.remove(&name);
            knob.conditional |= earlier.as_ref().is_some_and(|earlier| earlier.conditional);
            let default = match name.as_str() {
                "NUM_CPUS" => "$(DETECTED_CPUS_LIMIT)",
                "MEMORY" => "$(DETECTED_MEMORY)",
                _ => "",
            };
            let earlier = earlier.map_or(default.to_owned(), |knob| knob.value);
            knob.value.replace_range(at..at + own.len(), &earlier);
        }
        self.knobs.insert(name, knob);
    }

    /// The names that the startd would see.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.knobs.keys().map(|name| name.strip_prefix("STARTD.").unwrap_or(name))
    }

    /// An empty value is no value.
    pub fn get(&self, name: &str) -> Option<&Knob> {
        let knob = self.knobs.get(&format!("STARTD.{name}")).or(self.knobs.get(name));
        knob.filter(|knob| !knob.value.is_empty())
    }

    /// As `site.conf:12`.
    pub fn place(&self, knob: &Knob) -> String {
        let (name, text) = &self.files[knob.file];
        format!("{name}:{}", text[..knob.span.start].matches('\n').count() + 1)
    }

    pub fn error(&self, knob: &Knob, message: String, help: &str) -> PolicyError {
        let (name, text) = &self.files[knob.file];
        Mistake::new(knob.span.clone(), message, help).shown_in(text, name)
    }

    /// The knob's value on this node.
    pub fn text(&self, knob: &Knob, node: Hardware) -> Result<String, PolicyError> {
        self.expand(knob, node).map_err(|message| self.error(knob, message, ASK_CONDOR))
    }

    pub fn value(&self, knob: &Knob, node: Hardware) -> Result<Option<Value>, PolicyError> {
        Ok(evaluate(&self.text(knob, node)?))
    }

    /// Works from the last macro to the first, so that an inner one comes before its outer.
    fn expand(&self, knob: &Knob, node: Hardware) -> Result<String, String> {
        let certain = |knob: &Knob| match knob.conditional {
            true => Err("this value depends on an `if`".to_owned()),
            false => Ok(knob.value.clone()),
        };
        let mut text = certain(knob)?;
        for _ in 0..MAX_MACROS {
            let Some(start) = text.rfind('$') else { return Ok(text) };
            let unreadable = || format!("cannot expand {}", quoted(&text[start..]));
            let (function, rest) = text[start + 1..].split_once('(').ok_or_else(unreadable)?;
            let inner = up_to_closing(rest).ok_or_else(unreadable)?;
            let (name, default) =
                inner.split_once(':').map_or((inner, None), |(n, d)| (n, Some(d)));
            let name = modern(&name.trim().to_uppercase());
            let defined = self.get(&name).map(certain).transpose()?;
            let value = match (function.to_uppercase().as_str(), defined.or(hardware(&name, node)))
            {
                ("", Some(value)) => value,
                ("", None) => default
                    .ok_or_else(|| format!("{} is not set in the imported files", quoted(&name)))?
                    .to_owned(),
                ("INT", Some(value)) => format!("$INT(({value}))"),
                ("INT", None) => evaluate(inner)
                    .and_then(|value| value.as_f64())
                    .ok_or_else(unreadable)?
                    .trunc()
                    .to_string(),
                _ => return Err(unreadable()),
            };
            let end = start + function.len() + inner.len() + "$()".len();
            text.replace_range(start..end, &value);
            if text.len() > MAX_BYTES {
                break;
            }
        }
        Err("this value's macros never finish expanding".to_owned())
    }
}

/// Slots were "virtual machines" before HTCondor 6.9.3.
fn modern(name: &str) -> String {
    name.replace("VIRTUAL_MACHINE", "SLOT")
}

/// What the node itself says of the macros that the imported files leave unset.
fn hardware(name: &str, node: Hardware) -> Option<String> {
    let amount = match name {
        "NUM_CPUS" => node.total.cpus.0.into(),
        "MEMORY" => node.total.memory.0,
        "DETECTED_CPUS" | "DETECTED_CORES" | "DETECTED_CPUS_LIMIT" => node.detected.cpus.0.into(),
        "DETECTED_MEMORY" => node.detected.memory.0,
        _ => return None,
    };
    Some(amount.to_string())
}

/// The text before the `)` that closes a `(` already passed.
fn up_to_closing(text: &str) -> Option<&str> {
    let mut depth = 1;
    let end = text.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    })?;
    Some(&text[..end])
}

/// The type's number and share in `FEATURE : PartitionableSlot(2, 50%)`.
fn partitionable_template(text: &str) -> Option<(u32, String)> {
    let text = text.to_lowercase();
    let (_, rest) = text.split_once("partitionableslot")?;
    let arguments = rest.trim_start().strip_prefix('(').and_then(up_to_closing).unwrap_or("");
    let (number, share) = arguments.split_once(',').unwrap_or((arguments, "100%"));
    Some((number.trim().parse().unwrap_or(1), share.trim().to_owned()))
}

fn evaluate(text: &str) -> Option<Value> {
    Scope { my: &Ad::default(), target: None, now: 0 }.eval(&Expr::parse(text).ok()?).ok()
}
