//! The demand side of the program: which jobs can use which classes, and what they are worth.

use std::ops::Range;

/// Wants that can use the same classes form one list, which is served from the top down.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// Each class's cost, in rising order.
    pub costs: Vec<f64>,
    pub lists: Vec<List>,
    /// Grouped by list, and in the order of the classes within each.
    pub links: Vec<Link>,
    /// For each class, the links that lead to it.
    pub inward: Vec<Vec<usize>>,
}

#[derive(Clone, Debug)]
pub struct List {
    pub links: Range<usize>,
    /// In falling value.
    pub tiers: Vec<Tier>,
}

/// Leave for one list to use one class.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub list: usize,
    pub class: usize,
}

/// One want's place in its list.
#[derive(Clone, Copy, Debug)]
pub struct Tier {
    pub want: usize,
    pub value: f64,
    pub count: u64,
    /// The jobs in this tier and those above it.
    pub end: u64,
    /// The value of those jobs.
    total: f64,
}

impl Tier {
    pub fn new(want: usize, value: f64, count: u64) -> Self {
        Self { want, value, count, end: 0, total: 0.0 }
    }
}

impl List {
    pub fn jobs(&self) -> u64 {
        self.tiers.last().map_or(0, |tier| tier.end)
    }

    pub fn top_value(&self) -> f64 {
        self.tiers.first().map_or(0.0, |tier| tier.value)
    }

    /// The value of the best `jobs` jobs.
    pub fn worth(&self, jobs: u64) -> f64 {
        let at = self.tiers.partition_point(|tier| tier.end <= jobs);
        let (end, total) = self.tiers[..at].last().map_or((0, 0.0), |tier| (tier.end, tier.total));
        total + self.tiers.get(at).map_or(0.0, |tier| tier.value * (jobs - end) as f64)
    }

    /// How many jobs are worth more than `price`.
    pub fn jobs_above(&self, price: f64) -> u64 {
        let above = self.tiers.partition_point(|tier| tier.value > price);
        self.tiers[..above].last().map_or(0, |tier| tier.end)
    }

    fn sum_up(&mut self) {
        let (mut end, mut total) = (0, 0.0);
        for tier in &mut self.tiers {
            end += tier.count;
            total += tier.value * tier.count as f64;
            (tier.end, tier.total) = (end, total);
        }
    }
}

impl Demand {
    /// `costs` must be in rising order.
    pub fn new(costs: Vec<f64>) -> Self {
        Self { inward: vec![Vec::new(); costs.len()], costs, ..Self::default() }
    }

    /// `classes` must be in rising order.
    pub fn add_list(&mut self, classes: impl IntoIterator<Item = usize>, mut tiers: Vec<Tier>) {
        let start = self.links.len();
        for class in classes {
            self.inward[class].push(self.links.len());
            self.links.push(Link { list: self.lists.len(), class });
        }
        tiers.sort_by(|a, b| b.value.total_cmp(&a.value).then(a.want.cmp(&b.want)));
        let mut list = List { links: start..self.links.len(), tiers };
        list.sum_up();
        self.lists.push(list);
    }

    /// `wants` must be in rising order.
    pub fn remove_wants(&mut self, wants: &[usize]) {
        for list in &mut self.lists {
            list.tiers.retain(|tier| wants.binary_search(&tier.want).is_err());
            list.sum_up();
        }
    }

    pub fn classes_of(&self, list: &List) -> impl Iterator<Item = usize> + use<'_> {
        self.links[list.links.clone()].iter().map(|link| link.class)
    }

    pub fn lists_of(&self, class: usize) -> impl Iterator<Item = usize> {
        self.inward[class].iter().map(|&link| self.links[link].list)
    }

    /// What the jobs would gain if they could buy any number of slots at `prices`.
    pub fn surplus(&self, prices: &[f64]) -> f64 {
        let of = |list: &List| {
            let each = self.classes_of(list).map(|class| self.costs[class] + prices[class]);
            let price = each.fold(list.top_value(), f64::min);
            let jobs = list.jobs_above(price);
            list.worth(jobs) - price * jobs as f64
        };
        self.lists.iter().map(of).sum()
    }

    /// Each class's price, if the lists bid so much for a slot.
    pub fn highest_bids(&self, bid: impl Fn(usize) -> f64) -> Vec<f64> {
        let price = |class| self.lists_of(class).map(&bid).fold(0.0, f64::max) - self.costs[class];
        (0..self.costs.len()).map(|class| price(class).max(0.0)).collect()
    }
}
