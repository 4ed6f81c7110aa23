//! Plans by taking the node that gains most, again and again, and never going back.

use std::collections::BinaryHeap;

use super::flow::Flow;
use super::market::{Market, Reach};
use super::model::{EPSILON, Model, Pick, Plan};
use super::moves::{Lead, Mover, Order};

const ORDERS: [Order; 4] = [Order::Density, Order::Value, Order::PerCore, Order::PerMegabyte];

/// How often the prices that rank the nodes are renewed, at most. Renewing them after each change
/// would take time in the square of the pool's size.
const RANKINGS: usize = 12;

/// How many candidates of a node are tried.
const TRIES: usize = 3;

/// One plan for each order. `unchanged` is the best flow when no node changes.
pub fn plans<'a>(model: &'a Model, unchanged: Flow) -> impl Iterator<Item = Plan> + 'a {
    let mut mover = Mover::new(model, Market::new(&model.demand, unchanged, Reach::Direct));
    reprice(model, &mut mover);
    let leads = mover.leads(0..model.nodes.len());
    let queue: BinaryHeap<_> = leads.into_iter().map(|lead| (lead, 0)).collect();
    // With nothing to pack, the orders are all alike.
    let orders = if model.patterns.iter().any(|pattern| pattern.pieces.len() > 1) { 4 } else { 1 };
    ORDERS.into_iter().take(orders).map(move |order| {
        mover.market.roll_back(0);
        Run { model, mover: &mut mover, order, queue: queue.clone(), ranking: 0 }.plan()
    })
}

/// Returns whether any job is left that a slot could serve.
fn reprice(model: &Model, mover: &mut Mover<'_>) -> bool {
    let demand = &model.demand;
    mover.reprice(|market, class| {
        let waiting = |list: usize| demand.lists[list].jobs() - market.flow.served[list];
        let takers = u32::try_from(demand.lists_of(class).map(waiting).sum::<u64>());
        (market.margin(class).map_or(0.0, |margin| margin.0), takers.unwrap_or(u32::MAX))
    })
}

struct Run<'a, 'b> {
    model: &'a Model,
    mover: &'b mut Mover<'a>,
    order: Order,
    /// Each lead has the ranking that it dates from. Gains fall, so an old one is still a ceiling.
    queue: BinaryHeap<(Lead, usize)>,
    ranking: usize,
}

impl Run<'_, '_> {
    fn plan(mut self) -> Plan {
        let mut plan = self.model.no_change();
        let batch = self.model.budget.div_ceil(RANKINGS);
        for taken in 0..self.model.budget {
            if taken % batch == 0 {
                self.ranking = taken / batch;
                if !reprice(self.model, self.mover) {
                    break;
                }
            }
            let Some((lead, pick)) = self.best_of(if batch == 1 { 3 } else { 1 }) else { break };
            self.mover.take(lead.node, &pick);
            plan[lead.node] = Some(pick);
        }
        plan
    }

    /// Guesses run high, so up to `looks` nodes that really gain are compared.
    fn best_of(&mut self, mut looks: usize) -> Option<(Lead, Pick)> {
        let mut best: Option<(Lead, Pick)> = None;
        while let Some(&(lead, ranking)) = self.queue.peek() {
            if looks == 0 || best.as_ref().is_some_and(|best| best.0 > lead) {
                break;
            }
            self.queue.pop();
            if ranking < self.ranking {
                let gain = lead.gain.min(self.mover.guess_gain(lead.node));
                self.queue
                    .extend((gain > EPSILON).then_some((Lead { gain, ..lead }, self.ranking)));
            } else if let Some((gain, pick)) = self.mover.best(lead.node, &[self.order], TRIES) {
                looks -= 1;
                let lead = Lead { gain, ..lead };
                let beaten = match &best {
                    Some((leader, _)) if *leader > lead => Some(lead),
                    _ => best.replace((lead, pick)).map(|old| old.0),
                };
                self.queue.extend(beaten.map(|lead| (lead, ranking)));
            }
        }
        best
    }
}
