//! A node as bars of its slots, now and as planned: one bar for cores, one for memory, one for GPUs.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::apply::Goal;
use crate::pool::{Mode, Node, Reservation, Restrictions, SlotType, Use, parts};
use crate::units::{Size, Time};

/// Slots narrower than this share of the bar are drawn as one, which also bounds a bar's size.
const NARROWEST: f64 = 0.015;
/// The share of a bar that one letter of a label takes.
const LETTER: f64 = 0.017;

/// How many slots there are of each use and size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slots(BTreeMap<(Use, Size), u32>);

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
        if count > 0 && size != Size::ZERO {
            *self.0.entry((usage, size)).or_default() += count;
        }
    }

    pub fn draw(&self, total: Size, types: &[SlotType]) -> Markup {
        let whole = total.max_each(self.0.iter().map(|((_, size), count)| *size * *count).sum());
        let name = |size: Size| {
            types.iter().find(|it| it.size == size).map_or(short(size), |it| it.name.to_string())
        };
        let each = self
            .0
            .iter()
            .map(|((usage, size), count)| format!("{count} {} {}", name(*size), usage.name()));
        let summary = Vec::from_iter(each).join(", ");
        let lanes = ["cores", "memory", "GPUs"].into_iter().zip(whole.amounts()).enumerate();
        html! {
            div.lanes role="img" aria-label=(summary) {
                @for (resource, (title, all)) in lanes.filter(|(_, (_, all))| *all > 0) {
                    small { (title) }
                    (bar(&self.blocks(resource, all), title))
                }
            }
        }
    }

    /// For one of [`Size::amounts`], of which the node has `all`.
    fn blocks(&self, resource: usize, all: u64) -> Vec<Block> {
        let amount = |size: Size| match resource {
            0 => size.cpus.0.to_string(),
            1 => gigabytes(size),
            _ => size.gpus.0.to_string(),
        };
        let mut blocks = Vec::new();
        for (&(usage, size), &count) in self.0.iter().filter(|it| it.0.1.amounts()[resource] > 0) {
            let (width, label) = (size.amounts()[resource] as f64 / all as f64, amount(size));
            let title = format!("{count} {} of {size}", usage.name());
            if has_room(width, &label) {
                let block = Block { usage, width, slots: 1, label, title };
                blocks.extend(std::iter::repeat_n(block, count as usize));
            } else {
                let slots = if width < NARROWEST { 1 } else { count };
                let (width, label) = (width * f64::from(count), format!("{count} × {label}"));
                blocks.push(Block { usage, width, slots, label, title });
            }
        }
        blocks
    }
}

fn gigabytes(size: Size) -> String {
    match size.memory.0 {
        megabytes @ ..1024 => format!("{megabytes} MB"),
        megabytes => format!("{} GB", (megabytes as f64 / 102.4).round() / 10.0),
    }
}

fn short(size: Size) -> String {
    format!("of {} and {}", size.cpus, gigabytes(size))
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

pub fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// SVG, since its sizes are attributes, and the page allows no inline style.
fn bar(blocks: &[Block], summary: &str) -> Markup {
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
