//! The questions that `doctor` puts to HTCondor. None of them changes anything.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::PermissionsExt;

use super::read::Fields;
use super::tools::Tools;
use crate::classad::{Ad, read_ads};
use crate::pool::{Node, PoolError};

/// What observes a pool, what changes one, and what `doctor` or the planner can do without.
pub const OBSERVING_TOOLS: &[&str] = &["condor_status", "condor_q"];
pub const ACTING_TOOLS: &[&str] =
    &["condor_config_val", "condor_reconfig", "condor_drain", "condor_restart"];
pub const OPTIONAL_TOOLS: &[&str] = &["condor_userprio", "condor_ping", "condor_version"];

pub fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let files = std::env::split_paths(&path).flat_map(|dir| dir.join(program).metadata());
    files.into_iter().any(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [u32; 3]);

impl Version {
    /// From `$CondorVersion: 23.9.6 2024-08-08 ... $`.
    fn parse(banner: &str) -> Option<Self> {
        let word = banner.split_once("$CondorVersion:")?.1.split_whitespace().next()?;
        let parts: Option<Vec<_>> = word.split('.').map(|part| part.parse().ok()).collect();
        parts?.try_into().ok().map(Self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

/// A daemon, as the collector lists it.
#[derive(Clone, Debug)]
pub struct Listing {
    pub name: String,
    pub address: Option<String>,
    pub version: Option<Version>,
    /// How many seconds its clock was ahead of the collector's at its last update.
    pub ahead: Option<i64>,
}

/// Whether a startd would take a value for the knob.
#[derive(Debug, PartialEq, Eq)]
pub enum Settable {
    Yes,
    /// And every other setting too.
    Anything,
    NotListed,
    NotPersistent,
}

impl Tools {
    pub async fn version(&self) -> Option<Version> {
        Version::parse(&String::from_utf8_lossy(&self.run("condor_version", &[]).await.ok()?))
    }

    /// A listing for each slot that is not dynamic, by its startd's address.
    pub async fn startds(&self) -> Result<BTreeMap<String, Listing>, PoolError> {
        let all = self.listings(&["-constraint", "DynamicSlot =!= true"]).await?;
        Ok(all.into_iter().filter_map(|it| Some((it.address.clone()?, it))).collect())
    }

    pub async fn negotiators(&self) -> Result<Vec<Listing>, PoolError> {
        self.listings(&["-negotiator"]).await
    }

    pub async fn defrags(&self) -> Result<Vec<Listing>, PoolError> {
        self.listings(&["-defrag"]).await
    }

    /// How many slots of enrolled nodes this `condor_defrag` may drain, by its own config.
    pub async fn exposed_to(&self, defrag: &Listing) -> Result<usize, PoolError> {
        let config = self.config(defrag.address.as_deref(), "DEFRAG_").await?;
        let rate = config.get("DEFRAG_DRAINING_MACHINES_PER_HOUR");
        if rate.is_none_or(|rate| rate.is_empty() || rate.parse() == Ok(0.0)) {
            return Ok(0);
        }
        let wanted = config.get("DEFRAG_REQUIREMENTS").filter(|it| !it.is_empty());
        let constraint = format!(
            "({}) && PartitionableSlot =?= true && SlotwrightFormat =!= undefined",
            wanted.map_or("true", String::as_str)
        );
        Ok(self.listings(&["-constraint", &constraint]).await?.len())
    }

    /// Has the startd decide whether we hold an access level. Returns who it takes us for.
    pub async fn ping(&self, node: &Node, level: &str) -> Result<String, PoolError> {
        let address = address_of(node);
        let args = ["-address", usable(address.as_deref())?, "-verbose", level];
        let reply = String::from_utf8_lossy(&self.run("condor_ping", &args).await?).into_owned();
        let identity = reply.lines().find_map(|line| line.strip_prefix("Remote Mapping:"));
        Ok(identity.unwrap_or("an unnamed user").trim().to_owned())
    }

    pub async fn settable(&self, node: &Node, knob: &str) -> Result<Settable, PoolError> {
        let names = "SETTABLE_ATTRS_|ENABLE_PERSISTENT_CONFIG";
        Ok(settable(&self.config(address_of(node).as_deref(), names).await?, knob))
    }

    /// A daemon's settings whose names match a pattern, as that daemon reads them.
    async fn config(&self, address: Option<&str>, names: &str) -> Result<Config, PoolError> {
        let args = ["-address", usable(address)?, "-dump", "-expand", names];
        Ok(config(&String::from_utf8_lossy(&self.run("condor_config_val", &args).await?)))
    }

    async fn listings(&self, which: &[&str]) -> Result<Vec<Listing>, PoolError> {
        let shown = "Name,MyAddress,CondorVersion,MyCurrentTime,LastHeardFrom";
        let args = [which, &["-attributes", shown, "-json"]].concat();
        let ads = read_ads(&self.ask("condor_status", &args).await?[..], "condor_status");
        Ok(ads.map_err(|error| PoolError(error.to_string()))?.iter().map(listing).collect())
    }
}

pub fn address_of(node: &Node) -> Option<String> {
    node.ad.text("MyAddress").map(|address| address.to_string())
}

/// Anything else might be taken for an option.
fn usable(address: Option<&str>) -> Result<&str, PoolError> {
    let address = address.filter(|it| it.starts_with('<') && it.ends_with('>'));
    address.ok_or_else(|| PoolError("its ad gives no address".to_owned()))
}

fn listing(ad: &Ad) -> Listing {
    let times = ad.time("MyCurrentTime").zip(ad.time("LastHeardFrom"));
    Listing {
        name: ad.text("Name").unwrap_or_default().to_string(),
        address: ad.text("MyAddress").map(|address| address.to_string()),
        version: ad.text("CondorVersion").and_then(|banner| Version::parse(&banner)),
        ahead: times.map(|(sent, heard)| sent.0 - heard.0),
    }
}

/// Its names are in upper case.
type Config = BTreeMap<String, String>;

fn config(dump: &str) -> Config {
    let pairs = dump.lines().filter(|it| !it.starts_with('#')).filter_map(|it| it.split_once('='));
    pairs.map(|(name, value)| (name.trim().to_uppercase(), value.trim().to_owned())).collect()
}

fn settable(config: &Config, knob: &str) -> Settable {
    let get = |name: &str| config.get(&format!("STARTD.{name}")).or(config.get(name));
    let lists = ["SETTABLE_ATTRS_CONFIG", "SETTABLE_ATTRS_ADMINISTRATOR"].into_iter().flat_map(get);
    let items: Vec<_> = lists.flat_map(|it| it.split([',', ' '])).map(str::to_uppercase).collect();
    let allows = |item: &String| match item.split_once('*') {
        Some((start, end)) => knob.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => item == knob,
    };
    let off = |value: &String| ["", "false", "no", "0"].contains(&&*value.to_lowercase());
    if get("ENABLE_PERSISTENT_CONFIG").is_none_or(off) {
        Settable::NotPersistent
    } else if items.iter().any(|item| item == "*") {
        Settable::Anything
    } else if items.iter().any(allows) {
        Settable::Yes
    } else {
        Settable::NotListed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        let of = |text: &str| Version::parse(&format!("$CondorVersion: {text} 2024-08-08 $"));
        assert!(of("9.0.17") < of("23.9.6") && of("23.9.6") < of("23.10.1"));
        assert_eq!([of("23.9"), of("x.y.z"), Version::parse("")], [None; 3]);
    }

    #[test]
    fn a_knob_is_settable_if_the_startds_own_list_names_or_matches_it() {
        let with = |lines: &str| {
            settable(
                &config(&format!("ENABLE_PERSISTENT_CONFIG = True\n{lines}")),
                "SLOTWRIGHT_1_A",
            )
        };
        assert_eq!(with("SETTABLE_ATTRS_CONFIG = X, slotwright_1_a"), Settable::Yes);
        assert_eq!(with("SETTABLE_ATTRS_ADMINISTRATOR = SLOT*_A"), Settable::Yes);
        assert_eq!(with("SETTABLE_ATTRS_CONFIG = X *"), Settable::Anything);
        assert_eq!(with("SETTABLE_ATTRS_CONFIG = SLOTWRIGHT_1_AB *_DEBUG"), Settable::NotListed);
        let replaced = "SETTABLE_ATTRS_CONFIG = *\nSTARTD.SETTABLE_ATTRS_CONFIG = X";
        assert_eq!(with(replaced), Settable::NotListed);
        assert_eq!(with("STARTD.ENABLE_PERSISTENT_CONFIG = false"), Settable::NotPersistent);
    }
}
