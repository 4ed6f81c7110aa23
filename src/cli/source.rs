//! Where a command finds the pool: through the tools, the REST service, or in files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Error;
use crate::classad::{Ad, Expr, read_expected};
use crate::condor::poll::{Poller, Queries, Restd};
use crate::condor::read::{self, Dump, DumpError};
use crate::condor::saved;
use crate::condor::tools::Tools;
use crate::input;
use crate::policy::Control;
use crate::pool::{Observe, PoolError, Snapshot};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Where the pool is (default: the HTCondor tools on PATH)")]
pub struct SourceArgs {
    /// The collector that the tools ask
    #[arg(long, value_name = "HOST[:PORT]", value_parser = collector)]
    pub pool: Option<String>,

    /// Observe through htcondor-restd
    #[arg(long, value_name = "URL")]
    pub restd: Option<String>,

    /// A file with the bearer token for --restd
    #[arg(long, value_name = "FILE", requires = "restd")]
    pub restd_token_file: Option<PathBuf>,

    /// PEM certificates to trust for --restd, beside the system's
    #[arg(long, value_name = "FILE", requires = "restd")]
    pub restd_ca_file: Option<PathBuf>,

    /// The output of `condor_status -json`, -long or -xml; `-` is stdin
    #[arg(long, value_name = "FILE", requires = "jobs", conflicts_with_all = ["pool", "restd"])]
    pub slots: Option<PathBuf>,

    /// The output of `condor_q -global -allusers -json`, -long or -xml
    #[arg(long, value_name = "FILE", requires = "slots", conflicts_with_all = ["pool", "restd"])]
    pub jobs: Option<PathBuf>,

    /// A file that `slotwright snapshot` wrote
    #[arg(long, value_name = "FILE", conflicts_with_all = ["pool", "restd", "slots", "jobs"])]
    pub snapshot: Option<PathBuf>,
}

fn collector(text: &str) -> Result<String, &'static str> {
    let fit = !text.is_empty() && !text.starts_with('-');
    fit.then(|| text.to_owned()).ok_or("expected a host name")
}

/// A pool that can be observed.
pub struct Source {
    tools: Option<Tools>,
    way: Way,
}

enum Way {
    Tools(Box<Poller<Queries>>),
    Restd(Box<Poller<Restd>>),
    Files(Box<Snapshot>),
}

impl SourceArgs {
    /// Files are read here; a live pool is not asked until it is observed. `extra`
    /// is what will be evaluated in a node's ad: the groups' `match`.
    pub fn open(&self, control: &Control, extra: &[Expr]) -> Result<Source, Error> {
        let (timeout, limits) = (control.timeout, &control.limit_attributes);
        if let Some(mut dump) = self.files(extra)? {
            read::adopt_limits(dump.slots.iter_mut().chain(&mut dump.jobs), limits);
            let snapshot = read::snapshot(dump).map_err(|error| self.blame(error))?;
            return Ok(Source { tools: None, way: Way::Files(Box::new(snapshot)) });
        }
        let tools = self.tools(timeout);
        let way = match self.restd(timeout)? {
            Some(restd) => Way::Restd(Box::new(Poller::new(restd, extra).with_limits(limits))),
            None => Way::Tools(Box::new(
                Poller::new(Queries::new(tools.clone()), extra).with_limits(limits),
            )),
        };
        Ok(Source { tools: Some(tools), way })
    }

    /// The ads themselves, once.
    pub async fn dump(&self, control: &Control, extra: &[Expr]) -> Result<Dump, Error> {
        let (timeout, limits) = (control.timeout, &control.limit_attributes);
        if let Some(mut dump) = self.files(extra)? {
            read::adopt_limits(dump.slots.iter_mut().chain(&mut dump.jobs), limits);
            return Ok(dump);
        }
        let dump = match self.restd(timeout)? {
            Some(restd) => Poller::new(restd, extra).with_limits(limits).dump().await,
            None => {
                Poller::new(Queries::new(self.tools(timeout)), extra)
                    .with_limits(limits)
                    .dump()
                    .await
            }
        };
        dump.map_err(Error::failure)
    }

