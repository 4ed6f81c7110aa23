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
}

#[derive(Debug)]
pub struct Class {
    pub ask: Ask,
    pub user: UserId,
    /// The first class with the same request.
    pub twin: ClassId,
}

impl Workload {
    pub fn new(mut jobs: Vec<Job>) -> Self {
        jobs.sort_by_key(|job| job.submit);
        let users: BTreeSet<_> = jobs.iter().map(|job| &job.ask.user).collect();
        let users: Vec<UserName> = users.into_iter().cloned().collect();
        let mut classes = Vec::new();
        let mut known = FxHashMap::default();
        let mut twins = FxHashMap::default();
        let mut submission = |(id, job): (JobId, &Job)| {
            let ask = &job.ask;
            // A parallel job is a class of its own.
            let class =
                *known.entry((ask.clone(), ask.parallel.map(|_| id))).or_insert_with(|| {
                    let class = classes.len();
                    let twin = *twins.entry(ask.request).or_insert(class);
                    let user = users.partition_point(|user| *user < ask.user);
                    classes.push(Class { ask: ask.clone(), user, twin });
                    class
                });
            // A job that ended as it began would be matched and gone within one negotiation.
            let runtime = job.runtime.max(Duration::from_secs(1));
            Submission { at: EPOCH + job.submit, runtime, class }
        };
        let jobs = jobs.iter().enumerate().map(&mut submission).collect();
        Self { jobs, classes, users }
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
