//! Keeps what reservations may idle at once under `max_idle_cores` and `max_idle_gpus`.
//!
//! Gathered room cannot be given up in part, so each is charged from its start with the most that
//! it will keep idle: one job's room in a partitionable slot, and the whole of a node that drains.

use super::context::Context;
use super::model::Planned;
use super::nodes::NodeState;
use super::objective::RoomCores;
use super::reason::HeldBack;
use crate::apply::Goal;
use crate::policy::Ceiling;
use crate::pool::{Node, Portion, SlotKind, Terms};
use crate::resources::Resources;
use crate::units::Size;

#[derive(Clone, Copy, Default)]
pub(super) struct Idle {
    cores: f64,
    gpus: f64,
}

impl Idle {
    /// Room for `each` in a slot that has `whole`. Where it asks for no GPU, the cores and memory
    /// that it gathers can still strand its share of them.
    pub fn of_room(each: &Resources, whole: &Resources) -> Self {
        let cores = RoomCores::of(each, Size::ZERO, whole).all;
        let share = cores / f64::from(whole.size.cpus.0.max(1));
        Self { cores: cores.ceil(), gpus: (share * f64::from(whole.size.gpus.0) - 1e-9).ceil() }
    }

    pub fn of_drain(node: &Node) -> Self {
        Self { cores: f64::from(node.total.cpus.0), gpus: f64::from(node.total.gpus.0) }
    }

    fn of_portion(node: &Node, room: &Portion) -> Self {
        let mut slots = node.slots.iter().filter(|it| it.id == room.slot);
        slots.find(|it| matches!(it.kind, SlotKind::Partitionable { .. })).map_or(
            Self::default(),
            |slot| {
                let (_, empty) = slot.now_and_empty(node.dynamic_slots(slot.id));
                Self::of_room(&room.each, &empty.usable(room.unfit()))
            },
        )
    }

    pub fn of_goal(node: &Node, goal: &Goal) -> Self {
        match goal {
            Goal::Reserve(it) => Self::of_portion(node, &it.room),
            Goal::Layout { wait: true, .. } => Self::of_drain(node),
            Goal::Layout { wait: false, .. } | Goal::Open => Self::default(),
        }
    }
}

/// How much more may stand idle.
#[derive(Clone, Copy)]
pub(super) struct Headroom(Idle);

impl Headroom {
    /// After the changes in flight.
    pub fn of(cx: &Context<'_>, nodes: &[NodeState<'_>]) -> Self {
        let (cores, gpus) = (cx.control.max_idle_cores, cx.control.max_idle_gpus);
        let pool: Size = nodes.iter().map(|it| it.node.total).sum();
        let most = |ceiling: Option<Ceiling>, all| ceiling.map_or(f64::INFINITY, |it| it.of(all));
        let mut left = Idle { cores: most(cores, pool.cpus.0), gpus: most(gpus, pool.gpus.0) };
        let changing = nodes.iter().filter(|it| it.committed.changing && cores.or(gpus).is_some());
        for NodeState { node, .. } in changing {
            let idle = match node.lease().map(|it| &it.terms) {
                Some(Terms::ReservedRoom(it)) => Idle::of_portion(node, &it.room),
                _ => Idle::of_drain(node),
            };
            left = Idle { cores: left.cores - idle.cores, gpus: left.gpus - idle.gpus };
        }
        Self(left)
    }

    pub fn check(self, idle: Idle) -> Result<(), HeldBack> {
        match (idle.cores > self.0.cores.max(0.0), idle.gpus > self.0.gpus.max(0.0)) {
            (true, _) => Err(HeldBack::IdleCeiling("max_idle_cores")),
            (_, true) => Err(HeldBack::IdleCeiling("max_idle_gpus")),
            _ => Ok(()),
        }
    }

    pub fn take(&mut self, idle: Idle) -> Result<(), HeldBack> {
        self.check(idle)?;
        self.0 = Idle { cores: self.0.cores - idle.cores, gpus: self.0.gpus - idle.gpus };
        Ok(())
    }

    /// The changes that it has room for, those for the jobs that come first before the others, and
    /// the changes that it has not.
    pub fn admit(
        &mut self,
        cx: &Context<'_>,
        mut planned: Vec<Planned>,
    ) -> (Vec<Planned>, Vec<(Planned, HeldBack)>) {
        let place = |it: &Planned| cx.order.first(&it.jobs).map(|class| cx.order.place(class));
        planned.sort_by_cached_key(|it| (place(it), it.change.expected_wait_s));
        let (mut admitted, mut refused) = (Vec::new(), Vec::new());
        for it in planned {
            match self.take(Idle::of_goal(&cx.snapshot.nodes[it.node], &it.change.goal)) {
                Ok(()) => admitted.push(it),
                Err(why) => refused.push((it, why)),
            }
        }
        admitted.sort_by_key(|it| it.node);
        (admitted, refused)
    }
}
