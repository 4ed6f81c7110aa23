//! Where a command finds the pool: through the tools, the REST service, or in files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::Error;
use crate::classad::{Ad, Expr, read_expected};
use crate::condor::poll::{Daemons, Poller, Queries, Restd};
use crate::condor::read::{self, Dump, DumpError, is_private};
use crate::condor::saved;
use crate::condor::tools::Tools;
use crate::input;
use crate::policy::{Control, Policy};
use crate::pool::{
    Figure, Instructions, LimitAttribute, Observe, PoolError, Rule, Snapshot, Unread,
};
use crate::store::Folder;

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

/// All of a policy that bears on how the pool is read.
#[derive(PartialEq)]
pub struct Wanted {
    pub timeout: Duration,
    limits: Vec<LimitAttribute>,
    /// What will be evaluated in a node's ad.
    pub on_nodes: Vec<Expr>,
    rules: Vec<Arc<Rule>>,
}

impl From<&Policy> for Wanted {
    fn from(policy: &Policy) -> Self {
        let Control { timeout, limit_attributes: limits, .. } = policy.control.clone();
        Self { timeout, limits, on_nodes: policy.matches(), rules: policy.rules.clone() }
    }
}

impl Wanted {
    fn poller<D: Daemons>(&self, daemons: D) -> Poller<D> {
        Poller::new(daemons, &self.on_nodes).with_limits(&self.limits).with_rules(&self.rules)
    }

    /// Such a rule would hold in a dump, and never in a live pool.
    fn check(&self) -> Result<(), Error> {
        for rule in &self.rules {
            if let Some((_, name)) = rule.matches.references().iter().find(|it| is_private(&it.1)) {
                let why = "which may hold a secret and is never fetched";
                return Err(Error::input(format!("{rule} reads {name}, {why}")));
            }
        }
        Ok(())
    }
}

/// A pool that can be observed.
pub struct Source {
    tools: Option<Tools>,
    way: Way,
    /// Where the admin's instructions are, and the last that could be read there.
    inbox: Option<(Folder, Mutex<Instructions>)>,
}

enum Way {
    Tools(Box<Poller<Queries>>),
    Restd(Box<Poller<Restd>>),
    Files(Box<Snapshot>),
}

impl SourceArgs {
    /// Files are read here; a live pool is not asked until it is observed. Each poll heeds the
    /// instructions that are in `folder` by then.
    pub fn open(&self, wanted: &Wanted, folder: Option<&Folder>) -> Result<Source, Error> {
        let instructions = folder.map(Folder::instructions).transpose()?.unwrap_or_default();
        if let Some(dump) = self.files(wanted, &instructions)? {
            let snapshot = read::snapshot(dump).map_err(|error| self.blame(error))?;
            return Ok(Source { tools: None, way: Way::Files(Box::new(snapshot)), inbox: None });
        }
        let tools = self.tools(wanted.timeout);
        let way = match self.restd(wanted.timeout)? {
            Some(restd) => Way::Restd(Box::new(wanted.poller(restd))),
            None => Way::Tools(Box::new(wanted.poller(Queries::new(tools.clone())))),
        };
        let inbox = folder.map(|it| (it.clone(), Mutex::new(instructions)));
        Ok(Source { tools: Some(tools), way, inbox })
    }

    /// The ads themselves, once.
    pub async fn dump(&self, wanted: &Wanted, instructions: Instructions) -> Result<Dump, Error> {
        if let Some(dump) = self.files(wanted, &instructions)? {
            return Ok(dump);
        }
        let dump = match self.restd(wanted.timeout)? {
            Some(restd) => wanted.poller(restd).dump(instructions).await,
            None => {
                wanted.poller(Queries::new(self.tools(wanted.timeout))).dump(instructions).await
            }
        };
        dump.map_err(Error::failure)
    }

    pub fn is_saved(&self) -> bool {
        self.slots.is_some() || self.snapshot.is_some()
    }

    /// Whether a poll gives counts of like jobs, and not each job.
    pub fn groups_jobs(&self) -> bool {
        !self.is_saved() && self.restd.is_none()
    }

    /// Whether the pool is the one that the tools find by themselves.
    pub fn is_default(&self) -> bool {
        !self.is_saved() && self.pool.is_none() && self.restd.is_none()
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

    fn files(&self, wanted: &Wanted, instructions: &Instructions) -> Result<Option<Dump>, Error> {
        wanted.check()?;
        Ok(self.saved(wanted)?.map(|mut dump| {
            read::adopt_limits(dump.slots.iter_mut().chain(&mut dump.jobs), &wanted.limits);
            Dump { rules: wanted.rules.clone(), instructions: instructions.clone(), ..dump }
        }))
    }

    fn saved(&self, wanted: &Wanted) -> Result<Option<Dump>, Error> {
        if let Some(path) = &self.snapshot {
            let text = input::open(path).and_then(input::read_whole);
            let text = text.map_err(|error| bad_file(path, error))?;
            let dump = saved::load(&text, &wanted.on_nodes, &wanted.rules);
            return dump.map(Some).map_err(|error| bad_file(path, error));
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

    fn instructions(&self) -> (Instructions, Option<Unread>) {
        let Some((folder, last)) = &self.inbox else { return Default::default() };
        let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
        let fault = folder.instructions().map(|new| *last = new).err();
        (last.clone(), fault.map(|it| Unread { what: Figure::Instructions, cause: it.to_string() }))
    }
}

impl Observe for Source {
    async fn observe(&self) -> Result<Snapshot, PoolError> {
        let (instructions, unread) = self.instructions();
        let mut snapshot = match &self.way {
            Way::Tools(poller) => poller.snapshot(instructions).await?,
            Way::Restd(poller) => poller.snapshot(instructions).await?,
            Way::Files(snapshot) => Snapshot::clone(snapshot),
        };
        snapshot.unread.extend(unread);
        Ok(snapshot)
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
        let source = args.open(&(&Policy::default()).into(), None).unwrap();
        assert!(source.tools().is_none());
        let snapshot = tokio::spawn(async move { source.observe().await }).await.unwrap().unwrap();
        assert_eq!(snapshot.nodes.len(), 3);
    }
}
