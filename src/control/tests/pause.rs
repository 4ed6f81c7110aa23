//! `pause` and `resume`, as the loop heeds them.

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
