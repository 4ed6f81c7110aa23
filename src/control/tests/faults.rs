//! A fault on one node, or at one schedd, stays there.

use super::*;
use crate::pool::Terms;
use crate::reconcile::Pace;

fn writes_to(site: &Site, node: &str) -> usize {
    let sent = site.sent.borrow();
    sent.iter().filter(|it| it.1.as_str() == node && sets_gate(&it.2)).count()
}

async fn three_of_ten_nodes_that_refuse_every_write_cost_the_others_nothing(format: Format) {
    // Whichever nodes the planner turns to first, and whether one at a time or all at once.
    for (budget, first) in [("1", 0), ("1", 7), ("'100%'", 0), ("'100%'", 4)] {
        let site = Site::new(format, policy("static", budget), 10, batch(10, "bob", LARGE, 0, DAY));
        let bad: Vec<_> = (first..first + 3).map(|nth| format!("n{nth}")).collect();
        site.refusing.borrow_mut().extend(bad.iter().map(|name| name.as_str().into()));
        site.call_takes.set(200);
        let handle = site.run(None, async |handle| {
            site.wait_until(|site| site.now().starts("bob").len() == 7).await;
            wait(6 * 3600).await;
            assert_eq!(handle.status.borrow().pace, Pace::Normal);
        });
        assert_eq!(handle.await.said("no new one begins"), 0, "{budget} {first}");
        assert!(bad.iter().all(|node| (2..=7).contains(&writes_to(&site, node))));
    }
}

