//! The gate's ClassAd expressions. They are constant, and read the knob from the slot's own ad.

use super::knob::{self, BODY, CLOSED, HELD, PAUSED, TERMS, UNTIL};
use super::schema::Schema;
use crate::pool::{MEMORY_STEP_MB, Mode};
use crate::units::Gpus;

/// An attribute that every slot advertises.
pub struct Rule {
    pub name: String,
    /// Empty where the rule before it has said all.
    pub note: &'static str,
    pub text: String,
}

impl Rule {
    fn new(name: &str, note: &'static str, text: String) -> Self {
        Self { name: name.to_owned(), note, text }
    }
}

/// With a type's index, the attribute in which an overlay's second guard counts that type.
pub const TAKEN: &str = "SlotwrightTaken";

/// A job's cores, memory, GPUs and disk, as the controller reads them.
const REQUEST: [&str; 4] = [
    "max({1, ceiling(TARGET.RequestCpus ?: 1)})",
    "ceiling(TARGET.RequestMemory ?: 0)",
    "ceiling(TARGET.RequestGPUs ?: 0)",
    "ceiling(TARGET.RequestDisk ?: 0)",
];

/// A slot's cores, memory and GPUs.
const SLOT: [&str; 3] = ["MY.Cpus", "MY.Memory", "(MY.GPUs ?: 0)"];

/// The states in which a slot has no job, nor the promise of one.
const VACANT: &str = r#"{"Unclaimed", "Owner", "Drained"}"#;

pub fn all(schema: &Schema) -> Vec<Rule> {
    let mut rules = vec![
        Rule::new(
            "SlotwrightLeased",
            "Whatever keeps jobs out ends by itself at this time.",
            format!("{} != 0 && time() <= {}", field(TERMS), field(UNTIL)),
        ),
        Rule::new(
            "SlotwrightEndsClaim",
            "A claim on this slot gets no further job.",
            ends_claim(schema.mode),
        ),
        Rule::new(
            "SlotwrightAdmits",
            "Whether the knob lets a job into this slot.",
            admits(schema),
        ),
    ];
    if schema.mode == Mode::Overlay {
        rules.extend(second_guard(schema));
    }
    rules.push(Rule::new(
        "SlotwrightGate",
        "The gate judges only jobs that want to start. It reads as open with no job in view, and\n\
         to the startd (whose own ads lack LastHeardFrom) while a job runs. So an IS_OWNER,\n\
         PREEMPT, SUSPEND or WANT_HOLD that mentions START sees the site's START alone.",
        "TARGET.JobUniverse =?= undefined\n\
         || (MY.State =?= \"Claimed\" && MY.Activity =!= \"Idle\"\n\
         && MY.LastHeardFrom =?= undefined)\n\
         || MY.SlotwrightAdmits =?= true"
            .to_owned(),
    ));
    rules
}

fn field(at: usize) -> String {
    format!("MY.SlotwrightSetting[{at}]")
}

/// This overlay slot's own field.
fn own_state() -> String {
    format!("MY.SlotwrightSetting[{} + MY.SlotID]", BODY - 1)
}

pub fn shut_and_vacant() -> String {
    format!("{} == 0\n&& member(MY.State, {VACANT})", own_state())
}

fn ends_claim(mode: Mode) -> String {
    let leased = |terms: u64| format!("MY.SlotwrightLeased && {} == {terms}", field(TERMS));
    let state = own_state();
    match mode {
        Mode::Static => leased(CLOSED),
        Mode::Overlay => format!("{state} == 0\n|| ({}\n&& {state} == {PAUSED})", leased(CLOSED)),
        Mode::Partitionable => {
            format!("{}\n&& MY.SlotID == {}", leased(HELD), field(knob::HOLD_SLOT))
        }
    }
}

fn admits(schema: &Schema) -> String {
    let laid_out = || format!("!MY.SlotwrightEndsClaim\n&& ({})", keeps(schema));
    match schema.mode {
        Mode::Static => laid_out(),
        // Until the restart the slots are another file's, and are safe only if they all fit.
        Mode::Overlay => format!(
            "MY.TotalMemory != {}\n? (MY.TotalMemory <= {} && MY.TotalCpus <= {})\n\
             : ({}\n&& MY.SlotwrightFits)",
            schema.inflated().memory.0,
            schema.hardware.memory.0,
            schema.hardware.cpus.0,
            laid_out(),
        ),
        // START is evaluated again in the new dynamic slot, which has no room to spare.
        Mode::Partitionable => format!(
            "!MY.SlotwrightEndsClaim || MY.PartitionableSlot =!= true\n|| ({})\n|| ({})",
            asks_at_least(knob::HOLD_ADMIT, SLOT.len()),
            leaves_the_hold()
        ),
    }
}

fn asks_at_least(from: usize, resources: usize) -> String {
    let each = REQUEST.iter().take(resources).zip(from..);
    let each: Vec<_> = each.map(|(request, at)| format!("{request} >= {}", field(at))).collect();
    each.join("\n&& ")
}

