//! The text of the file that enrols a node.
//!
//! Config that fails to expand or parse kills a startd, jobs and all. So the knob's text goes no
//! further than one pattern match, and every expression that the startd insists on is constant.

use super::ads::clause;
use super::format2::{self, ADMIT, END_CLAIMS, KNOB_COUNTS, LAYOUT, RECORD, UNTIL};
use super::schema::{Schema, escape, size_text};
use super::{home, rules};
use crate::condor::read::CHECKPOINTS;
use crate::policy::NodeGroup;
use crate::pool::LimitAttribute;
use crate::pool::{Format, Mode};
use crate::units::{Cores, Gpus, Kilobytes, Megabytes, Size};

/// The format that is written.
const FORMAT: Format = Format::Two;

/// Each of an overlay's ads carries the state of every slot and a sum over them, so what the
/// collector stores for a node grows with the square of this.
const MAX_OVERLAY_SLOTS: u32 = 128;

/// The default of `MAX_SLOT_TYPES`. A partitionable node's own types are numbered up to it.
const STOCK_SLOT_TYPES: usize = 10;

/// The busy slots' ads tell the planner what their jobs asked for, and how long they may run.
const JOB_ATTRIBUTES: &str = "RequestCpus RequestMemory RequestGPUs AllowedExecuteDuration \
                              AllowedJobDuration MaxRuntime BatchRuntime";

const ROUNDING: &str = "MODIFY_REQUEST_EXPR_REQUESTCPUS MODIFY_REQUEST_EXPR_REQUESTMEMORY \
                        MODIFY_REQUEST_EXPR_REQUESTDISK MUST_MODIFY_REQUEST_EXPRS";

/// What the admin says of the nodes that a file is for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hardware {
    pub cpus: Option<Cores>,
    pub memory: Option<Megabytes>,
    pub gpus: Option<Gpus>,
    pub disk: Option<Kilobytes>,
}

/// The file for a group's nodes, or why there can be none.
pub fn node_config(group: &NodeGroup, hardware: Hardware) -> Result<String, String> {
    let schema = schema(group, hardware)?;
    let mut file = File::default();
    file.heading(group, &schema);
    file.note(
        "A startd that has stored a knob, under this file or an earlier one, ends at its next\n\
         reconfig if condor_preen has deleted it.",
    );
    file.set("VALID_SPOOL_FILES", "$(VALID_SPOOL_FILES), .config.STARTD*");
    match schema.mode {
        Mode::Static => file.static_slots(group, &schema, hardware.gpus.unwrap_or_default()),
        Mode::Overlay => file.overlay_slots(&schema, hardware.disk),
        Mode::Partitionable => {}
    }
    file.gate(&schema, &home::digits(group, &schema));
    Ok(file.0)
}

/// What a file ends with if the site has its own names for a job's limit.
pub fn limits_config(names: &[LimitAttribute]) -> String {
    let mut file = File::default();
    if !names.is_empty() {
        let names: Vec<_> = names.iter().map(|it| it.as_str()).collect();
        file.note("The policy's limit_attributes, so that busy slots tell their jobs' limits.");
        file.set("STARTD_JOB_ATTRS", format!("$(STARTD_JOB_ATTRS) {}", names.join(" ")));
    }
    file.0
}

pub(super) fn schema(group: &NodeGroup, given: Hardware) -> Result<Schema, String> {
    let types = if group.mode == Mode::Partitionable { Vec::new() } else { group.types.clone() };
    let mut schema =
        Schema { mode: group.mode, slots: vec![0; types.len()], types, hardware: Size::ZERO };
    let with_gpus = schema.types.iter().find(|kind| kind.size.gpus > Gpus(0));
    if let (Some(kind), None) = (with_gpus, given.gpus) {
        return Err(format!(
            "type `{}` has GPUs, and a node's config cannot count its own: give --gpus, and \
             install the file only on nodes that have that many",
            kind.name
        ));
    }
    let gpus = given.gpus.unwrap_or_default();
    let size = given.cpus.zip(given.memory).map(|(cpus, memory)| Size { cpus, memory, gpus });
    if let Some(size) = size.filter(|_| group.mode != Mode::Partitionable)
        && group.home_counts(size).iter().all(|count| *count == 0)
    {
        return Err(format!("none of its slot types fits in {size}"));
    }
    if group.mode != Mode::Overlay {
        return match given.disk {
            Some(_) => Err(format!("--disk is for overlay mode, and its mode is {}", group.mode)),
            None => Ok(schema),
        };
    }
    schema.hardware = size.ok_or(
        "an overlay lists every slot that could fit, so it needs the hardware: give --cpus and \
         --memory",
    )?;
    for (count, kind) in schema.slots.iter_mut().zip(&schema.types) {
        *count = kind.size.times_in(schema.hardware).min(group.max_of(&kind.name));
    }
    let slots = schema.slot_count();
    if slots > MAX_OVERLAY_SLOTS as usize {
        return Err(format!(
            "the overlay would advertise {slots} slots, and the most is {MAX_OVERLAY_SLOTS}: set \
             `max` for its small types, or use partitionable mode"
        ));
    }
    let all = schema.inflated();
    if all.gpus > gpus {
        return Err(format!(
            "the overlay's slots would need {} of the node's {gpus}, and HTCondor gives a GPU to \
             one slot only: set `max` so that they add up, or use static or partitionable mode",
            all.gpus
        ));
    }
    // The startd reads both into a C int.
    if all.amounts().iter().any(|amount| i32::try_from(*amount).is_err()) {
        return Err(format!("the overlay's slots add up to {all}, which HTCondor cannot count"));
    }
    Ok(schema)
}

