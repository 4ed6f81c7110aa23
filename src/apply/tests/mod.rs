//! The machine's paths, one at a time, against a model of a startd.

mod histories;
mod model;

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;

use super::{Authority, Goal, Outcome, Progress, drive};
use crate::condor::gate::tests::rig::FORMATS;
use crate::pool::{
    Act, Command, ControllerId, Drain, Enrolment, Format, Jobs, Layout, Mode, Node, PoolError,
    Portion, Reservation, Slots, Terms,
};
use crate::units::{Size, Time};
use model::*;

const SMALL: Size = Size::new(1, 2000, 0);
const LARGE: Size = Size::new(1, 6000, 0);

type Meddling = fn(&mut Startd, &Command) -> Result<(), PoolError>;

/// A startd on a perfect network.
struct Bench {
    startd: RefCell<Startd>,
    seen: RefCell<Node>,
    /// Runs just before each command arrives.
    meddle: Cell<Meddling>,
}

impl Act for Bench {
    async fn inspect(&self, _: &Node) -> Result<Node, PoolError> {
        self.node().look()
    }

    async fn send(&self, node: &Node, command: &Command) -> Result<(), PoolError> {
        self.meddle.get()(&mut self.node(), command)?;
        self.node().obey(command, node)
    }
}

impl Bench {
    /// One of each format.
    fn each(mode: Mode) -> [Self; 2] {
        FORMATS.map(|format| Self::of(Startd::new(format, mode)))
    }

    fn of(startd: Startd) -> Self {
        Self { startd: startd.into(), seen: RefCell::default(), meddle: Cell::new(|_, _| Ok(())) }
    }

