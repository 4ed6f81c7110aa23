//! Improves a plan one node at a time, and settles ties.

use rustc_hash::FxHashMap;

use super::flow::Flow;
use super::market::{Market, Reach};
use super::model::{Change, EPSILON, Model, Pick, Plan, changed};
use super::moves::{Mover, Order};
use super::work::Work;

/// A plan, with the best use of its slots.
#[derive(Clone)]
pub struct Scored {
    pub plan: Plan,
    pub flow: Flow,
    pub objective: f64,
}

impl Scored {
    pub fn new(model: &Model, plan: Plan) -> Self {
        let flow = Flow::best(&model.demand, model.around(&plan, Vec::new()).supply);
        Self::with_flow(model, plan, flow)
    }

    fn with_flow(model: &Model, plan: Plan, flow: Flow) -> Self {
        let cost: f64 = plan.iter().flatten().map(|pick| pick.change.cost).sum();
        Self { objective: flow.value(&model.demand) - cost, plan, flow }
    }

    /// Ties go to fewer changes, then to lower nodes.
    pub fn beats(&self, other: &Self) -> bool {
        let lead = self.objective - other.objective;
        if lead.abs() > EPSILON + 1e-13 * other.objective.abs() {
            return lead > 0.0;
        }
        let stays = |plan: &Plan| plan.iter().map(Option::is_none).collect::<Vec<_>>();
        (changed(&self.plan), stays(&self.plan)) < (changed(&other.plan), stays(&other.plan))
    }
}

/// Spends what is left of the budget, and trades each change for the best other that it can find,
/// looking at `breadth` nodes for each. Only the nodes `among` are touched. Ends when nothing
/// improves, or after `steps` of work.
pub fn improve(
    model: &Model,
    start: Scored,
    among: &[usize],
    breadth: usize,
    work: &mut Work,
    steps: u64,
) -> Scored {
    let Scored { mut plan, flow, .. } = start;
    let mut mover = Mover::new(model, Market::new(&model.demand, flow, Reach::Chains));
    let mut spare = model.budget - changed(&plan);
    let mut improved = true;
    while std::mem::take(&mut improved) {
        while spare > 0 && mover.steps() < steps && work.in_time() {
            let Some((_, node, pick)) = best_move(model, &mut mover, &plan, among, None, breadth)
            else {
                break;
            };
            mover.take(node, &pick);
            (plan[node], spare) = (Some(pick), spare - 1);
        }
        let prices = mover.market.flow.high_prices(&model.demand);
        let weakest = gains(model, &plan, among.iter().copied(), &prices);
        for (node, _) in weakest {
            if mover.steps() >= steps || !work.in_time() {
                break;
            }
            let Some(old) = plan[node].take() else { continue };
            mover.market.commit();
            let had = mover.undo(node, &old);
            match best_move(model, &mut mover, &plan, among, Some((node, had)), breadth) {
                Some((_, other, pick)) => {
                    mover.take(other, &pick);
                    (plan[other], improved) = (Some(pick), true);
                }
                None if had <= EPSILON => (spare, improved) = (spare + 1, true),
                None => {
                    mover.market.roll_back(0);
                    plan[node] = Some(old);
                }
            }
        }
    }
    work.spend(mover.steps());
    Scored::with_flow(model, plan, mover.market.flow)
}

