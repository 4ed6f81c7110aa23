//! One node's change, as a state machine that can resume from the node's ads alone.
//!
//! [`step::next`] is the machine, and is pure. [`drive`] looks, asks it, sends, and looks again.

mod fixed;
mod goal;
mod overlay;
mod rehearse;
mod step;
#[cfg(test)]
mod tests;

pub use goal::*;
pub use rehearse::rehearse;

use std::time::Duration;

use crate::pool::{Act, Command, ControllerId, Drain, Node, PoolError, Setting};
use step::Step;

/// The longest path is close, arm, fence and restart, each perhaps tried twice, and then an undo.
/// More than that means that the node answers more slowly than its lease runs out.
const MAX_STEPS: usize = 12;

/// `condor_reconfig` returns before the startd has acted, so one look may come too early. After a
/// published setting the first look shows it, and is also what makes an idle startd act on it.
const LOOKS: usize = 3;

/// Who is acting, and on what terms.
#[derive(Clone, Copy, Debug)]
pub struct Authority {
    pub id: ControllerId,
    pub lease: Duration,
    /// Overrides other controllers' leases, as `release` does.
    pub overrule: bool,
    /// If not, a static node that has drained stays closed, and is not fenced.
    pub may_restart: bool,
}

impl Authority {
    pub fn new(id: ControllerId, lease: Duration) -> Self {
        Self { id, lease, overrule: false, may_restart: true }
    }
}

/// Takes the node as far towards the goal as it can go without waiting. `seen` is the node as
/// the collector last told it.
pub async fn drive(pool: &impl Act, seen: &Node, goal: &Goal, authority: Authority) -> Progress {
    let mut drive = Drive { pool, seen, commands: Vec::new(), node: None };
    let outcome = match drive.run(goal, authority).await {
        Ok(outcome) => outcome,
        // A fenced startd that falls silent is doing what it was told.
        Err(_) if drive.node.is_none() && seen.drain == Some(Drain::Ours) => Outcome::Restarting,
        Err(PoolError(cause)) => Outcome::Unreachable(cause),
    };
    Progress { outcome, commands: drive.commands, node: drive.node }
}

struct Drive<'a, A> {
    pool: &'a A,
    seen: &'a Node,
    commands: Vec<Command>,
    node: Option<Node>,
}

impl<A: Act> Drive<'_, A> {
    async fn run(&mut self, goal: &Goal, authority: Authority) -> Result<Outcome, PoolError> {
        let mut node = self.look().await?;
        let reshaped = node.gate().and_then(|gate| gate.setting.reshaped);
        // Once set, the goal is `Open`, and this is what to report on reaching it.
        let mut undoing: Option<Outcome> = None;
        let mut ignored = false;
        let mut refused = false;
        for _ in 0..MAX_STEPS {
            let goal = if undoing.is_some() { &Goal::Open } else { goal };
            match step::next(&node, goal, authority) {
                Step::Done(outcome) => return Ok(undoing.unwrap_or(outcome)),
                Step::Undo(outcome) => undoing = Some(outcome),
                Step::Set(mut setting) => {
                    if matches!(undoing, Some(Outcome::Abandoned(_))) {
                        // No layout changed, so no cooldown begins.
                        setting.reshaped = reshaped;
                    }
                    let before = node.lease().cloned();
                    node = self.set(&node, &setting).await?;
                    // A static node may show the lease that we published, and not its knob's layout.
                    let known = [before.as_ref(), setting.lease.as_ref()];
                    let rival = node.lease().is_some_and(|lease| !known.contains(&Some(lease)));
                    if shows(&node, &setting) || rival {
                        continue;
                    }
                    if ignored {
                        return self.withdraw(&node).await;
                    }
                    ignored = true;
                }
                Step::Fence => {
                    // A refusal is the startd's idle check at work, if the next look shows a job.
                    match self.send(&node, Command::Fence).await {
                        Err(error) if refused => return Err(error),
                        result => refused = result.is_err(),
                    }
                    node = self.look().await?;
                }
                Step::Unfence => {
                    self.send(&node, Command::Unfence).await?;
                    node = self.look().await?;
                }
                Step::Restart => {
                    self.send(&node, Command::Restart).await?;
                    return Ok(Outcome::Restarting);
                }
            }
        }
        Err(PoolError(format!("{} did not settle in {MAX_STEPS} steps", node.name)))
    }

    async fn look(&mut self) -> Result<Node, PoolError> {
        let mut node = self.pool.inspect(self.node.as_ref().unwrap_or(self.seen)).await?;
        node.started = node.started.or(self.seen.started);
        // Whether its RANK preempts depends on the negotiator too.
        node.ranking.preempts = self.seen.ranking.preempts;
        self.node = Some(node.clone());
        Ok(node)
    }

    async fn send(&mut self, node: &Node, command: Command) -> Result<(), PoolError> {
        let result = self.pool.send(node, &command).await;
        self.commands.push(command);
        result
    }

    /// Puts a setting in force, and returns the node as it then is.
    async fn set(&mut self, node: &Node, setting: &Setting) -> Result<Node, PoolError> {
        for command in node.gate().map(|gate| gate.commands(setting)).unwrap_or_default() {
            self.send(node, command).await?;
        }
        for _ in 1..LOOKS {
            let node = self.look().await?;
            if shows(&node, setting) {
                return Ok(node);
            }
        }
        self.look().await
    }

    /// Overwrites a value that the node stored and did not act on, lest it act on it later.
    async fn withdraw(&mut self, node: &Node) -> Result<Outcome, PoolError> {
        if let Some(gate) = node.gate() {
            self.set(node, &step::opened(node, gate)).await?;
        }
        Ok(Outcome::Failed(
            "it took the setting, but its ads do not show it: its file takes the node for \
             smaller than it is, or other config overrides the file"
                .to_owned(),
        ))
    }
}

fn shows(node: &Node, setting: &Setting) -> bool {
    node.gate().is_some_and(|gate| gate.setting == *setting)
}
