//! The attributes of a profile that change with what a slot has, and so are supplied for each match.

use std::sync::LazyLock;

use crate::classad::{Ad, Expr, Name};
use crate::resources::{Resource, ResourceName};

macro_rules! names {
    ($($name:ident = $text:literal;)*) => {
        $(pub static $name: LazyLock<Name> = LazyLock::new(|| Name::new($text));)*
    };
}

names! {
    REQUIREMENTS = "Requirements";
    MACHINE_RESOURCES = "MachineResources";
    AVAILABLE_GPUS = "AvailableGPUs";
    REQUIRE_GPUS = "RequireGPUs";
    PARTITIONABLE = "PartitionableSlot";
    DYNAMIC = "DynamicSlot";
    SLOT_TYPE = "SlotType";
    CHILDREN = "NumDynamicSlots";
    MUST_MODIFY = "MUST_MODIFY_REQUEST_EXPRS";
    CONSUMPTION_POLICY = "ConsumptionPolicy";
}

/// A node's further custom resources are passed over, which bounds what a reservation publishes.
const MAX_CUSTOM: usize = 16;

/// The attributes that have to do with one resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attributes {
    pub resource: Resource,
    pub amount: Name,
    pub whole: Name,
    pub total: Name,
    pub children: Name,
    pub request: Name,
    /// The site's rule for rounding a request, where the slot advertises it.
    pub modify: Name,
    pub consumption: Name,
}

pub static STANDARD: LazyLock<[Attributes; 4]> =
    LazyLock::new(|| Resource::STANDARD.map(Attributes::of));

impl Attributes {
    pub fn of(resource: Resource) -> Self {
        let name = |prefix: &str| Name::new(&format!("{prefix}{}", resource.attribute()));
        Self {
            amount: name(""),
            whole: name("TotalSlot"),
            total: name("Total"),
            children: name("Child"),
            request: name("Request"),
            modify: name("MODIFY_REQUEST_EXPR_Request"),
            consumption: name("Consumption"),
            resource,
        }
    }
}

/// Those of the custom resources that a slot lists.
pub fn custom(slot: &Ad) -> Vec<Attributes> {
    let listed = slot.get(&*MACHINE_RESOURCES).and_then(Expr::as_literal);
    let names = listed.as_ref().and_then(|it| it.as_str()).unwrap_or_default().split([' ', ',']);
    let standard = ["", "Cpus", "Memory", "Disk", "Swap", "GPUs"];
    let names = names.filter(|name| !standard.iter().any(|it| it.eq_ignore_ascii_case(name)));
    let names = names.filter_map(|name| ResourceName::try_from(name.to_owned()).ok());
    names.take(MAX_CUSTOM).map(|name| Attributes::of(Resource::Custom(name))).collect()
}

/// Those of the custom resources that any of `slots` lists.
pub fn all_custom<'a>(slots: impl IntoIterator<Item = &'a Ad>) -> Vec<Attributes> {
    let mut seen = rustc_hash::FxHashSet::default();
    let unlike = slots.into_iter().filter(|ad| seen.insert(ad.get(&*MACHINE_RESOURCES)));
    let mut all: Vec<_> = unlike.flat_map(custom).collect();
    all.sort_by(|a, b| a.resource.cmp(&b.resource));
    all.dedup();
    all
}

/// Whether the attribute differs between a slot with more or less in it, or a slot carved from it.
pub fn is_supplied(name: &Name, custom: &[Attributes]) -> bool {
    [&AVAILABLE_GPUS, &PARTITIONABLE, &DYNAMIC, &SLOT_TYPE, &CHILDREN]
        .iter()
        .any(|it| ***it == *name)
        || STANDARD.iter().chain(custom).any(|it| it.amount == *name || it.whole == *name)
}

/// What says how much any of `slots` gives a job, with what those rules read.
pub fn carving<'a>(slots: impl IntoIterator<Item = &'a Ad>, custom: &[Attributes]) -> Vec<Name> {
    let rules = STANDARD.iter().chain(custom).flat_map(|it| [&it.modify, &it.consumption]);
    let (rules, mut exprs) = (Vec::from_iter(rules), rustc_hash::FxHashSet::default());
    for ad in slots.into_iter().filter(|ad| is_true(ad, &PARTITIONABLE)) {
        exprs.extend(rules.iter().filter_map(|name| ad.get(*name)));
    }
    let read = exprs.into_iter().flat_map(Expr::references).map(|(_, name)| name);
    let own = rules.into_iter().chain([&*MUST_MODIFY, &*CONSUMPTION_POLICY]).cloned();
    let mut all: Vec<_> = own.chain(read).collect();
    all.sort_by_key(Name::key);
    all.dedup();
    all
}

pub fn is_true(ad: &Ad, name: &Name) -> bool {
    ad.get(name).and_then(Expr::as_literal).is_some_and(|it| it.is_true())
}
