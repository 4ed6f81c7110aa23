//! [`Restrictions`] as ClassAd expressions, each the twin of a test in `pool::admission`.
//!
//! Each part is true or false whatever the job's ad lacks. They keep to `ifThenElse` and plain
//! comparisons, for the reason given in `rules`.

use crate::pool::{
    Admission, BACKFILL_MARGIN, Backfill, GpuKind, Jobs, MEMORY_STEP_MB, Pass, Restrictions,
    Submitter, Where, carved,
};
use crate::resources::{GpuSet, Resource, Resources};
use crate::units::{Size, Time};

/// The attribute that gives a job's submitter as the negotiator names it, and its expression. An
/// accounting group takes its user's domain.
pub const SUBMITTER: (&str, &str) = (
    "SlotwrightSubmitter",
    "ifThenElse(isString(TARGET.AccountingGroup) && TARGET.AccountingGroup =!= \"\", \
     ifThenElse(regexp(\"@\", TARGET.AccountingGroup), TARGET.AccountingGroup, \
     strcat(TARGET.AccountingGroup, replace(\"^.*@\", TARGET.User, \"@\"))), TARGET.User)",
);

/// The attribute that gives the longest that a job has said it will run.
pub const LIMIT: &str = "SlotwrightLimit";
/// Its value for a job that has not said: longer than any wait, and safe to add to a time.
const NO_LIMIT: u64 = 1 << 60;

/// The expression of [`LIMIT`], for jobs that declare a limit in any of these attributes.
pub fn limit<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let each = names.map(|name| {
        format!("ifThenElse((TARGET.{name} >= 1) =?= true, TARGET.{name}, {NO_LIMIT})")
    });
    format!("min({{{}}})", Vec::from_iter(each).join(", "))
}

/// In the order of [`Size::amounts`].
const RESOURCES: [&str; 3] = ["Cpus", "Memory", "GPUs"];

/// Whether a job may start in the slot.
pub fn admits(restrictions: &Restrictions) -> String {
    let each = restrictions.admissions.iter().rev();
    each.fold("true".to_owned(), |otherwise, (slots, admission)| {
        let passes = match admission {
            Admission::Open => "true".to_owned(),
            Admission::Only(passes) => {
                // Nothing may be evaluated after `leaves_gpus`.
                let mut passes = Vec::from_iter(passes);
                passes.sort_by_key(|it| matches!(it, Pass::Leaves(_, Some(_))));
                any(passes.into_iter().map(pass))
            }
        };
        format!("ifThenElse({}, {passes}, {otherwise})", covers(slots))
    })
}

/// Whether the slot's claim gets no further job. A ranked job's next one would only be let in again.
pub fn ends_claim(restrictions: &Restrictions, ranked_pass: bool) -> String {
    let slots = any(restrictions.ending_claims.iter().map(covers));
    let unranked = ranked_pass.then(|| "(MY.CurrentRank > 0) =!= true".to_owned());
    let spared = restrictions.spared.iter().map(|it| free(it, it.wanted()));
    let spared = spared.map(|wanted| format!("(MY.GPUs > 0 && {wanted} == 0) =!= true"));
    all([slots].into_iter().chain(unranked).chain(spared))
}

fn covers(slots: &Where) -> String {
    match slots {
        Where::All => "true".to_owned(),
        Where::Ids(ids) => any(ids.iter().map(|id| format!("MY.SlotID =?= {id}"))),
        // START is evaluated again in the new dynamic slot, which has no room to spare.
        Where::Partitionable(id) => format!("MY.SlotID =?= {id} && MY.PartitionableSlot =?= true"),
        Where::OfSize(size) => all(amounts(*size).map(|(name, amount)| match amount {
            0 => format!("(MY.{name} > 0) =!= true"),
            _ => format!("(MY.{name} == {amount}) =?= true"),
        })),
    }
}

fn pass(pass: &Pass) -> String {
    match pass {
        Pass::OneOf { jobs, most } => {
            let bounds = most.iter().flat_map(|most| amounts(*most));
            all(bounds.map(|(name, most)| asks_at_most(name, most)).chain(one_of(jobs)))
        }
        Pass::Leaves(room, kind) => leaves(room, kind.as_ref()),
        Pass::Favoured { submitters, most } => {
            let bounds = amounts(*most).map(|(name, most)| asks_at_most(name, most));
            all(bounds.chain([any(submitters.iter().map(is_from))]))
        }
        Pass::Backfills { each, kind, ready_by, known } => {
            let lacks = each.iter().map(|(resource, amount)| {
                let has = match kind.as_ref().filter(|_| resource == Resource::Gpus) {
                    Some(kind) => free(kind, kind.wanted()),
                    None => format!("MY.{}", resource.attribute()),
                };
                format!("({has} >= {amount}) =!= true")
            });
            all([any(lacks), ends_in_time(*ready_by, known)])
        }
        Pass::Ranked => "(MY.Rank > 0) =?= true || MY.Rank =?= true".to_owned(),
    }
}

