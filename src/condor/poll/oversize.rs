//! Keeps jobs that are too large out of a schedd's queries.
//!
//! One attribute of a few megabytes costs the schedd seconds in each query, and often makes
//! `condor_q` fail: HTCondor then sends a packet that is larger than its own tools accept. Such
//! jobs are found once, left out by a constraint, and from then on only counted.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Ads;
use crate::classad::Ad;
use crate::condor::read::{self, JobId, cohorts, why_oversize};

/// Each adds up to 150 bytes to a constraint, which is one argument of at most 128 KiB.
const MAX_SPANS: usize = 800;

/// Jobs that can be fetched are left out only to save work, and leave room for those that cannot.
const MAX_FETCHABLE_SPANS: usize = MAX_SPANS / 2;

/// Queries in one poll's search. One job among a million clusters takes 40, and what is found is
/// kept, so the next poll goes on from there.
const MAX_SEARCH_QUERIES: usize = 64;

/// After this long a span is asked for whole again, in case `condor_qedit` has mended it.
const RETRY_AFTER: Duration = Duration::from_secs(900);
const MAX_RETRIES_PER_POLL: usize = 2;

const NOT_SENT: &str = "condor_q fails to fetch its cluster, as it does where an attribute has \
                        several megabytes";

/// What names and counts jobs. No user can make these large.
const NAMING: &str = "JobStatus,Owner,ClusterId";

/// What else the plan says of a job that is left out. A user can make these large too.
const DETAILS: &str = "JobUniverse,HoldReasonCode,User,EnteredCurrentStatus";

/// `constraint`, for a query by [`NAMING`], whose groups lack what it tests and have no `ProcId`.
fn of_jobs_alone(constraint: &str) -> String {
    format!("ProcId =?= undefined || ({constraint})")
}

/// Jobs of one cluster, from one proc to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    cluster: i64,
    procs: (i64, i64),
}

impl Span {
    fn whole(cluster: i64) -> Self {
        Self { cluster, procs: (0, i32::MAX.into()) }
    }

    /// The jobs that `ad` stands for, if no others lie among them.
    fn of(ad: &Ad) -> Option<Vec<Self>> {
        let span = |(JobId(cluster, first), last, count): (JobId, JobId, u32)| {
            let unbroken = last == JobId(cluster, first.checked_add(i64::from(count) - 1)?);
            unbroken.then_some(Self { cluster, procs: (first, last.1) })
        };
        cohorts(ad).into_iter().map(span).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())
    }

    fn has(self, JobId(cluster, proc): JobId) -> bool {
        cluster == self.cluster && (self.procs.0..=self.procs.1).contains(&proc)
    }

    /// A schedd tests a constraint again on each group that it makes, which may have no ids. For
    /// such a group the test is `unnumbered`.
    fn test(self, unnumbered: bool) -> String {
        let Self { cluster, procs: (first, last) } = self;
        let [cluster_or, proc_or] = if unnumbered { [cluster, first] } else { [-1, -1] };
        let proc = format!("(ProcId ?: {proc_or})");
        format!("(ClusterId ?: {cluster_or}) == {cluster} && {proc} >= {first} && {proc} <= {last}")
    }
}

/// A schedd's grouped query, with a constraint and the attributes to group by.
pub trait Ask: Sync {
    fn ask(&self, constraint: &str, attributes: &str) -> impl Future<Output = Ads> + Send;
}

/// One schedd's jobs that are left out, each with the cause and when it was found.
#[derive(Clone, Default)]
pub struct Oversize(BTreeMap<Span, (String, Instant)>);

impl Oversize {
    /// A constraint for the wanted jobs that are not left out.
    pub fn others(&self) -> String {
        match self.0.is_empty() {
            true => read::wanted(),
            false => format!("{} && !({})", read::wanted(), self.test(false)),
        }
    }

