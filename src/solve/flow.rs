//! The best use of a given supply, found from nothing, and the prices that support it.
//!
//! A job's value does not depend on its slot, nor a slot's cost on its job. So it is optimal to
//! serve jobs in falling value, each by a chain of moves that ends at the cheapest free slot.

use super::demand::Demand;

#[derive(Clone, Debug)]
pub struct Flow {
    /// For each class.
    pub supply: Vec<u64>,
    pub used: Vec<u64>,
    /// For each list.
    pub served: Vec<u64>,
    /// For each link.
    pub along: Vec<u64>,
}

impl Flow {
    pub fn best(demand: &Demand, supply: Vec<u64>) -> Self {
        let (classes, lists) = (supply.len(), demand.lists.len());
        let along = vec![0; demand.links.len()];
        let mut filling = Filling {
            demand,
            flow: Self { supply, used: vec![0; classes], served: vec![0; lists], along },
            lists: demand.lists.iter().map(|list| Visit::new(0.0, list.links.start)).collect(),
            classes: demand.costs.iter().map(|&cost| Visit::new(cost, 0)).collect(),
            queue: Vec::new(),
            crossed: Vec::new(),
            search: 0,
        };
        let lists = demand.lists.iter().enumerate();
        let mut tiers: Vec<_> =
            lists.flat_map(|(at, list)| list.tiers.iter().map(move |tier| (at, tier))).collect();
        tiers
            .sort_unstable_by(|a, b| b.1.value.total_cmp(&a.1.value).then(a.1.want.cmp(&b.1.want)));
        for (list, tier) in tiers {
            while filling.flow.served[list] < tier.end {
                let Some(last) = filling.cheapest(list, tier.value) else { break };
                filling.send(list, last, tier.end - filling.flow.served[list]);
            }
        }
        filling.flow
    }

    pub fn value(&self, demand: &Demand) -> f64 {
        let earned = demand.lists.iter().zip(&self.served).map(|(list, &jobs)| list.worth(jobs));
        let paid = demand.costs.iter().zip(&self.used).map(|(cost, &used)| cost * used as f64);
        earned.sum::<f64>() - paid.sum::<f64>()
    }

    /// What one more slot in each class would gain.
    pub fn low_prices(&self, demand: &Demand) -> Vec<f64> {
        let next = |list: usize| {
            let tiers = &demand.lists[list].tiers;
            let at = tiers.partition_point(|tier| tier.end <= self.served[list]);
            tiers.get(at).map_or(0.0, |tier| tier.value)
        };
        let mut bids: Vec<f64> = (0..demand.lists.len()).map(next).collect();
        for (link, _) in demand.links.iter().zip(&self.along).filter(|link| *link.1 > 0) {
            bids[link.list] = bids[link.list].max(demand.costs[link.class]);
        }
        self.spread(demand, &mut bids, true);
        demand.highest_bids(|list| bids[list])
    }

    /// What one slot fewer in each class would lose.
    pub fn high_prices(&self, demand: &Demand) -> Vec<f64> {
        let last = |(list, &served): (&super::demand::List, &u64)| {
            let at = list.tiers.partition_point(|tier| tier.end < served);
            let free = demand.classes_of(list).find(|&class| self.used[class] < self.supply[class]);
            let value = list.tiers.get(at).map_or(0.0, |tier| tier.value);
            free.map_or(value, |class| value.min(demand.costs[class]))
        };
        let mut bids: Vec<f64> = demand.lists.iter().zip(&self.served).map(last).collect();
        self.spread(demand, &mut bids, false);
        demand.highest_bids(|list| bids[list])
    }

    /// A list that holds a slot must bid at least as much as any other that could use it. Makes
    /// that so by raising the holders' bids, or else by lowering the others'.
    fn spread(&self, demand: &Demand, bids: &mut [f64], raise: bool) {
        let mut order: Vec<usize> = (0..bids.len()).collect();
        order.sort_by(|&a, &b| bids[a].total_cmp(&bids[b]));
        let (mut done, mut crossed) = (vec![false; bids.len()], vec![false; self.used.len()]);
        if !raise {
            order.reverse();
        }
        // `order` is the stack too, so that a bid spreads fully before a weaker one starts.
        while let Some(list) = order.pop() {
            done[list] = true;
            for out in demand.lists[list].links.clone().filter(|&out| raise || self.along[out] > 0)
            {
                let class = demand.links[out].class;
                if std::mem::replace(&mut crossed[class], true) {
                    continue;
                }
                for &back in demand.inward[class].iter().filter(|&&b| !raise || self.along[b] > 0) {
                    let other = demand.links[back].list;
                    if !std::mem::replace(&mut done[other], true) {
                        bids[other] = bids[list];
                        order.push(other);
                    }
                }
            }
        }
    }
}

