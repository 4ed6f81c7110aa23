use super::*;

/// So many partitionable nodes of so many cores, under a negotiator with this config.
fn pool(nodes: usize, cores: u32, config: &str, jobs: &[Vec<Job>]) -> Engine {
    let node = |number| Machine::new(&format!("n{number:02}"), Size::new(cores, 99_000, 0));
    let mut pool = pool_of(Mode::Partitionable, &Vec::from_iter((0..nodes).map(node)), jobs);
    if !config.is_empty() {
        pool.set_negotiation(Arc::new(Negotiation::parse(config).unwrap()));
    }
    pool
}

/// How many of each user's one-core jobs are running on 100 one-core nodes after a few cycles.
fn shares<const N: usize>(config: &str, jobs: [(&str, usize); N]) -> [usize; N] {
    let mut pool = pool(100, 1, config, &jobs.map(|(who, n)| batch(n, who, SLIM, 0, 9000)));
    jobs.map(|(who, _)| pool.starts_by(600, who).len())
}

#[test]
fn users_of_equal_priority_split_the_pool_and_an_unused_share_is_spun_again() {
    assert_eq!(shares("", [("ann", 200), ("bob", 200)]), [50, 50]);
    // The second spin shares out the whole pool again, and the first in order is served first.
    assert_eq!(shares("", [("ann", 200), ("bob", 200), ("cy", 10)]), [50, 40, 10]);
}

#[test]
fn a_partitionable_slot_goes_to_one_submitter_in_a_cycle_whose_schedd_fills_it() {
    let jobs = [("ann", 7), ("bob", 20)].map(|(who, n)| batch(n, who, SLIM, 0, 9000));
    let mut stock = pool(1, 12, "", &jobs);
    assert_eq!(stock.starts_by(600, "ann"), [0; 7]);
    assert_eq!(stock.starts_by(600, "bob"), [60; 5]);
    let mut carved = pool(1, 12, "CONSUMPTION_POLICY = true", &jobs);
    assert_eq!(["ann", "bob"].map(|who| carved.starts_by(600, who)), [[0; 6]; 2]);
}

#[test]
fn a_submitters_jobs_are_spread_over_the_slots_unless_the_negotiator_goes_depth_first() {
    let jobs_on_each = |config| {
        let mut pool = pool(3, 4, config, &[batch(5, "ann", SLIM, 0, 9000)]);
        pool.advance(EPOCH);
        Vec::from_iter(pool.nodes.iter().map(|node| node.claims().count()))
    };
    assert_eq!(jobs_on_each(""), [2, 2, 1]);
    assert_eq!(jobs_on_each("NEGOTIATOR_DEPTH_FIRST = true"), [4, 1, 0]);
}

const QUOTAS: &str = "GROUP_NAMES = a b\nGROUP_QUOTA_a = 20\nGROUP_QUOTA_b = 60\n";

#[test]
fn a_group_stops_at_its_quota_unless_it_accepts_surplus_or_regroups() {
    let jobs = [("a.ann", 200), ("a.al", 200), ("b.bob", 10)];
    assert_eq!(shares(QUOTAS, jobs), [10, 10, 10]);
    for knob in ["GROUP_ACCEPT_SURPLUS", "GROUP_AUTOREGROUP"] {
        let [ann, al, bob] = shares(&format!("{QUOTAS}{knob} = true"), jobs);
        assert_eq!([ann + al, bob], [90, 10], "{knob}");
    }
}

#[test]
fn those_in_no_group_have_what_the_quotas_leave() {
    assert_eq!(shares(QUOTAS, [("a.ann", 200), ("b.bob", 200), ("cy", 200)]), [20, 60, 20]);
}

#[test]
fn subgroups_share_surplus_within_the_quota_of_a_parent_that_accepts_none() {
    let config = "GROUP_NAMES = a a.x a.y\nGROUP_QUOTA_a = 40\nGROUP_QUOTA_DYNAMIC_a.x = 0.5\n\
                  GROUP_QUOTA_DYNAMIC_a.y = 0.5\nGROUP_ACCEPT_SURPLUS = true\n\
                  GROUP_ACCEPT_SURPLUS_a = false";
    assert_eq!(shares(config, [("a.y.bob", 0), ("a.x.ann", 200)]), [0, 40]);
}

#[test]
fn a_quota_whose_jobs_match_nothing_is_surplus_in_the_next_round() {
    let jobs = [batch(200, "a.ann", SLIM, 0, 9000), batch(99, "b.bob", NODE, 0, 9000)];
    let mut pool = pool(100, 1, &format!("{QUOTAS}GROUP_ACCEPT_SURPLUS = true"), &jobs);
    assert_eq!(pool.starts_by(0, "a.ann").len(), 100);
}

#[test]
fn a_snapshot_has_the_room_under_a_quota_as_a_live_one_would() {
    let jobs = [batch(15, "a.ann", SLIM, 0, 9000), batch(1, "a.ann", NODE, 0, 9000)];
    let mut pool = pool(100, 1, QUOTAS, &jobs);
    pool.advance(at(60));
    for snapshot in [pool.snapshot(), pool.snapshot()] {
        assert_eq!((snapshot.caps[0].name.as_str(), snapshot.caps[0].room), ("quota of a", 5.0));
        assert_eq!(snapshot.classes[0].charges, [(0, 4.0)]);
    }
}

#[test]
fn a_groups_cores_are_measured_only_while_it_has_a_backlog() {
    let jobs = [batch(30, "a.ann", SLIM, 0, 1500), batch(5, "b.bob", SLIM, 10, 9000)];
    let mut pool = pool(100, 1, QUOTAS, &jobs);
    pool.advance(at(9000));
    let used = pool.group_use().into_iter().map(|it| (it.quota_cores, it.backlog_s, it.held_cores));
    assert_eq!(Vec::from_iter(used), [(20.0, 1500.0, 20.0), (60.0, 0.0, 0.0)]);
}

#[test]
fn a_site_may_let_short_jobs_into_a_drain_and_keep_the_node_for_large_ones() {
    let mut short = batch(1, "cy", SLIM, 100, 50);
    short[0].ask.limit = Some(Duration::from_secs(60));
    let jobs = [batch(1, "ann", SLIM, 0, 590), batch(1, "ann", SLIM, 100, 50), short];
    let mut pool = pool(1, 4, "", &jobs);
    pool.advance(at(10));
    let short_jobs = Some(Duration::from_secs(300));
    pool.drain(0, "defrag", DrainTerms { short_jobs, keep_for: Some(NODE) });
    assert_eq!(pool.starts_by(900, "cy"), [120]);
    assert_eq!(pool.starts_by(900, "ann"), [0, 720]);
}
