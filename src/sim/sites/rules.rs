//! The policy's rules, in a pool that small jobs keep full.

use super::*;
use crate::sim::batch;

fn ruled(mode: &str, rule: &str) -> Scenario {
    let rules = parse(rule).rules;
    let jobs = [
        stream(200, "bob", SLIM, 0, HOUR),
        batch(1, "atlas.ann", FAT, 590, HOUR),
        batch(1, "cms.cid", FAT, 600, HOUR),
    ];
    let mut site = site(Policy { rules, ..slim_and_fat(mode, "") }, &machines(1, NODE), &jobs);
    site.run_until(12 * HOUR);
    site.assert_harmless();
    site
}

#[test]
fn a_weighted_job_starts_before_an_older_one_and_an_exempt_one_gets_no_room() {
    for mode in MODES {
        let plain = ruled(mode, "");
        assert!(start(&plain, "atlas.ann") < start(&plain, "cms.cid"), "{mode}");
        let weighted = ruled(mode, "[[rule]]\nmatch = 'AcctGroup == \"cms\"'\nweight = 4");
        assert!(start(&weighted, "cms.cid") < start(&weighted, "atlas.ann"), "{mode}");
        let exempt = ruled(mode, "[[rule]]\nmatch = 'RequestMemory > 4000'\nweight = 0");
        assert_eq!(exempt.counts().commands, 0, "{mode}");
    }
}

#[test]
fn exempt_small_jobs_are_kept_out_like_any_others() {
    for mode in MODES {
        let exempt = ruled(mode, "[[rule]]\nmatch = 'Owner == \"bob\"'\nweight = 0");
        assert_eq!(start(&exempt, "cms.cid"), start(&ruled(mode, ""), "cms.cid"), "{mode}");
    }
}
