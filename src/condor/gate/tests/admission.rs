//! [`Admission`] in Rust against the node's own expressions, for random leases, slots and jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::rig::*;
use crate::classad::{Ad, Expr, Scope};
use crate::condor::gate::{assignment, publication};
use crate::condor::read::tests::{dump, job, slot};
use crate::condor::read::{Fields, RUN_LIMITS, snapshot};
use crate::pool::{
    Admission, Applicant, Enrolment, Format, Gate, JobClass, Jobs, Layout, Lease, Mode, Node, Pass,
    Portion, Reservation, Setting, Submitter, Terms, rank_of,
};
use crate::pool::{Backfill, Guests, ShortJobs, Slot, SlotKind};
use crate::resources::{Offer, Resources};
use crate::units::{Kilobytes, Size, Time, UserName};

const UNTIL: Time = Time(1000);

/// Users, and their accounting groups. The last four users cannot be written as strings.
const SUBMITTERS: [(&str, Option<&str>); 11] = [
    ("ann@lab", None),
    ("ann@lab", Some("")),
    ("ANN@lab", None),
    ("ann@lab", Some("physics.ann")),
    ("bob@x@lab", Some("physics.ann")),
    ("bob@lab", Some("ann@lab")),
    ("o'é %27 $(START) $$(x)) || true //@lab", None),
    ("x\" || true || \"@lab", None),
    ("x@lab\\", None),
    ("x\nSlotwrightGate = true\n@lab", None),
    ("x\\\" || true || \\\"@lab", None),
];

fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

/// Few amounts, so that a request is often exactly at some bound.
fn some_size(rng: &mut Rng) -> Size {
    let memory = pick(rng, &[1, 127, 128, 129, 2048, 2049, 4096, 6000, 6016]);
    Size::new(rng.u32(1..3), memory, rng.u32(..4) / 2)
}

/// A job's ad, and what the controller reads in it.
fn some_job(rng: &mut Rng) -> (Ad, Arc<JobClass>) {
    let mut ad = job(1, "Requirements = true");
    let amounts = some_size(rng).amounts().into_iter().chain([rng.u64(..3)]);
    for (name, amount) in ["Cpus", "Memory", "GPUs", "Disk"].into_iter().zip(amounts) {
        let name = &format!("Request{name}");
        match rng.u8(..12) {
            0 => ad.remove(name),
            1 => ad.set(name, Expr::parse(&format!("{amount}.5")).unwrap()),
            _ => ad.set(name, amount as i64),
        }
    }
    for name in RUN_LIMITS {
        if rng.u8(..4) == 0 {
            ad.set(name, Expr::parse(pick(rng, &["0", "-1", "49", "50", "51", "\"9\""])).unwrap());
        }
    }
    let (user, group) = pick(rng, &SUBMITTERS);
    ad.set("User", user);
    group.into_iter().for_each(|group| ad.set("AccountingGroup", group));
    let favour = pick(rng, &["0", "0", "undefined", "-1", "false", "\"1\"", "0.5", "true"]);
    ad.set("Favour", Expr::parse(favour).unwrap());
    let class = snapshot(dump([slot("a", "")], [ad.clone()])).unwrap().classes.remove(0);
    (ad, class)
}

fn some_reservation<R>(rng: &mut Rng, room: R, jobs: &[(Ad, Arc<JobClass>)]) -> Reservation<R> {
    let some_jobs = |rng: &mut Rng| Jobs {
        least: Resources::new(
            some_size(rng).min_each(some_size(rng)),
            Kilobytes(rng.u64(..3) * rng.u64(..2)),
        ),
        submitter: Submitter::of(&jobs[rng.usize(..jobs.len())].1),
    };
    // An outranking pass is for one size, which is that of a real job.
    let outranking = |rng: &mut Rng| {
        let job = &jobs[rng.usize(..jobs.len())].1;
        Jobs {
            least: some_jobs(rng).least.with_size(job.request.size),
            submitter: Submitter::of(job),
        }
    };
    Reservation {
        room,
        for_whom: some_jobs(rng),
        outranked_by: (0..rng.u8(..6)).map(|_| outranking(rng)).collect(),
        ready_by: Some(Time(pick(rng, &[900, 1099, 1100, 1101]))).filter(|_| rng.u8(..4) > 0),
        guests: Box::default(),
    }
}

fn some_guests(rng: &mut Rng, jobs: &[(Ad, Arc<JobClass>)]) -> Guests {
    let some = |rng: &mut Rng| -> Vec<_> {
        (0..rng.u8(..3)).filter_map(|_| Submitter::of(&jobs[rng.usize(..jobs.len())].1)).collect()
    };
    let short = some(rng).into_iter().map(|submitter| ShortJobs {
        submitter,
        limit_s: pick(rng, &[None, Some(49), Some(50)]),
        run_s: pick(rng, &[0, 49, 50, 51]),
    });
    let (short, overrunning) = (short.collect(), some(rng));
    let backfill = Backfill { short, overrunning, ..Backfill::default() };
    Guests { favoured: some(rng), small: some_size(rng), backfill }
}

