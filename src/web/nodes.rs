//! The page's list of nodes: the changing ones first, a page at a time, under a summary of all.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rustc_hash::FxHashMap;

use super::bars::{CoreUse, Slots};
use super::page::View;
use crate::control::Decision;
use crate::plan::{Bar, Change, InFlight, LeaseState};
use crate::policy::{Policy, mode_of};
use crate::pool::{Mode, Node, Use};
use crate::reconcile::standing_goal;
use crate::text::{grouped, grouped_count};
use crate::units::Size;

const PAGE: usize = 25;
/// The kinds of node in the summary. The rest share a row.
const MAX_KINDS: usize = 8;

/// What the plan says of a node.
#[derive(Clone, Copy)]
enum Standing<'a> {
    Planned(&'a Change),
    Leased(&'a InFlight),
    LeftAlone(&'a Bar),
    Steady,
}

impl Standing<'_> {
    /// The nodes that an admin is likelier to want come first.
    fn rank(self) -> u8 {
        match self {
            Self::Leased(lease) if lease.reason != LeaseState::Keeping => 0,
            Self::Planned(_) => 1,
            Self::Leased(_) => 2,
            Self::LeftAlone(Bar::Unsafe(_) | Bar::Outdated | Bar::BackedOff(_)) => 3,
            Self::LeftAlone(_) | Self::Steady => 4,
        }
    }
}

pub fn section(decision: &Decision, policy: &Policy, view: &View) -> Markup {
    let Decision { snapshot, plan } = decision;
    let mut standings = FxHashMap::default();
    standings.extend(plan.left_alone.iter().map(|it| (&it.node, Standing::LeftAlone(&it.reason))));
    standings.extend(plan.in_flight.iter().map(|it| (&it.node, Standing::Leased(it))));
    standings.extend(plan.changes.iter().map(|it| (&it.node, Standing::Planned(it))));
    let found = snapshot.nodes.iter().filter(|node| view.finds(node.name.as_str()));
    let standing = |node: &Node| standings.get(&node.name).copied().unwrap_or(Standing::Steady);
    let mut nodes: Vec<_> = found.map(|node| (&**node, standing(node))).collect();
    nodes.sort_by_key(|(_, standing)| standing.rank());

    let pages = nodes.len().div_ceil(PAGE).max(1);
    let page = view.page().min(pages);
    let shown = &nodes[(page - 1) * PAGE..nodes.len().min(page * PAGE)];
    html! {
        section #nodes {
            h2 {
                "Nodes " span.count { (grouped(nodes.len() as u64)) }
                span.legend {
                    @for usage in Use::ALL { span class=(usage.name()) { (usage.name()) } }
                    span.unused { "in no slot" }
                }
            }
            @if pages > 1 { (summary(&nodes, decision)) }
            @if nodes.is_empty() {
                p.none { @if view.q.is_empty() { "The collector lists no node." } @else { "No node has that in its name." } }
            } @else {
                table.bars {
                    thead { tr { th { "Node" } th { "Now" } th { "As planned" } } }
                    tbody { @for (node, standing) in shown { (row(node, *standing, decision, policy)) } }
                }
            }
            @if pages > 1 {
                form.pager action="#nodes" {
                    input type="hidden" name="q" value=(view.q);
                    button name="page" value=(page - 1) disabled[page == 1] { "Previous" }
                    span { "Page " (page) " of " (grouped(pages as u64)) ", changing nodes first" }
                    button name="page" value=(page + 1) disabled[page == pages] { "Next" }
                }
            }
        }
    }
}

fn summary(nodes: &[(&Node, Standing<'_>)], decision: &Decision) -> Markup {
    let mut kinds = BTreeMap::<(Mode, Size), Vec<_>>::new();
    for (node, standing) in nodes {
        // Like machines report memories that differ by a few megabytes.
        let Size { cpus, memory, gpus } = node.total;
        let size = Size::new(cpus.0, memory.0.saturating_add(512) / 1024 * 1024, gpus.0);
        kinds.entry((mode_of(node), size)).or_default().push((*node, *standing));
    }
    let mut kinds: Vec<_> =
        kinds.into_iter().map(|((mode, size), nodes)| (format!("{mode}, {size}"), nodes)).collect();
    kinds.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
    if kinds.len() > MAX_KINDS {
        let rest = kinds.drain(MAX_KINDS - 1..).flat_map(|(_, nodes)| nodes).collect();
        kinds.push(("of other kinds".to_owned(), rest));
    }
    let row = |kind: &str, nodes: &[(&Node, Standing<'_>)]| {
        let mut cores = CoreUse::default();
        nodes.iter().for_each(|(node, _)| cores.add(node, decision.plan.now));
        let having =
            |test: fn(&Standing<'_>) -> bool| nodes.iter().filter(|it| test(&it.1)).count() as u64;
        let counts = [
            (having(|it| matches!(it, Standing::Leased(_))), "reserved or closed"),
            (having(|it| matches!(it, Standing::Planned(_))), "planned"),
            (having(|it| matches!(it, Standing::LeftAlone(_))), "left alone"),
            (having(|it| matches!(it, Standing::Steady)), "unchanged"),
        ];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let words: Vec<_> =
            counts.map(|(count, what)| format!("{} {what}", grouped(*count))).collect();
        html! { tr {
            td { b { (grouped_count(nodes.len() as u64, "node")) } small { (kind) } }
            td { (cores.draw()) }
            td.quiet { (words.join(", ")) }
        } }
    };
    html! {
        table.bars.kinds {
            thead { tr { th { "Kind" } th { "Cores" } th { "In this plan" } } }
            tbody { @for (kind, nodes) in &kinds { (row(kind, nodes)) } }
        }
    }
}

fn row(node: &Node, standing: Standing<'_>, decision: &Decision, policy: &Policy) -> Markup {
    let group = policy.group_of(node).map(|index| &policy.groups[index]);
    let in_file = node.gate().map(|gate| &gate.types).filter(|types| !types.is_empty());
    let types = in_file.or(group.map(|group| &group.types)).map_or(&[][..], |types| types);
    let now = Slots::of(node, &node.restrictions(decision.plan.now));
    let (action, goal, words) = match standing {
        Standing::Planned(it) => {
            (Some(it.action), Some((it.mode, it.goal.clone())), it.reason.to_string())
        }
        Standing::Leased(it) => {
            let goal = it.goal.clone().or_else(|| standing_goal(node));
            (Some(it.action), goal.map(|goal| (it.mode, goal)), it.reason.to_string())
        }
        Standing::LeftAlone(bar) => (None, None, format!("Left alone: {bar}")),
        Standing::Steady => (None, None, "No change".to_owned()),
    };
    html! {
        tr.node.changing[action.is_some()] {
            td {
                b.name { (node.name.as_str()) }
                small {
                    (mode_of(node).to_string()) ", " (node.total.to_string())
                    @if node.gate().is_none() { ", not enrolled" }
                }
            }
            td { (now.draw(node.total, types)) }
            td {
                @if let Some(((mode, goal), action)) = goal.zip(action) {
                    (Slots::planned(node, mode, &goal, types).draw(node.total, types))
                    small { span.tag.action { (action.to_string()) } " " (words) }
                } @else {
                    span.quiet { (words) }
                }
            }
        }
    }
}