fn ends_in_time(ready_by: Time, Backfill { short, overrunning, .. }: &Backfill) -> String {
    let declared = format!("(time() + {BACKFILL_MARGIN} * MY.{LIMIT} <= {}) =?= true", ready_by.0);
    let trusted = overrunning.iter().map(|name| format!("MY.{} =!= \"{name}\"", SUBMITTER.0));
    let short = short.iter().map(|it| {
        let until = ready_by - it.run().saturating_mul(BACKFILL_MARGIN);
        let limit = it.limit_s.map(|most| format!("(MY.{LIMIT} > {most}) =?= false"));
        all([is_from(&it.submitter), format!("time() <= {}", until.0)].into_iter().chain(limit))
    });
    any([all([declared].into_iter().chain(trusted))].into_iter().chain(short))
}

fn is_from(name: &Submitter) -> String {
    format!("MY.{} =?= \"{name}\"", SUBMITTER.0)
}

fn leaves(room: &Resources, kind: Option<&GpuKind>) -> String {
    let [cpus, memory, gpus] = room.size.amounts();
    let least = room.size + carved(Size::ZERO);
    let steps = format!("(MY.Memory - {memory}) / {MEMORY_STEP_MB} * {MEMORY_STEP_MB}");
    let sized = [
        format!("MY.Cpus >= {} && MY.Memory >= {}", least.cpus.0, least.memory.0),
        asks_at_most("Cpus", format!("MY.Cpus - {cpus}")),
        asks_at_most("Memory", steps),
    ];
    let any_gpus = kind.is_none().then(|| asks_at_most("GPUs", spare("MY.GPUs", gpus)));
    let more = room.beyond_size();
    let more = more.iter().map(|(it, amount)| {
        asks_at_most(it.attribute(), spare(&format!("MY.{}", it.attribute()), amount))
    });
    all(sized.into_iter().chain(any_gpus).chain(more).chain(kind.map(|it| leaves_gpus(it, gpus))))
}

fn spare(has: &str, reserved: u64) -> String {
    format!("ifThenElse(({has} > {reserved}) =?= true, {has} - {reserved}, 0)")
}

/// The startd gives a job the first free GPUs that its `RequireGPUs` accepts. That attribute has a
/// value only for a GPU, so a job that lacks it is known by accepting none.
///
/// A `countMatches` of the job's attribute leaves HTCondor evaluating in the job's ad, or in none if
/// the job lacks it. So no `MY` or `TARGET` may be evaluated after the first such call.
fn leaves_gpus(kind: &GpuKind, reserved: u64) -> String {
    let accepts = |scope: &str, set: GpuSet| {
        let gpus: Vec<_> = set.iter().map(|place| kind.ids[place].attribute()).collect();
        format!("countMatches({scope}RequireGPUs, {{{}}})", gpus.join(", "))
    };
    let (wanted, ahead) = (kind.wanted(), kind.ahead());
    let is_choosy = format!("({} > 0) =?= true", accepts("TARGET.", kind.all()));
    let shuns_wanted = format!("{} =?= 0", accepts("", wanted));
    let unreserved = spare(&free(kind, wanted), reserved);
    let mut takes_others = format!("{is_choosy} && {shuns_wanted}");
    if !ahead.is_empty() {
        let fits_ahead = asks_at_most("GPUs", format!("{unreserved} + {}", free(kind, ahead)));
        let takes_ahead = format!("{} =?= {}", accepts("", ahead), ahead.len());
        takes_others = format!(
            "ifThenElse({fits_ahead}, \
             ifThenElse({is_choosy}, {shuns_wanted} || {takes_ahead}, true), {takes_others})"
        );
    }
    any([asks_at_most("GPUs", unreserved), format!("{} =?= 0", free(kind, wanted)), takes_others])
}

/// How many of these GPUs the slot has to give.
fn free(kind: &GpuKind, set: GpuSet) -> String {
    let ids: Vec<_> = set.iter().map(|place| kind.ids[place].as_str()).collect();
    format!("countMatches(stringListMember(Id, \"{}\"), MY.AvailableGPUs)", ids.join(","))
}

/// A request counts as rounded up, so to ask for `n` is to ask for more than `n - 1`. A job that
/// leaves its cores out is given one.
fn one_of(jobs: &Jobs) -> impl Iterator<Item = String> {
    let least = jobs.least.iter().filter(|it| *it != (Resource::Cpus, 1));
    let sizes = least.map(|(it, amount)| {
        format!("(TARGET.Request{} > {}) =?= true", it.attribute(), amount - 1)
    });
    sizes.chain(jobs.submitter.iter().map(is_from))
}

fn asks_at_most(name: &str, most: impl std::fmt::Display) -> String {
    format!("(TARGET.Request{name} > {most}) =!= true")
}

fn amounts(size: Size) -> impl Iterator<Item = (&'static str, u64)> {
    RESOURCES.into_iter().zip(size.amounts())
}

fn all(parts: impl IntoIterator<Item = String>) -> String {
    joined(parts, " && ", "true")
}

fn any(parts: impl IntoIterator<Item = String>) -> String {
    joined(parts, " || ", "false")
}

fn joined(parts: impl IntoIterator<Item = String>, operator: &str, none: &str) -> String {
    match &Vec::from_iter(parts)[..] {
        [] => none.to_owned(),
        parts => format!("({})", parts.join(operator)),
    }
}
