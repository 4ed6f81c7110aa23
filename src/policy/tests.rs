//! Policies against pools: deriving, drafting and warning.

use std::sync::Arc;
use std::time::Duration;

use super::demand::Jobs;
use super::draft::Draft;
use super::*;
use crate::classad::{Ad, Expr};
use crate::pool::*;
use crate::units::{Size, Time};

fn gb(cpus: u32, memory: u64) -> Size {
    Size::new(cpus, memory * 1024, 0)
}

/// `name` is `host` or `glidein@host`.
fn node(name: &str, total: Size, slots: &[Size]) -> Node {
    let mut ad = Ad::default();
    ad.set("Name", format!("slot1@{name}").as_str());
    ad.set("Machine", name.rsplit('@').next().unwrap());
    ad.set("DetectedCpus", i64::from(total.cpus.0));
    ad.set("DetectedMemory", total.memory.0 as i64);
    let slots = slots.iter().map(|size| Slot { size: *size, ..Slot::default() }).collect();
    Node { name: name.into(), total, slots, ad: Arc::new(ad), ..Node::default() }
}

fn carved(name: &str, total: Size) -> Node {
    let mut node = node(name, total, &[total]);
    node.slots[0].kind = SlotKind::Partitionable { whole: total };
    Arc::make_mut(&mut node.ad).set("PartitionableSlot", true);
    node
}

fn enrolled(node: Node, mode: Mode, types: &[(&str, Size)]) -> Node {
    let types = types.iter().map(|(name, size)| SlotType { name: (*name).into(), size: *size });
    let setting = Setting { open: [0].into(), ..Setting::default() };
    let gate = Gate {
        format: crate::pool::Format::Two,
        mode,
        types: types.collect(),
        knob: String::new(),
        setting,
    };
    Node { enrolment: Enrolment::Enrolled(Arc::new(gate)), ..node }
}

fn job(request: Size, requirements: &str) -> JobClass {
    let mut ad = Ad::default();
    ad.set("Requirements", Expr::parse(requirements).unwrap());
    JobClass {
        request: request.into(),
        ad: Arc::new(ad),
        arrivals: vec![(Time(0), 1)],
        ..JobClass::default()
    }
}

fn pool(nodes: Vec<Node>, classes: Vec<JobClass>) -> Snapshot {
    Snapshot {
        nodes: nodes.into_iter().map(Arc::new).collect(),
        classes: classes.into_iter().map(Arc::new).collect(),
        ..Snapshot::default()
    }
}

fn owner<'a>(policy: &'a Policy, node: &Node) -> &'a NodeGroup {
    &policy.groups[policy.group_of(node).unwrap()]
}

fn names(group: &NodeGroup) -> Vec<&str> {
    group.types.iter().map(|kind| kind.name.as_str()).collect()
}

fn three_modes() -> Snapshot {
    let overlay = [("one", gb(1, 2)), ("four", gb(4, 8))];
    let nodes = vec![
        node("a", gb(4, 8), &[gb(1, 2); 4]),
        carved("b", gb(4, 8)),
        enrolled(node("c", gb(4, 8), &[gb(1, 2); 4]), Mode::Overlay, &overlay),
    ];
    pool(nodes, [gb(1, 1), gb(1, 6), gb(1, 64)].map(|size| job(size, "true")).into())
}

const SLIM: &str = "[[slot_type]]\nname = 'slim'\ncpus = 1\nmemory = '2GB'\n";

#[test]
fn a_derived_policy_has_each_nodes_mode_and_a_type_for_each_starved_job() {
    let pool = three_modes();
    let policy = derive(&pool);
    let groups = pool.nodes.iter().map(|node| owner(&policy, node));
    assert_eq!(
        Vec::from_iter(groups.map(|group| (group.mode, names(group)))),
        [
            (Mode::Static, vec!["1c-2gb", "1c-6gb"]),
            (Mode::Partitionable, vec![]),
            (Mode::Overlay, vec!["one", "four"]),
        ]
    );
    assert_eq!(policy.control.min_wait, Duration::ZERO);
    assert_eq!(warnings(&policy, &pool), [""; 0]);
}

