//! Finds the submitters whose jobs wait only because they ask for far more memory than they use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Overasking;
use crate::classad::Ad;
use crate::diagnose::{Matcher, Verdict, diagnose};
use crate::plan::Plan;
use crate::policy::Policy;
use crate::pool::{ClassKey, JobClass, Snapshot, carved};
use crate::units::{Megabytes, Size, Time, UserName};

/// The look goes over all running jobs, and matches some idle ones anew. A job also tells what it uses
/// only once it has run for this many polls.
const POLLS_PER_LOOK: u32 = 20;

/// A request is far too large if it is this many times the most that was used.
const TOO_LARGE: u32 = 2;

/// A submitter may have changed their program since.
const REMEMBERED: Duration = Duration::from_secs(7 * 86_400);

/// The most memory that each submitter's jobs of each request have been seen to use.
#[derive(Default)]
pub struct MemoryUse {
    peaks: FxHashMap<(UserName, Megabytes), Peak>,
    looked: Option<Time>,
}

#[derive(Default)]
struct Peak {
    used: Megabytes,
    seen: Time,
    /// Some such job has run long enough to tell.
    is_telling: bool,
}

/// As a partitionable slot rounds it, since a slot's ad may tell only its own size.
fn rounded(memory: Megabytes) -> Megabytes {
    carved(Size { memory, ..Size::ZERO }).memory
}

impl MemoryUse {
    /// One for each such submitter, if it is time to look.
    pub fn look(&mut self, snapshot: &Snapshot, plan: &Plan, policy: &Policy) -> Vec<Overasking> {
        let (now, gap) = (snapshot.now, policy.control.interval * POLLS_PER_LOOK);
        if self.looked.is_some_and(|at| at <= now && now.since(at) < gap) {
            return Vec::new();
        }
        self.looked = Some(now);
        self.learn(snapshot, gap);

        // The oldest class of each submitter, since the classes are in that order.
        let mut suspects = BTreeMap::new();
        for (class, demand) in snapshot.classes.iter().zip(&plan.demand) {
            let asked = class.request.size.memory;
            let peak = self.peaks.get(&(class.user.clone(), rounded(asked)));
            let peak = peak.filter(|it| it.is_telling && it.used * TOO_LARGE <= asked);
            if let Some(peak) = peak.filter(|_| demand.verdict != Verdict::Runnable) {
                suspects.entry(&class.user).or_insert((class, peak.used));
            }
        }
        if suspects.is_empty() {
            return Vec::new();
        }
        let classes =
            suspects.values().map(|(class, used)| Arc::new(modest(class, *used))).collect();
        let trial = Snapshot { classes, ..snapshot.clone() };
        let findings = diagnose(&trial, policy, &mut Matcher::default()).findings;
        let found = suspects.into_values().zip(findings);
        let found = found.filter(|(_, finding)| finding.why.verdict() == Verdict::Runnable);
        let records = found.map(|((class, used), _)| Overasking {
            at: now,
            user: class.user.clone(),
            job: class.example.clone(),
            jobs: class.count(),
            asked_mb: class.request.size.memory,
            used_mb: used,
            enough_mb: enough(used),
        });
        records.collect()
    }

    fn learn(&mut self, snapshot: &Snapshot, least_age: Duration) {
        let now = snapshot.now;
        self.peaks.retain(|_, peak| now.since(peak.seen) < REMEMBERED);
        for node in &snapshot.nodes {
            for slot in &node.slots {
                let Some((job, used)) = slot.running().zip(slot.resident) else { continue };
                let peak =
                    self.peaks.entry((job.user.clone(), rounded(job.request.memory))).or_default();
                (peak.used, peak.seen) = (peak.used.max(used), now);
                peak.is_telling |= used.0 > 0 && node.clock.since(slot.since) >= least_age;
            }
        }
    }
}

/// A quarter more.
fn enough(used: Megabytes) -> Megabytes {
    rounded(used + Megabytes(used.0 / 4))
}

/// The class, had it asked only for enough.
fn modest(class: &JobClass, used: Megabytes) -> JobClass {
    let memory = enough(used);
    let mut ad = Ad::over(class.ad.clone());
    ad.set("RequestMemory", i64::try_from(memory.0).unwrap_or(i64::MAX));
    let request = class.request.with_size(Size { memory, ..class.request.size });
    JobClass { key: ClassKey(!class.key.0), ad: Arc::new(ad), request, ..class.clone() }
}
