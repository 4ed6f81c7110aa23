//! Asks a sample of the enrolled nodes themselves for access, for their config, and for the time.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};

use super::settings::Settings;
use super::{Check, Finding, RECONFIG, Status};
use crate::condor::probe::{access_levels, is_on_path};
use crate::condor::tools::Tools;
use crate::policy::Policy;
use crate::pool::{Act, Node, PoolError, Snapshot};
use crate::units::{NodeName, Time};

/// Each visit runs one tool at a time.
const AT_ONCE: usize = 10;

pub struct Visit {
    pub node: NodeName,
    /// By at least how many seconds its clock is ahead of this host's, if it lets us read.
    pub ahead: Result<i64, PoolError>,
    levels: Vec<(&'static str, Result<String, PoolError>)>,
    pub settings: Option<Result<Settings, PoolError>>,
}

impl Visit {
    pub fn lacks_access(&self) -> bool {
        self.levels.iter().any(|(_, answer)| answer.is_err())
    }
}

/// At most `most` enrolled nodes. Config tends to be alike within a group and among neighbouring
/// names, so each group and file gets its share, spread over its nodes.
pub fn sample<'a>(policy: Option<&Policy>, snapshot: &'a Snapshot, most: usize) -> Vec<&'a Node> {
    let mut kinds = BTreeMap::<_, Vec<&Node>>::new();
    for node in &snapshot.nodes {
        if let Some(gate) = node.gate() {
            let group = policy.and_then(|policy| policy.group_of(node));
            kinds.entry((group, &gate.knob)).or_default().push(node);
        }
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(Vec::len);
    let mut chosen = Vec::new();
    for (done, nodes) in kinds.iter().enumerate() {
        let share = (most - chosen.len()).div_ceil(kinds.len() - done).min(nodes.len());
        chosen.extend((0..share).map(|at| nodes[at * nodes.len() / share]));
    }
    chosen.sort_by_key(|node| &node.name);
    chosen
}

pub async fn all(tools: &Tools, nodes: &[&Node], dry_run: bool) -> Vec<Visit> {
    let visits: Vec<_> = nodes.iter().map(|node| visit(tools, node, dry_run)).collect();
    let mut visits: Vec<_> = stream::iter(visits).buffer_unordered(AT_ONCE).collect().await;
    visits.sort_by(|a, b| a.node.cmp(&b.node));
    visits
}

async fn visit(tools: &Tools, node: &Node, dry_run: bool) -> Visit {
    let asked = Time::now();
    let found = tools.inspect(node).await;
    // It read its clock at some moment of the call, so a slow call is no sign of skew.
    let answered = Time::now().max(asked);
    let ahead = found.as_ref().map(|it| it.clock.0 - it.clock.clamp(asked, answered).0);
    let ahead = ahead.map_err(PoolError::clone);
    let mut visit = Visit { node: node.name.clone(), ahead, levels: Vec::new(), settings: None };
    if let (Ok(found), false) = (&found, dry_run)
        && let Some(gate) = found.gate()
    {
        for level in access_levels(gate).into_iter().filter(|_| is_on_path("condor_ping")) {
            // ADMINISTRATOR implies WRITE, so the mend for the one is the mend for both.
            let lacks_more = matches!(visit.levels.last(), Some(("ADMINISTRATOR", Err(_))));
            if !lacks_more {
                visit.levels.push((level, tools.ping(found, level).await));
            }
        }
        visit.settings = Some(Settings::of(tools, found, gate).await);
    }
    visit
}

pub fn access(visits: &[Visit], snapshot: &Snapshot, dry_run: bool) -> Check {
    if dry_run {
        return Check::skipped("access", "a dry run reads only the collector and the schedds");
    } else if visits.is_empty() {
        return Check::skipped("access", "no node is enrolled");
    }
    let (mut findings, mut identities) = (Vec::new(), BTreeSet::new());
    for visit in visits {
        if let Err(error) = &visit.ahead {
            let mend = "see that the startd is up, that this host reaches its port, and that this \
                        user has READ access to it";
            let finding = Finding::new(Status::Fail, "its startd cannot be read", mend);
            findings.push(finding.on(&visit.node).because(error));
        }
        for (level, answer) in &visit.levels {
            match answer {
                Ok(identity) => drop(identities.insert(identity.as_str())),
                Err(error) => findings.push(refusal(level).on(&visit.node).because(error)),
            }
        }
    }
    let enrolled = snapshot.nodes.iter().filter(|node| node.gate().is_some()).count();
    let tried = |level: &&str| visits.iter().flat_map(|it| &it.levels).any(|it| it.0 == *level);
    let tried = Vec::from_iter(["WRITE", "CONFIG", "ADMINISTRATOR"].into_iter().filter(tried));
    let levels = match tried.split_last() {
        Some((last, others)) => format!("{} and {last}", [&["READ"], others].concat().join(", ")),
        None => "only READ".to_owned(),
    };
    let who = identities.first().map(|identity| format!(", as {identity}")).unwrap_or_default();
    let summary = format!("{levels} tried on {} of {enrolled} enrolled{who}", visits.len());
    Check::new("access", summary, findings)
}

fn refusal(level: &str) -> Finding {
    let mend = format!(
        "add `STARTD.ALLOW_{level} = $(ALLOW_{level}) USER@DOMAIN` to its config, with the \
         controller's identity, and {RECONFIG}; a token must be unexpired, signed with a key that \
         the node has, and made with `-authz {level}`"
    );
    Finding::new(Status::Fail, format!("{level} access is refused"), mend)
}
