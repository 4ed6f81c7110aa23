use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::condor::probe::{Listing, access_levels, acting_tools};
use crate::condor::version::Version;
use crate::policy::NodeGroup;
use crate::pool::{Enrolment, Format, Gate, Mode, Node, Setting};
use crate::report::doctor::table;

fn gate(format: Format, mode: Mode) -> Gate {
    Gate { format, mode, types: Vec::new(), knob: String::new(), setting: Setting::default() }
}

fn enrolled(mode: Mode, knob: &str) -> Enrolment {
    Enrolment::Enrolled(Arc::new(Gate { knob: knob.to_owned(), ..gate(Format::Two, mode) }))
}

fn pool_of(count: usize, enrolment: impl Fn(usize, &str) -> Enrolment) -> Snapshot {
    let node = |at| {
        let name = format!("worker-{at:05}.batch.example.org");
        let enrolment = enrolment(at, &name);
        Arc::new(Node { name: name.as_str().into(), enrolment, ..Node::default() })
    };
    Snapshot { nodes: (0..count).map(node).collect(), ..Snapshot::default() }
}

fn offline(policy: Option<&Policy>, dry_run: bool) -> Examination<'_> {
    Examination { policy, tools: None, restd: false, dry_run, sample: 20 }
}

fn listing(version: [u32; 3], ahead: i64) -> Listing {
    let (version, ahead) = (Some(Version(version)), Some(ahead));
    Listing { name: String::new(), address: None, version, ahead }
}

#[test]
fn a_sample_is_bounded_has_every_kind_of_file_and_spans_the_names() {
    let snapshot = pool_of(10_000, |at, _| match at {
        7777 => enrolled(Mode::Overlay, "rare"),
        _ if at % 2 == 0 => enrolled(Mode::Static, "common"),
        _ => Enrolment::None,
    });
    let chosen = visit::sample(None, &snapshot, 20);
    assert_eq!(chosen.len(), 20);
    assert!(chosen.iter().all(|node| node.gate().is_some()));
    assert!(chosen.iter().any(|node| node.name.as_str().contains("07777")));
    assert!(chosen[19].name.as_str() > "worker-09000");
    assert_eq!(visit::sample(None, &snapshot, 1).len(), 1);
    assert_eq!(visit::sample(None, &snapshot, usize::MAX).len(), 5001);
}

#[tokio::test]
async fn like_faults_on_thousands_of_nodes_are_one_finding_and_fit_a_screen() {
    let snapshot = pool_of(9000, |at, name| match at % 3 {
        0 => Enrolment::Broken(format!("the START of slot{at}@{name} lacks the gate: mend it")),
        1 => enrolled(Mode::Overlay, "k"),
        _ => Enrolment::None,
    });
    let groups = vec![NodeGroup::new("all\x1b[2J", Mode::Partitionable, Vec::new())];
    let policy = Policy { groups, ..Policy::default() };
    let report = offline(Some(&policy), false).of(Ok(snapshot)).await;
    let check = report.checks.iter().find(|check| check.name == "enrolment").unwrap();
    let found: Vec<_> = check.findings.iter().map(|it| (it.status, it.nodes.len())).collect();
    assert_eq!(found, [(Status::Fail, 3000), (Status::Fail, 3000), (Status::Warn, 3000)]);
    assert_eq!(check.findings[0].mend, "mend it");
    let text = table(&report);
    assert!(!report.ok && text.lines().count() < 40, "{text}");
    assert!(text.lines().all(|line| line.len() <= 80 && !line.contains('\x1b')), "{text}");
}

#[tokio::test]
async fn a_pool_with_no_enrolled_node_passes_only_for_a_dry_run() {
    for dry_run in [true, false] {
        let report = offline(None, dry_run).of(Ok(pool_of(2, |_, _| Enrolment::None))).await;
        assert_eq!(report.ok, dry_run);
    }
}

#[test]
fn skew_is_judged_against_the_negotiator_and_not_the_collector() {
    let status = |node: i64, negotiator: i64| {
        let listed = Ok(vec![("a".into(), listing([24, 0, 0], node))]);
        let negotiators = Ok(vec![listing([24, 0, 0], negotiator)]);
        clocks::check(Duration::from_secs(600), &listed, &negotiators, &[]).status
    };
    assert_eq!([status(900, 895), status(-30, 0)], [Status::Ok, Status::Warn]);
    assert_eq!([status(0, 150), status(75, -75)], [Status::Fail; 2]);
}

#[test]
fn only_a_release_older_than_the_tested_one_is_a_finding() {
    let nodes = [("old", [9, 0, 17]), ("new", [23, 10, 1])];
    let listed = Ok(nodes.map(|(name, version)| (name.into(), listing(version, 0))).to_vec());
    let check = site::versions(Some(Version([25, 0, 0])), &listed);
    assert_eq!(check.summary, "tools 25.0.0, nodes 9.0.17 to 23.10.1");
    assert_eq!(check.findings.iter().flat_map(|it| &it.nodes).collect::<Vec<_>>(), [&"old".into()]);
}

#[test]
fn a_node_is_asked_only_for_the_access_and_tools_that_its_format_and_mode_take() {
    let (publish, knob) = ("update_machine_ad", "config_val reconfig");
    for (format, mode, levels, tools) in [
        (Format::Two, Mode::Partitionable, "WRITE", publish.to_owned()),
        (Format::Two, Mode::Overlay, "WRITE", publish.to_owned()),
        (Format::One, Mode::Overlay, "CONFIG ADMINISTRATOR", knob.to_owned()),
        (Format::One, Mode::Static, "CONFIG ADMINISTRATOR", format!("{knob} drain restart")),
        (
            Format::Two,
            Mode::Static,
            "CONFIG ADMINISTRATOR WRITE",
            format!("{publish} {knob} drain restart"),
        ),
    ] {
        let gate = gate(format, mode);
        assert_eq!(access_levels(&gate).join(" "), levels);
        assert_eq!(acting_tools(&[&gate]).join(" ").replace("condor_", ""), tools);
    }
    assert_eq!(acting_tools(&[]), acting_tools(&[&gate(Format::Two, Mode::Static)]));
}

#[tokio::test]
async fn format_1_is_named_with_its_upgrade_and_only_it_is_left_alone_for_a_rank() {
    let mut snapshot = pool_of(3, |at, _| match [Format::One, Format::Two].get(at) {
        Some(format) => Enrolment::Enrolled(Arc::new(gate(*format, Mode::Partitionable))),
        None => Enrolment::None,
    });
    snapshot.nodes.iter_mut().for_each(|node| Arc::make_mut(node).ranking.preempts = true);
    let names: Vec<_> = snapshot.nodes.iter().map(|node| node.name.clone()).collect();
    let groups = vec![NodeGroup::new("all", Mode::Partitionable, Vec::new())];
    let policy = Policy { groups, ..Policy::default() };
    let report = offline(Some(&policy), false).of(Ok(snapshot)).await;
    let findings = |name| &report.checks.iter().find(|it| it.name == name).unwrap().findings[..];

    let [old, bare] = findings("enrolment") else { panic!("{report:?}") };
    assert_eq!((old.status, &old.nodes[..], &*old.mend), (Status::Warn, &names[..1], UPGRADE));
    assert!(old.problem.contains("format 1"), "{old:?}");
    assert!(bare.nodes == names[2..] && bare.mend.ends_with(RECONFIG), "{bare:?}");
    let [ranked] = findings("preemption") else { panic!("{report:?}") };
    assert_eq!((&ranked.nodes[..], &*ranked.mend), (&names[..1], UPGRADE));
}
