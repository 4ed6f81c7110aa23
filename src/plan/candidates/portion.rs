//! A partitionable node's candidates: room for so many jobs of one size.

use super::program::{Builder, NodeKind};
use super::{CandidateKind, Candidates, Room, is_step};
use crate::diagnose::partitionable_slot;
use crate::estimate::{Forecast, Wait};
use crate::plan::context::Context;
use crate::plan::objective::{ClassDemand, RoomCores};
use crate::plan::tuning::SMALL_PART;
use crate::policy::NodeGroup;
use crate::pool::{Node, Slot};
use crate::units::Size;

pub(super) fn add(
    cx: &Context<'_>,
    node: &Node,
    (index, group): (usize, &NodeGroup),
    builder: &mut Builder<'_>,
    candidates: &mut Candidates,
) {
    let Some((parent, whole)) = partitionable_slot(node).filter(|_| builder.any_entitled) else {
        return;
    };
    let disk = cx.fits.disk(node, parent.disk);
    let slots = vec![(cx.fits.family(node, parent.profile), disk); group.types.len().max(1)];
    let wanted = builder.wanted_of(NodeKind { group: index, total: whole, slots, disk }, group);
    let (jobs, now) = (|| node.dynamic_slots(parent.id), node.time_at(cx.snapshot.now));
    let mut of_all = None;
    for size in wanted.sizes.iter().filter(|it| !it.need.size.fits_in(parent.size)) {
        let (each, class) = (size.need.size, &builder.classes[size.top]);
        let gathers = |slot: &&Slot| is_gathered(cx, class, slot, [each, parent.size, whole]);
        let in_reach: Size = jobs().filter(gathers).map(|slot| slot.size).sum();
        let allowed = size.kind.map_or(u32::MAX, |kind| group.max_of(&group.types[kind].name));
        let most = each.times_in(parent.size + in_reach).min(size.jobs).min(allowed);
        if most == 0 {
            continue;
        }
        let gathered = || Forecast::new(jobs().filter(gathers), &cx.history.runtimes, now);
        let forecast = match jobs().all(|slot| gathers(&slot)) {
            true => &*of_all.get_or_insert_with(gathered),
            false => &gathered(),
        };
        let cores = RoomCores::of(each, parent.size, whole);
        let (mut wait, mut delay, mut before) = (Wait::default(), 0.0, (0, 0.0));
        for slots in (1..=most).filter(|count| is_step(*count) || *count == most) {
            let until = forecast.until(each * slots - parent.size, cores.to_come());
            if slots == 1 {
                wait = Wait {
                    idle_core_hours: until.idle_core_hours + cores.idle * until.hours,
                    ..until
                };
            } else {
                // Each job starts as soon as its own room is there, so on average half a room is idle.
                wait.idle_core_hours += cores.all / 2.0 * (until.hours - before.1).max(0.0);
            }
            delay += f64::from(slots - before.0) * class.delay_cost(until.hours);
            before = (slots, until.hours);
            let idle_core_hours = wait.idle_core_hours;
            let room = Room { slot_class: size.slot_class, slots, delay, idle_core_hours };
            if !candidates.add_room(cx, class, room, CandidateKind::Reserve { wait }) {
                break;
            }
        }
    }
}

/// Whether a reservation for `each` gains anything from the end of this slot's job. Its parent has
/// `left` free, of `whole`.
fn is_gathered(
    cx: &Context<'_>,
    class: &ClassDemand<'_>,
    slot: &Slot,
    [each, left, whole]: [Size; 3],
) -> bool {
    let lack = each - left;
    if lack == (Size { gpus: lack.gpus, ..Size::ZERO }) {
        // A job that has as many GPUs frees them with no reservation.
        slot.size.gpus < each.gpus
    } else if each.fits_in(slot.size) {
        // So does one that is as large. But its submitter may keep it from being split up.
        class.is_contested && slot.running().is_some_and(|it| it.user == cx.class(class.class).user)
    } else {
        // A blocked class has no other way to start.
        cx.is_blocked(class.class) || slot.size.share_of(whole) <= SMALL_PART * each.share_of(whole)
    }
}
