//! Works out what a job asks for, with HTCondor's defaults for what its ad leaves out.

use std::sync::LazyLock;

use super::references::ReferenceCache;
use crate::classad::{Ad, Expr, Meter, Name, Scope, Side, Value};
use crate::pool::profile::{Attributes, STANDARD};
use crate::resources::{Resource, Resources};
use crate::units::{Cores, Time};

pub const REQUESTS: [&str; 4] = ["RequestCpus", "RequestMemory", "RequestGPUs", "RequestDisk"];

/// The part of `Requirements` that is about size, which `condor_submit` gives every job.
static BY_SIZE: LazyLock<Expr> = LazyLock::new(|| {
    Expr::parse(
        "TARGET.Memory >= RequestMemory && TARGET.Cpus >= RequestCpus && TARGET.Disk >= RequestDisk \
         && (MY.RequestGPUs ?: 0) <= (TARGET.GPUs ?: 0)",
    )
    .expect("a constant expression parses")
});

#[derive(Default)]
pub struct Request {
    pub resources: Resources,
    /// What the ad lacks for the request to be known.
    pub unreadable: Option<String>,
    /// What the ad lacks that may change the verdict, though a plan can do without it.
    pub assumed: Vec<&'static str>,
}

/// What a pool's slots bring to a request.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub custom: &'a [Attributes],
    /// Whether some slot has the attribute.
    pub in_slots: &'a dyn Fn(&Name) -> bool,
    pub now: Time,
}

/// Reads the request, and writes the defaults into `job` so that both sides' expressions see them.
pub fn settle(
    job: &mut Ad,
    setting: Setting<'_>,
    references: &mut ReferenceCache,
    meter: &Meter,
) -> Request {
    let mut request = Request::default();
    let requirements = job.get("Requirements").map(|expr| references.facts(expr));
    let mut lacks = Vec::new();
    for Attributes { resource, request: name, .. } in STANDARD.iter().chain(setting.custom) {
        let scope = Scope { my: job, target: None, now: setting.now.0 };
        let value = scope.attr_within(name, meter).unwrap_or(Value::Error);
        if let Some(amount) = value.as_f64().filter(|amount| *amount >= 0.0) {
            request.resources.set(resource, amount.ceil() as u64);
            continue;
        } else if value == Value::Undefined && reads_slot(job, name, setting, references) {
            continue;
        }
        let tested = match &requirements {
            Some(facts) => facts.references.iter().any(|(_, read)| read == name),
            None => *resource == Resource::Memory,
        };
        let written = job.get(name).filter(|expr| expr.as_literal() != Some(Value::Undefined));
        match (resource, written) {
            (Resource::Disk, _) if value == Value::Undefined => {
                request.assumed.extend(tested.then_some("RequestDisk"));
            }
            (_, Some(expr)) => lacks.push(why_not(name, expr, job, references)),
            (_, None) if tested => lacks.push(name.to_string()),
            // Slots test for an undefined request, and most jobs have none.
            (Resource::Gpus | Resource::Custom(_), None) => continue,
            (_, None) => {}
        }
        job.set(name, i64::from(*resource == Resource::Cpus));
    }
    if requirements.is_none() {
        job.set("Requirements", BY_SIZE.clone());
        if lacks.is_empty() {
            request.assumed.push("Requirements");
        } else {
            lacks.push("Requirements".to_owned());
        }
    }
    request.resources.size.cpus = request.resources.size.cpus.max(Cores(1));
    request.unreadable = (!lacks.is_empty()).then(|| lacks.join(", "));
    request
}

/// Whether the attribute reads something that slots have, as a whole-node job's request does.
fn reads_slot(
    job: &Ad,
    name: &Name,
    setting: Setting<'_>,
    references: &mut ReferenceCache,
) -> bool {
    let mut found = Vec::new();
    references.gather(|name| job.get(name).cloned(), std::slice::from_ref(name), &mut found);
    found.iter().any(|(_, expr)| {
        references.facts(expr).references.iter().any(|(side, read)| {
            let is_theirs = *side == Side::Target || (*side != Side::My && job.get(read).is_none());
            is_theirs && (setting.in_slots)(read)
        })
    })
}

/// Names what keeps the request `name` from being a number.
fn why_not(name: &Name, expr: &Expr, job: &Ad, references: &mut ReferenceCache) -> String {
    if let Some(cause) = expr.why_unreadable() {
        return format!("{name}: {cause}");
    }
    let facts = references.facts(expr);
    let absent = facts.references.iter().filter_map(|(side, read)| match side {
        Side::Target => Some(format!("TARGET.{read}")),
        _ => job.get(read).is_none().then(|| read.to_string()),
    });
    match absent.collect::<Vec<_>>().join(" or ") {
        absent if absent.is_empty() => format!("a number for {name}"),
        absent => format!("{absent}, for {name}"),
    }
}
