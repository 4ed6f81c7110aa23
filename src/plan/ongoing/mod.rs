//! What becomes of each lease in the pool: it goes on, shrinks, passes to other jobs, or ends.
//!
//! A lease is judged by the same test as a new change, on what it has yet to cost.

mod grace;
mod layout;
mod portion;
pub(super) mod reconsider;

pub use grace::Purpose;

use std::time::Duration;

use super::context::{ClassId, Context, JobCounts, NodeId, total};
use super::demand::UnmetDemand;
use super::model::{Action, InFlight};
use super::nodes::{Commitment, NodeState};
use super::objective::pays;
use super::reason::{Bar, LeaseState};
use super::tuning::GO_ON_MARGIN;
use crate::apply::Goal;
use crate::diagnose::Why;
use crate::estimate::Wait;
use crate::pool::{Drain, Gate, Layout, Lease, Mode, Node, Slot, SlotState, Terms};
use crate::units::{Time, seconds};

/// What becomes of one lease.
pub(super) struct Review {
    pub node: NodeId,
    /// Those that it is making room for.
    pub jobs: JobCounts,
    pub entry: InFlight,
    /// Whom it last served.
    pub purpose: Option<Purpose>,
    /// Since when its room has stood ready.
    pub ready_since: Option<Time>,
    /// The latest time that backfill has worked to.
    pub promised: Option<Time>,
    /// It ends short of its goal, so the node is to rest before it is tried again.
    pub given_up: bool,
}

/// A lease that may go on, and how far its node has got.
struct Leased<'a> {
    state: &'a NodeState<'a>,
    node: &'a Node,
    gate: &'a Gate,
    lease: &'a Lease,
    /// Until its next job has room.
    wait: Wait,
    /// The cores that it keeps idle now.
    idle_cores: u32,
}

/// What one kind of terms makes of a lease.
struct Ruling {
    note: LeaseState,
    goal: Goal,
    /// The layout, or the room, that it is on its way to.
    to: Layout,
    jobs: JobCounts,
    idle_cores: u32,
    ready_since: Option<Time>,
    promised: Option<Time>,
    /// As in [`Commitment`].
    counted_on: Vec<usize>,
}

impl Ruling {
    fn new(note: LeaseState, goal: Goal) -> Self {
        let (to, jobs, idle_cores, ready_since, promised, counted_on) = Default::default();
        Self { note, goal, to, jobs, idle_cores, ready_since, promised, counted_on }
    }

    fn release(note: LeaseState) -> Self {
        Self::new(note, Goal::Open)
    }
}

/// Returns the reviews in the order of the nodes, the nodes with what their leases take of them, and
/// the demand that is left.
///
/// The room that is nearest to ready is given its jobs first, so that it is the slower changes that
/// end when there are too few to go round.
pub(super) fn review<'a>(
    cx: &Context<'a>,
    mut nodes: Vec<NodeState<'a>>,
    mut demand: UnmetDemand,
) -> (Vec<Review>, Vec<NodeState<'a>>, UnmetDemand) {
    let leased = nodes.iter().enumerate().filter_map(|(at, state)| {
        let gate = state.node.gate()?;
        let is_leased = gate.setting.lease.is_some() || state.node.drain == Some(Drain::Ours);
        is_leased.then(|| (at, gate, Leased::of(cx, state, gate)))
    });
    let mut leased: Vec<_> = leased.collect();
    let place = |it: &Result<Leased<'_>, LeaseState>| {
        it.as_ref().map_or((0, Time(0)), |it| (seconds(it.wait.hours), it.lease.since))
    };
    leased.sort_by_key(|(.., it)| place(it));
    let reviewed =
        leased.into_iter().map(|(at, gate, it)| review_one(cx, at, gate, it, &mut demand));
    let mut reviewed: Vec<_> = reviewed.collect();
    reviewed.sort_by_key(|(review, _)| review.node);
    let reviews = reviewed.into_iter().map(|(review, committed)| {
        nodes[review.node].committed = committed;
        review
    });
    (reviews.collect(), nodes, demand)
}

