//! Why one job waits, or why one node is or is not changing.

use std::time::Duration;

use serde::Serialize;

use crate::diagnose::{Verdict, Why};
use crate::plan::{Bar, Change, Demand, InFlight, Plan};
use crate::policy::NodeGroup;
use crate::pool::{Layout, Mode, Node, SlotKind};
use crate::resources::Resources;
use crate::text::{about, fit, printable, sentence};
use crate::units::{NodeName, Size, roughly};

/// Of the changes made for one job.
const MAX_LISTED: usize = 5;

#[derive(Serialize)]
pub struct JobAnswer<'a> {
    format: u32,
    job: &'a str,
    /// Why it is not demand, if it is not.
    state: Option<&'a str>,
    demand: Option<&'a Demand>,
    changes: Vec<&'a Change>,
    in_flight: Vec<&'a InFlight>,
    /// The plan is a controller's own.
    #[serde(skip)]
    is_acted_on: bool,
}

#[derive(Serialize)]
pub struct NodeAnswer<'a> {
    format: u32,
    node: &'a NodeName,
    group: Option<&'a str>,
    mode: Option<Mode>,
    enrolled: bool,
    #[serde(flatten)]
    total: Size,
    layout: Layout,
    busy_slots: usize,
    /// What is left of its partitionable slots.
    unclaimed: Option<Size>,
    change: Option<&'a Change>,
    in_flight: Option<&'a InFlight>,
    /// Why it is not changing, if it is not.
    reason: Option<String>,
    /// Each is a program and its arguments.
    pub commands: Vec<Vec<String>>,
    /// Those that follow when the jobs in the way have ended.
    pub later_commands: Vec<Vec<String>>,
    /// What each command is given on its standard input.
    pub inputs: Vec<String>,
    pub later_inputs: Vec<String>,
}

impl<'a> JobAnswer<'a> {
    pub fn idle(job: &'a str, demand: &'a Demand, plan: &'a Plan, is_acted_on: bool) -> Self {
        let is_for = |jobs: &[String]| jobs.contains(&demand.example);
        let changes = plan.changes.iter().filter(|it| is_for(&it.jobs)).collect();
        let in_flight = plan.in_flight.iter().filter(|it| is_for(&it.jobs)).collect();
        Self { format: 1, job, state: None, demand: Some(demand), changes, in_flight, is_acted_on }
    }

    pub fn not_idle(job: &'a str, state: &'a str) -> Self {
        let (changes, in_flight) = Default::default();
        Self {
            format: 1,
            job,
            state: Some(state),
            demand: None,
            changes,
            in_flight,
            is_acted_on: false,
        }
    }

    pub fn text(&self) -> String {
        let Some(demand) = self.demand else {
            let state = self.state.unwrap_or_default();
            return fit(&format!("Job {} {state}. No room is made for it.", self.job), 0);
        };
        let waited = roughly(Duration::from_secs(demand.waited_s));
        let mut lines = vec![match demand.jobs {
            1 => format!("Job {} of {} has been idle for {waited}.", self.job, demand.user),
            jobs => format!(
                "Job {} is one of {jobs} similar jobs of {}; the oldest has been idle for {waited}.",
                self.job, demand.user
            ),
        }];
        let slots = if demand.slots > demand.jobs {
            format!("{} slots of ", demand.slots)
        } else {
            String::new()
        };
        let needs =
            Resources { size: demand.size, disk: demand.disk_kb, custom: demand.custom.clone() };
        lines.push(format!("It needs {slots}{needs}."));
        lines.extend(demand.favour().map(|it| format!("It {it}.")));
        let lacking = demand.resource.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
        lines.push(format!(
            "Verdict: {}{lacking}. {}",
            demand.verdict,
            sentence(&demand.reason.to_string())
        ));
        lines.push(match (demand.remedy(), demand.verdict) {
            (Some(remedy), _) => sentence(&remedy),
            (None, Verdict::NoSlotType) => {
                "To have room made for it, add a large enough [[slot_type]] to the policy.".into()
            }
            (None, _) if matches!(demand.reason, Why::TooLarge(_, Some(_))) => {
                "Making room cannot help until a node that is large enough takes it.".into()
            }
            (None, Verdict::TooLarge) => "Making room cannot help: it must ask for less.".into(),
            (None, Verdict::Unmatched) => {
                "Making room cannot help: size is not what stops it.".into()
            }
            (None, Verdict::Unknown) => "Nothing is done for a job that cannot be judged.".into(),
            (None, Verdict::NotOffered) => "No room is made until it is offered.".into(),
            (None, Verdict::KeptOut) => {
                "It may have what is left when that reservation ends.".into()
            }
            (None, _) => "No room needs to be made for it.".into(),
        });
        let mut text: String = lines.iter().map(|line| fit(line, 0)).collect();
        let changes = self.changes.iter().map(|it| format!("{}: {}", it.node, planned(it)));
        let leases = self.in_flight.iter().map(|it| format!("{}: {}", it.node, under_way(it)));
        text.extend(leases.chain(changes).take(MAX_LISTED).map(|line| fit(&line, 2)));
        let enrolled = self.changes.iter().all(|it| it.enrolled) || !self.in_flight.is_empty();
        let condition = match () {
            _ if !enrolled => "Once the node is enrolled and `slotwright run` is on, ",
            _ if !self.changes.is_empty() && self.in_flight.is_empty() && !self.is_acted_on => {
                "With `slotwright run` on, "
            }
            _ => "",
        };
        let subject = if demand.jobs > 1 { "the first of them" } else { "it" };
        let start = match demand.starts_in_s {
            _ if !demand.verdict.wants_slot() => return text,
            Some(0) => format!("{condition}{subject} can start at the next negotiation"),
            Some(wait) => format!("{condition}{subject} may start in {}", about(wait)),
            None => "There is no forecast of when it will start".to_owned(),
        };
        text + &fit(&sentence(&start), 0)
    }
}