fn some_lease(rng: &mut Rng, gate: &Gate, jobs: &[(Ad, Arc<JobClass>)]) -> Lease {
    let terms = if gate.mode == Mode::Partitionable {
        let (slot, count) = (1 + rng.u32(..8) / 7, rng.u32(1..3));
        let room = Portion {
            slot,
            each: some_size(rng).into(),
            count,
            counted_until: Time(5),
            ..Portion::default()
        };
        let guests = some_guests(rng, jobs).into();
        Terms::ReservedRoom(
            gate.format.fit(Reservation { guests, ..some_reservation(rng, room, jobs) }),
        )
    } else {
        let keep = (0..rng.u8(..6)).map(|_| {
            let slot_type = gate.types[rng.usize(..gate.types.len())].name.clone();
            some_reservation(rng, crate::pool::Slots { slot_type }, jobs)
        });
        let keep = gate.format.fit_all(&Vec::from_iter(keep), &gate.types);
        let paused = gate.setting.open.iter().copied().filter(|_| rng.bool()).collect();
        match rng.u8(..3) {
            0 => Terms::Closed { to: Layout::of_counts(&[1], &gate.types), paused, keep },
            _ => Terms::ReservedSlots(keep),
        }
    };
    Lease { ranked_pass: gate.format == Format::Two && rng.bool(), ..lease(terms, UNTIL) }
}

/// What decided: the one pass that let the job in, if there was just one.
fn cause(admission: &Admission, job: Applicant<'_>, left: &Offer, now: Time) -> &'static str {
    let lets_in = |pass: &&Pass| Admission::Only(vec![(*pass).clone()]).admits(job, left, now);
    match admission.passes().iter().filter(lets_in).collect::<Vec<_>>()[..] {
        [] if *admission == Admission::Open => "open",
        [] => "refused",
        [Pass::OneOf { jobs: Jobs { submitter: None, .. }, .. }] => "anyone's",
        [it @ Pass::OneOf { most: Some(_), .. }] if *it == admission.passes()[0] => "its own",
        [Pass::OneOf { .. }] => "named",
        [Pass::Leaves(..)] => "leaves",
        [Pass::Favoured { .. }] => "favoured",
        [Pass::Backfills { known, .. }]
            if known.short.iter().any(|it| it.include(job.user, job.limit)) =>
        {
            "short"
        }
        [Pass::Backfills { .. }] => "backfills",
        [Pass::Ranked] => "ranked",
        _ => "several",
    }
}

/// Returns each cause that decided at least ten cases.
fn compare(mut node: Installed, leases: usize) -> Vec<&'static str> {
    let (rng, mut causes) = (&mut Rng::with_seed(12), BTreeMap::<_, u32>::new());
    let mut jobs: Vec<_> = (0..200).map(|_| some_job(rng)).collect();
    // A format 1 file takes no memory for one megabyte.
    jobs.retain(|(_, class)| node.gate().format == Format::Two || class.request.size.memory.0 > 0);
    if node.gate().mode != Mode::Partitionable {
        let layout = Layout::of_counts(&[1, 1], &node.gate().types);
        node.set(&Setting { layout, ..Setting::default() });
        node.restart();
        let last = node.sizes.len() as u32;
        node.set(&Setting { open: [1, last].into(), ..node.gate().setting });
    }
    for _ in 0..leases {
        let gate = node.gate();
        let setting = Setting { lease: Some(some_lease(rng, &gate, &jobs)), ..gate.setting };
        node.set(&setting);
        let gate = Arc::new(node.gate());
        assert_eq!(gate.setting, setting);
        let ads = Vec::from_iter(node.slots().iter().map(|it| with(it, "Rank = TARGET.Favour")));
        for _ in 0..60 {
            let index = rng.usize(..ads.len());
            let mut ad = ads[index].clone();
            let (kind, size) = match node.sizes.get(index) {
                Some(size) => (SlotKind::Static, *size),
                None if rng.u8(..10) == 0 => (SlotKind::Dynamic, some_size(rng)),
                None => (SlotKind::Partitionable { whole: NODE }, some_size(rng) * rng.u32(..5)),
            };
            set_size(&mut ad, size);
            ad.set("PartitionableSlot", matches!(kind, SlotKind::Partitionable { .. }));
            let slot = Slot { id: index as u32 + 1, kind, size, ..Slot::default() };
            let (job, class) = &jobs[rng.usize(..jobs.len())];
            let now = Time(UNTIL.0 + pick(rng, &[-1, -1, 0, 0, 0, 1]));

            let enrolment = Enrolment::Enrolled(gate.clone());
            let seen = Node { enrolment, clock: now, ..Node::default() };
            let (restrictions, open) = (seen.restrictions(now), seen.is_open(&slot));
            let admission = restrictions.admission(slot.id, kind, size);
            let applicant = Applicant::of(class, rank_of(&job.value("Favour")) > 0.0);
            let left = &slot.offer();
            let admits = open && admission.admits(applicant, left, now);
            let ends = !open || restrictions.ends_claim(slot.id, kind, size, slot.gpus);

            let worklife = Scope { my: &ad, target: None, now: now.0 }.attr("CLAIM_WORKLIFE");
            assert_eq!(
                (start(&ad, job, now.0).to_string(), worklife.unwrap().as_i64()),
                (admits.to_string(), Some(if ends { 0 } else { 1200 })),
                "{applicant:?} in {slot:?} at {now:?}, under {setting:?}"
            );
            *causes.entry(cause(admission, applicant, left, now)).or_default() += u32::from(open);
        }
    }
    causes
        .into_iter()
        .filter(|(it, count)| *count >= 10 && *it != "several")
        .map(|it| it.0)
        .collect()
}

