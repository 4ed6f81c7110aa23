//! Finds a `match` expression for a set of nodes.
//!
//! It must select the same nodes after they are enrolled and reshaped, so it reads nothing that we
//! change: not a slot's size, nor the totals, which an overlay inflates.

use std::collections::BTreeSet;

use super::SAME_MEMORY;
use crate::classad::{Expr, Scope, Value, quote};
use crate::pool::{Node, Snapshot};

const CARVED: &str = "PartitionableSlot =?= true";
const NOT_CARVED: &str = "PartitionableSlot =!= true";

/// Names every attribute that [`expression`] may use, for a query to fetch.
pub fn attributes_read() -> Expr {
    Expr::parse("{Name, Machine, DetectedCpus, DetectedMemory, TotalGPUs, PartitionableSlot}")
        .expect("a constant expression parses")
}

/// `None` if `nodes` is the whole pool. Hardware is preferred to names, since it takes in new nodes.
pub fn expression(nodes: &[&Node], snapshot: &Snapshot) -> Option<String> {
    if nodes.len() == snapshot.nodes.len() {
        return None;
    }
    let names: BTreeSet<_> = nodes.iter().map(|node| &node.name).collect();
    let exact = |text: &String| {
        Expr::parse(text).is_ok_and(|expr| {
            snapshot.nodes.iter().all(|node| {
                let holds = scope(node).eval(&expr).is_ok_and(|value| value.is_true());
                holds == names.contains(&node.name)
            })
        })
    };
    let hardware = [SAME_MEMORY, 1.0].map(|slack| hardware(nodes, slack)).concat();
    let mut candidates = vec![CARVED.to_owned()];
    candidates.extend(hardware.iter().cloned());
    candidates.extend(hardware.iter().map(|hardware| format!("{hardware} && {NOT_CARVED}")));
    candidates.push(NOT_CARVED.to_owned());
    candidates.extend(by_machine(nodes));
    Some(candidates.into_iter().find(exact).unwrap_or_else(|| by_startd(nodes)))
}

fn scope(node: &Node) -> Scope<'_> {
    Scope { my: &node.ad, target: None, now: node.clock.0 }
}

/// The attribute's distinct values, if every node has one.
fn values<T: Ord>(
    nodes: &[&Node],
    name: &str,
    read: impl Fn(&Value) -> Option<T>,
) -> Option<BTreeSet<T>> {
    nodes.iter().map(|node| read(&scope(node).attr(name).ok()?)).collect()
}

/// The nodes' detected cores and memory, and then the same with their GPUs.
fn hardware(nodes: &[&Node], slack: f64) -> Vec<String> {
    let within = |name: &str, slack: f64| {
        let all = values(nodes, name, Value::as_i64)?;
        let (low, high) =
            ((*all.first()? as f64 / slack).floor(), (*all.last()? as f64 * slack).ceil());
        Some(if low == high {
            format!("{name} == {low}")
        } else {
            format!("{name} >= {low} && {name} <= {high}")
        })
    };
    let (Some(cpus), Some(memory)) = (within("DetectedCpus", 1.0), within("DetectedMemory", slack))
    else {
        return Vec::new();
    };
    let with_gpus = nodes.iter().any(|node| node.total.gpus.0 > 0);
    let gpus = if with_gpus { "TotalGPUs > 0" } else { "(TotalGPUs ?: 0) == 0" };
    vec![format!("{cpus} && {memory}"), format!("{cpus} && {memory} && {gpus}")]
}

/// A long list is broken into lines.
fn by_machine(nodes: &[&Node]) -> Option<String> {
    const WIDTH: usize = 72;
    let names = Vec::from_iter(values(nodes, "Machine", |value| value.as_str().map(quote))?);
    let each = names.iter().map(|name| name.len() + ", ".len()).max()?;
    Some(match &names[..] {
        [name] => format!("Machine == {name}"),
        _ if each * names.len() < WIDTH * 2 / 3 => {
            format!("member(Machine, {{{}}})", names.join(", "))
        }
        _ => {
            let lines: Vec<_> =
                names.chunks((WIDTH / each).max(1)).map(|line| line.join(", ")).collect();
            format!("member(Machine, {{\n  {}\n}})", lines.join(",\n  "))
        }
    })
}

/// Glideins share a `Machine`, and differ only in what follows the slot in `Name`.
fn by_startd(nodes: &[&Node]) -> String {
    let names: Vec<_> = nodes.iter().map(|node| fancy_regex::escape(node.name.as_str())).collect();
    let pattern = format!("^((slot|vm)[^@]*@)?({})$", names.join("|"));
    format!("regexp({}, Name, \"i\")", quote(&pattern))
}