impl<'a> Leased<'a> {
    /// Or why the lease ends whatever the demand. A fenced node is seen through its restart.
    fn of(cx: &Context<'_>, state: &'a NodeState<'a>, gate: &'a Gate) -> Result<Self, LeaseState> {
        let (node, fenced) = (state.node, state.node.drain == Some(Drain::Ours));
        let is_live = fenced || node.live_lease(cx.snapshot.now).is_some();
        let lease = node.lease().filter(|_| is_live).ok_or(LeaseState::Lapsed)?;
        if matches!(state.bar, Some(Bar::Rejected(_))) {
            return Err(LeaseState::Rejected);
        } else if has_failed(cx, node, gate, lease) {
            return Err(LeaseState::Failed);
        } else if state.bar == Some(Bar::Paused) && !fenced {
            return Err(LeaseState::Paused);
        } else if (state.must_let_go() || is_stuck(cx, node, lease)) && !fenced {
            return Err(LeaseState::NotOurs);
        }
        let (wait, idle_cores) = match &lease.terms {
            Terms::ReservedRoom(it) => {
                portion::progress(cx, node, &it.room).ok_or(LeaseState::NotOurs)?
            }
            Terms::Closed { to, .. } => layout::progress(cx, node, gate, to),
            Terms::ReservedSlots(_) => Default::default(),
        };
        Ok(Self { state, node, gate, lease, wait, idle_cores })
    }

    /// When it began, on the pool's clock.
    fn since(&self, cx: &Context<'_>) -> Time {
        self.node.leased_since(cx.snapshot.now).unwrap_or(cx.snapshot.now)
    }

    /// Whether it is worth waiting on for running jobs to end.
    fn gathering(&self, cx: &Context<'_>, value: f64) -> LeaseState {
        let to_come = self.wait.idle_core_hours + f64::from(self.idle_cores) * self.wait.hours;
        if pays(cx, GO_ON_MARGIN * value, to_come) {
            LeaseState::Gathering
        } else {
            LeaseState::TooCostly
        }
    }
}

/// Whether the node is still closed for a change that has failed. On format 2 each further try would
/// renew that closure, since it is published before the knob is written.
fn has_failed(cx: &Context<'_>, node: &Node, gate: &Gate, lease: &Lease) -> bool {
    let backoff = cx.history.backoffs.nodes.get(&node.name);
    let failed = backoff.filter(|it| it.strikes > 0 && !it.only_unreachable);
    failed.is_some_and(|it| node.leased_since(cx.snapshot.now) < Some(it.until))
        && matches!(&lease.terms, Terms::Closed { to, .. } if *to != node.layout(&gate.types))
}

/// Whether the lease may be waiting for a slot that has long been neither free nor claimed. No
/// forecast says when that will end.
fn is_stuck(cx: &Context<'_>, node: &Node, lease: &Lease) -> bool {
    let clock = node.time_at(cx.snapshot.now);
    let is_stuck = |slot: &Slot| {
        matches!(slot.state, SlotState::Other(_))
            && node.is_open(slot)
            && clock.since(slot.since) > cx.control.claim_within
    };
    !matches!(lease.terms, Terms::ReservedSlots(_)) && node.slots.iter().any(is_stuck)
}

/// Whether room has stood ready for too long while a job waited for it. A parallel job cannot claim
/// its first slots until its last are ready.
fn is_unclaimed(cx: &Context<'_>, ready_for: Duration, jobs: &JobCounts) -> bool {
    let could_start = |(class, _): &(ClassId, u32)| {
        cx.class(*class).parallel.is_none() || cx.finding(*class).why == Why::Runnable
    };
    let waited = jobs.iter().map(|(class, _)| cx.snapshot.now.since(cx.class(*class).oldest()));
    waited.max().is_some_and(|waited| waited.min(ready_for) > cx.control.claim_within)
        && jobs.iter().all(could_start)
}

/// Whether the node's lease need not be renewed yet.
fn lasts(cx: &Context<'_>, node: &Node) -> bool {
    let is_long = |(_, left)| left > Lease::renewal_margin(cx.control.lease);
    node.live_lease(cx.snapshot.now).is_some_and(is_long) && !node.has_stale_lease()
}