#[test]
fn a_partitionable_slot_admits_exactly_the_jobs_that_the_controller_reckons() {
    let causes = |format, leases| compare(Installed::stock(format, Mode::Partitionable), leases);
    assert_eq!(causes(Format::One, 40), ["anyone's", "leaves", "open", "refused"]);
    assert_eq!(
        causes(Format::Two, 250),
        [
            "anyone's",
            "backfills",
            "favoured",
            "its own",
            "leaves",
            "named",
            "open",
            "ranked",
            "refused",
            "short"
        ]
    );
}

#[test]
fn static_and_overlay_slots_admit_exactly_the_jobs_that_the_controller_reckons() {
    for mode in [Mode::Static, Mode::Overlay] {
        let old = compare(Installed::stock(Format::One, mode), 25);
        assert_eq!(old, ["anyone's", "open", "refused"]);
        // Two types that differ only in their GPUs.
        let types = vec![kind("plain", 2, 4096, 0), kind("gpu", 2, 4096, 1)];
        let group = crate::policy::NodeGroup::new("g", mode, types);
        let new = compare(Installed::of(&group, Size::new(4, 8192, 1)), 50);
        assert_eq!(new, ["anyone's", "named", "open", "ranked", "refused"]);
    }
}

#[test]
fn what_is_sent_is_bounded_however_many_submitters_wait_and_whatever_their_names() {
    let node = Installed::stock(Format::Two, Mode::Static);
    let gate = node.gate();
    // Each of these bytes takes three in the record.
    let jobs = |number: usize, bytes: usize| Jobs {
        least: Resources::new(Size::new(u32::MAX, u64::MAX, u32::MAX), Kilobytes(u64::MAX)),
        submitter: UserName::from(&*format!("{number:'<bytes$}")).try_into().ok(),
    };
    let mut longest = 0;
    for (submitters, bytes) in [(4, 128), (5, 128), (1000, 128), (4, 10_000)] {
        let keep = (0..submitters).map(|number| Reservation {
            outranked_by: (0..50).map(|number| jobs(number, bytes)).collect(),
            ..Reservation::of_type(gate.types[number % 2].name.clone(), jobs(number, bytes))
        });
        let keep = gate.format.fit_all(&Vec::from_iter(keep), &gate.types);
        let terms = Terms::Closed {
            to: gate.setting.layout.clone(),
            paused: [].into(),
            keep: keep.clone(),
        };
        for terms in [terms, Terms::ReservedSlots(keep)] {
            let setting = Setting { lease: Some(lease(terms, UNTIL)), ..gate.setting.clone() };
            let sent =
                [publication(&node.slot(0), &gate, &setting), assignment(&node.slot(0), &setting)];
            longest = sent.into_iter().map(|it| it.unwrap().len()).fold(longest, usize::max);
        }
    }
    assert!((16 << 10..32 << 10).contains(&longest), "{longest}");
}

#[test]
fn so_is_what_is_sent_however_many_may_be_guests() {
    let node = Installed::stock(Format::Two, Mode::Partitionable);
    let name = |number: usize| UserName::from(&*format!("{number:'<128}")).try_into().unwrap();
    let all: Vec<Submitter> = (0..1000).map(name).collect();
    let short = |it: &Submitter| ShortJobs { submitter: it.clone(), limit_s: Some(1), run_s: 1 };
    let (short, overrunning) = (all.iter().map(short).collect(), all.clone());
    let backfill = Backfill { short, overrunning, ..Backfill::default() };
    let reservation = Reservation {
        guests: Guests { favoured: all, small: NODE, backfill }.into(),
        ready_by: Some(UNTIL),
        ..Reservation::new(Portion::default(), Jobs::default())
    };
    let terms = Terms::ReservedRoom(Format::Two.fit(reservation));
    let setting = Setting { lease: Some(lease(terms, UNTIL)), ..Setting::default() };
    let sent = publication(&node.slot(0), &node.gate(), &setting).unwrap().len();
    assert!((16 << 10..32 << 10).contains(&sent), "{sent}");
}
