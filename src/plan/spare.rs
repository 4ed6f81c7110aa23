//! Keeps a drained static node for large jobs between their bursts.
//!
//! A static node takes as long to drain as its longest job, and one small job in a large slot would
//! stop it from being reshaped at once. So while large jobs keep coming, the node is kept from small
//! ones until it has idled as much as a new drain would cost. That never costs more than twice the
//! best choice in hindsight. Here a job is large if no slot of the home layout would hold it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::candidates::wait_for;
use super::context::Context;
use super::demand::UnmetDemand;
use super::layouts::Layouts;
use super::nodes::{self, NodeState};
use super::tuning::QUIET_GAPS;
use crate::estimate::Wait;
use crate::policy::{Home, NodeGroup};
use crate::pool::{Mode, Terms};
use crate::units::{Time, hours, seconds};

/// By the name of the group.
pub type Arrivals = BTreeMap<String, Bursts>;

/// When large jobs have come for a group's nodes. Those within `restore_after` are one burst.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bursts {
    last: Time,
    latest_gap_s: u64,
    longest_gap_s: u64,
}

impl Bursts {
    fn and(self, at: Time, apart: Duration) -> Self {
        let gap = at.since(self.last).as_secs();
        match gap > apart.as_secs() {
            true => {
                Self { last: at, latest_gap_s: gap, longest_gap_s: gap.max(self.longest_gap_s) }
            }
            false => self,
        }
    }

    /// How long the next is taken to be in coming, if one is still expected.
    fn gap(self, now: Time) -> Option<Duration> {
        let quiet = now.since(self.last).as_secs();
        let is_expected = quiet < self.longest_gap_s.saturating_mul(QUIET_GAPS);
        is_expected.then(|| Duration::from_secs(quiet.max(self.latest_gap_s)))
    }
}

/// What decides whether a node of a group that expects large jobs is worth keeping.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    gap: Duration,
    /// Of the group's node that would be the quickest to drain.
    drain: Wait,
}

impl Expected {
    /// For how long a layout may stand unwanted, if the next burst is expected within that.
    pub fn keeps(self, cx: &Context<'_>, layouts: &Layouts<'_>, to: &[u32]) -> Option<Duration> {
        let pairs = || to.iter().zip(&layouts.home);
        let slots: u32 = pairs().map(|(count, home)| count * u32::from(*home == 0)).sum();
        let lacking: Vec<_> = pairs().map(|(count, home)| home.saturating_sub(*count)).collect();
        let delay = cx.control.urgency * self.drain.hours * f64::from(slots);
        let cores = layouts.size(&lacking).cpus.0.max(1);
        let even = (self.drain.idle_core_hours + delay) / f64::from(cores);
        (slots > 0 && hours(self.gap) < even).then(|| Duration::from_secs(seconds(even)))
    }
}

/// Marks the nodes that are spare, and those that may become so. There are no more of them than
/// may be changing at once.
pub(super) fn mark(
    cx: &Context<'_>,
    nodes: &mut [NodeState<'_>],
    demand: &UnmetDemand,
) -> Arrivals {
    let control = cx.control;
    let mut arrivals = Arrivals::new();
    if !control.keep_spares || control.max_idle_cores.or(control.max_idle_gpus).is_some() {
        return arrivals;
    }
    let mut left = nodes::allowance(cx, nodes);
    for (index, group) in cx.input.policy.groups.iter().enumerate() {
        if group.mode != Mode::Static || group.home == Home::AsFound {
            continue;
        }
        let mut own: Vec<_> =
            nodes.iter_mut().filter(|it| it.group_index() == Some(index)).collect();
        let before = cx.history.notes.as_ref().and_then(|it| it.arrivals.get(&group.name)).copied();
        let bursts = match (before, own.first().and_then(|it| newest(cx, demand, group, it))) {
            (Some(before), Some(at)) => Some(before.and(at, control.restore_after)),
            (None, Some(last)) => Some(Bursts { last, latest_gap_s: 0, longest_gap_s: 0 }),
            (before, None) => before,
        };
        arrivals.extend(bursts.map(|it| (group.name.clone(), it)));
        let Some(gap) = bursts.and_then(|it| it.gap(cx.snapshot.now)) else { continue };
        let at_home = own.iter().filter(|it| it.node.lease().is_none() && it.bar.is_none());
        let at_home = at_home.map(|it| Layouts::new(it.node, group));
        let drains =
            at_home.filter(|it| it.current == it.home).map(|it| wait_for(cx, &it, &it.min));
        let Some(drain) = drains.min_by(|a, b| a.hours.total_cmp(&b.hours)) else { continue };
        let expected = Expected { gap, drain };
        for state in &mut own {
            let layouts = Layouts::new(state.node, group);
            let is_kept = match state.node.lease().map(|it| &it.terms) {
                Some(Terms::ReservedSlots(keep) | Terms::Closed { keep, .. }) => !keep.is_empty(),
                _ => false,
            };
            let keeps = expected.keeps(cx, &layouts, &layouts.current);
            state.spare = keeps.filter(|_| is_kept && left.try_take(index));
        }
        for state in own.into_iter().filter(|it| it.spare.is_some() || left.of(index) > 0) {
            state.expected = Some(expected);
        }
    }
    arrivals
}

/// When the latest class of large jobs came that a node like this one could be reshaped for.
fn newest(
    cx: &Context<'_>,
    demand: &UnmetDemand,
    group: &NodeGroup,
    NodeState { node, .. }: &NodeState<'_>,
) -> Option<Time> {
    let family = cx.pool(node, node.slots.first()?);
    let home = Layouts::new(node, group).home_sizes();
    let large = demand.by_size.iter().filter(|class| {
        cx.fits.need(**class, family).is_some_and(|need| {
            group.types.iter().any(|it| need.room.size.fits_in(it.size))
                && !home.iter().any(|size| need.room.size.fits_in(*size))
        })
    });
    large.map(|class| cx.class(*class).oldest()).max()
}
