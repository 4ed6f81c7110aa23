//! Examines a deployment without changing it, and says how to mend what is wrong.
//!
//! The collector is asked about every node, in a fixed number of queries. Only a sample of the
//! nodes are asked themselves.

mod clocks;
mod enrolment;
mod negotiation;
mod report;
mod settings;
mod site;
#[cfg(test)]
mod tests;
mod visit;

pub use report::*;

use crate::condor::tools::Tools;
use crate::policy::{self, Policy};
use crate::pool::{PoolError, Snapshot};
use crate::text::count;

pub struct Examination<'a> {
    pub policy: Option<&'a Policy>,
    /// `None` for saved files.
    pub tools: Option<&'a Tools>,
    /// The pool is observed through the REST service.
    pub restd: bool,
    /// Ask only for what a dry run needs.
    pub dry_run: bool,
    /// The most nodes to ask directly.
    pub sample: usize,
}

/// The checks that need the tools and a pool, in the report's order.
const LIVE: [&str; 6] = ["versions", "access", "knob", "claims", "clocks", "defrag"];

/// How a mend ends. None may name a restart command, since even a peaceful one can evict.
const RECONFIG: &str = "run `condor_reconfig -daemon startd` there";
const RESTART: &str = "restart the startd once the node is closed and idle, as \"Restarting a node \
                       safely\" in docs/modes.md describes";
const UPGRADE: &str = "rename the output of `slotwright node-config`, with the same group and flags \
                       as before, over its file, and run `condor_reconfig -daemon startd` there; \
                       running jobs go on, and no restart is needed";

impl Examination<'_> {
    pub async fn of(&self, seen: Result<Snapshot, PoolError>) -> Report {
        let mut checks = vec![site::tools(self, seen.as_ref().ok()), pool(&seen)];
        let Ok(snapshot) = seen else {
            let rest = ["policy", "enrolment", "preemption", "negotiator", "checkpoints"]
                .into_iter()
                .chain(LIVE);
            checks.extend(rest.map(|name| Check::skipped(name, "the pool cannot be read")));
            return Report::new(checks);
        };
        checks.push(self.policy(&snapshot));
        checks.push(enrolment::check(self, &snapshot));
        checks.extend(negotiation::checks(self, &snapshot));
        match self.tools.filter(|_| site::can_query()) {
            Some(tools) => checks.extend(self.live(tools, &snapshot).await),
            None => {
                let why = "it takes a live pool and HTCondor's tools";
                checks.extend(LIVE.map(|name| Check::skipped(name, why)));
            }
        }
        Report::new(checks)
    }

    async fn live(&self, tools: &Tools, snapshot: &Snapshot) -> [Check; LIVE.len()] {
        let nodes = visit::sample(self.policy, snapshot, self.sample);
        let (own, startds, negotiators, defrag, visits) = tokio::join!(
            tools.version(),
            tools.startds(),
            tools.negotiators(),
            site::defrag(tools),
            visit::all(tools, &nodes, self.dry_run),
        );
        let listed = startds.map(|startds| site::listed(snapshot, &startds));
        let lease = self.policy.map_or(Policy::default().control.lease, |it| it.control.lease);
        [
            site::versions(own, &listed),
            visit::access(&visits, snapshot, self.dry_run),
            settings::knob(&visits, self.dry_run),
            settings::claims(&visits, self.dry_run),
            clocks::check(lease, &listed, &negotiators, &visits),
            defrag,
        ]
    }

    fn policy(&self, snapshot: &Snapshot) -> Check {
        let Some(policy) = self.policy else {
            return Check::skipped("policy", "none is given; `slotwright init` writes one");
        };
        let mend = "change the policy, or ignore this if such nodes are still to come";
        let warnings = policy::warnings(policy, snapshot).into_iter();
        let findings = warnings.map(|warning| Finding::new(Status::Warn, warning, mend));
        Check::new("policy", count(policy.groups.len() as u64, "group"), findings)
    }
}

fn pool(seen: &Result<Snapshot, PoolError>) -> Check {
    let snapshot = match seen {
        Ok(snapshot) => snapshot,
        Err(error) => {
            let mend = "see that the collector is up, that --pool or COLLECTOR_HOST names it, and \
                        that this user has READ access to it";
            let finding = Finding::new(Status::Fail, "the pool cannot be read", mend);
            return Check::new("pool", "no answer", [finding.because(error)]);
        }
    };
    let unheard = snapshot.unheard.iter().map(|schedd| {
        let mend = "start the schedd, or give this user READ access to it; until then its jobs \
                    are not served";
        Finding::new(Status::Fail, format!("a queue cannot be read: {schedd}"), mend)
    });
    let empty = snapshot.nodes.is_empty().then(|| {
        let mend = "start the execute nodes, or name their collector with --pool";
        Finding::new(Status::Fail, "the collector lists no slot", mend)
    });
    let summary = format!("{} can be read", count(snapshot.nodes.len() as u64, "node"));
    Check::new("pool", summary, unheard.chain(empty))
}
