//! Asks what limits the jobs that each schedd offers to the negotiator.

use std::collections::BTreeMap;

use super::parse;
use crate::classad::Ad;
use crate::condor::config::Config;
use crate::condor::read::{Fields, Flocking, Schedd, bare};
use crate::condor::tools::Tools;
use crate::condor::version::Version;
use crate::pool::PoolError;
use crate::units::UserName;

/// What is read in a schedd's ad, and in a submitter's.
pub const IN_SCHEDDS: &str = "Name,ScheddIpAddr,CondorVersion,MaxJobsRunning,\
                              TotalRunningJobs,TotalIdleJobs,TransferQueueMaxUploading";
pub const IN_SUBMITTERS: &str = "Name,ScheddName,SubmitterTag,IdleJobs,ScheddsAreSubmitters";

/// Unless it is set, a submitter's window is `MAX_CONCURRENT_UPLOADS` over this.
const UPLOADS_PER_WINDOW: u32 = 5;

/// As far as the collector tells.
pub fn listed(ad: &Ad, submitters: &[Ad]) -> Schedd {
    let uploads = ad.count("TransferQueueMaxUploading").filter(|_| has_window(ad));
    Schedd {
        max_running: ad.count("MaxJobsRunning").filter(|most| *most > 0),
        running: ad.count("TotalRunningJobs").unwrap_or(0),
        per_submitter: uploads.map(|all| all / UPLOADS_PER_WINDOW).filter(|most| *most > 0),
        full_users: BTreeMap::new(),
        flocking: flocking(ad, submitters),
    }
}

fn has_window(schedd: &Ad) -> bool {
    Version::of(schedd) >= Some(Version::SUBMITTER_WINDOW)
}

/// A submitter's ad has a tag, the schedd's name for the pool, everywhere but in its own pool.
fn flocking(schedd: &Ad, submitters: &[Ad]) -> Option<Flocking> {
    let mut flocking = Flocking::default();
    for ad in submitters_of(schedd, submitters) {
        // One ad may stand for all of a schedd's submitters.
        let tag = ad.text("SubmitterTag").filter(|_| !ad.flag("ScheddsAreSubmitters"));
        flocking.pool = tag.filter(|tag| !tag.is_empty())?.to_string();
        let waits = ad.text("Name").filter(|_| ad.count("IdleJobs") > Some(0));
        flocking.submitters.extend(waits.map(|name| bare(&name)));
    }
    (!flocking.pool.is_empty()).then_some(flocking)
}

fn submitters_of<'a>(schedd: &Ad, all: &'a [Ad]) -> impl Iterator<Item = &'a Ad> + use<'a> {
    let name = schedd.text("Name");
    all.iter().filter(move |ad| ad.text("ScheddName") == name)
}

/// Whether the schedd has idle jobs, and has told this pool's collector of none of their submitters.
pub fn is_aloof(schedd: &Ad, submitters: &[Ad]) -> bool {
    schedd.count("TotalIdleJobs") > Some(0) && submitters_of(schedd, submitters).next().is_none()
}

/// Adds what only the schedd itself can tell, where its version or its pool calls for that.
pub async fn refine(
    tools: &Tools,
    ad: &Ad,
    aloof: bool,
    schedd: &mut Schedd,
) -> Result<(), PoolError> {
    let name = ad.text("Name").filter(|name| !name.starts_with('-')).unwrap_or_default();
    if Version::of(ad) >= Some(Version::USER_CAPS) {
        let args = ["-name", &name, "-constraint", "NumRunning >= MaxJobsRunning", "-long:json"];
        let users = parse(tools.ask("condor_qusers", &args).await?, "condor_qusers").await?;
        schedd.full_users = full_users(&users);
    }
    if has_window(ad) || aloof || schedd.flocking.is_some() {
        let names = "UPLOADS_PER_USER|PER_USER_MATCH_LIMITS|FLOCK_BY_DEFAULT|FLOCK_COLLECTOR_HOSTS";
        let args = ["-name", &name, "-schedd", "-dump", "-expand", names];
        let printed = tools.ask("condor_config_val", &args).await?;
        let config = Config::parse(&printed, "SCHEDD");
        if aloof && config.text("FLOCK_COLLECTOR_HOSTS").is_some_and(|hosts| !hosts.is_empty()) {
            schedd.flocking = Some(Flocking::default());
        }
        configure(schedd, &config, has_window(ad));
    }
    Ok(())
}

fn full_users(records: &[Ad]) -> BTreeMap<UserName, u32> {
    let full = |ad: &Ad| Some(((*ad.text("User")?).into(), ad.count("MaxJobsRunning")?));
    records.iter().filter_map(full).collect()
}

fn configure(schedd: &mut Schedd, config: &Config, has_window: bool) {
    if !has_window || config.is_off("SCHEDD_ENABLE_PER_USER_MATCH_LIMITS") {
        schedd.per_submitter = None;
    } else if let Some(most) = config.number("MAX_CONCURRENT_UPLOADS_PER_USER") {
        schedd.per_submitter = Some(most as u32).filter(|most| *most > 0);
    }
    if let Some(flocking) = &mut schedd.flocking {
        flocking.on_request = config.is_off("FLOCK_BY_DEFAULT");
    }
}