    fn node(&self) -> RefMut<'_, Startd> {
        self.startd.borrow_mut()
    }

    fn drive_as(&self, goal: &Goal, authority: Authority) -> Progress {
        let seen = self.seen.borrow().clone();
        let progress = drive(self, &seen, goal, authority).now_or_never().unwrap();
        self.seen.replace(progress.node.clone().unwrap_or(seen));
        progress
    }

    /// The outcome, and the commands' first letters: Publish, Write, reConfig, Fence, Unfence, Restart.
    fn drive(&self, goal: &Goal) -> (Outcome, String) {
        let Progress { outcome, commands, .. } = self.drive_as(goal, authority(1));
        let letter = |command: &Command| match command {
            Command::Publish(_) => 'P',
            Command::Write(_) => 'W',
            Command::Reconfig => 'C',
            Command::Fence => 'F',
            Command::Unfence => 'U',
            Command::Restart => 'R',
        };
        (outcome, commands.iter().map(letter).collect())
    }

    /// Of the commands for format 1 and for format 2, this node's.
    fn own(&self, commands: [&'static str; 2]) -> &'static str {
        commands[usize::from(self.node().format == Format::Two)]
    }

    #[track_caller]
    fn expect(&self, goal: &Goal, outcome: Outcome, commands: [&'static str; 2]) {
        assert_eq!(self.drive(goal), (outcome, self.own(commands).to_owned()));
    }

    fn layout(&self) -> Layout {
        self.node().ads().unwrap().layout(&types())
    }

    fn paused(&self) -> BTreeSet<u32> {
        match self.node().active.lease.clone().map(|lease| lease.terms) {
            Some(Terms::Closed { paused, .. }) => paused,
            _ => BTreeSet::new(),
        }
    }
}

fn authority(id: u32) -> Authority {
    Authority { id: ControllerId(id), lease: LEASE, overrule: false, may_restart: true }
}

fn keep_fat() -> Vec<Reservation<Slots>> {
    vec![Reservation::of_type("fat".into(), Jobs::at_least(LARGE))]
}

fn one_fat(wait: bool) -> Goal {
    Goal::Layout { to: layout([1, 0, 1]), wait, keep: keep_fat() }
}

fn reservation() -> Goal {
    Goal::Reserve(Reservation::new(
        Portion {
            slot: 1,
            each: FAT.into(),
            count: 1,
            counted_until: Time(0),
            ..Portion::default()
        },
        Jobs::at_least(LARGE),
    ))
}

#[test]
fn a_static_node_stays_closed_until_its_new_slots_are_verified_and_kept() {
    for bench in Bench::each(Mode::Static) {
        bench.expect(&one_fat(false), Outcome::Restarting, ["WCFR", "PWCFR"]);
        bench.expect(&one_fat(false), Outcome::Restarting, ["", ""]);
        bench.node().pass(RESTART);
        assert!(!bench.node().takes(SMALL) && !bench.node().takes(LARGE));
        bench.expect(&one_fat(false), Outcome::Reached, ["WC", "WP"]);
        let node = &mut bench.node();
        assert_eq!(node.active.reshaped, Some(node.now));
        assert_eq!([SMALL, SMALL, LARGE].map(|job| node.takes(job)), [true, false, true]);
    }
}

#[test]
fn a_drain_that_is_given_up_leaves_no_trace() {
    for bench in Bench::each(Mode::Static) {
        let before = bench.node().active.clone();
        bench.node().takes(SMALL);
        bench.expect(&one_fat(true), Outcome::Draining, ["WC", "P"]);
        assert!(!bench.node().takes(SMALL));
        bench.expect(&Goal::Open, Outcome::Reached, ["WC", "WP"]);
        assert_eq!(bench.node().stored, before);
    }
}

#[test]
fn a_job_that_lands_at_any_moment_abandons_the_change_and_starts_no_cooldown() {
    let lands: [(Meddling, [&str; 2]); 2] = [
        (
            |node, _| {
                if node.is_idle() {
                    node.takes(SMALL);
                }
                Ok(())
            },
            ["WCWC", "PWCWCP"],
        ),
        (
            |node, command| {
                if *command == Command::Fence {
                    node.pass(LEASE * 2);
                    node.takes(SMALL);
                }
                Ok(())
            },
            ["WCFWC", "PWCFWCP"],
        ),
    ];
    for (meddling, commands) in lands {
        for bench in Bench::each(Mode::Static) {
            let before = bench.node().active.clone();
            bench.meddle.set(meddling);
            let (outcome, sent) = bench.drive(&one_fat(false));
            assert!(matches!(outcome, Outcome::Abandoned(_)), "{outcome:?}");
            let (commands, node) = (bench.own(commands), bench.node());
            assert_eq!((&*sent, &node.active, node.in_use()), (commands, &before, SLIM));
        }
    }
}

#[test]
fn slots_that_come_wrong_fail_after_one_restart_and_are_rolled_back() {
    for bench in Bench::each(Mode::Static) {
        bench.node().pinned = Some(layout([4, 0, 0]));
        bench.expect(&one_fat(false), Outcome::Restarting, ["WCFR", "PWCFR"]);
        bench.node().pass(RESTART);
        let why = "it restarted with 4 slim instead of 1 fat + 1 slim".to_owned();
        bench.expect(&one_fat(false), Outcome::Failed(why), ["WC", "WCP"]);
        let node = bench.node();
        assert_eq!((&node.stored.layout, &node.stored.lease), (&layout([4, 0, 0]), &None));
    }
}

#[test]
fn a_value_that_the_node_ignores_is_withdrawn_and_no_restart_follows() {
    for bench in Bench::each(Mode::Static) {
        bench.meddle.set(|node, _| {
            node.stored = Startd::new(node.format, node.mode).stored;
            node.pass(Duration::from_secs(1));
            Ok(())
        });
        let (outcome, sent) = bench.drive(&one_fat(false));
        assert!(matches!(outcome, Outcome::Failed(_)), "{outcome:?}");
        assert_eq!(sent, bench.own(["WCWCWC", "PWCPWCWP"]));
        assert!(bench.node().takes(SMALL));
    }
}

#[test]
fn a_fence_that_is_refused_on_an_idle_node_is_reported() {
    for bench in Bench::each(Mode::Static) {
        bench.meddle.set(|_, command| match command {
            Command::Fence => Err(PoolError("denied".to_owned())),
            _ => Ok(()),
        });
        bench.expect(&one_fat(false), Outcome::Unreachable("denied".to_owned()), ["WCFF", "PWCFF"]);
    }
}

#[test]
fn a_closure_that_was_renewed_while_the_restart_waited_still_outlasts_it() {
    for bench in Bench::each(Mode::Static) {
        bench.meddle.set(|_, command| match command {
            Command::Fence => Err(PoolError("lost".to_owned())),
            _ => Ok(()),
        });
        bench.drive(&one_fat(false));
        bench.meddle.set(|_, _| Ok(()));
        bench.node().pass(LEASE - RESTART / 2);
        bench.expect(&one_fat(false), Outcome::Restarting, ["WCFR", "PWFR"]);
        bench.node().pass(RESTART);
        assert_eq!(bench.layout(), layout([1, 0, 1]));
        assert!(!bench.node().takes(SMALL));
    }
}

#[test]
fn opening_a_fenced_node_disarms_it_before_the_fence_goes() {
    for bench in Bench::each(Mode::Static) {
        bench.meddle.set(|_, command| match command {
            Command::Restart => Err(PoolError("lost".to_owned())),
            _ => Ok(()),
        });
        bench.expect(&one_fat(false), Outcome::Unreachable("lost".to_owned()), ["WCFR", "PWCFR"]);
        bench.expect(&Goal::Open, Outcome::Reached, ["WCU", "WCPU"]);
        assert_eq!(bench.node().stored.layout, layout([4, 0, 0]));
        assert!(bench.node().takes(SMALL));
    }
}

#[test]
fn an_overlay_pauses_a_whole_type_until_enough_are_idle() {
    for bench in Bench::each(Mode::Overlay) {
        while bench.node().takes(SMALL) {}
        assert!(
            matches!(bench.drive(&one_fat(false)), (Outcome::Abandoned(_), sent) if sent.is_empty())
        );
        bench.expect(&one_fat(true), Outcome::Draining, ["WC", "P"]);
        assert_eq!(bench.paused(), [1, 2, 3, 4].into());
        [0, 1, 3].into_iter().for_each(|index| bench.node().end_job(index));
        bench.expect(&one_fat(true), Outcome::Reached, ["WC", "P"]);
        let node = bench.node();
        assert_eq!((&node.active.open, node.active.reshaped), (&[3, 7].into(), Some(node.now)));
    }
}

#[test]
fn an_overlay_pauses_only_the_slots_that_will_go_of_a_type_that_has_enough_idle() {
    for bench in Bench::each(Mode::Overlay) {
        let mixed = Goal::Layout { to: layout([2, 1, 0]), wait: false, keep: Vec::new() };
        bench.expect(&mixed, Outcome::Reached, ["WCWC", "PP"]);
        assert!(bench.node().claim(4, WIDE));
        bench.expect(&one_fat(true), Outcome::Draining, ["WC", "P"]);
        assert_eq!(bench.paused(), [2, 5].into());
    }
}

#[test]
fn an_overlay_does_not_trust_a_pause_that_has_lapsed() {
    for bench in Bench::each(Mode::Overlay) {
        while bench.node().takes(SMALL) {}
        bench.expect(&one_fat(true), Outcome::Draining, ["WC", "P"]);
        bench.node().pass(LEASE * 2);
        bench.node().end_all_jobs();
        bench.expect(&one_fat(true), Outcome::Reached, ["WCWC", "PP"]);
    }
}

#[test]
fn a_lease_is_renewed_at_half_time_and_keeps_its_beginning() {
    for bench in Bench::each(Mode::Partitionable) {
        let began = bench.node().now;
        bench.expect(&reservation(), Outcome::Reached, ["WC", "P"]);
        bench.node().pass(LEASE / 2 - Duration::from_secs(1));
        bench.expect(&reservation(), Outcome::Reached, ["", ""]);
        bench.node().pass(Duration::from_secs(1));
        bench.expect(&reservation(), Outcome::Reached, ["WC", "P"]);
        let lease = bench.node().active.lease.clone().unwrap();
        assert_eq!((lease.since, lease.until), (began, began + LEASE / 2 + LEASE));
    }
}

#[test]
fn anothers_lease_is_respected_until_it_is_nearly_out_or_overruled() {
    for (age, overrule, taken) in [(450, false, false), (451, false, true), (0, true, true)] {
        for bench in Bench::each(Mode::Partitionable) {
            bench.expect(&reservation(), Outcome::Reached, ["WC", "P"]);
            bench.node().pass(Duration::from_secs(age));
            let progress = bench.drive_as(&reservation(), Authority { overrule, ..authority(2) });
            assert_eq!(progress.outcome == Outcome::Reached, taken);
            assert_eq!(progress.commands.is_empty(), !taken);
            let owner = bench.node().active.lease.as_ref().unwrap().owner;
            assert_eq!(owner, ControllerId(if taken { 2 } else { 1 }));
        }
    }
}

#[test]
fn a_node_that_becomes_someone_elses_only_has_our_lease_lifted() {
    let takeovers: [fn(&mut Startd); 2] =
        [|node| node.opted_out = true, |node| node.begin_drain(Drain::Theirs("disk".to_owned()))];
    for take_over in takeovers {
        for bench in Bench::each(Mode::Static) {
            bench.node().takes(SMALL);
            bench.expect(&one_fat(true), Outcome::Draining, ["WC", "P"]);
            take_over(&mut bench.node());
            bench.node().end_all_jobs();
            let lifted = bench.own(["WC", "WP"]);
            assert!(
                matches!(bench.drive(&one_fat(true)), (Outcome::Abandoned(_), it) if it == lifted)
            );
            assert_eq!(bench.node().active.lease, None);
        }
    }
}

#[test]
fn a_goal_that_the_node_cannot_have_fails_with_nothing_sent() {
    let to = |to| Goal::Layout { to, wait: true, keep: Vec::new() };
    let unknown = Layout::from_iter([("huge".into(), 1)]);
    for (mode, goal) in [
        (Mode::Static, reservation()),
        (Mode::Partitionable, one_fat(true)),
        (Mode::Static, to(layout([4, 0, 1]))),
        (Mode::Overlay, to(Layout::default())),
        (Mode::Overlay, to(unknown)),
    ] {
        for result in Bench::each(mode).map(|bench| bench.drive(&goal)) {
            assert!(matches!(&result, (Outcome::Failed(_), sent) if sent.is_empty()), "{result:?}");
        }
    }
}

#[test]
fn a_node_that_is_not_enrolled_is_never_touched() {
    for enrolment in [Enrolment::None, Enrolment::Broken("why".to_owned())] {
        let node = Node { enrolment, drain: Some(Drain::Ours), ..Node::default() };
        for goal in [Goal::Open, one_fat(true), reservation()] {
            let step = super::step::next(&node, &goal, authority(1));
            assert!(matches!(step, super::Step::Done(_)), "{step:?}");
        }
    }
}
