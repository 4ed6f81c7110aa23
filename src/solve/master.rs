//! The LP that mixes ways of changing blocks of nodes. Its size does not grow with the pool.
//!
//! Nor does it grow with the queue: tiers far from the margin are lumped together, and a list
//! with many classes is linked only to those that it has used lately or would like to.

use super::demand::{Demand, List};
use super::flow::Flow;
use super::lp::Program;
use super::model::{Model, Pick, Scope};
use super::work::Work;

/// Solves for which a column or a link stays although it is not used.
const PATIENCE: u32 = 5;
const LINK_PATIENCE: u32 = 3;

/// Up to so many links are simply all stated.
const FEW_LINKS: usize = 400;

/// Nodes that the LP changes together.
pub struct Block {
    pub nodes: Vec<usize>,
    pub columns: Vec<Column>,
}

/// One way to change a block. Its nodes that have no pick stay.
pub struct Column {
    /// In the order of the nodes.
    pub picks: Vec<(usize, Pick)>,
    /// In the last solution.
    pub weight: f64,
    shifts: Vec<(usize, i64)>,
    cost: f64,
    idle: u32,
}

impl Block {
    /// Returns whether the column is new.
    pub fn add(&mut self, model: &Model, mut picks: Vec<(usize, Pick)>) -> bool {
        if picks.is_empty() {
            return false;
        }
        let mut by_class = vec![0; model.demand.costs.len()];
        picks.sort_unstable_by_key(|pick| pick.0);
        for (class, by) in picks.iter().flat_map(|(node, pick)| model.shifts(*node, pick)) {
            by_class[class] += by;
        }
        let shifts: Vec<_> =
            by_class.into_iter().enumerate().filter(|shift| shift.1 != 0).collect();
        let cost = picks.iter().map(|pick| pick.1.change.cost).sum();
        let same = |old: &Column| {
            old.shifts == shifts && old.cost <= cost && old.picks.len() <= picks.len()
        };
        let new = !self.columns.iter().any(same);
        self.columns.extend(new.then_some(Column { picks, weight: 0.0, shifts, cost, idle: 0 }));
        new
    }
}

pub struct Master<'a> {
    model: &'a Model,
    pub scope: Scope,
    pub blocks: Vec<Block>,
    /// For each list, the jobs served in the last solution.
    served: Vec<f64>,
    /// For each link, the solves that it has left in the LP.
    leases: Vec<u32>,
}

pub struct Mix {
    pub objective: f64,
    pub prices: Vec<f64>,
}

impl<'a> Master<'a> {
    /// `flow` and `prices` are a first guess at the solution.
    pub fn new(
        model: &'a Model,
        scope: Scope,
        blocks: Vec<Block>,
        flow: &Flow,
        prices: &[f64],
    ) -> Self {
        let served = flow.served.iter().map(|&jobs| jobs as f64).collect();
        let leases = flow.along.iter().map(|&jobs| if jobs > 0 { LINK_PATIENCE } else { 0 });
        let mut master = Self { model, scope, blocks, served, leases: leases.collect() };
        master.link_cheapest(prices);
        master
    }

    pub fn solve(&mut self, work: &mut Work) -> Option<Mix> {
        let demand = &self.model.demand;
        let mut program = Program::default();
        let lumps = |list: usize| lump(&demand.lists[list], self.served[list], demand.lists.len());
        let stated = state_demand(&mut program, demand, &self.scope, lumps, |l| self.leases[l] > 0);
        let budget = program.row(self.scope.budget as f64);
        let mut columns = Vec::new();
        for block in self.blocks.iter().filter(|block| !block.columns.is_empty()) {
            let once = program.row(1.0);
            for column in &block.columns {
                let at = program.column(-column.cost, f64::INFINITY);
                program.put(once, at, 1.0);
                program.put(budget, at, column.picks.len() as f64);
                column.shifts.iter().for_each(|&(class, by)| program.put(class, at, -by as f64));
                columns.push(at);
            }
        }
        let answer = program.relax(work)?;

        let all = self.blocks.iter_mut().flat_map(|block| &mut block.columns);
        for (column, at) in all.zip(columns) {
            column.weight = answer.levels[at];
            column.idle = if column.weight > 0.0 { 0 } else { column.idle + 1 };
        }
        self.blocks.iter_mut().for_each(|block| block.columns.retain(|c| c.idle <= PATIENCE));
        self.served.fill(0.0);
        let mut bids: Vec<f64> = demand.lists.iter().map(List::top_value).collect();
        for (at, column) in stated {
            let (link, jobs) = (demand.links[at], answer.levels[column]);
            self.served[link.list] += jobs;
            self.leases[at] = if jobs > 0.0 { LINK_PATIENCE } else { self.leases[at] - 1 };
            bids[link.list] =
                bids[link.list].min(demand.costs[link.class] + answer.duals[link.class]);
        }
        self.link_cheapest(&answer.duals);
        self.link_best_flow(work);
        let prices = demand.highest_bids(|list| bids[list]);
        Some(Mix { objective: answer.objective - self.scope.cost, prices })
    }

