//! `simulate` and `demo`, through the binary.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

const NODES: &str = "count,cpus,memory_mb\n3,8,16384\n";

/// Twelve hours of small jobs, and a large one at each of the first six.
fn starving() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut trace = "submit,runtime,cpus,memory_mb,user\n".to_owned();
    for _ in 0..600 {
        writeln!(trace, "0,{},1,2000,ann", random.u32(900..2700)).unwrap();
    }
    for hour in 1..=6 {
        writeln!(trace, "{},1800,1,12000,bob", hour * 3600).unwrap();
    }
    trace
}

struct Site(TempDir);

impl Site {
    fn new(trace: impl AsRef<[u8]>) -> Self {
        let site = Self(TempDir::new().unwrap());
        site.write("trace", trace);
        site.write("nodes", NODES);
        site
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), content).unwrap();
    }

    fn run(&self, args: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
        command.current_dir(&self.0).env_remove("SLOTWRIGHT_POLICY");
        command.args(args.split_whitespace()).output().unwrap()
    }

    fn text(&self, args: &str) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn simulate(&self, args: &str) -> Value {
        let args = format!("simulate --trace trace --nodes nodes --format json {args}");
        serde_json::from_str(&self.text(&args)).unwrap()
    }
}

fn runs<'a>(result: &'a Value, strategy: &str) -> Vec<&'a Value> {
    result["runs"].as_array().unwrap().iter().filter(|run| run["strategy"] == strategy).collect()
}

fn large_wait(run: &Value) -> f64 {
    run["wait"]["large"]["mean_s"].as_f64().unwrap()
}

#[test]
fn slotwright_frees_starved_jobs_in_every_mode_and_harms_none() {
    let site = Site::new(starving());
    for (mode, rival) in
        [("partitionable", "defrag"), ("overlay", "best-fixed"), ("static", "best-fixed")]
    {
        let result = site.simulate(&format!("--mode {mode}"));
        let [ours] = runs(&result, "slotwright")[..] else { panic!("not one run in {mode}") };
        assert!(large_wait(ours) < large_wait(runs(&result, "none")[0]) / 3.0, "{mode}: {ours}");
        for figure in ["evictions", "overcommits", "unstarted", "failed_cycles"] {
            assert_eq!(ours[figure], 0, "{mode}: {figure}");
        }
        assert!(!runs(&result, rival).is_empty(), "{mode}");
        for script in ["counter", "queue-drain"] {
            assert_eq!(runs(&result, script).is_empty(), mode != "partitionable");
        }
        assert_eq!(runs(&result, "greedy")[0]["unstarted"], 0, "{mode}");
    }
}

#[test]
fn waits_and_core_use_are_those_worked_out_by_hand() {
    let site = Site::new(
        "submit,runtime,cpus,memory_mb\n0,600,1,100\n0,600,1,100\n30,300,8,100\n1200,9,1,100\n",
    );
    site.write("nodes", "count,cpus,memory_mb\n1,8,1024\n");
    let result = site.simulate("--mode partitionable --strategy none");
    let run = &result["runs"][0];
    assert_eq!(run["core_use"], (2.0 * 600.0 + 8.0 * 300.0) / (8.0 * 1200.0));
    assert_eq!(run["wait"]["large"], json!({"jobs": 1, "mean_s": 570.0, "p95_s": 570}));
    assert_eq!(run["wait"]["all"]["mean_s"], 570.0 / 4.0);
    assert_eq!([&run["wait"]["max_s"], &run["wait"]["per_user_mean_s"]], [570.0, 570.0 / 4.0]);
    assert_eq!(run["wait"]["bounded_slowdown"], (3.0 + 870.0 / 600.0) / 4.0);
    let slower = site.simulate("--mode partitionable --strategy none --negotiation-interval 7m");
    assert_eq!(large_wait(&slower["runs"][0]), 810.0);
    let squeezed = site.simulate("--mode partitionable --strategy none --squeeze 0.5");
    assert_eq!(
        (large_wait(&squeezed["runs"][0]), &squeezed["trace"]["span_s"]),
        (585.0, &json!(600))
    );
}

#[test]
fn a_job_that_never_starts_waits_until_the_last_start_in_any_run() {
    let site =
        Site::new("submit,runtime,cpus,memory_mb\n0,60,1,2000\n60,60,1,12000\n6000,60,1,2000\n");
    let result = site.simulate("--mode static --strategy none --strategy slotwright");
    let [nothing, ours] = [0, 1].map(|index| &result["runs"][index]);
    assert_eq!((&nothing["unstarted"], large_wait(nothing)), (&json!(1), 5940.0));
    assert!(ours["unstarted"] == 0 && large_wait(ours) < 600.0, "{ours}");
}

