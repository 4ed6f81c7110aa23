//! The best use of a given supply, a minimum-cost flow, and the prices that support it.
//!
//! A job's value does not depend on its slot, nor a slot's cost on its job. So it is optimal to
//! serve jobs in falling value, each by an augmenting path that ends at the cheapest free slot.

use super::network::Network;

#[derive(Clone, Debug)]
pub struct Flow {
    /// For each class.
    pub supply: Vec<u64>,
    pub used: Vec<u64>,
    /// For each curve.
    pub served: Vec<u64>,
    /// For each edge.
    pub along: Vec<u64>,
}

impl Flow {
    pub fn best(network: &Network, supply: Vec<u64>) -> Self {
        let (classes, curves) = (supply.len(), network.curves.len());
        let along = vec![0; network.edges.len()];
        let mut filling = Filling {
            network,
            flow: Self { supply, used: vec![0; classes], served: vec![0; curves], along },
            curves: network.curves.iter().map(|curve| Visit::new(0.0, curve.edges.start)).collect(),
            classes: network.costs.iter().map(|&cost| Visit::new(cost, 0)).collect(),
            queue: Vec::new(),
            crossed: Vec::new(),
            search: 0,
        };
        let curves = network.curves.iter().enumerate();
        let mut segments: Vec<_> = curves
            .flat_map(|(at, curve)| curve.segments.iter().map(move |segment| (at, segment)))
            .collect();
        segments
            .sort_unstable_by(|a, b| b.1.value.total_cmp(&a.1.value).then(a.1.want.cmp(&b.1.want)));
        for (curve, segment) in segments {
            while filling.flow.served[curve] < segment.end {
                let Some(last) = filling.cheapest(curve, segment.value) else { break };
                filling.send(curve, last, segment.end - filling.flow.served[curve]);
            }
        }
        filling.flow
    }

    pub fn value(&self, network: &Network) -> f64 {
        let earned =
            network.curves.iter().zip(&self.served).map(|(curve, &jobs)| curve.value(jobs));
        let paid = network.costs.iter().zip(&self.used).map(|(cost, &used)| cost * used as f64);
        earned.sum::<f64>() - paid.sum::<f64>()
    }

    /// What one more slot in each class would gain.
    pub fn gain_of_one_more(&self, network: &Network) -> Vec<f64> {
        let next = |curve: usize| {
            let segments = &network.curves[curve].segments;
            let at = network.curves[curve].segment_of(self.served[curve]);
            segments.get(at).map_or(0.0, |segment| segment.value)
        };
        let mut bids: Vec<f64> = (0..network.curves.len()).map(next).collect();
        for (edge, _) in network.edges.iter().zip(&self.along).filter(|edge| *edge.1 > 0) {
            bids[edge.curve] = bids[edge.curve].max(network.costs[edge.class]);
        }
        self.spread(network, &mut bids, true);
        network.highest_bids(|curve| bids[curve])
    }

    /// What one slot fewer in each class would lose.
    pub fn loss_of_one_fewer(&self, network: &Network) -> Vec<f64> {
        let last = |(curve, &served): (&super::network::Curve, &u64)| {
            let at = curve.segments.partition_point(|segment| segment.end < served);
            let free =
                network.classes_of(curve).find(|&class| self.used[class] < self.supply[class]);
            let value = curve.segments.get(at).map_or(0.0, |segment| segment.value);
            free.map_or(value, |class| value.min(network.costs[class]))
        };
        let mut bids: Vec<f64> = network.curves.iter().zip(&self.served).map(last).collect();
        self.spread(network, &mut bids, false);
        network.highest_bids(|curve| bids[curve])
    }

    /// A curve that holds a slot must bid at least as much as any other that could use it. Makes
    /// that so by raising the holders' bids, or else by lowering the others'.
    fn spread(&self, network: &Network, bids: &mut [f64], raise: bool) {
        let mut order: Vec<usize> = (0..bids.len()).collect();
        order.sort_by(|&a, &b| bids[a].total_cmp(&bids[b]));
        let (mut done, mut crossed) = (vec![false; bids.len()], vec![false; self.used.len()]);
        if !raise {
            order.reverse();
        }
        // `order` is the stack too, so that a bid spreads fully before a weaker one starts.
        while let Some(curve) = order.pop() {
            done[curve] = true;
            for out in
                network.curves[curve].edges.clone().filter(|&out| raise || self.along[out] > 0)
            {
                let class = network.edges[out].class;
                if std::mem::replace(&mut crossed[class], true) {
                    continue;
                }
                for &back in network.inward[class].iter().filter(|&&b| !raise || self.along[b] > 0)
                {
                    let other = network.edges[back].curve;
                    if !std::mem::replace(&mut done[other], true) {
                        bids[other] = bids[curve];
                        order.push(other);
                    }
                }
            }
        }
    }
}

