use std::sync::Mutex;

use super::ages::{Ages, SINCE};
use super::*;
use crate::condor::read::tests::{dump, essence, job, sample, slot, without};

/// Answers with just the attributes asked for, and counts the queries.
#[derive(Default)]
pub struct Fake {
    pub slots: Vec<Ad>,
    /// `None` for a schedd that is down.
    pub schedds: BTreeMap<&'static str, Option<Vec<Ad>>>,
    pub collector_down: bool,
    pub queries: usize,
}

fn project(ads: &[Ad], names: Option<&Names>) -> Vec<Ad> {
    let asked = |(name, _): &(Name, &Expr)| names.is_none_or(|names| names.contains(name));
    ads.iter().map(|ad| ad.iter().filter(asked).map(|(n, e)| (n, e.clone())).collect()).collect()
}

impl Daemons for Mutex<Fake> {
    const GROUPS: bool = false;
    const MAX_LIST_BYTES: usize = Restd::MAX_LIST_BYTES;
    const JOB_LIMITS: Limits = Restd::JOB_LIMITS;

    async fn slots(&self, attributes: Option<&Names>) -> Ads {
        let mut fake = self.lock().unwrap();
        fake.queries += 1;
        match fake.collector_down {
            true => Err(PoolError("no collector".to_owned())),
            false => Ok(project(&fake.slots, attributes)),
        }
    }

    async fn schedds(&self) -> Ads {
        Ok(self.lock().unwrap().schedds.keys().map(|name| slot(name, "")).collect())
    }

    async fn jobs(&self, schedd: &str, attributes: Option<&Names>, _: &[Expedited]) -> Ads {
        let mut fake = self.lock().unwrap();
        fake.queries += 1;
        let jobs = fake.schedds[schedd].as_ref().ok_or(PoolError("down".to_owned()))?;
        Ok(project(jobs, attributes))
    }

    async fn checkpointing(&self, schedd: &str) -> Ads {
        self.jobs(schedd, None, &[]).await.map(|_| Vec::new())
    }

    async fn submitters(&self) -> Ads {
        Ok(Vec::new())
    }

    async fn limits(&self, _: &Ad, _: bool, _: &mut Schedd) -> Result<(), PoolError> {
        Ok(())
    }

    async fn accounting(&self, _: &[Ad], _: &[String]) -> Accounting {
        Accounting::default()
    }
}

fn poller(Dump { slots, jobs, .. }: Dump, extra: &[Expr]) -> Poller<Mutex<Fake>> {
    let schedds = [("east", Some(jobs))].into();
    Poller::new(Mutex::new(Fake { slots, schedds, ..Fake::default() }), extra)
}

/// Polls, checks the result against the unprojected ads, and returns the number of queries.
async fn queries_for_a_true_poll(poller: &Poller<Mutex<Fake>>) -> usize {
    let polled = poller.observe().await.unwrap();
    let mut fake = poller.daemons.lock().unwrap();
    let whole = dump(fake.slots.clone(), fake.schedds["east"].clone().unwrap());
    let whole = read::snapshot(Dump { now: Some(polled.now), ..whole }).unwrap();
    assert_eq!(essence(polled), essence(whole));
    std::mem::take(&mut fake.queries)
}

#[tokio::test]
async fn projected_ads_give_the_snapshot_of_the_whole_ads() {
    queries_for_a_true_poll(&poller(sample("json"), &[])).await;
}

#[tokio::test]
async fn references_are_learnt_once_and_a_new_one_is_fetched_in_the_same_poll() {
    let start = "Start = A; A = B && TARGET.Project == 1; B = C; C = true; Late = 7; Later = Late";
    let poller = poller(dump([slot("a", start)], [job(1, "Project = Deep; Deep = 1")]), &[]);
    assert!(queries_for_a_true_poll(&poller).await > 2);
    assert_eq!(queries_for_a_true_poll(&poller).await, 2);
    let newcomer = job(2, "Requirements = TARGET.Later == Mine; Mine = 7");
    poller.daemons.lock().unwrap().schedds.insert("east", Some(vec![newcomer]));
    assert!(queries_for_a_true_poll(&poller).await > 2);
    assert_eq!(queries_for_a_true_poll(&poller).await, 2);
}

#[tokio::test]
async fn slots_that_compute_names_are_fetched_whole() {
    let start = r#"Start = eval(strcat("Re", "ady")); Ready = true"#;
    let poller = poller(dump([slot("a", start)], [job(1, "")]), &[]);
    queries_for_a_true_poll(&poller).await;
    assert_eq!(queries_for_a_true_poll(&poller).await, 2);
}