#[test]
fn a_size_stated_only_in_requirements_gets_a_type() {
    for (requirements, name) in [
        ("TARGET.Memory >= 4000 && TARGET.Machine != \"z\"", "1c-4000mb"),
        ("Memory * 1024 > 4096000 && Memory < 7000", "1c-4001mb"),
        ("TARGET.Cpus >= 2 && TARGET.Memory >= 3072", "2c-3gb"),
    ] {
        let pool =
            pool(vec![node("a", gb(4, 8), &[gb(1, 2); 4])], vec![job(gb(1, 0), requirements)]);
        assert_eq!(names(&derive(&pool).groups[0]), ["1c-2gb", name]);
    }
}

#[test]
fn a_varied_pool_gets_few_groups_and_types_that_cover_its_queue() {
    let mut random = fastrand::Rng::with_seed(7);
    let nodes = (0..2000).map(|index| {
        let (cpus, each) = (1 << random.u32(2..6), Size::new(1, random.u64(1900..4100), 0));
        node(&format!("n{index}"), each * cpus, &vec![each; cpus as usize])
    });
    let nodes = nodes.collect();
    let mut request = || Size::new(random.u32(1..5), random.u64(100..30_000), 0);
    let pool = pool(nodes, (0..500).map(|_| job(request(), "true")).collect());
    let policy = derive(&pool);
    assert!(policy.groups.len() <= 8 && policy.groups.iter().all(|group| group.types.len() <= 10));
    assert!(pool.nodes.iter().all(|node| policy.group_of(node).is_some()));
    let types: Vec<_> = policy.groups.iter().flat_map(|group| &group.types).collect();
    assert!(
        pool.classes.iter().all(|job| types.iter().any(|kind| job.request.size.fits_in(kind.size)))
    );
}

#[test]
fn types_without_groups_go_to_every_node_in_its_own_mode() {
    let pool = three_modes();
    let policy = parse(SLIM, "p").unwrap().complete(&pool);
    for node in &pool.nodes {
        let group = owner(&policy, node);
        assert_eq!((group.mode, names(group)), (mode_of(node), vec!["slim"]));
    }
}

#[test]
fn control_alone_is_kept_and_the_rest_is_derived() {
    let pool = three_modes();
    let policy = parse("[control]\nmin_wait = '7s'", "p").unwrap().complete(&pool);
    assert_eq!(policy.control.min_wait, Duration::from_secs(7));
    assert_eq!(policy.groups, derive(&pool).groups);
}

#[test]
fn what_does_not_suit_the_pool_gets_a_warning() {
    let group = "[[group]]\nname = 'g'\nmode = 'static'\n";
    let huge = "[[slot_type]]\nname = 'huge'\ncpus = 1\nmemory = '1TB'\n";
    for (more, expected) in [
        (huge.to_owned(), "slot type `huge` (1 core, 1024 GB) fits no node"),
        (format!("{group}match = 'Machine == \"z\"'"), "group `g`: matches no node"),
        (format!("{group}match = 'Machin == \"a\"'"), "none has the attribute Machin"),
        (format!("{group}{}", group.replace("'g'", "'h'")), "group `h`: earlier groups own"),
        (
            format!("{group}home = {{ slim = 5 }}"),
            "`home` (5 slim: 5 cores, 10 GB) does not fit 3 of",
        ),
        (format!("{group}min = {{ slim = 5 }}"), "`min` (5 slim"),
        (group.replace("static", "partitionable") + "home.slim = 1", "`home` has no effect"),
    ] {
        let found = warnings(&parse(&format!("{SLIM}{more}"), "p").unwrap(), &three_modes());
        assert!(matches!(&found[..], [one] if one.contains(expected)), "{more}: {found:?}");
    }
}

fn drafted(pool: &Snapshot, jobs: &[(Size, f64)]) -> (Policy, String) {
    let jobs: Vec<_> =
        jobs.iter().map(|&(size, count)| Jobs { size, count, seconds: count }).collect();
    let mut draft = Draft::of(pool);
    draft.fit(&jobs, 4);
    let text = draft.text(&["A heading\u{1}\nof two lines".to_owned()]);
    (parse(&text, "draft").unwrap_or_else(|error| panic!("{error}\n{text}")), text)
}

