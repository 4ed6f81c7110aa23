//! A class's verdict, and the reason for it as data.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::Need;
use super::pair::Refused;
use crate::classad::Expr;
use crate::pool::NotOffered;
use crate::resources::{Resource, Resources};
use crate::text::brief;
use crate::units::NodeName;

/// Of a clause that a reason quotes.
const MAX_CLAUSE_CHARS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// No slot or leftover is large enough, and a layout could fix that.
    Blocked,
    /// The hardware could hold it, but no type in the policy does.
    NoSlotType,
    /// No node that it matches could ever hold it.
    TooLarge,
    /// `Requirements` or `START` refuse it for a reason other than size.
    Unmatched,
    /// An expression could not be evaluated.
    Unknown,
    /// Its schedd does not put it to this pool's negotiator.
    NotOffered,
    /// Slots of the right size exist, all busy.
    Waiting,
    /// A free slot would match, but for a reservation of ours.
    KeptOut,
    /// A free slot matches now.
    Runnable,
}

impl Verdict {
    /// Whether a slot is all that the job lacks.
    pub fn wants_slot(self) -> bool {
        matches!(self, Self::Blocked | Self::Waiting | Self::KeptOut | Self::Runnable)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub why: Why,
    /// The least slot that it matches, if any does.
    pub need: Option<Need>,
    /// The unclaimed static slots that it matches.
    pub free: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Why {
    Runnable,
    /// So many slots would do. The shortfall is that of the best free slot, if there is one.
    Waiting(u32, Option<Shortfall>),
    /// The same, where not all of them are in use: one, on this node, is in this state.
    NoneFree(NodeName, Arc<str>, Option<Shortfall>),
    /// By the room on this node. The planner adds the job that it is for, if it is for one.
    KeptOut(NodeName, Option<String>),
    /// A node has the room, and would take it if it were empty.
    RefusedForNow(Obstacle),
    OnlyBackfill(NodeName),
    /// A parallel job needs `slots` at once, and of the `usable` ones too few are free.
    TooFewFree {
        slots: u32,
        free: u32,
        usable: u32,
    },
    Blocked(Shortfall),
    /// A parallel job needs more `slots` than are usable. The shortfall is that of the best other slot.
    TooFew {
        slots: u32,
        usable: u32,
        short: Option<Shortfall>,
    },
    /// A layout could serve it, and the slots that there are do not fail it by being too small.
    NoneOnOffer(Option<Obstacle>),
    /// With a node that is large enough.
    NoSlotType(Shortfall, NodeName),
    /// The policy has no type at all for this node, which is large enough. The shortfall is that of
    /// the best slot.
    NoTypes(Option<Shortfall>, NodeName),
    /// A type is large enough, and this is what a slot of it would meet with.
    TypeRefused(Obstacle),
    /// With a node that is large enough, if there is one.
    TooLarge(Shortfall, Option<Obstacle>),
    /// A parallel job needs `slots` of `each` of the resource, and the empty pool holds `most`.
    TooWide {
        slots: u32,
        most: u32,
        resource: Resource,
        each: u64,
    },
    /// What keeps it from the node where it gets furthest.
    Unmatched(Option<Obstacle>),
    Unknown(Arc<str>),
    NotOffered(NotOffered),
}

/// How the nearest thing on offer falls short.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    pub resource: Resource,
    pub needed: u64,
    pub offered: u64,
    pub node: NodeName,
    /// Some GPUs there are of no use to the job, and are not counted.
    pub of_kind: bool,
}

/// What keeps a job from one node.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Refuses(NodeName, Refusal),
    /// The collector only remembers the node, by this word.
    Away(NodeName, &'static str),
    /// Its partitionable slot is in this state, and so gives nothing.
    InState(NodeName, Arc<str>),
    NotDedicated(NodeName),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    Requirements(Expr),
    /// The clause that fails, and whether that is only in the dynamic slot that the job is given.
    Start(Expr, bool),
    Uncarved,
}

impl Refusal {
    pub(super) fn new(refused: Refused, own: &[Expr], theirs: &[Expr]) -> Self {
        match refused {
            Refused::Job(clause) => Self::Requirements(own[clause].clone()),
            Refused::Slot { clause, in_dynamic } => Self::Start(theirs[clause].clone(), in_dynamic),
            Refused::Uncarved => Self::Uncarved,
        }
    }
}

/// Follows the offer that comes nearest to a need, and its node.
#[derive(Default)]
pub(super) struct Nearest<'a>(Option<(f64, &'a Need, Resources, usize)>);

