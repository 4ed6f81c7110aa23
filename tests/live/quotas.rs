//! Group quotas, with surplus on.

use crate::harness::*;

const QUOTAS: &str = "GROUP_NAMES = flood, wide\nGROUP_QUOTA_flood = 4\nGROUP_QUOTA_wide = 8\n\
                      GROUP_ACCEPT_SURPLUS = true\n";

#[test]
#[ignore = "needs HTCondor"]
fn a_group_of_four_core_jobs_reaches_its_quota_against_a_flood_and_does_not_pass_it() {
    let mut pool = Pool::start_with(QUOTAS);
    pool.set_policy(&with_a_wide_type());
    ["a", "b", "c"].into_iter().for_each(|node| pool.enrol(node, ""));
    pool.wait_for_nodes();
    let of = |job: Job, group: &str| job.by("someone").with(&format!("accounting_group = {group}"));
    // One of these keeps each node from coming free by luck.
    let pins = ["a", "b", "c"].map(|node| pool.submit(of(Job::of(1000).on(node), "flood")));
    pins.iter().for_each(Batch::wait_to_start);
    let flood = pool.submit(of(Job::of(1000).times(400).lasting(8), "flood"));
    flood.wait_for_more(9);
    let wide = pool.submit(of(Job::of(1000).cpus(4).times(6), "wide"));
    let _controller = pool.controller(&[]);
    let reserved =
        || ["a", "b", "c"].into_iter().filter(|it| pool.terms(it) == Terms::Held).count();
    wait_for("two reservations", 2, reserved);
    pins.iter().for_each(Batch::finish);
    wait_for("the group to have its quota", 2, || wide.started());
    wait_for("the reservations to end", 0, reserved);

    flood.wait_for_more(8);
    assert_eq!((wide.started(), reserved()), (2, 0));
    let plan = pool.plan().to_string();
    assert!(plan.contains("more room would take wide past its quota"), "{plan}");
    pool.assert_no_harm();
}
