//! Rules, and what `pause` and `reserve` ask of a controller through its state folder.

use std::fs;

use tempfile::TempDir;

use super::*;

const SMALL: (u64, &str) = (2048, "");

fn large(cluster: u32, owner: &str) -> String {
    format!(
        r#"RequestMemory = 6000; Owner = "{owner}"; User = "{owner}@lab"; AcctGroup = "{owner}s";
        GlobalJobId = "east#{cluster}.0#1""#
    )
}

/// Two full nodes of which one may change, and a large job each of ann's and of cid's. Ann's is older.
fn contest(rules: &str) -> Pool {
    let pool = Pool::default().carved("a", [4, 8192], &[SMALL; 4], ENROLLED);
    let pool = pool.carved("b", [4, 8192], &[SMALL; 4], ENROLLED).job(1, &large(1, "ann"));
    let pool = pool.job(2, &format!("{}; QDate = {}", large(2, "cid"), NOW - 600));
    let policy = format!(
        "[control]\nmax_changing = 1\n[[group]]\nname = 'all'\nmode = 'partitionable'\n{rules}"
    );
    Pool { policy: Some(policy), ..pool }
}

fn rule(matches: &str, weight: &str) -> String {
    format!("[[rule]]\nmatch = '{matches}'\nweight = {weight}\n")
}

/// Each change as `node job`.
fn served(plan: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", it["node"], it["jobs"][0]).replace('"', "");
    plan["changes"].as_array().unwrap().iter().map(line).collect()
}

fn words(text: &[u8]) -> String {
    String::from_utf8_lossy(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The state folder that a dry run has left.
struct Folder<'a>(TempDir, &'a Pool);

impl<'a> Folder<'a> {
    fn of(pool: &'a Pool) -> Self {
        let folder = Self(tempfile::tempdir().unwrap(), pool);
        folder.ask("run --dry-run --once");
        folder
    }

    fn run(&self, args: &str) -> Output {
        let mut args: Vec<_> = args.split(' ').collect();
        args.extend(["--state-dir", self.0.path().to_str().unwrap()]);
        match args[0] {
            "pause" | "resume" | "report" => {
                Command::new(env!("CARGO_BIN_EXE_slotwright")).args(args).output().unwrap()
            }
            _ => self.1.run(&args),
        }
    }

    fn ask(&self, args: &str) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "{output:?}");
        words(&output.stdout)
    }

    fn refusal(&self, args: &str) -> String {
        let output = self.run(args);
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        words(&output.stderr)
    }

    fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.ask(&format!("{command} --format json"))).unwrap()
    }
}

