//! `plan`'s verdicts beside what the daemons do, for seeded pairs of a node and a job.
//!
//! A job is `runnable` exactly when it starts on the node as it is. One that is `waiting` or
//! `blocked` starts once the node is empty, and any other does not. On a static node, `blocked`
//! asks for another layout, so the node is given that too.
//!
//! Each seed is a pool. `SLOTWRIGHT_LIVE_SEEDS` names them, as `7` or `1-6`.

mod jobs;
mod nodes;
mod tally;
mod trial;

use std::collections::BTreeSet;
use std::{fs, thread};

use fastrand::Rng;
use serde_json::Value;

use crate::harness::*;
use jobs::{Request, Room};
use nodes::Node;
use tally::Pair;
use trial::{Bench, Outcome};

const DEFAULT_SEEDS: &str = "1-2";
const POOLS_AT_ONCE: usize = 3;
const NODES: usize = 8;
const JOBS_PER_NODE: usize = 7;

/// The negotiator leaves a job idle until its verdict has been taken. Its log is read, so it is
/// not rotated.
const CENTRAL: &str = "
NEGOTIATOR_JOB_CONSTRAINT = Unjudged =!= true
NEGOTIATOR_INTERVAL = 2
MAX_NEGOTIATOR_LOG = 0
MAX_CONCURRENT_UPLOADS_PER_USER = 0
";

fn pick<T, const N: usize>(rng: &mut Rng, all: [T; N]) -> T {
    rng.choice(all).unwrap()
}

/// Does the same for each item, side by side.
fn each<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// A node with its own jobs running, and the jobs to try on it.
struct Scene<'a> {
    pool: &'a Pool,
    node: &'a Node,
    occupants: Vec<Batch<'a>>,
    slots: Vec<String>,
    jobs: Vec<(Request, Batch<'a>)>,
}

impl<'a> Scene<'a> {
    fn new(pool: &'a Pool, node: &'a Node, others: &[&str], mut rng: Rng) -> Self {
        let occupant = |lines: &String| {
            pool.submit(Job::of(100).on(&node.name).with("+Occupant = true").with(lines))
        };
        let occupants = Vec::from_iter(node.occupants.iter().map(occupant));
        occupants.iter().for_each(Batch::wait_to_start);
        let slots = Bench { pool, node: &node.name, occupants: occupants.len() }.settle();

        let first = "SlotID == 1 && DynamicSlot =!= true";
        let amounts = pool.slots(&node.name, &[first, "Cpus", "Memory", "Disk", "Widgets ?: 0"]);
        let amounts = amounts.iter().find_map(|it| it.strip_prefix("true ")).unwrap();
        let amounts = Vec::from_iter(amounts.split(' ').map(|it| it.parse().unwrap()));
        let [cpus, memory, disk, widgets] = amounts.try_into().unwrap();
        let left = Room { cpus, memory, disk, widgets };

        let mut seen = BTreeSet::new();
        let requests = std::iter::repeat_with(|| Request::new(node, left, others, &mut rng));
        let requests = requests.filter(|it| seen.insert(it.identity())).take(JOBS_PER_NODE);
        let submit = |request: Request| {
            let job = Job::of(100).lasting(0).with("+Unjudged = true\nhold = true");
            let batch = pool.submit(job.with(&request.text()));
            (request, batch)
        };
        Self { pool, node, occupants, slots, jobs: requests.map(submit).collect() }
    }

