//! What surrounds the controller: the tools, the versions, and `condor_defrag`.

use std::collections::BTreeMap;

use super::{Check, Examination, Finding, Status};
use crate::condor::probe::{self, Listing, is_on_path};
use crate::condor::tools::Tools;
use crate::condor::version::Version;
use crate::pool::{PoolError, Snapshot};
use crate::text::count;
use crate::units::NodeName;

/// The release that the live tests run on. The node's file leans on details of the config language.
const TESTED: Version = Version([23, 9, 6]);

/// Each costs two calls, and a pool has one or two.
const MAX_DEFRAGS: usize = 8;

pub type Listed = Result<Vec<(NodeName, Listing)>, PoolError>;

pub fn listed(snapshot: &Snapshot, by: &BTreeMap<String, Listing>) -> Vec<(NodeName, Listing)> {
    let of = |node| by.get(&probe::address_of(node)?).cloned();
    snapshot.nodes.iter().filter_map(|node| Some((node.name.clone(), of(node)?))).collect()
}

pub fn unanswered(name: &'static str, error: &PoolError) -> Check {
    let mend = "run this again, and see the CollectorLog if it fails again";
    let finding = Finding::new(Status::Warn, "the collector did not answer", mend);
    Check::new(name, "not known", [finding.because(error)])
}

pub fn can_query() -> bool {
    is_on_path("condor_status")
}

pub fn tools(exam: &Examination, snapshot: Option<&Snapshot>) -> Check {
    if exam.tools.is_none() || (exam.restd && exam.dry_run) {
        return Check::skipped("tools", "none is needed");
    }
    let gates = snapshot.iter().flat_map(|it| &it.nodes).filter_map(|node| node.gate());
    let acting =
        if exam.dry_run { Vec::new() } else { probe::acting_tools(&Vec::from_iter(gates)) };
    // Behind the REST service, a change still asks the startd through `condor_status`.
    let observing = &probe::OBSERVING_TOOLS[..if exam.restd { 1 } else { 2 }];
    let needed = [observing, &acting].concat();
    let kinds = [(Status::Fail, &needed[..]), (Status::Warn, probe::OPTIONAL_TOOLS)];
    let findings = kinds.into_iter().filter_map(|(status, tools)| {
        let missing: Vec<_> = tools.iter().copied().filter(|tool| !is_on_path(tool)).collect();
        let mend = "install HTCondor's own package, and put its bin and sbin folders on PATH";
        let problem = format!("not on PATH: {}", missing.join(", "));
        (!missing.is_empty()).then(|| Finding::new(status, problem, mend))
    });
    let found = needed.iter().filter(|tool| is_on_path(tool)).count();
    Check::new("tools", format!("{found} of the {} needed are on PATH", needed.len()), findings)
}

pub fn versions(own: Option<Version>, listed: &Listed) -> Check {
    let listed = match listed {
        Ok(listed) => listed,
        Err(error) => return unanswered("versions", error),
    };
    let old = |what: &str, version: Version| {
        let problem = format!("{what} {version}, and Slotwright is tested from {TESTED}");
        let mend = "upgrade HTCondor, or try one node before you enrol more";
        (version < TESTED).then(|| Finding::new(Status::Warn, problem, mend))
    };
    let nodes = listed.iter().filter_map(|(name, listing)| Some((name, listing.version?)));
    let range = nodes.clone().map(|it| it.1).min().zip(nodes.clone().map(|it| it.1).max());
    let range = match range {
        Some((oldest, newest)) if oldest == newest => oldest.to_string(),
        Some((oldest, newest)) => format!("{oldest} to {newest}"),
        None => "unknown".to_owned(),
    };
    let tools = own.map_or("unknown".to_owned(), |version| version.to_string());
    let findings = nodes.filter_map(|(name, version)| Some(old("it runs", version)?.on(name)));
    let findings = findings.chain(own.and_then(|version| old("the tools are", version)));
    Check::new("versions", format!("tools {tools}, nodes {range}"), findings)
}

pub async fn defrag(tools: &Tools) -> Check {
    let daemons = match tools.defrags().await {
        Ok(daemons) => daemons,
        Err(error) => return unanswered("defrag", &error),
    };
    // By default the setting is empty, and `()` would stop the daemon.
    let mend = "where it runs, add `DEFRAG_REQUIREMENTS = ($(DEFRAG_REQUIREMENTS:true)) && \
                SlotwrightFormat =?= undefined` at the end of the config, and run \
                `condor_reconfig`";
    let mut findings = Vec::new();
    for daemon in daemons.iter().take(MAX_DEFRAGS) {
        let which = format!("condor_defrag on {}", daemon.name);
        findings.extend(match tools.exposed_to(daemon).await {
            Ok(0) => None,
            Ok(slots) => {
                let slots = count(slots as u64, "enrolled partitionable slot");
                Some(Finding::new(Status::Fail, format!("{which} may drain {slots}"), mend))
            }
            Err(error) => {
                let problem = format!("{which} does not tell which nodes it may drain");
                Some(Finding::new(Status::Warn, problem, mend).because(error))
            }
        });
    }
    let summary = match (daemons.len(), findings.is_empty()) {
        (0, _) => "no condor_defrag runs",
        (_, true) => "condor_defrag runs, and drains no enrolled node",
        (_, false) => "condor_defrag runs",
    };
    Check::new("defrag", summary, findings)
}