#[test]
fn a_weighted_job_goes_first_and_explain_names_the_first_rule_that_matches() {
    assert_eq!(served(&contest("").plan()), ["a 1.0"]);
    let pool =
        contest(&(rule("false", "0") + &rule(r#"AcctGroup == "cids""#, "4") + &rule("true", "1")));
    let plan = pool.plan();
    assert_eq!(served(&plan), ["a 2.0"]);
    assert_eq!(
        plan["demand"][1]["rule"],
        json!({"number": 2, "match": r#"AcctGroup == "cids""#, "weight": 4.0})
    );
    let text = words(pool.text(&["explain", "2.0"]).as_bytes());
    assert!(text.contains(r#"weight 4 by rule 2 of the policy (AcctGroup == "cids")"#), "{text}");
}

#[test]
fn a_rule_divides_jobs_that_are_otherwise_alike() {
    let pool =
        contest(&rule("Project =?= 7", "0")).job(3, &format!("{}; Project = 7", large(3, "ann")));
    let plan = pool.plan();
    let exempt = plan["demand"].as_array().unwrap().iter().filter(|it| it["rule"].is_object());
    assert_eq!(
        Vec::from_iter(exempt.map(|it| json!([it["example"], it["jobs"]]))),
        [json!(["3.0", 1])]
    );
}

#[test]
fn an_exempt_job_gets_no_room_in_any_mode_and_is_told_why() {
    let exempt = rule(r#"Owner != "nobody""#, "0");
    let idle = || Pool::default().fixed("a", [4, 2048], 0, "").job(1, &large(1, "ann"));
    for mut pool in [
        contest(""),
        idle().types("static", [2048, 6144], ""),
        idle().types("overlay", [2048, 6144], ""),
    ] {
        assert_eq!(pool.plan()["changes"].as_array().unwrap().len(), 1);
        pool.policy.as_mut().unwrap().push_str(&exempt);
        assert_eq!(changes(&pool.plan()), NOTHING);
        let text = words(pool.text(&["explain", "1.0"]).as_bytes());
        assert!(text.contains("No room is made: rule 1 of the policy"), "{text}");
    }
}

#[test]
fn a_bad_rule_is_refused_at_its_place() {
    for (rule, cause) in [
        (rule("true", "-1"), "`weight` cannot be `-1`"),
        (rule("true", "nan"), "`weight` cannot be"),
        (rule("true", "1e9"), "`weight` cannot be"),
        (rule("Owner ==", "1"), "not a ClassAd expression"),
        (rule("\"ann\"", "1"), "which no job satisfies"),
        ("[[rule]]\nweight = 2".to_owned(), "`match` is missing"),
        ("[[rule]]\nmatch = 'true'\nwieght = 2".to_owned(), "`weight`"),
        (rule("Args == \"x\"", "1"), "reads Args, which may hold a secret"),
    ] {
        let output = contest(&rule).run(&["plan"]);
        let said = words(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(cause), "{said}");
    }
}

#[test]
fn a_snapshot_keeps_what_rules_read_or_else_is_refused() {
    let (ruled, folder) =
        (contest(&rule(r#"AcctGroup == "cids""#, "4")), tempfile::tempdir().unwrap());
    let replay = |pool: &Pool| {
        fs::write(folder.path().join("pool.json"), pool.text(&["snapshot"])).unwrap();
        fs::write(folder.path().join("policy"), ruled.policy.as_ref().unwrap()).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
        command.args("plan --snapshot pool.json --policy policy --format json".split(' '));
        command.current_dir(folder.path()).output().unwrap()
    };
    assert_eq!(served(&serde_json::from_slice(&replay(&ruled).stdout).unwrap()), ["a 2.0"]);
    assert!(
        words(&replay(&contest("")).stderr)
            .contains("reads AcctGroup, which the snapshot left out")
    );
}

#[test]
fn reserve_puts_an_exempt_job_first_on_its_node_until_it_is_cancelled() {
    let pool = contest(&rule(r#"Owner == "cid""#, "0"));
    let folder = Folder::of(&pool);
    assert!(folder.ask("reserve 2.0 --node b").contains("It comes first on b"));
    assert_eq!(served(&folder.json("plan")), ["b 2.0"]);
    assert!(folder.ask("explain 2.0").contains("This plan makes room for it"));
    assert_eq!(served(&pool.plan()), ["a 1.0"]);
    folder.ask("reserve --cancel 2.0");
    assert_eq!(served(&folder.json("plan")), ["a 1.0"]);
    assert!(folder.refusal("reserve --cancel 2.0").contains("does not come first"));
}

#[test]
fn reserve_is_for_one_job_of_its_kind_and_needs_no_wait() {
    let young = |cluster| format!("{}; QDate = {NOW}", large(cluster, "dan"));
    let pool = contest("").job(3, &young(3)).job(4, &young(4));
    let folder = Folder::of(&pool);
    folder.ask("reserve 4");
    let plan = folder.json("plan");
    assert_eq!(served(&plan), ["a 4.0"]);
    assert_eq!(plan["demand"].as_array().unwrap().iter().filter(|it| it["jobs"] == 1).count(), 4);
}

#[test]
fn reserve_stores_nothing_for_a_job_that_room_cannot_help() {
    let twin = large(1, "dan").replace("east", "west");
    let pool =
        contest("").job(1, &twin).job(3, &format!("{}; RequestMemory = 9000", large(3, "ann")));
    let pool = pool.job(4, &format!("{}; JobStatus = 5", large(4, "ann"))).carved(
        "c",
        [4, 8192],
        &[SMALL; 4],
        "",
    );
    let folder = Folder::of(&pool);
    for (args, cause) in [
        ("9.0", "no job 9.0 is in the queue"),
        ("1.0", "name one with --schedd: east, west"),
        ("3.0", "no room can help job 3.0: it needs 9000 MB"),
        ("4.0", "job 4.0 is on hold"),
        ("2.0 --node bb", "the nearest is b"),
        ("2.0 --node c", "c is not enrolled"),
        ("two", "expected a job's id"),
    ] {
        let said = folder.refusal(&format!("reserve {args}"));
        assert!(said.contains(cause), "{said}");
    }
    assert!(!folder.0.path().join("instructions.json").exists());
    assert!(folder.ask("reserve 1.0 --schedd west").contains("dan@lab"));
}

#[test]
fn a_pause_shows_in_the_controllers_plan_until_resume() {
    let pool = contest("");
    let folder = Folder::of(&pool);
    assert!(folder.ask("pause").starts_with("Paused. No controller is running"));
    assert!(folder.ask("pause").starts_with("Already paused"));
    let plan = folder.json("plan");
    assert_eq!((changes(&plan), &plan["pool"]["paused"]), (vec![], &json!(true)));
    assert!(folder.ask("explain 1.0").contains("No room is made: Slotwright is paused"));
    folder.ask("resume");
    assert_eq!(served(&folder.json("plan")), ["a 1.0"]);
}

#[test]
fn the_controllers_policy_need_not_be_named_again() {
    let mut pool = contest(&rule(r#"Owner == "ann""#, "0"));
    let Folder(path, _) = Folder::of(&pool);
    pool.policy = None;
    assert_eq!(served(&Folder(path, &pool).json("plan")), ["a 2.0"]);
}

#[test]
fn a_folder_that_is_no_controllers_or_is_damaged_is_refused_and_left_as_it_is() {
    let pool = contest("");
    let unused = Folder(tempfile::tempdir().unwrap(), &pool);
    for command in ["pause", "resume", "reserve 1.0", "report", "plan", "explain 1.0"] {
        assert!(
            unused.refusal(command).contains("no controller has used this folder"),
            "{command}"
        );
    }
    assert_eq!(fs::read_dir(unused.0.path()).unwrap().count(), 0);

    let folder = Folder::of(&pool);
    let file = folder.0.path().join("instructions.json");
    for (text, cause) in
        [("{\"format\":1,\"paus", "line 1 column"), ("{\"format\":2}", "has format 2")]
    {
        fs::write(&file, text).unwrap();
        for command in ["pause", "resume", "plan", "run --dry-run --once"] {
            let said = folder.refusal(command);
            assert!(said.contains("instructions.json") && said.contains(cause), "{said}");
        }
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
}

#[test]
fn report_names_a_submitter_only_if_a_smaller_request_would_start_at_once() {
    let overasking = |resident_mb: u64, ran: i64, requirements: &str| {
        let running = format!("JobStart = {}; ResidentSetSize = {}", NOW - ran, resident_mb * 1024);
        let pool = Pool::default().carved("a", [4, 8192], &[(6016, &running)], "");
        let pool = pool.job(1, &format!("{}; {requirements}", large(1, "bob")));
        let report = Folder::of(&pool).json("report");
        let each = |it: &Value| json!([it["user"], it["asked_mb"], it["used_mb"], it["enough_mb"]]);
        Vec::from_iter(report["overasking"].as_array().unwrap().iter().map(each))
    };
    assert_eq!(overasking(1000, 600, ""), [json!(["bob@lab", 6000, 1000, 1280])]);
    let fussy = "Requirements = TARGET.Memory >= 4000";
    for (resident_mb, ran, requirements) in
        [(3500, 600, ""), (2500, 600, ""), (1000, 30, ""), (1000, 600, fussy)]
    {
        assert!(
            overasking(resident_mb, ran, requirements).is_empty(),
            "{resident_mb} {ran} {requirements}"
        );
    }
}
