//! Reads the gate from a startd's ads, and judges whether it is safe to steer.

use std::sync::{Arc, LazyLock};

use super::expression::{LIMIT, SUBMITTER};
use super::rules::{OPEN_FITS, TAKEN};
use super::schema::{Schema, parse_size};
use super::{format1, format2};
use crate::classad::{Ad, Expr, Name, Scope, Value};
use crate::condor::version::Version;
use crate::pool::{Enrolment, Format, Gate, Mode, Setting};
use crate::units::Size;

/// What a projection must include for this module, and for commands, to work.
pub const ATTRIBUTES: &[&str] = &[
    "SlotwrightFormat",
    "SlotwrightMode",
    "SlotwrightTypes",
    "SlotwrightHardware",
    "SlotwrightKnob",
    "SlotwrightSetting",
    "SlotwrightSparesCheckpoints",
    format2::UNTIL,
    format2::RECORD,
    format2::LAYOUT,
    format2::SLOTS,
    format2::OPEN,
    OPEN_FITS,
    "Draining",
    "DrainingRequestId",
    "MyAddress",
    "MyCurrentTime",
    "Name",
    "PartitionableSlot",
    "Requirements",
    "Start",
    "TotalMemory",
];

/// The attributes that the file advertises, but for the gate itself.
static ADVERTISED: LazyLock<Vec<Name>> = LazyLock::new(|| {
    let own = [
        "SlotwrightLeased",
        "SlotwrightAdmits",
        format2::ADMIT,
        format2::END_CLAIMS,
        SUBMITTER.0,
        LIMIT,
        "SlotwrightFits",
        "SlotwrightEndsClaim",
        "SlotwrightMayEnd",
    ];
    let read = ATTRIBUTES.iter().filter(|name| name.starts_with("Slotwright"));
    read.chain(&own).map(|name| Name::new(name)).collect()
});

static FORMAT_NAME: LazyLock<Name> = LazyLock::new(|| Name::new("SlotwrightFormat"));

/// The clause that is joined to `START`. Should the attribute go missing, an overlay's slots must
/// not all open, and no other node must close. An undefined gate must stay undefined, and not false.
pub fn clause(mode: Mode) -> &'static str {
    match mode {
        Mode::Overlay => "MY.SlotwrightGate",
        _ => "ifThenElse(MY.SlotwrightFormat =?= undefined, true, MY.SlotwrightGate)",
    }
}

static CLAUSES: LazyLock<Vec<Expr>> = LazyLock::new(|| {
    [Mode::Static, Mode::Overlay].iter().flat_map(|mode| Expr::parse(clause(*mode))).collect()
});

/// `slots` is all of one startd's ads.
pub fn enrolment(slots: &[Ad]) -> Enrolment {
    // The collector's ads may be of different ages.
    let ours = slots.iter().filter(|ad| ad.get(&*FORMAT_NAME).is_some());
    match ours.max_by_key(|ad| value(ad, "MyCurrentTime").as_i64()) {
        Some(newest) => match gate(newest, slots) {
            Ok(gate) => Enrolment::Enrolled(Arc::new(gate)),
            Err(why) => Enrolment::Broken(why),
        },
        None if slots.first().is_some_and(has_clause) => Enrolment::Broken(
            "its START has the gate, but the gate's attributes are not advertised: later config \
             replaces STARTD_ATTRS, so make Slotwright's file the last one read"
                .to_owned(),
        ),
        None => Enrolment::None,
    }
}

/// An overlay's true size, where `TotalCpus` and `TotalMemory` count its closed slots too.
pub fn hardware(slots: &[Ad]) -> Option<Size> {
    let ad = slots.iter().find(|ad| ad.get(&*FORMAT_NAME).is_some())?;
    parse_size(value(ad, "SlotwrightHardware").as_str()?).filter(|size| *size != Size::ZERO)
}

/// Whether the slot has our file, on an HTCondor for which that file's leases are not safe. A
/// file that has the attribute is safe even where it is false, since it then ends no busy claim.
pub fn evicts_checkpoints(slot: &Ad) -> bool {
    slot.get(&*FORMAT_NAME).is_some()
        && slot.get("SlotwrightSparesCheckpoints").is_none()
        && Version::of(slot) >= Some(Version::CHECKPOINT_EVICTS)
}

/// The line that stores a setting in the knob of the node that `ad` is from.
pub fn assignment(ad: &Ad, setting: &Setting) -> Option<String> {
    let (format, schema) = schema(ad)?;
    let value = match format {
        Format::One => format1::encode(&schema, setting),
        Format::Two => format2::knob(&schema, setting),
    };
    Some(format!("{} = {value}", schema.knob(format)))
}

