//! A node as a bar of its slots, now and as planned.
//!
//! A slot's width is the mean of its shares of the node's cores and of its memory.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::apply::Goal;
use crate::pool::{Admission, Mode, Node, Pass, Reservation, Restrictions, SlotState, SlotType};
use crate::units::{Size, Time};

/// Slots narrower than this share of the bar are drawn as one, which also bounds a bar's size.
const NARROWEST: f64 = 0.015;
/// The share of a bar that one letter of a label takes.
const LETTER: f64 = 0.017;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Busy,
    /// Idle, and kept for the jobs that need it.
    Reserved,
    /// Idle, and taking no job.
    Closed,
    Free,
}

impl Use {
    pub const ALL: [Self; 4] = [Self::Busy, Self::Reserved, Self::Closed, Self::Free];

    pub fn name(self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Reserved => "reserved",
            Self::Closed => "closed",
            Self::Free => "free",
        }
    }
}

/// How many slots there are of each use and size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slots(BTreeMap<(Use, Size), u32>);

/// Calls `each` for every part of the node, under the restrictions that are in force.
pub fn parts(node: &Node, restrictions: &Restrictions, mut each: impl FnMut(Use, Size)) {
    for slot in &node.slots {
        let admission = restrictions.admission(slot.id, slot.kind, slot.size);
        let reserved = admission.passes().iter().rev().find_map(|pass| match pass {
            Pass::Leaves(room, _) => Some(slot.size.min_each(room.size)),
            Pass::OneOf { .. } => Some(slot.size),
            Pass::Favoured { .. } | Pass::Backfills { .. } | Pass::Ranked => None,
        });
        match (&slot.state, admission, reserved) {
            (SlotState::Busy(_), ..) => each(Use::Busy, slot.size),
            // An overlay's other slots are not on the hardware at all.
            _ if !node.is_open(slot) => {}
            (SlotState::Free, Admission::Open, _) => each(Use::Free, slot.size),
            (SlotState::Free, _, Some(reserved)) => {
                each(Use::Reserved, reserved);
                each(Use::Free, slot.size - reserved);
            }
            _ => each(Use::Closed, slot.size),
        }
    }
}

fn is_kept(size: Size, keep: &[Reservation<crate::pool::Slots>], types: &[SlotType]) -> bool {
    types
        .iter()
        .any(|kind| kind.size == size && keep.iter().any(|it| it.room.slot_type == kind.name))
}

impl Slots {
    pub fn of(node: &Node, restrictions: &Restrictions) -> Self {
        let mut slots = Self::default();
        parts(node, restrictions, |usage, size| slots.add(usage, size, 1));
        slots
    }

    /// The node once it has reached the goal, with as many of its jobs as could still be running.
    pub fn planned(node: &Node, mode: Mode, goal: &Goal, types: &[SlotType]) -> Self {
        let (now, mut slots) = (Self::of(node, &Restrictions::default()), Self::default());
        match goal {
            Goal::Open => return now,
            Goal::Layout { to, keep, .. } => {
                let restarts = mode == Mode::Static && node.layout(types) != *to;
                for kind in types {
                    let running = now.0.get(&(Use::Busy, kind.size)).filter(|_| !restarts);
                    let busy = to.count(&kind.name).min(running.copied().unwrap_or(0));
                    let idle =
                        if is_kept(kind.size, keep, types) { Use::Reserved } else { Use::Free };
                    slots.add(Use::Busy, kind.size, busy);
                    slots.add(idle, kind.size, to.count(&kind.name) - busy);
                }
            }
            Goal::Reserve(Reservation { room: reserved, .. }) => {
                let mut room = node.total - reserved.total().size;
                slots.add(Use::Reserved, reserved.each.size, reserved.count);
                for (&(_, size), &count) in
                    now.0.iter().filter(|((usage, _), _)| *usage == Use::Busy)
                {
                    let staying = count.min(size.times_in(room));
                    slots.add(Use::Busy, size, staying);
                    room -= size * staying;
                }
                slots.add(Use::Free, room, 1);
            }
        }
        slots
    }

