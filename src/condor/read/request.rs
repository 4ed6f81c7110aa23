//! Works out what a job asks for, with HTCondor's defaults for what its ad leaves out.

use std::sync::LazyLock;

use super::fields::narrow;
use super::references::ReferenceCache;
use crate::classad::{Ad, Expr, Meter, Name, Scope, Side, Value};
use crate::units::{Kilobytes, Size, Time};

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
    pub size: Size,
    pub disk: Kilobytes,
    /// What the ad lacks for the request to be known.
    pub unreadable: Option<String>,
    /// What the ad lacks that may change the verdict, though a plan can do without it.
    pub assumed: Vec<&'static str>,
}

/// Reads the request, and writes the defaults into `job` so that both sides' expressions see them.
pub fn settle(job: &mut Ad, references: &mut ReferenceCache, now: Time, meter: &Meter) -> Request {
    let mut request = Request::default();
    let requirements = job.get("Requirements").map(|expr| references.facts(expr));
    let tested = |name: &str| match &requirements {
        Some(facts) => facts.references.iter().any(|(_, read)| *read == Name::new(name)),
        None => name == "RequestMemory",
    };
    let mut lacks = Vec::new();
    let [cpus, memory, gpus, disk] = REQUESTS.map(|name| {
        let value = Scope { my: job, target: None, now: now.0 }
            .attr_within(name, meter)
            .unwrap_or(Value::Error);
        if let Some(amount) = value.as_f64().filter(|amount| *amount >= 0.0) {
            return amount.ceil() as u64;
        }
        let written = job.get(name).filter(|expr| expr.as_literal() != Some(Value::Undefined));
        let written = written.cloned();
        let default = u64::from(name == "RequestCpus");
        match (name, written) {
            ("RequestDisk", _) if value == Value::Undefined => {
                request.assumed.extend(tested(name).then_some(name));
            }
            (_, Some(expr)) => lacks.push(why_not(name, &expr, job, references)),
            (_, None) if tested(name) => lacks.push(name.to_owned()),
            // Slots test for an undefined request, and most jobs have none.
            ("RequestGPUs", None) => return 0,
            (_, None) => {}
        }
        job.set(name, default as i64);
        default
    });
    if requirements.is_none() {
        job.set("Requirements", BY_SIZE.clone());
        if lacks.is_empty() {
            request.assumed.push("Requirements");
        } else {
            lacks.push("Requirements".to_owned());
        }
    }
    request.size = Size::new(narrow(cpus).max(1), memory, narrow(gpus));
    request.disk = Kilobytes(disk);
    request.unreadable = (!lacks.is_empty()).then(|| lacks.join(", "));
    request
}

/// Names what keeps the request `name` from being a number.
fn why_not(name: &str, expr: &Expr, job: &Ad, references: &mut ReferenceCache) -> String {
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
