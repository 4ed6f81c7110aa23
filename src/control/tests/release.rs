use super::*;
use crate::control::release::{self, Fate, forecast};

/// Two nodes were reshaped. One is idle again, and the other's large job runs for half an hour.
async fn strayed(format: Format, mode: &str) -> Rc<Site> {
    let jobs = [batch(1, "bob", LARGE, 0, 1800), batch(1, "eve", LARGE, 0, 200)].concat();
    let site = Site::new(format, policy(mode, "'100%'"), 2, jobs);
    site.run(None, async |_| wait(600).await).await;
    site
}

async fn release(
    site: &Rc<Site>,
    policy: &Policy,
    wait: bool,
    stop: watch::Receiver<bool>,
) -> Vec<Fate> {
    let snapshot = site.observe().await.unwrap();
    let nodes = release::release(site, &snapshot, policy, wait, stop).await;
    site.now().assert_harmless();
    let mut fates: Vec<_> = nodes.iter().map(|node| node.result).collect();
    fates.sort();
    fates
}

fn never() -> watch::Receiver<bool> {
    watch::channel(false).1
}

fn at_home(site: &Site) -> usize {
    site.now().nodes().iter().filter(|node| node.laid_out().count() == 4).count()
}

async fn idle_nodes_go_home_now_and_busy_ones_only_with_wait(format: Format) {
    for mode in ["static", "overlay"] {
        let site = strayed(format, mode).await;
        let foreseen = forecast(&site.observe().await.unwrap(), &site.policy);
        assert_eq!(foreseen.iter().filter(|node| node.result == Fate::Busy).count(), 1);

        assert_eq!(release(&site, &site.policy, false, never()).await, [Fate::Busy, Fate::Home]);
        assert_eq!((at_home(&site), site.leased()), (1, 0), "{mode}");
        assert_eq!(release(&site, &site.policy, true, never()).await, [Fate::Home; 2]);
        assert_eq!((at_home(&site), site.leased()), (2, 0), "{mode}");
    }
}

async fn without_a_policy_another_controllers_leases_end_and_layouts_stay(format: Format) {
    for (mode, fate) in [("partitionable", Fate::Home), ("static", Fate::Open)] {
        let site = starving(format, mode, 2);
        site.run(None, async |_| site.wait_until(|site| site.leased() == 2).await).await;
        assert_eq!(site.leased(), 2);
        assert_eq!(release(&site, &Policy::default(), false, never()).await, [fate; 4]);
        assert_eq!(site.leased(), 0);
    }
}

async fn an_interrupted_wait_opens_the_nodes_again(format: Format) {
    let (site, (stopper, stop)) = (strayed(format, "static").await, watch::channel(false));
    let interrupt = async {
        wait(100).await;
        assert_eq!(site.leased(), 1);
        stopper.send_replace(true);
    };
    let (fates, ()) = tokio::join!(release(&site, &site.policy, true, stop), interrupt);
    assert_eq!((fates, site.leased()), (vec![Fate::Busy, Fate::Home], 0));
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_is_reported_and_holds_up_no_other() {
    let site = starving(Format::Two, "partitionable", 2);
    site.run(None, async |_| site.wait_until(|site| site.leased() == 2).await).await;
    let dead = site.with_leases().remove(0);
    site.hung.borrow_mut().insert(dead.clone());
    let fates = release(&site, &site.policy, false, never()).await;
    assert_eq!(fates, [Fate::Failed, Fate::Home, Fate::Home, Fate::Home]);
    assert_eq!(site.with_leases(), [dead]);
}

async fn nodes_go_home_within_the_budget_and_none_is_tried_after_three_failures(format: Format) {
    let site = Site::new(format, policy("static", "'100%'"), 5, batch(5, "bob", LARGE, 0, 60));
    site.run(None, async |_| wait(400).await).await;
    release(&site, &Policy::default(), false, never()).await;
    let (policy, began) = (policy("static", "1"), site.seconds());
    site.writes_refused.set(true);
    let fates = release(&site, &policy, false, never()).await;
    assert_eq!(fates, [Fate::Failed, Fate::Failed, Fate::Failed, Fate::Open, Fate::Open]);

    site.writes_refused.set(false);
    assert_eq!(release(&site, &policy, false, never()).await, [Fate::Home; 5]);
    let restarts = site.sent.take().into_iter().filter(|it| it.2 == Command::Restart);
    let seconds = BTreeSet::from_iter(restarts.map(|it| it.0).filter(|at| *at >= began));
    assert_eq!(seconds.len(), 5, "one at a time");
}

#[tokio::test(start_paused = true)]
async fn a_drain_outlasts_a_short_silence_but_not_its_lease() {
    for (silence, fates) in [(200, [Fate::Home; 2]), (900, [Fate::Failed, Fate::Home])] {
        let site = strayed(Format::Two, "static").await;
        let fault = async {
            wait(100).await;
            site.hung.borrow_mut().extend(site.with_leases());
            wait(silence).await;
            site.hung.take();
        };
        assert_eq!(tokio::join!(release(&site, &site.policy, true, never()), fault).0, fates);
    }
}

on_both_formats!(
    idle_nodes_go_home_now_and_busy_ones_only_with_wait,
    without_a_policy_another_controllers_leases_end_and_layouts_stay,
    an_interrupted_wait_opens_the_nodes_again,
    nodes_go_home_within_the_budget_and_none_is_tried_after_three_failures,
);