#[test]
fn the_policys_urgency_comes_first_and_its_groups_give_the_modes() {
    let site = Site::new(starving());
    site.write(
        "policy",
        "[control]\nurgency = 7\n[[slot_type]]\nname = 'slim'\ncpus = 1\nmemory = 2000\n\
         [[group]]\nname = 'first'\nmatch = 'Machine == \"node1\"'\nmode = 'static'\n",
    );
    let result = site.simulate("--policy policy --strategy slotwright --urgency 2 --urgency 7");
    let urgencies: Vec<_> =
        runs(&result, "slotwright").iter().map(|run| &run["settings"]["urgency"]).collect();
    assert_eq!(urgencies, [7.0, 2.0]);
    assert_eq!(result["pool"]["modes"], json!(["static", "partitionable"]));
}

#[test]
fn a_job_that_spans_nodes_is_counted_out_or_split_on_request() {
    let swf = "1 0 0 60 20 -1 -1 20 -1 1024 1 1 1 -1 1 -1 -1 -1\n\
               2 9 0 60 1 -1 -1 1 -1 1024 1 1 1 -1 1 -1 -1 -1\n";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(swf.as_bytes()).unwrap();
    let site = Site::new(gzip.finish().unwrap());
    let whole = &site.simulate("--mode partitionable --strategy none")["trace"];
    assert_eq!((&whole["jobs"], &whole["skipped"]), (&json!(1), &json!({"fits_no_node": 1})));
    let split = &site.simulate("--mode partitionable --strategy none --split-wide")["trace"];
    assert_eq!((&split["jobs"], &split["split"]), (&json!(4), &json!(1)));
}

#[test]
fn the_table_fits_80_columns_and_the_report_stands_alone() {
    let site = Site::new("");
    site.write("<b>jobs", starving());
    let table =
        site.text("simulate --trace <b>jobs --nodes nodes --mode partitionable --report out");
    assert!(table.lines().all(|line| line.chars().count() <= 80), "{table}");
    assert_eq!(table.lines().filter(|line| line.contains("slotwright urgency")).count(), 4);
    let page = std::fs::read_to_string(site.0.path().join("out")).unwrap();
    let all = site.text("simulate --trace <b>jobs --nodes nodes --mode partitionable --all-runs");
    let rows = |text: &str| text.lines().filter(|line| line.starts_with("defrag")).count();
    assert!((1..=2).contains(&rows(&table)) && rows(&all) > 15, "{table}");
    assert!(page.matches("</i>defrag").count() >= rows(&table) + rows(&all));
    for heading in ["SMALL", "USERS", "LONGEST"] {
        assert!(table.contains(heading) && page.matches(heading).count() >= 2, "{heading}");
    }
    assert!(page.contains("&lt;b&gt;jobs") && page.matches("<svg").count() >= 5);
    for outside in ["<script", "src=", "href=", "url(", "@import", "NaN"] {
        assert!(!page.contains(outside), "{outside}");
    }
}

#[test]
fn the_same_input_gives_the_same_result() {
    let site = Site::new(starving());
    let args = "--mode overlay --replicas 2";
    assert_eq!(site.simulate(args), site.simulate(args));
}

#[test]
fn replicas_give_paired_ratios_with_intervals() {
    let site = Site::new(starving());
    let result = site.simulate("--mode partitionable --strategy slotwright --replicas 4");
    let [nothing, ours] = [0, 1].map(|index| &result["runs"][index]);
    let each =
        |run: &Value| Vec::from_iter(run["replicas"].as_array().unwrap().iter().map(large_wait));
    let ratios = each(ours).into_iter().zip(each(nothing)).map(|(ours, was)| ours / was);
    let large = &ours["against_none"]["large"];
    let [low, mean, high] = [&large["interval"][0], &large["mean"], &large["interval"][1]]
        .map(|it| it.as_f64().unwrap());
    assert!((mean - ratios.product::<f64>().powf(0.25)).abs() < 1e-9);
    assert!(low < mean && mean < high && high < 0.5, "{large}");
    assert!((large_wait(ours) - each(ours).iter().sum::<f64>() / 4.0).abs() < 1e-6);
    let alone = site.simulate("--mode partitionable --strategy slotwright");
    assert_eq!(large_wait(&alone["runs"][0]), each(ours)[0]);
}

#[test]
fn the_headline_says_when_a_result_is_within_the_noise_or_rests_on_few_jobs() {
    let args = "simulate --trace trace --nodes nodes --mode partitionable --strategy slotwright";
    let headline = |site: &Site, more: &str| {
        site.text(&format!("{args} --report out --urgency 10 {more}"));
        let page = std::fs::read_to_string(site.0.path().join("out")).unwrap();
        page.split("h1>").nth(1).unwrap().to_owned()
    };
    let six_jobs = headline(&Site::new(starving()), "--strategy none");
    assert!(six_jobs.contains("would cut") && six_jobs.contains("one run; this rests on few jobs"));
    // The pool has room for every job, so the controller changes nothing.
    let rows = (0..200).map(|n| format!("{},60,{},100,u{}\n", n * 601, [1, 1, 4][n % 3], n % 5));
    let idle = Site::new(rows.map(|row| row.replace(",u", ",0,u")).collect::<String>());
    let noise = headline(&idle, "--replicas 3");
    assert!(noise.contains("within the noise") && !noise.contains("few jobs"), "{noise}");
}

