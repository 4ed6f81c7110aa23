//! The master LP, which mixes ways of changing blocks of nodes. It does not grow with the pool.
//!
//! Nor does it grow with the queue: segments far from the margin are lumped together, and a curve
//! with many classes has edges only to those that it has used lately or would like to.

use super::flow::Flow;
use super::lp::LinearProgram;
use super::model::{FLOW_STEPS_EACH, Model, Move, Subproblem};
use super::network::{Curve, Network};
use super::work::Work;

/// Solves for which a column or an edge stays although it is not used.
const COLUMN_MAX_AGE: u32 = 5;
const EDGE_MAX_AGE: u32 = 3;

/// Up to so many edges are simply all stated.
const MAX_DENSE_EDGES: usize = 400;

/// With more classes and curves than this, the LP takes seconds to converge.
const MAX_ROWS: usize = 1000;

/// How fast lumps widen away from the margin. With many curves they widen faster, to keep the LP small.
const FINE_GROWTH: usize = 2;
const COARSE_GROWTH: usize = 4;
const MAX_FINE_CURVES: usize = 30;

/// Lumping a curve with so few segments would save next to no columns.
const MAX_UNLUMPED_SEGMENTS: usize = 6;

pub fn fits_lp(model: &Model) -> bool {
    model.network.costs.len() + model.network.curves.len() <= MAX_ROWS
}

/// Nodes that the LP changes together.
pub struct Block {
    pub nodes: Vec<usize>,
    pub columns: Vec<Column>,
}

/// One way to change a block. Its nodes that have no move stay.
pub struct Column {
    /// In the order of the nodes.
    pub moves: Vec<(usize, Move)>,
    /// In the last solution.
    pub weight: f64,
    deltas: Vec<(usize, i64)>,
    cost: f64,
    idle: u32,
}

impl Block {
    /// Returns whether the column is new.
    pub fn add(&mut self, model: &Model, mut moves: Vec<(usize, Move)>) -> bool {
        if moves.is_empty() {
            return false;
        }
        let mut by_class = vec![0; model.network.costs.len()];
        moves.sort_unstable_by_key(|change| change.0);
        for (class, by) in moves.iter().flat_map(|(node, change)| model.deltas(*node, change)) {
            by_class[class] += by;
        }
        let deltas: Vec<_> =
            by_class.into_iter().enumerate().filter(|delta| delta.1 != 0).collect();
        let cost = moves.iter().map(|change| change.1.alternative.cost).sum();
        let same = |old: &Column| {
            old.deltas == deltas && old.cost <= cost && old.moves.len() <= moves.len()
        };
        let new = !self.columns.iter().any(same);
        self.columns.extend(new.then_some(Column { moves, weight: 0.0, deltas, cost, idle: 0 }));
        new
    }
}

pub struct Master<'a> {
    model: &'a Model,
    pub sub: Subproblem,
    pub blocks: Vec<Block>,
    /// For each curve, the jobs served in the last solution.
    served: Vec<f64>,
    /// For each edge, the solves that it has left in the LP.
    lifetimes: Vec<u32>,
}

pub struct MasterSolution {
    pub objective: f64,
    pub prices: Vec<f64>,
}

impl<'a> Master<'a> {
    /// `flow` and `prices` are a first guess at the solution.
    pub fn new(
        model: &'a Model,
        sub: Subproblem,
        blocks: Vec<Block>,
        flow: &Flow,
        prices: &[f64],
    ) -> Self {
        let served = flow.served.iter().map(|&jobs| jobs as f64).collect();
        let lifetimes = flow.along.iter().map(|&jobs| if jobs > 0 { EDGE_MAX_AGE } else { 0 });
        let mut master = Self { model, sub, blocks, served, lifetimes: lifetimes.collect() };
        master.activate_cheapest(prices);
        master
    }

    pub fn solve(&mut self, work: &mut Work) -> Option<MasterSolution> {
        let network = &self.model.network;
        let mut program = LinearProgram::default();
        let lumps =
            |curve: usize| lump(&network.curves[curve], self.served[curve], network.curves.len());
        let stated =
            add_network(&mut program, network, &self.sub, lumps, |edge| self.lifetimes[edge] > 0);
        let budget = program.row(self.sub.budget as f64);
        let mut columns = Vec::new();
        for block in self.blocks.iter().filter(|block| !block.columns.is_empty()) {
            let once = program.row(1.0);
            for column in &block.columns {
                let at = program.column(-column.cost, f64::INFINITY);
                program.put(once, at, 1.0);
                program.put(budget, at, column.moves.len() as f64);
                // `add_network` made the first rows, so a class is also the number of its row.
                column.deltas.iter().for_each(|&(class, by)| program.put(class, at, -by as f64));
                columns.push(at);
            }
        }
        let answer = program.relax(work)?;

        let all = self.blocks.iter_mut().flat_map(|block| &mut block.columns);
        for (column, at) in all.zip(columns) {
            column.weight = answer.levels[at];
            column.idle = if column.weight > 0.0 { 0 } else { column.idle + 1 };
        }
        self.blocks.iter_mut().for_each(|block| block.columns.retain(|c| c.idle <= COLUMN_MAX_AGE));
        self.served.fill(0.0);
        let mut bids: Vec<f64> = network.curves.iter().map(Curve::top_value).collect();
        for (at, column) in stated {
            let (edge, jobs) = (network.edges[at], answer.levels[column]);
            self.served[edge.curve] += jobs;
            self.lifetimes[at] = if jobs > 0.0 { EDGE_MAX_AGE } else { self.lifetimes[at] - 1 };
            bids[edge.curve] =
                bids[edge.curve].min(network.costs[edge.class] + answer.duals[edge.class]);
        }
        self.activate_cheapest(&answer.duals);
        self.activate_best_flow(work);
        let prices = network.highest_bids(|curve| bids[curve]);
        Some(MasterSolution { objective: answer.objective - self.sub.cost, prices })
    }

