use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::tempdir;

use super::journal::{FILES, MAX_UNWRITTEN, path_of};
use super::*;
use crate::apply::{Goal, Outcome};
use crate::plan::Backoff;
use crate::pool::{ClassKey, Command};
use crate::units::Time;

fn open(folder: &Path) -> Store {
    Store::open(folder).unwrap().0
}

fn refusal(folder: &Path) -> String {
    Store::open(folder).err().unwrap().to_string()
}

fn write(store: &mut Store, message: &str) -> Result<u64, StoreError> {
    store.append(&Event::Untyped { message: message.to_owned() }.into());
    store.flush()
}

fn messages(folder: &Path) -> Vec<String> {
    Store::open(folder).unwrap().1.iter().map(|entry| entry.event.to_string()).collect()
}

/// Backs off from a node and from a class, once more.
fn strike(store: &mut Store) {
    let (mut faults, span) = (store.faults(), Duration::from_secs(600));
    faults.backoffs.nodes.entry("a".into()).or_default().strike(Time(0), span);
    faults.backoffs.classes.entry(ClassKey(u64::MAX)).or_default().strike(Time(0), span);
    store.set_faults(&faults);
}

#[test]
fn a_folder_serves_one_controller_and_keeps_its_id_and_back_offs_for_the_next() {
    let folder = tempdir().unwrap();
    let mut store = open(folder.path());
    assert!(matches!(Store::open(folder.path()), Err(StoreError::Locked(_))));
    strike(&mut store);
    store.flush().unwrap();
    let (id, backoffs) = (store.id(), store.faults().backoffs);
    drop(store);
    assert_eq!(open(folder.path()).faults().backoffs, backoffs);
    assert_eq!(open(folder.path()).id(), id);
    fs::remove_dir_all(folder.path()).unwrap();
    assert_ne!(open(folder.path()).id(), id);
}

#[test]
fn the_same_command_has_the_same_id_and_another_has_not() {
    assert_eq!(habitual_id("a.toml"), habitual_id("a.toml"));
    assert_ne!(habitual_id("a.toml"), habitual_id("b.toml"));
}

#[test]
#[cfg(target_os = "linux")]
fn the_state_file_is_replaced_whole_and_only_when_it_has_changed() {
    let folder = tempdir().unwrap();
    let (mut store, path) = (open(folder.path()), folder.path().join("state.json"));
    let file = || (fs::metadata(&path).unwrap().ino(), fs::read(&path).unwrap());
    store.flush().unwrap();
    let before = file();
    store.set_faults(&store.faults());
    write(&mut store, "no change of state").unwrap();
    assert_eq!(file(), before);

    let obstacle = folder.path().join("state.json.new");
    fs::create_dir(&obstacle).unwrap();
    strike(&mut store);
    let error = write(&mut store, "journalled all the same").unwrap_err().to_string();
    assert!(error.contains("state.json: File exists"), "{error}");
    assert_eq!(file(), before);
    assert!(fs::read_to_string(path_of(folder.path(), 0)).unwrap().contains("all the same"));

    fs::remove_dir(&obstacle).unwrap();
    std::os::unix::fs::symlink("/dev/full", &obstacle).unwrap();
    store.flush().unwrap();
    assert!(file().0 != before.0 && file().1 != before.1);
}

#[test]
fn a_damaged_or_newer_file_is_refused_with_its_place_and_cause_and_left_as_it_is() {
    for (name, text, words) in [
        ("state.json", "", "state.json: EOF while parsing a value at line 1 column 0"),
        ("state.json", "{\"format\":1,\n\"id\":\"x\"}", "expected u32 at line 2 column 8"),
        ("state.json", "{\"format\":1}", "state.json: missing field `id` at line 1"),
        ("state.json", "{\"format\":2,\"id\":[]}", "state.json: it has format 2"),
        ("journal.jsonl", "torn\n{\"format\":2}\n", "journal.jsonl, line 2: it has format 2"),
        ("id", "seven", "id: expected a controller's number"),
    ] {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join(name), text).unwrap();
        assert!(refusal(folder.path()).contains(words), "{}", refusal(folder.path()));
        assert_eq!(fs::read_to_string(folder.path().join(name)).unwrap(), text);
    }
}