    /// As [`Span::test`], for any of the spans, of which there must be one.
    fn test(&self, unnumbered: bool) -> String {
        /// A binary search, since the schedd evaluates it for every job.
        fn among(clusters: &[&[Span]], unnumbered: bool) -> String {
            if let [spans] = clusters {
                return spans.iter().map(|it| it.test(unnumbered)).collect::<Vec<_>>().join(" || ");
            }
            let (low, high) = clusters.split_at(clusters.len() / 2);
            let [below, above] = [low, high].map(|half| among(half, unnumbered));
            format!("(ClusterId ?: 0) < {} ? ({below}) : ({above})", high[0][0].cluster)
        }
        let spans: Vec<_> = self.0.keys().copied().collect();
        among(&spans.chunk_by(|a, b| a.cluster == b.cluster).collect::<Vec<_>>(), unnumbered)
    }

    /// Takes the jobs that are too large out of `ads`, to be left out from now on.
    pub fn take_from(&mut self, ads: &mut Vec<Ad>) {
        ads.retain(|ad| {
            let found = why_oversize(ad).and_then(|cause| Some((Span::of(ad)?, cause)));
            let within = |(first, last)| self.0.keys().any(|it| it.has(first) && it.has(last));
            match found {
                _ if !self.0.is_empty() && JobId::range(ad).is_some_and(within) => false,
                Some((spans, cause)) => !self.add(&spans, &cause, MAX_FETCHABLE_SPANS),
                None => true,
            }
        });
    }

    /// Adds all of `spans`, or none.
    fn add(&mut self, spans: &[Span], cause: &str, limit: usize) -> bool {
        let has_room = self.0.len() + spans.len() <= limit;
        if has_room {
            self.0.extend(spans.iter().map(|span| (*span, (cause.to_owned(), Instant::now()))));
        }
        has_room
    }

    /// An ad for the jobs of each span. Those that have left the queue are forgotten.
    pub async fn stand_ins(&mut self, schedd: &impl Ask) -> Ads {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let constraint = format!("{} && ({})", read::wanted(), self.test(true));
        let (mut present, mut ads) = (BTreeMap::new(), Vec::new());
        let listed = match schedd.ask(&constraint, &format!("{NAMING},{DETAILS}")).await {
            Err(_) => schedd.ask(&of_jobs_alone(&constraint), NAMING).await?,
            Ok(listed) => listed,
        };
        for ad in listed {
            let Some((first, last)) = JobId::range(&ad) else { continue };
            let mut spans = self.0.iter().filter(|(span, _)| {
                span.cluster == first.0 && span.procs.0 <= last.1 && first.1 <= span.procs.1
            });
            let Some((span, found)) = spans.next() else { continue };
            ads.push(read::job_stand_in(&ad, &found.0));
            present.extend(spans.chain([(span, found)]).map(|(span, it)| (*span, it.clone())));
        }
        self.0 = present;
        Ok(ads)
    }

    /// Lets a few of the spans that have been left out for long back in, if they are now sound.
    pub async fn retry(&mut self, schedd: &impl Ask, attributes: &str) {
        let due = self.0.iter().filter(|(_, (_, found))| found.elapsed() >= RETRY_AFTER);
        let due: Vec<_> = due.map(|(span, _)| *span).take(MAX_RETRIES_PER_POLL).collect();
        for span in due {
            let constraint = format!("{} && {}", read::wanted(), span.test(true));
            let ads = schedd.ask(&constraint, attributes).await;
            if ads.is_ok_and(|ads| ads.iter().all(|ad| why_oversize(ad).is_none())) {
                self.0.remove(&span);
            } else if let Some((_, found)) = self.0.get_mut(&span) {
                *found = Instant::now();
            }
        }
    }

    /// After a query failed: halves the queue until it has the clusters that fail by themselves.
    /// Returns whether it left out any more jobs within `time`.
    pub async fn search(&mut self, schedd: &impl Ask, attributes: &str, time: Duration) -> bool {
        let before = self.0.len();
        let _ = tokio::time::timeout(time, self.halve(schedd, attributes)).await;
        self.0.len() > before
    }

