//! Writes a draft as a commented policy file.

use std::collections::{BTreeMap, BTreeSet};

use toml::Value;

use super::{Draft, GroupDraft, counted, select};
use crate::policy::Control;
use crate::policy::file::FORMAT;
use crate::policy::groups::is_safe_name;
use crate::pool::{Mode, Node, SlotType};
use crate::units::{Size, roughly};

/// Hands out names that differ by more than letter case.
#[derive(Default)]
struct Names(BTreeSet<String>);

impl Names {
    fn fresh(&mut self, wish: &str) -> String {
        let mut name = wish.to_owned();
        for suffix in 2.. {
            if self.0.insert(name.to_lowercase()) {
                break;
            }
            name = format!("{wish}-{suffix}");
        }
        name
    }
}

impl Draft<'_> {
    /// The file's text, under a heading of these lines.
    pub fn text(&self, heading: &[String]) -> String {
        let mut parts = vec![
            format!("{}\nformat = {FORMAT}\n", comment(&heading.join("\n"))),
            control(&Control::default()),
        ];
        let types = self.type_names();
        let mut first = "# The sizes that slots may have. 1GB is 1024MB.\n";
        for (size, name) in &types {
            let memory = size.memory.to_string().replace(' ', "");
            let gpus =
                if size.gpus.0 > 0 { format!("gpus = {}\n", size.gpus.0) } else { String::new() };
            parts.push(format!(
                "{}[[slot_type]]\nname = \"{name}\"\ncpus = {}\nmemory = \"{memory}\"\n{gpus}",
                std::mem::take(&mut first),
                size.cpus.0
            ));
        }
        let mut names = Names::default();
        parts.extend(self.groups.iter().map(|group| self.group(group, &types, &mut names)));
        if !self.partitionable.is_empty() {
            parts.push(format!(
                "{}{}types = []                  # room is reserved for a job of any size\n",
                comment(&format!("{} with a partitionable slot.", described(&self.partitionable))),
                self.opening("partitionable", Mode::Partitionable, &self.partitionable)
            ));
        }
        if self.left_out > 0 {
            let note = "have rare hardware or no usable slot, and are in no group";
            parts.push(comment(&format!("{} of the nodes {note}.", self.left_out)));
        }
        parts.join("\n")
    }

    /// A size keeps the name that it has on an enrolled node.
    fn type_names(&self) -> BTreeMap<Size, String> {
        let mut taken = Names::default();
        let mut names = BTreeMap::new();
        for group in &self.groups {
            let enrolled = group.nodes.iter().find_map(|node| node.gate()).map(|gate| &gate.types);
            for size in &group.types {
                let known = enrolled.into_iter().flatten().find(|kind| {
                    kind.size == *size && is_safe_name(&format!("{}-1000", kind.name))
                });
                let name = known.cloned().unwrap_or_else(|| SlotType::unnamed(*size)).name;
                names.entry(*size).or_insert_with(|| taken.fresh(name.as_str()));
            }
        }
        names
    }

    fn opening(&self, name: &str, mode: Mode, nodes: &[&Node]) -> String {
        let matches = select::expression(nodes, self.snapshot)
            .map_or_else(String::new, |text| format!("match = {}\n", Value::from(text)));
        format!("[[group]]\nname = \"{name}\"\n{matches}mode = \"{mode}\"\n")
    }

    fn group(
        &self,
        group: &GroupDraft,
        types: &BTreeMap<Size, String>,
        names: &mut Names,
    ) -> String {
        let name = match (self.groups.len(), group.total) {
            (1, _) => names.fresh("workers"),
            (_, total) => names.fresh(&format!("nodes-{}", SlotType::unnamed(total).name)),
        };
        let listed: Vec<_> =
            group.types.iter().map(|size| format!("\"{}\"", types[size])).collect();
        let home = counted(&group.home)
            .into_iter()
            .map(|(size, count)| format!("{} = {count}", types[&size]));
        let origin =
            if group.home == group.today { "today's layout" } else { "the imported layout" };
        let hint = match group.mode {
            Mode::Static => {
                "\nA static node is reshaped only when idle; \"overlay\" need not wait."
            }
            _ => "",
        };
        format!(
            "{}{}types = [{}]\nhome = {{ {} }}   # {origin}\n",
            comment(&format!("{}, with {}.{hint}", described(&group.nodes), group.total)),
            self.opening(&name, group.mode, &group.nodes),
            listed.join(", "),
            home.collect::<Vec<_>>().join(", "),
        )
    }
}

fn described(nodes: &[&Node]) -> String {
    match nodes {
        [] => "No node".to_owned(),
        [node] => format!("1 node ({})", node.name.as_str().escape_debug()),
        [node, ..] => {
            format!("{} nodes (such as {})", nodes.len(), node.name.as_str().escape_debug())
        }
    }
}

/// TOML allows no control character in a comment.
fn comment(text: &str) -> String {
    let line = |line: &str| {
        format!("# {}", line.replace(char::is_control, " ")).trim_end().to_owned() + "\n"
    };
    text.lines().map(line).collect()
}

fn control(default: &Control) -> String {
    let spans = [
        ("interval", default.interval, "between polls"),
        ("min_wait", default.min_wait, "a job counts once it has been idle this long"),
        ("cooldown", default.cooldown, "between reshapes of one node"),
        ("restore_after", default.restore_after, "an unwanted layout goes home after this long"),
        ("lease", default.lease, "a reservation ends if not renewed in this time"),
    ];
    let spans = spans.map(|(key, span, why)| (key, roughly(span), why));
    let budget = ("max_changing", "auto".to_owned(), "nodes at once; or a count, or as \"10%\"");
    let lines = spans.into_iter().chain([budget]);
    let lines =
        lines.map(|(key, value, why)| format!("{:<28}# {why}\n", format!("{key} = \"{value}\"")));
    format!("[control]\n{}", lines.collect::<String>())
}
