//! Asks the negotiator for priorities, quotas and concurrency limits. A poll does without them.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::classad::{Ad, Expr, Scope};
use crate::condor::read::Accounting;
use crate::condor::tools::Tools;
use crate::pool::PoolError;

/// A negotiator answers only between cycles, which take minutes in a large pool.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long its last answer stands in for one that does not come.
const ANSWER_LIFE: Duration = Duration::from_secs(600);

pub struct Negotiator {
    tools: Tools,
    last: Mutex<Option<(Instant, Accounting)>>,
}

impl Negotiator {
    pub fn new(tools: &Tools) -> Self {
        let tools = Tools::new(tools.pool.clone(), tools.timeout.min(PATIENCE));
        Self { tools, last: Mutex::default() }
    }

    /// `limits` are those whose room is wanted.
    pub async fn accounting(&self, limits: &[String]) -> Accounting {
        let mut last = self.last.lock().await;
        match self.ask(limits).await {
            Ok(accounting) => *last = Some((Instant::now(), accounting)),
            Err(error) => tracing::debug!("no priorities or limits from the negotiator: {error}"),
        }
        let fresh = last.as_ref().filter(|(heard, _)| heard.elapsed() < ANSWER_LIFE);
        fresh.map(|(_, accounting)| accounting.clone()).unwrap_or_default()
    }

    async fn ask(&self, limits: &[String]) -> Result<Accounting, PoolError> {
        let report = self.tools.ask("condor_userprio", &["-negotiator", "-long"]).await?;
        let config = match limits {
            [] => Vec::new(),
            _ => {
                let args = ["-negotiator", "-dump", "-expand", "LIMIT"];
                self.tools.ask("condor_config_val", &args).await.unwrap_or_default()
            }
        };
        Ok(read(&String::from_utf8_lossy(&report), &String::from_utf8_lossy(&config), limits))
    }
}

/// The `name = value` lines of `text`, with each name in lower case.
fn settings(text: &str) -> impl Iterator<Item = (String, Expr)> {
    text.lines().filter_map(|line| {
        let (name, value) = line.split_once(" = ")?;
        Some((name.to_lowercase(), Expr::parse(value).ok()?))
    })
}

/// The report is one ad, whose names end in the number of the user or group that they are about.
/// It is not read as an ad, since names are interned and there is no end to these.
fn read(report: &str, config: &str, limits: &[String]) -> Accounting {
    let number =
        |expr: &Expr| Scope { my: &Ad::default(), target: None, now: 0 }.eval(expr).ok()?.as_f64();
    let mut records = BTreeMap::<u64, Ad>::new();
    let mut used = BTreeMap::new();
    for (name, value) in settings(report) {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        if let Some(limit) = name.strip_prefix("concurrencylimit_") {
            used.extend(number(&value).map(|amount| (limit.to_owned(), amount)));
        } else if let Ok(record) = name[stem.len()..].parse() {
            records.entry(record).or_default().set(stem, value);
        }
    }
    let config: BTreeMap<_, _> = settings(config).collect();
    let room = |limit: &String| {
        let set = limit.rsplit_once('.').map(|(set, _)| format!("concurrency_limit_default_{set}"));
        let knobs = [Some(format!("{limit}_limit")), set, Some("concurrency_limit_default".into())];
        let most = knobs.iter().flatten().find_map(|knob| number(config.get(knob)?))?;
        let room = most - used.get(&limit.replace('.', "_")).unwrap_or(&0.0);
        room.is_finite().then(|| (limit.clone(), room.max(0.0)))
    };
    let records: Vec<Ad> = records.into_values().collect();
    Accounting {
        limits: limits.iter().filter_map(room).collect(),
        ..Accounting::of_records(&records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::condor::read::Quota;

    const REPORT: &str = r#"Ceiling12 = 10
ConcurrencyLimit_db_main = 2.0
ConcurrencyLimit_matlab2 = 4.0
HierWeightedResourcesUsed1 = 5.0
IsAccountingGroup1 = true
IsAccountingGroup12 = false
Name1 = "group_Physics"
Name12 = "group_Physics.bob@lab"
Priority1 = 500.0
Priority12 = 731.5
SubtreeQuota1 = 8.0
SurplusPolicy1 = "no"
WeightedResourcesUsed1 = 1.0
WeightedResourcesUsed12 = 4.0
"#;

    #[test]
    fn each_numbered_record_is_a_user_or_a_group() {
        let accounting = read(REPORT, "", &[]);
        assert_eq!(accounting.priorities, [("group_Physics.bob@lab".into(), 731.5)].into());
        assert_eq!(accounting.ceilings, [("group_Physics.bob@lab".into(), 6.0)].into());
        assert_eq!(accounting.groups, [("group_physics".into(), Quota::Room(3.0))].into());
    }

    #[test]
    fn a_limit_is_its_own_knob_or_else_its_sets_default_or_else_the_pools() {
        let config = "# Parameters\nMATLAB2_LIMIT = 2 * 3\nCONCURRENCY_LIMIT_DEFAULT_DB = 1\n\
                      CONCURRENCY_LIMIT_DEFAULT = 50\nOTHER_LIMITS = \n";
        let limits = ["matlab2", "db.main", "db.spare", "other"].map(String::from);
        let rooms = read(REPORT, config, &limits).limits;
        assert_eq!(limits.map(|limit| rooms[&limit]), [2.0, 0.0, 1.0, 50.0]);
    }

    #[test]
    fn a_limit_is_unknown_without_the_config() {
        assert!(read(REPORT, "", &["matlab2".to_owned()]).limits.is_empty());
    }
}