#[derive(Default)]
pub(super) struct File(String);

impl File {
    pub fn note(&mut self, text: &str) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.0.extend(text.lines().map(|line| format!("# {line}\n")));
    }

    /// A value's lines are continued with backslashes.
    pub fn set(&mut self, name: &str, value: impl ToString) {
        let value = value.to_string().replace('\n', " \\\n    ");
        self.0.push_str(&format!("{name} = {value}\n"));
    }

    fn only_if(&mut self, condition: &str, body: impl FnOnce(&mut Self)) {
        self.0.push_str(&format!("if {condition}\n  "));
        body(self);
        self.0.push_str("endif\n");
    }

    fn heading(&mut self, group: &NodeGroup, schema: &Schema) {
        let restart = "restart the startd peacefully, once it is closed and idle:\n\
                       see \"Restarting a node safely\" in docs/modes.md.\n\
                       In place of a file for the same mode and slots, it takes only condor_reconfig.";
        let then = match schema.mode {
            Mode::Partitionable => "run condor_reconfig. Running jobs are not disturbed.".into(),
            Mode::Static => restart.to_owned(),
            Mode::Overlay => format!(
                "{restart}\nTake it away only from a closed and idle node: it alone closes slots."
            ),
        };
        let access = match schema.mode {
            Mode::Static => "WRITE, CONFIG and ADMINISTRATOR",
            _ => "WRITE",
        };
        self.note(&format!(
            "Slotwright, format {}: enrols a node in group {}, in {} mode.\n\
             Written by `slotwright node-config`. Run that again rather than edit this.\n\
             Install it to be read last, as config.d/99-slotwright.conf for example,\n\
             and {then}\n\
             The controller needs {access} access to the startd.\n\
             This file does not grant it.",
            FORMAT as u8,
            escape(&group.name),
            schema.mode,
        ));
    }

    /// Defines `SLOTWRIGHT_FIELDS`, a list of the fields that are in force.
    fn knob(&mut self, group: &NodeGroup, schema: &Schema, gpus: Gpus) {
        let knob = schema.knob(FORMAT);
        self.note("The one knob, which holds the layout.");
        self.set("STARTD.ENABLE_PERSISTENT_CONFIG", "true");
        self.only_if("! defined PERSISTENT_CONFIG_DIR", |file| {
            file.set("PERSISTENT_CONFIG_DIR", "$(SPOOL)");
        });
        self.set("STARTD.SETTABLE_ATTRS_CONFIG", format!("$(SETTABLE_ATTRS_CONFIG) {knob}"));

        home::write(self, group, gpus);

        self.note(
            "A value counts only if it has the right form and its slots fit. Otherwise the node is\n\
             at home. Text that breaks the test itself does not yield a `y` either.",
        );
        let pattern = format2::knob_pattern(schema);
        self.set("SLOTWRIGHT_TEST", format!(r#"regexp("{pattern}", "$({knob})") ? "y" : "n""#));
        self.set("SLOTWRIGHT_TESTED", "$EVAL(SLOTWRIGHT_TEST)");
        self.set("SLOTWRIGHT_IF_y", format!("$({knob})"));
        let counts = (KNOB_COUNTS..).take(schema.types.len()).map(|at| format!("int(k[{at}])"));
        let counts: Vec<_> = counts.collect();
        let room = ["$(SLOTWRIGHT_CPUS)".into(), "$(SLOTWRIGHT_MEMORY)".into(), gpus.0.to_string()];
        self.set(
            "SLOTWRIGHT_CHOICE",
            format!(
                "[ k = split(\"$(SLOTWRIGHT_IF_$SUBSTR(SLOTWRIGHT_TESTED,0,1))\", \",\");\n\
                 fits = size(k) > {KNOB_COUNTS} && {} > 0\n&& {};\n\
                 v = fits ? join(\",\", k) : strcat(\"0,0,\", $(SLOTWRIGHT_HOME)) ].v",
                counts.join(" + "),
                rules::sums_fit(schema, &counts, room)
            ),
        );
        self.set("SLOTWRIGHT_FIELDS", "split(\"$EVAL(SLOTWRIGHT_CHOICE)\", \",\")");
    }

    /// The `STARTD.` prefix outranks the site's own slot lines, wherever they are read.
    fn slot_types(&mut self, schema: &Schema, count: impl Fn(usize) -> String) {
        self.set("STARTD.MAX_SLOT_TYPES", schema.types.len());
        self.set("STARTD.NUM_SLOTS", 1);
        for (index, kind) in schema.types.iter().enumerate() {
            let (number, [cpus, memory, gpus]) = (index + 1, kind.size.amounts());
            self.note(&escape(kind.name.as_str()));
            self.set(
                &format!("STARTD.SLOT_TYPE_{number}"),
                format!("cpus={cpus}, memory={memory}, gpus={gpus}, disk=auto, swap=auto"),
            );
            self.set(&format!("STARTD.NUM_SLOTS_TYPE_{number}"), count(index));
            self.set(&format!("SLOT_TYPE_{number}_PARTITIONABLE"), "false");
            self.set(&format!("SLOT_TYPE_{number}_BACKFILL"), "false");
            if schema.mode == Mode::Overlay {
                self.set(&format!("SLOT_TYPE_{number}_NAME_PREFIX"), "slot");
            }
        }
    }

    fn static_slots(&mut self, group: &NodeGroup, schema: &Schema, gpus: Gpus) {
        self.knob(group, schema, gpus);
        let counts = (KNOB_COUNTS..).take(schema.types.len()).map(|at| format!("k[{at}]"));
        let counts = format!("join(\",\", {{{}}})", counts.collect::<Vec<_>>().join(", "));
        self.note(
            "A restart forgets what was published. Until the controller publishes again, the node is\n\
             closed for as long as the knob says.",
        );
        for (name, field, quote) in
            [(UNTIL, "k[0]", ""), (RECORD, "k[1]", "\""), (LAYOUT, &counts, "\"")]
        {
            let source = format!("SLOTWRIGHT_KNOB_{}", name["Slotwright".len()..].to_uppercase());
            self.set(&source, format!("[ k = $(SLOTWRIGHT_FIELDS); v = {field} ].v"));
            self.set(name, format!("{quote}$EVAL({source}){quote}"));
        }
        self.set(ADMIT, "false");
        self.set(END_CLAIMS, "true");
        let names = [UNTIL, RECORD, LAYOUT, ADMIT, END_CLAIMS].join(" ");
        self.set("STARTD_ATTRS", format!("$(STARTD_ATTRS)\n{names}"));

        self.note("The slots that the startd makes when it starts. They replace the site's own.");
        self.slot_types(schema, |index| format!("int(split($({LAYOUT}), \",\")[{index}])"));
    }

    fn overlay_slots(&mut self, schema: &Schema, disk: Option<Kilobytes>) {
        let all = schema.inflated();
        self.note(&format!(
            "Every slot that could fit in {}. They replace the site's own, and the\n\
             totals are inflated to hold them all.",
            schema.hardware
        ));
        self.set("STARTD.NUM_CPUS", all.cpus.0);
        self.set("STARTD.MEMORY", all.memory.0);
        self.set("STARTD.RESERVED_MEMORY", 0);
        self.slot_types(schema, |index| schema.slots[index].to_string());
        if let Some(disk) = disk {
            self.note("Disk is shared evenly among as many slots as can be open at once.");
            let each = disk.0 / most_open(schema);
            self.set("STARTD.DISK", each.saturating_mul(schema.slot_count() as u64));
        }
        self.note("Closed slots weigh nothing, so group quotas stay shares of the real pool.");
        let weigh = |file: &mut Self, name: &str, site: &str| {
            let shut = rules::shut_and_vacant();
            file.set(name, format!("ifThenElse(({shut}) =?= true, 0, {site})"));
        };
        weigh(self, "STARTD.SLOT_WEIGHT", "$(SLOT_WEIGHT:Cpus)");
        for number in 1..=schema.types.len() {
            let name = format!("SLOT_TYPE_{number}_SLOT_WEIGHT");
            self.only_if(&format!("defined {name}"), |it| weigh(it, &name, &format!("$({name})")));
        }

        self.note("Every slot knows the state of every other.");
        self.set("STARTD_SLOT_ATTRS", "$(STARTD_SLOT_ATTRS) State");
    }

    fn gate(&mut self, schema: &Schema, home: &str) {
        self.note("What the controller reads.");
        let quoted = |text: String| format!("\"{text}\"");
        self.set("SlotwrightFormat", FORMAT as u8);
        self.set("SlotwrightMode", quoted(schema.mode.to_string()));
        self.set("SlotwrightTypes", quoted(schema.types_text()));
        self.set("SlotwrightHardware", quoted(size_text(schema.hardware)));
        self.set("SlotwrightKnob", quoted(schema.knob(FORMAT)));

        self.note(
            "Whether a slot shows that its job checkpoints itself. Later config may undo that.",
        );
        let marks = CHECKPOINTS.join(" ");
        let test = format!(r#"regexp("{marks}", "$(STARTD_JOB_ATTRS)") ? "true" : "false""#);
        self.set("SLOTWRIGHT_SHOWS_JOBS", test);
        self.set("SlotwrightSparesCheckpoints", "$EVAL(SLOTWRIGHT_SHOWS_JOBS)");

        let mut names = "SlotwrightFormat SlotwrightMode SlotwrightTypes SlotwrightHardware\n\
                         SlotwrightKnob SlotwrightSparesCheckpoints\n"
            .to_owned();
        for rule in rules::all(schema, home) {
            if !rule.note.is_empty() {
                self.note(rule.note);
            }
            self.set(&rule.name, rule.text);
            names.push_str(&format!("{} ", rule.name));
        }
        if schema.mode == Mode::Partitionable {
            self.note(
                "How this startd rounds a request, so that the room made for a job is enough.",
            );
            self.set("STARTD_ATTRS", format!("$(STARTD_ATTRS)\n{ROUNDING}"));
        }
        self.note("The site's own settings keep their say.");
        self.set("STARTD_ATTRS", format!("$(STARTD_ATTRS)\n{}", names.trim_end()));
        self.set("STARTD_JOB_ATTRS", format!("$(STARTD_JOB_ATTRS)\n{JOB_ATTRIBUTES}\n{marks}"));
        self.set("SLOTWRIGHT_START", clause(schema.mode));
        self.set(
            "SLOTWRIGHT_ENDS",
            "MY.SlotwrightEndsClaim =?= true && MY.SlotwrightMayEnd =?= true",
        );
        let start = |name: &str| format!("($({name}:true)) && $(SLOTWRIGHT_START)");
        let worklife =
            |name: &str| format!("ifThenElse($(SLOTWRIGHT_ENDS), 0, $({name}:undefined))");
        self.set("START", start("START"));
        self.set("CLAIM_WORKLIFE", worklife("CLAIM_WORKLIFE"));

        self.note("Each of these would replace one of the two above.");
        let mut join = |name: String, with: &dyn Fn(&str) -> String| {
            self.only_if(&format!("defined {name}"), |file| file.set(&name, with(&name)));
        };
        join("DEFAULT_DRAINING_START_EXPR".to_owned(), &start);
        let numbers = match schema.mode {
            Mode::Partitionable => 0..=STOCK_SLOT_TYPES,
            _ => 1..=schema.types.len(),
        };
        for number in numbers {
            join(format!("SLOT_TYPE_{number}_START"), &start);
            join(format!("SLOT_TYPE_{number}_CLAIM_WORKLIFE"), &worklife);
        }
    }
}

/// An upper bound on the slots in an open set: as many of the smallest as fit, by each resource.
fn most_open(schema: &Schema) -> u64 {
    let by = |resource: usize| {
        let mut amounts: Vec<_> = schema.slot_sizes().map(|it| it.amounts()[resource]).collect();
        amounts.sort_unstable();
        let sums = amounts.iter().scan(0, |sum, amount| {
            *sum += amount;
            Some(*sum)
        });
        sums.take_while(|sum| *sum <= schema.hardware.amounts()[resource]).count() as u64
    };
    by(0).min(by(1)).max(1)
}
