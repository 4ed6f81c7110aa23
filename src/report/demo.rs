//! The demo, told in three steps.

use std::time::Duration;

use super::plan;
use crate::sim::{Demo, Landing};
use crate::text::{count, fit, grid};
use crate::units::roughly;

pub fn story(demo: &Demo) -> String {
    let span = |seconds| roughly(Duration::from_secs(seconds));
    let Demo { node, small, large, large_jobs, counts, .. } = demo;
    let row = |it: &Landing| {
        let mode = it.mode.map(|mode| mode.to_string()).unwrap_or_default();
        (vec![it.node.to_string(), mode, span(it.waited_s)], Vec::new())
    };
    let parts = [
        fit(
            &format!(
                "1. A simulated pool has a node of each mode ({node}). A stream of small jobs \
                 ({}) keeps it full, and {large_jobs} large ones ({}) arrive. With no \
                 controller, {} of them start in {}.",
                small.memory,
                large.memory,
                demo.started_unaided,
                span(demo.watched_s),
            ),
            0,
        ),
        fit("2. The same pool again, with Slotwright. This is its plan:", 0),
        demo.plan.as_ref().map_or_else(|| fit("It found nothing to change.", 0), plan::table),
        fit(
            &format!("3. It applies the plan, and {} of the {large_jobs} run:", demo.started.len()),
            0,
        ),
        grid(&["NODE", "MODE", "WAITED"], demo.started.iter().map(row)),
        fit(
            &format!(
                "{}, {}. To see what it would do for your pool, run `slotwright plan`.",
                count(counts.evictions, "eviction"),
                count(counts.overcommits, "over-commit"),
            ),
            0,
        ),
    ];
    parts.join("\n")
}
