//! What must hold for any input. `fuzz/run` calls these with libFuzzer, and the tests with seeds.

use std::hint::black_box;
use std::sync::LazyLock;

use crate::classad::fuzz::{dump, expression};
use crate::classad::{Ad, Wrapping, read_ads, read_expected};
use crate::condor::config::Config;
use crate::condor::read::{self, Dump};
use crate::condor::slot_types::{Hardware, SlotTypes};
use crate::condor::version::Version;
use crate::condor::{gate, poll, saved};
use crate::diagnose::{Matcher, Why, diagnose};
use crate::pool::{ClassKey, Enrolment, Format, Gate, Snapshot};
use crate::units::{Size, Time};
use crate::{policy, sim};

const SLOTS: &str = r#"
    [ Name = "slot1@a"; Machine = "a"; SlotID = 1; State = "Unclaimed"; Cpus = 1; Memory = 2048;
      Disk = 9000; TotalCpus = 4; TotalMemory = 8192; OpSys = "LINUX"; Requirements = START;
      Start = TARGET.Project =!= "x" && regexp("^[a-z]", TARGET.Owner); Fit = TARGET.Site == OpSys ]
    [ Name = "slot1@b"; Machine = "b"; SlotID = 1; State = "Unclaimed"; PartitionableSlot = true;
      Cpus = 2; Memory = 3000; Disk = 9000; TotalSlotCpus = 4; TotalSlotMemory = 16000; GPUs = 1;
      OpSys = "LINUX"; Start = true; Rank = TARGET.Project; l = { 1, [ b = "s" ] }; s = "x,y";
      Requirements = START && TARGET.RequestMemory <= Memory; Mine = TARGET.QDate > 0 ]"#;

/// In the long form, where a later line replaces an earlier one.
fn job(owner: &str, cluster: i64, memory: i64) -> String {
    format!(
        "Owner = \"{owner}\"\nClusterId = {cluster}\nJobStatus = 1\nRequestCpus = 1\nQDate = 5\n\
         RequestMemory = {memory}\nRequirements = TARGET.Memory >= RequestMemory && (e ?: true)\n"
    )
}

fn reasons(snapshot: &Snapshot, matcher: &mut Matcher) -> Vec<(ClassKey, Why)> {
    let findings = diagnose(snapshot, &policy::derive(snapshot), matcher).findings;
    snapshot.classes.iter().zip(findings).map(|(class, it)| (class.key, it.why)).collect()
}

/// Whatever one job's ad holds, the poll succeeds, and the other jobs keep their verdicts.
fn verdict(data: &[u8]) {
    /// Matching one class stops at a quarter of its owner's allowance, a little over five million.
    const MAX_STEPS: usize = 6_000_000;
    static POOL: LazyLock<(Dump, Vec<(ClassKey, Why)>)> = LazyLock::new(|| {
        let jobs = [(2, 1000), (3, 6000), (4, 99_000)].map(|(id, mb)| job("ann", id, mb));
        let [slots, jobs] = [SLOTS, &jobs.join("\n")]
            .map(|text| read_ads(text.as_bytes(), "the pool").expect("these ads are sound"));
        let pool = Dump { slots, jobs, now: Some(Time(9000)), live: true, ..Dump::default() };
        let alone = read::snapshot(pool.clone()).expect("a live pool is never refused");
        (pool, reasons(&alone, &mut Matcher::default()))
    });
    let text = [job("odd", 1, 500).as_bytes(), data].concat();
    let ads = read_expected(&text[..], "input", read::expect_jobs(Wrapping::Bare));
    let Some(mut odd) = ads.unwrap_or_default().into_iter().next() else { return };
    // A schedd sets these, whatever the user writes.
    odd.set("Owner", "odd");
    odd.set("ClusterId", 1);
    odd.set("ProcId", 0);
    let (mut pool, expected) = POOL.clone();
    pool.jobs.insert(0, odd);
    let snapshot = read::snapshot(pool).expect("a live pool is never refused");
    let matcher = &mut Matcher::default();
    let found = reasons(&snapshot, matcher);
    assert!(expected.iter().all(|it| found.contains(it)), "{found:?}");
    assert!(matcher.steps() <= MAX_STEPS);
    assert_eq!(reasons(&snapshot, matcher), found);
    black_box(found.iter().map(|(_, why)| why.to_string()).collect::<Vec<_>>());
}

type Target = fn(&[u8]);