    pub fn tools(&self, timeout: Duration) -> Tools {
        Tools::new(self.pool.clone(), timeout)
    }

    fn restd(&self, timeout: Duration) -> Result<Option<Restd>, Error> {
        let (token, ca) = (self.restd_token_file.as_deref(), self.restd_ca_file.as_deref());
        let restd = self.restd.as_ref().map(|url| Restd::new(url, token, ca, timeout));
        restd.transpose().map_err(Error::input)
    }

    /// Names the file that is at fault, if one is.
    pub fn blame(&self, error: DumpError) -> Error {
        let file = if matches!(error, DumpError::Slots(_)) { &self.slots } else { &self.jobs };
        match file.as_ref().or(self.snapshot.as_ref()) {
            Some(path) => bad_file(path, error),
            None => Error::failure(error),
        }
    }

    fn files(&self, extra: &[Expr]) -> Result<Option<Dump>, Error> {
        if let Some(path) = &self.snapshot {
            let text = input::open(path).and_then(input::read_whole);
            let text = text.map_err(|error| bad_file(path, error))?;
            return saved::load(&text, extra).map(Some).map_err(|error| bad_file(path, error));
        }
        let Some(slot_file) = &self.slots else { return Ok(None) };
        // Only `init` lets the jobs be left out: the nodes alone give a policy.
        let Some(job_file) = &self.jobs else {
            return Ok(Some(Dump { slots: slot_ads(slot_file)?, ..Dump::default() }));
        };
        let (slots, jobs) = if slot_file == job_file {
            // One stream can be read only once, and each side passes over the other's ads.
            let ads = slot_ads(slot_file)?;
            (ads.clone(), ads)
        } else {
            std::thread::scope(|scope| {
                let jobs = scope.spawn(|| ads_in(job_file));
                let slots = slot_ads(slot_file)?;
                let jobs = jobs.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                Ok::<_, Error>((slots, jobs?))
            })?
        };
        // The tools print nothing for an empty queue, but so does a command that failed.
        if jobs.is_empty() {
            tracing::warn!(
                "{} holds no ads, so the queue is taken to be empty",
                input::label(job_file)
            );
        }
        Ok(Some(Dump { slots, jobs, ..Dump::default() }))
    }
}

fn slot_ads(path: &Path) -> Result<Vec<Ad>, Error> {
    let ads = ads_in(path)?;
    if ads.is_empty() { Err(bad_file(path, "it holds no slot ads")) } else { Ok(ads) }
}

fn ads_in(path: &Path) -> Result<Vec<Ad>, Error> {
    let file = input::open(path).map_err(|error| bad_file(path, error))?;
    read_expected(file, &input::label(path), read::expect_file()).map_err(Error::input)
}

fn bad_file(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::input(format!("{}: {cause}", input::label(path)))
}

impl Source {
    /// The way to act on the pool, even where the REST service observes it. `None` for files.
    pub fn tools(&self) -> Option<&Tools> {
        self.tools.as_ref()
    }

    /// Has each schedd asked once for its recent history, where the tools observe the pool.
    pub fn with_history(mut self) -> Self {
        if let Way::Tools(poller) = &mut self.way {
            poller.recall_history();
        }
        self
    }

    pub fn is_live(&self) -> bool {
        self.tools.is_some()
    }
}

impl Observe for Source {
    async fn observe(&self) -> Result<Snapshot, PoolError> {
        match &self.way {
            Way::Tools(poller) => poller.observe().await,
            Way::Restd(poller) => poller.observe().await,
            Way::Files(snapshot) => Ok(Snapshot::clone(snapshot)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_source_can_be_observed_from_another_task() {
        let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/pool");
        let [slots, jobs] = ["slots.json", "jobs.json"].map(|name| Some(samples.join(name)));
        let args = SourceArgs { slots, jobs, ..SourceArgs::default() };
        let source = args.open(&Control::default(), &[]).unwrap();
        assert!(!source.is_live());
        let snapshot = tokio::spawn(async move { source.observe().await }).await.unwrap().unwrap();
        assert_eq!(snapshot.nodes.len(), 3);
    }
}
