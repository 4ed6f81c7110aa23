//! Whether each node has the file that the policy calls for, by its ads.

use super::{Check, Examination, Finding, RECONFIG, RESTART, Status, UPGRADE};
use crate::policy::NodeGroup;
use crate::pool::{Enrolment, Format, Gate, Mode, Node, Snapshot};
use crate::text::count;

pub fn check(exam: &Examination, snapshot: &Snapshot) -> Check {
    let policy = exam.policy.filter(|policy| !policy.groups.is_empty());
    let mut findings: Vec<_> = snapshot
        .nodes
        .iter()
        .flat_map(|node| {
            let group = policy.map(|policy| Some(&policy.groups[policy.group_of(node)?]));
            let found = judge(node, group).into_iter().chain(old_format(node, group));
            found.map(|finding| finding.on(&node.name))
        })
        .collect();
    let enrolled = snapshot.nodes.iter().filter(|node| node.gate().is_some()).count();
    if enrolled == 0 && !exam.dry_run {
        let mend = "enrol a node; or, if you want only a dry run, check with `doctor --dry-run`";
        findings.push(Finding::new(Status::Fail, "no node is enrolled, so none can change", mend));
    }
    let all = count(snapshot.nodes.len() as u64, "node");
    Check::new("enrolment", format!("{enrolled} of {all} enrolled"), findings)
}

/// `group` is `None` without a policy, and `Some(None)` if no group of the policy has the node.
fn judge(node: &Node, group: Option<Option<&NodeGroup>>) -> Option<Finding> {
    let warn = |problem: String, mend: String| Finding::new(Status::Warn, problem, mend);
    match (&node.enrolment, group) {
        (Enrolment::Broken(why), _) => Some(broken(node, why)),
        (Enrolment::None, Some(None)) => None,
        (Enrolment::None, group) => {
            let group = group.flatten();
            let whose = group.map(|it| format!(", though in group `{}`", it.name));
            let problem = format!("not enrolled{}", whose.unwrap_or_default());
            node.off_limits.is_none().then(|| warn(problem, install(group, None)))
        }
        (Enrolment::Enrolled(_), Some(None)) => Some(warn(
            "enrolled, but in no group of the policy".into(),
            format!(
                "widen a group's `match`; or {RESTART}, and delete Slotwright's file just before \
                 the restart"
            ),
        )),
        (Enrolment::Enrolled(gate), group) => {
            let stale = group.flatten().and_then(|group| outdated(gate, group));
            stale.or_else(|| {
                let mend =
                    "nothing, if that is meant; otherwise see the node's config and StartLog";
                Some(warn(format!("left alone: {}", node.off_limits.as_ref()?), mend.into()))
            })
        }
    }
}

/// Not for a file that is to be deleted, or replaced at a restart.
fn old_format(node: &Node, group: Option<Option<&NodeGroup>>) -> Option<Finding> {
    let gate = node.gate().filter(|gate| gate.format == Format::One)?;
    let stays = group.is_none_or(|group| group.is_some_and(|it| outdated(gate, it).is_none()));
    let problem = "its file has format 1, so any job that is large enough can take its reserved \
                   room, and each renewal is a reconfig";
    stays.then(|| Finding::new(Status::Warn, problem, UPGRADE))
}

/// The reason has its mend after a colon. Without the slot's name, like nodes share one finding.
fn broken(node: &Node, why: &str) -> Finding {
    let own = format!("@{}", node.name);
    let words = why.split(' ').map(|word| if word.ends_with(&own) { "a slot" } else { word });
    let why = words.collect::<Vec<_>>().join(" ");
    let (problem, mend) = why.split_once(": ").unwrap_or((&why, "install its file again"));
    Finding::new(Status::Fail, format!("broken: {problem}"), mend)
}

fn outdated(gate: &Gate, group: &NodeGroup) -> Option<Finding> {
    let what = if gate.mode != group.mode {
        format!("is for {} mode, and group `{}` is {}", gate.mode, group.name, group.mode)
    } else if !group.agrees_with(gate) {
        format!("has other slot types than group `{}`", group.name)
    } else {
        return None;
    };
    Some(Finding::new(
        Status::Fail,
        format!("outdated: its file {what}"),
        install(Some(group), Some(gate)),
    ))
}

/// Only a restart makes new slots, or takes away those of the `present` file.
fn install(group: Option<&NodeGroup>, present: Option<&Gate>) -> String {
    let mode = group.map(|group| group.mode);
    let file = format!(
        "install the output of `slotwright node-config --policy FILE --group {}{}` as \
         config.d/99-slotwright.conf",
        group.map_or("NAME", |group| &group.name),
        if mode == Some(Mode::Overlay) { " --cpus N --memory SIZE" } else { "" },
    );
    match (mode, present) {
        (None, _) => format!("{file}, in the way that its first lines describe"),
        (Some(Mode::Partitionable), None) => format!("{file}, and {RECONFIG}"),
        _ => format!("{RESTART}; just before the restart, {file}"),
    }
}
