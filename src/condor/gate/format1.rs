//! A [`Setting`] on a node of format 1, whose knob is a fixed number of whole numbers with commas
//! between. The header has the kind of terms, their end, owner and start, and `reshaped`.
//!
//! | mode | after the five fields of the header |
//! | --- | --- |
//! | static | a count for each type, then for each type its aim |
//! | overlay | for each slot whether it is closed, open or paused, then for each type its aim |
//! | partitionable | the reservation's slot, `each`, `count`, least request and `counted` |
//!
//! A type's aim is its count in the layout to come, whether it is kept, and what it then admits.

use std::collections::BTreeSet;

use super::schema::Schema;
use crate::pool::{ControllerId, Jobs, Layout, Lease, Mode, Portion, Reservation, Setting, Terms};
use crate::resources::Resources;
use crate::units::{Kilobytes, Size, Time};

/// The position of the first field after the header.
const BODY: usize = 5;

/// Values of the first field. Zero is no lease.
const CLOSED: u64 = 1;
const KEPT: u64 = 2;
const HELD: u64 = 3;

/// Values of an overlay slot's field.
const SHUT: u64 = 0;
const OPEN: u64 = 1;
const PAUSED: u64 = 2;

/// A type's aim: count, kept, cores, memory, GPUs, disk.
const AIM_FIELDS: usize = 6;
const HOLD_FIELDS: usize = 9;

/// Positions of a reserved portion's fields. Its sizes take three each.
const HOLD_SLOT: usize = BODY;
const HOLD_EACH: usize = BODY + 1;
const HOLD_COUNT: usize = BODY + 4;
const HOLD_ADMIT: usize = BODY + 5;

/// How many fields give the layout.
fn layout_fields(schema: &Schema) -> usize {
    match schema.mode {
        Mode::Static => schema.types.len(),
        Mode::Overlay => schema.slot_count(),
        Mode::Partitionable => 0,
    }
}

/// How many fields follow the layout. With no lease they are all zero.
fn lease_fields(schema: &Schema) -> usize {
    match schema.mode {
        Mode::Partitionable => HOLD_FIELDS,
        _ => AIM_FIELDS * schema.types.len(),
    }
}

pub fn encode(schema: &Schema, setting: &Setting) -> String {
    let time = |time: Time| u64::try_from(time.0).unwrap_or(0);
    let (none, nothing) = (Layout::default(), BTreeSet::new());
    let (terms, to, paused, keep) = match setting.lease.as_ref().map(|lease| &lease.terms) {
        None => (0, &none, &nothing, &[][..]),
        Some(Terms::Closed { to, paused, keep }) => (CLOSED, to, paused, &keep[..]),
        Some(Terms::ReservedSlots(keep)) => (KEPT, &none, &nothing, &keep[..]),
        Some(Terms::ReservedRoom(_)) => (HELD, &none, &nothing, &[][..]),
    };
    let mut fields = vec![terms];
    fields.extend(
        setting
            .lease
            .as_ref()
            .map_or([0; 3], |lease| [time(lease.until), lease.owner.0.into(), time(lease.since)]),
    );
    fields.push(setting.reshaped.map_or(0, time));
    match (schema.mode, setting.lease.as_ref().map(|lease| &lease.terms)) {
        (Mode::Static, _) => {
            fields.extend(setting.layout.counts(&schema.types).into_iter().map(u64::from));
        }
        (Mode::Overlay, _) => fields.extend((1..).take(layout_fields(schema)).map(|id| {
            match (setting.open.contains(&id), paused.contains(&id)) {
                (false, _) => SHUT,
                (true, false) => OPEN,
                (true, true) => PAUSED,
            }
        })),
        (Mode::Partitionable, Some(Terms::ReservedRoom(Reservation { room, for_whom, .. }))) => {
            fields.push(room.slot.into());
            fields.extend(room.each.size.amounts());
            fields.push(room.count.into());
            fields.extend(for_whom.least.size.amounts());
            fields.push(time(room.counted_until));
        }
        (Mode::Partitionable, _) => fields.extend([0; HOLD_FIELDS]),
    }
    for kind in &schema.types {
        let keep = keep.iter().find(|it| it.room.slot_type == kind.name).map(|it| &it.for_whom);
        fields.extend([to.count(&kind.name).into(), u64::from(keep.is_some())]);
        fields.extend(keep.map_or(Size::ZERO, |keep| keep.least.size).amounts());
        fields.push(keep.map_or(0, |keep| keep.least.disk.0));
    }
    fields.iter().map(u64::to_string).collect::<Vec<_>>().join(",")
}

/// Reads every value that the node accepts, so that a controller can always overwrite it.
pub fn decode(schema: &Schema, fields: &[u64]) -> Option<Setting> {
    let (&[terms, until, owner, since, reshaped], body) = fields.split_first_chunk::<BODY>()?;
    let (layout, rest) = body.split_at_checked(layout_fields(schema))?;
    if rest.len() != lease_fields(schema) {
        return None;
    }
    let small = |field: u64| u32::try_from(field).unwrap_or(u32::MAX);
    let time = |field: u64| Time(i64::try_from(field).unwrap_or(i64::MAX));
    let size = |at: &[u64]| Size::new(small(at[0]), at[1], small(at[2]));
    let slots = |wanted: fn(u64) -> bool| -> BTreeSet<_> {
        let states = (1..).zip(layout).filter(|_| schema.mode == Mode::Overlay);
        states.filter(|(_, state)| wanted(**state)).map(|(id, _)| id).collect()
    };
    let aims = || schema.types.iter().zip(rest.chunks(AIM_FIELDS));
    let keep = aims().filter(|(_, aim)| aim[1] != 0).map(|(kind, aim)| {
        let jobs = Jobs::at_least(Resources::new(size(&aim[2..]), Kilobytes(aim[5])));
        Reservation::of_type(kind.name.clone(), jobs)
    });
    let terms = match (terms, schema.mode) {
        (0, _) => None,
        (CLOSED, Mode::Static | Mode::Overlay) => Some(Terms::Closed {
            to: aims().map(|(kind, aim)| (kind.name.clone(), small(aim[0]))).collect(),
            paused: slots(|state| state == PAUSED),
            keep: keep.collect(),
        }),
        (KEPT, Mode::Static | Mode::Overlay) => Some(Terms::ReservedSlots(keep.collect())),
        (HELD, Mode::Partitionable) => {
            let room = Portion {
                slot: small(fields[HOLD_SLOT]),
                each: size(&fields[HOLD_EACH..]).into(),
                count: small(fields[HOLD_COUNT]),
                counted_until: time(rest[HOLD_FIELDS - 1]),
                ..Portion::default()
            };
            Some(Terms::ReservedRoom(Reservation::new(
                room,
                Jobs::at_least(size(&fields[HOLD_ADMIT..])),
            )))
        }
        _ => return None,
    };
    let counts = schema.types.iter().zip(layout).filter(|_| schema.mode == Mode::Static);
    Some(Setting {
        layout: counts.map(|(kind, count)| (kind.name.clone(), small(*count))).collect(),
        open: slots(|state| state != SHUT),
        reshaped: (reshaped != 0).then(|| time(reshaped)),
        lease: terms.map(|terms| Lease {
            owner: ControllerId(small(owner)),
            since: time(since),
            until: time(until),
            terms,
            ranked_pass: false,
        }),
    })
}