pub(super) fn planned(change: &Change) -> String {
    format!("{}; {}", change.step(), change.reason)
}

pub(super) fn under_way(lease: &InFlight) -> String {
    format!("{}; {}", lease.step(), lease.progress())
}

impl<'a> NodeAnswer<'a> {
    pub fn new(node: &'a Node, group: Option<&'a NodeGroup>, plan: &'a Plan) -> Self {
        let change = plan.changes.iter().find(|it| it.node == node.name);
        let in_flight = plan.in_flight.iter().find(|it| it.node == node.name);
        let bar = plan.left_alone.iter().find(|it| it.node == node.name).map(|it| &it.reason);
        let parents =
            node.slots.iter().filter(|it| matches!(it.kind, SlotKind::Partitionable { .. }));
        Self {
            format: 1,
            node: &node.name,
            group: group.map(|group| group.name.as_str()),
            mode: group.map(|group| group.mode),
            enrolled: node.gate().is_some(),
            total: node.total,
            layout: node.layout(group.map_or(&[], |group| &group.types)),
            busy_slots: node.slots.iter().filter(|slot| slot.running().is_some()).count(),
            unclaimed: parents.map(|slot| slot.size).reduce(|a, b| a + b),
            change,
            in_flight,
            reason: (change.is_none() && in_flight.is_none()).then(|| at_rest(bar, plan)),
            commands: Vec::new(),
            later_commands: Vec::new(),
            inputs: Vec::new(),
            later_inputs: Vec::new(),
        }
    }

    pub fn text(&self) -> String {
        let group = match self.group.zip(self.mode) {
            Some((name, mode)) => format!("is in the {mode} group \"{name}\""),
            None => "is in no group".to_owned(),
        };
        let enrolled = if self.enrolled { "enrolled" } else { "not enrolled" };
        let mut lines =
            vec![format!("Node {} has {}. It {group}, and is {enrolled}.", self.node, self.total)];
        let mut slots = Vec::new();
        slots.extend((!self.layout.is_empty()).then(|| self.layout.to_string()));
        slots.extend(self.unclaimed.map(|left| format!("a partitionable slot with {left} left")));
        lines.push(format!("Its slots: {}. Busy: {}.", slots.join(", and "), self.busy_slots));
        lines.extend(self.in_flight.map(|lease| format!("Under way: {}.", under_way(lease))));
        lines.extend(self.change.map(|change| format!("Planned: {}.", planned(change))));
        lines.extend(self.reason.iter().map(|reason| format!("It is not changing: {reason}.")));
        if self.change.is_some() && !self.enrolled {
            lines.push("No command is sent to a node that is not enrolled.".to_owned());
        }
        let mut text: String = lines.iter().map(|line| fit(line, 0)).collect();
        let headings = ["`slotwright run` would send:", "And when the jobs in the way have ended:"];
        let both = [(&self.commands, &self.inputs), (&self.later_commands, &self.later_inputs)];
        for (heading, (commands, inputs)) in headings.into_iter().zip(both) {
            if !commands.is_empty() {
                text += &fit(heading, 0);
                text.extend(commands.iter().zip(inputs).map(|(it, input)| pasteable(it, input)));
            }
        }
        text
    }
}

fn at_rest(bar: Option<&Bar>, plan: &Plan) -> String {
    let held_back = plan.demand.iter().find_map(|it| Some((&it.example, it.held_back.as_ref()?)));
    match (bar, held_back) {
        (Some(bar), _) => bar.to_string(),
        (None, Some((job, why))) => format!("no change on it would help now; for job {job}, {why}"),
        _ if plan.demand.iter().any(|it| it.planned + it.under_way > 0) => {
            "other nodes serve the waiting jobs at no greater cost".to_owned()
        }
        _ => "no waiting job would gain from a change".to_owned(),
    }
}

/// As it would be typed at a shell, though it is never sent through one. It is not wrapped, so
/// that it can be copied.
fn pasteable(command: &[String], input: &str) -> String {
    let word = |word: &String| match word
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || "_-".contains(it))
    {
        true => word.clone(),
        false => format!("'{}'", printable(word).replace('\'', r"'\''")),
    };
    let command = command.iter().map(word).collect::<Vec<_>>().join(" ");
    let lines: String = input.lines().map(|line| format!("  {}\n", printable(line))).collect();
    match lines.is_empty() {
        true => format!("  {command}\n"),
        // The indent is part of the word that ends the input.
        false => format!("  {command} <<'  END'\n{lines}  END\n"),
    }
}
