//! What is odd about a policy on one pool, though the file is sound.

use std::collections::BTreeMap;

use super::{Home, Members, NodeGroup, Policy};
use crate::classad::Scope;
use crate::pool::{Layout, Mode, Node, SlotType, Snapshot};

/// Each is a sentence for the admin. A pool with no nodes gives none.
pub fn warnings(policy: &Policy, snapshot: &Snapshot) -> Vec<String> {
    if snapshot.nodes.is_empty() {
        return Vec::new();
    }
    let mut owned = vec![Vec::new(); policy.groups.len()];
    for node in &snapshot.nodes {
        if let Some(index) = policy.group_of(node) {
            owned[index].push(&**node);
        }
    }
    let mut warnings = unfit_types(policy, &owned);
    for (group, nodes) in policy.groups.iter().zip(&owned) {
        let mut found = misfits(group, nodes);
        if nodes.is_empty() && group.members == Members::Any {
            found.push(why_empty(group, snapshot));
        }
        warnings.extend(found.iter().map(|what| format!("group `{}`: {what}", group.name)));
    }
    warnings
}

/// A type may be meant for only one of the groups that have it, so it is judged on all of them.
fn unfit_types(policy: &Policy, owned: &[Vec<&Node>]) -> Vec<String> {
    let mut hosts = BTreeMap::<_, Vec<&Node>>::new();
    for (group, nodes) in policy.groups.iter().zip(owned) {
        for SlotType { name, size } in &group.types {
            hosts.entry((name, size)).or_default().extend(nodes);
        }
    }
    hosts.retain(|(_, size), nodes| !nodes.iter().any(|node| size.fits_in(node.total)));
    let warnings = hosts.into_iter().filter_map(|((name, size), nodes)| {
        let nearest = nodes
            .iter()
            .min_by(|a, b| size.share_of(a.total).total_cmp(&size.share_of(b.total)))?;
        Some(format!(
            "slot type `{name}` ({size}) fits no node that may have it; the nearest is {} ({})",
            nearest.name, nearest.total
        ))
    });
    warnings.collect()
}

fn why_empty(group: &NodeGroup, snapshot: &Snapshot) -> String {
    let mut failure = None;
    for node in &snapshot.nodes {
        let scope = Scope { my: &node.ad, target: None, now: node.clock.0 };
        match group.matches.as_ref().map(|expr| scope.eval(expr).map(|value| value.is_true())) {
            None | Some(Ok(true)) => return "earlier groups own every node that it matches".into(),
            Some(Ok(false)) => {}
            Some(Err(unknown)) => failure = Some(unknown),
        }
    }
    let read = group.matches.iter().flat_map(|expr| expr.references());
    let absent = read
        .map(|(_, name)| name)
        .find(|name| snapshot.nodes.iter().all(|node| node.ad.get(name).is_none()));
    match (failure, absent) {
        (Some(unknown), _) => format!("matches no node: {unknown}"),
        (_, Some(name)) => format!("matches no node, and none has the attribute {}", name.as_str()),
        _ => "matches no node".into(),
    }
}

fn misfits(group: &NodeGroup, nodes: &[&Node]) -> Vec<String> {
    let home = match &group.home {
        Home::Layout(home) => home.clone(),
        _ => Layout::default(),
    };
    let layouts = [("home", &home), ("min", &group.min)];
    let layouts = layouts.into_iter().filter(|(_, layout)| !layout.is_empty());
    if group.mode == Mode::Partitionable {
        let why = "a partitionable slot reserves room only for jobs that wait";
        return layouts.map(|(key, _)| format!("`{key}` has no effect: {why}")).collect();
    }
    let those = |fails: &dyn Fn(&Node) -> bool| {
        let failing: Vec<_> = nodes.iter().filter(|node| fails(node)).collect();
        let Node { name, total, .. } = failing.first()?;
        Some(format!("{} of its {} nodes, such as {name} ({total})", failing.len(), nodes.len()))
    };
    let too_large = layouts.filter_map(|(key, layout)| {
        let size = layout.size(&group.types)?;
        let those = those(&|node| !size.fits_in(node.total))?;
        Some(format!("`{key}` ({layout}: {size}) does not fit {those}; they get what fits"))
    });
    let bare = those(&|node| !group.types.iter().any(|kind| kind.size.fits_in(node.total)));
    let bare = bare.filter(|_| !matches!(group.members, Members::Named(_)));
    too_large.chain(bare.map(|those| format!("no slot type fits {those}"))).collect()
}