#[test]
fn leaving_out_needless_polls_changes_little() {
    let site = Site::new(starving());
    for mode in ["partitionable", "overlay", "static"] {
        let [some, all] = ["", "--every-poll"].map(|flag| {
            let args = format!("--mode {mode} --strategy slotwright --replicas 6 {flag}");
            large_wait(runs(&site.simulate(&args), "slotwright")[0])
        });
        assert!((some / all - 1.0).abs() < 0.1, "{mode}: {some} against {all}");
    }
}

#[test]
fn a_historys_own_waits_are_shown_beside_the_simulated_ones() {
    let site =
        Site::new("submit,runtime,cpus,memory_mb,wait\n0,60,1,1,100\n0,60,1,1,300\n9,60,1,1,\n");
    let result = site.simulate("--mode partitionable --replicas 2");
    let wait = &runs(&result, "recorded")[0]["wait"];
    assert_eq!([&wait["all"]["jobs"], &wait["all"]["mean_s"], &wait["max_s"]], [2.0, 200.0, 300.0]);
    site.simulate("--mode partitionable --strategy recorded --report out");
    assert!(!std::fs::read_to_string(site.0.path().join("out")).unwrap().contains("NaN"));
    assert!(runs(&site.simulate("--mode partitionable --squeeze 0.5"), "recorded").is_empty());
}

#[test]
fn each_group_is_reported_with_its_quota_and_what_it_held() {
    let rows = ["a", "b"].map(|group| format!("0,3600,1,100,ann,{group}\n").repeat(200));
    let site = Site::new(format!("submit,runtime,cpus,memory_mb,user,group\n{}", rows.concat()));
    site.write("quotas", "GROUP_NAMES = a, b\nGROUP_QUOTA_a = 8\nGROUP_QUOTA_DYNAMIC_b = 1\n");
    let args = "--mode partitionable --strategy none --negotiator-config quotas";
    let result = site.simulate(args);
    for (group, quota) in result["runs"][0]["groups"].as_array().unwrap().iter().zip([8.0, 16.0]) {
        assert_eq!([&group["quota_cores"], &group["held_cores"]], [quota; 2]);
    }
    let table = site.text(&format!("simulate --trace trace --nodes nodes {args}"));
    assert!(table.lines().any(|line| line.split_whitespace().take(3).eq(["b", "16.0", "16.0"])));
}

#[test]
fn bad_usage_and_bad_files_exit_2_with_the_cause() {
    let site = Site::new(starving());
    site.write("huge", "submit,runtime,cpus,memory_mb\n0,1,99,1\n");
    site.write("quotas", "GROUP_NAMES = a\nGROUP_QUOTA_a = 8\n");
    for (args, cause) in [
        ("--trace trace --nodes nodes --mode static --replicas 0", "--replicas"),
        (
            "--trace trace --nodes nodes --mode static --strategy recorded",
            "how long its jobs waited",
        ),
        ("--trace trace --nodes nodes --mode static --negotiator-config nodes", "nodes: sets no"),
        ("--trace trace --nodes nodes --mode static --negotiator-config quotas", "GROUP.USER"),
        ("--trace trace --nodes nodes", "--mode"),
        ("--trace absent --nodes nodes --mode static", "absent: "),
        ("--trace nodes --nodes trace --mode static", "trace, line 1: the header has no column"),
        ("--trace huge --nodes nodes --mode static", "no job in huge fits any node"),
        ("--trace trace --nodes nodes --mode static --strategy defrag", "choose from none, "),
        ("--trace trace --nodes nodes --mode static --squeeze 0", "above 0"),
        ("--trace trace --nodes nodes --mode static --report no/such/place", "cannot write"),
    ] {
        let output = site.run(&format!("simulate {args}"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(cause), "{args}: {message}");
        assert!(output.stdout.is_empty());
    }
}

#[test]
fn the_demo_runs_jobs_that_would_starve_and_evicts_none() {
    let site = Site::new("");
    let demo: Value = serde_json::from_str(&site.text("demo --format json")).unwrap();
    assert_eq!([&demo["started_unaided"], &demo["evictions"], &demo["overcommits"]], [0, 0, 0]);
    let modes = demo["started"].as_array().unwrap().iter().map(|job| job["mode"].as_str().unwrap());
    assert_eq!(modes.collect::<std::collections::BTreeSet<_>>().len(), 3);
    let story = site.text("demo");
    assert!(
        story.contains("blocked") && story.lines().all(|line| line.chars().count() <= 80),
        "{story}"
    );
}
