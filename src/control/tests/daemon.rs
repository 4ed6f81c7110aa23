use super::*;
use crate::control::status::Ending;
use crate::reconcile::{MAX_AT_ONCE, Pace};

fn one_large_job(format: Format, mode: &str) -> Rc<Site> {
    Site::new(format, policy(mode, "'100%'"), 3, batch(1, "bob", LARGE, 0, 600))
}

async fn all_held(site: &Site, nodes: usize) {
    site.wait_until(|site| site.leased() == nodes).await;
}

/// The nodes with reservations, once there are more than can be served at once and no more are coming.
async fn many_reserved(site: &Site) -> Vec<NodeName> {
    site.wait_until(|site| site.leased() > MAX_AT_ONCE).await;
    wait(120).await;
    site.with_leases()
}

async fn a_starved_job_starts_and_each_step_is_told_once_and_journalled(format: Format) {
    let (site, state) = (one_large_job(format, "static"), tempfile::tempdir().unwrap());
    let handle = site.run(Some(state.path()), async |_| wait(1200).await).await;
    assert_eq!(site.now().starts("bob").len(), 1);
    for words in
        ["will reshape from 4 slim", "is restarting", "now has 1 fat + 1 slim", "in cooldown"]
    {
        assert_eq!(handle.said(words), 1, "{words}: {:#?}", handle.status.borrow().recent);
    }
    assert!(handle.status.borrow().recent.len() < 12);
    assert_eq!(handle.status.borrow().totals.changes[Ending::Reached as usize], 1);

    let text = std::fs::read_to_string(state.path().join("journal.jsonl")).unwrap();
    let lines = text.lines().map(|line| serde_json::from_str(line).unwrap());
    let lines: Vec<serde_json::Value> = lines.collect();
    let journalled = lines.iter().flat_map(|line| line["commands"].as_array()).flatten().cloned();
    let sent = site.sent.take().into_iter().map(|sent| serde_json::json!(sent.2));
    assert_eq!(Vec::from_iter(journalled), Vec::from_iter(sent));
    assert_eq!(lines.iter().filter(|line| line["event"] == "change").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_leaves_the_back_offs_as_it_found_them() {
    let (site, state) = (one_large_job(Format::Two, "static"), tempfile::tempdir().unwrap());
    site.writes_refused.set(true);
    site.run(Some(state.path()), async |_| wait(5).await).await;
    let backoffs = || Store::open(state.path()).unwrap().0.faults().backoffs.nodes.len();
    assert_eq!(backoffs(), 1);
    // Long enough for either kind of run to forgive the node.
    wait(DAY).await;
    site.writes_refused.set(false);
    for (dry_run, left) in [(true, 1), (false, 0)] {
        site.dry_run.set(dry_run);
        site.run(Some(state.path()), async |_| wait(5).await).await;
        assert_eq!(backoffs(), left);
    }
}

async fn an_order_that_outlasts_many_polls_is_not_planned_again(format: Format) {
    for mode in ["static", "overlay"] {
        let site = one_large_job(format, mode);
        site.call_takes.set(25_000);
        let handle = site.run(None, async |_| wait(700).await).await;
        assert_eq!((site.written().len(), handle.said("will ")), (1, 1), "{mode}");
        assert_eq!(site.now().starts("bob").len(), 1, "{mode}");
    }
}

#[tokio::test(start_paused = true)]
async fn queued_orders_are_all_carried_out_a_bounded_number_at_a_time() {
    let site = starving(Format::Two, "partitionable", 44);
    site.call_takes.set(5000);
    let handle = site.run(None, async |_| drop(many_reserved(&site).await)).await;
    assert!((2..=MAX_AT_ONCE).contains(&site.calls.get().1));
    assert_eq!(handle.said("will reserve"), site.leased());
}

async fn leases_that_began_together_are_renewed_apart_and_none_lapses(format: Format) {
    let site = starving(format, "partitionable", 44);
    site.run(None, async |_| {
        let held = many_reserved(&site).await;
        site.sent.take();
        for _ in 0..150 {
            wait(10).await;
            let leased = site.with_leases();
            assert!(held.iter().all(|node| leased.contains(node)));
        }
    })
    .await;
    let sent = site.sent.take();
    let times: Vec<_> = sent.iter().filter(|it| sets_gate(&it.2)).map(|it| it.0).collect();
    assert!(
        (3 * site.leased()..=5 * site.leased()).contains(&times.len()),
        "{} renewals",
        times.len()
    );
    let burst = times.chunk_by(|a, b| a == b).map(<[_]>::len).max().unwrap();
    assert!(burst <= 8, "{burst} in one second");
}

#[tokio::test(start_paused = true)]
async fn a_slow_poll_lets_no_lease_lapse_but_a_blind_controller_lets_all() {
    let site = starving(Format::Two, "partitionable", 1);
    site.run(None, async |handle| {
        all_held(&site, 1).await;
        site.poll_takes.set(700);
        for _ in 0..200 {
            wait(10).await;
            assert_eq!(site.leased(), 1);
            assert_eq!(handle.status.borrow().health(), Ok(()));
        }
        site.poll_takes.set(0);
        site.collector_down.set(true);
        wait(1500).await;
        assert_eq!((site.leased(), handle.said("no collector")), (0, 1));
        assert!(handle.status.borrow().readiness().is_err());
        assert_eq!(handle.status.borrow().health(), Ok(()));

        site.collector_down.set(false);
        all_held(&site, 1).await;
        assert_eq!(
            (handle.said("in sight again"), handle.status.borrow().readiness()),
            (1, Ok(()))
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn dead_nodes_cost_a_live_one_no_renewal_and_are_not_named_at_every_poll() {
    let site = starving(Format::Two, "partitionable", 44);
    site.run(None, async |handle| {
        let mut dead = many_reserved(&site).await;
        let live = dead.pop().unwrap();
        site.hung.borrow_mut().extend(dead.clone());
        for _ in 0..120 {
            wait(10).await;
            assert!(site.with_leases().contains(&live));
        }
        // Once when it falls silent, and once for each new change that its back-off allows.
        let told = handle.status.borrow().totals.changes[Ending::Unreachable as usize] as usize;
        assert!((dead.len()..=3 * dead.len()).contains(&told), "{told}");
    })
    .await;
}

async fn repeated_failures_halt_all_changes_even_across_a_restart(format: Format) {
    let site = Site::new(format, policy("static", "1"), 9, batch(9, "bob", LARGE, 0, 600));
    let state = tempfile::tempdir().unwrap();
    site.writes_refused.set(true);
    let first = site.run(Some(state.path()), async |_| wait(200).await).await;
    assert_eq!((site.written().len(), first.said("no new one begins")), (4, 1));

    site.writes_refused.set(false);
    site.run(Some(state.path()), async |second| {
        wait(300).await;
        assert_eq!((site.written().len(), second.status.borrow().pace), (4, Pace::Halted));
        site.wait_until(|site| site.now().starts("bob").len() == 9).await;
        assert_eq!(second.said("full pace"), 1);
    })
    .await;
}

async fn a_halt_drops_the_changes_that_are_still_queued(format: Format) {
    let site = Site::new(format, policy("static", "'100%'"), 60, batch(60, "bob", LARGE, 0, 600));
    site.writes_refused.set(true);
    site.call_takes.set(500);
    site.run(None, async |_| wait(100).await).await;
    assert!((3..MAX_AT_ONCE).contains(&site.written().len()), "{}", site.written().len());
}

async fn a_startd_that_never_comes_back_is_one_failure(format: Format) {
    let site = Site::new(format, policy("static", "1"), 1, batch(1, "bob", LARGE, 0, 600));
    let handle = site
        .run(None, async |handle| {
            site.wait_until(|_| handle.said("is restarting") == 1).await;
            site.hung.borrow_mut().insert("n0".into());
            wait(500).await;
        })
        .await;
    assert_eq!(handle.said("has not come back"), 1);
    assert_eq!(handle.status.borrow().totals.changes[Ending::Failed as usize], 1);
}

async fn a_stop_at_any_second_of_a_reshape_leaves_no_node_half_way(format: Format) {
    for second in 0..25 {
        let site = one_large_job(format, "static");
        site.call_takes.set(500);
        site.run(None, async |_| wait(second).await).await;
        assert!(site.seconds() <= second + 25, "stopped at {second}");
        for node in site.now().nodes() {
            let closed = node
                .lease()
                .is_some_and(|it| matches!(it.terms, crate::pool::Terms::Closed { .. }));
            assert!(node.drain.is_none() && !closed, "stopped at {second}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_does_not_wait_out_a_hung_tool_or_poll() {
    let site = one_large_job(Format::Two, "overlay");
    site.hung.borrow_mut().extend(["n0", "n1", "n2"].map(NodeName::from));
    let handle = site.run(None, async |_| wait(1).await).await;
    assert_eq!((site.seconds(), handle.said("unfinished")), (26, 1));
    site.poll_takes.set(DAY);
    site.run(None, async |_| wait(1).await).await;
    assert_eq!(site.seconds(), 27);
}

#[tokio::test(start_paused = true)]
async fn a_reload_takes_effect_at_once_and_a_bad_one_changes_nothing() {
    let site = Site::new(Format::Two, policy("overlay", "0"), 1, batch(1, "bob", LARGE, 0, 600));
    site.run(None, async |handle| {
        handle.ask(Request::Reload(Box::new(Err("line 3 is wrong".to_owned()))));
        wait(601).await;
        assert_eq!((site.written().len(), handle.said("keeping the old policy: line 3")), (0, 1));
        assert_eq!((handle.said("as max_changing allows"), handle.said("no change:")), (1, 1));
        handle.ask(Request::Reload(Box::new(Ok((policy("overlay", "1"), None)))));
        wait(1).await;
        assert_eq!((site.written().len(), &handle.status.borrow().policy_fault), (1, &None));
    })
    .await;
}

async fn one_cycle_sees_its_restart_through_and_fails_if_an_order_does(format: Format) {
    let site = one_large_job(format, "static");
    site.writes_refused.set(true);
    assert!(site.daemon(None, true).0.await.unwrap_err().ends_with(": permission denied"));
    site.writes_refused.set(false);
    site.daemon(None, true).0.await.unwrap();
    assert_eq!(site.now().nodes().iter().filter(|node| node.slots.len() == 2).count(), 1);
}

#[tokio::test(start_paused = true)]
#[cfg(target_os = "linux")]
async fn a_full_disk_is_told_once_stops_no_change_and_is_recovered_from() {
    let (site, state) = (one_large_job(Format::Two, "overlay"), tempfile::tempdir().unwrap());
    let journal = state.path().join("journal.jsonl");
    std::os::unix::fs::symlink("/dev/full", &journal).unwrap();
    site.run(Some(state.path()), async |handle| {
        wait(300).await;
        assert_eq!((site.now().starts("bob").len(), handle.said("cannot write")), (1, 1));
        std::fs::remove_file(&journal).unwrap();
        wait(3).await;
        assert_eq!(handle.said("can be written again; 0 lines lost"), 1);
        assert!(std::fs::read_to_string(&journal).unwrap().contains("will reshape"));
    })
    .await;
}

on_both_formats!(
    a_starved_job_starts_and_each_step_is_told_once_and_journalled,
    an_order_that_outlasts_many_polls_is_not_planned_again,
    leases_that_began_together_are_renewed_apart_and_none_lapses,
    repeated_failures_halt_all_changes_even_across_a_restart,
    a_halt_drops_the_changes_that_are_still_queued,
    a_startd_that_never_comes_back_is_one_failure,
    a_stop_at_any_second_of_a_reshape_leaves_no_node_half_way,
    one_cycle_sees_its_restart_through_and_fails_if_an_order_does,
);