impl<'a> Nearest<'a> {
    pub fn consider(&mut self, need: &'a Need, offer: Resources, node: usize) {
        let distance = missing(need, &offer).map(|(_, part)| part).sum();
        if self.0.as_ref().is_none_or(|(least, ..)| distance < *least) {
            self.0 = Some((distance, need, offer, node));
        }
    }

    /// The resource of which the nearest offer lacks the largest part, if it lacks any.
    pub fn shortfall(self, name: impl FnOnce(usize) -> NodeName) -> Option<Shortfall> {
        let (_, need, offer, node) = self.0?;
        let (resource, _) = missing(need, &offer).min_by(|a, b| b.1.total_cmp(&a.1))?;
        let (needed, offered) = (need.room.get(&resource), offer.get(&resource));
        let of_kind = resource == Resource::Gpus && !need.unfit.is_empty();
        Some(Shortfall { resource, needed, offered, node: name(node), of_kind })
    }
}

/// Each resource that the offer is short of, with the part of the need that it lacks.
fn missing(need: &Need, offer: &Resources) -> impl Iterator<Item = (Resource, f64)> {
    need.room.iter().filter_map(|(resource, needed)| {
        let lack = needed.saturating_sub(offer.get(&resource));
        (lack > 0).then(|| (resource, lack as f64 / needed as f64))
    })
}

impl Why {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Runnable => Verdict::Runnable,
            Self::Waiting(..)
            | Self::NoneFree(..)
            | Self::RefusedForNow(_)
            | Self::OnlyBackfill(_)
            | Self::TooFewFree { .. } => Verdict::Waiting,
            Self::KeptOut(..) => Verdict::KeptOut,
            Self::Blocked(_) | Self::TooFew { .. } | Self::NoneOnOffer(_) => Verdict::Blocked,
            Self::NoSlotType(..) | Self::NoTypes(..) | Self::TypeRefused(_) => Verdict::NoSlotType,
            Self::TooLarge(..) | Self::TooWide { .. } => Verdict::TooLarge,
            Self::Unmatched(_) => Verdict::Unmatched,
            Self::Unknown(_) => Verdict::Unknown,
            Self::NotOffered(_) => Verdict::NotOffered,
        }
    }

    pub fn resource(&self) -> Option<Resource> {
        match self {
            Self::Waiting(_, Some(short))
            | Self::NoneFree(.., Some(short))
            | Self::Blocked(short)
            | Self::TooFew { short: Some(short), .. }
            | Self::NoSlotType(short, _)
            | Self::NoTypes(Some(short), _)
            | Self::TooLarge(short, _) => Some(short.resource.clone()),
            Self::TooWide { resource, .. } => Some(resource.clone()),
            _ => None,
        }
    }
}

impl Shortfall {
    /// What is needed, and what `offer` has.
    fn against(&self, offer: &str) -> String {
        let [needed, offered] = [self.needed, self.offered].map(|it| self.resource.say(it));
        let kind = if self.of_kind { " of the kind that its RequireGPUs accepts" } else { "" };
        format!("it needs {needed}{kind}; {offer} has {offered}")
    }
}

