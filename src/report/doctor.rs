//! `doctor`'s findings, for a person at a terminal.

use crate::doctor::{Check, Finding, Report, Status};
use crate::text::{count, fit};

/// Of each check's findings, and of each finding's nodes. The JSON has them all.
const MAX_FINDINGS: usize = 8;
const MAX_NODES: usize = 3;

/// Where a check's summary and its findings begin.
const MARGIN: usize = 19;

pub fn table(report: &Report) -> String {
    report.checks.iter().map(check).collect()
}

fn check(check: &Check) -> String {
    let status = match check.status {
        Status::Skip => "skip",
        Status::Ok => "ok",
        Status::Warn => "WARN",
        Status::Fail => "FAIL",
    };
    let mut text = labelled(&format!("{status:6}{}", check.name), &check.summary);
    text.extend(check.findings.iter().take(MAX_FINDINGS).map(finding));
    if let Some(more @ 1..) = check.findings.len().checked_sub(MAX_FINDINGS) {
        let more = count(more as u64, "more finding");
        text += &fit(&format!("`--format json` has {more}."), MARGIN);
    }
    text
}

fn finding(finding: &Finding) -> String {
    let side = |label: &str, text: &str| labelled(&format!("{label:>17}"), text);
    let kind = if finding.status == Status::Fail { "problem:" } else { "warning:" };
    let mut text = side(kind, &finding.problem);
    if !finding.nodes.is_empty() {
        let named: Vec<_> = finding.nodes.iter().take(MAX_NODES).map(|it| it.as_str()).collect();
        text += &match finding.nodes.len() - named.len() {
            0 => side("on:", &named.join(", ")),
            more => side("on:", &format!("{} and {more} more", named.join(", "))),
        };
    }
    text.extend(finding.detail.iter().map(|detail| side("detail:", detail)));
    text + &side("mend:", &finding.mend)
}

fn labelled(label: &str, text: &str) -> String {
    format!("{label:MARGIN$}{}", fit(text, MARGIN).trim_start_matches(' '))
}
