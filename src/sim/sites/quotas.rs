//! Group quotas, with surplus on.

use super::*;
use crate::plan::HeldBack;
use crate::sim::batch;

const EIGHT: Size = Size::new(8, 16 * GB, 0);
const FOUR: Size = Size::new(4, 4000, 0);

/// Six nodes of eight cores, which `flood.bob` has filled before `others` come.
fn flooded(mode: &str, quotas: &[(&str, u32)], others: &[Vec<Job>]) -> Scenario {
    let types = "[[slot_type]]\nname = 'one'\ncpus = 1\nmemory = '2GB'\n\
                 [[slot_type]]\nname = 'four'\ncpus = 4\nmemory = '8GB'";
    let policy = parse(&format!("{types}\n[[group]]\nname = 'all'\nmode = '{mode}'"));
    let names: Vec<_> = quotas.iter().map(|(name, _)| *name).collect();
    let mut config = format!("GROUP_ACCEPT_SURPLUS = true\nGROUP_NAMES = {}\n", names.join(", "));
    config.extend(quotas.iter().map(|(name, cores)| format!("GROUP_QUOTA_{name} = {cores}\n")));
    let jobs = [stream(2000, "flood.bob", SLIM, 0, HOUR), others.concat()];
    site(policy, &machines(6, EIGHT), &jobs).with_negotiator(&config)
}

/// The cores that a submitter's four-core jobs hold from the sixth hour on: the mean, and the most.
fn held(site: &mut Scenario, user: &str) -> (f64, usize) {
    let at = |minutes: u64| {
        site.run_until(minutes * MINUTE);
        4 * running(site, user)
    };
    let cores: Vec<_> = (360..1200).step_by(10).map(at).collect();
    site.assert_harmless();
    (cores.iter().sum::<usize>() as f64 / cores.len() as f64, cores.into_iter().max().unwrap())
}

#[test]
fn a_group_of_wide_jobs_reaches_its_quota_against_a_flood_and_does_not_pass_it() {
    for quota in [8, 32] {
        let wide = [stream(400, "wide.ann", FOUR, 600, 6 * HOUR)];
        let mut site = flooded("partitionable", &[("flood", 48 - quota), ("wide", quota)], &wide);
        let (mean, most) = held(&mut site, "wide.ann");
        assert!(
            mean >= 0.9 * f64::from(quota) && most == quota as usize,
            "{quota}: {mean}, {most}"
        );
    }
}

#[test]
fn a_job_larger_than_its_groups_quota_gets_no_room_that_others_want_and_is_told_so() {
    for mode in MODES {
        let mut site =
            flooded(mode, &[("flood", 45), ("wide", 3)], &[batch(1, "wide.ann", FOUR, 600, HOUR)]);
        assert!(
            !site.run_watching(4 * HOUR, |plan| plan.changes.iter().any(|it| it.unblocks > 0)),
            "{mode}"
        );
        let demand = site.plan().unwrap().demand.iter().find(|it| it.user.as_str() == "wide.ann");
        assert_eq!(demand.unwrap().held_back, Some(HeldBack::OverQuota("wide".into())), "{mode}");
    }
}

#[test]
fn a_subgroup_has_what_its_sibling_leaves_of_their_parents_quota() {
    let quotas = [("flood", 24), ("lab", 24), ("lab.wide", 4), ("lab.idle", 20)];
    let mut site =
        flooded("partitionable", &quotas, &[stream(400, "lab.wide.ann", FOUR, 600, 6 * HOUR)]);
    let (mean, most) = held(&mut site, "lab.wide.ann");
    assert!(mean >= 0.9 * 24.0 && most == 24, "{mean}, {most}");
}
