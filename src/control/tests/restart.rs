//! What the state folder carries from one controller to the next.

use super::*;
use crate::plan::LeaseState;
use crate::store::{Event, Lease, LeaseReason};

/// Ann's jobs run for 15 minutes, on three of the node's four cores.
fn bob_waits(format: Format) -> (Rc<Site>, tempfile::TempDir) {
    let jobs = [batch(3, "ann", SMALL, 0, 900), batch(1, "bob", LARGE, 100, 600)].concat();
    (Site::new(format, policy("partitionable", "1"), 1, jobs), tempfile::tempdir().unwrap())
}

fn journal(folder: &Path) -> Vec<Event> {
    Store::open(folder).unwrap().1.into_iter().map(|entry| entry.event).collect()
}

fn endings(events: &[Event]) -> Vec<&Lease> {
    events
        .iter()
        .filter_map(|it| if let Event::LeaseEnded(it) = it { Some(it) } else { None })
        .collect()
}

async fn a_reservations_end_is_journalled_with_its_submitter_its_forecast_and_its_whole_cost(
    format: Format,
) {
    let (site, state) = bob_waits(format);
    let first = site.run(Some(state.path()), async |_| wait(800).await).await;
    site.run(Some(state.path()), async |_| wait(600).await).await;
    let events = journal(state.path());
    assert!(first.status.borrow().recent.iter().all(|entry| events.contains(&entry.event)));

    let change =
        events.iter().find_map(|it| if let Event::Change(it) = it { Some(it) } else { None });
    let (change, [end]) = (change.unwrap(), &endings(&events)[..]) else { panic!("{events:#?}") };
    assert_eq!(end.reason, Some(LeaseReason(LeaseState::Served)));
    assert_eq!(end.expected_wait_s, change.expected_wait_s);
    let named = format == Format::Two;
    for for_whom in [&change.for_whom, &end.for_whom] {
        let [reserved] = &for_whom.reservations[..] else { panic!("{for_whom:?}") };
        assert_eq!((for_whom.jobs.len(), &for_whom.users), (1, &["bob".into()].into()));
        assert_eq!(reserved.submitter, named.then(|| "bob".into()));
        assert_eq!(reserved.ready_by > Some(end.since), named);
    }
    assert_eq!(first.said(", for bob"), usize::from(named));
    // One core stood idle for some 13 minutes, and all four until the next negotiation.
    assert!((700..1200).contains(&end.idle_core_s), "{end:?}");
}

on_both_formats!(
    a_reservations_end_is_journalled_with_its_submitter_its_forecast_and_its_whole_cost
);

#[tokio::test(start_paused = true)]
async fn restarts_do_not_prolong_the_wait_for_a_silent_schedd() {
    let (site, state) = bob_waits(Format::Two);
    site.run(Some(state.path()), async |_| wait(200).await).await;
    site.silent.replace(vec![crate::pool::Unheard::new("west", "down")]);
    site.hidden.borrow_mut().push("bob");
    let mut leased = Vec::new();
    for _ in 0..4 {
        site.run(Some(state.path()), async |_| wait(180).await).await;
        leased.push(site.leased());
    }
    assert_eq!(leased, [1, 1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn room_that_goes_unclaimed_is_given_back_by_cycles_that_cron_starts() {
    let jobs = [batch(4, "ann", SMALL, 0, 200), batch(1, "bob", LARGE, 100, 600)].concat();
    let timings = Timings { negotiation: Duration::from_secs(DAY), ..Timings::default() };
    let site = Site::timed(timings, Format::Two, policy("partitionable", "1"), 1, jobs);
    let state = tempfile::tempdir().unwrap();
    for _ in 0..10 {
        wait(120).await;
        site.daemon(Some(state.path()), true).0.await.unwrap();
    }
    let reasons = Vec::from_iter(endings(&journal(state.path())).iter().map(|it| it.reason));
    assert_eq!((reasons, site.leased()), (vec![Some(LeaseReason(LeaseState::Unclaimed))], 0));
}

#[tokio::test(start_paused = true)]
async fn the_run_times_that_one_controller_learned_are_the_next_ones_forecast() {
    let mut forecasts = Vec::new();
    for remembers in [true, false] {
        let jobs = [batch(400, "ann", SMALL, 0, 600), batch(1, "bob", LARGE, 4 * 3600 + 10, 600)];
        let site = Site::new(Format::Two, policy("partitionable", "1"), 1, jobs.concat());
        let state = tempfile::tempdir().unwrap();
        site.run(Some(state.path()).filter(|_| remembers), async |_| wait(4 * 3600).await).await;
        site.run(Some(state.path()), async |_| site.wait_until(|it| it.leased() == 1).await).await;
        forecasts.extend(journal(state.path()).into_iter().filter_map(|it| match it {
            Event::Change(change) => Some(change.expected_wait_s),
            _ => None,
        }));
    }
    assert!(
        matches!(forecasts[..], [learned, guessed] if learned < 1200 && guessed > 2400),
        "{forecasts:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_ledger_has_a_job_once_however_often_the_controller_restarts_and_needs_no_journal() {
    let (site, state) = bob_waits(Format::Two);
    for _ in 0..30 {
        site.run(Some(state.path()), async |_| wait(45).await).await;
        std::fs::remove_file(state.path().join("journal.jsonl")).unwrap();
    }
    let summary = summary(state.path());
    let ended = summary.reservations.values().sum::<u64>();
    assert_eq!((summary.total.jobs_served, ended, summary.pairs.len()), (1, 1, 1));
    assert!((600..1200).contains(&summary.total.costs.idle_core_s), "{summary:?}");
}

#[tokio::test(start_paused = true)]
async fn a_job_is_counted_with_its_wait_although_it_leaves_the_queue_before_its_slot_is_seen() {
    let (site, _) = bob_waits(Format::Two);
    let script = async |handle: &Handle| {
        wait(880).await;
        site.stale.replace(Some(site.now().pool.engine().snapshot().nodes));
        site.wait_until(|_| handle.said("no job is waiting for it") > 0).await;
        site.stale.replace(None);
        wait(120).await;
    };
    let state = tempfile::tempdir().unwrap();
    site.run(Some(state.path()), script).await;
    let start = &site.now().starts("bob")[0];
    let summary = summary(state.path());
    assert_eq!(summary.waits, [start.at - start.submitted]);
    assert_eq!(summary.reservations[&crate::ledger::Outcome::Served], 1);
}

fn summary(state: &Path) -> crate::ledger::Summary {
    let reading = crate::store::Folder::open(state).unwrap().ledger(&(Time(0)..Time(i64::MAX)));
    crate::ledger::Summary::of(&reading.unwrap().records, 0)
}
