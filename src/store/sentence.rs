//! Each event as the sentence that the log, the journal and the status page show.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::{Change, Event, Lease, LeaseReason, NoChange, OrderResult, Reserved};
use crate::text::count;
use crate::units::roughly;

const SEE_PLAN: &str = "`slotwright plan` lists them";

fn span(seconds: u64) -> String {
    roughly(Duration::from_secs(seconds))
}

impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(node) = self.node() {
            write!(f, "{node}: ")?;
        }
        match self {
            Self::Started { version, controller: None, .. } => {
                write!(f, "Slotwright {version} starts a dry run, and will change nothing")
            }
            Self::Started { version, controller: Some(id), has_state_dir } => {
                let but = if *has_state_dir { "" } else { "; with no --state-dir it keeps no journal" };
                write!(f, "Slotwright {version} starts as controller {}{but}", id.0)
            }
            Self::Stopping => f.write_str("stopping once no node is half way; signal again to stop now"),
            Self::Unfinished { .. } => f.write_str(
                "left with its order unfinished; the next run takes it up, or else its lease runs out",
            ),
            Self::Stopped => {
                f.write_str("stopped; leases stay until they run out, or until `slotwright release`")
            }
            Self::PolicyReloaded => f.write_str("the policy is reloaded"),
            Self::PolicyRefused { cause } => write!(f, "keeping the old policy: {cause}"),
            Self::PolicyWarning { warning } | Self::PoolWarning { warning } => f.write_str(warning),
            Self::Halted { for_s } => write!(
                f,
                "changes keep failing, so no new one begins for {}; run `slotwright doctor`",
                span(*for_s)
            ),
            Self::Probing => f.write_str("changing one node at a time, until a change succeeds"),
            Self::FullPace => f.write_str("changes go on at the full pace again"),
            Self::Paused => {
                f.write_str("paused: every reservation ends, and none begins until `slotwright resume`")
            }
            Self::Resumed => f.write_str("resumed"),
            Self::Expedited { job, user } => {
                write!(f, "job {job} of {user} comes first, as `slotwright reserve` asked")
            }
            Self::NoLongerExpedited { job, cancelled } => {
                let why = if *cancelled { "that was cancelled" } else { "it is no longer idle" };
                write!(f, "job {job} no longer comes first: {why}")
            }
            Self::StoreFailing { cause } => write!(f, "{cause}; carrying on, and trying again"),
            Self::StoreRecovered { lines_lost } => {
                let lost = count(*lines_lost, "line");
                write!(f, "the state folder can be written again; {lost} lost")
            }
            Self::PollFailed { cause, for_s } => {
                let so_far = for_s.map(|it| format!(" for {}", span(it))).unwrap_or_default();
                write!(f, "no plan{so_far}, so nothing begins and no lease is renewed: {cause}")
            }
            Self::PollRecovered { after_s } => {
                write!(f, "the pool is in sight again after {}", span(*after_s))
            }
            Self::ScheddSilent { schedd, cause } => {
                write!(f, "the queue is incomplete without {schedd}: {cause}")
            }
            Self::ScheddsAnswer => f.write_str("every schedd answers again"),
            Self::Change(change) => change.fmt(f),
            Self::LeaseEnded(Lease { reason: Some(LeaseReason(note)), dry_run: true, .. }) => {
                write!(f, "would be {note}")
            }
            Self::Lease(lease) | Self::LeaseEnded(lease) => match lease.reason {
                Some(LeaseReason(note)) => note.fmt(f),
                None => f.write_str("its lease is over"),
            },
            Self::Order { result, reservations, .. } => result.tell(reservations, f),
            Self::NoChange { reason } => f.write_str(match reason {
                NoChange::NoNodes => "no change: the collector lists no node",
                NoChange::NoRoomPossible => {
                    "no change: no room can be made now for the jobs that lack it"
                }
                NoChange::QueueIncomplete => "no change for the jobs that could be read",
                NoChange::NoneStarved => "no change: no job is short of room",
            }),
            Self::NoRoom { job, user, jobs, verdict, finding, reason, .. } => {
                write!(f, "no room is made for job {job} of {user}")?;
                if *jobs > 1 {
                    write!(f, " and {} like it", jobs - 1)?;
                }
                write!(f, " ({verdict}): {finding}")?;
                reason.iter().try_for_each(|reason| write!(f, "; {}", reason.text))
            }
            Self::MoreWithNoRoom { classes } => {
                write!(f, "no room is made for {}; {SEE_PLAN}", count(*classes, "other kind"))
            }
            Self::LeftAlone { first, nodes: 0 | 1, reason } => {
                write!(f, "{first} is left alone: {}", reason.text)
            }
            Self::LeftAlone { first, nodes, reason } => {
                write!(f, "{first} and {} more are left alone: {}", nodes - 1, reason.text)
            }
            Self::MoreLeftAlone { reasons } => {
                write!(f, "nodes are left alone for {}; {SEE_PLAN}", count(*reasons, "other reason"))
            }
            Self::Rejected { reason, .. } => write!(f, "left open and alone, since {}", reason.text),
            Self::Untyped { message } => f.write_str(message),
        }
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (will, step) = (
            if self.dry_run { "would" } else { "will" },
            self.action.step(self.mode, &self.from, &self.to),
        );
        write!(f, "{will} {step}: {}", self.reason)
    }
}

impl Display for Reserved {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.slot_type.iter().try_for_each(|name| write!(f, "{name} reserved "))?;
        match &self.submitter {
            Some(submitter) => write!(f, "for {submitter}"),
            None => f.write_str("for the jobs that need it"),
        }
    }
}

impl OrderResult {
    fn tell(&self, reservations: &[Reserved], f: &mut Formatter<'_>) -> fmt::Result {
        let whose = || Vec::from_iter(reservations.iter().map(Reserved::to_string)).join(" and ");
        match self {
            Self::Opened => f.write_str("open to all jobs again"),
            Self::Closed => f.write_str("closed to new jobs where they would be in the way"),
            Self::Restarting => {
                f.write_str("idle and closed to new jobs, so its startd is restarting")
            }
            Self::Reshaped { layout } if reservations.is_empty() => write!(f, "now has {layout}"),
            Self::Reshaped { layout } => write!(f, "now has {layout}, with {}", whose()),
            Self::Reserved { jobs, each } => {
                let jobs = count((*jobs).into(), "job");
                write!(f, "now reserves room for {jobs} of {each}, {}", whose())
            }
            Self::Renewed => f.write_str("lease renewed"),
            Self::AnswersAgain => f.write_str("it answers again"),
            Self::Abandoned { cause } => write!(f, "change abandoned: {cause}"),
            Self::Unreachable { cause } => write!(f, "unreachable or refusing: {cause}"),
            Self::Failed { cause } => write!(f, "change failed: {cause}"),
        }
    }
}