/// What the searches know of a curve or a class.
#[derive(Clone, Copy)]
struct Visit {
    /// No free slot that can be reached from here costs less. Slots only fill, so this only rises,
    /// and it spares most of each search.
    floor: f64,
    /// For a curve, its first edge that may lead to a free slot.
    cursor: usize,
    /// The last search to come here, and the edge that it came by.
    search: usize,
    via: usize,
}

impl Visit {
    fn new(floor: f64, cursor: usize) -> Self {
        Self { floor, cursor, search: 0, via: 0 }
    }
}

struct Filling<'a> {
    network: &'a Network,
    flow: Flow,
    curves: Vec<Visit>,
    classes: Vec<Visit>,
    queue: Vec<usize>,
    crossed: Vec<usize>,
    search: usize,
}

impl Filling<'_> {
    /// The last edge of a chain from `start` to the cheapest free slot that costs under `value`.
    fn cheapest(&mut self, start: usize, value: f64) -> Option<usize> {
        let floor = self.curves[start].floor;
        if floor >= value {
            return None;
        }
        let network = self.network;
        self.search += 1;
        self.curves[start].search = self.search;
        self.queue.clear();
        self.crossed.clear();
        self.queue.push(start);
        let (mut least, mut last, mut next) = (value, None, 0);
        self.try_free(start, &mut least, &mut last);
        'search: while let Some(&curve) = self.queue.get(next).filter(|_| least > floor) {
            next += 1;
            for out in network.curves[curve].edges.start..self.curves[curve].cursor {
                let class = network.edges[out].class;
                if self.classes[class].search == self.search || self.classes[class].floor >= least {
                    continue;
                }
                (self.classes[class].search, self.classes[class].via) = (self.search, out);
                self.crossed.push(class);
                for &back in &network.inward[class] {
                    if self.flow.along[back] == 0 {
                        continue;
                    }
                    let other = network.edges[back].curve;
                    if self.curves[other].search != self.search && self.curves[other].floor < least
                    {
                        (self.curves[other].search, self.curves[other].via) = (self.search, back);
                        self.queue.push(other);
                        self.try_free(other, &mut least, &mut last);
                        if least <= floor {
                            break 'search;
                        }
                    }
                }
            }
        }
        self.queue.iter().for_each(|&at| self.curves[at].floor = self.curves[at].floor.max(least));
        self.crossed
            .iter()
            .for_each(|&at| self.classes[at].floor = self.classes[at].floor.max(least));
        last
    }

    fn try_free(&mut self, curve: usize, least: &mut f64, last: &mut Option<usize>) {
        let cursor = &mut self.curves[curve].cursor;
        while *cursor < self.network.curves[curve].edges.end {
            let class = self.network.edges[*cursor].class;
            if self.flow.used[class] < self.flow.supply[class] {
                if self.network.costs[class] < *least {
                    (*least, *last) = (self.network.costs[class], Some(*cursor));
                }
                return;
            }
            *cursor += 1;
        }
    }

    /// Serves up to `max` of `start`'s jobs along the chain just found.
    fn send(&mut self, start: usize, last: usize, max: u64) {
        let (edges, flow) = (&self.network.edges, &mut self.flow);
        let step_back = |out: usize| {
            let back = Some(edges[out].curve)
                .filter(|&curve| curve != start)
                .map(|curve| self.curves[curve].via)?;
            Some((back, self.classes[edges[back].class].via))
        };
        let chain = || std::iter::successors(step_back(last), |&(_, out)| step_back(out));
        let end = edges[last].class;
        let free = flow.supply[end] - flow.used[end];
        let count = chain().fold(max.min(free), |count, (back, _)| count.min(flow.along[back]));
        for (back, out) in chain() {
            flow.along[back] -= count;
            flow.along[out] += count;
        }
        flow.along[last] += count;
        flow.used[end] += count;
        flow.served[start] += count;
    }
}
