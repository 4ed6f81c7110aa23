//! Reasons, as data that becomes a sentence only when someone reads it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::Hazard;
use crate::estimate::Wait;
use crate::pool::{FixedLayout, NotOffered, Rule, Unread};
use crate::text::{about, count};
use crate::units::{NodeName, UserName, roughly, seconds};

/// Why no change may begin on a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Bar {
    NoGroup,
    NotEnrolled,
    /// Its file was made for other types or another mode than its group now has.
    Outdated,
    /// In the words of whoever read its ads.
    Unsafe(String),
    FixedLayout(FixedLayout),
    Draining(String),
    Hazard(Hazard),
    SlotState(Arc<str>),
    NoPartitionableSlot,
    BackedOff(Duration),
    Cooldown(Duration),
    /// Changes have failed too often across the pool.
    Halted,
    /// It has failed, so it cannot show whether the pool is sound again.
    Suspect,
    /// Its order failed the check, with this fault.
    Rejected(&'static str),
    Paused,
}

/// Why some of a class's jobs get no room made for them.
#[derive(Clone, Debug, PartialEq)]
pub enum HeldBack {
    TooYoung(Duration),
    Capped(String),
    NotOffered(NotOffered),
    BackedOff(Duration),
    FairShare,
    /// By this group's quota.
    OverQuota(String),
    /// By this key of the policy.
    IdleCeiling(&'static str),
    NoGain,
    NoBudget,
    NodesTaken,
    Restrained,
    /// With one that could hold it, if some such node is left alone.
    NoNode(Option<(NodeName, Bar)>),
    /// This node could hold it, but its file is of format 1.
    OldFile(NodeName),
    /// This node could hold it, but will refuse it by then.
    ClosesTooSoon(NodeName),
    NextPlan,
    TooCostly,
    Exempt(Arc<Rule>),
    Paused,
}

/// Why a change begins.
#[derive(Clone, Debug, PartialEq)]
pub enum Motive {
    /// For so many jobs, of which this is the oldest. There is no wait where idle slots will do.
    Room {
        jobs: u32,
        example: String,
        user: UserName,
        wait: Option<Wait>,
        /// No run times have been learnt for any of the jobs on the node.
        is_guess: bool,
    },
    /// Some of the node's slots have stood unwanted for so long.
    Unwanted(Duration),
    ShortOfHome,
}

/// What becomes of a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Gathering,
    Ready,
    Switching,
    Halted,
    Keeping,
    Spare,
    Theirs,
    Unheard,
    Refused,
    NotOffered,
    ClosesTooSoon,
    Served,
    DemandGone,
    Unclaimed,
    TooCostly,
    Lapsed,
    NotOurs,
    Rejected,
    GangShort,
    Failed,
    Displaced,
    OverQuota,
    Paused,
}

/// What an admin should know of the whole pool, whatever the plan.
#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    Unread(Unread),
    PriorityPreemption,
    /// So many nodes have a file that does not spare self-checkpointing jobs. This is the first.
    OldFiles(usize, NodeName),
    Paused,
}

impl LeaseState {
    /// Whether the lease is being ended.
    pub fn releases(self) -> bool {
        use LeaseState::*;
        !matches!(
            self,
            Gathering
                | Ready
                | Switching
                | Halted
                | Keeping
                | Spare
                | Theirs
                | Unheard
                | Refused
                | NotOffered
        )
    }
}

impl fmt::Display for Bar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoGroup => f.write_str("no group of the policy matches it"),
            Self::NotEnrolled => f.write_str("it is not enrolled; see `slotwright node-config`"),
            Self::Outdated => f.write_str(
                "its Slotwright file was made for another mode or other slot types than its group \
                 now has; install the output of `slotwright node-config` there again",
            ),
            Self::Unsafe(reason) => f.write_str(reason),
            Self::FixedLayout(why) => f.write_str(match why {
                FixedLayout::UnlikeStarts => {
                    "its slots have different START expressions, so which jobs a new slot would take \
                     is not known; give them one START, or make the node partitionable"
                }
                FixedLayout::Overlapping => {
                    "its slots overlap: together they have more than the hardware, and their START \
                     keeps them from running at once"
                }
                FixedLayout::HasBackfill => {
                    "it has a backfill slot, so room can be made there only in partitionable mode"
                }
            }),
            Self::Draining(reason) => write!(f, "someone else is draining it ({reason})"),
            Self::Hazard(hazard) => hazard.fmt(f),
            Self::SlotState(state) => write!(f, "a slot is in the {state} state"),
            Self::NoPartitionableSlot => {
                f.write_str("its group is partitionable, but it has no such slot")
            }
            Self::BackedOff(left) => {
                write!(f, "its last change did not finish; next try in {}", roughly(*left))
            }
            Self::Cooldown(left) => write!(f, "it was changed lately, and its cooldown lasts {} more", roughly(*left)),
            Self::Halted => f.write_str("no change may begin, after repeated failures"),
            Self::Suspect => f.write_str("its last change failed, so another node is tried first"),
            Self::Paused => f.write_str("Slotwright is paused"),
            Self::Rejected(fault) => {
                write!(f, "what was planned for it failed the safety check: {fault}")
            }
        }
    }
}