fn review_one(
    cx: &Context<'_>,
    at: NodeId,
    gate: &Gate,
    leased: Result<Leased<'_>, LeaseState>,
    demand: &mut UnmetDemand,
) -> (Review, Commitment) {
    let (node, now) = (&*cx.snapshot.nodes[at], cx.snapshot.now);
    let before = Purpose::last(cx, node);
    let (ruling, wait) = match &leased {
        Err(note) => (Ruling::release(*note), Wait::default()),
        Ok(it) => match &it.lease.terms {
            Terms::ReservedRoom(reservation) => {
                (portion::rule(cx, it, reservation, &before, demand), it.wait)
            }
            Terms::Closed { to, keep, .. } => {
                (layout::rule_closed(cx, it, to, keep, demand), it.wait)
            }
            Terms::ReservedSlots(keep) => (layout::rule_kept(cx, it, keep, demand), it.wait),
        },
    };
    let wait =
        if ruling.jobs.is_empty() && ruling.note.releases() { Wait::default() } else { wait };
    for (class, _) in ruling.jobs.iter().filter(|_| !ruling.note.releases()) {
        demand.counts[*class].expect(wait.hours);
    }

    // The ruling is on the demand alone. The lease stays as it is if it is another controller's, or if
    // its jobs may only be out of sight.
    let time_left = node.live_lease(now).map(|(_, left)| left).unwrap_or_default();
    let is_theirs = !Lease::is_forsaken(time_left, cx.control.lease)
        && node.lease().map(|it| it.owner) != cx.input.id;
    let excuse = (ruling.note == LeaseState::DemandGone).then(|| before.excuse(cx, node)).flatten();
    let note = is_theirs.then_some(LeaseState::Theirs).or(excuse).unwrap_or(ruling.note);
    let hands_off = is_theirs || excuse.is_some();

    let terms = node.lease().map(|lease| &lease.terms);
    let (closed, kept) = (gate.setting.is_closed(), matches!(terms, Some(Terms::ReservedSlots(_))));
    let (unchanged, keep) = match (terms, &ruling.goal) {
        (Some(Terms::ReservedSlots(old)), Goal::Layout { keep, .. }) => (old == keep, keep.clone()),
        _ => (false, Vec::new()),
    };
    // A node that is let go for a fault of its own must not use up the others' budget.
    let let_go = matches!(
        note,
        LeaseState::Lapsed | LeaseState::NotOurs | LeaseState::Rejected | LeaseState::Failed
    );
    let changing = node.drain == Some(Drain::Ours) || !(kept || let_go);

    let from = match gate.mode {
        Mode::Partitionable => Layout::default(),
        Mode::Static | Mode::Overlay => node.layout(&gate.types),
    };
    let action = match terms {
        _ if closed && ruling.jobs.is_empty() && !ruling.note.releases() => Action::Restore,
        _ if closed && note != LeaseState::Switching => Action::Drain,
        Some(Terms::Closed { .. }) | None => Action::Reshape,
        Some(Terms::ReservedRoom(_) | Terms::ReservedSlots(_)) => Action::Reserve,
    };
    let quiet = hands_off || (unchanged && lasts(cx, node));
    let entry = InFlight {
        node: node.name.clone(),
        mode: gate.mode,
        action,
        to: if ruling.goal == Goal::Open && excuse.is_none() { from.clone() } else { ruling.to },
        from,
        since: node.leased_since(now).unwrap_or(now),
        unblocks: total(&ruling.jobs),
        jobs: cx.examples(&ruling.jobs),
        expected_wait_s: seconds(wait.hours),
        idle_cores: ruling.idle_cores,
        reason: note,
        goal: (!quiet).then_some(ruling.goal),
    };
    let purpose = match ruling.jobs.is_empty() {
        true => (ruling.note != LeaseState::Served).then_some(before),
        false => Some(Purpose::new(cx.snapshot, &ruling.jobs)),
    };
    let given_up = matches!(note, LeaseState::TooCostly | LeaseState::ClosesTooSoon)
        || (closed && note == LeaseState::DemandGone);
    let Ruling { jobs, ready_since, promised, counted_on, .. } = ruling;
    let review = Review { node: at, jobs, entry, purpose, ready_since, promised, given_up };
    (review, Commitment { changing, reopened: false, hands_off, keep, counted_on })
}

/// A parallel job gets all its slots or none, so room for only a part of it is given back.
pub(super) fn release_short_gangs(
    cx: &Context<'_>,
    mut reviews: Vec<Review>,
    demand: &UnmetDemand,
) -> Vec<Review> {
    let is_short = |(class, _): &(ClassId, u32)| {
        let counts = &demand.counts[*class];
        cx.class(*class).parallel.is_some()
            && counts.planned == 0
            && counts.open() > cx.finding(*class).free
    };
    for review in reviews.iter_mut().filter(|it| !it.jobs.is_empty()) {
        let is_ours = !matches!(review.entry.reason, LeaseState::Theirs | LeaseState::Switching);
        if is_ours && review.jobs.iter().all(is_short) {
            (review.entry.reason, review.entry.goal) = (LeaseState::GangShort, Some(Goal::Open));
            review.given_up = true;
        }
    }
    reviews
}
