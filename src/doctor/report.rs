//! What an examination found.

use serde::Serialize;

use crate::units::NodeName;

const FORMAT: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Report {
    format: u32,
    /// No check failed.
    pub ok: bool,
    pub checks: Vec<Check>,
}

impl Report {
    pub fn new(checks: Vec<Check>) -> Self {
        Self { format: FORMAT, ok: checks.iter().all(|it| it.status != Status::Fail), checks }
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Skip,
    Ok,
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    /// The worst of its findings.
    pub status: Status,
    /// What was looked at, or why nothing was.
    pub summary: String,
    /// The failures come first.
    pub findings: Vec<Finding>,
}

/// One problem, on however many nodes.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub status: Status,
    pub problem: String,
    pub nodes: Vec<NodeName>,
    /// A tool's own words or a measurement, from the first of the nodes.
    pub detail: Option<String>,
    pub mend: String,
}

impl Finding {
    pub fn new(status: Status, problem: impl Into<String>, mend: impl Into<String>) -> Self {
        Self { status, problem: problem.into(), nodes: Vec::new(), detail: None, mend: mend.into() }
    }

    pub fn on(self, node: &NodeName) -> Self {
        Self { nodes: vec![node.clone()], ..self }
    }

    pub fn because(self, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }
}

impl Check {
    /// Merges the findings that differ only in their nodes and detail.
    pub fn new(
        name: &'static str,
        summary: impl Into<String>,
        findings: impl IntoIterator<Item = Finding>,
    ) -> Self {
        let mut findings: Vec<_> = findings.into_iter().collect();
        findings
            .sort_by(|a, b| (b.status, &a.problem, &a.mend).cmp(&(a.status, &b.problem, &b.mend)));
        findings.dedup_by(|later, first| {
            let same = later.problem == first.problem && later.mend == first.mend;
            if same {
                first.nodes.append(&mut later.nodes);
            }
            same
        });
        let status = findings.first().map_or(Status::Ok, |worst| worst.status);
        Self { name, status, summary: summary.into(), findings }
    }

    pub fn skipped(name: &'static str, why: &str) -> Self {
        Self { status: Status::Skip, ..Self::new(name, why, []) }
    }
}
