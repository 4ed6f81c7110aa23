//! The loop and `release` on paused time, against a simulated pool with slow and faulty links.

/// Makes two tests of each function, which takes the format of the nodes' files.
macro_rules! on_both_formats {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test(start_paused = true)]
            async fn format_1() {
                super::$name(super::Format::One).await;
            }

            #[tokio::test(start_paused = true)]
            async fn format_2() {
                super::$name(super::Format::Two).await;
            }
        }
    )*};
}

mod daemon;
mod faults;
mod instructions;
mod release;
mod restart;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::status::Status;
use super::{Daemon, Reporter, Request};
use crate::policy::{self, Policy};
use crate::pool::{
    Act, Command, ControllerId, Expedited, Format, Node, Observe, PoolError, Snapshot,
};
use crate::sim::{Job, Machine, Scenario, Timings, batch};
use crate::store::Store;
use crate::units::{NodeName, Size, Time};

const SMALL: Size = Size::new(1, 2000, 0);
const LARGE: Size = Size::new(1, 6000, 0);
const DAY: u64 = 86_400;
const US: ControllerId = ControllerId(7);

/// Polls every 30 s, and has leases of 10 minutes.
fn policy(mode: &str, max_changing: &str) -> Policy {
    let text = format!(
        "[control]\nmin_wait = '0s'\nurgency = 1000\nmax_changing = {max_changing}\n\
         [[slot_type]]\nname = 'slim'\ncpus = 1\nmemory = 2048\n\
         [[slot_type]]\nname = 'fat'\ncpus = 1\nmemory = 6144\n\
         [[group]]\nname = 'all'\nmode = '{mode}'\n"
    );
    policy::parse(&text, "policy").unwrap()
}

/// Every node is full for a day, and large jobs come for half of them, which is their fair share.
fn starving(format: Format, mode: &str, large: usize) -> Rc<Site> {
    let jobs = [batch(8 * large, "ann", SMALL, 0, DAY), batch(large, "bob", LARGE, 100, 600)];
    Site::new(format, policy(mode, "'100%'"), 2 * large, jobs.concat())
}

/// Each setting is sent with one such command, but for a static node's layout on format 2.
fn sets_gate(command: &Command) -> bool {
    matches!(command, Command::Publish(_) | Command::Write(_))
}

