use std::collections::BTreeSet;

use indicatif::ProgressBar;

use super::counter::Counter;
use super::defrag::{Defrag, Rank};
use super::packing::Packer;
use super::queue_drain::QueueDrain;
use crate::pool::Mode;
use crate::sim::replay::Replay;
use crate::sim::steer::{Nothing, Steer};
use crate::sim::trace::Trace;
use crate::sim::{Contest, Job, Machine, Negotiation, Options, Polls, Strategy, Study, Timings};
use crate::sim::{batch, compare};
use crate::units::Size;

const SMALL: Size = Size::new(1, 2048, 0);
const WIDE: Size = Size::new(8, 16_384, 0);
const FAT: Size = Size::new(1, 24_576, 0);

/// Four nodes with a day's backlog of small jobs, and ten large jobs from the second hour on.
fn study(mode: Mode, large: Size) -> Study {
    let mut random = fastrand::Rng::with_seed(1);
    let mut jobs: Vec<Job> =
        (0..1600).flat_map(|_| batch(1, "ann", SMALL, 0, random.u64(1800..5400))).collect();
    jobs.extend((1..=10).flat_map(|hour| batch(1, "bob", large, hour * 3600, 5000)));
    let machines = ["a", "b", "c", "d"].map(|name| Machine::new(name, Size::new(16, 32_768, 0)));
    let options = Options {
        policy: None,
        mode: Some(mode),
        squeeze: 1.0,
        split_wide: false,
        timings: Timings::default(),
        negotiation: Negotiation::default(),
        polls: Polls::Needed,
    };
    Study::new(Trace { jobs, ..Trace::default() }, machines.to_vec(), options).unwrap()
}

fn play(study: &Study, mut steer: impl Steer) -> (f64, f64, Replay) {
    let replay = study.replay(&study.machines, &mut steer, &ProgressBar::hidden());
    assert_eq!((replay.counts.evictions, replay.unstarted()), (0, 0));
    (replay.wait(study, None).large.mean_s, replay.core_use(study), replay)
}

#[test]
fn defrag_trades_idle_cores_for_shorter_waits() {
    let study = study(Mode::Partitionable, WIDE);
    let (starved, full, _) = play(&study, Nothing);
    let (wait, core_use, _) = play(&study, Defrag::new(2.0, 2, 4, Some(WIDE), Rank::Nearest));
    assert!(wait < starved / 5.0 && core_use < full - 0.01, "{wait} {starved} {core_use} {full}");
}

#[test]
fn defrag_helps_jobs_short_of_memory_only_if_it_tests_memory() {
    let study = study(Mode::Partitionable, FAT);
    let wait = |whole| play(&study, Defrag::new(2.0, 2, 4, Some(whole), Rank::Nearest)).0;
    assert!(wait(FAT) * 5.0 < wait(Size::new(4, 0, 0)));
}

#[test]
fn defrag_keeps_to_its_rate_and_its_concurrency() {
    let study = study(Mode::Partitionable, WIDE);
    let (.., slow) = play(&study, Defrag::new(0.25, 4, 4, None, Rank::LeastWork));
    let hours = slow.last_start.since(study.workload.span().0).as_secs() / 3600;
    assert_eq!(slow.counts.drains, hours / 4);
    let (.., eager) = play(&study, Defrag::new(60.0, 2, 4, None, Rank::LeastWork));
    assert_eq!(eager.samples.iter().map(|sample| sample.making_room).max(), Some(2));
}

#[test]
fn the_grid_has_at_least_fifteen_settings_and_some_test_memory() {
    let grid = Defrag::grid(&study(Mode::Partitionable, WIDE));
    assert!(grid.len() >= 15 && grid.iter().any(|setting| setting.whole == Some(WIDE)));
}

#[test]
fn tuned_defrag_idles_fewer_cores_at_the_same_rate() {
    let study = study(Mode::Partitionable, WIDE);
    let plain = Defrag::new(2.0, 2, 4, Some(WIDE), Rank::Nearest);
    let (wait, core_use, _) = play(&study, plain.clone().tuned(&study, None));
    assert!(core_use > play(&study, plain).1 && wait < play(&study, Nothing).0 / 3.0);
}

#[test]
fn queue_drain_drains_only_while_a_large_job_waits_and_heeds_its_memory() {
    for large in [WIDE, FAT] {
        let study = study(Mode::Partitionable, large);
        let script = QueueDrain::grid(&study).remove(0);
        assert_eq!(script.most, 2);
        let (wait, _, replay) = play(&study, script);
        assert!(wait < play(&study, Nothing).0 / 5.0, "{large}: {wait}");
        assert!(replay.samples.iter().all(|it| it.making_room <= 2));
        assert_eq!(replay.samples[0].making_room, 0);
        assert!(replay.counts.drains <= 20, "{:?}", replay.counts);
    }
}

#[test]
fn the_counter_script_closes_more_nodes_for_multi_core_jobs_and_ignores_memory() {
    let most_closed = |large| {
        let counter = Counter { idle_over: 0, running_over: 99, closes: [1, 2, 3] };
        let (.., replay) = play(&study(Mode::Partitionable, large), counter);
        replay.samples.iter().map(|sample| sample.making_room).max()
    };
    assert_eq!([WIDE, FAT].map(most_closed), [Some(3), Some(1)]);
    let published = Counter { idle_over: 20, running_over: 300, closes: [2, 20, 60] };
    assert!(Counter::grid(600).contains(&published));
}

#[test]
fn packing_places_what_fits_and_fills_the_rest_with_the_first_type() {
    let study = study(Mode::Static, FAT);
    let packer = Packer::new(&study);
    assert_eq!(packer.pack(&[9]).placed, [4]);
    let packing = packer.pack(&[1]);
    let counts = |machine: Machine| machine.layout.unwrap().counts(&study.policy.groups[0].types);
    let layouts: Vec<_> = packer.machines(&packing, false).into_iter().map(counts).collect();
    assert_eq!(
        (layouts, packing.displaced),
        ([[4, 1], [16, 0], [16, 0], [16, 0]].map(Vec::from).to_vec(), 12)
    );
}

#[test]
fn the_best_fixed_layouts_form_a_frontier_and_start_what_home_never_does() {
    let strategies = BTreeSet::from([Strategy::None, Strategy::BestFixed]);
    let contest = Contest { strategies, urgencies: Vec::new(), replicas: 1 };
    let runs = compare(&study(Mode::Static, FAT), &contest, &ProgressBar::hidden()).runs;
    let (home, frontier) = runs.split_first().unwrap();
    assert_eq!(home.unstarted, 10);
    let frontier: Vec<_> = frontier.iter().filter(|run| run.unstarted == 0).collect();
    assert!(frontier.len() >= 2);
    for pair in frontier.windows(2) {
        assert!(pair[0].core_use > pair[1].core_use);
        assert!(pair[0].wait.large.mean_s > pair[1].wait.large.mean_s);
    }
    // Two reserved slots are enough for each large job to start as it arrives.
    assert_eq!(frontier.last().unwrap().wait.large.mean_s, 0.0);
}
