//! Asks the daemons through `condor_status` and `condor_q`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::try_join;
use tokio::time::Instant;

use super::ages::{Ages, SINCE};
use super::negotiator::Negotiator;
use super::oversize::{Ask, Oversize};
use super::schedds::{self, IN_SCHEDDS, IN_SUBMITTERS};
use super::{Ads, Daemons, aside, bounded, joined, parse, parse_expected};
use crate::classad::{Ad, Wrapping};
use crate::condor::read::{
    self, ARRIVALS, Accounting, CHECKPOINTS, COHORT_IDS, Fields, Limits, Names, REFUSAL_LIFE_S,
    Schedd, limits_in,
};
use crate::condor::tools::Tools;
use crate::pool::{Expedited, PoolError};
use crate::units::Time;

/// Linux takes no longer argument than 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 120_000;

/// Half of what a schedd sends at the most (`HISTORY_HELPER_MAX_HISTORY`).
const MAX_HISTORY_JOBS: &str = "5000";

pub struct Queries {
    tools: Tools,
    negotiator: Negotiator,
    /// For each schedd, with the attributes that its jobs were grouped by.
    ages: Mutex<HashMap<String, (String, Arc<Ages>)>>,
    oversize: Mutex<HashMap<String, Oversize>>,
    /// Where the schedds listen whose names have no domain and no `@`. `condor_q -name` calls such
    /// a name an unknown host, unless DNS gives it a domain.
    addresses: Mutex<HashMap<String, String>>,
}

impl Queries {
    pub fn new(tools: Tools) -> Self {
        let negotiator = Negotiator::new(&tools);
        let (ages, oversize, addresses) = Default::default();
        Self { negotiator, tools, ages, oversize, addresses }
    }

