//! The counter script, after RAL's: closes more nodes when more multi-core jobs are idle.

use std::time::Duration;

use serde_json::{Value, json};

use super::{drain_best, nearness, partitionable, within};
use crate::sim::engine::{DrainTerms, Pool};
use crate::sim::steer::Steer;
use crate::units::{Size, Time};

const INTERVAL: Duration = Duration::from_secs(300);
/// A node reopens with this much free. The script ignores memory.
const ROOM: Size = Size::new(8, 0, 0);
/// The script's counts are scaled as if they had been chosen for a pool of each of these sizes.
const REFERENCE_POOLS: [usize; 3] = [1200, 600, 300];

#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    /// More idle multi-core jobs than this are a backlog.
    pub idle_over: usize,
    /// More running ones than this are enough to ease off.
    pub running_over: usize,
    /// How many nodes it closes: with no backlog, when easing off, and otherwise.
    pub closes: [usize; 3],
}

impl Counter {
    pub fn grid(nodes: usize) -> Vec<Self> {
        let scaled = |reference: usize| {
            let scale = |count: usize| (count * nodes + reference / 2) / reference;
            let closes = [2, 20, 60].map(|count| scale(count).max(1));
            Self { idle_over: scale(20), running_over: scale(300), closes }
        };
        let mut grid = REFERENCE_POOLS.map(scaled).to_vec();
        grid.dedup();
        grid
    }

    pub fn settings(&self) -> Value {
        json!({
            "idle_over": self.idle_over,
            "running_over": self.running_over,
            "closes": self.closes,
        })
    }

    pub fn label(&self) -> String {
        format!("closes {} to {}", self.closes[0], self.closes[2])
    }
}

impl Steer for Counter {
    fn steer(&mut self, pool: &Pool) -> Option<Time> {
        let mut engine = pool.engine();
        let idle: usize = engine.idle().filter(|it| it.1.cpus.0 > 1).map(|(.., n)| n).sum();
        let claims = engine.nodes.iter().flat_map(|startd| startd.claims());
        let running = claims.filter(|claim| claim.size.cpus.0 > 1).count();
        let most = match (idle > self.idle_over, running > self.running_over) {
            (false, _) => self.closes[0],
            (true, true) => self.closes[1],
            (true, false) => self.closes[2],
        };
        let (mut finished, mut ranked, mut closed) = (Vec::new(), Vec::new(), 0);
        for (node, startd, left, whole) in partitionable(&engine) {
            let wanted = within(ROOM, whole);
            match (wanted.fits_in(left), startd.drain.is_some()) {
                (true, true) => finished.push(node),
                (true, false) => {}
                (false, true) => closed += 1,
                (false, false) => ranked.push((nearness(left, whole, wanted), node)),
            }
        }
        finished.into_iter().for_each(|node| engine.resume(node));
        drain_best(
            &mut engine,
            ranked,
            most.saturating_sub(closed),
            "counter script",
            DrainTerms::default(),
        );
        Some(engine.now + INTERVAL)
    }
}
