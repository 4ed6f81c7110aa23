//! Random histories: two controllers, a bad network, racing jobs and meddling admins, interleaved
//! at every call. None may break the first three promises.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;

use super::model::*;
use super::{Bench, authority, keep_fat};
use crate::apply::{Authority, Goal, Outcome, Progress, drive};
use crate::classad::Ad;
use crate::condor::gate::tests::rig::{self, FORMATS, Installed, MODES};
use crate::policy::NodeGroup;
use crate::pool::{
    Act, Command, Drain, Format, Jobs, Mode, Node, PoolError, Portion, Reservation, carved,
};
use crate::units::{Size, Time, UserName};

/// For each format.
const HISTORIES: u64 = 10_000;
const EVENTS: usize = 150;
const JOBS: [Size; 4] = [Size::new(1, 2000, 0), Size::new(1, 2000, 0), WIDE, Size::new(1, 6000, 0)];

struct Network {
    startd: RefCell<Startd>,
    rng: RefCell<Rng>,
    /// Commands that are still on their way, perhaps for the second time.
    late: RefCell<Vec<(Command, Node)>>,
}

/// Lets anything else happen first.
async fn pause() {
    let mut paused = false;
    poll_fn(|_| if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending })
        .await;
}

impl Act for Network {
    async fn inspect(&self, _: &Node) -> Result<Node, PoolError> {
        let answer = self.startd.borrow_mut().look();
        pause().await;
        if self.rng.borrow_mut().u8(..40) == 0 {
            Err(PoolError("timed out".into()))
        } else {
            answer
        }
    }

    async fn send(&self, node: &Node, command: &Command) -> Result<(), PoolError> {
        let obey = || self.startd.borrow_mut().obey(command, node);
        let delay = || self.late.borrow_mut().push((command.clone(), node.clone()));
        let timed_out = Err(PoolError("timed out".into()));
        let fate = self.rng.borrow_mut().u8(..40);
        let result = match fate {
            0 => Ok(()),
            1 => timed_out,
            2 => obey().and(timed_out),
            3 | 4 => {
                delay();
                if fate == 3 { timed_out } else { Ok(()) }
            }
            5 | 6 => {
                delay();
                obey()
            }
            _ => obey(),
        };
        pause().await;
        result
    }
}

fn random_goal(mode: Mode, rng: &mut Rng) -> Goal {
    // The last does not fit.
    let layouts = [[4, 0, 0], [1, 0, 1], [2, 1, 0], [0, 2, 0], [0, 0, 1], [2, 0, 1]];
    let submitter = UserName::from([USER, "bob@lab", ""][rng.usize(..3)]).try_into().ok();
    if rng.u8(..6) == 0 {
        Goal::Open
    } else if mode == Mode::Partitionable {
        let admit = JOBS[rng.usize(2..4)];
        Goal::Reserve(Reservation::new(
            Portion {
                slot: 1,
                each: carved(admit).into(),
                count: 1,
                counted_until: Time(0),
                ..Portion::default()
            },
            Jobs { submitter, ..Jobs::at_least(admit) },
        ))
    } else {
        let mut keep = if rng.bool() { keep_fat() } else { Vec::new() };
        keep.iter_mut().for_each(|it| it.for_whom.submitter.clone_from(&submitter));
        Goal::Layout { to: layout(layouts[rng.usize(..6)]), wait: rng.bool(), keep }
    }
}

fn mode_of(seed: u64) -> Mode {
    MODES[seed as usize % MODES.len()]
}

