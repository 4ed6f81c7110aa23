//! [`Restrictions`] as ClassAd expressions, each the twin of a test in `pool::admission`.
//!
//! Each part is true or false whatever the job's ad lacks. They keep to `ifThenElse` and plain
//! comparisons, for the reason given in `rules`.

use crate::condor::read::RUN_LIMITS;
use crate::pool::{
    Admission, BACKFILL_MARGIN, Jobs, MEMORY_STEP_MB, Pass, Restrictions, Where, carved,
};
use crate::units::Size;

/// The attribute that gives a job's submitter as the negotiator names it, and its expression. An
/// accounting group takes its user's domain.
pub const SUBMITTER: (&str, &str) = (
    "SlotwrightSubmitter",
    "ifThenElse(isString(TARGET.AccountingGroup) && TARGET.AccountingGroup =!= \"\", \
     ifThenElse(regexp(\"@\", TARGET.AccountingGroup), TARGET.AccountingGroup, \
     strcat(TARGET.AccountingGroup, replace(\"^.*@\", TARGET.User, \"@\"))), TARGET.User)",
);

/// In the order of [`Size::amounts`].
const RESOURCES: [&str; 3] = ["Cpus", "Memory", "GPUs"];

/// What a job that leaves a request out is taken to ask for.
const MIN_REQUEST: [u64; 3] = [1, 0, 0];

/// Whether a job may start in the slot.
pub fn admits(restrictions: &Restrictions) -> String {
    let each = restrictions.admissions.iter().rev();
    each.fold("true".to_owned(), |otherwise, (slots, admission)| {
        let passes = match admission {
            Admission::Open => "true".to_owned(),
            Admission::Only(passes) => any(passes.iter().map(pass)),
        };
        format!("ifThenElse({}, {passes}, {otherwise})", covers(slots))
    })
}

/// Whether the slot's claim gets no further job. A ranked job's next one would only be let in again.
pub fn ends_claim(restrictions: &Restrictions, ranked_pass: bool) -> String {
    let slots = any(restrictions.ending_claims.iter().map(covers));
    let unranked = ranked_pass.then(|| "(MY.CurrentRank > 0) =!= true".to_owned());
    all([slots].into_iter().chain(unranked))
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
        Pass::Leaves(room) => {
            let [cpus, memory, gpus] = room.amounts();
            let least = *room + carved(Size::ZERO);
            let steps = format!("(MY.Memory - {memory}) / {MEMORY_STEP_MB} * {MEMORY_STEP_MB}");
            let spare_gpus =
                format!("ifThenElse((MY.GPUs > {gpus}) =?= true, MY.GPUs - {gpus}, 0)");
            all([
                format!("MY.Cpus >= {} && MY.Memory >= {}", least.cpus.0, least.memory.0),
                asks_at_most("Cpus", format!("MY.Cpus - {cpus}")),
                asks_at_most("Memory", steps),
                asks_at_most("GPUs", spare_gpus),
            ])
        }
        Pass::Backfills { each, ready_by } => {
            let needed = amounts(*each).filter(|(_, amount)| *amount > 0);
            let lacks = needed.map(|(name, amount)| format!("(MY.{name} >= {amount}) =!= true"));
            let in_time = RUN_LIMITS.iter().map(|name| {
                let ends = format!("time() + {BACKFILL_MARGIN} * TARGET.{name}");
                format!("(TARGET.{name} >= 1 && {ends} <= {}) =?= true", ready_by.0)
            });
            all([any(lacks), any(in_time)])
        }
        Pass::Ranked => "(MY.Rank > 0) =?= true || MY.Rank =?= true".to_owned(),
    }
}

/// A request counts as rounded up, so to ask for `n` is to ask for more than `n - 1`.
fn one_of(jobs: &Jobs) -> impl Iterator<Item = String> {
    let least = amounts(jobs.least).zip(MIN_REQUEST).chain([(("Disk", jobs.least_disk.0), 0)]);
    let least = least.filter(|((_, amount), anyway)| amount > anyway);
    let sizes =
        least.map(|((name, it), _)| format!("(TARGET.Request{name} > {}) =?= true", it - 1));
    sizes.chain(jobs.submitter.iter().map(|name| format!("MY.{} =?= \"{name}\"", SUBMITTER.0)))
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
