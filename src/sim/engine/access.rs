//! The simulated pool as a controller sees it: no true run time, and no job still to come.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;

use super::startd::{Claim, Phase, Startd};
use super::{Engine, Event};
use crate::condor::read::Accounting;
use crate::pool::{
    Act, Command, Drain, Enrolment, Format, Mode, Node, Observe, PoolError, RunningJob, Setting,
    Slot, SlotKind, SlotState, Snapshot, Terms,
};
use crate::units::NodeName;

/// An engine behind the two traits. Its calls take no simulated time and are ready at once.
#[derive(Debug)]
pub struct Pool(RefCell<Engine>);

impl Pool {
    pub fn new(engine: Engine) -> Self {
        Self(RefCell::new(engine))
    }

    pub fn engine(&self) -> RefMut<'_, Engine> {
        self.0.borrow_mut()
    }
}

impl Observe for Pool {
    async fn observe(&self) -> Result<Snapshot, PoolError> {
        Ok(self.engine().snapshot())
    }
}

impl Act for Pool {
    async fn inspect(&self, node: &Node) -> Result<Node, PoolError> {
        let engine = self.engine();
        let startd = &engine.nodes[engine.reach(&node.name)?];
        Ok(Node { started: None, ..engine.describe(startd) })
    }

    async fn send(&self, node: &Node, command: &Command) -> Result<(), PoolError> {
        self.engine().obey(&node.name, command)
    }
}

impl Engine {
    /// What the collector and the schedd would say. A startd that is restarting has no ads.
    pub fn snapshot(&mut self) -> Snapshot {
        let mut nodes = Vec::with_capacity(self.nodes.len());
        for index in 0..self.nodes.len() {
            let startd = &self.nodes[index];
            let node = match &startd.advertised {
                _ if startd.phase == Phase::Down => continue,
                Some(node) if self.now < node.clock + self.timings.update => node.clone(),
                _ => {
                    let node = Arc::new(self.describe(startd));
                    self.nodes[index].advertised.insert(node).clone()
                }
            };
            nodes.push(node);
        }
        let mut snapshot = Snapshot {
            now: self.now,
            nodes,
            classes: self.queue.classes(),
            profiles: self.profiles.clone(),
            ..Snapshot::default()
        };
        Accounting::of_records(&self.accounting_records()).inform(&mut snapshot, &[]);
        snapshot
    }

    /// The node's ads at this moment.
    pub fn describe(&self, startd: &Startd) -> Node {
        let profile = startd.profile;
        let busy = |claim: &Claim, kind| {
            let ask = self.workload.ask(claim.job);
            let running =
                RunningJob { user: ask.user.clone(), request: ask.request, limit: ask.limit };
            let Claim { size, disk, since, opened, .. } = *claim;
            let id = startd.slots[claim.slot].id;
            Slot {
                id,
                kind,
                size,
                disk,
                state: SlotState::Busy(running),
                since,
                entered: opened,
                profile,
                ..Slot::default()
            }
        };
        let unclaimed = match (&startd.drain, startd.phase) {
            (Some(_), _) => SlotState::Other("Drained".into()),
            (None, Phase::Up) => SlotState::Free,
            (None, _) => SlotState::Other("Owner".into()),
        };
        let mut slots = Vec::with_capacity(startd.slots.len().max(startd.claims.len() + 1));
        for (index, slot) in startd.slots.iter().enumerate() {
            let (id, kind, size, disk, since) =
                (slot.id, slot.kind, slot.size, slot.disk, slot.since);
            slots.push(match slot.claim.and_then(|claim| startd.claims[claim].as_ref()) {
                Some(claim) => busy(claim, kind),
                None => Slot {
                    id,
                    kind,
                    size,
                    disk,
                    state: unclaimed.clone(),
                    since,
                    profile,
                    ..Slot::default()
                },
            });
            if kind != SlotKind::Static {
                let carved = startd.claims().filter(|claim| claim.slot == index);
                slots.extend(carved.map(|claim| busy(claim, SlotKind::Dynamic)));
            }
        }
        Node {
            name: startd.machine.name.clone(),
            total: startd.machine.size,
            disk: startd.machine.disk,
            slots,
            ad: startd.ad.clone(),
            clock: self.now,
            heard: Some(self.now),
            started: Some(startd.started),
            enrolment: match startd.enrolled {
                true => Enrolment::Enrolled(startd.gate.clone()),
                false => Enrolment::None,
            },
            drain: startd.drain.clone(),
            dedicated: startd.dedicated.clone(),
            ..Node::default()
        }
    }

