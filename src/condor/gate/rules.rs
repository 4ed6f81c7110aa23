//! The expressions in a node's file. They are constant, and defer to what a controller publishes.
//!
//! The negotiator simplifies each slot's `Requirements` before it matches, and does not get all of
//! the language right: with `?:` and `member` in the second guard, it matches no slot. So these keep
//! to `ifThenElse`, and the long sums to numbers and strings, which reduce to a constant. Only a
//! live test can vouch for a change here.

use super::format2::{ADMIT, END_CLAIMS, OPEN, SLOTS, UNTIL};
use super::schema::Schema;
use crate::condor::read::CHECKPOINTS;
use crate::pool::Mode;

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
pub const OPEN_FITS: &str = "SlotwrightOpenFits";

/// `home` has a digit for each of an overlay's slots.
pub fn all(schema: &Schema, home: &str) -> Vec<Rule> {
    let mut ends_claim = format!("MY.SlotwrightLeased && MY.{END_CLAIMS} =?= true");
    let mut admits = format!("!MY.SlotwrightLeased || MY.{ADMIT} =!= false");
    let mut rules = vec![Rule::new(
        "SlotwrightLeased",
        "Whatever keeps jobs out ends by itself at this time.",
        format!("(time() <= MY.{UNTIL}) =?= true"),
    )];
    if schema.mode == Mode::Overlay {
        rules.extend(open_set(schema, home));
        rules.extend(second_guard(schema, home));
        ends_claim = format!("{}\n|| ({ends_claim})", is_shut());
        // Until the restart the slots are another file's, and are safe only if they all fit.
        admits = format!(
            "ifThenElse(MY.TotalMemory != {},\nMY.TotalMemory <= {} && MY.TotalCpus <= {},\n\
             !({}) && ({admits})\n&& MY.SlotwrightFits)",
            schema.inflated().memory.0,
            schema.hardware.memory.0,
            schema.hardware.cpus.0,
            is_shut(),
        );
    }
    rules.extend([
        Rule::new("SlotwrightAdmits", "Whether a job may start in this slot.", admits),
        Rule::new("SlotwrightEndsClaim", "A claim on this slot gets no further job.", ends_claim),
        Rule::new(
            "SlotwrightMayEnd",
            "From HTCondor 25.10, a job that checkpoints itself is evicted at its next checkpoint if\n\
             its claim is ending. So its claim is ended only once the job has gone.",
            may_end(),
        ),
        Rule::new(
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
        ),
    ]);
    rules
}

fn may_end() -> String {
    let unmarked = CHECKPOINTS.map(|it| format!("(MY.{it} =?= undefined || MY.{it} =?= false)"));
    let unmarked = unmarked.join("\n&& ");
    format!("MY.Activity =?= \"Idle\" || (MY.SlotwrightSparesCheckpoints =?= true\n&& {unmarked})")
}

/// Whether a slot in this state has no job, nor the promise of one.
fn is_vacant(state: &str) -> String {
    format!(r#"stringListMember({state}, "Unclaimed,Owner,Drained") =?= true"#)
}

fn is_shut() -> String {
    format!(r#"substr(MY.{SLOTS}, MY.SlotID - 1, 1) != "1""#)
}

pub fn shut_and_vacant() -> String {
    format!("{}\n&& {}", is_shut(), is_vacant("MY.State"))
}

/// The text of the attribute is tested, since an expression could show each slot another set. Of
/// `[!-#]`, only the quote can stand at both ends, and the class spares it an escape.
fn open_set(schema: &Schema, home: &str) -> [Rule; 2] {
    let mut from = 0;
    let counts = schema.slots.iter().map(|count| {
        from += count;
        match count {
            0 => "0".to_owned(),
            _ => format!(
                r#"size(replaceAll("0", substr(MY.{OPEN}, {}, {count}), ""))"#,
                from - count
            ),
        }
    });
    let (counts, slots) = (Vec::from_iter(counts), schema.slot_count());
    let fits = format!(
        "(isString(MY.{OPEN}) && regexp(\"^[!-#](?=0*1)[01]{{{slots}}}[!-#]$\", unparse({OPEN}))\n&& {}) =?= true",
        sums_fit(schema, &counts, schema.hardware.amounts().map(|it| it.to_string())),
    );
    let note = "The open slots, with a digit for each. What was published counts only if it is plain\n\
                digits and those slots fit. Otherwise the node is at home.";
    let slots = format!("ifThenElse(MY.{OPEN_FITS}, MY.{OPEN}, \"{home}\")");
    [Rule::new(OPEN_FITS, note, fits), Rule::new(SLOTS, "", slots)]
}

/// Let the claimed slot with the highest id that has gained a job since the open set last changed be
/// `s`. Its test counted every open slot up to `s`, and every other slot that is claimed now was
/// claimed then. So the claimed slots fit, however stale its view of them was.
///
/// A node that falls back to home needs no such sum: home fits, so it waits for its other slots to
/// be vacant. That keeps the test of the open set, which is dear, out of each slot's term.
fn second_guard(schema: &Schema, home: &str) -> Vec<Rule> {
    let mut ids = 1..;
    let counts = schema.slots.iter().map(|count| {
        let terms = ids.by_ref().take(*count as usize).map(|id: u32| {
            let vacant = is_vacant(&format!("MY.slot{id}_State"));
            let shut = format!(r#"substr(MY.{OPEN}, {}, 1) == "0""#, id - 1);
            format!("\n+ ifThenElse({vacant}\n&& (MY.SlotID < {id} || {shut}), 0, 1)")
        });
        format!("0{}", terms.collect::<String>())
    });
    let counts = counts.enumerate().map(|(at, sum)| Rule::new(&format!("{TAKEN}{at}"), "", sum));
    let counts: Vec<_> = counts.collect();

    let names: Vec<_> = counts.iter().map(|rule| format!("MY.{}", rule.name)).collect();
    let sums = sums_fit(schema, &names, schema.hardware.amounts().map(|it| it.to_string()));
    let away = (1..).zip(home.chars()).filter(|(_, digit)| *digit == '0');
    let states: String = away.map(|(id, _)| format!(",\nMY.slot{id}_State")).collect();
    let fits = format!(
        "ifThenElse(MY.{OPEN_FITS},\n{sums},\n\
         regexp(\"^(Unclaimed|Owner|Drained)*$\", strcat(\"\"{states})) =?= true)"
    );
    let note = "A second guard, for a write that takes effect late and closes a slot that is in use.\n\
         This slot, the open ones before it, and all that are claimed must fit together.\n\
         Open slots count whether claimed or not, so that jobs that arrive at once cannot race.\n\
         At home, no other slot may be claimed.";
    std::iter::once(Rule::new("SlotwrightFits", note, fits)).chain(counts).collect()
}

/// Whether the types fit in `room`, where `counts` has an expression for how many there are of each.
pub fn sums_fit(schema: &Schema, counts: &[String], room: [String; 3]) -> String {
    let each = room.iter().enumerate().filter_map(|(resource, room)| {
        let amounts = schema.types.iter().map(|kind| kind.size.amounts()[resource]).zip(counts);
        let used = amounts.filter(|(each, _)| *each > 0);
        let terms: Vec<_> = used.map(|(each, count)| format!("{each} * {count}")).collect();
        (!terms.is_empty()).then(|| format!("{} <= {room}", terms.join("\n+ ")))
    });
    each.collect::<Vec<_>>().join("\n&& ")
}
