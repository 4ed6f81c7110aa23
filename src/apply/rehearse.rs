//! The commands that a goal would take, found by driving a stand-in that does as it is told.

use std::cell::RefCell;
use std::sync::Arc;

use super::{Authority, Goal, Outcome, drive};
use crate::pool::{
    Act, Command, Drain, Enrolment, Mode, Node, PoolError, Setting, Slot, SlotState,
};

/// What is sent at once, and what is sent when the jobs in the way have ended.
#[derive(Debug, Default)]
pub struct Rehearsal {
    pub now: Vec<Command>,
    pub later: Vec<Command>,
}

pub async fn rehearse(node: &Node, goal: &Goal, authority: Authority) -> Rehearsal {
    let stand_in = StandIn { node: RefCell::new(node.clone()), stored: RefCell::default() };
    let mut rehearsal = Rehearsal::default();
    let mut waited = false;
    // At the most it drains, restarts and opens.
    for _ in 0..3 {
        let progress = drive(&stand_in, node, goal, authority).await;
        if waited { &mut rehearsal.later } else { &mut rehearsal.now }.extend(progress.commands);
        match progress.outcome {
            Outcome::Restarting => {}
            Outcome::Draining => {
                waited = true;
                let slots = &mut stand_in.node.borrow_mut().slots;
                slots.iter_mut().for_each(|slot| slot.state = SlotState::Free);
            }
            _ => break,
        }
    }
    rehearsal
}

struct StandIn {
    node: RefCell<Node>,
    stored: RefCell<Option<Setting>>,
}

impl Act for StandIn {
    async fn inspect(&self, _: &Node) -> Result<Node, PoolError> {
        Ok(self.node.borrow().clone())
    }

    async fn send(&self, _: &Node, command: &Command) -> Result<(), PoolError> {
        let node = &mut *self.node.borrow_mut();
        let Enrolment::Enrolled(gate) = &mut node.enrolment else { return Ok(()) };
        match command {
            Command::Publish(setting) => {
                let gate = Arc::make_mut(gate);
                gate.setting = Setting { layout: gate.setting.layout.clone(), ..setting.clone() };
            }
            Command::Write(setting) => *self.stored.borrow_mut() = Some(setting.clone()),
            Command::Reconfig => {
                if let Some(setting) = self.stored.take() {
                    Arc::make_mut(gate).setting = setting;
                }
            }
            Command::Fence => node.drain = Some(Drain::Ours),
            Command::Unfence => node.drain = None,
            Command::Restart if gate.mode == Mode::Static => {
                let of_type = |kind: &crate::pool::SlotType| {
                    std::iter::repeat_n(kind.size, gate.setting.layout.count(&kind.name) as usize)
                };
                let sizes = gate.types.iter().flat_map(of_type).zip(1..);
                node.slots = sizes.map(|(size, id)| Slot { id, size, ..Slot::default() }).collect();
                node.drain = None;
            }
            Command::Restart => {}
        }
        Ok(())
    }
}
