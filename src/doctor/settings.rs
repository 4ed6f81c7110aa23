//! Whether a startd's config, as it is in force, lets the controller steer it.

use super::visit::Visit;
use super::{Check, Finding, RECONFIG, RESTART, Status};
use crate::condor::probe::Sourced;
use crate::condor::tools::Tools;
use crate::pool::{Gate, Mode, Node, PoolError};

const PERSISTENT: &str = "ENABLE_PERSISTENT_CONFIG";
const SETTABLE: [&str; 2] = ["SETTABLE_ATTRS_CONFIG", "SETTABLE_ATTRS_ADMINISTRATOR"];
const WORKLIFE: &str = "CLAIM_WORKLIFE";

/// A line with the prefix outranks Slotwright's own, wherever it is read.
const MOVE: &str = "delete that line, or move it to a file that is read before Slotwright's and \
                    drop any `STARTD.` prefix";

/// What one startd said of its config.
pub struct Settings {
    config: Sourced,
    gate: Gate,
    /// Whether it would store a value. Not asked where its config says no, or it has stored one.
    would_store: Option<bool>,
}

impl Settings {
    pub async fn of(tools: &Tools, node: &Node, gate: &Gate) -> Result<Self, PoolError> {
        let knob = &gate.knob;
        let names = format!("SETTABLE_ATTRS_|PERSISTENT_CONFIG|{WORKLIFE}|NUM_SLOTS_TYPE_|{knob}");
        let config = tools.startd_config(node, &names).await?;
        let mut settings = Self { config, gate: gate.clone(), would_store: None };
        if gate.has_knob() && settings.refusal().is_none() && settings.config.value(knob).is_none()
        {
            settings.would_store = Some(tools.would_store(node, knob).await?);
        }
        Ok(settings)
    }

    fn settable(&self) -> impl Iterator<Item = String> {
        let lists = SETTABLE.into_iter().filter_map(|name| self.config.value(name));
        lists.flat_map(|list| list.split([',', ' '])).map(str::to_uppercase)
    }

    /// Why the startd would refuse a value for the knob.
    fn refusal(&self) -> Option<Finding> {
        let (config, knob) = (&self.config, &self.gate.knob);
        let allows = |item: String| match item.split_once('*') {
            Some((start, end)) => knob.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => item == *knob,
        };
        let off = |value: &str| ["false", "no", "0"].contains(&&*value.to_lowercase());
        let (cause, detail, mend) = if config.value(PERSISTENT).is_none_or(off) {
            let mend = format!("{RESTART}; just before the restart, {MOVE}");
            (format!("{PERSISTENT} is off"), config.source(PERSISTENT), mend)
        } else if !self.settable().any(allows) {
            let mend = format!("{MOVE}; then {RECONFIG}");
            (format!("{} does not list it", SETTABLE[0]), config.source(SETTABLE[0]), mend)
        } else if self.would_store == Some(false) {
            let cause = format!(
                "either it has not restarted since {PERSISTENT} was turned on, or it cannot write \
                 to PERSISTENT_CONFIG_DIR"
            );
            let folder = config.value("PERSISTENT_CONFIG_DIR").unwrap_or("not set");
            let mend = format!(
                "see that the folder exists, is writable and has free space; if so, {RESTART}"
            );
            (cause, format!("PERSISTENT_CONFIG_DIR is {folder}"), mend)
        } else {
            return None;
        };
        let problem = format!("the startd refuses to store Slotwright's knob: {cause}");
        Some(Finding::new(Status::Fail, problem, mend).because(detail))
    }

    fn excess(&self) -> Option<Finding> {
        let problem = "the controller's access lets it change any setting of the startd";
        let mend = format!("take `*` out of {}, and {RECONFIG}", SETTABLE.join(" and "));
        self.settable().any(|item| item == "*").then(|| Finding::new(Status::Warn, problem, mend))
    }

    /// A finding for each setting by which a claim outlasts its job, whatever the gate says.
    fn replaced_worklives(&self) -> impl Iterator<Item = Finding> {
        let typed = self.config.names().filter(|name| {
            let number = name.strip_prefix("SLOT_TYPE_").and_then(|it| it.strip_suffix(WORKLIFE));
            let number = number.and_then(|it| it.strip_suffix('_')?.parse().ok());
            number.is_some_and(|it| self.has_slot_type(it)) && self.config.value(name).is_some()
        });
        let ends_claims = |value: &str| value == "0" || value.contains("SlotwrightEndsClaim");
        let replaced = move |name: &&str| !self.config.value(name).is_some_and(ends_claims);
        [WORKLIFE].into_iter().chain(typed).filter(replaced).map(|name| {
            let problem = format!(
                "other config replaces Slotwright's {name}, so claims are not ended to make room"
            );
            let finding = Finding::new(Status::Fail, problem, format!("{MOVE}; then {RECONFIG}"));
            finding.because(self.config.source(name))
        })
    }

