//! Which jobs can use which slot classes, and what they are worth: a transportation network.

use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub struct Network {
    /// Each class's cost, in rising order.
    pub costs: Vec<f64>,
    pub curves: Vec<Curve>,
    /// Grouped by curve, and in the order of the classes within each.
    pub edges: Vec<Edge>,
    /// For each class, the edges that lead to it.
    pub inward: Vec<Vec<usize>>,
}

/// A demand curve: the wants that can use the same classes, served from the top down.
#[derive(Clone, Debug)]
pub struct Curve {
    pub edges: Range<usize>,
    /// In falling value.
    pub segments: Vec<Segment>,
}

/// One curve can use one class.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub curve: usize,
    pub class: usize,
}

/// One want's place in its curve.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub want: usize,
    pub value: f64,
    pub count: u64,
    /// The jobs in this segment and those above it.
    pub end: u64,
    /// The value of those jobs.
    total: f64,
}

impl Segment {
    pub fn new(want: usize, value: f64, count: u64) -> Self {
        Self { want, value, count, end: 0, total: 0.0 }
    }
}

impl Curve {
    pub fn jobs(&self) -> u64 {
        self.segments.last().map_or(0, |segment| segment.end)
    }

    pub fn top_value(&self) -> f64 {
        self.segments.first().map_or(0.0, |segment| segment.value)
    }

    /// The segment of the job that has `before` better ones, or one past the last.
    pub fn segment_of(&self, before: u64) -> usize {
        self.segments.partition_point(|segment| segment.end <= before)
    }

    /// The value of the best `jobs` jobs.
    pub fn value(&self, jobs: u64) -> f64 {
        let at = self.segment_of(jobs);
        let (end, total) =
            self.segments[..at].last().map_or((0, 0.0), |segment| (segment.end, segment.total));
        total + self.segments.get(at).map_or(0.0, |segment| segment.value * (jobs - end) as f64)
    }

    /// How many jobs are worth more than `price`.
    pub fn jobs_above(&self, price: f64) -> u64 {
        let above = self.segments.partition_point(|segment| segment.value > price);
        self.segments[..above].last().map_or(0, |segment| segment.end)
    }

    fn sum_up(&mut self) {
        let (mut end, mut total) = (0, 0.0);
        for segment in &mut self.segments {
            end += segment.count;
            total += segment.value * segment.count as f64;
            (segment.end, segment.total) = (end, total);
        }
    }
}

impl Network {
    /// `costs` must be in rising order.
    pub fn new(costs: Vec<f64>) -> Self {
        Self { inward: vec![Vec::new(); costs.len()], costs, ..Self::default() }
    }

    /// `classes` must be in rising order.
    pub fn add_curve(
        &mut self,
        classes: impl IntoIterator<Item = usize>,
        mut segments: Vec<Segment>,
    ) {
        let start = self.edges.len();
        for class in classes {
            self.inward[class].push(self.edges.len());
            self.edges.push(Edge { curve: self.curves.len(), class });
        }
        segments.sort_by(|a, b| b.value.total_cmp(&a.value).then(a.want.cmp(&b.want)));
        let mut curve = Curve { edges: start..self.edges.len(), segments };
        curve.sum_up();
        self.curves.push(curve);
    }

    /// `wants` must be in rising order.
    pub fn remove_wants(&mut self, wants: &[usize]) {
        for curve in &mut self.curves {
            curve.segments.retain(|segment| wants.binary_search(&segment.want).is_err());
            curve.sum_up();
        }
    }

    pub fn size(&self) -> usize {
        self.edges.len() + self.curves.iter().map(|curve| curve.segments.len()).sum::<usize>()
    }

    pub fn classes_of(&self, curve: &Curve) -> impl Iterator<Item = usize> + use<'_> {
        self.edges[curve.edges.clone()].iter().map(|edge| edge.class)
    }

    pub fn curves_of(&self, class: usize) -> impl Iterator<Item = usize> {
        self.inward[class].iter().map(|&edge| self.edges[edge].curve)
    }

    /// What the jobs would gain if they could buy any number of slots at `prices`.
    pub fn surplus(&self, prices: &[f64]) -> f64 {
        let of = |curve: &Curve| {
            let each = self.classes_of(curve).map(|class| self.costs[class] + prices[class]);
            let price = each.fold(curve.top_value(), f64::min);
            let jobs = curve.jobs_above(price);
            curve.value(jobs) - price * jobs as f64
        };
        self.curves.iter().map(of).sum()
    }

    /// Each class's price, if the curves bid so much for a slot.
    pub fn highest_bids(&self, bid: impl Fn(usize) -> f64) -> Vec<f64> {
        let price = |class| self.curves_of(class).map(&bid).fold(0.0, f64::max) - self.costs[class];
        (0..self.costs.len()).map(|class| price(class).max(0.0)).collect()
    }
}