#[tokio::test]
async fn a_groups_match_is_in_the_projection_and_private_attributes_never_are() {
    let slot =
        slot("a", r#"Rack = Row; Row = 4; Other = 1; Start = TARGET.Environment == ClaimId"#);
    let poller = poller(dump([slot], []), &[Expr::parse("Rack == 4").unwrap()]);
    let ad = poller.observe().await.unwrap().nodes[0].ad.clone();
    assert_eq!((ad.integer("Rack"), ad.get("Other")), (Some(4), None));
    let memory = poller.memory.lock().await;
    assert!(!memory.slots.0.keys().chain(memory.jobs.0.keys()).any(read::is_private));
}

#[tokio::test(start_paused = true)]
async fn a_failed_or_partial_poll_is_never_an_empty_queue() {
    let poller = poller(dump([slot("a", "")], [job(1, "")]), &[]);
    let fake = || poller.daemons.lock().unwrap();
    fake().schedds.insert("west", None);
    let partial = poller.observe().await.unwrap();
    assert_eq!(
        (partial.classes.len(), &partial.unheard[..]),
        (1, &[Unheard::new("west", "down")][..])
    );

    fake().schedds.remove("west");
    assert_eq!(
        poller.observe().await.unwrap().unheard,
        [Unheard::new("west", "the collector no longer lists it")]
    );
    tokio::time::advance(SCHEDD_LIFE).await;
    assert!(poller.observe().await.unwrap().unheard.is_empty());

    fake().schedds.clear();
    tokio::time::advance(SCHEDD_LIFE).await;
    assert_eq!(
        poller.observe().await.unwrap().unheard,
        [Unheard::new("any schedd", "the collector lists none")]
    );
    fake().collector_down = true;
    assert!(poller.observe().await.is_err());
}

/// What a schedd answers for the jobs `first.0` to `last.0`, which are alike.
fn group(first: i64, last: i64, count: i64) -> Ad {
    let ids = format!("JobIds = \"{first}.0 ... {last}.0\"; JobCount = {count}; Id = {first}");
    without(job(0, &ids), &["ClusterId", "ProcId", SINCE])
}

/// The job `n.0`, which became idle at second `n`.
fn timed(n: i64) -> Ad {
    let mut ad = group(n, n, 1);
    ad.set(SINCE, n);
    ad
}

fn ages() -> Ages {
    Ages::of(&(1..=2000).map(timed).collect::<Vec<_>>()).unwrap()
}

fn dated(group: Ad) -> Option<(String, Vec<i64>)> {
    let ads = ages().update(ages().settled(), vec![group], vec![])?.ads();
    let class = read::snapshot(dump([], ads)).unwrap().classes.remove(0);
    assert!(class.arrivals.iter().all(|(_, count)| *count == 1));
    Some((class.example.clone(), class.arrivals.iter().map(|(time, _)| time.0).collect()))
}

#[test]
fn remembered_ages_are_exact_when_jobs_leave_from_either_end() {
    assert_eq!(ages().settled(), Time(1940));
    assert_eq!(dated(group(1, 1939, 1939)), Some(("1.0".into(), (1..=1939).collect())));
    assert_eq!(dated(group(700, 900, 201)), Some(("700.0".into(), (700..=900).collect())));
}

#[test]
fn a_job_with_no_usable_time_does_not_keep_the_others_times_from_being_remembered() {
    for time in ["-1", "\"x\"", "QDate + 1"] {
        let mut odd = timed(3000);
        odd.set(SINCE, Expr::parse(time).unwrap());
        let all: Vec<_> = (1..=2000).map(timed).chain([odd]).collect();
        assert_eq!(Ages::of(&all).unwrap().ads().len(), 2, "{time}");
    }
}

#[test]
fn jobs_that_leave_from_the_middle_make_none_look_older() {
    assert_eq!(dated(group(10, 20, 3)), Some(("10.0".into(), vec![10, 19, 20])));
}

#[test]
fn ages_are_asked_for_again_when_a_group_grows_or_is_new() {
    assert_eq!(dated(group(1, 10, 11)), None);
    let mut edited = group(1, 10, 10);
    edited.set("RequestMemory", 9_i64);
    assert_eq!(dated(edited), None);
}

#[test]
fn remembered_and_new_jobs_give_the_snapshot_of_the_whole_queue() {
    let mut patient = timed(5);
    patient.set("Requirements", Expr::parse("time() - EnteredCurrentStatus > 60").unwrap());
    let new: Vec<_> = (1940..=2100).map(timed).collect();
    let old = vec![group(100, 1939, 1840), patient.clone()];
    let updated = ages().update(Time(1940), old, new).unwrap();
    assert_eq!((updated.ads().len(), updated.settled()), (2, Time(2040)));
    let read = |jobs: Vec<Ad>| {
        essence(read::snapshot(Dump { now: Some(Time(3000)), ..dump([], jobs) }).unwrap())
    };
    assert_eq!(read(updated.ads()), read((100..=2100).map(timed).chain([patient]).collect()));
}