    pub fn index_of(&self, name: &NodeName) -> Option<usize> {
        self.nodes.binary_search_by(|startd| startd.machine.name.cmp(name)).ok()
    }

    fn reach(&self, name: &NodeName) -> Result<usize, PoolError> {
        let node = self.index_of(name).filter(|node| self.nodes[*node].phase != Phase::Down);
        node.ok_or_else(|| PoolError(format!("the startd of {name} does not answer")))
    }

    pub fn obey(&mut self, name: &NodeName, command: &Command) -> Result<(), PoolError> {
        self.counts.commands += 1;
        let node = self.reach(name)?;
        let startd = &mut self.nodes[node];
        let refuse = |why: &str| Err(PoolError(format!("{name} {why}")));
        let renews =
            matches!(command, Command::Publish(it) if is_renewal(it, &startd.gate.setting));
        self.changes += u64::from(!renews);
        let knob_only = startd.gate.format == Format::One;
        match command {
            Command::Publish(_) if !startd.enrolled || knob_only => return refuse("has no gate"),
            Command::Write(_)
                if !startd.enrolled || !(knob_only || startd.gate.mode == Mode::Static) =>
            {
                return refuse("has no knob to set");
            }
            Command::Publish(setting) | Command::Write(setting) if !can_spell(startd, setting) => {
                return refuse("has no such slot or slot type");
            }
            Command::Publish(setting) => {
                startd.publish(setting);
                self.reconfigured(node);
            }
            Command::Write(setting) => {
                let lease = setting.lease.clone().filter(|_| knob_only || setting.is_closed());
                startd.stored = Setting { lease, ..setting.clone() };
            }
            Command::Reconfig => {
                startd.reconfigure();
                self.reconfigured(node);
            }
            Command::Fence if startd.drain.is_some() => return refuse("is already draining"),
            Command::Fence if !startd.is_idle() => return refuse("has a claimed slot"),
            Command::Fence => {
                startd.drain = Some(Drain::Ours);
                self.relist(node);
                self.schedule(self.now + self.timings.update, node, Event::Fallback);
            }
            Command::Unfence if startd.drain != Some(Drain::Ours) => {
                return refuse("is not fenced");
            }
            Command::Unfence => {
                self.unschedule(node, |event| event == Event::Fallback);
                self.resume(node);
            }
            Command::Restart if startd.is_idle() => self.exit(node),
            Command::Restart => {
                startd.phase = Phase::Retiring;
                self.relist(node);
            }
        }
        Ok(())
    }
}

/// Whether the setting names only what the node's file has. Any other cannot be written.
fn can_spell(startd: &Startd, setting: &Setting) -> bool {
    let has_slot = |id: &u32| (1..=startd.slots.len()).contains(&(*id as usize));
    let terms = match setting.lease.as_ref().map(|lease| &lease.terms) {
        Some(Terms::Closed { paused, .. }) => paused.iter().all(has_slot),
        Some(Terms::ReservedRoom(hold)) => has_slot(&hold.room.slot),
        Some(Terms::ReservedSlots(_)) | None => true,
    };
    terms && setting.layout.size(&startd.gate.types).is_some() && setting.open.iter().all(has_slot)
}

fn is_renewal(new: &Setting, old: &Setting) -> bool {
    let leases = new.lease.as_ref().zip(old.lease.as_ref());
    new.open == old.open && leases.is_some_and(|(new, old)| new.terms == old.terms)
}