#[test]
fn a_draft_keeps_every_nodes_mode_and_layout() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let nodes = (0..random.usize(1..25)).map(|index| {
            let hosts =
                [format!("n{index}.lab"), format!("glide+{index}@shared"), format!("'{index}\"")];
            let name = &hosts[random.usize(0..=seed as usize % 3)];
            let total = gb(4, 8 << random.u32(0..2));
            match random.u32(0..4) {
                0 => carved(name, total),
                1 => enrolled(node(name, total, &[gb(4, 8)]), Mode::Overlay, &[("a b", gb(4, 8))]),
                2 => node(name, total, &[gb(1, 2), gb(1, 6)]),
                _ => node(name, total, &[gb(1, 2); 4]),
            }
        });
        let pool = pool(nodes.collect(), Vec::new());
        let (policy, text) = drafted(&pool, &[(gb(1, 12), 3.0), (gb(2, 0), 1.0)]);
        assert_eq!(policy.control, Control::default());
        assert_eq!(warnings(&policy, &pool), [""; 0], "{text}");
        for node in &pool.nodes {
            let group = owner(&policy, node);
            let home = Layout::of_counts(&group.home_counts(node.total), &group.types);
            assert_eq!((group.mode, home), (mode_of(node), node.layout(&group.types)), "{text}");
        }
    }
}

#[test]
fn a_drafts_groups_take_in_new_nodes_of_the_same_model() {
    let model =
        |name, memory| node(name, Size::new(4, memory, 0), &[Size::new(1, memory / 4, 0); 4]);
    let nodes = vec![model("a", 7900), model("b", 7960), model("c", 32000), carved("d", gb(8, 64))];
    let (policy, text) = drafted(&pool(nodes, Vec::new()), &[]);
    assert_eq!(policy.groups.len(), 3, "{text}");
    assert_eq!(names(owner(&policy, &model("new", 7990))), ["1c-1975mb"]);
    assert_eq!(owner(&policy, &carved("newer", gb(2, 2))).mode, Mode::Partitionable);
}

#[test]
fn a_draft_adds_only_the_types_that_are_worth_having() {
    let pool = pool(vec![node("a", gb(16, 64), &[gb(1, 4); 16])], Vec::new());
    let near_8 = |memory| (Size::new(1, memory, 0), 100.0);
    let jobs = [(gb(1, 4), 900.0), (gb(1, 1), 1.0), near_8(7800), near_8(8000), (gb(8, 32), 20.0)];
    assert_eq!(names(&drafted(&pool, &jobs).0.groups[0]), ["1c-4gb", "1c-8gb", "8c-32gb"]);
}

#[test]
fn a_stated_interval_or_lease_moves_the_others_default() {
    for (line, interval, lease) in
        [("", 30, 600), ("interval = '1h'", 3600, 10800), ("lease = 15", 5, 15)]
    {
        let control = parse(&format!("[control]\n{line}"), "p").unwrap().control;
        assert_eq!((control.interval.as_secs(), control.lease.as_secs()), (interval, lease));
    }
}

/// The first TOML block of the reference.
fn reference() -> &'static str {
    let page = include_str!("../../docs/policy.md");
    page.split("```toml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap()
}

#[test]
fn the_reference_shows_the_real_defaults_and_reads_as_it_says() {
    let policy = parse(reference(), "docs/policy.md").unwrap();
    assert_eq!(policy.control, Control::default());
    let [group] = &policy.groups[..] else { panic!("{policy:?}") };
    assert_eq!(Vec::from_iter(group.types.iter().map(|kind| kind.size)), [gb(1, 2), gb(1, 6)]);
    assert_eq!(group.home_counts(gb(8, 16)), [4, 0]);
    assert_eq!((group.min.to_string(), group.max_of(&"fat".into())), ("1 slim".to_owned(), 1));
    assert_eq!(policy.group_of(&node("b1", gb(4, 8), &[])), Some(0));
    assert_eq!(policy.group_of(&node("a1", gb(4, 8), &[])), None);
}

#[test]
fn a_damaged_policy_is_read_or_refused_at_a_place_and_never_panics() {
    let mut random = fastrand::Rng::with_seed(3);
    let noise: Vec<_> = "\"'[]{}=.,#-\n\r\t\\ 09é\u{0}".chars().collect();
    for _ in 0..1000 {
        let mut text: Vec<_> = reference().chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            text[at] = noise[random.usize(..noise.len())];
        }
        text.truncate(random.usize(..2 * text.len()));
        if let Err(error) = parse(&String::from_iter(text), "p") {
            let error = error.to_string();
            assert!(error.starts_with("p:") && error.contains("\nhelp: "), "{error}");
        }
    }
}
