//! How many nodes may be changing at once: in the pool, and in each group.

use super::{Members, Policy};
use crate::pool::Mode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    /// By a group's mode.
    Auto,
    Percent(f64),
    Count(usize),
}

/// A static change takes a whole node out of service. In the other modes a changing node goes on
/// taking jobs, so many more may change at once.
const AUTO_STATIC_PERCENT: f64 = 10.0;
const AUTO_OTHER_PERCENT: f64 = 50.0;

impl Budget {
    fn of(self, nodes: usize, mode: Mode) -> usize {
        let percent = match self {
            Self::Count(count) => return count,
            Self::Percent(percent) => percent,
            Self::Auto if mode == Mode::Static => AUTO_STATIC_PERCENT,
            Self::Auto => AUTO_OTHER_PERCENT,
        };
        (nodes as f64 * percent / 100.0).ceil() as usize
    }
}

/// The most of the pool's cores, or of its GPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ceiling {
    Percent(f64),
    Count(u32),
}

impl Ceiling {
    pub fn of(self, all: u32) -> f64 {
        match self {
            Self::Percent(percent) => f64::from(all) * percent / 100.0,
            Self::Count(count) => f64::from(count),
        }
    }
}

/// How many more nodes may begin to change.
#[derive(Clone, Debug)]
pub struct Allowance {
    pool: usize,
    /// For each group, the first of those with which it shares a budget.
    shares: Vec<usize>,
    /// By that first group.
    groups: Vec<usize>,
}

impl Policy {
    /// With nothing in flight, among nodes in these groups.
    pub fn allowance(&self, nodes: impl IntoIterator<Item = usize>) -> Allowance {
        // Derived groups are many and small, and each would round its budget up to a whole node.
        let share = |index: usize| {
            let derived = |at: &usize| self.groups[*at].members != Members::Any;
            let alike =
                |at: &usize| derived(at) && self.groups[*at].mode == self.groups[index].mode;
            (0..index).filter(|_| derived(&index)).find(alike).unwrap_or(index)
        };
        let shares: Vec<_> = (0..self.groups.len()).map(share).collect();
        let mut sizes = vec![0; shares.len()];
        nodes.into_iter().for_each(|group| sizes[shares[group]] += 1);
        let all = sizes.iter().sum();
        // A value in `[control]` is the pool's limit, and stands in for the groups' default.
        let stated = Some(self.control.max_changing).filter(|budget| *budget != Budget::Auto);
        let pool = stated.map_or(usize::MAX, |budget| budget.of(all, Mode::Static));
        let groups = self.groups.iter().zip(sizes).map(|(group, nodes)| match group.max_changing {
            Some(budget) => budget.of(nodes, group.mode),
            None if stated.is_some() => pool,
            None => Budget::Auto.of(nodes, group.mode),
        });
        Allowance { pool, groups: groups.collect(), shares }
    }
}

impl Allowance {
    pub fn total(&self) -> usize {
        self.pool.min(self.groups.iter().copied().fold(0, usize::saturating_add))
    }

    pub fn of(&self, group: usize) -> usize {
        self.pool.min(self.groups[self.shares[group]])
    }

    /// Counts one node as changing, and returns whether there was room for that.
    pub fn take(&mut self, group: Option<usize>) -> bool {
        let room = group.map_or(self.pool, |group| self.of(group)) > 0;
        self.pool = self.pool.saturating_sub(1);
        if let Some(left) = group.map(|group| &mut self.groups[self.shares[group]]) {
            *left = left.saturating_sub(1);
        }
        room
    }

    /// As [`Self::take`], but counts nothing if there is no room.
    pub fn try_take(&mut self, group: usize) -> bool {
        self.of(group) > 0 && self.take(Some(group))
    }

    pub fn limit(&mut self, most: usize) {
        self.pool = self.pool.min(most);
    }
}
