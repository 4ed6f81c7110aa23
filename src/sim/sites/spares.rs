//! Static nodes between bursts of large jobs.

use super::*;
use crate::plan::LeaseState;
use crate::sim::batch;

const BURSTS: u64 = 6;
const APART: u64 = 5 * HOUR;
const LAST: u64 = BURSTS * APART;

/// bob's jobs, which take about `typical` seconds, fill three nodes. ann's come now and then.
fn bursty(control: &str, typical: u64) -> Scenario {
    let mut jobs = vec![stream((1200 * HOUR / typical) as usize, "bob", SLIM, 0, typical)];
    jobs.extend((1..=BURSTS).map(|burst| batch(1, "ann", FAT, burst * APART, 10 * MINUTE)));
    site(slim_and_fat("static", control), &machines(3, NODE), &jobs)
}

fn spares(site: &Scenario) -> usize {
    site.plan().unwrap().in_flight.iter().filter(|it| it.reason == LeaseState::Spare).count()
}

#[test]
fn a_node_is_kept_while_bursts_keep_coming_and_goes_home_when_they_stop() {
    let mut site = bursty("", 2 * HOUR);
    site.run_until(LAST - HOUR);
    assert_eq!((spares(&site), running(&site, "ann")), (1, 0), "{:?}", layouts(&site));
    site.run_until(LAST + 3 * MINUTE);
    assert_eq!(running(&site, "ann"), 1);
    site.run_until(LAST + 2 * APART + HOUR);
    assert_eq!((spares(&site), running(&site, "bob")), (0, 12));
    site.assert_harmless();
}

#[test]
fn none_is_kept_where_a_drain_is_quick_or_the_policy_forbids_it() {
    let cases =
        [("", 20 * MINUTE), ("keep_spares = false", 2 * HOUR), ("max_idle_cores = 8", 2 * HOUR)];
    for (control, typical) in cases {
        let mut site = bursty(control, typical);
        let is_spare = site.run_watching(LAST + APART, |plan| {
            plan.in_flight.iter().any(|it| it.reason == LeaseState::Spare)
        });
        assert!(!is_spare, "{control}");
        assert_eq!(site.starts("ann").len(), BURSTS as usize, "{control}");
    }
}
