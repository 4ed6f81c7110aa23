//! What the admin wants for particular jobs, and whether Slotwright is to act at all.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use crate::classad::{Ad, Expr, Meter, Scope};
use crate::units::{NodeName, Time, UserName};

/// One `[[rule]]` of the policy.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rule {
    /// Its place in the file, from 1.
    pub number: usize,
    #[serde(rename = "match", serialize_with = "as_text")]
    pub matches: Expr,
    /// How many times an hour of its jobs' waiting counts. With 0, no room is made for them.
    pub weight: f64,
}

/// What `pause` and `reserve` have asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Instructions {
    pub paused_since: Option<Time>,
    /// In the order in which they were asked for.
    pub expedited: Vec<Expedited>,
}

/// A job that `reserve` has put first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expedited {
    /// As `cluster.proc`.
    pub job: String,
    /// Its `GlobalJobId`, since each schedd numbers its own jobs.
    pub global_id: String,
    pub user: UserName,
    pub since: Time,
    /// Room is made for it on this node only.
    pub node: Option<NodeName>,
}

fn as_text<S: Serializer>(expr: &Expr, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(expr)
}

impl Rule {
    /// The first that is true of the job.
    pub fn first<'r>(
        rules: &'r [Arc<Self>],
        job: &Ad,
        now: Time,
        meter: &Meter,
    ) -> Option<&'r Arc<Self>> {
        let scope = Scope { my: job, target: None, now: now.0 };
        rules.iter().find(|it| scope.eval_within(&it.matches, meter).is_ok_and(|it| it.is_true()))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {} of the policy ({})", self.number, self.matches)
    }
}
