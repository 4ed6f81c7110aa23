//! Finds the rule for each idle job, and the jobs that `reserve` has put first.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::fields::{Fields, MAX_FIELD_STEPS};
use super::queue::{Idle, JobId, owner};
use crate::classad::{Ad, Expr, Meter, quote};
use crate::pool::profile::REQUIREMENTS;
use crate::pool::{Expedited, Rule};
use crate::units::Time;

/// A rule may read an attribute that its user has made an expression. These are the steps for each
/// rule on each job, and those that one owner's jobs may take beyond that.
const FREE_STEPS: usize = 200;
const MAX_OWNER_STEPS: usize = 1_000_000;

/// Jobs with other marks are in other classes.
#[derive(Clone, Default)]
pub struct Marks {
    pub rule: Option<Arc<Rule>>,
    pub expedited: Option<Arc<Expedited>>,
}

impl Marks {
    fn identity(&self) -> (Option<usize>, Option<&str>) {
        (self.rule.as_ref().map(|it| it.number), self.expedited.as_ref().map(|it| &*it.global_id))
    }
}

impl PartialEq for Marks {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Marks {}

impl Hash for Marks {
    /// No marks add nothing, since state files hold the keys of classes that have none.
    fn hash<H: Hasher>(&self, state: &mut H) {
        if self.identity() != (None, None) {
            self.identity().hash(state);
        }
    }
}

fn find<'e>(expedited: &'e [Expedited], job: &Ad) -> Option<&'e Expedited> {
    expedited.iter().find(|it| {
        job.text("GlobalJobId").is_some_and(|id| *id == *it.global_id)
            && JobId::range(job).is_some_and(|(id, _)| id.to_string() == it.job)
    })
}

/// A constraint for the jobs that are `expedited`. It is false of an ad that stands for many.
pub fn selecting(expedited: &[Expedited]) -> String {
    let each = expedited.iter().map(|it| format!("GlobalJobId =?= {}", quote(&it.global_id)));
    format!("({})", Vec::from_iter(each).join(" || "))
}

/// Has each job for which a node was named match that node alone, in our copy of its ad.
pub fn confine(jobs: &mut [Ad], expedited: &[Expedited]) {
    for job in jobs.iter_mut().take_while(|_| !expedited.is_empty()) {
        let Some(node) = find(expedited, job).and_then(|it| it.node.as_ref()) else { continue };
        let host = node.as_str().rsplit('@').next().unwrap_or_default();
        let own = job.get(&*REQUIREMENTS).map_or("true".to_owned(), ToString::to_string);
        if let Ok(both) = Expr::parse(&format!("({own}) && TARGET.Machine == {}", quote(host))) {
            job.set(REQUIREMENTS.clone(), both);
        }
    }
}

pub fn mark(idle: &mut [Idle<'_>], rules: &[Arc<Rule>], expedited: &[Expedited], now: Time) {
    let mut spent = FxHashMap::<Arc<str>, usize>::default();
    for job in idle {
        job.marks.expedited = find(expedited, job.ad).cloned().map(Arc::new);
        if !rules.is_empty() {
            let (spent, free) = (spent.entry(owner(job.ad)).or_default(), FREE_STEPS * rules.len());
            let meter =
                Meter::new(free + MAX_OWNER_STEPS.saturating_sub(*spent).min(MAX_FIELD_STEPS));
            job.marks.rule = Rule::first(rules, job.ad, now, &meter).cloned();
            *spent += meter.spent().saturating_sub(free);
        }
    }
}
