//! Room in disk, custom resources and GPUs of a kind, and for jobs whose size depends on the slot.

use std::fs::{self, File};

use crate::devices::*;
use crate::harness::*;

/// Notes the job's GPUs, and after its work waits for as long as a test has locked them.
const ON_GPUS: &str = r#"
echo "$_CONDOR_AssignedGPUs" >>"$0.starts"
"$@"
flock -s "$0.$_CONDOR_AssignedGPUs" true
"#;

/// One enrolled node, `a`, on which room of any size may be reserved. The user `small` would win
/// every slot that it is offered.
fn pool_of(cpus: u64, memory: u64, site: impl FnOnce(&Pool) -> String) -> Pool {
    let mut pool = Pool::start();
    pool.set_policy(&(policy("partitionable") + "types = []\n"));
    pool.add_node("a", cpus, memory, &site(&pool), &pool.node_config(cpus, memory));
    pool.wait_for_nodes();
    pool.tool("condor_userprio", &["-setfactor", "large@test", "1000000"]);
    pool
}

fn stream(job: Job) -> Job {
    job.times(150).lasting(5).by("small")
}

/// Submits `large` once the stream fills its four slots, and sees them all change hands twice.
fn starve<'a>(pool: &'a Pool, streams: &[Batch], large: Job, resource: &str) -> Batch<'a> {
    let started = || streams.iter().map(Batch::started).sum::<usize>();
    let running = || started() - streams.iter().map(Batch::ended).sum::<usize>();
    wait_until("the stream to fill the node", || running() >= 4);
    let large = pool.submit(large.by("large"));
    let wanted = started() + 8;
    pool.wait_for_negotiation();
    wait_until("the stream to go on", || started() >= wanted);
    assert_eq!(large.started(), 0, "it did not starve");

    let plan = pool.plan();
    let class = plan["demand"].as_array().unwrap().iter().find(|it| it["example"] == *large.id);
    let class = class.unwrap();
    assert!(class["verdict"] == "blocked" && class["resource"] == resource, "{class:#}");
    large
}

/// Gives the size of the large job's slot, as `Cpus`.
fn gets_room(pool: &Pool, small: Job, large: Job, resource: &str) -> u64 {
    let streams = [pool.submit(stream(small))];
    let large = starve(pool, &streams, large, resource);
    let _controller = pool.controller(&[]);
    large.wait_to_start();
    let slots = pool.slots("a", &["Name", "Cpus"]);
    let cpus = slots.iter().find_map(|slot| slot.strip_prefix(&large.places()[0]));
    let cpus = cpus.unwrap().trim().parse().unwrap();
    large.finish();
    streams[0].wait_for_more(2);
    pool.assert_no_harm();
    assert_eq!((pool.starts("a"), pool.reconfigs("a")), (1, 0));
    cpus
}

#[test]
#[ignore = "needs HTCondor"]
fn a_job_that_is_short_of_disk_gets_room() {
    let pool = pool_of(8, 8192, |_| "DISK = 4200000".to_owned());
    let [small, large] = [1, 3].map(|n| Job::of(500).with(&format!("request_disk = {n}000000")));
    gets_room(&pool, small, large, "disk");
}

#[test]
#[ignore = "needs HTCondor"]
fn a_job_that_is_short_of_a_custom_resource_gets_room() {
    let pool = pool_of(8, 8192, |_| "MACHINE_RESOURCE_Widgets = 4".to_owned());
    let [small, large] = [1, 3].map(|n| Job::of(500).with(&format!("request_widgets = {n}")));
    gets_room(&pool, small, large, "widgets");
}

#[test]
#[ignore = "needs HTCondor"]
fn the_room_is_as_large_as_the_site_makes_the_request() {
    let rule = "MUST_MODIFY_REQUEST_EXPRS = true\n\
                MODIFY_REQUEST_EXPR_REQUESTCPUS = max({RequestCpus, RequestMemory / 1000})";
    let pool = pool_of(4, 8192, |_| rule.to_owned());
    assert_eq!(gets_room(&pool, Job::of(500), Job::of(3000), "cpus"), 3);
}

#[test]
#[ignore = "needs HTCondor"]
fn a_resizable_job_gets_room_for_its_least_size() {
    let pool = pool_of(4, 8192, |_| String::new());
    let large = Job::of(500).cpus(3).with("request_cpus = min({8, max({3, TARGET.Cpus})})");
    assert!(gets_room(&pool, Job::of(500), large, "cpus") >= 3);
}

#[test]
#[ignore = "needs HTCondor"]
fn a_whole_node_job_gets_the_whole_node() {
    let pool = pool_of(4, 8192, |_| String::new());
    let large = Job::of(500).cpus(4).with("request_cpus = TARGET.TotalCpus");
    assert_eq!(gets_room(&pool, Job::of(500), large, "cpus"), 4);
}

