//! `reserve`: puts one job first.

use super::Error;
use super::common::{Format, FormatArg, StateDirArg, print, print_json};
use super::explain::find;
use super::plan::Input;
use super::standpoint::Standpoint;
use crate::classad::Ad;
use crate::condor::job::{JobRef, Standing, standing};
use crate::condor::read::{self, Dump, Fields};
use crate::control::Decision;
use crate::diagnose::Verdict;
use crate::pool::Expedited;
use crate::report::explain::JobAnswer;
use crate::store::Folder;
use crate::text::{fit, printable};
use crate::units::Time;

/// Each is named in every query of the schedds.
const MAX_JOBS: usize = 100;

const EXAMPLES: &str = "\
Examples:
  slotwright reserve 1234.0
  slotwright reserve 1234.0 --node node7
  slotwright reserve --cancel 1234.0";

/// Make room for this job first, whatever the rules say
///
/// The job comes before all others until it is no longer idle. Rules, shares, min_wait and urgency
/// do not apply to it. No running job is evicted for it.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The job's id, as 1234.0
    #[arg(value_name = "JOB", value_parser = job)]
    job: JobRef,
    /// Make the room on this node
    #[arg(long, value_name = "NAME", conflicts_with = "cancel")]
    node: Option<String>,
    /// The job's schedd, where several have a job with this id
    #[arg(long, value_name = "NAME")]
    schedd: Option<String>,
    /// Give the job its usual place again
    #[arg(long)]
    cancel: bool,
    #[command(flatten)]
    folder: StateDirArg,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    input: Input,
}

fn job(text: &str) -> Result<JobRef, &'static str> {
    JobRef::parse(text).ok_or("expected a job's id, as 1234.0")
}

fn schedd_of(global_id: &str) -> &str {
    global_id.split('#').next().unwrap_or_default()
}

impl Args {
    pub async fn run(self) -> Result<(), Error> {
        let folder = self.folder.open()?;
        if self.cancel {
            return self.withdraw(&folder);
        }
        let mut standpoint = Standpoint::new(&self.input, Some(&folder))?;
        let expedited = self.look_up(&standpoint).await?;
        let add = |all: &mut Vec<Expedited>| {
            all.retain(|it| it.global_id != expedited.global_id);
            all.push(expedited.clone());
        };
        add(&mut standpoint.instructions.expedited);
        if standpoint.instructions.expedited.len() > MAX_JOBS {
            let why = format!("{MAX_JOBS} jobs come first already; favour more with a [[rule]]");
            return Err(Error::input(why));
        }

        // Nothing is stored until the plan shows that room could help.
        let source = &standpoint.source;
        let dump = source.dump(&standpoint.wanted(), standpoint.instructions.clone()).await?;
        let snapshot = read::snapshot(dump).map_err(|error| source.blame(error))?;
        let (Decision { plan, .. }, _) = standpoint.decide(snapshot);
        let id = &expedited.job;
        let demand = plan.demand.iter().find(|it| it.expedited.as_deref() == Some(&expedited));
        let demand = demand.ok_or_else(|| {
            Error::failure(format!("job {id} has just left the idle jobs, or cannot be read"))
        })?;
        if !demand.verdict.wants_slot() && demand.verdict != Verdict::NotOffered {
            let on = expedited.node.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
            let why = printable(&demand.reason.to_string());
            return Err(Error::input(format!("no room{on} can help job {id}: {why}")));
        }
        folder.instruct(|it| add(&mut it.expedited))?;
        let answer = JobAnswer::idle(id, demand, &plan, standpoint.id().is_some());
        match self.format.format {
            Format::Table => print(&answer.text()),
            Format::Json => print_json(&answer),
        }
    }

    async fn look_up(&self, standpoint: &Standpoint) -> Result<Expedited, Error> {
        let (source, wanted, job) = (&standpoint.source, standpoint.wanted(), self.job);
        let mut dump = source.dump(&wanted, Default::default()).await?;
        let mut ads = std::mem::take(&mut dump.jobs);
        if source.groups_jobs() {
            ads = job.fetch(&source.tools(wanted.timeout)).await.map_err(Error::failure)?;
        }
        let (ad, global_id) = self.only(ads)?;
        let blame = |error| source.blame(error);
        if let Standing::Other(state) = standing(ad.clone(), &dump).map_err(blame)? {
            return Err(Error::input(format!("job {job} {state}")));
        }
        let alone = read::snapshot(Dump { jobs: vec![ad], ..dump }).map_err(blame)?;
        let node = self.node.as_deref().map(|name| find(&alone, name)).transpose()?;
        if let Some(node) = node.filter(|it| it.gate().is_none()) {
            let name = &node.name;
            return Err(Error::input(format!(
                "{name} is not enrolled; see `slotwright node-config`"
            )));
        }
        let user = alone.classes.first().map(|it| it.user.clone()).unwrap_or_default();
        let node = node.map(|it| it.name.clone());
        Ok(Expedited { job: job.to_string(), global_id, user, since: Time::now(), node })
    }

    /// The one job that is meant, with its global id.
    fn only(&self, ads: Vec<Ad>) -> Result<(Ad, String), Error> {
        let job = self.job;
        let with_id = |ad: Ad| Some((ad.text("GlobalJobId")?.to_string(), ad));
        let mut found: Vec<_> =
            ads.into_iter().filter(|ad| job.is(ad)).filter_map(with_id).collect();
        found.retain(|(id, _)| self.is_on_schedd(id));
        if found.len() > 1 {
            let names =
                Vec::from_iter(found.iter().map(|(id, _)| printable(schedd_of(id)))).join(", ");
            return Err(Error::input(format!(
                "several schedds have a job {job}; name one with --schedd: {names}"
            )));
        }
        let queue =
            self.schedd.as_ref().map_or("the queue".into(), |it| format!("the queue of {it}"));
        let missing = || Error::input(format!("no job {job} is in {queue}"));
        found.pop().map(|(id, ad)| (ad, id)).ok_or_else(missing)
    }

    fn is_on_schedd(&self, global_id: &str) -> bool {
        self.schedd.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(schedd_of(global_id)))
    }

    fn withdraw(&self, folder: &Folder) -> Result<(), Error> {
        let id = self.job.to_string();
        let is_it = |it: &mut Expedited| it.job == id && self.is_on_schedd(&it.global_id);
        let withdrawn: Vec<_> =
            folder.instruct(|it| it.expedited.extract_if(.., is_it).collect())?;
        match self.format.format {
            _ if withdrawn.is_empty() => Err(Error::input(format!(
                "job {id} does not come first: it never did, or it is no longer idle"
            ))),
            Format::Table => print(&fit(&format!("Job {id} has its usual place again."), 0)),
            Format::Json => print_json(&serde_json::json!({ "format": 1, "cancelled": withdrawn })),
        }
    }
}
