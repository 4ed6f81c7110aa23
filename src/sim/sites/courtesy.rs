//! Nobody starves: not the small jobs, not another user, and not when the controller dies.

use super::*;
use crate::pool::ControllerId;
use crate::sim::batch;

#[test]
fn one_users_flood_leaves_some_of_the_budget_to_another() {
    for mode in MODES {
        let size = Size::new(32, 64 * GB, 0);
        let jobs = [
            stream(600, "bob", SLIM, 0, 2 * HOUR),
            batch(2_000, "flood", FAT, 600, HOUR),
            batch(1, "ann", Size::new(2, 6000, 0), 600, HOUR),
        ];
        let wide = "max_changing = 2\nurgency = 1000\n[[slot_type]]\nname = 'slim'\ncpus = 1\nmemory = '2GB'";
        let policy = parse(&format!(
            "[control]\n{wide}\n[[slot_type]]\nname = 'fat'\ncpus = 1\nmemory = '6GB'\n\
             [[slot_type]]\nname = 'wide'\ncpus = 2\nmemory = '6GB'\n\
             [[group]]\nname = 'all'\nmode = '{mode}'"
        ));
        let mut site = site(policy, &machines(8, size), &jobs);
        assert!(site.run_watching(HOUR, |plan| !plan.changes.is_empty()));
        let planned = |user| {
            let demand = &site.plan().unwrap().demand;
            demand.iter().find(|it| it.user.as_str() == user).unwrap().planned
        };
        assert!(planned("flood") > 1 && planned("ann") == 1, "{mode}");
    }
}

#[test]
fn small_jobs_keep_their_share_under_a_flood_of_large_ones() {
    for mode in ["static", "overlay"] {
        let whole = Size::new(1, 8 * GB, 0);
        let policy = parse(&format!(
            "[[slot_type]]\nname = 'slim'\ncpus = 1\nmemory = '2GB'\n\
             [[slot_type]]\nname = 'whole'\ncpus = 1\nmemory = '8GB'\n\
             [[group]]\nname = 'all'\nmode = '{mode}'"
        ));
        let jobs = [stream(900, "ann", whole, 0, HOUR), stream(900, "bob", SLIM, 3 * HOUR, HOUR)];
        let mut site = site(policy, &machines(6, NODE), &jobs);
        site.run_until(3 * HOUR - 1);
        assert_eq!(layouts(&site), ["1 whole"; 6], "{mode}");
        site.run_until(16 * HOUR);
        let slim = layouts(&site).iter().filter(|layout| *layout == "4 slim").count();
        assert_eq!(slim, 3, "{mode}: {:?}", layouts(&site));
        site.assert_harmless();
    }
}

#[test]
fn a_dead_controller_strands_nothing_and_a_new_one_finishes_the_work() {
    for mode in MODES {
        let jobs = [stream(400, "bob", SLIM, 0, HOUR), batch(1, "ann", FAT, 300, 600)];
        let mut site = site(slim_and_fat(mode, ""), &machines(1, NODE), &jobs);
        assert!(site.run_watching(HOUR, |plan| !plan.changes.is_empty()), "{mode}");
        site.stop_controller();
        site.run_until(2 * HOUR);
        assert_eq!((running(&site, "bob"), site.starts("ann").len()), (4, 0), "{mode}");
        site.start_controller(slim_and_fat(mode, ""), ControllerId(2));
        site.run_until(5 * HOUR);
        assert_eq!(site.starts("ann").len(), 1, "{mode}");
        site.assert_harmless();
    }
}

#[test]
fn a_node_that_is_not_enrolled_is_never_touched() {
    for mode in MODES {
        let mut nodes = machines(1, NODE);
        nodes[0].enrolled = false;
        let jobs = [stream(40, "bob", SLIM, 0, HOUR), batch(1, "ann", FAT, 300, 600)];
        let mut site = site(slim_and_fat(mode, ""), &nodes, &jobs);
        site.run_until(3 * HOUR);
        assert_eq!(site.counts().commands, 0, "{mode}");
    }
}
