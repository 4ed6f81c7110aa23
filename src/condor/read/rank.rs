//! Reads a node's `RANK`, by which a job may preempt one that is running.

use super::fields::Fields;
use crate::classad::{Ad, Value};
use crate::condor::config::constant;
use crate::pool::{Ranking, rank_of};

/// `slots` is all of one startd's ads, the dynamic slots' too.
pub fn ranking<'a>(slots: impl Iterator<Item = &'a Ad>) -> Ranking {
    let mut node = Ranking::default();
    for ad in slots {
        let claimed = ad.text("State").is_some_and(|it| it.eq_ignore_ascii_case("Claimed"));
        let running = match ad.value("ChildCurrentRank") {
            Value::List(ranks) => ranks.iter().map(rank_of).reduce(f64::min),
            _ => claimed.then(|| rank_of(&ad.value("CurrentRank"))),
        };
        node.lowest = node.lowest.into_iter().chain(running).reduce(f64::min);
        match ad.get("Rank").map_or(Some(Value::Undefined), constant).as_ref().map(rank_of) {
            // It can be above a running job's only if the config has changed since that started.
            Some(rank) => {
                node.constant = node.constant.max(rank);
                node.preempts |= running.is_some_and(|running| rank > running);
            }
            None => node.preempts = true,
        }
    }
    node
}
