//! A trace's jobs, sorted and classed once for all the runs that replay them.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::inputs::{Ask, EPOCH, Job};
use crate::units::{Time, UserName};

/// An index into [`Workload::jobs`], so that an earlier job has a lower one.
pub type JobId = usize;
/// An index into [`Workload::classes`].
pub type ClassId = usize;
/// An index into [`Workload::users`].
pub type UserId = usize;

#[derive(Debug)]
pub struct Workload {
    pub jobs: Vec<Submission>,
    pub classes: Vec<Class>,
    /// Sorted.
    pub users: Vec<UserName>,
}

#[derive(Clone, Copy, Debug)]
pub struct Submission {
    pub at: Time,
    pub runtime: Duration,
    pub class: ClassId,
    /// The seconds that it really waited, if its trace says.
    pub waited: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Class {
    pub ask: Ask,
    pub user: UserId,
}

impl Workload {
    pub fn new(mut jobs: Vec<Job>) -> Self {
        jobs.sort_by_key(|job| job.submit);
        let users: BTreeSet<_> = jobs.iter().map(|job| &job.ask.user).collect();
        let users: Vec<UserName> = users.into_iter().cloned().collect();
        let mut classes = Vec::new();
        let mut known = FxHashMap::default();
        let mut submission = |(id, job): (JobId, &Job)| {
            let ask = &job.ask;
            // A parallel job is a class of its own.
            let class =
                *known.entry((ask.clone(), ask.parallel.map(|_| id))).or_insert_with(|| {
                    let class = classes.len();
                    let user = users.partition_point(|user| *user < ask.user);
                    classes.push(Class { ask: ask.clone(), user });
                    class
                });
            // A job that ended as it began would be matched and gone within one negotiation.
            let runtime = job.runtime.max(Duration::from_secs(1));
            let waited = job.waited.map(|it| u32::try_from(it.as_secs()).unwrap_or(u32::MAX));
            Submission { at: EPOCH + job.submit, runtime, class, waited }
        };
        let jobs = jobs.iter().enumerate().map(&mut submission).collect();
        Self { jobs, classes, users }
    }

    /// The same jobs, with each user's put off together by a random time of up to `most`. Where all
    /// are one user's, each class is put off by itself.
    pub fn shifted(&self, most: Duration, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut shift = || Duration::from_secs(random.u64(..=most.as_secs()));
        let by_user: Vec<_> = self.users.iter().map(|_| shift()).collect();
        let of = |class: &Class| if by_user.len() > 1 { by_user[class.user] } else { shift() };
        let by_class: Vec<_> = self.classes.iter().map(of).collect();
        let mut jobs = self.jobs.clone();
        jobs.iter_mut().for_each(|job| job.at = job.at + by_class[job.class]);
        jobs.sort_by_key(|job| job.at);
        let late = jobs.first().map_or(Duration::ZERO, |job| job.at.since(EPOCH));
        jobs.iter_mut().for_each(|job| job.at = job.at - late);
        Self { jobs, classes: self.classes.clone(), users: self.users.clone() }
    }

    pub fn ask(&self, job: JobId) -> &Ask {
        &self.classes[self.jobs[job].class].ask
    }

    /// The first submission and the last.
    pub fn span(&self) -> (Time, Time) {
        let at = |job: Option<&Submission>| job.map_or(EPOCH, |job| job.at);
        (at(self.jobs.first()), at(self.jobs.last()))
    }
}
