//! The policy file as it is written. These definitions give the known keys and the JSON Schema,
//! in which their doc comments are the descriptions.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::error::{Mistake, quoted};
use crate::pool::Mode;

/// The newest `format` that this program reads.
pub const FORMAT: i64 = 1;

/// A value of any kind, with its place. What it must be is checked later, in our own words.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Field(pub Spanned<Value>);

pub type Counts = Spanned<BTreeMap<Spanned<String>, Field>>;

/// What Slotwright may do to an HTCondor pool.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(title = "Slotwright policy", deny_unknown_fields)]
pub struct File {
    /// The version of this file's format.
    #[schemars(with = "u32", range(min = 1, max = FORMAT))]
    #[serde(rename = "format")]
    // Checked before the rest, whose meaning depends on it.
    _format: Option<Field>,
    /// The pace of change.
    pub control: ControlTable,
    /// The sizes that slots may have.
    #[schemars(with = "Vec<TypeTable>")]
    pub slot_type: Vec<Spanned<TypeTable>>,
    /// Sets of nodes. The first group that matches a node owns it.
    #[schemars(with = "Vec<GroupTable>")]
    pub group: Vec<Spanned<GroupTable>>,
    /// Which jobs to favour, and which to make no room for. The first that matches a job applies.
    #[schemars(with = "Vec<RuleTable>")]
    pub rule: Vec<Spanned<RuleTable>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct ControlTable {
    /// The time between polls.
    #[schemars(with = "TextOrNumber")]
    pub interval: Option<Field>,
    /// A job counts once it has been idle this long.
    #[schemars(with = "TextOrNumber")]
    pub min_wait: Option<Field>,
    /// The least time between reshapes of one node.
    #[schemars(with = "TextOrNumber")]
    pub cooldown: Option<Field>,
    /// An unwanted layout goes home after this long.
    #[schemars(with = "TextOrNumber")]
    pub restore_after: Option<Field>,
    /// Keep drained static nodes for large jobs between their bursts, where that pays.
    #[schemars(with = "bool")]
    pub keep_spares: Option<Field>,
    /// A closure or reservation that is not renewed ends after this long. At least three intervals.
    #[schemars(with = "TextOrNumber")]
    pub lease: Option<Field>,
    /// Room that stands ready and unclaimed for this long is released.
    #[schemars(with = "TextOrNumber")]
    pub claim_within: Option<Field>,
    /// The longest that one call to the pool may take.
    #[schemars(with = "TextOrNumber")]
    pub timeout: Option<Field>,
    /// How many of the pool's nodes may be changing at once: a count, or a percentage such as
    /// "10%". With "auto", each group has its own limit.
    #[schemars(with = "TextOrNumber")]
    pub max_changing: Option<Field>,
    /// How many core-hours may stand idle to save one job an hour of waiting.
    #[schemars(with = "f64", extend("exclusiveMinimum" = 0))]
    pub urgency: Option<Field>,
    /// The most cores that reservations may keep idle at once: a count, or a percentage of the pool's.
    #[schemars(with = "TextOrNumber")]
    pub max_idle_cores: Option<Field>,
    /// The same for GPUs. By default neither has a ceiling.
    #[schemars(with = "TextOrNumber")]
    pub max_idle_gpus: Option<Field>,
    /// The site's own job attributes that give a run-time limit, in seconds.
    #[schemars(with = "Vec<String>")]
    pub limit_attributes: Option<Spanned<Vec<Field>>>,
    /// Make room although the negotiator preempts by priority, and so may evict a job.
    #[schemars(with = "bool")]
    pub with_preemption: Option<Field>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, extend("required" = ["name", "cpus", "memory"]))]
pub struct TypeTable {
    /// Letters, digits, `_` and `-`.
    #[schemars(with = "String")]
    pub name: Option<Field>,
    /// Cores.
    #[schemars(with = "u32", range(min = 1))]
    pub cpus: Option<Field>,
    /// Memory, such as "6GB". 1GB is 1024MB, and a bare number is MB.
    #[schemars(with = "TextOrNumber")]
    pub memory: Option<Field>,
    /// Whole GPUs. None by default.
    #[schemars(with = "u32")]
    pub gpus: Option<Field>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, extend("required" = ["name", "mode"]))]
pub struct GroupTable {
    /// What `node-config --group` and the reports call it.
    #[schemars(with = "String")]
    pub name: Option<Field>,
    /// A ClassAd expression on a node's first slot ad. Every node by default.
    #[serde(rename = "match")]
    #[schemars(with = "String")]
    pub matches: Option<Field>,
    /// How a layout is realised.
    #[schemars(with = "Mode")]
    pub mode: Option<Field>,
    /// The slot types that its nodes may have. All by default.
    #[schemars(with = "Vec<String>")]
    pub types: Option<Spanned<Vec<Field>>>,
    /// The layout that a node goes back to. By default, as many of the first type as fit.
    #[schemars(with = "BTreeMap<String, u32>")]
    pub home: Option<Counts>,
    /// The fewest of each type on a node.
    #[schemars(with = "BTreeMap<String, u32>")]
    pub min: Option<Counts>,
    /// The most of each type on a node.
    #[schemars(with = "BTreeMap<String, u32>")]
    pub max: Option<Counts>,
    /// How many of its nodes may be changing at once: a count, a percentage, or "auto".
    #[schemars(with = "TextOrNumber")]
    pub max_changing: Option<Field>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, extend("required" = ["match"]))]
pub struct RuleTable {
    /// A ClassAd expression on a job's ad.
    #[serde(rename = "match")]
    #[schemars(with = "String")]
    pub matches: Option<Field>,
    /// How many times an hour of such a job's waiting counts. 1 by default. With 0, no room is made.
    #[schemars(with = "f64", range(min = 0, max = super::MAX_WEIGHT))]
    pub weight: Option<Field>,
}

struct TextOrNumber;

impl JsonSchema for TextOrNumber {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "TextOrNumber".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number"], "minimum": 0 })
    }
}

/// The file's JSON Schema, with every table's keys in place.
pub fn schema() -> Schema {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
    });
    settings.into_generator().into_root_schema_for::<File>()
}

impl Field {
    pub fn mistake(&self, message: impl Into<String>, help: impl Into<String>) -> Mistake {
        Mistake::new(self.0.span(), message, help)
    }

    /// Reads the value from its text, so that `3` and `"3"` are alike.
    pub fn read<T>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, String>,
        help: &str,
    ) -> Result<T, Mistake> {
        let parsed = match self.0.get_ref() {
            Value::String(text) => parse(text),
            Value::Integer(number) => parse(&number.to_string()),
            Value::Float(number) => parse(&number.to_string()),
            Value::Boolean(truth) => parse(&truth.to_string()),
            other => Err(format!("this {} should be text or a number", other.type_str())),
        };
        parsed.map_err(|message| self.mistake(message, help))
    }

    pub fn text(&self) -> Result<String, Mistake> {
        self.read(|text| Ok(text.to_owned()), "write one value, in quotes")
    }

    /// A whole number of at least `least`. `what` is its key.
    pub fn count(&self, what: &str, least: u32) -> Result<u32, Mistake> {
        /// Far above any node, and low enough that sums of products fit a ClassAd integer.
        const MOST: u32 = 1_000_000;
        let parse = |text: &str| match text.trim().parse() {
            Ok(count) if (least..=MOST).contains(&count) => Ok(count),
            _ => Err(format!("{} cannot be {}", quoted(what), quoted(text))),
        };
        self.read(parse, &format!("write a whole number from {least} to {MOST}"))
    }
}
