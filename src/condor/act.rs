//! Acts on a startd through HTCondor's tools.
//!
//! Commands go to the address from which the startd last answered, and never to a name. So no name
//! can be taken for an option, and none is looked up in a collector that has yet to hear of it.

use std::sync::Arc;

use super::gate::{self, FENCE_REASON};
use super::read::{self, Fields};
use super::tools::Tools;
use crate::classad::{Ad, quote, read_ads};
use crate::pool::{Act, Command, Mode, Node, PoolError};

/// The startd tests this on every slot and begins to drain in one step, so no claim comes between.
const IDLE: &str = r#"State == "Unclaimed""#;

impl Act for Tools {
    async fn inspect(&self, node: &Node) -> Result<Node, PoolError> {
        let mut found = match self.direct(node, &node.ad).await {
            Ok(found) => found,
            // A startd that has restarted may listen on another port.
            Err(error) => match self.listed(node).await {
                Ok(listed) if listed.text("MyAddress") != node.ad.text("MyAddress") => {
                    self.direct(node, &listed).await?
                }
                _ => return Err(error),
            },
        };
        // Only a restart that was to bring other slots makes the start time worth a query.
        if found.started.is_none() && found.drain.is_none() && awaits_restart(&found) {
            found.started = self.listed(node).await?.time("DaemonStartTime");
        }
        Ok(found)
    }

    async fn send(&self, node: &Node, command: &Command) -> Result<(), PoolError> {
        let CommandLine { program, args, input } = command_line(node, command)?;
        let args: Vec<_> = args.iter().map(String::as_str).collect();
        self.feed(program, &args, &input).await.map(drop).map_err(|error| match command {
            Command::Publish(_) => PoolError(format!("{error} (it takes WRITE access)")),
            Command::Write(_) => PoolError(format!(
                "{error} (setting the knob takes CONFIG access, and a startd that has restarted \
                 since its file was installed)"
            )),
            _ => error,
        })
    }
}

/// How a command is carried to a node.
pub struct CommandLine {
    pub program: &'static str,
    pub args: Vec<String>,
    /// For the tool's standard input.
    pub input: String,
}

pub fn command_line(node: &Node, command: &Command) -> Result<CommandLine, PoolError> {
    let address = address(node, &node.ad)?;
    let lacks = |what: &str| PoolError(format!("the ads of {} show no {what}", node.name));
    let line = |program, args: &[&str]| {
        let args = args.iter().map(|&it| it.into()).collect();
        Ok(CommandLine { program, args, input: String::new() })
    };
    match command {
        Command::Publish(setting) => {
            let ad = node.gate().and_then(|it| gate::publication(&node.ad, it, setting));
            let input = ad.ok_or_else(|| lacks("gate"))?;
            Ok(CommandLine { input, ..line("condor_update_machine_ad", &["-name", &address])? })
        }
        Command::Write(setting) => {
            let knob = gate::assignment(&node.ad, setting).ok_or_else(|| lacks("gate"))?;
            line("condor_config_val", &["-address", &address, "-startd", "-set", &knob])
        }
        Command::Reconfig => line("condor_reconfig", &["-addr", &address, "-daemon", "startd"]),
        // Without `-start`, the site's DEFAULT_DRAINING_START_EXPR could let in jobs, which the
        // end of the drain would evict.
        Command::Fence => {
            let terms = ["-check", IDLE, "-start", "false", "-restart-on-completion"];
            line("condor_drain", &[&terms[..], &["-reason", FENCE_REASON, &address]].concat())
        }
        // The id keeps us from cancelling a drain that someone has begun since we looked.
        Command::Unfence => {
            let id = node.ad.text("DrainingRequestId").ok_or_else(|| lacks("drain"))?;
            line("condor_drain", &["-cancel", "-request-id", &id, &address])
        }
        Command::Restart => {
            line("condor_restart", &["-peaceful", "-addr", &address, "-daemon", "startd"])
        }
    }
}

impl Tools {
    /// Asks whoever listens at the address in `ad`, and makes sure that it is this node's startd.
    async fn direct(&self, node: &Node, ad: &Ad) -> Result<Node, PoolError> {
        let address = address(node, ad)?;
        let ads = self.ads(&["-direct", &address]).await?;
        // Given an address that it cannot use, the tool quietly asks the collector.
        if ads.iter().any(|ad| ad.get("UpdateSequenceNumber").is_some()) {
            return Err(PoolError(format!("the collector answered for {}", node.name)));
        }
        match read::node(ads) {
            Ok(found) if found.name == node.name => Ok(found),
            Ok(found) => Err(PoolError(format!("{} answered for {}", found.name, node.name))),
            Err(error) => Err(PoolError(format!("cannot read {}: {error}", node.name))),
        }
    }

    /// What the collector has now for the slot that `node.ad` is from.
    async fn listed(&self, node: &Node) -> Result<Ad, PoolError> {
        let named = format!("Name == {}", quote(&node.ad.text("Name").unwrap_or_default()));
        let query = ["-constraint", &named, "-attributes", "MyAddress,DaemonStartTime"];
        let newest =
            self.ads(&query).await?.into_iter().max_by_key(|ad| ad.time("DaemonStartTime"));
        newest.ok_or_else(|| PoolError(format!("the collector does not list {}", node.name)))
    }

    async fn ads(&self, args: &[&str]) -> Result<Vec<Ad>, PoolError> {
        let reply = self.ask("condor_status", &[args, &["-json"]].concat()).await?;
        read_ads(&reply[..], "condor_status").map_err(|error| PoolError(error.to_string()))
    }
}

fn address(node: &Node, ad: &Ad) -> Result<Arc<str>, PoolError> {
    ad.text("MyAddress")
        .filter(|address| address.starts_with('<') && address.ends_with('>'))
        .ok_or_else(|| PoolError(format!("the ads of {} give no address", node.name)))
}

fn awaits_restart(node: &Node) -> bool {
    node.lease().is_some()
        && node.gate().is_some_and(|gate| {
            gate.mode == Mode::Static && gate.setting.layout != node.layout(&gate.types)
        })
}