    /// Activates the edges that the jobs would use of the LP's supply if all were active.
    fn activate_best_flow(&mut self, work: &mut Work) {
        let network = &self.model.network;
        if network.edges.len() <= MAX_DENSE_EDGES {
            return;
        }
        let mut supply: Vec<f64> = self.sub.supply.iter().map(|&slots| slots as f64).collect();
        for column in self.blocks.iter().flat_map(|block| &block.columns) {
            column
                .deltas
                .iter()
                .for_each(|&(class, by)| supply[class] += column.weight * by as f64);
        }
        let flow = Flow::best(network, supply.iter().map(|slots| slots.round() as u64).collect());
        work.spend(FLOW_STEPS_EACH * network.edges.len() as u64);
        let used = self.lifetimes.iter_mut().zip(flow.along).filter(|edge| edge.1 > 0);
        used.for_each(|(lifetime, _)| *lifetime = (*lifetime).max(1));
    }

    /// Activates each curve's cheapest edges at these prices.
    fn activate_cheapest(&mut self, prices: &[f64]) {
        let network = &self.model.network;
        if network.edges.len() <= MAX_DENSE_EDGES {
            return self.lifetimes.fill(EDGE_MAX_AGE);
        }
        let each = (MAX_DENSE_EDGES / network.curves.len()).max(2);
        for (at, curve) in network.curves.iter().enumerate() {
            let price = |&edge: &usize| {
                let class = network.edges[edge].class;
                network.costs[class] + prices[class]
            };
            // Each curve starts elsewhere, so that ties do not send them all to one class.
            let mut edges: Vec<usize> = curve.edges.clone().collect();
            edges.rotate_left(at % curve.edges.len());
            edges.sort_by(|a, b| price(a).total_cmp(&price(b)));
            edges.iter().take(each).for_each(|&edge| self.lifetimes[edge] = EDGE_MAX_AGE);
        }
    }
}

/// The numbers of jobs at which a curve is cut into lumps: at each segment near `served`, and at ever
/// wider steps away from it. A lump is valued at its mean, so the LP never overrates a solution.
fn lump(curve: &Curve, served: f64, curves: usize) -> Vec<u64> {
    let growth = if curves <= MAX_FINE_CURVES { FINE_GROWTH } else { COARSE_GROWTH };
    let margin = curve.segments.partition_point(|segment| (segment.end as f64) < served);
    let cut = |&(at, _): &(usize, _)| {
        let away = if at < margin { margin - at } else { at - margin + 1 };
        curve.segments.len() <= MAX_UNLUMPED_SEGMENTS
            || at + 1 == curve.segments.len()
            || usize::pow(growth, away.ilog(growth)) == away
    };
    curve.segments.iter().enumerate().filter(cut).map(|(_, segment)| segment.end).collect()
}

/// States the jobs and their use of slots in an empty program, whose first rows are then the classes.
/// Returns each edge that was stated, with its column.
pub fn add_network(
    program: &mut LinearProgram,
    network: &Network,
    sub: &Subproblem,
    lumps: impl Fn(usize) -> Vec<u64>,
    active: impl Fn(usize) -> bool,
) -> Vec<(usize, usize)> {
    for &slots in &sub.supply {
        program.row(slots as f64);
    }
    let mut stated = Vec::new();
    for (at, curve) in network.curves.iter().enumerate() {
        let row = program.row(0.0);
        let mut start = 0;
        for end in lumps(at) {
            let jobs = (end - start) as f64;
            let column = program.column((curve.value(end) - curve.value(start)) / jobs, jobs);
            program.put(row, column, 1.0);
            start = end;
        }
        for edge in curve.edges.clone().filter(|&edge| active(edge)) {
            let class = network.edges[edge].class;
            let column = program.column(-network.costs[class], f64::INFINITY);
            program.put(row, column, -1.0);
            program.put(class, column, 1.0);
            stated.push((edge, column));
        }
    }
    stated
}
