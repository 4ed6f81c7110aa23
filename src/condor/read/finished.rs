//! The jobs in a schedd's history, for how long they ran.

use super::classes::user;
use super::fields::Fields;
use super::queue::SLOTLESS_UNIVERSES;
use super::slot::size;
use crate::classad::Ad;
use crate::pool::{FinishedJob, RunningJob};
use crate::units::Size;

/// All that is read in such an ad, but for its limits.
pub const IN_FINISHED: &str = "User,Owner,AccountingGroup,JobUniverse,JobCurrentStartDate,\
    CompletionDate,RequestCpus,RequestMemory,RequestGPUs,CpusProvisioned,MemoryProvisioned";

/// `None` for one that never ran in a slot, or was removed.
pub fn finished(ad: &Ad) -> Option<FinishedJob> {
    let (started, at) = (ad.time("JobCurrentStartDate")?, ad.time("CompletionDate")?);
    let had_slot = !SLOTLESS_UNIVERSES.contains(&ad.integer("JobUniverse").unwrap_or(0));
    // A request may be an expression over attributes that were not asked for.
    let given = size(ad, ["CpusProvisioned", "MemoryProvisioned", "RequestGPUs"], Size::ZERO);
    let request = size(ad, ["RequestCpus", "RequestMemory", "RequestGPUs"], given);
    let job = RunningJob { user: user(ad), request, limit: ad.run_limit() };
    (had_slot && started <= at).then(|| FinishedJob { job, at, ran: at.since(started) })
}