#[test]
fn what_a_later_version_added_is_kept_in_the_state_and_shown_from_the_journal() {
    let folder = tempdir().unwrap();
    let (path, line) = (folder.path().join("state.json"), path_of(folder.path(), 0));
    fs::write(&path, r#"{"format":1,"id":7,"novel":{"since":5}}"#).unwrap();
    let novel =
        r#"{"format":1,"at":1,"event":"novel","level":"info","message":"hi","data":{"type":"x"}}"#;
    fs::write(line, novel).unwrap();
    assert_eq!(messages(folder.path()), ["hi"]);
    let mut store = open(folder.path());
    strike(&mut store);
    store.flush().unwrap();
    let state: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert_eq!([&state["novel"]["since"], &state["backoffs"]["nodes"]["a"]["strikes"]], [5, 1]);
}

/// A key that is renamed would have a later version refuse the file, or forget what it holds.
#[test]
fn a_stored_memory_is_read_and_written_again_as_it_was() {
    let folder = tempdir().unwrap();
    let counts = vec![[3, 900]; 24];
    let memory = json!({
        "at": 90,
        "recorder": {
            "open": {"a": {
                "since": 10, "forecast_s": 60, "ready": null, "has_served": false, "seen": 90,
                "awaited": [],
            }},
            "claims": {"a": [{
                "entered": 20, "user": "ann", "grounds": "backfilled",
                "size": {"cpus": 1, "memory_mb": 2048, "gpus": 0},
            }]},
            "span": null, "rate": null,
        },
        "notes": {
            "promised": {"a": 70}, "reconsidered": 30,
            "ready": {"a": 60},
            "purposes": {"a": {"classes": [u64::MAX], "silent": ["west"], "at": 90}},
            "unwanted": [[["b", "fat"], 30]],
            "arrivals": {"workers": {"last": 20, "latest_gap_s": 5, "longest_gap_s": 9}},
        },
        "runtimes": {
            "by_limit": [[null, counts]], "by_user": [["ann", 3600, counts]], "until": 80,
            "by_shape": [["ann", 3600, [63, 52, 64], counts]],
            "punctuality": [["ann", {"kept": 3.0, "overran": 0.5}]],
            "requests": [{"1": 3}, {"2048": 2, "4096": 1}, {"0": 3}],
        },
        "leases": [{
            "node": "a", "dry_run": false, "mode": "partitionable", "since": 10, "reason": "ready",
            "jobs": ["2.0"], "users": ["bob"], "unblocks": 1,
            "reservations": [{"submitter": "bob", "slot_type": null, "ready_by": 70}],
            "expected_wait_s": 60, "idle_cores": 2, "idle_core_s": 100,
        }],
    });
    let state = json!({"format": 1, "id": 7, "memory": memory});
    fs::write(folder.path().join("state.json"), state.to_string()).unwrap();
    let read = open(folder.path()).memory().clone();
    let again = crate::control::Planner::resume(None, &read).memory(read.at);
    assert_eq!(json!(Memory { leases: read.leases, recorder: read.recorder, ..again }), memory);
}

#[test]
fn a_folder_of_the_first_release_is_migrated_once_even_if_it_crashed_in_mid_rotation() {
    let folder = tempdir().unwrap();
    let line = |whole: bool, nodes: Value| {
        let (backoff, stop) =
            (json!({"until": 9, "strikes": 2}), json!({"until": 99, "strikes": 1}));
        let breaker = json!({"failed": {}, "last_failure": 0, "stop": stop});
        let classes = json!({u64::MAX.to_string(): backoff});
        let memory =
            json!({"whole": whole, "nodes": nodes, "classes": classes, "breaker": breaker});
        json!({"format": 1, "at": 1, "event": "memory", "memory": memory}).to_string() + "\n"
    };
    let backoff = Backoff { until: Time(9), strikes: 2, ..Backoff::default() };
    let older = [
        line(true, json!({"forgotten": backoff})),
        line(true, json!({"kept": backoff, "forgiven": backoff})),
        line(false, json!({"forgiven": null})),
    ];
    fs::write(path_of(folder.path(), 1), older.concat()).unwrap();
    fs::write(path_of(folder.path(), 0), r#"{"format":1,"at":1,"event":"mem"#).unwrap();
    fs::write(folder.path().join("id"), "77\n").unwrap();
    // Read and not saved, then read and saved, and then from the state file alone.
    for saves in [false, true, false] {
        let mut store = open(folder.path());
        let Faults { backoffs, breaker, .. } = store.faults();
        assert_eq!((store.id().0, breaker.halt_left(Time(0))), (77, Some(Duration::from_secs(99))));
        assert_eq!(backoffs.nodes, [("kept".into(), backoff)].into());
        assert_eq!(backoffs.classes, [(ClassKey(u64::MAX), backoff)].into());
        if saves {
            store.flush().unwrap();
        }
    }
    fs::remove_file(folder.path().join("state.json")).unwrap();
    assert!(open(folder.path()).faults().backoffs.nodes.is_empty());
}

#[test]
fn a_line_has_the_released_keys_and_its_event_is_read_back_as_data() {
    let folder = tempdir().unwrap();
    let event =
        Event::Order { node: "a".into(), result: OrderResult::Opened, reservations: vec![] };
    let (goal, outcome) = (Some(Goal::Open), Some(Outcome::Reached));
    let order = OrderDetail { goal, commands: vec![Command::Reconfig], outcome };
    let mut store = open(folder.path());
    store.append(&Entry { at: Time(5), order, ..event.clone().into() });
    store.flush().unwrap();
    drop(store);
    let line = fs::read(path_of(folder.path(), 0)).unwrap();
    let expected = json!({
        "format": 1, "at": 5, "event": "outcome", "level": "info", "node": "a",
        "message": "a: open to all jobs again", "goal": "open", "commands": ["reconfig"],
        "outcome": "reached",
        "data": {"type": "order", "node": "a", "result": "opened", "reservations": []},
    });
    assert_eq!(serde_json::from_slice::<Value>(&line).unwrap(), expected);
    assert_eq!(Store::open(folder.path()).unwrap().1[0].event, event);
}

#[test]
fn the_journals_size_stays_bounded() {
    let folder = tempdir().unwrap();
    let mut store = open(folder.path());
    store.journal.file_bytes = 1000;
    for _ in 0..100 {
        write(&mut store, &"x".repeat(200)).unwrap();
    }
    let files = (0..2 * FILES).flat_map(|age| fs::metadata(path_of(folder.path(), age)));
    let sizes: Vec<_> = files.map(|file| file.len()).collect();
    assert!(sizes.len() == FILES && sizes.iter().all(|size| *size < 2000), "{sizes:?}");
}

#[test]
fn a_torn_last_line_loses_nothing_else() {
    let folder = tempdir().unwrap();
    let path = path_of(folder.path(), 0);
    write(&mut open(folder.path()), "whole").unwrap();
    let before = fs::read(&path).unwrap().len();
    write(&mut open(folder.path()), "törn").unwrap();
    let bytes = fs::read(&path).unwrap();
    for length in before..bytes.len() - 1 {
        fs::write(&path, &bytes[..length]).unwrap();
        write(&mut open(folder.path()), "next").unwrap();
        assert_eq!(messages(folder.path()), ["whole", "next"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_delays_lines_and_drops_only_the_oldest_of_very_many() {
    let folder = tempdir().unwrap();
    let (mut store, path) = (open(folder.path()), path_of(folder.path(), 0));
    std::os::unix::fs::symlink("/dev/full", &path).unwrap();
    (0..MAX_UNWRITTEN).for_each(|_| store.append(&Event::Probing.into()));
    let error = write(&mut store, "late").unwrap_err().to_string();
    assert!(error.contains("journal.jsonl: No space left"), "{error}");

    fs::remove_file(path).unwrap();
    assert_eq!(store.flush().unwrap(), 1);
    drop(store);
    assert_eq!(messages(folder.path()).last().unwrap(), "late");
}