async fn a_halt_keeps_the_room_that_is_being_gathered_and_no_failed_node_is_the_probe(
    format: Format,
) {
    let small = batch(40, "ann", SMALL, 0, DAY);
    let large = [batch(1, "bob", LARGE, 100, 600), batch(1, "cy", LARGE, 400, 600)];
    let site =
        Site::new(format, policy("partitionable", "'100%'"), 10, [small, large.concat()].concat());
    site.run(None, async |handle| {
        site.wait_until(|site| site.leased() == 1).await;
        let held = site.with_leases();
        site.ignoring.borrow_mut().extend(site.now().nodes().into_iter().map(|node| node.name));
        site.ignoring.borrow_mut().remove(&held[0]);
        site.wait_until(|_| handle.status.borrow().pace == Pace::Halted).await;
        let failed = &site.written() - &held.iter().cloned().collect();
        site.ignoring.replace(failed.clone());
        site.sent.take();
        while site.leased() < 2 {
            assert_eq!(site.with_leases(), held);
            assert!(site.seconds() < 1500);
            wait(5).await;
        }
        assert!(failed.len() == 3 && site.written().is_disjoint(&failed));
        wait(5).await;
        assert_eq!(handle.status.borrow().pace, Pace::Normal);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn nodes_that_were_only_out_of_reach_still_count_when_their_changes_fail() {
    let jobs = [batch(12, "ann", SMALL, 0, DAY), batch(3, "bob", LARGE, 100, 600)];
    let site = Site::new(Format::Two, policy("partitionable", "'100%'"), 3, jobs.concat());
    let all = || site.now().nodes().into_iter().map(|node| node.name);
    site.hung.borrow_mut().extend(all());
    site.run(None, async |handle| {
        wait(900).await;
        assert_eq!(handle.status.borrow().pace, Pace::Normal);
        site.ignoring.replace(site.hung.take());
        site.wait_until(|_| handle.status.borrow().pace == Pace::Halted).await;
    })
    .await;
}

async fn a_node_that_drains_during_a_halt_stays_closed_and_is_restarted_after_it(format: Format) {
    let small = batch(20, "ann", SMALL, 0, 900);
    let large = [batch(1, "bob", LARGE, 100, 600), batch(1, "cy", LARGE, 500, 600)].concat();
    let site = Site::new(format, policy("static", "'100%'"), 5, [small, large].concat());
    site.run(None, async |handle| {
        site.wait_until(|site| site.leased() == 1).await;
        let draining = site.with_leases().remove(0);
        site.ignoring.borrow_mut().extend(site.now().nodes().into_iter().map(|node| node.name));
        site.ignoring.borrow_mut().remove(&draining);
        site.wait_until(|_| handle.status.borrow().pace == Pace::Halted).await;
        let node = || site.now().nodes().into_iter().find(|node| node.name == draining).unwrap();
        site.wait_until(|_| node().is_idle()).await;
        wait(90).await;
        assert_eq!(handle.status.borrow().pace, Pace::Halted);
        assert!(matches!(node().lease().unwrap().terms, Terms::Closed { .. }));
        assert!(!site.sent.borrow().iter().any(|it| it.2 == Command::Fence));
        assert!(handle.said("its restart waits") > 0);
        site.wait_until(|site| site.now().starts("bob").len() == 1).await;
    })
    .await;
}

async fn room_outlasts_a_failed_health_check_but_not_for_ever(format: Format) {
    for mode in ["partitionable", "static", "overlay"] {
        let jobs = [batch(4, "ann", SMALL, 0, DAY), batch(1, "bob", LARGE, 100, 600)];
        let site = Site::new(format, policy(mode, "1"), 1, jobs.concat());
        site.run(None, async |handle| {
            site.wait_until(|site| site.leased() == 1).await;
            let since = || site.now().nodes()[0].lease().map(|lease| lease.since);
            let began = since();
            site.unhealthy.set(true);
            wait(540).await;
            site.unhealthy.set(false);
            wait(900).await;
            assert_eq!((since(), handle.said("does not match the node at")), (began, 1), "{mode}");
            site.unhealthy.set(true);
            wait(700).await;
            assert_eq!(site.leased(), 0, "{mode}");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_schedd_keeps_only_the_room_that_may_be_for_its_jobs_and_only_for_a_while() {
    let large = [batch(1, "bob", LARGE, 100, 600), batch(1, "cy", LARGE, 100, 600)].concat();
    let site = Site::new(
        Format::Two,
        policy("partitionable", "'100%'"),
        4,
        [batch(16, "ann", SMALL, 0, DAY), large].concat(),
    );
    site.run(None, async |_| {
        site.wait_until(|site| site.leased() == 2).await;
        site.silent.replace(vec![crate::pool::Unheard::new("west", "down")]);
        site.hidden.borrow_mut().push("bob");
        wait(60).await;
        assert_eq!(site.leased(), 2);
        site.hidden.borrow_mut().push("cy");
        wait(60).await;
        assert_eq!(site.leased(), 1, "cy's schedd answers, so that job has really gone");
        wait(400).await;
        assert_eq!(site.leased(), 1);
        wait(150).await;
        assert_eq!(site.leased(), 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn nodes_go_home_although_a_schedd_stays_silent() {
    let site = Site::new(Format::Two, policy("overlay", "1"), 1, batch(1, "bob", LARGE, 0, 60));
    site.silent.replace(vec![crate::pool::Unheard::new("west", "down")]);
    let handle = site.run(None, async |_| wait(3000).await).await;
    assert_eq!((site.now().starts("bob").len(), handle.said("now has 4 slim")), (1, 1));
}

async fn a_node_that_takes_its_closure_and_refuses_the_rest_does_not_stay_closed(format: Format) {
    let denials: [Picks; 2] = [|it| matches!(it, Command::Write(_)), |it| *it == Command::Fence];
    for (denied, busy_for) in denials.into_iter().flat_map(|it| [(it, 10), (it, 900)]) {
        let jobs = [batch(4, "ann", SMALL, 0, busy_for), batch(1, "bob", LARGE, 100, 600)];
        let site = Site::new(format, policy("static", "1"), 1, jobs.concat());
        site.denied.set(Some(denied));
        site.run(None, async |_| {
            wait(2 * 3600).await;
            let mut closed = 0;
            for _ in 0..4 * 60 {
                wait(60).await;
                closed += site.leased();
            }
            // Its back-off has doubled to over an hour, and each try closes it for a lease at most.
            assert!(closed <= 25, "closed for {closed} minutes of 240");
        })
        .await;
        assert!(site.now().starts("bob").is_empty());
    }
}

async fn a_drain_outlasts_a_refusal_that_passes(format: Format) {
    let jobs = [batch(4, "ann", SMALL, 0, 900), batch(1, "bob", LARGE, 100, 600)];
    let site = Site::new(format, policy("static", "1"), 1, jobs.concat());
    site.denied.set(Some(|it| *it == Command::Fence));
    let handle = site.run(None, async |handle| {
        site.wait_until(|_| handle.said("permission denied") == 1).await;
        wait(200).await;
        site.denied.set(None);
        wait(200).await;
    });
    assert_eq!((handle.await.said("will "), site.now().starts("bob").len()), (1, 1));
}

on_both_formats!(
    three_of_ten_nodes_that_refuse_every_write_cost_the_others_nothing,
    a_halt_keeps_the_room_that_is_being_gathered_and_no_failed_node_is_the_probe,
    a_node_that_drains_during_a_halt_stays_closed_and_is_restarted_after_it,
    room_outlasts_a_failed_health_check_but_not_for_ever,
    a_node_that_takes_its_closure_and_refuses_the_rest_does_not_stay_closed,
    a_drain_outlasts_a_refusal_that_passes,
);
