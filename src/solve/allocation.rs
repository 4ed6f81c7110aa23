//! Keeps a flow feasible as slots come and go, and can take the edits back.
//!
//! A new slot goes to the best job that waits for its class, and no job is moved to make way. That
//! is quick enough to try every move of the greedy search, and it never overrates one.

use super::flow::Flow;
use super::network::{Network, Segment};

#[derive(Clone, Copy)]
enum Edit {
    Slots { class: usize },
    Jobs { edge: usize },
}

/// What the next slots of one class would do.
#[derive(Clone, Copy)]
pub struct Margin {
    /// For each slot.
    pub gain: f64,
    /// So many slots gain that much.
    pub count: u64,
    edge: usize,
}

pub struct Allocation<'a> {
    network: &'a Network,
    pub flow: Flow,
    /// For each curve, the segment of its best job that is not served.
    next: Vec<usize>,
    journal: Vec<(Edit, i64)>,
}

impl<'a> Allocation<'a> {
    pub fn new(network: &'a Network, flow: Flow) -> Self {
        let curves = network.curves.iter().zip(&flow.served);
        let next = curves.map(|(curve, &served)| curve.segment_of(served)).collect();
        Self { network, flow, next, journal: Vec::new() }
    }

    /// A point to roll back to.
    pub fn mark(&self) -> usize {
        self.journal.len()
    }

    pub fn roll_back(&mut self, mark: usize) {
        for at in (mark..self.journal.len()).rev() {
            let (edit, by) = self.journal[at];
            self.write(edit, -by);
        }
        self.journal.truncate(mark);
    }

    /// None if another slot in `class` would gain nothing.
    pub fn margin(&self, class: usize) -> Option<Margin> {
        let mut best: Option<Margin> = None;
        for &edge in &self.network.inward[class] {
            let curve = self.network.edges[edge].curve;
            let Some(segment) = self.network.curves[curve].segments.get(self.next[curve]) else {
                continue;
            };
            let gain = segment.value - self.network.costs[class];
            if gain > best.map_or(0.0, |best| best.gain) {
                best = Some(Margin { gain, count: segment.end - self.flow.served[curve], edge });
            }
        }
        best
    }

    /// Returns the gain.
    pub fn add(&mut self, slots: impl IntoIterator<Item = (usize, u32)>) -> f64 {
        let mut gain = 0.0;
        for (class, count) in slots {
            self.edit(Edit::Slots { class }, count.into());
            let mut left = u64::from(count);
            while left > 0
                && let Some(margin) = self.margin(class)
            {
                let count = left.min(margin.count);
                self.edit(Edit::Jobs { edge: margin.edge }, count as i64);
                gain += margin.gain * count as f64;
                left -= count;
            }
        }
        gain
    }

    /// Drops the least valuable jobs that no longer have a slot. Returns the loss.
    pub fn remove(&mut self, slots: &[(usize, u32)]) -> f64 {
        let mut loss = 0.0;
        for &(class, count) in slots {
            self.edit(Edit::Slots { class }, -i64::from(count));
            while self.flow.used[class] > self.flow.supply[class]
                && let Some((edge, segment, served)) = self.least_served(class)
            {
                let over = self.flow.used[class] - self.flow.supply[class];
                let count = over.min(served).min(self.flow.along[edge]);
                self.edit(Edit::Jobs { edge }, -(count as i64));
                loss += (segment.value - self.network.costs[class]) * count as f64;
            }
        }
        loss
    }

    /// The least valuable segment that uses `class`: its edge, and how many of its jobs are served.
    fn least_served(&self, class: usize) -> Option<(usize, Segment, u64)> {
        let used = self.network.inward[class].iter().filter(|&&edge| self.flow.along[edge] > 0);
        let last = used.map(|&edge| {
            let at = self.network.edges[edge].curve;
            let (curve, served) = (&self.network.curves[at], self.flow.served[at]);
            let segment = curve.segments[curve.segment_of(served - 1)];
            (edge, segment, served - (segment.end - segment.count))
        });
        last.min_by(|a, b| a.1.value.total_cmp(&b.1.value))
    }

    fn edit(&mut self, edit: Edit, by: i64) {
        self.journal.push((edit, by));
        self.write(edit, by);
    }

    fn write(&mut self, edit: Edit, by: i64) {
        let add = |count: &mut u64| *count = count.saturating_add_signed(by);
        match edit {
            Edit::Slots { class } => add(&mut self.flow.supply[class]),
            Edit::Jobs { edge } => {
                let (curve, class) =
                    (self.network.edges[edge].curve, self.network.edges[edge].class);
                add(&mut self.flow.along[edge]);
                add(&mut self.flow.used[class]);
                add(&mut self.flow.served[curve]);
                self.next[curve] = self.network.curves[curve].segment_of(self.flow.served[curve]);
            }
        }
    }
}