/// Plays one history, and returns the node as it was when the controllers died for good.
fn play(seed: u64, startd: Startd, mut watch: impl FnMut(&Startd)) -> Startd {
    let mut rng = Rng::with_seed(seed);
    let mode = startd.mode;
    let network = &Network {
        startd: RefCell::new(startd),
        rng: RefCell::new(rng.fork()),
        late: RefCell::default(),
    };
    let mut collector = network.startd.borrow().ads().unwrap();
    let mut goals = [(); 2].map(|()| random_goal(mode, &mut rng));
    let mut running: [Option<Pin<Box<dyn Future<Output = Progress>>>>; 2] = [None, None];
    // Some nodes are nearly always idle and some nearly always full.
    let (arrivals, second_controller) = (rng.u8(1..14), rng.bool());
    for _ in 0..EVENTS {
        let who = usize::from(second_controller && rng.bool());
        if rng.bool() {
            let (seen, goal) = (collector.clone(), goals[who].clone());
            let authority = Authority { overrule: rng.u8(..10) == 0, ..authority(who as u32) };
            let begin = async move { drive(network, &seen, &goal, authority).await };
            let future = running[who].get_or_insert_with(|| Box::pin(begin));
            if future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
                running[who] = None;
            }
            continue;
        }
        let startd = &mut *network.startd.borrow_mut();
        match rng.u8(..40) {
            event @ 0..20 if event < arrivals => {
                startd.claim(rng.usize(..7), JOBS[rng.usize(..4)]);
            }
            0..20 => startd.end_job(rng.usize(..7)),
            20..24 => startd.pass(Duration::from_secs(rng.u64(..20))),
            24..27 => startd.pass(Duration::from_secs(rng.u64(..2 * LEASE.as_secs()))),
            27 | 28 => running[who] = None,
            29..32 => goals[who] = random_goal(mode, &mut rng),
            32 | 33 => {
                let late = &mut *network.late.borrow_mut();
                if !late.is_empty() {
                    let (command, sender) = late.swap_remove(rng.usize(..late.len()));
                    let _ = startd.obey(&command, &sender);
                }
            }
            34 | 35 => startd.reconfig(),
            36 => startd.tell(),
            37 | 38 => collector = startd.ads().unwrap_or(collector),
            _ if startd.opted_out => startd.opted_out = false,
            _ if startd.drain.is_some() => startd.drain = None,
            _ if rng.bool() => startd.begin_drain(Drain::Theirs("repair".to_owned())),
            _ => startd.opted_out = rng.bool(),
        }
        watch(startd);
    }
    drop(running);
    let mut startd = network.startd.borrow().clone();
    for (command, sender) in network.late.take() {
        let _ = startd.obey(&command, &sender);
    }
    startd.opted_out = false;
    startd.drain.take_if(|(drain, _)| *drain != Drain::Ours);
    startd
}

/// The third promise. A peaceful restart that came late ends with the jobs that it waits for.
fn is_stranded(mut startd: Startd, late_reconfig: bool) -> bool {
    startd.pass(LEASE + Duration::from_secs(1));
    if late_reconfig {
        startd.reconfig();
    }
    startd.end_all_jobs();
    startd.pass(UPDATE_INTERVAL);
    let Ok(node) = startd.ads() else { return true };
    let room = match startd.mode {
        Mode::Partitionable => 4,
        _ => node.laid_out().count(),
    };
    !(0..room).all(|_| startd.takes(JOBS[0]))
}

fn broken_promise(format: Format, seed: u64, without: Option<Without>) -> Option<&'static str> {
    let startd = play(seed, Startd { without, ..Startd::new(format, mode_of(seed)) }, |_| {});
    let broken = startd.broken_promises.first().copied();
    broken.or_else(|| is_stranded(startd, seed.is_multiple_of(2)).then_some("the node is stranded"))
}

#[test]
fn no_history_evicts_over_commits_or_strands() {
    for seed in 0..HISTORIES {
        assert_eq!(FORMATS.map(|it| broken_promise(it, seed, None)), [None; 2], "seed {seed}");
    }
}

fn first_broken(without: Without) -> [Option<&'static str>; 2] {
    FORMATS.map(|it| (0..HISTORIES).find_map(|seed| broken_promise(it, seed, Some(without))))
}

#[test]
fn without_the_idle_check_some_history_evicts() {
    assert_eq!(first_broken(Without::IdleCheck), [Some("a job was evicted"); 2]);
}

#[test]
fn without_the_second_guard_some_history_over_commits() {
    assert_eq!(first_broken(Without::SecondGuard), [Some("the node is over-committed"); 2]);
}

#[test]
fn without_expiry_some_history_strands() {
    assert_eq!(first_broken(Without::Expiry), [Some("the node is stranded"); 2]);
}

