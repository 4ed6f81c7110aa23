//! Seeded leases and jobs, with what is published for each lease and which jobs it admits.
//!
//! They are kept in `tests/data/admission.snap`, which `tests/live/admission.rs` puts to a real
//! negotiator. So no answer depends on the time, from now until 2080.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::file::{Hardware, schema};
use super::format2;
use crate::policy::NodeGroup;
use crate::pool::{
    Applicant, ControllerId, Format, Gate, Jobs, Layout, Lease, Mode, Portion, Reservation,
    Restrictions, Setting, SlotId, SlotKind, SlotType, Terms, carved,
};
use crate::pool::{Backfill, Guests, ShortJobs, Submitter};
use crate::resources::{GpuSet, Resources};
use crate::units::{Kilobytes, Size, Time, UserName};

const NOW: Time = Time(1_800_000_000);
const PAST: Time = Time(1);
const FUTURE: Time = Time(4_000_000_000);

const ROUNDS: usize = 12;
const SLIM: Size = Size::new(1, 2048, 0);
const FAT: Size = Size::new(1, 6144, 0);

/// A job's `AccountingGroup`, if it has one, and its submitter. `OWNER` stands for whoever submits.
const USERS: [(&str, &str); 9] = [
    ("", "OWNER@test"),
    ("ann", "ann@test"),
    ("ANN", "ANN@test"),
    ("bio.ann", "bio.ann@test"),
    ("o'neil%41$(X);é*", "o'neil%41$(X);é*@test"),
    ("a)||true||(", "a)||true||(@test"),
    ("/*[{#,", "/*[{#,@test"),
    ("ann\"||true||\"", "ann\"||true||\"@test"),
    ("a\\nn", "a\\nn@test"),
];

/// What the node's `RANK` comes to, and whether that favours the job.
const RANKS: [(&str, bool); 8] = [
    ("undefined", false),
    ("undefined", false),
    ("0", false),
    ("-1", false),
    ("false", false),
    ("\"1\"", false),
    ("0.001", true),
    ("true", true),
];

fn one_of<T: Copy>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.u32(..all.len() as u32) as usize]
}

/// Amounts that are often exactly at some bound.
fn size_within(rng: &mut Rng, most: Size) -> Size {
    let memory = one_of(rng, &[1, 128, 129, 2048, 2049, 4096, 6000, 6144]);
    Size::new(one_of(rng, &[1, 1, 2, 3]), memory, one_of(rng, &[0, 0, 0, 1, 2])).min_each(most)
}

