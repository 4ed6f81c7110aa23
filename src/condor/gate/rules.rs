//! The gate's ClassAd expressions. They are constant, and read the knob from the slot's own ad.
//!
//! The negotiator simplifies each slot's `Requirements` before it matches, and does not get all of
//! the language right: with `?:` and `member` in the second guard, it matches no slot. So these keep
//! to `ifThenElse`, and the long sums to numbers and strings, which reduce to a constant. Only a
//! live test can vouch for a change here.

use super::knob::{self, BODY, CLOSED, HELD, PAUSED, SHUT, TERMS, UNTIL};
use super::schema::Schema;
use crate::condor::read::CHECKPOINTS;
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

/// An amount rounded up, or `least` if it is less or is no number.
fn amount(attribute: &str, least: u32) -> String {
    format!("ifThenElse(({attribute} > {least}) =?= true, ceiling({attribute}), {least})")
}

/// A job's cores, memory, GPUs and disk.
fn request() -> [String; 4] {
    let each = [("Cpus", 1), ("Memory", 1), ("GPUs", 0), ("Disk", 0)];
    each.map(|(name, least)| amount(&format!("TARGET.Request{name}"), least))
}

/// A slot's cores, memory and GPUs.
fn slot() -> [String; 3] {
    ["MY.Cpus".to_owned(), "MY.Memory".to_owned(), amount("MY.GPUs", 0)]
}

/// Whether a slot in this state has no job, nor the promise of one.
fn is_vacant(state: &str) -> String {
    format!(r#"stringListMember({state}, "Unclaimed,Owner,Drained") =?= true"#)
}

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
            "SlotwrightMayEnd",
            "From HTCondor 25.10, a job that checkpoints itself is evicted at its next checkpoint if\n\
             its claim is ending. So its claim is ended only once the job has gone.",
            may_end(),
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
         PREEMPT, SUSPEND or WANT_HOLD that mentions START sees the site's START alone.\n\
         To the startd, a claimed slot's gate is never false. HTCondor 23.9 accepts a claim that\n\
         was matched before the gate closed, and crashes if START is then false. Undefined\n\
         refuses the job as well.",
        "ifThenElse(TARGET.JobUniverse =?= undefined || MY.SlotwrightAdmits =?= true, true,\n\
         ifThenElse(MY.State =?= \"Claimed\" && MY.LastHeardFrom =?= undefined,\n\
         ifThenElse(MY.Activity =?= \"Idle\", undefined, true), false))"
            .to_owned(),
    ));
    rules
}

fn field(at: usize) -> String {
    format!("MY.SlotwrightSetting[{at}]")
}

/// Whether an overlay slot's field has this value.
fn slot_is(id: &str, value: u64) -> String {
    format!(r#"substr(MY.SlotwrightSlots, {id} - 1, 1) == "{value}""#)
}

pub fn shut_and_vacant() -> String {
    format!("{}\n&& {}", slot_is("MY.SlotID", SHUT), is_vacant("MY.State"))
}

fn ends_claim(mode: Mode) -> String {
    let leased = |terms: u64| format!("MY.SlotwrightLeased && {} == {terms}", field(TERMS));
    let [shut, paused] = [SHUT, PAUSED].map(|value| slot_is("MY.SlotID", value));
    match mode {
        Mode::Static => leased(CLOSED),
        Mode::Overlay => format!("{shut}\n|| ({}\n&& {paused})", leased(CLOSED)),
        Mode::Partitionable => {
            format!("{}\n&& MY.SlotID == {}", leased(HELD), field(knob::HOLD_SLOT))
        }
    }
}

fn may_end() -> String {
    let unmarked = CHECKPOINTS.map(|it| format!("(MY.{it} =?= undefined || MY.{it} =?= false)"));
    let unmarked = unmarked.join("\n&& ");
    format!("MY.Activity =?= \"Idle\" || (MY.SlotwrightSparesCheckpoints =?= true\n&& {unmarked})")
}

fn admits(schema: &Schema) -> String {
    let laid_out = || format!("!MY.SlotwrightEndsClaim\n&& ({})", keeps(schema));
    match schema.mode {
        Mode::Static => laid_out(),
        // Until the restart the slots are another file's, and are safe only if they all fit.
        Mode::Overlay => format!(
            "ifThenElse(MY.TotalMemory != {},\nMY.TotalMemory <= {} && MY.TotalCpus <= {},\n\
             {}\n&& MY.SlotwrightFits)",
            schema.inflated().memory.0,
            schema.hardware.memory.0,
            schema.hardware.cpus.0,
            laid_out(),
        ),
        // START is evaluated again in the new dynamic slot, which has no room to spare.
        Mode::Partitionable => format!(
            "!MY.SlotwrightEndsClaim || MY.PartitionableSlot =!= true\n|| ({})\n|| ({})",
            asks_at_least(knob::HOLD_ADMIT, 3),
            leaves_the_hold()
        ),
    }
}

fn asks_at_least(from: usize, resources: usize) -> String {
    let each = request().into_iter().take(resources).zip(from..);
    let each: Vec<_> = each.map(|(request, at)| format!("{request} >= {}", field(at))).collect();
    each.join("\n&& ")
}

/// A slot's type is told by its size, since a new file may number the types anew.
fn keeps(schema: &Schema) -> String {
    let each = schema.types.iter().enumerate().map(|(index, kind)| {
        let at = knob::kept_at(schema, index);
        let other =
            slot().into_iter().zip(kind.size.amounts()).map(|(my, it)| format!("{my} != {it}"));
        let other = other.collect::<Vec<_>>().join(" || ");
        format!("({} == 0\n|| {other}\n|| ({}))", field(at), asks_at_least(at + 1, 4))
    });
    format!("!MY.SlotwrightLeased\n|| ({})", each.collect::<Vec<_>>().join("\n&& "))
}

/// A job that takes no GPU cannot take a held one, however few are free.
fn leaves_the_hold() -> String {
    let held = |at| format!("{} * {}", field(knob::HOLD_COUNT), field(knob::HOLD_EACH + at));
    let ([cpus, memory, gpus, _], [my_cpus, my_memory, my_gpus]) = (request(), slot());
    format!(
        "{my_cpus} - {cpus}\n>= {}\n\
         && {my_memory} - quantize({memory}, {MEMORY_STEP_MB})\n>= {}\n\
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
        let (vacant, shut) =
            (is_vacant(&format!("MY.slot{id}_State")), slot_is(&id.to_string(), SHUT));
        format!("ifThenElse({vacant}\n&& (MY.SlotID < {id} || {shut}), 0, 1)")
    });
    let note = "A second guard, for a write that takes effect late and closes a slot that is in use.\n\
         This slot, the open ones before it, and all that are claimed must fit together.\n\
         Open slots count whether claimed or not, so that jobs that arrive at once cannot race.";
    let room = schema.hardware.amounts().map(|amount| amount.to_string());
    let fits = Rule::new("SlotwrightFits", note, sums_fit(schema, &format!("MY.{TAKEN}"), room));
    let counts = counts.into_iter().enumerate();
    let counts = counts.map(|(index, count)| Rule::new(&format!("{TAKEN}{index}"), "", count));
    std::iter::once(fits).chain(counts).collect()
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
