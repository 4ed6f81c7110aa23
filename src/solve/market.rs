//! Keeps a flow up to date as slots come and go, and can take the changes back.

use super::demand::Demand;
use super::flow::Flow;

/// How far a change of supply may be passed on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Only to jobs that use the class itself. Quick, and the flow stays feasible.
    Direct,
    /// Along any chain of moves. The flow stays optimal.
    Chains,
}

#[derive(Clone, Copy)]
enum Place {
    List(usize),
    Class(usize),
}

#[derive(Clone, Copy)]
enum Cell {
    Supply,
    Used,
    Served,
    Along,
}

/// Where a chain ends: so many jobs can be served or dropped there, or slots freed or taken.
#[derive(Clone, Copy)]
struct End {
    place: Place,
    level: f64,
    count: u64,
}

pub struct Market<'a> {
    demand: &'a Demand,
    reach: Reach,
    pub flow: Flow,
    /// Links looked at so far: the measure of work.
    pub steps: u64,
    /// For each list, the tier of its best job that is not served.
    next: Vec<usize>,
    journal: Vec<(Cell, usize, i64)>,
    /// The last search to come to each list and class, and the link that it came by.
    lists: Vec<(u64, usize)>,
    classes: Vec<(u64, usize)>,
    search: u64,
    queue: Vec<usize>,
}

impl<'a> Market<'a> {
    pub fn new(demand: &'a Demand, flow: Flow, reach: Reach) -> Self {
        let lists = demand.lists.iter().zip(&flow.served);
        Self {
            demand,
            reach,
            steps: 0,
            next: lists
                .map(|(list, &n)| list.tiers.partition_point(|tier| tier.end <= n))
                .collect(),
            journal: Vec::new(),
            lists: vec![(0, 0); demand.lists.len()],
            classes: vec![(0, 0); demand.costs.len()],
            search: 0,
            queue: Vec::new(),
            flow,
        }
    }

    /// A point to roll back to, good until the next commit.
    pub fn mark(&self) -> usize {
        self.journal.len()
    }

    pub fn roll_back(&mut self, mark: usize) {
        for at in (mark..self.journal.len()).rev() {
            let (cell, index, by) = self.journal[at];
            self.write(cell, index, -by);
        }
        self.journal.truncate(mark);
    }

    pub fn commit(&mut self) {
        self.journal.clear();
    }

    /// What the next slot in `class` would gain, and for how many slots that holds at least.
    pub fn margin(&mut self, class: usize) -> Option<(f64, u64)> {
        self.find(class, true).map(|end| (end.level - self.demand.costs[class], end.count))
    }

    /// Adds up to `most` slots, for as long as each gains. Returns their number and the gain.
    pub fn add_useful(&mut self, class: usize, most: u32) -> (u32, f64) {
        let (mut left, mut gain) = (u64::from(most), 0.0);
        while left > 0 {
            let Some(end) = self.find(class, true) else { break };
            let count = self.pass_on(class, end, left, true);
            self.edit(Cell::Supply, class, count as i64);
            gain += (end.level - self.demand.costs[class]) * count as f64;
            left -= count;
        }
        (most - left as u32, gain)
    }

    /// Returns the gain.
    pub fn add(&mut self, slots: impl Iterator<Item = (usize, u32)>) -> f64 {
        let mut total = 0.0;
        for (class, count) in slots {
            let (useful, gain) = self.add_useful(class, count);
            self.edit(Cell::Supply, class, i64::from(count - useful));
            total += gain;
        }
        total
    }

    /// Returns the loss.
    pub fn remove(&mut self, slots: impl Iterator<Item = (usize, u32)>) -> f64 {
        let mut loss = 0.0;
        for (class, count) in slots {
            self.edit(Cell::Supply, class, -i64::from(count));
            while self.flow.used[class] > self.flow.supply[class] {
                let Some(end) = self.find(class, false) else { break };
                let over = self.flow.used[class] - self.flow.supply[class];
                let count = self.pass_on(class, end, over, false);
                loss += (end.level - self.demand.costs[class]) * count as f64;
            }
        }
        loss
    }

