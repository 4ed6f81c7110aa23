//! In a dump, one odd job or slot is set aside and named, and the others are planned for.

#[allow(dead_code, reason = "other tests use the rest")]
mod odd;

use std::process::Command;

use odd::Odd;
use serde_json::{Value, json};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

fn sample(name: &str) -> String {
    std::fs::read_to_string(format!("{DATA}/{name}")).unwrap()
}

fn run(args: &[&str], files: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwright"));
    command.args(args).env_remove("SLOTWRIGHT_POLICY").current_dir(folder.path());
    for (flag, text) in files {
        std::fs::write(folder.path().join(flag), text).unwrap();
        command.args([&format!("--{flag}"), *flag]);
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn on_the_sample(args: &[&str], jobs: &str) -> String {
    let [slots, policy] = ["pool/slots.json", "pool/policy.toml"].map(sample);
    run(args, &[("slots", &slots), ("jobs", jobs), ("policy", &policy)])
}

fn plan(jobs: &str) -> Value {
    serde_json::from_str(&on_the_sample(&["plan", "--format=json"], jobs)).unwrap()
}

/// As `condor_q -json` prints it: lists and ads as JSON, and other expressions in a string.
fn json_of(value: &str) -> String {
    match value.as_bytes()[0] {
        b'"' => value.to_owned(),
        b'{' => value.replace('{', "[").replace('}', "]"),
        b'[' => {
            let members = value.trim_matches(['[', ']', ' ', ';']).split("; ");
            let members = members.map(|it| format!("\"{}", it.replace(" = ", "\": ")));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        _ => json!(format!("/Expr({value})/")).to_string().replace(r"\\w", r"\\\\w"),
    }
}

/// Job 99.0 in a form of dump, without a `MyType`, and with the odd attributes first.
fn ad(form: &str, odd: &Odd) -> String {
    let requirements = format!("TARGET.Memory >= RequestMemory && {}", odd.clause);
    let stock = [
        ("ClusterId", "99"),
        ("ProcId", "0"),
        ("JobStatus", "1"),
        ("Owner", "\"eve\""),
        ("RequestMemory", "100"),
        ("Requirements", &requirements),
    ];
    let all = odd.attributes.iter().map(|(name, value)| (&**name, &**value)).chain(stock);
    let each = |line: fn(&str, &str) -> String| all.map(|(n, v)| line(n, v)).collect::<Vec<_>>();
    match form {
        "json" => format!("[{{{}}}]", each(|n, v| format!("\"{n}\": {}", json_of(v))).join(",\n")),
        "new" => {
            format!("[{}]", each(|n, v| format!("{n} = {};\n", v.replace('\\', r"\\"))).concat())
        }
        "xml" => {
            let attribute = |name: &str, value: &str| {
                let value = value.replace('&', "&amp;").replace('>', "&gt;").replace('\\', r"\\");
                format!("<a n=\"{name}\"><e>{value}</e></a>\n")
            };
            format!("<classads><c>{}</c></classads>", each(attribute).concat())
        }
        _ => each(|name, value| format!("{name} = {value}\n")).concat() + "\n",
    }
}

/// The odd job's entry, once the rest of the plan is seen to be as it is without it.
#[track_caller]
fn entry_in(form: &str, odd: &Odd) -> Value {
    let others = sample(&format!("pool/jobs.{form}"));
    let (mut with, without) = (plan(&format!("{}\n{others}", ad(form, odd))), plan(&others));
    let demand = with["demand"].as_array_mut().unwrap();
    let entry = demand.remove(demand.iter().position(|it| it["example"] == "99.0").unwrap());
    for key in ["now", "demand", "changes", "left_alone"] {
        assert_eq!(with[key], without[key], "{key}, in {form}");
    }
    assert_eq!((&entry["jobs"], &with["pool"]["idle_jobs"]), (&json!(1), &json!(4)));
    entry
}

#[track_caller]
fn assert_unknown(forms: &[&str], odd: Odd, cause: &str) {
    for form in forms {
        let entry = entry_in(form, &odd);
        assert_eq!(
            (&entry["verdict"], &entry["user"]),
            (&json!("unknown"), &json!("eve")),
            "{form}"
        );
        assert!(entry["reason"].as_str().unwrap().contains(cause), "{form}: {entry}");
    }
}

const FORMS: [&str; 4] = ["json", "long", "new", "xml"];

#[test]
fn an_attribute_named_classad_is_not_the_rest_wrapper_and_forges_no_jobs() {
    assert_unknown(&["json"], odd::like_the_rest_wrapper(), "an attribute named classad");
}

#[test]
fn a_job_with_a_state_is_an_ordinary_job() {
    for form in FORMS {
        assert_eq!(entry_in(form, &odd::with_a_state())["verdict"], "runnable");
    }
}

#[test]
fn a_name_that_is_too_long_costs_only_its_job() {
    assert_unknown(&FORMS, odd::long_name(), "limit of 512 bytes");
}

#[test]
fn a_list_that_is_too_deep_costs_only_its_job() {
    assert_unknown(&["json"], odd::deep_list(), "limit of 128 levels");
}

#[test]
fn attributes_that_double_cost_only_their_job() {
    assert_unknown(&FORMS, odd::doubling(), "limit of 100000 terms");
}

#[test]
fn a_chain_of_attributes_costs_only_its_job() {
    assert_unknown(&FORMS, odd::chain(4000), "limit of 64 attributes");
    assert_eq!(entry_in("json", &odd::chain(16))["verdict"], "runnable");
}

#[test]
fn patterns_that_are_dear_to_compile_cost_only_their_job() {
    assert_unknown(&FORMS, odd::patterns(2100), "limit of 400 patterns");
    assert_unknown(&FORMS, odd::patterns(300), "limit of 30000 states");
}

#[test]
fn half_a_million_names_cost_only_their_job() {
    assert_unknown(&FORMS, odd::many_names(), "Names has more text than the limit of 256 KB");
    let attributes = (0..500_000).map(|n| (format!("n{n}"), "1".to_owned())).collect();
    let flat = Odd { attributes, clause: "n499999 > 0".to_owned() };
    assert_unknown(&["long"], flat, "limit of 10000 attributes");
}

#[test]
fn a_group_of_a_megabyte_costs_only_its_job_and_is_in_no_table() {
    assert_unknown(&FORMS, odd::long_group(), "AccountingGroup has more text");
    let table = on_the_sample(&["plan"], &ad("long", &odd::long_group()));
    assert!(table.contains("99.0") && table.len() < 1000, "{table}");
}

#[test]
fn no_time_status_or_stray_line_of_one_job_spoils_the_dump() {
    let with = |lines: &str| {
        let odd = ad("long", &odd::with_a_state());
        plan(&format!("{}{lines}\n\n{}", odd.trim_end(), sample("pool/jobs.long")))
    };
    let verdict = |plan: &Value| {
        let demand = plan["demand"].as_array().unwrap();
        assert_eq!((demand.len(), plan["changes"][0]["node"].as_str()), (4, Some("a.lab")));
        demand.iter().find(|it| it["example"] == "99.0").unwrap()["verdict"].clone()
    };
    assert_eq!(verdict(&with("\nQDate = 99999999999999")), "runnable");
    assert_eq!(verdict(&with("\nJobStatus = \"x\"")), "unknown");
    assert_eq!(
        verdict(&with(&(0..50).map(|n| format!("\nx{n} = +*")).collect::<String>())),
        "runnable"
    );
    let later = with("\nServerTime = 5\nEnteredCurrentStatus = 9999999999");
    assert_eq!(later["now"], plan(&sample("pool/jobs.long"))["now"]);
}

#[test]
fn a_snapshot_and_explain_name_the_odd_jobs_as_the_plan_does() {
    let numbered = |(odd, id): (&Odd, u32)| ad("json", odd).replace("(99)", &format!("({id})"));
    let jobs: String = odd::unknown().iter().zip(91..).map(numbered).collect();
    let saved = on_the_sample(&["snapshot"], &jobs);
    let files = [("snapshot", &*saved), ("policy", &sample("pool/policy.toml"))];
    let replayed: Value = serde_json::from_str(&run(&["plan", "--format=json"], &files)).unwrap();
    assert_eq!(replayed["demand"], plan(&jobs)["demand"]);
    assert_eq!(replayed["demand"].as_array().unwrap().len(), 8);
    assert!(run(&["explain", "94.0"], &files).contains("Verdict: unknown"));
}

#[test]
fn a_slot_with_negative_cores_has_its_node_left_alone_and_the_other_gets_room() {
    let [slots, jobs] =
        ["slots", "jobs"].map(|it| sample(&format!("cases/negative-slot/{it}.long")));
    let plan = run(&["plan", "--format=json"], &[("slots", &slots), ("jobs", &jobs)]);
    let plan: Value = serde_json::from_str(&plan).unwrap();
    assert_eq!(plan["changes"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&plan["changes"][0]["node"], &plan["changes"][0]["jobs"]),
        (&json!("ok.lab"), &json!(["1.0"]))
    );
    let [left] = &plan["left_alone"].as_array().unwrap()[..] else { panic!("{plan}") };
    assert_ne!(left["node"], "ok.lab");
    assert!(left["reason"].to_string().contains("has no usable Cpus"), "{left}");
}

#[test]
fn a_slot_ad_without_a_name_is_in_the_plans_warnings() {
    let slots = sample("pool/slots.long") + "\nCpus = 1\nState = \"Unclaimed\"\n\n";
    let table = run(&["plan"], &[("slots", &slots), ("jobs", "")]);
    assert!(table.replace('\n', " ").contains("a slot ad has no Name or Machine"), "{table}");
}
