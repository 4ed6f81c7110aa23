//! `pause`, `resume` and `reserve`, as the loop heeds them.

use super::*;
use crate::ledger::Outcome;

async fn a_pause_opens_every_node_within_two_intervals_and_nothing_begins_until_resume(
    format: Format,
) {
    for mode in ["static", "overlay", "partitionable"] {
        let site = starving(format, mode, 2);
        let script = async |_: &Handle| {
            site.wait_until(|it| it.leased() == 2).await;
            site.paused.set(true);
            wait(60).await;
            let sent = site.sent.borrow().len();
            assert_eq!(site.leased(), 0, "{mode}");
            wait(1800).await;
            assert_eq!(site.sent.borrow().len(), sent, "{mode}");
            site.paused.set(false);
            wait(60).await;
            assert_eq!(site.leased(), 2, "{mode}");
        };
        let handle = site.run(None, script).await;
        let said = ["paused: every", "released: Slotwright is paused", "resumed"]
            .map(|it| handle.said(it));
        assert_eq!(said, [1, 2, 1], "{mode}");
        assert_eq!(
            handle.status.borrow().totals.reservations,
            [(Outcome::Paused, 2)].into(),
            "{mode}"
        );
    }
}

on_both_formats!(a_pause_opens_every_node_within_two_intervals_and_nothing_begins_until_resume);

#[tokio::test(start_paused = true)]
async fn a_job_that_reserve_names_takes_over_the_only_reservation_at_the_next_poll() {
    for named in [None, Some("cid")] {
        let jobs = [
            batch(40, "ann", SMALL, 0, 900),
            batch(1, "bob", LARGE, 100, 600),
            batch(1, "cid", Size::new(2, 7000, 0), 700, 600),
        ];
        let mut policy = policy("partitionable", "1");
        policy.groups[0].types.clear();
        let site = Site::new(Format::Two, policy, 1, jobs.concat());
        let script = async |_: &Handle| {
            wait(800).await;
            site.expedited.set(named);
            wait(300).await;
        };
        site.run(None, script).await;
        let started = ["bob", "cid"].map(|user| site.now().starts(user).len());
        assert_eq!(started, if named.is_some() { [0, 1] } else { [1, 0] });
    }
}