#[test]
fn after_any_history_a_new_controller_reaches_its_goal_and_then_rests() {
    for (seed, format) in (0..HISTORIES / 5).flat_map(|seed| FORMATS.map(|it| (seed, it))) {
        let bench = Bench::of(play(seed, Startd::new(format, mode_of(seed)), |_| {}));
        let mut rng = Rng::with_seed(!seed);
        let goal = random_goal(bench.node().mode, &mut rng);
        bench.node().pass(LEASE * 3 / 4 + Duration::from_secs(1));
        let starts = bench.node().starts;
        let ended = (0..5).find_map(|_| {
            bench.node().end_all_jobs();
            bench.node().pass(RESTART);
            let outcome = bench.drive_as(&goal, authority(9)).outcome;
            matches!(outcome, Outcome::Reached | Outcome::Failed(_)).then_some(outcome)
        });
        match &goal {
            Goal::Layout { to, .. } if *to == layout([2, 0, 1]) => {
                assert!(
                    matches!(ended, Some(Outcome::Failed(_))),
                    "{format:?}, seed {seed}: {ended:?}"
                );
            }
            Goal::Layout { to, .. } => {
                assert_eq!(
                    (ended, &bench.layout()),
                    (Some(Outcome::Reached), to),
                    "{format:?}, seed {seed}"
                );
            }
            _ => assert_eq!(ended, Some(Outcome::Reached), "{format:?}, seed {seed}"),
        }
        assert_eq!(bench.drive_as(&goal, authority(9)).commands, [], "{format:?}, seed {seed}");
        // One that the history left under way, one that its last write may spoil, and ours.
        assert!(bench.node().starts <= starts + 3, "{format:?}, seed {seed}");
        assert_eq!(bench.node().broken_promises, [""; 0], "{format:?}, seed {seed}");
    }
}

/// The real file, once it has loaded and been sent what the model has.
fn real(fresh: &Installed, startd: &Startd) -> Installed {
    let mut node = fresh.clone();
    if node.gate().has_knob() {
        node.obey(&Command::Write(startd.loaded.clone()));
        node.reconfig();
    }
    startd.published.iter().for_each(|it| node.obey(&Command::Publish(it.clone())));
    node
}

#[test]
fn the_models_gate_agrees_with_the_expressions_in_the_real_file() {
    let (mut rng, mut verdicts) = (Rng::with_seed(1), [[0; 2]; 2]);
    for (seed, format) in (0..60).flat_map(|seed| FORMATS.map(|it| (seed, it))) {
        let mode = mode_of(seed);
        let fresh = match format {
            Format::One => Installed::stock(format, mode),
            Format::Two => Installed::of(&NodeGroup::new("g", mode, types()), HARDWARE),
        };
        let (mut sent, mut ad) = (None, Ad::default());
        play(seed, Startd::with_types(format, mode, fresh.gate().types), |startd| {
            let latest = Some((startd.loaded.clone(), startd.published.clone()));
            if sent != latest {
                let node = real(&fresh, startd);
                assert_eq!(node.gate().setting, startd.advertised(), "{startd:?}");
                (sent, ad) = (latest, node.slot(0));
            }
            // A real startd's copy lags as the model's does, but the file has no part in that.
            let startd = &mut startd.clone();
            let _ = startd.look();
            let index = rng.usize(..startd.slots.len().max(1));
            let (id, size) = match startd.mode {
                Mode::Partitionable => (1, HARDWARE - startd.in_use()),
                _ => (index as i64 + 1, startd.slots[index].0),
            };
            let mut slot = ad.clone();
            slot.set("SlotID", id);
            rig::set_size(&mut slot, size);
            for (id, _) in (1..).zip(&startd.told).filter(|(_, claimed)| **claimed) {
                slot.set(&format!("slot{id}_State"), "Claimed");
            }
            let request = JOBS[rng.usize(..4)];
            let (cpus, memory) = (request.cpus.0, request.memory.0);
            let job = format!("[JobUniverse = 5; RequestCpus = {cpus}; RequestMemory = {memory}]");
            let mut job = Ad::parse(&job).unwrap();
            job.set("User", USER);
            let real = rig::start(&slot, &job, startd.now.0).is_true();
            assert_eq!(real, startd.admits(index, request), "{request} at {index} of {startd:?}");
            verdicts[format as usize - 1][usize::from(real)] += 1;
        });
    }
    assert!(verdicts.as_flattened().iter().all(|count| *count > 500), "{verdicts:?}");
}