    fn pairs(&self, seed: u64, plan: &Value) -> Vec<Pair> {
        let Self { pool, node, .. } = *self;
        let demands = Vec::from_iter(self.jobs.iter().map(|(_, job)| {
            let mut classes = plan["demand"].as_array().unwrap().iter();
            let class = classes.find(|class| class["example"] == *job.id);
            class.unwrap_or_else(|| panic!("job {} has no class of its own: {plan:#}", job.id))
        }));
        let verdict = |at: usize| demands[at]["verdict"].as_str().unwrap();
        let job = |at: usize| &self.jobs[at].1;
        let all = 0..self.jobs.len();

        let bench = Bench { pool, node: &node.name, occupants: self.occupants.len() };
        assert_eq!(bench.settle(), self.slots, "{} changed while it was judged", node.name);
        let expected = all.clone().map(|at| (job(at), verdict(at) == "runnable"));
        let as_it_is = bench.outcomes(&Vec::from_iter(expected));

        pool.tool("condor_rm", &Vec::from_iter(self.occupants.iter().map(|job| &*job.id)));
        let bench = Bench { occupants: 0, ..bench };
        let mut once_empty = vec![None; self.jobs.len()];
        let mut try_once_empty = |places: Vec<usize>| {
            let expected =
                places.iter().map(|&at| (job(at), tally::starts_once_empty(verdict(at))));
            let outcomes = bench.outcomes(&Vec::from_iter(expected));
            places.iter().zip(outcomes).for_each(|(&at, it)| once_empty[at] = Some(it));
        };
        let rest = all.clone().filter(|&at| as_it_is[at] != Outcome::Starts);
        let (needs_layout, rest): (Vec<_>, _) =
            rest.partition(|&at| node.has("static") && verdict(at) == "blocked");
        try_once_empty(rest);
        if !needs_layout.is_empty() {
            bench.settle();
            pool.install(&node.name, "60-one-slot.conf", &node.one_slot());
            pool.restart(&node.name);
            try_once_empty(needs_layout);
        }

        let version = pool.version();
        let pair = |at: usize| Pair {
            version,
            features: [&node.features[..], &self.jobs[at].0.features].concat(),
            verdict: verdict(at).to_owned(),
            as_it_is: as_it_is[at],
            once_empty: once_empty[at],
            description: format!(
                "seed {seed}, in {}, job {} on {} ({:?}, {:?}): {}\n--- job\n{}\n--- node\n{}--- slots\n{}",
                pool.path("").display(),
                job(at).id,
                node.name,
                node.features,
                node.gpus,
                demands[at]["reason"],
                self.jobs[at].0.text(),
                node.site,
                self.slots.join("\n"),
            ),
        };
        all.map(pair).collect()
    }
}

fn pool_of(nodes: &[Node]) -> Pool {
    let mut pool = Pool::start_with(CENTRAL);
    pool.set_policy(&nodes.iter().map(Node::group).collect::<String>());
    for node in nodes {
        let gpus = node.gpus.map(|order| pool.gpus(order)).unwrap_or_default();
        let mut file = pool.slotwright(&["node-config", "--group", &node.name]);
        let file = if node.has("enrolled") { stdout(&mut file) } else { String::new() };
        pool.add_node(&node.name, node.cpus, node.memory, &(gpus + &node.site), &file);
    }
    pool.wait_for_nodes();
    pool
}

fn pairs_of(seed: u64) -> Vec<Pair> {
    let mut rng = Rng::with_seed(seed);
    let nodes = Vec::from_iter((1..=NODES).map(|n| Node::new(format!("n{n}"), &mut rng)));
    let pool = pool_of(&nodes);
    let seeded = Vec::from_iter(nodes.iter().map(|node| (node, rng.u64(..))));
    let scenes = each(&seeded, |&(node, seed)| {
        let others = nodes.iter().map(|it| &*it.name).filter(|name| *name != node.name);
        Scene::new(&pool, node, &Vec::from_iter(others), Rng::with_seed(seed))
    });

    // They were held while claims were being made, which a schedd fills with any idle job.
    let unjudged = ["-constraint", "Unjudged"];
    pool.tool("condor_release", &unjudged);
    let plan = pool.plan();
    // For whoever looks into a difference, in a pool that is kept.
    for (file, tool) in [("slots.long", "condor_status"), ("jobs.long", "condor_q")] {
        fs::write(pool.path(file), pool.tool(tool, &["-long"])).unwrap();
    }
    pool.tool("condor_hold", &unjudged);
    pool.tool("condor_qedit", &[&unjudged[..], &["Unjudged", "false"]].concat());
    each(&scenes, |scene| scene.pairs(seed, &plan)).into_iter().flatten().collect()
}

#[test]
#[ignore = "needs HTCondor"]
fn each_verdict_is_what_the_daemons_do() {
    let seeds = std::env::var("SLOTWRIGHT_LIVE_SEEDS").unwrap_or(DEFAULT_SEEDS.to_owned());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let [first, last] = [first, last]
        .map(|it| it.parse::<u64>().expect("SLOTWRIGHT_LIVE_SEEDS should be as in `7` or `1-6`"));
    let seeds = Vec::from_iter(first..=last);
    assert!(!seeds.is_empty(), "SLOTWRIGHT_LIVE_SEEDS names no seed");
    let pools = seeds.chunks(POOLS_AT_ONCE).flat_map(|seeds| each(seeds, |seed| pairs_of(*seed)));
    tally::judge(&Vec::from_iter(pools.flatten()));
}
