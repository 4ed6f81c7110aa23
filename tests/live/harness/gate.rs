//! A node's file and what is set on it, in either format.

use std::fs;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Pool, stdout, wait_for};

/// The name under which a node has the file.
pub const OUR_FILE: &str = "99-slotwright.conf";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// The first release's files, which are for 4 cores, 8 GB, and the types of [`super::policy`].
    One,
    /// What `node-config` prints.
    Two,
}

impl Format {
    /// All the access that the docs give a controller of such a node.
    pub fn rights(self, mode: &str) -> &'static [&'static str] {
        match (self, mode) {
            (Self::One, _) => &["READ", "CONFIG", "ADMINISTRATOR"],
            (Self::Two, "static") => &["READ", "WRITE", "CONFIG", "ADMINISTRATOR"],
            (Self::Two, _) => &["READ", "WRITE"],
        }
    }
}

pub fn format_1_file(mode: &str) -> &'static str {
    match mode {
        "static" => include_str!("../../data/release-1/static.conf"),
        "overlay" => include_str!("../../data/release-1/overlay.conf"),
        _ => include_str!("../../data/release-1/partitionable.conf"),
    }
}

/// What a node's lease does, whether or not its time has passed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Terms {
    /// The startd does not answer, or has no gate.
    Unknown,
    None,
    Closed,
    Kept,
    Held,
}

/// What a startd says of its lease.
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub terms: Terms,
    pub in_force: bool,
    pub owner: u64,
    pub until: u64,
    /// On format 2, the terms as the controller recorded them.
    pub record: Value,
}

impl Pool {
    /// The file that enrols a node of 4 cores and 8 GB in the policy's one group.
    pub fn enrolment(&self) -> String {
        match self.format {
            Format::Two => self.node_config(4, 8192),
            Format::One => {
                let policy = fs::read_to_string(self.path("policy.toml")).unwrap();
                let policy: Value = toml::from_str(&policy).unwrap();
                format_1_file(policy["group"][0]["mode"].as_str().unwrap()).to_owned()
            }
        }
    }

    /// `None` if the startd does not answer, or has no gate.
    pub fn lease(&self, node: &str) -> Option<Lease> {
        let setting = "ifThenElse(SlotwrightFormat == 1, join(\",\", SlotwrightSetting), \
                       strcat(int(SlotwrightUntil ?: 0), \" \", SlotwrightRecord ?: \"\"))";
        let slots = self.slots(node, &["SlotwrightFormat", "SlotwrightLeased", setting]);
        let lease = |terms, in_force: &str, owner, until, record| {
            Some(Lease { terms, in_force: in_force == "true", owner, until, record })
        };
        match slots.first()?.splitn(4, ' ').collect::<Vec<_>>()[..] {
            ["1", in_force, fields] => {
                let fields: Vec<u64> = fields.split(',').map(|it| it.parse().unwrap()).collect();
                let terms = [Terms::None, Terms::Closed, Terms::Kept, Terms::Held];
                lease(terms[fields[0] as usize], in_force, fields[2], fields[1], Value::Null)
            }
            ["2", in_force, until, record] => {
                let json: Vec<_> = percent_decode_str(&record.replace('\'', "\"")).collect();
                let record = serde_json::from_slice::<Value>(&json).unwrap_or_default();
                let (owner, record) =
                    (record["lease"]["owner"].as_u64(), &record["lease"]["terms"]);
                let terms = match record.as_object().and_then(|it| it.keys().next()) {
                    _ if until == "0" => Terms::None,
                    Some(key) if key == "held" => Terms::Held,
                    Some(key) if key == "kept" => Terms::Kept,
                    _ => Terms::Closed,
                };
                lease(terms, in_force, owner.unwrap_or(0), until.parse().ok()?, record.clone())
            }
            _ => None,
        }
    }

    pub fn terms(&self, node: &str) -> Terms {
        self.lease(node).map_or(Terms::Unknown, |lease| lease.terms)
    }

    #[track_caller]
    pub fn wait_for_terms(&self, node: &str, terms: Terms) {
        wait_for(&format!("the terms on {node} to be {terms:?}"), terms, || self.terms(node));
    }

    /// The controller whose lease is in force on the node, or 0.
    pub fn lease_owner(&self, node: &str) -> Option<u64> {
        self.lease(node).map(|lease| if lease.in_force { lease.owner } else { 0 })
    }

    /// Waits until the lease has been renewed twice, on the same kind of terms.
    #[track_caller]
    pub fn wait_for_renewals(&self, node: &str) {
        let first = self.lease(node).unwrap();
        // A change of terms moves the end too, but two renewals move it by a whole lease.
        super::wait_until("two renewals", || {
            let lease = self.lease(node).unwrap();
            assert_eq!((lease.terms, lease.owner), (first.terms, first.owner));
            lease.until >= first.until + super::LEASE
        });
    }

    /// Whether anyone has ever stored the node's knob.
    pub fn was_written(&self, node: &str) -> bool {
        self.path(node).join("spool/.config.STARTD").exists()
    }

    /// The same, or a controller has published to it since its startd started.
    pub fn was_steered(&self, node: &str) -> bool {
        let published = self.slots(node, &["unparse(SlotwrightSubmitter) != \"\""]);
        assert!(!published.is_empty(), "{node} does not answer");
        self.was_written(node) || published[0] == "true"
    }

    /// How many times the node's startd has read its config again.
    pub fn reconfigs(&self, node: &str) -> usize {
        self.log(node, "StartLog").matches("beginning reconfig").count()
    }

    /// Stores a value in the node's knob, as an admin might by hand.
    pub fn write_knob(&self, node: &str, value: &str) {
        let line = format!("{} = {value}", self.slots(node, &["SlotwrightKnob"])[0]);
        self.tool(
            "condor_config_val",
            &["-address", &self.address(node), "-startd", "-set", &line],
        );
    }

    /// Sets attributes on the node's slots, one to a line, as an admin might by hand.
    #[track_caller]
    pub fn publish(&self, node: &str, lines: &str) {
        let file = self.path(node).join("published");
        fs::write(&file, format!("{lines}\n")).unwrap();
        let mut update = self.command("condor_update_machine_ad");
        stdout(update.args(["-name", &self.address(node)]).arg(file));
        // An idle startd acts on them only once it has been asked for its ads.
        self.slots(node, &["Name"]);
    }

    /// Keeps every job off a node of format 2 until this time, and ends its claims.
    #[track_caller]
    pub fn close(&self, node: &str, until: u64) {
        let terms = "SlotwrightAdmit = false\nSlotwrightEndClaims = true";
        self.publish(node, &format!("SlotwrightUntil = {until}\n{terms}"));
    }
}
