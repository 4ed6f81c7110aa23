//! What the planner does at each site under `policies/`, kept so that a change to it can be seen.
//!
//! These are not known to be the best courses. After a change that is meant, run the tests with
//! `INSTA_UPDATE=always`, and read the difference in `golden/`.

use std::fmt::Write;

use super::*;

/// Enough to show how a site is brought into shape, and few enough to review.
const MAX_CHANGES: usize = 12;

/// Each change as it is planned, and then each user's wait.
fn course(policy: Policy, machines: &[Machine], jobs: &[Vec<Job>], hours: u64) -> String {
    let mut site = site(policy, machines, jobs);
    let mut lines = Vec::new();
    site.run_watching(hours * HOUR, |plan| {
        let minute = plan.now.since(crate::sim::inputs::EPOCH).as_secs() / MINUTE;
        lines.extend(plan.changes.iter().map(|it| {
            format!("{minute:>5} min  {} {} to {} for {}\n", it.node, it.action, it.to, it.unblocks)
        }));
        false
    });
    site.assert_harmless();
    let mut text = lines[..lines.len().min(MAX_CHANGES)].concat();
    writeln!(text, "changes in {hours} h: {}", lines.len()).unwrap();
    for batch in jobs {
        let user = batch[0].ask.user.as_str();
        let waits: Vec<_> = site.starts(user).iter().map(|it| it.at - it.submitted).collect();
        let mean = waits.iter().sum::<u64>() / MINUTE / waits.len().max(1) as u64;
        let started = format!("{} of {} started", waits.len(), batch.len());
        writeln!(text, "{user}: {started}, after {mean} min on average").unwrap();
    }
    text
}

/// A backlog of small jobs, and large ones that come an hour later.
fn burst(small: (usize, Size), large: (usize, Size)) -> [Vec<Job>; 2] {
    [stream(small.0, "small", small.1, 0, HOUR), stream(large.0, "large", large.1, HOUR, HOUR)]
}

macro_rules! golden {
    ($test:ident, $name:literal, $machines:expr, $jobs:expr) => {
        #[test]
        fn $test() {
            let course = course(shipped!($name), &$machines, &$jobs, 12);
            insta::with_settings!(
                { snapshot_path => "golden", prepend_module_to_snapshot => false, omit_expression => true },
                { insta::assert_snapshot!($name, course) }
            );
        }
    };
}

const fn memory(megabytes: u64) -> Size {
    Size::new(1, megabytes, 0)
}

golden!(
    two_way,
    "two-way",
    machines(2, Size::new(2, 512, 0)),
    burst((24, memory(200)), (3, memory(400)))
);
golden!(
    fat_and_slim,
    "fat-and-slim",
    machines(6, Size::new(16, 48 * GB, 0)),
    burst((600, memory(2500)), (12, memory(16 * GB)))
);
golden!(
    five_bins,
    "five-bins",
    machines(4, Size::new(16, 32 * GB, 0)),
    burst((400, memory(2000)), (6, memory(15 * GB)))
);
golden!(
    one_each,
    "one-each",
    machines(5, Size::new(16, 64 * GB, 0)),
    burst((500, memory(4000)), (8, memory(32 * GB)))
);
golden!(
    long_tail,
    "long-tail",
    machines(6, Size::new(8, 6 * GB, 0)),
    burst((300, memory(400)), (10, memory(1800)))
);
golden!(
    one_two_four,
    "one-two-four",
    machines(2, NODE),
    burst((50, memory(GB)), (4, Size::new(4, GB, 0)))
);
golden!(
    mixed_node,
    "mixed-node",
    mixed_nodes(),
    burst((150, memory(GB)), (6, Size::new(4, 4 * GB, 0)))
);
golden!(
    half_dedicated,
    "half-dedicated",
    super::policies::dedicated_nodes(48),
    serial_and_parallel()
);

fn mixed_nodes() -> Vec<Machine> {
    let mut nodes = machines(3, Size::new(8, 8 * GB, 0));
    nodes.iter_mut().for_each(|node| node.beside = vec![memory(GB); 2]);
    nodes
}

fn serial_and_parallel() -> [Vec<Job>; 2] {
    [stream(900, "serial", memory(2000), 0, HOUR), super::policies::parallel(8, HOUR)]
}
