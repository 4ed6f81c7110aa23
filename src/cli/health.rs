//! `health`: asks a running controller how it is, for a container that has no `curl`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use super::Error;
use super::common::print;
use crate::text::printable;

/// The answer needs no work, so a controller that takes longer is not well.
const PATIENCE: Duration = Duration::from_secs(5);

/// Exit with 0 if the controller that listens at an address is alive
#[derive(clap::Args)]
pub struct Args {
    /// What `run --listen` was given
    #[arg(value_name = "ADDR", env = "SLOTWRIGHT_LISTEN")]
    address: String,
    /// Ask whether its last poll of the pool gave a plan, and that plan is recent
    #[arg(long)]
    ready: bool,
}

/// `HOST:PORT`, or a port alone for loopback.
pub fn resolve(text: &str) -> Result<SocketAddr, Error> {
    if let Ok(port) = text.parse() {
        return Ok(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port));
    }
    let bad = |cause: String| {
        Error::input(format!("{text:?} is no address ({cause}); write it as in 127.0.0.1:9700"))
    };
    let mut found = text.to_socket_addrs().map_err(|error| bad(error.to_string()))?;
    found.next().ok_or_else(|| bad("unknown host".to_owned()))
}

impl Args {
    pub async fn run(self) -> Result<(), Error> {
        let mut address = resolve(&self.address)?;
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        let url = format!("http://{address}/{}", if self.ready { "readyz" } else { "healthz" });
        let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false);
        let client = client.timeout(PATIENCE).build().map_err(Error::failure)?;
        let reply = client.get(&url).send().await.map_err(Error::failure)?;
        let status = reply.status();
        let text = printable(reply.text().await.map_err(Error::failure)?.trim());
        match status.is_success() {
            true => print(&text),
            false => Err(Error::failure(format!("{url}: {status}: {text}"))),
        }
    }
}