    /// Links what the jobs would use of the LP's supply if every link were stated.
    fn link_best_flow(&mut self, work: &mut Work) {
        let demand = &self.model.demand;
        if demand.links.len() <= FEW_LINKS {
            return;
        }
        let mut supply: Vec<f64> = self.scope.supply.iter().map(|&slots| slots as f64).collect();
        for column in self.blocks.iter().flat_map(|block| &block.columns) {
            column
                .shifts
                .iter()
                .for_each(|&(class, by)| supply[class] += column.weight * by as f64);
        }
        let flow = Flow::best(demand, supply.iter().map(|slots| slots.round() as u64).collect());
        work.spend(20 * demand.links.len() as u64);
        let used = self.leases.iter_mut().zip(flow.along).filter(|link| link.1 > 0);
        used.for_each(|(lease, _)| *lease = (*lease).max(1));
    }

    fn link_cheapest(&mut self, prices: &[f64]) {
        let demand = &self.model.demand;
        if demand.links.len() <= FEW_LINKS {
            return self.leases.fill(LINK_PATIENCE);
        }
        let each = (FEW_LINKS / demand.lists.len()).max(2);
        for (at, list) in demand.lists.iter().enumerate() {
            let price = |&link: &usize| {
                let class = demand.links[link].class;
                demand.costs[class] + prices[class]
            };
            // Each list starts elsewhere, so that ties do not send them all to one class.
            let mut links: Vec<usize> = list.links.clone().collect();
            links.rotate_left(at % list.links.len());
            links.sort_by(|a, b| price(a).total_cmp(&price(b)));
            links.iter().take(each).for_each(|&link| self.leases[link] = LINK_PATIENCE);
        }
    }
}

/// The numbers of jobs at which a list is cut into lumps: at each tier near `served`, and at ever
/// wider steps away from it. A lump is valued at its mean, so the LP never overrates a solution.
fn lump(list: &List, served: f64, lists: usize) -> Vec<u64> {
    let growth = if lists <= 30 { 2 } else { 4 };
    let margin = list.tiers.partition_point(|tier| (tier.end as f64) < served);
    let cut = |&(at, _): &(usize, _)| {
        let away = if at < margin { margin - at } else { at - margin + 1 };
        list.tiers.len() <= 6
            || at + 1 == list.tiers.len()
            || usize::pow(growth, away.ilog(growth)) == away
    };
    list.tiers.iter().enumerate().filter(cut).map(|(_, tier)| tier.end).collect()
}

/// States the jobs and their use of slots in an empty program, whose first rows are then the classes.
/// Returns each link that was stated, with its column.
pub fn state_demand(
    program: &mut Program,
    demand: &Demand,
    scope: &Scope,
    lumps: impl Fn(usize) -> Vec<u64>,
    linked: impl Fn(usize) -> bool,
) -> Vec<(usize, usize)> {
    for &slots in &scope.supply {
        program.row(slots as f64);
    }
    let mut stated = Vec::new();
    for (at, list) in demand.lists.iter().enumerate() {
        let row = program.row(0.0);
        let mut start = 0;
        for end in lumps(at) {
            let jobs = (end - start) as f64;
            let column = program.column((list.worth(end) - list.worth(start)) / jobs, jobs);
            program.put(row, column, 1.0);
            start = end;
        }
        for link in list.links.clone().filter(|&link| linked(link)) {
            let class = demand.links[link].class;
            let column = program.column(-demand.costs[class], f64::INFINITY);
            program.put(row, column, -1.0);
            program.put(class, column, 1.0);
            stated.push((link, column));
        }
    }
    stated
}
