use super::*;
use crate::sim::batch;

const CLEAN: &str = "submit,runtime,cpus,memory_mb,user\n0,5400,1,2048,ann\n90,60,8,6144,bob\n";

fn jobs(text: &str) -> Result<Trace, String> {
    jobs_from(text.as_bytes(), "t").map_err(|error| error.to_string())
}

fn sizes(text: &str) -> Result<Vec<Size>, String> {
    let machines = nodes_from(text.as_bytes(), "n").map_err(|error| error.to_string())?;
    Ok(machines.iter().map(|machine| machine.size).collect())
}

fn clean() -> Vec<Job> {
    let (small, large) = (Size::new(1, 2048, 0), Size::new(8, 6144, 0));
    [batch(1, "ann", small, 0, 5400), batch(1, "bob", large, 90, 60)].concat()
}

#[test]
fn csv_as_people_type_it_gives_the_clean_files_jobs() {
    for text in [
        CLEAN,
        &CLEAN.replace(',', ";"),
        &format!("{CLEAN}#5,5,1,1,cy\n# a 5\" disk\n"),
        &CLEAN.replace(',', "\t"),
        &CLEAN.replace(',', " , ").replace('\n', "\r\n\r\n"),
        &CLEAN.replace('\n', "\r"),
        &format!("[Draft] Jobs, May = busy\n,,,\n{CLEAN},,,,\n# the end\n"),
        "User;Memory (GB);CPUs;Run time [min];SUBMIT\nann;2;1;90;1000\nbob;6,0;8;1;1090\n",
        "submit,runtime,cpus,memory_mb,user\n0,1h 30m,1,2GB,ann\n90s,0+00:01:00,8.0,6144,\"bob\"",
        "submit,runtime,cpus,memory,user\n2026-05-01 10:00:00,1.5h,1,2048,ann\n\
         2026-05-01T12:01:30+02:00,60,8,6 gib,bob",
    ] {
        assert_eq!(jobs(text).unwrap().jobs, clean(), "{text}");
    }
}

#[test]
fn csv_without_a_header_has_the_documented_columns() {
    let job = &jobs("5,60,2,4096,1,ann,7200\n").unwrap().jobs[0];
    assert_eq!(job.ask.request, Size::new(2, 4096, 1));
    assert_eq!(job.ask.limit, Some(Duration::from_secs(7200)));
}

#[test]
fn a_job_that_lacks_a_field_is_counted() {
    let trace =
        jobs(&format!("{CLEAN}#DIV/0!,5,1,1\n1,-1,1,1\n1,N/A,1,1\n1,5,,1\n1,5,1\n")).unwrap();
    assert_eq!(trace.jobs, clean());
    let skipped =
        [(Skip::NoSubmit, 1), (Skip::NoRuntime, 2), (Skip::NoCpus, 1), (Skip::NoMemory, 1)];
    assert_eq!(trace.skipped, skipped.into());
}