/// A slot's type is told by its size, since a new file may number the types anew.
fn keeps(schema: &Schema) -> String {
    let each = schema.types.iter().enumerate().map(|(index, kind)| {
        let at = knob::kept_at(schema, index);
        let other = SLOT.iter().zip(kind.size.amounts()).map(|(my, it)| format!("{my} != {it}"));
        let other = other.collect::<Vec<_>>().join(" || ");
        format!("({} == 0\n|| {other}\n|| ({}))", field(at), asks_at_least(at + 1, REQUEST.len()))
    });
    format!("!MY.SlotwrightLeased\n|| ({})", each.collect::<Vec<_>>().join("\n&& "))
}

/// A job that takes no GPU cannot take a held one, however few are free.
fn leaves_the_hold() -> String {
    let held = |at| format!("{} * {}", field(knob::HOLD_COUNT), field(knob::HOLD_EACH + at));
    let ([cpus, memory, gpus, _], [my_cpus, my_memory, my_gpus]) = (REQUEST, SLOT);
    format!(
        "{my_cpus} - {cpus}\n>= {}\n\
         && {my_memory} - quantize(max({{1, {memory}}}), {MEMORY_STEP_MB})\n>= {}\n\
         && ({gpus} == 0 || {my_gpus} - {gpus}\n>= {})",
        held(0),
        held(1),
        held(2)
    )
}

/// Let the claimed slot with the highest id that has gained a job since the last reconfig be `s`.
/// Its test counted every open slot up to `s`, and every other slot that is claimed now was
/// claimed then. So the claimed slots fit, however stale its view of them was.
///
/// Each type's count is an attribute, since a nested ad in a slot's ad cannot see the slot.
fn second_guard(schema: &Schema) -> Vec<Rule> {
    let counts = per_type(schema, "\n+ ", |id| {
        let (state, open) = (format!("MY.slot{id}_State ?: \"\""), field(at(id)));
        format!("(!member({state}, MY.SlotwrightVacant)\n|| (MY.SlotID >= {id} && {open}) ? 1 : 0)")
    });
    let mut rules = vec![Rule::new(
        "SlotwrightVacant",
        "A second guard, for a write that takes effect late and closes a slot that is in use.\n\
         This slot, the open ones before it, and all that are claimed must fit together.\n\
         Open slots count whether claimed or not, so that jobs that arrive at once cannot race.",
        VACANT.to_owned(),
    )];
    let named = counts.into_iter().enumerate();
    rules.extend(named.map(|(index, count)| Rule::new(&format!("{TAKEN}{index}"), "", count)));
    let room = schema.hardware.amounts().map(|amount| amount.to_string());
    rules.push(Rule::new("SlotwrightFits", "", sums_fit(schema, &format!("MY.{TAKEN}"), room)));
    rules
}

/// Attributes of a nested ad, of which `fits` says whether the layout in the fields `k` does.
pub fn knob_fits(schema: &Schema, gpus: Gpus) -> String {
    let (counts, room) = match schema.mode {
        Mode::Partitionable => return "fits = true;".to_owned(),
        Mode::Static => {
            let each = (0..schema.types.len()).map(|index| format!("k[{}]", BODY + index));
            let own = ["$(SLOTWRIGHT_CPUS)", "$(SLOTWRIGHT_MEMORY)", &gpus.0.to_string()];
            (each.collect(), own.map(str::to_owned))
        }
        Mode::Overlay => (
            per_type(schema, " + ", |id| format!("(k[{}] ? 1 : 0)", at(id))),
            schema.hardware.amounts().map(|amount| amount.to_string()),
        ),
    };
    let all: Vec<_> = (0..schema.types.len()).map(|index| format!("n{index}")).collect();
    let counts: String =
        all.iter().zip(counts).map(|(n, count)| format!("{n} = {count};\n")).collect();
    format!("{counts}fits = {} > 0\n&& {};", all.join(" + "), sums_fit(schema, "n", room))
}

/// The position of an overlay slot's field.
fn at(id: u32) -> usize {
    BODY - 1 + id as usize
}

/// For each type of an overlay, a sum over its slots.
fn per_type(schema: &Schema, plus: &str, term: impl Fn(u32) -> String) -> Vec<String> {
    let mut ids = 1..;
    let sums = schema.slots.iter().map(|count| {
        let terms = ids.by_ref().take(*count as usize).map(&term);
        std::iter::once("0".to_owned()).chain(terms).collect::<Vec<_>>().join(plus)
    });
    sums.collect()
}

/// Whether the types fit in `room`, where `count` with a type's index names how many there are.
fn sums_fit(schema: &Schema, count: &str, room: [String; 3]) -> String {
    let each = room.iter().enumerate().filter_map(|(resource, room)| {
        let amounts = schema.types.iter().map(|kind| kind.size.amounts()[resource]).enumerate();
        let used = amounts.filter(|(_, each)| *each > 0);
        let terms: Vec<_> = used.map(|(index, each)| format!("{each} * {count}{index}")).collect();
        (!terms.is_empty()).then(|| format!("{} <= {room}", terms.join(" + ")))
    });
    each.collect::<Vec<_>>().join("\n&& ")
}