impl Obstacle {
    pub fn node(&self) -> &NodeName {
        let (Self::Refuses(node, _)
        | Self::Away(node, _)
        | Self::InState(node, _)
        | Self::NotDedicated(node)) = self;
        node
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |clause: &Expr| brief(&clause.to_string(), MAX_CLAUSE_CHARS);
        match self {
            Self::Refuses(node, Refusal::Requirements(clause)) => {
                write!(f, "its Requirements fail at {}, on {node}", quoted(clause))
            }
            Self::Refuses(node, Refusal::Start(clause, in_dynamic)) => {
                let place =
                    if *in_dynamic { " in the dynamic slot that it would be given," } else { "" };
                write!(f, "the START of {node} refuses it{place} at {}", quoted(clause))
            }
            Self::Refuses(node, Refusal::Uncarved) => {
                write!(f, "{node} cannot make a dynamic slot for what it requests there")
            }
            Self::Away(node, word) => write!(f, "{node} is {}", word.to_lowercase()),
            Self::InState(node, state) => {
                write!(f, "{node} is in the {} state", brief(state, MAX_CLAUSE_CHARS))
            }
            Self::NotDedicated(node) => write!(f, "{node} lacks the job's DedicatedScheduler"),
        }
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let best_free = |f: &mut fmt::Formatter<'_>, short: &Option<Shortfall>| {
            let Some(short) = short else { return Ok(()) };
            write!(f, "; {}, on {}", short.against("the best free slot"), short.node)
        };
        match self {
            Self::Runnable => f.write_str("a free slot matches it now"),
            Self::Waiting(slots, short) => {
                match slots {
                    1 => f.write_str("the one slot that is large enough is busy")?,
                    2 => f.write_str("both slots that are large enough are busy")?,
                    _ => write!(f, "all {slots} slots that are large enough are busy")?,
                }
                best_free(f, short)
            }
            Self::NoneFree(node, state, short) => {
                let state = brief(state, MAX_CLAUSE_CHARS);
                write!(
                    f,
                    "no slot that is large enough is free (one on {node} is in the {state} state)"
                )?;
                best_free(f, short)
            }
            Self::KeptOut(node, Some(job)) => {
                write!(f, "it would fit on {node}, but that room is reserved for job {job}")
            }
            Self::KeptOut(node, None) => {
                write!(f, "it would fit on {node}, but Slotwright is keeping jobs from that room")
            }
            Self::RefusedForNow(obstacle) => {
                write!(f, "it would fit, but while other jobs run there, {obstacle}")
            }
            Self::OnlyBackfill(node) => write!(
                f,
                "only the backfill slot of {node} takes it, and that has too little free; no room \
                 is reserved in a backfill slot"
            ),
            Self::Blocked(short) => {
                write!(f, "{}, on {}", short.against("the best slot, free or busy,"), short.node)
            }
            Self::TooFewFree { slots, free, usable } => write!(
                f,
                "it needs {slots} slots at once; of the {usable} that are large enough, only {free} can be had now"
            ),
            Self::TooFew { slots, usable, .. } => write!(
                f,
                "it needs {slots} slots at once; free or busy, the pool has {usable} of that size"
            ),
            Self::NoneOnOffer(Some(it)) => write!(f, "a slot is large enough, but {it}"),
            Self::NoneOnOffer(None) => f.write_str("no slot that it matches is open"),
            Self::TypeRefused(it) => {
                write!(f, "a slot type is large enough, but in a slot of that size {it}")
            }
            Self::NoTypes(short, node) => {
                if let Some(short) = short {
                    write!(f, "{}; ", short.against("the best slot, free or busy,"))?;
                }
                write!(f, "{node} is large enough, but the policy has no slot type for that node")
            }
            Self::NoSlotType(short, node) => {
                write!(
                    f,
                    "{}, though {node} is large enough",
                    short.against("the largest slot type for it")
                )
            }
            Self::TooLarge(short, closed) => {
                let node = format!("the largest node that it matches, {},", short.node);
                f.write_str(&short.against(&node))?;
                closed
                    .iter()
                    .try_for_each(|it| write!(f, "; {} is large enough, but {it}", it.node()))
            }
            Self::TooWide { slots, most, resource, each } => write!(
                f,
                "it needs {slots} slots of {} at once; the nodes that it matches hold {most} when empty",
                resource.say(*each)
            ),
            Self::Unmatched(Some(obstacle)) => obstacle.fmt(f),
            Self::Unmatched(None) => f.write_str("the pool has no slot that takes it"),
            Self::Unknown(cause) => write!(f, "it cannot be judged: {cause}"),
            Self::NotOffered(why) => why.fmt(f),
        }
    }
}

impl Serialize for Why {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
