use std::time::Duration;

use super::*;
use crate::control::breaker::Failure;
use crate::pool::Mode;

fn entry(message: &str) -> Entry {
    Entry::new(Event::Change, Level::Info, message)
}

fn write(journal: &mut Journal, message: &str) -> io::Result<u64> {
    journal.append(&entry(message));
    journal.flush(Time(1))
}

fn messages(folder: &Path) -> Vec<String> {
    Journal::open(folder).unwrap().1.into_iter().map(|entry| entry.message).collect()
}

/// Backs off from a node and a class, and forgives the node of two strikes ago.
fn strike(memory: &mut Memory, nth: u64) {
    let (node, span) = (|nth: u64| NodeName::from(&*format!("n{nth}")), Duration::from_secs(600));
    memory.backoffs.nodes.entry(node(nth + 2)).or_default().strike(Time(nth as i64), span);
    memory.backoffs.nodes.remove(&node(nth));
    memory.backoffs.classes.entry(ClassKey(u64::MAX - nth % 2)).or_default().strike(Time(0), span);
    let failure = Failure {
        node: &node(nth),
        mode: Mode::Static,
        refused: nth.is_multiple_of(2),
        others: true,
    };
    memory.breaker.fail(&failure, Time(0), span);
}

#[test]
fn memory_survives_a_restart_at_any_point_and_the_size_stays_bounded() {
    let folder = tempfile::tempdir().unwrap();
    let mut memory = Memory::default();
    for nth in 0..300 {
        let (mut journal, _) = Journal::open(folder.path()).unwrap();
        assert_eq!(*journal.memory(), memory);
        journal.file_bytes = 1000;
        // Long quiet spells rotate away every line that changed the memory.
        if nth % 100 < 20 {
            strike(&mut memory, nth);
        }
        journal.remember(&memory.backoffs, &memory.breaker);
        write(&mut journal, &"x".repeat(200)).unwrap();
    }
    let files = fs::read_dir(folder.path()).unwrap();
    let sizes: Vec<_> = files.map(|file| file.unwrap().metadata().unwrap().len()).collect();
    assert_eq!(sizes.len(), FILES);
    assert!(sizes.iter().all(|size| *size < 2000), "{sizes:?}");
}

#[test]
fn a_crash_in_mid_rotation_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (mut journal, mut memory) = (Journal::open(folder.path()).unwrap().0, Memory::default());
    strike(&mut memory, 0);
    journal.remember(&memory.backoffs, &memory.breaker);
    write(&mut journal, "before").unwrap();
    journal.rotate().unwrap();
    fs::write(journal.path(), r#"{"format":1,"at":1,"event":"mem"#).unwrap();

    let (mut journal, _) = Journal::open(folder.path()).unwrap();
    assert_eq!(*journal.memory(), memory);
    write(&mut journal, "after").unwrap();
    fs::remove_file(path_of(folder.path(), 1)).unwrap();
    assert_eq!(*Journal::open(folder.path()).unwrap().0.memory(), memory);
}

#[test]
fn a_torn_last_line_loses_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let (mut journal, _) = Journal::open(folder.path()).unwrap();
    write(&mut journal, "whole").unwrap();
    let before = fs::read(journal.path()).unwrap().len();
    write(&mut journal, "törn").unwrap();
    let bytes = fs::read(journal.path()).unwrap();
    for length in before..bytes.len() - 1 {
        fs::write(journal.path(), &bytes[..length]).unwrap();
        write(&mut Journal::open(folder.path()).unwrap().0, "next").unwrap();
        assert_eq!(messages(folder.path()), ["whole", "next"]);
    }
}

#[test]
fn a_newer_format_is_refused_but_a_new_key_or_event_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let known = r#"{"format":1,"at":1,"event":"novel","level":"info","message":"hi","new":1}"#;
    fs::write(path_of(folder.path(), 0), known).unwrap();
    assert_eq!(messages(folder.path()), ["hi"]);
    fs::write(path_of(folder.path(), 0), format!("{known}\n{{\"format\":2}}\n")).unwrap();
    let error = Journal::open(folder.path()).err().unwrap().to_string();
    assert!(error.contains("journal.jsonl, line 2: it has format 2"), "{error}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_delays_lines_and_drops_only_the_oldest_of_very_many() {
    let folder = tempfile::tempdir().unwrap();
    let (mut journal, mut memory) = (Journal::open(folder.path()).unwrap().0, Memory::default());
    std::os::unix::fs::symlink("/dev/full", journal.path()).unwrap();
    strike(&mut memory, 0);
    journal.remember(&memory.backoffs, &memory.breaker);
    (0..MAX_UNWRITTEN).for_each(|_| journal.append(&entry("early")));
    assert_eq!(write(&mut journal, "late").unwrap_err().kind(), ErrorKind::StorageFull);

    fs::remove_file(journal.path()).unwrap();
    assert_eq!(journal.flush(Time(2)).unwrap(), 1);
    assert_eq!(messages(folder.path()).last().unwrap(), "late");
    assert_eq!(*Journal::open(folder.path()).unwrap().0.memory(), memory);
}
