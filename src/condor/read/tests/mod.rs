mod jobs;
mod profiles;
mod slots;

use super::*;

/// `base`, with the attributes of `more` added or replaced.
fn ad(base: &str, more: &str) -> Ad {
    let [base, more] = [base, more].map(|text| Ad::parse(&format!("[{text}]")).unwrap());
    base.iter().chain(more.iter()).map(|(name, expr)| (name, expr.clone())).collect()
}

/// An unclaimed static slot of one core and 2 GB.
pub fn slot(name: &str, more: &str) -> Ad {
    let machine = name.rsplit('@').next().unwrap();
    let base = format!(
        r#"MyType = "Machine"; Name = "{name}"; Machine = "{machine}"; State = "Unclaimed";
           Cpus = 1; Memory = 2048; Disk = 1000; OpSys = "LINUX"; Start = true;
           Requirements = START; MyCurrentTime = 1000"#
    );
    ad(&base, more)
}

/// An idle job of one core and 1,000 MB.
pub fn job(cluster: i64, more: &str) -> Ad {
    let base = format!(
        r#"MyType = "Job"; ClusterId = {cluster}; ProcId = 0; JobStatus = 1; JobUniverse = 5;
           User = "ann@lab"; Owner = "ann"; EnteredCurrentStatus = 500; RequestCpus = 1;
           RequestMemory = 1000; RequestDisk = 10; Requirements = TARGET.Memory >= RequestMemory"#
    );
    ad(&base, more)
}

pub fn without(mut ad: Ad, names: &[&str]) -> Ad {
    names.iter().for_each(|name| ad.remove(*name));
    ad
}

pub fn dump(slots: impl Into<Vec<Ad>>, jobs: impl Into<Vec<Ad>>) -> Dump {
    Dump { slots: slots.into(), jobs: jobs.into(), ..Dump::default() }
}

fn pool(slots: impl Into<Vec<Ad>>, jobs: impl Into<Vec<Ad>>) -> Snapshot {
    snapshot(dump(slots, jobs)).unwrap()
}

/// All that a planner can see but for the nodes' own ads, as text that ignores the case of names.
pub fn essence(mut pool: Snapshot) -> String {
    for node in &mut pool.nodes {
        Arc::make_mut(node).ad = Arc::default();
    }
    format!("{pool:#?}").to_lowercase()
}

pub fn sample(form: &str) -> Dump {
    let read = |name: &str| {
        let path = format!("{}/tests/data/pool/{name}.{form}", env!("CARGO_MANIFEST_DIR"));
        crate::classad::read_ads(std::fs::File::open(&path).unwrap(), &path).unwrap()
    };
    dump(read("slots"), read("jobs"))
}

#[test]
fn the_sample_pool_is_read_as_it_was() {
    let pool = snapshot(sample("long")).unwrap();
    let nodes: Vec<_> =
        pool.nodes.iter().map(|n| (n.name.as_str(), n.slots.len(), n.is_idle())).collect();
    assert_eq!(nodes, [("a.lab", 4, true), ("b.lab", 4, false), ("c.lab", 4, false)]);
    assert!(pool.nodes.iter().all(|node| node.off_limits.is_none()));
    assert!(pool.nodes.iter().all(|node| node.total == crate::units::Size::new(4, 8192, 0)));
    let classes: Vec<_> =
        pool.classes.iter().map(|c| (&*c.example, c.request.size.memory.0)).collect();
    assert_eq!(classes, [("3.0", 6000), ("4.0", 65536), ("5.0", 6000)]);
    assert!(pool.classes.iter().all(|class| class.unreadable.is_none()));
    assert_eq!(pool.profiles.len(), 2);
}

#[test]
fn every_form_and_order_of_the_ads_gives_the_same_snapshot() {
    let read = |dump| essence(snapshot(Dump { now: Some(Time(1_798_199_576)), ..dump }).unwrap());
    let expected = read(sample("long"));
    for (seed, form) in (0..).zip(["long", "json", "new", "xml", "restd.json"]) {
        let mut dump = sample(form);
        fastrand::Rng::with_seed(seed).shuffle(&mut dump.slots);
        fastrand::Rng::with_seed(seed).shuffle(&mut dump.jobs);
        assert_eq!(read(dump), expected, "{form}");
    }
}

#[test]
fn now_is_the_newest_time_in_the_ads() {
    assert_eq!(pool([slot("slot1@a", "")], [job(1, "")]).now, Time(1000));
    assert_eq!(pool([slot("slot1@a", "")], [job(1, "ServerTime = 1200")]).now, Time(1200));
}

#[test]
fn jobs_given_as_slots_are_refused_and_so_is_the_reverse() {
    for dropped in [&[][..], &["MyType"]] {
        let (slot, job) = (without(slot("slot1@a", ""), dropped), without(job(1, ""), dropped));
        let error = snapshot(dump([job.clone()], [job])).unwrap_err();
        assert!(matches!(error, DumpError::Slots(text) if text.ends_with("found job ads")));
        let error = snapshot(dump([slot.clone()], [slot])).unwrap_err();
        assert!(matches!(error, DumpError::Jobs(text) if text.ends_with("found slot ads")));
    }
}

#[test]
fn times_in_milliseconds_are_refused() {
    let error = snapshot(dump([slot("a", "")], [job(1, "QDate = 1798199495000")])).unwrap_err();
    assert!(matches!(error, DumpError::Jobs(text) if text.contains("not in seconds")));
}
