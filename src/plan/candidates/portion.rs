//! A partitionable node's candidates: room for so many jobs of one size.

use std::time::Duration;

use super::program::{Builder, NodeKind};
use super::{CandidateKind, Candidates, Room, is_step};
use crate::diagnose::partitionable_slot;
use crate::estimate::{Forecast, Wait};
use crate::plan::ceiling::Idle;
use crate::plan::context::Context;
use crate::plan::objective::{ClassDemand, RoomCores};
use crate::plan::reason::HeldBack;
use crate::plan::tuning::SMALL_PART;
use crate::policy::NodeGroup;
use crate::pool::{Node, Slot};
use crate::resources::{Offer, Resources};
use crate::units::{Size, seconds};

pub(super) fn add(
    cx: &Context<'_>,
    node: &Node,
    (index, group): (usize, &NodeGroup),
    builder: &mut Builder<'_>,
    candidates: &mut Candidates,
) {
    let Some((parent, _)) = partitionable_slot(node).filter(|_| builder.any_entitled) else {
        return;
    };
    let (jobs, now) = (|| node.dynamic_slots(parent.id), node.time_at(cx.snapshot.now));
    let (free, empty) = parent.now_and_empty(jobs());
    let whole = Offer { has: cx.fits.rounded_down(&empty.has), ..empty };
    let slots = vec![(cx.pool(node, parent), whole.has.beyond_size()); group.types.len().max(1)];
    let wanted =
        builder.wanted_of(NodeKind { group: index, whole, slots, kept_from: Vec::new() }, group);
    let mut of_all = None;
    for size in wanted.sizes.iter().filter(|it| !free.holds(&it.each, it.unfit)) {
        let (each, unfit, class) = (&size.each, size.unfit, &builder.classes[size.top]);
        let (left, whole) = (free.usable(unfit), empty.usable(unfit));
        let lack = each - &left;
        if !node.format().can_gather(&lack, unfit) {
            candidates.passed_over.push((size.slot_class, HeldBack::OldFile(node.name.clone())));
            continue;
        }
        let has = |slot: &Slot| slot.offer().usable(unfit);
        let gathers =
            |slot: &&Slot| is_gathered(cx, class, (slot, &has(slot)), [each, &lack], whole.size);
        let in_reach = &left + &jobs().filter(gathers).map(has).sum();
        let allowed = size.kind.map_or(u32::MAX, |kind| group.max_of(&group.types[kind].name));
        let most = each.times_in(&in_reach).min(size.jobs).min(allowed);
        if most == 0 {
            continue;
        }
        let more = (&(each * most) - &left).beyond_size();
        let gathered =
            || Forecast::of(jobs().filter(gathers), (&more, unfit), &cx.history.runtimes, now);
        let forecast = match more.is_empty() && unfit.is_empty() && jobs().all(|it| gathers(&it)) {
            true => &*of_all.get_or_insert_with(gathered),
            false => &gathered(),
        };
        let cores = RoomCores::of(each, parent.size, &whole);
        let (mut wait, mut delay, mut before) = (Wait::default(), 0.0, (0, 0.0));
        for slots in (1..=most).filter(|count| is_step(*count) || *count == most) {
            let until = forecast.until(&(each * slots) - &left, cores.to_come());
            let ready = cx.snapshot.now + Duration::from_secs(seconds(until.hours));
            if !cx.fits.still_starts(class.class, parent.profile, &empty, ready) {
                let why = HeldBack::ClosesTooSoon(node.name.clone());
                candidates.passed_over.push((size.slot_class, why));
                break;
            }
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
            let idle = Idle::of_room(each, &whole);
            let room = Room { slot_class: size.slot_class, slots, delay, idle_core_hours, idle };
            if !candidates.add_room(cx, class, room, CandidateKind::Reserve { wait }) {
                break;
            }
        }
    }
}

/// Whether a reservation for `each` gains anything from the end of the job in a slot that `has` so
/// much. Its parent has `whole` in all, and is short of `lack`.
fn is_gathered(
    cx: &Context<'_>,
    class: &ClassDemand<'_>,
    (slot, has): (&Slot, &Resources),
    [each, lack]: [&Resources; 2],
    whole: Size,
) -> bool {
    if (lack.size.cpus.0, lack.size.memory.0, lack.disk.0) == (0, 0, 0) {
        // A job that has as many GPUs and custom resources frees them with no reservation.
        !each.special().fits_in(has)
    } else if class.is_overtaken {
        // Whatever that job frees would go to one that comes later.
        true
    } else if each.with_disk(lack.disk).fits_in(has) {
        // So does one that is as large. But its submitter may keep it from being split up.
        class.is_contested && slot.running().is_some_and(|it| it.user == cx.class(class.class).user)
    } else {
        // A blocked class has no other way to start.
        cx.is_blocked(class.class)
            || slot.size.share_of(whole) <= SMALL_PART * each.size.share_of(whole)
    }
}