#[test]
fn what_could_be_misread_is_refused_with_its_line() {
    for (row, cause) in [
        ("0,soon,1,1,x", "runtime is \"soon\", which is not a duration"),
        ("0,1:30,1,1,x", "not a duration"),
        ("0,5,1.5,1,x", "not a whole number"),
        ("0,5,1,3.000,x", "could be thousands"),
        ("0,5,1,\"3,000\",x", "could be thousands"),
        ("0,5,1,3 000,x", "not a plain number"),
        ("0,5,1,1,\"x\n0,5,1,1,y", "a quote that is not closed"),
        ("0,5,1,1,\"x\n0,5,1,1,y\"", "a quote that is not closed"),
        ("0,5,1,1,x\"", "a quote that is not closed"),
        ("0,5,1,3,500,x", "has 6 cells"),
        ("01/02/2026,5,1,1,x", "neither seconds nor a date"),
    ] {
        let error = jobs(&format!("A title\n{CLEAN}\n{row}\n")).unwrap_err();
        assert!(error.starts_with("t, line 6: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_that_is_no_trace_says_what_is_missing() {
    for (text, cause) in [
        ("", "is not SWF"),
        ("count,cpus,memory_mb\n1,2,3\n", "line 1: the header has no column for submit"),
        ("submit,runtime,cpus,memory_mb\n", "has no job to replay"),
        ("submit,runtime,cpus,cores,memory_mb\n", "more than one column for cpus"),
        ("Name = \"slot1@a\"\nCpus = 1\n", "no ad has a QDate"),
        ("0,5,1,1\n1767225600,5,1,1\n", "the limit is ten years"),
    ] {
        assert!(jobs(text).unwrap_err().contains(cause), "{text}");
    }
}

#[test]
fn swf_has_kilobytes_for_each_core_and_falls_back_on_what_was_used() {
    let text = "; Version: 2.2\n\
        1 100 -1 5400 1 -1 -1 1 -1 2097152 1 ann 1 -1 1 -1 -1 -1\n\
        2 190 -1 60 8 -1 786432 -1 -1 -1 1 bob 1 -1 1 -1 -1 -1\n\
        3 200 0 -1 8 -1 -1 8 60 -1 5 bob 1 -1 1 -1 -1 -1\n";
    assert_eq!(jobs(text), Ok(Trace { jobs: clean(), skipped: [(Skip::NoRuntime, 1)].into() }));
    let cut = jobs(&format!("{text}4 300 0")).unwrap_err();
    assert_eq!(cut, "t, line 5: has 3 fields, and SWF has 18");
}

#[test]
fn history_is_read_in_any_form_by_its_last_attempt() {
    let long = "-- Schedd: head\nQDate = 1000\nOwner = \"ann\"\nRemoteWallClockTime = 9000.0\n\
        JobCurrentStartDate = 5000\nCompletionDate = 10400\nMemoryUsage = 1024\n\
        RequestMemory = 2 * MemoryUsage\n\n\
        QDate = 1090\nOwner = \"bob\"\nRemoteWallClockTime = 60.0\nRequestCpus = 8\n\
        RequestMemory = 6144\n\nQDate = 1\nJobUniverse = 7\n\n\
        QDate = 2\nRemoteWallClockTime = 0.0\nRequestMemory = 1\n";
    let skipped = [(Skip::NoRuntime, 1), (Skip::NeedsNoSlot, 1)].into();
    let mut both = clean();
    both[0].waited = Some(Duration::from_secs(4000));
    assert_eq!(jobs(long), Ok(Trace { jobs: both, skipped }));
    let json =
        r#"[{"QDate": 7, "Owner": "ann", "RemoteWallClockTime": 5400, "RequestMemory": 2048}]"#;
    assert_eq!(jobs(json).unwrap().jobs, clean()[..1]);
}

const HISTORY: &str = "ClusterId = 1\nProcId = 0\nOwner = \"ann\"\nQDate = 1800000000\n\
    RemoteWallClockTime = 5400\nRequestMemory = 2048\n\n";

#[test]
fn a_history_whose_ads_list_attributes_is_not_taken_for_csv() {
    let list = "JobUniverse,QDate,RemoteWallClockTime,RequestCpus,RequestMemory,Rank";
    let long = format!("AutoClusterAttrs = \"{list}\"\n{HISTORY}");
    let json = format!(
        "[\n{{\n  \"AutoClusterAttrs\": \"{list}\",\n  \"QDate\": 7, \"Owner\": \"ann\",\n  \
         \"RemoteWallClockTime\": 5400, \"RequestMemory\": 2048\n}}\n]"
    );
    for text in [&long, &json, &json.replace("  ", ""), &json.replace('\n', "")] {
        assert_eq!(jobs(text).unwrap().jobs, clean()[..1], "{text}");
    }
}

#[test]
fn dates_as_a_spreadsheets_days_are_refused() {
    let days = jobs("46035.5833333333,5,1,1\n46036.375,5,1,1\n");
    assert!(days.unwrap_err().contains("spreadsheet's count of days"));
    for seconds in ["46035.125,5,1,1\n46036,5,1,1\n", "0.5833333,5,1,1\n46035.5833333,5,1,1\n"] {
        assert_eq!(jobs(seconds).unwrap().jobs.len(), 2, "{seconds}");
    }
}

#[test]
fn dates_in_milliseconds_are_refused() {
    for text in [&HISTORY.replace("1800000000", "1800000000000"), "1800000000000,5,1,1\n"] {
        assert!(jobs(text).unwrap_err().contains("looks like milliseconds"), "{text}");
    }
    let later_ones = format!("JobStartDate = 1800000010000\n{HISTORY}");
    assert!(jobs(&later_ones).unwrap_err().contains("must be in seconds"));
}

#[test]
fn a_job_that_a_history_lists_twice_counts_once() {
    let twice = jobs(&HISTORY.repeat(2)).unwrap();
    assert_eq!((twice.jobs.len(), twice.skipped), (1, [(Skip::Repeated, 1)].into()));
    let schedds = format!("GlobalJobId = \"a#1.0\"\n{HISTORY}GlobalJobId = \"b#1.0\"\n{HISTORY}");
    for text in [schedds, HISTORY.replace("ProcId = 0\n", "").repeat(2)] {
        assert_eq!(jobs(&text).unwrap().jobs.len(), 2, "{text}");
    }
}

#[test]
fn csv_may_name_a_jobs_group_and_how_long_it_waited() {
    let text =
        "submit,runtime,cpus,memory_mb,user,Group,Wait (min)\n0,5,1,1,ann,a.b,2\n0,5,1,1,bob,,";
    let read = jobs(text).unwrap().jobs.into_iter().map(|job| (job.ask.user, job.waited));
    let two_minutes = Some(Duration::from_secs(120));
    assert_eq!(Vec::from_iter(read), [("a.b.ann".into(), two_minutes), ("bob".into(), None)]);
}

#[test]
fn nodes_come_from_csv_or_from_a_dump_in_any_form() {
    let (plain, gpu) = (Size::new(4, 8192, 0), Size::new(8, 16_384, 2));
    assert_eq!(sizes("Count;Cores;RAM (GB);GPUs\n2;4;8;\n1;8;16;2\n"), Ok(vec![plain, plain, gpu]));
    for form in ["long", "json", "xml", "new"] {
        let path = format!("{}/tests/data/pool/slots.{form}", env!("CARGO_MANIFEST_DIR"));
        assert_eq!(sizes(&std::fs::read_to_string(path).unwrap()), Ok(vec![plain; 3]), "{form}");
    }
}

#[test]
fn nodes_that_cannot_be_are_refused() {
    for (row, cause) in [
        ("1,0,8", "line 2: cpus"),
        ("1,4,-8", "line 2: memory"),
        ("999999999,4,8", "limit"),
        ("0,4,8", "no node"),
        ("#N/A,4,8", "line 2: count"),
    ] {
        assert!(
            sizes(&format!("count,cpus,memory_mb\n{row}")).unwrap_err().contains(cause),
            "{row}"
        );
    }
}