#[test]
#[ignore = "needs HTCondor"]
fn a_large_job_gets_room_beside_a_backfill_slot_whose_job_alone_is_evicted() {
    let pool = pool_of(6, 9216, |_| format!("POLLING_INTERVAL = 1\n{BACKFILL_SLOT}"));
    // It borrows what the primary slot has free, so it is kept out of the log and the ledger's sums.
    let log = pool.path("backfill.log");
    let lines = format!("request_cpus = 1\nrequest_memory = 1000\nlog = {}", log.display());
    let backfill =
        pool.submit(Job::of(0).cpus(0).by("idle").with(&lines).with("+BackfillJob = true"));
    backfill.wait_to_start();
    assert!(backfill.places()[0].starts_with("slot2_"));
    let evicted = || fs::read_to_string(&log).unwrap().contains("\n004 ");

    let streams = [pool.submit(stream(Job::of(2000)))];
    let large = starve(&pool, &streams, Job::of(9000), "memory");
    assert!(!evicted());
    let _controller = pool.controller(&[]);
    large.wait_to_start();
    wait_until("the site's policy to evict the backfill job", evicted);
    large.finish();
    streams[0].wait_for_more(2);
    pool.assert_no_harm();
}

/// Each of `kinds` is the `require_gpus` line of one stream of jobs that take one GPU. The node
/// gets the config `later` once the room is reserved.
fn both_large_gpus_are_gathered_while_the_small_ones_stay_in_use(
    order: GpuOrder,
    kinds: &[&str],
    later: &str,
) {
    let pool = pool_of(8, 8192, |pool| pool.gpus(order));
    let script = pool.path("on-gpus");
    fs::write(&script, ON_GPUS).unwrap();
    let job = |gpus: u64, kind: &str| {
        Job::of(500).through(&script).with(&format!("request_gpus = {gpus}\n{kind}"))
    };
    let starts = || fs::read_to_string(pool.path("on-gpus.starts")).unwrap();
    let starts_on = |id: &str| starts().lines().filter(|it| *it == id).count();
    // A schedd may offer only a submitter's first few jobs, so each stream has its own.
    let streams = kinds.iter().enumerate().map(|(n, kind)| {
        // No two declare the same limit, so none becomes known as short enough to backfill.
        let unlike = job(1, kind).with("+MaxRuntime = 86400 + $(Process)");
        let batch = pool.submit(stream(unlike).by(&format!("small{n}")));
        wait_until("the stream to begin", || batch.started() - batch.ended() >= 2);
        batch
    });
    let streams = Vec::from_iter(streams);
    let large = starve(&pool, &streams, job(2, ONLY_LARGE), "gpus");

    // Or the streams would pass by their priority.
    pool.tool("condor_userprio", &["-setfactor", "large@test", "1000"]);
    // One large GPU stays busy, so that the other stands free and reserved for as long as we like.
    let [free, busy] = LARGE_GPUS;
    let lock = File::create(pool.path(&format!("on-gpus.{busy}"))).unwrap();
    lock.lock().unwrap();
    let _controller = pool.controller(&[]);
    pool.wait_for_terms("a", Terms::Held);
    wait_until("a large GPU to come free", || {
        let slots = pool.slots("a", &["DynamicSlot", "AssignedGPUs"]);
        !slots.is_empty() && !slots.contains(&format!("true {free}"))
    });
    // As `docs/modes.md` says, a 23.9 negotiator gives no new claim there to a job that takes any.
    if kinds.contains(&ONLY_SMALL) || pool.version() >= [24, 0, 0] {
        pool.install("a", "60-later.conf", later);
        pool.reconfig("a");
    }
    let (before, on_free) = (SMALL_GPUS.map(starts_on), starts_on(free));
    wait_until("three more jobs on each small GPU", || {
        SMALL_GPUS.iter().zip(before).all(|(id, before)| starts_on(id) >= before + 3)
    });
    assert_eq!((starts_on(free), large.started()), (on_free, 0));
    assert!(pool.lease("a").is_some_and(|it| it.in_force && it.terms == Terms::Held));

    lock.unlock().unwrap();
    large.wait_to_start();
    wait_for("its GPUs", 1, || starts_on(&LARGE_GPUS.join(",")));
    large.finish();
    pool.assert_no_harm();
}

macro_rules! gpu_tests {
    ($($name:ident: $order:ident, $kinds:expr, $later:expr;)*) => {
        mod both_large_gpus_are_gathered_while_the_small_ones_stay_in_use {
            use super::*;
            $(
                #[test]
                #[ignore = "needs HTCondor"]
                fn $name() {
                    both_large_gpus_are_gathered_while_the_small_ones_stay_in_use(
                        GpuOrder::$order,
                        &$kinds,
                        $later,
                    );
                }
            )*
        }
    };
}

/// Each job needs a new dynamic slot, and so has to pass the gate.
const NO_REUSE: &str = "CLAIM_WORKLIFE = 0";

gpu_tests! {
    by_jobs_that_take_any_with_the_large_first: LargeFirst, [""], "";
    by_jobs_that_take_any_with_the_small_first: SmallFirst, [""], NO_REUSE;
    by_jobs_that_require_them_with_the_large_first: LargeFirst, [ONLY_SMALL, ""], "";
    by_jobs_that_require_them_with_the_small_first: SmallFirst, [ONLY_SMALL, ""], NO_REUSE;
    while_others_require_a_large_one: LargeFirst, [ONLY_SMALL, ONLY_LARGE], NO_REUSE;
}
