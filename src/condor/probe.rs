//! The questions that `doctor` puts to HTCondor. None of them changes anything.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use super::config::Config;
use super::read::Fields;
use super::tools::Tools;
use super::version::Version;
use crate::classad::{Ad, read_ads};
use crate::pool::{Gate, Mode, Node, PoolError};

/// What observes a pool, and what `doctor` or the planner can do without.
pub const OBSERVING_TOOLS: &[&str] = &["condor_status", "condor_q"];
pub const OPTIONAL_TOOLS: &[&str] = &["condor_userprio", "condor_ping", "condor_version"];

/// The tools that change these nodes, or any node if none is given.
pub fn acting_tools(gates: &[&Gate]) -> Vec<&'static str> {
    let any = |needs: fn(&Gate) -> bool| gates.is_empty() || gates.iter().any(|it| needs(it));
    let tools: [(bool, &[&str]); 3] = [
        (any(Gate::takes_attributes), &["condor_update_machine_ad"]),
        (any(Gate::has_knob), &["condor_config_val", "condor_reconfig"]),
        (any(|gate| gate.mode == Mode::Static), &["condor_drain", "condor_restart"]),
    ];
    tools.into_iter().filter(|(needed, _)| *needed).flat_map(|(_, tools)| tools).copied().collect()
}

/// The access levels that changing the node takes. ADMINISTRATOR reconfigures, fences and restarts.
pub fn access_levels(gate: &Gate) -> Vec<&'static str> {
    let for_knob = ["CONFIG", "ADMINISTRATOR"].into_iter().filter(|_| gate.has_knob());
    for_knob.chain(gate.takes_attributes().then_some("WRITE")).collect()
}

pub fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let files = std::env::split_paths(&path).flat_map(|dir| dir.join(program).metadata());
    files.into_iter().any(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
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
        let config = self.config("DEFRAG", defrag.address.as_deref(), "DEFRAG_").await?;
        if config.value("DEFRAG_DRAINING_MACHINES_PER_HOUR").is_none_or(|it| it.parse() == Ok(0.0))
        {
            return Ok(0);
        }
        let constraint = format!(
            "({}) && PartitionableSlot =?= true && SlotwrightFormat =!= undefined",
            config.value("DEFRAG_REQUIREMENTS").unwrap_or("true")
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

    /// The settings of a node's startd whose names match a pattern.
    pub async fn startd_config(&self, node: &Node, names: &str) -> Result<Sourced, PoolError> {
        self.config("STARTD", address_of(node).as_deref(), names).await
    }

    /// Whether the startd would store a value in a knob that has none.
    ///
    /// A startd reads `ENABLE_PERSISTENT_CONFIG` only when it starts, and no query shows what it
    /// read then. So this asks it to unset what is not set, which it refuses wherever it would
    /// refuse a write. The tool files every write under the knob's name in lower case, so with
    /// the name in upper case, a write that comes meanwhile is not undone.
    pub async fn would_store(&self, node: &Node, knob: &str) -> Result<bool, PoolError> {
        let (address, knob) = (address_of(node), knob.to_uppercase());
        let args =
            ["-address", usable(address.as_deref())?, "-startd", "-mixedcase", "-unset", &knob];
        match self.run("condor_config_val", &args).await {
            Ok(_) => Ok(true),
            Err(error) if error.0.contains("Attempt to unset") => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// A daemon's settings whose names match a pattern, as that daemon reads them.
    async fn config(
        &self,
        daemon: &str,
        address: Option<&str>,
        names: &str,
    ) -> Result<Sourced, PoolError> {
        let args = ["-address", usable(address)?, "-dump", "-expand", "-verbose", names];
        Ok(Sourced::parse(&self.run("condor_config_val", &args).await?, daemon))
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
        version: Version::of(ad),
        ahead: times.map(|(sent, heard)| sent.0 - heard.0),
    }
}

/// Some of a daemon's settings, with the line that sets each.
#[derive(Debug)]
pub struct Sourced {
    config: Config,
    /// By name in upper case, as in `/etc/condor/condor_config.local, line 3`.
    sources: BTreeMap<String, String>,
}

impl Sourced {
    /// From `condor_config_val -dump -verbose`, where a comment after each value gives its source.
    pub fn parse(printed: &[u8], daemon: &str) -> Self {
        let config = Config::parse(printed, daemon);
        let (mut sources, mut name) = (BTreeMap::new(), None);
        for line in String::from_utf8_lossy(printed).lines() {
            let first = line.split(' ').next().unwrap_or_default();
            match line.strip_prefix(" # at: ") {
                Some(source) => sources.extend(name.take().zip(Some(source.to_owned()))),
                None if !first.is_empty() && config.text(first).is_some() => {
                    name = Some(first.to_uppercase());
                }
                None => {}
            }
        }
        Self { config, sources }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.sources.keys().map(String::as_str)
    }

    /// `None` if it is unset or empty, which HTCondor takes alike.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.config.text(name).filter(|value| !value.is_empty())
    }

    /// Says which line sets it.
    pub fn source(&self, name: &str) -> String {
        match self.sources.get(name) {
            Some(source) => format!("{name} is set in {source}"),
            None => format!("{name} is not set"),
        }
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
    fn a_dump_gives_each_value_and_the_line_that_sets_it() {
        let printed = "# Parameters with names that match a = b:\nA @=end\nf(x,\n1)\n@end\n \
                       # at: /etc/a, line 3\n # raw: STARTD.A = f($(X), 1)\nb = \n # at: <Default>\n";
        let config = Sourced::parse(printed.as_bytes(), "STARTD");
        assert_eq!(config.names().collect::<Vec<_>>(), ["A", "B"]);
        assert_eq!([config.value("A"), config.value("B")], [Some("f(x, 1)"), None]);
        assert_eq!(config.source("A"), "A is set in /etc/a, line 3");
    }
}
