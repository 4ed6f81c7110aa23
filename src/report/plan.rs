//! A plan, for a person at a terminal.

use std::time::Duration;

use crate::diagnose::Verdict;
use crate::plan::{Bar, Demand, Plan};
use crate::text::{count, fit, grid};
use crate::units::{NodeName, roughly};

/// Of each list. The JSON has them all.
const MAX_ROWS: usize = 20;

pub fn table(plan: &Plan) -> String {
    let parts = [summary(plan), demand(plan), changes(plan), in_flight(plan), left_alone(plan)];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn summary(plan: &Plan) -> String {
    let pool = &plan.pool;
    let mut text = fit(
        &format!(
            "{} ({} enrolled), {}, {}",
            count(pool.nodes as u64, "node"),
            pool.enrolled,
            count(pool.slots as u64, "slot"),
            count(pool.idle_jobs, "idle job"),
        ),
        0,
    );
    if pool.held_over_memory > 0 {
        let held = count(pool.held_over_memory.into(), "job");
        text += &fit(&format!("Not counted: {held} on hold for using too much memory."), 0);
    }
    for schedd in &pool.unheard {
        text += &fit(&format!("Some jobs are missing from this plan: {schedd}"), 0);
    }
    for warning in &pool.warnings {
        text += &fit(&format!("Warning: {warning}"), 0);
    }
    if plan.solver.deadline_hit {
        text += &fit("The search hit its deadline, so a better plan may exist.", 0);
    }
    text
}

fn demand(plan: &Plan) -> String {
    let mut classes: Vec<_> = plan.demand.iter().collect();
    classes.sort_by_key(|demand| (demand.verdict, std::cmp::Reverse(demand.waited_s)));
    let rows = classes.iter().take(MAX_ROWS).map(|demand| {
        let verdict = match &demand.resource {
            Some(resource) => format!("{}: {resource}", demand.verdict),
            None => demand.verdict.to_string(),
        };
        let cells = vec![
            demand.example.clone(),
            demand.user.to_string(),
            demand.jobs.to_string(),
            demand.size.to_string(),
            roughly(Duration::from_secs(demand.waited_s)),
            verdict,
        ];
        let why = (demand.verdict != Verdict::Runnable).then(|| demand.reason.to_string());
        let favour = demand.favour().map(|it| format!("it {it}"));
        (cells, why.into_iter().chain(favour).chain(demand.remedy()).collect())
    });
    grid(&["JOB", "USER", "COUNT", "NEEDS", "WAITED", "VERDICT"], rows)
        + &more(classes.len(), "more row")
}

fn changes(plan: &Plan) -> String {
    if plan.changes.is_empty() {
        let starved = |it: &&Demand| it.verdict < Verdict::Waiting || it.held_back.is_some();
        let why = match plan.demand.iter().find(starved) {
            _ if !plan.in_flight.is_empty() => "No new change.",
            Some(_) => "No change: the reason is under each job.",
            None if !plan.pool.unheard.is_empty() => "No change for the jobs that could be read.",
            None if plan.demand.is_empty() => "No change: no job is waiting.",
            None => "No change: no job is short of room.",
        };
        return fit(why, 0);
    }
    let rows = plan.changes.iter().take(MAX_ROWS).map(|change| {
        let node = format!("{}{}", change.node, if change.enrolled { "" } else { " *" });
        (vec![node, change.step()], vec![change.reason.to_string()])
    });
    let mut text = grid(&["NODE", "NEW CHANGE"], rows);
    text += &more(plan.changes.len(), "more change");
    if plan.changes.iter().any(|change| !change.enrolled) {
        text += &fit("* not enrolled, so `run` will not touch it; see `slotwright node-config`", 0);
    }
    text
}

fn in_flight(plan: &Plan) -> String {
    let rows = plan.in_flight.iter().take(MAX_ROWS).map(|lease| {
        let age = roughly(plan.now.since(lease.since));
        (vec![lease.node.to_string(), lease.step(), format!("{age} ago")], vec![lease.progress()])
    });
    grid(&["NODE", "CHANGE UNDER WAY", "BEGAN"], rows) + &more(plan.in_flight.len(), "more change")
}

/// Nodes with the same reason are taken together.
fn left_alone(plan: &Plan) -> String {
    let mut reasons = std::collections::BTreeMap::<String, Vec<&NodeName>>::new();
    for node in &plan.left_alone {
        let reason = match &node.reason {
            Bar::Cooldown(_) => "it is in cooldown".to_owned(),
            reason => reason.to_string(),
        };
        reasons.entry(reason).or_default().push(&node.node);
    }
    let mut text = String::new();
    for (reason, nodes) in reasons.iter().take(MAX_ROWS) {
        let names = match nodes.len() {
            1 => format!("{} is", nodes[0]),
            all => format!("{} and {} more are", nodes[0], all - 1),
        };
        text += &fit(&format!("{names} left alone: {reason}"), 0);
    }
    text + &more(reasons.len(), "more reason")
}

fn more(rows: usize, noun: &str) -> String {
    match rows.saturating_sub(MAX_ROWS) {
        0 => String::new(),
        rest => fit(&format!("... and {}; --format json lists all", count(rest as u64, noun)), 0),
    }
}