    async fn halve(&mut self, schedd: &impl Ask, attributes: &str) {
        let Ok(listed) = schedd.ask(&of_jobs_alone(&self.others()), NAMING).await else {
            return;
        };
        let mut clusters: Vec<_> =
            listed.iter().filter_map(JobId::range).map(|it| it.0.0).collect();
        clusters.sort_unstable();
        clusters.dedup();
        let mut pending = vec![&clusters[..]];
        for _ in 0..MAX_SEARCH_QUERIES {
            let Some(part @ [first, ..]) = pending.pop() else { break };
            let (id, last) = (format!("(ClusterId ?: {first})"), part[part.len() - 1]);
            let constraint = format!("{} && {id} >= {first} && {id} <= {last}", self.others());
            let cause = match schedd.ask(&constraint, attributes).await {
                // The failure comes and goes, so an answer may show the culprit.
                Ok(mut ads) => {
                    self.take_from(&mut ads);
                    ads.iter().find_map(why_oversize)
                }
                // A schedd that has gone down fails for every cluster.
                Err(_) if schedd.ask("false", NAMING).await.is_err() => break,
                Err(_) => Some(NOT_SENT.to_owned()),
            };
            match (cause, part) {
                (None, _) => {}
                (Some(cause), [only]) => drop(self.add(&[Span::whole(*only)], &cause, MAX_SPANS)),
                (Some(_), _) => pending.extend(<[_; 2]>::from(part.split_at(part.len() / 2))),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::classad::{Expr, Scope};
    use crate::condor::read::Fields;
    use crate::condor::read::tests::job;
    use crate::pool::PoolError;

    /// Fails whenever it is to send anything that the user of a `Vast` job has written.
    struct Schedd(Mutex<Vec<Ad>>);

    impl Ask for Schedd {
        async fn ask(&self, constraint: &str, attributes: &str) -> Ads {
            let test = Expr::parse(constraint).unwrap();
            let holds = |my: &Ad| Scope { my, target: None, now: 0 }.eval(&test).unwrap().is_true();
            let jobs: Vec<_> =
                self.0.lock().unwrap().iter().filter(|it| holds(it)).cloned().collect();
            // A group has no ids, and the constraint must hold for it too.
            assert!(jobs.is_empty() || holds(&Ad::parse("JobStatus = 1").unwrap()), "{constraint}");
            match attributes != NAMING && jobs.iter().any(|ad| ad.flag("Vast")) {
                true => Err(PoolError("failed to fetch ads".to_owned())),
                false => Ok(jobs),
            }
        }
    }

    #[test]
    fn the_constraint_for_the_most_spans_is_exact_and_fits_in_an_argument() {
        let (mut oversize, first) = (Oversize::default(), 100_000_000);
        let spans: Vec<_> = (0..MAX_SPANS as i64).map(|n| Span::whole(first + 2 * n)).collect();
        assert!(oversize.add(&spans, "", MAX_SPANS));
        assert!(oversize.test(true).len() < 127 << 10);
        let others = Expr::parse(&oversize.others()).unwrap();
        for n in 0..2 * MAX_SPANS as i64 {
            let scope = Scope { my: &job(first + n, ""), target: None, now: 0 };
            assert_eq!(scope.eval(&others).unwrap().is_true(), n % 2 == 1);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn clusters_that_fail_are_found_and_counted_until_they_are_mended_or_gone() {
        let jobs = (1..=500).map(|id| job(id, &format!("Vast = {}", [7, 400].contains(&id))));
        let (schedd, mut oversize) = (Schedd(Mutex::new(jobs.collect())), Oversize::default());
        let left_out = async |oversize: &mut Oversize| -> Vec<_> {
            oversize.retry(&schedd, "Requirements").await;
            let ads = oversize.stand_ins(&schedd).await.unwrap();
            ads.iter().filter_map(|ad| ad.integer("ClusterId")).collect()
        };
        assert!(oversize.search(&schedd, "Requirements", RETRY_AFTER).await);
        assert_eq!(schedd.ask(&oversize.others(), "Requirements").await.unwrap().len(), 498);
        assert_eq!(left_out(&mut oversize).await, [7, 400]);

        schedd.0.lock().unwrap()[6].set("Vast", false);
        tokio::time::advance(RETRY_AFTER).await;
        assert_eq!(left_out(&mut oversize).await, [400]);
        schedd.0.lock().unwrap().truncate(399);
        assert!(left_out(&mut oversize).await.is_empty());
        assert_eq!(oversize.others(), read::wanted());
    }
}