    fn add(&mut self, usage: Use, size: Size, count: u32) {
        // What is left of a partitionable slot is of no use without both cores and memory.
        let usable = usage != Use::Free || (size.cpus.0 > 0 && size.memory.0 > 0);
        if count > 0 && size != Size::ZERO && usable {
            *self.0.entry((usage, size)).or_default() += count;
        }
    }

    pub fn draw(&self, total: Size, types: &[SlotType]) -> Markup {
        let whole = total.max_each(self.0.iter().map(|((_, size), count)| *size * *count).sum());
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64 / 2.0;
        let mut blocks = Vec::new();
        let mut summary = Vec::new();
        for (&(usage, size), &count) in &self.0 {
            let named =
                types.iter().find(|kind| kind.size == size).map(|kind| kind.name.to_string());
            let label = named.unwrap_or_else(|| short(size));
            let width = share(size.cpus.0.into(), whole.cpus.0.into())
                + share(size.memory.0, whole.memory.0);
            let title = format!("{count} {} of {size}", usage.name());
            summary.push(format!("{count} {label} {}", usage.name()));
            if has_room(width, &label) {
                let block = Block { usage, width, slots: 1, label, title };
                blocks.extend(std::iter::repeat_n(block, count as usize));
            } else {
                let slots = if width < NARROWEST { 1 } else { count };
                let (width, label) = (width * f64::from(count), format!("{count} × {label}"));
                blocks.push(Block { usage, width, slots, label, title });
            }
        }
        bar(&blocks, &summary.join(", "))
    }
}

fn short(size: Size) -> String {
    let memory = match size.memory.0 {
        megabytes @ ..1024 => format!("{megabytes}M"),
        megabytes => format!("{}G", (megabytes as f64 / 102.4).round() / 10.0),
    };
    format!("{}c {memory}", size.cpus.0)
}

/// Cores by use, for many nodes together.
#[derive(Clone, Copy, Debug, Default)]
pub struct CoreUse {
    pub by_use: [u64; Use::ALL.len()],
    pub total: u64,
}

impl CoreUse {
    pub fn add(&mut self, node: &Node, now: Time) {
        self.total += u64::from(node.total.cpus.0);
        parts(node, &node.restrictions(now), |usage, size| {
            self.by_use[usage as usize] += u64::from(size.cpus.0)
        });
    }

    pub fn draw(&self) -> Markup {
        let whole = self.total.max(self.by_use.iter().sum()).max(1) as f64;
        let block = |usage: Use| {
            let (cores, name) = (self.by_use[usage as usize], usage.name());
            let width = cores as f64 / whole;
            let (label, title) =
                (format!("{:.0}% {name}", width * 100.0), format!("{cores} cores {name}"));
            Block { usage, width, slots: 1, label, title }
        };
        let blocks: Vec<_> = Use::ALL.into_iter().map(block).filter(|it| it.width > 0.0).collect();
        bar(&blocks, &blocks.iter().map(|it| it.title.as_str()).collect::<Vec<_>>().join(", "))
    }
}

fn has_room(width: f64, label: &str) -> bool {
    width >= LETTER * (label.chars().count() + 1) as f64
}

/// Like slots under one label.
#[derive(Clone)]
struct Block {
    usage: Use,
    width: f64,
    slots: u32,
    label: String,
    title: String,
}

/// SVG, since its sizes are attributes, and the page allows no inline style.
fn bar(blocks: &[Block], summary: &str) -> Markup {
    let percent = |share: f64| format!("{:.2}%", share * 100.0);
    let lefts =
        blocks.iter().scan(0.0, |left, block| Some(std::mem::replace(left, *left + block.width)));
    html! {
        svg.bar role="img" aria-label=(summary) {
            @for (block, left) in blocks.iter().zip(lefts) {
                g class=(block.usage.name()) {
                    title { (block.title) }
                    @let each = block.width / f64::from(block.slots);
                    @for nth in 0..block.slots {
                        rect x=(percent(left + each * f64::from(nth))) width=(percent(each)) height="100%" {}
                    }
                    @if has_room(block.width, &block.label) {
                        text x=(percent(left + block.width / 2.0)) y="50%" { (block.label) }
                    }
                }
            }
        }
    }
}