/// What the searches know of a list or a class.
#[derive(Clone, Copy)]
struct Visit {
    /// No free slot that can be reached from here costs less. Slots only fill, so this only rises,
    /// and it spares most of each search.
    floor: f64,
    /// For a list, its first link that may lead to a free slot.
    cursor: usize,
    /// The last search to come here, and the link that it came by.
    search: usize,
    via: usize,
}

impl Visit {
    fn new(floor: f64, cursor: usize) -> Self {
        Self { floor, cursor, search: 0, via: 0 }
    }
}

struct Filling<'a> {
    demand: &'a Demand,
    flow: Flow,
    lists: Vec<Visit>,
    classes: Vec<Visit>,
    queue: Vec<usize>,
    crossed: Vec<usize>,
    search: usize,
}

impl Filling<'_> {
    /// The last link of a chain from `start` to the cheapest free slot that costs under `value`.
    fn cheapest(&mut self, start: usize, value: f64) -> Option<usize> {
        let floor = self.lists[start].floor;
        if floor >= value {
            return None;
        }
        let demand = self.demand;
        self.search += 1;
        self.lists[start].search = self.search;
        self.queue.clear();
        self.crossed.clear();
        self.queue.push(start);
        let (mut least, mut last, mut next) = (value, None, 0);
        self.try_free(start, &mut least, &mut last);
        'search: while let Some(&list) = self.queue.get(next).filter(|_| least > floor) {
            next += 1;
            for out in demand.lists[list].links.start..self.lists[list].cursor {
                let class = demand.links[out].class;
                if self.classes[class].search == self.search || self.classes[class].floor >= least {
                    continue;
                }
                (self.classes[class].search, self.classes[class].via) = (self.search, out);
                self.crossed.push(class);
                for &back in &demand.inward[class] {
                    if self.flow.along[back] == 0 {
                        continue;
                    }
                    let other = demand.links[back].list;
                    if self.lists[other].search != self.search && self.lists[other].floor < least {
                        (self.lists[other].search, self.lists[other].via) = (self.search, back);
                        self.queue.push(other);
                        self.try_free(other, &mut least, &mut last);
                        if least <= floor {
                            break 'search;
                        }
                    }
                }
            }
        }
        self.queue.iter().for_each(|&at| self.lists[at].floor = self.lists[at].floor.max(least));
        self.crossed
            .iter()
            .for_each(|&at| self.classes[at].floor = self.classes[at].floor.max(least));
        last
    }

    fn try_free(&mut self, list: usize, least: &mut f64, last: &mut Option<usize>) {
        let cursor = &mut self.lists[list].cursor;
        while *cursor < self.demand.lists[list].links.end {
            let class = self.demand.links[*cursor].class;
            if self.flow.used[class] < self.flow.supply[class] {
                if self.demand.costs[class] < *least {
                    (*least, *last) = (self.demand.costs[class], Some(*cursor));
                }
                return;
            }
            *cursor += 1;
        }
    }

    /// Serves up to `most` of `start`'s jobs along the chain just found.
    fn send(&mut self, start: usize, last: usize, most: u64) {
        let (links, flow) = (&self.demand.links, &mut self.flow);
        let step_back = |out: usize| {
            let back = Some(links[out].list).filter(|&l| l != start).map(|l| self.lists[l].via)?;
            Some((back, self.classes[links[back].class].via))
        };
        let chain = || std::iter::successors(step_back(last), |&(_, out)| step_back(out));
        let end = links[last].class;
        let free = flow.supply[end] - flow.used[end];
        let count = chain().fold(most.min(free), |count, (back, _)| count.min(flow.along[back]));
        for (back, out) in chain() {
            flow.along[back] -= count;
            flow.along[out] += count;
        }
        flow.along[last] += count;
        flow.used[end] += count;
        flow.served[start] += count;
    }
}
