//! What in the pool's own settings could turn a lease into an eviction, and what could not be read.

use super::{Check, Examination, Finding, Status, UPGRADE};
use crate::diagnose::{Matcher, diagnose};
use crate::plan::{Hazard, hazards};
use crate::policy::Policy;
use crate::pool::{Figure, Snapshot};

const NO_PREEMPTION: &str = "`NEGOTIATOR_CONSIDER_PREEMPTION = false`";

pub fn checks(exam: &Examination, snapshot: &Snapshot) -> [Check; 3] {
    let policy = exam.policy.cloned().unwrap_or_default();
    let mut checks = [preemption(&policy, snapshot), figures(snapshot), checkpoints(snapshot)];
    if exam.tools.is_none() {
        for check in checks[..2].iter_mut().filter(|check| check.findings.is_empty()) {
            *check = Check::skipped(check.name, "it takes a live pool");
        }
    }
    checks
}

fn preemption(policy: &Policy, snapshot: &Snapshot) -> Check {
    let mut findings = unread(snapshot, |what| what == Figure::Preemption);
    let summary = match snapshot.preemption {
        _ if !findings.is_empty() => "not known",
        it if it.by_priority => "the negotiator preempts by priority and by RANK",
        it if it.by_rank => "the negotiator preempts by RANK alone",
        _ => "the negotiator never preempts",
    };
    if snapshot.preemption.by_priority {
        let problem = "the negotiator preempts by priority, so a job that is kept from free room \
                       may evict another";
        let turn_off = "reconfigure the negotiator with `PREEMPTION_REQUIREMENTS = False`";
        findings.push(match policy.control.with_preemption {
            true => Finding::new(Status::Warn, problem, format!("to rule that out, {turn_off}")),
            false => Finding::new(
                Status::Fail,
                format!("{problem}, and nothing will begin"),
                format!("accept that with `with_preemption = true` in the policy, or {turn_off}"),
            ),
        });
    }
    let hazards = hazards(snapshot, policy, &diagnose(snapshot, policy, &mut Matcher::default()));
    for (node, hazard) in snapshot.nodes.iter().zip(hazards) {
        let Some(hazard @ (Hazard::Ranked | Hazard::RankedElsewhere(_))) = hazard else { continue };
        let status = if node.gate().is_some() { Status::Fail } else { Status::Warn };
        let mend = match hazard {
            Hazard::Ranked => UPGRADE.to_owned(),
            _ => format!(
                "if RANK is not meant to evict jobs, reconfigure the negotiator with {NO_PREEMPTION}"
            ),
        };
        findings.push(Finding::new(status, format!("left alone: {hazard}"), mend).on(&node.name));
    }
    Check::new("preemption", summary, findings)
}

fn figures(snapshot: &Snapshot) -> Check {
    let findings = unread(snapshot, |what| what != Figure::Preemption);
    let summary = match findings.is_empty() {
        true => "priorities, quotas and limits can be read",
        false => "some of what decides a match cannot be read",
    };
    Check::new("negotiator", summary, findings)
}

fn unread(snapshot: &Snapshot, wanted: impl Fn(Figure) -> bool) -> Vec<Finding> {
    let mend = |what| match what {
        Figure::Slots => "look at that slot with `condor_status -long`, and mend its node's config",
        _ => {
            "see that the daemon is up, and that this user has READ access to it with HTCondor's \
             tools; before 24.0.19, its settings can be read only if READ needs no authentication"
        }
    };
    let unread = snapshot.unread.iter().filter(|it| wanted(it.what));
    unread
        .map(|it| {
            Finding::new(Status::Warn, it.what.consequence(), mend(it.what)).because(&it.cause)
        })
        .collect()
}

fn checkpoints(snapshot: &Snapshot) -> Check {
    let problem = "on this HTCondor its file would evict jobs that checkpoint themselves, so it gets \
                   no room while one runs or waits";
    let old = snapshot.nodes.iter().filter(|node| node.evicts_checkpoints);
    let findings: Vec<_> =
        old.map(|node| Finding::new(Status::Fail, problem, UPGRADE).on(&node.name)).collect();
    let summary = match findings.is_empty() {
        true => "no node's file endangers self-checkpointing jobs",
        false => "some nodes' files are too old for their HTCondor",
    };
    Check::new("checkpoints", summary, findings)
}
