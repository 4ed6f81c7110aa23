//! Asks the negotiator for priorities, quotas and concurrency limits, and whether it preempts. A
//! poll does without whatever cannot be had, and says so.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::parse;
use crate::classad::{Ad, Expr};
use crate::condor::config::{Config, constant};
use crate::condor::read::{Accounting, Fields};
use crate::condor::tools::Tools;
use crate::pool::{Figure, PoolError, Preemption, Unread};

/// A negotiator answers only between cycles, which take minutes in a large pool.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long its last answer stands in for one that does not come.
const ANSWER_LIFE: Duration = Duration::from_secs(600);

/// From 25.10.1 `condor_userprio` leaves out the use of concurrency limits, unless this is false.
const MODULAR_QUERY: &str = "_CONDOR_USERPRIO_USE_NEGOTIATOR_MODULAR_QUERY";

/// Each has a default, so a negotiator that answers gives them all.
const PREEMPTION_KNOBS: [&str; 3] =
    ["NEGOTIATOR_CONSIDER_PREEMPTION", "PREEMPTION_REQUIREMENTS", "NEGOTIATOR_PRE_JOB_RANK"];

/// The default of the last, in lower case and without spaces.
const RANK_FIRST: &str =
    "(10000000*my.rank)+(1000000*(remoteowner=?=undefined))-(100000*cpus)-memory";

pub struct Negotiator {
    tools: Tools,
    /// With the whole timeout, for as long as it is not known whether it preempts.
    patient: Tools,
    first_asked: OnceLock<Instant>,
    figures: Mutex<Option<(Instant, Accounting)>>,
    preemption: Mutex<Option<(Instant, Preemption)>>,
}

impl Negotiator {
    pub fn new(tools: &Tools) -> Self {
        let patient = tools.clone();
        let tools = Tools::new(tools.pool.clone(), tools.timeout.min(PATIENCE));
        let tools = tools.with_env(MODULAR_QUERY, "false");
        let (first_asked, figures, preemption) = Default::default();
        Self { tools, patient, first_asked, figures, preemption }
    }

    /// `limits` are those whose room is wanted.
    pub async fn accounting(&self, limits: &[String]) -> Accounting {
        let (figures, preemption) = tokio::join!(self.figures(limits), self.preemption());
        let (figures, fault) = remember(&mut *self.figures.lock().await, figures);
        let mut accounting = match fault {
            None => figures,
            Some(PoolError(cause)) => {
                let lost =
                    [Some(Figure::Priorities), (!limits.is_empty()).then_some(Figure::Limits)];
                let unread = |what| Unread { what, cause: cause.clone() };
                let unread = lost.into_iter().flatten().map(unread).collect();
                Accounting { unread, ..Accounting::default() }
            }
        };
        // Silence is no sign that a negotiator has stopped preempting, so that answer never expires.
        let (preemption, fault) = remember(&mut *self.preemption.lock().await, preemption);
        accounting.preemption = preemption;
        let unread = |PoolError(cause)| Unread { what: Figure::Preemption, cause };
        accounting.unread.extend(fault.filter(|_| !preemption.by_priority).map(unread));
        accounting
    }

    async fn figures(&self, limits: &[String]) -> Result<Accounting, PoolError> {
        let report = self.tools.ask("condor_userprio", &["-negotiator", "-long"]).await?;
        let config = match limits {
            [] => Ok(Vec::new()),
            _ => {
                let args = ["-negotiator", "-dump", "-expand", "LIMIT"];
                self.tools.ask("condor_config_val", &args).await
            }
        };
        figures(&String::from_utf8_lossy(&report), config, limits)
    }

    /// Any of a pool's negotiators may match a job that we refuse.
    async fn preemption(&self) -> Result<Preemption, PoolError> {
        let query = ["-negotiator", "-attributes", "Name,MyAddress", "-json"];
        let listed = parse(self.tools.ask("condor_status", &query).await?, "condor_status").await?;
        let addresses = listed.iter().filter_map(|ad| ad.text("MyAddress"));
        let addresses: Vec<_> = addresses.filter(|address| address.starts_with('<')).collect();
        // One that never answers must not slow every poll.
        let is_early = self.first_asked.get_or_init(Instant::now).elapsed() < ANSWER_LIFE;
        let unknown = self.preemption.lock().await.is_none();
        let tools = if unknown && is_early { &self.patient } else { &self.tools };
        let mut answers = Vec::new();
        for address in addresses {
            let args = [&["-address", &address, "-verbose"], &PREEMPTION_KNOBS[..]].concat();
            answers.push(tools.run("condor_config_val", &args).await.and_then(preemption));
        }
        if let Some(preempts) = answers.iter().flatten().find(|it| it.by_priority) {
            return Ok(*preempts);
        }
        let either = |a: Preemption, b: Preemption| Preemption {
            by_rank: a.by_rank || b.by_rank,
            by_priority: false,
            rank_first: a.rank_first && b.rank_first,
        };
        let all = answers.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().reduce(either);
        all.ok_or_else(|| PoolError("the collector lists no negotiator".to_owned()))
    }
}