async fn wait(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

type Picks = fn(&Command) -> bool;

struct Site {
    scenario: Scenario,
    policy: Policy,
    origin: (Time, Instant),
    links: Links,
}

impl std::ops::Deref for Site {
    type Target = Links;

    fn deref(&self) -> &Links {
        &self.links
    }
}

/// What is wrong between the controller and the pool, and what has passed between them.
#[derive(Default)]
struct Links {
    /// The seconds that a poll takes, and the milliseconds that a call to a node does.
    poll_takes: Cell<u64>,
    call_takes: Cell<u64>,
    dry_run: Cell<bool>,
    paused: Cell<bool>,
    /// `reserve` has named this user's job.
    expedited: Cell<Option<&'static str>>,
    /// The collector has these in place of the nodes' newest ads.
    stale: RefCell<Option<Vec<Arc<Node>>>>,
    collector_down: Cell<bool>,
    writes_refused: Cell<bool>,
    /// Every node refuses the commands that this picks, as it does to a token with too few rights.
    denied: Cell<Option<Picks>>,
    /// These refuse every write, and those take it and do not act on it.
    refusing: RefCell<BTreeSet<NodeName>>,
    ignoring: RefCell<BTreeSet<NodeName>>,
    /// Every node's `START` is false.
    unhealthy: Cell<bool>,
    /// The schedds that do not answer, and the users whose jobs are out of sight.
    silent: RefCell<Vec<crate::pool::Unheard>>,
    hidden: RefCell<Vec<&'static str>>,
    /// Calls to these time out after a minute.
    hung: RefCell<BTreeSet<NodeName>>,
    /// With the second at which each arrived.
    sent: RefCell<Vec<(u64, NodeName, Command)>>,
    /// Calls under way, now and at the most.
    calls: Cell<(usize, usize)>,
}

/// The admin's hold on a running loop.
struct Handle {
    requests: mpsc::UnboundedSender<Request<Rc<Site>>>,
    status: watch::Receiver<Status>,
}

impl Handle {
    fn said(&self, words: &str) -> usize {
        let recent = &self.status.borrow().recent;
        recent.iter().filter(|entry| entry.event.to_string().contains(words)).count()
    }

    fn ask(&self, request: Request<Rc<Site>>) {
        assert!(self.requests.send(request).is_ok(), "the loop has ended");
    }
}

impl Site {
    /// Its nodes are `n0`, `n1` and so on, with 4 cores and 8 GB.
    fn new(format: Format, policy: Policy, nodes: usize, jobs: Vec<Job>) -> Rc<Self> {
        Self::timed(Timings::default(), format, policy, nodes, jobs)
    }

    fn timed(
        timings: Timings,
        format: Format,
        policy: Policy,
        nodes: usize,
        jobs: Vec<Job>,
    ) -> Rc<Self> {
        let machine =
            |nth| Machine { format, ..Machine::new(&format!("n{nth}"), Size::new(4, 8192, 0)) };
        let machines: Vec<_> = (0..nodes).map(machine).collect();
        let scenario = Scenario::new(policy.clone(), &machines, jobs, timings);
        let origin = (scenario.pool.engine().now, Instant::now());
        Rc::new(Self { scenario, policy, origin, links: Links::default() })
    }

    fn seconds(&self) -> u64 {
        self.origin.1.elapsed().as_secs()
    }

    /// The simulation, brought up to the present.
    fn now(&self) -> &Scenario {
        self.scenario.pool.engine().advance(self.origin.0 + self.origin.1.elapsed());
        &self.scenario
    }

    fn with_leases(&self) -> Vec<NodeName> {
        let live = |node: &Node| node.lease().is_some_and(|lease| node.clock <= lease.until);
        self.now().nodes().into_iter().filter(live).map(|node| node.name).collect()
    }

    fn leased(&self) -> usize {
        self.with_leases().len()
    }

    fn written(&self) -> BTreeSet<NodeName> {
        self.sent.borrow().iter().map(|(_, node, _)| node.clone()).collect()
    }

    async fn wait_until(&self, holds: impl Fn(&Self) -> bool) {
        let limit = self.seconds() + 1800;
        while !holds(self) {
            assert!(self.seconds() < limit, "it never came about; {} leases", self.leased());
            wait(1).await;
        }
    }

    async fn reach(&self, node: &Node) -> Result<(), PoolError> {
        let (now, most) = self.calls.get();
        self.calls.set((now + 1, most.max(now + 1)));
        let hung = self.hung.borrow().contains(&node.name);
        sleep(Duration::from_millis(if hung { 60_000 } else { self.call_takes.get() })).await;
        self.calls.update(|(now, most)| (now - 1, most));
        if hung { Err(PoolError("timed out".to_owned())) } else { Ok(()) }
    }

    fn daemon(
        self: &Rc<Self>,
        state: Option<&Path>,
        once: bool,
    ) -> (impl Future<Output = Result<(), String>> + use<>, Handle) {
        let store = state.map(|folder| Store::open(folder).unwrap().0);
        let id = Some(store.as_ref().map_or(US, Store::id)).filter(|_| !self.dry_run.get());
        let ((publisher, status), (requests, inbox)) =
            (watch::channel(Status::new(id)), mpsc::unbounded_channel());
        let reporter = Reporter::new(publisher, store, Vec::new());
        let daemon = Daemon::new(id, self.policy.clone(), self.clone(), reporter, once);
        (daemon.run(inbox, |_| {}), Handle { requests, status })
    }

    /// Runs the loop until the script ends, and then stops it as SIGTERM would.
    async fn run(
        self: &Rc<Self>,
        state: Option<&Path>,
        script: impl AsyncFnOnce(&Handle),
    ) -> Handle {
        let (daemon, handle) = self.daemon(state, false);
        let script = async {
            script(&handle).await;
            handle.ask(Request::Stop);
        };
        tokio::join!(daemon, script).0.unwrap();
        self.now().assert_harmless();
        handle
    }
}

impl Observe for Rc<Site> {
    async fn observe(&self) -> Result<Snapshot, PoolError> {
        wait(self.poll_takes.get()).await;
        if self.collector_down.get() {
            return Err(PoolError(format!("no collector at second {}", self.seconds())));
        }
        let mut snapshot = self.now().pool.observe().await?;
        snapshot.instructions.paused_since = self.paused.get().then_some(self.origin.0);
        snapshot.nodes = self.stale.borrow().clone().unwrap_or(snapshot.nodes);
        for class in &mut snapshot.classes {
            if Some(class.user.as_str()) == self.expedited.get() {
                let (job, user, since) = (class.example.clone(), class.user.clone(), self.origin.0);
                let job = Expedited { global_id: job.clone(), job, user, since, node: None };
                snapshot.instructions.expedited.push(job.clone());
                Arc::make_mut(class).expedited = Some(Arc::new(job));
            }
        }
        snapshot.unheard = self.silent.borrow().clone();
        snapshot.classes.retain(|class| !self.hidden.borrow().contains(&class.user.as_str()));
        if self.unhealthy.get() {
            let profiles = Arc::make_mut(&mut snapshot.profiles);
            profiles.iter_mut().for_each(|ad| Arc::make_mut(ad).set("Requirements", false));
        }
        Ok(snapshot)
    }
}

impl Act for Rc<Site> {
    async fn inspect(&self, node: &Node) -> Result<Node, PoolError> {
        self.reach(node).await?;
        self.now().pool.inspect(node).await
    }

    async fn send(&self, node: &Node, command: &Command) -> Result<(), PoolError> {
        self.reach(node).await?;
        self.sent.borrow_mut().push((self.seconds(), node.name.clone(), command.clone()));
        let denied = self.denied.get().is_some_and(|picks| picks(command));
        match denied || self.writes_refused.get() || self.refusing.borrow().contains(&node.name) {
            true => Err(PoolError("permission denied".to_owned())),
            false if self.ignoring.borrow().contains(&node.name) => Ok(()),
            false => self.now().pool.send(node, command).await,
        }
    }
}