    /// Type 0 is the slots that a startd makes when no type is given.
    fn has_slot_type(&self, number: usize) -> bool {
        let count = self.config.value(&format!("NUM_SLOTS_TYPE_{number}"));
        match self.gate.mode {
            Mode::Partitionable => number == 0 || count.is_some_and(|count| count != "0"),
            _ => (1..=self.gate.types.len()).contains(&number),
        }
    }
}

pub fn knob(visits: &[Visit], dry_run: bool) -> Check {
    let (mut asked, mut settable, mut without, mut findings) = (0, 0, 0, Vec::new());
    for visit in visits {
        let finding = match &visit.settings {
            None => continue,
            Some(Ok(settings)) if !settings.gate.has_knob() => {
                without += 1;
                continue;
            }
            // The `access` check has the cause of this refusal.
            Some(Ok(settings)) if settings.would_store == Some(false) && visit.lacks_access() => {
                None
            }
            Some(Ok(settings)) => settings.refusal().or_else(|| {
                settable += 1;
                settings.excess()
            }),
            Some(Err(error)) => Some(unread().because(error)),
        };
        asked += 1;
        findings.extend(finding.map(|finding| finding.on(&visit.node)));
    }
    match asked {
        0 if without > 0 => Check::new("knob", format!("needed on none of {without} asked"), []),
        0 => skipped("knob", dry_run),
        _ => Check::new("knob", format!("settable on {settable} of {asked} asked"), findings),
    }
}

pub fn claims(visits: &[Visit], dry_run: bool) -> Check {
    let read =
        visits.iter().filter_map(|it| Some((&it.node, it.settings.as_ref()?.as_ref().ok()?)));
    let by_node: Vec<Vec<_>> = read
        .map(|(node, settings)| settings.replaced_worklives().map(|it| it.on(node)).collect())
        .collect();
    if by_node.is_empty() {
        return skipped("claims", dry_run);
    }
    let sound = by_node.iter().filter(|findings| findings.is_empty()).count();
    let summary = format!("can be ended on {sound} of {} asked", by_node.len());
    Check::new("claims", summary, by_node.into_iter().flatten())
}

fn skipped(name: &'static str, dry_run: bool) -> Check {
    let why = if dry_run { "a dry run sets nothing" } else { "no enrolled node showed its config" };
    Check::skipped(name, why)
}

fn unread() -> Finding {
    let mend = "run `condor_config_val -subsystem startd SETTABLE_ATTRS_CONFIG CLAIM_WORKLIFE` \
                there, and see that the second mentions Slotwright; so must the first, on a node \
                that is static or has format 1";
    Finding::new(Status::Warn, "its config cannot be read from here, so it was not checked", mend)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(mode: Mode, lines: &str) -> Settings {
        let dump = format!("{PERSISTENT} = True\n{WORKLIFE} = f(MY.SlotwrightEndsClaim)\n{lines}");
        let dump: String = dump.lines().flat_map(|line| [line, "\n # at: a file\n"]).collect();
        let (knob, setting) = ("SLOTWRIGHT_1_A".to_owned(), Default::default());
        let gate =
            Gate { format: crate::pool::Format::Two, mode, types: Vec::new(), knob, setting };
        Settings { config: Sourced::parse(dump.as_bytes(), "STARTD"), gate, would_store: None }
    }

    #[test]
    fn a_knob_is_settable_if_a_list_names_or_matches_it() {
        let with = |lines| {
            let settings = settings(Mode::Static, lines);
            settings.refusal().or(settings.excess()).map(|it| it.problem).unwrap_or_default()
        };
        assert_eq!(with("SETTABLE_ATTRS_CONFIG = X, slotwright_1_a"), "");
        assert_eq!(with("SETTABLE_ATTRS_ADMINISTRATOR = SLOT*_A"), "");
        assert!(with("SETTABLE_ATTRS_CONFIG = X *").contains("any setting"));
        assert!(with("SETTABLE_ATTRS_CONFIG = SLOTWRIGHT_1_AB *_DEBUG").ends_with("not list it"));
        let replaced = "SETTABLE_ATTRS_CONFIG = *\nSTARTD.SETTABLE_ATTRS_CONFIG = X";
        assert!(with(replaced).ends_with("not list it"));
        assert!(with("STARTD.ENABLE_PERSISTENT_CONFIG = false").ends_with("is off"));
    }

    #[test]
    fn a_worklife_fails_only_if_some_slot_follows_it_and_it_lets_claims_go_on() {
        let fails = |mode, lines| settings(mode, lines).replaced_worklives().count();
        let typed = "SLOT_TYPE_3_CLAIM_WORKLIFE = 600\nNUM_SLOTS_TYPE_3 = 1";
        for (lines, wanted) in [
            ("", 0),
            ("CLAIM_WORKLIFE = 0", 0),
            ("CLAIM_WORKLIFE = 600", 1),
            ("CLAIM_WORKLIFE = ", 1),
            ("SLOT_TYPE_0_CLAIM_WORKLIFE = 600", 1),
            ("SLOT_TYPE_3_CLAIM_WORKLIFE = 600", 0),
            (typed, 1),
        ] {
            assert_eq!(fails(Mode::Partitionable, lines), wanted, "{lines}");
        }
        assert_eq!(fails(Mode::Static, typed), 0);
    }
}
