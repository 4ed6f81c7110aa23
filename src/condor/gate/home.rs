//! The home layout as config. A static node works it out from its own size.

use super::file::File;
use super::schema::Schema;
use crate::policy::{Home, NodeGroup};
use crate::units::Gpus;

/// The knob's counts have four digits. No node has that many slots of one type.
const ANY_NUMBER: u32 = 9999;

/// A digit for each of an overlay's slots: 1 if it is open at home.
pub fn digits(group: &NodeGroup, schema: &Schema) -> String {
    let counts = group.home_counts(schema.hardware).into_iter().zip(&schema.slots);
    counts
        .flat_map(|(open, all)| (0..*all).map(move |nth| if nth < open { '1' } else { '0' }))
        .collect()
}

/// Defines `SLOTWRIGHT_HOME`, an expression for a static node's counts with commas between.
///
/// It follows [`NodeGroup::home_counts`], step for step. Neither macros nor ClassAds remember a
/// value, so each step reads the one before exactly once, or the work would double with every step.
pub fn write(file: &mut File, group: &NodeGroup, gpus: Gpus) {
    file.note("The node's size, as the startd reckons it.");
    file.set("SLOTWRIGHT_CPUS", "int($(NUM_CPUS))");
    file.set(
        "SLOTWRIGHT_MEMORY",
        "((int($(MEMORY:0)) > 0 ? int($(MEMORY:0)) : $(DETECTED_MEMORY))\n\
         - int($(RESERVED_MEMORY:0)))",
    );
    file.note(
        "The home layout, a type at a time. Each step gives the cores, memory and GPUs that are\n\
         left, and then the count of each type.",
    );
    let types = &group.types;
    let zeros = ", 0".repeat(types.len());
    let first = format!("$(SLOTWRIGHT_CPUS), $(SLOTWRIGHT_MEMORY), {}{zeros}", gpus.0);
    file.set("SLOTWRIGHT_STEP_0", format!("join(\",\", {{{first}}})"));

    let stated = |index: usize| match &group.home {
        Home::Layout(layout) => layout.count(&types[index].name),
        _ if index == 0 => ANY_NUMBER,
        _ => 0,
    };
    let indices = 0..types.len();
    let least = indices.clone().map(|index| (index, group.min.count(&types[index].name), false));
    let home = indices.clone().map(|index| (index, stated(index), false));
    let rescue = indices.map(|index| (index, ANY_NUMBER, true));
    let counts: Vec<_> = (0..types.len()).map(|index| format!("s[{}]", 3 + index)).collect();
    let mut step = 0;
    for (index, wanted, only_if_empty) in least.chain(home).chain(rescue) {
        let wanted = wanted.min(group.max_of(&types[index].name)).min(ANY_NUMBER);
        if wanted == 0 {
            continue;
        }
        let mut bounds = vec![format!("{wanted} - {}", counts[index])];
        let mut after = Vec::new();
        for (at, each) in types[index].size.amounts().into_iter().enumerate() {
            bounds.extend((each > 0).then(|| format!("s[{at}] / {each}")));
            after.push(format!("s[{at}] - {each} * n"));
        }
        after.extend(counts.iter().cloned());
        after[3 + index].push_str(" + n");
        let unless = if only_if_empty { counts.join(" + ") + " > 0 ? 0 : " } else { String::new() };
        file.set(
            &format!("SLOTWRIGHT_STEP_{}", step + 1),
            format!(
                "[ s = {{$EVAL(SLOTWRIGHT_STEP_{step})}};\n\
                 n = {unless}max({{0, min({{{}}})}});\n\
                 v = join(\",\", {{{}}}) ].v",
                bounds.join(", "),
                after.join(", ")
            ),
        );
        step += 1;
    }
    let counts = counts.join(", ");
    file.set(
        "SLOTWRIGHT_HOME",
        format!("[ s = {{$EVAL(SLOTWRIGHT_STEP_{step})}}; v = join(\",\", {{{counts}}}) ].v"),
    );
}