    fn addresses(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.addresses.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn oversize(&self) -> MutexGuard<'_, HashMap<String, Oversize>> {
        self.oversize.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn status(&self, args: &[&str]) -> Ads {
        let reply = self.tools.ask("condor_status", &[args, &["-json"]].concat()).await?;
        parse(reply, "condor_status").await
    }

    /// One ad for each distinct set of values. The schedd tests `constraint` on each job and then
    /// again on each ad that it makes, so it must hold for an ad that has only `attributes`.
    async fn grouped(&self, schedd: &str, constraint: &str, attributes: &str) -> Ads {
        let query = ["-group-by", "-constraint", constraint, "-attributes", attributes];
        let mut ads = self.queue(schedd, &query).await?;
        // The schedd numbers the groups, and an expression would take that for the job's own.
        ads.iter_mut().for_each(|ad| ad.remove("Id"));
        Ok(ads)
    }

    async fn queue(&self, schedd: &str, query: &[&str]) -> Ads {
        if schedd.starts_with('-') {
            return Err(PoolError("its name would be taken for an option".to_owned()));
        }
        let address = self.addresses().get(schedd).cloned();
        let target = address.as_deref().map_or(["-name", schedd], |it| ["-address", it]);
        let args = [&target[..], &["-allusers", "-json"], query].concat();
        let reply = self.tools.ask("condor_q", &args).await?;
        let mut ads = parse_expected(reply, "condor_q", read::expect_jobs(Wrapping::Bare)).await?;
        // Only we may say that an ad stands for more jobs than the schedd counted.
        for name in [ARRIVALS, COHORT_IDS] {
            ads.iter_mut().for_each(|ad| ad.remove(name));
        }
        Ok(ads)
    }

    /// The wanted jobs that are not too large, and a stand-in for those that are.
    async fn contained(
        &self,
        schedd: &str,
        attributes: &str,
        apart: &[Expedited],
        oversize: &mut Oversize,
    ) -> Ads {
        let asked = (self, schedd);
        oversize.retry(&asked, attributes).await;
        let start = Instant::now();
        let mut jobs = match self.classified(schedd, &oversize.others(), attributes, apart).await {
            // A schedd that hangs would hold up each query of a search as long.
            Err(_)
                if start.elapsed() < self.tools.timeout
                    && oversize.search(&asked, attributes, self.tools.timeout).await =>
            {
                self.classified(schedd, &oversize.others(), attributes, apart).await?
            }
            answer => answer?,
        };
        oversize.take_from(&mut jobs);
        jobs.extend(oversize.stand_ins(&asked).await?);
        Ok(jobs)
    }

    async fn classified(
        &self,
        schedd: &str,
        wanted: &str,
        attributes: &str,
        apart: &[Expedited],
    ) -> Ads {
        if apart.is_empty() {
            return self.with_gangs(schedd, wanted, attributes).await;
        }
        let [these, others] =
            ["", "!"].map(|not| format!("{wanted} && {not}{}", read::selecting(apart)));
        let one_by_one = format!("{attributes},{SINCE},GlobalJobId,ClusterId,ProcId");
        let mut jobs = self.with_gangs(schedd, &others, attributes).await?;
        jobs.extend(self.grouped(schedd, &these, &one_by_one).await?);
        Ok(jobs)
    }

    async fn with_gangs(&self, schedd: &str, wanted: &str, attributes: &str) -> Ads {
        let mut jobs = self.timed(schedd, wanted, attributes).await?;
        // Each parallel job is a class of its own, so these few are asked for one by one.
        if let Some(universe) = jobs.iter().find(|ad| read::is_parallel(ad)) {
            let universe = universe.integer("JobUniverse").unwrap_or_default();
            let constraint = format!("{wanted} && JobUniverse == {universe}");
            let attributes = format!("{attributes},{SINCE},GlobalJobId");
            jobs.retain(|ad| ad.integer("JobUniverse") != Some(universe));
            jobs.extend(self.grouped(schedd, &constraint, &attributes).await?);
        }
        Ok(jobs)
    }

    /// The jobs grouped by `attributes`, with the times at which they became idle.
    async fn timed(&self, schedd: &str, wanted: &str, attributes: &str) -> Ads {
        if attributes.split(',').any(|name| name.eq_ignore_ascii_case(SINCE)) {
            return self.grouped(schedd, wanted, attributes).await;
        }
        let memory = || self.ages.lock().unwrap_or_else(PoisonError::into_inner);
        let with_time = format!("{attributes},{SINCE}");
        let known = memory().get(schedd).filter(|(by, _)| by == attributes).cloned();
        let mut ages = None;
        if let Some((_, known)) = known {
            let settled = known.settled();
            // A user can write anything for the time, and such a job must be in one of the two.
            let is_old = format!("({SINCE} ?: 1) >= 1 && ({SINCE} ?: 1) < {}", settled.0);
            let [old, new] = ["=?=", "=!="].map(|is| format!("{wanted} && ({is_old}) {is} true"));
            let old = self.grouped(schedd, &old, attributes);
            let (old, new) = try_join(old, self.grouped(schedd, &new, &with_time)).await?;
            ages = aside(move || known.update(settled, old, new)).await?;
        }
        let mut timed = Vec::new();
        if ages.is_none() {
            let all = self.grouped(schedd, wanted, &with_time).await?;
            (ages, timed) = aside(move || (Ages::of(&all), all)).await?;
        }
        let Some(ages) = ages else {
            memory().remove(schedd);
            return Ok(timed);
        };
        let ads = ages.ads();
        memory().insert(schedd.to_owned(), (attributes.to_owned(), Arc::new(ages)));
        Ok(ads)
    }

    /// The reasons for which the negotiator has lately refused jobs.
    async fn refusals(&self, schedds: &[String], now: Time) -> Vec<Ad> {
        let lately =
            format!("{} && LastRejMatchTime >= {}", read::wanted(), now.0 - REFUSAL_LIFE_S);
        let attributes = "JobStatus,LastRejMatchReason,LastRejMatchTime";
        let asks = schedds.iter().map(|schedd| self.grouped(schedd, &lately, attributes));
        bounded(asks.collect()).await.into_iter().flatten().flatten().collect()
    }
}

impl Ask for (&Queries, &str) {
    async fn ask(&self, constraint: &str, attributes: &str) -> Ads {
        self.0.grouped(self.1, constraint, attributes).await
    }
}

impl Daemons for Queries {
    const GROUPS: bool = true;
    const MAX_LIST_BYTES: usize = MAX_ARGUMENT_BYTES;
    const JOB_LIMITS: Limits = read::JOB_LIMITS;