/// The attributes that put a setting in force on the node that `ad` is from, one to a line.
pub fn publication(ad: &Ad, gate: &Gate, setting: &Setting) -> Option<String> {
    Some(format2::publication(&schema(ad)?.1, gate, setting))
}

/// Makes our gate read as open, and drops its attributes.
pub fn set_aside(ad: &mut Ad) {
    if ad.get(&*FORMAT_NAME).is_some() {
        ADVERTISED.iter().for_each(|name| ad.remove(name));
        for name in (0..).map(|index| Name::new(&format!("{TAKEN}{index}"))) {
            if ad.get(&name).is_none() {
                break;
            }
            ad.remove(name);
        }
        ad.set("SlotwrightGate", true);
        // Our fence replaces START, and says nothing of which jobs the node will take after it.
        if value(ad, "DrainReason").as_str() == Some(super::FENCE_REASON) {
            ad.remove("Start");
        }
    }
}

fn gate(newest: &Ad, slots: &[Ad]) -> Result<Gate, String> {
    if format_of(newest).is_none() {
        return Err(format!(
            "its file has format {}, and this Slotwright reads formats 1 and 2: install the output \
             of this version's node-config",
            value(newest, "SlotwrightFormat")
        ));
    }
    let edited = || {
        "what it advertises of the gate is not what node-config writes: install the file again, \
         unedited, as the last one read"
            .to_owned()
    };
    let (format, schema) = schema(newest).ok_or_else(edited)?;
    let setting = match (format, value(newest, "SlotwrightSetting")) {
        (Format::One, Value::List(fields)) => {
            let fields: Option<Vec<u64>> =
                fields.iter().map(|it| it.as_i64()?.try_into().ok()).collect();
            fields.and_then(|fields| format1::decode(&schema, &fields))
        }
        (Format::One, _) => None,
        (Format::Two, _) => format2::read(&schema, newest),
    };
    let setting = setting.ok_or_else(edited)?;
    if let Some(slot) = slots.iter().find(|ad| !has_clause(ad) && !start_is_overridden(ad)) {
        return Err(format!(
            "the START of {} lacks the gate: later config replaces START or SLOT_TYPE_<n>_START, \
             so make Slotwright's file the last one read",
            value(slot, "Name").as_str().unwrap_or("a slot")
        ));
    }
    if !made_by(&schema, slots) {
        return Err(format!(
            "its slots are not those of its {} file: see that Slotwright's file is the last one \
             read, and restart the startd as \"Restarting a node safely\" in docs/modes.md describes",
            schema.mode
        ));
    }
    if schema.mode == Mode::Static && setting.layout.is_empty() {
        return Err("no type in its file fits it: put it in another group".to_owned());
    }
    Ok(Gate { format, mode: schema.mode, knob: schema.knob(format), types: schema.types, setting })
}

fn format_of(ad: &Ad) -> Option<Format> {
    let number = value(ad, "SlotwrightFormat").as_i64()?;
    [Format::One, Format::Two].into_iter().find(|format| *format as i64 == number)
}

/// `None` unless the knob's name is the one that this schema gives.
fn schema(ad: &Ad) -> Option<(Format, Schema)> {
    let format = format_of(ad)?;
    let [mode, types, hardware, knob] =
        ["SlotwrightMode", "SlotwrightTypes", "SlotwrightHardware", "SlotwrightKnob"]
            .map(|name| value(ad, name));
    let schema = Schema::parse(mode.as_str()?, types.as_str()?, hardware.as_str()?)?;
    (schema.knob(format) == knob.as_str()?).then_some((format, schema))
}

/// A static node with slots of other sizes passes, since its first reshape replaces them.
fn made_by(schema: &Schema, slots: &[Ad]) -> bool {
    let divisible = || slots.iter().any(|ad| value(ad, "PartitionableSlot").is_true());
    match schema.mode {
        Mode::Partitionable => true,
        Mode::Static => !divisible(),
        Mode::Overlay => {
            let memory = Some(schema.inflated().memory.0 as f64);
            !divisible() && slots.iter().all(|ad| value(ad, "TotalMemory").as_f64() == memory)
        }
    }
}

fn has_clause(ad: &Ad) -> bool {
    ad.get("Start").is_some_and(|start| start.conjuncts().iter().any(|it| CLAUSES.contains(it)))
}

/// A startd that is draining or shutting down does not advertise its configured `START`.
fn start_is_overridden(ad: &Ad) -> bool {
    value(ad, "Draining").is_true()
        || ad.get("Requirements").and_then(Expr::as_literal) == Some(Value::Bool(false))
}

/// None of the attributes read here depends on the time.
fn value(ad: &Ad, name: &str) -> Value {
    Scope { my: ad, target: None, now: 0 }.attr(name).unwrap_or(Value::Error)
}