/// The target of this name. Those after the third must read their input or refuse it.
pub fn target(name: &str) -> Option<Target> {
    Some(match name {
        "expression" => expression,
        "dump" => dump,
        "verdict" => verdict,
        "import" => |data| import(&String::from_utf8_lossy(data)),
        "settings" => settings,
        "trace" => |data| sim::fuzz_trace(data, true),
        "nodes" => |data| sim::fuzz_trace(data, false),
        "knob" => |data| knob(&String::from_utf8_lossy(data)),
        "record" => |data| record(&String::from_utf8_lossy(data)),
        "policy" => |data| {
            let policy = policy::parse(&String::from_utf8_lossy(data), "input");
            black_box(policy.map_err(|it| it.to_string()).ok());
        },
        "snapshot" => |data| snapshot(&String::from_utf8_lossy(data)),
        _ => return None,
    })
}

/// What the daemons say of themselves, with one text for every answer.
fn settings(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    black_box((Config::parse(data, "SCHEDD").is_off("A"), Version::parse(&text)));
    black_box(poll::figures(&text, Ok(data.to_vec()), &["a".into(), "b.c".into()]).is_ok());
}

fn import(text: &str) {
    let mut types = SlotTypes::default();
    let node = Hardware::of(Size::new(16, 64_000, 2), &Ad::default());
    let imported = types.add("input", text).and_then(|()| types.on(node));
    black_box(imported.map_err(|error| error.to_string()).ok());
}

/// The ad of an enrolled slot with this mode, types and hardware, but for its setting.
fn enrolled(format: Format, [mode, types, hardware]: [&str; 3]) -> Option<Ad> {
    let schema = gate::Schema::parse(mode, types, hardware)?;
    let mut ad = Ad::default();
    let texts =
        [("Mode", mode), ("Types", types), ("Hardware", hardware), ("Knob", &schema.knob(format))];
    texts.into_iter().for_each(|(name, text)| ad.set(&format!("Slotwright{name}"), text));
    ad.set("SlotwrightFormat", format as i64);
    ad.set("Draining", true);
    ad.set("TotalMemory", i64::try_from(schema.inflated().memory.0).unwrap_or(0));
    Some(ad)
}

fn gate_of(ad: &Ad) -> Option<Gate> {
    let Enrolment::Enrolled(gate) = gate::enrolment(std::slice::from_ref(ad)) else { return None };
    Some(Gate::clone(&gate))
}

/// A format 1 node's mode, types and hardware, and the fields of its setting, each on a line.
fn knob(text: &str) {
    let [mode, types, hardware, fields] = text.lines().collect::<Vec<_>>()[..] else { return };
    let Some(mut ad) = enrolled(Format::One, [mode, types, hardware]) else { return };
    let Ok(setting) = crate::classad::Expr::parse(&format!("{{{fields}}}")) else { return };
    ad.set("SlotwrightSetting", setting);
    black_box(gate_of(&ad).map(|gate| gate::assignment(&ad, &gate.setting)));
}

/// A format 2 node's mode, types and hardware, its layout or open set, its lease's end and its
/// record, each on a line. What is read of them can be published, and then reads the same.
fn record(text: &str) {
    let lines: Vec<_> = text.lines().collect();
    let [mode, types, hardware, slots, until, record] = lines[..] else { return };
    let Some(mut ad) = enrolled(Format::Two, [mode, types, hardware]) else { return };
    let Ok(until) = crate::classad::Expr::parse(until) else { return };
    ad.set("SlotwrightUntil", until);
    let texts = [("Layout", slots), ("Slots", slots), ("Record", record)];
    texts.into_iter().for_each(|(name, text)| ad.set(&format!("Slotwright{name}"), text));
    let Some(gate) = gate_of(&ad) else { return };
    black_box(gate::assignment(&ad, &gate.setting));

    let sent = gate::publication(&ad, &gate, &gate.setting).expect("the node is enrolled");
    assert!(sent.lines().all(|line| line.starts_with("Slotwright")), "{sent}");
    let mut renamed = ad.clone();
    gate::rename_submitters(&mut renamed, Clone::clone);
    for sent in read_ads(sent.as_bytes(), "what is published").expect("it is an ad") {
        sent.iter().for_each(|(name, value)| ad.set(name, value.clone()));
    }
    assert_eq!([gate_of(&ad), gate_of(&renamed)], [Some(gate.clone()), Some(gate)]);
}

fn snapshot(text: &str) {
    if let Some(Ok(snapshot)) = saved::load(text, &[], &[]).ok().map(read::snapshot) {
        black_box(reasons(&snapshot, &mut Matcher::default()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line of a target's file is one input, with `\n` for a line break. They are the fuzzer's
    /// starting points, and the place for what it finds.
    #[test]
    fn every_seed_passes() {
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds")).unwrap() {
            let file = file.unwrap();
            let target = target(file.file_name().to_str().unwrap()).unwrap();
            let seeds = std::fs::read_to_string(file.path()).unwrap();
            assert!(!seeds.is_empty());
            seeds.lines().for_each(|seed| target(seed.replace("\\n", "\n").as_bytes()));
        }
    }
}