    async fn slots(&self, attributes: Option<&Names>) -> Ads {
        let list = attributes.map(joined);
        let args: Vec<_> =
            list.iter().flat_map(|list| ["-attributes", list]).chain(["-json"]).collect();
        let reply = self.tools.ask("condor_status", &args).await?;
        parse_expected(reply, "condor_status", read::expect_slots(Wrapping::Bare)).await
    }

    async fn schedds(&self) -> Ads {
        let ads = self.status(&["-schedd", "-attributes", IN_SCHEDDS]).await?;
        let bare = ads.iter().filter_map(|ad| {
            let name = ad.text("Name").filter(|name| !name.contains(['.', '@']))?;
            Some((name.to_string(), ad.text("ScheddIpAddr")?.to_string()))
        });
        *self.addresses() = bare.collect();
        Ok(ads)
    }

    async fn jobs(&self, schedd: &str, attributes: Option<&Names>, apart: &[Expedited]) -> Ads {
        let Some(attributes) = attributes.map(joined) else {
            return self.queue(schedd, &["-constraint", &read::wanted()]).await;
        };
        let mut oversize = self.oversize().get(schedd).cloned().unwrap_or_default();
        let jobs = self.contained(schedd, &attributes, apart, &mut oversize).await;
        self.oversize().insert(schedd.to_owned(), oversize);
        jobs
    }

    async fn checkpointing(&self, schedd: &str) -> Ads {
        let attributes = format!("JobStatus,RemoteHost,{}", CHECKPOINTS.join(","));
        self.grouped(schedd, &read::checkpointing(), &attributes).await
    }

    async fn history(&self, schedd: &str, since: Time, attributes: &str) -> Ads {
        // `-completedsince` would stop at the first job that was removed.
        let since = format!("EnteredCurrentStatus<={}", since.0);
        let query = ["-since", &since, "-limit", MAX_HISTORY_JOBS, "-attributes", attributes];
        // It has no `-address`, but takes one for a name.
        let address = self.addresses().get(schedd).cloned();
        let args = [&["-name", address.as_deref().unwrap_or(schedd), "-json"][..], &query].concat();
        parse(self.tools.ask("condor_history", &args).await?, "condor_history").await
    }

    async fn submitters(&self) -> Ads {
        self.status(&["-submitters", "-attributes", IN_SUBMITTERS]).await
    }

    async fn limits(&self, ad: &Ad, aloof: bool, schedd: &mut Schedd) -> Result<(), PoolError> {
        schedds::refine(&self.tools, ad, aloof, schedd).await
    }

    async fn accounting(&self, jobs: &[Ad], schedds: &[String]) -> Accounting {
        let lists = jobs.iter().filter_map(|ad| ad.text("ConcurrencyLimits"));
        let lists: std::collections::BTreeSet<_> = lists.collect();
        let limits: Vec<_> = lists.iter().flat_map(|list| limits_in(list)).map(|l| l.0).collect();
        let mut accounting = self.negotiator.accounting(&limits).await;
        if !limits.iter().all(|limit| accounting.limits.contains_key(limit)) {
            let now = Time::now();
            accounting.learn_refusals(&self.refusals(schedds, now).await, now);
        }
        accounting
    }
}