    /// The best end for a chain from `start`, when that class's use is to grow or to shrink.
    fn find(&mut self, start: usize, grow: bool) -> Option<End> {
        let (demand, flow) = (self.demand, &self.flow);
        if grow && self.reach == Reach::Chains && flow.used[start] < flow.supply[start] {
            return None;
        }
        let mut best = None;
        let mut bar = if grow { demand.costs[start] } else { f64::INFINITY };
        let mut consider = |place, level: f64, count| {
            if count > 0 && if grow { level > bar } else { level < bar } {
                (bar, best) = (level, Some(End { place, level, count }));
            }
        };
        self.search += 1;
        self.classes[start].0 = self.search;
        self.queue.clear();
        self.queue.push(start);
        let mut at = 0;
        while let Some(&class) = self.queue.get(at) {
            at += 1;
            self.steps += demand.inward[class].len() as u64;
            for &link in demand.inward[class].iter().filter(|&&link| grow || flow.along[link] > 0) {
                let list = demand.links[link].list;
                if self.lists[list].0 == self.search {
                    continue;
                }
                self.lists[list] = (self.search, link);
                let (tiers, served) = (&demand.lists[list].tiers, flow.served[list]);
                match tiers.get(self.next[list]) {
                    Some(tier) if grow => {
                        consider(Place::List(list), tier.value, tier.end - served)
                    }
                    None if grow => {}
                    Some(tier) if served > tier.end - tier.count => {
                        consider(Place::List(list), tier.value, served - (tier.end - tier.count));
                    }
                    _ => {
                        let tier = tiers[self.next[list] - 1];
                        consider(Place::List(list), tier.value, tier.count);
                    }
                }
                if self.reach == Reach::Direct {
                    continue;
                }
                let links = demand.lists[list].links.clone();
                self.steps += links.len() as u64;
                for link in links.filter(|&link| !grow || flow.along[link] > 0) {
                    let class = demand.links[link].class;
                    if self.classes[class].0 != self.search {
                        self.classes[class] = (self.search, link);
                        let (used, supply) = (flow.used[class], flow.supply[class]);
                        consider(
                            Place::Class(class),
                            demand.costs[class],
                            if grow { used } else { supply - used },
                        );
                        // The flow is optimal, so nothing beyond a free slot beats that slot.
                        if used == supply {
                            self.queue.push(class);
                        }
                    }
                }
            }
        }
        best
    }

    /// Moves up to `most` jobs along the chain just found, and returns how many.
    fn pass_on(&mut self, start: usize, end: End, most: u64, grow: bool) -> u64 {
        let sign = if grow { 1 } else { -1 };
        let mut count = most.min(end.count);
        let mut place = end.place;
        while let Some((link, way, before)) = self.step_back(place, start) {
            if way * sign < 0 {
                count = count.min(self.flow.along[link]);
            }
            place = before;
        }
        let by = sign * count as i64;
        place = end.place;
        while let Some((link, way, before)) = self.step_back(place, start) {
            self.edit(Cell::Along, link, way * by);
            place = before;
        }
        self.edit(Cell::Used, start, by);
        match end.place {
            Place::List(list) => self.edit(Cell::Served, list, by),
            Place::Class(class) => self.edit(Cell::Used, class, -by),
        }
        count
    }

    /// The link that led to `place`, which way its flow goes as use grows, and the place before.
    fn step_back(&self, place: Place, start: usize) -> Option<(usize, i64, Place)> {
        match place {
            Place::Class(class) if class == start => None,
            Place::Class(class) => {
                let link = self.classes[class].1;
                Some((link, -1, Place::List(self.demand.links[link].list)))
            }
            Place::List(list) => {
                let link = self.lists[list].1;
                Some((link, 1, Place::Class(self.demand.links[link].class)))
            }
        }
    }

    fn edit(&mut self, cell: Cell, index: usize, by: i64) {
        self.journal.push((cell, index, by));
        self.write(cell, index, by);
    }

    fn write(&mut self, cell: Cell, index: usize, by: i64) {
        let value = match cell {
            Cell::Supply => &mut self.flow.supply[index],
            Cell::Used => &mut self.flow.used[index],
            Cell::Served => &mut self.flow.served[index],
            Cell::Along => &mut self.flow.along[index],
        };
        *value = value.saturating_add_signed(by);
        if let Cell::Served = cell {
            let (tiers, next) = (&self.demand.lists[index].tiers, &mut self.next[index]);
            while tiers.get(*next).is_some_and(|tier| tier.end <= *value) {
                *next += 1;
            }
            while *next > 0 && tiers[*next - 1].end > *value {
                *next -= 1;
            }
        }
    }
}