/// The best change found among unchanged nodes that beats `rival`: a node and its gain.
fn best_move(
    model: &Model,
    mover: &mut Mover<'_>,
    plan: &Plan,
    among: &[usize],
    rival: Option<(usize, f64)>,
    breadth: usize,
) -> Option<(f64, usize, Pick)> {
    let prices = mover.market.flow.low_prices(&model.demand);
    mover.reprice(|_, class| (prices[class], u32::MAX));
    let unchanged = among.iter().copied().filter(|&node| plan[node].is_none());
    let mut leads = mover.leads(unchanged);
    leads.sort_unstable_by(|a, b| b.cmp(a));
    let own = leads.iter().skip(breadth).filter(|lead| rival.is_some_and(|r| r.0 == lead.node));
    let (mut holder, mut bar) = rival.unwrap_or((0, 0.0));
    let mut best = None;
    for lead in leads.iter().take(breadth).chain(own) {
        let wins =
            |gain: f64| gain > bar + EPSILON || (gain >= bar - EPSILON / 8.0 && lead.node < holder);
        if wins(lead.gain)
            && let Some((gain, pick)) =
                mover.best(lead.node, &[Order::Knapsack, Order::Density], breadth)
            && wins(gain)
        {
            (holder, bar, best) = (lead.node, gain, Some((gain, lead.node, pick)));
        }
    }
    best
}

/// Those of `nodes` that change, the one that gains least at `prices` first.
fn gains(
    model: &Model,
    plan: &Plan,
    nodes: impl Iterator<Item = usize>,
    prices: &[f64],
) -> Vec<(usize, f64)> {
    let gain = |node: usize| Some((node, model.gain(node, plan[node].as_ref()?, prices)));
    let mut gains: Vec<_> = nodes.filter_map(gain).collect();
    gains.sort_unstable_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)));
    gains
}

/// Undoes every change that does not raise the objective, and moves each of the rest to the
/// cheapest and lowest node that is like its own.
pub fn tidy(model: &Model, start: Scored, work: &mut Work) -> Scored {
    let Scored { mut plan, flow, .. } = start;
    let mut mover = Mover::new(model, Market::new(&model.demand, flow, Reach::Chains));
    let mut undone = true;
    while std::mem::take(&mut undone) {
        // A change gains at least what the prices say, so most need no trial.
        let prices = mover.market.flow.high_prices(&model.demand);
        let mut doubtful = gains(model, &plan, 0..plan.len(), &prices);
        doubtful.retain(|&(_, gain)| gain <= EPSILON);
        for (node, _) in doubtful.into_iter().take_while(|_| work.in_time()) {
            let Some(pick) = &plan[node] else { continue };
            mover.market.commit();
            if mover.undo(node, pick) > EPSILON {
                mover.market.roll_back(0);
            } else {
                (plan[node], undone) = (None, true);
            }
        }
    }
    while move_to_like_nodes(model, &mut plan) {}
    Scored::with_flow(model, plan, mover.market.flow)
}

/// Returns whether anything moved. The supply stays the same.
fn move_to_like_nodes(model: &Model, plan: &mut Plan) -> bool {
    let order = |a: &(usize, Change), b: &(usize, Change)| {
        a.1.cost.total_cmp(&b.1.cost).then(a.0.cmp(&b.0))
    };
    let key = |node: usize, change: &Change| (model.nodes[node].stay, change.pattern);
    let picks = plan.iter().enumerate();
    let mut taken: Vec<_> =
        picks.filter_map(|(node, p)| Some((node, p.as_ref()?.change))).collect();
    let mut free: FxHashMap<_, Vec<_>> =
        taken.iter().map(|(node, change)| (key(*node, change), Vec::new())).collect();
    for node in (0..plan.len()).filter(|&node| plan[node].is_none()) {
        for change in &model.nodes[node].changes {
            free.entry(key(node, change)).and_modify(|like| like.push((node, *change)));
        }
    }
    free.values_mut().for_each(|like| like.sort_unstable_by(|a, b| order(b, a)));
    taken.sort_unstable_by(|a, b| order(b, a));
    let mut moved = false;
    for old in taken {
        let Some(like) = free.get_mut(&key(old.0, &old.1)) else { continue };
        while like.pop_if(|new| plan[new.0].is_some()).is_some() {}
        if let Some((node, change)) = like.pop_if(|new| order(new, &old).is_lt()) {
            plan[node] = plan[old.0].take().map(|pick| Pick { change, ..pick });
            moved = true;
        }
    }
    moved
}