/// The newest answer that there has been, and the error if none is fresh.
fn remember<T: Clone + Default>(
    last: &mut Option<(Instant, T)>,
    answer: Result<T, PoolError>,
) -> (T, Option<PoolError>) {
    let fault = answer.map(|answer| *last = Some((Instant::now(), answer))).err();
    let fresh = last.as_ref().is_some_and(|(heard, _)| heard.elapsed() < ANSWER_LIFE);
    (last.clone().map(|(_, answer)| answer).unwrap_or_default(), fault.filter(|_| !fresh))
}

/// An empty `PREEMPTION_REQUIREMENTS` requires nothing.
pub(super) fn preemption(printed: Vec<u8>) -> Result<Preemption, PoolError> {
    let config = Config::parse(&printed, "NEGOTIATOR");
    if let Some(knob) = PREEMPTION_KNOBS.iter().find(|knob| config.text(knob).is_none()) {
        return Err(PoolError(format!("condor_config_val did not give {knob}")));
    }
    let [considered, requirements, order] = PREEMPTION_KNOBS;
    let by_rank = !config.is_off(considered);
    let order = config.text(order).unwrap_or_default().replace(' ', "");
    Ok(Preemption {
        by_rank,
        by_priority: by_rank && !config.is_off(requirements),
        rank_first: order.eq_ignore_ascii_case(RANK_FIRST),
    })
}

/// What `condor_userprio -long` prints.
#[derive(Default)]
struct Report {
    /// One for each user and group.
    records: Vec<Ad>,
    /// The use of each concurrency limit, if the report is of the form that tells it.
    used: Option<BTreeMap<String, f64>>,
}

impl Report {
    /// It is either an ad for each record, or one ad whose names end in their record's number. It
    /// is not read as an ad, since a large pool's would pass the limit on attributes.
    fn read(text: &str) -> Self {
        let mut records = BTreeMap::<(usize, Option<u64>), Ad>::new();
        let (mut used, mut numbered) = (BTreeMap::new(), false);
        for (block, lines) in text.split("\n\n").enumerate() {
            for (name, value) in lines.lines().filter_map(|line| line.split_once(" = ")) {
                let (name, Ok(value)) = (name.to_lowercase(), Expr::parse(value)) else { continue };
                let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
                numbered |= name == "numsubmittors";
                if let Some(limit) = name.strip_prefix("concurrencylimit_") {
                    let amount = constant(&value).and_then(|value| value.as_f64());
                    used.extend(amount.map(|amount| (limit.to_owned(), amount)));
                } else {
                    let record = (block, name[stem.len()..].parse().ok());
                    records.entry(record).or_default().set(stem, value);
                }
            }
        }
        let records = records.into_values().filter(|ad| ad.text("Name").is_some()).collect();
        Self { records, used: numbered.then_some(used) }
    }
}

/// `config` is the negotiator's settings that have `LIMIT` in their names.
pub fn figures(
    report: &str,
    config: Result<Vec<u8>, PoolError>,
    limits: &[String],
) -> Result<Accounting, PoolError> {
    let Report { records, used } = Report::read(report);
    if !records.iter().any(|ad| ad.value("Priority").as_f64().is_some()) {
        return Err(PoolError("condor_userprio gave no priority in a form that is known".into()));
    }
    let mut accounting = Accounting::of_records(&records);
    let mut lose = |cause| accounting.unread.push(Unread { what: Figure::Limits, cause });
    match (used, config) {
        _ if limits.is_empty() => {}
        (None, _) => lose("condor_userprio does not say how much of each is in use".to_owned()),
        (_, Err(PoolError(cause))) => lose(cause),
        (Some(used), Ok(config)) => {
            let config = Config::parse(&config, "NEGOTIATOR");
            let rooms =
                limits.iter().filter_map(|it| Some((it.clone(), room(it, &config, &used)?)));
            let rooms: BTreeMap<_, _> = rooms.collect();
            if limits.iter().any(|limit| !rooms.contains_key(limit)) {
                lose("the negotiator's settings give no number for one of them".to_owned());
            }
            accounting.limits = rooms;
        }
    }
    Ok(accounting)
}

fn room(limit: &str, config: &Config, used: &BTreeMap<String, f64>) -> Option<f64> {
    let set = limit.rsplit_once('.').map(|(set, _)| format!("concurrency_limit_default_{set}"));
    let knobs = [Some(format!("{limit}_limit")), set, Some("concurrency_limit_default".into())];
    let most = knobs.iter().flatten().find_map(|knob| config.number(knob))?;
    let room = most - used.get(&limit.replace('.', "_")).unwrap_or(&0.0);
    room.is_finite().then(|| room.max(0.0))
}

#[cfg(test)]
mod tests;
