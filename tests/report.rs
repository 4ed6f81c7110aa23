//! `report`, on the ledger of a simulated controller.

use std::fmt::Write;
use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

const ODD_USER: &str = "<script>alert(1)</script>\u{202e}";

/// The simulation begins with the year 2026.
const LEDGER: &str = "state/ledger/2026-01.jsonl";

struct Site {
    folder: TempDir,
    /// What `simulate` said of the run.
    run: Value,
}

/// Four nodes under a backlog of long and of short small jobs, with a large job every two hours.
fn site() -> Site {
    let folder = tempfile::tempdir().unwrap();
    let mut trace = "submit,runtime,cpus,memory_mb,user,limit\n".to_owned();
    for nth in 0..150 {
        writeln!(trace, "{},{},1,2000,long,", nth * 400, 5000 + nth * 379 % 6000).unwrap();
        writeln!(trace, "{},{},1,2000,short,300", nth * 400, 100 + nth * 37 % 150).unwrap();
    }
    (1..=8).for_each(|nth| writeln!(trace, "{},900,4,8000,{ODD_USER},", nth * 7200).unwrap());
    fs::write(folder.path().join("trace"), trace).unwrap();
    fs::write(folder.path().join("nodes"), "count,cpus,memory_mb\n4,4,8192\n").unwrap();
    let mut site = Site { folder, run: Value::Null };
    site.run = site.json(SIMULATE)["runs"][0].take();
    site
}

const SIMULATE: &str =
    "simulate --trace trace --nodes nodes --mode partitionable --strategy slotwright";

impl Site {
    fn output(&self, args: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
        command.args(args.split(' ')).args(["--state-dir", "state"]);
        command.current_dir(self.folder.path()).output().unwrap()
    }

    fn text(&self, args: &str) -> String {
        let output = self.output(args);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, args: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{args} --format json"))).unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }
}

#[test]
fn its_counts_are_the_simulators_and_two_periods_add_up_to_the_whole() {
    let site = site();
    let whole = site.json("report");
    for key in ["jobs_served", "jobs_backfilled"] {
        assert!(whole[key] == site.run[key] && whole[key].as_u64() > Some(0), "{key}: {whole}");
    }
    assert_eq!(whole["by_user"][0]["user"], ODD_USER);
    let parts = ["--until 2026-01-01T09:00", "--since 1767258000"]
        .map(|it| site.json(&format!("report {it}")));
    for pointer in ["/jobs_served", "/idle_core_s", "/reservations/served"] {
        let [all, first, second] =
            [&whole, &parts[0], &parts[1]].map(|it| it.pointer(pointer).unwrap().as_u64().unwrap());
        assert!(first > 0 && second > 0 && first + second == all, "{pointer}: {first} + {second}");
    }
    assert!(site.text("report --until 2025-06-01").starts_with("No controller has recorded"));
    for args in
        ["--since soon", "--since 2026-02-30", "--since 1h --until 2h", "--report no/such/page"]
    {
        assert_eq!(site.output(&format!("report {args}")).status.code(), Some(2), "{args}");
    }
}

#[test]
fn a_users_name_stays_text_in_the_table_and_the_page() {
    let site = site();
    let (table, page) = (site.text("report --report page"), site.read("page"));
    assert!(
        table.contains("<script>alert(1)</script>?")
            && table.lines().all(|it| it.chars().count() <= 80)
    );
    assert!(page.contains("&lt;script&gt;alert(1)&lt;/script&gt;?") && !page.contains("<script"));
    assert!(page.matches("<svg").count() >= 5 && !page.contains("NaN"));
}

#[test]
fn a_damaged_line_is_named_a_later_type_is_passed_over_and_a_later_format_is_refused() {
    let site = site();
    let (whole, ledger) = (site.text("report"), site.read(LEDGER));
    let with = |line: &str| {
        fs::write(site.folder.path().join(LEDGER), format!("{line}\n{ledger}{{\"form")).unwrap();
        let output = site.output("report");
        (output.stdout == whole.as_bytes(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(with(r#"{"format":1,"type":"weather"}"#), (true, String::new()));
    let (is_whole, said) = with(r#"{"format":1,"type":"sta"#);
    assert!(is_whole && said.contains("2026-01.jsonl, line 1"), "{said}");
    let (is_whole, said) = with(r#"{"format":2,"type":"span","at":1767225600}"#);
    assert!(!is_whole && said.contains("line 1: it has format 2"), "{said}");
    let most = u64::MAX;
    let (_, said) = with(&format!(
        r#"{{"format":1,"type":"span","at":1767225600,"watched_s":{most},"idle_core_s":{most}}}"#
    ));
    assert!(said.is_empty() && site.output("report --report page").status.success(), "{said}");
}

#[test]
fn a_simulation_never_adds_to_a_folder_that_is_in_use() {
    let site = site();
    let ledger = site.read(LEDGER);
    assert_eq!((site.output(SIMULATE).status.code(), site.read(LEDGER)), (Some(2), ledger));
}