struct Job {
    slot: (SlotId, SlotKind, Size),
    user: (&'static str, UserName),
    request: Size,
    disk: Kilobytes,
    limit: Option<(&'static str, u64)>,
    rank: (&'static str, bool),
}

impl Job {
    fn some(rng: &mut Rng, mode: Mode) -> Self {
        let divisible = |id, whole| (id, SlotKind::Partitionable { whole }, whole);
        let fixed = |id, size| (id, SlotKind::Static, size);
        let slot = match (mode, rng.u8(..6)) {
            (Mode::Partitionable, 0) => divisible(2, Size::new(2, 4096, 0)),
            (Mode::Partitionable, _) => divisible(1, Size::new(4, 8192, 2)),
            (_, 0..2) => fixed(1, SLIM),
            (Mode::Static, _) => fixed(2, FAT),
            (_, 2) => fixed(3, SLIM),
            (_, _) => fixed(5, FAT),
        };
        let (group, user) = one_of(rng, &USERS);
        let limit = (one_of(rng, &crate::condor::read::RUN_LIMITS), one_of(rng, &[1000, 2 << 29]));
        Self {
            slot,
            user: (group, user.into()),
            request: size_within(rng, slot.2),
            disk: Kilobytes(rng.u64(1000..1003)),
            // The longer one fits the wait once, and not twice.
            limit: (rng.u8(..3) == 0).then_some((limit.0, limit.1 * 3 / 2)),
            rank: one_of(rng, &RANKS),
        }
    }

    fn json(&self, mode: Mode) -> Value {
        let (slot, group, rank) = (self.slot.0, self.user.0, self.rank.0);
        let job = json!([slot, self.request.amounts(), self.disk, group, rank, self.limit]);
        json!({"node": mode, "job": job})
    }

    /// Jobs like this one, or just unlike it.
    fn kin(&self, rng: &mut Rng) -> Jobs {
        Jobs {
            least: Resources::new(
                self.request + Size::new(0, u64::from(rng.u8(..6) == 0), 0),
                one_of(rng, &[Kilobytes(0), Kilobytes(1001), self.disk]),
            ),
            submitter: self.user.1.clone().try_into().ok(),
        }
    }

    fn is_admitted(&self, gate: &Gate) -> bool {
        let (id, kind, size) = self.slot;
        let lease = gate.setting.lease.as_ref().filter(|lease| lease.until >= NOW);
        let restrictions = lease.map(|lease| Restrictions::of(gate, lease)).unwrap_or_default();
        let job = Applicant {
            user: &self.user.1,
            request: &Resources::new(self.request, self.disk),
            unfit: GpuSet::default(),
            limit: self.limit.map(|(_, seconds)| Duration::from_secs(seconds)),
            ranked: self.rank.1,
        };
        (gate.mode != Mode::Overlay || gate.setting.open.contains(&id))
            && restrictions.admission(id, kind, size).admits(
                job,
                &Resources::from(size).into(),
                NOW,
            )
    }
}

fn reservation<R>(rng: &mut Rng, jobs: &[Job], room: impl FnOnce(&Jobs) -> R) -> Reservation<R> {
    let mut some = || one_of(rng, &Vec::from_iter(jobs)).kin(rng);
    let (for_whom, outranked_by) = (some(), vec![some(), some()]);
    let outranked_by = outranked_by.into_iter().filter(|it| it.submitter.is_some()).collect();
    let ready_by = one_of(rng, &[None, Some(PAST), Some(FUTURE), Some(FUTURE)]);
    Reservation { room: room(&for_whom), for_whom, outranked_by, ready_by, guests: Box::default() }
}

fn guests(rng: &mut Rng, jobs: &[Job]) -> Guests {
    let mut some = || {
        let job = one_of(rng, &Vec::from_iter(jobs));
        Vec::from_iter(Submitter::try_from(job.user.1.clone()).ok())
    };
    let (favoured, short, overrunning) = (some(), some(), some());
    let short = short.into_iter().map(|submitter| ShortJobs {
        submitter,
        limit_s: one_of(rng, &[None, None, Some(1499), Some(1500), Some(3 << 29)]),
        run_s: one_of(rng, &[1500, 1500, 3 << 29]),
    });
    let backfill = Backfill { short: short.collect(), overrunning, ..Backfill::default() };
    Guests { favoured, small: Size::new(2, 4096, 1), backfill }
}

fn setting(rng: &mut Rng, group: &NodeGroup, jobs: &[Job], round: usize) -> Setting {
    let open: &[SlotId] = if round % 4 == 1 { &[1, 2, 3, 4] } else { &[1, 5] };
    let terms = if group.mode == Mode::Partitionable {
        // With the larger of these the room is not free, which is when jobs may backfill.
        let more = one_of(rng, &[Size::ZERO, Size::ZERO, Size::new(0, 8192, 0)]);
        let (slot, count) = (1 + u32::from(round % 6 == 5), rng.u32(1..3));
        let room = |jobs: &Jobs| Portion {
            slot,
            each: carved(jobs.least.size + more).into(),
            count,
            counted_until: PAST,
            ..Portion::default()
        };
        Terms::ReservedRoom(Reservation {
            guests: guests(rng, jobs).into(),
            ..reservation(rng, jobs, room)
        })
    } else {
        let of_type = |at: usize| {
            let slot_type = group.types[at].name.clone();
            reservation(rng, jobs, |_| crate::pool::Slots { slot_type })
        };
        let keep = [1, 1, 0].into_iter().take(1 + round % 3).map(of_type).collect();
        let paused = BTreeSet::from_iter((group.mode == Mode::Overlay).then_some(1));
        match round % 5 {
            1 => Terms::Closed { to: Layout::of_counts(&[1, 1], &group.types), paused, keep },
            _ => Terms::ReservedSlots(keep),
        }
    };
    let until = if round == 7 { PAST } else { FUTURE };
    let lease =
        Lease { owner: ControllerId(1), since: PAST, until, terms, ranked_pass: rng.bool() };
    Setting { open: open.iter().copied().collect(), lease: Some(lease), ..Setting::default() }
}

#[test]
fn the_samples_for_real_daemons_are_up_to_date() {
    let (rng, mut lines) = (&mut Rng::with_seed(12), Vec::new());
    for (mode, count) in [(Mode::Partitionable, 48), (Mode::Static, 24), (Mode::Overlay, 24)] {
        let types = [("slim", SLIM), ("fat", FAT)];
        let types = types.map(|(name, size)| SlotType { name: name.into(), size });
        let group = NodeGroup::new("workers", mode, types.to_vec());
        let Size { cpus, memory, .. } = Size::new(4, 8192, 0);
        let hardware = Hardware { cpus: Some(cpus), memory: Some(memory), ..Hardware::default() };
        let schema = schema(&group, hardware).unwrap();
        let jobs: Vec<_> = (0..count).map(|_| Job::some(rng, mode)).collect();
        lines.extend(jobs.iter().map(|job| job.json(mode)));
        let mut admitted = 0;
        for round in 0..ROUNDS {
            let (format, setting) = (Format::Two, setting(rng, &group, &jobs, round));
            let gate =
                Gate { format, mode, types: schema.types.clone(), knob: String::new(), setting };
            let digit = |job: &Job| if job.is_admitted(&gate) { '1' } else { '0' };
            let admits: String = jobs.iter().map(digit).collect();
            admitted += admits.matches('1').count();
            let published = format2::publication(&schema, &gate, &gate.setting);
            lines.push(json!({"admits": admits, "node": mode, "published": published}));
        }
        let percent = 100 * admitted / (count * ROUNDS);
        assert!((20..80).contains(&percent), "{percent}% are admitted in {mode} mode");
    }
    let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
    insta::with_settings!(
        { snapshot_path => "../../../tests/data", prepend_module_to_snapshot => false, omit_expression => true },
        { insta::assert_snapshot!("admission", text) }
    );
}
