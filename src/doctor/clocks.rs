//! A lease ends at a time on the node's clock, and the negotiator and the planner read that time
//! on their own. So the three must agree.

use std::time::Duration;

use super::site::{Listed, unanswered};
use super::visit::Visit;
use super::{Check, Finding, Status};
use crate::condor::probe::Listing;
use crate::pool::PoolError;
use crate::units::{NodeName, roughly};

/// Less than this may be only the time that an update waited at a busy collector.
const NOTICEABLE: Duration = Duration::from_secs(10);

const MEND: &str = "keep the clocks of the nodes, the central manager and this host in step, with \
                    chrony or systemd-timesyncd";

pub fn check(
    lease: Duration,
    listed: &Listed,
    negotiators: &Result<Vec<Listing>, PoolError>,
    visits: &[Visit],
) -> Check {
    let (listed, negotiators) = match (listed, negotiators) {
        (Ok(listed), Ok(negotiators)) => (listed, negotiators),
        (Err(error), _) | (_, Err(error)) => return unanswered("clocks", error),
    };
    // The collector stamps each ad as it arrives, so its own clock cancels out.
    let against_negotiator = listed.iter().filter_map(|(name, node)| {
        let skews = negotiators.iter().filter_map(|it| Some(node.ahead? - it.ahead?));
        Some((name, "the negotiator's", skews.max_by_key(|skew| skew.unsigned_abs())?))
    });
    let against_us =
        visits.iter().filter_map(|it| Some((&it.node, "this host's", *it.ahead.as_ref().ok()?)));
    let skews: Vec<_> = against_negotiator.chain(against_us).collect();
    let unlisted = negotiators.is_empty().then(|| {
        let mend = "start one; if the collector has just restarted, wait five minutes";
        Finding::new(Status::Warn, "the collector lists no negotiator", mend)
    });
    let summary = match skews.iter().map(|it| it.2.unsigned_abs()).max() {
        Some(worst) => format!("the largest skew is {}", roughly(Duration::from_secs(worst))),
        None => "none could be compared".to_owned(),
    };
    let findings =
        skews.iter().filter_map(|(node, whose, ahead)| judge(lease, node, whose, *ahead));
    Check::new("clocks", summary, findings.chain(unlisted))
}

/// A lease is renewed at half time, so a skew of a quarter takes half of that margin.
fn judge(lease: Duration, node: &NodeName, whose: &str, ahead: i64) -> Option<Finding> {
    let skew = Duration::from_secs(ahead.unsigned_abs());
    let (status, harm) = match skew {
        _ if skew < NOTICEABLE => return None,
        _ if skew < lease / 4 => (Status::Warn, ""),
        _ => (Status::Fail, " by over a quarter of a lease"),
    };
    let way = if ahead > 0 { "ahead" } else { "behind" };
    let finding = Finding::new(status, format!("its clock differs from {whose}{harm}"), MEND);
    Some(finding.on(node).because(format!("{node} is {} {way}", roughly(skew))))
}
