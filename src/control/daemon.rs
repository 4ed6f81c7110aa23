//! Runs the controller in real time. Orders are carried out beside the polls and beside each
//! other, so that one slow node delays no other and no lease lapses.

use std::collections::{BTreeSet, VecDeque};
use std::pin::pin;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};

use super::controller::{RESTART_PATIENCE, RESTART_POLL};
use super::{Controller, CycleError, Decision, Order};
use crate::apply::{self, Authority, Outcome, Progress};
use crate::plan::Coverage;
use crate::pool::{Act, Observe};
use crate::units::{NodeName, Time};

/// Each order runs one tool at a time, so this is also the most processes that they start.
const MOST_AT_ONCE: usize = 32;

/// Runs for ever, or with `once`, until one cycle's orders are done. `actor` is `None` in a dry run.
pub async fn run(
    controller: &mut Controller,
    source: &impl Observe,
    actor: Option<&impl Act>,
    once: bool,
    mut publish: impl FnMut(Option<&Decision>),
) -> Result<Vec<(NodeName, Outcome)>, CycleError> {
    let mut running = FuturesUnordered::new();
    let mut queue = VecDeque::<Order>::new();
    let mut busy = BTreeSet::<NodeName>::new();
    let mut outcomes = Vec::new();
    let poll = |after: Duration| async move {
        tokio::time::sleep(after).await;
        source.observe().await
    };
    let mut polling = pin!(poll(Duration::ZERO));
    let mut polls = true;
    loop {
        if let Some((actor, authority)) = actor.zip(controller.authority()) {
            while busy.len() < MOST_AT_ONCE
                && let Some(order) = queue.pop_front()
            {
                if busy.insert(order.node.name.clone()) {
                    running.push(carry_out(actor, order, authority, Duration::ZERO));
                }
            }
        }
        tokio::select! {
            snapshot = &mut polling, if polls => {
                let decision = snapshot.map_err(CycleError::from).and_then(|snapshot| {
                    let enrolled = snapshot.nodes.iter().any(|node| node.gate().is_some());
                    let coverage = if actor.is_some() || enrolled { Coverage::Enrolled } else { Coverage::All };
                    Ok(controller.decide(snapshot, coverage)?)
                });
                match decision {
                    Ok(decision) => {
                        publish(Some(&decision));
                        queue = decision.orders().into_iter().filter(|it| !busy.contains(&it.node.name)).collect();
                    }
                    Err(error) if once => return Err(error),
                    Err(error) => { publish(None); tracing::error!("{error}") }
                }
                polling.set(poll(controller.policy.control.interval));
                polls = !once;
            }
            Some((order, progress, waited)) = running.next() => {
                controller.record(&order, &progress, Time::now());
                tracing::info!(node = %order.node.name, outcome = ?progress.outcome, commands = progress.commands.len());
                let again = controller.is_restarting(&order.node.name) && waited < RESTART_PATIENCE;
                match actor.zip(controller.authority()).filter(|_| again) {
                    Some((actor, authority)) => running.push(carry_out(actor, order, authority, waited + RESTART_POLL)),
                    None => {
                        busy.remove(&order.node.name);
                        if once {
                            outcomes.push((order.node.name.clone(), progress.outcome));
                        }
                    }
                }
            }
            else => return Ok(outcomes),
        }
    }
}

async fn carry_out(
    actor: &impl Act,
    order: Order,
    authority: Authority,
    waited: Duration,
) -> (Order, Progress, Duration) {
    if !waited.is_zero() {
        tokio::time::sleep(RESTART_POLL).await;
    }
    let progress = apply::drive(actor, &order.node, &order.goal, authority).await;
    (order, progress, waited)
}