impl fmt::Display for HeldBack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooYoung(wait) => write!(f, "it has not yet waited for min_wait ({})", roughly(*wait)),
            Self::Capped(cap) => write!(f, "the {cap} would still stop it"),
            Self::BackedOff(left) => {
                write!(f, "it did not start in the room that was last made for it; next try in {}", roughly(*left))
            }
            Self::Exempt(rule) => write!(f, "{rule} has weight 0"),
            Self::Paused => f.write_str("Slotwright is paused"),
            Self::NotOffered(why) => why.fmt(f),
            Self::FairShare => f.write_str("that would put its submitter above a fair share of the pool"),
            Self::OverQuota(group) => {
                write!(f, "more room would take {group} past its quota while other groups wait")
            }
            Self::IdleCeiling(key) => write!(f, "the reservation could keep more idle than {key} allows"),
            Self::NoGain => f.write_str("a reservation would not start it sooner, so it waits its turn"),
            Self::NoBudget => f.write_str("as many nodes are changing as max_changing allows"),
            Self::NodesTaken => f.write_str("the nodes that could make room for it are being changed already"),
            Self::Restrained => f.write_str("changes have been failing, so no more may begin now"),
            Self::NextPlan => f.write_str(
                "a node is reserved for one submitter at a time, so its turn comes at the next poll",
            ),
            Self::NoNode(None) => f.write_str("no node that could hold it may change now"),
            Self::NoNode(Some((node, bar))) => write!(f, "{node} could hold it, but {bar}"),
            Self::OldFile(node) => write!(
                f,
                "{node} could hold it, but its Slotwright file is of format 1, which cannot reserve \
                 disk, custom resources or one kind of GPU; install the file from `slotwright \
                 node-config` again"
            ),
            Self::ClosesTooSoon(node) => write!(
                f,
                "{node} could hold it, but would no longer take it by the time that the room is free"
            ),
            Self::TooCostly => {
                f.write_str("the cores would stand idle for longer than urgency allows; raise urgency to accept that")
            }
        }
    }
}

impl fmt::Display for Motive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Room { jobs, example, user, wait, is_guess } => {
                let whom = match jobs {
                    1 => format!("job {example} ({user})"),
                    _ => format!("{jobs} jobs such as {example} ({user})"),
                };
                let Some(wait) = wait else {
                    return write!(f, "for {whom}, with no running job in the way");
                };
                let guess =
                    if *is_guess { " (a guess: no run times are known there yet)" } else { "" };
                let cost = match wait.idle_core_hours {
                    ..0.5 => "less than a core-hour".to_owned(),
                    hours => format!("about {}", count(hours.round() as u64, "core-hour")),
                };
                write!(
                    f,
                    "for {whom}; ready in {}{guess}, with {cost} left idle",
                    about(seconds(wait.hours))
                )
            }
            Self::Unwanted(span) => {
                write!(f, "no job has needed some of its slots for {}", roughly(*span))
            }
            Self::ShortOfHome => {
                f.write_str("it has fewer slots than its home layout, and room for more")
            }
        }
    }
}

impl fmt::Display for LeaseState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gathering => "waiting for running jobs to end",
            Self::Ready => "the room is ready; waiting for the negotiator",
            Self::Switching => "switching to the new layout",
            Self::Halted => "drained: its restart waits until changes are no longer halted",
            Self::Keeping => "keeping slots for the jobs that need them",
            Self::Spare => {
                "kept for large jobs: none is waiting, but they keep coming, and another drain would \
                 cost more (keep_spares)"
            }
            Self::Theirs => "it belongs to another controller",
            Self::Unheard => "kept for now: a schedd does not answer, and it may be for jobs there",
            Self::Refused => {
                "kept for now: its job does not match the node at the moment"
            }
            Self::NotOffered => "kept for now: its job is not offered to the negotiator now",
            Self::ClosesTooSoon => "given up: the node will refuse its job before the room is free",
            Self::Served => "released: the room is now in use",
            Self::DemandGone => "released: no job is waiting for it any more",
            Self::Unclaimed => "released: the room was ready, but no job started in it",
            Self::TooCostly => "given up: the cores would stand idle for longer than urgency allows",
            Self::Lapsed => "released: the lease ran out",
            Self::NotOurs => "released: the node may no longer be changed",
            Self::Rejected => "released: it failed the safety check",
            Self::Failed => "released: its change has failed",
            Self::Displaced => {
                "released: other room will be ready sooner, or other jobs come first"
            }
            Self::OverQuota => "released: its group has its quota, and other groups are waiting",
            Self::Paused => "released: Slotwright is paused",
            Self::GangShort => "released: the parallel job cannot get all its slots",
        })
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unread(unread) => unread.fmt(f),
            Self::Paused => {
                f.write_str("Slotwright is paused, and makes no room until `slotwright resume`")
            }
            Self::PriorityPreemption => write!(f, "nothing begins: {}", Hazard::PriorityPreemption),
            Self::OldFiles(nodes, first) => write!(
                f,
                "the Slotwright file on {} ({first}{}) would evict jobs that checkpoint themselves, \
                 so no room is made there while such a job runs or waits; regenerate the file with \
                 `slotwright node-config`, and run condor_reconfig",
                count(*nodes as u64, "node"),
                if *nodes > 1 { " and others" } else { "" },
            ),
        }
    }
}

macro_rules! serialize_as_sentence {
    ($($reason:ty),*) => {$(
        impl Serialize for $reason {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

serialize_as_sentence!(Bar, HeldBack, LeaseState, Motive, Warning);
